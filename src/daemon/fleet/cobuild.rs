//! One build's part in a cobuild: what its operations are called there, and the worker that speaks to Redis.

use std::collections::{HashSet, VecDeque};
use std::task::Poll;

use super::clusters::cluster_ids;
use super::promise::Promise;
use crate::base::{Context, Digest, Error, Result};
use crate::cache::cobuild::{
    CobuildOperation, CobuildQuery, CobuildReply, CobuildRunner, CompletedState, CompletedStatus,
};
use crate::daemon::order::Order;
use crate::daemon::services::Services;
use crate::daemon::worker::Conversation;
use crate::engine::{ReuseStrategy, StepStatus};
use crate::workspace::{CacheConfiguration, CobuildConfiguration};

pub struct Cobuild {
    context_id: String,
    /// `None` if none could be made up, and then there is no worker either.
    runner_id: Option<String>,
    cluster_ids: Vec<Digest>,
    /// The steps that take part for their logs if they are not cacheable.
    log_only_leaves: HashSet<usize>,
    /// An error once Redis is lost.
    worker: Result<Conversation>,
    /// The worker answers in the order of the queries.
    unanswered: VecDeque<Promise<Result<CobuildReply>>>,
    is_loss_reported: bool,
}

/// An operation that takes part.
#[derive(Clone)]
pub struct Share {
    pub subject: CobuildOperation,
    /// False under `allowCobuildWithoutCache`, where the other runners take over its status alone.
    pub has_entry: bool,
}

impl Cobuild {
    pub fn join(
        services: &mut Services,
        order: &Order,
        cache: &CacheConfiguration,
        configuration: &CobuildConfiguration,
    ) -> Self {
        let (steps, context_id) = (&order.reading.plan.steps, &configuration.context_id);
        let mut log_only_leaves: HashSet<_> = (0..steps.len())
            .filter(|_| configuration.allows_log_only_leaves)
            .collect();
        for dependency in steps.iter().flat_map(|step| &step.dependencies) {
            log_only_leaves.remove(dependency);
        }
        let runner_id = configuration.runner_id.clone().map_or_else(random_id, Ok);
        let worker = runner_id.clone().and_then(|id| {
            services.clients.notify(
                order.caller.request,
                &format!("joining the cobuild {context_id} as the runner {id}"),
            );
            let (server, environment) = (configuration.redis.clone(), order.caller.environment.clone());
            Conversation::with_redis(
                services,
                CobuildRunner {
                    id,
                    context_id: context_id.clone(),
                    server,
                    environment,
                },
            )
        });
        Self {
            context_id: context_id.clone(),
            runner_id: runner_id.ok(),
            cluster_ids: cluster_ids(&order.reading, cache),
            log_only_leaves,
            worker,
            unanswered: VecDeque::new(),
            is_loss_reported: false,
        }
    }

    pub fn context_and_runner_ids(&self) -> Option<(String, String)> {
        Some((self.context_id.clone(), self.runner_id.clone()?))
    }

    /// `None` for an operation that every runner runs for itself.
    pub fn share(&self, order: &Order, step: usize) -> Option<Share> {
        let (reading, operation) = (&order.reading, order.reading.blueprint.operation(step));
        let (cache_id, has_entry) = if reading.plan.steps[step].reuse == ReuseStrategy::Cache {
            (reading.cache_id(step, |state| state)?, true)
        } else if operation.settings.allow_cobuild_without_cache == Some(true) && !operation.cacheable {
            (reading.cache_id(step, |state| state)?, false)
        } else if self.log_only_leaves.contains(&step) {
            let for_context =
                |state| Digest::of(format!("{state}|cobuildContextId={}|logFilesOnly=1", self.context_id));
            (reading.cache_id(step, for_context)?, true)
        } else {
            return None;
        };
        Some(Share {
            subject: CobuildOperation {
                cluster_id: self.cluster_ids[step].to_string(),
                cache_id,
            },
            has_entry,
        })
    }

    /// What to publish of a run. An entry that no later build may restore gets an id of this cobuild's.
    pub fn completed(&self, share: &Share, status: StepStatus, allows_warnings: bool) -> Option<CompletedState> {
        let (id, context_id) = (&share.subject.cache_id, &self.context_id);
        let (verdict, entry_id) = match status {
            StepStatus::Success => (CompletedStatus::Success, id.clone()),
            StepStatus::SuccessWithWarnings if allows_warnings => (CompletedStatus::SuccessWithWarnings, id.clone()),
            StepStatus::SuccessWithWarnings => (
                CompletedStatus::SuccessWithWarnings,
                format!("{id}-{context_id}-warnings"),
            ),
            StepStatus::Failure => (CompletedStatus::Failure, format!("{id}-{context_id}-failed")),
            _ => return None,
        };
        Some(CompletedState {
            status: verdict,
            entry_id,
        })
    }

    pub fn ask(
        &mut self,
        services: &mut Services,
        share: &Share,
        query: CobuildQuery,
    ) -> Promise<Result<CobuildReply>> {
        let promise = Promise::pending();
        match self
            .worker
            .as_ref()
            .map_err(Error::clone)
            .and_then(|worker| worker.say(services, &share.subject, query))
        {
            Ok(()) => self.unanswered.push_back(promise.clone()),
            Err(error) => promise.fulfil(Err(error)),
        }
        promise
    }

    /// Hears the worker. Says once why the cobuild cannot go on.
    pub fn advance(&mut self, services: &mut Services) -> Option<Error> {
        while let Ok(worker) = &mut self.worker
            && let Poll::Ready(answer) = worker.hear(services)
        {
            services.wants_another_turn = true;
            match answer.context(|| "The cobuild cannot go on") {
                Ok(answer) => {
                    if let Some(promise) = self.unanswered.pop_front() {
                        promise.fulfil(Ok(answer));
                    }
                }
                Err(error) => {
                    self.leave(services);
                    self.unanswered
                        .drain(..)
                        .for_each(|promise| promise.fulfil(Err(error.clone())));
                    self.worker = Err(error);
                }
            }
        }
        self.worker
            .as_ref()
            .err()
            .filter(|_| !std::mem::replace(&mut self.is_loss_reported, true))
            .cloned()
    }

    pub fn leave(&self, services: &mut Services) {
        self.worker
            .iter()
            .for_each(|worker| services.abandon_errand(worker.child));
    }
}

pub fn status_of(verdict: CompletedStatus) -> StepStatus {
    match verdict {
        CompletedStatus::Success => StepStatus::Success,
        CompletedStatus::SuccessWithWarnings => StepStatus::SuccessWithWarnings,
        CompletedStatus::Failure => StepStatus::Failure,
    }
}

fn random_id() -> Result<String> {
    crate::platform::random::uuid().context(|| "cannot make up a runner id; set RUSH_COBUILD_RUNNER_ID")
}
