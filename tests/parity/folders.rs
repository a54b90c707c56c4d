//! Compares where the temp folder is, and which `node_modules` folders get a warning.

use serde_json::json;

use crate::configuration::bulk;
use crate::support::Workspace;
use crate::twins::Twins;

#[test]
#[ignore = "needs native Rush"]
fn the_temp_folder_loses_its_extension() {
    for (given, used) in [
        ("a.b/tmp.x.AbC", "a.b/tmp.x"),
        (".hidden", ".hidden"),
        ("dot./.", "dot"),
    ] {
        let twins = Twins::new(Workspace::builder("a"));
        twins.both(|workspace| {
            workspace.write(format!("../{used}/last-link.flag"), "{}");
            workspace.write(format!("../{given}/unrelated"), "");
        });
        let variable = format!(r#"RUSH_TEMP_FOLDER="${{HOME%/*}}/{given}""#);
        for line in [
            format!("{variable} rush build"),
            format!("cd a && {variable} rushx build"),
        ] {
            let environment = &twins.expect(&line, 0, "a").runs[0].environment;
            assert_eq!(environment["INIT_CWD"], format!("<base>/{used}"));
        }
    }
}

#[test]
#[ignore = "needs native Rush"]
fn phantom_folders() {
    let builder = Workspace::builder("a")
        .scripts("each", "step each")
        .command_line(json!({ "commands": [bulk("each", json!({}))] }));
    let twins = Twins::new(builder);
    let check = |line: &str, expected: &[&str]| {
        let (native, ours) = twins.observe(line);
        for (workspace, output) in [(&twins.native, native.output), (&twins.ours, ours.output)] {
            let output = output.success();
            let text = format!("{}{}", output.stdout, output.stderr);
            let mut named = vec!["repo/common/node_modules", "repo/node_modules", "node_modules"];
            named.retain(|folder| text.contains(workspace.base().join(folder).to_str().unwrap()));
            assert_eq!(named, expected, "{line}: {output}");
        }
    };

    twins.both(|workspace| {
        workspace.write("node_modules/.cache/file", "");
        workspace.write("../node_modules/vso-task-lib/index.js", "");
    });
    check("rush build", &[]);
    twins.both(|workspace| workspace.write("node_modules/left-pad/index.js", ""));
    check("rush build", &["repo/node_modules"]);
    check("rush each", &[]);
    twins.both(|workspace| {
        workspace.remove("node_modules");
        workspace.write("common/node_modules/left-pad/index.js", "");
        workspace.write("../node_modules/left-pad/index.js", "");
    });
    check(
        "rush rebuild --ignore-hooks",
        &["repo/common/node_modules", "node_modules"],
    );
}
