//! Plays the daemon's part in a watch, and checks what a watch has achieved once everything rests.

use std::time::Duration;

use super::client::{ClientStage, SimClient};
use super::command::SimCommand;
use super::simulator::Simulator;
use crate::engine::*;

pub const DEBOUNCE_MS: u64 = 50;

impl Simulator {
    pub fn begin_pass(&mut self, request: RequestId) {
        let SimClient {
            command, pass_count, ..
        } = self.client(request);
        let (command, pass_count) = (
            SimCommand {
                wait_timeout_ms: None,
                ..command.clone()
            },
            pass_count + 1,
        );
        *self.client_mut(request) = SimClient {
            pass_count,
            ..self.submit_as(request, command)
        };
    }

    pub fn end_pass(&mut self, request: RequestId) {
        let client = self.client_mut(request);
        if client.command.watches && !client.is_cancelled {
            client.stage = ClientStage::WatchIdle;
            self.tell(EngineEvent::WatchPassEnded {
                request,
                debounce: Duration::from_millis(DEBOUNCE_MS),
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
                changes: self.changes(self.client(request)),
                must_poll: false,
            });
        }
    }

    fn changes(&self, client: &SimClient) -> InputChanges {
        let Some(plan) = &client.plan else {
            return [(Fingerprint(u128::MAX), Fingerprint(0))].into();
        };
        let edited = plan
            .steps
            .iter()
            .map(|step| step.project)
            .filter(|&it| client.sources[it] != self.disk.sources[it]);
        edited
            .map(|project| {
                (
                    Fingerprint(project as u128 + 1),
                    Fingerprint(self.disk.sources[project].into()),
                )
            })
            .collect()
    }

    pub fn apply_own_edit(&mut self, operation: usize) {
        let operation = &self.disk.operations[operation];
        if operation.edits_sources {
            self.edit(operation.project, self.disk.sources[operation.project] + 10);
        }
    }

    /// Every watch has built the sources as they are. Unless somebody built otherwise, its outputs are still there.
    pub fn check_watches(&self) {
        if self.disk.operations.iter().any(|operation| operation.edits_sources) {
            return;
        }
        for client in self
            .clients
            .iter()
            .filter(|client| client.stage == ClientStage::WatchIdle)
        {
            assert_eq!(self.changes(client), InputChanges::new(), "a watch has missed an edit");
            let agrees = |other: &SimClient| other.command.parameter == client.command.parameter;
            if !self.clients.iter().all(agrees) || self.disk.was_built_natively {
                continue;
            }
            for (&operation, status) in client.finished.iter().filter(|it| it.1.lets_consumers_run()) {
                let made = self.disk.files[operation]
                    .output
                    .as_ref()
                    .map(|product| product.inputs.source);
                let source = self.disk.sources[self.disk.operations[operation].project];
                assert!(
                    made.is_none_or(|made| made == source),
                    "a watch rests on stale {operation}: {status:?}"
                );
            }
        }
    }
}
