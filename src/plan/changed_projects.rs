//! Has a helper find the projects that each `git:` selector of a build stands for.

use std::collections::HashMap;
use std::task::{Poll, ready};

use super::resolve::ResolvedBuild;
use crate::base::Result;
use crate::helpers::{Helpers, PendingJob};
use crate::inputs::{ChangeRequest, ChangeRequestProject, ChangeRequestSubspace};
use crate::workspace::{DEFAULT_SUBSPACE, ProjectId, Projects, ReadSet, RushChange};

/// By git reference.
type ChangedProjects = HashMap<String, Vec<ProjectId>>;

#[derive(Default)]
pub struct ChangedProjectsQuery {
    found: ChangedProjects,
    /// For the first reference that has no answer yet.
    job: Option<PendingJob<Vec<usize>>>,
}

impl ChangedProjectsQuery {
    pub fn poll(
        &mut self,
        build: &ResolvedBuild,
        projects: &Projects,
        helpers: &mut Helpers,
    ) -> Poll<Result<&ChangedProjects>> {
        for reference in build.arguments.git_references() {
            if self.found.contains_key(reference) {
                continue;
            }
            let job = self
                .job
                .get_or_insert_with(|| helpers.find_changed_projects(change_request(build, projects, reference)));
            let reply = ready!(job.poll_reply(helpers));
            self.job = None;
            let ids = reply?.into_iter().map(|index| ProjectId(index as u32));
            self.found.insert(reference.to_owned(), ids.collect());
        }
        Poll::Ready(Ok(&self.found))
    }

    /// The reference that a helper is working on.
    pub fn awaited_reference(&self, build: &ResolvedBuild) -> Option<String> {
        self.job.as_ref()?;
        for reference in build.arguments.git_references() {
            if !self.found.contains_key(reference) {
                return Some(reference.to_owned());
            }
        }
        None
    }

    pub fn cancel(&mut self, helpers: &mut Helpers) {
        if let Some(job) = self.job.take() {
            job.cancel(helpers);
        }
    }
}

fn change_request(build: &ResolvedBuild, projects: &Projects, reference: &str) -> ChangeRequest {
    let repository = &build.config.repository;
    let version = &build.arguments.rush_version;
    let mut subspace_names: Vec<&str> = projects.iter().map(|project| &*project.subspace).collect();
    subspace_names.sort_unstable();
    subspace_names.dedup();

    let projects = projects.iter().map(|project| ChangeRequestProject {
        name: project.name.clone(),
        folder: project.folder.as_str().into(),
        subspace: subspace_names.partition_point(|&name| name < &*project.subspace),
        ignored_globs: project.ignored_globs().to_vec(),
    });
    let subspaces = subspace_names.iter().map(|name| {
        let files = repository.subspace_files(name, &build.environment, &mut ReadSet::default());
        ChangeRequestSubspace {
            lockfile: files.lockfile,
            pnpm_config: files.pnpm_config,
            compares_lockfile: *name == DEFAULT_SUBSPACE || version.has(RushChange::GitSelectorComparesEveryLockfile),
            compares_catalogs: version.has(RushChange::GitSelectorComparesCatalogs),
            temp_folder: files.temp_folder,
        }
    });
    ChangeRequest {
        rush_root: repository.root.clone(),
        environment: (*build.environment).clone(),
        reference: reference.to_owned(),
        projects: projects.collect(),
        subspaces: subspaces.collect(),
    }
}
