use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::sync::LazyLock;

use chrono::{Datelike, NaiveDate, Timelike};
use oxsdatatypes::{DateTime, DayTimeDuration, Decimal, Duration};

use crate::{Kind, Term, vocab};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// A `Decimal` counts in units of 10^-18.
const DECIMAL_UNITS_PER_NANO: i128 = 1_000_000_000;
/// A million years: so far inside `i128` that no sum of times and spans overflows.
const FARTHEST_NANOS: i128 = 1_000_000 * 366 * 86_400 * NANOS_PER_SECOND;

static EPOCH: LazyLock<DateTime> =
    LazyLock::new(|| "1970-01-01T00:00:00Z".parse().expect("the epoch is a dateTime"));

/// An instant, in nanoseconds since the Unix epoch. It is read from and shown as an `xsd:dateTime`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Time(pub i128);

/// A length of time, in nanoseconds. It is read from and shown as an `xsd:dayTimeDuration`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Span(pub i128);

/// Why a text is no time, or no duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error("expected an xsd:dateTime such as 2024-01-31T12:00:00Z")]
    NotATime,
    #[error("expected a duration such as \"PT30S\", \"PT5M\" or \"P1DT12H\"")]
    NotADuration,
    #[error("months and years have no fixed length; use days, as in \"P30D\" (a minute is \"PT1M\")")]
    CalendarDuration,
    #[error("expected less than a million years")]
    TooFar,
}

impl Time {
    pub const EPOCH: Self = Self(0);
    /// A time before every event.
    pub const NEVER: Self = Self(i128::MIN / 4);
    /// A time after every event and every deadline.
    pub const FOREVER: Self = Self(i128::MAX / 4);

    /// Reads an `xsd:dateTime`, or a plain string that spells one.
    pub fn from_term(term: &Term) -> Result<Self, TimeError> {
        match term.kind() {
            Kind::DateTime | Kind::String => term.text().trim_ascii().parse(),
            _ => Err(TimeError::NotATime),
        }
    }

    /// Quickly reads most that are written as ISO 8601 has it, with `T` or a space. One without a zone is UTC.
    pub fn of_usual_text(text: &str) -> Option<Self> {
        usual_time(text.as_bytes(), b"T ")
    }

    /// A time without a zone is UTC.
    pub fn from_date_time(time: DateTime) -> Result<Self, TimeError> {
        let zoned = match time.timezone_offset() {
            Some(_) => Some(time),
            None => time.adjust(EPOCH.timezone_offset()),
        };
        let since_epoch = zoned.and_then(|time| time.checked_sub(*EPOCH)).ok_or(TimeError::TooFar)?;
        nanos_of(since_epoch).map(Self)
    }

    /// The time as an `xsd:dateTime` in UTC.
    pub fn to_date_time(self) -> DateTime {
        EPOCH.checked_add_day_time_duration(duration_of(self.0)).unwrap_or(*EPOCH)
    }

    pub fn to_term(self) -> Term {
        self.spell(|text| Term::typed(text, &vocab::XSD_DATE_TIME))
    }

    /// This time plus the `xsd:duration` that `text` spells. Months and years go by the calendar in UTC.
    pub fn plus_duration(self, text: &str) -> Option<Self> {
        match text.parse::<Span>() {
            Ok(span) => Some(self + span),
            Err(_) => Self::from_date_time(
                self.to_date_time().checked_add_duration(text.parse::<Duration>().ok()?)?,
            )
            .ok(),
        }
    }

    /// The end of the interval that holds this time, of those of `length` counted from the epoch.
    pub fn interval_end(self, length: Span) -> Self {
        Self((self.0.div_euclid(length.0) + 1) * length.0)
    }
}

impl Span {
    pub const ZERO: Self = Self(0);
}

fn nanos_of(duration: DayTimeDuration) -> Result<i128, TimeError> {
    let nanos = i128::from_be_bytes(duration.as_seconds().to_be_bytes()).div_euclid(DECIMAL_UNITS_PER_NANO);
    if nanos.abs() > FARTHEST_NANOS { Err(TimeError::TooFar) } else { Ok(nanos) }
}

fn duration_of(nanos: i128) -> DayTimeDuration {
    let units = nanos.clamp(-1000 * FARTHEST_NANOS, 1000 * FARTHEST_NANOS) * DECIMAL_UNITS_PER_NANO;
    DayTimeDuration::new(Decimal::from_be_bytes(units.to_be_bytes()))
}

/// Reads one with a year of four digits and no more than nanoseconds, ten times as fast as the library.
fn usual_time(text: &[u8], marks: &[u8]) -> Option<Time> {
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |number, digit| {
            digit.is_ascii_digit().then(|| 10 * number + u32::from(digit - b'0'))
        })
    };
    let (head, rest) = text
        .split_first_chunk::<19>()
        .filter(|(head, _)| [4, 7, 13, 16].map(|at| head[at]) == *b"--::" && marks.contains(&head[10]))?;
    let [month, day, hour, minute, second] = [5, 8, 11, 14, 17].map(|at| number(&head[at..at + 2]));
    let local = NaiveDate::from_ymd_opt(number(&head[..4])? as i32, month?, day?)?
        .and_hms_opt(hour?, minute?, second?)?;
    let (nanos, zone) = match rest.strip_prefix(b".") {
        Some(rest) => {
            let length = Some(rest.iter().take_while(|byte| byte.is_ascii_digit()).count())
                .filter(|length| (1..=9).contains(length))?;
            (number(&rest[..length])? * 10_u32.pow(9 - length as u32), &rest[length..])
        }
        None => (0, rest),
    };
    let ahead = match *zone {
        [] | [b'Z'] => 0,
        [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => {
            let minutes = 60 * number(&[h1, h2]).filter(|hours| *hours < 14)?
                + number(&[m1, m2]).filter(|minutes| *minutes < 60)?;
            i64::from(minutes) * if sign == b'+' { 60 } else { -60 }
        }
        _ => return None,
    };
    Some(Time(i128::from(local.and_utc().timestamp() - ahead) * NANOS_PER_SECOND + i128::from(nanos)))
}

impl FromStr for Time {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        if let Some(time) = usual_time(text.as_bytes(), b"T") {
            return Ok(time);
        }
        // The library overflows on years of many digits, so those never reach it.
        let year_digits = text.trim_start_matches('-').bytes().take_while(u8::is_ascii_digit).count();
        if year_digits > 7 {
            return Err(TimeError::NotATime);
        }
        Self::from_date_time(text.parse().map_err(|_| TimeError::NotATime)?)
    }
}

impl FromStr for Span {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        let duration: Duration = text.parse().map_err(|_| TimeError::NotADuration)?;
        nanos_of(duration.try_into().map_err(|_| TimeError::CalendarDuration)?).map(Self)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spell(|text| f.write_str(text))
    }
}

impl Time {
    /// The library takes longer to spell a time than the engine to match an event, so the years 1678 to 2262 are spelled here.
    fn spell<T>(self, take: impl FnOnce(&str) -> T) -> T {
        let Ok(time) =
            i64::try_from(self.0).map(|nanos| chrono::DateTime::from_timestamp_nanos(nanos).naive_utc())
        else {
            return take(&self.to_date_time().to_string());
        };
        let mut text = *b"0000-00-00T00:00:00.000000000Z";
        let parts = [
            (4, time.year() as u32),
            (7, time.month()),
            (10, time.day()),
            (13, time.hour()),
            (16, time.minute()),
            (19, time.second()),
            (29, time.nanosecond()),
        ];
        for (mut end, mut number) in parts {
            while number > 0 {
                text[end - 1] = b'0' + (number % 10) as u8;
                end -= 1;
                number /= 10;
            }
        }
        let end = text[20..29].iter().rposition(|digit| *digit != b'0').map_or(19, |last| 21 + last);
        text[end] = b'Z';
        take(str::from_utf8(&text[..=end]).unwrap_or_default())
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        duration_of(self.0).fmt(f)
    }
}

impl Add<Span> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Span) -> Self {
        Self(self.0 + span.0)
    }
}

impl Sub<Span> for Time {
    type Output = Self;

    #[inline]
    fn sub(self, span: Span) -> Self {
        Self(self.0 - span.0)
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn times_are_read_to_the_nanosecond_and_shown_in_utc() {
        for (text, shown) in [
            ("2024-01-01T12:00:00+02:00", "2024-01-01T10:00:00Z"),
            ("2024-01-01T10:00:30.123456789", "2024-01-01T10:00:30.123456789Z"),
            ("2999-08-24T12:42:01.011Z", "2999-08-24T12:42:01.011Z"),
            ("1969-12-31T23:59:59.5Z", "1969-12-31T23:59:59.5Z"),
            ("2024-02-28T24:00:00Z", "2024-02-29T00:00:00Z"),
        ] {
            assert_eq!(text.parse::<Time>().unwrap().to_string(), shown);
        }
        assert_eq!("1970-01-01T00:00:01".parse(), Ok(Time(NANOS_PER_SECOND)));
    }

    #[test]
    fn usual_times_are_read_and_spelled_as_the_library_does() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut read = 0;
        for _ in 0..50_000 {
            let time = Time(
                i128::from(random.random::<i64>() / 10_i64.pow(random.random_range(0..12)))
                    * 10_i128.pow(random.random_range(0..10)),
            );
            let spelled = time.to_date_time().to_string();
            assert_eq!(time.to_string(), spelled);
            let mut text = spelled
                .replace('Z', ["Z", "", "+01:30", "-13:59", "+14:00"][random.random_range(0..5)])
                .into_bytes();
            let at = random.random_range(0..2 * text.len());
            if let Some(byte) = text.get_mut(at) {
                *byte = *b"0123456789:.-+ZT ".choose(&mut random).unwrap();
            }
            if let Some(time) = usual_time(&text, b"T") {
                assert_eq!(Time::from_date_time(str::from_utf8(&text).unwrap().parse().unwrap()), Ok(time));
                read += 1;
            }
        }
        assert!(read > 10_000);
    }

    #[test]
    fn wrong_times_are_refused() {
        for text in
            ["yesterday", "2023-02-29T00:00:00Z", "2024-01-01", "9000000000000000000-01-01T00:00:00Z", ""]
        {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
    }

    #[test]
    fn intervals_count_from_the_epoch_on_both_sides() {
        assert_eq!(Time(10).interval_end(Span(10)), Time(20));
        assert_eq!(Time(-1).interval_end(Span(10)), Time(0));
    }

    #[test]
    fn durations_run_from_days_to_fractions() {
        assert_eq!("P1DT0.5S".parse(), Ok(Span(86_400_500_000_000)));
        assert_eq!("P1M".parse::<Span>(), Err(TimeError::CalendarDuration));
        assert_eq!("P999999999999D".parse::<Span>(), Err(TimeError::TooFar));
    }
}
