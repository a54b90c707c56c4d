//! Knows the scratch places: where tools keep caches and logs that nobody would miss.

use std::path::{Path, PathBuf};

use crate::base::{is_within, relative_to};
use crate::plan::BuildContext;

const IN_HOME: [&str; 2] = [".npm", ".cache"];
const IN_NODE_MODULES: [&str; 4] = [".cache", ".vite", ".vite-temp", ".vitest"];
/// Their owners write a missing output again, whatever the cache holds. The rest of `.cache` may hold a `.tsbuildinfo`.
const WITHOUT_OUTPUT_STATE: [&str; 2] = ["node_modules/.cache/webpack", "node_modules/.vite"];
/// Each names a folder.
const VARIABLES: [&str; 2] = ["XDG_CACHE_HOME", "npm_config_cache"];

pub(super) struct ScratchPlaces {
    folders: Vec<PathBuf>,
    npm_caches: Vec<PathBuf>,
    checkout_root: PathBuf,
    temp_folder: PathBuf,
    node_compile_cache: Option<PathBuf>,
}

impl ScratchPlaces {
    pub fn new(context: &BuildContext, checkout_root: &Path) -> Self {
        let environment = context.environment();
        let repository = &context.graph().repository;
        let home = environment.non_empty("HOME").map(Path::new);

        let mut folders = Vec::new();
        if let Some(home) = home {
            folders.extend(IN_HOME.map(|name| home.join(name)));
        }
        for variable in VARIABLES {
            folders.extend(environment.non_empty(variable).map(PathBuf::from));
        }
        for path in &repository.settings.scratch_paths {
            match path.strip_prefix("~/") {
                Some(in_home) => folders.extend(home.map(|home| home.join(in_home))),
                None => folders.push(repository.root.join(path)),
            }
        }

        let mut folders: Vec<PathBuf> = folders.iter().map(|folder| real_path(folder)).collect();
        // People do keep checkouts in `~/.cache`.
        folders.retain(|folder| !checkout_root.starts_with(folder));
        let variable_path = |name| environment.non_empty(name).map(|path| real_path(Path::new(path)));
        let mut npm_caches = Vec::from_iter(variable_path("npm_config_cache"));
        npm_caches.extend(home.map(|home| real_path(&home.join(".npm"))));
        Self {
            folders,
            npm_caches,
            checkout_root: checkout_root.to_owned(),
            temp_folder: variable_path("TMPDIR").unwrap_or_else(|| real_path(Path::new("/tmp"))),
            node_compile_cache: variable_path("NODE_COMPILE_CACHE"),
        }
    }

    /// `name` is `path` as an observation spells it.
    pub fn contains(&self, path: &Path, name: &Path) -> bool {
        if self.folders.iter().any(|folder| is_within(path, folder)) || self.is_jest_cache(path) {
            return true;
        }
        let mut pairs = name.iter().zip(name.iter().skip(1));
        pairs.any(|(parent, child)| parent == "node_modules" && IN_NODE_MODULES.iter().any(|place| child == *place))
    }

    /// Whether a tool that has read this file of an earlier run may believe that an output is still there.
    pub fn may_hold_output_state(&self, path: &Path) -> bool {
        let is_in = |place: &&str| path.ancestors().any(|folder| folder.ends_with(place));
        let is_npm_cache = self.npm_caches.iter().any(|cache| path.starts_with(cache));
        !is_npm_cache && !self.is_jest_cache(path) && !WITHOUT_OUTPUT_STATE.iter().any(is_in)
    }

    /// Whether a tool has to make this folder before it can use a scratch place.
    pub fn lies_above_one(&self, folder: &Path) -> bool {
        folder.ends_with("node_modules") || self.folders.iter().any(|place| place.starts_with(folder))
    }

    /// Node checks this cache against the source, which it reads anyway. So nothing there can change a result.
    pub fn is_compile_cache(&self, path: &Path) -> bool {
        if self
            .node_compile_cache
            .as_ref()
            .is_some_and(|cache| path.starts_with(cache))
        {
            return true;
        }
        self.name_in_temp_folder(path)
            .is_some_and(|folder| folder == "node-compile-cache" || folder.starts_with("v8-compile-cache"))
    }

    fn is_jest_cache(&self, path: &Path) -> bool {
        self.name_in_temp_folder(path)
            .is_some_and(|folder| folder == "jest" || folder.starts_with("jest_"))
    }

    /// `None` for the folder that holds the checkout, whatever it is called.
    fn name_in_temp_folder<'a>(&self, path: &'a Path) -> Option<&'a str> {
        let name = relative_to(path, &self.temp_folder)?.iter().next()?;
        if self.checkout_root.starts_with(self.temp_folder.join(name)) {
            return None;
        }
        name.to_str()
    }
}

/// Resolves the links in as much of the path as exists, as the observer does.
fn real_path(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(real), _, _) => real,
        (Err(_), Some(parent), Some(name)) => real_path(parent).join(name),
        (Err(_), _, _) => path.to_owned(),
    }
}
