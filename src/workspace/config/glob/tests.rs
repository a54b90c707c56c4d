//! Tests globs against what fast-glob 3.3.3 finds among the same files.

use std::ffi::OsStr;

use proptest::prelude::*;

use super::*;

const FILES: [&str; 13] = [
    "a.txt",
    "b.txt",
    "1.txt",
    "ab.txt",
    ".a.txt",
    "é.txt",
    "{x}.txt",
    "[ab].txt",
    "*.txt",
    "d/a.txt",
    "d/e/b.txt",
    ".d/a.txt",
    "{x}/a.txt",
];

fn is_match(segments: &[GlobSegment], names: &[&str]) -> bool {
    let ([segment, later_segments @ ..], [name, later_names @ ..]) = (segments, names) else {
        return segments.is_empty() && names.is_empty();
    };
    match segment {
        GlobSegment::Literal(literal) => literal == name && is_match(later_segments, later_names),
        GlobSegment::Wildcard(wildcard) => wildcard.matches(OsStr::new(name)) && is_match(later_segments, later_names),
        GlobSegment::AnyFolders => {
            is_match(later_segments, names) || !name.starts_with('.') && is_match(segments, later_names)
        }
    }
}

fn matching_files(glob: &Glob) -> String {
    let is_matching = |file: &&str| {
        let names: Vec<&str> = file.split('/').collect();
        glob.patterns().iter().any(|pattern| is_match(pattern, &names))
    };
    FILES.into_iter().filter(is_matching).collect::<Vec<_>>().join(" ")
}

#[test]
fn globs_match_what_they_do_in_rush() {
    for (text, expected) in [
        ("a.txt", "a.txt"),
        ("?.txt", "a.txt b.txt 1.txt é.txt *.txt"),
        ("a*", "a.txt ab.txt"),
        (".*", ".a.txt"),
        ("\\*.txt", "*.txt"),
        ("!a.txt", ""),
        ("{x}.txt", "{x}.txt"),
        ("{x}/*", "{x}/a.txt"),
        ("{a,{b,{x}}}.txt", "a.txt b.txt {x}.txt"),
        ("{d/,}a.txt", "a.txt d/a.txt"),
        ("[[:alpha:]].txt", "a.txt b.txt"),
        ("[[:digit:]a].txt", "a.txt 1.txt"),
        ("[![:alnum:]].txt", "é.txt *.txt"),
        ("[a-b].txt", "a.txt b.txt"),
        ("[ab].txt", "a.txt b.txt [ab].txt"),
        ("[^ab1].txt", "é.txt *.txt"),
        ("[.]a.txt", ".a.txt"),
        ("d/**", "d/a.txt d/e/b.txt"),
        ("**/a.txt", "a.txt d/a.txt {x}/a.txt"),
        ("*/a.txt/**", "d/a.txt {x}/a.txt"),
        ("d/*/", ""),
        (
            "**.txt",
            "a.txt b.txt 1.txt ab.txt é.txt {x}.txt [ab].txt *.txt d/a.txt d/e/b.txt {x}/a.txt",
        ),
    ] {
        let glob = Glob::parse(text).unwrap_or_else(|| panic!("{text} is not parsed"));
        assert_eq!(matching_files(&glob), expected, "{text}");
    }
}

#[test]
fn globs_of_unclear_meaning_are_not_parsed() {
    let too_many_alternatives = "{a,b}".repeat(40);
    for text in [
        "@(a|b)",
        "*.a|b",
        "{1..3}",
        "{a,b",
        "{a,!b}",
        "[z-a]",
        "[a",
        "[a]+",
        "[[:what:]]",
        "[[:alpha:]]x.txt",
        "\\d",
        &too_many_alternatives,
    ] {
        assert_eq!(Glob::parse(text), None, "{text}");
    }
}

#[test]
fn many_stars_do_not_take_exponential_time() {
    let wildcard = Wildcard::parse(&format!("{}b", "a*".repeat(50))).unwrap();
    assert!(!wildcard.matches(OsStr::new(&"a".repeat(200))));
}

proptest! {
    #![proptest_config(crate::workspace::tests::seeded())]

    #[test]
    fn any_text_is_parsed_or_left_to_rush(text in r"(\[:alpha:\]|\*\*|[-aé.,/*?!^{}\[\]\\]){0,10}") {
        if let Some(glob) = Glob::parse(&text) {
            prop_assert!(glob.patterns().iter().all(|pattern| pattern.last() != Some(&GlobSegment::AnyFolders)));
        }
    }
}
