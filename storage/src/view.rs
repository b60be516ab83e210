//! Static data and events as one SPARQL dataset, wherever they are kept.

use std::cell::Cell;
use std::hash::BuildHasher;

use bdpl_event::{Kind, Quad, Stamp, Term, Triple};
use bdpl_sparql::{Fault, Graphs, Held, IN_UNION, Lookup, Source, Stream, Times, Want, union_stream};
use foldhash::HashSet;

/// With its position after it, the name of an event for a reader who sees another graph with its id.
pub(crate) const TWIN: &str = "urn:bdpl:twin:";

/// What one evaluation may see.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Only what came at a position below this.
    pub before: u64,
    /// Only the events that this stamp [sees](Stamp::sees).
    pub until: Option<Stamp>,
    /// If this is given, the static data is as it was below this position.
    pub statics_before: Option<u64>,
    /// Only events of these streams. `None` is all.
    pub streams: Option<Vec<Term>>,
    /// Whether the default graph holds the events too, beside the static graphs.
    pub has_events_by_default: bool,
    /// SPARQL's FROM: the graphs whose union is the default graph, in place of all.
    pub from: Option<Vec<Term>>,
    /// SPARQL's FROM NAMED: the graphs that GRAPH ranges over, in place of all.
    pub from_named: Option<Vec<Term>>,
}

impl Scope {
    #[inline]
    pub(crate) fn has_stamp(&self, stamp: impl FnOnce() -> Stamp) -> bool {
        self.until.as_ref().is_none_or(|until| until.sees(&stamp()))
    }

    pub(crate) fn has_stream(&self, stream: &Term) -> bool {
        self.streams.as_ref().is_none_or(|streams| streams.contains(stream))
    }
}

/// The subject, the predicate and the object, where they are known.
pub(crate) type Terms = [Option<Term>; 3];

pub(crate) fn fits(terms: &Terms, triple: &Triple) -> bool {
    terms.iter().zip(triple.terms()).all(|(wanted, term)| wanted.as_ref().is_none_or(|wanted| wanted == term))
}

/// Which graphs a search is for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Within {
    Any,
    Name(Term),
    Stream(Term),
}

/// What else is known of the quads that matter. A shelf need not use it.
#[derive(Clone, Copy, Default)]
#[cfg_attr(
    not(feature = "store"),
    expect(dead_code, reason = "history in memory has no index that could use them")
)]
pub(crate) struct Hints<'a> {
    /// Their objects lie between these.
    pub times: Times,
    /// Their event has a triple for each of these. It is worked out only if it is needed.
    pub beside: Option<&'a dyn Fn() -> Vec<Terms>>,
}

/// Static graphs or events, as far as a [`Scope`]'s position and streams allow.
pub(crate) trait Shelf {
    /// Just the quads with these terms in those graphs, each once, oldest first.
    fn find(&self, terms: &Terms, within: Within) -> Stream<'_, Quad>;

    fn estimate(&self, terms: &Terms, within: &Within) -> usize;

    /// Like [`Shelf::find`], but it may leave out those that do not matter.
    fn find_hinted(&self, terms: &Terms, within: Within, _hints: Hints<'_>) -> Stream<'_, Quad> {
        self.find(terms, within)
    }

    fn estimate_between(&self, terms: &Terms, within: &Within, _times: Times) -> usize {
        self.estimate(terms, within)
    }

    /// The name of each of those graphs, once.
    fn names(&self, within: Within) -> Stream<'_, Term>;

    /// Whether it has an event that was there before another owner's static graph with this name, and so keeps the name.
    fn outranks(&self, _name: &Term) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Whether it has this graph, also if another store keeps its triples.
    fn has(&self, name: &Term) -> Result<bool, Fault> {
        Ok(self.names(Within::Name(name.clone())).next().transpose()?.is_some())
    }
}

/// A dataset, as SPARQL reads it.
pub struct View<'a> {
    pub(crate) statics: Box<dyn Shelf + 'a>,
    pub(crate) events: Box<dyn Shelf + 'a>,
    pub(crate) scope: Scope,
}

impl View<'_> {
    /// The triples of one static graph. `None` is the one with no name.
    pub fn static_graph(&self, name: Option<&Term>) -> Stream<'_, Quad> {
        let found = self.statics.find(&Terms::default(), name.cloned().map_or(Within::Any, Within::Name));
        let is_named = name.is_some();
        Box::new(
            found.filter(move |quad| quad.as_ref().map_or(true, |quad| quad.graph.is_some() == is_named)),
        )
    }

    /// The triples of one static graph that have this subject.
    pub fn static_about(&self, graph: &Term, subject: &Term) -> Stream<'_, Quad> {
        self.statics.find(&[Some(subject.clone()), None, None], Within::Name(graph.clone()))
    }

    pub fn static_names(&self) -> Stream<'_, Term> {
        self.statics.names(Within::Any)
    }

    pub fn has_static(&self, Quad { triple, graph }: &Quad) -> Result<bool, Fault> {
        let mut found = self.statics.find(&exactly(triple), graph.clone().map_or(Within::Any, Within::Name));
        Ok(found.find(|quad| quad.as_ref().map_or(true, |quad| quad.graph == *graph)).transpose()?.is_some())
    }

    pub fn has_event(&self, id: &Term) -> Result<bool, Fault> {
        self.events.has(id)
    }

    fn lists(&self, name: Option<&Term>) -> bool {
        name.is_some_and(|name| self.scope.from_named.as_ref().is_none_or(|listed| listed.contains(name)))
    }

    /// An event that has kept a static graph's name, as a read-only partition's does, is one graph with that.
    fn in_named(&self, terms: &Terms, within: Within, hints: Hints<'_>) -> Stream<'_, Quad> {
        let last_name: Cell<Option<(Term, bool)>> = Cell::new(None);
        let is_static_too = move |quad: &Quad| -> Result<bool, Fault> {
            let Some(name) = &quad.graph else { return Ok(false) };
            let known = last_name.take().filter(|known| known.0 == *name).map(|known| known.1);
            let is_shared = known
                .unwrap_or_else(|| self.statics.estimate(&Terms::default(), &Within::Name(name.clone())) > 0);
            last_name.set(Some((name.clone(), is_shared)));
            Ok(is_shared && self.has_static(quad)? && !self.events.outranks(name)?)
        };
        let keeps_name =
            |quad: &Quad| quad.graph.as_ref().map_or(Ok(true), |name| Ok(!self.events.outranks(name)?));
        let statics = keep(self.statics.find(terms, within.clone()), keeps_name);
        Box::new(statics.chain(keep(self.events.find_hinted(terms, within, hints), move |quad| {
            Ok(!is_static_too(quad)?)
        })))
    }

    /// Each triple of these static quads and of the events `within`, once.
    ///
    /// To remember them all would take memory without bound. But a triple about an event's own node can be left to that
    /// event, so only the others need be remembered.
    fn union<'a>(
        &'a self,
        terms: &Terms,
        statics: Stream<'a, Quad>,
        within: Option<Within>,
        times: Times,
    ) -> Stream<'a, Quad> {
        let events = within
            .iter()
            .map(|within| self.events.find_hinted(terms, within.clone(), Hints { times, beside: None }))
            .collect::<Vec<_>>();
        let marked = |is_event: bool| move |quad: Result<Quad, Fault>| quad.map(|quad| (quad, is_event));
        let all = statics.map(marked(false)).chain(events.into_iter().flatten().map(marked(true)));
        let within = within.filter(|_| terms[0].is_none());
        let mut seen = Seen::default();
        let distinct = keep(Box::new(all), move |(Quad { triple, graph }, is_event)| {
            let subject = &triple.subject;
            let Some(within) = &within else { return Ok(seen.insert(triple)) };
            if subject.kind() == Kind::Blank {
                return Ok(if *is_event { !seen.contains(triple) } else { seen.insert(triple) });
            }
            let owner = subject.text().strip_suffix("#event").unwrap_or(subject.text());
            if *is_event && graph.as_ref().is_some_and(|id| id.text() == owner) {
                return Ok(true);
            }
            Ok(seen.insert(triple) && !self.is_in_event(triple, Term::iri(owner), within)?)
        });
        Box::new(distinct.map(|quad| quad.map(|(quad, _)| quad)))
    }

    fn is_in_event(&self, triple: &Triple, id: Term, within: &Within) -> Result<bool, Fault> {
        let is_there =
            self.events.find(&exactly(triple), Within::Name(id.clone())).next().transpose()?.is_some();
        Ok(is_there && if let Within::Stream(stream) = within { self.is_on(&id, stream)? } else { true })
    }

    fn is_on(&self, id: &Term, stream: &Term) -> Result<bool, Fault> {
        let terms = [None, Some(bdpl_event::vocab::STREAM.clone()), Some(stream.clone())];
        // An event may also tell the streams of its members, so its own is asked for as well.
        let names_it = self.events.find(&terms, Within::Name(id.clone())).next().transpose()?;
        let Some(Quad { triple, .. }) = names_it else { return Ok(false) };
        let mut of_stream = self.events.find(&exactly(&triple), Within::Stream(stream.clone()));
        Ok(of_stream
            .find(|quad| quad.as_ref().map_or(true, |quad| quad.graph.as_ref() == Some(id)))
            .transpose()?
            .is_some())
    }

    /// The triples that say which events a stream's union is made of.
    fn members(&self, id: Option<&Term>, stream: Term) -> Stream<'_, Quad> {
        let names: Stream<'_, Term> = match id {
            Some(id) => Box::new(
                self.is_on(id, &stream).map(|is_on| is_on.then(|| id.clone())).transpose().into_iter(),
            ),
            None => self.events.names(Within::Stream(stream)),
        };
        Box::new(
            names.map(|name| Ok(Quad { triple: Triple::new(&name?, &IN_UNION, &IN_UNION), graph: None })),
        )
    }
}

impl Source for View<'_> {
    fn candidates(&self, lookup: &Lookup) -> Stream<'_, Quad> {
        self.candidates_for(lookup, &Vec::new)
    }

    fn candidates_for(
        &self,
        Lookup { terms, graphs, times }: &Lookup,
        wants: &dyn Fn() -> Vec<Want>,
    ) -> Stream<'_, Quad> {
        let (found, graph) = match (graphs, &self.scope.from) {
            (Graphs::AllNamed, _) => {
                // An event need not have what a static graph with its name may have in its place.
                let is_in_events = |terms: &Terms| self.statics.estimate(terms, &Within::Any) == 0;
                let beside = || Want::common(&wants()).into_iter().filter(is_in_events).collect();
                let found = self.in_named(terms, Within::Any, Hints { times: *times, beside: Some(&beside) });
                return keep(found, |quad| Ok(self.lists(quad.graph.as_ref())));
            }
            (Graphs::Default, None) => {
                let events = self.scope.has_events_by_default.then_some(Within::Any);
                (self.union(terms, self.statics.find(terms, Within::Any), events, *times), None)
            }
            (Graphs::Default, Some(names)) => {
                let found: Vec<_> = names
                    .iter()
                    .map(|name| self.in_named(terms, Within::Name(name.clone()), Hints::default()))
                    .collect();
                (self.union(terms, Box::new(found.into_iter().flatten()), None, None), None)
            }
            (Graphs::Named(name), _) => match union_stream(name) {
                Some(stream) if terms[1].as_ref() == Some(&IN_UNION) => {
                    (self.members(terms[0].as_ref(), stream), Some(name.clone()))
                }
                Some(stream) => {
                    (self.union(terms, nothing(), Some(Within::Stream(stream)), *times), Some(name.clone()))
                }
                None if self.lists(Some(name)) => {
                    return self.in_named(terms, Within::Name(name.clone()), Hints::default());
                }
                None => return nothing(),
            },
        };
        Box::new(found.map(move |quad| Ok(Quad { triple: quad?.triple, graph: graph.clone() })))
    }

    fn estimate(&self, Lookup { terms, graphs, times }: &Lookup) -> usize {
        let in_both = |within| {
            self.statics.estimate(terms, &within) + self.events.estimate_between(terms, &within, *times)
        };
        match graphs {
            Graphs::Default if self.scope.from.is_none() && !self.scope.has_events_by_default => {
                self.statics.estimate(terms, &Within::Any)
            }
            Graphs::Default | Graphs::AllNamed => in_both(Within::Any),
            Graphs::Named(name) => match union_stream(name) {
                Some(_) if terms[1].as_ref() == Some(&IN_UNION) && terms[0].is_some() => 1,
                Some(stream) if terms[1].as_ref() == Some(&IN_UNION) => {
                    self.events.estimate(&Terms::default(), &Within::Stream(stream))
                }
                Some(stream) => self.events.estimate_between(terms, &Within::Stream(stream), *times),
                None => in_both(Within::Name(name.clone())),
            },
        }
    }

    fn graph_names(&self) -> Stream<'_, Term> {
        let is_new = |name: &Term| Ok(self.statics.names(Within::Name(name.clone())).next().is_none());
        let names = self.static_names().chain(keep(self.events.names(Within::Any), is_new));
        keep(Box::new(names), |name| Ok(self.lists(Some(name))))
    }
}

fn exactly(triple: &Triple) -> Terms {
    triple.terms().map(|term| Some(term.clone()))
}

pub(crate) fn nothing<'a, T: 'a>() -> Stream<'a, T> {
    Box::new(std::iter::empty())
}

pub(crate) fn keep<'a, T: 'a>(
    items: Stream<'a, T>,
    mut test: impl FnMut(&T) -> Result<bool, Fault> + 'a,
) -> Stream<'a, T> {
    Box::new(items.filter_map(move |item| item.and_then(|item| Ok(test(&item)?.then_some(item))).transpose()))
}

/// Triples by a fingerprint of 128 bits, which counts against the evaluation's memory.
#[derive(Default)]
struct Seen(HashSet<[u64; 2]>, Held);

impl Seen {
    fn insert(&mut self, triple: &Triple) -> bool {
        let is_new = self.0.insert(self.fingerprint(triple));
        self.1.grow(if is_new { 40 } else { 0 });
        is_new
    }

    fn contains(&self, triple: &Triple) -> bool {
        !self.0.is_empty() && self.0.contains(&self.fingerprint(triple))
    }

    fn fingerprint(&self, triple: &Triple) -> [u64; 2] {
        [
            self.0.hasher().hash_one(triple),
            self.0.hasher().hash_one(triple.terms().map(crate::quads::term_key)),
        ]
    }
}
