//! Finds out for `daemon doctor` whether each command of the repository would be served, handed over or fail.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::checkout_files::CheckoutFiles;
use super::install::installed_projects;
use super::observation_gaps::KnownOperations;
use super::report::DoctorReport;
use crate::base::{Environment, Result, bail, error};
use crate::client::foreground::script::node_version;
use crate::workspace::{
    Commands, OperationGraph, ParsedCommand, PluginSetup, ProjectId, ProjectLoader, Projects, ReadSet, Refusal,
    Repository, TrackedOutput, TrackedOutputRule, check_build, resolve_path,
};

const NAME_COLUMNS_MAX: usize = 30;

/// With the command's plugins, in words, if any has code. Only running that tells more, and it may sign in or write.
type CommandSupport = Result<Option<String>, Refusal>;

/// Which projects the builds are examined for. With no selectors, that is all that are installed.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub selectors: &'a [String],
    /// What `.` stands for.
    pub cwd: &'a Path,
}

/// Returns the operations that it has met on the way.
pub fn examine_commands(
    report: &mut DoctorReport,
    repository: &Repository,
    environment: &Environment,
    selection: Selection<'_>,
) -> Result<KnownOperations> {
    let mut read_set = ReadSet::default();
    let projects = ProjectLoader::new(repository).advance(repository, usize::MAX, &mut read_set);
    let projects = projects.map(Option::unwrap_or_default);
    let mut installed = BTreeSet::new();
    let mut selectors = selection.selectors.to_vec();
    match &projects {
        Ok(projects) => {
            installed = installed_projects(repository, projects, environment);
            let is_partial = examine_install(report, installed.len(), projects.iter().count());
            if is_partial && selectors.is_empty() {
                selectors.extend(installed.iter().map(|name| format!("--only=name:{name}")));
            }
        }
        // Native Rush may know more than we do, as in a release that is unknown here.
        Err(_) if !repository.rush_version(environment).is_known() && !has_missing_project(repository) => {}
        // It fails a build that is handed over too.
        Err(problem) => report.add_problem(problem.clone()),
    }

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
    let mut context = DoctorContext {
        repository,
        commands: &commands,
        projects,
        installed,
        cwd: selection.cwd,
        environment,
        files: CheckoutFiles::list(&repository.root, environment),
        operations,
    };

    let mut results = Vec::new();
    for command in commands.iter() {
        let mut argv = command.minimal_argv();
        if command.is_build() {
            argv.extend(selectors.iter().cloned());
        }
        results.push((command.name.as_str(), context.check_command(&argv)));
    }
    if results.is_empty() {
        // The commands are not understood, and asking for any of them gives the reason.
        results.push(("(all)", context.check_command(&[])));
    }
    results.push(("rushx", repository.check_support(environment).map(|()| None)));

    add_table(report, results);
    Ok(context.operations)
}

fn has_missing_project(repository: &Repository) -> bool {
    let mut folders = repository
        .projects
        .iter()
        .map(|entry| resolve_path(&repository.root, &entry.folder));
    folders.any(|folder| !folder.join("package.json").exists())
}

/// Returns whether some projects are installed, and others are not.
fn examine_install(report: &mut DoctorReport, installed_count: usize, project_count: usize) -> bool {
    if installed_count == project_count {
        return false;
    }
    if installed_count == 0 {
        report.add_problem(error!("No subspace is installed. Run \"rush install\"."));
        return false;
    }
    let finding = format!("of {installed_count} of the {project_count} projects; a build of the others needs another");
    report.add_finding("Install", &finding);
    true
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
    installed: BTreeSet<String>,
    cwd: &'a Path,
    environment: &'a Environment,
    files: CheckoutFiles,
    operations: KnownOperations,
}

impl DoctorContext<'_> {
    /// Makes the checks that the daemon makes before it runs a command.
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
                // Any project may have changed by the time of a build.
                let mut changed = HashMap::new();
                for reference in build.git_references() {
                    changed.insert(reference.to_owned(), self.installed_ids(projects));
                }
                let graph = OperationGraph::new(repository, projects, &build, self.cwd, &changed)?;
                self.check_is_installed(&graph, projects)?;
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

    fn installed_ids(&self, projects: &Projects) -> Vec<ProjectId> {
        projects
            .ids()
            .filter(|&id| self.installed.contains(&*projects[id].name))
            .collect()
    }

    fn check_is_installed(&self, graph: &OperationGraph, projects: &Projects) -> Result<()> {
        for operation in graph.operations.iter().filter(|operation| operation.enabled) {
            let name = &projects[operation.project].name;
            // No install at all has been reported already.
            if !self.installed.is_empty() && !self.installed.contains(&**name) {
                bail!("{name} is not installed. Run \"rush install --to {name}\".");
            }
        }
        Ok(())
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
