use oxrdfio::{JsonLdProfileSet, RdfFormat};
use oxttl::NQuadsParser;

/// A syntax for events. Turtle is read as TriG, and N-Triples as N-Quads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventFormat {
    TriG,
    NQuads,
    JsonLd,
}

/// A syntax for static data: any RDF format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataFormat(pub(super) RdfFormat);

impl EventFormat {
    pub fn from_extension(extension: &str) -> Option<Self> {
        match extension.to_ascii_lowercase().as_str() {
            "trig" | "ttl" | "turtle" => Some(Self::TriG),
            "nq" | "nquads" | "nt" | "ntriples" => Some(Self::NQuads),
            "jsonld" | "ndjsonld" => Some(Self::JsonLd),
            _ => None,
        }
    }

    /// `media_type` is in lower case, and has no parameters.
    pub fn from_media_type(media_type: &str) -> Option<Self> {
        Some(match media_type {
            "application/trig" | "application/x-trig" | "text/turtle" | "application/x-turtle" => Self::TriG,
            "application/n-quads" | "text/x-nquads" | "application/n-triples" => Self::NQuads,
            "application/ld+json" => Self::JsonLd,
            _ => return None,
        })
    }

    pub fn media_type(self) -> &'static str {
        RdfFormat::from(self).media_type()
    }

    /// Tells the format from the first bytes. `None` asks for more of them; once there are no more,
    /// it means that the input holds no statement.
    pub fn sniff(start: &[u8], is_whole: bool) -> Option<Self> {
        let mut lines = start.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_start);
        let mut visible = start.iter().filter(|byte| !byte.is_ascii_whitespace());
        match (visible.next(), visible.next()) {
            (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{')) => return Some(Self::JsonLd),
            (Some(b'['), Some(b']')) if visible.next().is_none() => return is_whole.then_some(Self::JsonLd),
            (Some(b'{' | b'['), None) if !is_whole => return None,
            _ => {}
        }
        // A line of N-Triples fits both, and the first line that does not decides.
        let mut has_triples = false;
        lines
            .find_map(|line| {
                if line.first().is_some_and(|byte| !b"<_#".contains(byte)) {
                    return Some(Self::TriG);
                }
                let is_whole_line = is_whole || line.ends_with(b"\n");
                match NQuadsParser::new().lenient().for_slice(line).next()? {
                    Ok(quad) if !quad.graph_name.is_default_graph() => return Some(Self::NQuads),
                    Ok(_) => has_triples = true,
                    Err(_) if is_whole_line || line.ends_with(b"}") => return Some(Self::TriG),
                    Err(_) => {}
                }
                None
            })
            .or((is_whole && has_triples).then_some(Self::TriG))
    }
}

impl From<EventFormat> for RdfFormat {
    fn from(format: EventFormat) -> Self {
        match format {
            EventFormat::TriG => Self::TriG,
            EventFormat::NQuads => Self::NQuads,
            EventFormat::JsonLd => Self::JsonLd { profile: JsonLdProfileSet::empty() },
        }
    }
}

impl DataFormat {
    pub const RDF_XML: Self = Self(RdfFormat::RdfXml);

    pub fn from_extension(extension: &str) -> Option<Self> {
        let other = || match extension.to_ascii_lowercase().as_str() {
            "rdf" | "xml" => Some(Self(RdfFormat::RdfXml)),
            "n3" => Some(Self(RdfFormat::N3)),
            _ => None,
        };
        EventFormat::from_extension(extension).map(Self::from).or_else(other)
    }

    /// `media_type` is in lower case, and has no parameters.
    pub fn from_media_type(media_type: &str) -> Option<Self> {
        match media_type {
            "application/rdf+xml" => Some(Self(RdfFormat::RdfXml)),
            "text/n3" => Some(Self(RdfFormat::N3)),
            other => EventFormat::from_media_type(other).map(Self::from),
        }
    }

    pub fn sniff(text: &[u8]) -> Self {
        let start = text.trim_ascii_start();
        if [&b"<?xml"[..], b"<!", b"<rdf:"].iter().any(|opening| start.starts_with(opening)) {
            return Self(RdfFormat::RdfXml);
        }
        EventFormat::sniff(text, true).unwrap_or(EventFormat::TriG).into()
    }
}

impl From<EventFormat> for DataFormat {
    fn from(format: EventFormat) -> Self {
        Self(format.into())
    }
}

#[cfg(test)]
mod tests {
    use super::EventFormat::{self, JsonLd, NQuads, TriG};

    #[test]
    fn the_first_bytes_tell_the_format() {
        for (start, format) in [
            ("@prefix", Some(TriG)),
            ("# note\n<a:g> {\n", Some(TriG)),
            ("<a:g> { <a:s> <a:p> 1 }", Some(TriG)),
            ("{ <a:s> <a:p> 1 }", Some(TriG)),
            ("<a:s> <a:p> <a:o> .\n<a:s> <a:p> \"{\" <a:g> .\n", Some(NQuads)),
            (" [\n {", Some(JsonLd)),
            ("{\"@id\"", Some(JsonLd)),
            ("<a:s> <a:p> <a:o> <a:", None),
            ("{", None),
            ("# note\n", None),
        ] {
            assert_eq!(EventFormat::sniff(start.as_bytes(), false), format, "{start}");
        }
    }
}
