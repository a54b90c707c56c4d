//! Plays the daemon's part in observation: compares what a run used with the disk, and reports changes to it.

use std::rc::Rc;

use super::disk::{Disk, Product, SimOutput, SourceVersion};
use super::simulator::Simulator;
use super::timers::SimTimer;
use crate::engine::*;

#[derive(Clone)]
pub struct SimObservation {
    /// A product is told by what went into it.
    pub used: Rc<Product>,
    pub output: SimOutput,
}

impl Disk {
    /// How the files that went into `used` differ now, if they do. No observation shows a parameter, or what a
    /// dependency writes unobserved.
    pub fn compare_inputs(&self, operation: usize, used: &Product) -> Option<ObservationCheck> {
        let now = self.execute(operation, used.inputs.parameter);
        if now.inputs != used.inputs || now.shared != used.shared {
            return Some(ObservationCheck::Changed);
        }
        let mut dependencies = now.read.keys().chain(used.read.keys());
        let has_other_output = dependencies.any(|dependency| {
            let writer = &self.graph.operations[*dependency];
            let is_seen = writer.is_no_op || matches!(writer.coverage, Some(Coverage::Complete | Coverage::AllWrites));
            is_seen && now.read.get(dependency) != used.read.get(dependency)
        });
        has_other_output.then_some(ObservationCheck::DependencyOutputChanged)
    }

    fn compare_observation(&self, operation: usize) -> Option<ObservationCheck> {
        let files = &self.files[operation];
        match &files.observation {
            Some(observation) if observation.output == files.output => {
                self.compare_inputs(operation, &observation.used)
            }
            _ => Some(ObservationCheck::Changed),
        }
    }
}

impl Simulator {
    pub fn edit_shared_file(&mut self, version: SourceVersion) {
        self.note(&format_args!("the shared file is edited to {version}"));
        self.disk.shared = version;
        for client in &mut self.clients {
            client.shared_versions.push(version);
        }
        for operation in 0..self.disk.files.len() {
            if self.disk.graph.operations[operation].reads_shared_file {
                self.report_observed_path_changed(operation);
            }
        }
        self.tell(EngineEvent::FilesChanged);
    }

    /// Reports the change to every operation that may have used a file of the project.
    pub fn report_project_changed(&mut self, project: usize) {
        for operation in 0..self.disk.files.len() {
            if self.disk.graph.projects_read_by(operation).any(|read| read == project) {
                self.report_observed_path_changed(operation);
            }
        }
    }

    /// Nothing is watched for an operation while its script runs.
    pub fn report_observed_path_changed(&mut self, operation: usize) {
        let mut runs = self.runs.values();
        let is_running = runs.any(|run| run.operation == operation && !run.has_exited());
        if !is_running && self.disk.files[operation].observation.is_some() {
            let key = OperationKey(operation);
            self.tell(EngineEvent::ObservedPathsChanged { key });
        }
    }

    pub fn start_observation_check(&mut self, step: StepId, purpose: CheckPurpose) {
        self.disk_check_count += 1;
        self.soon(SimTimer::CheckObservation {
            key: OperationKey(self.operation_of(step)),
            purpose,
            planned_sources: self.client_of(step.build).sources.clone(),
        });
    }

    pub fn end_observation_check(&mut self, key: OperationKey, purpose: CheckPurpose, planned: &[SourceVersion]) {
        let is_edited = |project: usize| planned[project] != self.disk.sources[project];
        let has_edit = self.disk.graph.projects_read_by(key.0).any(is_edited);
        let result = match self.disk.compare_observation(key.0) {
            Some(change) => change,
            None if has_edit && purpose == CheckPurpose::ProveUnaffected => ObservationCheck::Doubtful,
            None => ObservationCheck::Holds {
                checked_ns: self.disk.now_ns(),
            },
        };
        self.disk_check_count -= 1;
        self.tell(EngineEvent::ObservationChecked { key, result });
    }
}
