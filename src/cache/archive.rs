//! Gzipped archives, made and read by the system's `tar`.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::tool;
use crate::base::{Context, Environment, Result, bail};

/// Archives `members`, which are files named from `folder`.
pub fn create(archive: &File, folder: &Path, members: &[PathBuf], environment: &Environment) -> Result<()> {
    let names: Vec<u8> = members
        .iter()
        .flat_map(|name| name.as_os_str().as_bytes().iter().chain(&[0]))
        .copied()
        .collect();
    let mut tar = command(folder, environment)?;
    // With `--null`, tar takes each name as it is: neither as an option nor as quoted text.
    tar.args(["-c", "--no-recursion", "--null", "--files-from=-"]);
    run(tar
        .stdin(tool::memory_file(&names)?)
        .stdout(archive.try_clone().context(|| "cannot run tar")?))
}

/// Unpacks into an empty `folder`, where no member can meet a link that leads out. Files get the present time.
pub fn extract(archive: File, folder: &Path, environment: &Environment) -> Result<()> {
    let mut tar = command(folder, environment)?;
    run(tar
        .args(["-x", "-m", "--no-same-owner", "--no-same-permissions"])
        .stdin(archive))
}

/// Reads the whole archive, which checks its structure and gzip's checksum.
pub fn verify(archive: File, folder: &Path, environment: &Environment) -> Result<()> {
    run(command(folder, environment)?.arg("-t").stdin(archive))
}

fn command(folder: &Path, environment: &Environment) -> Result<Command> {
    let mut tar = environment.command(environment.non_empty("RUSH_TAR_BINARY_PATH").unwrap_or("tar"), folder)?;
    // These add options, which could leave files out or let them escape.
    tar.env_remove("TAR_OPTIONS").env_remove("GZIP");
    tar.args(["-z", "-f", "-"]).stdout(Stdio::null());
    Ok(tar)
}

fn run(tar: &mut Command) -> Result<()> {
    let output = tar.output().context(|| "cannot run tar")?;
    if !output.status.success() {
        bail!("tar failed ({}): {}", output.status, tool::first_line(&output.stderr));
    }
    Ok(())
}
