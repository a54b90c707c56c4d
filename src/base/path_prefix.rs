//! Compares paths as bytes. That is several times quicker than by component, and counts where a run has used thousands.
//!
//! So each path must have one spelling: no `.`, and no doubled or final slash.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// As [`Path::strip_prefix`].
pub fn relative_to(path: &Path, folder: impl AsRef<Path>) -> Option<&Path> {
    let folder = folder.as_ref().as_os_str().as_bytes();
    let rest = path.as_os_str().as_bytes().strip_prefix(folder)?;
    let relative = match rest {
        _ if rest.is_empty() || folder == b"/" => rest,
        [b'/', relative @ ..] => relative,
        _ => return None,
    };
    Some(Path::new(OsStr::from_bytes(relative)))
}

/// As [`Path::starts_with`].
pub fn is_within(path: &Path, folder: impl AsRef<Path>) -> bool {
    relative_to(path, folder).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_comparison_by_component() {
        let paths = ["/", "/a", "/a/b", "/a/b/c", "/a/bc", "/ab", "/b/a"].map(Path::new);
        for path in paths {
            for folder in paths {
                assert_eq!(relative_to(path, folder), path.strip_prefix(folder).ok());
            }
        }
    }
}
