//! Tests saving and restoring with the real `tar`, including entries and output folders that must do no harm.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use super::*;
use crate::base::Stream;
use crate::store::chunk_log::LogChunk;
use crate::store::{ChunkReader, OperationLog};

/// A project with the output `lib/old`, beside a folder `outside` that nothing may touch.
struct CachedProject {
    root: tempfile::TempDir,
    entry: CacheEntry,
}

impl CachedProject {
    fn new(output_folders: &[&str]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let entry = CacheEntry {
            observation: None,
            sharing: None,
            cache_folder: root.path().join("common/temp/build-cache"),
            id: "a/1".into(),
            project_folder: root.path().join("a"),
            output_folders: output_folders.iter().map(|&name| name.into()).collect(),
            log_id: "build".into(),
            log_base: "a.build".into(),
            environment: Environment::of_this_process(),
            umask: Umask::DEFAULT,
        };
        let fixture = Self { root, entry };
        fixture.shell("mkdir -p a/lib outside && echo old > a/lib/old && echo kept > outside/file");
        fixture
    }

    fn shell(&self, script: &str) {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.root)
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
    }

    #[track_caller]
    fn assert_unharmed(&self) {
        self.shell("test \"$(ls outside) $(cat outside/file) $(ls a/lib)\" = 'file kept old'");
    }

    fn stored(&self) -> Vec<PathBuf> {
        list_members(&self.entry.cache_folder, vec![PathBuf::new()])
            .unwrap()
            .files
    }
}

#[test]
fn restores_outputs_logs_and_duration() {
    check_round_trip("");
}

#[test]
fn restores_the_same_from_an_entry_that_the_systems_tar_has_made() {
    check_round_trip("tar");
}

#[test]
fn restores_an_output_from_before_1970() {
    let fixture = CachedProject::new(&["lib"]);
    fixture.shell("touch -d @-3600 a/lib/old");
    save(&fixture.entry, &OperationMetadata::default(), || true).unwrap();
    fixture.shell("rm -r a/lib");
    assert!(matches!(restore(&fixture.entry), RestoreResult::Hit { .. }));
    fixture.assert_unharmed();
}

fn check_round_trip(tar_program: &str) {
    let mut fixture = CachedProject::new(&["./lib/", "lib/deep", "-C", "never/made"]);
    fixture.entry.environment.set("RUSH_TAR_BINARY_PATH", tar_program);
    fixture.entry.environment.set("TAR_OPTIONS", "--exclude=old");
    let CachedProject { entry, .. } = &fixture;
    let project = &entry.project_folder;
    let long = format!("lib/deep/{}", "é".repeat(100));
    let names = [
        b"lib/old",
        &b"-C/--help"[..],
        b"lib/a\nb",
        b"lib/a\\nb",
        b"lib/ \xff*",
        long.as_bytes(),
    ];
    let paths = names.map(|name| project.join(OsStr::from_bytes(name)));
    fixture.shell("mkdir a/-C a/lib/deep; chmod 755 a/lib/old");
    for (path, name) in paths.iter().zip(names) {
        fs::write(path, name).unwrap();
    }
    let mut log = OperationLog::create(project, &entry.log_base, entry.umask).unwrap();
    log.write(Stream::Stderr, b"warning");
    log.finish().unwrap();
    assert_eq!(restore(entry), RestoreResult::Miss);
    save(
        entry,
        &OperationMetadata {
            non_cached_duration_ms: 12.5,
            ..OperationMetadata::default()
        },
        || true,
    )
    .unwrap();
    assert!(contains(&entry.cache_folder, &entry.id));

    fixture.shell("rm -r a/-C a/rush-logs a/lib; ln -s ../outside/file a/lib; mkdir -p a/never/made");
    let RestoreResult::Hit {
        non_cached_duration_ms: Some(12.5),
        chunk_log: Some(chunk_log),
    } = restore(entry)
    else {
        panic!("{:?}", restore(entry));
    };
    for (path, name) in paths.iter().zip(names) {
        assert_eq!(fs::read(path).unwrap(), name);
    }
    assert!(ChunkReader::open(&chunk_log).unwrap().eq([LogChunk {
        stream: Stream::Stderr,
        text: "warning\n".into()
    }]));
    fixture.shell("test -x a/lib/old; test ! -e a/never/made; test $(ls outside) = file");
    fixture.shell("grep -q warning a/rush-logs/a.build.error.log; grep -q a/1 a/rush-logs/a.build.cache.log");
}

#[test]
fn a_bad_entry_changes_nothing() {
    let scripts = [
        ": > $entry",
        "echo text > $entry",
        "tar -czf $entry -T /dev/null",
        "tar -czf - lib | head -c -4 > $entry",
        "echo x > package.json; tar -czf $entry lib package.json",
        "tar -Pczf $entry lib ../outside/file",
        "tar -Pczf $entry --transform \"s,.*,${PWD%/*}/outside/new,\" lib/new",
        "tar -czf $entry --transform 's,.*,link/new,' lib/new",
        "ln -s ../../outside lib/link; tar -czf $entry lib",
        "ln -s ${PWD%/*}/outside lib/link; tar -czf $entry lib/link lib/new --transform 's,lib/new,lib/link/new,'",
        "mkfifo lib/pipe; tar -czf $entry lib",
        "mkdir stray; tar -czf $entry lib stray",
        "rm -r lib; ln -s ../../../../../outside lib; tar -czf $entry lib",
        "ln lib/new lib/same; tar -Pczf $entry lib --transform 's,.*,../../../../../outside/file,RSh'",
        "ln lib/new lib/same; tar -Pczf $entry lib --transform \"s,.*,${PWD%/*}/outside/file,RSh\"",
    ];
    for script in scripts {
        let fixture = CachedProject::new(&["lib"]);
        fixture.shell("mkdir -p made/lib common/temp/build-cache/a; echo new > made/lib/new; ln -s ../outside a/link");
        fixture.shell(&format!("entry=$PWD/common/temp/build-cache/a/1; cd made; {script}"));
        assert!(matches!(restore(&fixture.entry), RestoreResult::Failed(_)), "{script}");
        fixture.assert_unharmed();
        let temp_folder = fixture.entry.project_folder.join(PROJECT_TEMP_FOLDER);
        assert_eq!(temp_folder.read_dir().unwrap().count(), 0);
    }
}

#[test]
fn output_folders_stay_inside_the_project() {
    let mut fixture = CachedProject::new(&["lib"]);
    save(&fixture.entry, &OperationMetadata::default(), || true).unwrap();
    let absolute = fixture.root.path().join("outside").display().to_string();
    for name in ["", ".", "..", "../outside", "lib/../..", &absolute, ".rush"] {
        fixture.entry.output_folders = vec!["lib".into(), name.into()];
        assert!(matches!(restore(&fixture.entry), RestoreResult::Failed(_)), "{name}");
        assert!(
            save(&fixture.entry, &OperationMetadata::default(), || true).is_err(),
            "{name}"
        );
        fixture.assert_unharmed();
    }
}

#[test]
fn a_link_to_a_place_that_is_not_the_operations_own_is_not_restored_through() {
    for target in [".", "..", "node_modules/tool", "../b/dist", "../.git"] {
        let fixture = CachedProject::new(&["lib", "out"]);
        save(&fixture.entry, &OperationMetadata::default(), || true).unwrap();
        fixture.shell("mkdir -p a/node_modules/tool b/dist .git; touch b/package.json");
        fixture.shell(&format!("ln -s {target} a/out; touch a/out/kept"));
        assert!(matches!(restore(&fixture.entry), RestoreResult::Failed(_)), "{target}");
        fixture.shell("test -e a/out/kept");
        fixture.assert_unharmed();
    }
}

#[test]
fn an_entry_appears_whole_or_not_at_all() {
    let fixture = CachedProject::new(&["lib"]);
    let entry = &fixture.entry;
    fixture.shell("mkdir -p common/temp/build-cache/rushd.temp; : > common/temp/build-cache/rushd.temp/abandoned");
    save(entry, &OperationMetadata::default(), || false).unwrap();
    assert_eq!(fixture.stored(), Vec::<PathBuf>::new());

    fixture.shell("ln -s old a/lib/link");
    assert!(
        save(entry, &OperationMetadata::default(), || true)
            .unwrap_err()
            .to_string()
            .contains("\"lib/link\" is a symbolic link")
    );
    fixture.shell("rm a/lib/link");
    let another_writer_finishes_first =
        || !contains(&entry.cache_folder, &entry.id) && save(entry, &OperationMetadata::default(), || true).is_ok();
    save(
        entry,
        &OperationMetadata {
            non_cached_duration_ms: 2.0,
            ..OperationMetadata::default()
        },
        another_writer_finishes_first,
    )
    .unwrap();
    assert_eq!(fixture.stored(), [PathBuf::from("a/1")]);
    assert!(matches!(
        restore(entry),
        RestoreResult::Hit {
            non_cached_duration_ms: Some(2.0),
            ..
        }
    ));
}

#[test]
fn an_entry_follows_the_umask_and_so_do_restored_modes_except_for_root() {
    let mut fixture = CachedProject::new(&["lib"]);
    fixture.entry.umask = Umask::from_bits(0o027);
    fixture.shell("chmod 777 a/lib; chmod 666 a/lib/old");

    save(&fixture.entry, &OperationMetadata::default(), || true).unwrap();
    fixture.shell("cd common/temp/build-cache; test $(stat -c %a a) = 750; test $(stat -c %a a/1) = 640");

    assert!(matches!(restore(&fixture.entry), RestoreResult::Hit { .. }));
    let is_root = nix::unistd::geteuid().is_root();
    let modes = if is_root { "777 666" } else { "750 640" };
    fixture.shell(&format!("test \"$(echo $(stat -c %a a/lib a/lib/old))\" = '{modes}'"));
}

fn restore(entry: &CacheEntry) -> RestoreResult {
    super::restore(entry, &ArchiveSource::BuildCache, || Ok(()))
}
