//! Users and their rules, by way of the API.

use serde_json::{Value, json};

use super::server::{Answer, Api, send};
use super::with_prefixes;

impl Api {
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub fn send_json(&self, method: &str, path: &str, body: Value) -> Answer {
        send(self.request(method, path).header("content-type", "application/json").body(body.to_string()))
    }

    #[track_caller]
    pub fn add_user(&self, name: &str) -> Self {
        self.add_user_with(json!({ "name": name }))
    }

    #[track_caller]
    pub fn add_user_with(&self, fields: Value) -> Self {
        self.with_token(
            self.send_json("POST", "/users", fields).expect(201).json()["token"].as_str().unwrap(),
        )
    }

    /// `rule` is an agent, a stream or a graph's IRI, and modes, with spaces between.
    #[track_caller]
    pub fn grant(&self, rule: &str) {
        let answer = self.send_json("POST", "/permissions", rule_of(rule));
        assert!(answer.status < 300, "{}", answer.text);
    }

    #[track_caller]
    pub fn revoke(&self, rule: &str) {
        self.send_json("DELETE", "/permissions", rule_of(rule)).expect(204);
    }

    /// Of the graph `x:NAME`.
    pub fn put_graph(&self, name: &str, turtle: &str) -> Answer {
        self.put(&format!("/graphs?graph=http://example.org/{name}"), with_prefixes(turtle))
    }
}

pub fn rule_of(text: &str) -> Value {
    let words: Vec<&str> = text.split(' ').collect();
    json!({ "agent": words[0], "stream": words[1].replace("x:", "http://example.org/"), "modes": words[2..] })
}
