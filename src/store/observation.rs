//! What a run was seen to use and to write, and the file that holds that.
//!
//! The file has two lines: a header with an id and a checksum, and then the observation.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files;
use super::observation_gap::Gap;
use crate::base::{Context, Digest, FileStamp, Result, Umask, bail, regular_file};
use crate::engine::Coverage;

/// Raise this when the meaning of the content changes.
const VERSION: u32 = 2;
const HEADER_BYTES_MAX: u64 = 1024;
/// Room for the most paths that an observation may have.
const BYTES_MAX: u64 = 256 << 20;

/// Paths are relative to the root of the checkout, or absolute if they lie outside it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Observation {
    /// A path can have several entries, such as one for a folder and one for the names in it.
    pub paths: Vec<ObservedPath>,
    /// What the run touched that counts only if a dependency ever writes it, such as the files of installed packages.
    #[serde(rename = "unlisted")]
    pub hashed_paths: Vec<PathHash>,
    /// The ignored files of its own project that it read, and that are no inputs.
    pub state_files: Vec<String>,
    /// The learned outputs that were damaged, and that it has left as they were.
    pub unrepaired: Vec<String>,
    /// `None` for a complete observation.
    pub gap: Option<Gap>,
    /// The paths that it looked for, read or listed before it wrote them or something in them. Such a file may be
    /// state, and such a folder may have been emptied.
    pub read_before_written: Vec<String>,
    /// Whether its learned outputs may not be all that a first run makes, or not all of its own making.
    pub has_doubtful_outputs: bool,
    /// Whether it wrote a file that git tracks or would add.
    pub has_written_source: bool,
    /// After a run with warnings, the stamp of each of the logs that can stand in for another run.
    pub warning_logs: Vec<Option<FileStamp>>,
}

impl Observation {
    pub fn coverage(&self) -> Coverage {
        self.gap.as_ref().map_or(Coverage::Complete, Gap::coverage)
    }

    /// Whether its learned outputs are just what the script has made.
    pub fn knows_outputs(&self) -> bool {
        self.coverage() != Coverage::Incomplete && !self.has_doubtful_outputs
    }

    /// Whether a cache entry of the run's outputs can stand in for any run that would find the same inputs.
    pub fn identifies_result(&self) -> bool {
        let mut inputs = self.paths.iter().filter(|observed| !observed.role.is_write());
        self.gap.is_none()
            && !self.has_doubtful_outputs
            && !self.has_written_source
            && inputs.all(|input| input.state != PathState::Unknown)
    }

    /// Leaves out what is of use only on this machine.
    pub fn for_cache_entry(mut self) -> Self {
        let is_outside = |name: &str| Path::new(name).is_absolute();
        self.paths
            .retain(|observed| observed.role != Role::OtherWrite || !is_outside(&observed.path));
        for observed in &mut self.paths {
            observed.version = None;
        }
        self.state_files.retain(|name| !is_outside(name));
        self.warning_logs.clear();
        self
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObservedPath {
    pub path: String,
    pub role: Role,
    pub state: PathState,
    /// By which the content of a file, or the names in a folder, are known again without reading them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<FileVersion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// A change is a reason to run.
    Input,
    /// A change is no reason to run, but keeps one that Rush's rule has found.
    WeakInput,
    /// A learned output. A change is damage.
    Output,
    /// A file that it keeps in a scratch place or among Rush's state. A change is no damage, but a restore must not
    /// leave another run's there.
    ScratchOutput,
    /// It was written, and is not checked.
    OtherWrite,
}

impl Role {
    pub fn is_write(self) -> bool {
        self.is_output() || self == Self::OtherWrite
    }

    pub fn is_output(self) -> bool {
        matches!(self, Self::Output | Self::ScratchOutput)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum PathState {
    Absent,
    File(Digest),
    Executable(Digest),
    /// With the digest of its target's name.
    Link(Digest),
    Folder,
    /// The names in a folder. One that is absent has none.
    Listing {
        /// Those that git does not ignore, and the dependencies' declared outputs.
        names: Digest,
        /// What else dependencies wrote there. A cache entry would not bring these.
        undeclared_outputs: Digest,
    },
    /// A special file, or one that cannot be read.
    Other,
    /// It changed during the run, or was not looked at. Nothing on disk matches this.
    Unknown,
}

impl PathState {
    /// As in git, the owner's bit of the `mode` stands for all three.
    pub fn of_file(content: Digest, mode: u32) -> Self {
        if mode & 0o100 != 0 {
            Self::Executable(content)
        } else {
            Self::File(content)
        }
    }

    pub fn of_link(target: &Path) -> Self {
        Self::Link(Digest::of(target.as_os_str().as_encoded_bytes()))
    }

    pub fn is_listing(self) -> bool {
        matches!(self, Self::Listing { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileVersion {
    #[serde(serialize_with = "FileStamp::serialize_without_names")]
    pub stamp: FileStamp,
    /// A write through a memory map can keep the stamp, and the tracker may have noticed it all the same.
    pub git_id: Option<Digest>,
    /// Whether any later change is sure to give another stamp.
    pub is_settled: bool,
}

/// Stands for a path as an observation spells it. Two paths with one hash cost a run or a check, and hardly ever meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PathHash(u64);

impl PathHash {
    pub fn of(path: impl AsRef<Path>) -> Self {
        let Digest(bytes) = Digest::of(path.as_ref().as_os_str().as_encoded_bytes());
        Self(u64::from_le_bytes(std::array::from_fn(|index| bytes[index])))
    }
}

/// Where an observation is stored, and the id that it must have there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObservationFile {
    pub path: PathBuf,
    pub id: Digest,
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    id: Digest,
    checksum: Digest,
}

impl ObservationFile {
    /// `key` stands for the operation.
    pub fn of_operation(temp_folder: &Path, key: &str, id: Digest) -> Self {
        let path = temp_folder.join(format!("rushd/observations/{}", Digest::of(key)));
        Self { path, id }
    }

    /// Makes the folders that are missing below `base`.
    pub fn write(&self, observation: &Observation, base: &Path, umask: Umask) -> Result<()> {
        let attempt = || format!("cannot write {}", self.path.display());
        let body = serde_json::to_vec(observation).context(attempt)?;
        let header = Header {
            version: VERSION,
            id: self.id,
            checksum: Digest::of(&body),
        };
        let mut text = serde_json::to_vec(&header).context(attempt)?;
        text.push(b'\n');
        text.extend(body);
        files::create_below(base, &self.path, umask)?
            .write_all(&text)
            .context(attempt)
    }

    /// `None` if there is no file, or it has another id or version. An error if it is damaged.
    pub fn read(&self) -> Result<Option<Observation>> {
        self.read_if(|id| id == self.id)
    }

    /// For a caller that has another way to tell whether it is the right one.
    pub fn read_with_any_id(&self) -> Result<Option<Observation>> {
        self.read_if(|_| true)
    }

    fn read_if(&self, is_right_id: impl FnOnce(Digest) -> bool) -> Result<Option<Observation>> {
        let attempt = || format!("cannot read {}", self.path.display());
        let mut reader = match regular_file::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => BufReader::new(opened.context(attempt)?),
        };
        let header = read_header(&mut reader).context(attempt)?;
        if header.version != VERSION || !is_right_id(header.id) {
            return Ok(None);
        }

        let size = reader.get_ref().metadata().context(attempt)?.len();
        if size > BYTES_MAX {
            bail!("{}: it is larger than the limit of {} MiB", attempt(), BYTES_MAX >> 20);
        }
        let mut body = Vec::with_capacity(size as usize);
        reader.take(size).read_to_end(&mut body).context(attempt)?;
        if Digest::of(&body) != header.checksum {
            bail!("{}: it is damaged", attempt());
        }
        // Checking all the text at once is quicker than checking each string.
        serde_json::from_str(str::from_utf8(&body).context(attempt)?).context(attempt)
    }
}

fn read_header(reader: &mut impl BufRead) -> io::Result<Header> {
    let mut line = Vec::new();
    reader.take(HEADER_BYTES_MAX).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_whole_file_with_the_right_id_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let file = ObservationFile::of_operation(folder.path(), "a//build", Digest::of("one"));
        assert_eq!(file.read().unwrap(), None);

        let observation = Observation {
            state_files: vec!["a/state".into()],
            ..Observation::default()
        };
        file.write(&observation, folder.path(), Umask::DEFAULT).unwrap();
        assert_eq!(file.read().unwrap(), Some(observation));
        let other = ObservationFile::of_operation(folder.path(), "a//build", Digest::of("two"));
        assert_eq!(other.read().unwrap(), None);

        let text = fs::read_to_string(&file.path).unwrap();
        for damaged in ["", &text[..text.len() - 1], &text.replace("a/state", "a/other")] {
            fs::write(&file.path, damaged).unwrap();
            assert!(file.read().is_err(), "{damaged}");
        }
    }
}
