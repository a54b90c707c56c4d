//! Makes the graph of the operations that one build consists of.

pub mod operation;
mod operation_builder;
mod order;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use self::operation::Operation;
use self::operation_builder::OperationBuilder;
use self::order::{OrderedPhase, ProjectPhase, dependency_order};
use crate::base::{Result, bail};
use crate::workspace::command::build::BuildArguments;
use crate::workspace::config::projects::Projects;
use crate::workspace::config::repository::Repository;
use crate::workspace::config::rush_json::ProjectId;
use crate::workspace::config::rush_project::OperationSettings;
use crate::workspace::paths::resolve;
use crate::workspace::support::{HandOverReason, Refusal};

#[derive(Clone, Debug)]
pub struct OperationGraph {
    /// Dependencies come before their consumers.
    pub operations: Vec<Operation>,
    pub selected_project_count: usize,
}

impl OperationGraph {
    /// `changed` holds the changed projects for each of the build's `git_references`. This reads no file.
    pub fn new(
        repository: &Repository,
        projects: &Projects,
        build: &BuildArguments,
        cwd: &Path,
        changed: &HashMap<String, Vec<ProjectId>>,
    ) -> Result<Self, Refusal> {
        build
            .selection
            .check_prefixes()
            .map_err(|error| build.refuse_configuration(error))?;
        let selected_projects = build
            .selection
            .resolve(repository, &build.rush_version, projects, cwd, changed)?;
        let selected_phases = build.selected_phases();
        let root_phases = build.root_phases();
        let mut roots = Vec::new();
        for &project in &selected_projects {
            for &phase in &root_phases {
                roots.push(ProjectPhase { project, phase });
            }
        }
        let order = dependency_order(projects, &build.command.phases, &roots)?;

        // This comes first, so that an error that `preRushBuild` goes on to mend does not hide a hand-over.
        check_support(&order, projects, build).map_err(|refusal| refusal.with_takes_lock(build.command.takes_lock))?;

        let operations = make_operations(order, projects, build, &selected_projects, &selected_phases)
            .map_err(|refusal| build.refuse_configuration(refusal))?;
        check_ignored_parameters(&operations, projects, build).map_err(|error| build.refuse_configuration(error))?;
        // Never handed over, since native Rush would empty such a folder.
        check_output_folder_names(&operations, repository, projects)?;
        check_output_folders(&operations, projects).map_err(|error| build.refuse_configuration(error))?;
        Ok(Self {
            operations,
            selected_project_count: selected_projects.len(),
        })
    }
}

fn check_support(order: &[OrderedPhase], projects: &Projects, build: &BuildArguments) -> Result<(), Refusal> {
    for OrderedPhase { id, .. } in order {
        let project = &projects[id.project];
        if let Err(refusal @ Refusal::HandOver(_)) = &project.settings {
            return Err(refusal.clone());
        }
        let version = &build.rush_version;
        if let Some(setting) = project
            .valid_settings()
            .and_then(|settings| settings.later_setting(version))
        {
            let location = &format!("the rush-project.json of {}", project.name);
            return Err(HandOverReason::LaterSetting {
                location,
                setting,
                version,
            }
            .into());
        }
        if let Some(settings) = project.operation_settings(&build.command.phases[id.phase].name)
            && let Some(glob) = settings.unsupported_glob()
        {
            let project = &project.name;
            return Err(HandOverReason::ExtendedGlob { project, glob }.into());
        }
    }
    Ok(())
}

fn make_operations(
    order: Vec<OrderedPhase>,
    projects: &Projects,
    build: &BuildArguments,
    selected_projects: &BTreeSet<ProjectId>,
    selected_phases: &[usize],
) -> Result<Vec<Operation>, Refusal> {
    let no_settings = Rc::<OperationSettings>::default();
    let mut operations = Vec::with_capacity(order.len());
    // For each place in the order, the operation that consumers wait for. Shards make the two indexes differ.
    let mut last_operations: Vec<u32> = Vec::with_capacity(order.len());

    for OrderedPhase { id, mut dependencies } in order {
        let project = &projects[id.project];
        if let Err(refusal) = &project.settings {
            return Err(refusal.clone());
        }
        for dependency in &mut dependencies {
            *dependency = last_operations[*dependency as usize];
        }

        let phase = &build.command.phases[id.phase];
        let is_selected = selected_projects.contains(&id.project);
        let has_selected_consumer = project
            .consumers
            .iter()
            .any(|consumer| selected_projects.contains(consumer));
        let builder = OperationBuilder {
            build,
            phase,
            id: id.project,
            project,
            settings: project.operation_settings(&phase.name).unwrap_or(&no_settings),
            enabled: build.include_phase_deps || (is_selected && selected_phases.contains(&id.phase)),
            is_target: is_selected && !has_selected_consumer,
        };
        builder.append_to(&mut operations, dependencies)?;
        last_operations.push(operations.len() as u32 - 1);
    }
    operations.shrink_to_fit();
    Ok(operations)
}

/// Rush checks the settings of those phases that have work to do, whether or not they are enabled.
fn with_commands(operations: &[Operation]) -> impl Iterator<Item = &Operation> {
    operations.iter().filter(|operation| operation.command.is_some())
}

fn check_ignored_parameters(operations: &[Operation], projects: &Projects, build: &BuildArguments) -> Result<()> {
    for operation in with_commands(operations) {
        let phase_name = &operation.phase_name;
        for name in operation.hashed_settings.ignored_parameters() {
            let is_passed = build
                .parameters
                .iter()
                .any(|(parameter, _)| parameter.long_name == *name && parameter.associated_phases.contains(phase_name));
            if !is_passed {
                bail!(
                    "The project {:?} has {name} in the parameterNamesToIgnore of {phase_name:?}, \
                     but \"{}\" passes no such parameter to it.",
                    projects[operation.project].name,
                    build.command.name
                );
            }
        }
    }
    Ok(())
}

/// Rush appends each name to the project's folder unchecked, and empties the result on a cache hit.
fn check_output_folder_names(operations: &[Operation], repository: &Repository, projects: &Projects) -> Result<()> {
    for operation in with_commands(operations) {
        let project = &projects[operation.project];
        for name in operation.hashed_settings.output_folders() {
            let project_folder = resolve(&repository.root, &project.folder);
            let problem = if Path::new(name).is_absolute() {
                "is not relative to the project's folder"
            } else if project_folder.starts_with(resolve(&project_folder, name)) {
                "holds the whole project"
            } else {
                continue;
            };
            bail!(
                "The project {:?} has {name:?} in the outputFolderNames of {:?}, which {problem}. \
                 Name a folder that holds only outputs, such as \"lib\".",
                project.name,
                operation.phase_name
            );
        }
    }
    Ok(())
}

/// One of the `outputFolderNames` of a phase. Paths sort by component, so a folder comes right before what lies in it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DeclaredOutput<'a> {
    project: ProjectId,
    folder: &'a Path,
    phase_name: &'a str,
    index_in_phase: usize,
}

fn check_output_folders(operations: &[Operation], projects: &Projects) -> Result<()> {
    let mut outputs = Vec::new();
    for operation in with_commands(operations) {
        for (index_in_phase, folder) in operation.hashed_settings.output_folders().iter().enumerate() {
            outputs.push(DeclaredOutput {
                project: operation.project,
                folder: Path::new(folder),
                phase_name: &operation.phase_name,
                index_in_phase,
            });
        }
    }
    outputs.sort_unstable();
    // Shards repeat their phase's folders.
    outputs.dedup();

    for pair in outputs.windows(2) {
        if let [outer, inner] = pair
            && outer.project == inner.project
            && inner.folder.starts_with(outer.folder)
        {
            bail!(
                "The outputFolderNames of {:?} overlap: {:?} of {:?} and {:?} of {:?}.",
                projects[outer.project].name,
                outer.folder,
                outer.phase_name,
                inner.folder,
                inner.phase_name
            );
        }
    }
    Ok(())
}
