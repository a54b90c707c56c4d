//! Reads what a command did, or would do, from its `--json` events.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::support::Output;

const DRY_RUN_HAND_OVER: &str = "--dry-run has no plan to show, because native Rush would run this: ";

#[derive(Debug, Default)]
pub struct Outcome {
    pub exit_code: i32,
    pub refusal: Option<Refusal>,
    pub operation_count: Option<u64>,
    /// The operations that ran or were restored, or that a dry run expects to.
    pub dirty: BTreeSet<String>,
    /// Those that a dry run says may run. They are not in `dirty`.
    pub possible: BTreeSet<String>,
    /// Those of them that came, or would come, from the build cache.
    pub restored: BTreeSet<String>,
    /// Those that a dry run expects in every build, because the cache is on but not for them.
    pub never_reused: BTreeSet<String>,
    pub statuses: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    Error(String),
    HandOver(String),
}

impl Outcome {
    pub fn of(output: &Output) -> Self {
        let mut outcome = Self {
            exit_code: output.code(),
            ..Self::default()
        };
        for line in output.stdout.lines() {
            outcome.add(&serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {output}")));
        }
        outcome
    }

    pub fn add(&mut self, event: &Value) {
        let text = |key: &str| event[key].as_str().unwrap_or_default().to_owned();
        let operation = text("operation");
        match text("type").as_str() {
            "plan" => self.operation_count = event["operationCount"].as_u64(),
            "operationStart" => {
                self.dirty.insert(operation);
            }
            "operationEnd" => {
                if event["status"] == "fromCache" {
                    self.restored.insert(operation.clone());
                }
                self.statuses.insert(operation, text("status"));
            }
            "wouldRun" if event["dependingOn"].is_string() => {
                self.possible.insert(operation);
            }
            "wouldRun" => {
                if event["cached"] == true {
                    self.restored.insert(operation.clone());
                }
                if text("cause").contains("the build cache is on, but") {
                    self.never_reused.insert(operation.clone());
                }
                self.dirty.insert(operation);
            }
            "handOver" => self.refusal = Some(Refusal::HandOver(text("reason"))),
            "error" => {
                let message = text("message");
                self.refusal = Some(match message.strip_prefix(DRY_RUN_HAND_OVER) {
                    Some(reason) => Refusal::HandOver(reason.to_owned()),
                    None => Refusal::Error(message),
                });
            }
            "passEnd" if event["error"].is_string() => self.refusal = Some(Refusal::Error(text("error"))),
            _ => {}
        }
    }

    pub fn with_status(&self, status: &str) -> BTreeSet<String> {
        let matching = self.statuses.iter().filter(|(_, other)| *other == status);
        matching.map(|(name, _)| name.clone()).collect()
    }

    /// The operations that failed or were blocked, which the next build must try again.
    pub fn unsuccessful(&self) -> BTreeSet<String> {
        &self.with_status("failure") | &self.with_status("blocked")
    }
}

impl Refusal {
    pub fn text(&self) -> &str {
        match self {
            Self::Error(text) | Self::HandOver(text) => text,
        }
    }
}
