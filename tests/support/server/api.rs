//! Requests to a server, with a user's token.

use std::io::{BufRead, BufReader};

use bdpl::Event;
use reqwest::Method;
use reqwest::blocking::{Body, Client, RequestBuilder};
use serde_json::Value;

use super::{Answer, eventually};
use crate::support::{timeline, with_prefixes};

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    pub http: Client,
    /// Of those other nodes. Requests go to each in turn.
    pub others: Vec<String>,
}

pub fn escape(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// The stream of a timeline's events, for a path.
pub const X_S: &str = "http%3A%2F%2Fexample.org%2Fs";

pub fn send(request: RequestBuilder) -> Answer {
    try_send(request).unwrap()
}

pub fn try_send(request: RequestBuilder) -> reqwest::Result<Answer> {
    let response = request.send()?;
    Ok(Answer {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        text: response.text()?,
    })
}

impl Api {
    pub(super) fn any_url(&self) -> &str {
        thread_local!(static TURN: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
        self.others.get(TURN.replace(TURN.get() + 1) % (self.others.len() + 1)).unwrap_or(&self.url)
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.http
            .request(Method::from_bytes(method.as_bytes()).unwrap(), format!("{}{path}", self.any_url()))
            .bearer_auth(&self.token)
    }

    pub fn get(&self, path: &str) -> Answer {
        send(self.request("GET", path))
    }

    pub fn delete(&self, path: &str) -> Answer {
        send(self.request("DELETE", path))
    }

    pub fn put(&self, path: &str, body: impl ToString) -> Answer {
        send(self.request("PUT", path).body(body.to_string()))
    }

    pub fn post(&self, path: &str, media_type: &str, body: impl Into<Body>) -> Answer {
        send(self.request("POST", path).header("content-type", media_type).body(body))
    }

    /// Gives the last position.
    #[track_caller]
    pub fn publish(&self, lines: &str) -> u64 {
        self.post("/events", "application/trig", timeline(lines)).expect(200).json()["position"]
            .as_u64()
            .unwrap()
    }

    /// `id` may have parameters after it.
    pub fn register(&self, id: &str, text: &str) -> Answer {
        self.put(&format!("/queries/{id}"), with_prefixes(text))
    }

    /// The list of queries, once all have dealt with the whole log.
    pub fn caught_up(&self) -> Value {
        eventually("the queries to catch up", || {
            let is_behind = |query: &Value| {
                ["catching-up", "behind", "stalled"].contains(&query["state"].as_str().unwrap())
            };
            let is_level = |queries: &Value| !queries.as_array().unwrap().iter().any(is_behind);
            let is_settled = is_level(&self.get("/queries").json()) && self.metric("query_lag") == 0;
            is_settled.then(|| self.get("/queries").json())
        })
    }

    /// Also waits until no query is being repaired, or held back by a stream that is not live.
    pub fn settled(&self) -> Value {
        let is_held = |query: &Value| {
            let query = self.get(&format!("/queries/{}", escape(query["id"].as_str().unwrap()))).json();
            let waits = !query["held_by"].is_null() || query["buffered"].as_u64() > Some(0);
            query["lag"].as_u64() > Some(0) || (waits && query["live"] != true)
        };
        let mut was_free = false;
        eventually("the queries to stop waiting", || {
            let queries = self.caught_up();
            let is_free = !queries.as_array().unwrap().iter().take(64).any(is_held);
            // What a query has just let go may not have reached the queries that were asked before it.
            (std::mem::replace(&mut was_free, is_free) && is_free).then_some(queries)
        })
    }

    /// The results of a stream that have not been retracted.
    pub fn standing(&self, stream: &str) -> Vec<Event> {
        standing(&self.events(stream))
    }

    pub fn metric(&self, name: &str) -> u64 {
        let text = self.get("/metrics").expect(200).text;
        text.lines().find_map(|line| line.strip_prefix(&format!("bdpl_{name} "))).unwrap().parse().unwrap()
    }

    /// All of a stream, page by page.
    pub fn events(&self, stream: &str) -> Vec<Event> {
        let (mut events, mut next) = (Vec::new(), Some(format!("/streams/{stream}/events?limit=5000")));
        while let Some(page) = next.map(|path| self.get(&path).expect(200)) {
            events.extend(page.events());
            next = page
                .headers
                .get("link")
                .map(|link| link.to_str().unwrap()[1..].split('>').next().unwrap().to_owned());
        }
        events
    }

    /// The rows of a SELECT as CSV, without the header and with IRIs cut to their last part.
    #[track_caller]
    pub fn select(&self, parameters: &str, text: &str) -> Vec<String> {
        let answer = self.post(
            &format!("/sparql?format=csv&{parameters}"),
            "application/sparql-query",
            with_prefixes(text),
        );
        answer.expect(200).rows()
    }

    pub fn update(&self, text: &str) -> Answer {
        self.post("/sparql", "application/sparql-update", with_prefixes(text))
    }

    pub fn follow(&self, path: &str, last_id: Option<u64>) -> reqwest::Result<Sse> {
        let mut request = self.request("GET", path).header("accept", "text/event-stream");
        if let Some(id) = last_id {
            request = request.header("last-event-id", id);
        }
        Ok(Sse(BufReader::new(request.send()?.error_for_status()?)))
    }
}

/// Server-Sent Events, each as its id and its data. It ends with the connection.
pub struct Sse(BufReader<reqwest::blocking::Response>);

impl Iterator for Sse {
    type Item = (u64, String);

    fn next(&mut self) -> Option<Self::Item> {
        let (mut id, mut data) = (0, String::new());
        loop {
            let mut line = String::new();
            self.0.read_line(&mut line).ok().filter(|_| line.ends_with('\n'))?;
            match line.split_once(": ") {
                Some(("id", value)) => id = value.trim().parse().unwrap(),
                Some(("data", value)) => data += value,
                None if !data.is_empty() => return Some((id, data)),
                _ => {}
            }
        }
    }
}

/// Applies the retractions, each of which must come after its result.
pub fn standing(events: &[Event]) -> Vec<Event> {
    let mut standing: Vec<Event> = Vec::new();
    for event in events {
        match event.retracts() {
            Some(id) => {
                let at = standing.iter().rposition(|result| result.id() == id);
                standing.remove(at.unwrap_or_else(|| panic!("{id} is retracted, and does not stand")));
            }
            None => standing.push(event.clone()),
        }
    }
    standing
}

/// Gives a sorted text for each result, without revisions and `:late`, which are all that arrival may change.
pub fn essence(results: &[Event]) -> Vec<String> {
    let revision = regex::Regex::new("([0-9a-f]{32})-r[0-9]+").unwrap();
    let text = |event: &Event| {
        let triples = event.triples().iter().filter(|triple| triple.predicate != *bdpl_event::vocab::LATE);
        let mut lines = Vec::from_iter(triples.map(|triple| {
            let line = triple.terms().map(ToString::to_string).join(" ");
            revision.replace_all(&line, "$1").into_owned()
        }));
        lines.sort();
        lines.join("\n")
    };
    let mut texts = Vec::from_iter(results.iter().map(text));
    texts.sort();
    texts
}
