//! Lists the configuration files that the test changes, each with the contents that it can have.

use serde_json::json;

use super::contents::{self, Choices, PROJECTS};

/// The links in `node_modules` lead to one of these versions of a package.
pub const VERSIONS: [&str; 2] = ["common/temp/store/1", "common/temp/store/2"];
pub const PACKAGES: [&str; 2] = ["preset", "shared-rig"];

/// As with pnpm, a file that is equal in both versions is one inode with two names.
pub const HARD_LINKED: [&str; 4] = [
    "preset/top.json",
    "shared-rig/package.json",
    "shared-rig/profiles/default/config/rush-project.json",
    "shared-rig/profiles/other/config/rush-project.json",
];

pub const DOTENV_FILES: [&str; 2] = [".env", "../home/.rush-user/.env"];

const PLUGIN_FOLDER: &str = "common/autoinstallers/plugins/rush-plugins/tools";

/// Gives a random valid content, or `None` for no file.
type Generator = fn(&mut Choices) -> Option<String>;

#[derive(Clone)]
pub struct ConfigFile {
    pub path: String,
    pub generate: Generator,
    /// How often it changes, compared with the others.
    pub weight: usize,
    /// Well-formed contents that lead to an error or a hand-over, where `None` is no file.
    pub refused_contents: Vec<Option<String>>,
}

impl ConfigFile {
    fn new(weight: usize, path: impl Into<String>, generate: Generator) -> Self {
        Self {
            path: path.into(),
            generate,
            weight,
            refused_contents: Vec::new(),
        }
    }

    fn refused_with(mut self, content: impl ToString) -> Self {
        self.refused_contents.push(Some(content.to_string()));
        self
    }

    fn required(mut self) -> Self {
        self.refused_contents.push(None);
        self
    }

    /// Whether a change brings a file event that makes a watch look at its inputs.
    pub fn is_watched(&self) -> bool {
        !self.path.starts_with("common/temp/") && !self.path.starts_with("../")
    }
}

pub fn all() -> Vec<ConfigFile> {
    [
        of_the_repository(),
        of_plugins(),
        of_projects(),
        extended(),
        local_state(),
    ]
    .concat()
}

fn of_the_repository() -> Vec<ConfigFile> {
    let common = |name: &str| format!("common/config/rush/{name}");
    let needs_newer_node = json!({
        "rushVersion": "5.179.0", "pnpmVersion": "9.15.9", "nodeSupportedVersionRange": ">=20",
        "projects": [{ "packageName": "a", "projectFolder": "a" }],
    });
    vec![
        ConfigFile::new(16, "rush.json", contents::rush_json).refused_with(needs_newer_node),
        ConfigFile::new(16, common("command-line.json"), contents::command_line),
        ConfigFile::new(8, common("build-cache.json"), contents::build_cache)
            .refused_with(json!({ "buildCacheEnabled": true, "cacheProvider": "other" })),
        ConfigFile::new(6, common("experiments.json"), contents::experiments),
        ConfigFile::new(3, common("subspaces.json"), contents::subspaces),
        ConfigFile::new(3, common("version-policies.json"), contents::version_policies),
        ConfigFile::new(1, common("pnpm-config.json"), contents::pnpm_config),
        ConfigFile::new(2, common("cobuild.json"), contents::cobuild)
            .refused_with(json!({ "cobuildFeatureEnabled": true, "cobuildLockProvider": "other" })),
        ConfigFile::new(1, common("unknown.json"), |_| None),
        ConfigFile::new(4, "common/config/rushd.json", contents::rushd_json),
        ConfigFile::new(6, DOTENV_FILES[0], contents::dotenv).refused_with("RUSH_NOVELTY=1\n"),
    ]
}

fn of_plugins() -> Vec<ConfigFile> {
    let manifest = format!("{PLUGIN_FOLDER}/rush-plugin-manifest.json");
    let command_line = format!("{PLUGIN_FOLDER}/tools/command-line.json");
    vec![
        ConfigFile::new(4, "common/config/rush/rush-plugins.json", contents::plugin_list),
        ConfigFile::new(4, manifest, contents::plugin_manifest).required(),
        ConfigFile::new(8, command_line, contents::plugin_command_line),
    ]
}

fn of_projects() -> Vec<ConfigFile> {
    let mut files = Vec::new();
    for project in PROJECTS {
        files.extend([
            ConfigFile::new(4, format!("{project}/package.json"), contents::package_json).required(),
            ConfigFile::new(
                4,
                format!("{project}/config/rush-project.json"),
                contents::project_settings,
            )
            .refused_with(json!({ "extends": "./missing.json" })),
            ConfigFile::new(2, format!("{project}/config/rig.json"), contents::rig_json)
                .refused_with(json!({ "rigPackageName": "missing-rig" })),
        ]);
    }
    files
}

/// The files behind `extends` and rig.json. Each top file extends the base.json beside it.
fn extended() -> Vec<ConfigFile> {
    let mut files = vec![
        ConfigFile::new(4, "common/preset/top.json", contents::top_settings).required(),
        ConfigFile::new(4, "common/preset/base.json", contents::base_settings).required(),
    ];
    for name in HARD_LINKED {
        let generate: Generator = if name.ends_with("package.json") {
            |_| Some("{}".to_owned())
        } else {
            contents::top_settings
        };
        files.push(ConfigFile::new(2, format!("{}/{name}", VERSIONS[0]), generate).required());
    }
    for version in VERSIONS {
        for folder in [
            "preset",
            "shared-rig/profiles/default/config",
            "shared-rig/profiles/other/config",
        ] {
            let path = format!("{version}/{folder}/base.json");
            files.push(ConfigFile::new(2, path, contents::base_settings).required());
        }
    }
    files
}

/// The files of the user, and those that Rush's other commands leave.
fn local_state() -> Vec<ConfigFile> {
    vec![
        ConfigFile::new(2, DOTENV_FILES[1], contents::dotenv),
        ConfigFile::new(1, "../home/.rush-user/settings.json", contents::user_settings),
        ConfigFile::new(1, "common/temp/rush-hotlink-state.json", contents::hotlink_state),
        ConfigFile::new(1, "common/temp/current-variants.json", contents::current_variants),
        ConfigFile::new(1, "common/temp/last-link.flag", |_| Some("{}".to_owned())).required(),
    ]
}
