//! Says what the outputs must be, by building each version of the sources from scratch.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::sources::{self, BaseVersion, Outputs};
use crate::peer_configuration::configure_tsc_build;
use crate::support::{Workspace, tools};
use crate::timing::{silent, time_success};

pub struct Reference {
    workspace: Workspace,
    outputs: RefCell<BTreeMap<BaseVersion, Outputs>>,
}

impl Reference {
    pub fn new() -> Self {
        let workspace = sources::create(false);
        configure_tsc_build(&workspace, &sources::graph());
        Self {
            workspace,
            outputs: RefCell::default(),
        }
    }

    #[track_caller]
    pub fn check(&self, workspace: &Workspace, version: BaseVersion, tool_name: &str) {
        let mut known = self.outputs.borrow_mut();
        let expected = known.entry(version).or_insert_with(|| {
            sources::write_base(&self.workspace, version);
            let mut tsc = silent(self.workspace.command(tools::builders().join(".bin/tsc")));
            time_success(tsc.args(["--build", "--force"]));
            sources::outputs(&self.workspace)
        });
        assert!(
            sources::outputs(workspace) == *expected,
            "the outputs of {tool_name} are wrong"
        );
    }
}
