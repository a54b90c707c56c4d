//! The table of workers. An operation has one at most, whichever watch has started it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use super::worker::IpcWorker;
use crate::engine::{Fingerprint, OperationKey, RequestId};
use crate::exec::run_spec::RunSpec;
use crate::reactor::{ChildEvent, ChildId, Children};

#[derive(Default)]
pub struct IpcWorkers {
    entries: BTreeMap<OperationKey, Entry>,
    has_new_request: bool,
}

struct Entry {
    worker: IpcWorker,
    name: Rc<str>,
    /// The watch that has used it last, and with which it ends.
    watch: RequestId,
    settings: Fingerprint,
    /// It serves no further run.
    is_retired: bool,
}

/// Equal for runs that would start the same worker.
fn settings_of(spec: &RunSpec) -> Fingerprint {
    let step = &spec.context.plan().steps[spec.step.index];
    step.declared_inputs.combine(spec.context.environment_hash())
}

impl IpcWorkers {
    /// A worker trusts what it remembers of the outputs, so it retires when anything else is about to write them.
    pub(in crate::exec) fn note_new_run(&mut self, spec: &RunSpec) {
        let Some(entry) = self.entries.get_mut(&spec.context.graph().key(spec.step.index)) else {
            return;
        };
        if entry.settings != settings_of(spec) || spec.options.were_outputs_changed {
            entry.is_retired = true;
        } else {
            entry.watch = spec.request;
        }
    }

    /// A new worker must wait for that, since the old one may hold a port.
    pub(in crate::exec) fn is_retiring(&self, key: OperationKey) -> bool {
        self.entries.get(&key).is_some_and(|entry| entry.is_retired)
    }

    pub(in crate::exec) fn get(&mut self, key: OperationKey) -> Option<&mut IpcWorker> {
        let worker = &mut self.entries.get_mut(&key)?.worker;
        if worker.is_gone() { None } else { Some(worker) }
    }

    pub(in crate::exec) fn insert(&mut self, spec: &RunSpec, worker: IpcWorker) {
        let graph = spec.context.graph();
        let entry = Entry {
            worker,
            name: graph.name(spec.step.index).clone(),
            watch: spec.request,
            settings: settings_of(spec),
            is_retired: false,
        };
        self.entries.insert(graph.key(spec.step.index), entry);
    }

    pub(in crate::exec) fn owns(&self, child: ChildId) -> bool {
        self.entries.values().any(|entry| entry.worker.child() == child)
    }

    pub(in crate::exec) fn handle(&mut self, event: ChildEvent) {
        let mut entries = self.entries.values_mut();
        if let Some(entry) = entries.find(|entry| entry.worker.child() == event.child()) {
            let had_request = entry.worker.requestor.is_some();
            entry.worker.handle(event);
            self.has_new_request |= !had_request && entry.worker.requestor.is_some();
        }
        self.entries.retain(|_, entry| !entry.worker.is_gone());
    }

    /// Ends the workers that are retired, or whose watch is over. One that serves another's build finishes that first.
    pub fn end_unused(&mut self, is_watching: impl Fn(RequestId) -> bool, children: &mut Children, now: Instant) {
        self.entries.retain(|_, entry| !entry.worker.is_gone());
        for entry in self.entries.values_mut() {
            if !entry.worker.is_busy() && (entry.is_retired || !is_watching(entry.watch)) {
                entry.is_retired = true;
                entry.worker.retire(children, now);
            }
        }
    }

    /// Returns how many this watch had. [`Self::end_unused`] ends them.
    pub fn retire_all_of(&mut self, watch: RequestId) -> usize {
        let mut count = 0;
        for entry in self.entries.values_mut() {
            if entry.watch == watch && !entry.is_retired {
                entry.is_retired = true;
                count += 1;
            }
        }
        count
    }

    /// Whether a worker of this watch is still to exit.
    pub fn has_idle_worker_of(&self, watch: RequestId) -> bool {
        let mut entries = self.entries.values();
        entries.any(|entry| entry.watch == watch && !entry.worker.is_busy() && !entry.worker.is_gone())
    }

    /// Whether a worker has asked for a run since the last call.
    pub fn take_has_new_request(&mut self) -> bool {
        std::mem::take(&mut self.has_new_request)
    }

    /// The name of an operation whose worker has asked this watch for a run, and of who in it has asked.
    pub fn first_request(&self, watch: RequestId) -> Option<(&str, &str)> {
        let mut entries = self.entries.values().filter(|entry| entry.can_ask(watch));
        entries.find_map(|entry| Some((&*entry.name, entry.worker.requestor.as_deref()?)))
    }

    /// The operations for which a run was asked of this watch.
    pub fn take_requests(&mut self, watch: RequestId) -> Vec<OperationKey> {
        let mut keys = Vec::new();
        for (&key, entry) in &mut self.entries {
            if entry.can_ask(watch) && entry.worker.requestor.take().is_some() {
                keys.push(key);
            }
        }
        keys
    }

    pub(in crate::exec) fn deadline(&self) -> Option<Instant> {
        self.entries.values().filter_map(|entry| entry.worker.deadline()).min()
    }
}

impl Entry {
    fn can_ask(&self, watch: RequestId) -> bool {
        self.watch == watch && !self.is_retired && !self.worker.is_busy()
    }
}
