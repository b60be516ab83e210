//! A CONSTRUCT that is run on each row, with its columns as variables, as Tarql does.

use std::borrow::Cow;

use bdpl_compiler::{Diagnostic, Form, QueryLimits};
use bdpl_event::{Event, Kind, Place, Term, Triple, vocab};
use bdpl_sparql::algebra::{
    Part, Variables, constant_in, endpoints, mentioned, parts, positions, possible, variable_in,
};
use bdpl_sparql::{Cell, Context, Fault, Pattern, Typing};
use oxrdf::Variable;
use spargebra::Query;
use spargebra::algebra::GraphPattern;
use spargebra::term::TermPattern;

use crate::field::Field;

const STEPS_FOR_A_ROW: u64 = 1_000_000;
/// A whole RDF document may take more.
const STEPS_FOR_A_TRIPLE: u64 = 100;
const OWN_VARIABLES: [&str; 3] = ["ROWNUM", "FILENAME", "ROW"];

#[derive(Debug)]
pub(crate) struct Map {
    pattern: Pattern,
    /// The variables that a row may bind. They come first among the pattern's variables.
    inputs: Vec<Variable>,
    bound: Variables,
    template: Vec<[Position; 3]>,
    /// Whether its template gives an `:endTime`.
    pub sets_time: bool,
}

#[derive(Debug)]
enum Position {
    Constant(Term),
    Cell(usize),
    Blank(String),
    Node,
}

pub(crate) fn variable_name(column: &str) -> String {
    column.replace(|letter: char| !letter.is_alphanumeric(), "_")
}

impl Map {
    pub fn new(name: &str, text: &str, limits: QueryLimits) -> Result<Self, Diagnostic> {
        let wrong = |message: &str| Diagnostic {
            place: Box::new(Place::at(name, 1, 1)),
            message: message.to_owned(),
        };
        let (Query::Construct { template, pattern, .. }, dialect) =
            bdpl_compiler::parse_query(name, text, limits)?
        else {
            return Err(wrong("a map must be a CONSTRUCT"));
        };
        let pattern = match pattern {
            GraphPattern::Project { inner, .. } => *inner,
            GraphPattern::Slice { .. } => {
                return Err(wrong(
                    "a map is run on each row apart: expected no LIMIT or OFFSET, but a FILTER on ?ROWNUM",
                ));
            }
            other => other,
        };
        if endpoints(&pattern).next().is_some() {
            return Err(wrong("a map reads one row: expected no SERVICE"));
        }
        let is_rebound = |part| matches!(part, Part::Pattern(GraphPattern::Extend { variable, expression, .. }) if mentioned(expression).contains(variable));
        if parts(&pattern).any(is_rebound) {
            return Err(wrong(
                "a BIND of this map gives a column's variable another value: expected a new variable after AS",
            ));
        }
        let computed = parts(&pattern).filter_map(|part| match part {
            Part::Pattern(GraphPattern::Extend { variable, .. }) => Some(variable.clone()),
            _ => None,
        });
        let mut used = mentioned(&pattern);
        used.extend(template.iter().flat_map(positions).filter_map(|position| {
            variable_in(&position).filter(|_| matches!(position, TermPattern::Variable(_)))
        }));
        let inputs = Vec::from_iter(&used - &computed.collect());
        let compiled = Pattern::new(&pattern, &inputs, &dialect.with_typing(Typing::Loose));
        let position = |position: TermPattern| match (constant_in(&position), &position) {
            (Some(term), _) if term.text() == Form::EVENT_NODE => Position::Node,
            (Some(term), _) => Position::Constant(term),
            (_, TermPattern::Variable(name)) => Position::Cell(
                compiled.variables().iter().position(|known| known == name).unwrap_or(usize::MAX),
            ),
            _ => Position::Blank(position.to_string()),
        };
        let mut template = Vec::from_iter(template.iter().map(|triple| positions(triple).map(position)));
        // The parser names `[]` at random, and the same file must give the same events.
        let mut labels = Vec::new();
        for label in template
            .iter_mut()
            .flatten()
            .filter_map(|position| if let Position::Blank(label) = position { Some(label) } else { None })
        {
            labels.push(label.clone());
            *label = labels.iter().position(|known| known == label).unwrap_or_default().to_string();
        }
        let sets_time = template
            .iter()
            .any(|triple| matches!(&triple[1], Position::Constant(name) if *name == *vocab::END_TIME));
        Ok(Self { bound: possible(&pattern), pattern: compiled, inputs, template, sets_time })
    }

    /// The variables that only a column can give a value.
    pub fn unbound(&self) -> impl Iterator<Item = &str> {
        self.inputs
            .iter()
            .filter(|name| !self.bound.contains(*name))
            .map(Variable::as_str)
            .filter(|name| !OWN_VARIABLES.contains(name))
    }

    /// Whether it uses what only a row has, and so is not for RDF.
    pub fn needs_rows(&self) -> bool {
        self.unbound().next().is_some()
            || self.inputs.iter().any(|name| ["ROW", "ROWNUM"].contains(&name.as_str()))
            || self.bound.is_empty()
    }

    /// Gives the template's triples for each solution. The map's triple patterns read `plain`, the row in
    /// the default mapping. A table's cells are strings, and JSON's values keep their types.
    pub fn apply(
        &self,
        plain: &Event,
        fields: &[Field],
        (file, number): (&str, u64),
        is_json: bool,
        max_bytes: usize,
    ) -> Result<Vec<Vec<Triple>>, Fault> {
        let input = |variable: &Variable| match variable.as_str() {
            "ROWNUM" => Some(Term::typed(&number.to_string(), &vocab::XSD_INTEGER)),
            "FILENAME" => Some(Term::string(file)),
            "ROW" => Some(plain.node().clone()),
            name => {
                let is_it = |field: &&Field| {
                    field
                        .name
                        .path
                        .chars()
                        .map(|letter| if letter.is_alphanumeric() { letter } else { '_' })
                        .eq(name.chars())
                };
                fields
                    .iter()
                    .find(is_it)
                    .map(|field| if is_json { field.value.clone() } else { Term::string(field.value.text()) })
            }
        };
        let inputs = Vec::from_iter(self.inputs.iter().map(|variable| input(variable).map(Cow::Owned)));
        let entropy = bdpl_event::Digest::new().term(plain.id()).finish() as u64;
        let mut context = Context::new(
            plain.time(),
            entropy,
            STEPS_FOR_A_ROW.max(STEPS_FOR_A_TRIPLE * plain.triples().len() as u64),
        );
        let mut all = Vec::new();
        let mut bytes = 0;
        let mut emit = |cells: &[Cell<'_>]| {
            let solutions = all.len() + 1;
            let triples: &mut Vec<Triple> = all.push_mut(Vec::new());
            let term = |position: &Position| match position {
                Position::Constant(term) => Some(term.clone()),
                Position::Cell(cell) => cells.get(*cell)?.as_deref().cloned(),
                Position::Blank(label) => Some(Term::blank(&format!("t{label}s{solutions}"))),
                Position::Node => Some(plain.node().clone()),
            };
            for triple in &self.template {
                if let [Some(subject), Some(predicate), Some(object)] = triple.each_ref().map(term)
                    && !subject.is_literal()
                    && predicate.kind() == Kind::Iri
                {
                    triples.push(Triple { subject, predicate, object });
                    bytes += triples[triples.len() - 1].text_len();
                }
            }
            bytes <= max_bytes
        };
        self.pattern
            .match_event(Some(plain), &inputs, &mut context, &mut emit)
            .and_then(|()| context.spend(0))?;
        Ok(all)
    }
}
