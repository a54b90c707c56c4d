//! `dependsOnAdditionalFiles`: globs that are matched against the disk, one folder at a time.

use std::collections::BTreeMap;
use std::fs::{Metadata, ReadDir};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use globset::{GlobBuilder, GlobMatcher};

use super::paths::{bytes_of, resolve};
use crate::base::{Context, Result, bail};

const ALTERNATIVES_MAX: usize = 1024;

/// `**` follows links, so through `node_modules` it may practically never end.
const STEPS_MAX: usize = 500_000;

/// A glob without braces, split at its slashes.
pub type Pattern = Rc<[Segment]>;

pub enum Segment {
    Literal(String),
    AnyFolders,
    Wildcard {
        matcher: GlobMatcher,
        matches_dot_files: bool,
    },
}

/// One pattern for each alternative of the glob's braces.
pub fn parse(glob: &str) -> Result<Vec<Pattern>> {
    let attempt = || format!("cannot use {glob:?} in dependsOnAdditionalFiles");
    let is_extended = ["@(", "!(", "+(", "*(", "?(", "|", "[:"]
        .iter()
        .any(|mark| glob.contains(mark));
    if is_extended {
        bail!("{}: extended globs are not supported", attempt());
    }
    // Rush runs each glob alone, so a negated one has nothing to take away from.
    if glob.starts_with('!') {
        return Ok(Vec::new());
    }
    let alternatives = expand_braces(glob).context(attempt)?;
    alternatives
        .iter()
        .map(|alternative| segments(alternative).context(attempt))
        .collect()
}

fn expand_braces(glob: &str) -> Result<Vec<String>> {
    let (mut unexpanded, mut expanded) = (vec![glob.to_owned()], Vec::new());
    while let Some(glob) = unexpanded.pop() {
        // The last opening brace starts an innermost group.
        let group = glob
            .rsplit_once('{')
            .and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
        match group {
            Some((before, (choices, _))) if !choices.contains(',') || before.ends_with('\\') => {
                bail!("only braces with a list of alternatives are supported");
            }
            Some((before, (choices, after))) => {
                unexpanded.extend(choices.split(',').map(|choice| [before, choice, after].concat()));
            }
            None => expanded.push(glob),
        }
        if unexpanded.len() + expanded.len() > ALTERNATIVES_MAX {
            bail!("it has more than {ALTERNATIVES_MAX} alternatives");
        }
    }
    Ok(expanded)
}

fn segments(glob: &str) -> Result<Pattern, globset::Error> {
    let root = glob.starts_with('/').then_some("/");
    let files = (glob.rsplit('/').next() == Some("**")).then_some("*");
    let names = root
        .into_iter()
        .chain(glob.split('/').filter(|name| !name.is_empty()))
        .chain(files);
    let segment = |name: &str| match name {
        "**" => Ok(Segment::AnyFolders),
        _ if !name.contains(['*', '?', '[', '\\']) => Ok(Segment::Literal(name.to_owned())),
        _ => {
            let matcher = GlobBuilder::new(name).backslash_escape(true).build()?.compile_matcher();
            Ok(Segment::Wildcard {
                matcher,
                matches_dot_files: name.starts_with('.'),
            })
        }
    };
    names.map(segment).collect()
}

/// The search for the files that some patterns match.
pub struct Search {
    project_folder: PathBuf,
    unvisited: Vec<Position>,
    listing: Option<(ReadDir, Position)>,
    step_count: usize,
    /// Each file's absolute path, and the path as the glob spells it.
    pub matches: BTreeMap<PathBuf, PathBuf>,
}

#[derive(Clone)]
struct Position {
    spelled: PathBuf,
    pattern: Pattern,
    matched_count: usize,
}

impl Position {
    fn after(&self, name: impl AsRef<Path>, segment_count: usize) -> Self {
        let matched_count = self.matched_count + segment_count;
        Self {
            spelled: self.spelled.join(name),
            pattern: self.pattern.clone(),
            matched_count,
        }
    }
}

impl Search {
    pub fn new(project_folder: &Path, patterns: &[Pattern]) -> Self {
        let start = |pattern: &Pattern| Position {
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
                Some(Segment::AnyFolders) if !is_dot_file && !entry.file_type().is_ok_and(|kind| kind.is_file()) => {
                    self.unvisited.push(position.after(name, 0));
                }
                Some(Segment::Wildcard {
                    matcher,
                    matches_dot_files,
                }) if (*matches_dot_files || !is_dot_file) && matcher.is_match(&name) => {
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
            Some(Segment::Literal(name)) => self.unvisited.push(position.after(name, 1)),
            Some(segment) => {
                if look(&path).is_some_and(|metadata| metadata.is_dir()) {
                    if matches!(segment, Segment::AnyFolders) {
                        self.unvisited.push(Position {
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
