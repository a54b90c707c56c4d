//! Opens files without ever waiting. Anybody can put a FIFO in a file's place, and a plain `open` waits for its other end.
//!
//! `source_rules.rs` tests that the daemon opens files in no other way.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::libc::{ENXIO, O_DIRECTORY, O_NOCTTY, O_NOFOLLOW, O_NONBLOCK};

/// Fails for a FIFO, a socket, a device or a folder. Links are followed. Any `custom_flags` are replaced.
pub fn open_with(path: &Path, options: &OpenOptions) -> io::Result<File> {
    let not_regular = || io::Error::other("it is not a regular file");
    // Neither flag changes how a regular file is read or written.
    let file = match options.clone().custom_flags(O_NONBLOCK | O_NOCTTY).open(path) {
        // A socket, or a FIFO that nobody reads.
        Err(error) if error.raw_os_error() == Some(ENXIO) => return Err(not_regular()),
        opened => opened?,
    };
    if !file.metadata()?.is_file() {
        return Err(not_regular());
    }
    Ok(file)
}

/// For reading.
pub fn open(path: &Path) -> io::Result<File> {
    open_with(path, File::options().read(true))
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The copy gets the mode of the original, and takes the place of any file, link or FIFO at `to`.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let mut original = open(from)?;
    // If this fails for something that is there, so does the next step.
    let _ = fs::remove_file(to);
    let mut copy = open_with(to, File::options().write(true).create_new(true))?;
    copy.set_permissions(original.metadata()?.permissions())?;
    io::copy(&mut original, &mut copy)?;
    Ok(())
}

/// The kernel refuses all but a folder before it could wait.
pub fn open_folder(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(O_DIRECTORY).open(path)
}

/// The same, but a link to a folder is refused too.
pub fn open_real_folder(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(O_DIRECTORY | O_NOFOLLOW)
        .open(path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use nix::sys::stat::Mode;

    use super::*;

    #[test]
    fn only_a_regular_file_or_a_link_to_one_is_opened() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("file"), "text").unwrap();
        symlink("file", path("link")).unwrap();
        assert_eq!(read(&path("link")).unwrap(), b"text");

        nix::unistd::mkfifo(&path("fifo"), Mode::S_IRWXU).unwrap();
        symlink("/dev/zero", path("device")).unwrap();
        for name in ["fifo", "device"] {
            let for_reading = open(&path(name));
            let for_writing = open_with(&path(name), File::options().append(true).create(true));
            assert_eq!(for_reading.unwrap_err().to_string(), "it is not a regular file");
            assert_eq!(for_writing.unwrap_err().to_string(), "it is not a regular file");
            assert!(open_folder(&path(name)).is_err());
        }
        assert!(open(folder.path()).is_err());
    }
}
