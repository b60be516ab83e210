//! From the messages of a Notify to events.

use std::sync::LazyLock;

use bdpl_event::{
    DataFormat, Digest, Draft, EventFormat, ReadOptions, Term, Triple, read_data_within, vocab,
};
use bdpl_xml::{Element, Node, USUAL_DEPTH};

use super::request::{allow_only, required};
use super::{Fault, Kind, NATIVE, TopicExpression, WSNT};
use crate::error::{BusError, Result};
use crate::{Destined, Publication};

/// The class of an event that stands for XML, and the property that holds that.
pub(super) static XML_MESSAGE: LazyLock<Term> =
    LazyLock::new(|| Term::iri(&format!("{}XmlMessage", vocab::TYPES)));
pub(super) static XML: LazyLock<Term> = LazyLock::new(|| Term::iri(&format!("{}xml", vocab::TYPES)));
/// Of a message that was sent straight to a pull point: its id.
pub(super) static PULL_POINT: LazyLock<Term> = LazyLock::new(|| Term::iri("urn:bdpl:pull-point"));
static XML_LITERAL: LazyLock<Term> = LazyLock::new(|| Term::iri(&format!("{}XMLLiteral", vocab::RDF)));

#[derive(Debug)]
pub struct Message<'a> {
    /// The NotificationMessage, if there is one.
    holder: Node<'a, 'a>,
    payload: Node<'a, 'a>,
}

impl<'a> Message<'a> {
    /// One that came with no Notify around it.
    pub fn bare(payload: Node<'a, 'a>) -> Self {
        Self { holder: payload, payload }
    }

    pub fn all_in(notify: Node<'a, 'a>) -> Result<Vec<Self>, Fault> {
        allow_only(notify, WSNT, &["NotificationMessage"])?;
        required(notify, "NotificationMessage")?;
        let read = |holder: Node<'a, 'a>| {
            allow_only(holder, WSNT, &["SubscriptionReference", "Topic", "ProducerReference", "Message"])?;
            let is_repeat = |name: &&str| holder.elements().filter(|part| part.is(WSNT, name)).count() > 1;
            if let Some(name) = ["Topic", "Message"].into_iter().find(is_repeat) {
                return Err(Fault::at(
                    Kind::Base,
                    holder,
                    format!("expected one {name} in each NotificationMessage"),
                ));
            }
            let message = required(holder, "Message")?;
            match Vec::from_iter(message.elements().take(2))[..] {
                [payload] if message.content().trim_ascii().is_empty() => Ok(Self { holder, payload }),
                _ => Err(Fault::at(
                    Kind::Base,
                    message,
                    format!(
                        "expected one element and no text in a Message: RDF goes in {{{NATIVE}}}nativeMessage"
                    ),
                )),
            }
        };
        notify.elements().filter(|part| part.is(WSNT, "NotificationMessage")).map(read).collect()
    }

    /// The stream of its topic, if it has one.
    pub fn stream(&self) -> Result<Option<Term>, Fault> {
        let Some(topic) = self.holder.child(WSNT, "Topic").filter(|_| self.holder != self.payload) else {
            return Ok(None);
        };
        let several = || {
            Fault::at(
                Kind::MultipleTopicsSpecified,
                topic,
                "a message has one topic: expected no wildcard and no `|`",
            )
        };
        TopicExpression::read(topic)?.stream().ok_or_else(several).map(Some)
    }

    /// `stream` is for events that name none.
    pub fn add_to(
        &self,
        publication: &mut Publication,
        stream: Option<&Term>,
        options: ReadOptions,
    ) -> Result<()> {
        let (destined, payload) = (stream.map_or(Destined::Anywhere, Destined::Usually), self.payload);
        if self.holder == payload && payload.is(vocab::RDF, "RDF") {
            return add_rdf_xml(payload, publication, destined, &self.seeded(options));
        } else if !payload.is(NATIVE, "nativeMessage") {
            let unplaced = || {
                BusError::WrongMessage(
                    self.holder.error("expected a Topic: only RDF can name its own stream").to_string(),
                )
            };
            return publication.add_graph(
                xml_event(payload, None),
                stream.map(Destined::Only).ok_or_else(unplaced)?,
                &self.seeded(options),
            );
        }
        let attribute = |name: &str| {
            payload
                .value_of(NATIVE, name)
                .or_else(|| payload.value_of("", name))
                .filter(|value| !value.is_empty())
        };
        let wrong = |cause: String| BusError::WrongMessage(payload.error(cause).to_string());
        let graph = attribute("graph").map(|iri| {
            Some(vocab::stream(&iri))
                .filter(|name| name.text() == iri)
                .ok_or_else(|| wrong(format!("expected an absolute IRI as the graph, found `{iri}`")))
        });
        let options = ReadOptions { default_graph: graph.transpose()?, ..self.seeded(options) };
        let syntax = attribute("syntax")
            .map(|syntax| syntax.split(';').next().unwrap_or_default().trim().to_ascii_lowercase());
        let (text, inner) = (payload.content(), payload.elements().next());
        let format = match (syntax.as_deref(), inner) {
            (Some("application/rdf+xml"), Some(inner)) => return add_rdf_xml(inner, publication, destined, &options),
            // Our own parser goes first, since RDF/XML's takes a DOCTYPE and expands its entities.
            (Some("application/rdf+xml"), None) => {
                let document = bdpl_xml::parse(&text, USUAL_DEPTH).map_err(|error| wrong(format!("in its RDF/XML, {error}")))?;
                return add_rdf_xml(document.root_element(), publication, destined, &options);
            }
            (_, Some(_)) => return Err(wrong("expected RDF as text here, with `<` escaped or in CDATA".to_owned())),
            (None, _) => EventFormat::sniff(text.as_bytes(), true).unwrap_or(EventFormat::TriG),
            // These are the names that PLAY's RDF library has for N-Triples and for N3, of which it writes only Turtle.
            (Some("text/plain" | "text/n3" | "text/rdf+n3"), _) => EventFormat::TriG,
            (Some(syntax), _) => EventFormat::from_media_type(syntax).ok_or_else(|| {
                wrong(format!("expected application/trig, text/turtle, application/n-quads, application/ld+json or application/rdf+xml as the syntax, found `{syntax}`"))
            })?,
        };
        publication.add_text(text.as_bytes(), format, destined, options)
    }

    /// For a pull point, it is kept whole, with its topic and its references, in the `inbox` of that one's owner.
    pub fn add_for_pull_point(
        &self,
        publication: &mut Publication,
        id: &str,
        inbox: &Term,
        options: ReadOptions,
    ) -> Result<()> {
        let id_seed = options
            .id_seed
            .map(|seed| Digest::new().bytes(&seed.to_be_bytes()).bytes(id.as_bytes()).finish());
        let options = ReadOptions { id_seed, ..options };
        publication.add_graph(xml_event(self.holder, Some(id)), Destined::Only(inbox), &self.seeded(options))
    }

    /// So a key that is used again for other content makes another event, and no conflict.
    fn seeded(&self, options: ReadOptions) -> ReadOptions {
        let source = &self.holder.document().input_text()[self.holder.range()];
        let mix = |seed: u128| {
            Digest::new()
                .bytes(&seed.to_be_bytes())
                .bytes(options.name.as_bytes())
                .bytes(source.as_bytes())
                .finish()
        };
        ReadOptions { id_seed: options.id_seed.map(mix), ..options }
    }
}

fn add_rdf_xml(
    element: Node<'_, '_>,
    publication: &mut Publication,
    destined: Destined<'_>,
    options: &ReadOptions,
) -> Result<()> {
    let quads = read_data_within(
        &options.name,
        DataFormat::RDF_XML,
        element.standalone().as_bytes(),
        publication.room(options),
    )?;
    let triples = quads.into_iter().map(|quad| quad.triple).collect();
    publication.add_graph(Draft { name: options.default_graph.clone(), triples }, destined, options)
}

fn xml_event(element: Node<'_, '_>, pull_point: Option<&str>) -> Draft {
    // A blank node that names the graph stands for the event's id.
    let (node, xml) = (Term::blank("event"), Term::typed(&element.standalone(), &XML_LITERAL));
    let mut triples =
        vec![Triple::new(&node, &vocab::RDF_TYPE, &XML_MESSAGE), Triple::new(&node, &XML, &xml)];
    triples.extend(pull_point.map(|id| Triple::new(&node, &PULL_POINT, &Term::string(id))));
    Draft { name: Some(node), triples }
}
