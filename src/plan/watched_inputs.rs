//! Compares a watch's inputs with those of its last pass, for the engine and in words for the user.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::build_context::BuildContext;
use super::explain::list_causes;
use super::hashed_graph::HashedGraph;
use super::manifest::input_manifest;
use crate::base::Digest;
use crate::engine::{Fingerprint, InputChanges, Plan};
use crate::history::{ContentChange, Difference};

/// What a watch would build at one moment.
pub enum WatchedInputs {
    Planned(Rc<BuildContext>),
    /// Nothing could be planned, for this reason.
    Unplanned(String),
}

/// By the fingerprint of the input that has changed, such as a file's path.
#[derive(Default)]
pub struct WatchChanges(BTreeMap<Fingerprint, ChangedInput>);

struct ChangedInput {
    /// Stands for what the input now is.
    state: Fingerprint,
    description: String,
}

impl WatchedInputs {
    pub fn changes_since(&self, earlier: &Self) -> WatchChanges {
        let mut changes = WatchChanges::default();
        match (earlier, self) {
            (Self::Planned(then), Self::Planned(now)) => {
                changes.compare_graphs(&then.hashed, &now.hashed);
                if then.arguments().plugin_code != now.arguments().plugin_code {
                    changes.add("#plugins", Fingerprint::default(), "the plugins changed".to_owned());
                }
            }
            (Self::Unplanned(then), Self::Unplanned(now)) if then == now => {}
            (_, Self::Unplanned(reason)) => changes.add("", fingerprint(reason), "the workspace changed".to_owned()),
            (_, Self::Planned(_)) => changes.add("", fingerprint(""), "the workspace changed".to_owned()),
        }
        changes
    }
}

impl WatchChanges {
    pub fn for_engine(&self) -> InputChanges {
        self.0.iter().map(|(&input, change)| (input, change.state)).collect()
    }

    /// For a file that a script has used, and that Rush's rule knows nothing of.
    pub fn add_observed(&mut self, path: &str, state: Fingerprint, description: String) {
        self.add(&format!("/{path}"), state, description);
    }

    /// For an IPC worker that has asked for a run. If it has seen the same change as we have, ours names it better.
    pub fn add_run_request(&mut self, operation: &str, requestor: &str) {
        if self.0.is_empty() {
            let description = format!("{requestor} asked for a run of {operation}");
            self.add(&format!("!{operation}"), Fingerprint::default(), description);
        }
    }

    pub fn describe(&self, input: Fingerprint) -> Option<&str> {
        Some(&self.0.get(&input)?.description)
    }

    /// `None` if nothing has changed.
    pub fn describe_all(&self) -> Option<String> {
        if self.0.is_empty() {
            return None;
        }
        let mut descriptions: Vec<_> = self.0.values().map(|change| &change.description).collect();
        descriptions.sort();
        Some(list_causes(&descriptions))
    }

    fn add(&mut self, input: &str, state: Fingerprint, description: String) {
        let change = ChangedInput { state, description };
        self.0.entry(fingerprint(input)).or_insert(change);
    }

    fn compare_graphs(&mut self, then: &HashedGraph, now: &HashedGraph) {
        let steps = 0..now.plan.steps.len();
        if !have_same_shape(&then.plan, &now.plan) {
            let mut state = Fingerprint::default();
            for step in steps {
                state += now.plan.transitive_inputs(step);
            }
            self.add("", state, "the graph of operations changed".to_owned());
            return;
        }
        for step in steps {
            if then.plan.steps[step].inputs != now.plan.steps[step].inputs {
                self.compare_step(then, now, step);
            }
        }
    }

    fn compare_step(&mut self, then: &HashedGraph, now: &HashedGraph, step: usize) {
        let name = now.graph.name(step);
        let planned = &now.plan.steps[step];
        let mut differences = input_manifest(now, step).differences_from(&input_manifest(then, step));
        if differences.is_empty() {
            differences.push(Difference::Setting("its inputs changed".to_owned()));
        }
        for difference in differences {
            let description = difference.to_string();
            match difference {
                Difference::Setting(_) => self.add(name, planned.inputs, format!("for {name}, {description}")),
                Difference::File {
                    path,
                    change: ContentChange::Edited(content),
                } => self.add(&format!("/{path}"), Fingerprint(content.into()), description),
                // A build that adds files may give each a new name, so those of a project count as one input.
                Difference::File { .. } => self.add(&format!("+{}", planned.project), planned.inputs, description),
            }
        }
    }
}

fn have_same_shape(left: &Plan, right: &Plan) -> bool {
    let mut pairs = left.steps.iter().zip(&right.steps);
    left.steps.len() == right.steps.len()
        && pairs.all(|(left, right)| {
            left.key == right.key && left.kind == right.kind && left.dependencies == right.dependencies
        })
}

fn fingerprint(text: &str) -> Fingerprint {
    Digest::of(text).into()
}
