//! Puts the historic part together from all the places that add to it.

use bdpl_sparql::algebra::{Variables, children_mut, for_each_exists, mentioned, possible, reads_data};
use bdpl_sparql::{IN_UNION, union_stream};
use oxrdf::{NamedNode, Variable};
use spargebra::algebra::{Expression, GraphPattern};
use spargebra::term::{NamedNodePattern, TriplePattern};

use super::streams::streams_of;
use super::{bound_anywhere, expression_variables, warn_unbound};
use crate::syntax::{Fragments, LooseFilter, Query, Text, Tokens};
use crate::{Diagnostic, Historic, Streams};

pub(super) struct Builder {
    pattern: GraphPattern,
    /// The variables of the match.
    real_time: Variables,
    text: Vec<String>,
    taken: usize,
}

impl Builder {
    /// `filters` stood at the end of the event pattern.
    pub fn new(
        fragments: &Fragments<'_>,
        query: &Query,
        filters: Vec<LooseFilter>,
    ) -> Result<Self, Diagnostic> {
        let source = fragments.source;
        let real_time = query.tree.nodes.last().map(|root| root.possible.clone()).unwrap_or_default();
        let tokens = filters.first().map_or(query.historic_tokens.start, |first| first.tokens.start)
            ..query.historic_tokens.end;
        let mut text: Vec<String> = filters
            .iter()
            .map(|filter| format!("FILTER {}", source.excerpt(filter.tokens.clone())))
            .collect();
        text.extend([&query.historic_tokens, &query.values].map(|tokens| source.excerpt(tokens.clone())));

        let filtered = |inner, filter: LooseFilter| GraphPattern::Filter {
            expr: filter.expression,
            inner: Box::new(inner),
        };
        let mut pattern = filters.into_iter().fold(query.historic.clone(), filtered);
        let bound = &real_time | &bound_anywhere(&pattern);
        warn_unbound(
            fragments,
            &tokens,
            &expression_variables(&pattern),
            &bound,
            "an expression with it fails",
        );
        if !query.values.is_empty() {
            pattern = GraphPattern::Join {
                left: Box::new(pattern),
                right: Box::new(fragments.group(query.values.clone(), false)?),
            };
        }
        Ok(Self { pattern, real_time, text, taken: 0 })
    }

    /// What the results can use.
    pub fn bound(&self) -> Variables {
        &self.real_time | &possible(&self.pattern)
    }

    /// An EXISTS in SELECT, HAVING or ORDER BY reads the history, so it is worked out here, into a variable.
    pub fn take_exists(&mut self, expression: &mut Expression) {
        for_each_exists(expression, &mut |exists| {
            self.taken += 1;
            let variable = Variable::new_unchecked(format!("exists {}", self.taken));
            let expression = std::mem::replace(exists, variable.clone().into());
            self.text.push(format!("BIND ({expression} AS ?_exists{})", self.taken));
            self.pattern = GraphPattern::Extend {
                inner: Box::new(std::mem::take(&mut self.pattern)),
                variable,
                expression,
            };
        });
    }

    pub fn finish(
        mut self,
        fragments: &Fragments<'_>,
        query: &Query,
    ) -> Result<Option<Historic>, Diagnostic> {
        let dataset = fragments
            .query(&[Text::Fixed("ASK"), Text::Tokens(query.from.clone()), Text::Fixed("{}")])?
            .dataset()
            .cloned();
        if self.pattern == GraphPattern::default() {
            return Ok(None);
        }
        confine_graphs(&mut self.pattern, None);
        let lookups = lookups(fragments)?
            .into_iter()
            .map(|(streams, tokens)| (streams, fragments.source.excerpt(tokens)));
        let lookups = Vec::from_iter(lookups);
        // FROM may name an event of any stream.
        let from_any =
            dataset.as_ref().is_some_and(|dataset| !dataset.default.is_empty()) && reads_data(&self.pattern);
        let start = if from_any { Streams::All } else { Streams::NONE };
        self.text.retain(|part| !part.is_empty());
        Ok(Some(Historic {
            inputs: mentioned(&self.pattern).intersection(&self.real_time).cloned().collect(),
            streams: lookups.iter().fold(start, |all, (streams, _)| all.union(streams)),
            pattern: self.pattern,
            dataset,
            lookups,
            text: self.text.join(" "),
        }))
    }
}

/// GRAPH and HISTORIC are refused in the event pattern, so every one in the text is the historic part's.
pub(super) fn lookups(fragments: &Fragments<'_>) -> Result<Vec<(Streams, Tokens)>, Diagnostic> {
    let source = fragments.source;
    let (mut found, mut inside_until) = (Vec::new(), 0);
    for at in (0..source.tokens.len()).filter(|at| !source.is_in_service(*at)) {
        let end = source.after(at + 2);
        let streams = if source.is(at, "HISTORIC") {
            inside_until = inside_until.max(end);
            Streams::of(vec![fragments.iri(at + 1)?])
        } else if source.is(at, "GRAPH") && at >= inside_until {
            streams_of(&fragments.group(at + 2..end, true)?, &mut Vec::new())
        } else {
            continue;
        };
        found.push((streams, at..end));
    }
    Ok(found)
}

/// Makes each GRAPH inside a HISTORIC range over that stream's events alone.
pub(crate) fn confine_graphs(pattern: &mut GraphPattern, around: Option<&NamedNode>) {
    let union = match pattern {
        GraphPattern::Service { .. } => return,
        GraphPattern::Graph { name: NamedNodePattern::NamedNode(name), .. } => {
            union_stream(&bdpl_event::Term::from_rdf(&*name)).map(|_| name.clone())
        }
        _ => None,
    };
    let (patterns, expressions) = children_mut(pattern);
    patterns.into_iter().for_each(|inner| confine_graphs(inner, union.as_ref().or(around)));
    for expression in expressions {
        for_each_exists(expression, &mut |exists| {
            if let Expression::Exists(inner) = exists {
                confine_graphs(inner, around);
            }
        });
    }
    if let (GraphPattern::Graph { name, .. }, None, Some(around)) = (&*pattern, union, around) {
        let mark = NamedNode::new_unchecked(IN_UNION.text());
        let is_member = TriplePattern {
            subject: name.clone().into(),
            predicate: mark.clone().into(),
            object: mark.into(),
        };
        let right = GraphPattern::Graph {
            name: around.clone().into(),
            inner: Box::new(GraphPattern::Bgp { patterns: vec![is_member] }),
        };
        *pattern = GraphPattern::Join { left: Box::new(std::mem::take(pattern)), right: Box::new(right) };
    }
}
