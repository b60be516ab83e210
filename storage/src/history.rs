use std::sync::Arc;

use bdpl_event::{Event, Quad, Stamp, Term, Triple};
use bdpl_sparql::{Source, StaticData, Stream};
use foldhash::{HashMap, HashSet};

use crate::quads::{Graph, Placed, Quads};
use crate::view::{Shelf, TWIN, Terms, Within, fits};
use crate::{Scope, View};

/// Static data and events, in memory.
#[derive(Debug, Default)]
pub struct History {
    statics: Arc<Quads>,
    events: Quads,
}

impl History {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add_static(&mut self, quads: impl IntoIterator<Item = Quad>) {
        let mut graphs: Vec<(Option<Term>, Vec<Triple>)> = Vec::new();
        let (mut numbers, mut seen) = (HashMap::default(), HashSet::default());
        for Quad { triple, graph } in quads {
            let number = *numbers.entry(graph.clone()).or_insert(graphs.len());
            if number == graphs.len() {
                graphs.push((graph, Vec::new()));
            }
            if seen.insert((number, triple.clone())) {
                graphs[number].1.push(triple);
            }
        }
        let statics = Arc::make_mut(&mut self.statics);
        graphs.into_iter().for_each(|(name, triples)| statics.add(name, None, triples));
    }

    /// The static data as it is now, with no events.
    pub fn only_static(&self) -> Self {
        Self { statics: self.statics.clone(), events: Quads::default() }
    }

    /// Positions must ascend. An event that would add to a static graph with its id gets another name.
    pub fn add_event(&mut self, event: &Event, position: u64) {
        self.add_stamped(event, position, event.stamp(position));
    }

    /// Does the same as [`History::add_event`], for an event whose place in the order of arrival is not its position.
    pub fn add_stamped(&mut self, event: &Event, position: u64, stamp: Stamp) {
        let name = if self.would_change_static_graph(event) {
            Term::iri(&format!("{TWIN}{position}"))
        } else {
            event.id().clone()
        };
        self.events.add(
            Some(name),
            Some(Placed { stream: event.stream().clone(), position, stamp, is_retracted: false }),
            event.triples().iter().cloned(),
        );
    }

    /// Hides an event from now on.
    pub fn retract(&mut self, event: &Event) {
        self.events.retract(event.id(), event.stream());
    }

    fn would_change_static_graph(&self, event: &Event) -> bool {
        if self.statics.graphs_named(event.id()).next().is_none() {
            return false;
        }
        let view = self.view(Scope::default());
        event.triples().iter().any(|triple| {
            view.has_static(&Quad { triple: triple.clone(), graph: Some(event.id().clone()) }) != Ok(true)
        })
    }

    /// Goes back to before the event at `position`, as when an earlier state of the engine is restored.
    pub fn forget_events_from(&mut self, position: u64) {
        let is_earlier = |graph: &Graph| graph.event.as_ref().is_some_and(|event| event.position < position);
        self.events.truncate(self.events.graphs().partition_point(is_earlier));
    }

    pub fn view(&self, scope: Scope) -> View<'_> {
        let shelf = |quads| Box::new(InMemory { quads, scope: scope.clone() });
        View { statics: shelf(&*self.statics), events: shelf(&self.events), scope }
    }
}

impl StaticData for History {
    fn read(&self, read: &mut dyn FnMut(&dyn Source)) {
        read(&self.view(Scope::default()));
    }
}

struct InMemory<'a> {
    quads: &'a Quads,
    scope: Scope,
}

impl InMemory<'_> {
    fn has(&self, graph: &Graph, within: &Within) -> bool {
        let is_within = match within {
            Within::Any => true,
            Within::Name(name) => graph.name.as_ref() == Some(name),
            Within::Stream(stream) => graph.event.as_ref().is_some_and(|event| event.stream == *stream),
        };
        is_within
            && graph.event.as_ref().is_none_or(|Placed { stream, position, stamp, is_retracted }| {
                *position < self.scope.before
                    && !is_retracted
                    && self.scope.has_stream(stream)
                    && self.scope.has_stamp(|| stamp.clone())
            })
    }

    /// A name that was given twice is one graph.
    fn is_split(&self, graph: &Graph) -> bool {
        graph.name.as_ref().is_none_or(|name| self.quads.graphs_named(name).nth(1).is_some())
    }
}

impl Shelf for InMemory<'_> {
    fn find(&self, terms: &Terms, within: Within) -> Stream<'_, Quad> {
        let (found, terms, mut seen) =
            (self.quads.candidates(terms, &within), terms.clone(), HashSet::default());
        let found = found.filter(move |(triple, graph)| {
            fits(&terms, triple)
                && self.has(graph, &within)
                && (!self.is_split(graph) || seen.insert((*triple, &graph.name)))
        });
        Box::new(found.map(|(triple, graph)| Ok(Quad { triple: triple.clone(), graph: graph.name.clone() })))
    }

    fn estimate(&self, terms: &Terms, within: &Within) -> usize {
        self.quads.estimate(terms, within)
    }

    fn names(&self, within: Within) -> Stream<'_, Term> {
        let graphs: Box<dyn Iterator<Item = &Graph>> = match &within {
            Within::Name(name) => Box::new(self.quads.graphs_named(name)),
            _ => Box::new(self.quads.graphs().iter()),
        };
        let mut seen = HashSet::default();
        let graphs = graphs.filter(move |graph| {
            self.has(graph, &within) && (!self.is_split(graph) || seen.insert(&graph.name))
        });
        Box::new(graphs.filter_map(|graph| graph.name.clone()).map(Ok))
    }
}
