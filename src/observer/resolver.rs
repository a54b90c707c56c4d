//! Follows the links in a path as the kernel is about to, and notes each of them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::path_table::{PATHS_MAX, PathTable, ResolvedPath};
use crate::platform::tracing::{CallPath, Tracee, is_kernel_path, read_link_as};

/// After that many, the kernel gives up too.
const LINKS_MAX: usize = 40;

#[derive(Default)]
pub struct Resolver {
    /// Only what paths have passed through. The last name of a path is looked up every time.
    known: HashMap<OsString, Passage>,
}

#[derive(Clone)]
enum Passage {
    Folder,
    Link(PathBuf),
    /// Absent, or nothing that a path can go through.
    DeadEnd,
}

impl Resolver {
    pub fn resolve(&mut self, tracee: Tracee, path: CallPath, table: &mut PathTable) -> ResolvedPath {
        let mut resolved = PathBuf::from("/");
        let mut unresolved = path.path.into_os_string().into_vec();
        let mut start = 0;
        let mut link_count = 0;

        while let Some(rest) = unresolved.get(start..) {
            let name = rest.split(|&byte| byte == b'/').next().unwrap_or(rest);
            let after_name = &rest[name.len()..];
            start += name.len() + 1;
            match name {
                b"" | b"." => continue,
                b".." => {
                    resolved.pop();
                    continue;
                }
                _ => resolved.push(OsStr::from_bytes(name)),
            }

            let passage = if after_name.is_empty() {
                let reached = ResolvedPath::at(resolved);
                if !path.follows_link || !reached.is_link() {
                    return reached;
                }
                let passage = follow(tracee, &reached, table);
                resolved = reached.path;
                passage
            } else {
                self.pass_through(tracee, &resolved, table)
            };

            match passage {
                Passage::Folder => {}
                Passage::Link(destination) if link_count < LINKS_MAX => {
                    link_count += 1;
                    resolved.pop();
                    if destination.is_absolute() {
                        resolved = PathBuf::from("/");
                    }
                    unresolved = [destination.as_os_str().as_bytes(), after_name].concat();
                    start = 0;
                }
                Passage::Link(_) | Passage::DeadEnd => {
                    append_names(&mut resolved, after_name);
                    break;
                }
            }
        }
        ResolvedPath::at(resolved)
    }

    fn pass_through(&mut self, tracee: Tracee, path: &Path, table: &mut PathTable) -> Passage {
        if let Some(passage) = self.known.get(path.as_os_str()) {
            return passage.clone();
        }
        let reached = ResolvedPath::at(path.to_owned());
        let passage = if reached.is_folder() {
            Passage::Folder
        } else if reached.is_link() {
            follow(tracee, &reached, table)
        } else {
            Passage::DeadEnd
        };
        if !matches!(passage, Passage::DeadEnd) && !is_kernel_path(path) && self.known.len() < PATHS_MAX {
            self.known.insert(reached.path.into(), passage.clone());
        }
        passage
    }

    /// For what was removed, renamed or renamed over.
    pub fn forget(&mut self, path: &Path) {
        self.known.remove(path.as_os_str());
    }
}

fn follow(tracee: Tracee, link: &ResolvedPath, table: &mut PathTable) -> Passage {
    table.look_at(link);
    match read_link_as(tracee, &link.path) {
        Ok(Some(destination)) => Passage::Link(destination),
        Ok(None) | Err(_) => Passage::DeadEnd,
    }
}

/// Nobody can tell where a `..` would lead from what is missing, so the path ends before it.
fn append_names(path: &mut PathBuf, names: &[u8]) {
    for name in names.split(|&byte| byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => break,
            _ => path.push(OsStr::from_bytes(name)),
        }
    }
}
