//! The timers of a cancel, with real children and a clock that the test sets.

use std::process::Command;
use std::time::Instant;

use nix::sys::signal::Signal;

use super::*;
use crate::base::Exit;
use crate::platform::process::peek_exit;

struct TestChild {
    reactor: Reactor,
    child: ChildId,
    output: String,
    exit: Option<Exit>,
}

impl TestChild {
    fn start(script: &str, completion: Completion) -> Self {
        let (mut reactor, mut command) = (Reactor::new().unwrap(), Command::new("/bin/sh"));
        command.args(["-c", script]);
        let child = reactor
            .children
            .spawn(Spawn {
                command,
                input: ChildInput::None,
                completion,
            })
            .unwrap();
        Self {
            reactor,
            child,
            output: String::new(),
            exit: None,
        }
    }

    fn turn(&mut self, now: Instant) {
        self.reactor.poll(None).unwrap();
        for event in self.reactor.children.gather(now) {
            match event {
                ChildEvent::Output { bytes, .. } => self.output += &String::from_utf8_lossy(&bytes),
                ChildEvent::Completed { exit, .. } => self.exit = Some(exit),
                ChildEvent::InputWritten { .. } | ChildEvent::HeldOpen { .. } => {}
            }
        }
    }

    fn run_until(&mut self, now: Instant, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            self.turn(now);
        }
    }
}

#[test]
fn a_second_cancel_kills_without_the_grace_period() {
    let mut rig = TestChild::start("trap '' TERM; echo ready; exec sleep 120", Completion::OnExit);
    rig.run_until(Instant::now(), |rig| rig.output == "ready\n");
    rig.reactor.children.cancel(rig.child, Signal::SIGTERM);
    rig.reactor.children.cancel(rig.child, Signal::SIGTERM);
    rig.run_until(Instant::now(), |rig| rig.exit.is_some());
    assert_eq!(rig.exit, Some(Exit::Signal(Signal::SIGKILL as i32)));
}

#[test]
fn a_spared_group_that_is_cancelled_while_it_drains_gets_the_grace_period() {
    let script = "(trap 'sleep 0.1; echo cleaned; exit' TERM; echo ready; while :; do sleep 0.1; done) &";
    let (started, mut rig) = (Instant::now(), TestChild::start(script, Completion::OnExitKeepingGroup));
    let pid = rig.reactor.children.pid(rig.child).unwrap();
    rig.run_until(started, |rig| {
        rig.output == "ready\n" && peek_exit(pid).unwrap().is_some()
    });
    rig.turn(started);

    rig.reactor.children.cancel(rig.child, Signal::SIGTERM);
    rig.run_until(started + GRACE_PERIOD / 2, |rig| {
        rig.output.contains("cleaned") || rig.exit.is_some()
    });
    assert!(rig.output.contains("cleaned"));
    while rig.exit.is_none() {
        rig.turn(Instant::now() + GRACE_PERIOD);
    }
}
