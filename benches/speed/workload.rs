//! Creates the workload: ten layers of projects, each with three dependencies in the layer below and 20 source files.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::time::SystemTime;

use serde_json::json;

use crate::support::{Builder, Random, Workspace};

pub const SCRIPT: &str = "mkdir -p lib && cat src/*/* > lib/out";
pub const LAYERS: usize = 10;

pub const GIT_IGNORE: &str = "common/temp/\n.rush/\nrush-logs/\nlib/\nnode_modules\n.turbo/\n.nx/\n.ninja_*\n";

pub struct Workload {
    pub workspace: Workspace,
    /// For each project. The bottom layer comes first.
    pub dependencies: Vec<Vec<usize>>,
    edit_count: Cell<usize>,
}

pub fn name(project: usize) -> String {
    format!("p{project:05}")
}

pub fn sources(project: usize) -> impl Iterator<Item = String> {
    (0..20).map(move |file| format!("{}/src/folder{}/file{file:02}.js", name(project), file / 5))
}

impl Workload {
    /// Committed to git, and not yet built.
    pub fn new(size: usize, configure: impl FnOnce(Builder) -> Builder) -> Self {
        let workload = Self::uncommitted(size, configure);
        workload.commit();
        workload
    }

    pub fn uncommitted(size: usize, configure: impl FnOnce(Builder) -> Builder) -> Self {
        let dependencies = graph(size);
        let mut edges = Vec::new();
        for (project, below) in dependencies.iter().enumerate() {
            let names_below: Vec<_> = below.iter().copied().map(name).collect();
            edges.push(format!("{} -> {}", name(project), names_below.join(" ")));
        }

        let builder = Workspace::builder(&edges.join(",")).scripts("build", SCRIPT);
        let workspace = configure(builder).file(".gitignore", GIT_IGNORE).without_git().create();
        let settings = json!({ "operationSettings": [{ "operationName": "build", "outputFolderNames": ["lib"] }] });
        for project in 0..size {
            workspace.remove(format!("{}/src/main.txt", name(project)));
            workspace.write(
                format!("{}/config/rush-project.json", name(project)),
                settings.to_string(),
            );
            for path in sources(project) {
                workspace.write(&path, format!("export const path = \"{path}\";\n").repeat(10));
            }
        }
        Self {
            workspace,
            dependencies,
            edit_count: Cell::new(0),
        }
    }

    pub fn commit(&self) {
        self.git("init --quiet");
        // The threshold sends the blobs to one pack, as after a clone, instead of a file for each.
        self.git("-c core.bigFileThreshold=1 add --all");
        self.git("commit --quiet --message workload");
    }

    /// Removes all that a build has left.
    pub fn clean(&self) {
        self.git("clean -qfdx -e last-link.flag -e shrinkwrap-deps.json -e node_modules");
        let _ = std::fs::remove_dir_all(self.workspace.path(".git/rushd-cache"));
    }

    /// Without the fixture's deadline, which the largest size can outlast.
    fn git(&self, arguments: &str) {
        let output = self
            .workspace
            .command("git")
            .args(arguments.split(' '))
            .output()
            .unwrap();
        assert!(output.status.success(), "git {arguments}: {output:?}");
    }

    pub fn size(&self) -> usize {
        self.dependencies.len()
    }

    /// Each project's name, with those of its dependencies.
    pub fn graph(&self) -> Vec<(String, Vec<String>)> {
        let names = |projects: &[usize]| projects.iter().copied().map(name).collect();
        let projects = self.dependencies.iter().enumerate();
        projects.map(|(project, below)| (name(project), names(below))).collect()
    }

    pub fn layer(&self, layer: usize) -> Range<usize> {
        let width = self.size() / LAYERS;
        layer * width..(layer + 1) * width
    }

    /// Gives one source file a content that no cache has seen.
    pub fn edit(&self, project: usize) {
        let count = self.edit_count.get();
        self.edit_count.set(count + 1);
        self.workspace.write(
            sources(project).next().unwrap(),
            format!("export const edit = {count};\n"),
        );
    }

    /// Runs `work`, and tells which projects' outputs it wrote. Each of those must be right.
    pub fn outputs_written_by<T>(&self, work: impl FnOnce() -> T) -> (BTreeSet<usize>, T) {
        let written_at = |project| -> Option<SystemTime> {
            fs::metadata(self.workspace.path(output(project))).ok()?.modified().ok()
        };
        let before: Vec<_> = (0..self.size()).map(written_at).collect();
        let result = work();
        let written: BTreeSet<_> = (0..self.size())
            .filter(|&project| written_at(project) != before[project])
            .collect();
        for &project in &written {
            let expected: String = sources(project).map(|path| self.workspace.read(path)).collect();
            assert!(
                self.workspace.read(output(project)) == expected,
                "{} is wrong",
                output(project)
            );
        }
        (written, result)
    }
}

pub fn output(project: usize) -> String {
    format!("{}/lib/out", name(project))
}

fn graph(size: usize) -> Vec<Vec<usize>> {
    let width = size / LAYERS;
    let mut random = Random::new(1);
    let mut dependencies = Vec::new();
    for project in 0..size {
        let layer_start = project - project % width;
        let mut below = BTreeSet::new();
        while layer_start > 0 && below.len() < 3 {
            below.insert(random.range(layer_start - width..layer_start));
        }
        dependencies.push(Vec::from_iter(below));
    }
    dependencies
}
