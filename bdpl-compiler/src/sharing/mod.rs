//! Queries that differ only in constants have one [`Shape`] between them, so that each takes little memory.

mod lifter;
mod pool;
mod wording;

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use bdpl_event::Term;
use bdpl_sparql::Constants;
pub(crate) use lifter::Lifter;
pub use pool::Pool;
pub(crate) use wording::Wording;

use crate::{Form, Operator, Plan, Shape};

/// The first query that had a shape. It is no part of that: the others only keep how they differ from it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    text: String,
    constants: Constants,
}

impl PartialEq for Sample {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Sample {}

impl Hash for Sample {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

pub(crate) fn share(plan: Plan, text: &str) -> Plan {
    static SHAPES: LazyLock<(foldhash::quality::RandomState, Mutex<Pool<Shape>>)> =
        LazyLock::new(Default::default);
    let (mut shape, mut lifter) = (Arc::unwrap_or_clone(plan.shape), Lifter::default());
    lift(&mut shape, &mut lifter);
    let hash = SHAPES.0.hash_one(&shape);
    let mut shapes = SHAPES.1.lock().unwrap_or_else(PoisonError::into_inner);
    let shape = shapes.find(hash, |known| *known == shape).unwrap_or_else(|| {
        let constants = lifter.finish(&[]).iter().map(Term::lasting).collect();
        shapes.add(hash, Shape { sample: Sample { text: text.to_owned(), constants }, ..shape })
    });
    drop(shapes);
    let Sample { text: sample, constants } = &shape.sample;
    Plan { constants: lifter.finish(constants), wording: Some(Wording::new(text, sample)), shape, ..plan }
}

/// What is not taken out here stays in the shape, which only queries with the very same then share.
fn lift(shape: &mut Shape, lifter: &mut Lifter) {
    for node in &mut shape.nodes {
        let is_compiled = match &mut node.operator {
            Operator::Block(block) => {
                block.text = String::new();
                lifter.block(&mut block.pattern, &shape.dialect)
            }
            operator => matches!(operator, Operator::Pair { .. }),
        };
        for filter in node.filters.iter_mut().filter(|_| is_compiled) {
            filter.text = String::new();
            lifter.condition(&mut filter.expression);
        }
    }
    if let Some(historic) = &mut shape.historic {
        lifter.relabel_all(&mut historic.pattern);
    }
    if let Form::Construct { cases, .. } = &mut shape.output.form {
        cases.iter_mut().for_each(|case| lifter.template(&mut case.template));
    }
}

impl Plan {
    /// The same query with a shape of its own, in which constants and texts stand as they were written. It is for explaining.
    pub fn written(&self) -> &Self {
        self.wording.as_ref().map_or(self, |wording| wording.plan(self, &self.shape.sample.text))
    }
}
