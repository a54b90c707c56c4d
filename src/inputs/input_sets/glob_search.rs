//! Matches the globs of `dependsOnAdditionalFiles` against the disk, one folder entry at a time.

use std::collections::BTreeMap;
use std::fs::{DirEntry, Metadata, ReadDir};
use std::path::{Path, PathBuf};

use crate::base::{Context, Result, bail};
use crate::inputs::paths::bytes_of;
use crate::workspace::resolve_path;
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

/// A path that matches the first segments of a pattern.
#[derive(Clone)]
struct SearchPosition {
    spelled: PathBuf,
    pattern: GlobPattern,
    matched_count: usize,
}

impl SearchPosition {
    fn next_segment(&self) -> Option<&GlobSegment> {
        self.pattern.get(self.matched_count)
    }

    /// Goes down to `name`, and stays at the same segment.
    fn enter(&self, name: impl AsRef<Path>) -> Self {
        Self {
            spelled: self.spelled.join(name),
            pattern: self.pattern.clone(),
            matched_count: self.matched_count,
        }
    }

    fn past_segment(mut self) -> Self {
        self.matched_count += 1;
        self
    }

    /// Where the search goes on, if this entry of the folder matches the next segment.
    fn match_entry(&self, entry: &DirEntry) -> Option<Self> {
        let name = PathBuf::from(entry.file_name());
        match self.next_segment()? {
            GlobSegment::AnyFolders => {
                let is_hidden = bytes_of(&name).starts_with(b".");
                if is_hidden || entry.file_type().is_ok_and(|kind| kind.is_file()) {
                    return None;
                }
                Some(self.enter(name))
            }
            GlobSegment::Wildcard(wildcard) if wildcard.matches(name.as_os_str()) => {
                Some(self.enter(name).past_segment())
            }
            GlobSegment::Wildcard(_) | GlobSegment::Literal(_) => None,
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

    /// Returns false once the search is over. It asks `stat` about every path that the result depends on.
    pub fn step(&mut self, stat: impl FnOnce(&Path) -> Option<Metadata>) -> Result<bool> {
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
            if let Some(next) = position.match_entry(&entry) {
                self.unvisited.push(next);
            }
            return Ok(true);
        }
        self.listing = None;

        let Some(position) = self.unvisited.pop() else {
            return Ok(false);
        };
        self.visit(position, stat)?;
        Ok(true)
    }

    fn visit(&mut self, position: SearchPosition, stat: impl FnOnce(&Path) -> Option<Metadata>) -> Result<()> {
        let path = resolve_path(&self.project_folder, &position.spelled);
        match position.next_segment() {
            Some(GlobSegment::Literal(name)) => self.unvisited.push(position.enter(name).past_segment()),
            Some(segment) => {
                if !stat(&path).is_some_and(|metadata| metadata.is_dir()) {
                    return Ok(());
                }
                // `**` also stands for no folder at all.
                if matches!(segment, GlobSegment::AnyFolders) {
                    self.unvisited.push(position.clone().past_segment());
                }
                let listing = path.read_dir().context(|| format!("cannot list {}", path.display()))?;
                self.listing = Some((listing, position));
            }
            None => {
                if stat(&path).is_some_and(|metadata| metadata.is_file()) {
                    self.matches.insert(path, position.spelled);
                }
            }
        }
        Ok(())
    }
}
