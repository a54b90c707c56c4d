//! Plays a build by native Rush.

use super::command::SimCommand;
use super::disk::{BROKEN, Disk, WARNING};

/// Returns the operations whose files it has changed.
pub fn build_natively(command: &SimCommand, disk: &mut Disk) -> Vec<usize> {
    disk.was_built_natively = true;
    let selected = command.selected_operations(&disk.graph);
    let mut changed = Vec::new();
    let mut succeeded = Vec::new();
    let mut failed = Vec::new();

    for operation in command.planned_operations(&disk.graph) {
        let depends_on_any = |others: &[usize]| others.iter().any(|&other| disk.graph.depends_on(operation, other));
        let inputs = disk.inputs(operation, &disk.sources, command.parameter);
        let has_matching_skip_file = disk.files[operation]
            .skip_file
            .is_some_and(|file| file.inputs == inputs);
        let is_skipped = command.options.is_incremental
            && has_matching_skip_file
            && (command.ignores_dependency_changes || !depends_on_any(&succeeded));
        if is_skipped || depends_on_any(&failed) || disk.graph.operations[operation].is_no_op {
            continue;
        }

        changed.push(operation);
        disk.files[operation].skip_file = None;
        if !selected.contains(&operation) {
            continue;
        }

        if inputs.source == BROKEN {
            failed.push(operation);
            disk.write_output(operation, None);
            continue;
        }
        succeeded.push(operation);
        let product = disk.execute(operation, command.parameter);
        disk.write_output(operation, Some(product));
        if !command.uses_cache && inputs.source != WARNING {
            disk.write_skip_file(operation, inputs, None);
        }
    }
    changed
}
