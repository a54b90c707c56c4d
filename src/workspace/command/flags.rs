//! Reading arguments the way Rush's parser does: `--to=a`, `-ta`, `-vt a` and unique prefixes of long names.

use std::rc::Rc;

use super::definition::{Parameter, ParameterKind};
use crate::workspace::suggestion::suggestion;

/// The client takes these only before the command, since a repository may define parameters of the same names.
const CLIENT_OPTIONS: [&str; 7] = [
    "--dry-run",
    "--explain",
    "--fail-early",
    "--json",
    "--native",
    "--no-fail-early",
    "--trace",
];

#[derive(Debug)]
pub struct FlagError {
    pub message: String,
    pub exit_code: i32,
    /// Whether the fault is a name that no parameter has.
    pub is_unknown: bool,
}

impl FlagError {
    pub fn new(message: String, exit_code: i32) -> Self {
        Self {
            message,
            exit_code,
            is_unknown: false,
        }
    }
}

fn malformed(message: String) -> FlagError {
    FlagError::new(message, 2)
}

/// The parameters that may be typed.
#[derive(Default)]
pub struct FlagParser {
    pub parameters: Vec<Rc<Parameter>>,
    /// Matched by its full name only, so that it makes no prefix ambiguous that Rush accepts.
    pub exact_only: Option<Rc<Parameter>>,
    /// Parameters that belong before the command, whose names Rush refuses after it.
    pub reserved: Vec<Rc<Parameter>>,
}

/// What was typed, in order. A flag has an empty value.
#[derive(Default)]
pub struct Flags(Vec<(Rc<Parameter>, String)>);

impl FlagParser {
    /// Stops at `--help`, which also excuses an unknown name before it.
    pub fn parse(&self, arguments: &[String]) -> Result<Flags, FlagError> {
        let mut flags = Flags::default();
        let mut arguments = arguments.iter().map(String::as_str).peekable();
        while let Some(argument) = arguments.next() {
            let (mut parameter, mut attached) = match self.split(argument) {
                Err(error) if error.is_unknown && arguments.any(|later| matches!(later, "-h" | "--help")) => {
                    self.split("--help")?
                }
                split => split?,
            };
            // In a bundle such as `-vt`, what is attached to a flag is the next short name.
            while let Some(rest) = attached.filter(|_| parameter.kind == ParameterKind::Flag) {
                let mut letters = rest.chars();
                let Some(letter) = letters.next().filter(|_| !argument.starts_with("--")) else {
                    return Err(malformed(format!("{} takes no value.", parameter.long_name)));
                };
                flags.0.push((parameter.clone(), String::new()));
                parameter = self.named(&format!("-{letter}"))?;
                attached = Some(letters.as_str()).filter(|rest| !rest.is_empty());
            }
            let value = match parameter.kind {
                ParameterKind::Flag => Some(""),
                _ => attached.or_else(|| arguments.next_if(|next| self.is_value(next))),
            };
            let value = value.ok_or_else(|| malformed(format!("{} needs a value.", parameter.long_name)))?;
            flags.0.push((parameter.clone(), checked_value(parameter, value)?));
            if parameter.long_name == "--help" {
                return Ok(flags);
            }
        }
        match self
            .parameters
            .iter()
            .find(|parameter| parameter.required && flags.values(parameter).next().is_none())
        {
            Some(missing) => Err(malformed(format!("{} is required.", missing.long_name))),
            None => Ok(flags),
        }
    }

    /// The parameter that an argument starts with, and the text attached to it.
    fn split<'a>(&self, argument: &'a str) -> Result<(&Rc<Parameter>, Option<&'a str>), FlagError> {
        if !argument.starts_with('-') || matches!(argument, "-" | "--") {
            return Err(malformed(format!("Unexpected argument {argument:?}.")));
        }
        let (name, attached) = match (argument.split_once('='), argument.split_at_checked(2)) {
            (Some((name, value)), _) if name.len() == 2 || name.starts_with("--") => {
                (name, Some(value).filter(|value| !value.is_empty()))
            }
            (_, Some((name, rest))) if name != "--" && !rest.is_empty() => (name, Some(rest)),
            _ => (argument, None),
        };
        let parameter = self.named(name)?;
        // Rush loses the value after a shortened name.
        if attached.is_some()
            && name.starts_with("--")
            && name != parameter.long_name
            && parameter.kind != ParameterKind::Flag
        {
            return Err(malformed(format!(
                "Write {} in full before \"=\".",
                parameter.long_name
            )));
        }
        Ok((parameter, attached))
    }

    fn named(&self, name: &str) -> Result<&Rc<Parameter>, FlagError> {
        let all = || self.parameters.iter().chain(&self.reserved);
        let is_exact = |other: &&Rc<Parameter>| other.long_name == name || other.short_name.as_deref() == Some(name);
        let mut matches: Vec<_> = all().chain(&self.exact_only).filter(is_exact).collect();
        let exit_code = if matches.is_empty() { 2 } else { 1 };
        if matches.is_empty() && name.len() > 2 {
            matches.extend(all().filter(|parameter| parameter.long_name.starts_with(name)));
        }
        match matches[..] {
            [] => {
                let names = self
                    .parameters
                    .iter()
                    .chain(&self.exact_only)
                    .map(|parameter| parameter.long_name.as_str());
                let advice = match CLIENT_OPTIONS.contains(&name) {
                    true => " As an option of rushd-client, it must come before the command.".to_owned(),
                    false => suggestion(name, names),
                };
                let message = format!("Unknown parameter {name:?}.{advice}");
                Err(FlagError {
                    is_unknown: true,
                    ..malformed(message)
                })
            }
            [only] if self.reserved.iter().any(|reserved| Rc::ptr_eq(reserved, only)) => {
                Err(FlagError::new(format!("{name} must come before the command."), 1))
            }
            [only] => Ok(only),
            _ => {
                let names: Vec<&str> = matches.iter().map(|parameter| parameter.long_name.as_str()).collect();
                Err(FlagError::new(
                    format!("{name} is ambiguous: it could be {}.", names.join(" or ")),
                    exit_code,
                ))
            }
        }
    }

    /// A separate value starts with a dash only if it is a negative number, or has a space and names no parameter.
    fn is_value(&self, argument: &str) -> bool {
        let Some(rest) = argument.strip_prefix('-') else {
            return true;
        };
        rest.splitn(2, '.')
            .all(|part| part.bytes().all(|byte| byte.is_ascii_digit()))
            || rest.contains(' ') && self.split(argument).is_err_and(|error| error.is_unknown)
    }
}

fn checked_value(parameter: &Parameter, value: &str) -> Result<String, FlagError> {
    let name = &parameter.long_name;
    match parameter.kind {
        ParameterKind::Choice | ParameterKind::ChoiceList if !parameter.choices().any(|choice| choice == value) => {
            let choices: Vec<&str> = parameter.choices().collect();
            Err(malformed(format!(
                "{name} must be one of {}, not {value:?}.",
                choices.join(", ")
            )))
        }
        ParameterKind::Integer | ParameterKind::IntegerList => leading_integer(value)
            .map(|number| (number as f64).to_string())
            .ok_or_else(|| malformed(format!("{name} must be an integer, not {value:?}."))),
        _ => Ok(value.to_owned()),
    }
}

/// Like JavaScript's `parseInt`, this ignores what follows the digits.
fn leading_integer(text: &str) -> Option<i128> {
    let text = text.trim_start();
    let rest = text
        .strip_prefix(['+', '-'])
        .unwrap_or(text)
        .trim_start_matches(|next: char| next.is_ascii_digit());
    text.strip_suffix(rest)?.parse().ok()
}

impl Flags {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Parameter, &str)> {
        self.0.iter().map(|(parameter, value)| (&**parameter, value.as_str()))
    }

    fn values<'a>(&'a self, wanted: &'a Parameter) -> impl DoubleEndedIterator<Item = &'a str> {
        self.iter()
            .filter(move |(parameter, _)| std::ptr::eq(*parameter, wanted))
            .map(|(_, value)| value)
    }

    /// The last value of one of Rush's own parameters. A custom one may have its name where the command lacks it.
    pub fn built_in(&self, long_name: &str) -> Option<&str> {
        let is_wanted =
            |parameter: &Parameter| parameter.long_name == long_name && parameter.associated_commands.is_empty();
        self.iter()
            .rfind(|(parameter, _)| is_wanted(parameter))
            .map(|(_, value)| value)
    }

    pub fn has(&self, long_name: &str) -> bool {
        self.built_in(long_name).is_some()
    }

    /// The words that a script gets for a custom parameter.
    pub fn words(&self, parameter: &Parameter) -> Vec<String> {
        let name = parameter.long_name.as_str();
        let mut values = self.values(parameter);
        let words: Vec<&str> = match parameter.kind {
            ParameterKind::Flag => values.next().map(|_| name).into_iter().collect(),
            ParameterKind::Choice | ParameterKind::String | ParameterKind::Integer => {
                let value = values.next_back().or(parameter.default_value.as_deref());
                value.into_iter().flat_map(|value| [name, value]).collect()
            }
            _ => values.flat_map(|value| [name, value]).collect(),
        };
        words.into_iter().map(str::to_owned).collect()
    }
}
