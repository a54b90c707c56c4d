//! Resolving `rushx <script>` into what to print and what to run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::Script;
use super::hooks::HookEvent;
use crate::base::{Environment, Result, bail};
use crate::workspace::config::json::{self, Dialect};
use crate::workspace::config::repository::Repository;
use crate::workspace::config::variables;
use crate::workspace::read_set::ReadSet;
use crate::workspace::suggestion::suggestion;
use crate::workspace::support::{HandOverReason, Refusal};

const USAGE: &str = "\
usage: rushx [-q] [-d] [--ignore-hooks] <script> [its arguments]

  -h, --help      Show this help.
  -q, --quiet     Do not show the script before running it.
  -d, --debug     Show the output of event hooks.
  --ignore-hooks  Skip the eventHooks of rush.json.
";

#[derive(Clone, Debug, Default)]
pub struct RushxArguments {
    pub quiet: bool,
    pub debug: bool,
    pub ignore_hooks: bool,
    help: bool,
    unknown_flags: Vec<String>,
    argv: Vec<String>,
    /// How many of `argv` stand before the name of the script.
    flag_count: usize,
}

#[derive(Clone, Debug, Default)]
pub struct ResolvedRushx {
    /// Printed before the script starts, like `stderr`.
    pub stdout: String,
    pub stderr: String,
    pub pre_hooks: Vec<Script>,
    pub script: Option<Script>,
    /// These run only after the script has succeeded.
    pub post_hooks: Vec<Script>,
    /// Printed in the place of `post_hooks`.
    pub closing_stdout: String,
    pub shows_hook_output: bool,
    /// The exit code if there is no script.
    pub exit_code: i32,
}

#[derive(Deserialize)]
pub(in crate::workspace) struct PackageScripts {
    name: String,
    #[serde(rename = "version")]
    _version: String,
    scripts: Option<BTreeMap<String, Value>>,
}

impl RushxArguments {
    /// `argv` is what follows `rushx`. Everything after the name of the script belongs to the script.
    pub fn parse(argv: &[String]) -> Self {
        let mut rushx = Self {
            argv: argv.to_vec(),
            ..Self::default()
        };
        for flag in argv
            .iter()
            .take_while(|argument| argument.starts_with('-') || argument.is_empty())
        {
            rushx.flag_count += 1;
            match flag.as_str() {
                "-q" | "--quiet" => rushx.quiet = true,
                "-d" | "--debug" => rushx.debug = true,
                "-h" | "--help" => rushx.help = true,
                "--ignore-hooks" => rushx.ignore_hooks = true,
                "" => {}
                _ => rushx.unknown_flags.push(flag.clone()),
            }
        }
        rushx
    }

    /// `cwd` is a real path. Only the nearest package.json is read.
    pub fn resolve(
        &self,
        repository: Option<&Repository>,
        cwd: &Path,
        environment: &Environment,
        read_set: &mut ReadSet,
    ) -> Result<ResolvedRushx, Refusal> {
        let (folder, package) = nearest_package(repository, cwd, read_set)?;
        let mut run = ResolvedRushx::default();
        if !self.unknown_flags.is_empty() {
            run.stdout += &format!(
                "Unknown arguments: {}\n",
                quoted_list(self.unknown_flags.iter().map(String::as_str))
            );
        }
        if repository.is_some_and(|repository| repository.owner_of(cwd).is_none()) {
            run.stdout += "Warning: this folder is in a Rush repository, but in none of the projects of rush.json.\n";
        }
        let named = self.argv[self.flag_count..]
            .split_first()
            .filter(|_| !self.help && self.unknown_flags.is_empty());
        let Some((name, arguments)) = named else {
            run.stdout += &package.listing();
            return Ok(run);
        };

        if let Some(repository) = repository {
            repository.check_support(environment).map_err(Refusal::without_lock)?;
            if repository.needs_pnpm_sync(&folder, read_set) {
                return Err(Refusal::from(HandOverReason::PnpmSyncAfterScript).without_lock());
            }
            self.add_hooks(&mut run, repository, cwd, environment);
        }
        let Some((_, body)) = package.scripts().find(|(other, _)| other == name) else {
            return Ok(ResolvedRushx {
                stderr: package.undefined(name),
                exit_code: 1,
                post_hooks: Vec::new(),
                ..run
            });
        };
        let (mut text, mut shown) = (body.to_owned(), body.to_owned());
        for argument in arguments {
            // Rush pastes an argument without a space into the shell command as it is.
            text += &if argument.contains(' ') {
                format!(" {}", json!(argument))
            } else {
                format!(" {argument}")
            };
            shown = shown + " " + argument;
        }
        if !self.quiet && variables::switch(environment, "RUSH_QUIET_MODE") != Some(true) {
            run.stdout += &format!("> {}\n\n", json!(shown));
        }
        let mut script = Script::new(text, folder.clone(), repository, environment, cwd);
        script.prefer_programs_of(&folder);
        Ok(ResolvedRushx {
            script: Some(script),
            ..run
        })
    }

    fn add_hooks(&self, run: &mut ResolvedRushx, repository: &Repository, cwd: &Path, environment: &Environment) {
        if environment.get("_RUSH_RECURSIVE_RUSHX_CALL") == Some("1") {
            return;
        }
        run.shows_hook_output = repository.shows_hook_output(self.debug);
        for (event, hooks, stdout) in [
            (HookEvent::PreRushx, &mut run.pre_hooks, &mut run.stdout),
            (HookEvent::PostRushx, &mut run.post_hooks, &mut run.closing_stdout),
        ] {
            if !self.ignore_hooks {
                *hooks = repository.hook_scripts(event, environment, cwd, &self.argv);
            } else if repository.has_hooks(event) {
                *stdout += &event.skipped_line();
            }
        }
    }
}

pub(in crate::workspace) fn nearest_package(
    repository: Option<&Repository>,
    cwd: &Path,
    read_set: &mut ReadSet,
) -> Result<(PathBuf, PackageScripts)> {
    for folder in cwd.ancestors() {
        let path = folder.join("package.json");
        if let Some(text) = read_set.read(&path)? {
            let is_project = repository.is_some_and(|repository| repository.project_at(folder).is_some());
            let dialect = if is_project { Dialect::Strict } else { Dialect::Json5 };
            return Ok((folder.to_owned(), json::parse(dialect, &path, &text)?));
        }
    }
    bail!(
        "This command should be used inside a project folder. There is no package.json in or above {}.",
        cwd.display()
    )
}

fn quoted_list<'a>(items: impl Iterator<Item = &'a str>) -> String {
    items.map(|item| json!(item).to_string()).collect::<Vec<_>>().join(", ")
}

fn is_malformed(name: &str) -> bool {
    name.is_empty() || name.starts_with('-')
}

impl PackageScripts {
    pub(in crate::workspace) fn scripts(&self) -> impl Iterator<Item = (&str, &str)> {
        let scripts = self.scripts.iter().flatten().filter(|(name, _)| !is_malformed(name));
        scripts.filter_map(|(name, body)| Some((name.as_str(), body.as_str()?)))
    }

    fn undefined(&self, name: &str) -> String {
        let names = || self.scripts().map(|(name, _)| name);
        let mut message = format!(
            "Error: The command \"{name}\" is not defined in the package.json file for this project.{}\n",
            suggestion(name, names())
        );
        if names().next().is_some() {
            message += &format!("Available commands for this project are: {}\n", quoted_list(names()));
        }
        message
    }

    fn listing(&self) -> String {
        const NAME_COLUMNS_MAX: usize = 60;
        let Some(longest) = self.scripts().map(|(name, _)| name.chars().count()).max() else {
            return format!("{USAGE}\nThe package.json of {} has no scripts.\n", self.name);
        };
        let width = longest.min(NAME_COLUMNS_MAX) + 1;
        let mut listing = format!("{USAGE}\nProject commands for {}:\n", self.name);
        for (name, body) in self.scripts() {
            listing += &format!("  {:width$} {}\n", format!("{name}:"), json!(body));
        }
        let names = self.scripts.iter().flat_map(BTreeMap::keys).map(String::as_str);
        let malformed = quoted_list(names.filter(|name| is_malformed(name)));
        if !malformed.is_empty() {
            listing += &format!("\nWarning: these scripts have malformed names and cannot be run: {malformed}\n");
        }
        listing
    }
}
