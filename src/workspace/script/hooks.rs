//! Makes the scripts for the `eventHooks` of rush.json.

use std::path::Path;

use serde_json::Value;

use super::Script;
use crate::base::Environment;
use crate::workspace::config::repository::Repository;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookEvent {
    PreRushBuild,
    PostRushBuild,
    PreRushx,
    PostRushx,
}

impl HookEvent {
    pub fn name(self) -> &'static str {
        match self {
            Self::PreRushBuild => "preRushBuild",
            Self::PostRushBuild => "postRushBuild",
            Self::PreRushx => "preRushx",
            Self::PostRushx => "postRushx",
        }
    }

    pub fn skipped_line(self) -> String {
        format!(
            "Skipping event hooks for {} since --ignore-hooks was specified\n",
            self.name()
        )
    }
}

impl Repository {
    pub fn has_hooks(&self, event: HookEvent) -> bool {
        !self.hook_texts(event).is_empty()
    }

    fn hook_texts(&self, event: HookEvent) -> &[String] {
        self.event_hooks.get(event.name()).map_or(&[], Vec::as_slice)
    }

    pub fn shows_hook_output(&self, debug: bool) -> bool {
        debug || self.experiments.print_event_hooks_output_to_console
    }

    /// `argv` is what follows `rush` or `rushx` on the command line.
    pub fn hook_scripts(
        &self,
        event: HookEvent,
        environment: &Environment,
        invoked_from: &Path,
        argv: &[String],
    ) -> Vec<Script> {
        let is_rushx = matches!(event, HookEvent::PreRushx | HookEvent::PostRushx);
        // Hooks expect Node's `process.argv`, where the arguments start at the third place.
        let launcher = ["node", if is_rushx { "rushx" } else { "rush" }];
        let arguments: Value = launcher.into_iter().chain(argv.iter().map(String::as_str)).collect();
        let temp_folder = self.temp_folder(environment);

        let mut scripts = Vec::new();
        for text in self.hook_texts(event) {
            let mut script = Script::new(text.clone(), self.root.clone(), Some(self), environment, invoked_from);
            script.environment.set("RUSH_INVOKED_ARGS", arguments.to_string());
            script.prefer_programs_of(&temp_folder);
            // `rush` has this folder on its own `PATH` already, and `rushx` does not.
            if !is_rushx {
                script.prefer_programs_of(&temp_folder);
            }
            scripts.push(script);
        }
        scripts
    }
}
