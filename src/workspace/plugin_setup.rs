//! Gathers all that the plugin host needs for one command: its script, and what it is to load.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::build_check::load_cache;
use super::command::parse::ParsedCommand;
use super::command::plugin_code::PluginCode;
use super::config::repository::Repository;
use super::read_set::ReadSet;
use super::script::Script;
use super::script::rush_lib::require_rush_lib;
use super::support::Refusal;
use crate::base::{Environment, parse_seconds};

const PROGRAM: &str = include_str!("../node/plugin_host.js");

/// The host takes its calls on descriptor 4 and answers on 3. All else that it writes goes to stderr.
const REDIRECTIONS: &str = " 3>&1 4<&0 1>&2 </dev/null";

const TIMEOUT_VARIABLE: &str = "RUSHD_PLUGIN_TIMEOUT_SECONDS";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// Serialises as the host's `Setup`, which can hold secrets.
#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PluginSetup {
    #[serde(skip)]
    pub script: Script,
    /// For each call.
    #[serde(skip)]
    pub timeout: Duration,
    #[serde(skip)]
    pub takes_lock: bool,
    #[serde(flatten)]
    pub code: PluginCode,
    rush_json: PathBuf,
    command: String,
    argv: Vec<String>,
    is_global: bool,
    is_verbose: bool,
    is_debug: bool,
    build_cache_json: Option<Value>,
    cobuild_json: Option<Value>,
}

impl PluginSetup {
    /// `None` if no plugin has code for the command.
    pub fn new(
        repository: &Repository,
        command: &ParsedCommand,
        argv: &[String],
        cwd: &Path,
        environment: &Environment,
    ) -> Result<Option<Self>, Refusal> {
        let (code, name, takes_lock) = match command {
            ParsedCommand::Help(_) => return Ok(None),
            ParsedCommand::Global(global) => (&global.plugin_code, &global.name, global.takes_lock),
            ParsedCommand::Build(build) => (&build.plugin_code, &build.command.name, build.command.takes_lock),
        };
        if code.is_empty() {
            return Ok(None);
        }

        let rush_lib = require_rush_lib(repository, environment, &code.describe())
            .map_err(|refusal| refusal.with_takes_lock(takes_lock))?;
        let mut script = Script::of_node_program(PROGRAM, cwd, environment);
        script.add_argument(&rush_lib.to_string_lossy());
        script.text += REDIRECTIONS;

        let mut setup = Self {
            script,
            timeout: match environment.non_empty(TIMEOUT_VARIABLE) {
                Some(text) => parse_seconds(TIMEOUT_VARIABLE, text)?,
                None => DEFAULT_TIMEOUT,
            },
            takes_lock,
            code: code.clone(),
            rush_json: repository.root.join("rush.json"),
            command: name.clone(),
            argv: argv.to_vec(),
            is_global: true,
            is_verbose: false,
            is_debug: false,
            build_cache_json: None,
            cobuild_json: None,
        };
        if let ParsedCommand::Build(build) = command {
            setup.is_global = false;
            setup.is_verbose = build.verbose;
            setup.is_debug = build.debug;
            // A fault here is for the plan to report, since a hook may yet mend it.
            if let Ok(Some(cache)) = load_cache(repository, build, environment, &mut ReadSet::default()) {
                setup.build_cache_json = cache.plugin_provider().map(|provider| provider.settings.clone());
                setup.cobuild_json = cache.plugin_lock_provider().map(|provider| provider.settings.clone());
            }
        }
        Ok(Some(setup))
    }
}
