//! Reads the times of one column. One that could be two is refused, unless the others tell which.

use bdpl_event::{Kind, Term, Time};
use chrono::{DateTime, MappedLocalTime, NaiveDate, NaiveDateTime, TimeDelta, TimeZone, Utc};

use super::format::{Counting, SECOND, TimeFormat, Zone, scaled};
use super::spelling::{Spelled, by_pattern, patterns_for};
use crate::findings::DateOrder;
use crate::words::{one_of, option, words_of};

const ORDERS: [DateOrder; 3] = [DateOrder::Day, DateOrder::Month, DateOrder::Year];

#[derive(Clone, Default)]
pub(crate) struct Times {
    format: Option<TimeFormat>,
    pub zone: Zone,
    /// The orders that the dates so far have ruled out.
    ruled_out: [bool; 3],
    /// Whether a date that could be two is taken as either.
    guesses: bool,
    /// The way of counting that the column's name gives, and the one of numbers that are too small to tell it by.
    named_unit: Option<Counting>,
    small_unit: Option<Counting>,
    last: Option<Time>,
    /// Whether two rows in a row have had one time.
    has_ties: bool,
    /// Whether the last time that differed from the one before was the earlier.
    is_falling: bool,
    /// Whether any time has had no zone of its own.
    pub has_local_times: bool,
    /// What was guessed, until it is taken.
    pub doubt: Option<&'static str>,
}

impl Times {
    pub fn new(column: &str, format: Option<&TimeFormat>, zone: Zone) -> Self {
        let named_unit = words_of(column).iter().find_map(|word| match TimeFormat::new(word)? {
            TimeFormat::Count(unit) => Some(unit),
            _ => None,
        });
        Self { format: format.cloned(), zone, named_unit, ..Self::default() }
    }

    pub fn order(&self) -> Option<DateOrder> {
        let mut left = ORDERS.into_iter().zip(self.ruled_out).filter(|(_, is_out)| !is_out);
        left.next().filter(|_| left.next().is_none()).map(|(order, _)| order)
    }

    /// Takes the order of earlier dates, unless these have ruled it out.
    pub fn prefer(&mut self, order: DateOrder) {
        self.rule_out(ORDERS.map(|other| other != order));
    }

    /// It leaves at least one order.
    fn rule_out(&mut self, orders: [bool; 3]) {
        let all = [0, 1, 2].map(|at| self.ruled_out[at] || orders[at]);
        if all != [true; 3] {
            self.ruled_out = all;
        }
    }

    /// Tells the order of the dates from values that are yet to be read, and says whether it is clear for all of them.
    pub fn learn<'a>(&mut self, values: impl Iterator<Item = &'a str>, earlier: Option<DateOrder>) -> bool {
        let is_doubtful = |spelled: &Spelled| spelled.days != [spelled.days[0]; 3];
        let values = values.filter(|text| self.format.is_none() && Time::of_usual_text(text).is_none());
        let values = Vec::from_iter(values.filter_map(Spelled::of).filter(is_doubtful));
        for value in &values {
            self.rule_out(value.days.map(|day| day.is_none()));
        }
        if let Some(order) = earlier {
            self.prefer(order);
        }
        let readings = [0, 1, 2]
            .map(|at| Vec::from_iter(values.iter().filter_map(|value| value.local(value.days[at]?))));
        if self.is_clear(&readings) {
            return true;
        }
        // The part that changes least is the year. It seldom comes first.
        let span = |times: &[NaiveDateTime]| Some(*times.iter().max()? - *times.iter().min()?);
        if !self.ruled_out[2] {
            let others =
                (0..2).filter(|at| !self.ruled_out[*at]).map(|at| span(&readings[at])).min().flatten();
            if span(&readings[2]).zip(others).is_some_and(|(own, others)| own * 10 < others) {
                self.prefer(DateOrder::Year);
            } else {
                self.rule_out([false, false, true]);
            }
            if span(&readings[2]) == others {
                self.doubt = Some("is read with the year last: --time-format gives another order");
            }
        }
        if !self.is_clear(&readings)
            && let Some(order) = order_of_run(&readings[0], &readings[1])
        {
            self.prefer(order);
            self.doubt = Some(match order {
                DateOrder::Day => {
                    "is read with the day first, since the rows then follow each other: --time-format gives another order"
                }
                _ => {
                    "is read with the month first, since the rows then follow each other: --time-format gives another order"
                }
            });
        }
        self.is_clear(&readings)
    }

    fn is_clear(&self, readings: &[Vec<NaiveDateTime>; 3]) -> bool {
        let mut left = readings.iter().zip(self.ruled_out).filter(|(_, is_out)| !is_out);
        left.next().is_none_or(|(first, _)| left.all(|(other, _)| other == first))
    }

    /// What these values would give, whatever is still in doubt, and whether any has no zone.
    pub fn trial<'a>(&self, values: impl Iterator<Item = &'a str>) -> (Vec<Option<Time>>, bool) {
        let mut times = Self { guesses: true, ..self.clone() };
        let read = values.map(|text| if text.is_empty() { None } else { times.read(text).ok() }).collect();
        (read, times.has_local_times)
    }

    /// Like [`Times::read`]. The format is not for an `xsd:dateTime`.
    pub fn read_term(&mut self, value: &Term) -> Result<Time, String> {
        let format = self.format.take_if(|_| value.kind() == Kind::DateTime);
        let time = self.read(value.text().trim());
        self.format = self.format.take().or(format);
        time
    }

    /// `Err` goes on from "this time".
    pub fn read(&mut self, text: &str) -> Result<Time, String> {
        const NO_FIT: &str = "does not fit --time-format";
        let time = match &self.format {
            Some(TimeFormat::Count(unit)) => Time(unit.nanoseconds(text).ok_or(NO_FIT)?),
            Some(TimeFormat::Spreadsheet) => {
                const DAYS_BEFORE_EPOCH: i128 = 25_569;
                // A spreadsheet saves ten digits of a day or so, which is not exact below a millisecond.
                let millis = (scaled(text, 86_400 * SECOND).ok_or(NO_FIT)? + 500_000) / 1_000_000
                    - DAYS_BEFORE_EPOCH * 86_400_000;
                let local =
                    i64::try_from(millis).ok().and_then(DateTime::from_timestamp_millis).ok_or(NO_FIT)?;
                self.place(local.naive_utc(), None)?
            }
            Some(TimeFormat::Pattern(items)) => {
                let spelled = by_pattern(text, items).ok_or(NO_FIT)?;
                self.of_spelled(text, spelled)?
            }
            None => match self.of_usual_text(text) {
                Some(time) => time,
                None if scaled(text, 1).is_some() => self.by_size(text)?,
                None if let Some(millis) = in_json_date(text) => Time(millis),
                None => self.by_spelling(text)?,
            },
        };
        const YEARS_1_TO_9999: std::ops::Range<i128> = -62_135_596_800 * SECOND..253_402_300_800 * SECOND;
        if !YEARS_1_TO_9999.contains(&time.0) {
            return Err("is not in the years 1 to 9999: give its unit with --time-format".to_owned());
        }
        match self.last.replace(time) {
            Some(last) if last == time => self.has_ties = true,
            last => self.is_falling = last > Some(time),
        }
        Ok(time)
    }

    #[inline]
    fn of_usual_text(&mut self, text: &str) -> Option<Time> {
        let is_utc = text.ends_with('Z');
        let time = Time::of_usual_text(text).filter(|_| is_utc || self.zone == Zone::Utc)?;
        if !is_utc && !self.has_local_times {
            self.has_local_times = !text[10..].contains(['+', '-']);
        }
        Some(time)
    }

    fn by_size(&mut self, text: &str) -> Result<Time, String> {
        let digits =
            scaled(text, 1).map_or(0, |whole| whole.unsigned_abs().checked_ilog10().unwrap_or(0) + 1);
        let is_first = self.last.is_none();
        let unclear = |formats: &[&str]| {
            let options = one_of(formats.iter().map(|format| option("time-format", format)));
            Err(format!("could be several: give its format, such as {options}"))
        };
        let unit = match (self.small_unit.or(self.named_unit.filter(|_| is_first && digits < 9)), digits) {
            (Some(unit), _) => *self.small_unit.insert(unit),
            (_, 8 | 14) if is_calendar(text) => return self.by_spelling(text),
            (_, 10) if is_first && is_calendar(text) => return unclear(&["%Y%m%d%H", "seconds"]),
            (_, 12) if is_first && is_calendar(text) => return unclear(&["%Y%m%d%H%M", "milliseconds"]),
            (_, ..=3) if is_first => {
                self.doubt = Some(
                    "is read as seconds since 1970: --time-format gives another unit, and --time-column another column",
                );
                *self.small_unit.insert(Counting::SECONDS)
            }
            _ if let Some(unit) = Counting::by_size(text) => unit,
            (_, 5) => return unclear(&["excel", "seconds", "milliseconds"]),
            (_, ..=11) => return unclear(&["seconds", "milliseconds"]),
            _ => return unclear(&["microseconds", "nanoseconds"]),
        };
        unit.nanoseconds(text).map(Time).ok_or_else(|| "is no number".to_owned())
    }

    fn by_spelling(&mut self, text: &str) -> Result<Time, String> {
        const UNKNOWN: &str =
            "cannot be read: expected one such as 2024-01-31 12:00:00, or its pattern as --time-format";
        self.of_spelled(text, Spelled::of(text).ok_or(UNKNOWN)?)
    }

    fn of_spelled(&mut self, text: &str, spelled: Spelled) -> Result<Time, String> {
        self.rule_out(spelled.days.map(|day| day.is_none()));
        let mut days =
            spelled.days.into_iter().zip(self.ruled_out).filter_map(|(day, is_out)| day.filter(|_| !is_out));
        let day: NaiveDate =
            days.next().ok_or("has the day and the month the other way round than the others")?;
        if !self.guesses && days.any(|other| other != day) {
            let options = one_of(patterns_for(text).map(|pattern| option("time-format", &pattern)));
            return Err(format!("may have the day or the month first: give {options}"));
        }
        self.place(spelled.local(day).ok_or("is not in the years 1 to 9999")?, spelled.zone)
    }

    fn place(&mut self, local: NaiveDateTime, own: Option<Zone>) -> Result<Time, String> {
        self.has_local_times |= own.is_none();
        let found = match own.unwrap_or(self.zone) {
            Zone::Utc => Utc.from_local_datetime(&local).map(instant),
            Zone::Fixed(offset) => offset.from_local_datetime(&local).map(instant),
            Zone::Named(zone) => zone.from_local_datetime(&local).map(instant),
        };
        match found {
            MappedLocalTime::Single(time) => Ok(time),
            MappedLocalTime::Ambiguous(first, second) => {
                self.doubt = Some(
                    "comes twice in its zone, as summer time ends: it is taken as the first that keeps the rows in order",
                );
                let is_second = self.last.is_some_and(|last| match self.is_falling {
                    true => last > second || (last == second && self.has_ties),
                    false => last > first || (last == first && !self.has_ties),
                });
                Ok(if is_second { second } else { first })
            }
            MappedLocalTime::None => Err("does not exist in its zone, as summer time begins".to_owned()),
        }
    }
}

/// Tells the order of the day and the month from how the rows follow each other under each.
fn order_of_run(day_first: &[NaiveDateTime], month_first: &[NaiveDateTime]) -> Option<DateOrder> {
    let is_sorted = |times: &[NaiveDateTime]| times.is_sorted() || times.iter().rev().is_sorted();
    let longest_step = |times: &[NaiveDateTime]| times.windows(2).map(|pair| (pair[1] - pair[0]).abs()).max();
    let is_better = |one: &[NaiveDateTime], other: &[NaiveDateTime]| {
        let mut days = Vec::from_iter(one.iter().map(NaiveDateTime::date));
        days.dedup();
        // Rows that go on past midnight are not a month apart there.
        let goes_on =
            longest_step(one) < Some(TimeDelta::hours(12)) && longest_step(other) > Some(TimeDelta::days(27));
        goes_on || (days.len() > 3 && is_sorted(one) && !is_sorted(other))
    };
    match (is_better(day_first, month_first), is_better(month_first, day_first)) {
        (true, false) => Some(DateOrder::Day),
        (false, true) => Some(DateOrder::Month),
        _ => None,
    }
}

/// Whether a number is a date with no marks in it, such as 20240131.
pub(super) fn is_calendar(digits: &str) -> bool {
    ["19", "20"].iter().any(|century| digits.starts_with(century))
        && NaiveDateTime::parse_from_str(&format!("{digits:0<14}"), "%Y%m%d%H%M%S").is_ok()
}

/// The nanoseconds of `/Date(1706706300000+0100)/`, whose offset only says where it was made.
pub(super) fn in_json_date(text: &str) -> Option<i128> {
    let inside = text.strip_prefix("/Date(")?.strip_suffix(")/")?;
    let end = inside.rfind(['+', '-']).filter(|at| *at > 0).unwrap_or(inside.len());
    Counting::MILLISECONDS.nanoseconds(&inside[..end])
}

fn instant(time: DateTime<impl TimeZone>) -> Time {
    Time(i128::from(time.timestamp()) * SECOND + i128::from(time.timestamp_subsec_nanos()))
}
