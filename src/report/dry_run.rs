//! What a dry run predicts for an operation, and the count with which it ends.

use crate::plan::BuildContext;
use crate::protocol::wording::counted;
use crate::protocol::{Prediction, UnaffectedTotal};

/// A step that a dry run cannot skip.
pub struct PredictedRun {
    pub cause: String,
    /// Whether its reason to run lets it use the cache.
    pub may_restore: bool,
    /// If it may yet be skipped, the step whose outputs will decide that.
    pub depending_on: Option<usize>,
}

impl PredictedRun {
    pub(super) fn prediction(&self, context: &BuildContext, step: usize) -> Prediction {
        if self.may_restore
            && context.arguments().command.incremental
            && let Some(cache) = context.cache()
            && let Some(id) = context.cache_id_if_cacheable(step)
        {
            if context.find_archive(&id).is_some() {
                return Prediction::Restore;
            }
            if cache.is_remote() {
                return Prediction::RunOrDownload;
            }
        }
        Prediction::Run
    }
}

/// What a dry run has predicted so far.
#[derive(Default)]
pub(super) struct DryRunCounts {
    certain: Counts,
    possible: Counts,
    may_download: bool,
}

#[derive(Default)]
struct Counts {
    runs: usize,
    restores: usize,
}

impl DryRunCounts {
    pub fn add(&mut self, run: &PredictedRun, prediction: Prediction) {
        let counts = match run.depending_on {
            Some(_) => &mut self.possible,
            None => &mut self.certain,
        };
        match prediction {
            Prediction::Run => counts.runs += 1,
            Prediction::Restore => counts.restores += 1,
            Prediction::RunOrDownload => {
                counts.runs += 1;
                self.may_download = true;
            }
        }
    }

    pub fn line(&self, operation_count: usize, unaffected: Option<UnaffectedTotal>) -> String {
        let operations = counted(operation_count, "operation");
        let mut line = format!("{} of {operations} would run", self.certain.runs);

        let mut others = vec![
            (self.certain.restores, "would be restored"),
            (self.possible.runs, "may run"),
            (self.possible.restores, "may be restored"),
        ];
        others.retain(|&(count, _)| count > 0);
        for (index, (count, words)) in others.iter().enumerate() {
            let separator = if index + 1 == others.len() { ", and" } else { "," };
            line += &format!("{separator} {count} {words}");
        }

        if let Some(unaffected) = unaffected {
            let operations = counted(unaffected.count, "unaffected operation");
            line += &format!(". Rush would also run {operations}");
        }
        if self.may_download {
            line += ". The remote cache was not asked";
        }
        line + ".\n"
    }
}
