use std::io::{self, Write};

use oxrdf::{NamedNodeRef, QuadRef};
use oxrdfio::RdfSerializer;
use oxttl::TriGSerializer;

use crate::{Event, EventFormat};

/// Writes events one by one, each in full at once, so that the reader of a pipe never waits for the rest.
///
/// JSON-LD is one array with an event on each line.
pub struct EventWriter {
    format: EventFormat,
    trig: TriGSerializer,
    has_begun: bool,
}

impl EventWriter {
    /// TriG is shortened with `prefixes`. Of two with one name, the later wins.
    pub fn new<'a>(format: EventFormat, prefixes: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let add = |trig: TriGSerializer, (name, iri)| trig.clone().with_prefix(name, iri).unwrap_or(trig);
        Self { format, trig: prefixes.into_iter().fold(TriGSerializer::new(), add), has_begun: false }
    }

    /// A whole document.
    pub fn document<'a>(mut self, events: impl IntoIterator<Item = &'a Event>) -> Vec<u8> {
        let mut text = Vec::new();
        let written = events.into_iter().try_for_each(|event| self.write(event, &mut text));
        written
            .and_then(|()| self.finish(&mut text))
            .expect("events are valid RDF, and memory takes any write");
        text
    }

    pub fn write(&mut self, event: &Event, out: &mut impl Write) -> io::Result<()> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        match self.format {
            EventFormat::NQuads => quads(event).try_for_each(|quad| writeln!(out, "{quad} .")),
            EventFormat::TriG => {
                // The library closes a graph only when the next begins, so each event gets a serializer.
                let mut serializer = self.trig.clone().for_writer(Vec::new());
                quads(event).try_for_each(|quad| serializer.serialize_quad(quad))?;
                let text = serializer.finish()?;
                let lines = text.split_inclusive(|byte| *byte == b'\n');
                let header: usize =
                    lines.take_while(|line| line.starts_with(b"@prefix")).map(<[u8]>::len).sum();
                if is_first {
                    out.write_all(&text[..header])?;
                }
                out.write_all(b"\n")?;
                out.write_all(&text[header..])
            }
            EventFormat::JsonLd => {
                let mut serializer = RdfSerializer::from_format(self.format.into()).for_writer(Vec::new());
                quads(event).try_for_each(|quad| serializer.serialize_quad(quad))?;
                let array = serializer.finish()?;
                out.write_all(if is_first { b"[" } else { b"," })?;
                out.write_all(&array[1..array.len() - 1])?;
                out.write_all(b"\n")
            }
        }
    }

    /// Ends the document.
    pub fn finish(self, out: &mut impl Write) -> io::Result<()> {
        match (self.format, self.has_begun) {
            (EventFormat::JsonLd, true) => out.write_all(b"]\n"),
            (EventFormat::JsonLd, false) => out.write_all(b"[]\n"),
            _ => Ok(()),
        }
    }
}

fn quads(event: &Event) -> impl Iterator<Item = QuadRef<'_>> {
    event
        .triples()
        .iter()
        .map(|triple| triple.to_rdf().in_graph(NamedNodeRef::new_unchecked(event.id().text())))
}
