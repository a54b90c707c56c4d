//! Keeps the locks and completed states by which a cobuild's runners divide it. This blocks, so a helper runs it.

mod redis;
#[cfg(feature = "redis-tls")]
mod tls;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::redis::RedisConnection;
use crate::base::{Environment, Result};
use crate::workspace::RedisServer;

pub const LOCK_SECONDS: u32 = 30;
pub const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);

/// One machine's part in a cobuild. Its serialised form holds a password, and is only for a helper's stdin.
#[derive(Serialize, Deserialize)]
pub struct CobuildRunner {
    pub id: String,
    pub context_id: String,
    pub server: RedisServer,
    pub environment: Environment,
}

/// An operation, as all runners know it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CobuildOperation {
    pub cluster_id: String,
    pub cache_id: String,
    pub package_name: String,
    pub phase_name: String,
}

/// How an operation ended, and the cache entry that holds its outputs and logs.
#[derive(Clone, Serialize, Deserialize)]
pub struct CompletedState {
    pub status: CompletedStatus,
    pub entry_id: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CompletedStatus {
    Success,
    SuccessWithWarnings,
    Failure,
}

#[derive(Serialize, Deserialize)]
pub enum CobuildQuery {
    /// Finds out whether the operation is completed or held, and changes nothing.
    Check,
    /// Takes the cluster's lock if the operation is neither completed nor held, and renews it until `StopRenewing`.
    AcquireLock,
    SetCompletedState(CompletedState),
    /// As in Rush the lock is left to expire, so that the rest of its cluster stays with this runner.
    StopRenewing,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum CobuildReply {
    Completed(CompletedState),
    HeldBy(String),
    /// `AcquireLock` would succeed.
    Unlocked,
    /// The lock is acquired, the state is set, or the renewals have stopped.
    Done,
}

pub struct CobuildLockProvider {
    redis: RedisConnection,
    runner_id: String,
    context_id: String,
    /// The operations whose locks we renew.
    acquired: BTreeSet<CobuildOperation>,
}

impl CobuildLockProvider {
    pub fn new(runner: CobuildRunner) -> Self {
        let redis = RedisConnection::new(runner.server, runner.environment);
        Self {
            redis,
            runner_id: runner.id,
            context_id: runner.context_id,
            acquired: BTreeSet::new(),
        }
    }

    pub fn answer(&mut self, operation: CobuildOperation, query: CobuildQuery) -> Result<CobuildReply> {
        match query {
            CobuildQuery::Check => self.check(&operation),
            CobuildQuery::AcquireLock => self.acquire_lock(operation),
            CobuildQuery::SetCompletedState(state) => {
                self.redis
                    .call(&["SET", &operation.completed_key(&self.context_id), &state.encode()])?;
                Ok(CobuildReply::Done)
            }
            CobuildQuery::StopRenewing => {
                self.acquired.remove(&operation);
                Ok(CobuildReply::Done)
            }
        }
    }

    fn check(&mut self, operation: &CobuildOperation) -> Result<CobuildReply> {
        if let Some(state) = self.completed_state(operation)? {
            return Ok(CobuildReply::Completed(state));
        }
        match self.redis.call(&["GET", &operation.lock_key(&self.context_id)])? {
            Some(holder) if holder != self.runner_id => Ok(CobuildReply::HeldBy(holder)),
            _ => Ok(CobuildReply::Unlocked),
        }
    }

    fn acquire_lock(&mut self, operation: CobuildOperation) -> Result<CobuildReply> {
        if let Some(state) = self.completed_state(&operation)? {
            return Ok(CobuildReply::Completed(state));
        }

        let lock_key = operation.lock_key(&self.context_id);
        self.redis
            .call(&["SET", &lock_key, &self.runner_id, "NX", "EX", &LOCK_SECONDS.to_string()])?;
        let Some(holder) = self.redis.call(&["GET", &lock_key])? else {
            // It has expired between the two commands.
            return Ok(CobuildReply::Unlocked);
        };
        if holder != self.runner_id {
            return Ok(CobuildReply::HeldBy(holder));
        }

        // We may have held it since an earlier operation of the cluster.
        self.redis.call(&["EXPIRE", &lock_key, &LOCK_SECONDS.to_string()])?;
        self.acquired.insert(operation);
        Ok(CobuildReply::Done)
    }

    fn completed_state(&mut self, operation: &CobuildOperation) -> Result<Option<CompletedState>> {
        let text = self.redis.call(&["GET", &operation.completed_key(&self.context_id)])?;
        Ok(text.as_deref().and_then(CompletedState::parse))
    }

    /// With no lock to renew it still finds out whether Redis is there.
    pub fn renew(&mut self) -> Result<()> {
        let lock_keys: BTreeSet<_> = self
            .acquired
            .iter()
            .map(|operation| operation.lock_key(&self.context_id))
            .collect();
        for lock_key in lock_keys {
            self.redis.call(&["EXPIRE", &lock_key, &LOCK_SECONDS.to_string()])?;
        }
        self.redis.call(&["PING"])?;
        Ok(())
    }
}

impl CobuildOperation {
    pub fn lock_key(&self, context_id: &str) -> String {
        format!("cobuild:lock:{context_id}:{}", self.cluster_id)
    }

    pub fn completed_key(&self, context_id: &str) -> String {
        format!("cobuild:completed:{context_id}:{}", self.cache_id)
    }
}

impl CompletedState {
    fn encode(&self) -> String {
        format!("{};{}", self.status.as_str(), self.entry_id)
    }

    fn parse(text: &str) -> Option<Self> {
        let (status_text, entry_id) = text.split_once(';')?;
        Some(Self {
            status: CompletedStatus::parse(status_text)?,
            entry_id: entry_id.to_owned(),
        })
    }
}

impl CompletedStatus {
    pub fn parse(text: &str) -> Option<Self> {
        let statuses = [Self::Success, Self::SuccessWithWarnings, Self::Failure];
        statuses.into_iter().find(|status| status.as_str() == text)
    }

    /// As Rush spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "SUCCESS",
            Self::SuccessWithWarnings => "SUCCESS WITH WARNINGS",
            Self::Failure => "FAILURE",
        }
    }
}
