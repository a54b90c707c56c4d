//! Writes usage lines and help pages.

use super::definition::{CommandDefinition, Parameter, ParameterKind};
use super::registry::{BUILT_IN_ACTIONS, Commands};

const COLUMNS: usize = 100;

pub const USAGE: &str = "usage: rushd-client [OPTIONS] <command> [its parameters]";

pub fn command_overview(commands: &Commands) -> String {
    let mut page = "Commands of this repository:\n".to_owned();
    let rows = commands
        .iter()
        .map(|command| (command.name.clone(), command.summary.clone()));
    page += &table(rows);
    page += "\nHanded over to native Rush:\n";
    page += &wrap("  ", &BUILT_IN_ACTIONS.join(", "), 2);
    page + "\nRun \"rushd-client <command> --help\" for the parameters of a command.\n"
}

pub fn usage(command: &CommandDefinition) -> String {
    let required = command.parameters.iter().filter(|parameter| parameter.required);
    let required: String = required.map(|parameter| format!(" {}", synopsis(parameter))).collect();
    format!("usage: rushd-client {}{required} [parameters]", command.name)
}

pub fn page(command: &CommandDefinition) -> String {
    let mut page = format!("{}\n\n", usage(command));
    page += &wrap("", command.description.as_ref().unwrap_or(&command.summary), 0);

    if !command.parameters.is_empty() {
        page += "\nParameters of this repository:\n";
        page += &table(command.parameters.iter().map(|parameter| row(parameter)));
    }

    let built_in = command
        .built_in_parameters()
        .into_iter()
        .chain(command.added_watch_parameter());
    page + "\nParameters:\n" + &table(built_in.map(|parameter| row(&parameter)))
}

fn synopsis(parameter: &Parameter) -> String {
    let name = &parameter.long_name;
    match parameter.kind {
        ParameterKind::Flag => name.clone(),
        ParameterKind::Choice | ParameterKind::ChoiceList => {
            format!("{name} {{{}}}", parameter.choices().collect::<Vec<_>>().join(","))
        }
        _ => format!("{name} {}", parameter.argument_name.as_deref().unwrap_or("VALUE")),
    }
}

fn row(parameter: &Parameter) -> (String, String) {
    let names = match &parameter.short_name {
        Some(short_name) => format!("{short_name}, {}", synopsis(parameter)),
        None => format!("    {}", synopsis(parameter)),
    };
    let description = match &parameter.default_value {
        Some(value) => format!("{} The default is {value:?}.", parameter.description),
        None => parameter.description.clone(),
    };
    (names, description)
}

fn table(rows: impl Iterator<Item = (String, String)>) -> String {
    const NAME_COLUMNS_MAX: usize = 34;
    let rows: Vec<_> = rows.collect();
    let lengths = rows.iter().map(|(name, _)| name.chars().count());
    let width = lengths.filter(|&length| length <= NAME_COLUMNS_MAX).max().unwrap_or(0);
    rows.iter()
        .map(|(name, text)| wrap(&format!("  {name:width$}  "), text, width + 4))
        .collect()
}

/// Fills lines with the words of `text`. The first line starts with `lead`, and the others are indented.
fn wrap(lead: &str, text: &str, indent: usize) -> String {
    let mut lines = String::new();
    let mut line = lead.to_owned();
    for word in text.split_whitespace() {
        let used = line.chars().count();
        if used > indent && used + word.chars().count() > COLUMNS {
            lines = lines + line.trim_end() + "\n";
            line = " ".repeat(indent);
        }
        line = line + word + " ";
    }
    lines + line.trim_end() + "\n"
}
