//! Decides from the terminal and the environment whether output has colours and live progress, and how long it is.

use std::io::{self, IsTerminal};

use crate::base::Environment;
use crate::client::cli::arguments::ClientOptions;
use crate::protocol::wording::Palette;

#[derive(Clone, Copy)]
pub struct OutputStyle {
    pub palette: Palette,
    /// Set for text whose two streams both go to a terminal that can move its cursor.
    pub shows_panel: bool,
    pub is_short: bool,
    /// Whether a watch takes keys from stdin, if that is a terminal.
    pub takes_keys: bool,
}

impl OutputStyle {
    pub fn detect(options: &ClientOptions, environment: &Environment) -> Self {
        let is_text_on_terminal = !options.json
            && environment.get("TERM") != Some("dumb")
            && io::stdout().is_terminal()
            && io::stderr().is_terminal();
        let has_color = match environment.get("FORCE_COLOR") {
            Some(value) => value.is_empty() || environment.is_on("FORCE_COLOR"),
            None => is_text_on_terminal && environment.non_empty("NO_COLOR").is_none(),
        };
        Self {
            palette: Palette { has_color },
            shows_panel: is_text_on_terminal,
            is_short: options.quiet || (!options.json && io::stdout().is_terminal()),
            takes_keys: !options.json,
        }
    }
}
