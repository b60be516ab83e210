use std::collections::BTreeMap;

use bdpl_event::{Kind, Term};
use foldhash::HashMap;
use spargebra::algebra::AggregateFunction;

use crate::exact_sum::ExactSum;
use crate::number::Arithmetic;
use crate::value::Value;
use crate::{Number, Typing, order_key};

/// One SPARQL aggregate over values that come and go in any order.
///
/// Adding, removing and reading take constant or logarithmic time, but for GROUP_CONCAT, whose value is as
/// long as its input. The value depends only on what is held, not on what has passed through.
#[derive(Debug)]
pub struct Accumulator {
    state: State,
    typing: Typing,
    /// With DISTINCT: how often each value is held.
    copies: Option<HashMap<Term, usize>>,
    count: isize,
    /// Values that are unbound, or of no use to this aggregate. As in SPARQL, one makes the result an error.
    errors: isize,
}

#[derive(Debug)]
enum State {
    Count,
    Sum {
        sum: Box<Sum>,
        is_average: bool,
    },
    /// By order, and then by the term as written.
    Extreme {
        values: BTreeMap<(String, String), (Term, isize)>,
        pick: Pick,
    },
    /// By ticket.
    Concat {
        values: BTreeMap<u64, Term>,
        separator: String,
        is_distinct: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pick {
    Least,
    Greatest,
    Any,
}

#[derive(Debug, Default)]
struct Sum {
    integers: Wide,
    decimals: Wide,
    floating: ExactSum,
    /// How many there are of each sort, which decides the result's type.
    decimal_count: isize,
    float_count: isize,
    double_count: isize,
    /// How many are NaN, infinite, and minus infinite.
    non_finite: [isize; 3],
}

/// A sum that recovers from overflow when the cause is taken out again.
#[derive(Debug, Default)]
struct Wide {
    low: i128,
    wraps: isize,
}

impl Accumulator {
    /// `None` for a custom aggregate.
    pub fn new(function: &AggregateFunction, is_distinct: bool, typing: Typing) -> Option<Self> {
        let extreme = |pick| State::Extreme { values: BTreeMap::new(), pick };
        let state = match function {
            AggregateFunction::Count => State::Count,
            AggregateFunction::Sum => State::Sum { sum: Box::default(), is_average: false },
            AggregateFunction::Avg => State::Sum { sum: Box::default(), is_average: true },
            AggregateFunction::Min => extreme(Pick::Least),
            AggregateFunction::Max => extreme(Pick::Greatest),
            AggregateFunction::Sample => extreme(Pick::Any),
            AggregateFunction::GroupConcat { separator } => State::Concat {
                values: BTreeMap::new(),
                separator: separator.as_deref().unwrap_or(" ").into(),
                is_distinct,
            },
            AggregateFunction::Custom(_) => return None,
        };
        let copies = (is_distinct && !matches!(state, State::Concat { .. })).then(HashMap::default);
        Some(Self { state, typing, copies, count: 0, errors: 0 })
    }

    /// `ticket` tells this value from the others, and gives its place in GROUP_CONCAT.
    pub fn add(&mut self, ticket: u64, value: Option<&Term>) {
        if let (Some(copies), Some(value)) = (&mut self.copies, value)
            && *copies.entry(value.clone()).and_modify(|count| *count += 1).or_insert(1) > 1
        {
            return;
        }
        self.change(ticket, value, 1);
    }

    /// Takes out what was added with the same arguments.
    pub fn remove(&mut self, ticket: u64, value: Option<&Term>) {
        if let (Some(copies), Some(value)) = (&mut self.copies, value) {
            match copies.get_mut(value) {
                Some(count @ 2..) => return *count -= 1,
                _ => copies.remove(value),
            };
        }
        self.change(ticket, value, -1);
    }

    fn change(&mut self, ticket: u64, value: Option<&Term>, by: isize) {
        match (&mut self.state, value) {
            (State::Count, Some(_)) => {}
            (State::Sum { sum, .. }, Some(term))
                if let Some(number) = Value::from(term).number(self.typing) =>
            {
                sum.change(number, by);
            }
            (State::Extreme { values, .. }, Some(term)) => {
                let key = (order_key(Some(term), self.typing), term.to_string());
                let held = values.entry(key.clone()).or_insert((term.clone(), 0));
                held.1 += by;
                if held.1 == 0 {
                    values.remove(&key);
                }
            }
            (State::Concat { values, .. }, Some(term)) if term.kind() != Kind::Blank => {
                drop(if by > 0 { values.insert(ticket, term.clone()) } else { values.remove(&ticket) });
            }
            _ => return self.errors += by,
        }
        self.count += by;
    }

    /// `None` is SPARQL's error.
    pub fn value(&self) -> Option<Term> {
        let count = Number::Integer(self.count as i128);
        match &self.state {
            State::Count => Some(count.to_term()),
            State::Extreme { pick: Pick::Any, values } => values.values().next().map(|held| held.0.clone()),
            _ if self.errors > 0 => None,
            State::Sum { sum, is_average: true } if self.count > 0 => {
                sum.value()?.apply(Arithmetic::Divide, count).map(Number::to_term)
            }
            State::Sum { sum, .. } => sum.value().map(Number::to_term),
            State::Extreme { values, pick } => {
                let held =
                    if *pick == Pick::Least { values.first_key_value() } else { values.last_key_value() };
                held.map(|(_, held)| held.0.clone())
            }
            State::Concat { values, separator, is_distinct } => {
                let mut seen = foldhash::HashSet::default();
                let parts = values.values().filter(|term| !is_distinct || seen.insert(*term));
                Some(Term::string(&parts.map(Term::text).collect::<Vec<_>>().join(separator)))
            }
        }
    }
}

impl Sum {
    fn change(&mut self, number: Number, by: isize) {
        match number {
            Number::Integer(value) => return self.integers.change(value, by),
            Number::Decimal(units) => {
                self.decimal_count += by;
                return self.decimals.change(units, by);
            }
            Number::Float(_) => self.float_count += by,
            Number::Double(_) => self.double_count += by,
        }
        match number.to_f64() {
            value if value.is_finite() => self.floating.add(value * by as f64),
            value if value.is_nan() => self.non_finite[0] += by,
            value => self.non_finite[if value > 0.0 { 1 } else { 2 }] += by,
        }
    }

    fn value(&self) -> Option<Number> {
        let mut exact = Number::Integer(self.integers.value()?);
        if self.decimal_count > 0 {
            exact = exact.apply(Arithmetic::Add, Number::Decimal(self.decimals.value()?))?;
        }
        if self.float_count + self.double_count == 0 {
            return Some(exact);
        }
        let present = self.non_finite.iter().zip([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        let non_finite: f64 = present.filter(|(count, _)| **count > 0).map(|(_, value)| value).sum();
        let total = self.floating.value() + exact.to_f64() + non_finite;
        Some(if self.double_count > 0 { Number::Double(total) } else { Number::Float(total as f32) })
    }
}

impl Wide {
    fn change(&mut self, value: i128, by: isize) {
        let (low, has_wrapped) =
            if by > 0 { self.low.overflowing_add(value) } else { self.low.overflowing_sub(value) };
        self.low = low;
        if has_wrapped {
            self.wraps += by * value.signum() as isize;
        }
    }

    fn value(&self) -> Option<i128> {
        (self.wraps == 0).then_some(self.low)
    }
}
