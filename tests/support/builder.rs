//! Creates a workspace that native Rush accepts with no install.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::tools::default_rush_version;
use super::workspace::Workspace;

const GIT_IGNORE: &str = "common/temp/\n.rush/\nrush-logs/\nnode_modules/\ndist*/\n";

/// Each project lives in the folder of its unscoped name and has the source `src/main.txt`. Its `build` script is a
/// step labelled with the project's name, which joins its sources and its dependencies' outputs into `dist/out`.
/// git ignores every folder whose name starts with `dist`.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    projects: Vec<Project>,
    rush_json: Value,
    files: Vec<(String, String)>,
    declares_outputs: bool,
    has_git: bool,
    stores_learned_outputs: bool,
    root: &'static str,
}

#[derive(Clone)]
struct Project {
    name: String,
    dependencies: Vec<String>,
    /// Its entry in rush.json.
    entry: Value,
    package_json: Value,
}

/// How a build reuses the results of earlier ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    SkipFiles,
    BuildCache,
}

impl Workspace {
    /// The default workspace for a graph; see [`Self::builder`].
    pub fn new(graph: &str) -> Self {
        Self::builder(graph).create()
    }

    /// `graph` is a list of chains in which each name depends on every name of the next link:
    /// `"app -> ui api -> lib, docs"`.
    pub fn builder(graph: &str) -> Builder {
        let mut builder = Builder {
            projects: Vec::new(),
            rush_json: json!({
                "rushVersion": default_rush_version(),
                "pnpmVersion": "9.15.9",
                "suppressNodeLtsWarning": true,
            }),
            files: Vec::new(),
            declares_outputs: false,
            has_git: true,
            stores_learned_outputs: false,
            root: "repo",
        };
        let mut edges = BTreeMap::<&str, Vec<String>>::new();
        for chain in graph.split(',') {
            let mut below = "";
            for link in chain.rsplit("->") {
                for name in link.split_whitespace() {
                    edges
                        .entry(name)
                        .or_default()
                        .extend(below.split_whitespace().map(str::to_owned));
                }
                below = link;
            }
        }
        builder.projects = edges
            .into_iter()
            .map(|(name, dependencies)| Project::new(name, dependencies))
            .collect();
        builder
    }
}

impl Builder {
    pub fn script(self, project: &str, name: &str, script: &str) -> Self {
        self.package_json(project, |package| package["scripts"][name] = script.into())
    }

    pub fn without_script(self, project: &str, name: &str) -> Self {
        self.package_json(project, |package| {
            package["scripts"].as_object_mut().unwrap().remove(name);
        })
    }

    /// Gives every project the script, with the project's name in place of `{project}`.
    pub fn scripts(mut self, name: &str, script: &str) -> Self {
        for project in &mut self.projects {
            project.package_json["scripts"][name] = script.replace("{project}", &project.name).into();
        }
        self
    }

    /// Gives every project `_phase:<phase>`: a step labelled `<project>:<phase>` that writes `dist-<phase>/out`.
    /// The phase `build` reads its dependencies' `dist-build`, and any other phase its own project's.
    pub fn phase_scripts(mut self, phase: &str) -> Self {
        for project in &mut self.projects {
            let label = format!("{}:{phase}", project.name);
            let script = match phase {
                "build" => project.compile(&label, "dist-build"),
                _ => format!("compile {label} dist-{phase} dist-build --"),
            };
            project.package_json["scripts"][format!("_phase:{phase}")] = script.into();
        }
        self
    }

    /// Makes `build` a phased command, and adds `test`, whose phase follows the same project's `build` phase.
    pub fn phased(self) -> Self {
        let command = |name: &str, phases: &[&str]| {
            json!({ "commandKind": "phased", "name": name, "summary": name, "phases": phases,
                    "enableParallelism": true, "incremental": true })
        };
        self.phase_scripts("build").phase_scripts("test").command_line(json!({
            "commands": [command("build", &["_phase:build"]), command("test", &["_phase:build", "_phase:test"])],
            "phases": [
                { "name": "_phase:build", "dependencies": { "upstream": ["_phase:build"] } },
                { "name": "_phase:test", "dependencies": { "self": ["_phase:build"] } },
            ],
        }))
    }

    /// Makes `build` a phased command that can watch, with a short debounce, and turns IPC scripts on.
    pub fn watching_with_ipc(self) -> Self {
        let command = json!({
            "commandKind": "phased", "name": "build", "summary": "build", "phases": ["_phase:build"],
            "enableParallelism": true, "incremental": true,
            "watchOptions": { "alwaysWatch": false, "watchPhases": ["_phase:build"], "debounceMs": 20 },
        });
        let phase = json!({ "name": "_phase:build", "dependencies": { "upstream": ["_phase:build"] } });
        self.phase_scripts("build")
            .command_line(json!({ "commands": [command], "phases": [phase] }))
            .json(
                "common/config/rush/experiments.json",
                json!({ "useIPCScriptsInWatchMode": true }),
            )
    }

    pub fn package_json(mut self, project: &str, change: impl FnOnce(&mut Value)) -> Self {
        change(&mut self.project(project).package_json);
        self
    }

    /// Sets a key, such as `tags`, of the project's entry in rush.json.
    pub fn project_entry(mut self, project: &str, key: &str, value: Value) -> Self {
        self.project(project).entry[key] = value;
        self
    }

    /// Sets a top-level key, such as `eventHooks`, of rush.json.
    pub fn rush_json(mut self, key: &str, value: Value) -> Self {
        self.rush_json[key] = value;
        self
    }

    pub fn rush_version(self, version: &str) -> Self {
        self.rush_json("rushVersion", version.into())
    }

    pub fn command_line(self, content: Value) -> Self {
        self.json("common/config/rush/command-line.json", content)
    }

    pub fn rush_project(self, project: &str, content: Value) -> Self {
        self.json(&format!("{}/config/rush-project.json", folder(project)), content)
    }

    /// Declares the output folders of the default bulk and phase scripts in every project's rush-project.json.
    pub fn declare_outputs(mut self) -> Self {
        self.declares_outputs = true;
        self
    }

    /// Declares the outputs, and turns the local build cache on or off.
    pub fn cache(self, enabled: bool) -> Self {
        let content = json!({ "buildCacheEnabled": enabled, "cacheProvider": "local-only" });
        self.declare_outputs()
            .json("common/config/rush/build-cache.json", content)
    }

    /// Even the quickest script gets an entry of learned outputs. Otherwise none does.
    pub fn store_learned_outputs(mut self) -> Self {
        self.stores_learned_outputs = true;
        self
    }

    /// Adds a file, or replaces one that the builder makes.
    pub fn file(mut self, path: &str, content: &str) -> Self {
        self.files.push((path.to_owned(), content.to_owned()));
        self
    }

    pub fn json(self, path: &str, content: Value) -> Self {
        self.file(path, &format!("{content:#}\n"))
    }

    pub fn without_git(mut self) -> Self {
        self.has_git = false;
        self
    }

    /// Puts rush.json in the folder `sub` of the git repository.
    pub fn below_git_root(mut self) -> Self {
        self.root = "repo/sub";
        self
    }

    /// Writes the files and commits them on the branch `main`.
    pub fn create(mut self) -> Workspace {
        let mut workspace = Workspace::empty(self.root, self.rush_json["rushVersion"].as_str().unwrap());
        workspace.stores_learned_outputs = self.stores_learned_outputs;
        self.rush_json["projects"] = self.projects.iter().map(|project| project.entry.clone()).collect();
        workspace.write("rush.json", format!("{:#}\n", self.rush_json));
        workspace.write(".gitignore", GIT_IGNORE);
        workspace.write("common/config/rush/pnpm-config.json", "{ \"useWorkspaces\": true }\n");
        workspace.write("common/temp/last-link.flag", "{}\n");
        for project in &self.projects {
            project.write(&workspace);
            if self.declares_outputs {
                project.declare_outputs(&workspace);
            }
        }
        for (path, content) in &self.files {
            workspace.write(path, content);
        }
        if self.has_git {
            workspace.git(&format!("init --quiet --template= {}/repo", workspace.base().display()));
            workspace.commit();
        }
        workspace
    }

    #[track_caller]
    fn project(&mut self, name: &str) -> &mut Project {
        self.projects
            .iter_mut()
            .find(|project| project.name == name)
            .expect("a project of the graph")
    }
}

impl Project {
    fn new(name: &str, dependencies: Vec<String>) -> Self {
        let ranges: Value = dependencies.iter().map(|name| (name, "workspace:*")).collect();
        let mut project = Self {
            name: name.to_owned(),
            dependencies,
            entry: json!({ "packageName": name, "projectFolder": folder(name) }),
            package_json: json!({ "name": name, "version": "1.0.0", "dependencies": ranges }),
        };
        project.package_json["scripts"]["build"] = project.compile(name, "dist").into();
        project
    }

    fn compile(&self, label: &str, output: &str) -> String {
        let inputs: String = self
            .dependencies
            .iter()
            .map(|name| format!(" ../{}/{output}", folder(name)))
            .collect();
        format!("compile {label} {output}{inputs} --")
    }

    fn write(&self, workspace: &Workspace) {
        let folder = self.entry["projectFolder"].as_str().unwrap();
        workspace.write(format!("{folder}/package.json"), format!("{:#}\n", self.package_json));
        workspace.write(format!("{folder}/src/main.txt"), format!("{}\n", self.name));
        workspace.write(format!("{folder}/.rush/temp/shrinkwrap-deps.json"), "{}\n");
    }

    fn declare_outputs(&self, workspace: &Workspace) {
        let folder = self.entry["projectFolder"].as_str().unwrap();
        let scripts = self.package_json["scripts"].as_object().unwrap();
        let phases = scripts
            .keys()
            .filter_map(|name| Some((name.as_str(), format!("dist-{}", name.strip_prefix("_phase:")?))));
        let settings = std::iter::once(("build", "dist".to_owned()))
            .chain(phases)
            .map(|(name, output)| json!({ "operationName": name, "outputFolderNames": [output] }));
        let content = json!({ "operationSettings": settings.collect::<Value>() });
        workspace.write(format!("{folder}/config/rush-project.json"), format!("{content:#}\n"));
    }
}

fn folder(project: &str) -> &str {
    project.rsplit('/').next().unwrap()
}
