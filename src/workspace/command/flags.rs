//! Reads arguments the way Rush's parser does: `--to=a`, `-ta`, `-vt a` and unique prefixes of long names.

use std::rc::Rc;

use super::definition::{Parameter, ParameterKind};
use crate::workspace::suggestion::suggestion;

#[derive(Debug)]
pub struct FlagError {
    pub message: String,
    pub exit_code: i32,
    /// Whether the fault is a name that no parameter has.
    pub is_unknown: bool,
}

impl FlagError {
    /// For what Rush's parser cannot read.
    fn malformed(message: String) -> Self {
        Self {
            message,
            exit_code: 2,
            is_unknown: false,
        }
    }

    /// For what Rush's parser reads, and Rush then rejects.
    pub fn rejected(message: String) -> Self {
        Self {
            message,
            exit_code: 1,
            is_unknown: false,
        }
    }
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
        let mut rest = arguments;
        while let [argument, later @ ..] = rest {
            rest = later;
            let (parameter, attached) = match self.split(argument) {
                Err(error) if error.is_unknown && later.iter().any(|word| is_help(word)) => self.split("--help")?,
                other => other?,
            };
            let (parameter, attached) = self.unbundle(argument, parameter, attached, &mut flags)?;

            let value = if parameter.kind == ParameterKind::Flag {
                ""
            } else if let Some(value) = attached {
                value
            } else if let [value, later @ ..] = rest
                && self.is_value(value)
            {
                rest = later;
                value
            } else {
                return Err(FlagError::malformed(format!("{} needs a value.", parameter.long_name)));
            };
            flags.0.push((parameter.clone(), checked_value(parameter, value)?));
            if parameter.long_name == "--help" {
                return Ok(flags);
            }
        }

        for parameter in &self.parameters {
            if parameter.required && flags.values(parameter).next().is_none() {
                return Err(FlagError::malformed(format!("{} is required.", parameter.long_name)));
            }
        }
        Ok(flags)
    }

    /// The parameter that an argument starts with, and the text attached to it.
    fn split<'a>(&self, argument: &'a str) -> Result<(&Rc<Parameter>, Option<&'a str>), FlagError> {
        if !argument.starts_with('-') || matches!(argument, "-" | "--") {
            return Err(FlagError::malformed(format!("Unexpected argument {argument:?}.")));
        }
        let is_long = argument.starts_with("--");
        let (name, attached) = match argument.split_once('=') {
            Some((name, value)) if is_long || name.len() == 2 => (name, value),
            _ if is_long => (argument, ""),
            _ => argument.split_at_checked(2).unwrap_or((argument, "")),
        };
        let parameter = self.find(name)?;

        // Rush loses the value after a shortened name.
        let is_shortened = is_long && name != parameter.long_name;
        if is_shortened && !attached.is_empty() && parameter.kind != ParameterKind::Flag {
            return Err(FlagError::malformed(format!(
                "Write {} in full before \"=\".",
                parameter.long_name
            )));
        }
        Ok((parameter, non_empty(attached)))
    }

    /// In a bundle such as `-vt`, what is attached to a flag is the next short name. This adds all but the last
    /// parameter to `flags`, and returns the last with what is attached to it.
    fn unbundle<'a>(
        &'a self,
        argument: &str,
        mut parameter: &'a Rc<Parameter>,
        mut attached: Option<&'a str>,
        flags: &mut Flags,
    ) -> Result<(&'a Rc<Parameter>, Option<&'a str>), FlagError> {
        while parameter.kind == ParameterKind::Flag
            && let Some(text) = attached
        {
            let mut letters = text.chars();
            let letter = match letters.next() {
                Some(letter) if !argument.starts_with("--") => letter,
                _ => return Err(FlagError::malformed(format!("{} takes no value.", parameter.long_name))),
            };
            flags.0.push((parameter.clone(), String::new()));
            parameter = self.find(&format!("-{letter}"))?;
            attached = non_empty(letters.as_str());
        }
        Ok((parameter, attached))
    }

    /// The parameter of this name, or else the only one whose long name starts with it.
    fn find(&self, name: &str) -> Result<&Rc<Parameter>, FlagError> {
        let all = || self.parameters.iter().chain(&self.reserved);
        let mut matches: Vec<_> = all()
            .chain(&self.exact_only)
            .filter(|parameter| parameter.is_named(name))
            .collect();
        let is_exact = !matches.is_empty();
        if !is_exact && name.len() > 2 {
            matches.extend(all().filter(|parameter| parameter.long_name.starts_with(name)));
        }

        match matches[..] {
            [] => Err(self.unknown_parameter(name)),
            [only] if self.is_reserved(only) => {
                Err(FlagError::rejected(format!("{name} must come before the command.")))
            }
            [only] => Ok(only),
            _ => {
                let names: Vec<&str> = matches.iter().map(|parameter| parameter.long_name.as_str()).collect();
                let message = format!("{name} is ambiguous: it could be {}.", names.join(" or "));
                Err(if is_exact {
                    FlagError::rejected(message)
                } else {
                    FlagError::malformed(message)
                })
            }
        }
    }

    /// A parameter of the repository may have the same long name, and is then typed by its short one.
    fn is_reserved(&self, parameter: &Parameter) -> bool {
        parameter.is_built_in()
            && self
                .reserved
                .iter()
                .any(|reserved| reserved.is_named(&parameter.long_name))
    }

    fn unknown_parameter(&self, name: &str) -> FlagError {
        let parameters = self.parameters.iter().chain(&self.exact_only);
        let advice = suggestion(name, parameters.map(|parameter| parameter.long_name.as_str()));
        FlagError {
            is_unknown: true,
            ..FlagError::malformed(format!("Unknown parameter {name:?}.{advice}"))
        }
    }

    /// A separate value starts with a dash only if it is a negative number, or has a space and names no parameter.
    fn is_value(&self, argument: &str) -> bool {
        let Some(rest) = argument.strip_prefix('-') else {
            return true;
        };
        let is_number = rest
            .splitn(2, '.')
            .all(|part| part.bytes().all(|byte| byte.is_ascii_digit()));
        is_number || (rest.contains(' ') && self.split(argument).is_err_and(|error| error.is_unknown))
    }
}

fn is_help(argument: &str) -> bool {
    matches!(argument, "-h" | "--help")
}

fn non_empty(text: &str) -> Option<&str> {
    if text.is_empty() { None } else { Some(text) }
}

fn checked_value(parameter: &Parameter, value: &str) -> Result<String, FlagError> {
    let name = &parameter.long_name;
    match parameter.kind {
        ParameterKind::Choice | ParameterKind::ChoiceList if !parameter.choices().any(|choice| choice == value) => {
            let choices: Vec<&str> = parameter.choices().collect();
            Err(FlagError::malformed(format!(
                "{name} must be one of {}, not {value:?}.",
                choices.join(", ")
            )))
        }
        ParameterKind::Integer | ParameterKind::IntegerList => match leading_integer(value) {
            // JavaScript holds it as a float, which rounds a long one.
            Some(number) => Ok((number as f64).to_string()),
            None => Err(FlagError::malformed(format!(
                "{name} must be an integer, not {value:?}."
            ))),
        },
        _ => Ok(value.to_owned()),
    }
}

/// Like JavaScript's `parseInt`, this ignores what follows the digits.
fn leading_integer(text: &str) -> Option<i128> {
    let text = text.trim_start();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let rest = unsigned.trim_start_matches(|next: char| next.is_ascii_digit());
    text.strip_suffix(rest)?.parse().ok()
}

impl Flags {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Parameter, &str)> {
        self.0.iter().map(|(parameter, value)| (&**parameter, value.as_str()))
    }

    /// Long names are unique within a command.
    pub fn values<'a>(&'a self, wanted: &'a Parameter) -> impl DoubleEndedIterator<Item = &'a str> {
        self.iter()
            .filter(move |(parameter, _)| parameter.long_name == wanted.long_name)
            .map(|(_, value)| value)
    }

    /// The last value of one of Rush's own parameters. A custom one may have its name where the command lacks it.
    pub fn built_in(&self, long_name: &str) -> Option<&str> {
        self.iter()
            .rfind(|(parameter, _)| parameter.long_name == long_name && parameter.is_built_in())
            .map(|(_, value)| value)
    }

    pub fn has(&self, long_name: &str) -> bool {
        self.built_in(long_name).is_some()
    }

    /// The words that a script gets for a custom parameter.
    pub fn words(&self, parameter: &Parameter) -> Vec<String> {
        let name = parameter.long_name.as_str();
        let values: Vec<&str> = self.values(parameter).collect();
        let words: Vec<&str> = match parameter.kind {
            ParameterKind::Flag if !values.is_empty() => vec![name],
            ParameterKind::Flag => Vec::new(),
            ParameterKind::Choice | ParameterKind::String | ParameterKind::Integer => {
                match values.last().copied().or(parameter.default_value.as_deref()) {
                    Some(value) => vec![name, value],
                    None => Vec::new(),
                }
            }
            ParameterKind::ChoiceList | ParameterKind::StringList | ParameterKind::IntegerList => {
                values.into_iter().flat_map(|value| [name, value]).collect()
            }
        };
        words.into_iter().map(str::to_owned).collect()
    }
}
