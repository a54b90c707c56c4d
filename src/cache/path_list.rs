//! The list of the paths that a run has used, which is the first step of a look-up by observation.
//!
//! A list may come from anybody. A wrong one only leads to an id that no entry has.

use std::io::Read;
use std::path::Path;

use nix::libc::PATH_MAX;
use serde::{Deserialize, Serialize};

use crate::base::{Context, Result, bail, regular_file};
use crate::store::files;

const VERSION: u32 = 1;
/// Some 40,000 paths. The daemon reads a list in one turn.
const BYTES_MAX: u64 = 4 << 20;

/// Sorted, with no path twice.
#[derive(Debug, PartialEq)]
pub struct PathList(pub Vec<ListedPath>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ListedPath {
    /// Whether it stands for the names in a folder.
    pub is_listing: bool,
    /// Relative to the checkout, and empty for its root.
    pub name: String,
}

#[derive(Serialize, Deserialize)]
struct PathListJson {
    version: u32,
    paths: Vec<String>,
    listings: Vec<String>,
}

impl PathList {
    pub fn read(path: &Path) -> Result<Self> {
        let attempt = || format!("cannot read the path list {}", path.display());
        let file = regular_file::open(path).context(attempt)?;
        let mut bytes = Vec::new();
        file.take(BYTES_MAX + 1).read_to_end(&mut bytes).context(attempt)?;
        Self::parse(&bytes).context(attempt)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.len() as u64 > BYTES_MAX {
            bail!("it is larger than the limit of {} MiB", BYTES_MAX >> 20);
        }
        let json: PathListJson = serde_json::from_slice(bytes).context(|| "it is damaged")?;
        if json.version != VERSION {
            bail!("it has the version {}", json.version);
        }

        let mut paths = Vec::new();
        for (names, is_listing) in [(json.paths, false), (json.listings, true)] {
            for name in names {
                if !name.is_empty() && !is_plain_name(&name) {
                    bail!("{name:?} is no path in the checkout");
                }
                paths.push(ListedPath { is_listing, name });
            }
        }
        paths.sort_unstable();
        paths.dedup();
        Ok(Self(paths))
    }

    /// An error for a list that [`Self::parse`] would refuse.
    pub(super) fn to_bytes(&self) -> Result<Vec<u8>> {
        let names = |is_listing| {
            let paths = self.0.iter().filter(|path| path.is_listing == is_listing);
            paths.map(|path| path.name.clone()).collect()
        };
        let json = PathListJson {
            version: VERSION,
            paths: names(false),
            listings: names(true),
        };
        let bytes = serde_json::to_vec(&json).context(|| "cannot write a path list")?;
        Self::parse(&bytes)?;
        Ok(bytes)
    }
}

/// Whether it is the one spelling of a path that is inside the checkout, and outside git's own folders.
pub(super) fn is_plain_name(name: &str) -> bool {
    let Some(path) = files::inner_path(name) else {
        return false;
    };
    name.len() < PATH_MAX as usize && path.as_os_str() == name && !path.iter().any(|part| part == ".git")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(paths: &[&str]) -> Result<PathList> {
        let json = json!({ "version": 1, "paths": paths, "listings": [""] });
        PathList::parse(json.to_string().as_bytes())
    }

    #[test]
    fn a_list_comes_back_as_it_was_written() {
        let list = parse(&["b", "a/é\n", "b"]).unwrap();
        let names: Vec<_> = list.0.iter().map(|path| (&*path.name, path.is_listing)).collect();
        assert_eq!(names, [("a/é\n", false), ("b", false), ("", true)]);
        assert_eq!(PathList::parse(&list.to_bytes().unwrap()), Ok(list));
    }

    #[test]
    fn a_list_that_leaves_the_checkout_or_is_too_long_is_refused() {
        let long = "a".repeat(PATH_MAX as usize);
        assert!(parse(&vec!["a"; BYTES_MAX as usize / 4]).is_err());
        for name in [
            "/etc/passwd",
            "..",
            "a/../../b",
            "./a",
            "a//b",
            "a/",
            ".git/config",
            "a/.git",
            &long,
        ] {
            assert!(parse(&[name]).is_err(), "{name:.20}");
        }
        for bytes in ["", "{", r#"{"version":2,"paths":[],"listings":[]}"#] {
            assert!(PathList::parse(bytes.as_bytes()).is_err(), "{bytes}");
        }
    }
}
