//! The `git:` selector.

use super::fixture::{Fixture, STANDARD};
use crate::base::Result;
use crate::inputs::{ChangeRequest, ChangeRequestProject, ChangeRequestSubspace, changed_projects};

const LOCKFILE_9: &str = "lockfileVersion: '9.0'
importers:
  .: {}
  ../../a:
    dependencies:
      b: {specifier: 'workspace:*', version: 'link:../b'}
  ../../a/nested:
    devDependencies:
      alias: {specifier: 'npm:other@1', version: other@1.0.0}
  ../../b:
    dependencies:
      '@s/top': {specifier: ^1, version: 1.0.0(leaf@1.0.0)}
packages:
  '@s/top@1.0.0': {resolution: {integrity: top-hash}}
  leaf@1.0.0: {resolution: {integrity: leaf-hash}}
  other@1.0.0: {resolution: {integrity: other-hash}}
  unused@1.0.0: {resolution: {integrity: unused-hash}}
snapshots:
  '@s/top@1.0.0(leaf@1.0.0)': {dependencies: {leaf: 1.0.0}}
  leaf@1.0.0: {optionalDependencies: {'@s/top': 1.0.0(leaf@1.0.0)}}
  other@1.0.0: {}
";

const LOCKFILE_6: &str = "lockfileVersion: '6.0'
importers:
  ../../b: {dependencies: {leaf: {specifier: ^1, version: 1.0.0}}}
packages:
  /leaf@1.0.0: {resolution: {integrity: leaf-hash}}
";

const LOCKFILE_5: &str = "lockfileVersion: 5.4
importers:
  ../../b: {dependencies: {leaf: 1.0.0}}
packages:
  /leaf/1.0.0: {resolution: {integrity: leaf-hash}}
";

fn select(fixture: &Fixture, reference: &str) -> Result<Vec<usize>> {
    let project = |folder: &str| ChangeRequestProject {
        name: folder.to_owned(),
        folder: folder.into(),
        subspace: 0,
        ignored_globs: vec!["*.md".to_owned()],
    };
    let pnpm_config = Some("pnpm.json".into());
    changed_projects(&ChangeRequest {
        rush_root: fixture.rush_root.clone(),
        environment: fixture.environment.clone(),
        reference: reference.to_owned(),
        projects: ["a", "a/nested", "b"].map(project).into(),
        subspaces: vec![ChangeRequestSubspace {
            lockfile: "lock".into(),
            pnpm_config,
            compares_lockfile: true,
            compares_catalogs: true,
            temp_folder: "common/temp".into(),
        }],
    })
}

#[track_caller]
fn check(setup: &str, cases: &[(&str, &[usize])]) {
    let fixture = Fixture::new(&format!(
        "git init -q; ignores; mkdir sub; cd sub; projects; {setup}\ncommit; git tag base"
    ));
    for (change, expected) in cases {
        fixture.sh(&format!("git reset -q --hard base; git clean -qfd; {change}"));
        assert_eq!(select(&fixture, "base").as_deref(), Ok(*expected), "{change}");
    }
}

#[test]
fn files_in_the_index() {
    let cases: [(&str, &[usize]); 5] = [
        ("put a/src/x unstaged; put b/untracked 1", &[]),
        ("put a/nested/new 1; git add -A", &[1]),
        ("git mv a/src/x b/moved; commit", &[0, 2]),
        ("put a/README.MD 1; put outside 1; commit", &[]),
        ("put lock 1; commit", &[0, 1, 2]),
    ];
    check("", &cases);
}

#[test]
fn lockfiles() {
    let setup = |lockfile| format!("cat > lock <<'END'\n{lockfile}END");
    let cases: [(&str, &[usize]); 4] = [
        ("sed -i s/leaf-hash/new/ lock; commit", &[0, 2]),
        ("sed -i s/other-hash/new/ lock; commit", &[1]),
        ("sed -i s/unused-hash/new/ lock; commit", &[]),
        ("git rm -q lock", &[0, 1, 2]),
    ];
    check(&setup(LOCKFILE_9), &cases);
    for lockfile in [LOCKFILE_5, LOCKFILE_6] {
        check(&setup(lockfile), &[("sed -i s/leaf-hash/new/ lock; commit", &[2])]);
    }
}

#[test]
fn catalogs() {
    let setup = r#"put pnpm.json '{ /* note */ "globalCatalogs": {"default": {"p": "1"}, "next": {"p": "2", "q": "3"}}}'
        put a/package.json '{"dependencies": {"p": "catalog:"}}'; put a/nested/package.json '{}'
        put b/package.json '{"peerDependencies": {"p": "catalog:next"}}'"#;
    let cases: [(&str, &[usize]); 4] = [
        ("sed -i s/1/9/ pnpm.json; commit", &[0]),
        ("sed -i s/2/9/ pnpm.json; commit", &[2]),
        ("sed -i s/3/9/ pnpm.json; commit", &[]),
        ("git rm -q pnpm.json", &[0, 2]),
    ];
    check(setup, &cases);
}

#[test]
fn the_base_of_a_reference() {
    let fixture = Fixture::new(&format!(
        "{STANDARD}; git checkout -qb other; put b/new 1; commit; git checkout -q main"
    ));
    assert_eq!(select(&fixture, "other"), Ok(vec![]));
    assert_eq!(select(&fixture, &fixture.sh("git rev-parse --short other")), Ok(vec![]));
    assert_eq!(select(&fixture, &fixture.sh("git rev-parse other")), Ok(vec![2]));
    for reference in ["missing", "--all", "--octopus", ""] {
        assert!(
            select(&fixture, reference)
                .unwrap_err()
                .to_string()
                .contains("merge base"),
            "{reference}"
        );
    }
}
