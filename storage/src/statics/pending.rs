//! Changes that are not in the log yet, for an update whose later steps see its earlier ones.

use bdpl_event::{Quad, Term};
use foldhash::{HashMap, HashSet};
use itertools::Either;

use crate::GraphChange;
use crate::view::{Terms, Within, fits};

#[derive(Debug, Default)]
pub struct Pending {
    /// Every quad that was added, in order.
    quads: Vec<Quad>,
    /// The numbers of those that are still there.
    added: HashMap<Quad, usize>,
    /// By subject, predicate, object and graph.
    by_term: [HashMap<Term, Vec<usize>>; 4],
    removed: HashSet<Quad>,
    /// All that was touched, in order.
    touched: Vec<Quad>,
    bytes: usize,
}

impl Pending {
    /// `change` removes only what is there, and then adds only what is not.
    pub fn apply(&mut self, change: GraphChange) {
        self.bytes += super::footprint(&change) + 64 * (change.removed.len() + change.added.len());
        for quad in change.removed.iter().filter(|quad| self.added.remove(*quad).is_none()) {
            self.removed.insert(quad.clone());
        }
        for quad in &change.added {
            if self.removed.remove(quad) || self.added.contains_key(quad) {
                continue;
            }
            for (index, term) in
                self.by_term.iter_mut().zip(quad.triple.terms().into_iter().chain(&quad.graph))
            {
                index.entry(term.clone()).or_default().push(self.quads.len());
            }
            self.added.insert(quad.clone(), self.quads.len());
            self.quads.push(quad.clone());
        }
        self.touched.extend(change.removed.into_iter().chain(change.added));
    }

    /// What all the steps come to.
    pub fn into_change(mut self) -> GraphChange {
        let mut change = GraphChange::default();
        for quad in self.touched {
            if self.removed.remove(&quad) {
                change.removed.push(quad);
            } else if self.added.remove(&quad).is_some() {
                change.added.push(quad);
            }
        }
        change
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn removes(&self, quad: &Quad) -> bool {
        self.removed.contains(quad)
    }

    /// The numbers of all added quads that are sought, and maybe of others.
    pub(super) fn candidates(
        &self,
        terms: &Terms,
        within: &Within,
    ) -> impl ExactSizeIterator<Item = usize> + use<'_> {
        let name = if let Within::Name(name) = within { Some(name) } else { None };
        let sought = terms.iter().map(Option::as_ref).chain([name]);
        let lists = self
            .by_term
            .iter()
            .zip(sought)
            .filter_map(|(index, term)| Some(index.get(term?).map_or(&[][..], |list| list)));
        match lists.min_by_key(|list| list.len()) {
            Some(list) => Either::Left(list.iter().copied()),
            None => Either::Right(0..self.quads.len()),
        }
    }

    pub(super) fn find(&self, terms: Terms, within: Within) -> impl Iterator<Item = Quad> {
        self.candidates(&terms, &within).filter_map(move |number| {
            let quad = &self.quads[number];
            let is_within = !matches!(&within, Within::Name(name) if quad.graph.as_ref() != Some(name));
            (is_within && fits(&terms, &quad.triple) && self.added.get(quad) == Some(&number))
                .then(|| quad.clone())
        })
    }

    /// Of the graphs that were added to, in order. A name may come more than once.
    pub(super) fn names(&self) -> impl Iterator<Item = &Term> {
        self.quads.iter().filter_map(|quad| quad.graph.as_ref())
    }
}
