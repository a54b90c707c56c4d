//! Reads and lists the scripts of the nearest package.json, for `rushx`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::{Result, bail};
use crate::protocol::wording::printable;
use crate::workspace::config::json::{self, Dialect};
use crate::workspace::config::repository::Repository;
use crate::workspace::read_set::ReadSet;
use crate::workspace::suggestion::suggestion;

#[derive(Deserialize)]
pub struct PackageScripts {
    name: String,
    #[serde(rename = "version")]
    _version: String,
    scripts: Option<BTreeMap<String, Value>>,
}

/// Also returns the folder of the package.
pub fn nearest_package(
    repository: Option<&Repository>,
    cwd: &Path,
    read_set: &mut ReadSet,
) -> Result<(PathBuf, PackageScripts)> {
    for folder in cwd.ancestors() {
        let path = folder.join("package.json");
        if let Some(text) = read_set.read(&path)? {
            let is_project = repository.is_some_and(|repository| repository.project_at(folder).is_some());
            let dialect = if is_project { Dialect::Strict } else { Dialect::Json5 };
            return Ok((folder.to_owned(), json::parse(dialect, &path, &text)?));
        }
    }
    bail!(
        "This command should be used inside a project folder. There is no package.json in or above {}.",
        cwd.display()
    )
}

pub fn quoted_list<'a>(items: impl Iterator<Item = &'a str>) -> String {
    items.map(|item| json!(item).to_string()).collect::<Vec<_>>().join(", ")
}

fn one_line(name: &str) -> String {
    printable(name).replace('\n', "\\n")
}

fn is_malformed(name: &str) -> bool {
    name.is_empty() || name.starts_with('-')
}

impl PackageScripts {
    /// The names and bodies of those that can be run.
    pub fn scripts(&self) -> impl Iterator<Item = (&str, &str)> {
        let scripts = self.scripts.iter().flatten().filter(|(name, _)| !is_malformed(name));
        scripts.filter_map(|(name, body)| Some((name.as_str(), body.as_str()?)))
    }

    /// The error for a script that the package does not have.
    pub fn undefined_message(&self, name: &str) -> String {
        let names = || self.scripts().map(|(name, _)| name);
        let mut message = format!(
            "Error: The command \"{name}\" is not defined in the package.json file for this project.{}\n",
            suggestion(name, names())
        );
        if names().next().is_some() {
            message += &format!("Available commands for this project are: {}\n", quoted_list(names()));
        }
        printable(&message).into_owned()
    }

    /// Control characters are escaped, since a terminal would obey them.
    pub fn listing(&self) -> String {
        const NAME_COLUMNS_MAX: usize = 60;
        let Some(longest) = self.scripts().map(|(name, _)| one_line(name).chars().count()).max() else {
            return format!("The package.json of {} has no scripts.\n", one_line(&self.name));
        };

        let width = longest.min(NAME_COLUMNS_MAX) + 1;
        let mut listing = format!("Project commands for {}:\n", one_line(&self.name));
        for (name, body) in self.scripts() {
            listing += &format!("  {:width$} {}\n", format!("{}:", one_line(name)), json!(body));
        }

        let names = self.scripts.iter().flat_map(BTreeMap::keys).map(String::as_str);
        let malformed = quoted_list(names.filter(|name| is_malformed(name)));
        if !malformed.is_empty() {
            listing += &format!("\nWarning: these scripts have malformed names and cannot be run: {malformed}\n");
        }
        printable(&listing).into_owned()
    }
}
