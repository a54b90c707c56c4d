//! Compares which fields a release's telemetry has.

use super::both_sides_of;
use crate::telemetry::{check_entry, with_telemetry};
use crate::twins::Twins;

#[test]
#[ignore = "needs native Rush"]
fn fields() {
    for (pointer, first_release) in [
        ("/operationResults/a/wasExecutedOnThisMachine", "5.141.0"),
        ("/extraData/--changed-projects-only", "5.153.0"),
        ("/performanceEntries", "5.156.0"),
        ("/extraData/countAborted", "5.178.0"),
    ] {
        for side in both_sides_of(first_release) {
            let twins = Twins::new(with_telemetry("a").rush_version(&side.version));
            let entry = check_entry(&twins, "rush build");
            // The flag was there before, but as text.
            let is_new = entry.pointer(pointer).is_some_and(|value| !value.is_string());
            assert_eq!(is_new, side.has_change, "{pointer} in {}", side.version);
        }
    }
}
