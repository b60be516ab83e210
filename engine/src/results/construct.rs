//! One match gives one derived event: the union of the template over its solutions, and what the template leaves
//! unsaid about the event node.

use bdpl_compiler::{Form, Plan};
use bdpl_event::vocab::{
    self, END_TIME, ENGINE_SOURCE, EVENT_PATTERN, IDS, MEMBERS, PATTERNS, SOURCE, START_TIME,
};
use bdpl_event::{Defaults, Digest, Draft, Event, Term, Triple};
use bdpl_sparql::algebra::{constant_in, positions};
use foldhash::HashSet;
use spargebra::term::{TermPattern, TriplePattern};

use super::Layout;
use crate::Notice;
use crate::matches::{Extent, Member, Solution};

#[derive(Debug)]
pub(crate) struct Template {
    triples: Vec<[Position; 3]>,
    id_prefix: String,
    pattern: Term,
    stream: Term,
}

#[derive(Debug)]
enum Position {
    Constant(Term),
    Slot(usize),
    EventNode,
    /// A new blank node for each solution.
    Blank(String),
}

impl Template {
    pub(super) fn new(triples: &[TriplePattern], layout: &mut Layout<'_>) -> Self {
        let plan = layout.plan;
        let mut position = |position: TermPattern| match (&position, constant_in(&position)) {
            (TermPattern::NamedNode(node), _) if node.as_str() == Form::EVENT_NODE => Position::EventNode,
            (_, Some(term)) => Position::Constant(term),
            (TermPattern::Variable(variable), _) => Position::Slot(layout.slot(variable)),
            (blank, _) => Position::Blank(blank.to_string()),
        };
        Self::of_query(plan, triples.iter().map(|triple| positions(triple).map(&mut position)).collect())
    }

    /// Gives the event's node a property for each column. Its solutions are rows.
    pub(super) fn of_rows(plan: &Plan) -> Self {
        let triples = plan.columns().unwrap_or_default().iter().enumerate().map(|(column, name)| {
            let property = Term::iri(&format!("{}var/{}", vocab::TYPES, vocab::escape(name.as_str())));
            [Position::EventNode, Position::Constant(property), Position::Slot(column)]
        });
        Self::of_query(plan, triples.collect())
    }

    fn of_query(plan: &Plan, triples: Vec<[Position; 3]>) -> Self {
        let name = vocab::escape(&plan.id);
        Self {
            triples,
            id_prefix: format!("{IDS}{name}-"),
            pattern: Term::iri(&format!("{PATTERNS}{name}")),
            stream: vocab::stream_named(&plan.id),
        }
    }

    /// Whether a result can have another time than its match.
    pub fn may_set_time(&self) -> bool {
        self.triples.iter().any(
            |[_, predicate, _]| !matches!(predicate, Position::Constant(constant) if *constant != *END_TIME),
        )
    }

    /// `serial` counts the query's results. With the members it decides the id, so a replay gives the same one.
    pub fn derive(
        &self,
        plan: &Plan,
        (members, extent): (&[Member], &Extent),
        solutions: &[&Solution],
        serial: u64,
        max_bytes: usize,
    ) -> Result<Event, Notice> {
        let mut digest = Digest::new();
        digest.bytes(&plan.fingerprint.to_be_bytes()).number(serial).number(extent.last_time.0);
        members.iter().fold(&mut digest, |digest, member| digest.term(member.event.id()));
        let id = format!("{}{:032x}", self.id_prefix, digest.finish());
        let node = Term::iri(&format!("{id}#event"));

        let mut triples = self.instantiate(&node, solutions, max_bytes)?;
        let said: HashSet<Term> = triples
            .iter()
            .filter(|triple| triple.subject == node)
            .map(|triple| triple.predicate.clone())
            .collect();
        let start = extent.first_time.to_term();
        let unsaid = [(&*START_TIME, &start), (&*EVENT_PATTERN, &self.pattern), (&*SOURCE, &*ENGINE_SOURCE)]
            .into_iter();
        let unsaid = unsaid.chain(members.iter().map(|member| (&*MEMBERS, member.event.node())));
        triples.extend(
            unsaid
                .filter(|(predicate, _)| !said.contains(*predicate))
                .map(|(predicate, object)| Triple::new(&node, predicate, object)),
        );
        let defaults = Defaults { stream: &self.stream, time: extent.last_time, serial, seed: None };
        Draft { name: None, triples }
            .finish_derived(Term::iri(&id), node, defaults)
            .map_err(Notice::InvalidEvent)
    }

    fn instantiate(
        &self,
        node: &Term,
        solutions: &[&Solution],
        max_bytes: usize,
    ) -> Result<Vec<Triple>, Notice> {
        let (mut triples, mut seen, mut bytes) = (Vec::new(), HashSet::default(), 0);
        for (number, solution) in solutions.iter().enumerate() {
            let term = |position: &Position| match position {
                Position::Constant(term) => Some(term.clone()),
                Position::Slot(slot) => solution[*slot].clone(),
                Position::EventNode => Some(node.clone()),
                Position::Blank(label) => Some(Term::blank(&format!("{label} {number}"))),
            };
            for positions in &self.triples {
                let [Some(subject), Some(predicate), Some(object)] = positions.each_ref().map(term) else {
                    continue;
                };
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
