//! Changes every kind of configuration file at random. A warm daemon must then do what `--no-daemon` does, which
//! starts from the disk each time.

mod changes;
mod checks;
mod contents;
mod files;
mod outcome;
mod steps;
mod watch;

use std::collections::HashSet;
use std::process::Command;

use super::trace::Trace;
use crate::support::{Random, Workspace, is_alive};
use contents::PROJECTS;
use files::ConfigFile;

/// `compile OUTPUT_FOLDER ARGUMENT...` for every script. An output depends only on the source and the arguments, so
/// no setting can make it stale by right. It uses shell built-ins, so that a step is cheap.
const SCRIPT: &str = r#"
compile() {
    [ ! -p ../../gates/scripts.release ] || gate scripts
    echo "${PWD##*/} $* [$OWN $TOP $BASE $RUSH_COBUILD_CONTEXT_ID]" >>../../script-log
    read -r source <src/main.txt
    [ -d "$1" ] || mkdir "$1"
    echo "$source $*" >"$1/out"
}
"#;

#[test]
fn a_warm_daemon_agrees_with_no_daemon() {
    let mut world = World::new(super::seed());
    world.workspace.run("daemon start").success();
    let daemon = world.workspace.daemon_pid();
    for step in 0..super::step_count(150) {
        world.trace.begin_step(step);
        world.step();
        // A new daemon would have nothing stale to show.
        assert!(is_alive(daemon), "the daemon has ended");
    }
}

struct World {
    workspace: Workspace,
    random: Random,
    trace: Trace,
    files: Vec<ConfigFile>,
    /// Each path with every valid content that it has had. git can bring back any other, or leave a conflict.
    valid_contents: HashSet<(String, Option<String>)>,
    edit_count: u64,
}

impl World {
    fn new(seed: u64) -> Self {
        let workspace = Workspace::builder(&PROJECTS.join(","))
            .file("compile.sh", SCRIPT)
            .file("shared/input.txt", "")
            .create();
        workspace.install_program("node", "echo v18.0.0");
        let mut world = Self {
            workspace,
            random: Random::new(seed),
            trace: Trace::default(),
            files: files::all(),
            valid_contents: HashSet::new(),
            edit_count: 0,
        };
        world.write_first_configuration();
        world
    }

    /// A client that prints events.
    fn client(&self, arguments: &str) -> Command {
        let mut client = self.workspace.client(&format!("--json --no-fail-early {arguments}"));
        // Without this, cobuild.json is not read. No content of that file leads to a cobuild.
        client.env("RUSH_COBUILD_CONTEXT_ID", "context");
        client
    }
}
