//! What a user can say of times: their format, and their zone.

use std::fmt;
use std::sync::LazyLock;

use chrono::FixedOffset;
use chrono::format::{Item, Parsed, StrftimeItems, parse};
use chrono_tz::Tz;
use regex::Regex;

pub(crate) const SECOND: i128 = 1_000_000_000;

#[derive(Clone, Debug)]
pub(crate) enum TimeFormat {
    Count(Counting),
    /// Days since the end of 1899, in local time.
    Spreadsheet,
    Pattern(Vec<Item<'static>>),
}

/// Times as numbers. Both fields are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Counting {
    unit: i128,
    zero: i128,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Zone {
    #[default]
    Utc,
    Fixed(FixedOffset),
    Named(Tz),
}

impl Counting {
    pub const SECONDS: Self = Self { unit: SECOND, zero: 0 };
    pub const MILLISECONDS: Self = Self { unit: 1_000_000, zero: 0 };
    pub const MICROSECONDS: Self = Self { unit: 1000, zero: 0 };
    pub const NANOSECONDS: Self = Self { unit: 1, zero: 0 };
    /// Windows counts from 1601, and .NET from the year 1.
    pub const FILE_TIME: Self = Self { unit: 100, zero: -11_644_473_600 * SECOND };
    pub const TICKS: Self = Self { unit: 100, zero: -62_135_596_800 * SECOND };

    pub fn nanoseconds(self, number: &str) -> Option<i128> {
        scaled(number, self.unit).map(|count| self.zero + count)
    }

    /// The one way of counting under which a number of this size is a time of these decades.
    pub fn by_size(number: &str) -> Option<Self> {
        Some(match scaled(number, 1)?.abs() {
            100_000_000..10_000_000_000 => Self::SECONDS,
            100_000_000_000..10_000_000_000_000 => Self::MILLISECONDS,
            100_000_000_000_000..10_000_000_000_000_000 => Self::MICROSECONDS,
            125_000_000_000_000_000..140_000_000_000_000_000 => Self::FILE_TIME,
            630_000_000_000_000_000..645_000_000_000_000_000 => Self::TICKS,
            100_000_000_000_000_000..10_000_000_000_000_000_000 => Self::NANOSECONDS,
            _ => return None,
        })
    }
}

pub(super) fn items(pattern: &str) -> Option<Vec<Item<'static>>> {
    StrftimeItems::new(pattern).parse_to_owned().ok()
}

impl TimeFormat {
    /// `%Z` is refused, since the library reads a zone's name only to pass over it.
    pub fn new(text: &str) -> Option<Self> {
        Some(match text.to_ascii_lowercase().trim_start_matches("epoch").trim_start_matches(['-', '_']) {
            "" | "s" | "seconds" => Self::Count(Counting::SECONDS),
            "ms" | "millis" | "milliseconds" => Self::Count(Counting::MILLISECONDS),
            "us" | "micros" | "microseconds" => Self::Count(Counting::MICROSECONDS),
            "ns" | "nanos" | "nanoseconds" => Self::Count(Counting::NANOSECONDS),
            "filetime" => Self::Count(Counting::FILE_TIME),
            "dotnet" => Self::Count(Counting::TICKS),
            "excel" => Self::Spreadsheet,
            _ => Self::Pattern(items(text).filter(|_| text.contains('%') && !text.contains("%Z"))?),
        })
    }
}

impl Zone {
    /// A zone for many times. `CET` then has its summer time.
    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok().map(Self::Named).or_else(|| Self::after_time(name))
    }

    /// A zone as it stands after one time. Abbreviations that several zones share, such as CST and IST, are left out.
    pub fn after_time(text: &str) -> Option<Self> {
        static OFFSET: LazyLock<Vec<Item<'static>>> = LazyLock::new(|| items("%#z").unwrap_or_default());
        let hours = match text {
            "Z" | "z" | "UTC" | "GMT" | "WET" => 0,
            "CET" | "MEZ" | "WEST" => 1,
            "CEST" | "MESZ" | "EET" | "SAST" => 2,
            "EEST" | "MSK" => 3,
            "HKT" | "SGT" | "AWST" => 8,
            "JST" | "KST" => 9,
            "AEST" => 10,
            "AEDT" => 11,
            "NZST" => 12,
            "NZDT" => 13,
            "EDT" => -4,
            "EST" | "CDT" => -5,
            "MDT" => -6,
            "MST" | "PDT" => -7,
            "PST" => -8,
            _ if text.starts_with(char::is_uppercase) && text.contains('/') => {
                return text.parse().ok().map(Self::Named);
            }
            _ => {
                let offset =
                    text.strip_prefix("UTC").or(text.strip_prefix("GMT")).unwrap_or(text).trim_start();
                // A name after an offset says no more, as in `+0100 CET` or `+01:00[Europe/Paris]`.
                let offset = offset.split([' ', '[']).next().unwrap_or_default();
                let padded = match offset.as_bytes() {
                    [b'+' | b'-', _] | [b'+' | b'-', _, b':', ..] => {
                        format!("{}0{}", &offset[..1], &offset[1..])
                    }
                    _ => offset.to_owned(),
                };
                let mut parsed = Parsed::new();
                parse(&mut parsed, &padded, OFFSET.iter()).ok()?;
                return parsed.to_fixed_offset().ok().map(Self::Fixed);
            }
        };
        FixedOffset::east_opt(hours * 3600).map(Self::Fixed)
    }

    /// The zone in a column's name, as in `Date Time, GMT-04:00` or `time (Europe/Oslo)`.
    pub fn in_name(column: &str) -> Option<Self> {
        static ZONE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(UTC|GMT)( ?[+-][0-9:]+)?|[A-Z][a-z]+(/[A-Z][A-Za-z_-]+)+|\b[A-Z]{3,4}\b")
                .expect("it is a regular expression")
        });
        ZONE.find_iter(column).find_map(|found| {
            let name = found.as_str();
            Self::after_time(name).and_then(|_| Self::named(name))
        })
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Utc => f.write_str("UTC"),
            Self::Fixed(offset) => offset.fmt(f),
            Self::Named(zone) => zone.fmt(f),
        }
    }
}

/// A decimal number times the unit, exactly. It may have an exponent.
pub(crate) fn scaled(text: &str, unit: i128) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    if let Some((mantissa, exponent)) = digits.split_once(['e', 'E']) {
        let exponent = usize::from(exponent.parse::<u8>().ok().filter(|exponent| *exponent <= 20)?);
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let fraction = format!("{fraction:0<exponent$}");
        let (moved, rest) = fraction.split_at_checked(exponent)?;
        return plain_scaled(&format!("{whole}{moved}.{rest}"), unit).map(|count| sign * count);
    }
    plain_scaled(digits, unit).map(|count| sign * count)
}

fn plain_scaled(digits: &str, unit: i128) -> Option<i128> {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.len() > 20 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(18)];
    Some(
        whole.parse::<i128>().ok()? * unit
            + fraction.parse::<i128>().unwrap_or(0) * unit / 10_i128.pow(fraction.len() as u32),
    )
}
