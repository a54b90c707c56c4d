//! The lease against lock files and processes like those that native Rush and a dead daemon leave.

use std::fs;
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use nix::libc;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::*;
use crate::platform::local_time;
use crate::platform::process_table::Process;

/// A process group that lives until this value is dropped.
struct TestGroup(Child);

impl TestGroup {
    fn start(script: &str) -> Self {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("echo; {script}")])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = shell.spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Self(child)
    }

    fn process(&self) -> Process {
        Process::with_pid(self.0.id()).unwrap()
    }
}

impl Drop for TestGroup {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

fn acquire(temp_folder: &Path) -> Result<Lease, LeaseError> {
    Lease::acquire(temp_folder, &Environment::default())
}

fn lock_contents(temp_folder: &Path) -> Vec<String> {
    let paths = temp_folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.is_file())
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

fn start_time(process: &Process, zone: &str) -> String {
    local_time::format(process.start_seconds(), Some(zone), "C").unwrap()
}

#[test]
fn publishes_each_spelling_once_and_unlinks_all() {
    let temp = tempfile::tempdir().unwrap();
    let this = Process::with_pid(std::process::id()).unwrap();
    let in_zone = |zone: &str| Environment([("TZ".into(), zone.into())].into());
    let mut lease = Lease::acquire(temp.path(), &in_zone("AAA-3:15")).unwrap();
    ["BBB7:45", "CCC7:45", "UTC"]
        .iter()
        .for_each(|zone| lease.publish_for(&in_zone(zone)));

    let mut expected = Vec::from(["UTC0", "AAA-3:15", "BBB7:45"].map(|zone| start_time(&this, zone)));
    expected.extend([
        this.start_ticks.to_string(),
        local_time::format(this.start_seconds(), None, "C").unwrap(),
    ]);
    expected.sort();
    expected.dedup();
    let mut published = lock_contents(temp.path());
    published.sort();
    assert_eq!(published, expected);

    let other_daemon = LeaseHolder {
        kind: LeaseHolderKind::OtherDaemon,
        pid: None,
        command: None,
    };
    assert_eq!(Lease::holder(temp.path()), Some(other_daemon.clone()));
    assert_eq!(acquire(temp.path()).err(), Some(LeaseError::Busy(other_daemon)));
    assert_eq!(lock_contents(temp.path()).len(), expected.len());
    drop(lease);
    assert_eq!((lock_contents(temp.path()), Lease::holder(temp.path())), (vec![], None));
}

#[track_caller]
fn check_lock_file(pid: u32, content: &str, modified: SystemTime, is_live: bool) {
    let temp = tempfile::tempdir().unwrap();
    let path = temp.path().join(format!("rush#{pid}.lock"));
    fs::write(&path, content).unwrap();
    File::open(&path).unwrap().set_modified(modified).unwrap();
    let holder = is_live.then(|| LeaseHolder {
        kind: LeaseHolderKind::Native,
        pid: Some(pid),
        command: Some("sh -c echo; read x".into()),
    });
    assert_eq!(Lease::holder(temp.path()), holder);
    assert_eq!(acquire(temp.path()).err(), holder.map(LeaseError::Busy));
    assert_eq!(lock_contents(temp.path()), Vec::from_iter(is_live.then_some(content)));
}

#[test]
fn a_lock_file_is_live_in_any_spelling_while_its_writer_is() {
    let mut rush = TestGroup::start("read x");
    let (process, now) = (rush.process(), SystemTime::now());
    let utc = start_time(&process, "UTC0");
    let translated = format!("Fr Dez{}", &start_time(&process, "LINT-14")[7..]);
    for content in [
        &utc,
        &start_time(&process, "NPT-5:45"),
        &translated,
        &process.start_ticks.to_string(),
        "",
    ] {
        check_lock_file(process.pid, content, now, true);
    }

    let earlier = Process {
        start_ticks: process.start_ticks.saturating_sub(100),
        ..process
    };
    for content in [
        &start_time(&earlier, "UTC0"),
        &earlier.start_ticks.to_string(),
        "Mon Jan  1 00:00:00 2001",
        "é",
    ] {
        check_lock_file(process.pid, content, now, false);
    }
    check_lock_file(process.pid, "", SystemTime::UNIX_EPOCH, false);

    drop(rush.0.stdin.take());
    waitid(
        Id::Pid(Pid::from_raw(process.pid as i32)),
        WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT,
    )
    .unwrap();
    check_lock_file(process.pid, &utc, now, false);
    drop(rush);
    check_lock_file(process.pid, &utc, now, false);
}

#[test]
fn a_wiped_temp_folder_comes_back_but_a_deleted_workspace_does_not() {
    let parent = tempfile::tempdir().unwrap();
    let root = parent.path().join("root");
    fs::create_dir(&root).unwrap();
    let lease = acquire(&root.join("common/temp")).ok().unwrap();
    fs::remove_dir_all(&root).unwrap();
    drop(lease);
    assert!(matches!(acquire(&root.join("common/temp")), Err(LeaseError::Failed(_))));
    assert!(!root.exists());
}

/// Leaves the lease file as a daemon would that died while `groups` ran, after `edit` has changed its fields.
fn abandon(temp_folder: &Path, groups: &[u32], edit: impl Fn(&mut Vec<&str>)) {
    let mut lease = acquire(temp_folder).ok().unwrap();
    groups.iter().for_each(|&group| lease.note_group(Some(group)));
    lease.forget_group(groups[0]);
    let record = fs::read_to_string(temp_folder.join(LEASE_FILE)).unwrap();
    drop(lease);
    let mut fields = record.split_whitespace().collect();
    edit(&mut fields);
    fs::write(
        temp_folder.join(LEASE_FILE),
        fields.chunks(4).map(|line| line.join(" ") + "\n").collect::<String>(),
    )
    .unwrap();
}

#[test]
fn the_groups_of_a_dead_daemon_are_killed_first() {
    let temp = tempfile::tempdir().unwrap();
    let (mut finished, running) = (TestGroup::start("read x"), TestGroup::start("read x"));
    let mut leaderless = TestGroup::start("exec 3<&0; cat <&3 &");
    let _input = leaderless.0.stdin.take();
    leaderless.0.wait().unwrap();
    abandon(
        temp.path(),
        &[finished.0.id(), running.0.id(), leaderless.0.id()],
        |_| (),
    );

    assert!(matches!(
        acquire(temp.path()),
        Err(LeaseError::Busy(LeaseHolder { pid: Some(_), .. }))
    ));
    while acquire(temp.path()).is_err() {
        std::thread::yield_now();
    }
    assert!(running.process().is_zombie);
    assert!(process_table::all().all(|process| process.group != leaderless.0.id() || process.is_zombie));
    assert!(finished.0.try_wait().unwrap().is_none());
}

#[test]
fn a_stranger_with_a_noted_number_is_left_alone() {
    let temp = tempfile::tempdir().unwrap();
    let mut stranger = TestGroup::start("read x");
    let (another_boot, long_ago) = ((0, "0000000000000000000000000000000000000000"), (3, "0"));
    for (index, value) in [another_boot, long_ago] {
        abandon(temp.path(), &[stranger.0.id(); 2], |fields| fields[index] = value);
        assert!(acquire(temp.path()).is_ok());
        assert!(stranger.0.try_wait().unwrap().is_none());
    }
}

#[test]
fn a_group_that_was_starting_when_its_daemon_died_is_found_by_its_session_and_time() {
    let temp = tempfile::tempdir().unwrap();
    let mut setsid = Command::new("setsid");
    let shell = setsid
        .args(["sh", "-c", "echo; read x"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = TestGroup(shell.spawn().unwrap());
    child.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let Process {
        session, start_ticks, ..
    } = child.process();
    let table = process_table::identity().unwrap();
    for (daemon, ticks, is_ours) in [
        (u32::MAX, start_ticks, false),
        (session, start_ticks + 1, false),
        (session, start_ticks - 101, false),
        (session, start_ticks - 1, true),
    ] {
        drop(acquire(temp.path()));
        fs::write(
            temp.path().join(LEASE_FILE),
            format!("{table} {daemon} {STARTING} {ticks}\n"),
        )
        .unwrap();
        assert_eq!(acquire(temp.path()).is_err(), is_ours);
    }
    assert_eq!(child.0.wait().unwrap().signal(), Some(libc::SIGKILL));
}
