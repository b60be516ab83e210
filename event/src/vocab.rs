//! The IRIs that events are described with.

use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Term;

/// The namespace of `:stream`, `:endTime` and their kin.
pub const TYPES: &str = "http://events.event-processing.org/types/";
/// Where minted event ids lie.
pub const IDS: &str = "http://events.event-processing.org/ids/";
pub const STREAMS: &str = "http://streams.event-processing.org/ids/";
pub const PATTERNS: &str = "http://patterns.event-processing.org/patterns/";
pub const RDF: &str = "http://www.w3.org/1999/02/22-rdf-syntax-ns#";
pub const RDFS: &str = "http://www.w3.org/2000/01/rdf-schema#";
pub const XSD: &str = "http://www.w3.org/2001/XMLSchema#";

macro_rules! terms {
    ($($name:ident = $namespace:tt $local:literal;)*) => {
        $(pub static $name: LazyLock<Term> = LazyLock::new(|| Term::iri(&[$namespace, $local].concat()).interned());)*
    };
}

terms! {
    STREAM = TYPES "stream";
    START_TIME = TYPES "startTime";
    END_TIME = TYPES "endTime";
    MEMBERS = TYPES "members";
    SOURCE = TYPES "source";
    EVENT_PATTERN = TYPES "eventPattern";
    LATE = TYPES "late";
    RETRACTION = TYPES "Retraction";
    RETRACTS = TYPES "retracts";
    ENGINE_SOURCE = "http://sources.event-processing.org/ids/" "Dcep#source";
    PRODUCER_REFERENCE = "urn:bdpl:" "producer-reference";
    AUDIT = STREAMS "Audit#stream";
    GRAPH_CHANGES = STREAMS "GraphChanges#stream";
    RDF_TYPE = RDF "type";
    RDF_LANG_STRING = RDF "langString";
    XSD_BOOLEAN = XSD "boolean";
    XSD_DATE_TIME = XSD "dateTime";
    XSD_DECIMAL = XSD "decimal";
    XSD_DOUBLE = XSD "double";
    XSD_FLOAT = XSD "float";
    XSD_INTEGER = XSD "integer";
    XSD_STRING = XSD "string";
}

/// The local names of `xsd:integer` and of the types that are derived from it.
pub const INTEGER_TYPES: [&str; 13] = [
    "integer",
    "int",
    "long",
    "short",
    "byte",
    "unsignedLong",
    "unsignedInt",
    "unsignedShort",
    "unsignedByte",
    "positiveInteger",
    "negativeInteger",
    "nonPositiveInteger",
    "nonNegativeInteger",
];

pub fn is_integer_type(name: &str) -> bool {
    INTEGER_TYPES.contains(&name)
}

/// Makes any name fit for one segment of an IRI.
pub fn escape(name: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let mut escaped = String::with_capacity(name.len());
    for letter in name.chars() {
        if letter.is_alphanumeric() && letter <= '\u{D7FF}' {
            escaped.push(letter);
        } else {
            escaped.extend(utf8_percent_encode(letter.encode_utf8(&mut [0; 4]), RESERVED));
        }
    }
    escaped
}

/// The stream with this short name: `Calls` is `<http://streams.event-processing.org/ids/Calls#stream>`.
pub fn stream_named(name: &str) -> Term {
    Term::iri(&format!("{STREAMS}{}#stream", escape(name)))
}

/// The name that [`stream`] makes this stream of: the short one if it has one, else its IRI.
pub fn name_of_stream(iri: &Term) -> String {
    let escaped = iri.text().strip_prefix(STREAMS).and_then(|rest| rest.strip_suffix("#stream"));
    let short = escaped.and_then(|name| percent_decode_str(name).decode_utf8().ok());
    short.filter(|name| stream(name) == *iri).map_or_else(|| iri.text().to_owned(), Into::into)
}

/// The stream that a user means: a full IRI is itself, and anything else a short name.
pub fn stream(name_or_iri: &str) -> Term {
    let bare = name_or_iri.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(name_or_iri);
    match oxrdf::NamedNodeRef::new(bare) {
        Ok(_) => Term::iri(bare),
        Err(_) => stream_named(name_or_iri),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_gives_a_valid_stream() {
        assert_eq!(stream("Calls").text(), format!("{STREAMS}Calls#stream"));
        assert_eq!(stream("my Århus> #1").text(), format!("{STREAMS}my%20Århus%3E%20%231#stream"));
        assert_eq!(stream("http://example.org/s").text(), "http://example.org/s");
        for name in ["Calls", "my Århus> #1", "http://example.org/s", &format!("{STREAMS}a/b#stream")] {
            assert_eq!(name_of_stream(&stream(name)), name);
        }
    }
}
