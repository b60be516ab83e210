//! Finds the ranges that a value may lie in, among many. All is rounded outward, so none is missed.

use std::collections::BTreeMap;

use bdpl_event::{Event, Kind, Term};
use bdpl_sparql::Number;

use super::keys::Candidate;

/// A range of the objects of the predicate with this hash. Both ends are inside.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Range {
    pub predicate: u64,
    pub low: f64,
    pub high: f64,
}

impl Range {
    /// The range of a block that asks for none.
    pub const NONE: Self = Self { predicate: 0, low: f64::NEG_INFINITY, high: f64::INFINITY };

    /// What is compared with a float becomes one, so a float stands for all that rounds to it.
    #[inline]
    pub fn around(number: Number) -> [f64; 2] {
        match number {
            Number::Float(value) => [value.next_down().into(), value.next_up().into()],
            _ => [number.to_f64(); 2],
        }
    }

    /// Gives the range from the least to the greatest number that the event has for the predicate, if it has any.
    #[inline]
    pub fn spanned_by(event: &Event, predicate: u64) -> Option<Self> {
        let objects = event.triples().iter().filter(|triple| triple.predicate.join_hash() == predicate);
        let all = objects
            .filter_map(|triple| approximate(&triple.object).map(Self::around))
            .filter(|ends| !ends[0].is_nan());
        all.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]).map(|[low, high]| Self { predicate, low, high })
    }

    #[inline]
    pub fn meets(&self, other: &Self) -> bool {
        self.low <= other.high && other.low <= self.high
    }
}

/// A comparison with a number takes a string that spells one for that.
#[inline]
pub(super) fn approximate(term: &Term) -> Option<Number> {
    match term.kind() {
        // Parsing gives the same double as the decimal would, far sooner.
        Kind::Decimal => term.text().parse().ok().map(Number::Double),
        Kind::String => Number::spelled(term.text()),
        Kind::OtherLiteral => Number::spelled(term.quantity()?.0),
        _ => Number::of(term),
    }
}

/// The ranges of one predicate. A search looks at little more than it finds: of each length, just those that begin at most so far before the value.
#[derive(Debug, Default)]
pub(super) struct Ranges {
    /// For each class, a map from the start of each range to its end.
    by_class: BTreeMap<Class, BTreeMap<(i64, Candidate), f64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// The ranges are shorter than two to this power.
    Within(i32),
    /// The ranges have no lower end, and are kept mirrored.
    Below,
}

/// Keeps the order, and makes -0 into 0.
fn ordered(value: f64) -> i64 {
    let bits = (value + 0.0).to_bits() as i64;
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

fn place(Range { low, high, .. }: &Range, candidate: Candidate) -> (Class, (i64, Candidate), f64) {
    if *low == f64::NEG_INFINITY {
        return (Class::Below, (ordered(-high), candidate), f64::INFINITY);
    }
    let exponent = ((high - low).max(f64::MIN_POSITIVE).next_up().to_bits() >> 52) as i32 - 1023;
    (Class::Within(exponent + 1), (ordered(*low), candidate), *high)
}

impl Ranges {
    pub fn is_empty(&self) -> bool {
        self.by_class.is_empty()
    }

    pub fn insert(&mut self, range: &Range, candidate: Candidate) {
        let (class, key, end) = place(range, candidate);
        self.by_class.entry(class).or_default().insert(key, end);
    }

    pub fn remove(&mut self, range: &Range, candidate: Candidate) {
        let (class, key, _) = place(range, candidate);
        let Some(ranges) = self.by_class.get_mut(&class) else { return };
        ranges.remove(&key);
        if ranges.is_empty() {
            self.by_class.remove(&class);
        }
    }

    pub fn find(&self, values: &Range, found: &mut Vec<Candidate>) {
        for (class, ranges) in &self.by_class {
            let (first, last, reach) = match class {
                Class::Within(power @ ..1024) => {
                    ((values.low - 2_f64.powi(*power)).next_down(), values.high, values.low)
                }
                Class::Within(_) => (f64::NEG_INFINITY, values.high, values.low),
                Class::Below => (f64::NEG_INFINITY, -values.low, f64::NEG_INFINITY),
            };
            let near = ranges
                .range((ordered(first), Candidate::FIRST)..)
                .take_while(|((start, _), _)| *start <= ordered(last));
            found.extend(near.filter(|(_, end)| **end >= reach).map(|((_, candidate), _)| candidate));
        }
    }
}
