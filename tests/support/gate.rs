//! Holds a script at a known point, through a pair of FIFOs.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};

use super::stream::{Stream, WAIT_TIMEOUT, read_any};

/// While this exists, every script that reaches it waits. Dropping it lets all through, now and later.
pub struct Gate {
    name: String,
    paths: [PathBuf; 2],
    arrivals: Stream,
    release: File,
}

impl Gate {
    pub(super) fn new(folder: &Path, name: &str) -> Self {
        let paths = ["arrivals", "release"].map(|end| folder.join(format!("{}.{end}", name.replace('/', "_"))));
        let [arrivals, release] = paths.each_ref().map(|path| {
            // A script that met an earlier gate just as it was dropped leaves a plain file.
            let _ = fs::remove_file(path);
            mkfifo(path, Mode::S_IRWXU).unwrap();
            File::options().read(true).write(true).open(path).unwrap()
        });
        Self {
            name: name.to_owned(),
            paths,
            arrivals: Stream::new(arrivals),
            release,
        }
    }

    /// Waits for the next script to arrive, and returns the pid of a process that waits in that script's group.
    #[track_caller]
    pub fn wait_for_arrival(&mut self) -> Pid {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            if let Some(line) = self.arrivals.take_line() {
                return Pid::from_raw(line.parse().unwrap());
            }
            assert!(
                read_any(&mut [&mut self.arrivals], deadline),
                "no script reached the gate {:?}",
                self.name
            );
        }
    }

    /// Lets one script through, whether it waits already or comes later, and holds those after it.
    pub fn release_one(&mut self) {
        self.release.write_all(b"\n").unwrap();
    }

    /// Lets all scripts through, now and later.
    pub fn release(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        for path in &self.paths {
            let _ = fs::remove_file(path);
        }
    }
}
