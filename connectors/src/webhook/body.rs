//! A webhook's `body`: JSON whose strings are templates. Each is rendered by itself, so no event can change the body's structure.

use bdpl_bus::BusError;
use bdpl_storage::Stored;
use reqwest::Url;
use serde_json::Value;

use crate::templates::{Markup, RETRACTED, Rendering, Templates};
use crate::{Batch, ConnectorError};

/// The keys under which receivers take what a person will read.
const KEYS_OF_PROSE: [&str; 7] = ["text", "content", "message", "summary", "title", "subject", "description"];

pub(super) struct Body {
    shape: Value,
    pub templates: Templates,
}

impl Body {
    pub fn new(shape: &Value, url: &str) -> Result<Self, BusError> {
        let is_slack = |url: Url| matches!(url.host_str(), Some("hooks.slack.com" | "hooks.slack-gov.com"));
        let markup = if Url::parse(url).is_ok_and(is_slack) { Markup::Slack } else { Markup::None };
        let body = Self { shape: shape.clone(), templates: Templates::new(markup, [("body", shape)])? };
        if shape.is_array() && !body.templates.tells_of_retractions() {
            let cause = "a retraction would look like its result in this body: use `retracted` in it, or make it an object";
            return Err(BusError::WrongSettings(cause.to_owned()));
        }
        Ok(body)
    }

    /// `events` are a [group](Templates::next_group).
    pub fn render(&self, batch: &Batch, events: &[Stored]) -> Result<Vec<u8>, ConnectorError> {
        let mut rendering = self.templates.begin(batch, events);
        let mut body = self.shape.clone();
        let mut has_prose = false;
        fill(&mut body, true, &mut rendering, &mut has_prose)?;
        if let Value::Object(members) = &mut body
            && rendering.needs_mark
            && !has_prose
        {
            members.insert("retracted".to_owned(), true.into());
        }
        Ok(body.to_string().into_bytes())
    }
}

/// Renders each string in place. Prose gets the mark of a retraction if it needs one.
fn fill(
    value: &mut Value,
    is_prose: bool,
    rendering: &mut Rendering<'_>,
    has_prose: &mut bool,
) -> Result<(), ConnectorError> {
    match value {
        Value::String(text) => {
            *text = rendering.render(text)?;
            if is_prose && rendering.needs_mark {
                text.insert_str(0, RETRACTED);
                *has_prose = true;
            }
        }
        Value::Array(items) => {
            for item in items {
                fill(item, false, rendering, has_prose)?;
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                fill(member, KEYS_OF_PROSE.contains(&key.as_str()), rendering, has_prose)?;
            }
        }
        _ => {}
    }
    Ok(())
}
