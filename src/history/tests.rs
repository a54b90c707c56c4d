//! Tests the build log and the disk check on one operation's real files.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::*;
use crate::base::{Digest, Environment};
use crate::engine::{DiskCheck, Engine, EngineEvent, Fingerprint, Record, RecordState};
use crate::inputs::{FileList, stat_outputs};
use crate::reactor::{Reactor, Turn};
use crate::store::Lease;

struct HistoryFixture {
    history: History,
    engine: Engine,
    tracker: Tracker,
    reactor: Reactor,
    lease: Lease,
    root: std::path::PathBuf,
    _folder: tempfile::TempDir,
}

impl HistoryFixture {
    /// With the project `a` built and recorded.
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/lib")).unwrap();
        fs::write(root.join("a/lib/out"), "made").unwrap();
        let temp_folder = root.join("common/temp");
        let Ok(lease) = Lease::acquire(&temp_folder, &Environment::default(), Umask::DEFAULT) else {
            panic!("the lock is not free");
        };
        let mut fixture = Self {
            history: History::new(&temp_folder),
            engine: Engine::new(1, Fingerprint(0)),
            tracker: Tracker::new(&root),
            reactor: Reactor::new().unwrap(),
            lease,
            root,
            _folder: folder,
        };
        fixture.record_run();
        fixture
    }

    fn operation(&mut self) -> OperationPaths {
        OperationPaths {
            key: self.history.keys.key_of("a", "build", "a"),
            inputs: Fingerprint(1),
            project_folder: self.root.join("a"),
            output_folders: vec!["lib".to_owned()],
            log_id: "build".to_owned(),
        }
    }

    fn record_run(&mut self) {
        let operation = self.operation();
        let outputs = stat_outputs(&operation.project_folder, &operation.output_folders);
        let content = skip_file_content("make");
        let history = &mut self.history;
        history
            .note_run(
                &operation,
                &outputs,
                Some(&content),
                Fingerprint(2),
                Umask::DEFAULT,
                &mut self.tracker,
            )
            .unwrap();
        let record = Record {
            state: RecordState::Reusable,
            ..Record::default()
        };
        history
            .build_log
            .save(operation.key, record, &history.keys, Some(&self.lease));
    }

    /// What a daemon that has just started finds.
    fn check_after_restart(&mut self) -> DiskCheck {
        self.history = History::new(&self.root.join("common/temp"));
        for (key, record) in self.history.build_log.read_records(&mut self.history.keys) {
            self.engine
                .handle(Turn::start().now(), EngineEvent::RecordFound { key, record });
        }

        let mut checks = DiskCheckQueue::default();
        checks.push(self.operation(), Some(skip_file_content("make")));
        let History {
            build_log: log,
            output_watches: watches,
            ..
        } = &mut self.history;
        let mut answers = checks.start_checks(&self.engine, watches, &mut self.tracker);
        while answers.is_empty() {
            self.tracker.advance(&mut self.reactor.children, &Turn::start());
            answers = checks.finish_checks(&self.engine, log, watches, &self.tracker);
        }
        match answers[0] {
            EngineEvent::DiskChecked { result, .. } => result,
            _ => panic!("the first answer is {:?}", answers[0]),
        }
    }

    fn write_native_skip_file(&mut self, command: &str) {
        let path = self.operation().skip_file_path();
        // The old file is kept, so that the new one cannot get its inode.
        fs::rename(&path, self.root.join(format!("before {command}"))).unwrap();
        let files = json!({ "a/source": Digest::of("content").to_string() });
        fs::write(&path, json!({ "files": files, "arguments": command }).to_string()).unwrap();
    }

    /// Leaves a record of a skip file that has none of our keys, as an early rushd or a dry run does.
    fn record_native_skip_file(&mut self) {
        self.write_native_skip_file("make");
        assert!(matches!(self.check_after_restart(), DiskCheck::SkipFile { .. }));
        let key = self.operation().key;
        let history = &mut self.history;
        history
            .build_log
            .save(key, self.engine.record(key), &history.keys, Some(&self.lease));
    }

    fn set_skip_file_time(&mut self) {
        let file = fs::File::open(self.operation().skip_file_path()).unwrap();
        file.set_modified(SystemTime::now() + Duration::from_secs(1)).unwrap();
    }

    /// As `cp -p` does.
    fn copy_skip_file(&mut self) {
        let path = self.operation().skip_file_path();
        let copy = self.root.join("copy");
        fs::copy(&path, &copy).unwrap();
        let modified = path.metadata().unwrap().modified().unwrap();
        fs::File::open(&copy).unwrap().set_modified(modified).unwrap();
        fs::rename(copy, path).unwrap();
    }
}

fn skip_file_content(command: &str) -> SkipFileContent {
    let id = Digest::of("content").to_string();
    SkipFileContent {
        files: FileList::for_test("a", &[("a/source", &id)]).into(),
        command: command.to_owned(),
        variables: None,
    }
}

#[test]
fn a_record_holds_after_a_restart_until_its_outputs_change() {
    let mut fixture = HistoryFixture::new();
    assert_eq!(fixture.check_after_restart(), DiskCheck::Intact);

    fs::write(fixture.root.join("a/lib/out"), "overwritten").unwrap();
    fixture.tracker.read_events();
    let key = fixture.operation().key;
    assert_eq!(fixture.history.output_watches.take_changed(&mut fixture.tracker), [key]);
    assert_eq!(
        fixture.check_after_restart(),
        DiskCheck::Invalid(RecordState::OutputsDamaged)
    );
}

#[test]
fn a_skip_file_of_native_rush_is_accepted_only_for_the_same_inputs_and_with_the_outputs_there() {
    let mut fixture = HistoryFixture::new();
    fixture.write_native_skip_file("make --other");
    assert_eq!(
        fixture.check_after_restart(),
        DiskCheck::Invalid(RecordState::ChangedByNativeRush)
    );

    fixture.write_native_skip_file("make");
    assert!(matches!(fixture.check_after_restart(), DiskCheck::SkipFile { .. }));

    fs::remove_dir_all(fixture.root.join("a/lib")).unwrap();
    assert_eq!(
        fixture.check_after_restart(),
        DiskCheck::Invalid(RecordState::OutputsDamaged)
    );
}

#[test]
fn a_recorded_skip_file_without_our_keys_is_not_adopted_again_after_a_touch_or_a_copy() {
    let mut changes: Vec<fn(&mut HistoryFixture)> = vec![HistoryFixture::copy_skip_file];
    if std::env::temp_dir().metadata().unwrap().created().is_ok() {
        changes.push(HistoryFixture::set_skip_file_time);
    }
    for change in changes {
        let mut fixture = HistoryFixture::new();
        fixture.record_native_skip_file();
        change(&mut fixture);
        assert_eq!(fixture.check_after_restart(), DiskCheck::Intact);

        fs::write(fixture.root.join("a/lib/out"), "overwritten").unwrap();
        assert_eq!(
            fixture.check_after_restart(),
            DiskCheck::Invalid(RecordState::OutputsDamaged)
        );
    }
}

#[test]
fn the_journal_keeps_the_spelling_of_its_first_version() {
    let fixture = HistoryFixture::new();
    let text = fs::read_to_string(fixture.root.join("common/temp/rushd/records")).unwrap();
    let line: Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
    assert_eq!(line[0], 1);
    assert_eq!(line[1], "a//build");
    assert_eq!(line[2]["record"]["standing"], "reusable");
    let fields: Vec<_> = line[2]["proof"].as_object().unwrap().keys().collect();
    assert_eq!(fields, ["folders", "inputs", "outputs", "skipFile"]);
}
