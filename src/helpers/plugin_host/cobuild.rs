//! Puts one build's queries to the lock provider of a plugin.

use std::collections::VecDeque;
use std::task::{Poll, ready};

use serde::Deserialize;
use serde_json::{Value, json};

use super::conversation::PluginCall;
use super::host::PluginHost;
use crate::base::{Result, bail};
use crate::cache::cobuild::{
    CobuildOperation, CobuildQuery, CobuildReply, CompletedState, CompletedStatus, LOCK_SECONDS,
};

/// A provider does not say who holds a lock. This follows "the runner".
const UNKNOWN_RUNNER: &str = "that holds its lock";

pub struct PluginCobuild {
    host: PluginHost,
    context_id: String,
    runner_id: String,
    calls: VecDeque<PluginCall>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum ProviderReply {
    Completed { status: String, cache_id: String },
    NotCompleted,
    Held,
    Done,
}

impl PluginCobuild {
    pub fn new(host: PluginHost, context_id: String, runner_id: String) -> Self {
        Self {
            host,
            context_id,
            runner_id,
            calls: VecDeque::new(),
        }
    }

    pub fn send(&mut self, operation: &CobuildOperation, query: &CobuildQuery) {
        let (query, state) = match query {
            CobuildQuery::Check => ("check", Value::Null),
            CobuildQuery::AcquireLock => ("acquireLock", Value::Null),
            CobuildQuery::StopRenewing => ("stopRenewing", Value::Null),
            CobuildQuery::SetCompletedState(state) => (
                "setCompletedState",
                json!({ "status": state.status.as_str(), "cacheId": state.entry_id }),
            ),
        };
        // Rush's `ICobuildContext`.
        let context = json!({
            "contextId": self.context_id,
            "clusterId": operation.cluster_id,
            "runnerId": self.runner_id,
            "lockKey": operation.lock_key(&self.context_id),
            "completedStateKey": operation.completed_key(&self.context_id),
            "packageName": operation.package_name,
            "phaseName": operation.phase_name,
            "lockExpireTimeInSeconds": LOCK_SECONDS,
            "cacheId": operation.cache_id,
        });
        let parameters = json!({ "context": context, "query": query, "state": state });
        self.calls.push_back(self.host.call("cobuild", parameters));
    }

    /// Replies come in the order of the queries. An error may come unasked.
    pub fn poll_reply(&mut self) -> Poll<Result<CobuildReply>> {
        let Some(&call) = self.calls.front() else {
            ready!(self.host.poll_verdict())?;
            return Poll::Pending;
        };
        let reply = ready!(self.host.poll_reply(call));
        self.calls.pop_front();
        Poll::Ready(reply.and_then(ProviderReply::into_reply))
    }

    /// The provider stops its renewals and disconnects. Nobody waits for that, or for the replies that are left.
    pub fn leave(&mut self) {
        self.calls.clear();
        self.host.call("leaveCobuild", Value::Null);
    }
}

impl ProviderReply {
    fn into_reply(self) -> Result<CobuildReply> {
        Ok(match self {
            Self::Completed { status, cache_id } => {
                let Some(status) = CompletedStatus::parse(&status) else {
                    bail!("the lock provider gave the unknown status {status:?}");
                };
                CobuildReply::Completed(CompletedState {
                    status,
                    entry_id: cache_id,
                })
            }
            Self::NotCompleted => CobuildReply::Unlocked,
            Self::Held => CobuildReply::HeldBy(UNKNOWN_RUNNER.to_owned()),
            Self::Done => CobuildReply::Done,
        })
    }
}
