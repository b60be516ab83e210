//! Turns spargebra's syntax errors into ones that a person can act on.
//!
//! Its position is the farthest that any rule read, and a keyword's rule reads its whole length before it
//! compares. So the text is parsed again with wide gaps between the tokens, which makes that position fall on
//! the guilty one. Its list of what it expected is as far off, so each kind of token is tried in that place.

use spargebra::{SparqlParser, SparqlSyntaxError};

use super::{Kind, Source};
use crate::Diagnostic;

pub(super) const VALID_IRI: &str = "a valid, absolute IRI (a relative one needs BASE)";

/// Longer than any keyword.
const GAP: &str = "                    ";

/// A token to try, and what to call it.
const TRIALS: [(&str, &str); 14] = [
    ("?v", "a variable"),
    ("<a:a>", "an IRI"),
    ("'a'", "a literal"),
    ("=", "an operator"),
    ("AS", "AS"),
    ("BY", "BY"),
    ("FILTER", "a keyword such as FILTER"),
    (".", "`.`"),
    (";", "`;`"),
    (",", "`,`"),
    ("(", "`(`"),
    (")", "`)`"),
    ("{", "`{`"),
    ("}", "`}`"),
];

/// A piece of SPARQL: each word with the token that it comes from, or none if it is only wrapping.
pub(super) struct Fragment<'a, T> {
    pub rule: fn(SparqlParser, &str) -> Result<T, SparqlSyntaxError>,
    pub source: &'a Source<'a>,
    pub parser: &'a SparqlParser,
    pub words: Vec<(String, Option<usize>)>,
}

impl<T> Fragment<'_, T> {
    pub fn parse(&self) -> Result<T, Diagnostic> {
        (self.rule)(self.parser.clone(), &self.join(" ").0).map_err(|error| self.explain(&error.to_string()))
    }

    /// The text, and where each word begins in it.
    fn join(&self, gap: &str) -> (String, Vec<usize>) {
        let (mut text, mut starts) = (String::new(), Vec::new());
        let (mut may_part, mut is_glued) = (true, false);
        for (word, token) in &self.words {
            let stands_alone = token.is_none() || ["(", ")", "{", "}", ",", ";"].contains(&word.as_str());
            let is_apart = may_part || stands_alone || token.is_some_and(|at| self.source.is_spaced(at));
            if is_apart && !(is_glued && word == "(") {
                text.push_str(gap);
            }
            starts.push(text.len());
            text.push_str(word);
            may_part = stands_alone;
            // The library takes no space after these.
            is_glued = ["BNODE", "COALESCE", "CONCAT"].iter().any(|name| word.eq_ignore_ascii_case(name));
        }
        (text, starts)
    }

    fn explain(&self, complaint: &str) -> Diagnostic {
        let source = self.source;
        let (text, starts) = self.join(GAP);
        let offset = self.failure_in(&text).unwrap_or(text.len());
        let word = starts.partition_point(|start| *start <= offset).saturating_sub(1);
        let before = self.words[..word].iter().rev().find_map(|word| word.1);
        let first = self.words.iter().find_map(|word| word.1).unwrap_or_default();
        let at = self.words[word].1.or(before.map(|at| at + 1)).unwrap_or(first);

        if let Some(rule) = broken_rule(complaint) {
            return source.error(if self.words[word].1.is_some() { at } else { first }, rule);
        }
        if let Some(name) =
            before.filter(|at| source.kind(*at) == Some(Kind::Name) && source.is_cut_by_comment(*at))
        {
            return source
                .error(name, "the `#` after this name begins a comment: inside a name, write `\\#`");
        }
        let fits = |trial: &str| {
            let start = format!("{}{trial}{GAP}", &text[..starts[word]]);
            self.failure_in(&format!("{start}\\{GAP}")).is_some_and(|offset| offset >= start.len())
        };
        let expected: Vec<&str> = TRIALS.iter().filter(|trial| fits(trial.0)).map(|trial| trial.1).collect();
        match (source.kind(at), expected.as_slice()) {
            (Some(Kind::Iri | Kind::Name), _) if expected.contains(&"an IRI") => source.expected(at, VALID_IRI),
            (Some(Kind::String), _) if expected.contains(&"a literal") => {
                source.error(at, "this string has an unknown escape: write a backslash as `\\\\`")
            }
            (Some(Kind::BlankNode), _) if expected.contains(&"a variable") => {
                source.error(at, "a blank node cannot stand here, nor in two groups: expected a variable")
            }
            _ if self.words[word].0 == "}" && expected.contains(&"a keyword such as FILTER") => {
                source.error(at, "the group that ends here has a BIND of a variable that is bound before it: expected a new one")
            }
            (_, []) if self.words[word].0 == "}" => source.error(at, SUBSELECT),
            (_, []) => source.expected(at, "other SPARQL here"),
            (_, [only]) => source.expected(at, only),
            (_, [most @ .., last]) => source.expected(at, &format!("{} or {last}", most.join(", "))),
        }
    }

    /// The byte offset of the syntax error, which the library only tells in its message.
    fn failure_in(&self, text: &str) -> Option<usize> {
        let message = (self.rule)(self.parser.clone(), text).err()?.to_string();
        let mut numbers =
            message.strip_prefix("error at ")?.split(':').map(|number| number.parse::<usize>().ok());
        let (line, column) = (numbers.next()??, numbers.next()??);
        let line_start: usize = text.split_inclusive('\n').take(line - 1).map(str::len).sum();
        Some(text[line_start..].char_indices().nth(column - 1).map_or(text.len(), |(at, _)| line_start + at))
    }
}

const SUBSELECT: &str = "the SELECT that ends here is not valid: with aggregates it may only name what it groups by, and each column once";

/// The library's words for a rule beyond the grammar, where they made it into its message.
fn broken_rule(complaint: &str) -> Option<&'static str> {
    [
        ("Duplicated variable name in SELECT", "this SELECT names a column twice: expected each once"),
        (
            "The SELECT overrides an existing variable",
            "this SELECT computes a variable that is bound already: expected a new one",
        ),
        (
            "The VALUES clause rows should have",
            "a row of VALUES ends here: expected one value for each variable",
        ),
    ]
    .into_iter()
    .find_map(|(words, message)| complaint.contains(words).then_some(message))
}
