//! Chooses which paused run or queued step gets the next free slot.

use super::Scheduler;
use crate::engine::build::{ActiveBuild, BuildStage};
use crate::engine::events::{Action, BuildId, DirtyReason, RunId, StepId};
use crate::engine::run::{ActiveRun, RunState};

/// What a build would do with a slot.
#[derive(Clone, Copy)]
enum SlotCandidate {
    Resume(RunId),
    Start(StepId, DirtyReason),
}

/// The lowest goes first: a build whose client waits, then the one with the fewest slots, then the one served longest ago.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SlotRank {
    is_background: bool,
    load: u32,
    last_started_run: Option<RunId>,
    sequence: u64,
}

impl Scheduler {
    /// Resumes, starts or defers one step of the build with the lowest [`SlotRank`]. Returns whether there was one.
    pub(super) fn fill_one_slot(&mut self) -> bool {
        let free_slots = self.shared_slot_count().saturating_sub(load(self.runs.values()));
        if free_slots == 0 {
            return false;
        }

        let mut candidates = Vec::new();
        for id in self.build_ids() {
            if let Some(candidate) = self.candidate_of(id)
                && self.has_room_for(&self.builds[&id], candidate, free_slots)
            {
                candidates.push((id, candidate));
            }
        }
        let Some((_, chosen)) = candidates.into_iter().min_by_key(|&(id, _)| self.rank(id)) else {
            return false;
        };

        match chosen {
            SlotCandidate::Resume(run) => {
                self.set_run_state(run, RunState::Active);
                self.actions.push(Action::ResumeRun { run });
            }
            SlotCandidate::Start(step, reason) => match self.start_conflict(&self.builds[&step.build], step.index) {
                Some(conflict) => self.defer(step, conflict),
                None => self.start_run(step, reason),
            },
        }
        true
    }

    /// All builds share the slots that one of them adds, or it would keep the others from ever finding one free.
    fn shared_slot_count(&self) -> u32 {
        let limits = self.builds.values().map(slot_limit);
        limits.fold(self.slot_count, u32::max)
    }

    fn candidate_of(&mut self, build: BuildId) -> Option<SlotCandidate> {
        if let Some(run) = self.first_resumable_run(build) {
            return Some(SlotCandidate::Resume(run));
        }
        let (index, reason) = self.build_mut(build).first_queued()?;
        Some(SlotCandidate::Start(StepId { build, index }, reason))
    }

    /// The oldest run that wants a slot. A shared run is resumed for its first subscriber.
    fn first_resumable_run(&self, build: BuildId) -> Option<RunId> {
        for (&id, run) in &self.runs {
            let is_own = run
                .subscribers
                .first()
                .is_some_and(|subscriber| subscriber.build == build);
            if is_own && run.state == RunState::WantsSlot && !run.is_stopping {
                return Some(id);
            }
        }
        None
    }

    fn has_room_for(&self, build: &ActiveBuild, candidate: SlotCandidate, free_slots: u32) -> bool {
        let limit = slot_limit(build);
        let mut room = limit.saturating_sub(load(self.runs_of(build.id))).min(free_slots);
        let weight = match candidate {
            SlotCandidate::Resume(run) => self.runs[&run].weight,
            SlotCandidate::Start(step, _) => {
                room = room.saturating_sub(self.reserved_slots(build, step.index));
                build.plan.steps[step.index].weight
            }
        };
        room > 0 && (weight.min(limit) <= room || build.options.allows_oversubscription)
    }

    /// The slots to keep from `queued` for more urgent steps, which only a check of some files still holds back.
    fn reserved_slots(&self, build: &ActiveBuild, queued: usize) -> u32 {
        let mut imminent = Vec::new();
        for run in self.runs.values().filter(|run| run.state == RunState::Exited) {
            for step in run.subscribers.iter().filter(|step| step.build == build.id) {
                imminent.extend(build.next_consumers(step.index));
            }
        }
        let checked = self.checks.values().filter(|step| step.build == build.id);

        let mut reserved: u32 = 0;
        for index in imminent.into_iter().chain(checked.map(|step| step.index)) {
            if build.is_more_urgent(index, queued) {
                reserved = reserved.saturating_add(build.plan.steps[index].weight);
            }
        }
        reserved
    }

    fn rank(&self, id: BuildId) -> SlotRank {
        let build = &self.builds[&id];
        SlotRank {
            is_background: build.stage == BuildStage::Background,
            load: load(self.runs_of(id)),
            last_started_run: build.last_started_run,
            sequence: build.sequence,
        }
    }
}

/// How many slots the build may hold at once. A heavier step counts as this heavy.
pub(super) fn slot_limit(build: &ActiveBuild) -> u32 {
    build.options.parallelism.max(1)
}

/// How many slots the runs hold.
fn load<'a>(runs: impl Iterator<Item = &'a ActiveRun>) -> u32 {
    runs.filter(|run| run.state == RunState::Active)
        .map(|run| run.weight)
        .sum()
}
