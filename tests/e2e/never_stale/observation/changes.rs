//! The random changes between two builds.
//!
//! They leave out what observation does not promise to see: a shared file that comes or goes, an empty folder, a
//! stray file among learned outputs, and damage that an incremental script's state hides from it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::World;
use super::script::{OUTPUTS, PROJECTS, is_executable};

/// The sources that come and go.
const SOURCES: [&str; 3] = ["src/one", "src/two", "src/dir/three"];
const SHARED_FILES: [&str; 2] = ["one", "two"];
const IGNORED_FILE: &str = "dist-local/four";
pub const IGNORED_LINK: &str = "local";
const USED_FILES: [&str; 12] = [
    "src/main.txt",
    "src/one",
    "src/two",
    "src/dir/three",
    "src/link",
    IGNORED_LINK,
    "local/three",
    "dist/out",
    "dist/head",
    "dist/head",
    "dist/extra",
    IGNORED_FILE,
];
const USED_FOLDERS: [&str; 4] = ["src", "src/dir", IGNORED_LINK, "dist"];

type Change = (usize, fn(&mut World));

const CHANGES: [Change; 14] = [
    (120, World::edit_main),
    (250, World::edit_source),
    (80, World::edit_shared_file),
    (30, World::edit_ignored_file),
    (80, World::undo_edit),
    (70, World::remove_source),
    (50, World::rename_source),
    (60, World::change_mode),
    (80, World::relink),
    (25, World::switch_incremental),
    (35, World::damage_outputs),
    (10, World::build_with_rushx_and_undo),
    (4, World::stop_daemon),
    (2, World::commit),
];

impl World {
    pub fn change(&mut self) {
        let (_, change) = self.random.pick_weighted(&CHANGES, |&(weight, _)| weight);
        change(self);
    }

    pub fn project(&mut self) -> usize {
        self.random.range(0..PROJECTS.len())
    }

    fn source(&mut self, project: usize) -> String {
        format!("{}/{}", PROJECTS[project], self.random.pick(&SOURCES))
    }

    pub fn shared_file(&mut self) -> String {
        format!("shared/{}", self.random.pick(&SHARED_FILES))
    }

    /// It names nothing beyond that project and its dependencies.
    fn instruction(&mut self, project: usize) -> String {
        let place = self.random.pick(&PROJECTS[..=project]);
        match self.random.range(0..100) {
            0..40 => format!("read {place} {}", self.random.pick(&USED_FILES)),
            40..52 => format!("read shared {}", self.random.pick(&["one", "two", "link"])),
            52..62 => format!("probe {place} {}", self.random.pick(&USED_FILES)),
            62..66 => format!("probe {place} {}", self.random.pick(&USED_FOLDERS)),
            66..80 => format!("list {place} {}", self.random.pick(&USED_FOLDERS)),
            80..88 => format!("emit {}", self.random.range(0..3)),
            88..91 if self.is_worktree => "where".to_owned(),
            91..94 if self.is_worktree => "warn".to_owned(),
            _ => format!("text {}", self.random.range(0..100)),
        }
    }

    fn instructions(&mut self, project: usize, count_max: usize) -> String {
        let count = self.random.range(1..count_max + 1);
        (0..count).map(|_| self.instruction(project) + "\n").collect()
    }

    fn edit(&mut self, path: String, content: &str) {
        let before = fs::read_to_string(self.workspace.path(&path)).ok();
        self.write(&path, content);
        self.last_edit = Some((path, before));
    }

    fn write(&mut self, path: &str, content: &str) {
        self.trace.push(format!("write {path}: {content:?}"));
        if self.workspace.exists(path) && self.random.chance(50) {
            self.workspace.save(path, content);
        } else {
            self.workspace.write(path, content);
        }
    }

    pub fn remove(&mut self, path: &str) {
        if fs::remove_file(self.workspace.path(path)).is_ok() {
            self.trace.push(format!("remove {path}"));
            self.remove_folder_if_empty(path);
        }
    }

    fn remove_folder_if_empty(&self, file: &str) {
        let _ = fs::remove_dir(self.workspace.path(file).parent().unwrap());
    }

    fn edit_main(&mut self) {
        let project = self.project();
        self.edit_main_of(project);
    }

    /// It mostly keeps the first line, which is all that some consumers use.
    pub fn edit_main_of(&mut self, project: usize) {
        let path = format!("{}/src/main.txt", PROJECTS[project]);
        let mut head = self.workspace.read(&path).lines().next().unwrap().to_owned();
        if self.random.chance(30) {
            head = self.instruction(project);
        }
        let content = format!("{head}\n{}", self.instructions(project, 3));
        self.edit(path, &content);
    }

    fn edit_source(&mut self) {
        let project = self.project();
        let path = self.source(project);
        let content = self.instructions(project, 2);
        self.edit(path, &content);
    }

    fn edit_shared_file(&mut self) {
        let path = self.shared_file();
        self.save_shared_file(&path);
    }

    pub fn save_shared_file(&mut self, path: &str) {
        let content = self.instructions(PROJECTS.len() - 1, 2);
        // In one step, since a script may be reading it.
        self.trace.push(format!("save {path}: {content:?}"));
        self.last_edit = Some((path.to_owned(), Some(self.workspace.read(path))));
        self.workspace.save(path, &content);
    }

    fn edit_ignored_file(&mut self) {
        let project = self.project();
        let content = self.instructions(project, 1);
        self.edit(format!("{}/{IGNORED_FILE}", PROJECTS[project]), &content);
    }

    /// Every script that reads the file fails, until `undo_edit`.
    pub fn break_file(&mut self) {
        let project = self.project();
        let path = match self.random.range(0..3) {
            0 => self.shared_file(),
            1 => self.source(project),
            _ => format!("{}/src/main.txt", PROJECTS[project]),
        };
        let content = self.instructions(project, 2) + "fail\n";
        self.edit(path, &content);
    }

    pub fn undo_edit(&mut self) {
        match self.last_edit.take() {
            Some((path, Some(before))) => self.write(&path, &before),
            Some((path, None)) => self.remove(&path),
            None => {}
        }
    }

    fn remove_source(&mut self) {
        let project = PROJECTS[self.project()];
        let path = self
            .random
            .pick(&[
                SOURCES[0],
                SOURCES[1],
                SOURCES[2],
                "src/link",
                IGNORED_LINK,
                IGNORED_FILE,
            ])
            .to_owned();
        self.remove(&format!("{project}/{path}"));
    }

    fn rename_source(&mut self) {
        let [from, to] = [(); 2].map(|()| {
            let project = self.project();
            self.source(project)
        });
        if self.workspace.exists(&from) {
            self.trace.push(format!("rename {from} to {to}"));
            let to = self.workspace.path(to);
            fs::create_dir_all(to.parent().unwrap()).unwrap();
            fs::rename(self.workspace.path(&from), to).unwrap();
            self.remove_folder_if_empty(&from);
        }
    }

    fn change_mode(&mut self) {
        let project = self.project();
        let name = if self.random.chance(25) {
            self.shared_file()
        } else {
            self.source(project)
        };
        let path = self.workspace.path(&name);
        if path.exists() {
            let mode = if is_executable(&path) { 0o644 } else { 0o755 };
            self.trace.push(format!("chmod {mode:o} {name}"));
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
    }

    /// Rush hashes what a link in git leads to, so such a link always leads to a file.
    fn relink(&mut self) {
        let project = self.project();
        let name = PROJECTS[project];
        let other = self.random.pick(&PROJECTS[..=project]);
        let shared = self.random.pick(&["one", "two", "link"]);
        let (link, target) = match self.random.range(0..8) {
            0 => ("shared/link".to_owned(), self.random.pick(&SHARED_FILES).to_string()),
            1 => (format!("{name}/src/link"), format!("../../shared/{shared}")),
            2 => (format!("{name}/src/link"), format!("../../{other}/src/main.txt")),
            3 => (format!("{name}/{IGNORED_LINK}"), format!("../shared/{shared}")),
            4 | 5 if *other != name => {
                let path = self.random.pick(&[IGNORED_LINK, "dist/head", "dist/extra", "dist"]);
                (format!("{name}/{IGNORED_LINK}"), format!("../{other}/{path}"))
            }
            _ => {
                let path = self.random.pick(&["one", "two", "dir", "dir/three", "link"]);
                (format!("{name}/{IGNORED_LINK}"), format!("../{other}/src/{path}"))
            }
        };
        self.trace.push(format!("link {link} to {target}"));
        self.workspace.link(&link, target);
    }

    fn switch_incremental(&mut self) {
        let path = format!("{}/src/incremental", PROJECTS[self.project()]);
        if self.workspace.exists(&path) {
            self.remove(&path);
        } else {
            self.write(&path, "");
        }
    }

    fn damage_outputs(&mut self) {
        let project = self.project();
        let folder = format!("{}/dist", PROJECTS[project]);
        let output = format!("{folder}/{}", self.random.pick(&OUTPUTS));
        if !self.workspace.exists(&output) {
            return;
        }
        match self.random.range(0..3) {
            0 => {
                self.trace.push(format!("move {folder} away"));
                fs::rename(self.workspace.path(&folder), self.workspace.path("../away")).unwrap();
                self.workspace.remove("../away");
            }
            1 => self.remove(&output),
            _ => self.write(&output, "junk\n"),
        }
        self.remove(&format!("{folder}/state"));
        self.last_runs[project].is_intact = false;
        self.last_runs[project].has_state = false;
    }

    fn build_with_rushx_and_undo(&mut self) {
        let project = self.project();
        let name = PROJECTS[project];
        self.edit_main_of(project);
        self.trace.push(format!("rushx build in {name}"));
        self.workspace.run(&format!("-C {name} rushx build")).success();
        self.undo_edit();

        let last_run = &mut self.last_runs[project];
        last_run.is_intact = false;
        last_run.has_state = self.workspace.exists(format!("{name}/dist/state"));
        last_run.is_partial |= last_run.has_state;
    }

    fn stop_daemon(&mut self) {
        self.trace.push("daemon stop");
        self.workspace.run("daemon stop");
    }

    fn commit(&mut self) {
        self.trace.push("commit");
        self.workspace.commit();
    }
}
