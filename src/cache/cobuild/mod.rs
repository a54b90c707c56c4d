//! The locks and completed states by which the runners of a cobuild divide it. This blocks, so a worker process runs it.

mod redis;
#[cfg(feature = "redis-tls")]
mod tls;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::redis::Redis;
use crate::base::{Environment, Result};
use crate::workspace::RedisServer;

const LOCK_SECONDS: &str = "30";
pub const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);

/// One machine's part in a cobuild. Its serialised form holds a password, and is only for a worker's stdin.
#[derive(Serialize, Deserialize)]
pub struct Runner {
    pub id: String,
    pub context_id: String,
    pub server: RedisServer,
    pub environment: Environment,
}

/// An operation, as all runners know it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub cluster_id: String,
    pub cache_id: String,
}

/// How an operation ended, and the cache entry that holds its outputs and logs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Completed {
    pub verdict: Verdict,
    pub entry_id: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Success,
    SuccessWithWarnings,
    Failure,
}

#[derive(Serialize, Deserialize)]
pub enum Query {
    Look,
    /// Takes the cluster's lock if the operation is neither completed nor held, and renews it until `Release`.
    Claim,
    Publish(Completed),
    /// As in Rush the lock is left to expire, so that the rest of its cluster stays with this runner.
    Release,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    Completed(Completed),
    HeldBy(String),
    /// A claim would succeed.
    Vacant,
    /// The claim, publication or release has taken place.
    Done,
}

pub struct Coordinator {
    redis: Redis,
    runner_id: String,
    context_id: String,
    claimed: BTreeSet<Subject>,
}

impl Coordinator {
    pub fn new(runner: Runner) -> Self {
        let redis = Redis::new(runner.server, runner.environment);
        Self {
            redis,
            runner_id: runner.id,
            context_id: runner.context_id,
            claimed: BTreeSet::new(),
        }
    }

    pub fn answer(&mut self, subject: Subject, query: Query) -> Result<Answer> {
        let completed_key = format!("cobuild:completed:{}:{}", self.context_id, subject.cache_id);
        let lock_key = self.lock_key(&subject);
        match query {
            Query::Look | Query::Claim => {
                if let Some(completed) = self.redis.call(&["GET", &completed_key])?.and_then(Completed::parse) {
                    return Ok(Answer::Completed(completed));
                }
                let is_claim = matches!(query, Query::Claim);
                if is_claim {
                    self.redis
                        .call(&["SET", &lock_key, &self.runner_id, "NX", "EX", LOCK_SECONDS])?;
                }
                match self.redis.call(&["GET", &lock_key])? {
                    Some(holder) if holder != self.runner_id => return Ok(Answer::HeldBy(holder)),
                    Some(_) if is_claim => self.redis.call(&["EXPIRE", &lock_key, LOCK_SECONDS])?,
                    _ => return Ok(Answer::Vacant),
                };
                self.claimed.insert(subject);
            }
            Query::Publish(Completed { verdict, entry_id }) => {
                self.redis
                    .call(&["SET", &completed_key, &format!("{};{entry_id}", verdict.word())])?;
            }
            Query::Release => {
                self.claimed.remove(&subject);
            }
        }
        Ok(Answer::Done)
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

    fn lock_key(&self, subject: &Subject) -> String {
        format!("cobuild:lock:{}:{}", self.context_id, subject.cluster_id)
    }
}

impl Completed {
    fn parse(text: String) -> Option<Self> {
        let (word, entry_id) = text.split_once(';')?;
        let verdicts = [Verdict::Success, Verdict::SuccessWithWarnings, Verdict::Failure];
        Some(Self {
            verdict: verdicts.into_iter().find(|it| it.word() == word)?,
            entry_id: entry_id.to_owned(),
        })
    }
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Self::Success => "SUCCESS",
            Self::SuccessWithWarnings => "SUCCESS WITH WARNINGS",
            Self::Failure => "FAILURE",
        }
    }
}
