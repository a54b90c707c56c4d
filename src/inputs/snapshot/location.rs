//! Asks git where a checkout is, and which files outside its work tree decide what git says about it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::checkout::Checkout;
use crate::base::{Digest, Environment, Result, bail, regular_file};
use crate::inputs::git::GitProcess;
use crate::inputs::git::blob::ObjectFormat;
use crate::inputs::hasher::{HashSettings, SyncContext};
use crate::inputs::large_file_ids::GitSettings;
use crate::inputs::paths::path_of;
use crate::reactor::ChildInput;

const SHOW_PATHS: &str =
    "rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir --git-path index --show-object-format";
const SHOW_PATHS_ANSWER_COUNT: usize = 5;

const LIST_CONFIGURATION: &str = "config --list --show-origin -z";

pub struct LocationQuery {
    paths: GitProcess,
    configuration: GitProcess,
    started_at: SystemTime,
}

/// They differ only in a linked worktree.
struct GitFolders<'a> {
    own: &'a Path,
    common: &'a Path,
}

impl LocationQuery {
    pub fn start(folder: &Path, context: &mut SyncContext) -> Result<Self> {
        Ok(Self {
            started_at: SystemTime::now(),
            paths: context.start_git(folder, SHOW_PATHS, ChildInput::None)?,
            configuration: context.start_git(folder, LIST_CONFIGURATION, ChildInput::None)?,
        })
    }

    /// A checkout with no files yet, once git has answered.
    pub fn finish(&self, environment: &Environment) -> Result<Option<Checkout>> {
        if !self.paths.has_exited() || !self.configuration.has_exited() {
            return Ok(None);
        }
        let lines = join_broken_paths(self.paths.records(b'\n')?);
        // Such a line break is followed by a slash, and looks like the start of another path.
        if lines.len() > SHOW_PATHS_ANSWER_COUNT {
            bail!("the name of a folder in the checkout's path ends with a line break; rename it");
        }
        let [root, git_folder, common_folder, index, format] = lines.as_slice() else {
            return Err(self.paths.bad_output());
        };
        let folders = GitFolders {
            own: path_of(git_folder),
            common: path_of(common_folder),
        };

        let hash_settings = HashSettings {
            root: path_of(root).to_owned(),
            format: match format.as_slice() {
                b"sha256" => ObjectFormat::Sha256,
                _ => ObjectFormat::Sha1,
            },
            may_filter: environment.get("GIT_ATTR_SOURCE").is_some(),
            git_settings: None,
        };
        let mut checkout = Checkout {
            hash_settings,
            scanned_at: Some(self.started_at),
            head_files: vec![
                folders.own.join("HEAD"),
                folders.own.join("ORIG_HEAD"),
                folders.common.join("refs"),
            ],
            common_git_folder: folders.common.to_owned(),
            ..Checkout::default()
        };
        checkout.note_git_state_file(path_of(index).to_owned());
        note_head(&folders, &mut checkout);
        self.note_configuration(&folders, environment, &mut checkout)?;
        Ok(Some(checkout))
    }

    fn note_configuration(
        &self,
        folders: &GitFolders,
        environment: &Environment,
        checkout: &mut Checkout,
    ) -> Result<()> {
        let mut files = GitSettingsFiles::standard(folders, environment);
        let records = self.configuration.records(0)?;
        for entry in records.chunks(2) {
            let [origin, setting] = entry else {
                return Err(self.configuration.bad_output());
            };
            files.note_setting(origin, setting, environment, checkout);
        }

        // So far, these are set only for attributes that come from a tree, and for files that only git can find.
        if !checkout.hash_settings.may_filter && !checkout.may_miss_changes {
            checkout.hash_settings.git_settings = Some(GitSettings {
                configuration: Digest::of_parts(&records),
                attribute_files: files.attributes.clone(),
            });
        }
        for path in files.configuration {
            checkout.note_git_state_file_read_since(path, self.started_at);
        }
        for path in files.ignores {
            checkout.note_git_state_file(path);
        }
        for path in files.attributes {
            checkout.note_git_state_file(path.clone());
            checkout.hash_settings.note_attributes(&path);
        }
        Ok(())
    }
}

/// git does not quote the paths of [`SHOW_PATHS`]. Each starts with a slash, so any other line continues one, except
/// the last, which is the object format.
fn join_broken_paths(mut lines: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let format = lines.pop();
    let mut joined: Vec<Vec<u8>> = Vec::new();
    for line in lines {
        match joined.last_mut() {
            Some(path) if !line.starts_with(b"/") => {
                path.push(b'\n');
                path.extend(line);
            }
            _ => joined.push(line),
        }
    }
    joined.extend(format);
    joined
}

/// Notes the files that say which commit is checked out.
fn note_head(folders: &GitFolders, checkout: &mut Checkout) {
    checkout.note_git_state_file(folders.own.join("HEAD"));
    let head = regular_file::read(&folders.own.join("HEAD")).unwrap_or_default();
    let Some(branch) = head.trim_ascii_end().strip_prefix(b"ref: ") else {
        return;
    };

    // That name is a placeholder in repositories that keep their references in tables.
    if branch == b"refs/heads/.invalid" {
        checkout.note_git_state_file(folders.own.join("reftable/tables.list"));
        checkout.note_git_state_file(folders.common.join("reftable/tables.list"));
    } else {
        checkout.note_git_state_file(folders.common.join(path_of(branch)));
    }
}

/// Files that git reads, or would read if they existed.
struct GitSettingsFiles {
    configuration: Vec<PathBuf>,
    ignores: Vec<PathBuf>,
    attributes: Vec<PathBuf>,
}

impl GitSettingsFiles {
    fn standard(folders: &GitFolders, environment: &Environment) -> Self {
        let variable = |name| environment.non_empty(name).map(PathBuf::from);
        let in_home = |name| variable("HOME").map(|home| home.join(name));
        let system_configuration = variable("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into());

        let mut files = Self {
            configuration: vec![
                system_configuration,
                folders.common.join("config"),
                folders.own.join("config.worktree"),
            ],
            ignores: vec![folders.common.join("info/exclude")],
            attributes: vec!["/etc/gitattributes".into(), folders.common.join("info/attributes")],
        };
        if let Some(path) = variable("GIT_CONFIG_GLOBAL").or_else(|| in_home(".gitconfig")) {
            files.configuration.push(path);
        }
        if let Some(folder) = variable("XDG_CONFIG_HOME").or_else(|| in_home(".config")) {
            files.configuration.push(folder.join("git/config"));
            files.ignores.push(folder.join("git/ignore"));
            files.attributes.push(folder.join("git/attributes"));
        }
        files
    }

    /// `setting` is a key, then a line break and the value if it has one.
    fn note_setting(&mut self, origin: &[u8], setting: &[u8], environment: &Environment, checkout: &mut Checkout) {
        let mut halves = setting.splitn(2, |byte| *byte == b'\n');
        let key = halves.next().unwrap_or_default();
        let value = halves.next().unwrap_or(b"true");

        let root = checkout.root().to_owned();
        let origin_file = origin.strip_prefix(b"file:").map(|path| root.join(path_of(path)));
        if let Some(file) = &origin_file {
            self.configuration.push(file.clone());
        }

        match key {
            b"core.excludesfile" => {
                let path = configured_path(value, &root, environment, checkout);
                self.ignores.extend(path);
            }
            b"core.attributesfile" => {
                let path = configured_path(value, &root, environment, checkout);
                self.attributes.extend(path);
            }
            b"attr.tree" => checkout.hash_settings.may_filter = true,
            // An untracked name may then stand for a tracked one.
            b"core.ignorecase" if value != b"false" => {
                checkout.scan_only_folders.insert(root);
            }
            _ if key.starts_with(b"include") && key.ends_with(b".path") => {
                let base = origin_file.as_deref().and_then(Path::parent).unwrap_or(&root);
                let path = configured_path(value, base, environment, checkout);
                self.configuration.extend(path);
            }
            _ => {}
        }
    }
}

/// The file that a setting names. Where that cannot be told, the checkout is marked as one that may miss changes.
fn configured_path(value: &[u8], base: &Path, environment: &Environment, checkout: &mut Checkout) -> Option<PathBuf> {
    if value.is_empty() {
        return None;
    }
    if let Some(rest) = value.strip_prefix(b"~/")
        && let Some(home) = environment.get("HOME")
    {
        return Some(Path::new(home).join(path_of(rest)));
    }
    // Only git knows where `~user/` and `%(prefix)/` lead.
    if value.starts_with(b"~") || value.starts_with(b"%(") {
        checkout.may_miss_changes = true;
        return None;
    }
    Some(base.join(path_of(value)))
}
