//! The remote sessions of all builds. It shares the transfers between them, and ends each session when it is done.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use super::cobuild::Cobuild;
use super::session::RemoteSession;
use super::transfer_queue::{Direction, TransferId};
use crate::base::Error;
use crate::engine::{BuildId, Engine, RequestId};
use crate::helpers::Helpers;
use crate::plan::BuildContext;
use crate::reactor::Turn;

/// For all builds together. A transfer mostly waits, so this does not follow the cores.
const TRANSFERS_PER_DIRECTION_MAX: usize = 8;

#[derive(Default)]
pub struct RemoteSessions {
    sessions: BTreeMap<BuildId, RemoteSession>,
    /// When the uploads of a stopping daemon are given up.
    give_up_at: Option<Instant>,
    events: Vec<RemoteEvent>,
}

pub enum RemoteEvent {
    Opened(RequestId),
    Notice(RequestId, String),
    /// A transfer has failed. The request may be over by now.
    Warning(RequestId, String),
    CobuildLost(RequestId, Error),
    /// The daemon is stopping, and this many uploads will not happen.
    UploadsGivenUp(usize),
}

#[derive(Clone, Copy)]
pub struct Upload {
    build: BuildId,
    transfer: TransferId,
}

impl RemoteSessions {
    /// Called for each run, so that a build with nothing to do asks nobody.
    pub(in crate::exec) fn open(
        &mut self,
        build: BuildId,
        request: RequestId,
        context: &Rc<BuildContext>,
        helpers: &mut Helpers,
    ) {
        if self.sessions.contains_key(&build) {
            return;
        }
        let Some(session) = RemoteSession::open(request, context, helpers) else {
            return;
        };
        if let Some(notice) = session.cobuild.as_ref().and_then(|cobuild| cobuild.joining_notice()) {
            self.events.push(RemoteEvent::Notice(request, notice));
        }
        self.events.push(RemoteEvent::Opened(request));
        self.sessions.insert(build, session);
    }

    /// `None` for a build that needs no other machine.
    pub(in crate::exec) fn session(&mut self, build: BuildId) -> Option<&mut RemoteSession> {
        self.sessions.get_mut(&build)
    }

    /// Takes the helpers' replies.
    pub(in crate::exec) fn receive(&mut self, helpers: &mut Helpers) {
        for session in self.sessions.values_mut() {
            session.receive(helpers);
            if let Some(error) = session.cobuild.as_mut().and_then(Cobuild::take_loss) {
                self.events.push(RemoteEvent::CobuildLost(session.request, error));
            }
        }
        // Now, because a failed upload may be all that a client still waits for.
        self.collect_warnings();
    }

    fn collect_warnings(&mut self) {
        for session in self.sessions.values_mut() {
            for warning in session.take_warnings() {
                self.events.push(RemoteEvent::Warning(session.request, warning));
            }
        }
    }

    pub(in crate::exec) fn close_unused(&mut self, has_runs: impl Fn(BuildId) -> bool, helpers: &mut Helpers) {
        for (&build, session) in &mut self.sessions {
            if session.is_build_finished() && !has_runs(build) {
                session.close(helpers);
            }
        }
    }

    /// Gives the helpers what has been asked for since the last call.
    pub(in crate::exec) fn send(&mut self, engine: &Engine, helpers: &mut Helpers, turn: &Turn) {
        if self.give_up_at.is_some_and(|time| time <= turn.now()) {
            self.give_up_at = None;
            self.give_up_uploads(helpers, turn);
        }
        self.start_transfers(Direction::Upload, helpers, turn);
        self.start_transfers(Direction::Download, helpers, turn);
        self.prefetch(engine, helpers, turn);

        for session in self.sessions.values_mut() {
            if let Some(cobuild) = &mut session.cobuild {
                cobuild.send(helpers, turn);
            }
        }
        self.collect_warnings();
        self.sessions.retain(|_, session| !session.is_done());
    }

    fn free_transfer_count(&mut self, direction: Direction) -> usize {
        let queues = self
            .sessions
            .values_mut()
            .filter_map(|session| session.queue(direction));
        TRANSFERS_PER_DIRECTION_MAX.saturating_sub(queues.map(|queue| queue.active_count()).sum())
    }

    fn start_transfers(&mut self, direction: Direction, helpers: &mut Helpers, turn: &Turn) {
        self.share_transfers(direction, |session| match session.queue(direction) {
            Some(queue) => queue.start_next(helpers, turn),
            None => false,
        });
    }

    /// Uses what the runs leave free to download the entries of later steps.
    fn prefetch(&mut self, engine: &Engine, helpers: &mut Helpers, turn: &Turn) {
        self.share_transfers(Direction::Download, |session| {
            session.prefetch_next(engine, helpers, turn)
        });
    }

    /// Lets the sessions take turns for as long as there is room. `start_one` returns whether it started a transfer.
    fn share_transfers(&mut self, direction: Direction, mut start_one: impl FnMut(&mut RemoteSession) -> bool) {
        let mut free_count = self.free_transfer_count(direction);
        loop {
            let free_before = free_count;
            for session in self.sessions.values_mut() {
                if free_count > 0 && start_one(session) {
                    free_count -= 1;
                }
            }
            if free_count == free_before {
                return;
            }
        }
    }

    pub fn unfinished_uploads(&self) -> Vec<Upload> {
        let mut uploads = Vec::new();
        for (&build, session) in &self.sessions {
            uploads.extend(session.unfinished_uploads().map(|transfer| Upload { build, transfer }));
        }
        uploads
    }

    pub(in crate::exec) fn has_uploads(&self) -> bool {
        let mut sessions = self.sessions.values();
        sessions.any(|session| session.unfinished_uploads().next().is_some())
    }

    pub fn is_finished(&self, upload: Upload) -> bool {
        let session = self.sessions.get(&upload.build);
        session.is_none_or(|session| session.poll_upload(upload.transfer).is_ready())
    }

    /// Whether runs of the request wait for their uploads, as they do in a cobuild.
    pub fn is_in_cobuild(&self, request: RequestId) -> bool {
        let mut sessions = self.sessions.values();
        sessions.any(|session| session.request == request && session.cobuild.is_some())
    }

    pub fn has_session_of(&self, request: RequestId) -> bool {
        self.sessions.values().any(|session| session.request == request)
    }

    pub fn cancel_uploads(&mut self, request: RequestId, helpers: &mut Helpers) {
        for session in self.sessions.values_mut() {
            if session.request == request {
                session.cancel_uploads(helpers);
            }
        }
    }

    pub fn give_up_uploads_at(&mut self, time: Instant) {
        self.give_up_at = Some(time);
    }

    fn give_up_uploads(&mut self, helpers: &mut Helpers, turn: &Turn) {
        let count = self.unfinished_uploads().len();
        if count > 0 {
            self.events.push(RemoteEvent::UploadsGivenUp(count));
            turn.request_another();
        }
        for session in self.sessions.values_mut() {
            session.cancel_uploads(helpers);
        }
    }

    pub fn take_events(&mut self) -> Vec<RemoteEvent> {
        std::mem::take(&mut self.events)
    }

    pub(in crate::exec) fn has_sessions(&self) -> bool {
        !self.sessions.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.give_up_at
    }
}
