//! The words of a command line that is still being typed, and the quoting of a word that goes back into it.

#[derive(Default)]
pub struct TypedWords {
    pub finished: Vec<String>,
    /// What stands before the cursor, which may be nothing.
    pub current: String,
    open_quote: Option<char>,
}

impl TypedWords {
    /// Removes quotes and backslashes, and expands only a bare `~` that is a word or its first folder.
    pub fn of(line: &str, home: Option<&str>) -> Self {
        let (mut words, mut characters, mut is_in_word) = (Self::default(), line.chars(), false);
        while let Some(character) = characters.next() {
            match (words.open_quote, character) {
                (None, ' ' | '\t' | '\n') => {
                    words
                        .finished
                        .extend(std::mem::take(&mut is_in_word).then(|| std::mem::take(&mut words.current)));
                    continue;
                }
                (None, '\'' | '"') => words.open_quote = Some(character),
                (Some(quote), _) if quote == character => words.open_quote = None,
                (None | Some('"'), '\\') => words.current.extend(characters.next()),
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
        let quoted = |character: char| match (self.open_quote, character) {
            (Some('\''), '\'') => r"'\''".to_owned(),
            (Some('"'), '!') => r#""\!""#.to_owned(),
            (Some('"'), '"' | '$' | '`' | '\\') => format!("\\{character}"),
            (None, _) if character.is_ascii() && !character.is_alphanumeric() && !"%+,-./:=@_".contains(character) => {
                format!("\\{character}")
            }
            _ => character.to_string(),
        };
        // bash closes an open quote only if the text does not end in that character.
        text.chars()
            .map(quoted)
            .chain(self.open_quote.map(String::from))
            .collect()
    }
}
