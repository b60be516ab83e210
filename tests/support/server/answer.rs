//! What a server answers, and the parts of it that tests compare.

use bdpl::{Event, EventFormat};
use reqwest::header::HeaderMap;
use serde_json::Value;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    /// Checks that it is a problem with this status and code, whose detail has these words.
    #[track_caller]
    pub fn refuses(self, status: u16, code: &str, words: &str) -> Value {
        let problem = self.json();
        assert_eq!((self.status, problem["code"].as_str()), (status, Some(code)), "{}", self.text);
        assert_eq!(self.header("content-type"), "application/problem+json");
        assert!(problem["detail"].as_str().unwrap().contains(words), "{}", self.text);
        problem
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("{} {}", self.status, self.text))
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn events(&self) -> Vec<Event> {
        parse(&self.text)
    }

    pub fn rows(&self) -> Vec<String> {
        let row = |line: &str| {
            line.split(',').map(|cell| cell.rsplit('/').next().unwrap()).collect::<Vec<_>>().join(" ")
        };
        self.text.lines().skip(1).map(row).collect()
    }
}

pub fn parse(nquads: &str) -> Vec<Event> {
    bdpl::parse_events(EventFormat::NQuads, "none", nquads).unwrap()
}

/// The last part of each id.
pub fn names(events: &[Event]) -> Vec<&str> {
    events.iter().map(|event| event.id().text().rsplit('/').next().unwrap()).collect()
}

/// The last part of each value of the properties that end in this name, event by event.
pub fn values(events: &[Event], property: &str) -> Vec<String> {
    let of_event = |event: &Event| {
        let triples = event
            .triples()
            .iter()
            .filter(|triple| triple.predicate.text().ends_with(&format!("/{property}")));
        triples
            .map(|triple| triple.object.text().rsplit('/').next().unwrap().trim_end_matches("#event"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    events.iter().map(of_event).collect()
}
