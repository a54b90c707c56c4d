//! Unpacking a run's cache entry, and replaying the output of the run that made it.

use std::task::{Poll, ready};

use super::run_output::RunOutput;
use super::services::Services;
use super::worker::{self, Worker};
use crate::base::Result;
use crate::cache::local::{CacheEntry, RestoreResult};
use crate::reactor::ChildId;
use crate::store::{ChunkReader, LogExcerpt};

const REPLAYED_CHUNKS_PER_TURN: usize = 500;

pub enum Restoring {
    Unpacking(Worker<RestoreResult>),
    Replaying {
        chunks: Option<ChunkReader>,
        duration_ms: u32,
        excerpt: LogExcerpt,
    },
}

/// What the run that made the entry was like.
pub struct Original {
    pub duration_ms: u32,
    pub excerpt: String,
}

impl Restoring {
    pub fn start(services: &mut Services, entry: CacheEntry) -> Result<Self> {
        worker::restore(services, entry).map(Self::Unpacking)
    }

    /// `None` if the entry has gone. After that or an error, the script must run.
    pub fn poll(&mut self, services: &mut Services, output: &mut RunOutput) -> Poll<Result<Option<Original>>> {
        match self {
            Self::Unpacking(worker) => match ready!(worker.poll(services))? {
                RestoreResult::Hit {
                    non_cached_duration_ms,
                    chunk_log,
                } => {
                    *self = Self::Replaying {
                        chunks: chunk_log.and_then(|path| ChunkReader::open(&path).ok()),
                        duration_ms: non_cached_duration_ms.unwrap_or_default() as u32,
                        excerpt: LogExcerpt::default(),
                    };
                    self.poll(services, output)
                }
                RestoreResult::Miss => Poll::Ready(Ok(None)),
                RestoreResult::Failed(error) => Poll::Ready(Err(error)),
            },
            Self::Replaying {
                chunks,
                duration_ms,
                excerpt,
            } => {
                let mut count = 0;
                for chunk in chunks.iter_mut().flatten().take(REPLAYED_CHUNKS_PER_TURN) {
                    output.write(&mut services.clients, chunk.stream, chunk.text.as_bytes());
                    chunk
                        .text
                        .split_inclusive('\n')
                        .for_each(|line| excerpt.add_line(chunk.stream, line));
                    count += 1;
                }
                if count == REPLAYED_CHUNKS_PER_TURN {
                    services.wants_another_turn = true;
                    return Poll::Pending;
                }
                Poll::Ready(Ok(Some(Original {
                    duration_ms: *duration_ms,
                    excerpt: std::mem::take(excerpt).render(),
                })))
            }
        }
    }

    pub fn child(&self) -> Option<ChildId> {
        if let Self::Unpacking(worker) = self {
            Some(worker.child)
        } else {
            None
        }
    }
}
