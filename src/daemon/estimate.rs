//! How long a build has left, going by how long its operations took last time.

use crate::engine::{Plan, StepKind};

/// Estimates are shown in whole seconds, and a smaller overrun is only the usual scatter.
const OVERRUN_MS_MAX: u64 = 1000;

/// A script that has not ended.
pub struct Outstanding {
    /// 0 if it never ran.
    pub recorded_ms: u32,
    pub spent_ms: u64,
}

/// The longest chain of what is left, or all of it shared among the slots, whichever takes longer.
///
/// A script without a record counts as the mean of the others. `None` if none has one, if all are overdue, or
/// if one is so far overdue that its record says nothing of its end.
pub fn remaining_ms(plan: &Plan, slots: u32, outstanding: impl Fn(usize) -> Option<Outstanding>) -> Option<u64> {
    let steps = plan.steps.iter().enumerate();
    let scripts: Vec<_> = steps
        .map(|(index, step)| outstanding(index).filter(|_| step.kind == StepKind::Script))
        .collect();
    let records = || {
        scripts
            .iter()
            .flatten()
            .map(|script| u64::from(script.recorded_ms))
            .filter(|&time| time > 0)
    };
    let mean_ms = records().sum::<u64>().checked_div(records().count() as u64)?;

    let (mut work_ms, mut chains_ms) = (0, Vec::with_capacity(scripts.len()));
    for (step, script) in plan.steps.iter().zip(&scripts) {
        let (expected_ms, spent_ms) = script.as_ref().map_or((0, 0), |script| {
            (
                if script.recorded_ms > 0 {
                    script.recorded_ms.into()
                } else {
                    mean_ms
                },
                script.spent_ms,
            )
        });
        if spent_ms > expected_ms + OVERRUN_MS_MAX {
            return None;
        }
        let own_ms = expected_ms.saturating_sub(spent_ms);
        work_ms += own_ms * u64::from(step.weight.min(slots));
        chains_ms.push(
            own_ms
                + step
                    .dependencies
                    .iter()
                    .map(|&index| chains_ms[index])
                    .max()
                    .unwrap_or(0),
        );
    }
    chains_ms
        .into_iter()
        .chain(work_ms.checked_div(slots.into()))
        .max()
        .filter(|&time| time > 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Fingerprint, OperationKey, ReuseStrategy, Step};

    /// Each script is its dependencies, its recorded time and the time that it has spent.
    #[track_caller]
    fn check(scripts: &[(&[usize], u32, u64)], slots: u32, expected: Option<u64>) {
        let step = |(index, &(dependencies, ..)): (usize, &(&[usize], u32, u64))| Step {
            key: OperationKey(index),
            project: index,
            dependencies: dependencies.to_vec(),
            kind: StepKind::Script,
            reuse: ReuseStrategy::Never,
            settings: Fingerprint(0),
            inputs: Fingerprint(0),
            weight: 1,
            ignores_dependency_changes: false,
            is_target: false,
            has_incremental_script: false,
        };
        let plan = Plan::new(scripts.iter().enumerate().map(step).collect());
        let outstanding = |index: usize| {
            Some(Outstanding {
                recorded_ms: scripts[index].1,
                spent_ms: scripts[index].2,
            })
        };
        assert_eq!(remaining_ms(&plan, slots, outstanding), expected);
    }

    #[test]
    fn a_build_lasts_as_long_as_its_longest_chain_or_its_share_of_the_work() {
        check(&[(&[], 100, 40), (&[0], 200, 0), (&[], 50, 0)], 4, Some(260));
        check(
            &[(&[], 100, 0), (&[], 100, 0), (&[], 100, 0), (&[], 100, 0)],
            2,
            Some(200),
        );
    }

    #[test]
    fn what_has_no_record_is_guessed_only_from_what_has() {
        check(&[(&[], 100, 0), (&[0], 0, 0)], 1, Some(200));
        check(&[(&[], 0, 0)], 1, None);
        check(&[(&[], 100, 150)], 1, None);
    }

    #[test]
    fn an_overrun_ends_the_estimate_whatever_else_remains() {
        check(&[(&[], 100, 1100), (&[0], 200, 0)], 1, Some(200));
        check(&[(&[], 100, 1101), (&[0], 200, 0)], 1, None);
        check(&[(&[], 0, 1201), (&[0], 200, 0)], 1, None);
    }
}
