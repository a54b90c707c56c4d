//! Reads the memory, descriptors and state of a traced thread.

use std::ffi::OsStr;
use std::io::{self, IoSliceMut};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc::{self, c_int};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::super::process_table::{read_proc_file, status_field};
use super::call::{CallPath, SocketId};
use super::kernel_paths::read_link_as;

const PAGE_BYTES: u64 = 4096;

/// Most paths are shorter, and a small read is quicker.
const PATH_PIECE_BYTES: usize = 512;

/// In the flags of `/proc/<id>/stat`.
const PF_EXITING: u32 = 4;

/// One thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tracee(pub(super) i32);

impl Tracee {
    pub fn read_bytes<const COUNT: usize>(self, address: u64) -> io::Result<[u8; COUNT]> {
        let mut bytes = [0; COUNT];
        self.read_memory(address, &mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn read_memory(self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        let remote = RemoteIoVec {
            base: address as usize,
            len: bytes.len(),
        };
        if process_vm_readv(Pid::from_raw(self.0), &mut [IoSliceMut::new(bytes)], &[remote])? < remote.len {
            return Err(Errno::EFAULT.into());
        }
        Ok(())
    }

    /// A path that is empty or null stands for what the descriptor `folder` has open, which may be any file.
    pub(super) fn read_path(self, folder: c_int, mut address: u64) -> io::Result<CallPath> {
        let mut path = Vec::new();
        while address != 0 {
            if path.len() >= libc::PATH_MAX as usize {
                // The kernel refuses it too.
                return Err(Errno::EFAULT.into());
            }
            // The next page may not be mapped.
            let length = PATH_PIECE_BYTES.min((PAGE_BYTES - address % PAGE_BYTES) as usize);
            let piece = &mut [0; PATH_PIECE_BYTES][..length];
            self.read_memory(address, piece)?;
            if let Some(end) = piece.iter().position(|&byte| byte == 0) {
                path.extend_from_slice(&piece[..end]);
                break;
            }
            path.extend_from_slice(piece);
            address = address.wrapping_add(length as u64);
        }
        self.path_from(folder, &path)
    }

    /// For a path that starts at its working folder.
    pub fn path(self, path: &[u8]) -> io::Result<CallPath> {
        self.path_from(libc::AT_FDCWD, path)
    }

    fn path_from(self, folder: c_int, path: &[u8]) -> io::Result<CallPath> {
        let path = Path::new(OsStr::from_bytes(path));
        let follows_link = !path.as_os_str().is_empty();
        if path.is_absolute() {
            let path = path.to_owned();
            return Ok(CallPath { path, follows_link });
        }

        let link = if folder == libc::AT_FDCWD {
            self.file("cwd")
        } else {
            self.descriptor_link(folder)
        };
        let mut whole = match read_link_as(self, &link)? {
            Some(named) => named,
            // The way out of a removed folder still works, but we cannot tell where it leads.
            None if path.iter().any(|name| name == "..") => return Err(Errno::ESTALE.into()),
            // What has no name keeps the kernel's path, which nobody records.
            None => link,
        };
        if follows_link {
            whole.push(path);
        }
        Ok(CallPath {
            path: whole,
            follows_link,
        })
    }

    pub(super) fn socket(self, descriptor: c_int) -> io::Result<SocketId> {
        Ok(SocketId(self.descriptor_link(descriptor).metadata()?.ino()))
    }

    /// The name of its executable, without a folder or arguments.
    pub fn program(self) -> String {
        if let Ok(executable) = self.file("exe").read_link()
            && let Some(name) = executable.file_name()
        {
            return name.to_string_lossy().into_owned();
        }
        let name = read_proc_file(&self.file("comm")).unwrap_or_default();
        name.trim_end().to_owned()
    }

    /// Whether it will run no more code of its own. That includes one that has gone.
    pub fn is_exiting(self) -> bool {
        let status = self.status();
        let is_killed = ["SigPnd", "ShdPnd"].into_iter().any(|name| {
            let pending = u64::from_str_radix(status_field(&status, name).unwrap_or_default(), 16);
            pending.is_ok_and(|pending| pending & (1 << (libc::SIGKILL - 1)) != 0)
        });
        // The id may have passed to a stranger.
        let is_ours = status_field(&status, "TracerPid") == Some(&std::process::id().to_string());
        is_killed || !is_ours || self.kernel_flags().is_none_or(|flags| flags & PF_EXITING != 0)
    }

    fn kernel_flags(self) -> Option<u32> {
        let stat = read_proc_file(&self.file("stat")).ok()?;
        // The ninth field. The name, which is the second, may hold any character.
        stat.rsplit_once(')')?.1.split_ascii_whitespace().nth(6)?.parse().ok()
    }

    /// Empty if it has gone.
    pub(super) fn status(self) -> String {
        read_proc_file(&self.file("status")).unwrap_or_default()
    }

    fn descriptor_link(self, descriptor: c_int) -> PathBuf {
        format!("/proc/{}/fd/{descriptor}", self.0).into()
    }

    pub(super) fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }
}
