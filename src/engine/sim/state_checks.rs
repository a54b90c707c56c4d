//! Checks what must hold after every turn, and once nothing more will happen.

use super::client::{ClientStage, SimClient};
use super::disk::as_read;
use super::simulator::Simulator;
use crate::engine::*;

impl Simulator {
    pub fn state(&self) -> WorkspaceState {
        let &(_, state) = self.states.last().unwrap();
        state
    }

    pub fn has_work(&self) -> bool {
        !self.runs.is_empty() || self.disk_check_count > 0 || self.admitted().next().is_some()
    }

    pub fn check_turn(&self) {
        let is_handed_over = self
            .admitted()
            .any(|client| client.command.class == AdmissionClass::Native);
        let needs_lease = self.has_work() && !is_handed_over;
        assert_eq!(
            self.holds_lease(),
            needs_lease,
            "the lease must be held just while there is work"
        );

        self.check_workspace_state();

        assert_eq!(
            self.clients_in(ClientStage::Finished).count(),
            0,
            "a result is held back"
        );
        for client in self.clients_in(ClientStage::Waiting) {
            assert!(
                !client.is_cancelled && !client.has_timed_out(self.now_ms),
                "waits too long"
            );
        }

        let has_live_build = self.clients_in(ClientStage::Planned).any(|client| !client.is_cancelled);
        let has_live_run = self.runs.values().any(|run| !run.is_stopped && !run.has_exited());
        assert!(has_live_build || !has_live_run, "a run goes on for nobody");
    }

    fn check_workspace_state(&self) {
        let working: Vec<_> = self
            .admitted()
            .filter(|client| client.stage != ClientStage::BuildFinished)
            .collect();
        // What a cancelled request counts as depends on how far it had come.
        if working.iter().any(|client| client.is_cancelled) {
            return;
        }

        let expected = if working.iter().any(|client| !client.has_failed_early) {
            WorkspaceState::Executing
        } else if !working.is_empty() {
            WorkspaceState::Draining
        } else if self.holds_lease() {
            WorkspaceState::Cleanup
        } else {
            WorkspaceState::Idle
        };
        assert_eq!(self.state(), expected, "wrong state of the workspace");
    }

    pub fn check_everything_ended(&self) {
        for (request, client) in self.clients.iter().enumerate() {
            let is_answered = matches!(
                client.stage,
                ClientStage::Replied | ClientStage::WatchIdle | ClientStage::Rejected(_) | ClientStage::Lost
            );
            assert!(is_answered, "deadlock of request {request}");
        }

        for client in self.clients_in(ClientStage::WatchIdle) {
            assert!(
                !client.has_dropped_work(),
                "a watch rests with work that it has dropped"
            );
            if !client.has_stopped_rebuild_loop {
                self.check_idle_watch(client);
            }
        }

        assert_eq!(self.lock, None);
        assert_eq!(self.state(), WorkspaceState::Idle);
        assert_eq!(self.engine.running().count(), 0);
        assert_eq!(self.engine.queued().len(), 0);
        assert_eq!(self.engine.waiting().len(), 0);
    }

    /// The watch has built the sources as they are. Unless somebody built otherwise, its outputs are still there.
    fn check_idle_watch(&self, client: &SimClient) {
        assert_eq!(
            self.changes_since_last_pass(client),
            InputChanges::new(),
            "a watch has missed an edit"
        );

        let has_rival = self
            .clients
            .iter()
            .any(|other| other.command.parameter != client.command.parameter);
        if has_rival || self.disk.was_built_natively {
            return;
        }
        for (&operation, status) in &client.finished {
            if status.lets_consumers_run()
                && let Some(product) = &self.disk.files[operation].output
            {
                let source = self.disk.sources[self.disk.graph.operations[operation].project];
                assert_eq!(
                    product.inputs.source,
                    as_read(source),
                    "a watch has left {operation} stale: {status:?}"
                );
                if let Some(shared) = product.shared
                    && !client.command.ignores_dependency_changes
                {
                    assert_eq!(
                        shared, self.disk.shared,
                        "a watch has missed the shared file in {operation}"
                    );
                }
            }
        }
    }
}
