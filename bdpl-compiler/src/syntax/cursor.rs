use std::ops::RangeInclusive;

use bdpl_event::Span;
use bdpl_event::vocab::XSD;
use oxrdf::Variable;

use super::{Fragments, Kind, Source, Tokens};
use crate::Diagnostic;

/// A position among the tokens, with the small rules that the grammar's larger ones share.
pub(crate) struct Cursor<'a> {
    pub source: &'a Source<'a>,
    pub at: usize,
}

impl Cursor<'_> {
    pub fn is(&self, wanted: &str) -> bool {
        self.source.is(self.at, wanted)
    }

    pub fn is_kind(&self, kinds: &[Kind]) -> bool {
        self.source.kind(self.at).is_some_and(|kind| kinds.contains(&kind))
    }

    pub fn eat(&mut self, wanted: &str) -> bool {
        let is_there = self.is(wanted);
        self.at += usize::from(is_there);
        is_there
    }

    pub fn expect(&mut self, wanted: &str, described: &str) -> Result<(), Diagnostic> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(described)) }
    }

    /// Takes one token of these kinds.
    pub fn take(&mut self, kinds: &[Kind], described: &str) -> Result<usize, Diagnostic> {
        if !self.is_kind(kinds) {
            return Err(self.expected(described));
        }
        self.at += 1;
        Ok(self.at - 1)
    }

    pub fn variable(&mut self) -> Result<Variable, Diagnostic> {
        self.take(&[Kind::Variable], "a variable")
            .map(|at| Variable::new_unchecked(&self.source.text(at)[1..]))
    }

    pub fn integer(&mut self, allowed: RangeInclusive<u32>) -> Result<u32, Diagnostic> {
        let number = self.source.text(self.at).parse().ok().filter(|number| allowed.contains(number));
        let number = number.ok_or_else(|| {
            self.expected(&format!("a whole number from {} to {}", allowed.start(), allowed.end()))
        })?;
        self.at += 1;
        Ok(number)
    }

    /// Takes a bracket and all up to its closer.
    pub fn bracketed(&mut self, opener: &str, described: &str) -> Result<Tokens, Diagnostic> {
        if !self.is(opener) {
            return Err(self.expected(described));
        }
        let start = self.at;
        self.at = self.source.after(start);
        Ok(start..self.at)
    }

    /// Takes all before the first of `stops` that is outside brackets, or before the end.
    pub fn until(&mut self, stops: &[&str]) -> Tokens {
        let (start, end) = (self.at, self.source.tokens.len());
        self.at = self.source.outermost(start..end).find(|at| self.source.is_any(*at, stops)).unwrap_or(end);
        start..self.at
    }

    /// SPARQL's Constraint: what follows FILTER.
    pub fn constraint(&mut self) -> Result<Tokens, Diagnostic> {
        let start = self.at;
        self.eat("NOT");
        if self.eat("EXISTS") {
            self.bracketed("{", "`{` after EXISTS")?;
        } else {
            self.at += usize::from(self.is_kind(&[Kind::Word, Kind::Name, Kind::Iri]));
            self.bracketed("(", "a condition in parentheses after FILTER")?;
        }
        Ok(start..self.at)
    }

    /// duration = STRING ("^^" xsd:duration)?
    ///
    /// Gives the string's token.
    pub fn duration_text(&mut self, fragments: &Fragments<'_>) -> Result<usize, Diagnostic> {
        let at = self.take(&[Kind::String], "a duration such as \"PT5M\"")?;
        if self.eat("^^") {
            let datatype = self.take(&[Kind::Name, Kind::Iri], "xsd:duration")?;
            let iri = fragments.iri(datatype)?;
            let name = self.source.text(datatype).strip_prefix("xsd:").or(iri.text().strip_prefix(XSD));
            if !matches!(name, Some("duration" | "dayTimeDuration" | "yearMonthDuration")) {
                return Err(self.source.expected(datatype, "xsd:duration"));
            }
        }
        Ok(at)
    }

    /// One that is longer than zero. `what` is what it is the length of.
    pub fn length(&mut self, fragments: &Fragments<'_>, what: &str) -> Result<Span, Diagnostic> {
        let (at, length) = (self.at, self.duration(fragments)?);
        if length > Span::ZERO {
            Ok(length)
        } else {
            Err(self.source.expected(at, &format!("{what} longer than zero")))
        }
    }

    pub fn duration(&mut self, fragments: &Fragments<'_>) -> Result<Span, Diagnostic> {
        let at = self.duration_text(fragments)?;
        let text = self.source.text(at);
        match text.trim_matches(['"', '\'']).parse::<Span>() {
            Ok(span) if span >= Span::ZERO => Ok(span),
            Ok(_) => Err(self.source.expected(at, "a duration that is not negative")),
            Err(cause) => Err(self.source.error(at, format!("{text} will not do here: {cause}"))),
        }
    }

    pub fn expected(&self, described: &str) -> Diagnostic {
        self.source.expected(self.at, described)
    }
}
