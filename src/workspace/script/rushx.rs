//! Resolves `rushx <script>` into what to print and what to run.

use std::path::Path;

use serde_json::json;

use super::Script;
use super::hooks::HookEvent;
use super::package_scripts::{nearest_package, quoted_list};
use crate::base::Environment;
use crate::protocol::wording::printable;
use crate::workspace::config::repository::Repository;
use crate::workspace::config::variables;
use crate::workspace::read_set::ReadSet;
use crate::workspace::rush_version::{RushChange, RushVersion};
use crate::workspace::support::Refusal;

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
    /// It follows the script, even one that has failed.
    pub pnpm_sync: Option<Script>,
    /// These run only after the script has succeeded.
    pub post_hooks: Vec<Script>,
    /// Printed in the place of `post_hooks`.
    pub closing_stdout: String,
    pub shows_hook_output: bool,
    /// The exit code if there is no script.
    pub exit_code: i32,
}

impl RushxArguments {
    /// `argv` is what follows `rushx`. Everything after the name of the script belongs to the script.
    pub fn parse(argv: &[String]) -> Self {
        let mut rushx = Self {
            argv: argv.to_vec(),
            ..Self::default()
        };
        let is_flag = |argument: &&String| argument.starts_with('-') || argument.is_empty();
        for flag in argv.iter().take_while(is_flag) {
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

    pub fn has_help_or_unknown_flag(&self) -> bool {
        self.help || !self.unknown_flags.is_empty()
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
            let flags = quoted_list(self.unknown_flags.iter().map(String::as_str));
            run.stdout += &format!("Unknown arguments: {flags}\n");
        }
        if repository.is_some_and(|repository| repository.owner_of(cwd).is_none()) {
            run.stdout += "Warning: this folder is in a Rush repository, but in none of the projects of rush.json.\n";
        }

        let (name, arguments) = match self.argv[self.flag_count..].split_first() {
            Some(command_line) if !self.help && self.unknown_flags.is_empty() => command_line,
            _ => {
                run.stdout += &format!("{USAGE}\n{}", package.listing());
                return Ok(run);
            }
        };

        if let Some(repository) = repository {
            repository.check_support(environment).map_err(Refusal::without_lock)?;
            if let Some(file) = repository.pnpm_sync_file(&folder) {
                let mut sync = repository
                    .pnpm_sync_script(environment)
                    .map_err(Refusal::without_lock)?;
                sync.add_argument(&file.to_string_lossy());
                run.pnpm_sync = Some(sync);
            }
            self.add_hooks(&mut run, repository, cwd, environment);
        }

        let Some((_, body)) = package.scripts().find(|(other, _)| other == name) else {
            run.stderr = package.undefined_message(name);
            run.exit_code = 1;
            run.post_hooks.clear();
            return Ok(run);
        };
        if !self.quiet && !variables::is_switched_on(environment, "RUSH_QUIET_MODE") {
            let mut words = vec![body];
            words.extend(arguments.iter().map(String::as_str));
            run.stdout += &format!("> {}\n\n", printable(&json!(words.join(" ")).to_string()));
        }

        let version = repository.map(|repository| repository.rush_version(environment));
        let mut script = Script::new(
            shell_command(body, arguments, version.as_ref()),
            folder.clone(),
            repository,
            environment,
            cwd,
        );
        script.prefer_programs_of(&folder);
        run.script = Some(script);
        Ok(run)
    }

    fn add_hooks(&self, run: &mut ResolvedRushx, repository: &Repository, cwd: &Path, environment: &Environment) {
        if environment.get("_RUSH_RECURSIVE_RUSHX_CALL") == Some("1") {
            return;
        }
        run.shows_hook_output = repository.shows_hook_output(self.debug);
        if !self.ignore_hooks {
            run.pre_hooks = repository.hook_scripts(HookEvent::PreRushx, environment, cwd, &self.argv);
            run.post_hooks = repository.hook_scripts(HookEvent::PostRushx, environment, cwd, &self.argv);
            return;
        }

        if repository.has_hooks(HookEvent::PreRushx) {
            run.stdout += &HookEvent::PreRushx.skipped_line();
        }
        if repository.has_hooks(HookEvent::PostRushx) {
            run.closing_stdout += &HookEvent::PostRushx.skipped_line();
        }
    }
}

/// An argument that Rush does not quote goes into the shell command as it is. `version` is `None` outside a repository.
fn shell_command(body: &str, arguments: &[String], version: Option<&RushVersion>) -> String {
    let quotes_all = version.is_some_and(|version| !version.has(RushChange::RushxQuotesOnlySpaces));
    let mut text = body.to_owned();
    for argument in arguments {
        text.push(' ');
        if quotes_all || argument.contains(' ') {
            text.push_str(&json!(argument).to_string());
        } else {
            text.push_str(argument);
        }
    }
    text
}
