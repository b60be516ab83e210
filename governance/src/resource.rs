use std::borrow::Borrow;
use std::fmt::{self, Display};
use std::sync::Arc;

use bdpl_event::Term;
use bdpl_event::vocab::{self, GRAPH_CHANGES};

const DEFAULT_GRAPH: &str = "urn:bdpl:default-graph";

/// What a rule is about: the streams and the static graph that have one IRI, with or without `#stream`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource(Arc<str>);

pub(crate) fn stem(iri: &str) -> &str {
    iri.strip_suffix("#stream").unwrap_or(iri)
}

impl Resource {
    pub fn of(name: &Term) -> Self {
        Self::from_iri(name.text())
    }

    /// `None` is the graph that has no name.
    pub fn of_graph(name: Option<&Term>) -> Self {
        Self::from_iri(Self::iri_of_graph(name))
    }

    pub fn iri_of_graph(name: Option<&Term>) -> &str {
        name.map_or(DEFAULT_GRAPH, Term::text)
    }

    pub(crate) fn from_iri(iri: &str) -> Self {
        Self(stem(iri).into())
    }

    pub fn iri(&self) -> &str {
        &self.0
    }

    /// The resource's IRI with `#stream`, and without.
    pub fn names(&self) -> [Term; 2] {
        [Term::iri(&format!("{}#stream", self.0)), Term::iri(&self.0)]
    }

    pub fn is_default_graph(&self) -> bool {
        &*self.0 == DEFAULT_GRAPH
    }

    /// Whether the resource is one of the streams that only the server publishes to.
    pub fn is_servers(&self) -> bool {
        Self::is_servers_iri(self.iri())
    }

    pub fn is_servers_iri(iri: &str) -> bool {
        [&*vocab::AUDIT, &*GRAPH_CHANGES].iter().any(|stream| stem(stream.text()) == stem(iri))
    }

    /// The name by which a user knows it as a stream.
    pub fn stream_name(&self) -> String {
        let [stream, _] = self.names();
        let name = vocab::name_of_stream(&stream);
        if name == stream.text() { self.0.to_string() } else { name }
    }
}

impl Borrow<str> for Resource {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stream_name() {
            _ if self.is_default_graph() => f.write_str("the default graph"),
            name if name == self.iri() => write!(f, "<{name}>"),
            name => write!(f, "the stream {name} (<{}#stream>)", self.0),
        }
    }
}
