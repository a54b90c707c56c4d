//! The worker that speaks to a cobuild's Redis. It stays for the whole build, and replies to each query with a line.

use std::task::{Poll, ready};

use super::job::{Job, json_line, parse_reply, worker_command};
use super::table::{HelperId, Helpers};
use crate::base::{Context, Result, error};
use crate::cache::cobuild::{CobuildOperation, CobuildQuery, CobuildReply, CobuildRunner};
use crate::reactor::ChildInput;

pub struct CobuildHelper(HelperId);

impl CobuildHelper {
    pub fn start(helpers: &mut Helpers, runner: CobuildRunner) -> Result<Self> {
        let job = json_line(&Job::Cobuild(runner))?;
        let helper = helpers.start(worker_command(), ChildInput::Open);
        helpers.send(helper, job);
        Ok(Self(helper))
    }

    pub fn send(&self, helpers: &mut Helpers, operation: &CobuildOperation, query: &CobuildQuery) -> Result<()> {
        helpers.send(self.0, json_line(&(operation, query))?);
        Ok(())
    }

    /// Replies come in the order of the queries. An error is the last one, and may come unasked.
    pub fn poll_reply(&self, helpers: &mut Helpers) -> Poll<Result<CobuildReply>> {
        if let Some(line) = helpers.take_line(self.0) {
            return Poll::Ready(parse_reply(&line));
        }
        ready!(helpers.poll_output(self.0)).context(|| "a worker process failed")?;
        Poll::Ready(Err(error!("a worker process ended early")))
    }

    pub fn cancel(&self, helpers: &mut Helpers) {
        helpers.cancel(self.0);
    }
}
