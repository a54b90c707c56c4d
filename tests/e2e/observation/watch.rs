//! Observations in a watch.

use super::*;

#[test]
fn a_watch_leaves_a_consumer_alone_and_follows_a_shared_file() {
    let builder = with_app_script("mkdir -p dist; cat ../shared.json >dist/shared").file("shared.json", "0");
    let workspace = builder.create();
    let mut watch = workspace.start("--json build --watch");
    let mut next_pass = || {
        let mut names = Vec::new();
        loop {
            let event: Value = serde_json::from_str(&watch.next_line()).unwrap();
            match event["type"].as_str().unwrap() {
                "operationStart" => names.push(event["operation"].as_str().unwrap().to_owned()),
                "passEnd" => return names,
                _ => {}
            }
        }
    };
    assert_eq!(next_pass(), ["lib", "app"]);

    workspace.save("lib/src/main.txt", "lib\nbody\n");
    assert_eq!(next_pass(), ["lib"]);
    for text in ["1", "0"] {
        workspace.save("shared.json", text);
        assert_eq!(next_pass(), ["app"]);
        assert_eq!(workspace.read("app/dist/shared"), text);
    }
}

#[test]
fn a_watch_follows_an_ignored_file_of_a_dependency() {
    let workspace = with_app_script("mkdir -p dist; cat ../lib/dist-local/env >dist/env").create();
    workspace.write("lib/dist-local/env", "old");
    let mut watch = workspace.start("--json build --watch");
    watch.wait_for_stdout("watchRest");
    workspace.save("lib/dist-local/env", "new");
    watch.wait_for_stdout("watchRest");
    assert_eq!(workspace.read("app/dist/env"), "new");
}
