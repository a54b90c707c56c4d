//! The version of the Node.js on a request's `PATH`, asked for once per program.

use std::collections::HashMap;
use std::path::PathBuf;
use std::task::{Poll, ready};

use super::caller::Caller;
use super::services::Services;
use crate::base::{Context, FileStamp, Result};
use crate::reactor::{ChildId, ChildInput};

#[derive(Default)]
pub struct NodeVersions(HashMap<PathBuf, (FileStamp, String)>);

/// One request's question.
#[derive(Default)]
pub enum NodeQuestion {
    #[default]
    Unasked,
    Asked {
        child: ChildId,
        program: Option<(PathBuf, FileStamp)>,
    },
    /// `None` if there is no Node.js.
    Answered(Option<String>),
}

/// A version manager's shim is small, and answers by folder and environment. Node itself is far larger.
const REAL_NODE_BYTES_MIN: u64 = 20 * 1024 * 1024;

impl NodeQuestion {
    pub fn poll(
        &mut self,
        services: &mut Services,
        known: &mut NodeVersions,
        caller: &Caller,
    ) -> Poll<Result<Option<String>>> {
        loop {
            *self = match self {
                Self::Answered(version) => return Poll::Ready(Ok(version.clone())),
                Self::Unasked => Self::ask(services, known, caller)?,
                Self::Asked { child, program } => {
                    let output = ready!(services.errand_output(*child)).context(|| "node --version failed")?;
                    let version = String::from_utf8_lossy(&output).trim().to_owned();
                    known
                        .0
                        .extend(program.take().map(|(path, stamp)| (path, (stamp, version.clone()))));
                    Self::Answered(Some(version))
                }
            };
        }
    }

    fn ask(services: &mut Services, known: &NodeVersions, caller: &Caller) -> Result<Self> {
        let Ok(mut command) = caller.environment.command("node", &caller.cwd) else {
            return Ok(Self::Answered(None));
        };
        let path = PathBuf::from(command.get_program());
        let stamp = FileStamp::at(&path);
        if let Some((_, version)) = known.0.get(&path).filter(|(known, _)| Some(*known) == stamp) {
            return Ok(Self::Answered(Some(version.clone())));
        }
        let real = path.canonicalize().unwrap_or_default();
        let is_named_node = real.file_name().is_some_and(|name| name == "node" || name == "nodejs");
        let is_real =
            |stamp: &FileStamp| is_named_node && (stamp.size >= REAL_NODE_BYTES_MIN || real.starts_with("/usr/bin"));
        command.arg("--version");
        Ok(Self::Asked {
            child: services.start_errand(command, ChildInput::None)?,
            program: Some(path).zip(stamp.filter(is_real)),
        })
    }

    pub fn abandon(&mut self, services: &mut Services) {
        if let Self::Asked { child, .. } = std::mem::take(self) {
            services.abandon_errand(child);
        }
    }
}
