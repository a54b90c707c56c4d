//! The order of hooks, messages and the script in one command. The daemon and the client both follow it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Script;
use super::hooks::HookEvent;
use super::rushx::ResolvedRushx;
use crate::base::{Exit, Stream};

#[derive(Default)]
pub struct ScriptSequence {
    items: VecDeque<Item>,
    /// What the script that was handed out last is for.
    running: Option<Purpose>,
    hooks_started_at: Option<Instant>,
    exit_code: u8,
}

pub enum ScriptAction {
    Print(Stream, String),
    /// A hook reads no input, and is complete when its output closes.
    Hook {
        script: Script,
        shows_output: bool,
    },
    Main(Script),
    End {
        exit_code: u8,
    },
}

enum Item {
    Print(Stream, String),
    HooksStart(HookEvent),
    HooksEnd,
    Run(Script, Purpose),
}

enum Purpose {
    Hook { text: String, shows_output: bool },
    Rushx { text: String },
    Global,
}

impl ScriptSequence {
    pub fn hooks(event: HookEvent, scripts: Vec<Script>, shows_output: bool) -> Self {
        let mut routine = Self::default();
        routine.add_hooks(event, scripts, shows_output);
        routine
    }

    pub fn rushx(run: ResolvedRushx) -> Self {
        let mut routine = Self::hooks(HookEvent::PreRushx, run.pre_hooks, run.shows_hook_output);
        routine.exit_code = run.exit_code as u8;
        routine.items.extend([
            Item::Print(Stream::Stdout, run.stdout),
            Item::Print(Stream::Stderr, run.stderr),
        ]);
        if let Some(script) = run.script {
            let text = script.text.clone();
            routine.items.push_back(Item::Run(script, Purpose::Rushx { text }));
            routine.add_hooks(HookEvent::PostRushx, run.post_hooks, run.shows_hook_output);
            routine.items.push_back(Item::Print(Stream::Stdout, run.closing_stdout));
        }
        routine
    }

    pub fn global(script: Script) -> Self {
        Self {
            items: [Item::Run(script, Purpose::Global)].into(),
            ..Self::default()
        }
    }

    fn add_hooks(&mut self, event: HookEvent, scripts: Vec<Script>, shows_output: bool) {
        if !scripts.is_empty() {
            self.items.push_back(Item::HooksStart(event));
            for script in scripts {
                let text = script.text.clone();
                self.items
                    .push_back(Item::Run(script, Purpose::Hook { text, shows_output }));
            }
            self.items.push_back(Item::HooksEnd);
        }
    }

    /// After a `Hook` or `Main`, call [`Self::script_ended`] first.
    pub fn next_action(&mut self) -> ScriptAction {
        match self.items.pop_front() {
            None => ScriptAction::End {
                exit_code: self.exit_code,
            },
            Some(Item::Print(stream, text)) => ScriptAction::Print(stream, text),
            Some(Item::HooksStart(event)) => {
                self.hooks_started_at = Some(Instant::now());
                ScriptAction::Print(
                    Stream::Stdout,
                    format!("\nExecuting event hooks for {}\n", event.name()),
                )
            }
            Some(Item::HooksEnd) => {
                let time = self.hooks_started_at.map_or(Duration::ZERO, |start| start.elapsed());
                ScriptAction::Print(
                    Stream::Stdout,
                    format!("\nEvent hooks finished. ({:.2} seconds)\n", time.as_secs_f64()),
                )
            }
            Some(Item::Run(script, purpose)) => match *self.running.insert(purpose) {
                Purpose::Hook { shows_output, .. } => ScriptAction::Hook { script, shows_output },
                Purpose::Rushx { .. } | Purpose::Global => ScriptAction::Main(script),
            },
        }
    }

    pub fn script_ended(&mut self, exit: Exit) {
        let Some(purpose) = self.running.take().filter(|_| !exit.is_success()) else {
            return;
        };
        let (exit_code, how) = match exit {
            Exit::Code(code) => (code as u8, format!("Exit code: {code}")),
            Exit::Signal(_) => (1, exit.to_string()),
        };
        let message = match purpose {
            Purpose::Hook { text, shows_output } => {
                let hint = if shows_output {
                    ""
                } else {
                    " Run with --debug before the command to see its output."
                };
                let warning = format!("\nEvent hook {text:?} failed. {how}.{hint}\n");
                return self.items.push_front(Item::Print(Stream::Stderr, warning));
            }
            Purpose::Rushx { text } => Item::Print(Stream::Stderr, format!("Error: Failed calling {text}.  {how}\n")),
            Purpose::Global => Item::Print(
                Stream::Stdout,
                format!("\nThe script failed with exit code {exit_code}\n"),
            ),
        };
        (self.items, self.exit_code) = ([message].into(), exit_code);
    }
}
