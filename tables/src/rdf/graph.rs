//! The triples of a document by their subjects and their objects, and what hangs from a node.

use std::collections::VecDeque;

use bdpl_event::{Term, Triple, vocab};
use foldhash::{HashMap, HashSet};

/// What many nodes share, such as a sensor and its platform, is followed for so many steps.
const MOST_SHARED_STEPS: usize = 2;
/// A shared node's property with more values than this lists others, and says nothing of the one event.
const MOST_SHARED_VALUES: usize = 32;

pub(super) struct Graph<'a> {
    pub triples: &'a [Triple],
    about: HashMap<&'a Term, Vec<usize>>,
    toward: HashMap<&'a Term, Vec<usize>>,
    /// The triples of each shared node that go into every event that has the node.
    descriptions: HashMap<&'a Term, Vec<usize>>,
}

impl<'a> Graph<'a> {
    pub fn new(triples: &'a [Triple]) -> Self {
        let mut graph = Self {
            triples,
            about: HashMap::default(),
            toward: HashMap::default(),
            descriptions: HashMap::default(),
        };
        for (number, triple) in triples.iter().enumerate() {
            graph.about.entry(&triple.subject).or_default().push(number);
            if !triple.object.is_literal() && triple.predicate != *vocab::RDF_TYPE {
                graph.toward.entry(&triple.object).or_default().push(number);
            }
        }
        graph
    }

    pub fn about(&self, node: &Term) -> &[usize] {
        self.about.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn toward(&self, node: &Term) -> &[usize] {
        self.toward.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn value(&self, node: &Term, property: &str) -> Option<&'a Term> {
        let triples = self.triples;
        self.about(node)
            .iter()
            .map(|at| &triples[*at])
            .find(|triple| triple.predicate.text() == property)
            .map(|triple| &triple.object)
    }

    fn description(&mut self, node: &'a Term, is_timed: &impl Fn(&Term) -> bool) -> Vec<usize> {
        if !self.descriptions.contains_key(node) {
            let mut own = self.about(node).to_vec();
            own.retain(|at| !is_timed(&self.triples[*at].object));
            let mut counts = HashMap::<&Term, usize>::default();
            for at in &own {
                *counts.entry(&self.triples[*at].predicate).or_default() += 1;
            }
            own.retain(|at| counts[&self.triples[*at].predicate] <= MOST_SHARED_VALUES);
            self.descriptions.insert(node, own);
        }
        self.descriptions[node].clone()
    }

    /// The numbers of the triples that belong to these nodes. What is said of another timed node does not.
    /// With `takes_links`, the triples that lead to the nodes count too.
    pub fn hanging_from(
        &mut self,
        nodes: &[&'a Term],
        takes_links: bool,
        is_timed: &impl Fn(&Term) -> bool,
    ) -> Vec<usize> {
        let triples = self.triples;
        let mut seen = HashSet::from_iter(nodes.iter().copied());
        let mut waiting = VecDeque::from_iter(nodes.iter().map(|node| (*node, 0)));
        let mut found = Vec::new();
        for at in nodes.iter().filter(|_| takes_links).flat_map(|node| self.toward(node)) {
            let subject = &triples[*at].subject;
            if !is_timed(subject) {
                found.push(*at);
                waiting.extend(seen.insert(subject).then_some((subject, 1)));
            }
        }
        while let Some((node, steps)) = waiting.pop_front() {
            let own = if steps == 0 { self.about(node).to_vec() } else { self.description(node, is_timed) };
            for Triple { predicate, object, .. } in own.iter().map(|at| &triples[*at]) {
                let is_followed =
                    *predicate != *vocab::RDF_TYPE && !self.about(object).is_empty() && !is_timed(object);
                let steps = steps + usize::from(self.toward(object).len() > 1);
                if is_followed && steps <= MOST_SHARED_STEPS && seen.insert(object) {
                    waiting.push_back((object, steps));
                }
            }
            found.extend(own);
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}
