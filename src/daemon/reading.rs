//! A blueprint's inputs at one moment: the engine's plan, and the files and hashes behind it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use super::blueprint::Blueprint;
use crate::base::{Digest, Result, bail};
use crate::cache::local_hash;
use crate::engine::{Fingerprint, Plan, ReuseStrategy, Step, StepKind};
use crate::inputs::{FileList, GitView, NoSnapshot, Tracker};
use crate::store::skip_file::SkipFile;
use crate::workspace::CacheKeyVersion;
use crate::workspace::{CacheConfiguration, Operation};

/// Everything besides the graph and the files that a plan depends on.
#[derive(PartialEq)]
pub struct Terms {
    pub strategy: Strategy,
    /// The values of the declared variables.
    pub variables: BTreeMap<String, String>,
    pub node_version: Option<String>,
    pub changed_projects_only: bool,
}

#[derive(PartialEq)]
pub enum Strategy {
    AlwaysRun,
    SkipFiles,
    Cache(Box<CacheConfiguration>, CacheKeyVersion),
}

pub struct Reading {
    pub blueprint: Rc<Blueprint>,
    pub terms: Terms,
    pub view: GitView,
    pub plan: Rc<Plan>,
    /// One list for each step.
    pub files: Result<Vec<Rc<FileList>>, NoSnapshot>,
    generation: u64,
    /// Rush's hashes, worked out only for what must be restored or saved.
    hashes: RefCell<Vec<Hashes>>,
    /// For one later generation: the step at or below each step whose files have changed since.
    changes: RefCell<(u64, Vec<Option<usize>>)>,
}

#[derive(Clone, Copy, Default)]
struct Hashes {
    local: Option<Digest>,
    state: Option<Digest>,
}

impl Reading {
    /// `previous` is an earlier reading of the same blueprint, whose hashes are kept where they still hold.
    pub fn new(
        blueprint: Rc<Blueprint>,
        terms: Terms,
        tracker: &Tracker,
        view: GitView,
        cores: u32,
        previous: Option<&Self>,
    ) -> Result<Self> {
        let files: Result<Vec<_>, _> = blueprint
            .parts
            .iter()
            .map(|part| tracker.files(&view, &part.inputs))
            .collect();
        if let (Err(reason), Strategy::Cache(..)) = (&files, &terms.strategy) {
            bail!("Build cache is only supported if running in a Git repository, and the inputs are unknown: {reason}");
        }
        let previous = previous.filter(|previous| previous.terms == terms && previous.files.is_ok());
        let moment = Digest::of(format!("{:?}", SystemTime::now())).into();
        let (mut steps, mut hashes) = (Vec::new(), vec![Hashes::default(); blueprint.parts.len()]);
        for (index, hashes) in hashes.iter_mut().enumerate() {
            let files = files.as_ref().ok().map(|files| &files[index]);
            if let Some(same) = previous.filter(|it| it.files_of(index).map(Rc::as_ptr) == files.map(Rc::as_ptr)) {
                hashes.local = same.hashes.borrow()[index].local;
                steps.push(same.plan.steps[index].clone());
            } else {
                steps.push(plan_step(
                    &blueprint,
                    &terms,
                    index,
                    files.map(Rc::as_ref).ok_or(moment),
                    cores,
                )?);
            }
        }
        let (plan, generation) = (Rc::new(Plan::new(steps)), tracker.generation(&view));
        let changes = RefCell::new((generation, Vec::new()));
        Ok(Self {
            blueprint,
            terms,
            view,
            plan,
            files,
            generation,
            hashes: hashes.into(),
            changes,
        })
    }

    pub fn is_current(&self, terms: &Terms, tracker: &Tracker, view: &GitView) -> bool {
        self.generation == tracker.generation(view) && self.files.is_ok() && self.terms == *terms
    }

    pub fn files_of(&self, step: usize) -> Option<&Rc<FileList>> {
        self.files.as_ref().ok().map(|files| &files[step])
    }

    /// The step, this one or one below it, whose files are no longer as they were read.
    pub fn changed_step(&self, step: usize, tracker: &Tracker) -> Option<usize> {
        let Ok(files) = &self.files else { return Some(step) };
        let (generation, changed) = &mut *self.changes.borrow_mut();
        if std::mem::replace(generation, tracker.generation(&self.view)) != tracker.generation(&self.view) {
            changed.clear();
            for (index, (part, then)) in self.blueprint.parts.iter().zip(files).enumerate() {
                let is_same = tracker
                    .files(&self.view, &part.inputs)
                    .is_ok_and(|now| now.digest() == then.digest());
                let below = || {
                    self.plan.steps[index]
                        .dependencies
                        .iter()
                        .find_map(|&below| changed[below])
                };
                changed.push(if is_same { below() } else { Some(index) });
            }
        }
        changed.get(step).copied().flatten()
    }

    pub fn changed_file(&self, step: usize, tracker: &Tracker) -> Option<String> {
        let now = tracker.files(&self.view, &self.blueprint.parts[step].inputs).ok()?;
        now.first_difference(self.files_of(step)?)
    }

    /// The declared variables and Node version, which a skip file otherwise knows nothing of.
    pub fn variables_digest(&self, step: usize) -> Option<Digest> {
        self.terms.variables_digest(self.blueprint.operation(step))
    }

    pub fn is_vouched_for(&self, step: usize, skip_file: &SkipFile) -> bool {
        let has_same_files = |files: &Rc<FileList>| {
            files.entries().len() == skip_file.files.len()
                && files
                    .entries()
                    .all(|(path, id)| skip_file.files.get(&*path) == Some(&id.to_string()))
        };
        self.blueprint.operation(step).command.as_ref() == Some(&skip_file.arguments)
            && skip_file.variables == self.variables_digest(step)
            && self.files_of(step).is_some_and(has_same_files)
    }

    /// The cache and the id in it, for a step that uses the cache.
    pub fn cache_entry(&self, step: usize) -> Option<(&CacheConfiguration, String)> {
        let Strategy::Cache(cache, _) = &self.terms.strategy else {
            return None;
        };
        let id = (self.plan.steps[step].reuse == ReuseStrategy::Cache).then(|| self.cache_id(step, |state| state));
        Some((cache, id??))
    }

    /// The id of any step, cacheable or not, for what `adjust` makes of its state hash.
    pub fn cache_id(&self, step: usize, adjust: impl FnOnce(Digest) -> Digest) -> Option<String> {
        let Strategy::Cache(cache, formula) = &self.terms.strategy else {
            return None;
        };
        let files = self.files.as_ref().ok()?;
        let mut hashes = self.hashes.borrow_mut();
        let mut pending = vec![step];
        while let Some(&index) = pending.last() {
            let dependencies = &self.plan.steps[index].dependencies;
            if let Some(&unknown) = dependencies.iter().find(|&&below| hashes[below].state.is_none()) {
                pending.push(unknown);
                continue;
            }
            let operation = self.blueprint.operation(index);
            let local = *hashes[index]
                .local
                .get_or_insert_with(|| self.terms.local_hash(operation, &files[index]));
            let named = |&below: &usize| Some((&self.blueprint.parts[below].name, hashes[below].state?));
            let command = operation.command.as_deref().unwrap_or_default();
            let state = formula.state_hash(dependencies.iter().filter_map(named), local, command, &cache.hash_salt);
            hashes[index].state = Some(state);
            pending.pop();
        }
        let hash = formula.cache_id_hash(adjust(hashes[step].state?), &cache.hash_salt);
        Some(cache.entry_name(
            hash,
            &self.blueprint.project(step).name,
            &self.blueprint.operation(step).phase_name,
        ))
    }
}

/// Without a list of files, a fingerprint of the moment stands in, which matches nothing earlier or later.
fn plan_step(
    blueprint: &Blueprint,
    terms: &Terms,
    index: usize,
    files: Result<&FileList, Fingerprint>,
    cores: u32,
) -> Result<Step> {
    let (operation, part, project) = (
        blueprint.operation(index),
        &blueprint.parts[index],
        blueprint.project(index),
    );
    let output_folders = operation.hashed_settings.output_folders();
    if let Some((folder, file)) = output_folders
        .iter()
        .find_map(|folder| Some((folder, files.ok()?.first_under(folder)?)))
    {
        bail!(
            "Configured output folder {folder:?} of {:?} contains tracked input file {file:?}. Have git ignore it.",
            operation.name
        );
    }
    let (reuse, strategy) = match &terms.strategy {
        Strategy::AlwaysRun => (ReuseStrategy::Never, String::new()),
        _ if files.is_err() => (ReuseStrategy::Never, String::new()),
        Strategy::SkipFiles => (ReuseStrategy::SkipFile, "skip files".to_owned()),
        Strategy::Cache(cache, formula) => {
            let is_cacheable = operation.cacheable && !cache.is_hotlinked(&project.subspace);
            (
                if is_cacheable {
                    ReuseStrategy::Cache
                } else {
                    ReuseStrategy::Never
                },
                format!("{formula:?} {}", cache.hash_salt),
            )
        }
    };
    let variables = terms.variables_digest(operation).unwrap_or_default();
    let command = operation.command.as_deref().unwrap_or_default();
    let words = [command.as_bytes(), strategy.as_bytes(), variables.as_ref()].into_iter();
    let settings: Fingerprint =
        Digest::of_parts(words.chain(operation.settings.output_folders().iter().map(String::as_bytes))).into();
    Ok(Step {
        key: part.key,
        project: part.project,
        dependencies: operation.dependencies.iter().map(|&step| step as usize).collect(),
        kind: match operation.command {
            None => StepKind::NoOp,
            Some(_) if operation.enabled => StepKind::Script,
            Some(_) => StepKind::Unselected,
        },
        reuse,
        settings,
        inputs: settings.combine(files.map_or_else(|moment| moment, |files| files.digest().into())),
        weight: operation.weight(cores),
        ignores_dependency_changes: terms.changed_projects_only && !operation.ignores_changed_projects_only,
        is_target: operation.is_target,
        has_incremental_script: operation.incremental_command.is_some(),
    })
}

impl Terms {
    pub fn declared<'a>(&'a self, operation: &'a Operation) -> (Vec<(&'a str, &'a str)>, Option<String>) {
        let settings = &operation.hashed_settings;
        let value = |name: &'a String| (name.as_str(), self.variables.get(name).map_or("", String::as_str));
        let node = settings
            .depends_on_node_version
            .map(|part| part.of(self.node_version.as_deref().unwrap_or_default()));
        (settings.depends_on_env_vars.iter().map(value).collect(), node)
    }

    fn variables_digest(&self, operation: &Operation) -> Option<Digest> {
        let (variables, node) = self.declared(operation);
        let words = variables
            .iter()
            .flat_map(|&(name, value)| [name, value])
            .chain(node.as_deref());
        (!variables.is_empty() || node.is_some()).then(|| Digest::of_parts(words))
    }

    fn local_hash(&self, operation: &Operation, files: &FileList) -> Digest {
        let (variables, node) = self.declared(operation);
        local_hash(
            files,
            &variables,
            node.as_deref(),
            operation.hashed_settings.output_folder_names.as_deref(),
        )
    }
}
