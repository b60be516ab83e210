//! SPARQL with no event pattern around it, under the same limits and with the same messages as BDPL.

use bdpl_sparql::algebra::with_stack_for;
use bdpl_sparql::{Constants, Dialect, TextVariables, Typing};
use spargebra::algebra::GraphPattern;
use spargebra::{GraphUpdateOperation, Query, Update};

use crate::analysis::confine_graphs;
use crate::sharing::Parameters;
use crate::syntax::{Fragments, Source, Text, Tokens, prologue};
use crate::{Diagnostic, QueryLimits};

/// A group pattern to test events with.
#[derive(Clone, Debug)]
pub struct ContentFilter {
    /// With [parameters](bdpl_sparql::algebra::parameter) for the `constants`, as in a [`Shape`](crate::Shape).
    pub pattern: GraphPattern,
    pub constants: Constants,
    pub dialect: Dialect,
}

/// Parses a SPARQL query. Messages name `file` as the place of the text.
pub fn parse_query(file: &str, text: &str, limits: QueryLimits) -> Result<(Query, Dialect), Diagnostic> {
    parse(file, text, limits, |fragments, tokens| {
        if !fragments.source.is_any(tokens.start, &["SELECT", "ASK", "CONSTRUCT", "DESCRIBE"]) {
            return Err(fragments
                .source
                .expected(tokens.start, "PREFIX, SELECT, ASK, CONSTRUCT or DESCRIBE"));
        }
        let mut query = fragments.query(&[Text::Tokens(tokens)])?;
        let (Query::Select { pattern, .. }
        | Query::Construct { pattern, .. }
        | Query::Describe { pattern, .. }
        | Query::Ask { pattern, .. }) = &mut query;
        confine_graphs(pattern, None);
        Ok((query, fragments.dialect.with_typing(Typing::Strict)))
    })
}

/// Whether the text begins as a SPARQL update does, and not as a query.
pub fn is_update(text: &str) -> bool {
    const KEYWORDS: [&str; 10] =
        ["INSERT", "DELETE", "WITH", "LOAD", "CLEAR", "DROP", "CREATE", "ADD", "MOVE", "COPY"];
    crate::syntax::first_keyword(text)
        .is_some_and(|word| KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(word)))
}

/// Whether an update has ADD, COPY or MOVE. The parser turns these into operations that look like any with a WHERE.
pub fn copies_graphs(text: &str, limits: QueryLimits) -> bool {
    parse("update", text, limits, |fragments, tokens| {
        Ok(fragments.source.find(tokens, &["ADD", "COPY", "MOVE"]))
    })
    .is_ok_and(|keyword| keyword.is_some())
}

pub fn parse_update(file: &str, text: &str, limits: QueryLimits) -> Result<(Update, Dialect), Diagnostic> {
    parse(file, text, limits, |fragments, tokens| {
        let mut update = fragments.update(tokens)?;
        for operation in &mut update.operations {
            if let GraphUpdateOperation::DeleteInsert { pattern, .. } = operation {
                confine_graphs(pattern, None);
            }
        }
        Ok((update, fragments.dialect.with_typing(Typing::Strict)))
    })
}

/// Parses prefixes and then what could stand in an EVENT block, with or without its braces. `:` is declared already.
pub fn parse_filter(file: &str, text: &str, limits: QueryLimits) -> Result<ContentFilter, Diagnostic> {
    parse(file, text, limits, |fragments, tokens| {
        let source = fragments.source;
        if !fragments.dialect.prefixes.contains_key("") {
            fragments.declare(Some(""), bdpl_event::vocab::TYPES);
        }
        if let Some(at) = source.find(tokens.clone(), &["GRAPH", "HISTORIC", "SERVICE"]) {
            return Err(source.error(at, "a filter reads one event: expected no GRAPH, HISTORIC or SERVICE"));
        }
        let (mut pattern, mut parameters) = (fragments.group(tokens, false)?, Parameters::default());
        let mut text_variables = TextVariables::default();
        text_variables.add_event_pattern(&pattern);
        let dialect = Dialect { text_variables: text_variables.finish().into(), ..fragments.dialect.clone() };
        parameters.block(&mut pattern, &dialect);
        Ok(ContentFilter { pattern, constants: parameters.finish(&[]), dialect })
    })
}

/// Gives a query that matches the events of `stream` that pass the filter, so that the filter can be checked as queries are.
pub fn filter_as_query(text: &str, stream: &bdpl_event::Term) -> Result<String, Diagnostic> {
    let text = text.strip_prefix('\u{FEFF}').unwrap_or(text);
    parse("filter", text, QueryLimits::default(), |fragments, tokens| {
        let start = fragments.source.tokens.get(tokens.start).map_or(text.len(), |token| token.bytes.start);
        let (prologue, pattern) = text.split_at(start);
        let (types, property) = (bdpl_event::vocab::TYPES, &*bdpl_event::vocab::STREAM);
        Ok(format!(
            "PREFIX : <{types}> {prologue}\nSELECT * {{ EVENT ?filtered_event {{ [] {property} {stream} . {pattern}\n}} }}"
        ))
    })
}

/// `rest` gets the tokens after the prologue.
fn parse<T>(
    file: &str,
    text: &str,
    limits: QueryLimits,
    rest: impl FnOnce(&mut Fragments<'_>, Tokens) -> Result<T, Diagnostic>,
) -> Result<T, Diagnostic> {
    // An update's data makes it long, but no deeper.
    const MOST_NODES: usize = 16 << 10;
    let source = Source::scan(file, text.strip_prefix('\u{FEFF}').unwrap_or(text), limits)?;
    with_stack_for(256 + source.tokens.len().min(MOST_NODES), || {
        let (mut fragments, start) = prologue(&source)?;
        rest(&mut fragments, start..source.tokens.len())
    })
}
