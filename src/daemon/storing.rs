//! Passing a run's result on: into the local cache, then the remote one, and only then to the runners of its cobuild.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Poll, ready};

use super::fleet::{Outpost, Promise, Share, Transfer};
use super::order::Order;
use super::services::Services;
use super::worker::{self, Worker};
use crate::base::{Digest, Result, error};
use crate::cache::cobuild::{CobuildQuery, CobuildReply, CompletedState};
use crate::cache::local::OperationMetadata;

pub struct Storing {
    stage: Stage,
    outpost: Option<Rc<RefCell<Outpost>>>,
    publication: Option<(Share, CompletedState)>,
}

/// An entry that is to be made, provided that the output folders still have the digest `outputs` by then.
///
/// Hundreds can wait behind quick scripts, so each is kept small.
pub struct Draft {
    pub order: Rc<Order>,
    pub step: usize,
    pub id: String,
    pub duration_ms: u32,
    pub outputs: Digest,
}

enum Stage {
    /// It waits for [`Storing::start_saving`].
    Queued(Draft),
    Saving {
        worker: Result<Worker<bool>>,
        id: String,
    },
    Uploading(Transfer),
    Stored,
    Publishing(Promise<Result<CobuildReply>>),
}

impl Storing {
    pub fn new(
        draft: Option<Draft>,
        publication: Option<(Share, CompletedState)>,
        outpost: Option<Rc<RefCell<Outpost>>>,
    ) -> Self {
        Self {
            stage: draft.map_or(Stage::Stored, Stage::Queued),
            outpost,
            publication,
        }
    }

    pub fn start_saving(&mut self, services: &mut Services) {
        if let Stage::Queued(draft) = &self.stage {
            let ids = self
                .outpost
                .as_ref()
                .and_then(|outpost| outpost.borrow().cobuild.as_ref()?.context_and_runner_ids());
            let (cobuild_context_id, cobuild_runner_id) = ids.unzip();
            let state = OperationMetadata {
                non_cached_duration_ms: draft.duration_ms.into(),
                cobuild_context_id,
                cobuild_runner_id,
            };
            let entry = draft
                .order
                .cache_entry(draft.step, draft.id.clone())
                .ok_or_else(|| error!("the cache is off"));
            let worker = entry.and_then(|entry| worker::save(services, entry, state, draft.outputs));
            services.wants_another_turn |= worker.is_err();
            self.stage = Stage::Saving {
                worker,
                id: draft.id.clone(),
            };
        }
    }

    pub fn is_saving(&self) -> bool {
        matches!(self.stage, Stage::Saving { .. })
    }

    /// It does not wait for an upload that no publication follows.
    pub fn poll(&mut self, services: &mut Services) -> Poll<Result<()>> {
        let mut outpost = self.outpost.as_ref().map(|outpost| outpost.borrow_mut());
        loop {
            self.stage = match &self.stage {
                Stage::Queued(_) => return Poll::Pending,
                Stage::Saving { worker, id } => {
                    if !ready!(worker.as_ref().map_err(Clone::clone)?.poll(services))? {
                        return Poll::Ready(Ok(()));
                    }
                    let uploads = outpost.as_mut().and_then(|outpost| outpost.uploads.as_mut());
                    let upload = uploads.map(|uploads| uploads.add(id.clone()));
                    upload
                        .filter(|_| self.publication.is_some())
                        .map_or(Stage::Stored, Stage::Uploading)
                }
                Stage::Uploading(upload) => match ready!(upload.poll()) {
                    true => Stage::Stored,
                    false => return Poll::Ready(Ok(())),
                },
                Stage::Stored => match self
                    .publication
                    .take()
                    .zip(outpost.as_mut().and_then(|it| it.cobuild.as_mut()))
                {
                    Some(((share, completed), cobuild)) => {
                        Stage::Publishing(cobuild.ask(services, &share, CobuildQuery::SetCompletedState(completed)))
                    }
                    None => return Poll::Ready(Ok(())),
                },
                Stage::Publishing(answer) => return answer.poll().map_ok(drop),
            };
        }
    }
}
