//! Compares selection flags and selectors.

use serde_json::json;

use crate::configuration::bulk;
use crate::support::Workspace;
use crate::support::tools::default_rush_is_at_least;
use crate::twins::Twins;

/// `each` is not incremental, so it runs exactly what is selected.
fn twins() -> Twins {
    let policies = json!([{ "policyName": "public", "definitionName": "individualVersion" }]);
    Twins::new(
        Workspace::builder("app -> @s/ui api -> core, tool -> core, docs")
            .scripts("each", "step {project}")
            .command_line(json!({ "commands": [bulk("each", json!({}))] }))
            .json("common/config/rush/version-policies.json", policies)
            .project_entry("api", "versionPolicyName", json!("public"))
            .project_entry("tool", "tags", json!(["dev"]))
            .project_entry("docs", "tags", json!(["dev"]))
            .rush_project("docs", json!({ "incrementalBuildIgnoredGlobs": ["*.MD"] })),
    )
}

#[test]
#[ignore = "needs native Rush"]
fn flags() {
    let twins = twins();
    for (arguments, ran) in [
        ("", "@s/ui api app core docs tool"),
        ("--to ui", "@s/ui core"),
        ("--to-except app", "@s/ui api core"),
        ("--from api", "@s/ui api app core"),
        ("--only app --only core", "app core"),
        ("--impacted-by @s/ui", "@s/ui app"),
        ("--impacted-by-except core", "@s/ui api app tool"),
        ("-T api -I api -o docs", "app core docs"),
        ("--to-version-policy public", "api core"),
        ("--from-version-policy public", "@s/ui api app core"),
        ("--to-except docs", ""),
    ] {
        twins.expect(&format!("rush each {arguments}"), 0, ran);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn selectors() {
    let twins = twins();
    for (line, code, ran) in [
        (
            "rush each -o tag:dev -o name:app -o version-policy:public",
            0,
            "api app docs tool",
        ),
        (
            "cd api/src && rush each -t . -o path:../../docs/missing",
            0,
            "api core docs",
        ),
        ("rush each -o .", 0, "@s/ui api app core docs tool"),
        ("rush each -o subspace:default", 0, "@s/ui api app core docs tool"),
        ("rush each -o nobody", 1, ""),
        ("rush each -o tag:nobody", 1, ""),
        ("rush each -o path:common", 1, ""),
        ("rush each -o unknown:app", 1, ""),
    ] {
        let selects_by_path = line.contains("path:") || line.ends_with(" .");
        if !selects_by_path || default_rush_is_at_least("5.163.0") {
            twins.expect(line, code, ran);
        }
    }
}

#[test]
#[ignore = "needs native Rush"]
fn git_selector_sees_committed_and_staged_changes_only() {
    let twins = twins();
    twins.both(|workspace| {
        workspace.git("checkout --quiet -b other");
        workspace.edit("app");
        workspace.commit();
        workspace.git("checkout --quiet main");
        workspace.edit("api");
        workspace.write("docs/notes.md", "ignored for change detection");
        workspace.commit();
        workspace.edit("tool");
        workspace.git("add tool");
        workspace.edit("core");
        workspace.write("ui/untracked", "");
    });
    twins.expect("rush each --only git:HEAD", 0, "tool");
    twins.expect("rush each --impacted-by git:HEAD~1", 0, "api app tool");
    twins.expect("rush each --only git:other", 0, "api tool");
    twins.expect("rush each --only git:$(git rev-parse other)", 0, "api app tool");
    twins.expect("rush each --only git:missing", 1, "");
}
