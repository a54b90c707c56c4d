//! When to stop reading the pipes of a child that has exited, while some other process holds them open.

use std::time::{Duration, Instant};

/// Long enough for a process that is just flushing, short enough to go unnoticed.
const SILENCE_MAX: Duration = Duration::from_millis(250);

/// What a detached process that never falls silent gets, once the child's own output is delivered.
const OVERTIME_MAX: Duration = Duration::from_secs(2);

/// The timers of one child. It reads no clock, and no other child's output touches it.
#[derive(Debug)]
pub struct Drain {
    /// What was in each pipe at the exit and has not been read yet.
    owed_bytes: [usize; 2],
    /// `None` while the output waits for a slow reader.
    silent_since: Option<Instant>,
    overtime_since: Option<Instant>,
}

impl Drain {
    pub fn new(now: Instant, owed_bytes: [usize; 2], paused: bool) -> Self {
        let mut drain = Self {
            owed_bytes,
            silent_since: None,
            overtime_since: None,
        };
        drain.note_read(now, 0, 0);
        drain.set_paused(now, paused);
        drain
    }

    pub fn note_read(&mut self, now: Instant, pipe: usize, bytes: usize) {
        self.owed_bytes[pipe] = self.owed_bytes[pipe].saturating_sub(bytes);
        self.silent_since = self.silent_since.and(Some(now));
        if !self.is_owed_bytes() {
            self.overtime_since.get_or_insert(now);
        }
    }

    pub fn is_owed_bytes(&self) -> bool {
        self.owed_bytes != [0, 0]
    }

    pub fn set_paused(&mut self, now: Instant, paused: bool) {
        self.silent_since = (!paused).then_some(now);
    }

    pub fn deadline(&self) -> Option<Instant> {
        let overtime_end = self.overtime_since? + OVERTIME_MAX;
        Some(
            self.silent_since
                .map_or(overtime_end, |since| overtime_end.min(since + SILENCE_MAX)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    enum DrainEvent {
        Read(usize),
        Pause,
        Resume,
    }
    use DrainEvent::*;

    /// Plays `steps`, each at its millisecond after the exit, and compares the millisecond at which reading stops.
    #[track_caller]
    fn check(owed_bytes: usize, steps: impl IntoIterator<Item = (u64, DrainEvent)>, expected_ms: Option<u64>) {
        let exit = Instant::now();
        let at = |ms| exit + Duration::from_millis(ms);
        let mut drain = Drain::new(exit, [owed_bytes, 0], false);
        for (ms, step) in steps {
            if drain.deadline().is_some_and(|deadline| deadline <= at(ms)) {
                break;
            }
            match step {
                Read(bytes) => drain.note_read(at(ms), 0, bytes),
                Pause => drain.set_paused(at(ms), true),
                Resume => drain.set_paused(at(ms), false),
            }
        }
        assert_eq!(drain.deadline(), expected_ms.map(at));
    }

    #[test]
    fn silence_ends_the_drain() {
        check(0, [], Some(250));
    }

    #[test]
    fn output_restarts_the_silence() {
        check(0, [(200, Read(1)), (400, Read(1))], Some(650));
    }

    #[test]
    fn a_writer_that_never_stops_gets_two_seconds() {
        check(0, (1..100).map(|tick| (tick * 100, Read(1))), Some(2000));
    }

    #[test]
    fn a_slow_reader_stops_the_silence_timer() {
        check(0, [(100, Pause), (1000, Resume)], Some(1250));
        check(10, [(0, Pause), (1, Read(10)), (1000, Resume)], Some(1250));
    }

    #[test]
    fn no_timer_runs_until_the_childs_own_bytes_are_read() {
        check(10, [(0, Read(4)), (1, Pause)], None);
        check(
            10,
            [(0, Read(4)), (1, Pause), (60_000, Resume), (60_001, Read(6))],
            Some(60_251),
        );
    }
}
