//! Keeps the engine's records on disk, and checks them against the skip files and outputs that are there.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;
use std::rc::Rc;
use std::task::Poll;

use serde::{Deserialize, Serialize};

use super::blueprint::Keys;
use super::origin::Origin;
use super::reading::Reading;
use super::services::Services;
use crate::base::Umask;
use crate::base::{Digest, FileStamp, Result};
use crate::engine::{CachePolicy, DiskCheck, EngineEvent, OperationKey, Record, RecordState, ReuseStrategy, Step};
use crate::inputs::{OutputStat, PathWatchId};
use crate::store::{Journal, input_manifest, skip_file};

/// Each is about two milliseconds' worth.
const JOURNAL_ENTRIES_PER_TURN: usize = 1000;
const INSPECTIONS_PER_TURN: usize = 100;

pub struct Records {
    pub keys: Keys,
    journal: Journal<Stored>,
    proofs: HashMap<OperationKey, Proof>,
    /// What was just seen on disk. It becomes the proof if the engine makes a record of it.
    candidates: HashMap<OperationKey, Proof>,
    guards: HashMap<OperationKey, Vec<PathWatchId>>,
    /// Records that a dry run has made, without the lease.
    unwritten: HashSet<OperationKey>,
    unstarted: VecDeque<Inspection>,
    /// In the order in which their surveys will be ready.
    started: VecDeque<(Inspection, Option<FileStamp>, Option<PathWatchId>)>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    record: Record,
    proof: Proof,
}

/// What was on disk when a record was made.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Proof {
    skip_file: Option<FileStamp>,
    outputs: Digest,
    /// The output folders that existed.
    folders: Vec<String>,
    /// The end of the fingerprint of the inputs, which a void record forgets. It only explains.
    inputs: Option<u32>,
}

struct Inspection {
    reading: Rc<Reading>,
    step: usize,
}

impl Records {
    pub fn new(temp_folder: &Path) -> Self {
        Self {
            keys: Keys::default(),
            journal: Journal::new(temp_folder),
            proofs: HashMap::new(),
            candidates: HashMap::new(),
            guards: HashMap::new(),
            unwritten: HashSet::new(),
            unstarted: VecDeque::new(),
            started: VecDeque::new(),
        }
    }

    pub fn move_to(&mut self, temp_folder: &Path) {
        self.journal = Journal::new(temp_folder);
    }

    /// Reads what earlier and other daemons have written.
    pub fn catch_up(&mut self, services: &mut Services) -> Poll<()> {
        for (text, stored) in self.journal.catch_up(JOURNAL_ENTRIES_PER_TURN) {
            let key = self.keys.intern(&text);
            let Stored { record, proof } = stored.unwrap_or(Stored {
                record: Record::default(),
                proof: Proof::default(),
            });
            self.proofs.insert(key, proof);
            services.tell(EngineEvent::RecordFound { key, record });
        }
        if self.journal.has_more() {
            services.wants_another_turn = true;
            return Poll::Pending;
        }
        if let Some(lease) = &services.lock.lease
            && (self.journal.take_replaced() || self.journal.wants_compaction(self.proofs.len()))
        {
            let stored = |(&key, proof): (_, &Proof)| {
                (
                    self.keys.text(key),
                    Stored {
                        record: services.engine.record(key),
                        proof: proof.clone(),
                    },
                )
            };
            log_failure(self.journal.rewrite(self.proofs.iter().map(stored), lease.umask()));
        }
        if services.lock.lease.is_some() {
            for key in std::mem::take(&mut self.unwritten) {
                self.write(services, key, services.engine.record(key));
            }
        }
        Poll::Ready(())
    }

    pub fn remember(&mut self, services: &Services, key: OperationKey, record: Record) {
        let proof = self.proofs.entry(key).or_default();
        if let Some(seen) = self.candidates.remove(&key).filter(|_| describes_outputs(record.state)) {
            *proof = seen;
        }
        self.write(services, key, record);
    }

    fn write(&mut self, services: &Services, key: OperationKey, record: Record) {
        if services.lock.lease.is_none() {
            self.unwritten.insert(key);
        } else if let Some(lease) = &services.lock.lease
            && let Some(proof) = self.proofs.get(&key).cloned()
        {
            log_failure(
                self.journal
                    .put(self.keys.text(key), &Stored { record, proof }, lease.umask()),
            );
        }
    }

    /// The digest of the output folders when the operation was last recorded.
    pub fn outputs_digest(&self, key: OperationKey) -> Option<Digest> {
        self.proofs.get(&key).map(|proof| proof.outputs)
    }

    pub fn origin(&self, services: &Services, key: OperationKey) -> Option<Origin> {
        input_manifest::read(&services.lock.temp_folder, self.keys.text(key))
    }

    /// Whether the operation is known to have had other inputs when it was last recorded.
    pub fn had_other_inputs(&self, step: &Step) -> bool {
        self.proofs
            .get(&step.key)
            .and_then(|proof| proof.inputs)
            .is_some_and(|then| then != step.inputs.0 as u32)
    }

    /// The output folders that the operation had when it was last recorded.
    pub fn output_folders(&self, key: OperationKey) -> &[String] {
        self.proofs.get(&key).map_or(&[], |proof| &proof.folders)
    }

    /// Makes sure that nothing on disk vouches for the step any more.
    pub fn revoke(&mut self, reading: &Reading, step: usize) -> Result<()> {
        let blueprint = &reading.blueprint;
        self.proofs
            .entry(blueprint.parts[step].key)
            .and_modify(|proof| proof.skip_file = None);
        skip_file::remove(&blueprint.project_folder(step), &blueprint.operation(step).log_id)
    }

    pub fn stop_guarding(&mut self, services: &mut Services, key: OperationKey) {
        self.guards
            .remove(&key)
            .into_iter()
            .flatten()
            .for_each(|guard| services.release_guard(guard));
    }

    /// Surveys the step's output folders, if it has any, and watches them from then on.
    pub fn guard_outputs(&mut self, services: &mut Services, reading: &Reading, step: usize) -> Option<PathWatchId> {
        let blueprint = &reading.blueprint;
        let folders =
            Some(blueprint.operation(step).settings.output_folders()).filter(|folders| !folders.is_empty())?;
        let guard = services.tracker.watch_outputs(blueprint.project_folder(step), folders);
        Some(self.keep_guard(services, blueprint.parts[step].key, guard))
    }

    fn guard_skip_file(&mut self, services: &mut Services, reading: &Reading, step: usize, stamp: Option<FileStamp>) {
        let guard = services
            .tracker
            .watch_files(vec![(skip_file_path(reading, step), stamp)]);
        self.keep_guard(services, reading.blueprint.parts[step].key, guard);
    }

    fn keep_guard(&mut self, services: &mut Services, key: OperationKey, guard: PathWatchId) -> PathWatchId {
        self.guards.entry(key).or_default().push(guard);
        services.report_trips(guard, key)
    }

    /// Notes what a run has left, with a skip file if its result may be reused that way.
    pub fn note_run(
        &mut self,
        services: &mut Services,
        umask: Umask,
        reading: &Reading,
        step: usize,
        survey: &OutputStat,
        policy: CachePolicy,
    ) -> Result<()> {
        let files = reading.files_of(step).filter(|_| policy.skip_file);
        let written = files.map(|files| {
            let entries: Vec<_> = files.entries().collect();
            let arguments = reading.blueprint.operation(step).command.as_deref().unwrap_or_default();
            let entries = entries.iter().map(|(path, id)| (&**path, id));
            skip_file::write(
                &skip_file_path(reading, step),
                entries,
                arguments,
                reading.variables_digest(step),
                umask,
            )
        });
        let key = reading.blueprint.parts[step].key;
        if services.lock.lease.is_some() && policy.input_manifest {
            log_failure(input_manifest::write(
                &services.lock.temp_folder,
                self.keys.text(key),
                &Origin::of(reading, step),
                umask,
            ));
        }
        let stamp = written.clone().and_then(Result::ok);
        self.guard_skip_file(services, reading, step, stamp);
        self.candidates.insert(key, Proof::new(reading, step, stamp, survey));
        written.transpose().map(drop)
    }

    pub fn inspect(&mut self, services: &mut Services, reading: Rc<Reading>, step: usize) {
        self.unstarted.push_back(Inspection { reading, step });
        services.wants_another_turn = true;
    }

    pub fn advance(&mut self, services: &mut Services) {
        for _ in self.started.len()..INSPECTIONS_PER_TURN {
            let Some(inspection) = self.unstarted.pop_front() else {
                break;
            };
            self.start(services, inspection);
        }
        if !self.started.is_empty() {
            services.advance_tracker();
        }
        while let Some(&(_, skip_file, guard)) = self.started.front() {
            let Some(survey) = survey_of(services, guard) else {
                break;
            };
            let Some((Inspection { reading, step }, ..)) = self.started.pop_front() else {
                break;
            };
            let key = reading.blueprint.parts[step].key;
            let evidence = self.weigh(
                services.engine.record(key),
                &reading,
                step,
                Proof::new(&reading, step, skip_file, &survey),
            );
            services.tell(EngineEvent::DiskChecked { key, result: evidence });
            if self
                .guards
                .get(&key)
                .into_iter()
                .flatten()
                .any(|&guard| services.has_tripped(guard))
            {
                services.tell(EngineEvent::OutputsChanged { key });
            }
        }
        services.wants_another_turn |= !self.unstarted.is_empty();
    }

    fn start(&mut self, services: &mut Services, inspection: Inspection) {
        let Inspection { ref reading, step } = inspection;
        let key = reading.blueprint.parts[step].key;
        self.stop_guarding(services, key);
        let (stamp, state) = (
            FileStamp::at(&skip_file_path(reading, step)),
            services.engine.record(key).state,
        );
        if stamp.is_none() && !describes_outputs(state) {
            return services.tell(EngineEvent::DiskChecked {
                key,
                result: DiskCheck::Invalid(state),
            });
        }
        self.guard_skip_file(services, reading, step, stamp);
        let guard = self.guard_outputs(services, reading, step);
        self.started.push_back((inspection, stamp, guard));
    }

    fn weigh(&mut self, record: Record, reading: &Reading, step: usize, seen: Proof) -> DiskCheck {
        let key = reading.blueprint.parts[step].key;
        let known = self.proofs.get(&key).cloned().unwrap_or_default();
        if seen.skip_file == known.skip_file {
            return match describes_outputs(record.state) {
                true if seen.outputs == known.outputs => DiskCheck::Intact,
                true => DiskCheck::Invalid(RecordState::OutputsDamaged),
                false => DiskCheck::Invalid(record.state),
            };
        }
        let is_adoptable = reading.plan.steps[step].reuse == ReuseStrategy::SkipFile;
        let found = is_adoptable
            .then(|| skip_file::read(&skip_file_path(reading, step)))
            .flatten();
        match found.filter(|found| Some(found.stamp) == seen.skip_file && reading.is_vouched_for(step, found)) {
            None if record.state == RecordState::NeverBuilt => DiskCheck::Invalid(RecordState::NeverBuilt),
            None => DiskCheck::Invalid(RecordState::ChangedByNativeRush),
            Some(_)
                if known
                    .folders
                    .iter()
                    .any(|folder| !reading.blueprint.project_folder(step).join(folder).exists()) =>
            {
                DiskCheck::Invalid(RecordState::OutputsDamaged)
            }
            Some(found) => {
                self.candidates.insert(key, seen);
                DiskCheck::SkipFile {
                    written_ns: found.stamp.modified_ns,
                }
            }
        }
    }
}

impl Proof {
    fn new(reading: &Reading, step: usize, skip_file: Option<FileStamp>, survey: &OutputStat) -> Self {
        let declared = reading
            .blueprint
            .operation(step)
            .settings
            .output_folders()
            .iter()
            .zip(&survey.present);
        let folders = declared
            .filter(|(_, is_present)| **is_present)
            .map(|(folder, _)| folder.clone())
            .collect();
        Self {
            skip_file,
            outputs: survey.digest,
            folders,
            inputs: Some(reading.plan.steps[step].inputs.0 as u32),
        }
    }
}

/// `None` while the folders are being walked. With no guard there are no folders.
pub fn survey_of(services: &Services, guard: Option<PathWatchId>) -> Option<OutputStat> {
    guard.map_or_else(
        || Some(OutputStat::default()),
        |guard| services.tracker.output_stat(guard).cloned(),
    )
}

fn skip_file_path(reading: &Reading, step: usize) -> std::path::PathBuf {
    skip_file::path(
        &reading.blueprint.project_folder(step),
        &reading.blueprint.operation(step).log_id,
    )
}

pub fn describes_outputs(state: RecordState) -> bool {
    matches!(
        state,
        RecordState::Reusable | RecordState::Provisional | RecordState::Warned | RecordState::OutOfDate
    )
}

/// Every record is checked against the disk before it is believed, so losing one costs only time.
fn log_failure(result: Result<()>) {
    if let Err(error) = result {
        log::warn!("{error}");
    }
}
