//! All that one build has to do with other machines: its downloads, its uploads and its cobuild.

use std::collections::{HashMap, HashSet};
use std::rc::{Rc, Weak};

use super::cobuild::Cobuild;
use super::transfers::{Transfer, Transfers};
use crate::cache::{RemoteCache, local as cache};
use crate::daemon::order::Order;
use crate::daemon::services::Services;
use crate::daemon::worker::Direction;
use crate::engine::{RequestId, StepKind};
use crate::workspace::CacheProvider;

/// Each costs a few hashes and a look at the local cache.
const STEPS_LOOKED_AHEAD_PER_CALL: usize = 64;

pub struct Outpost {
    /// Gone once the build and its last run have ended. Only uploads go on after that.
    pub(super) order: Weak<Order>,
    pub(super) request: RequestId,
    /// `None` for a cache that is only local, like `uploads`.
    pub downloads: Option<Transfers>,
    /// Also `None` if the remote cache may not be written.
    pub uploads: Option<Transfers>,
    pub cobuild: Option<Cobuild>,
    /// By id, so that a miss costs one request.
    lookups: HashMap<String, Transfer>,
    /// The first step that fetching ahead has not come to.
    next_step_ahead: usize,
    /// Whom the client knows the build to wait for.
    pub announced_waits: HashSet<String>,
}

impl Outpost {
    /// `None` for a build that needs no other machine.
    pub(super) fn open(services: &mut Services, order: &Rc<Order>) -> Option<Self> {
        let cache = order.cache()?;
        if cache.provider == CacheProvider::LocalOnly && cache.cobuild.is_none() {
            return None;
        }
        let remote = RemoteCache::new(cache, &order.caller.environment).transpose();
        let transfers = |direction| {
            remote
                .clone()
                .map(|remote| Transfers::new(direction, remote, cache.folder.clone(), order.caller.umask))
        };
        Some(Self {
            order: Rc::downgrade(order),
            request: order.caller.request,
            downloads: transfers(Direction::Download),
            uploads: transfers(Direction::Upload).filter(|_| cache.remote_write_allowed),
            cobuild: cache
                .cobuild
                .as_ref()
                .map(|configuration| Cobuild::join(services, order, cache, configuration)),
            lookups: HashMap::new(),
            next_step_ahead: 0,
            announced_waits: HashSet::new(),
        })
    }

    /// The one download of an operation's own entry.
    pub fn look_up(&mut self, id: &str) -> Option<Transfer> {
        let downloads = self.downloads.as_mut()?;
        Some(
            self.lookups
                .entry(id.to_owned())
                .or_insert_with(|| downloads.add(id.to_owned()))
                .clone(),
        )
    }

    /// Whether an entry that is saved here can reach other runners, by upload or through a folder that they share.
    pub fn can_share_entries(&self) -> bool {
        self.downloads.is_none() || self.uploads.as_ref().is_some_and(Transfers::is_usable)
    }

    pub(super) fn transfers(&mut self, direction: Direction) -> Option<&mut Transfers> {
        match direction {
            Direction::Download => self.downloads.as_mut(),
            Direction::Upload => self.uploads.as_mut(),
        }
    }

    /// Queues the download for the next step that will need one, and returns whether it found one.
    pub(super) fn fetch_ahead(&mut self, services: &mut Services) -> bool {
        let is_wanted = |order: &Rc<Order>| {
            order.build.command.incremental && self.downloads.as_ref().is_some_and(Transfers::is_usable)
        };
        let Some(order) = self.order.upgrade().filter(is_wanted) else {
            return false;
        };
        let plan = &order.reading.plan;
        for step in (self.next_step_ahead..plan.steps.len()).take(STEPS_LOOKED_AHEAD_PER_CALL) {
            self.next_step_ahead = step + 1;
            if plan.steps[step].kind == StepKind::Script
                && !services.engine.has_record_of(plan, step)
                && let Some((configuration, id)) = order.reading.cache_entry(step)
                && !self.lookups.contains_key(&id)
                && !cache::contains(&configuration.folder, &id)
            {
                return self.look_up(&id).is_some();
            }
        }
        services.wants_another_turn |= self.next_step_ahead < plan.steps.len();
        false
    }

    /// Ends all but the uploads.
    pub(super) fn wind_down(&mut self, services: &mut Services) {
        if let Some(mut downloads) = self.downloads.take() {
            downloads.close(services);
        }
        if let Some(cobuild) = self.cobuild.take() {
            cobuild.leave(services);
        }
    }

    pub(super) fn give_up_uploads(&mut self, services: &mut Services) {
        if let Some(uploads) = &mut self.uploads {
            uploads.close(services);
        }
    }

    pub(super) fn unfinished_uploads(&self) -> impl Iterator<Item = &Transfer> {
        self.uploads.iter().flat_map(Transfers::unfinished)
    }
}
