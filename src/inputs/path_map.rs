//! A map from paths that can find everything within a folder.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::path::Path;
use std::rc::Rc;

use super::paths::bytes_of;

/// Paths are compared as bytes, which is several times quicker than by component. So each must have one spelling:
/// no `.`, and no doubled or final slash.
pub struct PathMap<V>(BTreeMap<PathKey, V>);

#[derive(PartialEq, Eq)]
struct PathKey(Rc<Path>);

impl Borrow<OsStr> for PathKey {
    fn borrow(&self) -> &OsStr {
        self.0.as_os_str()
    }
}

impl Ord for PathKey {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.as_os_str().cmp(other.0.as_os_str())
    }
}

impl PartialOrd for PathKey {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl<V> Default for PathMap<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<V> PathMap<V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.0.contains_key(path.as_os_str())
    }

    pub fn get(&self, path: &Path) -> Option<&V> {
        self.0.get(path.as_os_str())
    }

    pub fn get_mut(&mut self, path: &Path) -> Option<&mut V> {
        self.0.get_mut(path.as_os_str())
    }

    pub fn get_or_default(&mut self, path: Rc<Path>) -> &mut V
    where
        V: Default,
    {
        self.0.entry(PathKey(path)).or_default()
    }

    pub fn insert(&mut self, path: impl Into<Rc<Path>>, value: V) {
        self.0.insert(PathKey(path.into()), value);
    }

    pub fn remove(&mut self, path: &Path) -> Option<V> {
        self.0.remove(path.as_os_str())
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values()
    }

    /// The entry for `folder` itself, and then those beneath it.
    pub fn within<'a>(&'a self, folder: &Path) -> impl Iterator<Item = (&'a Rc<Path>, &'a V)> + use<'a, V> {
        let prefix = folder.join("");
        let onwards = self
            .0
            .range::<OsStr, _>((Bound::Excluded(prefix.as_os_str()), Bound::Unbounded));
        let beneath = onwards.take_while(move |(key, _)| bytes_of(&key.0).starts_with(bytes_of(&prefix)));
        self.0
            .get_key_value(folder.as_os_str())
            .into_iter()
            .chain(beneath)
            .map(|(key, value)| (&key.0, value))
    }

    /// Removes what [`Self::within`] finds, and returns the values.
    pub fn remove_within(&mut self, folder: &Path) -> Vec<V> {
        let paths: Vec<_> = self.within(folder).map(|(path, _)| path.clone()).collect();
        let mut values = Vec::with_capacity(paths.len());
        for path in paths {
            values.extend(self.remove(&path));
        }
        values
    }

    /// Takes in the entries of `other`, each under the path that `rename` gives it.
    pub fn merge(&mut self, other: Self, rename: impl Fn(Rc<Path>) -> Rc<Path>) {
        for (key, value) in other.0 {
            self.insert(rename(key.0), value);
        }
    }
}
