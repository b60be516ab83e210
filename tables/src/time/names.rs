//! What a column's name says of whether it holds the rows' time. The values decide first.

use crate::words::{is_among, words_of};

/// The names of a time column that need no help from the values, in the order in which they are preferred.
pub(crate) const USUAL: [&str; 5] = ["time", "timestamp", "datetime", "@timestamp", "date"];

const PLAIN: &str = "time timestamp datetime date ts tst stamp epoch eventtime dateutc zeit uhrzeit zeitpunkt zeitstempel datum \
                     horodatage heure fecha hora ora data dato tid tidspunkt tijd tijdstip czas aika tarih дата время 日期 时间 日時 日付 時刻";
const FILLERS: &str = "event log at of and utc gmt local iso unix s ms us ns millis";
const VERBS: &str = "occurred observed measured recorded received logged sampled captured published";
const STEMS: [&str; 21] = [
    "time", "date", "stamp", "epoch", "zeit", "datum", "buchung", "fecha", "heure", "dato", "tijd", "czas",
    "aika", "päiv", "klokke", "дат", "врем", "日", "时", "時", "čas",
];
const HINTS: &str =
    "t dt ts at on when day utc unix created changed seen sent booked posted hora ora tid pvm";
const OF_OTHER_THINGS: [&str; 11] = [
    "birth",
    "geburt",
    "naissance",
    "nacimiento",
    "nascita",
    "geboorte",
    "födelse",
    "fødsel",
    "expir",
    "deadline",
    "fällig",
];
const COUNTERS: &str = "id no nr num number seq sequence count counter bytes total serial phone account uptime index offset \
                        size amount energy odometer ticks pulses reference ref value invoice";
const DURATIONS: &str = "duration dauer durée duración elapsed pace length moving total sunrise sunset";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hint {
    /// The date of something else, such as a birthday.
    Against,
    None,
    /// Some time, such as `updated_at`.
    Some,
    /// When the row came about, such as `received_at`.
    Telling,
    /// The time and no more, such as `Zeitpunkt`.
    Plain,
}

pub(crate) fn hint_of(name: &str) -> Hint {
    let words = words_of(name);
    let has = |list: &str| words.iter().any(|word| is_among(word, list));
    let has_stem = |stems: &[&str]| words.iter().any(|word| stems.iter().any(|stem| word.contains(stem)));
    let has_only = |lists: &[&str]| {
        words.iter().all(|word| word.parse::<u32>().is_ok() || lists.iter().any(|list| is_among(word, list)))
    };
    if has_stem(&OF_OTHER_THINGS) || has("dob born bday due until") {
        Hint::Against
    } else if has(PLAIN) && has_only(&[PLAIN, FILLERS]) {
        Hint::Plain
    } else if has(VERBS) && has_only(&[VERBS, PLAIN, FILLERS]) {
        Hint::Telling
    } else if (has_stem(&STEMS) || has(HINTS) || has(PLAIN)) && !has("uptime runtime timeout lifetime") {
        Hint::Some
    } else {
        Hint::None
    }
}

pub(super) fn is_of_counter(name: &str) -> bool {
    words_of(name).iter().any(|word| is_among(word, COUNTERS))
}

pub(super) fn is_of_duration(name: &str) -> bool {
    words_of(name).iter().any(|word| is_among(word, DURATIONS))
}

pub(super) fn is_in_utc(name: &str) -> bool {
    words_of(name).iter().any(|word| is_among(word, "utc gmt"))
}

pub(super) fn is_of_milliseconds(name: &str) -> bool {
    is_among(&name.to_lowercase(), "millisecond milliseconds millisekunde millitm")
}

pub(crate) fn is_of_zone(name: &str) -> bool {
    matches!(words_of(name).concat().as_str(), "timezone" | "tz" | "zeitzone" | "utcoffset" | "tzoffset")
}

/// The place of a column among a year, a month, a day, an hour, a minute and a second.
pub(super) fn part_of_time(name: &str) -> Option<usize> {
    const PARTS: [&str; 6] = [
        "year yr yyyy YY jahr année año år",
        "month mo mon MM monat mois mes måned",
        "day dy dd tag jour día dag",
        "hour hr hh stunde hora uur",
        "minute min mm",
        "second sec ss sekunde",
    ];
    let name = name.trim_start_matches('#');
    let place = |name: &str| PARTS.iter().position(|names| is_among(name, names));
    place(name).or_else(|| place(&name.to_lowercase()))
}
