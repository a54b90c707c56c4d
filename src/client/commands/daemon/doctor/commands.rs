//! Finds out for `daemon doctor` whether each command of the repository would be served, handed over or fail.

use std::collections::HashMap;

use super::checkout_files::CheckoutFiles;
use super::observation_gaps::KnownOperations;
use super::report::DoctorReport;
use crate::base::{Environment, Result};
use crate::client::foreground::script::node_version;
use crate::workspace::{
    Commands, OperationGraph, ParsedCommand, PluginSetup, ProjectLoader, Projects, ReadSet, Refusal, Repository,
    TrackedOutput, TrackedOutputRule, check_build, resolve_path,
};

const NAME_COLUMNS_MAX: usize = 30;

/// With the command's plugins, in words, if any has code. Only running that tells more, and it may sign in or write.
type CommandSupport = Result<Option<String>, Refusal>;

/// Returns the operations that it has met on the way.
pub fn examine_commands(
    report: &mut DoctorReport,
    repository: &Repository,
    environment: &Environment,
) -> Result<KnownOperations> {
    let mut read_set = ReadSet::default();
    let operations = KnownOperations::new(&repository.temp_folder(environment));
    let loaded = Commands::load(repository, &mut read_set);
    let commands = match loaded.map_err(|error| Refusal::from(error).for_release(&repository.rush_version(environment)))
    {
        Ok(commands) => commands,
        Err(refusal @ Refusal::HandOver(_)) => {
            add_table(
                report,
                vec![
                    ("(all)", Err(refusal)),
                    ("rushx", repository.check_support(environment).map(|()| None)),
                ],
            );
            return Ok(operations);
        }
        Err(refusal) => return Err(refusal.into()),
    };
    let projects = ProjectLoader::new(repository).advance(repository, usize::MAX, &mut read_set);
    let mut context = DoctorContext {
        repository,
        commands: &commands,
        projects: projects.map(Option::unwrap_or_default),
        environment,
        files: CheckoutFiles::list(&repository.root, environment),
        operations,
    };

    let mut results = Vec::new();
    for command in commands.iter() {
        results.push((command.name.as_str(), context.check_command(&command.minimal_argv())));
    }
    if results.is_empty() {
        // The commands are not understood, and asking for any of them gives the reason.
        results.push(("(all)", context.check_command(&[])));
    }
    results.push(("rushx", repository.check_support(environment).map(|()| None)));

    add_table(report, results);
    Ok(context.operations)
}

pub fn add_table(report: &mut DoctorReport, results: Vec<(&str, CommandSupport)>) {
    let longest_name = results.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let name_columns = longest_name.min(NAME_COLUMNS_MAX);

    report.add_line("\nCommands:");
    for (name, result) in results {
        let description = match result {
            Ok(None) => "served".to_owned(),
            Ok(Some(plugins)) => format!("served, unless a run finds that {plugins} cannot be followed"),
            Err(Refusal::HandOver(hand_over)) => format!("handed over: {}", hand_over.reason),
            Err(problem) => {
                report.add_problem(problem.into());
                "fails: see below".to_owned()
            }
        };
        report.add_line(&format!("  {name:name_columns$}  {description}"));
    }
    report.add_line("  Rush's built-in commands, such as install, are always handed over.");
}

struct DoctorContext<'a> {
    repository: &'a Repository,
    commands: &'a Commands,
    /// An error here fails only the commands that build projects.
    projects: Result<Projects>,
    environment: &'a Environment,
    files: CheckoutFiles,
    operations: KnownOperations,
}

impl DoctorContext<'_> {
    /// Makes the checks that the daemon makes before it runs a command for all projects.
    fn check_command(&mut self, argv: &[String]) -> CommandSupport {
        let repository = self.repository;
        let environment = self.environment;
        let root = &repository.root;

        let parsed = self.commands.parse(repository, argv, environment)?;
        let plugins = PluginSetup::new(repository, &parsed, argv, root, environment)?;
        match parsed {
            ParsedCommand::Help(_) => {}
            ParsedCommand::Global(command) => {
                if command.needs_node_version() {
                    let version = node_version(environment.command("node", root)?)?;
                    command.check_node(&version)?;
                }
                command.script(repository, environment, root)?;
            }
            ParsedCommand::Build(build) => {
                let projects = self
                    .projects
                    .as_ref()
                    .map_err(|error| build.refuse_configuration(error.clone()))?;
                let graph = OperationGraph::new(repository, projects, &build, root, &HashMap::new())?;
                self.operations.add(&build, &graph, projects);
                let mut read_set = ReadSet::default();
                let cache = check_build(repository, projects, &build, &graph, environment, &mut read_set)?;
                if TrackedOutputRule::of(&build.rush_version, cache.is_some()) == TrackedOutputRule::Fatal {
                    self.check_outputs_are_untracked(&graph, projects)?;
                }
            }
        }
        Ok(plugins.map(|setup| setup.code.describe()))
    }

    fn check_outputs_are_untracked(&self, graph: &OperationGraph, projects: &Projects) -> Result<()> {
        let root = &self.repository.root;
        for operation in &graph.operations {
            let project_folder = root.join(&projects[operation.project].folder);
            let first_file_under = |folder: &str| {
                let file = self.files.first_under(&resolve_path(&project_folder, folder))?;
                Some(file.strip_prefix(root).ok()?.to_string_lossy().into_owned())
            };
            if let Some(tracked_output) = TrackedOutput::find(operation, first_file_under) {
                return Err(tracked_output.error(operation));
            }
        }
        Ok(())
    }
}
