//! Changes the configuration: in place, by rename, through git, and by repointing links.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::Value;

use super::World;
use super::contents::{Choices, PROJECTS};
use super::files::{ConfigFile, HARD_LINKED, PACKAGES, VERSIONS};
use crate::support::Launch;

/// Some of them fail at times or leave a conflict, as they do for people.
const GIT_COMMANDS: [&str; 9] = [
    "add --all; commit --message change",
    "add --all; commit --message change; checkout main",
    "add --all; commit --message change; checkout other",
    "checkout other -- .",
    "checkout -- .",
    "stash clear; stash --include-untracked",
    "stash pop",
    "reset --hard",
    "reset --hard HEAD~1",
];

/// Whether a watch is sure to get a file event for a change.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    Watched,
    Unwatched,
}

impl World {
    pub fn write_first_configuration(&mut self) {
        for file in self.files.clone() {
            self.write_valid_content(&file);
        }
        for project in PROJECTS {
            self.workspace.write(format!("{project}/notes.md"), "");
            self.point_links(project, VERSIONS[0]);
        }
        // Amended, so that no reset goes back to a commit without these files.
        self.workspace.git("add --all");
        self.workspace.git("commit --quiet --amend --message first");
        self.workspace.git("branch other");
    }

    /// Half of the time there is only one change, since any other could cause the reload that this one has missed.
    pub fn change_configuration(&mut self) -> Visibility {
        let mut visibility = self.change_once();
        while self.random.chance(50) {
            if self.change_once() == Visibility::Unwatched {
                visibility = Visibility::Unwatched;
            }
        }
        visibility
    }

    fn change_once(&mut self) -> Visibility {
        match self.random.range(0..100) {
            0..62 => {
                let file = self.pick_file();
                self.write_valid_content(&file);
                visibility_of(&file)
            }
            62..68 => {
                let file = self.pick_file();
                self.break_file(&file);
                visibility_of(&file)
            }
            68..78 => {
                self.install_other_version();
                Visibility::Unwatched
            }
            78..92 => {
                self.run_git();
                Visibility::Watched
            }
            _ => {
                self.edit_input();
                Visibility::Watched
            }
        }
    }

    /// Gives a valid content to every file that has none.
    pub fn mend(&mut self) -> Visibility {
        let mut visibility = Visibility::Watched;
        for file in self.files.clone() {
            if !self.is_valid(&file) {
                self.write_valid_content(&file);
                if !file.is_watched() {
                    visibility = Visibility::Unwatched;
                }
            }
        }
        visibility
    }

    pub fn has_invalid_file(&self) -> bool {
        self.files.iter().any(|file| !self.is_valid(file))
    }

    fn is_valid(&self, file: &ConfigFile) -> bool {
        self.valid_contents
            .contains(&(file.path.clone(), self.content_of(&file.path)))
    }

    pub fn content_of(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.workspace.path(path)).ok()
    }

    fn pick_file(&mut self) -> ConfigFile {
        self.random.pick_weighted(&self.files, |file| file.weight).clone()
    }

    fn generate(&mut self, file: &ConfigFile) -> Option<String> {
        (file.generate)(&mut Choices {
            random: &mut self.random,
            path: &file.path,
            base: self.workspace.base(),
        })
    }

    fn write_valid_content(&mut self, file: &ConfigFile) {
        let content = self.generate(file);
        self.set_content(&file.path, content.as_deref());
        self.valid_contents.insert((file.path.clone(), content));
    }

    fn break_file(&mut self, file: &ConfigFile) {
        let mut contents = file.refused_contents.clone();
        contents.push(Some("{ broken".to_owned()));
        let valid = self.generate(file).unwrap_or_default();
        if let Ok(Value::Object(mut object)) = serde_json::from_str(&valid) {
            object.insert("novelty".to_owned(), true.into());
            contents.push(Some(Value::Object(object).to_string()));
        }

        let content = self.random.pick(&contents).clone();
        self.set_content(&file.path, content.as_deref());
    }

    pub fn set_content(&mut self, path: &str, content: Option<&str>) {
        let exists = self.workspace.exists(path);
        let method = match content {
            None if exists => {
                self.workspace.remove(path);
                "remove"
            }
            None => return,
            Some(content) if exists && self.random.chance(40) => {
                self.workspace.save(path, content);
                "rename onto"
            }
            Some(content) => {
                self.workspace.write(path, content);
                "write"
            }
        };
        self.trace
            .push(format!("{method} {path} {}", content.unwrap_or_default()));

        if let Some(name) = HARD_LINKED
            .iter()
            .find(|name| path == format!("{}/{name}", VERSIONS[0]))
        {
            self.share_between_versions(name);
        }
    }

    fn share_between_versions(&self, name: &str) {
        let [first, second] = VERSIONS.map(|version| self.workspace.path(version).join(name));
        let [first_inode, second_inode] = [&first, &second].map(|path| path.metadata().ok().map(|file| file.ino()));
        if first_inode == second_inode {
            return;
        }
        if second_inode.is_some() {
            fs::remove_file(&second).unwrap();
        }
        if first_inode.is_some() {
            fs::create_dir_all(second.parent().unwrap()).unwrap();
            fs::hard_link(first, second).unwrap();
        }
    }

    fn install_other_version(&mut self) {
        let project = *self.random.pick(&PROJECTS);
        let link = self.workspace.path(format!("{project}/node_modules/{}", PACKAGES[0]));
        let is_first_version = link
            .canonicalize()
            .unwrap()
            .starts_with(self.workspace.path(VERSIONS[0]));
        self.point_links(project, if is_first_version { VERSIONS[1] } else { VERSIONS[0] });
    }

    fn point_links(&mut self, project: &str, version: &str) {
        self.trace
            .push(format!("point the links in {project}/node_modules at {version}"));
        for package in PACKAGES {
            let link = format!("{project}/node_modules/{package}");
            self.workspace.link(&link, format!("../../{version}/{package}"));
        }
    }

    fn run_git(&mut self) {
        for arguments in self.random.pick(&GIT_COMMANDS).split(';') {
            let output = self.workspace.command("git").args(arguments.split_whitespace()).run();
            self.trace.push(format!("git {}: {}", arguments.trim(), output.status));
        }
    }

    /// The settings decide whether some of these files are inputs.
    fn edit_input(&mut self) {
        let project = *self.random.pick(&PROJECTS);
        let paths = [
            format!("{project}/src/main.txt"),
            format!("{project}/notes.md"),
            "shared/input.txt".to_owned(),
        ];
        let path = self.random.pick(&paths);
        let content = format!("{}\n", self.random.range(0..3));
        self.set_content(path, Some(&content));
    }

    /// Gives the first project a source that no record or cache entry knows, so that its scripts must run.
    pub fn make_new_source(&mut self) {
        self.edit_count += 1;
        let content = format!("edit {}\n", self.edit_count);
        self.set_content(&format!("{}/src/main.txt", PROJECTS[0]), Some(&content));
    }
}

fn visibility_of(file: &ConfigFile) -> Visibility {
    if file.is_watched() {
        Visibility::Watched
    } else {
        Visibility::Unwatched
    }
}
