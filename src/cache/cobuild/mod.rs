//! The locks and completed states by which the runners of a cobuild divide it. This blocks, so a worker process runs it.

mod redis;
#[cfg(feature = "redis-tls")]
mod tls;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::redis::RedisConnection;
use crate::base::{Environment, Result};
use crate::workspace::RedisServer;

const LOCK_SECONDS: &str = "30";
pub const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);

/// One machine's part in a cobuild. Its serialised form holds a password, and is only for a worker's stdin.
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
}

/// How an operation ended, and the cache entry that holds its outputs and logs.
#[derive(Clone, Serialize, Deserialize)]
pub struct CompletedState {
    pub verdict: CompletedStatus,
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
    /// A claim would succeed.
    Unlocked,
    /// The claim, publication or release has taken place.
    Done,
}

pub struct CobuildLockProvider {
    redis: RedisConnection,
    runner_id: String,
    context_id: String,
    claimed: BTreeSet<CobuildOperation>,
}

impl CobuildLockProvider {
    pub fn new(runner: CobuildRunner) -> Self {
        let redis = RedisConnection::new(runner.server, runner.environment);
        Self {
            redis,
            runner_id: runner.id,
            context_id: runner.context_id,
            claimed: BTreeSet::new(),
        }
    }

    pub fn answer(&mut self, subject: CobuildOperation, query: CobuildQuery) -> Result<CobuildReply> {
        let completed_key = format!("cobuild:completed:{}:{}", self.context_id, subject.cache_id);
        let lock_key = self.lock_key(&subject);
        match query {
            CobuildQuery::Check | CobuildQuery::AcquireLock => {
                if let Some(completed) = self
                    .redis
                    .call(&["GET", &completed_key])?
                    .and_then(CompletedState::parse)
                {
                    return Ok(CobuildReply::Completed(completed));
                }
                let is_claim = matches!(query, CobuildQuery::AcquireLock);
                if is_claim {
                    self.redis
                        .call(&["SET", &lock_key, &self.runner_id, "NX", "EX", LOCK_SECONDS])?;
                }
                match self.redis.call(&["GET", &lock_key])? {
                    Some(holder) if holder != self.runner_id => return Ok(CobuildReply::HeldBy(holder)),
                    Some(_) if is_claim => self.redis.call(&["EXPIRE", &lock_key, LOCK_SECONDS])?,
                    _ => return Ok(CobuildReply::Unlocked),
                };
                self.claimed.insert(subject);
            }
            CobuildQuery::SetCompletedState(CompletedState { verdict, entry_id }) => {
                self.redis
                    .call(&["SET", &completed_key, &format!("{};{entry_id}", verdict.word())])?;
            }
            CobuildQuery::StopRenewing => {
                self.claimed.remove(&subject);
            }
        }
        Ok(CobuildReply::Done)
    }

    /// With no lock to renew it still finds out whether Redis is there.
    pub fn renew(&mut self) -> Result<()> {
        for key in self
            .claimed
            .iter()
            .map(|subject| self.lock_key(subject))
            .collect::<BTreeSet<_>>()
        {
            self.redis.call(&["EXPIRE", &key, LOCK_SECONDS])?;
        }
        self.redis.call(&["PING"]).map(drop)
    }

    fn lock_key(&self, subject: &CobuildOperation) -> String {
        format!("cobuild:lock:{}:{}", self.context_id, subject.cluster_id)
    }
}

impl CompletedState {
    fn parse(text: String) -> Option<Self> {
        let (word, entry_id) = text.split_once(';')?;
        let verdicts = [
            CompletedStatus::Success,
            CompletedStatus::SuccessWithWarnings,
            CompletedStatus::Failure,
        ];
        Some(Self {
            verdict: verdicts.into_iter().find(|it| it.word() == word)?,
            entry_id: entry_id.to_owned(),
        })
    }
}

impl CompletedStatus {
    fn word(self) -> &'static str {
        match self {
            Self::Success => "SUCCESS",
            Self::SuccessWithWarnings => "SUCCESS WITH WARNINGS",
            Self::Failure => "FAILURE",
        }
    }
}
