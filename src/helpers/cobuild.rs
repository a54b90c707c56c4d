//! Whoever keeps a cobuild's locks for one build: a worker that speaks to Redis, or the plugin host.

use std::task::{Poll, ready};

use super::job::{Job, json_line, parse_reply};
use super::plugin_host::{PluginCobuild, PluginHost};
use super::table::{HelperId, Helpers};
use crate::base::{Context, Result, error};
use crate::cache::cobuild::{CobuildOperation, CobuildQuery, CobuildReply, CobuildRunner};

pub struct CobuildHelper(LockKeeper);

enum LockKeeper {
    /// It replies to each query with a line.
    Redis(HelperId),
    Plugin(PluginCobuild),
}

impl CobuildHelper {
    pub fn start(helpers: &mut Helpers, runner: CobuildRunner) -> Self {
        Self(LockKeeper::Redis(helpers.start_open_job(&Job::Cobuild(runner))))
    }

    pub fn of_plugin(host: PluginHost, context_id: String, runner_id: String) -> Self {
        Self(LockKeeper::Plugin(PluginCobuild::new(host, context_id, runner_id)))
    }

    pub fn send(&mut self, helpers: &mut Helpers, operation: &CobuildOperation, query: &CobuildQuery) -> Result<()> {
        match &mut self.0 {
            LockKeeper::Redis(helper) => helpers.send(*helper, json_line(&(operation, query))?),
            LockKeeper::Plugin(plugin) => plugin.send(operation, query),
        }
        Ok(())
    }

    /// Replies come in the order of the queries. An error is the last one, and may come unasked.
    pub fn poll_reply(&mut self, helpers: &mut Helpers) -> Poll<Result<CobuildReply>> {
        let helper = match &mut self.0 {
            LockKeeper::Redis(helper) => *helper,
            LockKeeper::Plugin(plugin) => return plugin.poll_reply(),
        };
        if let Some(line) = helpers.take_line(helper) {
            return Poll::Ready(parse_reply(&line));
        }
        ready!(helpers.poll_output(helper)).context(|| "a worker process failed")?;
        Poll::Ready(Err(error!("a worker process ended early")))
    }

    pub fn cancel(&mut self, helpers: &mut Helpers) {
        match &mut self.0 {
            LockKeeper::Redis(helper) => helpers.cancel(*helper),
            LockKeeper::Plugin(plugin) => plugin.leave(),
        }
    }
}
