//! Tells whether two processes have run one operation at the same time, which a command that takes no lock allows.
//!
//! Each run takes a shared lock on the operation's marker file, writes a token of its own into it, and then looks for
//! other locks. Of two runs that overlap, the one that writes last finds the other's lock, and the other finds its
//! token gone. Neither waits.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use super::files;
use crate::base::{Context, Digest, Result, Umask, bail};
use crate::platform::file_lock;

/// Others see the run for as long as this exists.
pub struct RunMarker {
    file: File,
    token: Digest,
    has_found_other_run: bool,
}

impl RunMarker {
    /// `key` stands for the operation.
    pub fn create(temp_folder: &Path, key: &str, umask: Umask) -> Result<Self> {
        let path = temp_folder.join(format!("rushd/runs/{}", Digest::of(key)));
        let attempt = || format!("cannot lock {}", path.display());
        let mut options = File::options();
        options.read(true).write(true).create(true);
        // A write would follow it.
        if path.is_symlink() {
            bail!("{}: it is a symbolic link", attempt());
        }
        let file = files::open_below(files::base_of(temp_folder), &path, &options, umask).context(attempt)?;

        // The pid alone would not do: containers can share a checkout.
        let token = Digest::of(format!("{} {:?}", std::process::id(), SystemTime::now()));
        file_lock::lock_shared(&file).context(attempt)?;
        file.write_all_at(&token.0, 0).context(attempt)?;
        let has_found_other_run = file_lock::is_locked_elsewhere(&file).context(attempt)?;
        Ok(Self {
            file,
            token,
            has_found_other_run,
        })
    }

    /// Whether no other run of the operation has been under way at any time since this one began.
    pub fn has_run_alone(&self) -> bool {
        let mut found = Digest::default();
        !self.has_found_other_run && self.file.read_exact_at(&mut found.0, 0).is_ok() && found == self.token
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_the_runs_that_overlap_knows_it() {
        let temp_folder = tempfile::tempdir().unwrap();
        let start = |key| RunMarker::create(temp_folder.path(), key, Umask::DEFAULT).unwrap();
        let other_operation = start("lint");

        let first = start("build");
        assert!(first.has_run_alone());
        drop(start("build"));
        assert!(!first.has_run_alone());

        let third = start("build");
        drop(first);
        assert!(!third.has_run_alone());
        assert!(other_operation.has_run_alone());
    }

    #[test]
    fn a_link_in_place_of_the_marker_is_not_written_through() {
        let temp_folder = tempfile::tempdir().unwrap();
        let source = temp_folder.path().join("source");
        std::fs::write(&source, "text").unwrap();
        std::fs::create_dir_all(temp_folder.path().join("rushd/runs")).unwrap();
        std::os::unix::fs::symlink(
            &source,
            temp_folder.path().join(format!("rushd/runs/{}", Digest::of("build"))),
        )
        .unwrap();

        assert!(RunMarker::create(temp_folder.path(), "build", Umask::DEFAULT).is_err());
        assert_eq!(std::fs::read_to_string(source).unwrap(), "text");
    }
}
