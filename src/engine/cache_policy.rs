//! Decides whether the result of a run is kept, and where.

use super::events::{CachePolicy, CacheRules, ResultOrigin, RunResult, StepStatus};
use super::plan::{BuildOptions, ReuseStrategy, Step, StepKind};
use super::records::{Coverage, Record, RecordState};

/// What the engine knows of a run, beside the result that the daemon reports.
#[derive(Clone, Copy, Debug)]
pub(super) struct RunConditions {
    pub reuse: ReuseStrategy,
    /// Whether it has seen other inputs than its plan's, if only for a moment.
    pub inputs_changed: bool,
    /// Whether it executed an `:incremental` script, or read the outputs of one.
    pub is_provisional: bool,
    /// Whether the outputs of its dependencies were those that a clean build of its plan makes.
    pub had_expected_dependencies: bool,
}

/// The state of the operation's new record, and what is written beside it.
pub(super) fn what_to_keep(result: &RunResult, conditions: RunConditions) -> (RecordState, CachePolicy) {
    let inputs_held = result.inputs_unchanged && !conditions.inputs_changed;
    let is_own_result = inputs_held && result.has_run_alone;
    let state = if is_own_result {
        record_state(result, conditions)
    } else {
        RecordState::Unfinished
    };

    // Such a result is recorded, since another run would give no better one. But nobody else may rely on it.
    let is_whole = !result.has_damaged_output;

    // A skip file speaks only of this checkout. What leaves it must hold wherever the inputs are the same.
    let holds_everywhere = is_own_result && is_whole && conditions.had_expected_dependencies;

    // Warnings and failures are never reused, but the other runners of a cobuild wait for them too.
    let is_new_result = matches!(result.origin, ResultOrigin::Script | ResultOrigin::EntryByObservation);
    let publish =
        result.holds_cobuild_lock && is_new_result && result.status != StepStatus::Aborted && holds_everywhere;

    let can_be_stored = state == RecordState::Reusable && holds_everywhere && is_new_result;
    let belongs_in_cache = can_be_stored && conditions.reuse == ReuseStrategy::Cache;
    let cache_entry = if publish {
        result.rules.cobuild_needs_entry
    } else {
        belongs_in_cache && result.rules.may_write_cache
    };

    let has_entry = match conditions.reuse {
        ReuseStrategy::Cache => cache_entry,
        ReuseStrategy::SkipFile => result.rules.may_write_learned_entry && !conditions.is_provisional,
        ReuseStrategy::Never => false,
    };
    let is_fully_observed = result.origin == ResultOrigin::Script && result.coverage == Some(Coverage::Complete);

    let policy = CachePolicy {
        skip_file: state == RecordState::Reusable && is_whole && conditions.reuse == ReuseStrategy::SkipFile,
        input_manifest: state != RecordState::Unfinished,
        cache_entry,
        entry_by_observation: can_be_stored && has_entry && is_fully_observed,
        cache_entry_later: belongs_in_cache && !cache_entry,
        publish,
    };
    (state, policy)
}

/// The same for an unaffected step, which gets what a run would have got. It leaves the entry to the skip that follows.
pub(super) fn what_to_keep_of_unaffected(conditions: RunConditions) -> (RecordState, CachePolicy) {
    let result = RunResult {
        status: StepStatus::Success,
        inputs_unchanged: true,
        has_run_alone: true,
        origin: ResultOrigin::Script,
        holds_cobuild_lock: false,
        coverage: Some(Coverage::Complete),
        can_repeat_warnings: false,
        has_damaged_output: false,
        has_observed_input_changed: false,
        rules: CacheRules::default(),
        finished_ns: 0,
        duration_ms: 0,
    };
    what_to_keep(&result, conditions)
}

/// Whether a build that finds the step up to date makes the cache entry that an earlier build could not.
pub(super) fn saves_entry_when_skipped(step: &Step, record: &Record, options: &BuildOptions) -> bool {
    record.needs_cache_entry
        && step.kind == StepKind::Script
        && step.reuse == ReuseStrategy::Cache
        && !step.depends_on_unselected
        && options.may_write_cache
        && !options.is_dry_run
}

/// For a run whose outputs are known to be what it has made of its inputs.
fn record_state(result: &RunResult, conditions: RunConditions) -> RecordState {
    if !result.status.lets_consumers_run() {
        return RecordState::Unfinished;
    }
    if result.status == StepStatus::SuccessWithWarnings && !result.rules.keeps_warnings {
        return RecordState::Warned;
    }
    // Rush writes the usual skip file after an `:incremental` script, but no cache entry.
    if conditions.is_provisional && conditions.reuse != ReuseStrategy::SkipFile && !result.is_from_clean_build() {
        return RecordState::Provisional;
    }
    RecordState::Reusable
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `differences` are from a script that succeeds in a clean build with a writable cache.
    fn run_with(differences: &str) -> (RunResult, RunConditions) {
        let mut result = RunResult {
            status: StepStatus::Success,
            inputs_unchanged: true,
            has_run_alone: true,
            origin: ResultOrigin::Script,
            holds_cobuild_lock: false,
            coverage: None,
            can_repeat_warnings: false,
            has_damaged_output: false,
            has_observed_input_changed: false,
            rules: CacheRules {
                may_write_cache: true,
                may_write_learned_entry: true,
                keeps_warnings: false,
                cobuild_needs_entry: true,
            },
            finished_ns: 0,
            duration_ms: 0,
        };
        let mut conditions = RunConditions {
            reuse: ReuseStrategy::Cache,
            inputs_changed: false,
            is_provisional: false,
            had_expected_dependencies: true,
        };
        for word in differences.split_whitespace() {
            match word {
                "warned" => result.status = StepStatus::SuccessWithWarnings,
                "failed" => result.status = StepStatus::Failure,
                "aborted" => result.status = StepStatus::Aborted,
                "restored" => result.status = StepStatus::FromCache,
                "not-executed" => result.origin = ResultOrigin::CacheId,
                "by-observation" => result.origin = ResultOrigin::EntryByObservation,
                "repeated" => result.origin = ResultOrigin::LastRun,
                "observed" => result.coverage = Some(Coverage::Complete),
                "opaque" => result.coverage = Some(Coverage::AllWrites),
                "quick" => result.rules.may_write_learned_entry = false,
                "edited" => result.inputs_unchanged = false,
                "overlapped" => result.has_run_alone = false,
                "damaged" => result.has_damaged_output = true,
                "cobuild" => result.holds_cobuild_lock = true,
                "status-alone" => result.rules.cobuild_needs_entry = false,
                "read-only" => result.rules.may_write_cache = false,
                "keeps-warnings" => result.rules.keeps_warnings = true,
                "skip-files" => conditions.reuse = ReuseStrategy::SkipFile,
                "uncacheable" => conditions.reuse = ReuseStrategy::Never,
                "edit-undone" => conditions.inputs_changed = true,
                "incremental" => conditions.is_provisional = true,
                "old-dependencies" => conditions.had_expected_dependencies = false,
                _ => panic!("unknown word {word}"),
            }
        }
        (result, conditions)
    }

    #[test]
    fn each_result_is_kept_where_it_holds() {
        use RecordState::{Provisional, Reusable, Unfinished, Warned};
        let table = [
            ("", Reusable, "manifest entry"),
            ("read-only", Reusable, "manifest later"),
            ("read-only uncacheable", Reusable, "manifest"),
            ("read-only old-dependencies", Reusable, "manifest"),
            ("read-only restored not-executed", Reusable, "manifest"),
            ("read-only warned", Warned, "manifest"),
            ("read-only incremental", Provisional, "manifest"),
            ("read-only edited", Unfinished, ""),
            ("uncacheable", Reusable, "manifest"),
            ("old-dependencies", Reusable, "manifest"),
            ("restored not-executed", Reusable, "manifest"),
            ("not-executed", Reusable, "manifest"),
            ("warned", Warned, "manifest"),
            ("warned keeps-warnings", Reusable, "manifest entry"),
            ("incremental", Provisional, "manifest"),
            ("incremental warned", Warned, "manifest"),
            ("incremental restored not-executed", Reusable, "manifest"),
            ("failed", Unfinished, ""),
            ("aborted", Unfinished, ""),
            ("edited", Unfinished, ""),
            ("edit-undone", Unfinished, ""),
            ("damaged", Reusable, "manifest"),
            ("damaged skip-files", Reusable, "manifest"),
            ("damaged cobuild", Reusable, "manifest"),
            ("overlapped", Unfinished, ""),
            ("overlapped restored not-executed", Unfinished, ""),
            ("overlapped skip-files", Unfinished, ""),
            ("overlapped cobuild", Unfinished, ""),
            ("skip-files", Reusable, "skip-file manifest"),
            ("skip-files old-dependencies", Reusable, "skip-file manifest"),
            ("skip-files incremental", Reusable, "skip-file manifest"),
            ("skip-files warned", Warned, "manifest"),
            ("skip-files warned keeps-warnings", Reusable, "skip-file manifest"),
            ("skip-files failed", Unfinished, ""),
            ("skip-files edited", Unfinished, ""),
            ("observed", Reusable, "manifest entry observation"),
            ("opaque", Reusable, "manifest entry"),
            ("observed read-only", Reusable, "manifest later"),
            ("observed warned", Warned, "manifest"),
            ("observed warned repeated", Warned, "manifest"),
            ("observed warned cobuild", Warned, "manifest entry publish"),
            ("observed restored by-observation", Reusable, "manifest entry"),
            ("observed restored by-observation read-only", Reusable, "manifest later"),
            ("observed restored by-observation incremental", Provisional, "manifest"),
            (
                "observed restored by-observation cobuild",
                Reusable,
                "manifest entry publish",
            ),
            ("observed skip-files", Reusable, "skip-file manifest observation"),
            ("observed skip-files quick", Reusable, "skip-file manifest"),
            ("observed skip-files incremental", Reusable, "skip-file manifest"),
            ("observed skip-files old-dependencies", Reusable, "skip-file manifest"),
            ("observed skip-files warned", Warned, "manifest"),
            ("observed skip-files edited", Unfinished, ""),
            (
                "observed skip-files restored by-observation",
                Reusable,
                "skip-file manifest",
            ),
            ("observed uncacheable", Reusable, "manifest"),
            ("cobuild", Reusable, "manifest entry publish"),
            ("cobuild warned", Warned, "manifest entry publish"),
            ("cobuild failed", Unfinished, "entry publish"),
            ("cobuild uncacheable", Reusable, "manifest entry publish"),
            ("cobuild uncacheable status-alone", Reusable, "manifest publish"),
            ("cobuild old-dependencies", Reusable, "manifest"),
            ("cobuild aborted", Unfinished, ""),
            ("cobuild edited", Unfinished, ""),
            ("cobuild failed edit-undone", Unfinished, ""),
        ];
        for (differences, state, kept) in table {
            let policy = CachePolicy {
                skip_file: kept.contains("skip-file"),
                input_manifest: kept.contains("manifest"),
                cache_entry: kept.contains("entry"),
                entry_by_observation: kept.contains("observation"),
                cache_entry_later: kept.contains("later"),
                publish: kept.contains("publish"),
            };
            let (result, conditions) = run_with(differences);
            assert_eq!(what_to_keep(&result, conditions), (state, policy), "{differences:?}");
        }
    }
}
