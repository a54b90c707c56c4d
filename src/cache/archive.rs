//! Makes and reads gzipped archives with the system's `tar`. Only a small one is made without it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::tool;
use crate::base::{Context, Environment, Result, Umask, bail, regular_file};
use crate::platform::umask::with_umask;

/// Below both, starting `tar` and `gzip` takes longer than their work.
const SMALL_MEMBERS_MAX: usize = 500;
const SMALL_BYTES_MAX: u64 = 1 << 20;

const TAR_VARIABLE: &str = "RUSH_TAR_BINARY_PATH";

/// Archives `members`, which are files and folders named from `folder`. A link is archived as what it leads to.
pub fn create(archive: &File, folder: &Path, members: &[PathBuf], environment: &Environment) -> Result<()> {
    if environment.non_empty(TAR_VARIABLE).is_none() && is_small(folder, members) {
        return create_small(archive, folder, members);
    }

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

/// Hard links and times before 1970 are left to the system's `tar`, since the crate loses the first and garbles the second.
fn is_small(folder: &Path, members: &[PathBuf]) -> bool {
    if members.len() > SMALL_MEMBERS_MAX {
        return false;
    }
    let mut bytes = 0;
    for member in members {
        match folder.join(member).metadata() {
            Ok(metadata) if metadata.mtime() < 0 => return false,
            Ok(metadata) if metadata.is_dir() => {}
            Ok(metadata) if metadata.nlink() == 1 => bytes += metadata.len(),
            _ => return false,
        }
    }
    bytes <= SMALL_BYTES_MAX
}

fn create_small(archive: &File, folder: &Path, members: &[PathBuf]) -> Result<()> {
    let mut builder = tar::Builder::new(Vec::new());
    for member in members {
        let path = folder.join(member);
        append(&mut builder, member, &path).context(|| format!("cannot archive {}", path.display()))?;
    }
    compress(builder, archive).context(|| "cannot write the archive")
}

fn append(builder: &mut tar::Builder<Vec<u8>>, member: &Path, path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return builder.append_dir(member, path);
    }
    // The crate would not notice a file that changes its size while it is read.
    let file = regular_file::open(path)?;
    let metadata = file.metadata()?;
    let mut content = Vec::new();
    file.take(SMALL_BYTES_MAX + 1).read_to_end(&mut content)?;
    if content.len() as u64 != metadata.len() {
        return Err(io::Error::other("it changed while it was read"));
    }
    let mut header = tar::Header::new_gnu();
    header.set_metadata(&metadata);
    builder.append_data(&mut header, member, content.as_slice())
}

fn compress(builder: tar::Builder<Vec<u8>>, archive: &File) -> io::Result<()> {
    let mut gzip = GzEncoder::new(archive, Compression::default());
    gzip.write_all(&builder.into_inner()?)?;
    gzip.try_finish()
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
    let program = environment.non_empty(TAR_VARIABLE).unwrap_or("tar");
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_archive_is_the_same_on_both_sides_of_each_limit() {
        let largest = SMALL_BYTES_MAX as usize;
        for (count, bytes, is_made_here) in [
            (SMALL_MEMBERS_MAX, 1, true),
            (SMALL_MEMBERS_MAX + 1, 1, false),
            (1, largest, true),
            (1, largest + 1, false),
        ] {
            let [source, destination] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let members: Vec<PathBuf> = (0..count).map(|number| number.to_string().into()).collect();
            let content = vec![b'x'; bytes];
            for member in &members {
                fs::write(source.path().join(member), &content).unwrap();
            }
            assert_eq!(is_small(source.path(), &members), is_made_here);

            let environment = Environment::of_this_process();
            let archive = tempfile::NamedTempFile::new().unwrap();
            create(archive.as_file(), source.path(), &members, &environment).unwrap();
            extract(
                archive.reopen().unwrap(),
                destination.path(),
                &environment,
                Umask::DEFAULT,
            )
            .unwrap();
            for member in &members {
                assert!(fs::read(destination.path().join(member)).unwrap() == content);
            }
        }
    }
}
