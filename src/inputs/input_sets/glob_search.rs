//! `dependsOnAdditionalFiles`: globs that are matched against the disk, one folder at a time.

use std::collections::BTreeMap;
use std::fs::{Metadata, ReadDir};
use std::path::{Path, PathBuf};

use crate::base::{Context, Result, bail};
use crate::inputs::paths::{bytes_of, resolve};
use crate::workspace::{GlobPattern, GlobSegment};

/// `**` follows links, so through `node_modules` it may practically never end.
const STEPS_MAX: usize = 500_000;

/// The search for the files that some patterns match.
pub struct GlobSearch {
    project_folder: PathBuf,
    unvisited: Vec<SearchPosition>,
    listing: Option<(ReadDir, SearchPosition)>,
    step_count: usize,
    /// Each file's absolute path, and the path as the glob spells it.
    pub matches: BTreeMap<PathBuf, PathBuf>,
}

#[derive(Clone)]
struct SearchPosition {
    spelled: PathBuf,
    pattern: GlobPattern,
    matched_count: usize,
}

impl SearchPosition {
    fn after(&self, name: impl AsRef<Path>, segment_count: usize) -> Self {
        let matched_count = self.matched_count + segment_count;
        Self {
            spelled: self.spelled.join(name),
            pattern: self.pattern.clone(),
            matched_count,
        }
    }
}

impl GlobSearch {
    pub fn new(project_folder: &Path, patterns: &[GlobPattern]) -> Self {
        let start = |pattern: &GlobPattern| SearchPosition {
            spelled: PathBuf::new(),
            pattern: pattern.clone(),
            matched_count: 0,
        };
        let unvisited = patterns.iter().map(start).collect();
        Self {
            project_folder: project_folder.to_owned(),
            unvisited,
            listing: None,
            step_count: 0,
            matches: BTreeMap::new(),
        }
    }

    /// Returns false once the search is over. It learns of every path that the result depends on from `look`.
    pub fn step(&mut self, look: impl FnOnce(&Path) -> Option<Metadata>) -> Result<bool> {
        self.step_count += 1;
        if self.step_count > STEPS_MAX {
            bail!(
                "dependsOnAdditionalFiles in {} reaches more than {STEPS_MAX} paths",
                self.project_folder.display()
            );
        }
        if let Some((listing, position)) = &mut self.listing
            && let Some(entry) = listing.next()
        {
            let entry = entry.context(|| format!("cannot list {}", position.spelled.display()))?;
            let name = PathBuf::from(entry.file_name());
            let is_dot_file = bytes_of(&name).starts_with(b".");
            match position.pattern.get(position.matched_count) {
                Some(GlobSegment::AnyFolders)
                    if !is_dot_file && !entry.file_type().is_ok_and(|kind| kind.is_file()) =>
                {
                    self.unvisited.push(position.after(name, 0));
                }
                Some(GlobSegment::Wildcard(wildcard)) if wildcard.matches(name.as_os_str()) => {
                    self.unvisited.push(position.after(name, 1));
                }
                _ => {}
            }
            return Ok(true);
        }
        self.listing = None;
        let Some(position) = self.unvisited.pop() else {
            return Ok(false);
        };
        let path = resolve(&self.project_folder, &position.spelled);
        match position.pattern.get(position.matched_count) {
            Some(GlobSegment::Literal(name)) => self.unvisited.push(position.after(name, 1)),
            Some(segment) => {
                if look(&path).is_some_and(|metadata| metadata.is_dir()) {
                    if matches!(segment, GlobSegment::AnyFolders) {
                        self.unvisited.push(SearchPosition {
                            matched_count: position.matched_count + 1,
                            ..position.clone()
                        });
                    }
                    let listing = path.read_dir().context(|| format!("cannot list {}", path.display()))?;
                    self.listing = Some((listing, position));
                }
            }
            None => {
                if look(&path).is_some_and(|metadata| metadata.is_file()) {
                    self.matches.insert(path, position.spelled);
                }
            }
        }
        Ok(true)
    }
}
