//! A route: its handler, and all that it takes and gives. The router and the OpenAPI description both go by this.

use futures_util::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::request::Request;
use super::response::Reply;
use crate::error::Code;

pub(super) struct Route {
    pub method: &'static str,
    /// A segment in braces stands for any one segment.
    pub path: &'static str,
    pub handle: Box<dyn Fn(Request) -> BoxFuture<'static, Reply> + Send + Sync>,
    /// Generated clients name their methods by this name, so it never changes.
    pub name: String,
    pub summary: &'static str,
    pub parameters: Vec<Parameter>,
    pub body: Vec<Content>,
    pub needs_body: bool,
    pub outcomes: Vec<Outcome>,
    /// The error codes of this route, beside those that any route may give.
    pub problems: Vec<Code>,
    pub needs_token: bool,
    /// Whether the route passes over parameters that it does not know, which the clients of some protocols add by habit.
    pub is_lenient: bool,
    /// Whether a cluster's node answers the route even when it cannot know that it is up to date.
    pub is_for_outages: bool,
}

#[derive(Clone)]
pub(super) struct Parameter {
    pub name: &'static str,
    pub about: &'static str,
    pub schema: Value,
    pub is_header: bool,
    pub is_required: bool,
}

pub(super) type Shape = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone, Copy)]
pub(super) struct Content {
    pub media_type: &'static str,
    pub shape: Shape,
    pub example: Option<&'static str>,
}

pub(super) struct Outcome {
    pub status: u16,
    pub about: &'static str,
    pub content: Vec<Content>,
    pub headers: Vec<Parameter>,
}

impl Route {
    /// `line` is the method and the path.
    pub fn new<F>(line: &'static str, handler: fn(Request) -> F, name: &str, summary: &'static str) -> Self
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let (method, path) = line.split_once(' ').expect("a route has a method and a path");
        Self {
            method,
            path,
            handle: Box::new(move |request| Box::pin(handler(request))),
            name: name.to_owned(),
            summary,
            parameters: Vec::new(),
            body: Vec::new(),
            needs_body: false,
            outcomes: Vec::new(),
            problems: Vec::new(),
            needs_token: true,
            is_lenient: false,
            is_for_outages: false,
        }
    }

    pub fn takes(mut self, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        self.parameters.extend(parameters);
        self
    }

    pub fn reads(self, body: impl IntoIterator<Item = Content>) -> Self {
        Self { needs_body: true, ..self.may_read(body) }
    }

    pub fn may_read(mut self, body: impl IntoIterator<Item = Content>) -> Self {
        self.body.extend(body);
        self
    }

    pub fn gives(
        mut self,
        status: u16,
        about: &'static str,
        content: impl IntoIterator<Item = Content>,
    ) -> Self {
        self.outcomes.push(Outcome {
            status,
            about,
            content: content.into_iter().collect(),
            headers: Vec::new(),
        });
        self
    }

    /// Adds headers to the outcome that was named last.
    pub fn with_headers(mut self, headers: impl IntoIterator<Item = Parameter>) -> Self {
        self.outcomes.last_mut().expect("an outcome comes before its headers").headers.extend(headers);
        self
    }

    pub fn fails(mut self, problems: impl IntoIterator<Item = Code>) -> Self {
        self.problems.extend(problems);
        self
    }

    pub fn open(self) -> Self {
        Self { needs_token: false, ..self }
    }

    pub fn for_outages(self) -> Self {
        Self { is_for_outages: true, ..self }
    }

    pub fn lenient(self) -> Self {
        Self { is_lenient: true, ..self }
    }

    pub fn query_names(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.parameters.iter().filter(|parameter| !parameter.is_header).map(|parameter| parameter.name)
    }
}

impl Parameter {
    fn new(name: &'static str, about: &'static str, schema: Value) -> Self {
        Self { name, about, schema, is_header: false, is_required: false }
    }

    pub fn text(name: &'static str, about: &'static str) -> Self {
        Self::new(name, about, json!({ "type": "string" }))
    }

    /// A parameter that may be given several times.
    pub fn texts(name: &'static str, about: &'static str) -> Self {
        Self::new(name, about, json!({ "type": "array", "items": { "type": "string" } }))
    }

    pub fn choice(name: &'static str, about: &'static str, words: &[&str]) -> Self {
        Self::new(name, about, json!({ "type": "string", "enum": words }))
    }

    pub fn whole(name: &'static str, about: &'static str, least: u64) -> Self {
        Self::new(name, about, json!({ "type": "integer", "minimum": least }))
    }

    pub fn time(name: &'static str, about: &'static str) -> Self {
        Self::new(name, about, json!({ "type": "string", "examples": ["2024-05-01T12:00:00Z"] }))
    }

    pub fn timeout() -> Self {
        Self::new("timeout", "Seconds after which to give up.", json!({ "type": "number", "minimum": 0 }))
    }

    pub fn format(about: &'static str) -> Self {
        Self::text("format", about)
    }

    pub fn at_most(mut self, most: u64) -> Self {
        let key = if self.schema["type"] == "array" { "maxItems" } else { "maximum" };
        self.schema[key] = most.into();
        self
    }

    pub fn header(self) -> Self {
        Self { is_header: true, ..self }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }
}

impl Content {
    pub const fn json<T: JsonSchema>() -> Self {
        Self::shaped("application/json", SchemaGenerator::subschema_for::<T>)
    }

    pub const fn shaped(media_type: &'static str, shape: Shape) -> Self {
        Self { media_type, shape, example: None }
    }

    pub const fn text(media_type: &'static str) -> Self {
        Self::shaped(media_type, |_| json_schema!({ "type": "string" }))
    }

    /// JSON whose shape another standard gives.
    pub const fn document(media_type: &'static str) -> Self {
        Self::shaped(media_type, |_| json_schema!({ "type": ["object", "array"] }))
    }

    pub const fn like(self, example: &'static str) -> Self {
        Self { example: Some(example), ..self }
    }

    pub const BYTES: Self =
        Self::shaped("application/octet-stream", |_| json_schema!({ "type": "string", "format": "binary" }));

    pub const EVENTS: [Self; 6] = [
        Self::text("application/n-quads"),
        Self::text("application/trig"),
        Self::document("application/ld+json"),
        Self::document("application/json"),
        Self::text("application/x-ndjson"),
        Self::text("text/csv"),
    ];

    pub const ROWS: [Self; 5] = [
        Self::document("application/sparql-results+json"),
        Self::text("application/sparql-results+xml"),
        Self::text("text/csv"),
        Self::text("text/tab-separated-values"),
        Self::text("application/x-ndjson"),
    ];

    pub const GRAPH: [Self; 7] = [
        Self::text("text/turtle"),
        Self::text("application/n-triples"),
        Self::document("application/ld+json"),
        Self::text("application/rdf+xml"),
        Self::text("application/trig"),
        Self::text("application/n-quads"),
        Self::text("text/n3"),
    ];

    pub const TABLES: [Self; 5] = [
        Self::text("text/csv").like("time,sensor,value\n2024-05-01T12:00:00Z,s1,21.5\n"),
        Self::text("text/tab-separated-values"),
        Self::document("application/json"),
        Self::text("application/x-ndjson"),
        Self::BYTES,
    ];
}

/// The fields of `T` and `more`, of which just `required` must be there.
pub(super) fn fields_of<T: JsonSchema>(
    generator: &mut SchemaGenerator,
    more: Value,
    required: &[&str],
) -> Schema {
    let mut schema = T::json_schema(generator);
    if let (Some(Value::Object(fields)), Value::Object(more)) = (schema.get_mut("properties"), more) {
        fields.extend(more);
    }
    schema.insert("required".to_owned(), json!(required));
    schema
}
