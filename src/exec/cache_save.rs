//! Passes a run's result on: into the local cache, then the remote one, and only then to the runners of its cobuild.

use std::rc::Rc;
use std::task::{Poll, ready};

use super::remote::{Publication, QueryId, RemoteSession, TransferId};
use crate::base::{Digest, Result};
use crate::cache::ObservedKey;
use crate::cache::cobuild::CobuildQuery;
use crate::cache::local::{OperationMetadata, SaveResult};
use crate::engine::Fingerprint;
use crate::helpers::{Helpers, PendingJob, Transfer};
use crate::plan::BuildContext;
use crate::store::ObservationFile;

/// What an entry is made of, besides the files.
pub struct RecordedOutputs {
    pub duration_ms: u32,
    /// The entry is made only if the output folders still have this digest.
    pub digest: Digest,
    pub observation: Option<ObservationFile>,
    /// Of that observation, if the entry is to be found by it.
    pub unobserved_inputs: Option<Fingerprint>,
    /// Whether a script has just made them.
    pub is_from_script: bool,
}

/// Hundreds can wait behind quick scripts, so it holds little until its turn comes.
pub struct CacheSave {
    context: Rc<BuildContext>,
    step: usize,
    outputs: RecordedOutputs,
    publication: Option<Box<Publication>>,
    stage: SaveStage,
}

enum SaveStage {
    /// The entry with this id waits for [`CacheSave::start_archiving`].
    Queued(String),
    /// So does an entry of learned outputs.
    LearnedQueued,
    Archiving(String, PendingJob<SaveResult>),
    SavingLearned(PendingJob<()>),
    Uploading(TransferId),
    NothingLeftToStore,
    Publishing(QueryId),
}

impl CacheSave {
    /// It does nothing without [`Self::store_as`], [`Self::store_learned_outputs`] or [`Self::publish`].
    pub fn new(context: Rc<BuildContext>, step: usize, outputs: RecordedOutputs) -> Self {
        Self {
            context,
            step,
            outputs,
            publication: None,
            stage: SaveStage::NothingLeftToStore,
        }
    }

    pub fn store_as(&mut self, id: String) {
        self.stage = SaveStage::Queued(id);
    }

    pub fn store_learned_outputs(&mut self) {
        self.stage = SaveStage::LearnedQueued;
    }

    pub fn publish(&mut self, publication: Publication) {
        self.publication = Some(Box::new(publication));
    }

    /// Returns whether it had an entry queued, which is now being made.
    pub fn start_archiving(&mut self, session: Option<&RemoteSession>, helpers: &mut Helpers) -> bool {
        let id = match &self.stage {
            SaveStage::Queued(id) => id,
            SaveStage::LearnedQueued => {
                self.stage = self
                    .start_saving_learned(helpers)
                    .unwrap_or(SaveStage::NothingLeftToStore);
                return true;
            }
            _ => return false,
        };
        // An id comes only from a build with the cache on.
        let Some(mut entry) = self.context.cache_entry(self.step, id.clone()) else {
            return false;
        };
        entry.observation = self.outputs.observation.clone();
        if let Some(sharing) = &mut entry.sharing {
            sharing.observed_key = self.observed_key();
        }
        let cobuild = session.and_then(|session| session.cobuild.as_ref());
        let metadata = OperationMetadata {
            non_cached_duration_ms: self.outputs.duration_ms.into(),
            cobuild_context_id: cobuild.map(|cobuild| cobuild.context_id.clone()),
            cobuild_runner_id: cobuild.and_then(|cobuild| cobuild.runner_id.clone()),
        };
        let job = helpers.save_entry(entry, metadata, self.outputs.digest);
        self.stage = SaveStage::Archiving(id.clone(), job);
        true
    }

    fn observed_key(&self) -> Option<ObservedKey> {
        self.context.observed_key(self.step, self.outputs.unobserved_inputs?)
    }

    fn start_saving_learned(&self, helpers: &mut Helpers) -> Option<SaveStage> {
        let entry = self.context.learned_entry(self.step, self.observed_key()?);
        let observation = self.outputs.observation.clone()?;
        let caches = self.context.local_caches()?;
        let job = helpers.save_learned(entry, observation, self.outputs.duration_ms, caches);
        Some(SaveStage::SavingLearned(job))
    }

    /// Gives up an entry that is queued or being made, and returns whether there was one.
    pub fn cancel_entry(&mut self, helpers: &mut Helpers) -> bool {
        match std::mem::replace(&mut self.stage, SaveStage::NothingLeftToStore) {
            SaveStage::Queued(_) | SaveStage::LearnedQueued => {}
            SaveStage::Archiving(_, job) => job.cancel(helpers),
            SaveStage::SavingLearned(job) => job.cancel(helpers),
            later_stage => {
                self.stage = later_stage;
                return false;
            }
        }
        true
    }

    /// Whether an entry of Rush's waits for its turn.
    pub fn is_archive_queued(&self) -> bool {
        matches!(self.stage, SaveStage::Queued(_))
    }

    pub fn is_archiving(&self) -> bool {
        matches!(self.stage, SaveStage::Archiving(..) | SaveStage::SavingLearned(_))
    }

    /// It waits for the upload only if a publication follows.
    pub fn poll(&mut self, mut session: Option<&mut RemoteSession>, helpers: &mut Helpers) -> Poll<Result<()>> {
        loop {
            self.stage = match (&self.stage, session.as_deref_mut()) {
                (SaveStage::Queued(_) | SaveStage::LearnedQueued, _) => return Poll::Pending,
                (SaveStage::SavingLearned(job), _) => return job.poll_reply(helpers),
                (SaveStage::Archiving(id, job), session) => {
                    let saved = ready!(job.poll_reply(helpers))?;
                    let (SaveResult::Stored(observed), Some(session)) = (saved, session) else {
                        break;
                    };
                    let upload = session.upload(Transfer::Upload(id.clone()));
                    if let Some(mut observed) = observed {
                        observed.needs_upload |= self.outputs.is_from_script;
                        session.upload(Transfer::UploadObserved(*observed));
                    }
                    match upload {
                        Some(upload) if self.publication.is_some() => SaveStage::Uploading(upload),
                        _ => SaveStage::NothingLeftToStore,
                    }
                }
                (_, None) => break,
                (SaveStage::Uploading(upload), Some(session)) => {
                    let has_arrived = ready!(session.poll_upload(*upload));
                    if !has_arrived {
                        break;
                    }
                    SaveStage::NothingLeftToStore
                }
                (SaveStage::NothingLeftToStore, Some(session)) => {
                    let (Some(publication), Some(cobuild)) = (self.publication.take(), &mut session.cobuild) else {
                        break;
                    };
                    SaveStage::Publishing(
                        cobuild.ask(&publication.step, CobuildQuery::SetCompletedState(publication.state)),
                    )
                }
                (SaveStage::Publishing(query), Some(session)) => {
                    ready!(session.poll_cobuild_reply(*query))?;
                    break;
                }
            };
        }
        Poll::Ready(Ok(()))
    }
}
