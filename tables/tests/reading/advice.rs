//! Each option that a message offers works when it is pasted.

use regex::Regex;
use serde_json::{Value, json};

use crate::read;

/// The options in a message, each as the settings that it stands for.
fn offered(message: &str) -> Vec<String> {
    let option = Regex::new(r"--([a-z-]+)[ =]('(?:[^']|'\\'')*'|[^\s,]+)").unwrap();
    let settings = option.captures_iter(message).filter_map(|found| {
        let value = found[2].trim_matches('\'').replace(r"'\''", "'");
        let (name, value): (_, Value) = match (&found[1], value.split_once('=')) {
            ("columns", _) => return None,
            ("column-type", Some((column, sort))) => ("column_types".to_owned(), json!({ column: sort })),
            (name, _) => (name.replace('-', "_"), value.into()),
        };
        Some(format!("\"{name}\": {value}"))
    });
    settings.collect()
}

#[test]
fn the_options_in_a_message_end_it() {
    for (extension, text) in [
        ("csv", "time,v\n01/02/2024,1\n"),
        ("csv", "time,v\n01-02-24 1:05 PM,1\n"),
        ("csv", "time,v\n13:05 01/02/2024,1\n"),
        ("csv", "Day,Hour,v\n01/02/2024,13:05:09.5,1\n"),
        ("csv", "time,v\n45322.5,1\n"),
        ("csv", "time,v\n202401311305,1\n"),
        ("csv", "time,v\n2024013113,1\n"),
        ("csv", "time;v\n2024-01-01;1.234\n"),
        ("csv", "Buyer's date,\"Sent, at\"\n2024-01-01,2024-01-05\n"),
        ("csv", "a,b,c,d\n2024-01-01,10:00,2024-01-05,11:00\n"),
        ("csv", "name,birthday\nAda,1990-01-01\n"),
        ("csv", "time,the sum\n2024-01-01,£5\n2024-01-02,$5\n"),
        ("csv", "2024-01-01,1\n2024-01-02,2\n"),
        ("json", r#"{"a b": [{"time": "2024-01-01"}], "c": [{"time": "2024-01-02"}]}"#),
        ("json", r#"{"time": "2024-01-01", "readings": [{"time": "2024-01-02"}]}"#),
        (
            "ttl",
            "<a> <x:in> '2024-01-01'^^<http://www.w3.org/2001/XMLSchema#date> ; <x:out> '2024-01-02'^^<http://www.w3.org/2001/XMLSchema#date> .",
        ),
    ] {
        let said = read(extension, "", text).said;
        let options = offered(said.first().unwrap_or_else(|| panic!("nothing is said of {text}")));
        assert!(!options.is_empty(), "{said:?}");
        for settings in options {
            let found = read(extension, &settings, text);
            assert!(
                !found.events.is_empty() && found.said.is_empty(),
                "{settings} on {text}: {:?}",
                found.said
            );
        }
    }
}
