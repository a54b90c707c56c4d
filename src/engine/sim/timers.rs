//! Completes what takes time in the simulated daemon, such as planning and checks of the disk.

use std::rc::Rc;

use super::client::ClientStage;
use super::command::{SimCommand, SimSnapshot};
use super::disk::{SimInputs, SourceVersion};
use super::native::build_natively;
use super::simulator::Simulator;
use crate::engine::*;

#[derive(Debug)]
pub enum SimTimer {
    CheckWatchInputs(RequestId),
    Plan(RequestId),
    FinishRequest(RequestId),
    CheckDisk {
        key: OperationKey,
        /// What a skip file must say, where skip files count.
        adoptable: Option<SimInputs>,
    },
    CheckObservation {
        key: OperationKey,
        purpose: CheckPurpose,
        planned_sources: Vec<SourceVersion>,
    },
    SyncCopies(OperationKey),
    WantSlot(RunId),
    ReadInputs(RunId),
    ExitRun(RunId),
    EndRun(RunId),
    KeepResult(RunId, CachePolicy),
    EndNativeRush(SimCommand),
}

impl Simulator {
    pub fn fire(&mut self, timer: SimTimer) {
        match timer {
            SimTimer::CheckWatchInputs(request) => self.check_watch_inputs(request),
            SimTimer::Plan(request) => {
                let has_planning_failed = self.happens(2);
                if has_planning_failed || self.client(request).is_cancelled {
                    self.finish_request(request);
                } else {
                    self.plan(request);
                }
            }
            SimTimer::FinishRequest(request) => self.finish_request(request),
            SimTimer::CheckDisk { key, adoptable } => {
                let result = self.disk.check(key.0, adoptable);
                self.disk_check_count -= 1;
                self.tell(EngineEvent::DiskChecked { key, result });
            }
            SimTimer::CheckObservation {
                key,
                purpose,
                planned_sources,
            } => self.end_observation_check(key, purpose, &planned_sources),
            SimTimer::SyncCopies(key) => {
                self.disk_check_count -= 1;
                self.tell(EngineEvent::CopiesSynced {
                    key,
                    has_succeeded: true,
                });
            }
            SimTimer::WantSlot(run) => self.want_slot(run),
            SimTimer::ReadInputs(run) => self.read_inputs(run),
            SimTimer::ExitRun(run) => self.exit_run(run),
            SimTimer::EndRun(run) => self.end_run(run),
            SimTimer::KeepResult(run, policy) => self.close_run(run, policy),
            SimTimer::EndNativeRush(command) => self.end_native_rush(&command),
        }
    }

    fn plan(&mut self, request: RequestId) {
        let command = self.client(request).command.clone();
        let snapshot = if !command.watches && self.happens(2) {
            SimSnapshot::Unknown { unique: request.0 + 1 }
        } else {
            SimSnapshot::Known
        };
        let plan = Rc::new(command.plan(&self.disk, snapshot));

        let client = &mut self.clients[request.0 as usize];
        client.stage = ClientStage::Planned;
        client.plan = Some(plan.clone());
        client.graph_version = self.disk.graph.version;
        client.selected_operations = command.selected_operations(&self.disk.graph);
        client.sources = self.disk.sources.clone();
        client.shared_versions = vec![self.disk.shared];
        // These ids are not in the order of the plans, which the engine must not rely on.
        let build = BuildId(request.0 << 32 | client.pass_count as u64);

        self.note_edits_seen_by(request);
        self.builds.insert(build, request);
        self.tell(EngineEvent::Planned {
            request,
            build,
            plan,
            options: command.options,
        });
    }

    /// Marks the runs for which the request's new plan has other sources.
    fn note_edits_seen_by(&mut self, request: RequestId) {
        let planner = &self.clients[request.0 as usize];
        for run in self.runs.values_mut() {
            let owner = &self.clients[run.request.0 as usize];
            for operation in self.disk.graph.closure(run.operation) {
                let then = owner.planned_inputs(&self.disk, operation);
                let now = planner.planned_inputs(&self.disk, operation);
                if planner.has_planned(operation) && then.parameter == now.parameter && then.source != now.source {
                    run.plan_saw_edit = true;
                }
            }
        }
    }

    fn finish_request(&mut self, request: RequestId) {
        self.client_mut(request).stage = ClientStage::Finished;
        self.tell(EngineEvent::RequestFinished { request });
    }

    fn end_native_rush(&mut self, command: &SimCommand) {
        self.note(&format_args!("native Rush ends {command:?}"));
        for operation in build_natively(command, &mut self.disk) {
            self.report_outputs_changed(operation);
        }
        self.lock = None;
        self.tell(EngineEvent::LockMayBeFree);
    }
}
