//! STDDEV, MEDIAN and PERCENTILE in a sub-SELECT, as the library's custom aggregates.

use bdpl_event::Term;
use oxrdf::NamedNode;
use spareval::{AggregateFunctionAccumulator, QueryEvaluator};
use spargebra::algebra::{AggregateExpression, AggregateFunction, GraphPattern};

use crate::algebra::{Part, parts};
use crate::{Accumulator, Over};

pub(super) fn named_in(pattern: &GraphPattern) -> Vec<NamedNode> {
    let calls = parts(pattern).flat_map(|part| match part {
        Part::Pattern(GraphPattern::Group { aggregates, .. }) => &aggregates[..],
        _ => &[],
    });
    let name = |(_, call): &(_, AggregateExpression)| match call {
        AggregateExpression::FunctionCall { name: AggregateFunction::Custom(name), .. } => Some(name.clone()),
        _ => None,
    };
    calls.filter_map(name).collect()
}

pub(super) fn register(names: &[NamedNode], evaluator: QueryEvaluator) -> QueryEvaluator {
    let known = names.iter().filter_map(|name| Some((name, Over::Solutions.aggregate(name.as_str(), None)?)));
    known.fold(evaluator, |evaluator, (name, aggregate)| {
        evaluator.with_custom_aggregate_function(name.clone(), move || Box::new(aggregate.start()))
    })
}

impl AggregateFunctionAccumulator for Accumulator {
    fn accumulate(&mut self, element: oxrdf::Term) {
        self.push(Some(&Term::from_rdf(&element)));
    }

    fn finish(&mut self) -> Option<oxrdf::Term> {
        self.value().map(|term| term.to_rdf().into_owned())
    }
}
