//! Compares what two pnpm lockfiles (formats 5 to 9) install for a project.

use std::collections::HashSet;
use std::path::Path;

use saphyr_parser::{Event as YamlEvent, Parser, StrInput};
use serde_json::{Map, Value};

use crate::base::{Context, Result, bail};

/// A real lockfile nests about six deep.
const DEPTH_MAX: usize = 64;

pub struct Lockfile {
    importers: Value,
    packages: Value,
    /// From format 9, the dependencies of each package under one choice of peers.
    snapshots: Value,
    format: u32,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum LockfileEntry {
    /// A project, by its path from the folder that pnpm runs in.
    Importer(String),
    Package(String),
}

impl Lockfile {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
        let Some(Value::Object(mut top)) = read_items(&mut parser, 0)?.pop() else {
            bail!("it is not a pnpm lockfile")
        };
        let version = top.get("lockfileVersion").and_then(Value::as_str).unwrap_or_default();
        let major_version = version.split('.').next().unwrap_or_default();
        let format = major_version.parse().unwrap_or_default();
        Ok(Self {
            importers: top.remove("importers").unwrap_or_default(),
            packages: top.remove("packages").unwrap_or_default(),
            snapshots: top.remove("snapshots").unwrap_or_default(),
            format,
        })
    }

    /// Whether any entry that `importer` reaches, through packages and linked projects, differs in `other`.
    ///
    /// Without pnpm workspaces there are no importers to tell projects apart, so all of them count as changed.
    pub fn differs_for(&self, other: &Self, importer: &str) -> bool {
        if !self.importers.is_object() || !other.importers.is_object() {
            return true;
        }

        let mut unvisited = vec![LockfileEntry::Importer(importer.to_owned())];
        let mut seen = HashSet::new();
        while let Some(node) = unvisited.pop() {
            let is_new = seen.insert(node.clone());
            if !is_new {
                continue;
            }
            let entries = self.entries(&node);
            if entries != other.entries(&node) {
                return true;
            }
            let [Some(entry), _] = entries else { continue };

            let kinds = ["dependencies", "devDependencies", "optionalDependencies"];
            for (name, version) in kinds.iter().filter_map(|kind| entry[*kind].as_object()).flatten() {
                if let Some(version) = version.as_str().or(version["version"].as_str()) {
                    unvisited.push(self.dependency(&node, name, version));
                }
            }
        }
        false
    }

    /// The entry with the node's dependencies, and the one with its resolution where that is apart.
    fn entries(&self, node: &LockfileEntry) -> [Option<&Value>; 2] {
        match node {
            LockfileEntry::Importer(key) => [self.importers.get(key), None],
            LockfileEntry::Package(key) if self.format >= 9 => {
                [self.snapshots.get(key), self.packages.get(without_peers(key))]
            }
            LockfileEntry::Package(key) => [self.packages.get(key), None],
        }
    }

    fn dependency(&self, from: &LockfileEntry, name: &str, version: &str) -> LockfileEntry {
        if let Some(link) = version.strip_prefix("link:") {
            return LockfileEntry::Importer(match from {
                LockfileEntry::Importer(key) => join_relative(key, link),
                LockfileEntry::Package(_) => link.to_owned(),
            });
        }
        // An alias or an address is a whole key already.
        if self.snapshots.get(version).or(self.packages.get(version)).is_some() {
            return LockfileEntry::Package(version.to_owned());
        }
        LockfileEntry::Package(match self.format {
            9.. => format!("{name}@{version}"),
            6.. => format!("/{name}@{version}"),
            _ => format!("/{name}/{version}"),
        })
    }
}

/// Reads up to the end of the present collection, or of the text. Every scalar becomes a string.
fn read_items<'a>(parser: &mut Parser<'a, StrInput<'a>>, depth: usize) -> Result<Vec<Value>> {
    if depth > DEPTH_MAX {
        bail!("it nests deeper than {DEPTH_MAX} levels");
    }
    let mut items = Vec::new();
    while let Some((event, span)) = parser.next().transpose().context(|| "bad YAML")? {
        match event {
            YamlEvent::Scalar(text, ..) => items.push(text.into()),
            YamlEvent::SequenceStart(..) => items.push(read_items(parser, depth + 1)?.into()),
            YamlEvent::MappingStart(..) => {
                let mut keys_and_values = read_items(parser, depth + 1)?.into_iter();
                let mut mapping = Map::new();
                while let Some(Value::String(key)) = keys_and_values.next()
                    && let Some(value) = keys_and_values.next()
                {
                    mapping.insert(key, value);
                }
                items.push(mapping.into());
            }
            YamlEvent::SequenceEnd | YamlEvent::MappingEnd => break,
            YamlEvent::Alias(_) => bail!("line {} has a YAML alias, which pnpm does not write", span.start.line()),
            _ => {}
        }
    }
    Ok(items)
}

fn without_peers(key: &str) -> &str {
    key.split('(').next().unwrap_or(key)
}

fn join_relative(folder: &str, path: &str) -> String {
    let mut names = Vec::new();
    for name in folder
        .split('/')
        .chain(path.split('/'))
        .filter(|name| !matches!(*name, "" | "."))
    {
        let can_go_up = names.last().is_some_and(|last| *last != "..");
        if name == ".." && can_go_up {
            names.pop();
        } else {
            names.push(name);
        }
    }
    names.join("/")
}

/// The key of the project in `project_folder`, where pnpm runs in `temp_folder`. Both are absolute.
pub fn importer_key(temp_folder: &Path, project_folder: &Path) -> String {
    let shared_count = temp_folder
        .iter()
        .zip(project_folder)
        .take_while(|(left, right)| left == right)
        .count();
    let up = temp_folder.iter().skip(shared_count).map(|_| "..".into());
    let down = project_folder
        .iter()
        .skip(shared_count)
        .map(|name| name.to_string_lossy());
    up.chain(down).collect::<Vec<_>>().join("/")
}
