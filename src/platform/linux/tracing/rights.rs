//! Tells whether executing a file would give a process more rights, which the filter forbids.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::{NixPath, libc};

use super::super::process_table::status_field;
use super::tracee::Tracee;

/// Without the group's execute bit, the set-gid bit means something else.
const SET_GROUP_BITS: u32 = libc::S_ISGID | libc::S_IXGRP;

/// False if this process's descendants could gain no rights even without the filter.
pub fn may_gain_rights() -> bool {
    nix::sys::prctl::get_no_new_privs() != Ok(true)
}

pub fn gains_rights(tracee: Tracee, program: &Path, file: &Metadata) -> bool {
    let sets_user = file.mode() & libc::S_ISUID != 0;
    let sets_group = file.mode() & SET_GROUP_BITS == SET_GROUP_BITS;
    let has_capabilities = has_capabilities(program);
    if !sets_user && !sets_group && !has_capabilities {
        return false;
    }
    if statvfs(program).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOSUID)) {
        return false;
    }

    let status = tracee.status();
    let ids = |name| -> Vec<u32> {
        let words = status_field(&status, name).unwrap_or_default().split_ascii_whitespace();
        words.filter_map(|word| word.parse().ok()).collect()
    };
    // The real id comes first, and then the effective one.
    let user = ids("Uid").get(1).copied();
    let group = ids("Gid").get(1).copied();
    if user == Some(0) {
        return false;
    }
    let is_in_group = group == Some(file.gid()) || ids("Groups").contains(&file.gid());
    (sets_user && user != Some(file.uid())) || (sets_group && !is_in_group) || has_capabilities
}

fn has_capabilities(program: &Path) -> bool {
    let size = program.with_nix_path(|path| {
        // SAFETY: Both strings end in a zero, and with a size of 0 the call writes nothing.
        unsafe { libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0) }
    });
    size.is_ok_and(|size| size > 0)
}
