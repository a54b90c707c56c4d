//! How ignored globs, additional files and installed dependencies shape a list.

use super::fixture::{Fixture, STANDARD};
use crate::inputs::{InputRules, InputSet, InputSpec, InstalledDependencies};
use crate::workspace::Glob;

fn declare(fixture: &mut Fixture, ignored_globs: &[&str], additional_files: &[&str]) -> crate::base::Result<InputSet> {
    let owned = |globs: &[&str]| globs.iter().map(|glob| glob.to_string()).collect();
    fixture.tracker.declare(
        &fixture.layout,
        InputSpec {
            project: 2,
            ignored_globs: owned(ignored_globs),
            additional_files: additional_files.iter().map(|glob| Glob::parse(glob).unwrap()).collect(),
        },
    )
}

/// `expected` are paths with spaces between them. Their ids must be git's.
#[track_caller]
fn check(fixture: &mut Fixture, input_set: &InputSet, expected: &str) {
    fixture.sync();
    let (paths, ids): (Vec<_>, Vec<_>) = fixture.files(input_set).unwrap().into_iter().unzip();
    assert_eq!(paths.join(" "), expected);
    let locations: Vec<_> = paths
        .iter()
        .map(|path| format!("'{}'", path.replace("../../", "../")))
        .collect();
    assert_eq!(
        ids.join("\n"),
        fixture.sh(&format!("git hash-object {}", locations.join(" ")))
    );
}

#[test]
fn ignored_globs() {
    let cases: [(&[&str], &str); 5] = [
        (&[".rush", "SRC/"], "b/package.json b/{x,y}"),
        (&["*.json", "/x", "y"], "b/src/x b/{x,y}"),
        (&["*.json", "{x,y}"], "b/src/deep/y b/src/x"),
        (&["*", "!src", "!x"], "b/src/x"),
        (&["*.json", "src", "!src/x"], "b/{x,y}"),
    ];
    let mut fixture = Fixture::new(&format!("{STANDARD}; put 'b/{{x,y}}' 1"));
    for (globs, expected) in cases {
        let input_set = declare(&mut fixture, globs, &[]).unwrap();
        check(&mut fixture, &input_set, expected);
        assert_eq!(declare(&mut fixture, globs, &[]), Ok(input_set.clone()));
        let files = fixture.tracker.files(&fixture.view, &input_set).unwrap();
        assert_eq!(
            (files.first_under("src/deep/").as_deref(), files.first_under("sr")),
            (Some("b/src/deep/y"), None)
        );
    }
}

#[test]
fn additional_files_follow_the_disk() {
    let cases: [(&[&str], &str, &str); 7] = [
        (&["../shared/one"], "put shared/one 1", "shared/one"),
        (
            &["lib/*", "!lib/b"],
            "put b/lib/b 1; put b/lib/a 1; put b/lib/.dot 1; put b/lib/d/e 1",
            "b/lib/a b/lib/b",
        ),
        (
            &["temp/**"],
            "put b/temp/a/b/c 1; put b/temp/d 1; put b/temp/.e/f 1",
            "b/temp/a/b/c b/temp/d",
        ),
        (
            &["../temp/**/*.{js,t{s,sx}}"],
            "put temp/a.js 1; put temp/b/c.tsx 1; put temp/d.c 1",
            "temp/a.js temp/b/c.tsx",
        ),
        (
            &["node_modules/p/*"],
            "put ~/p/i 1; mkdir -p b/node_modules; ln -sfT ~/p b/node_modules/p",
            "b/node_modules/p/i",
        ),
        (&["../../outside"], "put ~/outside 1", "../../outside"),
        (&["./lib/../x.log"], r"put b/x.log '1\r\n'", "b/x.log"),
    ];
    let mut fixture = Fixture::new(STANDARD);
    for (globs, change, expected) in cases {
        let input_set = declare(&mut fixture, &["*", "!package.json"], globs).unwrap();
        check(&mut fixture, &input_set, "b/package.json");
        for change in [change, &change.replace('1', "2")] {
            fixture.sh(change);
            check(&mut fixture, &input_set, &format!("{expected} b/package.json"));
        }
    }
}

#[test]
fn an_additional_file_of_the_project_is_listed_once_and_first() {
    let mut fixture = Fixture::new(STANDARD);
    let input_set = declare(&mut fixture, &[], &["src/x"]).unwrap();
    check(
        &mut fixture,
        &input_set,
        "b/src/x b/.rush/temp/shrinkwrap-deps.json b/package.json b/src/deep/y",
    );
}

#[test]
fn refused_additional_files() {
    let mut fixture = Fixture::new(STANDARD);

    let input_set = declare(&mut fixture, &[], &["../a/src/x"]).unwrap();
    fixture.sync();
    assert!(
        fixture
            .files(&input_set)
            .unwrap_err()
            .to_string()
            .contains("a/src/x of another project")
    );
}

#[test]
fn installed_dependencies() {
    let mut fixture = Fixture::new(&format!("{STANDARD}; rm -r b/.rush b/src; put a-lock.json 1"));
    fixture.sync();
    assert!(
        fixture
            .files(&fixture.input_sets[0])
            .unwrap_err()
            .to_string()
            .contains("b/.rush/temp/shrinkwrap-deps.json is missing")
    );
    let cases = [
        (InstalledDependencies::ShrinkwrapDepsIfPresent, "b/package.json"),
        (
            InstalledDependencies::Lockfile("a-lock.json".into()),
            "b/package.json a-lock.json",
        ),
    ];
    for (installed_dependencies, expected) in cases {
        fixture.configure(InputRules {
            installed_dependencies,
            ..InputRules::default()
        });
        let input_set = fixture.input_sets[2].clone();
        check(&mut fixture, &input_set, expected);
        fixture.settle();
        fixture.sh("echo more >> a-lock.json");
        check(&mut fixture, &input_set, expected);
    }
}
