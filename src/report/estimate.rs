//! Estimates how long a build has left, going by how long its operations took last time.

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
    let mut scripts = Vec::with_capacity(plan.steps.len());
    for (index, step) in plan.steps.iter().enumerate() {
        let is_script = step.kind == StepKind::Script;
        scripts.push(if is_script { outstanding(index) } else { None });
    }
    let mean_ms = mean_recorded_ms(scripts.iter().flatten())?;

    let mut work_ms = 0;
    // For each step, the longest chain of work that ends with it.
    let mut chains_ms = Vec::with_capacity(scripts.len());
    for (step, script) in plan.steps.iter().zip(&scripts) {
        let own_ms = match script {
            Some(script) => script.remaining_ms(mean_ms)?,
            None => 0,
        };
        work_ms += own_ms * u64::from(step.weight.min(slots));
        let before_ms = step.dependencies.iter().map(|&index| chains_ms[index]).max();
        chains_ms.push(own_ms + before_ms.unwrap_or(0));
    }

    let longest_chain_ms = chains_ms.into_iter().max().unwrap_or(0);
    let remaining_ms = longest_chain_ms.max(work_ms / u64::from(slots.max(1)));
    if remaining_ms > 0 { Some(remaining_ms) } else { None }
}

fn mean_recorded_ms<'a>(scripts: impl Iterator<Item = &'a Outstanding>) -> Option<u64> {
    let mut total_ms = 0;
    let mut count = 0;
    for script in scripts.filter(|script| script.recorded_ms > 0) {
        total_ms += u64::from(script.recorded_ms);
        count += 1;
    }
    total_ms.checked_div(count)
}

impl Outstanding {
    /// `None` if it is far overdue.
    fn remaining_ms(&self, mean_ms: u64) -> Option<u64> {
        let expected_ms = if self.recorded_ms > 0 {
            self.recorded_ms.into()
        } else {
            mean_ms
        };
        if self.spent_ms > expected_ms + OVERRUN_MS_MAX {
            return None;
        }
        Some(expected_ms.saturating_sub(self.spent_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Fingerprint, OperationKey, ReuseStrategy, Step};

    /// Each script is its dependencies, its recorded time and the time that it has spent.
    #[track_caller]
    fn check(scripts: &[(&[usize], u32, u64)], slots: u32, expected: Option<u64>) {
        let step = |(index, &(dependencies, ..)): (usize, &(&[usize], u32, u64))| Step {
            declared_inputs: Fingerprint::default(),
            inherited_inputs: Fingerprint::default(),
            key: OperationKey(index),
            project: index,
            dependencies: dependencies.to_vec(),
            kind: StepKind::Script,
            reuse: ReuseStrategy::Never,
            settings_hash: Fingerprint(0),
            inputs: Fingerprint(0),
            weight: 1,
            ignores_dependency_changes: false,
            is_target: false,
            has_incremental_script: false,
            depends_on_unselected: false,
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
