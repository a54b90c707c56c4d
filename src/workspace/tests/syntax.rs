//! Tests the JSON dialects, the `.env` grammar and counts of cores.

use std::path::Path;

use proptest::prelude::*;
use serde::Deserialize;

use super::{Value, check, describe, seeded};
use crate::workspace::RushVersion;
use crate::workspace::config::core_count::CoreCount;
use crate::workspace::config::dotenv;
use crate::workspace::config::json::{self, Dialect};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Counted {
    count: u32,
}

#[test]
fn json_reads_like_rush_or_says_where_it_is_broken() {
    use Dialect::{Json5, Strict};
    let deep = "[".repeat(100_000);
    for (dialect, text, expected) in [
        (Json5, "\u{feff}// note\r\n{count: 0x10, /* more */}\r\n", "16"),
        (Json5, "{'count': 2.0}", "2"),
        (Json5, r#"{"count": "one", "count": 2}"#, "2"),
        (Strict, r#"{"count": 1, "count": 2}"#, "2"),
        (Json5, "{\n  \"count\": 1\n  \"more\": 2}", "f:3:3: expected comma"),
        (Json5, "{\n  \"count\": true}", "…f:2:12: …"),
        (
            Json5,
            "{\n  \"count\": 1,\n  \"mo",
            "f:3:6: the file ends while parsing string",
        ),
        (Json5, "", "f:1:1: the file ends while parsing value"),
        (Json5, "{}", "f:1:1: missing field `count`"),
        (
            Json5,
            "{count: 1,\n colour: 2}",
            "hand over: f:2:2: unknown key `colour`",
        ),
        (Json5, "\u{fffd}\u{fffd}{\0}\0", "f:1:1: the file is not UTF-8 text"),
        (Json5, &deep, "f:1:101: nested deeper than the limit of 100 levels"),
        (Strict, &deep, "…nested deeper than the limit of 100 levels…"),
        (
            Strict,
            "{\"count\": 1,\n}",
            "…f:2:1: trailing comma; Rush reads this file as strict JSON…",
        ),
        (
            Strict,
            "// note\n{}",
            "…f:1:1: expected value; Rush reads this file as strict JSON…",
        ),
        (Json5, "{count: Infinity}", "f:1:9: expected a finite number"),
        (Json5, "{count: 010}", "…f:1:…"),
        (
            Strict,
            "\u{feff}{}",
            "f:1:1: Rush does not allow a byte order mark in this file",
        ),
    ] {
        let outcome = match json::parse::<Counted>(dialect, Path::new("f"), text) {
            Ok(counted) => counted.count.to_string(),
            Err(refusal) => describe(refusal),
        };
        check(text.get(..40).unwrap_or(text), outcome, expected);
    }
}

#[test]
fn dotenv_files_read_like_the_npm_package() {
    for (text, expected) in [
        ("\u{feff}A=1\r\nexport B = two words \rC: 3", "A=1|B=two words|C=3"),
        ("# A=1\nB=x#y\nC='x#y' # note", "B=x|C=x#y"),
        ("A=\"x\\ny\"\nB='x\\ny'\nC=`$A`", "A=x\ny|B=x\\ny|C=$A"),
        ("A=\"one\nB=two\"\nC=", "A=one\nB=two|C="),
        ("A=\"open\nB=2", "A=\"open|B=2"),
        ("A='it\\'s'\nB='x' y", "A=it\\'s|B='x' y"),
        ("A=1\nA=2\nnot a line\nB:3\nexport=4", "A=2|export=4"),
    ] {
        let pairs: Vec<_> = dotenv::parse(text)
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        check(text, pairs.join("|"), expected);
    }
}

#[test]
fn parallelism_is_a_count_or_a_percentage_of_eight_cores() {
    let valid = [
        ("max", 8),
        ("3", 3),
        ("64", 8),
        ("1.5", 2),
        ("-1", 0),
        ("50%", 4),
        ("1%", 1),
        ("37.5%", 3),
    ];
    for (text, expected) in valid {
        assert_eq!(
            CoreCount::parse_parallelism(text).map(|count| count.of(8, &RushVersion::parse("5.179.0").unwrap())),
            Some(expected),
            "{text}"
        );
    }
    for text in ["abc", "150%", "0%", "-5%", "nan"] {
        assert_eq!(CoreCount::parse_parallelism(text), None, "{text}");
    }
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map_into(),
        any::<i64>().prop_map_into(),
        ".*".prop_map_into()
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map_into(),
            prop::collection::vec((".*", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn json_round_trips(value in any_value()) {
        let saved = format!("\u{feff}/* note */{value:#}// note").replace('\n', "\r\n");
        prop_assert_eq!(json::parse::<Value>(Dialect::Json5, Path::new("f"), &saved), Ok(value.clone()));
        prop_assert_eq!(json::parse::<Value>(Dialect::Strict, Path::new("f"), &value.to_string()), Ok(value));
    }

    #[test]
    fn broken_json_names_its_file(text in r#"(\{|\}|\[|\]|count|[:,"'\\/*\n ux0-9.eé+-]){0,24}"#) {
        for dialect in [Dialect::Json5, Dialect::Strict] {
            if let Err(refusal) = json::parse::<Counted>(dialect, Path::new("f"), &text) {
                prop_assert!(crate::base::Error::from(refusal).to_string().starts_with("f:"));
            }
        }
    }

    #[test]
    fn dotenv_round_trips(variables in prop::collection::btree_map("[A-Z_]{1,6}", "[^'\r\\\\]{0,12}", 0..6)) {
        let text: String = variables.iter().map(|(name, value)| format!("export {name}='{value}' # note\r\n")).collect();
        prop_assert_eq!(dotenv::parse(&text), variables);
    }

    #[test]
    fn any_dotenv_text_gives_usable_names(text in "(export |[Aé=:'\"`\\\\# \n\r]){0,30}") {
        prop_assert!(dotenv::parse(&text).keys().all(|name| !name.is_empty() && !name.contains('=')));
    }
}
