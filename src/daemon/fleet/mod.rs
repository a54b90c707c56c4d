//! The daemon's dealings with other machines: the remote cache and cobuilds. Worker processes do all the waiting.

mod clusters;
mod cobuild;
mod outpost;
mod promise;
mod transfers;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use self::cobuild::{Share, status_of};
pub use self::outpost::Outpost;
pub use self::promise::Promise;
pub use self::transfers::Transfer;
use super::caller::Caller;
use super::order::Order;
use super::services::Services;
use super::worker::Direction;
use crate::base::Error;
use crate::engine::RequestId;
use crate::protocol::wording::counted;

/// For all builds together. A transfer mostly waits, so this does not follow the cores.
const TRANSFERS_PER_DIRECTION_MAX: usize = 8;

/// How long uploads may keep a daemon that was told to stop.
const UPLOAD_GRACE_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Fleet {
    outposts: Vec<Rc<RefCell<Outpost>>>,
    /// The requests whose results wait for these uploads.
    held_results: BTreeMap<RequestId, Vec<Transfer>>,
    /// A warning that came after its client had left.
    unseen_warning: Option<String>,
    give_up_at: Option<Instant>,
}

impl Fleet {
    /// It is opened for the build's first run, so a build with nothing to do asks nobody.
    pub fn outpost(&mut self, services: &mut Services, order: &Rc<Order>) -> Option<Rc<RefCell<Outpost>>> {
        if let Some(known) = self
            .outposts
            .iter()
            .find(|outpost| outpost.borrow().order.as_ptr() == Rc::as_ptr(order))
        {
            return Some(known.clone());
        }
        let outpost = Rc::new(RefCell::new(Outpost::open(services, order)?));
        if let Some(warning) = self.unseen_warning.take() {
            services.clients.notify(
                order.caller.request,
                &format!("after an earlier build had returned, {warning}"),
            );
        }
        self.outposts.push(outpost.clone());
        Some(outpost)
    }

    /// Hears the workers and starts more. Returns the builds that have just lost their cobuild.
    pub fn advance(&mut self, services: &mut Services) -> Vec<(RequestId, Error)> {
        let mut losses = Vec::new();
        for mut outpost in self.outposts.iter().map(|outpost| outpost.borrow_mut()) {
            if outpost.order.strong_count() == 0 {
                outpost.wind_down(services);
            }
            let loss = outpost.cobuild.as_mut().and_then(|cobuild| cobuild.advance(services));
            losses.extend(loss.map(|error| (outpost.request, error)));
        }
        for direction in [Direction::Download, Direction::Upload] {
            self.advance_transfers(services, direction);
        }
        if self.give_up_at.take_if(|time| *time <= services.now).is_some() {
            self.give_up_uploads(services);
        }
        self.outposts.retain(|outpost| {
            let outpost = outpost.borrow();
            outpost.order.strong_count() > 0 || outpost.unfinished_uploads().next().is_some()
        });
        losses
    }

    fn advance_transfers(&mut self, services: &mut Services, direction: Direction) {
        let mut outposts: Vec<_> = self.outposts.iter().map(|outpost| outpost.borrow_mut()).collect();
        let mut room = TRANSFERS_PER_DIRECTION_MAX;
        for transfers in outposts.iter_mut().filter_map(|outpost| outpost.transfers(direction)) {
            transfers.gather(services);
            room = room.saturating_sub(transfers.active_count());
        }
        // Builds take turns, and what a run waits for goes before what is fetched ahead.
        for is_ahead in [false, true]
            .into_iter()
            .filter(|&is_ahead| !is_ahead || direction == Direction::Download)
        {
            let mut room_before = usize::MAX;
            while room < std::mem::replace(&mut room_before, room) {
                for outpost in &mut outposts {
                    let is_due = room > 0 && (!is_ahead || outpost.fetch_ahead(services));
                    room -=
                        usize::from(is_due && outpost.transfers(direction).is_some_and(|it| it.start_next(services)));
                }
            }
        }
        for outpost in &mut outposts {
            for warning in outpost
                .transfers(direction)
                .map(|transfers| transfers.take_warnings())
                .unwrap_or_default()
            {
                log::warn!("{warning}");
                if services.clients.is_attended(outpost.request) {
                    services.clients.notify(outpost.request, &warning);
                } else {
                    self.unseen_warning = Some(warning);
                }
            }
        }
    }

    pub fn unfinished_uploads(&self) -> Vec<Transfer> {
        let of = |outpost: &Rc<RefCell<Outpost>>| outpost.borrow().unfinished_uploads().cloned().collect::<Vec<_>>();
        self.outposts.iter().flat_map(of).collect()
    }

    /// Keeps back the result of a caller whose machine or engine may go away with it, and returns whether it did.
    pub fn hold_result(&mut self, services: &mut Services, caller: &Caller) -> bool {
        // The build may have adopted runs of others, whose uploads count too.
        let uploads = self.unfinished_uploads();
        let is_held = !uploads.is_empty() && (services.is_private || caller.environment.is_ci());
        if is_held {
            services.clients.notify(
                caller.request,
                &format!("waiting for {} to the remote cache", counted(uploads.len(), "upload")),
            );
            self.held_results.insert(caller.request, uploads);
        }
        is_held
    }

    /// The requests whose held results are due.
    pub fn release_results(&mut self) -> Vec<RequestId> {
        let is_due = |_: &_, uploads: &mut Vec<Transfer>| uploads.iter().all(|upload| upload.poll().is_ready());
        self.held_results
            .extract_if(.., is_due)
            .map(|(request, _)| request)
            .collect()
    }

    /// Ends a wait for uploads: that of a result which is already held, and in a cobuild that of its runs.
    /// A private engine's client would also wait for the engine to exit.
    pub fn cancel(&mut self, services: &mut Services, request: RequestId) {
        self.held_results.entry(request).and_modify(Vec::clear);
        for mut outpost in self.outposts.iter().map(|outpost| outpost.borrow_mut()) {
            if outpost.request == request && (outpost.cobuild.is_some() || services.is_private) {
                outpost.give_up_uploads(services);
            }
        }
    }

    /// Uploads get a grace period, unless nobody is left to want them or this is the second call.
    pub fn stop(&mut self, services: &Services) {
        let grace = if self.give_up_at.is_some() || services.is_private {
            Duration::ZERO
        } else {
            UPLOAD_GRACE_TIME
        };
        self.give_up_at = Some(services.now + grace);
    }

    fn give_up_uploads(&mut self, services: &mut Services) {
        if let count @ 1.. = self.unfinished_uploads().len() {
            let warning = format!("the daemon is stopping, and gives up {}", counted(count, "upload"));
            log::warn!("{warning}");
            self.held_results
                .keys()
                .for_each(|&request| services.clients.notify(request, &warning));
        }
        for outpost in &self.outposts {
            outpost.borrow_mut().give_up_uploads(services);
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.outposts.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.give_up_at
    }
}
