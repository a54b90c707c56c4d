//! Copies projects and whole checkouts, with their outputs and records, and puts them back later.

use std::fs;

use super::World;
use super::reference::{self, PROJECTS};

/// The first gives every file a new time, and the second keeps the times.
const COPY_COMMANDS: [&str; 2] = ["cp -R", "cp -a"];

impl World {
    pub fn copy_projects_away(&mut self) {
        for project in self.random.some_of(&PROJECTS, 50) {
            if !self.has_native_skip_file(project) {
                self.copy_over(project, &format!("../copy-of-{project}"));
            }
        }
    }

    pub fn copy_project_back(&mut self) {
        let project = self.project();
        self.put_back(project);
    }

    /// The copy still matches its own sources, but was built on a dependency that has changed since.
    pub fn copy_project_around_a_build(&mut self) {
        let project = self.project();
        let dependencies = reference::dependencies(&self.workspace, project);
        if dependencies.is_empty() || self.has_native_skip_file(project) {
            return;
        }
        self.copy_over(project, &format!("../copy-of-{project}"));
        let dependency = PROJECTS[*self.random.pick(&dependencies)];
        let content = self.content();
        self.write(&format!("{dependency}/src/main.txt"), &content);
        self.build("build");
        self.put_back(project);
    }

    fn put_back(&mut self, project: &str) {
        let copy = format!("../copy-of-{project}");
        if !self.workspace.exists(&copy) || !self.begin_damaging_outputs() {
            return;
        }
        if self.random.chance(50) {
            self.copy_over(&copy, project);
        } else {
            let command = self.random.pick(&COPY_COMMANDS);
            self.run_shell(&format!("{command} {copy}/. {project}"));
        }
    }

    pub fn copy_checkout_away(&mut self) {
        if !PROJECTS.iter().any(|project| self.has_native_skip_file(project)) {
            self.copy_over("../repo", "../copy-of-repo");
        }
    }

    /// Damage that the copy holds comes back with it.
    pub fn copy_checkout_back(&mut self) {
        if self.workspace.exists("../copy-of-repo") && self.begin_damaging_outputs() {
            self.copy_over("../copy-of-repo", "../new-repo");
            self.run_shell("cd .. && rm -rf repo && mv new-repo repo");
        }
    }

    /// The records come along to another path, where they must neither be believed wrongly nor lead back here.
    pub fn build_in_a_copy(&mut self) {
        if PROJECTS.iter().any(|project| self.has_native_skip_file(project)) {
            return;
        }
        self.copy_over("../repo", "../other-repo");
        let output = self
            .run_client("-C ../other-repo --no-daemon --explain build")
            .success();
        let outputs = PROJECTS.map(|name| self.workspace.read(format!("../other-repo/{name}/dist/out")));
        assert_eq!(
            outputs.to_vec(),
            reference::clean_outputs(&self.workspace),
            "stale copy: {output}"
        );
    }

    fn copy_over(&mut self, from: &str, to: &str) {
        let command = self.random.pick(&COPY_COMMANDS);
        self.run_shell(&format!("rm -rf {to} && {command} {from} {to}"));
    }

    /// A copy of such a file cannot be told from one that native Rush has just written, so the test makes none.
    fn has_native_skip_file(&self, project: &str) -> bool {
        let text = fs::read_to_string(self.workspace.path(reference::skip_file_path(project)));
        text.is_ok_and(|text| reference::is_native_skip_file(&text))
    }
}
