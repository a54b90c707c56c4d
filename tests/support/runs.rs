//! Reads the record that `bin/step` keeps of the scripts that ran.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub label: String,
    pub arguments: Vec<String>,
    pub folder: String,
    /// As the shell prints it: `0022`.
    pub umask: String,
    pub environment: BTreeMap<String, String>,
}

/// Every run so far, in the order in which they started.
pub fn read_all(folder: &Path) -> Vec<Run> {
    let order = fs::read_to_string(folder.join("order")).unwrap();
    order.lines().map(|line| read(folder, line)).collect()
}

fn read(folder: &Path, line: &str) -> Run {
    let (pid, label) = line.split_once(' ').unwrap();
    let bytes = fs::read(folder.join(pid)).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    let mut fields = text.split_terminator('\0').map(str::to_owned);
    let [folder, umask, argument_count] = [(); 3].map(|()| fields.next().unwrap());
    let arguments = fields.by_ref().take(argument_count.parse().unwrap()).collect();
    let variables = fields.filter_map(|field| field.split_once('=').map(|(name, value)| (name.into(), value.into())));
    Run {
        label: label.to_owned(),
        arguments,
        folder,
        umask,
        environment: variables.collect(),
    }
}
