//! What the runners that start a script have in common: the script, how its log opens, and the result that it gives.

use std::fs;
use std::time::{Duration, Instant};

use crate::base::{Context, Exit, Result};
use crate::engine::StepStatus;
use crate::exec::events::RunDetails;
use crate::exec::run_spec::RunSpec;
use crate::platform::umask::with_umask;
use crate::store::OperationLog;
use crate::workspace::{Operation, Script};

/// How far the log files may lag behind, for someone who follows them.
pub const LOG_FLUSH_DELAY: Duration = Duration::from_millis(500);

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

/// An error says why the script could not be started.
pub fn finish_log(mut log: OperationLog, exit: Result<Exit>, started_at: Instant) -> (StepStatus, RunDetails) {
    let mut details = RunDetails {
        duration_ms: (started_at.elapsed().as_millis() as u32).max(1),
        log_path: log.path().map(|path| path.to_string_lossy().into_owned()),
        ..RunDetails::default()
    };
    if let Ok(exit) = exit
        && !exit.is_success()
    {
        log.failure_line = Some(format!("{exit}\n"));
    }
    let (exit, summary) = match (exit, log.finish()) {
        (Ok(exit), Ok(summary)) => (exit, summary),
        (Err(error), _) | (_, Err(error)) => {
            details.add_error(&error);
            return (StepStatus::Failure, details);
        }
    };
    details.excerpt = summary.excerpt;

    let status = if !exit.is_success() {
        details.error_message = Some(exit.to_string());
        details.stream_ends = summary.stream_ends;
        StepStatus::Failure
    } else if summary.wrote_stderr {
        StepStatus::SuccessWithWarnings
    } else {
        StepStatus::Success
    };
    (status, details)
}
