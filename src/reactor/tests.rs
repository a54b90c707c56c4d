//! Tests of starting and cancelling, with real children and a clock that the test sets.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use super::*;
use crate::base::{Exit, Umask};
use crate::platform::process::peek_exit;

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

struct TestChild {
    reactor: Reactor,
    child: ChildId,
    output: String,
    exit: Option<Exit>,
}

impl TestChild {
    fn start(script: &str, completion: Completion) -> Self {
        Self::spawn(Spawn {
            completion,
            ..Spawn::new(shell(script))
        })
    }

    fn spawn(spawn: Spawn) -> Self {
        let mut reactor = Reactor::new().unwrap();
        let child = reactor.children.spawn(spawn).unwrap();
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
                ChildEvent::InputWritten { .. } | ChildEvent::Reply { .. } | ChildEvent::HeldOpen { .. } => {}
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
    let mut test = TestChild::start("trap '' TERM; echo ready; exec sleep 120", Completion::OnExit);
    test.run_until(Instant::now(), |test| test.output == "ready\n");
    test.reactor.children.cancel(test.child, Signal::SIGTERM);
    test.reactor.children.cancel(test.child, Signal::SIGTERM);
    test.run_until(Instant::now(), |test| test.exit.is_some());
    assert_eq!(test.exit, Some(Exit::Signal(Signal::SIGKILL as i32)));
}

#[test]
fn a_kept_group_that_is_cancelled_while_it_drains_gets_the_grace_period() {
    let script = "(trap 'sleep 0.1; echo cleaned; exit' TERM; echo ready; while :; do sleep 0.1; done) &";
    let started = Instant::now();
    let mut test = TestChild::start(script, Completion::OnExitKeepingGroup);
    let pid = test.reactor.children.pid(test.child).unwrap();
    test.run_until(started, |test| {
        test.output == "ready\n" && peek_exit(pid).unwrap().is_some()
    });
    test.turn(started);

    test.reactor.children.cancel(test.child, Signal::SIGTERM);
    test.run_until(started + GRACE_PERIOD / 2, |test| {
        test.output.contains("cleaned") || test.exit.is_some()
    });
    assert!(test.output.contains("cleaned"));
    while test.exit.is_none() {
        test.turn(Instant::now() + GRACE_PERIOD);
    }
}

#[test]
fn another_child_in_a_cancelled_group_is_reaped() {
    let mut test = TestChild::start("exec sleep 120", Completion::OnExit);
    let group = test.reactor.children.pid(test.child).unwrap() as i32;
    let mut sibling = shell("exec sleep 120").process_group(group).spawn().unwrap();

    test.reactor.children.cancel(test.child, Signal::SIGTERM);
    while test.exit.is_none() {
        test.turn(Instant::now());
    }
    assert_eq!(sibling.wait().unwrap_err().raw_os_error(), Some(Errno::ECHILD as i32));
}

#[test]
fn a_child_gets_the_umask_of_its_spawn() {
    let mut test = TestChild::spawn(Spawn {
        umask: Some(Umask::from_bits(0o057)),
        ..Spawn::new(shell("umask"))
    });
    test.run_until(Instant::now(), |test| test.exit.is_some());
    assert_eq!(test.output, "0057\n");
}

#[test]
fn a_running_child_is_killed_when_the_reactor_goes() {
    let test = TestChild::start("exec sleep 120", Completion::OnExit);
    let pid = Pid::from_raw(test.reactor.children.pid(test.child).unwrap() as i32);
    drop(test);
    assert_eq!(
        waitpid(pid, None),
        Ok(WaitStatus::Signaled(pid, Signal::SIGKILL, false))
    );
}
