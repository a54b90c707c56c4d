//! Changes the configuration under a watch, and waits until the watch has built what `--no-daemon` would.

use nix::sys::signal::Signal;
use serde_json::Value;

use super::World;
use super::changes::Visibility;
use super::outcome::Outcome;
use crate::support::{Launch, Process};

const WATCH: &str = "build --watch";

/// A watch that meets changes in many passes in a row takes them for its own scripts' work, and stops following them.
const ROUNDS_MAX: usize = 2;

impl World {
    pub fn change_during_watch(&mut self) {
        self.trace.push("start a watch");
        let mut watch = self.client(WATCH).start();
        let mut last_pass = next_pass(&mut watch);

        for _ in 0..self.random.range(1..ROUNDS_MAX + 1) {
            if self.change_all_but_dotenv() == Visibility::Unwatched {
                self.make_new_source();
            }
            loop {
                let expected = self.dry_run_without_daemon(WATCH);
                if has_caught_up(&last_pass, &expected) {
                    break;
                }
                self.trace
                    .push(format!("wait for a pass: {last_pass:?} is behind {expected:?}"));
                last_pass = next_pass(&mut watch);
            }
        }

        watch.signal(Signal::SIGINT);
        watch.finish().exits(130);
        self.check_build("build");
    }
}

fn next_pass(watch: &mut Process) -> Outcome {
    let mut pass = Outcome::default();
    loop {
        let event: Value = serde_json::from_str(&watch.next_line()).unwrap();
        if event["type"] == "watchRest" {
            return pass;
        }
        pass.add(&event);
    }
}

fn has_caught_up(last_pass: &Outcome, dry_run: &Outcome) -> bool {
    if let (Some(actual), Some(expected)) = (&last_pass.refusal, &dry_run.refusal) {
        return actual.text().contains(expected.text());
    }
    // A watch repeats only what has changed, even where a build would run everything.
    let left_to_do = &dry_run.dirty - &dry_run.never_reused;
    last_pass.operation_count == dry_run.operation_count && left_to_do.is_subset(&last_pass.unsuccessful())
}
