//! Connectors and flat events, as a client sees them.

use serde_json::Value;

use super::server::{Answer, Api, eventually, send};

impl Api {
    pub fn put_connector(&self, id: &str, toml: &str) -> Answer {
        let request = self.request("PUT", &format!("/connectors/{id}"));
        send(request.header("content-type", "application/toml").body(toml.to_owned()))
    }

    /// A POST with no body.
    pub fn ask(&self, path: &str) -> Answer {
        send(self.request("POST", path))
    }

    /// Gives the connector once it is in this state.
    #[track_caller]
    pub fn connector_in(&self, id: &str, state: &str) -> Value {
        eventually(&format!("{id} to be {state}"), || {
            Some(self.get(&format!("/connectors/{id}")).json()).filter(|shown| shown["state"] == state)
        })
    }

    /// Gives the connector once its last error has these words.
    #[track_caller]
    pub fn connector_saying(&self, id: &str, words: &str) -> Value {
        eventually(&format!("{id} to say {words}"), || {
            let shown = self.get(&format!("/connectors/{id}")).json();
            shown["last_error"].as_str()?.contains(words).then_some(shown)
        })
    }

    pub fn count(&self, stream: &str) -> u64 {
        self.get(&format!("/streams/{stream}")).json()["events"].as_u64().unwrap_or(0)
    }

    /// A stream's events as flat objects, once it has `least`.
    #[track_caller]
    pub fn rows(&self, stream: &str, least: u64) -> Vec<Value> {
        eventually(&format!("{least} events in {stream}"), || (self.count(stream) >= least).then_some(()));
        let (mut rows, mut after) = (Vec::new(), "0".to_owned());
        loop {
            let page = self
                .get(&format!("/streams/{stream}/events?format=jsonl&limit=5000&after={after}"))
                .expect(200);
            rows.extend(page.text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
            if !page.headers.contains_key("link") {
                return rows;
            }
            page.header("bdpl-position").clone_into(&mut after);
        }
    }

    #[track_caller]
    pub fn publish_rows(&self, stream: &str, rows: impl IntoIterator<Item = Value>) {
        let lines = String::from_iter(rows.into_iter().map(|row| format!("{row}\n")));
        self.post(&format!("/streams/{stream}/events"), "application/x-ndjson", lines).expect(200);
    }

    /// Gives the subscription once this field has this value.
    #[track_caller]
    pub fn subscription_with(&self, id: &str, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        eventually(&format!("{id} to have {field} = {value}"), || {
            Some(self.get(&format!("/subscriptions/{id}")).json()).filter(|shown| shown[field] == value)
        })
    }
}

/// The values of one column.
pub fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}
