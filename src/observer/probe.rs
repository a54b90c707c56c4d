//! Finds out whether observation works here, by observing a script that does nothing.

use std::path::Path;
use std::time::Instant;

use super::message::Launch;
use super::reader::{TraceReader, TraceResult};
use crate::base::{Context, Environment, Result, bail};
use crate::reactor::{ChildEvent, Reactor};

/// It blocks. The error says why scripts would run unobserved.
pub fn check_tracing_works() -> Result<()> {
    match observe_empty_script().context(|| "the observer cannot be started")? {
        TraceResult::Complete(_) => Ok(()),
        TraceResult::NotStarted(reason) => bail!("{reason}"),
        TraceResult::Lost => bail!("the observer has died"),
    }
}

fn observe_empty_script() -> std::io::Result<TraceResult> {
    let launch = Launch {
        program: "/bin/sh".into(),
        arguments: ["sh", "-c", ""].map(str::to_owned).into(),
        environment: Environment::default(),
    };
    let mut reactor = Reactor::new()?;
    reactor.children.spawn(launch.spawn_in(Path::new("/"))?)?;

    let mut reader = TraceReader::default();
    while !reactor.children.is_empty() {
        reactor.poll(None)?;
        for event in reactor.children.gather(Instant::now()) {
            if let ChildEvent::Reply { bytes, .. } = event {
                reader.push(&bytes);
            }
        }
    }
    Ok(reader.finish())
}
