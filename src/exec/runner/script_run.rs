//! What the runners that start a script have in common: the script, and how its log opens.

use std::fs;

use crate::base::{Context, Result};
use crate::exec::run_spec::RunSpec;
use crate::platform::umask::with_umask;
use crate::workspace::{Operation, Script};

/// With `command` in place of the operation's usual one, if it is given.
pub fn script_of(spec: &RunSpec, command: Option<&String>) -> Result<Script> {
    let mut script = spec.context.script(spec.step.index);
    if let Some(command) = command {
        script.text = command.clone();
    }
    direct_node_diagnostics(spec, &mut script)?;
    Ok(script)
}

/// For `--node-diagnostic-dir`. Some releases of Node.js expect the folder to exist.
fn direct_node_diagnostics(spec: &RunSpec, script: &mut Script) -> Result<()> {
    let context = &spec.context;
    let Some(mut folder) = context.arguments().diagnostics_folder(&context.resolved.invocation.cwd) else {
        return Ok(());
    };
    folder.push(&context.graph().project(spec.step.index).name);
    folder.push(&context.graph().operation(spec.step.index).log_id);
    with_umask(context.umask(), || fs::create_dir_all(&folder))
        .context(|| format!("Cannot create {}", folder.display()))?;
    script.direct_node_diagnostics_to(&folder);
    Ok(())
}

pub fn opening_lines(operation: &Operation, label: &str, script: &Script) -> String {
    let mut opening = String::new();
    if let Some(line) = &operation.ignored_parameters_line {
        opening += &format!("{line}\n");
    }
    opening + &format!("Invoking{label}: {}\n", script.text)
}
