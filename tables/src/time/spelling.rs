//! Dates and times of day as people and programs spell them.

use std::sync::LazyLock;

use chrono::format::{Item, Parsed, parse_and_remainder};
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use regex::{Captures, Regex};

use super::format::{Zone, items};
use crate::words::is_among;

/// One time as it is written.
#[derive(Clone, Copy)]
pub(super) struct Spelled {
    /// The date if the day, the month or the year comes first. They are equal if the spelling leaves no doubt.
    pub days: [Option<NaiveDate>; 3],
    /// The time since midnight.
    pub clock: Option<TimeDelta>,
    pub zone: Option<Zone>,
}

type Patterns = LazyLock<Vec<Vec<Item<'static>>>>;

fn patterns(all: &str) -> Vec<Vec<Item<'static>>> {
    all.split('|').filter_map(items).collect()
}

static DATES: Patterns = LazyLock::new(|| {
    patterns(
        "%Y-%m-%d|%Y/%m/%d|%Y.%m.%d|%d.%m.%Y|%d %B %Y|%d-%B-%Y|%d/%B/%Y|%B %d, %Y|%B %d %Y|%A, %d %B %Y|%A, %B %d, %Y|%Y%m%d|\
         %d. %B %Y|%d %B, %Y|%d. %m. %Y|%A %d %B %Y|%A %B %d %Y|%B-%d-%Y|%Y-%B-%d|%Y:%m:%d|%Y年%m月%d日|%Y년 %m월 %d일",
    )
});
static SHORT_DATES: Patterns = LazyLock::new(|| patterns("%d.%m.%y|%d-%B-%y|%d %B %y|%d/%B/%y|%B %d, %y"));
/// With the day first, with the month first, and with the year first.
static LONG_EITHER: [Patterns; 2] =
    [LazyLock::new(|| patterns("%d/%m/%Y|%d-%m-%Y")), LazyLock::new(|| patterns("%m/%d/%Y|%m-%d-%Y"))];
static SHORT_EITHER: [Patterns; 3] = [
    LazyLock::new(|| patterns("%d/%m/%y|%d-%m-%y")),
    LazyLock::new(|| patterns("%m/%d/%y|%m-%d-%y")),
    LazyLock::new(|| patterns("%y/%m/%d|%y-%m-%d")),
];
static CLOCKS: Patterns = LazyLock::new(|| {
    patterns(
        "%H:%M:%S%.f|%H:%M|%I:%M:%S%.f %p|%I:%M %p|%H.%M.%S%.f|%H%M%S%.f|%H:%M:%S:%3f|%H.%M|%Hh%M|%H-%M-%S",
    )
});

/// The months in German, French, Spanish, Italian, Portuguese, Dutch and the Scandinavian languages.
const MONTHS: [(&str, &str); 12] = [
    ("Jan", "jan januar jänner janvier janv enero ene gennaio gen janeiro januari"),
    ("Feb", "feb februar février févr fév febrero febbraio fevereiro fev februari"),
    ("Mar", "mar märz mär mrz mars marzo março maart mrt marts"),
    ("Apr", "apr avril avr abril abr aprile"),
    ("May", "mai mayo maggio mag maio mei maj"),
    ("Jun", "jun juni juin junio giugno giu junho"),
    ("Jul", "jul juli juillet juil julio luglio lug julho"),
    ("Aug", "aug août agosto ago augustus augusti"),
    ("Sep", "sep sept septembre septiembre settembre set setembro"),
    ("Oct", "oct oktober okt octobre octubre ottobre ott outubro out"),
    ("Nov", "nov novembre noviembre novembro"),
    ("Dec", "dec dezember dez décembre déc diciembre dic dicembre dezembro desember des"),
];

impl Spelled {
    pub fn of(text: &str) -> Option<Self> {
        const LENGTHS: std::ops::RangeInclusive<usize> = 6..=80;
        if !LENGTHS.contains(&text.len()) || text.bytes().filter(u8::is_ascii_digit).count() < 3 {
            return None;
        }
        Self::of_usual(text).or_else(|| Self::of_usual(&in_usual_order(text)))
    }

    fn of_usual(text: &str) -> Option<Self> {
        let (days, rest) = days(text)?;
        let (clock, zone) = after_date(rest)?;
        Some(Self { days, clock, zone })
    }

    pub fn local(&self, day: NaiveDate) -> Option<NaiveDateTime> {
        NaiveDateTime::from(day).checked_add_signed(self.clock.unwrap_or_default())
    }
}

/// Whether the text is a time of day and no more.
pub(crate) fn is_clock(text: &str) -> bool {
    text.bytes().take(3).any(|byte| byte == b':') && clock(text).is_some()
}

/// Whether the text begins with a date, and is no mere number.
pub(crate) fn is_date(text: &str) -> bool {
    Spelled::of(text).is_some() || date(text, &DATES).is_some()
}

/// Moves what stands in an odd place, and names the month in English.
fn in_usual_order(text: &str) -> String {
    static REWRITES: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
        [
            // Wed Jan 31 13:05:00 UTC 2024
            (r"^(?:\pL{3} )?(\pL{3} +[0-9]{1,2}) ([0-9]{1,2}:\S+(?: \S+)?) ([0-9]{4})$", "$1 $3 $2"),
            // 13:05 31/01/2024
            (r"^([0-9]{1,2}:[0-9:.]+(?: ?[AaPp][Mm])?),? (.{6,})$", "$2 $1"),
            (r"([0-9])(?:st|nd|rd|th)\b", "$1"),
            (r"^\[(.*)\]$", "$1"),
            (r"^([12][0-9]{3}-[01][0-9])$", "$1-01"),
            (r"(?i)\b([ap])\. ?m\.", "${1}m"),
        ]
        .map(|(pattern, new)| (Regex::new(pattern).expect("it is a regular expression"), new))
    });
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?: de )?(\pL{3,})\.?(?: de )?").expect("it is a regular expression"));
    let mut text = text.replace(['\u{A0}', '\u{202F}'], " ");
    for (pattern, new) in &*REWRITES {
        text = pattern.replace(&text, *new).into_owned();
    }
    let in_english = |found: &Captures<'_>| {
        let word = found[1].to_lowercase();
        match MONTHS.iter().find(|(_, names)| is_among(&word, names)) {
            Some((month, _)) if found[0].starts_with(' ') => format!(" {month} "),
            Some((month, _)) => (*month).to_owned(),
            None => found[0].to_owned(),
        }
    };
    WORD.replace_all(&text, in_english).into_owned()
}

fn days(text: &str) -> Option<([Option<NaiveDate>; 3], &str)> {
    if let Some((day, rest)) = date(text, &DATES) {
        return Some(([Some(day); 3], rest));
    }
    let [day_first, month_first] = LONG_EITHER.each_ref().map(|patterns| date(text, patterns));
    if let Some((_, rest)) = day_first.or(month_first) {
        return Some(([day_first, month_first, None].map(|found| Some(found?.0)), rest));
    }
    // Versions and fractions, such as 1.2.10 and 1/2/3, are no dates.
    let short = |patterns| {
        date(text, patterns).filter(|(_, rest)| {
            let read = &text.as_bytes()[..text.len() - rest.len()];
            let is_whole = !rest.starts_with(|letter: char| letter.is_ascii_digit() || letter == '.');
            is_whole
                && read.iter().rev().take(2).all(u8::is_ascii_digit)
                && (read.len() >= 8 || !read.contains(&b'.'))
        })
    };
    if let Some((day, rest)) = short(&SHORT_DATES) {
        return Some(([Some(day); 3], rest));
    }
    let mut readings = SHORT_EITHER.each_ref().map(short);
    readings[2].take_if(|(_, rest)| text.len() - rest.len() < 8);
    let (_, rest) = readings.into_iter().flatten().next()?;
    Some((readings.map(|found| Some(found?.0)), rest))
}

/// Reads a date, and gives the text after it too. `%Y` needs four digits.
fn date<'a>(text: &'a str, patterns: &Patterns) -> Option<(NaiveDate, &'a str)> {
    patterns.iter().find_map(|items| {
        let mut parsed = Parsed::new();
        let rest = parse_and_remainder(&mut parsed, text, items.iter()).ok()?;
        Some((parsed.to_naive_date().ok().filter(|date| date.year() >= 1000)?, rest))
    })
}

fn after_date(rest: &str) -> Option<(Option<TimeDelta>, Option<Zone>)> {
    let mut rest = rest.trim_start_matches(['T', 't', ' ', ',', ':', '_', '@', '.']);
    for word in ["at ", "um ", "à ", "kl. ", "- "] {
        rest = rest.strip_prefix(word).unwrap_or(rest);
    }
    if rest.is_empty() {
        return Some((None, None));
    }
    match clock(rest) {
        Some((clock, zone)) => Some((Some(clock), zone)),
        // `-13:05` may be a time of day as well as an offset.
        None if rest.starts_with('-') => {
            clock(&rest[1..]).filter(|_| rest.len() > 6).map(|found| (Some(found.0), found.1))
        }
        None => Zone::after_time(rest).map(|zone| (None, Some(zone))),
    }
}

fn clock(text: &str) -> Option<(TimeDelta, Option<Zone>)> {
    if text.contains(',') {
        return clock(&text.replace(',', "."));
    }
    if let Some(rest) = text.strip_prefix("24:00") {
        let (clock, zone) = clock(&format!("00:00{rest}"))?;
        return clock.is_zero().then_some((TimeDelta::days(1), zone));
    }
    CLOCKS.iter().find_map(|items| {
        let mut parsed = Parsed::new();
        let rest = parse_and_remainder(&mut parsed, text, items.iter()).ok()?;
        Some((parsed.to_naive_time().ok()? - NaiveTime::MIN, zone(rest)?))
    })
}

/// `Some(None)` for no text.
fn zone(text: &str) -> Option<Option<Zone>> {
    match text.trim_start() {
        "" | "Uhr" => Some(None),
        name => Zone::after_time(name).map(Some),
    }
}

/// What the pattern leaves out is the start of the year, month, day or hour. A pattern for just the date may be followed by any usual time.
pub(super) fn by_pattern(text: &str, items: &[Item<'_>]) -> Option<Spelled> {
    let mut parsed = Parsed::new();
    let rest = parse_and_remainder(&mut parsed, text, items.iter()).ok()?;
    if parsed.timestamp().is_some() {
        let time = parsed.to_naive_datetime_with_offset(0).ok().filter(|_| rest.trim().is_empty())?;
        let clock = Some(time.time() - NaiveTime::MIN);
        return Some(Spelled { days: [Some(time.date()); 3], clock, zone: Some(Zone::Utc) });
    }
    let day = parsed.to_naive_date().or_else(|_| {
        // These fail for what is set already.
        let _ = (parsed.set_day(1), parsed.set_month(1));
        parsed.to_naive_date()
    });
    let _ = parsed.set_minute(0);
    let (clock, zone) = match parsed.hour_mod_12() {
        None => after_date(rest)?,
        Some(_) => (Some(parsed.to_naive_time().ok()? - NaiveTime::MIN), zone(rest)?),
    };
    let day = day.ok().filter(|day| day.year() >= 100)?;
    Some(Spelled {
        days: [Some(day); 3],
        clock,
        zone: parsed.to_fixed_offset().ok().map(Zone::Fixed).or(zone),
    })
}

/// The patterns under which a date such as 01/02/24 has the day first, and the month.
pub(super) fn patterns_for(text: &str) -> [String; 2] {
    static DATE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[0-9]+([/-])[0-9]+[/-]([0-9]+)").expect("it is a regular expression"));
    let Some(found) = DATE.captures(text) else { return ["%d/%m/%Y", "%m/%d/%Y"].map(str::to_owned) };
    let (mark, year) = (&found[1], if found[2].len() == 2 { "%y" } else { "%Y" });
    let before = match text[..found.get_match().start()].matches(':').count() {
        0 => "",
        1 => "%H:%M ",
        _ => "%H:%M:%S%.f ",
    };
    [["%d", "%m", year], ["%m", "%d", year]].map(|parts| format!("{before}{}", parts.join(mark)))
}
