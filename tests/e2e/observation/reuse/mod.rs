//! Tests that work is not done twice: across edits, branches, worktrees and machines.

mod eviction;
mod learned_outputs;
mod people;
mod remote;
mod untrusted;
mod with_build_cache;
mod worktrees;

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

const SHARED_CACHE: &str = ".git/rushd-cache";

fn storing(builder: Builder) -> Builder {
    builder.store_learned_outputs()
}

/// `lib` is built from its first source, then from another, and has the first again.
#[track_caller]
fn after_undone_edit(builder: Builder) -> Workspace {
    let workspace = built(storing(builder));
    edit_body(&workspace);
    check_build(&workspace, &["lib"]);
    undo(&workspace);
    workspace
}

fn with_lib_script(script: &str) -> Builder {
    app_and_lib().script("lib", "build", &format!("{{ {script}; }}; {LIB}"))
}

fn undo(workspace: &Workspace) {
    workspace.git("checkout --quiet -- .");
}

/// Sorted.
fn files_below(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for child in fs::read_dir(folder).into_iter().flatten().flatten() {
        if child.path().is_dir() {
            files.extend(files_below(&child.path()));
        } else {
            files.push(child.path());
        }
    }
    files.sort();
    files
}

fn shared_files(workspace: &Workspace, folder: &str) -> Vec<PathBuf> {
    files_below(&workspace.path(SHARED_CACHE).join(folder))
}
