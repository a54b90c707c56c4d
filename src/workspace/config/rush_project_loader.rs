//! Finds a project's rush-project.json through rigs and `extends`, and shares what many projects have in common.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{self, Dialect};
use super::rush_project::{ProjectJson, ProjectSettings};
use crate::base::{Context, FileStamp, bail};
use crate::workspace::paths;
use crate::workspace::read_set::ReadSet;
use crate::workspace::support::Refusal;

/// Loading recurses along `extends`, and this bound also ends a loop.
const EXTENDS_DEPTH_MAX: usize = 32;

/// `None` for a project without settings.
pub type LoadedSettings = Result<Option<Rc<ProjectSettings>>, Refusal>;

/// An index into `SettingsLoader::files`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ProjectJsonId(usize);

/// An index into `SettingsLoader::settings`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SettingsId(usize);

#[derive(Default)]
pub struct SettingsLoader {
    /// One for each distinct text.
    files: Vec<ProjectJson>,
    files_by_text: HashMap<String, ProjectJsonId>,
    /// Rigs' files and extended ones, which are read once however many paths lead to them.
    files_by_stamp: HashMap<FileStamp, ProjectJsonId>,

    settings: Vec<Rc<ProjectSettings>>,
    /// By a file, and the settings that it extends.
    merged: HashMap<(ProjectJsonId, Option<SettingsId>), SettingsId>,
    /// By the real folder of a file, and its `extends`. The file itself would not do as a key: pnpm links one into
    /// several folders, where its `extends` can mean different things.
    parents: HashMap<(PathBuf, String), SettingsId>,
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
        let config_folder = project_folder.join("config");
        if !read_set.has_folder(&config_folder) {
            return Ok(None);
        }
        let rig_path = config_folder.join("rig.json");
        let rig = RigJson::load(&rig_path, read_set)?;

        let mut path = config_folder.join("rush-project.json");
        let mut file = self.read_file(&path, read_set)?;
        if file.is_none()
            && let Some(rig) = rig
            && let Some(rig_file) = rig.find_settings_file(project_folder, &rig_path, read_set)?
        {
            path = rig_file;
            file = self.read_shared_file(&path, read_set)?;
        }

        let Some(file) = file else {
            return Ok(None);
        };
        let settings = self.resolve(file, &path, 0, read_set)?;
        Ok(Some(self.settings[settings.0].clone()))
    }

    fn read_file(&mut self, path: &Path, read_set: &mut ReadSet) -> Result<Option<ProjectJsonId>, Refusal> {
        let Some(text) = read_set.read(path)? else {
            return Ok(None);
        };
        if let Some(&file) = self.files_by_text.get(&text) {
            return Ok(Some(file));
        }

        let file = ProjectJsonId(self.files.len());
        self.files.push(json::parse(Dialect::Json5, path, &text)?);
        self.files_by_text.insert(text, file);
        Ok(Some(file))
    }

    /// The search that found `path` has noted it.
    fn read_shared_file(&mut self, path: &Path, read_set: &mut ReadSet) -> Result<Option<ProjectJsonId>, Refusal> {
        let Some(stamp) = FileStamp::at(path) else {
            return Ok(None);
        };
        if let Some(&file) = self.files_by_stamp.get(&stamp) {
            return Ok(Some(file));
        }

        let file = self.read_file(path, read_set)?;
        if let Some(file) = file {
            self.files_by_stamp.insert(stamp, file);
        }
        Ok(file)
    }

    /// Lays the file that was read from `path` over all that it extends.
    fn resolve(
        &mut self,
        file: ProjectJsonId,
        path: &Path,
        depth: usize,
        read_set: &mut ReadSet,
    ) -> Result<SettingsId, Refusal> {
        let parent = match self.files[file.0].extends.clone() {
            Some(target) if !target.is_empty() => Some(self.load_parent(path, target, depth, read_set)?),
            _ => None,
        };
        if let Some(&settings) = self.merged.get(&(file, parent)) {
            return Ok(settings);
        }

        let inherited = match parent {
            Some(parent) => &self.settings[parent.0],
            None => &ProjectSettings::default(),
        };
        let merged = self.files[file.0].over(inherited).context(|| path.display())?;

        let settings = SettingsId(self.settings.len());
        self.settings.push(Rc::new(merged));
        self.merged.insert((file, parent), settings);
        Ok(settings)
    }

    /// Loads the `target` that the file at `path` extends.
    fn load_parent(
        &mut self,
        path: &Path,
        target: String,
        depth: usize,
        read_set: &mut ReadSet,
    ) -> Result<SettingsId, Refusal> {
        if depth == EXTENDS_DEPTH_MAX {
            bail!(
                "{}: \"extends\" forms a loop, or a chain of more than {EXTENDS_DEPTH_MAX} files",
                path.display()
            );
        }
        let folder = read_set
            .real_folder(path.parent().unwrap_or(path))
            .context(|| path.display())?;
        let key = (folder, target);
        if let Some(&parent) = self.parents.get(&key) {
            return Ok(parent);
        }

        let (folder, target) = &key;
        if let Some(parent_path) = paths::find_module_file(folder, target, read_set)
            && let Some(file) = self.read_shared_file(&parent_path, read_set)?
        {
            let parent = self.resolve(file, &parent_path, depth + 1, read_set)?;
            self.parents.insert(key, parent);
            return Ok(parent);
        }
        bail!(
            "{}: the file that it extends, {target:?}, was not found",
            path.display()
        )
    }
}

impl RigJson {
    fn load(path: &Path, read_set: &mut ReadSet) -> Result<Option<Self>, Refusal> {
        let Some(rig) = json::load::<Self>(path, read_set)? else {
            return Ok(None);
        };
        let name = &rig.rig_package_name;
        if !name.ends_with("-rig") && !name.ends_with("-rig-test") {
            bail!("{}: the rigPackageName {name:?} must end in \"-rig\"", path.display());
        }
        Ok(Some(rig))
    }

    /// The rush-project.json of the rig's profile, if it has one.
    fn find_settings_file(
        &self,
        project_folder: &Path,
        rig_path: &Path,
        read_set: &mut ReadSet,
    ) -> Result<Option<PathBuf>, Refusal> {
        let name = &self.rig_package_name;
        let Some(package) = paths::find_in_node_modules(project_folder, &format!("{name}/package.json"), read_set)
        else {
            bail!(
                "{}: the rig {name} is not installed; run \"rush install\"",
                rig_path.display()
            );
        };

        let profile_name = self.rig_profile.as_deref().unwrap_or("default");
        let profile = package.with_file_name("profiles").join(profile_name);
        let path = profile.join("config/rush-project.json");
        if read_set.exists(&path) {
            return Ok(Some(path));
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
}
