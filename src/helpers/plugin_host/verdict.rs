//! What the plugin host has found out about a command's plugins. It is kept, so that a later command need not start one.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::Deserialize;

use crate::base::{Digest, Error, PathStamps};
use crate::workspace::PluginSetup;

/// Enough for the command lines of some terminals and editors.
const VERDICTS_MAX: usize = 32;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Verdict {
    /// Why only native Rush can run the command.
    pub obstacle: Option<Error>,
    /// Whether a hook does more than register a provider, such as to sign in.
    pub acts_on_each_command: bool,
    pub takes_telemetry: bool,
    pub may_write_cache: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LoadReply {
    #[serde(flatten)]
    pub verdict: Verdict,
    files_read: Vec<PathBuf>,
}

/// The newest come first.
#[derive(Default)]
pub struct PluginVerdicts(VecDeque<KeptVerdict>);

struct KeptVerdict {
    key: Digest,
    files: PathStamps,
    verdict: Verdict,
}

/// Stands for all that a plugin can see, other than the files that it reads itself.
pub(super) fn verdict_key(setup: &PluginSetup, config_generation: u64) -> Digest {
    let script = &setup.script;
    Digest::of_parts([
        &serde_json::to_vec(setup).unwrap_or_default(),
        script.text.as_bytes(),
        script.folder.as_os_str().as_encoded_bytes(),
        script.environment.digest().as_ref(),
        &config_generation.to_le_bytes(),
    ])
}

impl PluginVerdicts {
    pub(super) fn find(&self, key: Digest) -> Option<Verdict> {
        let kept = self.0.iter().find(|kept| kept.key == key)?;
        if kept.files.are_unchanged() {
            Some(kept.verdict.clone())
        } else {
            None
        }
    }

    /// The host has read the files at some time after `started_at`.
    pub(super) fn keep(&mut self, key: Digest, reply: LoadReply, started_at: SystemTime) {
        let files = PathStamps::take(reply.files_read);
        if files.were_settled(started_at) {
            let verdict = reply.verdict;
            self.0.push_front(KeptVerdict { key, files, verdict });
            self.0.truncate(VERDICTS_MAX);
        }
    }

    pub(super) fn forget(&mut self, key: Digest) {
        self.0.retain(|kept| kept.key != key);
    }
}
