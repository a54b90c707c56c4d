//! Entries and lists that are damaged, forged or half written are misses that touch nothing.

use serde_json::json;
use sha1::{Digest, Sha1};

use super::*;
use crate::support::{CLIENT, Launch};

fn lib_alone(script: &str) -> Workspace {
    let workspace = storing(Workspace::builder("lib").script("lib", "build", script)).create();
    check_build(&workspace, &["lib"]);
    workspace
}

fn only_file(workspace: &Workspace, folder: &str) -> PathBuf {
    let [file] = shared_files(workspace, folder).try_into().unwrap();
    file
}

#[track_caller]
fn check_script_runs(workspace: &Workspace) -> Output {
    workspace.remove("lib/dist");
    let output = check_build(workspace, &["lib"]);
    assert_eq!(workspace.read("lib/dist/body"), "lib\n");
    output
}

fn sha1(bytes: impl AsRef<[u8]>) -> String {
    Sha1::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Changes the header and the bytes after it, and gives the entry a checksum that fits.
fn forge(entry: &Path, change: impl FnOnce(&mut Value, &mut String)) {
    let text = fs::read_to_string(entry).unwrap();
    let [first, header, body] = text.splitn(3, '\n').collect::<Vec<_>>().try_into().unwrap();
    let (mut header, mut body) = (serde_json::from_str(header).unwrap(), body.to_owned());
    change(&mut header, &mut body);
    let header = format!("{header}\n");
    let start = &first[..first.len() - 40];
    fs::write(entry, format!("{start}{}\n{header}{body}", sha1(&header))).unwrap();
}

/// Puts an output in front of the others.
fn add_output(header: &mut Value, body: &mut String, name: &str, kind: &str, content: &str) {
    let output = json!({ "path": name, "role": "output", "state": { kind: sha1(content) } });
    header["observation"]["paths"].as_array_mut().unwrap().push(output);
    let member = json!({ "name": name, "size": content.len(), "mode": 0o644 });
    header["members"].as_array_mut().unwrap().insert(0, member);
    body.insert_str(0, content);
}

#[test]
fn a_damaged_entry_is_a_miss_and_is_replaced() {
    let workspace = lib_alone(LIB);
    let entry = only_file(&workspace, "learned");
    let whole = fs::read(&entry).unwrap();
    let mut flipped = whole.clone();
    let body = whole
        .iter()
        .enumerate()
        .filter(|(_, byte)| **byte == b'\n')
        .nth(1)
        .unwrap()
        .0
        + 1;
    flipped[body] ^= 1;
    for damaged in [
        &[][..],
        &whole[..100],
        &whole[..body + 2],
        &whole[..whole.len() - 1],
        &flipped,
    ] {
        fs::write(&entry, damaged).unwrap();
        check_script_runs(&workspace).stdout_has("is damaged");
    }
    workspace.remove("lib/dist");
    check_build(&workspace, &["lib restored"]);
}

#[test]
fn a_forged_entry_writes_nothing_outside_its_project() {
    let workspace = lib_alone(LIB);
    let outside = workspace.path("../planted");
    let cases: [&[(&str, &str, &str)]; 8] = [
        &[("../planted", "file", "x")],
        &[("lib/../../planted", "file", "x")],
        &[(outside.to_str().unwrap(), "file", "x")],
        &[("planted", "file", "x")],
        &[("lib/.git/planted", "file", "x")],
        &[("lib/dist/planted", "link", "../../..")],
        &[("lib/dist/up", "link", "../.."), ("lib/dist/up/planted", "file", "x")],
        &[("lib/src/main.txt", "file", "x")],
    ];
    for outputs in cases {
        forge(&only_file(&workspace, "learned"), |header, body| {
            for (name, kind, content) in outputs {
                add_output(header, body, name, kind, content);
            }
        });
        check_script_runs(&workspace).stdout_has("running the script");
        for planted in ["../planted", "planted", "lib/.git", "lib/dist/planted", "lib/dist/up"] {
            assert!(workspace.path(planted).symlink_metadata().is_err(), "{outputs:?}");
        }
    }

    // The same with a harmless output is accepted, so those were refused for their paths.
    forge(&only_file(&workspace, "learned"), |header, body| {
        add_output(header, body, "lib/dist/harmless", "file", "x");
    });
    workspace.remove("lib/dist");
    check_build(&workspace, &["lib restored"]);
    assert_eq!(workspace.read("lib/dist/harmless"), "x");
}

#[test]
fn the_entry_of_another_run_is_a_miss() {
    for (builder, folder) in [
        (storing(app_and_lib()), "learned"),
        (app_and_lib().cache(true), "archives"),
    ] {
        let workspace = builder.create();
        check(&workspace, "build --to lib", &["lib"]);
        let first = only_file(&workspace, folder);
        edit_body(&workspace);
        check(&workspace, "build --to lib", &["lib"]);
        let second = shared_files(&workspace, folder).into_iter().find(|file| *file != first);
        fs::rename(second.unwrap(), first).unwrap();

        undo(&workspace);
        workspace.write("lib/README.md", "another id");
        check(&workspace, "build --to lib", &["lib"]).stdout_has("the entry of another run");
        assert_eq!(workspace.read("lib/dist/body"), "lib\n");
    }
}

#[test]
fn a_list_that_is_damaged_or_too_long_or_leads_outside_is_passed_over() {
    let workspace = lib_alone(LIB);
    let list = |path: &str| json!({ "version": 1, "paths": [path], "listings": [] }).to_string();
    workspace.link("out", "..");
    for text in [
        "{".to_owned(),
        list("../home/.gitconfig"),
        list("/dev/zero"),
        list("out/home/.gitconfig"),
        list(&"a".repeat(5 << 20)),
    ] {
        fs::write(only_file(&workspace, "lists"), text).unwrap();
        check_script_runs(&workspace).lacks("running the script");
    }
}

#[test]
fn no_variable_and_no_content_of_an_input_enters_an_observation_or_a_list() {
    let settings = json!({ "operationSettings": [{ "operationName": "build", "dependsOnEnvVars": ["TOKEN"] }] });
    let builder = with_lib_script("cat dist-local/key >/dev/null; /bin/true \"$TOKEN\"")
        .rush_project("lib", settings)
        .json(
            "common/config/rushd.json",
            json!({ "gitIgnoredInputs": ["dist-local"] }),
        );
    let workspace = storing(builder).create();
    workspace.write("lib/dist-local/key", "open-sesame");
    workspace.client("build").env("TOKEN", "open-sesame").run().success();

    assert_eq!(shared_files(&workspace, "learned").len(), 2);
    let observations = files_below(&workspace.path("common/temp/rushd"));
    for file in [shared_files(&workspace, ""), observations].concat() {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        assert!(!text.contains("open-sesame"), "{file:?}");
    }
}

/// strace kills the worker as it is about to remove or to create each file in turn.
#[test]
#[ignore = "needs strace"]
fn a_restore_that_is_killed_leaves_no_state_that_misleads_a_tool() {
    let script = "cmp -s src/main.txt dist/m-state && exit; mkdir -p dist; \
                  for name in a z m-state; do cat src/main.txt >dist/$name; done";
    let names = ["a", "m-state", "z"];
    let removals = names.map(|name| ("/unlink", format!("lib/dist/{name}")));
    let installs = [0, 1, 2].map(|index| ("/rename", format!("lib/.rush/temp/rushd-restore_build/{index}")));
    for (calls, name) in removals.into_iter().chain(installs) {
        for later_source in ["lib\n", "lib\nbody\n"] {
            let workspace = lib_alone(script);
            edit_body(&workspace);
            check_build(&workspace, &["lib"]);
            workspace.run("daemon stop").success();
            undo(&workspace);

            // With no shell to be had, the script cannot follow and mend the outputs.
            let mut strace = workspace.command("strace");
            strace.args(["-f", "-o", "../trace", "-e", &format!("inject={calls}:signal=KILL")]);
            strace.arg("-P").arg(workspace.path(&name));
            let killer = workspace.install_program("sh", "exit 9");
            strace.args([CLIENT, "--no-daemon", "build"]).run().exits(1);
            fs::remove_file(killer).unwrap();
            assert!(workspace.read("../trace").contains("killed by SIGKILL"));

            workspace.write("lib/src/main.txt", later_source);
            workspace.client("build").env("RUSHD_OBSERVE", "0").run().success();
            for output in names {
                let content = workspace.read(format!("lib/dist/{output}"));
                assert_eq!(content, later_source, "{output}, after {calls} of {name}");
            }
        }
    }
}

#[test]
fn what_a_killed_save_has_left_is_not_believed_and_is_cleared_away() {
    let workspace = lib_alone(LIB);
    let entry = only_file(&workspace, "learned");
    let unfinished = workspace.path(SHARED_CACHE).join("rushd.temp");
    fs::create_dir(&unfinished).unwrap();
    fs::rename(&entry, unfinished.join(entry.file_name().unwrap())).unwrap();
    check_script_runs(&workspace);
    workspace.run("daemon stop").success();
    assert!(!unfinished.exists());
}
