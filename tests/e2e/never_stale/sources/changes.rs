//! Changes sources, outputs, records and git's state between two checks.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};

use super::World;
use super::reference::{self, PROJECTS, SOURCES};
use crate::support::Launch;

/// Whether these are inputs depends on the ignore rules and the index.
const MAYBE_INPUTS: [&str; 3] = ["src/notes.log", "src/x/keep.log", "extra/new é.md"];
const IGNORE_RULES: [&str; 4] = ["", "*.log\n", "*.log\n!keep.log\n", "extra/\nnotes.log\n"];
const FOLDERS: [&str; 3] = ["src/x", "src/y", "extra"];

/// Some of them fail at times, as they do for people.
const GIT_COMMANDS: [&str; 10] = [
    "add --all",
    "add --all; commit --message change",
    "add --all; commit --message change; branch --force other",
    "reset",
    "reset --hard",
    "reset --hard HEAD~1",
    "checkout other -- .",
    "stash clear; stash --include-untracked; stash pop",
    "rm -r --cached --force a/src c/extra --ignore-unmatch",
    "clean -d --force",
];

/// The first changes no mode, but still gives every file a new change time.
const MODES: [&str; 5] = ["u+w", "g+w", "go-w", "u+x", "go-rx"];

/// A build would remove these if git did not track them. The first is no input.
const PLANTED_FILES: [&str; 4] = [
    "dist/kept.note",
    "dist/deep/kept.note",
    "dist/kept.txt",
    "package-deps.json",
];

type Change = fn(&mut World);

/// Each with its weight.
const CHANGES: [(usize, Change); 28] = [
    (40, World::edit),
    (20, World::undo_edit),
    (12, World::delete),
    (12, World::rename),
    (8, World::change_ignore_rules),
    (8, World::change_package),
    (2, World::install),
    (10, World::run_git),
    (10, World::damage_outputs),
    (14, World::build_part),
    (6, World::fail_a_script),
    (10, World::edit_during_build),
    (6, World::damage_during_build),
    (10, World::build_natively),
    (2, World::stop_daemon),
    (1, World::kill_daemon_during_build),
    (2, World::wipe_temp_folder),
    (1, World::overflow_events),
    (5, World::copy_projects_away),
    (8, World::copy_project_back),
    (2, World::copy_checkout_away),
    (2, World::copy_checkout_back),
    (2, World::build_in_a_copy),
    (8, World::change_modes),
    (4, World::change_owners),
    (8, World::edit_and_undo_during_build),
    (6, World::plant_tracked_file),
    (8, World::copy_project_around_a_build),
];

impl World {
    pub fn change(&mut self) {
        let &(_, change) = self.random.pick_weighted(&CHANGES, |&(weight, _)| weight);
        change(self);
    }

    pub fn project(&mut self) -> &'static str {
        PROJECTS[self.random.range(0..PROJECTS.len())]
    }

    fn path_among(&mut self, names: &[&str]) -> String {
        format!("{}/{}", self.project(), self.random.pick(names))
    }

    fn any_file(&mut self) -> String {
        if self.random.chance(70) {
            self.path_among(&SOURCES)
        } else {
            self.path_among(&MAYBE_INPUTS)
        }
    }

    /// There are few contents, so that earlier states and their cache entries come back.
    pub fn content(&mut self) -> String {
        format!("{}\n", self.random.range(0..3))
    }

    fn prepare_undo(&mut self, path: &str) {
        self.last_edit = Some((path.to_owned(), fs::read_to_string(self.workspace.path(path)).ok()));
    }

    pub fn write(&mut self, path: &str, content: &str) {
        self.trace.push(format!("write {content:?} to {path}"));
        self.prepare_undo(path);
        if self.workspace.exists(path) && self.random.chance(30) {
            self.workspace.write(format!("{path}~"), content);
            fs::rename(self.workspace.path(format!("{path}~")), self.workspace.path(path)).unwrap();
        } else {
            self.workspace.write(path, content);
        }
    }

    fn remove(&mut self, path: &str) {
        if self.workspace.exists(path) {
            self.trace.push(format!("remove {path}"));
            self.workspace.remove(path);
        }
    }

    fn edit(&mut self) {
        let path = self.any_file();
        let content = self.content();
        self.write(&path, &content);
    }

    fn undo_edit(&mut self) {
        match self.last_edit.take() {
            Some((path, Some(content))) => self.write(&path, &content),
            Some((path, None)) => self.remove(&path),
            None => {}
        }
    }

    /// Keeps the file's size and modification time, and returns its path.
    pub fn edit_keeping_times(&mut self) -> Option<String> {
        let path = self.path_among(&SOURCES);
        let mut file = File::options().write(true).open(self.workspace.path(&path)).ok()?;
        let metadata = file.metadata().unwrap();
        // After a `cp -a` or a `chmod`, git itself may miss such an edit within the same second.
        if metadata.mtime() != metadata.ctime() {
            return None;
        }
        let modified = metadata.modified().unwrap();
        self.trace.push(format!("edit {path}, keeping its times"));
        file.write_all(self.content().as_bytes()).unwrap();
        file.set_modified(modified).unwrap();
        Some(path)
    }

    fn delete(&mut self) {
        let path = if self.random.chance(70) {
            self.any_file()
        } else {
            self.path_among(&["src", "src/x", "extra"])
        };
        self.remove(&path);
    }

    fn rename(&mut self) {
        let names: &[&str] = if self.random.chance(50) { &SOURCES } else { &FOLDERS };
        let from = self.path_among(names);
        let to = self.path_among(names);
        if fs::rename(self.workspace.path(&from), self.workspace.path(&to)).is_ok() {
            self.trace.push(format!("rename {from} to {to}"));
            // As after an edit that keeps the times, git needs the file's two times to agree.
            let _ = File::open(self.workspace.path(&to))
                .unwrap()
                .set_modified(std::time::SystemTime::now());
        }
    }

    fn change_ignore_rules(&mut self) {
        let in_project = self.path_among(&[".gitignore", "src/.gitignore"]);
        let path = if self.random.chance(80) {
            &in_project
        } else {
            ".git/info/exclude"
        };
        let rules = *self.random.pick(&IGNORE_RULES);
        self.write(path, rules);
    }

    fn change_package(&mut self) {
        let index = self.random.range(0..PROJECTS.len());
        let dependencies = self.random.some_of(&PROJECTS[..index], 60);
        let package = reference::package_json(PROJECTS[index], self.random.range(0..2), &dependencies);
        self.write(&format!("{}/package.json", PROJECTS[index]), &package);
    }

    fn install(&mut self) {
        let path = self.path_among(&[".rush/temp/shrinkwrap-deps.json"]);
        let content = self.content();
        self.write(&path, &content);
    }

    fn run_git(&mut self) {
        for arguments in self.random.pick(&GIT_COMMANDS).split(';') {
            let output = self.workspace.command("git").args(arguments.split_whitespace()).run();
            self.trace.push(format!("git {arguments}: {}", output.status));
        }
    }

    pub fn begin_damaging_outputs(&mut self) -> bool {
        if self.since_check.has_bypassed_records {
            return false;
        }
        self.since_check.has_damaged_outputs = true;
        true
    }

    fn begin_bypassing_records(&mut self) -> bool {
        if self.since_check.has_damaged_outputs {
            return false;
        }
        self.since_check.has_bypassed_records = true;
        true
    }

    fn damage_outputs(&mut self) {
        if !self.begin_damaging_outputs() {
            return;
        }
        let path = self.path_among(&["dist", "dist/out"]);
        if path.ends_with("out") && self.random.chance(60) {
            self.trace.push(format!("damage {path}"));
            self.workspace.write(path, "damaged\n");
        } else {
            self.remove(&path);
        }
    }

    fn change_modes(&mut self) {
        // New modes must not hide a change of content.
        if self.random.chance(50) {
            self.damage_outputs();
        }
        let mode = *self.random.pick(&MODES);
        let path = if self.random.chance(60) { "." } else { self.project() };
        self.run_shell(&format!("chmod -R {mode} {path}"));
    }

    /// Only root can give files away. The checkout's own folder stays ours, or git would refuse to work in it.
    fn change_owners(&mut self) {
        if self.random.chance(50) {
            self.damage_outputs();
        }
        let other_user = *self.random.pick(&[0, 12345]);
        let owner = if geteuid().is_root() {
            other_user
        } else {
            geteuid().as_raw()
        };
        let paths = if self.random.chance(60) { "*" } else { self.project() };
        self.run_shell(&format!("chown -R {owner} {paths}"));
    }

    /// The builds in between may fail, as Rush's would, but must leave the file as it is.
    fn plant_tracked_file(&mut self) {
        if !self.begin_damaging_outputs() {
            return;
        }
        let path = self.path_among(&PLANTED_FILES);
        self.workspace.write(&path, "staged\n");
        self.run_shell(&format!("git add --force {path}"));
        for round in 0..self.random.range(1..3) {
            if self.random.chance(70) {
                self.run_shell(&format!("echo edit {round} >>{path}"));
            }
            if self.random.chance(30) {
                self.edit();
            }
            if self.random.chance(70) {
                self.build("build");
            } else {
                self.build_part();
            }
        }
        self.run_shell(&format!("git rm --force {path}"));
    }

    pub fn build(&mut self, arguments: &str) {
        self.since_check.has_built = true;
        let output = self.run_client(&format!("--no-fail-early --explain {arguments}"));
        let lines = output.stdout.lines().chain(output.stderr.lines());
        let reasons: Vec<_> = lines
            .filter(|line| line.contains("because") || line.starts_with("rushd:"))
            .collect();
        self.trace.push(format!("{arguments}: {} {reasons:?}", output.status));
    }

    fn build_part(&mut self) {
        let project = self.project();
        let selections = [
            "build --only",
            "build --only",
            "build --to",
            "rebuild --only",
            "build -c --impacted-by",
        ];
        let arguments = if self.random.chance(20) {
            "build --changed-projects-only".to_owned()
        } else {
            format!("{} {project}", self.random.pick(&selections))
        };
        self.build(&arguments);
    }

    /// The project's script runs `hook` just before or just after it reads its inputs.
    fn build_with_hook(&mut self, project: &str, hook: &str, arguments: &str) {
        let moment = *self.random.pick(&["before", "after"]);
        self.build_with_hooks(project, &[(moment, hook)], arguments);
    }

    fn build_with_hooks(&mut self, project: &str, hooks: &[(&str, &str)], arguments: &str) {
        for (moment, hook) in hooks {
            self.trace.push(format!("hook {moment}-{project}: {hook}"));
            self.workspace.write(format!("../{moment}-{project}"), hook);
        }
        let command = if self.random.chance(30) { "rebuild" } else { "build" };
        self.build(&format!("{command} {arguments}"));
        for (moment, _) in hooks {
            self.workspace.remove(format!("../{moment}-{project}"));
        }
    }

    fn fail_a_script(&mut self) {
        let project = self.project();
        self.build_with_hook(project, "echo partial >dist/out; exit 1", "");
    }

    fn edit_during_build(&mut self) {
        let project = self.project();
        let path = self.path_among(&SOURCES[..2]);
        let content = self.content();
        self.prepare_undo(&path);
        self.edited_by_hook = Some(path.clone());
        self.build_with_hook(project, &format!("echo {} >../{path}", content.trim()), "");
    }

    /// The script reads another content than the one that its source has before and after the run.
    fn edit_and_undo_during_build(&mut self) {
        let project = self.project();
        let source = *self.random.pick(&SOURCES[..2]);
        let path = format!("{project}/{source}");
        // An edit makes it likely that the script runs.
        let content = self.content();
        self.write(&path, &content);
        let (edit, undo) = match self.random.range(0..5) {
            0 => (
                format!("echo other >{source}"),
                format!("echo {} >{source}", content.trim()),
            ),
            1 => (
                format!("sed -i s/^/other/ {source}"),
                format!("sed -i s/^other// {source}"),
            ),
            2 => (format!("mv {source} ../../aside"), format!("mv ../../aside {source}")),
            _ => {
                self.run_shell(&format!(
                    "echo 3 >{path} && git add --all && git commit --allow-empty --message change"
                ));
                // Only git may add a file and remove it again. Otherwise that cannot be told from a script's own work.
                if self.random.chance(50) {
                    self.remove(&path);
                } else {
                    self.workspace.write(&path, &content);
                }
                ("git stash --quiet".to_owned(), "git stash pop --quiet".to_owned())
            }
        };
        self.build_with_hooks(project, &[("before", &edit), ("after", &undo)], "");
    }

    fn damage_during_build(&mut self) {
        let project = self.project();
        let dependencies = reference::dependencies(&self.workspace, project);
        if !dependencies.is_empty() && self.begin_damaging_outputs() {
            let hook = format!(
                "echo damaged >../{}/dist/out",
                PROJECTS[*self.random.pick(&dependencies)]
            );
            let arguments = if self.random.chance(25) {
                format!("--only {project}")
            } else {
                String::new()
            };
            self.build_with_hook(project, &hook, &arguments);
        }
    }

    fn kill_daemon_during_build(&mut self) {
        let project = self.project();
        self.build_with_hook(
            project,
            "echo partial >dist/out; kill -9 $PPID; exit 1",
            "--parallelism 1",
        );
    }

    fn build_natively(&mut self) {
        if self.begin_bypassing_records() {
            let only = if self.random.chance(50) {
                Some(self.project())
            } else {
                None
            };
            self.trace.push(format!("native build of {only:?}"));
            reference::build_natively(&self.workspace, self.reuse, only);
        }
    }

    pub fn stop_daemon(&mut self) {
        self.trace.push("daemon stop");
        self.workspace.run("daemon stop");
    }

    fn wipe_temp_folder(&mut self) {
        if self.begin_bypassing_records() {
            if self.random.chance(50) {
                self.stop_daemon();
            }
            self.remove("common/temp");
            self.workspace.write("common/temp/last-link.flag", "{}\n");
        }
    }

    /// The edits after the burst reach no queue.
    fn overflow_events(&mut self) {
        let Some(pid) = self.workspace.status()["pid"].as_i64() else {
            return;
        };
        self.trace.push("overflow");
        let daemon = Pid::from_raw(pid as i32);
        kill(daemon, Signal::SIGSTOP).unwrap();
        self.workspace.overflow_event_queue();
        self.edit();
        self.change_package();
        self.damage_outputs();
        kill(daemon, Signal::SIGCONT).unwrap();
    }
}
