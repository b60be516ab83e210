//! Templates over flat events, for webhooks and mail. An event's text is only ever a value in them.

use std::collections::BTreeSet;

use bdpl_bus::{BusError, Settings, flat_event};
use bdpl_event::vocab;
use bdpl_storage::Stored;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};
use serde_json::{Map, Value};

use crate::{Batch, ConnectorError};

/// What the text of a retraction begins with, unless its templates tell retractions apart by themselves.
pub(crate) const RETRACTED: &str = "Retracted: ";

/// One unit of fuel is an instruction, or 64 bytes. All templates of one message share this much.
const FUEL: u64 = 250_000;
const MOST_TEMPLATES: usize = 200;
/// The names that templates have beside an event's columns.
const OWN_NAMES: [&str; 4] = ["default_text", "event", "events", "retracted"];

/// The receiver's own markup, which values are escaped for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Markup {
    None,
    Slack,
}

pub(crate) struct Templates {
    /// Each template has its own text as its name.
    environment: Environment<'static>,
    names: BTreeSet<String>,
    tells_of_retractions: bool,
}

/// The templates of one message, with its events.
pub(crate) struct Rendering<'a> {
    templates: &'a Templates,
    context: minijinja::Value,
    fuel: u64,
    /// Whether the message is of retractions, and the templates do not say so.
    pub needs_mark: bool,
}

/// The columns that a subscription's templates use.
pub fn names_in_templates(settings: &Settings) -> Vec<String> {
    let subject = settings.subject.clone().map(Value::from);
    let templates =
        Templates::new(Markup::None, settings.body.iter().chain(&subject).map(|value| ("", value)));
    let names = templates.map(|templates| templates.names).unwrap_or_default();
    names.into_iter().filter(|name| !OWN_NAMES.contains(&name.as_str())).collect()
}

impl Templates {
    /// Compiles each string in these values. Each value comes with the name of its setting.
    pub fn new<'a>(
        markup: Markup,
        settings: impl IntoIterator<Item = (&'a str, &'a Value)>,
    ) -> Result<Self, BusError> {
        let mut templates =
            Self { environment: environment(markup), names: BTreeSet::new(), tells_of_retractions: false };
        let mut open = Vec::from_iter(settings.into_iter().map(|(name, value)| (name.to_owned(), value)));
        while let Some((path, value)) = open.pop() {
            match value {
                Value::String(text) if is_template(text) => templates.add(&path, text)?,
                Value::Array(items) => {
                    open.extend(items.iter().enumerate().map(|(at, item)| (format!("{path}[{at}]"), item)))
                }
                Value::Object(members) => {
                    open.extend(members.iter().map(|(key, member)| (format!("{path}.{key}"), member)))
                }
                _ => {}
            }
        }
        Ok(templates)
    }

    fn add(&mut self, path: &str, text: &str) -> Result<(), BusError> {
        if self.environment.templates().count() >= MOST_TEMPLATES {
            return Err(BusError::WrongSettings(format!("expected at most {MOST_TEMPLATES} templates")));
        }
        let wrong = |error| {
            BusError::WrongSettings(format!("the template `{path}` will not do: {}", describe(&error)))
        };
        self.environment.add_template_owned(text.to_owned(), text.to_owned()).map_err(wrong)?;
        let template = self.environment.get_template(text).map_err(wrong)?;
        // The library looks a filter or a function up only when it is used.
        if let Err(error) = template.render(Serde(serde_json::json!({ "events": [{}] })))
            && matches!(
                error.kind(),
                ErrorKind::UnknownFilter
                    | ErrorKind::UnknownTest
                    | ErrorKind::UnknownFunction
                    | ErrorKind::UnknownMethod
            )
        {
            return Err(wrong(error));
        }
        let mut names = template.undeclared_variables(false);
        names.retain(|name| self.environment.globals().all(|(global, _)| global != name));
        // In a loop over the events, these are attributes, which no list of variables has.
        let tells = |word: &str| names.contains(word) || text.contains(&format!(".{word}"));
        self.tells_of_retractions |= tells("retracted") || tells("default_text");
        self.names.extend(names);
        Ok(())
    }

    /// Whether one message can show several events.
    pub fn takes_batches(&self) -> bool {
        self.names.contains("events")
    }

    pub fn tells_of_retractions(&self) -> bool {
        self.tells_of_retractions
    }

    /// The first of these events that one rendering can show. Retractions that must be marked are kept apart from other events.
    pub fn next_group<'a>(&self, events: &'a [Stored]) -> &'a [Stored] {
        let belong_together = |a: &Stored, b: &Stored| {
            self.takes_batches()
                && (self.tells_of_retractions || a.logged.is_retraction == b.logged.is_retraction)
        };
        events.chunk_by(belong_together).next().unwrap_or_default()
    }

    /// `events` are some of the batch's.
    pub fn begin(&self, batch: &Batch, events: &[Stored]) -> Rendering<'_> {
        let shown = if self.takes_batches() { events } else { &events[..events.len().min(1)] };
        let all = Vec::from_iter(shown.iter().map(|stored| fields_of(batch, stored)));
        let mut context = all.first().cloned().unwrap_or_default();
        context.insert("event".to_owned(), context.clone().into());
        context.insert("events".to_owned(), all.into());
        let is_retraction = events.first().is_some_and(|stored| stored.logged.is_retraction);
        let needs_mark = is_retraction && !self.tells_of_retractions;
        Rendering { templates: self, context: Serde(context).into(), fuel: FUEL, needs_mark }
    }
}

impl Rendering<'_> {
    /// Renders one of the strings that the templates were made of. If that fails, it will always fail for these events.
    pub fn render(&mut self, text: &str) -> Result<String, ConnectorError> {
        if !is_template(text) {
            return Ok(text.to_owned());
        }
        let undeliverable = |reason| ConnectorError::Undeliverable { reason, details: Value::Null };
        let template = self.templates.environment.get_template(text);
        let rendered = template.and_then(|template| template.render_captured(&self.context));
        let rendered =
            rendered.map_err(|error| undeliverable(format!("a template fails: {}", describe(&error))))?;
        let (used, _) = rendered.state().fuel_levels().unwrap_or_default();
        self.fuel = self
            .fuel
            .checked_sub(used)
            .ok_or_else(|| undeliverable("the templates do too much work".to_owned()))?;
        Ok(rendered.into_output())
    }
}

fn is_template(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|start| text.contains(start))
}

/// The library's own text ends with the template's name, which is all of its text here.
fn describe(error: &minijinja::Error) -> String {
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    let line = error.line().map(|line| format!(" (line {line})")).unwrap_or_default();
    format!("{}{detail}{line}", error.kind())
}

/// A retraction has the columns of what it withdraws, as far as that is kept.
fn fields_of(batch: &Batch, stored: &Stored) -> Map<String, Value> {
    let mut fields = flat_event(&batch.retracted.get(&stored.position).unwrap_or(stored).logged.event);
    if let Some(id) = fields.get("retracts").filter(|_| stored.logged.is_retraction).cloned() {
        fields.insert("id".to_owned(), id);
    }
    let is_told = |(name, value): &(&String, &Value)| match name.as_str() {
        "endTime" | "startTime" | "stream" | "members" | "eventPattern" => false,
        "id" | "eventId" | "source" => {
            !value.as_str().is_some_and(|text| text.contains(".event-processing.org/"))
        }
        _ => true,
    };
    let tell = |(name, value): (&String, &Value)| match value {
        Value::String(text) => format!("{name}: {text}"),
        other => format!("{name}: {other}"),
    };
    let columns = Vec::from_iter(fields.iter().filter(is_told).map(tell)).join(", ");
    let event = &stored.logged.event;
    let mark = if stored.logged.is_retraction { RETRACTED } else { "" };
    let text = format!("{mark}{} at {}: {columns}", vocab::name_of_stream(event.stream()), event.time());
    fields.insert("default_text".to_owned(), text.trim_end_matches([':', ' ']).into());
    fields.insert("retracted".to_owned(), stored.logged.is_retraction.into());
    fields
}

fn environment(markup: Markup) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_fuel(Some(FUEL));
    // Events of one stream need not have the same columns.
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_formatter(move |out, _, value| {
        let text = text_of(value);
        let text = if markup == Markup::Slack && !value.is_safe() { escape_for_slack(&text) } else { text };
        Ok(out.write_str(&text)?)
    });
    let safe = minijinja::Value::from_safe_string;
    environment.add_filter("slack", move |value: &minijinja::Value| safe(escape_for_slack(&text_of(value))));
    environment.add_filter("markdown", |value: &minijinja::Value| escape_for_markdown(&text_of(value)));
    environment
}

/// The library writes values as Python does.
fn text_of(value: &minijinja::Value) -> String {
    match value.kind() {
        // A missing column may have the name of one of the library's functions.
        ValueKind::None | ValueKind::Undefined | ValueKind::Plain => String::new(),
        ValueKind::Seq | ValueKind::Map => serde_json::to_string(value).unwrap_or_default(),
        ValueKind::Bool => value.is_true().to_string(),
        _ => value.to_string(),
    }
}

/// Links and mentions such as `<!channel>` are made of these, and Slack takes no other entity.
fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// CommonMark takes any ASCII punctuation after a backslash as itself.
fn escape_for_markdown(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_ascii_punctuation() {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}
