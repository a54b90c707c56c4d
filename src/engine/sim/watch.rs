//! Plays the daemon's part in a watch: submits its passes, and compares its inputs between them.

use std::time::Duration;

use super::client::{ClientStage, SimClient};
use super::simulator::Simulator;
use crate::engine::*;

const DEBOUNCE: Duration = Duration::from_millis(50);

/// The input that stands for a pass with no plan. The others are the projects, from 1, and the versions of the graph.
const PLANNING_FAILED: Fingerprint = Fingerprint(u128::MAX);
const SHARED_FILE: Fingerprint = Fingerprint(u128::MAX - 1);

impl Simulator {
    pub fn begin_pass(&mut self, request: RequestId) {
        let pass_count = self.client(request).pass_count + 1;
        let mut command = self.client(request).command.clone();
        command.wait_timeout_ms = None;

        let mut client = self.submit_as(request, command);
        client.pass_count = pass_count;
        *self.client_mut(request) = client;
    }

    pub fn end_pass(&mut self, request: RequestId) {
        let client = self.client_mut(request);
        if client.command.watches && !client.is_cancelled {
            client.stage = ClientStage::WatchIdle;
            self.tell(EngineEvent::WatchPassEnded {
                request,
                debounce: DEBOUNCE,
            });
        }
    }

    pub fn end_watch(&mut self, request: RequestId) {
        self.tell(EngineEvent::WatchEnded { request });
        let client = self.client_mut(request);
        if client.stage == ClientStage::WatchIdle {
            client.stage = ClientStage::Replied;
        }
    }

    pub fn check_watch_inputs(&mut self, request: RequestId) {
        if self.client(request).stage == ClientStage::WatchIdle {
            self.tell(EngineEvent::WatchInputsChecked {
                request,
                changes: self.changes_since_last_pass(self.client(request)),
                must_poll: false,
            });
        }
    }

    pub fn changes_since_last_pass(&self, client: &SimClient) -> InputChanges {
        let mut changes = InputChanges::new();
        let Some(plan) = &client.plan else {
            changes.insert(PLANNING_FAILED, Fingerprint(0));
            return changes;
        };

        if client.graph_version != self.disk.graph.version {
            let input = Fingerprint(u128::from(self.disk.graph.version) << 64);
            changes.insert(input, Fingerprint(0));
        }
        for step in &plan.steps {
            if self.disk.graph.operations[step.key.0].reads_shared_file && client.shared_versions.len() > 1 {
                changes.insert(SHARED_FILE, Fingerprint(self.disk.shared.into()));
            }
            let source = self.disk.sources[step.project];
            if source != client.sources[step.project] {
                changes.insert(Fingerprint(step.project as u128 + 1), Fingerprint(source.into()));
            }
        }
        changes
    }
}
