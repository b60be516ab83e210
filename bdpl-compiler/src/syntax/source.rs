use std::ops::Range;

use bdpl_event::Place;

use super::lexer::{Kind, Token, tokenize};
use super::{Tokens, limits};
use crate::{Diagnostic, QueryLimits};

/// A query's text and tokens, with brackets that match and within the limits.
pub(crate) struct Source<'a> {
    file: &'a str,
    text: &'a str,
    pub tokens: Vec<Token>,
    /// For an opening bracket, the token that closes it. For any other token, itself.
    closers: Vec<usize>,
    /// What lies between the braces of each SERVICE.
    services: Vec<Tokens>,
    /// The same for each EVENT, and each STATIC.
    blocks: Vec<Tokens>,
    statics: Vec<Tokens>,
}

impl<'a> Source<'a> {
    pub fn scan(file: &'a str, text: &'a str, limits: QueryLimits) -> Result<Self, Diagnostic> {
        let (tokens, closers, services, blocks, statics) = Default::default();
        let mut source = Self { file, text, tokens, closers, services, blocks, statics };
        if text.len() > limits.bytes {
            let at = text.floor_char_boundary(limits.bytes);
            return Err(source
                .error_at(at..at, format!("the query is longer than the limit of {} bytes", limits.bytes)));
        }
        source.tokens = tokenize(text)
            .map_err(|at| source.error_at(at..at + 1, "expected this string's closing quote"))?;
        if source.tokens.is_empty() {
            return Err(source.error_at(0..0, "the query is empty: expected SELECT or CONSTRUCT"));
        }
        limits::check(&source, limits)?;
        source.match_brackets()?;
        [source.services, source.blocks, source.statics] =
            [("SERVICE", 4), ("EVENT", 3), ("STATIC", 2)].map(|(keyword, reach)| {
                let keywords = (0..source.tokens.len()).filter(|at| source.is(*at, keyword));
                keywords
                    .filter_map(|at| source.find(at..at + reach, &["{"]))
                    .map(|brace| brace..source.after(brace))
                    .collect()
            });
        if let Some(at) = source.find(0..source.tokens.len(), &["OPTIONALSEQ", "EQUALSOPTIONAL"]) {
            let hint = "an optional step is written with the `?` quantifier, as in `A SEQ B? SEQ C`";
            return Err(source.error(at, format!("{} is no part of BDPL: {hint}", source.text(at))));
        }
        Ok(source)
    }

    fn match_brackets(&mut self) -> Result<(), Diagnostic> {
        self.closers = (0..self.tokens.len()).collect();
        let mut open: Vec<(usize, &str)> = Vec::new();
        for at in 0..self.tokens.len() {
            match self.text(at) {
                "(" => open.push((at, ")")),
                "[" => open.push((at, "]")),
                "{" => open.push((at, "}")),
                found @ (")" | "]" | "}") => match open.pop() {
                    Some((opener, closer)) if closer == found => self.closers[opener] = at,
                    Some((opener, closer)) => return Err(self.unclosed(opener, closer, at)),
                    None => return Err(self.error(at, format!("this `{found}` closes nothing"))),
                },
                _ => {}
            }
        }
        open.pop().map_or(Ok(()), |(opener, closer)| Err(self.unclosed(opener, closer, self.tokens.len())))
    }

    fn unclosed(&self, opener: usize, closer: &str, at: usize) -> Diagnostic {
        let place = self.error(opener, "").place;
        let mut error = self.expected(
            at,
            &format!("`{closer}` to close the `{}` at {}:{}", self.text(opener), place.line, place.column),
        );
        // The usual cause: `s:Calls#stream`, whose `#` makes a comment of the rest of the line.
        let hides_closer = |token: &&Token| {
            let rest = &self.text[token.bytes.end..];
            token.kind == Kind::Name
                && rest.starts_with('#')
                && rest.lines().next().is_some_and(|line| line.contains(['}', ')', ']']))
        };
        if let Some(name) = self.tokens[..at].iter().find(hides_closer) {
            let message =
                format!("this `#` begins a comment, which hides a `{closer}`: inside a name, write `\\#`");
            error = self.error_at(name.bytes.end..name.bytes.end + 1, message);
        }
        error
    }

    /// Empty past the last token.
    pub fn text(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or("", |token| &self.text[token.bytes.clone()])
    }

    pub fn kind(&self, at: usize) -> Option<Kind> {
        self.tokens.get(at).map(|token| token.kind)
    }

    /// Whether the token is this keyword, in any letter case, or this symbol.
    pub fn is(&self, at: usize, wanted: &str) -> bool {
        self.text(at).eq_ignore_ascii_case(wanted)
    }

    pub fn is_any(&self, at: usize, wanted: &[&str]) -> bool {
        wanted.iter().any(|wanted| self.is(at, wanted))
    }

    pub fn find(&self, mut tokens: Tokens, wanted: &[&str]) -> Option<usize> {
        tokens.find(|at| self.is_any(*at, wanted))
    }

    /// The token after this one or, for an opening bracket, after its closer.
    pub fn after(&self, at: usize) -> usize {
        self.closers.get(at).map_or(at, |closer| closer + 1)
    }

    /// The tokens of a range that are not inside brackets within it.
    pub fn outermost(&self, tokens: Tokens) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(tokens.start), |at| Some(self.after(*at)))
            .take_while(move |at| *at < tokens.end)
    }

    pub fn is_in_service(&self, at: usize) -> bool {
        self.services.iter().any(|tokens| tokens.contains(&at))
    }

    /// The braces of the EVENT that the token is in.
    pub fn block_around(&self, at: usize) -> Option<&Tokens> {
        self.blocks.iter().find(|tokens| tokens.contains(&at))
    }

    pub fn is_in_static(&self, at: usize) -> bool {
        self.statics.iter().any(|tokens| tokens.contains(&at))
    }

    pub fn has_static(&self) -> bool {
        !self.statics.is_empty()
    }

    /// Whether the token is one of these keywords, with its `(`.
    pub fn is_call(&self, at: usize, keywords: &[&str]) -> bool {
        self.is(at + 1, "(") && self.is_any(at, keywords)
    }

    /// Whether it begins FIRST, LAST or an aggregate with EACH.
    pub fn is_on_lists(&self, at: usize) -> bool {
        self.is_call(at, &["FIRST", "LAST"])
            || (self.is(at + 1, "(") && self.is(at + 2 + usize::from(self.is(at + 2, "DISTINCT")), "EACH"))
    }

    pub fn is_spaced(&self, at: usize) -> bool {
        at == 0 || self.tokens[at - 1].bytes.end < self.tokens[at].bytes.start
    }

    /// Whether a comment begins right after the token, with a letter, as if it were part of it.
    pub fn is_cut_by_comment(&self, at: usize) -> bool {
        self.text[self.tokens[at].bytes.end..]
            .strip_prefix('#')
            .is_some_and(|rest| rest.starts_with(char::is_alphanumeric))
    }

    /// The tokens on one line, without comments.
    pub fn excerpt(&self, tokens: Tokens) -> String {
        let start = tokens.start;
        tokens
            .flat_map(|at| [if at > start && self.is_spaced(at) { " " } else { "" }, self.text(at)])
            .collect()
    }

    pub fn error(&self, at: usize, message: impl Into<String>) -> Diagnostic {
        let end = self.tokens.last().map_or(0, |last| last.bytes.end);
        self.error_at(self.tokens.get(at).map_or(end..end, |token| token.bytes.clone()), message)
    }

    pub fn expected(&self, at: usize, expected: &str) -> Diagnostic {
        let found = match self.text(at) {
            "" => "the end of the query".to_owned(),
            text if text.starts_with(char::is_whitespace) => {
                format!("the space character {}", text.escape_unicode())
            }
            text if text.len() > 60 => format!("`{}...`", &text[..text.floor_char_boundary(57)]),
            text => format!("`{text}`"),
        };
        self.error(at, format!("expected {expected}, found {found}"))
    }

    fn error_at(&self, bytes: Range<usize>, message: impl Into<String>) -> Diagnostic {
        Diagnostic {
            place: Box::new(Place::within(self.file, self.text.as_bytes(), bytes)),
            message: message.into(),
        }
    }
}
