//! Makes and reads gzipped archives with the system's `tar`.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::tool;
use crate::base::{Context, Environment, Result, Umask, bail, regular_file};
use crate::platform::umask::with_umask;

/// Archives `members`, which are files and folders named from `folder`. A link is archived as what it leads to.
pub fn create(archive: &File, folder: &Path, members: &[PathBuf], environment: &Environment) -> Result<()> {
    let mut names = Vec::new();
    for member in members {
        names.extend(member.as_os_str().as_bytes());
        names.push(0);
    }

    let mut tar = command(folder, environment)?;
    // With `--null`, tar takes each name as it is: neither as an option nor as quoted text.
    tar.args(["-c", "--no-recursion", "--dereference", "--null", "--files-from=-"]);
    tar.stdin(tool::memory_file(&names)?);
    tar.stdout(archive.try_clone().context(|| "cannot run tar")?);
    wait_for(tar.spawn())
}

/// Unpacks into an empty `folder`, where no member can meet a link that leads out. Files get the present time.
///
/// As in Rush, modes are left to `tar`: root gets those of the archive, and other users get them less the umask.
pub fn extract(archive: File, folder: &Path, environment: &Environment, umask: Umask) -> Result<()> {
    let mut tar = command(folder, environment)?;
    tar.args(["-x", "-m", "--no-same-owner", "--no-xattrs"]).stdin(archive);
    wait_for(with_umask(umask, || tar.spawn()))
}

/// Reads the whole archive, which checks its structure and gzip's checksum.
pub fn verify(path: &Path, folder: &Path, environment: &Environment) -> Result<()> {
    let archive = regular_file::open(path).context(|| path.display())?;
    let mut tar = command(folder, environment)?;
    let listing = tool::memory_file(b"")?;
    tar.arg("-t").stdin(archive);
    tar.stdout(listing.try_clone().context(|| "cannot run tar")?);
    wait_for(tar.spawn())?;

    // tar takes a short text or a run of zeros for an empty archive. A real entry has at least Rush's state file.
    if listing.metadata().context(|| "cannot run tar")?.len() == 0 {
        bail!("it holds no file");
    }
    Ok(())
}

fn command(folder: &Path, environment: &Environment) -> Result<Command> {
    let program = environment.non_empty("RUSH_TAR_BINARY_PATH").unwrap_or("tar");
    let mut tar = environment.command(program, folder)?;
    // These add options, which could leave files out or let them escape.
    tar.env_remove("TAR_OPTIONS").env_remove("GZIP");
    tar.args(["-z", "-f", "-"]).stdout(Stdio::null()).stderr(Stdio::piped());
    Ok(tar)
}

fn wait_for(tar: io::Result<Child>) -> Result<()> {
    let output = tar.and_then(Child::wait_with_output).context(|| "cannot run tar")?;
    if !output.status.success() {
        bail!("tar failed ({}): {}", output.status, tool::first_line(&output.stderr));
    }
    Ok(())
}
