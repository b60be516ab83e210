//! SUM and AVG, in constant time and with no rounding until they are read.

use serde::{Deserialize, Serialize};

use super::exact_sum::ExactSum;
use crate::Number;
use crate::number::Arithmetic;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Sum {
    integers: Wide,
    decimals: Wide,
    floating: Option<ExactSum>,
    /// How many there are of each sort, which decides the result's type.
    decimal_count: isize,
    float_count: isize,
    double_count: isize,
    /// How many are NaN, infinite, and minus infinite.
    non_finite: [isize; 3],
}

/// A sum that recovers from overflow when the cause is taken out again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Wide {
    low: i128,
    wraps: isize,
}

impl Sum {
    pub fn change(&mut self, number: Number, by: isize) {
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
            value if value.is_finite() => self.floating.get_or_insert_default().add(value * by as f64),
            value if value.is_nan() => self.non_finite[0] += by,
            value => self.non_finite[if value > 0.0 { 1 } else { 2 }] += by,
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.floating.as_ref().map_or(0, |_| ExactSum::BYTES)
    }

    pub fn value(&self) -> Option<Number> {
        let mut exact = Number::Integer(self.integers.value()?);
        if self.decimal_count > 0 {
            exact = exact.apply(Arithmetic::Add, Number::Decimal(self.decimals.value()?))?;
        }
        if self.float_count + self.double_count == 0 {
            return Some(exact);
        }
        let present = self.non_finite.iter().zip([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        let non_finite: f64 = present.filter(|(count, _)| **count > 0).map(|(_, value)| value).sum();
        let total = self.floating.as_ref().map_or(0.0, ExactSum::value) + exact.to_f64() + non_finite;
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
