//! One match gives one derived event: the union of the template over its solutions, and what the template leaves
//! unsaid about the event node.

use bdpl_compiler::{Form, Plan, Shape};
use bdpl_event::vocab::{self, ENGINE_SOURCE, EVENT_PATTERN, IDS, MEMBERS, PATTERNS, SOURCE, START_TIME};
use bdpl_event::{Defaults, Draft, Event, Stamp, Term, Time, Triple};
use bdpl_sparql::List;
use bdpl_sparql::algebra::{constant_in, parameter_in, positions};
use foldhash::HashSet;
use smallvec::SmallVec;
use spargebra::term::{TermPattern, TriplePattern};

use super::layout::Slots;
use crate::model::{Member, Notice, Solution, hash_values};

#[derive(Debug)]
pub(crate) struct Template {
    triples: Vec<[Position; 3]>,
}

/// What a query's id makes of its events.
#[derive(Debug)]
pub(crate) struct Names {
    id_prefix: String,
    pattern: Term,
    stream: Term,
}

impl Names {
    pub fn new(id: &str) -> Self {
        let name = vocab::escape(id);
        Self {
            id_prefix: format!("{IDS}{name}-"),
            pattern: Term::iri(&format!("{PATTERNS}{name}")),
            stream: vocab::stream_named(id),
        }
    }
}

/// The query that derives an event.
pub(crate) struct Author<'a> {
    pub plan: &'a Plan,
    pub names: &'a Names,
    /// What the id is made of.
    pub digest: u128,
    /// Gives the stamp of a result with this time.
    pub stamp_at: &'a dyn Fn(Time) -> Stamp,
}

#[derive(Debug)]
enum Position {
    Constant(Term),
    Parameter(usize),
    Slot(usize),
    EventNode,
    /// A new blank node for each solution.
    Blank(String),
}

impl Template {
    pub(super) fn new(triples: &[TriplePattern], slots: &mut Slots<'_>) -> Self {
        let mut position = |position: TermPattern| match (&position, constant_in(&position)) {
            (TermPattern::NamedNode(node), _) if node.as_str() == Form::EVENT_NODE => Position::EventNode,
            (TermPattern::NamedNode(node), _) if let Some(number) = parameter_in(node.as_str()) => {
                Position::Parameter(number)
            }
            (_, Some(term)) => Position::Constant(term),
            (TermPattern::Variable(variable), _) => Position::Slot(slots.slot(variable)),
            (blank, _) => Position::Blank(blank.to_string()),
        };
        Self { triples: triples.iter().map(|triple| positions(triple).map(&mut position)).collect() }
    }

    /// Gives the event's node a property for each column. The template's solutions are rows.
    pub(super) fn of_rows(shape: &Shape) -> Self {
        let triples = shape.columns().unwrap_or_default().iter().enumerate().map(|(column, name)| {
            let property = Term::iri(&format!("{}var/{}", vocab::TYPES, vocab::escape(name.as_str())));
            [Position::EventNode, Position::Constant(property), Position::Slot(column)]
        });
        Self { triples: triples.collect() }
    }

    /// Hashes the values that the template takes from a solution.
    pub fn hash(&self, solution: &Solution) -> u64 {
        hash_values(self.triples.iter().flatten().filter_map(|position| match position {
            Position::Slot(slot) => Some(solution[*slot].as_ref()),
            _ => None,
        }))
    }

    pub fn derive<'s>(
        &self,
        Author { plan, names, digest, stamp_at }: Author<'_>,
        (members, [first_time, last_time]): (&[Member], [Time; 2]),
        solutions: impl Iterator<Item = &'s Solution>,
        max_bytes: usize,
    ) -> Result<Event, Notice> {
        let id = format!("{}{digest:032x}", names.id_prefix);
        let node = Term::iri(&format!("{id}#event"));

        let mut triples = self.instantiate(&node, &plan.constants, solutions, max_bytes)?;
        let said: HashSet<Term> = triples
            .iter()
            .filter(|triple| triple.subject == node)
            .map(|triple| triple.predicate.clone())
            .collect();
        let start = first_time.to_term();
        let unsaid = [(&*START_TIME, &start), (&*EVENT_PATTERN, &names.pattern), (&*SOURCE, &*ENGINE_SOURCE)]
            .into_iter();
        let unsaid = unsaid.chain(members.iter().map(|member| (&*MEMBERS, member.event.node())));
        triples.extend(
            unsaid
                .filter(|(predicate, _)| !said.contains(*predicate))
                .map(|(predicate, object)| Triple::new(&node, predicate, object)),
        );
        let defaults = Defaults { stream: &names.stream, time: last_time, serial: 0, seed: None };
        Draft { name: None, triples }
            .finish_stamped(Term::iri(&id), node, defaults, |time| Some(stamp_at(time)))
            .map_err(Notice::InvalidEvent)
    }

    /// A list gives a triple for each round, and two in one triple go side by side.
    fn instantiate<'s>(
        &self,
        node: &Term,
        constants: &[Term],
        solutions: impl Iterator<Item = &'s Solution>,
        max_bytes: usize,
    ) -> Result<Vec<Triple>, Notice> {
        let mut triples = Vec::new();
        let mut seen = HashSet::default();
        let mut bytes = 0;
        for (number, solution) in solutions.enumerate() {
            let term = |position: &Position| match position {
                Position::Constant(term) => Some(term.clone()),
                Position::Parameter(number) => Some(constants[*number].clone()),
                Position::Slot(slot) => solution[*slot].clone(),
                Position::EventNode => Some(node.clone()),
                Position::Blank(label) => Some(Term::blank(&format!("{label} {number}"))),
            };
            for terms in self.triples.iter().flat_map(|positions| by_round(positions.each_ref().map(term))) {
                let [Some(subject), Some(predicate), Some(object)] = terms else { continue };
                let triple = Triple { subject, predicate, object };
                if !triple.is_valid() || !seen.insert(triple.clone()) {
                    continue;
                }
                bytes += triple.text_len();
                if bytes > max_bytes {
                    return Err(Notice::EventTooLarge(max_bytes));
                }
                triples.push(triple);
            }
        }
        // The node's triples go last, to be together with those that are added.
        triples.sort_by_key(|triple| triple.subject == *node);
        Ok(triples)
    }
}

fn by_round(terms: [Option<Term>; 3]) -> SmallVec<[[Option<Term>; 3]; 1]> {
    let mut lists = terms.each_ref().map(|term| List::items(term.as_ref()?));
    if lists.iter().all(Option::is_none) {
        drop(lists);
        return [terms].into();
    }
    let mut next = |at: usize| match &mut lists[at] {
        Some(items) => Some(items.next()?.1),
        None => Some(terms[at].clone()),
    };
    std::iter::from_fn(|| Some([next(0)?, next(1)?, next(2)?])).collect()
}
