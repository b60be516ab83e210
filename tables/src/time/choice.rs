//! Chooses the columns that hold the rows' time: those that the user names, those of earlier batches, one with a usual name, or else by the values.

use std::cmp::Reverse;
use std::ops::Range;

use bdpl_event::Time;

use super::Source;
use super::candidates::{Candidate, Form, Run, SampleColumn, Survey, is_day_number};
use super::format::{SECOND, scaled};
use super::names::{Hint, USUAL, hint_of, is_of_counter, is_of_duration};
use super::reading::is_calendar;
use crate::findings::TimeColumns;
use crate::words::{one_of, option};

/// How long before and after its arrival the time of a live message lies.
const NEAR: Range<i128> = -1800 * SECOND..300 * SECOND;
/// Under a name that tells nothing, numbers are taken for times only in the years 2015 to 2035.
const LIKELIEST_YEARS: Range<i128> = 1_420_070_400 * SECOND..2_051_222_400 * SECOND;

#[derive(Default)]
pub(super) struct Choice {
    pub sources: Vec<Source>,
    pub warnings: Vec<String>,
    /// The names of the columns of times that were not taken.
    pub passed_over: Vec<String>,
    /// Whether more rows might tell the day from the month.
    pub is_unclear: bool,
}

pub(super) struct Chooser<'a> {
    pub survey: Survey<'a>,
    pub earlier: &'a [TimeColumns],
    /// When the rows came, unless they are in a file that is only read.
    pub arrival: Option<Time>,
}

impl Choice {
    fn of(mut candidate: Candidate, reason: &'static str) -> Self {
        candidate.source.reason = reason;
        Self { is_unclear: candidate.is_unclear, sources: vec![candidate.source], ..Self::default() }
    }
}

impl Chooser<'_> {
    pub fn choose(&self) -> Result<Choice, String> {
        let given = self.survey.rules.given.time_columns.as_deref().unwrap_or_default();
        for name in given {
            if let Some(parts) = self.named(name) {
                return Ok(Choice::of(self.candidate(parts), "--time-column names it"));
            } else if name.eq_ignore_ascii_case("arrival") {
                return Ok(Choice::default());
            }
        }
        let mut choice = self.choose_unaided()?;
        choice.warnings.extend(choice.sources.first().and_then(|source| self.doubt_of_clock(source)));
        if !given.is_empty()
            && let Some(source) = choice.sources.first()
        {
            let name = source.name();
            choice.warnings.push(format!(
                "there is no column that --time-column names, so the time is taken from `{name}`"
            ));
        }
        Ok(choice)
    }

    /// What to tell if the time of day is a guess, or if it is left out although other columns have one.
    fn doubt_of_clock(&self, source: &Source) -> Option<String> {
        let survey = &self.survey;
        let columns = &survey.sample.columns;
        let date = &source.columns[0];
        if let Some(clock) = source.columns.get(1) {
            let option = option("time-column", date);
            return columns[survey.find(clock)?].has_bare_clocks().then(|| {
                format!(
                    "the numbers in `{clock}` are taken as the time of day: {option} takes the date alone"
                )
            });
        } else if survey.form(survey.find(date)?) != Form::Date {
            return None;
        }
        let is_clock = |at: &usize| survey.form(*at) == Form::Clock && !is_of_duration(columns[*at].name());
        let clocks = (0..columns.len()).filter(is_clock);
        let options = one_of(clocks.map(|at| option("time-column", &format!("{date}+{}", columns[at].path))));
        (!options.is_empty())
            .then(|| format!("the time is the date in `{date}` alone: {options} adds a time of day"))
    }

    /// What to tell if a live message's time lies far from its arrival, and another of its columns near it.
    fn doubt_of_earlier(&self, chosen: &Candidate) -> Option<String> {
        let survey = &self.survey;
        if self.arrival.is_none() || survey.rows() > 1 || self.is_near(chosen) {
            return None;
        }
        let others = (0..survey.sample.columns.len()).filter(|at| survey.form(*at) == Form::DateAndClock);
        let near = others.map(|at| self.candidate(vec![at])).find(|other| self.is_near(other))?.source.name();
        let (name, option) = (chosen.source.name(), option("time-column", &near));
        Some(format!(
            "the time is taken from `{name}`, as for the earlier rows, although `{near}` lies nearer the arrival: {option} takes that"
        ))
    }

    /// A name may stand for several columns, as `Datum+Uhrzeit` does. In a URL, the `+` arrives as a space.
    fn named(&self, name: &str) -> Option<Vec<usize>> {
        let survey = &self.survey;
        match survey.find(name) {
            Some(column) if survey.form_as_part(column) == Form::Clock => Some(survey.with_partner(column)),
            Some(column) => Some(vec![column]),
            // The whole path begins with the key that holds the rows.
            None if let Some(column) =
                name.match_indices('.').find_map(|(at, _)| survey.find(&name[at + 1..])) =>
            {
                Some(vec![column])
            }
            None => ['+', ' ']
                .into_iter()
                .find_map(|mark| name.split(mark).map(|part| survey.find(part)).collect()),
        }
    }

    fn candidate(&self, parts: Vec<usize>) -> Candidate {
        let parts = self.survey.with_zone(parts);
        let path = self.survey.sample.columns[parts[0]].path;
        let earlier =
            self.earlier.iter().find(|earlier| earlier.columns.first().is_some_and(|first| first == path));
        self.survey.candidate(&parts, earlier.and_then(|earlier| earlier.order))
    }

    fn choose_unaided(&self) -> Result<Choice, String> {
        let survey = &self.survey;
        let usual = Vec::from_iter(USUAL.iter().filter_map(|name| survey.find(name)));
        let usual = Vec::from_iter(usual.into_iter().map(|column| survey.with_partner(column)));
        let is_time = |parts: &&Vec<usize>| parts.len() > 1 || survey.form(parts[0]).is_time();
        if let Some(parts) = usual.first().filter(is_time) {
            return Ok(Choice::of(self.candidate(parts.clone()), "it has a usual name"));
        }
        for earlier in self.earlier {
            let parts = earlier.columns.iter().map_while(|name| survey.find(name));
            let parts = Vec::from_iter(parts);
            if !parts.is_empty() && parts.len() + 1 >= earlier.columns.len() {
                let chosen = survey.candidate(&parts, earlier.order);
                let warnings = Vec::from_iter(self.doubt_of_earlier(&chosen));
                return Ok(Choice { warnings, ..Choice::of(chosen, "the earlier rows had it there") });
            }
        }
        let mut choice = match usual.iter().find(is_time) {
            Some(parts) => Choice::of(self.candidate(parts.clone()), "it has a usual name"),
            None => self.by_values()?,
        };
        match (usual.first(), choice.sources.first()) {
            (Some(parts), Some(source)) => {
                let other = survey.sample.columns[parts[0]].path;
                let (name, option) = (source.name(), option("time-column", other));
                choice.warnings.push(format!(
                    "the time is taken from `{name}`, since `{other}` holds no dates: {option} takes that"
                ));
            }
            (Some(parts), None) => {
                return Ok(Choice::of(self.candidate(parts.clone()), "it has a usual name"));
            }
            (None, None) if let Some(column) = self.unreadable() => {
                return Ok(Choice::of(self.candidate(vec![column]), "its name says so"));
            }
            (None, _) => {}
        }
        Ok(choice)
    }

    /// A column whose name says that it has the time, in a spelling that is not known. Reading it gives the error.
    fn unreadable(&self) -> Option<usize> {
        let is_odd_time = |text: &str| match scaled(text, 1) {
            Some(_) => is_day_number(text),
            None => text.bytes().filter(u8::is_ascii_digit).count() >= 4 && text.len() <= 40,
        };
        let is_live = self.arrival.is_some() && self.survey.rows() == 1;
        let has_days_in_order = |column: &SampleColumn<'_>| {
            let days =
                Vec::from_iter(column.filled().map(|text| scaled(text, 1).filter(|_| is_day_number(text))));
            days.len() > 2 && !days.contains(&None) && (days.is_sorted() || days.iter().rev().is_sorted())
        };
        self.survey.sample.columns.iter().enumerate().position(|(at, column)| {
            let is_likely = match hint_of(column.name()) {
                Hint::Plain => column.filled().next().is_some_and(is_odd_time),
                Hint::Telling | Hint::Some => !is_of_duration(column.name()) && has_days_in_order(column),
                Hint::None | Hint::Against => false,
            };
            // Such as 2024013113, which may also count seconds.
            let is_packed = |text: &str| matches!(text.len(), 10 | 12) && is_calendar(text);
            let is_packed =
                hint_of(column.name()) >= Hint::Some && column.filled().next().is_some_and(is_packed);
            !is_live && column.depth == 0 && (is_packed || (is_likely && !self.survey.form(at).is_time()))
        })
    }

    fn by_values(&self) -> Result<Choice, String> {
        let survey = &self.survey;
        let columns = &survey.sample.columns;
        let of_columns =
            (0..columns.len()).filter(|at| survey.form(*at).is_time()).map(|at| survey.with_partner(at));
        let mut all = Vec::from_iter(of_columns.map(|parts| self.candidate(parts)));
        if all.iter().all(|candidate| candidate.form == Form::Epoch)
            && let Some(parts) = survey.parts()
        {
            all.push(Candidate { hint: Hint::Plain, ..self.candidate(parts) });
        }
        let passed_over = Vec::from_iter(all.iter().map(|candidate| candidate.source.name()));
        let mut fit = Vec::from_iter(all.into_iter().map(|candidate| (survey.run_of(&candidate), candidate)));
        fit.retain(|(run, candidate)| self.is_fit(candidate, *run));
        let rank = |(run, candidate): &(Run, Candidate)| {
            let is_bare_number = candidate.form == Form::Epoch && candidate.hint == Hint::None;
            let is_complete = 10 * candidate.count() >= 9 * survey.rows();
            let is_plain = candidate.hint == Hint::Plain;
            (
                !is_bare_number,
                is_complete,
                Reverse(columns[candidate.column].depth),
                *run > Run::Constant,
                is_plain,
                *run,
            )
        };
        // Of those that tell the same time, the most exact comes first.
        fit.sort_by_key(|one| Reverse((rank(one), one.1.form != Form::Date, one.1.has_zone)));
        let mut fit = fit.into_iter();
        let Some(first) = fit.next() else { return Ok(Choice { passed_over, ..Choice::default() }) };
        let (first_rank, (run, mut best)) = (rank(&first), first);
        let (mut apart, mut rivals, mut lesser) = (Vec::new(), Vec::new(), Vec::new());
        for other in fit {
            let other_rank = rank(&other);
            let (_, other) = other;
            if other.is_apart_from(&best) {
                apart.push(other);
            } else if other.agrees_with(&best) {
                if (other.form != Form::Date, other.has_zone) > (best.form != Form::Date, best.has_zone)
                    && other_rank.0
                    && other_rank.1
                {
                    best = other;
                }
            } else if other_rank == first_rank {
                rivals.push(other.source.name());
            } else if other_rank.0 && other_rank.2 == first_rank.2 && other_rank.3 {
                lesser.push(other.source.name());
            }
        }
        if 2 * (best.count() + apart.iter().map(Candidate::count).sum::<usize>()) < survey.rows() {
            return Ok(Choice { passed_over, ..Choice::default() });
        }
        let name = best.source.name();
        if !rivals.is_empty() {
            rivals.insert(0, name);
            // The arrival is as good a time for a live message, which must not be refused.
            if self.is_near(&best) && survey.rows() == 1 {
                return Ok(Choice { passed_over: rivals, ..Choice::default() });
            }
            let options = one_of(rivals.iter().map(|name| option("time-column", name)));
            let last_key = |name: &String| name.split_once('.').map(|(_, key)| key.to_owned());
            let are_rows = survey.rows() == 1
                && rivals
                    .iter()
                    .all(|name| last_key(name).is_some() && last_key(name) == last_key(&rivals[0]));
            let of_rows = if are_rows { ", or make an event of each part with --rows ." } else { "" };
            return Err(format!(
                "several columns hold times, and they disagree: choose one with {options}{of_rows}"
            ));
        }
        let mut warnings = Vec::new();
        if !lesser.is_empty() {
            let options = one_of(lesser.iter().map(|name| option("time-column", name)));
            warnings.push(format!(
                "the time is taken from `{name}`, and other columns hold other times: {options} takes those"
            ));
        } else if !first_rank.0 {
            warnings.push(format!(
                "the numbers in `{name}` are taken as the time: --time-column arrival takes none"
            ));
        }
        let reason = match run {
            _ if self.is_near(&best) => "it lies near the arrival",
            Run::Ordered | Run::NearlyOrdered if survey.rows() > 1 => {
                "its values are times that run in order"
            }
            _ => "its values are times",
        };
        let mut choice = Choice { warnings, ..Choice::of(best, reason) };
        choice.sources.extend(
            apart.into_iter().map(|other| Source { reason: "the other rows have it", ..other.source }),
        );
        Ok(choice)
    }

    fn is_near(&self, candidate: &Candidate) -> bool {
        let latest = candidate.times.iter().flatten().max();
        latest.zip(self.arrival).is_some_and(|(latest, arrival)| NEAR.contains(&(latest.0 - arrival.0)))
    }

    fn is_fit(&self, candidate: &Candidate, run: Run) -> bool {
        let times = Vec::from_iter(candidate.times.iter().flatten().map(|time| time.0));
        let name = self.survey.sample.columns[candidate.column].name();
        let is_number = candidate.form == Form::Epoch
            || self.survey.sample.columns[candidate.column]
                .filled()
                .take(1)
                .any(|text| scaled(text, 1).is_some());
        let least_for_counter = if candidate.form == Form::Epoch { Hint::Telling } else { Hint::Some };
        let is_counter = is_number && candidate.hint < least_for_counter && is_of_counter(name);
        if times.is_empty() || candidate.hint == Hint::Against || is_counter {
            return false;
        } else if self.is_near(candidate) && candidate.form != Form::Date {
            return true;
        }
        if let Some(arrival) = self.arrival {
            let is_ahead = times.iter().all(|time| time - arrival.0 > NEAR.end);
            let tells_nothing = times.len() == 1 || run == Run::Constant;
            // A device's local time, with no zone, may be hours off.
            let may_be_local = !candidate.has_zone && (times[0] - arrival.0).abs() < 15 * 3600 * SECOND;
            if is_ahead || (tells_nothing && (candidate.hint < Hint::Telling || may_be_local)) {
                return false;
            }
        }
        let counts_up = times.windows(2).all(|pair| (pair[1] - pair[0]).abs() == SECOND);
        match candidate.form {
            _ if candidate.hint > Hint::None => true,
            Form::Epoch => {
                run == Run::Ordered && !counts_up && times.iter().all(|time| LIKELIEST_YEARS.contains(time))
            }
            _ if is_number => run == Run::Ordered && times.len() > 1,
            Form::Date => run != Run::Unordered,
            _ => true,
        }
    }
}
