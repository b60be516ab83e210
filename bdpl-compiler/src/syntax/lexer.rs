//! Splits text into SPARQL's tokens, only as finely as it takes to tell keywords and brackets from the insides
//! of names, IRIs, strings and comments.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Word,
    Variable,
    Iri,
    /// Such as `bank:account`.
    Name,
    BlankNode,
    String,
    Language,
    Number,
    Symbol,
}

#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub kind: Kind,
    pub bytes: Range<usize>,
}

/// `Err` holds the offset of a string that does not end.
pub(super) fn tokenize(text: &str) -> Result<Vec<Token>, usize> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut open_brackets = Vec::new();
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        if first.is_ascii_whitespace() || first == '#' {
            at += if first == '#' { rest.find(['\n', '\r']).unwrap_or(rest.len()) } else { 1 };
            continue;
        }
        let operand = tokens.last().filter(|last| {
            open_brackets.last() == Some(&'(')
                && (!matches!(last.kind, Kind::Symbol | Kind::Word) || text[..last.bytes.end].ends_with(')'))
        });
        let (kind, length) = match first {
            '"' | '\'' => (Kind::String, string_length(rest).ok_or(at)?),
            '<' if let Some(length) = iri_length(rest)
                && operand.is_none_or(|operand| !is_comparison(&rest[1..length], operand.bytes.end < at)) =>
            {
                (Kind::Iri, length)
            }
            '?' | '$' if rest[1..].starts_with(is_in_word) => {
                (Kind::Variable, 1 + run(&rest[1..], is_in_word))
            }
            '@' => (
                Kind::Language,
                1 + run(&rest[1..], |letter| letter.is_ascii_alphanumeric() || letter == '-'),
            ),
            '0'..='9' => (Kind::Number, number_length(rest)),
            _ if first == ':' || is_in_word(first) => name_or_word(rest),
            _ if ["^^", "&&", "||", "!=", "<=", ">="].iter().any(|pair| rest.starts_with(pair)) => {
                (Kind::Symbol, 2)
            }
            _ => (Kind::Symbol, first.len_utf8()),
        };
        match first {
            '(' | '[' | '{' => open_brackets.push(first),
            ')' | ']' | '}' => drop(open_brackets.pop()),
            _ => {}
        }
        tokens.push(Token { kind, bytes: at..at + length });
        at += length;
    }
    Ok(tokens)
}

/// The first word after the prologue.
pub(crate) fn first_keyword(text: &str) -> Option<&str> {
    let tokens = tokenize(text).or_else(|open_string| tokenize(&text[..open_string])).ok()?;
    let mut words =
        tokens.into_iter().filter(|token| token.kind == Kind::Word).map(|token| &text[token.bytes]);
    words.find(|word| !word.eq_ignore_ascii_case("PREFIX") && !word.eq_ignore_ascii_case("BASE"))
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric()
        || matches!(letter, '_' | '\u{B7}' | '\u{300}'..='\u{36F}' | '\u{203F}' | '\u{2040}')
}

fn run(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.find(|letter| !belongs(letter)).unwrap_or(text.len())
}

fn iri_length(text: &str) -> Option<usize> {
    let inside = run(&text[1..], |letter| letter > ' ' && !"<>\"{}|^`".contains(letter));
    text[1 + inside..].starts_with('>').then_some(inside + 2)
}

/// After an operand in parentheses, `<` may begin the next IRI of a list, or compare as in `?a<1&&?b>2`.
fn is_comparison(up_to_greater: &str, is_after_space: bool) -> bool {
    let has_authority =
        up_to_greater.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphanumeric));
    let has_operators =
        up_to_greater.starts_with(['?', '$', '=']) || up_to_greater.contains(['(', ')', '&', '\'']);
    !has_authority && (!is_after_space || has_operators)
}

fn string_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let quotes = if bytes.starts_with(&[bytes[0]; 3]) { &bytes[..3] } else { &bytes[..1] };
    let mut at = quotes.len();
    while !bytes.get(at..)?.starts_with(quotes) {
        match bytes.get(at)? {
            b'\\' => at += 2,
            b'\n' | b'\r' if quotes.len() == 1 => return None,
            _ => at += 1,
        }
    }
    Some(at + quotes.len())
}

fn number_length(text: &str) -> usize {
    let digits = |from: usize| from + run(&text[from..], |letter| letter.is_ascii_digit());
    let with = |end: usize, openings: &[&str]| {
        let start = end + openings.iter().find(|opening| text[end..].starts_with(**opening))?.len();
        (digits(start) > start).then(|| digits(start))
    };
    let whole = digits(0);
    let fraction = with(whole, &["."]).unwrap_or(whole);
    with(fraction, &["e+", "e-", "E+", "E-", "e", "E"]).unwrap_or(fraction)
}

fn name_or_word(text: &str) -> (Kind, usize) {
    let prefix = run(text, |letter| is_in_word(letter) || letter == '-' || letter == '.');
    if !text[prefix..].starts_with(':') || text[..prefix].ends_with('.') {
        return (Kind::Word, run(text, is_in_word));
    }
    let mut end = prefix + 1;
    let mut letters = text.char_indices().skip_while(|(at, _)| *at <= prefix);
    while let Some((at, letter)) = letters.next() {
        match letter {
            '\\' if let Some((at, escaped)) = letters.next() => end = at + escaped.len_utf8(),
            '.' | '-' if at == prefix + 1 => break,
            // A name cannot end with a dot.
            '.' => {}
            _ if is_in_word(letter) || "-:%".contains(letter) => end = at + letter.len_utf8(),
            _ => break,
        }
    }
    (if &text[..prefix] == "_" { Kind::BlankNode } else { Kind::Name }, end)
}

#[cfg(test)]
mod tests {
    #[test]
    fn tokens_end_where_sparql_ends_them() {
        for (text, tokens) in [
            (r"s:A\#b.c. # }", r"s:A\#b.c ."),
            ("(?a<1&&?b>2)", "( ?a < 1 && ?b > 2 )"),
            ("(1 <a:b> <http://x/(y)>)", "( 1 <a:b> <http://x/(y)> )"),
            (r#""""a"b""" '\''@en-GB"#, r#""""a"b""" '\'' @en-GB"#),
            ("1.5e-3.2.x:p? _:b", "1.5e-3 . 2 . x:p ? _:b"),
        ] {
            let found: Vec<&str> =
                super::tokenize(text).unwrap().into_iter().map(|token| &text[token.bytes]).collect();
            assert_eq!(found.join(" "), tokens);
        }
    }
}
