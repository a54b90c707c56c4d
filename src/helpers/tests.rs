//! Tests the table of helpers, with shell commands in the place of workers.

use std::process::Command;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::table::{HelperId, Helpers};
use crate::reactor::{ChildInput, Reactor, Turn};
use crate::store::Spawner;

const HANG_TIMEOUT: Duration = Duration::from_secs(60);

fn start_shell(helpers: &mut Helpers, script: &str, input: ChildInput) -> HelperId {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    helpers.start(command, input)
}

fn run_until<T>(helpers: &mut Helpers, reactor: &mut Reactor, poll: impl Fn(&mut Helpers, &Reactor) -> Poll<T>) -> T {
    let give_up_at = Instant::now() + HANG_TIMEOUT;
    loop {
        let turn = Turn::start();
        assert!(turn.now() < give_up_at, "nothing has woken the loop");
        for event in reactor.children.gather(turn.now()) {
            helpers.handle(event);
        }
        let mut spawner = Spawner {
            children: &mut reactor.children,
            lease: None,
        };
        helpers.flush(&mut spawner, &turn);
        if let Poll::Ready(value) = poll(helpers, reactor) {
            return value;
        }
        reactor.poll(Some(give_up_at)).unwrap();
    }
}

#[test]
fn a_helper_gives_its_stdout_or_says_why_it_failed() {
    let mut helpers = Helpers::default();
    let mut reactor = Reactor::new().unwrap();
    let working = start_shell(&mut helpers, "cat", ChildInput::Bytes(b"job".to_vec()));
    let failing = start_shell(&mut helpers, "echo half; echo broken >&2; exit 3", ChildInput::None);
    let missing = helpers.start(Command::new("/no/such/program"), ChildInput::None);

    let mut output_of = |id| run_until(&mut helpers, &mut reactor, |helpers, _| helpers.poll_output(id));
    assert_eq!(output_of(working).unwrap(), b"job");
    assert_eq!(
        output_of(failing).unwrap_err().to_string(),
        "Returned error code: 3. broken"
    );
    assert!(
        output_of(missing)
            .unwrap_err()
            .to_string()
            .starts_with("cannot start /no/such/program")
    );
}

#[test]
fn a_helper_that_stays_replies_line_by_line_until_it_is_cancelled() {
    let mut helpers = Helpers::default();
    let mut reactor = Reactor::new().unwrap();
    let id = start_shell(&mut helpers, "cat", ChildInput::Open);
    helpers.send(id, b"one\ntwo\n".to_vec());
    for expected in [b"one\n", b"two\n"] {
        let line = run_until(&mut helpers, &mut reactor, |helpers, _| {
            helpers.take_line(id).map_or(Poll::Pending, Poll::Ready)
        });
        assert_eq!(line, expected);
    }

    helpers.cancel(id);
    run_until(&mut helpers, &mut reactor, |_, reactor| {
        if reactor.children.is_empty() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    });
    assert!(helpers.poll_output(id).is_pending());
}
