//! Splits a command line that is still being typed into words, and quotes a word that goes back into it.

#[derive(Default)]
pub struct TypedWords {
    pub finished: Vec<String>,
    /// What stands before the cursor, which may be nothing.
    pub current: String,
    open_quote: Option<char>,
}

impl TypedWords {
    /// Removes quotes and backslashes, and expands only a bare `~` that is a word or its first folder.
    pub fn parse(line: &str, home: Option<&str>) -> Self {
        let mut words = Self::default();
        // An empty pair of quotes is a word too, so `current` cannot tell this.
        let mut is_in_word = false;

        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            if words.open_quote.is_none() && matches!(character, ' ' | '\t' | '\n') {
                if is_in_word {
                    words.finished.push(std::mem::take(&mut words.current));
                }
                is_in_word = false;
                continue;
            }

            match (words.open_quote, character) {
                (None, '\'' | '"') => words.open_quote = Some(character),
                (Some(quote), _) if quote == character => words.open_quote = None,
                (None | Some('"'), '\\') => {
                    if let Some(escaped) = characters.next() {
                        words.current.push(escaped);
                    }
                }
                (None, '~') if !is_in_word && characters.as_str().starts_with(['/', ' ', '\t', '\n']) => {
                    words.current.push_str(home.unwrap_or("~"));
                }
                _ => words.current.push(character),
            }
            is_in_word = true;
        }
        words
    }

    /// What must be typed next for bash to read `text`. zsh and fish do this themselves.
    pub fn quote_for_bash(&self, text: &str) -> String {
        let mut quoted = String::new();
        for character in text.chars() {
            match (self.open_quote, character) {
                (Some('\''), '\'') => quoted.push_str(r"'\''"),
                (Some('"'), '!') => quoted.push_str(r#""\!""#),
                (Some('"'), '"' | '$' | '`' | '\\') => quoted.extend(['\\', character]),
                (None, _) if is_special_to_bash(character) => quoted.extend(['\\', character]),
                _ => quoted.push(character),
            }
        }

        // bash closes an open quote only if the text does not end in that character.
        if let Some(quote) = self.open_quote {
            quoted.push(quote);
        }
        quoted
    }
}

fn is_special_to_bash(character: char) -> bool {
    character.is_ascii() && !character.is_alphanumeric() && !"%+,-./:=@_".contains(character)
}
