//! One build's part in a cobuild: what its operations are called there, and its queries to the lock provider.

use std::collections::{HashMap, HashSet};
use std::task::Poll;

use super::clusters::cluster_ids;
use crate::base::{Context, Digest, Error, Result, bail};
use crate::cache::cobuild::{
    CobuildOperation, CobuildQuery, CobuildReply, CobuildRunner, CompletedState, CompletedStatus,
};
use crate::engine::{Plan, ReuseStrategy, StepStatus};
use crate::helpers::{CobuildHelper, Helpers};
use crate::plan::BuildContext;
use crate::platform;
use crate::reactor::Turn;
use crate::workspace::{CacheConfiguration, CobuildConfiguration, LockProvider, Operation, RushChange};

pub struct Cobuild {
    pub context_id: String,
    /// `None` if none could be made up, and then there is no helper either.
    pub runner_id: Option<String>,
    /// By step.
    cluster_ids: Vec<Digest>,
    /// The steps that take part for their logs if they are not cacheable.
    log_only_steps: HashSet<usize>,
    /// An error once the lock provider is lost.
    helper: Result<CobuildHelper>,
    loss: LossNotice,
    unsent: Vec<(CobuildOperation, CobuildQuery)>,
    query_count: usize,
    reply_count: usize,
    replies: HashMap<QueryId, CobuildReply>,
}

/// Who has learned that the lock provider is lost. The build hears first, so that its runs do not each fail.
#[derive(PartialEq)]
enum LossNotice {
    NotGiven,
    GivenToBuild,
    /// For those that go on, because other builds share them.
    GivenToRuns,
}

/// Replies come in the order of the queries, so both are simply counted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct QueryId(usize);

/// A step that takes part.
#[derive(Clone)]
pub struct CobuildStep {
    pub operation: CobuildOperation,
    /// False under `allowCobuildWithoutCache`, where the other runners take over its status alone.
    pub has_entry: bool,
}

/// What the other runners are told of a step that has run here.
pub struct Publication {
    pub step: CobuildStep,
    pub state: CompletedState,
}

impl Cobuild {
    pub(super) fn join(
        context: &BuildContext,
        cache: &CacheConfiguration,
        configuration: &CobuildConfiguration,
        helpers: &mut Helpers,
    ) -> Self {
        let runner_id = match &configuration.runner_id {
            Some(id) => Ok(id.clone()),
            None => platform::random::uuid().context(|| "cannot make up a runner id; set RUSH_COBUILD_RUNNER_ID"),
        };
        let context_id = configuration.context_id.clone();
        let helper = runner_id
            .clone()
            .and_then(|id| match (&configuration.locks, &context.plugin_host) {
                (LockProvider::Redis(server), _) => {
                    let runner = CobuildRunner {
                        id,
                        context_id,
                        server: server.clone(),
                        environment: context.environment().clone(),
                    };
                    Ok(CobuildHelper::start(helpers, runner))
                }
                (LockProvider::Plugin(_), Some(host)) => Ok(CobuildHelper::of_plugin(host.clone(), context_id, id)),
                (LockProvider::Plugin(provider), None) => bail!("no plugin has the lock provider {:?}", provider.name),
            });
        let log_only_steps = if configuration.allows_log_only_leaves {
            steps_without_consumers(context.plan())
        } else {
            HashSet::new()
        };
        Self {
            context_id: configuration.context_id.clone(),
            runner_id: runner_id.ok(),
            cluster_ids: cluster_ids(context, cache),
            log_only_steps,
            helper,
            loss: LossNotice::NotGiven,
            unsent: Vec::new(),
            query_count: 0,
            reply_count: 0,
            replies: HashMap::new(),
        }
    }

    pub(super) fn joining_notice(&self) -> Option<String> {
        let runner_id = self.runner_id.as_ref()?;
        Some(format!(
            "joining the cobuild {} as the runner {runner_id}",
            self.context_id
        ))
    }

    /// `None` for a step that every runner runs for itself.
    pub fn step(&self, context: &BuildContext, step: usize) -> Option<CobuildStep> {
        let operation = context.graph().operation(step);
        let mut has_entry = true;
        let cache_id = if context.plan().steps[step].reuse == ReuseStrategy::Cache {
            context.hashed.cache_id(step)?
        } else if operation.settings.allow_cobuild_without_cache == Some(true) && !operation.cacheable {
            has_entry = false;
            context.hashed.cache_id(step)?
        } else if self.log_only_steps.contains(&step) {
            let has_bars = context.arguments().rush_version.has(RushChange::LogOnlyIdHasBars);
            let separator = if has_bars { '|' } else { '\n' };
            context.hashed.derived_cache_id(step, |state_hash| {
                Digest::of(format!(
                    "{state_hash}{separator}cobuildContextId={}{separator}logFilesOnly=1",
                    self.context_id
                ))
            })?
        } else {
            return None;
        };
        Some(CobuildStep {
            operation: CobuildOperation {
                cluster_id: self.cluster_ids[step].to_string(),
                cache_id,
                package_name: context.graph().project(step).name.clone(),
                phase_name: operation.phase_name.clone(),
            },
            has_entry,
        })
    }

    /// An entry that no later build may restore gets an id of this cobuild's.
    pub fn publication(&self, step: &CobuildStep, operation: &Operation, status: StepStatus) -> Option<Publication> {
        let id = &step.operation.cache_id;
        let context_id = &self.context_id;
        let (status, entry_id) = match status {
            StepStatus::Success | StepStatus::FromCache => (CompletedStatus::Success, id.clone()),
            StepStatus::SuccessWithWarnings if operation.allow_warnings => {
                (CompletedStatus::SuccessWithWarnings, id.clone())
            }
            StepStatus::SuccessWithWarnings => (
                CompletedStatus::SuccessWithWarnings,
                format!("{id}-{context_id}-warnings"),
            ),
            StepStatus::Failure => (CompletedStatus::Failure, format!("{id}-{context_id}-failed")),
            _ => return None,
        };
        Some(Publication {
            step: step.clone(),
            state: CompletedState { status, entry_id },
        })
    }

    pub fn ask(&mut self, step: &CobuildStep, query: CobuildQuery) -> QueryId {
        self.unsent.push((step.operation.clone(), query));
        self.query_count += 1;
        QueryId(self.query_count)
    }

    pub(super) fn poll_reply(&mut self, query: QueryId) -> Poll<Result<CobuildReply>> {
        if let Some(reply) = self.replies.remove(&query) {
            return Poll::Ready(Ok(reply));
        }
        match &self.helper {
            Err(error) if self.loss == LossNotice::GivenToRuns => Poll::Ready(Err(error.clone())),
            _ => Poll::Pending,
        }
    }

    /// Called at the end of a turn.
    pub(super) fn send(&mut self, helpers: &mut Helpers, turn: &Turn) {
        for (operation, query) in std::mem::take(&mut self.unsent) {
            if let Ok(helper) = &mut self.helper
                && let Err(error) = helper.send(helpers, &operation, &query)
            {
                self.lose(error, helpers);
            }
        }
        if self.helper.is_err() && self.loss != LossNotice::GivenToRuns {
            turn.request_another();
        }
        if self.loss == LossNotice::GivenToBuild {
            self.loss = LossNotice::GivenToRuns;
        }
    }

    pub(super) fn receive(&mut self, helpers: &mut Helpers) {
        while let Ok(helper) = &mut self.helper
            && let Poll::Ready(reply) = helper.poll_reply(helpers)
        {
            match reply.context(|| "The cobuild cannot go on") {
                Ok(reply) => {
                    self.reply_count += 1;
                    self.replies.insert(QueryId(self.reply_count), reply);
                }
                Err(error) => self.lose(error, helpers),
            }
        }
    }

    fn lose(&mut self, error: Error, helpers: &mut Helpers) {
        self.leave(helpers);
        self.helper = Err(error);
    }

    /// Says once why the cobuild cannot go on.
    pub(super) fn take_loss(&mut self) -> Option<Error> {
        let error = self.helper.as_ref().err()?;
        if self.loss != LossNotice::NotGiven {
            return None;
        }
        self.loss = LossNotice::GivenToBuild;
        Some(error.clone())
    }

    pub(super) fn leave(&mut self, helpers: &mut Helpers) {
        if let Ok(helper) = &mut self.helper {
            helper.cancel(helpers);
        }
    }
}

fn steps_without_consumers(plan: &Plan) -> HashSet<usize> {
    let mut steps: HashSet<_> = (0..plan.steps.len()).collect();
    for step in &plan.steps {
        for dependency in &step.dependencies {
            steps.remove(dependency);
        }
    }
    steps
}

pub fn step_status(status: CompletedStatus) -> StepStatus {
    match status {
        CompletedStatus::Success => StepStatus::Success,
        CompletedStatus::SuccessWithWarnings => StepStatus::SuccessWithWarnings,
        CompletedStatus::Failure => StepStatus::Failure,
    }
}
