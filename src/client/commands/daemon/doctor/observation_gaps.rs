//! Lists for `daemon doctor` the operations that are opaque or partial, with the cause and what would mend it.
//!
//! They are no problems: such an operation follows Rush's rule.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use super::report::DoctorReport;
use crate::engine::OperationKey;
use crate::history::History;
use crate::observer::{Hindrance, TraceGap};
use crate::protocol::wording::counted;
use crate::store::Gap;
use crate::workspace::{BuildArguments, OperationGraph, Projects};

/// For each remedy.
const OPERATIONS_SHOWN_MAX: usize = 10;

/// The operations that the repository has now. The build log also remembers those that are gone.
pub struct KnownOperations {
    history: History,
    operations: HashMap<OperationKey, KnownOperation>,
}

struct KnownOperation {
    name: String,
    command: String,
    /// The best command to suggest is the least by this: an incremental one, with the fewest operations.
    command_rank: (bool, usize),
}

impl KnownOperations {
    pub fn new(temp_folder: &Path) -> Self {
        Self {
            history: History::new(temp_folder),
            operations: HashMap::new(),
        }
    }

    pub fn add(&mut self, build: &BuildArguments, graph: &OperationGraph, projects: &Projects) {
        let command_rank = (!build.command.incremental, graph.operations.len());
        for operation in &graph.operations {
            if !operation.enabled || operation.command.is_none() {
                continue;
            }
            let project = &projects[operation.project];
            let keys = &mut self.history.keys;
            let key = keys.key_of(&project.folder, &operation.log_id, &operation.name);
            if self
                .operations
                .get(&key)
                .is_some_and(|known| known.command_rank <= command_rank)
            {
                continue;
            }

            // Rush gives the operations of all bulk commands the name of their project.
            let phase = &operation.phase_name;
            let name = if phase == "build" || phase.starts_with("_phase:") {
                operation.name.clone()
            } else {
                format!("{} ({phase})", operation.name)
            };
            let known = KnownOperation {
                name,
                command: build.command.name.clone(),
                command_rank,
            };
            self.operations.insert(key, known);
        }
    }

    pub fn report_gaps(mut self, report: &mut DoctorReport) {
        let mut lines_by_remedy: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        let mut commands = BTreeSet::new();
        for (key, gap) in self.read_gaps() {
            if let Some(operation) = self.operations.get(&key) {
                let line = format!("{} {}", operation.name, cause(&gap));
                lines_by_remedy.entry(remedy(&gap)).or_default().push(line);
                commands.insert(&operation.command);
            }
        }

        let count = lines_by_remedy.values().map(Vec::len).sum();
        if count == 0 {
            return;
        }
        let operations = counted(count, "operation");
        report.add_line(&format!("\nRush's rule decides for {operations}:"));
        for (remedy, mut lines) in lines_by_remedy {
            lines.sort_unstable();
            for line in lines.iter().take(OPERATIONS_SHOWN_MAX) {
                // The report escapes all other control characters.
                let line = line.replace('\n', "\\n").replace('\t', "\\t");
                report.add_line(&format!("  {line}"));
            }
            if lines.len() > OPERATIONS_SHOWN_MAX {
                report.add_line(&format!("  (and {} more)", lines.len() - OPERATIONS_SHOWN_MAX));
            }
            for line in remedy.lines() {
                report.add_line(&format!("    {line}"));
            }
        }
        for command in commands {
            report.add_line(&format!("  To observe afresh: rushd-client --reset-state {command}"));
        }
    }

    fn read_gaps(&mut self) -> Vec<(OperationKey, Gap)> {
        let History { build_log, keys, .. } = &mut self.history;
        let mut records = HashMap::new();
        loop {
            records.extend(build_log.read_records(keys));
            if !build_log.has_unread_records() {
                break;
            }
        }

        let mut gaps = Vec::new();
        for (key, record) in records {
            // A summary outlasts its record, and then says nothing of the outputs. A hindrance stays in force.
            if let Some(summary) = build_log.observations.summary(key)
                && let Some(gap) = &summary.gap
                && (record.observation.is_some() || matches!(gap, Gap::Hindered(_)))
            {
                gaps.push((key, gap.clone()));
            }
        }
        gaps
    }
}

/// In words that follow the operation's name.
fn cause(gap: &Gap) -> String {
    match gap {
        Gap::Untraced(TraceGap::OutsideProcess { address }) => {
            format!("is opaque: it reached another process at {address}")
        }
        Gap::Untraced(TraceGap::StillRunning { program }) => format!("is opaque: it left {program} running"),
        Gap::Untraced(TraceGap::UnknownCall { name }) => {
            format!("is opaque: it made a system call that cannot be followed ({name})")
        }
        Gap::Untraced(TraceGap::TooManyPaths) => "is opaque: it used too many paths, or too long a one".to_owned(),
        Gap::Hindered(Hindrance::Traces { program }) => format!("runs unobserved: {program} uses ptrace"),
        Gap::Hindered(Hindrance::GainsRights { program }) => {
            format!("runs unobserved: {program} is set-uid or set-gid, or has file capabilities")
        }
        Gap::OddName { path } => format!("is opaque: it used {path}, whose name is not UTF-8"),
        Gap::Partial { files, count } => {
            let rest = match count.saturating_sub(files.len()) {
                0 => String::new(),
                rest => format!(" (and {rest} more)"),
            };
            format!("is partial: it read {}{rest}", files.join(", "))
        }
        Gap::Unrepaired { output, state } if state.is_empty() => format!("is partial: it left {output} damaged"),
        Gap::Unrepaired { output, state } => {
            format!("is partial: it left {output} damaged, going by {}", state.join(", "))
        }
        Gap::ReadGit { path } => format!("is opaque: it opened git's {path}"),
        Gap::WroteOutside { path } => format!("is opaque: it changed {path}, outside its project"),
    }
}

fn remedy(gap: &Gap) -> &'static str {
    match gap {
        Gap::Untraced(TraceGap::OutsideProcess { .. }) => {
            "That process may read files for the script. Have the tool work offline, and without its server."
        }
        Gap::Untraced(TraceGap::StillRunning { .. }) => "Have the script end that process, or wait for it.",
        Gap::Untraced(TraceGap::UnknownCall { .. }) | Gap::Hindered(_) => {
            "Move that work to a phase of its own, so that the rest can be observed."
        }
        Gap::Untraced(TraceGap::TooManyPaths) => "Have the script search fewer folders, or split it into phases.",
        Gap::OddName { .. } => "Rename the file.",
        Gap::Partial { .. } => {
            "No observed run has made these ignored files. If they are a tool's state, use --reset-state.\n\
             If they are leftovers, delete them.\n\
             If they are inputs, list them in gitIgnoredInputs in common/config/rushd.json, from the project's folder."
        }
        Gap::Unrepaired { .. } => "The tool's state says that the output is up to date. Use --reset-state.",
        Gap::ReadGit { .. } => {
            "git may list or read files for the script. Pass the answer in a variable of dependsOnEnvVars instead."
        }
        Gap::WroteOutside { .. } => {
            "If that is a cache or a log, list its folder in scratchPaths in common/config/rushd.json.\n\
             Otherwise have the script write inside its project."
        }
    }
}
