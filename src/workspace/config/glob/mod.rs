//! Parses the globs of `dependsOnAdditionalFiles`, with the meaning that Rush's fast-glob gives them.
//!
//! fast-glob turns a glob into a regular expression, and some text passes into that unescaped. Such globs, extglobs
//! and brace ranges are not parsed, and a build that needs one is handed over.

mod braces;
#[cfg(test)]
mod tests;
mod wildcard;

use std::rc::Rc;

pub use self::wildcard::Wildcard;

/// The length of the longest path, since each alternative holds a copy of the text.
const GLOB_BYTES_MAX: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Glob {
    patterns: Vec<GlobPattern>,
}

/// One alternative of a glob's braces, split at its slashes. It ends in the name of a file.
pub type GlobPattern = Rc<[GlobSegment]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GlobSegment {
    /// A name, `.`, `..`, or the `/` that starts an absolute path.
    Literal(String),
    /// `**`: any number of folders whose names do not start with a dot.
    AnyFolders,
    Wildcard(Wildcard),
}

impl Glob {
    /// `None` for a glob whose meaning only Rush knows.
    pub fn parse(text: &str) -> Option<Self> {
        if text.len() > GLOB_BYTES_MAX || text.contains(['(', '|', '"']) {
            return None;
        }
        // In the regular expression, this `+` repeats what stands before it.
        if ["]+", "}+", ")+", "\\++"].iter().any(|marks| text.contains(marks)) {
            return None;
        }
        // Rush runs each glob alone, so a negated one has nothing to take away from.
        if text.starts_with('!') {
            return Some(Self { patterns: Vec::new() });
        }

        let mut patterns = Vec::new();
        for alternative in braces::expand(text)? {
            patterns.extend(parse_alternative(&alternative)?);
        }
        Some(Self { patterns })
    }

    /// A file matches if it matches any of these.
    pub fn patterns(&self) -> &[GlobPattern] {
        &self.patterns
    }
}

fn parse_alternative(text: &str) -> Option<Vec<GlobPattern>> {
    // Such an alternative takes files away from the others.
    if text.trim_start_matches("./").starts_with('!') {
        return None;
    }
    if text.contains("[:") && !is_safe_beside_posix_class(text) {
        return None;
    }

    // A short cut of fast-glob, which it takes only where this is the whole glob.
    if let Some(extension) = text.trim_start_matches("./").strip_prefix("**.")
        && extension
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
    {
        return parse_alternative(&format!("**/*.{extension}"));
    }

    let mut segments = Vec::new();
    if text.starts_with('/') {
        segments.push(GlobSegment::Literal("/".to_owned()));
    }
    for name in text.split('/').filter(|name| !name.is_empty()) {
        segments.push(GlobSegment::parse(name)?);
    }
    if text.contains("**") && segments.iter().any(GlobSegment::has_slash_class) {
        return None;
    }

    let is_plain_path = segments.iter().all(GlobSegment::is_literal);
    if text.ends_with('/') && !is_plain_path {
        // It matches only folders.
        return Some(Vec::new());
    }

    let mut patterns = Vec::new();
    if let [before @ .., GlobSegment::AnyFolders] = segments.as_slice() {
        // `*/a/**` also matches a file named `a`, but neither `a/**` nor `a*/**` does.
        let follows_plain_path = before.iter().all(GlobSegment::is_literal) && !text.contains('{');
        let follows_star = text.ends_with("*/**") && !text.ends_with("\\*/**");
        if !follows_plain_path && !follows_star {
            patterns.push(before.into());
        }
        segments.push(GlobSegment::parse("*")?);
    }
    patterns.push(segments.into());
    Some(patterns)
}

/// Beside a POSIX class, fast-glob loses plain text that punctuation follows: `[[:alpha:]]x.txt` loses its `x`.
fn is_safe_beside_posix_class(text: &str) -> bool {
    let is_safe = |piece: &str| {
        let is_plain = piece
            .chars()
            .all(|character| character.is_alphanumeric() || "_-.:".contains(character));
        is_plain && (piece.starts_with('.') || !piece.contains('.'))
    };
    let text = text.replace("[!", "[").replace("[^", "[");
    let is_balanced = text.matches('[').count() == text.matches(']').count();
    is_balanced && text.split(['/', '*', '?', '[', ']']).all(is_safe)
}

impl GlobSegment {
    fn parse(text: &str) -> Option<Self> {
        if text == "**" {
            return Some(Self::AnyFolders);
        }
        if !text.contains(['*', '?', '[', '\\']) {
            return Some(Self::Literal(text.to_owned()));
        }
        // A `)` passes unescaped, and before a `{` a `**` crosses folders even within a name.
        if text.contains(')') || text.contains("**") && text.contains('{') {
            return None;
        }
        Wildcard::parse(text).map(Self::Wildcard)
    }

    fn is_literal(&self) -> bool {
        matches!(self, Self::Literal(_))
    }

    fn has_slash_class(&self) -> bool {
        matches!(self, Self::Wildcard(wildcard) if wildcard.has_slash_class())
    }
}
