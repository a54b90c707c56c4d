//! What the observer has learned of one run, as plain data.

use std::ops::Not;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::FileStamp;

#[derive(Debug, Default)]
pub struct Trace {
    /// Each path once, in the order in which the run first touched them.
    pub paths: Vec<TracedPath>,
    /// The first reason why the paths do not account for all that the run did.
    pub opaque: Option<TraceGap>,
    /// Whether it tried to open `/dev/tty`.
    pub opened_terminal: bool,
    pub hindered: Option<Hindrance>,
}

/// `looked_at`, `opened` and `listed` count only what came before the run replaced the path, by creating, truncating,
/// removing or renaming over it. So reading back its own write sets none of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TracedPath {
    /// Absolute, with every link resolved. Each link on the way has an entry of its own, but a plain folder has none.
    /// Under a missing folder it is the resolved part and then the rest. Devices and the kernel's files are left out.
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// What `lstat` gave when the run first touched it. `None` if it was absent.
    pub found: Option<Found>,
    /// By `stat`, `access`, `readlink`, `chdir` or opening a folder; or it was a link on the way, or was found absent.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub looked_at: bool,
    /// It was opened for reading, or for writing without truncation; or executed, hard-linked or renamed away.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub opened: bool,
    /// The names in this folder were read.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub listed: bool,
    /// It was created, opened for writing, truncated, removed, or renamed from or to, alone or with a folder above it;
    /// or its mode, owner or times were set. A call that could change nothing only looks.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub changed: bool,
    /// It is `changed`, and none of its old content is left.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub replaced: bool,
    /// It is `changed`, but in nothing except its times.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub only_times_set: bool,
    /// It is `changed` as a log is: opened to append to, and not to be read.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub only_appended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    pub kind: FileKind,
    #[serde(serialize_with = "FileStamp::serialize_without_names")]
    pub stamp: FileStamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Folder,
    Link,
    Other,
}

/// Why a run is opaque. It is stored and shown, so it holds no arguments or URLs, which may have secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TraceGap {
    /// It reached a process outside its tree, at this host and port, socket or FIFO.
    OutsideProcess {
        address: String,
    },
    /// A process of its tree was alive when the script was complete.
    StillRunning {
        program: String,
    },
    /// It made a call whose effect on files we cannot tell.
    UnknownCall {
        name: String,
    },
    TooManyPaths,
}

/// Something that a script cannot do while it is observed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hindrance {
    /// It used ptrace.
    Traces { program: String },
    /// It executed a program whose set-uid or set-gid bit, or file capabilities, would have given it more rights.
    GainsRights { program: String },
}

/// serde refuses a path that is not UTF-8. This writes such a one as a list of bytes.
pub(super) mod any_path {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Spelling {
        Text(String),
        Bytes(Vec<u8>),
    }

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        match path.to_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.collect_seq(path.as_os_str().as_bytes()),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(match Spelling::deserialize(deserializer)? {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}
