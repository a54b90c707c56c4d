//! Converts and orders paths as git and Node do.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// JavaScript's order of strings, which compares UTF-16 code units.
pub fn js_order(left: &str, right: &str) -> Ordering {
    // UTF-8 agrees, except that U+E000 to U+FFFF, which start with these two bytes, come after the surrogate pairs.
    let rank = |byte: u8| (matches!(byte, 0xee | 0xef), byte);
    match left.bytes().zip(right.bytes()).find(|(left, right)| left != right) {
        Some((left, right)) => rank(left).cmp(&rank(right)),
        None => left.len().cmp(&right.len()),
    }
}
