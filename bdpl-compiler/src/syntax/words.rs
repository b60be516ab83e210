//! Spells BDPL's additions to SPARQL in SPARQL, for spargebra to parse.
//!
//! | BDPL | becomes |
//! | --- | --- |
//! | `XPATH`, `FIRST`, `LAST`, an aggregate over rounds or matches | a function with an IRI of ours |
//! | `PREV`, `MATCHED`, `WINDOW_START`, `WINDOW_END` | a variable that the engine binds |
//! | `HISTORIC`, `STATIC` | GRAPH, with a name of ours |

use bdpl_event::Digest;
use bdpl_sparql::{Over, STATIC_GRAPH, XPATH, stream_union};
use oxrdf::{NamedNode, Variable};
use spargebra::SparqlParser;

use super::cursor::Cursor;
use super::{Fragments, Kind, Source, Text, Tokens};
use crate::{Diagnostic, Form, Output};

/// SPARQL's own come first.
pub(crate) const AGGREGATES: [&str; 10] =
    ["COUNT", "SUM", "AVG", "MIN", "MAX", "SAMPLE", "GROUP_CONCAT", "STDDEV", "MEDIAN", "PERCENTILE"];
const OF_SPARQL: usize = 7;

pub(super) struct Words<'f, 'a> {
    fragments: &'f Fragments<'a>,
    source: &'a Source<'a>,
    /// It has been told of the aggregates that SPARQL lacks.
    pub parser: SparqlParser,
    /// Each with the token that it comes from.
    pub all: Vec<(String, Option<usize>)>,
}

impl<'f, 'a> Words<'f, 'a> {
    pub fn new(fragments: &'f Fragments<'a>, parser: SparqlParser) -> Self {
        Self { fragments, source: fragments.source, parser, all: Vec::new() }
    }

    pub fn add(&mut self, text: &Text) -> Result<(), Diagnostic> {
        match text {
            Text::Fixed(text) => self.all.push(((*text).to_owned(), None)),
            Text::Tokens(tokens) => self.spell(tokens.clone(), false)?,
            Text::Clause(tokens) => self.spell(tokens.clone(), true)?,
        }
        Ok(())
    }

    fn spell(&mut self, Tokens { start: mut at, end }: Tokens, is_clause: bool) -> Result<(), Diagnostic> {
        while at < end {
            at = self.spell_next(at, is_clause)?;
        }
        Ok(())
    }

    fn say(&mut self, word: impl Into<String>, at: usize) -> usize {
        self.all.push((word.into(), Some(at)));
        at + 1
    }

    /// Gives the token after those that it has dealt with.
    fn spell_next(&mut self, at: usize, is_clause: bool) -> Result<usize, Diagnostic> {
        let source = self.source;
        let is_ours = source.kind(at) == Some(Kind::Word) && !source.is_in_service(at);
        let end = source.after(at + 1);
        Ok(match source.text(at).to_ascii_uppercase().as_str() {
            "XPATH" => self.say(format!(" <{XPATH}>"), at),
            "HISTORIC" => self.historic(at)?,
            "{" if at > 0 && source.is(at - 1, "EXISTS") => self.exists(at)?,
            ":E" if source.text(at) == ":e"
                && self.fragments.templates.iter().any(|template| template.contains(&at)) =>
            {
                self.say(format!("<{}>", Form::EVENT_NODE), at)
            }
            _ if !is_ours || !source.is_any(at + 1, &["(", "{"]) => {
                self.fragments.check_prefix(at).map(|()| self.say(source.text(at), at))?
            }
            "STATIC" => self.static_group(at)?,
            "PREV" => {
                self.say(format!(" COALESCE({})", self.fragments.previous(at)?.0), at);
                end
            }
            "MATCHED" => {
                self.fragments.check_alone(at, "the name of a block")?;
                self.say(format!(" BOUND({})", self.fragments.mark(at + 2)?), at);
                end
            }
            name @ ("WINDOW_START" | "WINDOW_END") if is_clause && end == at + 3 => {
                self.say(format!(" COALESCE(?{})", Output::BOUNDS[usize::from(name == "WINDOW_END")]), at);
                end
            }
            name @ ("WINDOW_START" | "WINDOW_END") => {
                return Err(source.error(
                    at,
                    format!(
                        "expected {name}() with no argument, in SELECT, GROUP BY, HAVING, ORDER BY or WHEN"
                    ),
                ));
            }
            _ if source.is_on_lists(at) => self.aggregate(at, Over::Each)?,
            _ if is_clause && source.is_any(at, &AGGREGATES) => self.aggregate(at, Over::Matches)?,
            _ if source.is_any(at, &AGGREGATES[OF_SPARQL..]) => self.aggregate(at, Over::Solutions)?,
            _ => self.say(source.text(at), at),
        })
    }

    fn historic(&mut self, at: usize) -> Result<usize, Diagnostic> {
        if self.source.is_in_service(at) {
            return Err(self
                .source
                .error(at, "another endpoint does not know HISTORIC: expected it outside SERVICE"));
        } else if !matches!(self.source.kind(at + 1), Some(Kind::Iri | Kind::Name)) {
            return Err(self.source.expected(at + 1, "the IRI of a stream after HISTORIC"));
        }
        self.say("GRAPH ", at);
        Ok(self.say(stream_union(&self.fragments.iri(at + 1)?).to_string(), at + 1))
    }

    /// The aggregates in it are SPARQL's own.
    fn exists(&mut self, brace: usize) -> Result<usize, Diagnostic> {
        let (closer, is_static) = (self.source.after(brace) - 1, self.source.is_in_static(brace));
        self.say(if is_static { format!("{{ GRAPH <{STATIC_GRAPH}> {{") } else { "{".to_owned() }, brace);
        self.spell(brace + 1..closer, false)?;
        Ok(self.say(if is_static { "} }" } else { "}" }, closer))
    }

    /// Its filters go into the group around it, whose variables they must see.
    fn static_group(&mut self, keyword: usize) -> Result<usize, Diagnostic> {
        let (source, end) = (self.source, self.source.after(keyword + 1));
        if source.block_around(keyword).is_none() || source.is_in_static(keyword) {
            return Err(source.error(keyword, "expected STATIC inside an EVENT block, and in no other STATIC: after the pattern, plain triples read the static data"));
        }
        let (mut at, mut filters) = (self.say(format!(" GRAPH <{STATIC_GRAPH}>"), keyword), Vec::new());
        for filter in source.outermost(keyword + 2..end - 1).filter(|at| source.is(*at, "FILTER")) {
            self.spell(at..filter, false)?;
            self.say(" {} ", filter);
            at = Cursor { source, at: filter + 1 }.constraint()?.end;
            filters.push(filter..at);
        }
        self.spell(at..end, false)?;
        filters.into_iter().try_for_each(|filter| self.spell(filter, false)).map(|()| end)
    }

    fn aggregate(&mut self, keyword: usize, over: Over) -> Result<usize, Diagnostic> {
        let (source, closer) = (self.source, self.source.after(keyword + 1) - 1);
        let mut cursor = Cursor { source, at: keyword + 2 };
        let is_distinct = cursor.eat("DISTINCT") | (cursor.eat("EACH") && cursor.eat("DISTINCT"));
        let start = cursor.at
            + usize::from(
                over == Over::Matches
                    && source.is(keyword, "COUNT")
                    && cursor.is("*")
                    && cursor.at + 1 == closer,
            );
        let end =
            source.outermost(start..closer).find(|at| source.is_any(*at, &[",", ";"])).unwrap_or(closer);
        let has_separator = source.is(keyword, "GROUP_CONCAT")
            && source.is(end + 1, "SEPARATOR")
            && end + 4 == closer
            && source.kind(end + 3) == Some(Kind::String);
        let fraction = source.is(keyword, "PERCENTILE").then(|| source.excerpt(closer.min(end + 1)..closer));
        let wanted = match &fraction {
            _ if cursor.at == end => return Err(source.expected(end, "an expression")),
            Some(_) => "`,` and a fraction from 0 to 1, as in PERCENTILE(?v, 0.95)",
            None if end == closer || has_separator => "FIRST, LAST or an aggregate before EACH",
            None => return Err(source.expected(end, "`)`")),
        };
        let name =
            over.name(source.text(keyword), is_distinct && over != Over::Solutions, fraction.as_deref());
        let name = name.ok_or_else(|| {
            source.error(if fraction.is_some() { end } else { keyword }, format!("expected {wanted}"))
        })?;
        if over == Over::Solutions {
            self.parser = std::mem::take(&mut self.parser)
                .with_custom_aggregate_function(NamedNode::new_unchecked(&name));
        }
        self.say(
            format!(" <{name}>({}", if is_distinct && over == Over::Solutions { "DISTINCT " } else { "" }),
            keyword,
        );
        if let Some(inner) = (start..end)
            .find(|at| source.is_call(*at, &AGGREGATES) && (over == Over::Each || !source.is_on_lists(*at)))
        {
            return Err(source
                .error(inner, "an aggregate cannot stand inside this one: expected an inner SELECT for it"));
        }
        self.spell(start..end, over == Over::Matches)?;
        if has_separator {
            self.say(format!(", {}", source.text(end + 3)), end + 3);
        }
        Ok(self.say(")", closer))
    }
}

impl Fragments<'_> {
    /// For the PREV at this token: the variable that stands for it, and its argument.
    pub fn previous(&self, at: usize) -> Result<(Variable, Variable), Diagnostic> {
        let source = self.source;
        let block = source
            .block_around(at)
            .ok_or_else(|| source.error(at, "expected PREV in a FILTER or BIND inside an EVENT block"))?;
        self.check_alone(at, "a variable")?;
        let name = Cursor { source, at: at + 2 }.variable()?;
        Ok((Variable::new_unchecked(format!("_bdpl_previous_{}_{}", block.start, name.as_str())), name))
    }

    /// The variable that each block with this name binds, if MATCHED asks for it.
    pub fn mark(&self, label: usize) -> Result<Variable, Diagnostic> {
        Ok(Variable::new_unchecked(match self.source.kind(label) {
            Some(Kind::Variable) => format!("_bdpl_matched_{}", &self.source.text(label)[1..]),
            _ => format!("_bdpl_matched_{:x}", Digest::new().term(&self.iri(label)?).finish()),
        }))
    }

    fn check_alone(&self, call: usize, described: &str) -> Result<(), Diagnostic> {
        let is_alone = self.source.after(call + 1) == call + 4;
        if is_alone {
            Ok(())
        } else {
            Err(self.source.error(call, format!("expected just {described} in {}()", self.source.text(call))))
        }
    }
}
