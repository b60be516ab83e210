//! Tells what one cell spells: decimal commas, marks between thousands, currency signs and marks for no value.

use std::borrow::Cow;
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use bdpl_event::{Term, vocab};
use regex::{Regex, RegexSet};

use crate::Decimal::{self, Comma, Point};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Spelling {
    Word,
    /// Letters and digits with no space, such as `A200`.
    Code,
    /// Such as `007`.
    Padded,
    /// Such as `NA`.
    NoValue,
    Boolean,
    /// The number shows no decimal mark, and has no mark but Turtle's.
    Whole,
    /// The number can be read only with this decimal mark.
    With(Decimal),
    /// Such as `1.234`: this is a decimal mark, or one between thousands.
    Either(Decimal),
}

pub(crate) struct Cell<'a> {
    pub spelling: Spelling,
    /// The number without its unit, and with its sign in front.
    pub number: Cow<'a, str>,
    /// A currency or percent sign.
    pub unit: Option<&'a str>,
    /// Whether it is a number only in a column of numbers, as an amount is.
    pub is_dressed: bool,
    /// Whether it needs other numbers in its column, as `(12)`, `01.02` and `1 234` do.
    pub is_doubtful: bool,
}

/// The decimal marks that have been seen.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Marks {
    point: bool,
    comma: bool,
}

/// What tells the decimal mark of a column that does not show its own.
#[derive(Default)]
pub(crate) struct Convention {
    pub given: Option<Decimal>,
    pub separator: u8,
    pub marks: Marks,
}

/// The Arabic decimal separator, which never parts thousands. A workbook's numbers are written with it where a point could.
pub(crate) const SURE_POINT: char = '\u{66B}';

static SPELLINGS: LazyLock<RegexSet> = LazyLock::new(|| {
    let whole = "(0|[1-9][0-9]*)";
    let first = "[1-9][0-9]{0,2}";
    let exponent = "([eE][+-]?[0-9]+)";
    let gap = "'’\u{A0}\u{202F}\u{2009}";
    let indian = r"[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}(\.[0-9]+)?";
    let all = [
        format!(r"{first}\.[0-9]{{3}}"),
        format!(r"{first},[0-9]{{3}}"),
        format!(r"{whole}{exponent}?|{first}([{gap}][0-9]{{3}})+"),
        format!(
            r"{whole}?\.[0-9]+{exponent}?|{whole}\.{exponent}|{first}(,[0-9]{{3}})+|{first}([, {gap}][0-9]{{3}})+\.[0-9]+|{indian}|{whole}{SURE_POINT}[0-9]+"
        ),
        format!(r"{whole},[0-9]+{exponent}?|{first}(\.[0-9]{{3}})+|{first}([. {gap}][0-9]{{3}})+,[0-9]+"),
    ];
    RegexSet::new(all.map(|pattern| format!("^[+−-]?({pattern})$"))).expect("they are regular expressions")
});

/// An amount with a sign, a unit or brackets around it.
static DRESSED: LazyLock<Regex> = LazyLock::new(|| {
    let unit = r"[A-Z]{0,2}\p{Sc}|kr\.?|zł|Kč|Ft|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|RON|TRY|RUB|UAH|ILS|AED|SAR|KWD|SGD|HKD|KRW|THB|IDR|MYR|PHP|CLP|COP|ARS|Rs\.?|円|元";
    let number = r"[0-9](?:[0-9.,'’\s]*[0-9])?";
    Regex::new(&format!(
        r"^(\()?([+−–-])?\s?({unit})?\s?([+−–-])?\s?({number})\s?({unit}|%|‰)?\s?([−-]|[DC][Rr]|[SH])?(\))?$"
    ))
    .expect("it is a regular expression")
});

fn is_no_value(text: &str) -> bool {
    const MARKS: [&str; 25] = [
        "-",
        "--",
        "---",
        "–",
        "—",
        "?",
        ".",
        "na",
        "n/a",
        "n.a.",
        "#n/a",
        "<na>",
        "nan",
        "nat",
        "null",
        "none",
        "nil",
        "\\n",
        "unavailable",
        "unknown",
        "missing",
        "undefined",
        "no data",
        "(empty)",
        "k.a.",
    ];
    // Most words begin with a letter that no mark begins with.
    let may_be_mark = text.bytes().next().is_some_and(|first| {
        !first.is_ascii_alphabetic() || matches!(first.to_ascii_lowercase(), b'n' | b'u' | b'm' | b'k')
    });
    may_be_mark && text.len() <= 11 && MARKS.iter().any(|mark| mark.eq_ignore_ascii_case(text))
}

impl Spelling {
    pub fn is_number(self) -> bool {
        matches!(self, Self::Whole | Self::With(_) | Self::Either(_))
    }

    #[inline]
    fn of(text: &str) -> Self {
        let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
        let digits = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let is_padded = digits > 1 && unsigned[0] == b'0';
        match &unsigned[digits..] {
            [] if digits > 0 && !is_padded => Self::Whole,
            [] if digits == text.len() && is_padded => Self::Padded,
            [b'.', fraction @ ..]
                if !is_padded && !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit) =>
            {
                let may_be_grouped = fraction.len() == 3 && (1..=3).contains(&digits) && unsigned[0] != b'0';
                if may_be_grouped { Self::Either(Point) } else { Self::With(Point) }
            }
            [b'A'..=b'Z' | b'a'..=b'z', ..] if digits == 0 => Self::of_letters(text),
            _ => Self::of_other(text),
        }
    }

    fn of_other(text: &str) -> Self {
        const NUMBERS: [Spelling; 5] = [
            Spelling::Either(Point),
            Spelling::Either(Comma),
            Spelling::Whole,
            Spelling::With(Point),
            Spelling::With(Comma),
        ];
        let bytes = text.as_bytes();
        let is_of_telephone = matches!(bytes, [b'+', digits @ ..] if digits.len() >= 10 && digits.iter().all(u8::is_ascii_digit));
        if matches!(bytes, [b'0'..=b'9' | b'+' | b'-' | b'.' | 0xE2, ..])
            && !is_of_telephone
            && SPELLINGS.is_match(text)
            && text.parse::<Ipv4Addr>().is_err()
        {
            SPELLINGS.matches(text).iter().next().map_or(Self::Word, |first| NUMBERS[first])
        } else {
            Self::of_letters(text)
        }
    }

    /// The spelling of text that is no number.
    #[inline]
    fn of_letters(text: &str) -> Self {
        let [mut has_digit, mut has_letter, mut has_other] = [false; 3];
        for byte in text.bytes() {
            has_digit |= byte.is_ascii_digit();
            has_letter |= byte.is_ascii_alphabetic();
            has_other |= !byte.is_ascii_alphanumeric() && byte != b'-' && byte != b'_';
        }
        if has_digit {
            if has_letter && !has_other { Self::Code } else { Self::Word }
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            Self::Boolean
        } else if is_no_value(text) {
            Self::NoValue
        } else {
            Self::Word
        }
    }
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn of(text: &'a str) -> Self {
        let spelling = Spelling::of(text);
        let may_be_dressed =
            spelling == Spelling::Word && text.len() <= 40 && text.bytes().any(|byte| byte.is_ascii_digit());
        let dressed = if may_be_dressed { Self::of_dressed(text) } else { None };
        dressed.unwrap_or(Self {
            spelling,
            number: text.into(),
            unit: None,
            is_dressed: false,
            is_doubtful: false,
        })
    }

    fn of_dressed(text: &'a str) -> Option<Self> {
        if !DRESSED.is_match(text) {
            return None;
        }
        let found = DRESSED.captures(text)?;
        let part = |number: usize| found.get(number).map(|part| part.as_str());
        let signs = Vec::from_iter([1, 2, 4, 7].into_iter().filter_map(part));
        if part(1).is_some() != part(8).is_some()
            || signs.len() > 1
            || (part(3).is_some() && part(6).is_some())
        {
            return None;
        }
        let (written, unit) = (part(5)?, part(3).or(part(6)));
        // Debit and credit are `S` and `H` in German, after an amount with its cents.
        if matches!(signs[..], ["S" | "H"]) && written.as_bytes().iter().rev().nth(2) != Some(&b',') {
            return None;
        }
        let zeros = written
            .as_bytes()
            .windows(2)
            .take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit())
            .count();
        let sign =
            if signs.first().is_some_and(|sign| !["+", "CR", "Cr", "H"].contains(sign)) { "-" } else { "" };
        let number = format!("{sign}{}", written[zeros..].replace(' ', "\u{A0}"));
        let spelling = Spelling::of(&number);
        // A telephone's number has a plus and spaces, and an area code has brackets and zeros.
        let is_of_telephone = spelling == Spelling::Whole && unit.is_none() && (zeros > 0 || signs == ["+"]);
        let is_doubtful = unit.is_none() && (zeros > 0 || spelling == Spelling::Whole);
        let cell = Self { spelling, number: number.into(), unit, is_dressed: true, is_doubtful };
        (spelling.is_number() && !is_of_telephone).then_some(cell)
    }
}

impl Marks {
    pub fn add(&mut self, mark: Decimal) {
        *(if mark == Point { &mut self.point } else { &mut self.comma }) = true;
    }

    pub fn are_both(self) -> bool {
        self.point && self.comma
    }

    pub fn only(self) -> Option<Decimal> {
        (self.point != self.comma).then_some(if self.point { Point } else { Comma })
    }
}

impl Convention {
    /// Whether `12,5` is a number. Where commas part the cells and other numbers have points, it is more likely a list.
    pub fn allows_commas(&self) -> bool {
        self.given.map_or(self.separator != b',' || !self.marks.point, |mark| mark == Comma)
    }

    /// The decimal mark for a number that is spelled [`Spelling::Either`] way. `None` if nothing tells.
    pub fn settle(&self, written: Decimal, of_column: Option<Decimal>) -> Option<Decimal> {
        self.given.or(of_column).or(match (written, self.separator) {
            (Point, b',') => Some(Point),
            (Point, b';') => self.marks.only().filter(|mark| *mark == Point),
            (Point, _) => (!self.marks.comma).then_some(Point),
            (Comma, b';') if !self.marks.point => Some(Comma),
            (Comma, _) => self.marks.only(),
        })
    }
}

/// A number as Turtle spells it, with its datatype.
pub(crate) fn in_turtle(text: &str, mark: Decimal) -> (Cow<'_, str>, &'static Term) {
    if mark == Point && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-')) {
        return (text.into(), datatype_of(text));
    }
    let mark = if mark == Point { '.' } else { ',' };
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "+-".contains(letter);
    let spell = |letter: char| match letter {
        '−' => Some('-'),
        SURE_POINT => Some('.'),
        _ if letter == mark => Some('.'),
        _ => is_plain(letter).then_some(letter),
    };
    let text: Cow<'_, str> = if text.chars().all(|letter| spell(letter) == Some(letter)) {
        text.into()
    } else {
        text.chars().filter_map(spell).collect()
    };
    let datatype = datatype_of(&text);
    (text, datatype)
}

/// The datatype of a number that is written as in Turtle or JSON.
pub(crate) fn datatype_of(number: &str) -> &'static Term {
    if number.bytes().any(|byte| matches!(byte, b'e' | b'E')) {
        &vocab::XSD_DOUBLE
    } else if number.bytes().any(|byte| byte == b'.') {
        &vocab::XSD_DECIMAL
    } else {
        &vocab::XSD_INTEGER
    }
}
