use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::LazyLock;

use bdpl_event::{Kind, Term, Time, vocab};
use sparopt::algebra::Expression;

use crate::library::{constant, evaluate_constant};
use crate::number::Arithmetic;
use crate::{Number, Typing};

/// What an expression gives. Truth values and numbers become terms only when something needs the term.
#[derive(Clone, Debug)]
pub(crate) enum Value<'a> {
    Term(Cow<'a, Term>),
    Boolean(bool),
    Number(Number),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

static BOOLEANS: LazyLock<[Term; 2]> =
    LazyLock::new(|| ["false", "true"].map(|text| Term::typed(text, &vocab::XSD_BOOLEAN)));

impl From<Term> for Value<'_> {
    fn from(term: Term) -> Self {
        Self::Term(Cow::Owned(term))
    }
}

impl<'a> From<&'a Term> for Value<'a> {
    fn from(term: &'a Term) -> Self {
        Self::Term(Cow::Borrowed(term))
    }
}

impl<'a> Value<'a> {
    pub fn into_term(self) -> Cow<'a, Term> {
        match self {
            Self::Term(term) => term,
            Self::Boolean(value) => Cow::Borrowed(&BOOLEANS[usize::from(value)]),
            Self::Number(number) => Cow::Owned(number.to_term()),
        }
    }

    #[inline]
    fn of_kind(&self, kind: Kind) -> Option<&Term> {
        match self {
            Self::Term(term) if term.kind() == kind => Some(term),
            _ => None,
        }
    }

    pub fn is_string(&self) -> bool {
        self.of_kind(Kind::String).is_some()
    }

    #[inline]
    pub fn number(&self, typing: Typing) -> Option<Number> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Term(term) if term.kind() == Kind::String && typing == Typing::Loose => {
                Number::spelled(term.text())
            }
            Self::Term(term) => Number::of(term).or_else(|| Number::spelled(term.quantity()?.0)),
            Self::Boolean(_) => None,
        }
    }

    fn boolean(&self) -> Option<bool> {
        match self {
            Self::Boolean(value) => Some(*value),
            _ => match self.of_kind(Kind::Boolean)?.text() {
                "true" | "1" => Some(true),
                "false" | "0" => Some(false),
                _ => None,
            },
        }
    }

    fn time(&self) -> Option<Time> {
        self.of_kind(Kind::DateTime)?.text().parse().ok()
    }

    /// SPARQL's effective boolean value.
    #[inline]
    pub fn truth(&self) -> Option<bool> {
        self.boolean()
            .or_else(|| self.of_kind(Kind::String).map(|term| !term.text().is_empty()))
            .or_else(|| self.number(Typing::Strict).map(Number::is_true))
    }

    pub fn compare(self, comparison: Comparison, other: Self, typing: Typing) -> Option<bool> {
        let strings = self.of_kind(Kind::String).zip(other.of_kind(Kind::String));
        if let (Some((a, b)), Comparison::Equal) = (strings, comparison) {
            return Some(a == b);
        }
        let units = self
            .of_kind(Kind::OtherLiteral)
            .and_then(Term::quantity)
            .zip(other.of_kind(Kind::OtherLiteral).and_then(Term::quantity));
        if units.is_some_and(|(a, b)| a.1 != b.1) {
            return None;
        }
        if let Some(a) = self.number(typing)
            && let Some(b) = other.number(typing)
        {
            return Some(a.compare(b).is_some_and(|order| comparison.holds(order)));
        }
        let order = strings
            .map(|(a, b)| a.text().cmp(b.text()))
            .or_else(|| Some(self.boolean()?.cmp(&other.boolean()?)))
            .or_else(|| Some(self.time()?.cmp(&other.time()?)));
        if let Some(order) = order {
            return Some(comparison.holds(order));
        }
        let a = self.into_term();
        let b = other.into_term();
        if !a.is_literal() || !b.is_literal() {
            return (comparison == Comparison::Equal).then(|| a == b);
        }
        let operator = match comparison {
            Comparison::Equal => Expression::Equal,
            Comparison::Less => Expression::Less,
            Comparison::LessOrEqual => Expression::LessOrEqual,
            Comparison::Greater => Expression::Greater,
            Comparison::GreaterOrEqual => Expression::GreaterOrEqual,
        };
        Value::from(evaluate_constant(&operator(constant(&a)?.into(), constant(&b)?.into()))?).boolean()
    }

    pub fn calculate(self, operator: Arithmetic, other: Self, typing: Typing) -> Option<Self> {
        if let Some((a, b)) = self.number(typing).zip(other.number(typing)) {
            return a.apply(operator, b).map(Self::Number);
        }
        // What is left is dates and durations.
        let in_utc =
            self.time().zip(other.time()).map(|(a, b)| [a, b].map(|time| Cow::Owned(time.to_term())));
        let [mut a, mut b] = in_utc.unwrap_or_else(|| [self.into_term(), other.into_term()]);
        let is_duration = |term: &Term| term.datatype().is_some_and(|name| name.text().ends_with("uration"));
        let operator = match operator {
            Arithmetic::Add => {
                // The library takes a duration only on the right.
                if is_duration(&a) {
                    std::mem::swap(&mut a, &mut b);
                }
                Expression::Add
            }
            Arithmetic::Subtract => Expression::Subtract,
            Arithmetic::Multiply | Arithmetic::Divide => return None,
        };
        evaluate_constant(&operator(constant(&a)?.into(), constant(&b)?.into())).map(Self::from)
    }
}

impl Comparison {
    #[inline]
    fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }
}
