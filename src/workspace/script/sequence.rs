//! Orders the hooks, messages and script of one command. The daemon and the client both follow this order.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Script;
use super::hooks::HookEvent;
use super::rushx::ResolvedRushx;
use crate::base::{Exit, Stream};

#[derive(Default)]
pub struct ScriptSequence {
    items: VecDeque<SequenceItem>,
    /// What the script that was handed out last is for.
    running: Option<ScriptKind>,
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

enum SequenceItem {
    Print(Stream, String),
    HooksStart(HookEvent),
    HooksEnd,
    Run(Script, ScriptKind),
}

enum ScriptKind {
    Hook { text: String, shows_output: bool },
    Rushx { text: String },
    PnpmSync,
    Global,
}

impl ScriptSequence {
    pub fn hooks(event: HookEvent, scripts: Vec<Script>, shows_output: bool) -> Self {
        let mut sequence = Self::default();
        sequence.add_hooks(event, scripts, shows_output);
        sequence
    }

    pub fn rushx(run: ResolvedRushx) -> Self {
        let mut sequence = Self::hooks(HookEvent::PreRushx, run.pre_hooks, run.shows_hook_output);
        sequence.exit_code = run.exit_code as u8;
        sequence.items.extend([
            SequenceItem::Print(Stream::Stdout, run.stdout),
            SequenceItem::Print(Stream::Stderr, run.stderr),
        ]);
        if let Some(script) = run.script {
            let text = script.text.clone();
            sequence
                .items
                .push_back(SequenceItem::Run(script, ScriptKind::Rushx { text }));
            if let Some(script) = run.pnpm_sync {
                sequence
                    .items
                    .push_back(SequenceItem::Run(script, ScriptKind::PnpmSync));
            }
            sequence.add_hooks(HookEvent::PostRushx, run.post_hooks, run.shows_hook_output);
            sequence
                .items
                .push_back(SequenceItem::Print(Stream::Stdout, run.closing_stdout));
        }
        sequence
    }

    pub fn global(script: Script) -> Self {
        Self {
            items: [SequenceItem::Run(script, ScriptKind::Global)].into(),
            ..Self::default()
        }
    }

    fn add_hooks(&mut self, event: HookEvent, scripts: Vec<Script>, shows_output: bool) {
        if !scripts.is_empty() {
            self.items.push_back(SequenceItem::HooksStart(event));
            for script in scripts {
                let text = script.text.clone();
                self.items
                    .push_back(SequenceItem::Run(script, ScriptKind::Hook { text, shows_output }));
            }
            self.items.push_back(SequenceItem::HooksEnd);
        }
    }

    /// After a `Hook` or `Main`, call [`Self::script_ended`] first.
    pub fn next_action(&mut self) -> ScriptAction {
        match self.items.pop_front() {
            None => ScriptAction::End {
                exit_code: self.exit_code,
            },
            Some(SequenceItem::Print(stream, text)) => ScriptAction::Print(stream, text),
            Some(SequenceItem::HooksStart(event)) => {
                self.hooks_started_at = Some(Instant::now());
                ScriptAction::Print(
                    Stream::Stdout,
                    format!("\nExecuting event hooks for {}\n", event.name()),
                )
            }
            Some(SequenceItem::HooksEnd) => {
                let time = self.hooks_started_at.map_or(Duration::ZERO, |start| start.elapsed());
                ScriptAction::Print(
                    Stream::Stdout,
                    format!("\nEvent hooks finished. ({:.2} seconds)\n", time.as_secs_f64()),
                )
            }
            Some(SequenceItem::Run(script, kind)) => {
                let action = match kind {
                    ScriptKind::Hook { shows_output, .. } => ScriptAction::Hook { script, shows_output },
                    ScriptKind::PnpmSync => ScriptAction::Hook {
                        script,
                        shows_output: true,
                    },
                    ScriptKind::Rushx { .. } | ScriptKind::Global => ScriptAction::Main(script),
                };
                self.running = Some(kind);
                action
            }
        }
    }

    pub fn script_ended(&mut self, exit: Exit) {
        let Some(kind) = self.running.take() else {
            return;
        };
        if exit.is_success() {
            return;
        }

        let (exit_code, how) = match exit {
            Exit::Code(code) => (code as u8, format!("Exit code: {code}")),
            Exit::Signal(_) => (1, exit.to_string()),
        };
        match kind {
            // A hook that fails does not end the command.
            ScriptKind::Hook { text, shows_output } => {
                let hint = if shows_output {
                    ""
                } else {
                    " Run with --debug before the command to see its output."
                };
                let warning = format!("\nEvent hook {text:?} failed. {how}.{hint}\n");
                self.items.push_front(SequenceItem::Print(Stream::Stderr, warning));
            }
            ScriptKind::Rushx { text } => {
                let message = format!("Error: Failed calling {text}.  {how}\n");
                self.fail(exit_code, Stream::Stderr, message);
            }
            // It has said why.
            ScriptKind::PnpmSync => self.fail(1, Stream::Stderr, String::new()),
            ScriptKind::Global => {
                let message = format!("\nThe script failed with exit code {exit_code}\n");
                self.fail(exit_code, Stream::Stdout, message);
            }
        }
    }

    /// Replaces all that was still to come, other than pnpm-sync, with a message.
    fn fail(&mut self, exit_code: u8, stream: Stream, message: String) {
        self.items
            .retain(|item| matches!(item, SequenceItem::Run(_, ScriptKind::PnpmSync)));
        self.items.push_back(SequenceItem::Print(stream, message));
        self.exit_code = exit_code;
    }
}
