//! Paths as keys: their order, their bytes, and what lies within a folder.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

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

/// The entries for `folder` and everything beneath it. Paths sort by component, so these are neighbours.
pub fn within<'a, K: Borrow<Path> + Ord, V>(
    map: &'a BTreeMap<K, V>,
    folder: &'a Path,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    let from_folder = map.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
    from_folder.take_while(move |(path, _)| (*path).borrow().starts_with(folder))
}

/// Removes what [`within`] finds, and returns the values.
pub fn remove_within<K: Borrow<Path> + Ord + Clone, V>(map: &mut BTreeMap<K, V>, folder: &Path) -> Vec<V> {
    let paths: Vec<K> = within(map, folder).map(|(path, _)| path.clone()).collect();
    paths.iter().filter_map(|path| map.remove(path.borrow())).collect()
}

/// Joins as Node's `path.resolve` does: `..` removes a name without looking at the disk.
pub fn resolve(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in folder.join(path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(resolved.pop()),
            component => resolved.push(component),
        }
    }
    resolved
}
