//! Tests runs and scripts with real processes, and with no daemon or client.

use std::fs;
use std::rc::Rc;
use std::task::Poll;

use nix::sys::signal::Signal;

use super::*;
use crate::base::{Stream, Umask};
use crate::engine::{
    BuildId, CachePolicy, Engine, Fingerprint, RequestId, ResultOrigin, RunId, RunOptions, RunResult, StepId,
    StepStatus,
};
use crate::plan::tests::PlanFixture;
use crate::plan::{BuildContext, Task};
use crate::protocol::RequestResult;
use crate::reactor::{Completion, Turn};
use crate::store::Spawner;
use crate::workspace::ScriptSequence;

const RUN: RunId = RunId(1);

const KEEP_NOTHING: CachePolicy = CachePolicy {
    skip_file: false,
    input_manifest: false,
    cache_entry: false,
    entry_by_observation: false,
    cache_entry_later: false,
    publish: false,
};

/// One run of the project `a`, with the test in the place of the engine.
struct RunFixture {
    plan: PlanFixture,
    context: Rc<BuildContext>,
    executor: Executor,
    engine: Engine,
    /// The output and the notices so far.
    text: String,
    has_changed_inputs: bool,
    ended: Option<(RunResult, RunDetails)>,
}

impl RunFixture {
    fn new(script: &str) -> Self {
        let mut plan = PlanFixture::new("a");
        plan.write("a/build.sh", script);
        Self {
            context: plan.plan("rush build"),
            plan,
            executor: Executor::new(1),
            engine: Engine::new(1, Fingerprint(0)),
            text: String::new(),
            has_changed_inputs: false,
            ended: None,
        }
    }

    fn start(&mut self) {
        let spec = RunSpec {
            request: RequestId(1),
            context: self.context.clone(),
            step: StepId {
                build: BuildId(1),
                index: 0,
            },
            options: RunOptions::default(),
            is_observed: false,
        };
        self.executor.add_run(RUN, spec, &mut self.plan.helpers);
    }

    /// Takes turns until the output has `text`, or the run has ended.
    fn run_until(&mut self, text: Option<&str>) {
        self.plan.run_until(|plan, turn| {
            for (_, event) in take_turn(&mut self.executor, &self.engine, plan, turn) {
                match event {
                    RunEvent::Output(_, text) | RunEvent::Notice(text) => self.text += &text,
                    RunEvent::InputsChanged => self.has_changed_inputs = true,
                    RunEvent::Ended(result, details) => self.ended = Some((result, details)),
                    _ => {}
                }
            }
            if self.ended.is_some() || text.is_some_and(|text| self.text.contains(text)) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        });
    }

    fn finish(&mut self) -> (RunResult, RunDetails) {
        self.run_until(None);
        self.ended.take().unwrap()
    }

    fn close(&mut self, policy: CachePolicy) {
        let plan = &mut self.plan;
        self.executor
            .keep_result(RUN, policy, Fingerprint(0), &mut plan.history, &mut plan.tracker, None);
        assert!(matches!(self.executor.take_events()[..], [(RUN, RunEvent::Closed)]));
        assert!(!self.executor.has_work());
    }

    fn has_skip_file(&self) -> bool {
        self.context.operation_paths(0).skip_file_path().exists()
    }
}

fn take_turn(executor: &mut Executor, engine: &Engine, plan: &mut PlanFixture, turn: &Turn) -> Vec<(RunId, RunEvent)> {
    for event in plan.child_events.drain(..) {
        executor.handle(event, turn);
    }
    executor.prepare_runs(&mut plan.history, &mut plan.tracker, turn);
    let mut spawner = Spawner {
        children: &mut plan.reactor.children,
        lease: None,
    };
    executor.advance_runs(&mut plan.tracker, &mut plan.helpers, &mut spawner, turn);
    executor.start_checks(&mut plan.history, &mut plan.tracker);
    plan.tracker.advance(&mut plan.reactor.children, turn);
    executor.finish_checks(engine, &plan.history, &mut plan.tracker, turn);
    executor.take_events()
}

#[test]
fn a_script_ends_with_the_status_that_rush_gives_it() {
    for (script, expected, error) in [
        ("echo fine", StepStatus::Success, None),
        ("echo odd >&2", StepStatus::SuccessWithWarnings, None),
        ("echo bad; exit 3", StepStatus::Failure, Some("Returned error code: 3")),
    ] {
        let mut fixture = RunFixture::new(script);
        fixture.start();
        let (result, details) = fixture.finish();
        assert_eq!(result.status, expected, "{script}");
        assert!(
            result.origin == ResultOrigin::Script && result.inputs_unchanged,
            "{script}"
        );
        assert_eq!(details.error_message.as_deref(), error, "{script}");
    }
}

#[test]
fn output_goes_to_the_events_and_to_the_log() {
    let mut fixture = RunFixture::new("echo one; echo two");
    fixture.start();
    let (_, details) = fixture.finish();
    assert_eq!(fixture.text, "Invoking (initial): sh build.sh \none\ntwo\n");
    assert_eq!(fs::read_to_string(details.log_path.unwrap()).unwrap(), fixture.text);
}

#[test]
fn a_skip_file_is_removed_before_a_run_and_written_only_if_the_policy_says_so() {
    let mut fixture = RunFixture::new("true");
    fixture.start();
    fixture.finish();
    fixture.close(CachePolicy {
        skip_file: true,
        ..KEEP_NOTHING
    });
    assert!(fixture.has_skip_file());

    fixture.start();
    fixture.finish();
    assert!(!fixture.has_skip_file());
    fixture.close(KEEP_NOTHING);
    assert!(!fixture.has_skip_file());
}

#[test]
fn an_edit_during_the_run_is_reported_with_its_file() {
    let mut fixture = RunFixture::new("echo x > generated.txt");
    fixture.start();
    let (result, _) = fixture.finish();
    assert_eq!(result.status, StepStatus::Success);
    assert!(!result.inputs_unchanged);
    assert!(fixture.text.contains("a/generated.txt changed during the build"));
}

#[test]
fn an_edit_before_the_run_counts_even_if_it_is_undone_during_the_run() {
    let mut fixture = RunFixture::new("rm late.txt");
    fixture.plan.write("a/late.txt", "");
    fixture.plan.plan("rush build");
    fixture.start();
    let (result, _) = fixture.finish();
    assert!(fixture.has_changed_inputs);
    assert!(!result.inputs_unchanged);
}

#[test]
fn a_stopped_run_is_aborted_and_has_no_error() {
    let mut fixture = RunFixture::new("echo ready; exec sleep 600");
    fixture.start();
    fixture.run_until(Some("ready"));

    let plan = &mut fixture.plan;
    let children = &mut plan.reactor.children;
    fixture
        .executor
        .stop_run(RUN, Signal::SIGKILL, children, &mut plan.helpers, &Turn::start());
    let (result, details) = fixture.finish();
    assert_eq!(result.status, StepStatus::Aborted);
    assert_eq!(details.error_message, None);
    fixture.close(KEEP_NOTHING);
}

#[test]
fn a_log_that_cannot_be_written_fails_the_run_before_its_script() {
    let mut fixture = RunFixture::new("touch ../ran");
    fixture.plan.write("a/rush-logs/a.build.log/in-the-way", "");
    fixture.start();
    let (result, details) = fixture.finish();
    assert_eq!(result.status, StepStatus::Failure);
    assert!(details.error_message.unwrap().contains("a.build.log"));
    assert!(!fixture.plan.root.join("ran").exists());
}

#[test]
fn a_script_that_cannot_be_started_fails_with_a_log() {
    let mut fixture = RunFixture::new("true");
    // No argument or variable of a process can be this long.
    fixture.plan.environment.set("HUGE", "x".repeat(1 << 20));
    fixture.context = fixture.plan.plan("rush build");
    fixture.start();
    let (result, details) = fixture.finish();
    assert_eq!(result.status, StepStatus::Failure);
    assert!(details.error_message.unwrap().starts_with("cannot start"));
    assert!(details.log_path.unwrap().ends_with("a.build.log"));
}

/// Runs `rushx build` in the project `a`, and writes `input` when it is wanted. Returns its stdout too.
fn run_rushx(script: &str, input: &str) -> (RequestResult, String) {
    let mut plan = PlanFixture::new("a");
    plan.write("a/build.sh", script);
    let Task::Rushx(rushx) = plan.resolve("rushx --quiet build", None).unwrap().task else {
        panic!("it is no script");
    };
    let options = ScriptOptions {
        limits: Default::default(),
        umask: Umask::from_bits(0o027),
        completion: Completion::OnExit,
        has_input: true,
        merges_output: false,
    };
    let mut runner = SequenceRunner::new(ScriptSequence::rushx(*rushx), options);

    let mut input = Some(input.as_bytes().to_vec());
    let mut stdout = Vec::new();
    let result = plan.run_until(|plan, _| {
        for event in plan.child_events.drain(..) {
            runner.handle(event);
        }
        let children = &mut plan.reactor.children;
        let result = runner.poll(&mut Spawner { children, lease: None });
        for event in runner.take_events() {
            match event {
                ScriptEvent::Output(Stream::Stdout, bytes) => stdout.extend(bytes),
                ScriptEvent::Output(Stream::Stderr, _) => {}
                ScriptEvent::InputWanted => match input.take() {
                    Some(bytes) => runner.write_input(bytes, children),
                    None => runner.close_input(children),
                },
            }
        }
        result
    });
    (result, String::from_utf8(stdout).unwrap())
}

#[test]
fn a_script_gets_its_input_and_its_umask_and_gives_its_exit_code() {
    let (result, stdout) = run_rushx("cat; umask; exit 4", "typed\n");
    assert_eq!(stdout, "typed\n0027\n");
    assert_eq!(result.exit_code, 4);
}
