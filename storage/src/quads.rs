use bdpl_event::{Stamp, Term, Triple};
use foldhash::HashMap;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::view::Within;

/// The numbers of quads, ascending.
type Postings = SmallVec<[u32; 4]>;

/// Quads in the order of their coming, with an index on each position. Literals stay as they were written.
#[derive(Clone, Debug, Default)]
pub(crate) struct Quads {
    quads: Vec<(Triple, u32)>,
    graphs: Vec<Graph>,
    /// By subject, predicate and object.
    by_term: [HashMap<Term, Postings>; 3],
    /// The numbers of graphs.
    by_name: HashMap<Option<Term>, Postings>,
    by_stream: HashMap<Term, Postings>,
}

/// An event, or a run of static triples in one graph.
#[derive(Clone, Debug)]
pub(crate) struct Graph {
    pub name: Option<Term>,
    pub event: Option<Placed>,
    quads: std::ops::Range<u32>,
}

/// Where an event lies.
#[derive(Clone, Debug)]
pub(crate) struct Placed {
    pub stream: Term,
    pub position: u64,
    pub stamp: Stamp,
    pub is_retracted: bool,
}

/// The shortest way to the quads that a search may want.
enum Access<'a> {
    Quads(&'a [u32]),
    Graphs(&'a [u32]),
    All,
}

impl Quads {
    /// The triples are distinct.
    pub fn add(
        &mut self,
        name: Option<Term>,
        event: Option<Placed>,
        triples: impl IntoIterator<Item = Triple>,
    ) {
        let (number, start) = (self.graphs.len() as u32, self.quads.len() as u32);
        for triple in triples {
            for (index, term) in self.by_term.iter_mut().zip(triple.terms()) {
                index.entry(term.clone()).or_default().push(self.quads.len() as u32);
            }
            self.quads.push((triple, number));
        }
        self.by_name.entry(name.clone()).or_default().push(number);
        if let Some(Placed { stream, .. }) = &event {
            self.by_stream.entry(stream.clone()).or_default().push(number);
        }
        self.graphs.push(Graph { name, event, quads: start..self.quads.len() as u32 });
    }

    /// Keeps the first `count` graphs.
    pub fn truncate(&mut self, count: usize) {
        if count < self.graphs.len() {
            let Self { quads, graphs, .. } = std::mem::take(self);
            let mut triples = quads.into_iter().map(|(triple, _)| triple);
            for Graph { name, event, quads } in graphs.into_iter().take(count) {
                self.add(name, event, triples.by_ref().take(quads.len()));
            }
        }
    }

    pub fn retract(&mut self, name: &Term, stream: &Term) {
        for number in postings(&self.by_name, &Some(name.clone())) {
            if let Some(event) = &mut self.graphs[*number as usize].event {
                event.is_retracted |= event.stream == *stream;
            }
        }
    }

    pub fn graphs(&self) -> &[Graph] {
        &self.graphs
    }

    pub fn graphs_named(&self, name: &Term) -> impl Iterator<Item = &Graph> + use<'_> {
        postings(&self.by_name, &Some(name.clone())).iter().map(|number| &self.graphs[*number as usize])
    }

    /// Every quad with these terms in those graphs, and maybe others, oldest first.
    pub fn candidates<'a>(
        &'a self,
        terms: &[Option<Term>; 3],
        within: &Within,
    ) -> impl Iterator<Item = (&'a Triple, &'a Graph)> + use<'a> {
        let (quads, graphs, all): (&[u32], &[u32], _) = match self.access(terms, within).0 {
            Access::Quads(quads) => (quads, &[], 0..0),
            Access::Graphs(graphs) => (&[], graphs, 0..0),
            Access::All => (&[], &[], 0..self.quads.len() as u32),
        };
        let in_graphs = graphs.iter().flat_map(|graph| self.graphs[*graph as usize].quads.clone());
        quads.iter().copied().chain(in_graphs).chain(all).map(|number| {
            let (triple, graph) = &self.quads[number as usize];
            (triple, &self.graphs[*graph as usize])
        })
    }

    pub fn estimate(&self, terms: &[Option<Term>; 3], within: &Within) -> usize {
        self.access(terms, within).1
    }

    fn access(&self, terms: &[Option<Term>; 3], within: &Within) -> (Access<'_>, usize) {
        let by_terms =
            self.by_term.iter().zip(terms).filter_map(|(index, term)| Some(postings(index, term.as_ref()?)));
        let graphs = match within {
            Within::Any => None,
            Within::Name(name) => Some(postings(&self.by_name, &Some(name.clone()))),
            Within::Stream(stream) => Some(postings(&self.by_stream, stream)),
        };
        let by_graphs = graphs.map(|graphs| {
            let typical = graphs.first().map_or(0, |first| self.graphs[*first as usize].quads.len());
            (Access::Graphs(graphs), graphs.len() * typical)
        });
        let ways = by_terms.map(|quads| (Access::Quads(quads), quads.len())).chain(by_graphs);
        ways.min_by_key(|(_, size)| *size).unwrap_or((Access::All, self.quads.len()))
    }
}

fn postings<'a, K: Eq + std::hash::Hash>(index: &'a HashMap<K, Postings>, key: &K) -> &'a [u32] {
    index.get(key).map_or(&[], |postings| postings)
}

/// It tells apart terms that only join, and is the same in every run.
pub fn term_key(term: &Term) -> u64 {
    let tag = term.language().or(term.datatype().map(Term::text));
    xxh3_64_with_seed(term.text().as_bytes(), tag.map_or(0, |tag| xxh3_64_with_seed(tag.as_bytes(), 0)))
}
