//! Tests that a read set notices every change that would make a load come out differently.

use super::*;
use crate::base::FileStamp;

/// What a watch on the entries sees, since it knows nothing but their stamps.
fn has_other_stamps(read_set: &ReadSet) -> bool {
    read_set
        .entries()
        .iter()
        .any(|(path, stamp)| FileStamp::at(path) != *stamp)
}

#[track_caller]
fn assert_noticed(case: &str, mut read_set: ReadSet, change: impl FnOnce()) {
    assert!(read_set.is_unchanged(), "{case}: before the change");
    change();
    assert!(has_other_stamps(&read_set), "{case}: a watch misses it");
    assert!(!read_set.is_unchanged(), "{case}: is_unchanged misses it");
}

/// Two versions of a package, as pnpm installs them: `shared_file` is one inode, and extends a file that differs.
fn write_two_versions(fixture: &WorkspaceFixture, shared_file: &str, extends: &str, base_file: &str) {
    for version in ["v1", "v2"] {
        let settings = json!({"incrementalBuildIgnoredGlobs": [version]});
        fixture.write(&format!("store/{version}/{base_file}"), settings);
    }
    for (file, text) in [("package.json", json!({})), (shared_file, json!({"extends": extends}))] {
        fixture.write(&format!("store/v1/preset/{file}"), text);
        let [first, second] = ["v1", "v2"].map(|version| fixture.root.join(format!("store/{version}/preset/{file}")));
        fs::create_dir_all(second.parent().unwrap()).unwrap();
        fs::hard_link(first, second).unwrap();
    }
}

#[test]
fn files_that_change_or_appear_are_noticed() {
    for path in [
        "rush.json",
        "p/a/package.json",
        "p/a/config/rush-project.json",
        COMMAND_LINE,
        "common/config/rushd.json",
    ] {
        let fixture = WorkspaceFixture::new("a");
        let read_set = fixture.load().unwrap().read_set;
        fixture.write("p/a/index.ts", "");
        assert_noticed(path, read_set, || {
            fixture.write(path, "{}");
        });
    }
}

#[test]
fn a_repointed_link_is_noticed_though_the_file_behind_it_is_the_same() {
    // The project's file and its text, the link and its target in a version, and the file that the versions share.
    let uses = [
        (
            "config/rush-project.json",
            "{extends: 'preset/top.json'}",
            "node_modules/preset",
            "preset",
            "top.json",
        ),
        (
            "config/rush-project.json",
            "{extends: '../linked/top.json'}",
            "linked",
            "preset",
            "top.json",
        ),
        (
            "config/rush-project.json",
            "{extends: 'preset/top.json'}",
            "node_modules",
            "",
            "top.json",
        ),
        (
            "config/rig.json",
            "{rigPackageName: 'web-rig'}",
            "node_modules/web-rig",
            "preset",
            "profiles/default/config/rush-project.json",
        ),
        ("unrelated.json", "{}", "config", "preset", "rush-project.json"),
    ];
    for (file, text, link, target, shared_file) in uses {
        let beside_shared_file = format!(
            "preset/{}",
            Path::new(shared_file).with_file_name("base.json").display()
        );
        let parents = [
            ("./base.json", beside_shared_file.as_str()),
            ("base/base.json", "node_modules/base/base.json"),
        ];
        for (extends, base_file) in parents {
            // The second project finds what the first has loaded already.
            for (index, repointed) in ["a", "b"].into_iter().enumerate() {
                let fixture = WorkspaceFixture::new("a b");
                write_two_versions(&fixture, shared_file, extends, base_file);
                for project in ["a", "b"] {
                    fixture.write(&format!("p/{project}/{file}"), text);
                    fixture.link(&format!("p/{project}/{link}"), &format!("store/v1/{target}"));
                }
                let id = ProjectId(index as u32);
                let case = format!("p/{repointed}/{link} with {extends}");

                let loaded = fixture.load().unwrap();
                assert_eq!(loaded.projects[id].ignored_globs(), ["v1"], "{case}");
                assert_noticed(&case, loaded.read_set, || {
                    fixture.link(&format!("p/{repointed}/{link}"), &format!("store/v2/{target}"));
                });
                assert_eq!(fixture.load().unwrap().projects[id].ignored_globs(), ["v2"], "{case}");
            }
        }
    }
}

#[test]
fn another_file_beside_one_that_extends_is_no_change() {
    let fixture = WorkspaceFixture::new("a");
    write_two_versions(&fixture, "top.json", "./base.json", "preset/base.json");
    fixture.write("p/a/config/rush-project.json", "{extends: 'preset/top.json'}");
    fixture.link("p/a/node_modules/preset", "store/v1/preset");
    let mut read_set = fixture.load().unwrap().read_set;

    fixture.write("store/v1/preset/lib/index.js", "");
    fixture.write("p/a/config/heft.json", "{}");
    assert!(read_set.is_unchanged());
    assert!(!has_other_stamps(&read_set));
}

#[test]
fn the_files_of_plugins_and_autoinstallers_are_noted() {
    let tools = "common/autoinstallers/tools";
    let install_flag = |fixture: &WorkspaceFixture| {
        json!({
            "node": "20.1.0", "packageManager": "pnpm", "packageManagerVersion": "9.15.9",
            "packageJson": {}, "rushJsonFolder": fixture.root,
        })
    };
    for file in [
        "rush-plugins/kit/rush-plugin-manifest.json",
        "rush-plugins/kit/kit/command-line.json",
        "package.json",
        ".rush/temp/last-install.flag",
        "node_modules/rush-autoinstaller.flag",
    ] {
        let fixture = WorkspaceFixture::new("a");
        fixture
            .write(
                "common/config/rush/rush-plugins.json",
                "{plugins: [{packageName: 'kit', pluginName: 'kit', autoinstallerName: 'tools'}]}",
            )
            .write(
                &format!("{tools}/rush-plugins/kit/rush-plugin-manifest.json"),
                "{plugins: [{pluginName: 'kit'}]}",
            )
            .write(
                &format!("{tools}/rush-plugins/kit/kit/command-line.json"),
                "{commands: [{commandKind: 'global', name: 'greet', summary: '', shellCommand: 'hi'}]}",
            )
            .write(&format!("{tools}/package.json"), "{}")
            .write(&format!("{tools}/.rush/temp/last-install.flag"), install_flag(&fixture))
            .write(&format!("{tools}/node_modules/rush-autoinstaller.flag"), "");

        let loaded = fixture.load().unwrap();
        assert_eq!(loaded.build("greet").unwrap_err(), "global: greet");
        assert_noticed(file, loaded.read_set, || {
            fs::remove_file(fixture.root.join(tools).join(file)).unwrap();
        });
    }
}

#[test]
fn a_load_that_fails_has_noted_its_files() {
    for path in ["rush.json", COMMAND_LINE, "p/a/package.json"] {
        let fixture = WorkspaceFixture::new("a");
        fixture.write(path, "broken");
        let mut read_set = ReadSet::default();
        let outcome = Repository::load(&fixture.root, &mut read_set).and_then(|repository| {
            Commands::load(&repository, &mut read_set)?;
            Ok(ProjectLoader::new(&repository).advance(&repository, 1, &mut read_set)?)
        });
        assert!(outcome.is_err(), "{path}");
        assert_noticed(path, read_set, || {
            fixture.write(path, "{}");
        });
    }
}

#[test]
fn a_rig_that_gets_installed_is_noticed() {
    let fixture = WorkspaceFixture::new("a");
    fixture.write("p/a/config/rig.json", "{rigPackageName: 'web-rig'}");
    fixture.write("rig/package.json", "{}");
    let loaded = fixture.load().unwrap();
    assert!(loaded.projects[ProjectId(0)].settings.is_err());
    assert_noticed("rig", loaded.read_set, || fixture.link("node_modules/web-rig", "rig"));
}
