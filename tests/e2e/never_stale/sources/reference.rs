//! Works out, without the daemon, what git, a clean build and native Rush make of the checkout.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::time::SystemTime;

use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use crate::support::{Reuse, Workspace};

/// A project depends only on earlier ones.
pub const PROJECTS: [&str; 4] = ["a", "b", "c", "d"];

/// The files that the script reads. No ignore rule matches them.
pub const SOURCES: [&str; 4] = ["src/main.txt", "src/more.txt", "src/x/deep.txt", "src/y/deep.txt"];

/// Takes a flavour and the dependencies. It uses shell built-ins, so that a step is cheap.
pub const SCRIPT: &str = r#"
hook() { [ ! -f "../../$1-${PWD##*/}" ] || . "../../$1-${PWD##*/}"; }
add() { if [ -f "$1" ]; then read -r line <"$1"; text="$text $1=($line)"; fi; }
[ -d dist ] || mkdir dist
hook before
text=$1
shift
for source in src/main.txt src/more.txt src/x/deep.txt src/y/deep.txt; do add $source; done
for dependency; do add ../$dependency/dist/out; done
hook after
echo "$text" >dist/out
"#;

/// No file that stays until a check matches the ignored glob.
pub fn rush_project_json() -> Value {
    json!({
        "incrementalBuildIgnoredGlobs": ["*.note"],
        "operationSettings": [{ "operationName": "build", "outputFolderNames": ["dist"] }],
    })
}

pub fn package_json(name: &str, flavour: usize, dependencies: &[&str]) -> String {
    let ranges: BTreeMap<_, _> = dependencies.iter().map(|name| (name, "workspace:*")).collect();
    let script = format!("set -- {flavour} {} ; . ../compile.sh", dependencies.join(" "));
    json!({ "name": name, "version": "1.0.0", "dependencies": ranges, "scripts": { "build": script } }).to_string()
}

fn script(workspace: &Workspace, name: &str) -> String {
    let package: Value = serde_json::from_str(&workspace.read(format!("{name}/package.json"))).unwrap();
    package["scripts"]["build"].as_str().unwrap().to_owned()
}

/// Indexes into [`PROJECTS`].
pub fn dependencies(workspace: &Workspace, name: &str) -> Vec<usize> {
    script(workspace, name)
        .split(' ')
        .filter_map(|word| PROJECTS.iter().position(|&name| name == word))
        .collect()
}

/// What the script writes, given the outputs of the projects.
fn compile(workspace: &Workspace, name: &str, output_of: impl Fn(usize) -> Option<String>) -> String {
    let read = |source: &str| fs::read_to_string(workspace.path(name).join(source)).ok();
    let sources = SOURCES.into_iter().map(|source| (source.to_owned(), read(source)));
    let output = |index: usize| (format!("../{}/dist/out", PROJECTS[index]), output_of(index));
    let files = sources.chain(dependencies(workspace, name).into_iter().map(output));
    let text: String = files
        .filter_map(|(path, line)| Some(format!(" {path}=({})", line?.trim_end())))
        .collect();
    format!("{}{text}\n", script(workspace, name).split(' ').nth(2).unwrap())
}

pub fn clean_outputs(workspace: &Workspace) -> Vec<String> {
    let mut outputs: Vec<String> = Vec::new();
    for name in PROJECTS {
        outputs.push(compile(workspace, name, |index| Some(outputs[index].clone())));
    }
    outputs
}

pub struct Project {
    pub name: &'static str,
    /// The script as Rush records it.
    arguments: String,
    dependencies: Vec<usize>,
    /// Blob ids by path.
    files: BTreeMap<String, String>,
}

impl Project {
    pub fn read_all(workspace: &Workspace) -> [Self; 4] {
        let listed = workspace.git("ls-files -z --cached --others --exclude-standard");
        let with_id = |path: &str| {
            let content = fs::read_to_string(workspace.path(path)).ok()?;
            Some((path.to_owned(), sha1(format!("blob {}\0{content}", content.len()))))
        };
        PROJECTS.map(|name| {
            let installed = format!("{name}/.rush/temp/shrinkwrap-deps.json");
            let own = listed.split('\0').filter(|path| path.split('/').next() == Some(name));
            let files = own.chain([installed.as_str()]).filter_map(with_id).collect();
            Self {
                name,
                arguments: script(workspace, name) + " ",
                dependencies: dependencies(workspace, name),
                files,
            }
        })
    }

    pub fn skip_file(&self) -> Value {
        json!({ "files": self.files, "arguments": self.arguments })
    }

    /// The keys that Rush reads.
    pub fn read_skip_file(&self, workspace: &Workspace) -> Option<Value> {
        let all: Value = serde_json::from_slice(&fs::read(workspace.path(skip_file_path(self.name))).ok()?).ok()?;
        Some(json!({ "files": all["files"], "arguments": all["arguments"] }))
    }
}

pub fn skip_file_path(name: &str) -> String {
    format!("{name}/.rush/temp/package-deps_build.json")
}

/// [`build_natively`] writes it on one line, and the daemon on several.
pub fn is_native_skip_file(text: &str) -> bool {
    !text.contains('\n')
}

pub fn cache_ids(projects: &[Project]) -> Vec<String> {
    let mut states: Vec<String> = Vec::new();
    for project in projects {
        let files: String = project.files.iter().map(|(path, id)| format!("|{path}|{id}")).collect();
        let below = project
            .dependencies
            .iter()
            .map(|&index| format!("|{}={}", PROJECTS[index], states[index]));
        let below = below.collect::<String>();
        let local = sha1(format!("|[\"dist\"]{files}"));
        states.push(sha1(format!("{below}|local={local}|config={}", project.arguments)));
    }
    states.iter().map(|state| sha1(format!("1{state}"))).collect()
}

/// Builds as native Rush does: it trusts a matching skip file, unless a dependency ran in this very build.
pub fn build_natively(workspace: &Workspace, reuse: Reuse, only: Option<&str>) {
    let mut has_run = Vec::new();
    for project in Project::read_all(workspace) {
        let is_current = reuse == Reuse::SkipFiles
            && project.read_skip_file(workspace) == Some(project.skip_file())
            && !project.dependencies.iter().any(|&index| has_run[index]);
        let runs = !is_current && only.is_none_or(|only| only == project.name);
        has_run.push(runs);
        if !runs {
            continue;
        }
        let output_of = |index: usize| fs::read_to_string(workspace.path(PROJECTS[index]).join("dist/out")).ok();
        workspace.write(
            format!("{}/dist/out", project.name),
            compile(workspace, project.name, output_of),
        );
        if reuse == Reuse::SkipFiles {
            let path = workspace.path(skip_file_path(project.name));
            let _ = fs::remove_file(&path);
            fs::write(&path, project.skip_file().to_string()).unwrap();
            // Two real builds never fall within one tick of the kernel's file clock.
            File::open(&path).unwrap().set_modified(SystemTime::now()).unwrap();
        }
    }
}

fn sha1(text: String) -> String {
    Sha1::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
