//! What an operation is built from, part by part, so that two builds of it can be told apart in words.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::reading::{Reading, Strategy};
use crate::base::Digest;
use crate::engine::StepKind;
use crate::store::skip_file::SkipFile;

/// Keeps an origin small above a large graph of no-ops. Those past it go unnamed.
const DEPENDENCIES_MAX: usize = 200;

const DIFFERENCES_SHOWN_MAX: usize = 3;

/// Content is kept as 32 bits of its hash. That is enough to name a change, and no reuse is decided by it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    command: String,
    variables: BTreeMap<String, u32>,
    node_version: Option<String>,
    output_folders: Vec<String>,
    cache_settings: Option<u32>,
    files: BTreeMap<String, u32>,
    /// For each of [`nearest_dependencies`]: its own inputs, and those together with all below it.
    pub dependencies: BTreeMap<String, (u32, u32)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Difference {
    Setting(String),
    File { path: String, change: Change },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Added,
    Removed,
    /// It now has this content.
    Edited(u32),
}

impl Origin {
    pub fn of(reading: &Reading, step: usize) -> Self {
        let (operation, plan) = (reading.blueprint.operation(step), &reading.plan);
        let (variables, node_version) = reading.terms.declared(operation);
        let variable = |(name, value): (&str, &str)| (name.to_owned(), abridge(Digest::of_parts([name, value])));
        let files = reading.files_of(step).into_iter().flat_map(|files| files.entries());
        let dependency = |below: usize| {
            let fingerprints = (
                plan.steps[below].inputs.0 as u32,
                plan.transitive_inputs(below).0 as u32,
            );
            (reading.blueprint.parts[below].name.to_string(), fingerprints)
        };
        Self {
            command: operation.command.clone().unwrap_or_default(),
            variables: variables.into_iter().map(variable).collect(),
            node_version,
            output_folders: operation.settings.output_folders().to_vec(),
            cache_settings: match &reading.terms.strategy {
                Strategy::Cache(cache, formula) => {
                    Some(abridge(Digest::of(format!("{formula:?} {}", cache.hash_salt))))
                }
                Strategy::AlwaysRun | Strategy::SkipFiles => None,
            },
            files: files
                .map(|(path, id)| (path.into_owned(), id.short_digest().map_or(0, abridge)))
                .collect(),
            dependencies: nearest_dependencies(reading, step)
                .into_iter()
                .map(dependency)
                .collect(),
        }
    }

    /// A skip file may be native Rush's, and then it knows of a later run than we do.
    pub fn amend(&mut self, skip_file: SkipFile) {
        let id = |digits: &str| digits.get(digits.len().saturating_sub(40)..)?.parse().ok();
        self.files = skip_file
            .files
            .into_iter()
            .map(|(path, digits)| (path, id(&digits).map_or(0, abridge)))
            .collect();
        self.command = skip_file.arguments;
    }

    /// All that differs in the operation itself, settings first.
    pub fn differences_from(&self, then: &Self) -> Vec<Difference> {
        let mut settings = Vec::from_iter(command_difference(then.command.trim_end(), self.command.trim_end()));
        settings.extend(
            compare(&then.variables, &self.variables).map(|(name, change)| match change {
                Change::Edited(_) => format!("the variable {name} changed"),
                Change::Added => format!("the variable {name} was added to dependsOnEnvVars"),
                Change::Removed => format!("the variable {name} was removed from dependsOnEnvVars"),
            }),
        );
        settings.extend(match (&then.node_version, &self.node_version) {
            (then, now) if then == now => None,
            (Some(then), Some(now)) => Some(format!("the Node.js version changed from {then} to {now}")),
            _ => Some("dependsOnNodeVersion changed".to_owned()),
        });
        if then.output_folders != self.output_folders {
            settings.push("outputFolderNames changed".to_owned());
        }
        if then.cache_settings != self.cache_settings {
            settings.push("the settings of the build cache changed".to_owned());
        }
        let files = compare(&then.files, &self.files).map(|(path, change)| Difference::File {
            path: path.clone(),
            change,
        });
        settings.into_iter().map(Difference::Setting).chain(files).collect()
    }
}

/// The direct dependencies, and those behind no-ops, nearest first.
pub fn nearest_dependencies(reading: &Reading, step: usize) -> Vec<usize> {
    let steps = &reading.plan.steps;
    let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), VecDeque::from([step]));
    while let Some(above) = pending.pop_front().filter(|_| found.len() < DEPENDENCIES_MAX) {
        for &below in steps[above].dependencies.iter().filter(|&&below| seen.insert(below)) {
            found.push(below);
            pending.extend((steps[below].kind == StepKind::NoOp).then_some(below));
        }
    }
    found
}

fn abridge(Digest([a, b, c, d, ..]): Digest) -> u32 {
    u32::from_le_bytes([a, b, c, d])
}

fn compare<'a>(
    then: &'a BTreeMap<String, u32>,
    now: &'a BTreeMap<String, u32>,
) -> impl Iterator<Item = (&'a String, Change)> {
    let present = now.iter().filter_map(|(name, &content)| match then.get(name) {
        None => Some((name, Change::Added)),
        Some(&earlier) => (earlier != content).then_some((name, Change::Edited(content))),
    });
    present.chain(
        then.keys()
            .filter(|name| !now.contains_key(*name))
            .map(|name| (name, Change::Removed)),
    )
}

fn command_difference<'a>(then: &'a str, now: &'a str) -> Option<String> {
    let surplus = |longer: &'a str, shorter: &str| longer.strip_prefix(shorter)?.strip_prefix(' ');
    (then != now).then(|| match (surplus(now, then), surplus(then, now)) {
        (Some(arguments), _) => format!("its command gained {arguments:?}"),
        (_, Some(arguments)) => format!("its command lost {arguments:?}"),
        _ => format!("its command changed from {then:?} to {now:?}"),
    })
}

impl Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setting(sentence) => formatter.write_str(sentence),
            Self::File {
                path,
                change: Change::Added,
            } => write!(formatter, "{path} was added"),
            Self::File {
                path,
                change: Change::Removed,
            } => write!(formatter, "{path} was removed"),
            Self::File {
                path,
                change: Change::Edited(_),
            } => write!(formatter, "{path} changed"),
        }
    }
}

/// The first few, and a count of the rest.
pub fn list(differences: impl ExactSizeIterator<Item = impl Display>) -> String {
    let rest = differences.len().saturating_sub(DIFFERENCES_SHOWN_MAX);
    let shown: Vec<_> = differences
        .take(DIFFERENCES_SHOWN_MAX)
        .map(|difference| difference.to_string())
        .collect();
    if rest == 0 {
        shown.join(", ")
    } else {
        format!("{} (and {rest} more)", shown.join(", "))
    }
}
