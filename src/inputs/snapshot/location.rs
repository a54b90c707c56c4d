//! Asking git where a checkout is, and which files outside its work tree decide what git says about it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::checkout::Checkout;
use crate::base::{Environment, Result};
use crate::inputs::git::GitProcess;
use crate::inputs::git::blob::ObjectFormat;
use crate::inputs::hasher::SyncContext;
use crate::inputs::paths::path_of;
use crate::reactor::ChildInput;

const PLACES: &str =
    "rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir --git-path index --show-object-format";

pub struct LocationQuery {
    places: GitProcess,
    configuration: GitProcess,
    started_at: SystemTime,
}

impl LocationQuery {
    pub fn start(folder: &Path, context: &mut SyncContext) -> Result<Self> {
        Ok(Self {
            started_at: SystemTime::now(),
            places: context.start_git(folder, PLACES, ChildInput::None)?,
            configuration: context.start_git(folder, "config --list --show-origin -z", ChildInput::None)?,
        })
    }

    /// A checkout with no files yet, once git has answered.
    pub fn finish(&self, environment: &Environment) -> Result<Option<Checkout>> {
        if !self.places.has_exited() || !self.configuration.has_exited() {
            return Ok(None);
        }
        let places = self.places.records(b'\n')?;
        let [root, own, common, index, format] = places.as_slice() else {
            return Err(self.places.bad_output());
        };
        let (own, common) = (path_of(own), path_of(common));
        let mut checkout = Checkout::default();
        checkout.hash_settings.root = path_of(root).to_owned();
        checkout.hash_settings.format = if format == b"sha256" {
            ObjectFormat::Sha256
        } else {
            ObjectFormat::Sha1
        };
        checkout.hash_settings.may_filter = environment.get("GIT_ATTR_SOURCE").is_some();

        checkout.note_git_file(path_of(index).to_owned());
        checkout.note_git_file(own.join("HEAD"));
        let head = std::fs::read(own.join("HEAD")).unwrap_or_default();
        match head.trim_ascii_end().strip_prefix(b"ref: ") {
            Some(b"refs/heads/.invalid") => {
                checkout.note_git_file(own.join("reftable/tables.list"));
                checkout.note_git_file(common.join("reftable/tables.list"));
            }
            Some(branch) => drop(checkout.note_git_file(common.join(path_of(branch)))),
            None => {}
        }

        let mut files = GitFiles::standard(own, common, environment);
        for entry in self.configuration.records(0)?.chunks(2) {
            let [origin, setting] = entry else {
                return Err(self.configuration.bad_output());
            };
            files.note_setting(origin, setting, environment, &mut checkout);
        }
        for path in files.configuration {
            checkout.note_git_file_read_since(path, self.started_at);
        }
        for path in files.ignores.iter().chain(&files.attributes) {
            checkout.note_git_file(path.clone());
        }
        files
            .attributes
            .iter()
            .for_each(|path| checkout.hash_settings.note_attributes(path));
        Ok(Some(checkout))
    }
}

/// Files that git reads, or would read if they existed.
struct GitFiles {
    configuration: Vec<PathBuf>,
    ignores: Vec<PathBuf>,
    attributes: Vec<PathBuf>,
}

impl GitFiles {
    fn standard(own: &Path, common: &Path, environment: &Environment) -> Self {
        let variable = |name| environment.non_empty(name).map(PathBuf::from);
        let home = |name| Some(variable("HOME")?.join(name));
        let user = |name| {
            Some(
                variable("XDG_CONFIG_HOME")
                    .or_else(|| home(".config"))?
                    .join("git")
                    .join(name),
            )
        };
        let configuration = [
            variable("GIT_CONFIG_SYSTEM").or_else(|| Some("/etc/gitconfig".into())),
            variable("GIT_CONFIG_GLOBAL").or_else(|| home(".gitconfig")),
            user("config"),
            Some(common.join("config")),
            Some(own.join("config.worktree")),
        ];
        let attributes = [
            Some("/etc/gitattributes".into()),
            user("attributes"),
            Some(common.join("info/attributes")),
        ];
        Self {
            configuration: configuration.into_iter().flatten().collect(),
            ignores: user("ignore")
                .into_iter()
                .chain([common.join("info/exclude")])
                .collect(),
            attributes: attributes.into_iter().flatten().collect(),
        }
    }

    /// `setting` is a key, then a line break and the value if it has one.
    fn note_setting(&mut self, origin: &[u8], setting: &[u8], environment: &Environment, checkout: &mut Checkout) {
        let mut halves = setting.splitn(2, |byte| *byte == b'\n');
        let (key, value) = (halves.next().unwrap_or_default(), halves.next().unwrap_or(b"true"));
        let root = checkout.root().to_owned();
        let origin = origin.strip_prefix(b"file:").map(|path| root.join(path_of(path)));
        self.configuration.extend(origin.clone());
        let (list, base) = match key {
            b"core.excludesfile" => (&mut self.ignores, &*root),
            b"core.attributesfile" => (&mut self.attributes, &*root),
            _ if key.starts_with(b"include") && key.ends_with(b".path") => (
                &mut self.configuration,
                origin.as_deref().and_then(Path::parent).unwrap_or(&root),
            ),
            b"attr.tree" => return checkout.hash_settings.may_filter = true,
            // An untracked name may then stand for a tracked one.
            b"core.ignorecase" if value != b"false" => return checkout.scan_only_folders.extend([root]),
            _ => return,
        };
        match (value.strip_prefix(b"~/"), environment.get("HOME")) {
            (Some(rest), Some(home)) => list.push(Path::new(home).join(path_of(rest))),
            // Only git knows where `~user/` and `%(prefix)/` lead.
            _ if value.starts_with(b"~") || value.starts_with(b"%(") => checkout.may_miss_changes = true,
            _ if value.is_empty() => {}
            _ => list.push(base.join(path_of(value))),
        }
    }
}
