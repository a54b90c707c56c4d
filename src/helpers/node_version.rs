//! Finds the version of the Node.js on a request's `PATH`, by running `node --version` once for each program.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::task::{Poll, ready};

use super::table::{HelperId, Helpers};
use crate::base::{Context, Environment, FileStamp, Result};
use crate::reactor::ChildInput;

/// A version manager's shim is small, and answers by folder and environment. Node itself is far larger.
const REAL_NODE_BYTES_MIN: u64 = 20 * 1024 * 1024;

/// The versions of the programs that always give the same answer.
#[derive(Default)]
pub struct NodeVersionCache(HashMap<PathBuf, (FileStamp, String)>);

#[derive(Clone, Default)]
pub struct NodeVersionQuery(QueryState);

#[derive(Clone, Default)]
enum QueryState {
    #[default]
    NotStarted,
    Running {
        helper: HelperId,
        /// `None` for a shim, whose answer is not kept.
        cache_key: Option<(PathBuf, FileStamp)>,
    },
    Answered(Option<String>),
}

impl NodeVersionQuery {
    /// `None` if there is no Node.js. Later calls give the same answer, but none may follow an error.
    pub fn poll(
        &mut self,
        environment: &Environment,
        cwd: &Path,
        cache: &mut NodeVersionCache,
        helpers: &mut Helpers,
    ) -> Poll<Result<Option<String>>> {
        loop {
            self.0 = match &self.0 {
                QueryState::NotStarted => start(environment, cwd, cache, helpers),
                QueryState::Running { helper, cache_key } => {
                    let output = ready!(helpers.poll_output(*helper)).context(|| "node --version failed")?;
                    let version = String::from_utf8_lossy(&output).trim().to_owned();
                    if let Some((program, stamp)) = cache_key {
                        cache.0.insert(program.clone(), (*stamp, version.clone()));
                    }
                    QueryState::Answered(Some(version))
                }
                QueryState::Answered(version) => return Poll::Ready(Ok(version.clone())),
            };
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.0, QueryState::Running { .. })
    }

    pub fn cancel(&mut self, helpers: &mut Helpers) {
        if let QueryState::Running { helper, .. } = std::mem::take(&mut self.0) {
            helpers.cancel(helper);
        }
    }
}

fn start(environment: &Environment, cwd: &Path, cache: &NodeVersionCache, helpers: &mut Helpers) -> QueryState {
    let Ok(mut command) = environment.command("node", cwd) else {
        return QueryState::Answered(None);
    };
    let program = PathBuf::from(command.get_program());
    let stamp = FileStamp::at(&program);
    if let Some((known_stamp, version)) = cache.0.get(&program)
        && stamp == Some(*known_stamp)
    {
        return QueryState::Answered(Some(version.clone()));
    }

    let cache_key = match stamp {
        Some(stamp) if is_real_node(&program, stamp) => Some((program, stamp)),
        _ => None,
    };
    command.arg("--version");
    QueryState::Running {
        helper: helpers.start(command, ChildInput::None),
        cache_key,
    }
}

fn is_real_node(program: &Path, stamp: FileStamp) -> bool {
    let real_path = program.canonicalize().unwrap_or_default();
    let is_named_node = real_path.ends_with("node") || real_path.ends_with("nodejs");
    is_named_node && (stamp.size >= REAL_NODE_BYTES_MIN || real_path.starts_with("/usr/bin"))
}
