//! The columns of a sample that hold times, alone or together.

use std::ops::Range;

use bdpl_event::Time;
use foldhash::HashMap;

use super::format::{Counting, SECOND, TimeFormat, Zone, scaled};
use super::names::{Hint, hint_of, is_in_utc, is_of_duration, is_of_milliseconds, is_of_zone, part_of_time};
use super::reading::{in_json_date, is_calendar};
use super::spelling::{Spelled, by_pattern, is_clock};
use super::{Source, joined};
use crate::Rules;
use crate::findings::DateOrder;

/// A number that would lie outside the years 2005 to 2040 is more likely a counter.
const LIKELY_YEARS: Range<i128> = 1_104_537_600 * SECOND..2_208_988_800 * SECOND;
/// So many values tell what a column holds.
const VALUES_TRIED: usize = 24;
/// So many columns are tried as the groups within which times may run in order.
const MOST_GROUPINGS: usize = 16;

/// The first rows of an input.
pub(crate) struct Sample<'a> {
    pub columns: Vec<SampleColumn<'a>>,
}

#[derive(Clone)]
pub(crate) struct SampleColumn<'a> {
    pub path: &'a str,
    /// How many objects lie around it in its row.
    pub depth: usize,
    /// One for each row, which is empty where the row has none.
    pub values: Vec<&'a str>,
}

/// What a value may be, as far as time goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Date,
    DateAndClock,
    Clock,
    /// A number that would be a time of these years.
    Epoch,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Run {
    Constant,
    Unordered,
    NearlyOrdered,
    /// In either direction, or within groups.
    Ordered,
}

pub(super) struct Candidate {
    pub source: Source,
    /// The index of its first column.
    pub column: usize,
    pub form: Form,
    pub hint: Hint,
    /// Whether its times do not depend on the zone that is assumed.
    pub has_zone: bool,
    /// One for each row.
    pub times: Vec<Option<Time>>,
    /// Whether more rows might tell the day from the month.
    pub is_unclear: bool,
}

impl Form {
    pub fn of(text: &str, format: Option<&TimeFormat>) -> Self {
        let of_spelled =
            |spelled: Spelled| if spelled.clock.is_some() { Self::DateAndClock } else { Self::Date };
        let of_count = |unit: Counting| {
            unit.nanoseconds(text).filter(|time| LIKELY_YEARS.contains(time)).map(|_| Self::Epoch)
        };
        let found = match format {
            _ if is_clock(text) => Some(Self::Clock),
            Some(TimeFormat::Pattern(items)) => by_pattern(text, items).map(of_spelled),
            Some(TimeFormat::Count(unit)) => of_count(*unit),
            Some(TimeFormat::Spreadsheet) => is_day_number(text).then_some(Self::Epoch),
            None if Time::of_usual_text(text).is_some() && text.contains(':') => Some(Self::DateAndClock),
            None if scaled(text, 1).is_none() => {
                Spelled::of(text).map(of_spelled).or(in_json_date(text).map(|_| Self::DateAndClock))
            }
            None if text.len() == 8 && is_calendar(text) => Some(Self::Date),
            None if text.len() == 14 && is_calendar(text) => Some(Self::DateAndClock),
            None => Counting::by_size(text).and_then(of_count),
        };
        found.unwrap_or(Self::Other)
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::DateAndClock | Self::Epoch)
    }
}

/// Whether a spreadsheet would mean a day of these decades by this number.
pub(super) fn is_day_number(text: &str) -> bool {
    scaled(text, 1).is_some_and(|days| (30_000..60_000).contains(&days))
}

impl SampleColumn<'_> {
    /// The name without those of the objects around it.
    pub fn name(&self) -> &str {
        let name = self.path.splitn(self.depth + 1, '.').last().unwrap_or_default();
        name.rsplit_once(':')
            .filter(|(prefix, _)| prefix.chars().all(char::is_alphabetic))
            .map_or(name, |parts| parts.1)
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.values.iter().copied().filter(|value| !value.is_empty())
    }

    fn has_only(&self, test: impl Fn(&str) -> bool) -> bool {
        self.filled().next().is_some() && self.filled().all(test)
    }

    /// Whether it has hours of the day, and is called so.
    pub fn has_hours(&self) -> bool {
        part_of_time(self.name()) == Some(3)
            && self.has_only(|value| value.parse::<u8>().is_ok_and(|hour| hour <= 24))
    }

    /// Whether it has times of day such as `0930` or `10.30`, which only its name tells from other numbers.
    pub fn has_bare_clocks(&self) -> bool {
        let is_bare_clock = |value: &str| match *value.as_bytes() {
            [h, i, m, n] | [h, i, b'.', m, n] => is_clock(&String::from_utf8_lossy(&[h, i, b':', m, n])),
            _ => false,
        };
        hint_of(self.name()) == Hint::Plain && self.has_only(is_bare_clock)
    }

    /// The form of at least half of its values.
    fn form(&self, format: Option<&TimeFormat>) -> Form {
        let forms = Vec::from_iter(self.filled().take(VALUES_TRIED).map(|value| Form::of(value, format)));
        let count = |test: &dyn Fn(Form) -> bool| forms.iter().filter(|form| test(**form)).count();
        let has_half = |count: usize| count > 0 && 2 * count >= forms.len();
        if has_half(count(&Form::is_time)) {
            let is_there = |form: &Form| forms.contains(form);
            [Form::DateAndClock, Form::Date].into_iter().find(is_there).unwrap_or(Form::Epoch)
        } else if has_half(count(&|form| form == Form::Clock)) {
            Form::Clock
        } else {
            Form::Other
        }
    }
}

/// A sample, and the rules that it is read by.
pub(super) struct Survey<'a> {
    pub sample: &'a Sample<'a>,
    pub rules: &'a Rules,
}

impl Survey<'_> {
    pub fn rows(&self) -> usize {
        self.sample.columns.first().map_or(0, |column| column.values.len())
    }

    pub fn form(&self, column: usize) -> Form {
        self.sample
            .columns
            .get(column)
            .map_or(Form::Other, |column| column.form(self.rules.time_format.as_ref()))
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let columns = &self.sample.columns;
        let exact = columns.iter().position(|column| column.path == name);
        exact.or_else(|| columns.iter().position(|column| column.path.eq_ignore_ascii_case(name)))
    }

    /// The form of a column that may be only a part of the time. A pattern may be for all parts together.
    pub fn form_as_part(&self, at: usize) -> Form {
        let column = &self.sample.columns[at];
        match self.form(at) {
            Form::Other if column.has_hours() || column.has_bare_clocks() => Form::Clock,
            Form::Other => column.form(None),
            form => form,
        }
    }

    /// A date and a time of day, and the column after that if it has the minutes, the milliseconds, or AM and PM.
    fn with_rest_of_clock(&self, date: usize, clock: usize) -> Vec<usize> {
        let columns = &self.sample.columns;
        let is_whole = |value: &str| value.parse::<u16>().is_ok_and(|count| count < 1000);
        let goes_on = columns.get(clock + 1).is_some_and(|next| {
            let is_finer = match columns[clock].has_hours() {
                true => part_of_time(next.name()) == Some(4),
                false => is_of_milliseconds(next.name()) && columns[clock].has_only(|value| value.len() == 8),
            };
            (is_finer && next.has_only(is_whole))
                || next.has_only(|value| ["am", "pm"].iter().any(|half| half.eq_ignore_ascii_case(value)))
        });
        [date, clock].into_iter().chain(goes_on.then_some(clock + 1)).collect()
    }

    /// The date that a time of day belongs to, or the other way round, in their order. Or else just the column.
    pub fn with_partner(&self, column: usize) -> Vec<usize> {
        let columns = &self.sample.columns;
        let form = |at: usize| self.form_as_part(at);
        let wanted = match form(column) {
            Form::Date => Form::Clock,
            Form::Clock => Form::Date,
            _ => return vec![column],
        };
        let fits = |at: &usize| {
            columns[*at].depth == columns[column].depth
                && form(*at) == wanted
                && !is_of_duration(columns[*at].name())
        };
        let mut others = Vec::from_iter((0..columns.len()).filter(fits));
        // A column of hours may only repeat a part of a time of day.
        if others.iter().any(|at| !columns[*at].has_hours()) {
            others.retain(|at| !columns[*at].has_hours());
        }
        let hint = |at: usize| hint_of(columns[at].name());
        let partner = if wanted == Form::Date {
            others.iter().max_by_key(|at| (hint(**at) == Hint::Plain, **at + 1 == column, **at == column + 1))
        } else {
            let is_next = |at: &&usize| **at == column + 1 && (others.len() == 1 || hint(**at) >= Hint::Some);
            let is_plain = |at: &&usize| hint(**at) == Hint::Plain && hint(column) == Hint::Plain;
            let is_only = |at: &&usize| {
                others.len() == 1
                    && (**at + 1 == column || hint(**at) == Hint::Plain || columns[**at].has_hours())
            };
            others.iter().find(is_plain).or(others.iter().find(is_next)).or(others.iter().find(is_only))
        };
        match partner {
            Some(date) if wanted == Form::Date => self.with_rest_of_clock(*date, column),
            Some(clock) => self.with_rest_of_clock(column, *clock),
            None => vec![column],
        }
    }

    /// The columns of a year, a month and a day, and as much of a time of day as there is.
    pub fn parts(&self) -> Option<Vec<usize>> {
        let columns = &self.sample.columns;
        let of_part = |part: usize| {
            let is_it = |column: &SampleColumn<'_>| {
                part_of_time(column.name()) == Some(part)
                    && column.filled().next().is_some_and(|value| value.parse::<u16>().is_ok())
            };
            columns.iter().position(is_it)
        };
        Some(Vec::from_iter((0..6).map_while(of_part))).filter(|parts| parts.len() >= 3)
    }

    /// Adds the column that names each row's zone, if the times have none.
    pub fn with_zone(&self, mut parts: Vec<usize>) -> Vec<usize> {
        let columns = &self.sample.columns;
        let is_zone = |column: &SampleColumn<'_>| {
            is_of_zone(column.name()) && column.filled().all(|value| Zone::after_time(value).is_some())
        };
        let is_local = || {
            let texts = self.texts(&parts);
            let mut spelled = texts.iter().filter_map(|text| Spelled::of(text)).peekable();
            spelled.peek().is_some() && spelled.all(|time| time.zone.is_none())
        };
        let names_zone =
            |at: &usize| is_in_utc(columns[*at].name()) || Zone::in_name(columns[*at].path).is_some();
        if self.rules.given.time_zone.is_none()
            && !parts.iter().any(names_zone)
            && let Some(zone) = columns.iter().position(is_zone)
            && is_local()
        {
            parts.push(zone);
        }
        parts
    }

    fn texts(&self, parts: &[usize]) -> Vec<std::borrow::Cow<'_, str>> {
        let of_row = |row: usize| {
            let values = parts.iter().map(|at| self.sample.columns[*at].values[row]);
            if self.sample.columns[parts[0]].values[row].is_empty() { "".into() } else { joined(values) }
        };
        (0..self.rows()).map(of_row).collect()
    }

    pub fn candidate(&self, parts: &[usize], earlier: Option<DateOrder>) -> Candidate {
        let columns = Vec::from_iter(parts.iter().map(|at| &self.sample.columns[*at]));
        let mut source =
            Source::new(columns.iter().map(|column| column.path.to_owned()).collect(), self.rules);
        let texts = self.texts(parts);
        let texts = texts.iter().map(AsRef::as_ref);
        let is_clear = source.times.learn(texts.clone(), earlier);
        let (times, has_local_times) = source.times.trial(texts);
        Candidate {
            times,
            has_zone: !has_local_times || source.zone_in_name.is_some(),
            source,
            column: parts[0],
            form: if parts.len() > 1 { Form::DateAndClock } else { self.form(parts[0]) },
            hint: hint_of(columns[0].name()),
            is_unclear: !is_clear,
        }
    }

    pub fn run_of(&self, candidate: &Candidate) -> Run {
        let times = Vec::from_iter(candidate.times.iter().flatten());
        let rises = times.windows(2).filter(|pair| pair[0] < pair[1]).count();
        let falls = times.windows(2).filter(|pair| pair[0] > pair[1]).count();
        let others = self.sample.columns.iter().enumerate().filter(|(at, _)| *at != candidate.column);
        if rises + falls == 0 && times.len() > 1 {
            Run::Constant
        } else if rises.min(falls) == 0
            || others.take(MOST_GROUPINGS).any(|(_, groups)| is_ordered_within(&candidate.times, groups))
        {
            Run::Ordered
        } else if 9 * rises.min(falls) <= rises.max(falls) {
            Run::NearlyOrdered
        } else {
            Run::Unordered
        }
    }
}

fn is_ordered_within(times: &[Option<Time>], groups: &SampleColumn<'_>) -> bool {
    let mut latest = HashMap::default();
    let [mut rises, mut falls, mut count] = [0; 3];
    for (time, group) in times.iter().zip(&groups.values).filter(|(time, _)| time.is_some()) {
        count += 1;
        if let Some(before) = latest.insert(group, time) {
            rises += usize::from(before < time);
            falls += usize::from(before > time);
        }
    }
    2 * latest.len() <= count && rises.min(falls) == 0 && rises + falls > 1
}

impl Candidate {
    pub fn count(&self) -> usize {
        self.times.iter().flatten().count()
    }

    /// Whether no row has both.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        self.times.iter().zip(&other.times).all(|(own, other)| own.is_none() || other.is_none())
    }

    /// Whether both tell the same time: to the second, to the day, or in two zones.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let both = self
            .times
            .iter()
            .zip(&other.times)
            .filter_map(|(own, other)| Some((own.as_ref()?.0, other.as_ref()?.0)));
        let pairs = Vec::from_iter(both);
        let is_of_days = self.form == Form::Date || other.form == Form::Date;
        let day = |time: i128| time.div_euclid(86_400 * SECOND);
        let is_by_zone = |(own, other): &(i128, i128)| {
            let seconds = (own.div_euclid(SECOND) - other.div_euclid(SECOND)).abs();
            seconds % 900 == 0 && seconds <= 14 * 3600
        };
        pairs
            .iter()
            .all(|(own, other)| (own - other).abs() < SECOND || (is_of_days && day(*own) == day(*other)))
            || (self.has_zone != other.has_zone && !is_of_days && pairs.iter().all(is_by_zone))
    }
}
