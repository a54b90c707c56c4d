//! Runs a command in two copies of one workspace, with native Rush and with rushd, and compares the results.

use std::fs;
use std::process::Command;

use crate::observation::Observation;
use crate::support::{Builder, Launch, Workspace};

pub struct Twins {
    pub native: Workspace,
    pub ours: Workspace,
}

impl Twins {
    pub fn new(builder: Builder) -> Self {
        Self {
            native: builder.clone().create(),
            ours: builder.create(),
        }
    }

    pub fn both(&self, change: impl Fn(&Workspace)) {
        change(&self.native);
        change(&self.ours);
    }

    /// Runs a command line, as typed in a shell, with both tools. Any difference fails the test.
    ///
    /// The line may start with `cd FOLDER &&`, `umask MASK &&` or variables, and then has `rush` or `rushx`.
    #[track_caller]
    pub fn check(&self, line: &str) -> Observation {
        let (native, _) = self.compare(line);
        native
    }

    /// Also requires the exit code and the labels of the scripts that ran, so that a case tests what it means to.
    #[track_caller]
    pub fn expect(&self, line: &str, code: i32, ran: &str) -> Observation {
        let native = self.check(line);
        let expected: Vec<_> = ran.split_whitespace().collect();
        assert_eq!(
            (native.output.code(), native.ran()),
            (code, expected),
            "{line}: {}",
            native.output
        );
        native
    }

    /// Requires that each tool runs `count` of the steps with this label at once, and never more.
    #[track_caller]
    pub fn expect_at_once(&self, arguments: &str, label: &str, count: usize) {
        let commands = [self.native.native_rush(arguments), self.ours.client(arguments)];
        for (workspace, mut command) in [&self.native, &self.ours].into_iter().zip(commands) {
            // Each step has a file in `active` while it runs, and fails if it sees too many.
            let active = workspace.base().join("active");
            fs::create_dir_all(&active).unwrap();
            let behaviour = format!(
                "cd '{}' && : >$$ && gate active && set -- * && rm $$ && test $# -le {count}",
                active.display()
            );
            workspace.set_behaviour(label, &behaviour);

            let mut gate = workspace.gate("active");
            let build = command.start();
            for _ in 0..count {
                gate.wait_for_arrival();
            }
            gate.release();
            build.finish().success();
        }
    }

    /// Also requires the same text on the console.
    #[track_caller]
    pub fn check_console(&self, line: &str) -> Observation {
        let (native, ours) = self.compare(line);
        assert_eq!(native.console(), ours.console(), "{line}: native Rush is on the left");
        native
    }

    /// What native Rush and rushd did, in that order, for a case in which they differ on purpose.
    #[track_caller]
    pub fn observe(&self, line: &str) -> (Observation, Observation) {
        let native = shell(
            &self.native,
            [self.native.native_rush(""), self.native.native_rushx("")],
            line,
        )
        .start();
        let ours = shell(
            &self.ours,
            [self.ours.client("--no-fail-early"), self.ours.client("rushx")],
            line,
        )
        .run();
        let native = Observation::new(&self.native, native.finish());
        let ours = Observation::new(&self.ours, ours);
        assert!(
            !ours.ran().contains(&"native-rush"),
            "{line}: handed over: {}",
            ours.output
        );
        (native, ours)
    }

    #[track_caller]
    fn compare(&self, line: &str) -> (Observation, Observation) {
        let (mut native, mut ours) = self.observe(line);
        if native.summary.contains_key("FROM CACHE") {
            native.count_restored_as_skipped();
            ours.count_restored_as_skipped();
        }
        let differences = native.differences(&ours).join("\n");
        assert!(
            differences.is_empty(),
            "{line}\n{differences}\n\nNATIVE {}\nOURS {}",
            native.output,
            ours.output
        );
        (native, ours)
    }
}

/// A shell in which the functions `rush` and `rushx` stand for the two commands.
fn shell(workspace: &Workspace, commands: [Command; 2], line: &str) -> Command {
    let [rush, rushx] = commands.map(|command| {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        words
            .map(|word| format!("'{}' ", word.to_str().unwrap().replace('\'', r"'\''")))
            .collect::<String>()
    });
    // `set -a` exports the assignments that precede a function's name.
    let functions = format!(r#"set -a; rush() {{ {rush}"$@"; }}; rushx() {{ {rushx}"$@"; }}"#);
    let mut command = workspace.command("sh");
    command.arg("-c").arg(format!("{functions}\n{line}"));
    command
}
