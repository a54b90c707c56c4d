//! Why an operation runs, in words that follow "because".

use super::reading::Reading;
use crate::engine::{Cause, Standing};

pub fn explain(reading: &Reading, cause: Cause) -> String {
    let name = |step: usize| &reading.blueprint.parts[step].name;
    match cause {
        Cause::NotIncremental => "the command is not incremental".into(),
        Cause::NeverReused if reading.files.is_err() => "its inputs are unknown".into(),
        Cause::NeverReused => "the build cache is not configured for it".into(),
        Cause::Inputs | Cause::Record(Standing::Reusable) => "its inputs changed".into(),
        Cause::Dependency(Some(step)) => format!("its dependency {} changed", name(step)),
        Cause::Dependency(None) => "it has lost a dependency".into(),
        Cause::Record(Standing::NeverBuilt) => "there is no record of an earlier run".into(),
        Cause::Record(Standing::Unfinished) => "its last run failed, was cancelled, or had its inputs change".into(),
        Cause::Record(Standing::Warned) => "its last run had warnings".into(),
        Cause::Record(Standing::Revoked) => "a build that left it out found it out of date".into(),
        Cause::Record(Standing::OutputsDamaged) => "its outputs were changed or removed".into(),
        Cause::Record(Standing::ChangedByNativeRush) => "its skip file was changed or removed".into(),
    }
}
