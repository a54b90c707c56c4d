//! Tests the lease against lock files and processes like those that native Rush and a dead daemon leave.

use std::fs;
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Instant, SystemTime};

use nix::libc;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::*;
use crate::platform::local_time;
use crate::platform::process_table::Process;
use crate::reactor::{ChildEvent, Reactor, Spawn};
use crate::store::Spawner;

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
    Lease::acquire(temp_folder, &Environment::default(), Umask::DEFAULT)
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
    let mut lease = Lease::acquire(temp.path(), &in_zone("AAA-3:15"), Umask::DEFAULT).unwrap();
    for zone in ["BBB7:45", "CCC7:45", "UTC"] {
        lease.publish_for(&in_zone(zone));
    }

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
    assert!(lock_contents(temp.path()).is_empty());
    assert_eq!(Lease::holder(temp.path()), None);
}

enum ExpectedLock {
    Live,
    Stale,
}

#[track_caller]
fn check_lock_file(pid: u32, content: &str, modified: SystemTime, expected: ExpectedLock) {
    let temp = tempfile::tempdir().unwrap();
    let path = temp.path().join(format!("rush#{pid}.lock"));
    fs::write(&path, content).unwrap();
    File::open(&path).unwrap().set_modified(modified).unwrap();

    match expected {
        ExpectedLock::Live => {
            let command = Some("sh -c echo; read x".into());
            let holder = LeaseHolder {
                kind: LeaseHolderKind::Native,
                pid: Some(pid),
                command,
            };
            assert_eq!(Lease::holder(temp.path()), Some(holder.clone()));
            assert_eq!(acquire(temp.path()).err(), Some(LeaseError::Busy(holder)));
            assert_eq!(lock_contents(temp.path()), [content]);
        }
        ExpectedLock::Stale => {
            assert_eq!(Lease::holder(temp.path()), None);
            assert_eq!(acquire(temp.path()).err(), None);
            assert!(lock_contents(temp.path()).is_empty());
        }
    }
}

#[test]
fn a_lock_file_is_live_in_any_spelling_while_its_writer_is() {
    let mut rush = TestGroup::start("read x");
    let process = rush.process();
    let now = SystemTime::now();
    let utc = start_time(&process, "UTC0");
    let translated = format!("Fr Dez{}", &start_time(&process, "LINT-14")[7..]);
    for content in [
        &utc,
        &start_time(&process, "NPT-5:45"),
        &translated,
        &process.start_ticks.to_string(),
        "",
    ] {
        check_lock_file(process.pid, content, now, ExpectedLock::Live);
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
        check_lock_file(process.pid, content, now, ExpectedLock::Stale);
    }
    check_lock_file(process.pid, "", SystemTime::UNIX_EPOCH, ExpectedLock::Stale);

    drop(rush.0.stdin.take());
    waitid(
        Id::Pid(Pid::from_raw(process.pid as i32)),
        WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT,
    )
    .unwrap();
    check_lock_file(process.pid, &utc, now, ExpectedLock::Stale);
    drop(rush);
    check_lock_file(process.pid, &utc, now, ExpectedLock::Stale);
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

/// Leaves the lease file as a daemon would that died while all but the first of `groups` ran.
/// `edit` changes its fields.
fn abandon(temp_folder: &Path, groups: &[u32], edit: impl Fn(&mut Vec<&str>)) {
    let mut lease = acquire(temp_folder).ok().unwrap();
    for &group in groups {
        lease.note_child_started(group);
    }
    lease.note_child_completed(groups[0]);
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
    let mut finished = TestGroup::start("read x");
    let running = TestGroup::start("read x");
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
fn an_unrelated_process_with_a_noted_number_is_left_alone() {
    let temp = tempfile::tempdir().unwrap();
    let mut unrelated = TestGroup::start("read x");
    let another_boot = (0, "0000000000000000000000000000000000000000");
    let long_ago = (3, "0");
    for (index, value) in [another_boot, long_ago] {
        abandon(temp.path(), &[unrelated.0.id(); 2], |fields| fields[index] = value);
        assert!(acquire(temp.path()).is_ok());
        assert!(unrelated.0.try_wait().unwrap().is_none());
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

fn noted_groups(temp_folder: &Path) -> Vec<u32> {
    let record = fs::read_to_string(temp_folder.join(LEASE_FILE)).unwrap();
    let groups = record.lines().filter_map(|line| line.split_whitespace().nth(2));
    groups.map(|group| group.parse().unwrap()).collect()
}

#[test]
fn a_spawned_child_is_noted_until_it_completes() {
    let temp = tempfile::tempdir().unwrap();
    let mut lease = acquire(temp.path()).unwrap();
    let mut reactor = Reactor::new().unwrap();
    let mut spawner = Spawner {
        children: &mut reactor.children,
        lease: Some(&mut lease),
    };

    let error = spawner.spawn(Spawn::new(Command::new("/missing"))).unwrap_err();
    assert!(error.to_string().starts_with("cannot start /missing: "), "{error}");
    assert!(noted_groups(temp.path()).is_empty());

    let child = spawner.spawn(Spawn::new(Command::new("/bin/true"))).unwrap();
    assert_eq!(noted_groups(temp.path()), [reactor.children.pid(child).unwrap()]);

    while !reactor.children.is_empty() {
        reactor.poll(None).unwrap();
        for event in reactor.children.gather(Instant::now()) {
            if let ChildEvent::Completed { pid, .. } = event {
                lease.note_child_completed(pid);
            }
        }
    }
    assert!(noted_groups(temp.path()).is_empty());
}
