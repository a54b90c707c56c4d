//! Makes a random valid content for each kind of configuration file. `None` stands for no file.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::Random;

/// A project depends only on earlier ones. rush.json always lists the first.
pub const PROJECTS: [&str; 3] = ["a", "b", "c"];

/// Each script's name and output folder. `_phase:lint` fails, and `build` serves where no command-line.json exists.
pub const OPERATIONS: [(&str, &str); 6] = [
    ("build", "dist"),
    ("_phase:build", "dist-build"),
    ("_phase:test", "dist-test"),
    ("_phase:lint", "dist-lint"),
    ("_phase:check", "dist-check"),
    ("_phase:pack", "dist-pack"),
];

pub struct Choices<'a> {
    pub random: &'a mut Random,
    /// The file that the content is for.
    pub path: &'a str,
    /// The folder that holds the checkout.
    pub base: &'a Path,
}

impl Choices<'_> {
    fn chance(&mut self, percent: usize) -> bool {
        self.random.chance(percent)
    }

    fn one_of<'a>(&mut self, items: &[&'a str]) -> &'a str {
        items[self.random.range(0..items.len())]
    }

    fn some_of<'a>(&mut self, items: &[&'a str], percent: usize) -> Vec<&'a str> {
        self.random.some_of(items, percent)
    }

    fn present(&mut self, percent: usize, content: Value) -> Option<String> {
        if self.chance(percent) {
            Some(content.to_string())
        } else {
            None
        }
    }
}

pub fn rush_json(choices: &mut Choices) -> Option<String> {
    let mut projects = Vec::new();
    for name in PROJECTS {
        if name != PROJECTS[0] && choices.chance(25) {
            continue;
        }
        let mut entry = json!({ "packageName": name, "projectFolder": name, "tags": choices.some_of(&["web"], 60) });
        if choices.chance(50) {
            entry["subspaceName"] = "default".into();
        }
        if name != PROJECTS[0] && choices.chance(20) {
            entry["decoupledLocalDependencies"] = json!([PROJECTS[0]]);
        }
        projects.push(entry);
    }
    choices.random.shuffle(&mut projects);

    let mut content = json!({
        // The last has other cache ids. An older release would lack some of the settings below.
        "rushVersion": choices.one_of(&["5.179.0", "5.179.0", "5.179.0-pr1"]),
        "pnpmVersion": "9.15.9",
        "projects": projects,
    });
    if choices.chance(15) {
        content["nodeSupportedVersionRange"] = ">=18".into();
    }
    if choices.chance(20) {
        let hook = format!("echo hook {} >>../script-log; echo hook", choices.random.range(0..2));
        content["eventHooks"] = json!({ "preRushBuild": [hook] });
    }
    Some(content.to_string())
}

fn phased_command(name: &str, phases: &[&str]) -> Value {
    json!({
        "commandKind": "phased", "name": name, "summary": "", "phases": phases,
        "enableParallelism": true, "incremental": true,
        "watchOptions": { "alwaysWatch": false, "watchPhases": phases, "debounceMs": 1 },
    })
}

fn phase(choices: &mut Choices, name: &str, after_own: &[&str]) -> Value {
    let dependencies = json!({ "self": choices.some_of(after_own, 60), "upstream": choices.some_of(&[name], 70) });
    json!({ "name": name, "dependencies": dependencies })
}

pub fn command_line(choices: &mut Choices) -> Option<String> {
    let mut phases = vec!["_phase:build"];
    phases.extend(choices.some_of(&["_phase:test"], 35));
    phases.extend(choices.some_of(&["_phase:lint"], 15));
    let global_command = json!({
        "commandKind": "global", "name": "greet", "summary": "",
        "shellCommand": format!("echo greet {} $OWN >>../script-log", choices.random.range(0..3)),
    });
    let parameter = json!({
        "parameterKind": "choice", "longName": "--mode", "description": "",
        "alternatives": [{ "name": "fast", "description": "" }, { "name": "small", "description": "" }],
        "defaultValue": choices.one_of(&["fast", "fast", "fast", "small"]),
        "associatedCommands": ["build"],
        "associatedPhases": [choices.one_of(&["_phase:build", "_phase:test", "_phase:test"])],
    });
    let content = json!({
        "commands": [phased_command("build", &phases), global_command],
        "phases": [
            phase(choices, "_phase:build", &[]),
            phase(choices, "_phase:test", &["_phase:build"]),
            phase(choices, "_phase:lint", &["_phase:build"]),
        ],
        "parameters": [parameter],
    });
    choices.present(97, content)
}

pub fn build_cache(choices: &mut Choices) -> Option<String> {
    let content = json!({
        "buildCacheEnabled": choices.chance(50),
        "cacheProvider": "local-only",
        "cacheHashSalt": choices.one_of(&["", "salt"]),
        "cacheEntryNamePattern": choices.one_of(&["[hash]", "[projectName]-[hash]"]),
    });
    choices.present(80, content)
}

pub fn experiments(choices: &mut Choices) -> Option<String> {
    let content = json!({
        "trimRushEnvironmentVariablesForOperations": choices.chance(50),
        "printEventHooksOutputToConsole": choices.chance(50),
        "buildSkipWithAllowWarningsInSuccessfulBuild": choices.chance(50),
    });
    choices.present(80, content)
}

pub fn subspaces(choices: &mut Choices) -> Option<String> {
    let content = json!({ "subspacesEnabled": choices.chance(50), "subspaceNames": choices.some_of(&["other"], 70) });
    choices.present(70, content)
}

pub fn version_policies(choices: &mut Choices) -> Option<String> {
    let name = choices.one_of(&["stable", "beta"]);
    choices.present(
        80,
        json!([{ "policyName": name, "definitionName": "individualVersion" }]),
    )
}

pub fn pnpm_config(choices: &mut Choices) -> Option<String> {
    Some(json!({ "useWorkspaces": true, "strictPeerDependencies": choices.chance(50) }).to_string())
}

pub fn cobuild(choices: &mut Choices) -> Option<String> {
    choices.present(
        50,
        json!({ "cobuildFeatureEnabled": false, "cobuildLockProvider": "other" }),
    )
}

pub fn rushd_json(choices: &mut Choices) -> Option<String> {
    let content = json!({ "compatiblePlugins": choices.some_of(&["tools"], 70) });
    choices.present(85, content)
}

pub fn dotenv(choices: &mut Choices) -> Option<String> {
    if choices.chance(20) {
        return None;
    }
    let lines = ["OWN=1\n", "TOP=1\n", "BASE=1\n", "RUSH_BUILD_CACHE_WRITE_ALLOWED=0\n"];
    Some(choices.some_of(&lines, 35).concat())
}

pub fn plugin_list(choices: &mut Choices) -> Option<String> {
    let plugin = json!({ "pluginName": "tools", "packageName": "tools", "autoinstallerName": "plugins" });
    let plugins = if choices.chance(90) { vec![plugin] } else { Vec::new() };
    choices.present(90, json!({ "plugins": plugins }))
}

pub fn plugin_manifest(choices: &mut Choices) -> Option<String> {
    let mut plugin = json!({ "pluginName": "tools", "description": "", "associatedCommands": ["verify"] });
    if choices.chance(40) {
        plugin["entryPoint"] = "index.js".into();
    }
    Some(json!({ "plugins": [plugin] }).to_string())
}

pub fn plugin_command_line(choices: &mut Choices) -> Option<String> {
    let mut phases = vec!["_phase:check"];
    phases.extend(choices.some_of(&["_phase:pack"], 50));
    let content = json!({
        "commands": [phased_command("verify", &phases)],
        "phases": [phase(choices, "_phase:check", &[]), phase(choices, "_phase:pack", &["_phase:check"])],
    });
    choices.present(95, content)
}

pub fn package_json(choices: &mut Choices) -> Option<String> {
    let name = choices.path.split('/').next().unwrap();
    let version = choices.one_of(&["1.0.0", "1.0.0", "2.0.0"]);
    let mut content = json!({ "name": name, "version": version });
    for dependency in PROJECTS.into_iter().take_while(|&other| other != name) {
        if choices.chance(60) {
            content["dependencies"][dependency] = choices.one_of(&["workspace:*", "^1.0.0"]).into();
        }
    }

    let argument = choices.random.range(0..2);
    for (script, output_folder) in OPERATIONS {
        content["scripts"][script] = format!(". ../compile.sh; compile {output_folder} {argument}").into();
    }
    content["scripts"]["_phase:lint"] = "exit 1".into();
    content["scripts"]["greet"] = format!("echo greet {argument} $OWN >>../../script-log").into();
    if choices.chance(20) {
        content["scripts"]["_phase:test"] = "".into();
    }
    Some(content.to_string())
}

/// Rush refuses a name that is listed twice, so each file of a chain has a variable of its own.
fn settings(choices: &mut Choices, variable: &str) -> Value {
    let mut shared = json!({ "dependsOnEnvVars": choices.some_of(&[variable], 50) });
    if choices.chance(25) {
        shared["dependsOnAdditionalFiles"] = json!(["../shared/*.txt"]);
    }
    let mut operations = Vec::new();
    for (name, _) in OPERATIONS {
        let mut operation = shared.clone();
        operation["operationName"] = name.into();
        operations.push(operation);
    }

    let mut content = json!({ "operationSettings": operations });
    if choices.chance(25) {
        content["incrementalBuildIgnoredGlobs"] = json!(["*.md"]);
    }
    content
}

/// For the file at the end of a chain.
fn settings_with_outputs(choices: &mut Choices, variable: &str) -> Value {
    let mut content = settings(choices, variable);
    for (index, (_, output_folder)) in OPERATIONS.into_iter().enumerate() {
        content["operationSettings"][index]["outputFolderNames"] = json!([output_folder]);
    }
    content
}

pub fn project_settings(choices: &mut Choices) -> Option<String> {
    if choices.chance(20) {
        return Some(settings_with_outputs(choices, "OWN").to_string());
    }
    let mut content = settings(choices, "OWN");
    content["extends"] = choices
        .one_of(&["preset/top.json", "../../common/preset/top.json"])
        .into();
    choices.present(65, content)
}

pub fn top_settings(choices: &mut Choices) -> Option<String> {
    let mut content = settings(choices, "TOP");
    content["extends"] = "./base.json".into();
    Some(content.to_string())
}

pub fn base_settings(choices: &mut Choices) -> Option<String> {
    Some(settings_with_outputs(choices, "BASE").to_string())
}

pub fn rig_json(choices: &mut Choices) -> Option<String> {
    let content = json!({ "rigPackageName": "shared-rig", "rigProfile": choices.one_of(&["default", "other"]) });
    choices.present(85, content)
}

pub fn user_settings(choices: &mut Choices) -> Option<String> {
    choices.present(50, json!({ "buildCacheFolder": choices.base.join("cache") }))
}

pub fn hotlink_state(choices: &mut Choices) -> Option<String> {
    choices.present(15, json!({ "linksBySubspace": { "default": [{}] } }))
}

pub fn current_variants(choices: &mut Choices) -> Option<String> {
    choices.present(50, json!({ "variant": "other" }))
}
