//! Finding a project's rush-project.json through rigs and `extends`, and sharing what many projects have in common.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{self, Dialect};
use super::rush_project::{ProjectJson, ProjectSettings};
use crate::base::{Context, bail, error};
use crate::workspace::paths;
use crate::workspace::read_set::ReadSet;
use crate::workspace::support::Refusal;

/// Loading recurses along `extends`, and this bound also ends a loop.
const EXTENDS_DEPTH_MAX: usize = 32;

/// `None` for a project without settings.
pub type LoadedSettings = Result<Option<Rc<ProjectSettings>>, Refusal>;

#[derive(Default)]
pub struct SettingsLoader {
    by_text: HashMap<String, Rc<ProjectJson>>,
    /// By the addresses of a file's contents and its parent's settings, both of which this loader keeps alive.
    merged: HashMap<(*const ProjectJson, *const ProjectSettings), Rc<ProjectSettings>>,
    /// By the device and inode of the file's folder, and its name. The file's own inode would not do: pnpm links one
    /// into several folders, where its `extends` can mean different things.
    inherited: HashMap<(u64, u64, OsString), LoadedSettings>,
    empty: Rc<ProjectSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RigJson {
    #[serde(default, rename = "$schema")]
    _schema: IgnoredAny,
    rig_package_name: String,
    rig_profile: Option<String>,
}

impl SettingsLoader {
    pub fn load(&mut self, project_folder: &Path, read_set: &mut ReadSet) -> LoadedSettings {
        let config = project_folder.join("config");
        if !read_set.has_folder(&config) {
            return Ok(None);
        }
        let rig_path = config.join("rig.json");
        let rig: Option<RigJson> = json::load(&rig_path, read_set)?;
        if let Some(name) = rig.as_ref().map(|rig| &rig.rig_package_name)
            && !(name.ends_with("-rig") || name.ends_with("-rig-test"))
        {
            bail!(
                "{}: the rigPackageName {name:?} must end in \"-rig\"",
                rig_path.display()
            );
        }
        let own = self.load_file(&config.join("rush-project.json"), 0, read_set)?;
        let (
            None,
            Some(RigJson {
                rig_package_name: name,
                rig_profile,
                ..
            }),
        ) = (&own, rig)
        else {
            return Ok(own);
        };

        let package = paths::find_in_node_modules(project_folder, &format!("{name}/package.json"), read_set)
            .ok_or_else(|| {
                error!(
                    "{}: the rig {name} is not installed; run \"rush install\"",
                    rig_path.display()
                )
            })?;
        let profile = package
            .with_file_name("profiles")
            .join(rig_profile.as_deref().unwrap_or("default"));
        let path = profile.join("config/rush-project.json");
        if read_set.exists(&path) {
            return self.load_inherited(&path, 0, read_set);
        }
        if !read_set.exists(&profile) {
            bail!(
                "{}: the rig has no profile at {}",
                rig_path.display(),
                profile.display()
            );
        }
        Ok(None)
    }

    fn load_inherited(&mut self, path: &Path, depth: usize, read_set: &mut ReadSet) -> LoadedSettings {
        let folder = path.parent().unwrap_or(path).metadata().context(|| path.display())?;
        let key = (
            folder.dev(),
            folder.ino(),
            path.file_name().unwrap_or_default().to_owned(),
        );
        if let Some(loaded) = self.inherited.get(&key) {
            return loaded.clone();
        }
        let loaded = self.load_file(path, depth, read_set);
        self.inherited.insert(key, loaded.clone());
        loaded
    }

    fn load_file(&mut self, path: &Path, depth: usize, read_set: &mut ReadSet) -> LoadedSettings {
        let Some(text) = read_set.read(path)? else {
            return Ok(None);
        };
        let file = match self.by_text.get(&text) {
            Some(file) => file.clone(),
            None => {
                let file = Rc::new(json::parse(Dialect::Json5, path, &text)?);
                self.by_text.entry(text).or_insert(file).clone()
            }
        };
        let parent = match file.extends.as_deref().filter(|target| !target.is_empty()) {
            Some(target) => self.load_parent(path, target, depth, read_set)?,
            None => self.empty.clone(),
        };
        let key = (Rc::as_ptr(&file), Rc::as_ptr(&parent));
        if let Some(settings) = self.merged.get(&key) {
            return Ok(Some(settings.clone()));
        }
        let settings = Rc::new(file.over(&parent).context(|| path.display())?);
        self.merged.insert(key, settings.clone());
        Ok(Some(settings))
    }

    fn load_parent(
        &mut self,
        path: &Path,
        target: &str,
        depth: usize,
        read_set: &mut ReadSet,
    ) -> Result<Rc<ProjectSettings>, Refusal> {
        if depth == EXTENDS_DEPTH_MAX {
            bail!(
                "{}: \"extends\" forms a loop, or a chain of more than {EXTENDS_DEPTH_MAX} files",
                path.display()
            );
        }
        let folder = path
            .parent()
            .unwrap_or(path)
            .canonicalize()
            .context(|| path.display())?;
        let found = if target.starts_with(['.', '/']) {
            Some(paths::resolve(&folder, target)).filter(|parent| read_set.exists(parent))
        } else {
            paths::find_in_node_modules(&folder, target, read_set)
        };
        let parent = found.map_or(Ok(None), |parent| self.load_inherited(&parent, depth + 1, read_set))?;
        Ok(parent.ok_or_else(|| {
            error!(
                "{}: the file that it extends, {target:?}, was not found",
                path.display()
            )
        })?)
    }
}
