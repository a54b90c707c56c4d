//! Compares what the daemon does with what `--no-daemon` does.

use std::fs;

use super::World;
use super::contents::{OPERATIONS, PROJECTS};
use super::outcome::Outcome;
use crate::support::{Launch, Output};

impl World {
    pub fn dry_run_without_daemon(&self, arguments: &str) -> Outcome {
        Outcome::of(&self.client(&format!("--no-daemon --dry-run {arguments}")).run())
    }

    pub fn check_dry_run(&mut self, arguments: &str) {
        self.trace.push(format!("check --dry-run {arguments}"));
        let actual = Outcome::of(&self.client(&format!("--dry-run {arguments}")).run());
        let expected = self.dry_run_without_daemon(arguments);

        assert_eq!(actual.refusal, expected.refusal);
        assert_eq!(actual.exit_code, expected.exit_code);
        assert_eq!(actual.operation_count, expected.operation_count);
        assert_eq!(actual.dirty, expected.dirty, "what would run");
        assert_eq!(actual.possible, expected.possible, "what may run");
        assert_eq!(actual.restored, expected.restored, "what would be restored");
    }

    pub fn check_build(&mut self, arguments: &str) {
        self.trace.push(format!("check {arguments}"));
        let expected = self.dry_run_without_daemon(arguments);
        self.take_script_log();
        let output = self.client(arguments).run();
        self.check_finished_build(arguments, &output, &expected);
    }

    /// `expected` is from a dry run just before the build.
    pub fn check_finished_build(&mut self, arguments: &str, output: &Output, expected: &Outcome) {
        let actual = Outcome::of(output);
        if actual.refusal.is_some() && expected.refusal.is_some() {
            // Of two errors, a dry run may meet the other one first, because it does not prepare for hooks.
            self.check_same_refusal(arguments, &actual);
            return;
        }

        let blocked = actual.with_status("blocked");
        assert_eq!(actual.refusal, expected.refusal, "{output}");
        assert_eq!(actual.operation_count, expected.operation_count, "{output}");
        assert_eq!(
            &actual.dirty - &expected.possible,
            &expected.dirty - &blocked,
            "what ran: {output}"
        );
        assert_eq!(
            &actual.restored - &expected.possible,
            &expected.restored - &blocked,
            "what was restored: {output}"
        );

        // These cost as much as the rest of a step.
        match self.random.range(0..100) {
            0..12 => self.check_nothing_is_left(arguments, &actual),
            12..20 if arguments.starts_with("build") => self.check_against_rebuild(arguments, &actual),
            _ => {}
        }
    }

    fn check_same_refusal(&self, arguments: &str, actual: &Outcome) {
        let expected = Outcome::of(&self.client(&format!("--no-daemon {arguments}")).run());
        assert_eq!(actual.refusal, expected.refusal);
        assert_eq!(actual.exit_code, expected.exit_code);
    }

    fn check_nothing_is_left(&mut self, arguments: &str, actual: &Outcome) {
        self.trace.push(format!("check --no-daemon {arguments}"));
        let outputs = self.outputs();
        let output = self.client(&format!("--no-daemon {arguments}")).run();
        let expected = Outcome::of(&output);

        assert_eq!(actual.exit_code, expected.exit_code, "{output}");
        assert_eq!(actual.unsuccessful(), expected.unsuccessful(), "{output}");
        assert_eq!(outputs, self.outputs(), "{output}");
    }

    /// Running every script must give the same outputs, and the same arguments and variables to those that just ran.
    fn check_against_rebuild(&mut self, arguments: &str, actual: &Outcome) {
        self.trace.push(format!("check --no-daemon re{arguments}"));
        let outputs = self.outputs();
        let script_log = self.take_script_log();
        let output = self.client(&format!("--no-daemon re{arguments}")).run();
        let expected_log = self.take_script_log();

        assert_eq!(actual.exit_code, output.code(), "{output}");
        assert_eq!(outputs, self.outputs(), "{output}");
        for line in script_log.lines() {
            let is_expected = expected_log.lines().any(|expected| expected == line);
            assert!(is_expected, "{line:?} is not among\n{expected_log}");
        }
    }

    /// For what has no dry run: a global command, or a script of `rushx`.
    pub fn check_script(&mut self, arguments: &str) {
        self.trace.push(format!("check {arguments}"));
        self.take_script_log();
        let actual = Outcome::of(&self.client(arguments).run());
        let actual_log = self.take_script_log();
        let expected = Outcome::of(&self.client(&format!("--no-daemon {arguments}")).run());

        assert_eq!(actual.refusal, expected.refusal);
        assert_eq!(actual.exit_code, expected.exit_code);
        assert_eq!(actual_log, self.take_script_log());
    }

    pub fn take_script_log(&self) -> String {
        let path = self.workspace.base().join("script-log");
        let log = fs::read_to_string(&path).unwrap_or_default();
        fs::write(path, "").unwrap();
        log
    }

    fn outputs(&self) -> Vec<(String, String)> {
        let mut outputs = Vec::new();
        for project in PROJECTS {
            for (_, folder) in OPERATIONS {
                let path = format!("{project}/{folder}/out");
                if let Some(content) = self.content_of(&path) {
                    outputs.push((path, content));
                }
            }
        }
        outputs
    }
}
