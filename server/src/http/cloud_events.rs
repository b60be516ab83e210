//! A CloudEvent in binary mode has its attributes in headers. It is read as the same event in structured mode would be.

use percent_encoding::percent_decode;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use warp::http::{HeaderMap, header};

pub(super) struct Attributes(Map<String, Value>);

impl Attributes {
    /// `None` unless the headers are those of a CloudEvent.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        headers.get("ce-specversion")?;
        let mut attributes = Map::new();
        for (name, value) in headers {
            let name = if name == header::CONTENT_TYPE {
                Some("datacontenttype")
            } else {
                name.as_str().strip_prefix("ce-")
            };
            attributes.extend(
                name.map(|name| {
                    (name.to_owned(), percent_decode(value.as_bytes()).decode_utf8_lossy().into())
                }),
            );
        }
        Some(Self(attributes))
    }

    /// What tells this event from all others.
    pub fn key(&self) -> Option<String> {
        Some(format!("{}\n{}", self.0.get("source")?, self.0.get("id")?))
    }

    /// The event as JSON. A body that is no JSON is its `data` as text, or else in Base64.
    pub fn with_data(mut self, body: &[u8]) -> Vec<u8> {
        use base64::Engine as _;
        let is_json = serde_json::from_slice::<IgnoredAny>(body).is_ok();
        match str::from_utf8(body) {
            _ if is_json || body.is_empty() => None,
            Ok(text) => self.0.insert("data".to_owned(), text.into()),
            Err(_) => self.0.insert(
                "data_base64".to_owned(),
                base64::engine::general_purpose::STANDARD.encode(body).into(),
            ),
        };
        let mut text = Value::from(self.0).to_string().into_bytes();
        // The body goes in as it is, so that its numbers keep their spelling.
        if is_json {
            text.pop();
            text.extend([b",\"data\":", body, b"}"].concat());
        }
        text
    }
}
