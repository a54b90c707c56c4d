//! Tests the loading of rush.json, package.json, rush-project.json and build-cache.json.

use std::rc::Rc;

use super::*;

const SETTINGS: &str = "p/a/config/rush-project.json";

#[test]
fn projects_are_in_locale_order() {
    let projects = WorkspaceFixture::new("b ab2 a1 a.d a-b a_c @z/q B")
        .load()
        .unwrap()
        .projects;
    let names: Vec<_> = projects.iter().map(|project| project.name.as_str()).collect();
    assert_eq!(names.join(" "), "@z/q a_c a-b a.d a1 ab2 b B");
}

#[test]
fn local_edges_follow_the_specifier() {
    let fixture = WorkspaceFixture::new("a b");
    let has_edge = |key: &str, specifier: &str| {
        fixture.set("p/b/package.json", "/devDependencies", json!({key: specifier}));
        !fixture.load().unwrap().projects[ProjectId(1)].dependencies.is_empty()
    };
    let ranges = [
        "1.2.3",
        "=1.2.3",
        "v1.2.3",
        "^1.0.0",
        "*",
        "x",
        "1.x",
        ">=1 <2",
        "1.0.0 - 2.0.0",
        "^9 || ^1",
    ];
    for specifier in ranges
        .into_iter()
        .chain(["workspace:", "workspace:^9.0.0", "workspace:../a"])
    {
        assert!(has_edge("a", specifier), "{specifier}");
    }
    for specifier in [
        "^2.0.0",
        "",
        "01.2.3",
        "latest",
        "next || 1",
        "npm:a@1.2.3",
        "file:../a",
        "catalog:",
        "github:o/r",
    ] {
        assert!(!has_edge("a", specifier), "{specifier}");
    }
    assert!(has_edge("z", "workspace:a@*") && !has_edge("z", "workspace:../a"));
    fixture.set("p/a/package.json", "/version", json!("1.2.3-beta.1"));
    assert!(has_edge("a", "^1.2.3-beta.0") && !has_edge("a", "*"));
    fixture.set("rush.json", "/projects/1/decoupledLocalDependencies", json!(["a"]));
    assert!(has_edge("z", "workspace:a@*") && !has_edge("a", "workspace:*"));
}

#[test]
fn a_wrong_value_names_its_file_and_cause() {
    for (file, pointer, value, expected) in [
        (
            "rush.json",
            "/projects/0/projectFolder",
            json!("p/a/"),
            "…must be a normalized relative path…",
        ),
        (
            "rush.json",
            "/projects/0/projectFolder",
            json!("p/a/b"),
            "…must be 1 to 2 levels deep…",
        ),
        (
            "rush.json",
            "/projects/0/projectFolder",
            json!("p/c"),
            "…p/c/package.json is missing…",
        ),
        ("rush.json", "/projects/0/tags", json!(["Web"]), "…the tag \"Web\"…"),
        (
            "rush.json",
            "/projects/0/cyclicDependencyProjects",
            json!(["z"]),
            "…\"z\", which is not a project…",
        ),
        ("rush.json", "/npmVersion", json!("8.0.0"), "…exactly one of…"),
        (
            "rush.json",
            "/nodeSupportedVersionRange",
            json!("new"),
            "…is not a version range…",
        ),
        (
            "p/a/package.json",
            "/name",
            json!("z"),
            "p/a/package.json: the name is \"z\", but rush.json says \"a\"",
        ),
        ("p/a/package.json", "/version", json!("one"), "…not a semantic version…"),
        (
            "p/b/package.json",
            "/peerDependencies",
            json!({"a": "*"}),
            "…in both dependencies and peerDependencies…",
        ),
        ("p/a/package.json", "/dependencies/z", json!("link:../z"), "…\"link:\"…"),
    ] {
        check(
            pointer,
            WorkspaceFixture::new("a b:a")
                .set(file, pointer, value)
                .graph("build")
                .unwrap_err(),
            expected,
        );
    }
}

#[test]
fn an_error_of_meaning_in_rush_json_has_a_position() {
    for (second_entry, more, expected) in [
        (
            "packageName: 'b', projectFolder: 'p/a'",
            "",
            "rush.json:4:3: the project \"b\" is listed twice",
        ),
        (
            "packageName: 'a', projectFolder: '/a'",
            "",
            "…rush.json:4:3: the projectFolder…",
        ),
        (
            "packageName: 'a', projectFolder: 'a'",
            "nodeSupportedVersionRange: 'new'",
            "…rush.json:5:31: the node…",
        ),
    ] {
        let text = format!(
            "\u{feff}{{rushVersion: '5.179.0', pnpmVersion: '9.15.9', // é\r\n\
             projects: [\r\n  {{packageName: 'b', projectFolder: 'p/b'}},\r\n  {{{second_entry}}}\r\n], {more}}}"
        );
        check(
            second_entry,
            WorkspaceFixture::new("")
                .write("rush.json", text)
                .graph("build")
                .unwrap_err(),
            expected,
        );
    }
}

#[test]
fn what_is_unknown_is_an_error_unless_rush_is_newer() {
    type Change = fn(&WorkspaceFixture) -> &WorkspaceFixture;
    let changes: [(Change, &str); 4] = [
        (
            |fixture| fixture.set("rush.json", "/novel", json!(1)),
            "rush.json: unknown key `novel`",
        ),
        (
            |fixture| fixture.set("rush.json", "/projects/0/novel", json!(1)),
            "rush.json: unknown key `novel`",
        ),
        (
            |fixture| fixture.write("common/config/rush/experiments.json", "{novel: true}"),
            "common/config/rush/experiments.json: unknown key `novel`",
        ),
        (
            |fixture| fixture.write("common/config/rush/novel.json", "{}"),
            "common/config/rush/novel.json: unknown file in Rush's configuration folder",
        ),
    ];
    for (change, expected) in changes {
        let fixture = WorkspaceFixture::new("a");
        fixture
            .write("common/config/rush/notes.md", "")
            .write("common/config/rush/more/novel.json", "");
        check("known", change(&fixture).graph("build").unwrap_err(), expected);
        fixture.set("rush.json", "/rushVersion", json!("6.0.0"));
        check(
            "newer",
            fixture.graph("build").unwrap_err(),
            &format!("hand over: {expected}"),
        );
    }
}

#[test]
fn settings_are_laid_over_the_file_that_they_extend() {
    let fixture = WorkspaceFixture::new("a");
    fixture.write(
        "base.json",
        "{incrementalBuildIgnoredGlobs: ['*.md'], operationSettings: [{operationName: 'build',
          outputFolderNames: ['lib'], dependsOnEnvVars: ['A'], dependsOnAdditionalFiles: ['x']}]}",
    );
    let inherited = r#"["*.md"] [["lib"], ["A"], ["x"]]"#;
    let own = "operationSettings: [{operationName: 'build', outputFolderNames: ['dist'], dependsOnEnvVars: ['B'],
               dependsOnAdditionalFiles: ['y']}], incrementalBuildIgnoredGlobs: ['*.txt']";
    let overridden = format!(
        "{own}, '$operationSettings.inheritanceType': 'replace', '$incrementalBuildIgnoredGlobs.inheritanceType': 'append'"
    );
    for (keys, expected) in [
        ("", inherited),
        (own, r#"["*.txt"] [["lib", "dist"], ["A", "B"], ["y"]]"#),
        (&overridden, r#"["*.md", "*.txt"] [["dist"], ["B"], ["y"]]"#),
        (
            "operationSettings: null, incrementalBuildIgnoredGlobs: null",
            "[] [[], [], []]",
        ),
        (
            "operationSettings: [{operationName: 'build', outputFolderNames: ['lib']}]",
            "…\"lib\" is twice…",
        ),
        (
            "operationSettings: [{operationName: 'build'}, {operationName: 'build'}]",
            "…\"build\" is twice…",
        ),
        (
            "operationSettings: [{operationName: 'build', outputFolderNames: ['lib/x']}]",
            "…overlap…",
        ),
        (
            "operationSettings: [{operationName: 'build', parameterNamesToIgnore: ['--x']}]",
            "…no such parameter…",
        ),
        (
            "operationSettings: [{operationName: 'build', dependsOnAdditionalFiles: ['+(a|b)']}]",
            "…hand over: …",
        ),
        (
            "operationSettings: [{operationName: 'build', novel: 1}]",
            "…hand over: p/a/config/rush-project.json:1:…",
        ),
        ("extends: './rush-project.json'", "…forms a loop…"),
        ("extends: 'nowhere/x.json'", "…was not found…"),
    ] {
        fixture.write(SETTINGS, format!("{{extends: '../../../base.json', {keys}}}"));
        let projects = fixture.load().unwrap().projects;
        let outcome = fixture.plan("build", |Operation { settings, .. }| {
            let lists = [
                settings.output_folders(),
                &settings.depends_on_env_vars,
                settings.additional_file_texts(),
            ];
            format!("{:?} {lists:?}", projects[ProjectId(0)].ignored_globs())
        });
        check(keys, outcome, expected);
    }
}

#[test]
fn broken_settings_fail_only_graphs_that_contain_them() {
    let fixture = WorkspaceFixture::new("a b:a c");
    fixture.write(SETTINGS, "{,}");
    check(
        "inside",
        fixture.graph("build -o b").unwrap_err(),
        "…p/a/config/rush-project.json:1:2…",
    );
    check(
        "outside",
        fixture.plan("build -o c", |operation| operation.name.clone()),
        "c",
    );
}

#[test]
fn a_rig_is_shared_and_extends_from_its_real_folder() {
    let fixture = WorkspaceFixture::new("a b");
    for (rig, glob) in [("old", "*.old"), ("new", "*.new")] {
        fixture.write(&format!("rigs/{rig}/package.json"), "{}");
        fixture.write(
            &format!("rigs/{rig}/profiles/web/config/rush-project.json"),
            format!("{{extends: '{rig}/base.json'}}"),
        );
        fixture.write(
            &format!("rigs/node_modules/{rig}/base.json"),
            json!({"incrementalBuildIgnoredGlobs": [glob]}),
        );
    }
    let link =
        |project: &str, rig: &str| fixture.link(&format!("p/{project}/node_modules/web-rig"), &format!("rigs/{rig}"));
    for project in ["a", "b"] {
        fixture.write(
            &format!("p/{project}/config/rig.json"),
            "{rigPackageName: 'web-rig', rigProfile: 'web'}",
        );
        link(project, "old");
    }
    let LoadedFixture {
        projects, mut read_set, ..
    } = fixture.load().unwrap();
    let [a, b] = [0, 1].map(|index| projects[ProjectId(index)].valid_settings().unwrap());
    assert_eq!(a.ignored_globs, ["*.old"]);
    // One allocation for all projects of a rig keeps a large repository small in memory.
    assert_eq!(Rc::as_ptr(a), Rc::as_ptr(b));
    assert!(read_set.is_unchanged());

    link("b", "new");
    assert!(!read_set.is_unchanged());
    assert_eq!(
        fixture.load().unwrap().projects[ProjectId(1)].ignored_globs(),
        ["*.new"]
    );
    fixture.write("p/b/config/rush-project.json", "{}");
    assert!(
        fixture.load().unwrap().projects[ProjectId(1)]
            .ignored_globs()
            .is_empty()
    );
}

#[test]
fn a_file_past_the_size_limit_is_refused_unread() {
    let fixture = WorkspaceFixture::new("a");
    fs::File::create(fixture.root.join("rush.json"))
        .unwrap()
        .set_len(1 << 32)
        .unwrap();
    check(
        "size",
        fixture.graph("build").unwrap_err(),
        "Cannot read rush.json: it is larger than the limit of 16 MiB",
    );
}

#[test]
fn node_and_the_install_are_checked() {
    let fixture = WorkspaceFixture::new("a");
    fixture.set(
        "rush.json",
        "/nodeSupportedVersionRange",
        json!(">=18.15.0 <19.0.0 || >=20.9.0"),
    );
    let repository = fixture.load().unwrap().repository;
    let plain = Environment::default();
    assert_eq!(repository.check_node("v20.20.2\n", &plain), Ok(None));
    assert!(repository.check_node("v19.1.0", &plain).is_err());
    assert!(
        repository
            .check_node("v19.1.0", &environment("RUSH_ALLOW_UNSUPPORTED_NODEJS=true"))
            .unwrap()
            .is_some()
    );
    assert!(repository.check_install(&plain, &mut ReadSet::default()).is_err());
    fixture.write("common/temp/last-link.flag", "{}\n");
    assert!(repository.check_install(&plain, &mut ReadSet::default()).is_ok());
    assert_eq!(find_root(&fixture.root.join("p/a")), Some(fixture.root.clone()));
}

#[test]
fn the_cache_follows_its_file_and_variables() {
    let fixture = WorkspaceFixture::new("a");
    fixture.write(
        "common/config/rush/cobuild.json",
        "{cobuildFeatureEnabled: true, cobuildLockProvider: 'redis'}",
    );
    let repository = fixture.load().unwrap().repository;
    let http = "cacheProvider: 'http', httpConfiguration: {url: 'http://127.0.0.1/'}, amazonS3Configuration: {}";
    for (keys, variables, expected) in [
        ("", "", "common/temp/build-cache/H local=true remote=false"),
        ("", "RUSH_BUILD_CACHE_ENABLED=0", "off"),
        ("buildCacheEnabled: false", "", "off"),
        (
            "buildCacheEnabled: false",
            "RUSH_BUILD_CACHE_ENABLED=1 RUSH_TEMP_FOLDER=/t",
            "…/t/build-cache/H…",
        ),
        (
            "",
            "RUSH_BUILD_CACHE_OVERRIDE_JSON={buildCacheEnabled:false,cacheProvider:'local-only'}",
            "off",
        ),
        ("", "RUSH_BUILD_CACHE_WRITE_ALLOWED=0", "…local=false remote=false…"),
        (http, "RUSH_BUILD_CACHE_WRITE_ALLOWED=1", "…local=true remote=true…"),
        ("cacheProvider: 'http'", "", "…missing field `httpConfiguration`…"),
        (
            "cacheEntryNamePattern: ' [projectName:normalize]-[phaseName:trimPrefix]/[hash]'",
            "",
            "…/s+c-test/H …",
        ),
        (
            "cacheEntryNamePattern: '[projectName]/[phaseName:normalize]-[os]-[hash]'",
            "",
            "…/@s/c/_phase_test-linux-H …",
        ),
        ("cacheEntryNamePattern: '../[hash]'", "", "…may hold only letters…"),
        ("cacheEntryNamePattern: '[projectName]'", "", "…must contain [hash]…"),
        ("cacheProvider: 'gcs'", "", "…local=true remote=true…"),
    ] {
        let text = format!("{{buildCacheEnabled: true, cacheProvider: 'local-only', {keys}}}");
        fixture.write("common/config/rush/build-cache.json", text);
        let outcome = match CacheConfiguration::load(&repository, &environment(variables), &mut ReadSet::default()) {
            Ok(None) => "off".to_owned(),

            Ok(Some(cache)) => {
                let entry = cache.folder.join(cache.entry_name("H", "@s/c", "_phase:test"));
                format!(
                    "{} local={} remote={}",
                    entry.display(),
                    cache.write_allowed,
                    cache.remote_write_allowed
                )
            }
            Err(refusal) => describe(refusal),
        };
        check(&format!("{keys} {variables}"), fixture.relative(outcome), expected);
    }
}
