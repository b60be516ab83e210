//! The grammar outside the event pattern.

use spargebra::algebra::GraphPattern;

use super::cursor::Cursor;
use super::fragments::AGGREGATES;
use super::{Fragments, Kind, Source, Tokens, Tree, pattern};
use crate::{Diagnostic, Policy, TimeSource};

/// A query taken apart. Ranges of tokens include the keyword that begins them, and are empty where it is absent.
pub(crate) struct Query {
    pub head: Head,
    pub from: Tokens,
    pub tree: Tree,
    pub historic: GraphPattern,
    pub historic_tokens: Tokens,
    pub having: Tokens,
    /// ORDER BY, LIMIT and OFFSET.
    pub modifiers: Tokens,
    pub values: Tokens,
    pub policy: Policy,
    pub time: TimeSource,
}

pub(crate) enum Head {
    /// What follows SELECT.
    Select(Tokens),
    /// The template, with its braces.
    Construct(Tokens),
}

const AFTER_MODIFIERS: [&str; 5] = ["VALUES", "POLICY", "TIME", "HAVING", "GROUP"];

/// query = Prologue head from "WHERE"? "{" body "}" SolutionModifier (option | ValuesClause)*
pub(crate) fn parse<'a>(source: &'a Source<'a>) -> Result<(Fragments<'a>, Query), Diagnostic> {
    let (mut fragments, at) = prologue(source)?;
    let mut cursor = Cursor { source, at };
    let head = head(&mut cursor, &mut fragments)?;
    let from = if cursor.is("FROM") { cursor.until(&["WHERE", "{"]) } else { 0..0 };
    cursor.eat("WHERE");
    let braces = cursor.bracketed("{", "WHERE and `{`")?;
    let (tree, historic_tokens) = body(&fragments, braces.start + 1..braces.end - 1)?;
    let historic = fragments.group(historic_tokens.clone(), false)?;

    if cursor.is("GROUP") {
        return Err(source.not_supported(cursor.at, "GROUP BY over matches"));
    }
    let mut having = cursor.at..cursor.at;
    if cursor.eat("HAVING") {
        having.end = cursor.until(&[&AFTER_MODIFIERS[..], &["ORDER", "LIMIT", "OFFSET"]].concat()).end;
    }
    let has_modifiers = source.is_any(cursor.at, &["ORDER", "LIMIT", "OFFSET"]);
    let modifiers = if has_modifiers { cursor.until(&AFTER_MODIFIERS) } else { 0..0 };
    refuse_aggregates(source, modifiers.clone(), "an aggregate in ORDER BY")?;

    let (policy, time) = Default::default();
    let mut query =
        Query { head, from, tree, historic, historic_tokens, having, modifiers, values: 0..0, policy, time };
    options(&mut cursor, &mut query)?;
    Ok((fragments, query))
}

/// Gives what it declares, and the token after it.
pub(crate) fn prologue<'a>(source: &'a Source<'a>) -> Result<(Fragments<'a>, usize), Diagnostic> {
    let (mut cursor, mut fragments) = (Cursor { source, at: 0 }, Fragments::new(source));
    loop {
        let name = if cursor.eat("PREFIX") {
            let name = cursor.source.text(cursor.at).strip_suffix(':').filter(|name| !name.contains(':'));
            let name = name.ok_or_else(|| cursor.expected("a prefix such as `bank:`"))?;
            cursor.take(&[Kind::Name], "a prefix such as `bank:`")?;
            Some(name)
        } else if cursor.eat("BASE") {
            None
        } else {
            return Ok((fragments, cursor.at));
        };
        let iri = fragments.iri(cursor.take(&[Kind::Iri], "an IRI in angle brackets")?)?;
        fragments.declare(name, iri.text());
    }
}

/// head = "SELECT" "RSTREAM"? the rest of a SelectClause | "CONSTRUCT" ConstructTemplate
fn head(cursor: &mut Cursor<'_>, fragments: &mut Fragments<'_>) -> Result<Head, Diagnostic> {
    if cursor.eat("SELECT") {
        cursor.eat("RSTREAM");
        let clause = cursor.until(&["FROM", "WHERE", "{"]);
        if clause.is_empty() {
            return Err(cursor.expected("a variable, `(` or `*` after SELECT"));
        }
        refuse_aggregates(cursor.source, clause.clone(), "an aggregate in SELECT over matches")?;
        return Ok(Head::Select(clause));
    }
    cursor.expect("CONSTRUCT", "PREFIX, SELECT or CONSTRUCT")?;
    fragments.template = cursor.bracketed("{", "`{` and a template after CONSTRUCT")?;
    if cursor.is("CONSTRUCT") {
        return Err(cursor.source.not_supported(cursor.at, "more than one CONSTRUCT"));
    }
    Ok(Head::Construct(fragments.template.clone()))
}

/// Those in the sub-SELECT of an EXISTS are SPARQL's own, and may stay.
fn refuse_aggregates(source: &Source<'_>, tokens: Tokens, what: &str) -> Result<(), Diagnostic> {
    let mut at = tokens.start;
    while at < tokens.end {
        if source.is_any(at, &AGGREGATES) {
            return Err(source.not_supported(at, what));
        }
        at = if source.is(at, "{") { source.after(at) } else { at + 1 };
    }
    Ok(())
}

/// body = any "."? GroupGraphPatternSub
fn body(fragments: &Fragments<'_>, inside: Tokens) -> Result<(Tree, Tokens), Diagnostic> {
    let source = fragments.source;
    let Some(first_block) = source.find(inside.clone(), &["EVENT"]) else {
        return Err(
            source.error(inside.start, "a query needs a real-time part: expected `EVENT ?id { ... }` here")
        );
    };
    let start = inside.start + usize::from(source.is(inside.start, "{"));
    if source.is(start, "SELECT") && first_block < source.after(start - 1) {
        return Err(source.not_supported(start, "a SELECT around the event pattern"));
    }
    let mut cursor = Cursor { source, at: inside.start };
    let tree = pattern::parse(&mut cursor, fragments)?;
    cursor.eat(".");
    let historic = cursor.at..inside.end;
    match source.find(historic.clone(), &["EVENT", "WINDOW", "SEQ", "AND", "OR", "EQUALS"]) {
        Some(at) if at == historic.start && source.is(at - 1, ".") => {
            Err(source.error(at - 1, "this `.` ends the event pattern: expected none before the next step"))
        }
        Some(at) if source.is_any(historic.start, &["EVENT", "WINDOW", "NOT"]) || at == historic.start + 1 => {
            Err(cursor.expected("SEQ, AND, OR or EQUALS between two steps"))
        }
        Some(at) if source.is_any(at, &["EVENT", "WINDOW"]) => {
            Err(source.error(at, "this is in the historic part: expected the whole event pattern first, joined by SEQ, AND, OR or EQUALS"))
        }
        _ => Ok((tree, historic)),
    }
}

/// option = "POLICY" ("chronological" | "recent" | "next" | "all") | "TIME" "arrival"
fn options(cursor: &mut Cursor<'_>, query: &mut Query) -> Result<(), Diagnostic> {
    const POLICIES: [(&str, Policy); 4] = [
        ("chronological", Policy::Chronological),
        ("recent", Policy::Recent),
        ("next", Policy::Next),
        ("all", Policy::All),
    ];
    let (source, first) = (cursor.source, cursor.at);
    while cursor.at < source.tokens.len() {
        let start = cursor.at;
        if source.outermost(first..start).any(|at| source.is(at, source.text(start))) {
            return Err(
                source.error(start, format!("{} is given twice: expected it once", source.text(start)))
            );
        }
        if cursor.eat("POLICY") {
            let policy = POLICIES.iter().find(|(name, _)| cursor.eat(name));
            query.policy = policy.ok_or_else(|| cursor.expected("chronological, recent, next or all"))?.1;
        } else if cursor.eat("TIME") {
            cursor.expect("arrival", "`arrival` after TIME")?;
            query.time = TimeSource::Arrival;
        } else if cursor.eat("VALUES") {
            cursor.until(&["{"]);
            query.values = start..cursor.bracketed("{", "the rows of VALUES")?.end;
        } else {
            return Err(cursor.expected(
                "the end of the query, or in this order: HAVING, ORDER BY, LIMIT, VALUES, POLICY, TIME",
            ));
        }
    }
    Ok(())
}
