//! Finds the time of each row.

mod candidates;
mod choice;
mod format;
mod names;
mod reading;
mod spelling;

use std::borrow::Cow;
use std::ops::Range;

use bdpl_event::Time;
use candidates::Survey;
pub(crate) use candidates::{Form, Sample, SampleColumn};
use choice::{Choice, Chooser};
use foldhash::HashSet;
pub(crate) use format::{SECOND, TimeFormat, Zone, scaled};
pub(crate) use names::{Hint, USUAL, hint_of, is_of_zone};
pub(crate) use reading::Times;
pub(crate) use spelling::{is_clock, is_date};

use crate::Rules;
use crate::field::Field;
use crate::findings::TimeColumns;
use crate::words::{one_of, option};

/// The limits on the columns that are looked at for a time, and on the places where it is found.
const MOST_JUDGED: usize = 4096;
const MOST_SOURCES: usize = 16;

/// The columns that hold a time together.
#[derive(Clone)]
struct Source {
    columns: Vec<String>,
    times: Times,
    zone_in_name: Option<Zone>,
    /// Why these were chosen.
    reason: &'static str,
}

/// Where the rows of one input have their times.
#[derive(Default)]
pub(crate) struct Timing {
    sources: Vec<Source>,
    /// Those of earlier batches.
    pub earlier: Vec<TimeColumns>,
    /// When the rows came, unless they are in a file that is only read.
    pub arrival: Option<Time>,
    /// The columns that have been looked at.
    judged: HashSet<String>,
    passed_over: Vec<String>,
    /// What there is to tell, until it is taken.
    pub warnings: Vec<String>,
}

/// A time that cannot be read: where it is, and why.
pub(crate) type BadTime = (Range<u64>, String);

/// The text of a time that lies in several columns.
fn joined<'a>(mut values: impl ExactSizeIterator<Item = &'a str>) -> Cow<'a, str> {
    if values.len() == 1 {
        return values.next().unwrap_or_default().trim().into();
    }
    let values = Vec::from_iter(values.map(str::trim).filter(|value| !value.is_empty()));
    match values[..] {
        [year, month, day, ref clock @ ..] if year.len() <= 4 => {
            let [hour, minute, second] = [0, 1, 2].map(|at| clock.get(at).copied().unwrap_or("0"));
            format!("{year}-{month}-{day} {hour}:{minute}:{second}").into()
        }
        [date, clock, ref rest @ ..] => format!("{date} {}", time_of_day(clock, rest)).into(),
        _ => values.join(" ").into(),
    }
}

/// A time of day that may be a bare number, with the values of the columns that go on with it.
fn time_of_day(clock: &str, rest: &[&str]) -> String {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (numbers, words) = rest.split_at(rest.iter().take_while(|value| is_number(value)).count());
    let clock = match numbers {
        _ if is_number(clock) && clock.len() <= 2 => format!("{clock}:{}", numbers.first().unwrap_or(&"00")),
        _ if is_number(clock) && clock.len() <= 4 => {
            format!("{}:{}", &clock[..clock.len() - 2], &clock[clock.len() - 2..])
        }
        [milliseconds] => format!("{clock}.{milliseconds:0>3}"),
        _ => clock.to_owned(),
    };
    [&[clock.as_str()], words].concat().join(" ")
}

impl Source {
    fn new(columns: Vec<String>, rules: &Rules) -> Self {
        let zone_in_name = columns.iter().find_map(|name| Zone::in_name(name));
        let zone = rules.zone.or(zone_in_name).unwrap_or_default();
        let times = Times::new(&columns[0], rules.time_format.as_ref(), zone);
        Self { columns, times, zone_in_name, reason: "" }
    }

    /// As `--time-column` would name it.
    fn name(&self) -> String {
        self.columns.join("+")
    }
}

fn field<'a>(fields: &'a [Field], path: &str) -> Option<&'a Field> {
    fields.iter().find(|field| field.name.path == path && field.value.is_literal() && !field.is_listed)
}

impl Timing {
    fn choose(&self, sample: &Sample<'_>, rules: &Rules) -> Result<Choice, String> {
        Chooser { survey: Survey { sample, rules }, earlier: &self.earlier, arrival: self.arrival }.choose()
    }

    /// Chooses by the first rows. If it `may_wait`, it gives false where more rows might tell the day from the month.
    pub fn settle(&mut self, sample: &Sample<'_>, rules: &Rules, may_wait: bool) -> Result<bool, String> {
        let mut choice = self.choose(sample, rules)?;
        if choice.is_unclear && may_wait {
            return Ok(false);
        }
        self.judged.extend(sample.columns.iter().take(MOST_JUDGED).map(|column| column.path.to_owned()));
        self.sources.append(&mut choice.sources);
        self.warnings.append(&mut choice.warnings);
        self.passed_over.append(&mut choice.passed_over);
        Ok(true)
    }

    /// The column in which most rows have their time.
    pub fn first_column(&self) -> Option<&str> {
        self.sources.first().map(|source| source.columns[0].as_str())
    }

    pub fn is_in(&self, column: &str) -> bool {
        self.sources.iter().any(|source| source.columns.iter().any(|own| own == column))
    }

    /// Whether this could be the start of a time.
    pub fn could_read(&self, text: &str) -> bool {
        text.starts_with(|letter: char| letter.is_ascii_digit())
            || self.sources.iter().any(|source| source.times.trial([text].into_iter()).0[0].is_some())
    }

    #[inline]
    pub fn read(&mut self, fields: &[Field]) -> Result<Option<Time>, BadTime> {
        let found =
            self.sources.iter_mut().find_map(|source| Some((field(fields, &source.columns[0])?, source)));
        let Some((first, source)) = found else { return Ok(None) };
        let value = |column: &String| field(fields, column).map_or("", |field| field.value.text());
        let text = match &source.columns[..] {
            [_] => first.value.text().trim().into(),
            columns => joined(columns.iter().map(value)),
        };
        let time = source.times.read(&text);
        let time = time.map_err(|cause| {
            (first.at.clone(), format!("the time `{text}` in `{}` {cause}", source.name()))
        })?;
        if let Some(doubt) = source.times.doubt.take() {
            self.warnings.push(format!("the time `{text}` {doubt}"));
        }
        Ok(Some(time))
    }

    /// Looks for the time of a row that has other columns than the first rows had.
    pub fn look_further(&mut self, fields: &[Field], rules: &Rules) -> Result<(), String> {
        let is_new = |field: &&Field| {
            let path = &field.name.path;
            let is_named = rules.time_rank(path).is_some() && Form::of(field.value.text(), None).is_time();
            field.value.is_literal() && !field.is_listed && (is_named || !self.judged.contains(path))
        };
        let columns = fields.iter().filter(is_new).map(|field| SampleColumn {
            path: &field.name.path,
            depth: field.name.depth,
            values: vec![field.value.text()],
        });
        let sample = Sample { columns: columns.collect() };
        if sample.columns.is_empty() || self.judged.len() >= MOST_JUDGED || self.sources.len() >= MOST_SOURCES
        {
            return Ok(());
        }
        self.settle(&sample, rules, false).map(drop)
    }

    /// What the user can do about rows that have no time.
    pub fn advice(&self, fields: &[Field]) -> String {
        if self.passed_over.is_empty() {
            let mut seen = HashSet::default();
            let names =
                fields.iter().filter(|field| field.value.is_literal()).map(|field| field.name.path.as_str());
            let names = Vec::from_iter(names.filter(|name| seen.insert(*name)).take(20)).join(", ");
            format!("--time-column names the one of {names} that has it, or else `arrival`")
        } else {
            format!(
                "if that is wrong, give {}",
                one_of(self.passed_over.iter().map(|name| option("time-column", name)))
            )
        }
    }

    pub fn findings(&self) -> Vec<TimeColumns> {
        let of_source =
            |source: &Source| TimeColumns { columns: source.columns.clone(), order: source.times.order() };
        self.sources.iter().map(of_source).collect()
    }

    /// Whether its [findings](Timing::findings) add to the earlier ones.
    pub fn has_news(&self) -> bool {
        self.sources.iter().any(|source| {
            let order = source.times.order();
            let is_same = |earlier: &TimeColumns| {
                earlier.columns == source.columns && (order.is_none() || earlier.order.is_some())
            };
            !self.earlier.iter().any(is_same)
        })
    }

    pub fn is_zone_assumed(&self, rules: &Rules) -> bool {
        rules.zone.is_none()
            && self.sources.iter().any(|source| source.times.has_local_times && source.zone_in_name.is_none())
    }

    /// Where the time is and why, and which zone it is in and why.
    pub fn explain(&self, rules: &Rules) -> (String, Option<String>) {
        let Some(first) = self.sources.first() else {
            let why = if rules.wants_no_time() {
                "--time-column says so"
            } else {
                "no column holds the rows' times"
            };
            return (format!("none, since {why}"), None);
        };
        let of_source = |source: &Source| {
            let order = source
                .times
                .order()
                .map(|order| format!(", with the {} first", format!("{order:?}").to_lowercase()));
            format!("`{}`{}, since {}", source.name(), order.unwrap_or_default(), source.reason)
        };
        let zone = match (rules.zone, first.zone_in_name) {
            _ if !first.times.has_local_times => "each time gives its own".to_owned(),
            (Some(zone), _) => format!("{zone}, since --time-zone says so"),
            (_, Some(zone)) => format!("{zone}, since the column's name says so"),
            _ => "UTC, since the times give none: --time-zone gives another".to_owned(),
        };
        (Vec::from_iter(self.sources.iter().map(of_source)).join("; or "), Some(zone))
    }
}
