//! Matches the name of one file or folder against `*`, `?` and `[...]`.

use std::ffi::OsStr;
use std::ops::RangeInclusive;

/// The POSIX classes, as in `[[:alpha:]]`, spelled as the contents of a plain class.
const POSIX_CLASSES: [(&str, &str); 13] = [
    ("[:alnum:]", "a-zA-Z0-9"),
    ("[:alpha:]", "a-zA-Z"),
    ("[:ascii:]", "\0-\x7f"),
    ("[:blank:]", " \t"),
    ("[:cntrl:]", "\0-\x1f\x7f"),
    ("[:digit:]", "0-9"),
    ("[:graph:]", "!-~"),
    ("[:lower:]", "a-z"),
    ("[:print:]", " -~"),
    ("[:space:]", " \t-\r"),
    ("[:upper:]", "A-Z"),
    ("[:word:]", "A-Za-z0-9_"),
    ("[:xdigit:]", "A-Fa-f0-9"),
];

/// Brackets with none of these in them also match themselves, so that `[id].js` finds a file of that name.
const REGEX_CHARACTERS: &str = "-*+?.^${}(|)[]";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wildcard(Vec<WildcardPart>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum WildcardPart {
    Character(char),
    /// `?`
    AnyCharacter,
    /// `*`
    AnyText,
    Class(CharacterClass),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct CharacterClass {
    is_negated: bool,
    ranges: Vec<RangeInclusive<char>>,
    matches_slash: bool,
    /// The class as it is written, brackets included, if it matches that text too.
    own_text: Option<String>,
}

impl Wildcard {
    /// `None` if the meaning is not clear.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((first, after_first)) = split_first(rest) {
            let (part, after) = match first {
                '*' => (WildcardPart::AnyText, after_first),
                '?' => (WildcardPart::AnyCharacter, after_first),
                '[' => {
                    let (class, after) = CharacterClass::parse(after_first)?;
                    (WildcardPart::Class(class), after)
                }
                '\\' => {
                    let (escaped, after) = split_first(after_first)?;
                    // `\d` and the like mean what they do in a regular expression.
                    if !"*?[]{}!+@ ".contains(escaped) {
                        return None;
                    }
                    (WildcardPart::Character(escaped), after)
                }
                _ => (WildcardPart::Character(first), after_first),
            };
            parts.push(part);
            rest = after;
        }
        Some(Self(parts))
    }

    /// Whether Rush would let a class of this match the slash between two names.
    pub(super) fn has_slash_class(&self) -> bool {
        self.0
            .iter()
            .any(|part| matches!(part, WildcardPart::Class(class) if class.matches_slash))
    }

    pub fn matches(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        let skips_dot_files = matches!(self.0.first(), Some(WildcardPart::AnyText | WildcardPart::AnyCharacter));
        if skips_dot_files && name.starts_with('.') {
            return false;
        }

        // Every way to match is followed at once, since trying them in turn can take exponential time.
        let mut remainders = vec![name.as_ref()];
        for part in &self.0 {
            let mut next = Vec::new();
            for remainder in remainders {
                part.consume(remainder, &mut next);
            }
            next.sort_unstable_by_key(|remainder| remainder.len());
            next.dedup_by_key(|remainder| remainder.len());
            remainders = next;
        }
        remainders.contains(&"")
    }
}

impl WildcardPart {
    /// Adds what is left of `text` for each way in which this matches its start.
    fn consume<'a>(&self, text: &'a str, remainders: &mut Vec<&'a str>) {
        match self {
            Self::Character(character) => remainders.extend(text.strip_prefix(*character)),
            Self::AnyCharacter => remainders.extend(text.strip_prefix(|_| true)),
            Self::AnyText => {
                remainders.extend(text.char_indices().map(|(offset, _)| &text[offset..]));
                remainders.push("");
            }
            Self::Class(class) => {
                remainders.extend(text.strip_prefix(|character| class.contains(character)));
                if let Some(own_text) = &class.own_text {
                    remainders.extend(text.strip_prefix(own_text.as_str()));
                }
            }
        }
    }
}

impl CharacterClass {
    /// Takes what follows a `[`, and also returns what follows the `]`.
    fn parse(text: &str) -> Option<(Self, &str)> {
        let is_negated = text.starts_with(['!', '^']);
        let mut rest = if is_negated { &text[1..] } else { text };

        let mut members = String::new();
        while !rest.starts_with(']') {
            if let Some((name, posix_members)) = POSIX_CLASSES.iter().find(|(name, _)| rest.starts_with(name)) {
                members.push_str(posix_members);
                rest = &rest[name.len()..];
                continue;
            }
            let (member, after) = split_first(rest)?;
            if matches!(member, '[' | '\\') {
                return None;
            }
            members.push(member);
            rest = after;
        }

        let contents = text.strip_suffix(rest)?;
        let matches_itself = !is_negated && !contents.contains(|character| REGEX_CHARACTERS.contains(character));
        let ranges = parse_ranges(&members)?;
        let lists_slash = ranges.iter().any(|range| range.contains(&'/'));
        let class = Self {
            is_negated,
            ranges,
            // Rush takes the slash out of a negated class, unless it holds a POSIX class.
            matches_slash: if is_negated {
                contents.contains("[:") && !lists_slash
            } else {
                lists_slash
            },
            own_text: if matches_itself {
                Some(format!("[{contents}]"))
            } else {
                None
            },
        };
        Some((class, &rest[1..]))
    }

    fn contains(&self, character: char) -> bool {
        let is_listed = self.ranges.iter().any(|range| range.contains(&character));
        is_listed != self.is_negated
    }
}

/// `None` if there is no member, or a range runs backwards.
fn parse_ranges(members: &str) -> Option<Vec<RangeInclusive<char>>> {
    let members: Vec<char> = members.chars().collect();
    let mut ranges = Vec::new();
    let mut rest = members.as_slice();
    loop {
        let (range, after) = match rest {
            [first, '-', last, after @ ..] => (*first..=*last, after),
            [only, after @ ..] => (*only..=*only, after),
            [] => break,
        };
        if range.is_empty() {
            return None;
        }
        ranges.push(range);
        rest = after;
    }
    if ranges.is_empty() { None } else { Some(ranges) }
}

fn split_first(text: &str) -> Option<(char, &str)> {
    let mut characters = text.chars();
    let first = characters.next()?;
    Some((first, characters.as_str()))
}
