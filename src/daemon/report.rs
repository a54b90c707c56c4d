//! One client's account of its build: progress as it happens, then the summary and the result.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::Write;
use std::rc::Rc;
use std::time::Duration;

use super::clients::Clients;
use super::estimate::{Outstanding, remaining_ms};
use super::order::Order;
use super::run::Outcome;
use super::timeline::{Bar, chart};
use crate::base::{Stream, now_us};
use crate::cache::local as cache;
use crate::engine::{Engine, RequestId, StepStatus};
use crate::protocol::wording::{Color, counted, elapsed, printable, status_color};
use crate::protocol::{
    self, FinishedOperation, NameList, OperationResult, OperationStatus, Prediction, Progress, RequestResult,
};
use crate::workspace::CacheProvider;

/// Keeps one message far below the frame limit.
const PASSED_PER_MESSAGE_MAX: usize = 2000;

const NAMES_SHOWN_MAX: usize = 3;

/// In Rush's order. A section without a sentence shows each operation's output under the given label.
const SECTIONS: [(OperationStatus, Result<&str, &str>); 8] = [
    (
        OperationStatus::Skipped,
        Ok("These operations were already up to date:"),
    ),
    (OperationStatus::NoOp, Ok("These operations did not define any work:")),
    (
        OperationStatus::FromCache,
        Ok("These operations were restored from the build cache:"),
    ),
    (OperationStatus::Success, Ok("These operations completed successfully:")),
    (OperationStatus::SuccessWithWarnings, Err("WARNING")),
    (OperationStatus::Aborted, Ok("These operations were aborted:")),
    (
        OperationStatus::Blocked,
        Ok("These operations were blocked by dependencies that failed:"),
    ),
    (OperationStatus::Failure, Err("FAILURE")),
];

pub struct Report {
    pub order: Rc<Order>,
    statuses: Vec<OperationStatus>,
    outcomes: HashMap<usize, Rc<OnceCell<Outcome>>>,
    /// Operations that needed no run and are not reported yet. All have the same status.
    passed: Vec<usize>,
    predicted_count: usize,
    parallelism: u32,
    /// When each run began for this request. For a timeline, also when a step was found to need none.
    started_us: HashMap<usize, u64>,
    restorable_count: usize,
    /// Whether a remote cache might spare a run that a dry run has predicted.
    may_download: bool,
}

impl Report {
    pub fn open(clients: &mut Clients, order: Rc<Order>, parallelism: u32) -> Self {
        let (request, visible) = (order.caller.request, &order.reading.blueprint.visible);
        clients.announce(
            request,
            visible.iter().map(|&step| &**order.name(step)),
            order.build.verbose,
        );
        let mut opening = String::new();
        if order.build.verbose {
            let _ = writeln!(opening, "Selected {}:", counted(visible.len(), "operation"));
            opening.extend(
                visible
                    .iter()
                    .map(|&step| format!("  {}\n", printable(order.name(step)))),
            );
            opening.push('\n');
        }
        if !visible.is_empty() && !order.caller.details.dry_run {
            let count = visible.len().min(parallelism as usize);
            let _ = writeln!(opening, "Executing a maximum of {count} simultaneous processes...");
        }
        clients.print(request, Stream::Stdout, opening);
        let statuses = vec![OperationStatus::Waiting; order.reading.plan.steps.len()];
        Self {
            order,
            statuses,
            outcomes: HashMap::new(),
            passed: Vec::new(),
            predicted_count: 0,
            restorable_count: 0,
            may_download: false,
            parallelism,
            started_us: HashMap::new(),
        }
    }

    fn request(&self) -> RequestId {
        self.order.caller.request
    }

    fn send(&mut self, clients: &mut Clients, progress: Progress) {
        self.flush(clients);
        clients.report(self.request(), progress);
    }

    pub fn flush(&mut self, clients: &mut Clients) {
        if let Some(&first) = self.passed.first() {
            let operation_ids = self
                .passed
                .drain(..)
                .map(|step| self.order.name(step).clone())
                .collect();
            clients.report(
                self.request(),
                Progress::FinishedWithoutRun {
                    status: self.statuses[first],
                    operation_ids,
                },
            );
        }
    }

    pub fn started(&mut self, clients: &mut Clients, step: usize, cause: Option<String>) {
        self.statuses[step] = OperationStatus::Executing;
        self.started_us.insert(step, now_us());
        self.send(
            clients,
            Progress::Started {
                operation_id: self.order.name(step).clone(),
                cause,
            },
        );
    }

    pub fn await_outcome(&mut self, step: usize, outcome: Rc<OnceCell<Outcome>>) {
        self.outcomes.insert(step, outcome);
    }

    pub fn predicted(&mut self, clients: &mut Clients, step: usize, cause: String) {
        self.predicted_count += 1;
        let entry = self
            .order
            .reading
            .cache_entry(step)
            .filter(|_| self.order.build.command.incremental);
        let prediction = match entry {
            Some((configuration, id)) if cache::contains(&configuration.folder, &id) => Prediction::Restore,
            Some((configuration, _)) if !matches!(configuration.provider, CacheProvider::LocalOnly) => {
                Prediction::RunOrDownload
            }
            _ => Prediction::Run,
        };
        self.restorable_count += usize::from(prediction == Prediction::Restore);
        self.may_download |= prediction == Prediction::RunOrDownload;
        self.send(
            clients,
            Progress::Predicted {
                operation_id: self.order.name(step).clone(),
                cause,
                prediction,
            },
        );
    }

    pub fn settled(&mut self, clients: &mut Clients, step: usize, settled: StepStatus) {
        let status = match settled {
            StepStatus::Skipped => OperationStatus::Skipped,
            StepStatus::NoOp => OperationStatus::NoOp,
            StepStatus::FromCache => OperationStatus::FromCache,
            StepStatus::Success => OperationStatus::Success,
            StepStatus::SuccessWithWarnings => OperationStatus::SuccessWithWarnings,
            StepStatus::Aborted => OperationStatus::Aborted,
            StepStatus::Blocked { .. } => OperationStatus::Blocked,
            StepStatus::Failure => OperationStatus::Failure,
        };
        self.statuses[step] = status;
        if self.order.reading.blueprint.operation(step).silent || self.order.caller.details.dry_run {
            return;
        }
        if matches!(settled, StepStatus::Skipped | StepStatus::NoOp) {
            if self.passed.len() == PASSED_PER_MESSAGE_MAX
                || self.passed.first().is_some_and(|&it| self.statuses[it] != status)
            {
                self.flush(clients);
            }
            self.started_us
                .extend(self.order.build.timeline.then(|| (step, now_us())));
            return self.passed.push(step);
        }
        let outcome = self.outcome(step);
        let error_message = match settled {
            StepStatus::Blocked { by } if self.statuses[by] != OperationStatus::Failure => Some(format!(
                "\"{}\" had passed, but failed when another build ran it again.",
                self.order.name(by)
            )),
            _ => outcome.and_then(|outcome| outcome.error_message.clone()),
        };
        let finished = FinishedOperation {
            operation_id: self.order.name(step).clone(),
            status,
            duration_ms: outcome.map_or(0, |outcome| outcome.duration_ms.into()),
            exited_us: outcome.and_then(|outcome| outcome.exited_us),
            error_message,
            blocked_by: if let StepStatus::Blocked { by } = settled {
                Some(self.order.name(by).clone())
            } else {
                None
            },
            log_file_path: outcome.and_then(|outcome| outcome.log_path.clone()),
        };
        self.send(clients, Progress::Finished(finished));
    }

    pub fn outcome(&self, step: usize) -> Option<&Outcome> {
        self.outcomes.get(&step)?.get()
    }

    fn steps_with(&self, status: OperationStatus) -> impl Iterator<Item = usize> + Clone {
        self.order
            .reading
            .blueprint
            .visible
            .iter()
            .copied()
            .filter(move |&step| self.statuses[step] == status)
    }

    fn has(&self, status: OperationStatus) -> bool {
        self.steps_with(status).next().is_some()
    }

    /// The scripts that have not ended, or not started.
    pub fn unfinished(&self) -> NameList {
        let steps = self
            .steps_with(OperationStatus::Executing)
            .chain(self.steps_with(OperationStatus::Waiting));
        let scripts = steps.filter(|&step| self.order.reading.blueprint.operation(step).command.is_some());
        NameList::first(NAMES_SHOWN_MAX, scripts.map(|step| self.order.name(step)))
    }

    /// Prints the summary. `time` is how long the request has had the workspace.
    pub fn close(&mut self, clients: &mut Clients, time: Duration) -> RequestResult {
        self.send(clients, Progress::OperationsFinished {});
        let (request, palette, result) = (self.request(), self.order.caller.palette, self.result());
        if self.order.caller.details.dry_run {
            let total = counted(self.order.reading.blueprint.visible.len(), "operation");
            let mut line = format!("{} of {total} would run", self.predicted_count - self.restorable_count);
            if self.restorable_count > 0 {
                let _ = write!(line, ", and {} would be restored", self.restorable_count);
            }
            line += if self.may_download {
                ". The remote cache was not asked.\n"
            } else {
                ".\n"
            };
            clients.print(request, Stream::Stdout, line);
            return result;
        }
        if self.order.build.timeline {
            clients.print(request, Stream::Stdout, self.timeline());
        }
        clients.print(request, Stream::Stdout, self.summary());
        let verdict = match result.outcome {
            protocol::RequestOutcome::Failure => Some((Color::Red, "Operations failed.")),
            protocol::RequestOutcome::SuccessWithWarning => {
                Some((Color::Yellow, "Operations succeeded with warnings."))
            }
            protocol::RequestOutcome::Success | protocol::RequestOutcome::Aborted => None,
        };
        if let Some((color, verdict)) = verdict {
            clients.print(
                request,
                Stream::Stderr,
                format!("{}\n\n", palette.paint(color, verdict)),
            );
        }
        let remark = match () {
            () if result.aborted => ": cancelled",
            () if self.outcomes.is_empty() && result.exit_code == 0 => ": nothing to do",
            () => "",
        };
        let line = format!(
            "rush {} ({}){remark}",
            printable(&self.order.build.command.name),
            elapsed(time)
        );
        let color = if result.exit_code == 0 {
            Color::Green
        } else {
            Color::White
        };
        clients.print(request, Stream::Stdout, format!("{}\n", palette.paint(color, line)));
        result
    }

    pub fn remaining_ms(&self, engine: &Engine) -> Option<u64> {
        // Nothing here tells how long the operations of other builds will take.
        if engine.stalled().any(|request| request == self.request()) {
            return None;
        }
        let (plan, now_us) = (&self.order.reading.plan, now_us());
        remaining_ms(plan, self.parallelism, |step| {
            let is_open = matches!(
                self.statuses[step],
                OperationStatus::Waiting | OperationStatus::Executing
            );
            let spent_ms = self
                .started_us
                .get(&step)
                .map_or(0, |&start_us| now_us.saturating_sub(start_us) / 1000);
            is_open.then(|| Outstanding {
                recorded_ms: engine.record(plan.steps[step].key).duration_ms,
                spent_ms,
            })
        })
    }

    fn timeline(&self) -> String {
        let (blueprint, caller) = (&self.order.reading.blueprint, &self.order.caller);
        let bar = |&step: &usize| {
            let (start_us, status) = (*self.started_us.get(&step)?, self.statuses[step]);
            let exited_us = self.outcome(step).and_then(|outcome| outcome.exited_us);
            let end_us = if status == OperationStatus::Executing {
                now_us()
            } else {
                exited_us.unwrap_or(start_us)
            };
            let phase = &blueprint.operation(step).phase_name;
            Some(Bar {
                name: self.order.name(step),
                phase,
                status,
                span_us: start_us..end_us,
            })
        };
        chart(
            blueprint.visible.iter().filter_map(bar).collect(),
            caller.columns,
            caller.palette,
        )
    }

    fn summary(&self) -> String {
        let palette = self.order.caller.palette;
        let mut text = String::new();
        for (status, sentence) in SECTIONS.into_iter().filter(|&(status, _)| self.has(status)) {
            let (steps, color) = (self.steps_with(status), status_color(status));
            let title = format!("{status}: {}", counted(steps.clone().count(), "operation"));
            let _ = writeln!(text, "{}\n", palette.rule('=', color, &title, None));
            let time = |outcome: &Outcome| elapsed(Duration::from_millis(outcome.duration_ms.into()));
            match sentence {
                Ok(sentence) => {
                    let _ = writeln!(text, "{sentence}");
                    let width = steps
                        .clone()
                        .map(|step| self.order.name(step).len())
                        .max()
                        .unwrap_or(0)
                        .min(u16::MAX.into());
                    for step in steps {
                        let name = printable(self.order.name(step));
                        let _ = match self.outcome(step).filter(|outcome| outcome.duration_ms > 0) {
                            Some(outcome) => writeln!(text, "  {name:width$}    {}", time(outcome)),
                            None => writeln!(text, "  {name}"),
                        };
                    }
                    text.push('\n');
                }
                Err(label) => {
                    for (step, outcome) in steps.filter_map(|step| Some((step, self.outcome(step)?))) {
                        let title = format!("{label}: {}", self.order.name(step));
                        let _ = writeln!(text, "{}\n", palette.rule('-', color, &title, Some(&time(outcome))));
                        palette.text_normalizer().push(outcome.excerpt.as_bytes(), &mut text);
                        text.push('\n');
                    }
                }
            }
        }
        if text.is_empty() {
            text
        } else {
            format!("\n\n\n{text}\n")
        }
    }

    fn result(&self) -> RequestResult {
        let blueprint = &self.order.reading.blueprint;
        let mut warned = self.steps_with(OperationStatus::SuccessWithWarnings);
        let aborted = self.has(OperationStatus::Aborted);
        let result = if self.has(OperationStatus::Failure) || self.has(OperationStatus::Blocked) {
            RequestResult {
                aborted,
                ..RequestResult::exit(1)
            }
        } else if aborted {
            RequestResult::aborted()
        } else if warned.any(|step| !blueprint.operation(step).allow_warnings) {
            RequestResult {
                outcome: protocol::RequestOutcome::SuccessWithWarning,
                ..RequestResult::exit(1)
            }
        } else {
            RequestResult::exit(0)
        };
        if self.order.caller.peer.is_extended {
            return result;
        }
        let entry = |&step: &usize| OperationResult {
            operation_id: self.order.name(step).clone(),
            status: self.statuses[step],
            error_message: self.outcome(step).and_then(|outcome| outcome.error_message.clone()),
        };
        let operation_results = Some(blueprint.visible.iter().map(entry).collect());
        RequestResult {
            scheduled: Some(!self.outcomes.is_empty()),
            operation_results,
            ..result
        }
    }
}
