//! Checks the `parameters` of a command-line.json, and gives each to its commands.

use std::collections::HashSet;
use std::rc::Rc;

use super::is_dashed_words;
use crate::base::{Result, bail};
use crate::workspace::command::definition::{CommandDefinition, Parameter, ParameterKind, Phase};

/// A parameter that is associated with one of the commands in `sharing` goes to all of them.
pub fn add_to_commands(
    mut parameter: Parameter,
    commands: &mut [CommandDefinition],
    phases: &[Phase],
    sharing: &[&str],
) -> Result<()> {
    check_definition(&parameter)?;
    check_associations(&parameter, commands, phases)?;
    for phase in phases {
        if phase.is_bulk && parameter.associated_commands.contains(&phase.name) {
            parameter.associated_phases.push(phase.name.clone());
        }
    }

    let parameter = Rc::new(parameter);
    let associated = &parameter.associated_commands;
    let is_shared = associated.iter().any(|name| sharing.contains(&name.as_str()));
    for command in commands {
        if associated.contains(&command.name) || (is_shared && sharing.contains(&command.name.as_str())) {
            command.parameters.push(parameter.clone());
        }
    }
    Ok(())
}

pub fn check_unique_names(command: &CommandDefinition) -> Result<()> {
    let built_in = command.built_in_parameters();
    let mut names = HashSet::new();
    for parameter in built_in.iter().chain(&command.parameters) {
        let name = &parameter.long_name;
        if !names.insert(name) {
            bail!("the command {:?} has the parameter {name} already", command.name);
        }
    }
    Ok(())
}

fn check_definition(parameter: &Parameter) -> Result<()> {
    let name = &parameter.long_name;
    if !name.strip_prefix("--").is_some_and(is_dashed_words) {
        bail!("the longName {name:?} must be \"--\" and lower-case words joined by \"-\"");
    }
    if let Some(short) = &parameter.short_name
        && !matches!(short.as_bytes(), [b'-', letter] if letter.is_ascii_alphabetic())
    {
        bail!("the shortName {short:?} of {name} must be \"-\" and one letter");
    }

    let is_choice = matches!(parameter.kind, ParameterKind::Choice | ParameterKind::ChoiceList);
    let has_alternatives = !parameter.alternatives.is_empty();
    if is_choice != has_alternatives {
        bail!("the parameter {name} must have alternatives if it is a choice, and only then");
    }
    if let Some(default) = &parameter.default_value
        && !parameter.choices().any(|choice| choice == default)
    {
        bail!("the defaultValue {default:?} of {name} is not one of its alternatives");
    }
    Ok(())
}

fn check_associations(parameter: &Parameter, commands: &[CommandDefinition], phases: &[Phase]) -> Result<()> {
    let name = &parameter.long_name;
    if parameter.associated_commands.is_empty() {
        bail!("the parameter {name} has no associatedCommands");
    }

    let is_command = |wanted: &str| commands.iter().any(|command| command.name == wanted);
    let is_phase = |wanted: &str| phases.iter().any(|phase| phase.name == wanted);
    let unknown_command = parameter.associated_commands.iter().find(|wanted| !is_command(wanted));
    let unknown_phase = parameter.associated_phases.iter().find(|wanted| !is_phase(wanted));
    if let Some(unknown) = unknown_command.or(unknown_phase) {
        bail!("the parameter {name} is associated with {unknown:?}, which this file does not define");
    }
    Ok(())
}
