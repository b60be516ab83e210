use std::sync::Arc;

use bdpl_event::Term;
use bdpl_event::vocab::{RDF, RDFS, XSD};
use bdpl_sparql::algebra::{Part, count_triples, parts};
use bdpl_sparql::{Dialect, FN, FunctionError, GEOF, MATH, Over, Typing, XPATH, check_call};
use spargebra::algebra::{Expression, Function, GraphPattern};
use spargebra::{GraphUpdateOperation, Query, SparqlParser, Update};

use super::syntax_error::{Fragment, VALID_IRI};
use super::words::Words;
use super::{AGGREGATES, Kind, Source, Tokens};
use crate::Diagnostic;

/// Has spargebra parse the pieces of SPARQL in a query, each wrapped in just enough text to be a query.
pub(crate) struct Fragments<'a> {
    pub source: &'a Source<'a>,
    pub dialect: Dialect,
    parser: SparqlParser,
    /// The tokens of each CONSTRUCT template.
    pub templates: Vec<Tokens>,
    pub warnings: std::cell::RefCell<Vec<Diagnostic>>,
}

#[derive(Clone)]
pub(crate) enum Text {
    Fixed(&'static str),
    Tokens(Tokens),
    /// Tokens in which an aggregate ranges over matches.
    Clause(Tokens),
}

/// The library joins them in time that grows with the square of their number, and on the stack.
const MAX_TRIPLES: usize = 256;

impl<'a> Fragments<'a> {
    pub(super) fn new(source: &'a Source<'a>) -> Self {
        let dialect = Dialect { typing: Typing::Loose, ..Dialect::default() };
        let mut fragments = Self {
            source,
            dialect,
            parser: SparqlParser::new(),
            templates: Vec::new(),
            warnings: Default::default(),
        };
        for (name, iri) in [
            ("rdf", RDF),
            ("rdfs", RDFS),
            ("owl", "http://www.w3.org/2002/07/owl#"),
            ("xsd", XSD),
            ("fn", FN),
        ] {
            fragments.declare(Some(name), iri);
        }
        // Results are written with the query's prefixes, so these come only where they are used.
        for (name, iri) in
            [("math", MATH), ("geof", GEOF), ("uom", "http://www.opengis.net/def/uom/OGC/1.0/")]
        {
            if (0..source.tokens.len())
                .any(|at| source.text(at).split_once(':').is_some_and(|(prefix, _)| prefix == name))
            {
                fragments.declare(Some(name), iri);
            }
        }
        fragments
    }

    /// Declares a prefix or, with no name, the base. `iri` is absolute.
    pub fn declare(&mut self, name: Option<&str>, iri: &str) {
        let parser = std::mem::take(&mut self.parser);
        self.parser = match name {
            Some(name) => {
                Arc::make_mut(&mut self.dialect.prefixes).insert(name.to_owned(), iri.to_owned());
                parser.with_prefix(name, iri)
            }
            None => parser.with_base_iri(self.dialect.base.insert(iri.to_owned()).as_str()),
        }
        .unwrap_or_default();
    }

    pub fn warn(&self, at: usize, message: impl Into<String>) {
        self.warnings.borrow_mut().push(self.source.error(at, message));
    }

    /// The IRI that an IRI token or a prefixed name stands for.
    pub fn iri(&self, at: usize) -> Result<Term, Diagnostic> {
        self.check_prefix(at)?;
        let parsed = self.parser.clone().parse_query(&format!("ASK FROM {} {{}}", self.source.text(at))).ok();
        let iri = parsed.as_ref().and_then(|query| query.dataset()?.default.first()).map(Term::from_rdf);
        iri.ok_or_else(|| self.source.expected(at, VALID_IRI))
    }

    /// A group pattern, in braces or as what would be inside them.
    pub fn group(&self, tokens: Tokens, has_braces: bool) -> Result<GraphPattern, Diagnostic> {
        self.refuse_aggregates(tokens.clone())?;
        let (open, close) = if has_braces { ("SELECT *", "") } else { ("SELECT * {", "}") };
        Ok(match self.select(&[Text::Fixed(open), Text::Tokens(tokens), Text::Fixed(close)])? {
            GraphPattern::Project { inner, .. } => *inner,
            other => other,
        })
    }

    /// What follows FILTER or FOR.
    pub fn constraint(&self, tokens: Tokens) -> Result<Expression, Diagnostic> {
        self.refuse_aggregates(tokens.clone())?;
        self.expression(tokens.start, [Text::Fixed(""), Text::Tokens(tokens), Text::Fixed("")])
    }

    /// The pieces together are a Constraint, which begins at this token.
    pub fn expression(&self, start: usize, pieces: [Text; 3]) -> Result<Expression, Diagnostic> {
        match self
            .select(&[&[Text::Fixed("SELECT * { FILTER")], &pieces[..], &[Text::Fixed("}")]].concat())?
        {
            GraphPattern::Project { ref inner, .. } if let GraphPattern::Filter { expr, .. } = &**inner => {
                Ok(expr.clone())
            }
            _ => Err(self.source.expected(start, "an expression")),
        }
    }

    pub fn select(&self, pieces: &[Text]) -> Result<GraphPattern, Diagnostic> {
        self.query(pieces).map(|query| pattern_of(&query).clone())
    }

    pub fn query(&self, pieces: &[Text]) -> Result<Query, Diagnostic> {
        let mut words = Words::new(self, self.parser.clone());
        pieces.iter().try_for_each(|piece| words.add(piece))?;
        let fragment = Fragment {
            rule: SparqlParser::parse_query,
            source: self.source,
            parser: &words.parser,
            words: words.all,
        };
        let query = fragment.parse()?;
        let tokens: Vec<usize> = fragment.words.iter().filter_map(|word| word.1).collect();
        self.check(pattern_of(&query), &tokens)?;
        Ok(query)
    }

    pub fn update(&self, tokens: Tokens) -> Result<Update, Diagnostic> {
        // Each operation may declare more prefixes, which only the library then knows.
        let declares_more = self.source.find(tokens.clone(), &["PREFIX"]).is_some();
        let mut words = Words::new(self, self.parser.clone());
        match declares_more {
            true => words.all.extend(tokens.clone().map(|at| (self.source.text(at).to_owned(), Some(at)))),
            false => words.add(&Text::Tokens(tokens.clone()))?,
        }
        let update = Fragment {
            rule: SparqlParser::parse_update,
            source: self.source,
            parser: &words.parser,
            words: words.all,
        }
        .parse()?;
        let tokens = Vec::from_iter(tokens);
        for operation in &update.operations {
            if let GraphUpdateOperation::DeleteInsert { pattern, .. } = operation {
                self.check(pattern, &tokens)?;
            }
        }
        Ok(update)
    }

    fn check(&self, pattern: &GraphPattern, tokens: &[usize]) -> Result<(), Diagnostic> {
        if count_triples(pattern) > MAX_TRIPLES {
            let message =
                format!("what begins here has more than {MAX_TRIPLES} triple patterns, which is the limit");
            return Err(self.source.error(tokens[0], message));
        }
        self.check_calls(pattern, tokens)
    }

    pub(super) fn check_prefix(&self, at: usize) -> Result<(), Diagnostic> {
        let text = self.source.text(at);
        match text.split_once(':').filter(|_| self.source.kind(at) == Some(Kind::Name)) {
            Some((prefix, _)) if !self.dialect.prefixes.contains_key(prefix) => {
                let iri = if prefix.is_empty() { bdpl_event::vocab::TYPES } else { "..." };
                Err(self.source.error(at, format!("the prefix `{prefix}:` is not declared: expected `PREFIX {prefix}: <{iri}>` before the query")))
            }
            _ => Ok(()),
        }
    }

    fn refuse_aggregates(&self, tokens: Tokens) -> Result<(), Diagnostic> {
        match tokens.clone().find(|at| self.source.is_any(*at, &AGGREGATES) && !self.source.is_on_lists(*at)) {
            Some(at) if self.source.find(tokens.start..at, &["SELECT"]).is_none() => Err(self
                .source
                .error(at, "an aggregate cannot stand here: expected it in SELECT, HAVING or a sub-SELECT, or with EACH for a list")),
            _ => Ok(()),
        }
    }

    fn check_calls(&self, pattern: &GraphPattern, tokens: &[usize]) -> Result<(), Diagnostic> {
        // Another endpoint may have functions of its own.
        let mut foreign: usize = 0;
        for part in parts(pattern) {
            if let Some(left) = foreign.checked_sub(1) {
                foreign = left;
                continue;
            }
            if let Part::Pattern(GraphPattern::Service { inner, .. }) = part {
                foreign = parts(&**inner).count();
            }
            let Part::Expression(call @ Expression::FunctionCall(function, arguments)) = part else {
                continue;
            };
            if [Over::Each, Over::Matches].iter().any(|over| over.call_in(call).is_some()) {
                continue;
            }
            let Err(error) = check_call(function, arguments, &self.dialect) else { continue };
            let at = self.locate_call(function, arguments, tokens);
            match error {
                FunctionError::Regex(_) => self.warn(at, error.to_string()),
                _ => return Err(self.source.error(at, error.to_string())),
            }
        }
        Ok(())
    }

    /// The algebra has no positions, so this finds a call of that name, and if it can, with that second argument.
    fn locate_call(&self, function: &Function, arguments: &[Expression], tokens: &[usize]) -> usize {
        let source = self.source;
        let calls = tokens.iter().copied().filter(|at| source.is(at + 1, "(")).filter(|at| match function {
            Function::Custom(name) if name.as_str() == XPATH => source.is(*at, "XPATH"),
            Function::Custom(name) => self.iri(*at).is_ok_and(|iri| iri.text() == name.as_str()),
            _ => source.is(*at, &function.to_string()),
        });
        let calls: Vec<usize> = calls.collect();
        let has_argument = |at: &&usize| match arguments.get(1) {
            Some(Expression::Literal(text)) => {
                source.excerpt(**at..source.after(**at + 1)).contains(text.value())
            }
            _ => true,
        };
        *calls.iter().find(has_argument).or(calls.first()).unwrap_or(&tokens[0])
    }
}

fn pattern_of(query: &Query) -> &GraphPattern {
    let (Query::Select { pattern, .. }
    | Query::Construct { pattern, .. }
    | Query::Describe { pattern, .. }
    | Query::Ask { pattern, .. }) = query;
    pattern
}
