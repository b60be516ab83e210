use std::sync::LazyLock;

use bdpl_event::{Edge, EventFormat, JsonFrames};
use json_event_parser::{JsonEvent, SliceJsonParser};
use regex::bytes::Regex;

/// Any syntax that events come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputFormat {
    Rdf(EventFormat),
    Table(TableFormat),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableFormat {
    Csv,
    Tsv,
    /// An object, an array of objects, or one object after another. It may turn out to be JSON-LD.
    Json,
    /// Like `Json`, but a line's end ends an object that began on that line.
    JsonLines,
}

impl TableFormat {
    /// Looks a format up by a file extension or a short name.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "json" => Self::Json,
            "jsonl" | "ndjson" => Self::JsonLines,
            _ => return None,
        })
    }

    /// `media_type` is in lower case, and has no parameters.
    pub fn from_media_type(media_type: &str) -> Option<Self> {
        Some(match media_type {
            "text/csv" | "application/csv" => Self::Csv,
            "text/tab-separated-values" | "text/tsv" => Self::Tsv,
            "application/json" | "text/json" => Self::Json,
            "application/jsonl"
            | "application/x-ndjson"
            | "application/ndjson"
            | "application/jsonlines"
            | "application/x-jsonlines" => Self::JsonLines,
            _ if media_type.ends_with("+json") && media_type != "application/ld+json" => Self::Json,
            _ => return None,
        })
    }

    pub(crate) fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::JsonLines)
    }
}

impl InputFormat {
    /// Looks a format up by a file extension or a short name.
    pub fn named(name: &str) -> Option<Self> {
        TableFormat::named(name)
            .map(Self::Table)
            .or_else(|| EventFormat::from_extension(&name.replace('-', "")).map(Self::Rdf))
    }

    pub fn from_media_type(media_type: &str) -> Option<Self> {
        TableFormat::from_media_type(media_type)
            .map(Self::Table)
            .or_else(|| EventFormat::from_media_type(media_type).map(Self::Rdf))
    }

    /// Tells the format from what is known of it and the first bytes. `None` asks for more of those, and never comes once they are `enough`.
    pub fn settle(known: Option<Self>, start: &[u8], is_enough: bool) -> Option<Self> {
        let json = match known {
            Some(Self::Table(format)) if format.is_json() => format,
            Some(format) => return Some(format),
            None if is_csv(start, is_enough)? => return Some(Self::Table(TableFormat::Csv)),
            None => match EventFormat::sniff(start, is_enough).or(is_enough.then_some(EventFormat::TriG))? {
                EventFormat::JsonLd => TableFormat::Json,
                format => return Some(Self::Rdf(format)),
            },
        };
        // Each message of a source comes by here, and most need not be parsed for this.
        static MARK_OF_LINKS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[@\\]|://|urn:").expect("it is a regular expression"));
        if is_enough && !MARK_OF_LINKS.is_match(start) {
            return Some(Self::Table(json));
        }
        let mut frames = JsonFrames::default();
        let end = start
            .iter()
            .position(|byte| matches!(frames.read(*byte), Some(Edge::ObjectEnd { .. } | Edge::Fault(_))));
        let first = &start[..end.or(is_enough.then_some(start.len()))?];
        Some(if is_linked(first) { Self::Rdf(EventFormat::JsonLd) } else { Self::Table(json) })
    }
}

/// RDF begins in few ways, since a prefix must be declared before it is used.
fn is_csv(start: &[u8], is_enough: bool) -> Option<bool> {
    static OTHER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([<\[{(]|_:|@(prefix|base|version)|(?i)prefix\s+\S*:|base\s*<|graph\s+\S+\s*\{|[\w-]*:\S+\s+[{a-zA-Z<:])")
            .expect("it is a regular expression")
    });
    let comments = start
        .split_inclusive(|byte| *byte == b'\n')
        .take_while(|line| matches!(line.trim_ascii_start(), [] | [b'#', ..]));
    let start = start[comments.map(<[u8]>::len).sum()..].trim_ascii_start();
    if OTHER.is_match(start) {
        return Some(false);
    }
    let has_separator = start.iter().any(|byte| b",;\t|".contains(byte));
    let has_line = memchr::memchr2(b'\n', b'\r', start).is_some();
    // One column, or columns with spaces between them.
    let has_lines =
        || start.trim_ascii_end().contains(&b'\n') && !start.iter().any(|byte| b"<{".contains(byte));
    (is_enough || (has_separator && has_line)).then(|| has_separator || has_lines())
}

/// Whether the first object is JSON-LD: it has a context, or no key that JSON-LD would drop for want of one.
fn is_linked(start: &[u8]) -> bool {
    let mut parser = SliceJsonParser::new(start);
    let mut depth = 0;
    let mut keys = Vec::new();
    while let Some(event) = parser.parse_next().ok().filter(|event| *event != JsonEvent::Eof) {
        match event {
            JsonEvent::StartObject => depth += 1,
            JsonEvent::EndObject => depth -= 1,
            JsonEvent::ObjectKey(key) if depth == 1 => keys.push(key.into_owned()),
            _ => {}
        }
    }
    let is_keyword = |key: &String| ["@id", "@type"].contains(&key.as_str());
    // `log:time` would do as an IRI, but is more likely a key with a colon.
    let is_surely_linked = |key: &String| is_keyword(key) || key.contains("://") || key.starts_with("urn:");
    keys.iter().any(|key| key == "@context" || key == "@graph")
        || (keys.iter().any(is_surely_linked)
            && keys.iter().all(|key| is_keyword(key) || oxrdf::NamedNodeRef::new(key).is_ok()))
}
