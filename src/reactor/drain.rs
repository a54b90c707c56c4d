//! Decides when to stop reading the pipes of a child that has exited, while some other process holds them open.

use std::time::{Duration, Instant};

use crate::base::Stream;

/// Long enough for a process that is just flushing, short enough to go unnoticed.
const SILENCE_MAX: Duration = Duration::from_millis(250);

/// What a detached process that never falls silent gets, once the child's own output is delivered.
const EXTRA_TIME_MAX: Duration = Duration::from_secs(2);

/// The timers of one child. It reads no clock, and no other child's output touches it.
#[derive(Debug)]
pub struct Drain {
    /// What was in each pipe at the exit and has not been read yet, by [`Stream::index`].
    unread_bytes: [usize; 2],
    /// `None` while the output waits for a slow reader.
    silent_since: Option<Instant>,
    /// When the last of `unread_bytes` was read.
    caught_up_at: Option<Instant>,
}

impl Drain {
    pub fn new(now: Instant, unread_bytes: [usize; 2]) -> Self {
        let mut drain = Self {
            unread_bytes,
            silent_since: Some(now),
            caught_up_at: None,
        };
        if !drain.has_unread_bytes() {
            drain.caught_up_at = Some(now);
        }
        drain
    }

    pub fn note_read(&mut self, now: Instant, stream: Stream, byte_count: usize) {
        let unread = &mut self.unread_bytes[stream.index()];
        *unread = unread.saturating_sub(byte_count);

        if self.silent_since.is_some() {
            self.silent_since = Some(now);
        }
        if self.caught_up_at.is_none() && !self.has_unread_bytes() {
            self.caught_up_at = Some(now);
        }
    }

    /// Whether any of the child's own output is still in the pipes.
    pub fn has_unread_bytes(&self) -> bool {
        self.unread_bytes != [0, 0]
    }

    pub fn pause(&mut self) {
        self.silent_since = None;
    }

    pub fn resume(&mut self, now: Instant) {
        self.silent_since = Some(now);
    }

    /// When to stop reading. `None` until the child's own output is read.
    pub fn deadline(&self) -> Option<Instant> {
        let latest = self.caught_up_at? + EXTRA_TIME_MAX;
        match self.silent_since {
            Some(silent_since) => Some(latest.min(silent_since + SILENCE_MAX)),
            None => Some(latest),
        }
    }

    pub fn has_timed_out(&self, now: Instant) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= now)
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

    /// Plays `events`, each at its millisecond after the exit, and compares the millisecond at which reading stops.
    #[track_caller]
    fn check(unread_bytes: usize, events: impl IntoIterator<Item = (u64, DrainEvent)>, expected_ms: Option<u64>) {
        let exit = Instant::now();
        let at = |ms| exit + Duration::from_millis(ms);
        let mut drain = Drain::new(exit, [unread_bytes, 0]);
        for (ms, event) in events {
            if drain.has_timed_out(at(ms)) {
                break;
            }
            match event {
                Read(bytes) => drain.note_read(at(ms), Stream::Stdout, bytes),
                Pause => drain.pause(),
                Resume => drain.resume(at(ms)),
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
