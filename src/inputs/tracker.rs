//! The one owner of the watches, the snapshot and the guards, and the order in which they catch up.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::rc::Rc;

use super::folder_watcher::{Event, Watcher};
use super::git::Git;
use super::hasher::Tools;
use super::input_sets::file_list::FileList;
use super::input_sets::lists::{InputRules, InputSpec, InputsId, Lists, NoSnapshot};
use super::output_stat::OutputStat;
use super::path_watches::{Guards, PathWatchId};
use super::snapshot::{Changed, Snapshot};
use crate::base::{Environment, FileStamp, Result};
use crate::reactor::TimeBudget;
use crate::reactor::{ChildEvent, Children};

/// Stands for the moment of one [`Tracker::refresh`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncToken(u64);

pub struct Tracker {
    rush_root: PathBuf,
    pub(super) watcher: Watcher,
    git: Git,
    snapshot: Snapshot,
    lists: Lists,
    guards: Guards,
    generation: u64,
    issued: SyncToken,
    fresh: SyncToken,
    pass: Option<Pass>,
    is_resting: bool,
    is_stirred: bool,
}

/// Catches up with what was known when it began. Later events wait for the next pass, so every pass ends.
struct Pass {
    ticket: SyncToken,
    stage: Stage,
    guards_mark: u64,
    has_gone_ahead: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Snapshot,
    /// A first round of the extras, while `git status` runs.
    ExtrasAhead,
    Extras,
    Guards,
}

impl Tracker {
    /// `rush_root` is a real path, as are the guarded paths that are to be watched rather than polled.
    pub fn new(rush_root: impl Into<PathBuf>) -> Self {
        let rush_root: PathBuf = rush_root.into().components().collect();
        Self {
            watcher: Watcher::new(&rush_root),
            git: Git::default(),
            snapshot: Snapshot::new(rush_root.clone()),
            lists: Lists::default(),
            guards: Guards::default(),
            generation: 0,
            issued: SyncToken::default(),
            fresh: SyncToken::default(),
            pass: None,
            is_resting: false,
            is_stirred: false,
            rush_root,
        }
    }

    /// When it becomes readable, call [`Self::read_events`].
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.descriptor()
    }

    /// Notes what is dirty, and starts nothing.
    pub fn read_events(&mut self) {
        self.watcher.read(|event| {
            self.is_stirred = true;
            self.guards.note(&event);
            self.lists.extras.note(&event);
            self.snapshot.note(event);
        });
    }

    /// Whether any event has been read since the last call.
    pub fn take_stirred(&mut self) -> bool {
        std::mem::take(&mut self.is_stirred)
    }

    /// Whether an input can change with no event, so that only a refresh would tell.
    pub fn has_blind_spots(&self) -> bool {
        !self
            .snapshot
            .checkout
            .as_ref()
            .is_ok_and(|checkout| !checkout.is_doubtful)
            || self.snapshot.has_unfinished_walk()
            || self.lists.extras.has_blind_spots()
    }

    /// `folders` are relative to the Rush root, and their order gives the project numbers. Earlier ids become invalid.
    pub fn set_projects(&mut self, folders: Vec<PathBuf>, rules: InputRules) {
        self.lists = self.lists.next(&self.rush_root, folders, rules.installed_dependencies);
        if let Ok(checkout) = &self.snapshot.checkout {
            self.lists.extras.note_scan(&checkout.hashing);
        }
        self.snapshot.set_symlinks_are_files(rules.symlinks_are_files);
        self.generation += 1;
    }

    /// Equal specs give one id. Its files are known once a later refresh is fresh. Fails on an unsupported glob.
    pub fn declare(&mut self, spec: InputSpec) -> Result<InputsId> {
        self.lists.declare(spec)
    }

    /// Sets out to catch up with everything that has happened so far. git runs with `environment`.
    pub fn refresh(&mut self, environment: &Environment) -> SyncToken {
        self.is_resting = false;
        self.issued.0 += 1;
        if self.git.set_environment(environment, &self.rush_root) {
            self.snapshot.request_scan();
        }
        self.read_events();
        if self.watcher.has_lost_root() {
            self.guards.note(&Event::Lost);
            self.lists.extras.note(&Event::Lost);
            self.snapshot.note(Event::Lost);
        }
        self.begin_pass();
        self.issued
    }

    /// Whether the lists and the guards reflect all that happened before that refresh.
    pub fn is_fresh(&self, ticket: SyncToken) -> bool {
        ticket <= self.fresh
    }

    fn begin_pass(&mut self) {
        if self.pass.is_some() || self.fresh == self.issued {
            return;
        }
        let guards_mark = self.guards.poll();
        if self.snapshot.begin() | self.lists.extras.begin() | !self.guards.has_reached(guards_mark) {
            self.pass = Some(Pass {
                ticket: self.issued,
                stage: Stage::Snapshot,
                guards_mark,
                has_gone_ahead: false,
            });
        } else {
            self.fresh = self.issued;
        }
    }

    /// Does a slice of work, and returns whether more can be done without waiting for a child.
    pub fn advance(&mut self, children: &mut Children) -> bool {
        if self.guards.has_work() {
            self.read_events();
            self.guards.advance(&mut self.watcher, TimeBudget::start());
        }
        let budget = TimeBudget::start();
        while let Some(mut pass) = self.pass.take() {
            if !self.advance_pass(&mut pass, children, budget) {
                self.pass = Some(pass);
                break;
            }
            self.fresh = pass.ticket;
            self.begin_pass();
        }
        self.end_helpers(children);
        let tools = &mut Tools {
            git: &mut self.git,
            children,
            watcher: &mut self.watcher,
            budget,
        };
        let is_walking = self.is_resting && self.pass.is_none() && self.snapshot.advance_walk(tools);
        is_walking || self.guards.has_work() || (self.pass.is_some() && budget.is_spent())
    }

    /// Returns whether the pass is complete.
    fn advance_pass(&mut self, pass: &mut Pass, children: &mut Children, budget: TimeBudget) -> bool {
        let tools = &mut Tools {
            git: &mut self.git,
            children,
            watcher: &mut self.watcher,
            budget,
        };
        // With filters every extra would go to git, and again after the scan, so going ahead would gain nothing.
        if let Some(hashing) = self.snapshot.likely_hashing().filter(|hashing| !hashing.may_filter)
            && !std::mem::replace(&mut pass.has_gone_ahead, true)
        {
            self.lists.extras.note_scan(hashing);
            pass.stage = Stage::ExtrasAhead;
        }
        if pass.stage == Stage::ExtrasAhead {
            let Some(has_changed) = self.lists.advance_extras(tools) else {
                return false;
            };
            self.generation += u64::from(has_changed);
            self.lists.extras.begin();
            pass.stage = Stage::Snapshot;
        }
        if pass.stage == Stage::Snapshot {
            let Some(changed) = self.snapshot.advance(tools) else {
                return false;
            };
            self.generation += u64::from(!matches!(&changed, Changed::Paths(paths) if paths.is_empty()));
            pass.stage = if self.snapshot.checkout.is_ok() {
                Stage::Extras
            } else {
                Stage::Guards
            };
            match (changed, &self.snapshot.checkout) {
                (Changed::Paths(paths), Ok(checkout)) => {
                    self.lists
                        .outdate_paths(paths.iter().map(|path| checkout.root().join(path)));
                }
                (Changed::Anything, Ok(checkout)) => {
                    self.lists.extras.note_scan(&checkout.hashing);
                    self.lists.outdate_all();
                }
                (_, Err(error)) => log::info!("no snapshot: {error}"),
            }
        }
        if pass.stage == Stage::Extras {
            let Some(has_changed) = self.lists.advance_extras(tools) else {
                return false;
            };
            self.generation += u64::from(has_changed);
            pass.stage = Stage::Guards;
        }
        self.guards.has_reached(pass.guards_mark)
    }

    /// Takes the events of the children that it started, and passes over others. Call [`Self::advance`] afterwards.
    pub fn handle(&mut self, event: &ChildEvent) {
        self.git.handle(event);
    }

    /// Ends helper processes, now or when the work under way is complete. The next refresh may start them again.
    ///
    /// Returns whether [`Self::advance`] may now have something to do, which it had put off.
    pub fn rest(&mut self, children: &mut Children) -> bool {
        let was_resting = std::mem::replace(&mut self.is_resting, true);
        self.end_helpers(children);
        !was_resting && self.snapshot.has_unfinished_walk()
    }

    /// Ends git in the middle of its work, for a daemon that will ask nothing more.
    pub fn give_up(&mut self, children: &mut Children) {
        self.git.end_all(children);
    }

    fn end_helpers(&mut self, children: &mut Children) {
        if self.is_resting && self.pass.is_none() {
            self.snapshot.drop_helpers();
        }
        self.git.end_abandoned(children);
    }

    /// Changes whenever a result of [`Self::files`] may have changed.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// The same `Rc` for as long as the content is unchanged.
    pub fn files(&self, id: InputsId) -> Result<Rc<FileList>, NoSnapshot> {
        let checkout = self.snapshot.checkout.as_ref().map_err(Clone::clone);
        checkout
            .and_then(|checkout| self.lists.files(id, checkout))
            .map_err(NoSnapshot)
    }

    /// Trips when one of the absolute paths is no longer what its stamp says. A folder stands for its list of names.
    pub fn guard_files(&mut self, files: Vec<(PathBuf, Option<FileStamp>)>) -> PathWatchId {
        self.guards.guard_files(files)
    }

    /// Surveys `folders`, which are relative to the absolute `project_folder`, and trips on any change after that.
    pub fn guard_outputs(
        &mut self,
        project_folder: impl Into<PathBuf>,
        folders: impl Into<Vec<String>>,
    ) -> PathWatchId {
        self.guards.guard_outputs(project_folder.into(), folders.into())
    }

    /// `None` until [`Self::advance`] has walked the folders. It stays until the guard is released.
    pub fn survey(&self, guard: PathWatchId) -> Option<&OutputStat> {
        self.guards.survey(guard)
    }

    /// A guard trips once, and then watches nothing. It must still be released.
    pub fn take_tripped(&mut self) -> Vec<PathWatchId> {
        self.guards.take_tripped()
    }

    pub fn release(&mut self, guard: PathWatchId) {
        self.guards.release(guard);
    }

    /// What the user should hear about slower ways of working.
    pub fn take_notices(&mut self) -> Vec<String> {
        self.watcher.take_notices()
    }

    pub fn watch_count(&self) -> usize {
        self.watcher.count()
    }
}
