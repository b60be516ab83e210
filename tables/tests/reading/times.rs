//! Where a row's time is found.

use bdpl_event::Time;

use crate::{Read, read, read_with, reader};

const DAYS: &str = "01-01T00:00:00|01-02T00:00:00|01-03T00:00:00";
const NO_TIME: &str = "1970-01-01T00:00:00";

fn table(header: &str, rows: &str) -> Read {
    read("csv", "", &format!("{header}\n{}\n", rows.replace(' ', "\n").replace('_', " ")))
}

fn message(text: &str) -> Read {
    let mut reader = reader("json", "");
    reader.set_arrival("2024-06-01T12:00:00Z".parse::<Time>().unwrap());
    read_with(reader, usize::MAX, text)
}

#[test]
fn a_column_of_times_is_found_whatever_its_name() {
    table("x,v", "2024-01-01,1 2024-01-02,2 2024-01-03,3").assert_times(DAYS, &[]);
    table("v,päivä", "1,3.1.2024 2,2.1.2024").assert_times("01-03T00:00:00|01-02T00:00:00", &[]);
    table("unit,x", "a,2024-01-02 b,2024-01-01 a,2024-01-03 b,2024-01-02")
        .assert_times("01-02T00:00:00|01-01T00:00:00|01-03T00:00:00|01-02T00:00:00", &[]);
    table("x", "2024-01-02_10:00 2024-01-01_10:00 2024-01-03_10:00")
        .assert_times("01-02T10:00:00|01-01T10:00:00|01-03T10:00:00", &[]);
    table("seen_ms,v", "1704067200000,1").assert_times("01-01T00:00:00", &[]);
    table("x,v", "1704067200,1 1704153600,1 1704240000,1").assert_times(DAYS, &["are taken as the time"]);
    table("Year,Month,Day,Hour,v", "2024,1,31,13,5").assert_times("01-31T13:00:00", &[]);
}

#[test]
fn a_birthday_and_a_counter_are_no_times() {
    let thrice = [NO_TIME; 3].join("|");
    table("name,birthday", "a,1980-01-01 b,1990-01-01 c,1995-01-01")
        .assert_times(&thrice, &["--time-column birthday"]);
    table("name,x", "a,1990-01-01 b,1980-01-01 c,1995-01-01").assert_times(&thrice, &["--time-column x"]);
    table("rx_bytes", "1704067200 1704153600 1704240000").assert_times(&thrice, &["no column holds"]);
    table("x", "1704067200 1704067201 1704067202").assert_times(&thrice, &["no column holds"]);
    table("time,logged", "0,2024-01-01 5,2024-01-02 9,2024-01-03")
        .assert_times(DAYS, &["--time-column time takes that"]);
    read("csv", r#""time_column": "arrival""#, "time,v\n2024-01-01,1\n").assert_times(NO_TIME, &[]);
    read("csv", r#""time_column": "when""#, "a,b\n1,2\n").assert_times("", &["no column `when`"]);
}

#[test]
fn a_date_joins_its_time_of_day_and_its_zone() {
    table("Jour;Heure;v", "31/01/2024;13:05;1").assert_times("01-31T13:05:00", &[]);
    table("Date,Duration,v", "2024-01-31,01:30,1").assert_times("01-31T00:00:00", &[]);
    table("Date,Time,Time Zone", "01/31/2024,05:05:00,PST").assert_times("01-31T13:05:00", &[]);
    table("Time (Europe/Oslo),v", "2024-07-01_12:00,1").assert_times("07-01T10:00:00", &[]);
    table("Zeit UTC+1,v", "2024-07-01_12:00,1").assert_times("07-01T11:00:00", &[]);
    read("csv", r#""time_column": "a+c""#, "a,b,c\n2024-01-31,01:00,13:05\n")
        .assert_times("01-31T13:05:00", &[]);
}

#[test]
fn columns_that_disagree_are_named_and_others_are_not() {
    table("in,out", "2024-01-01,2024-01-05 2024-01-02,2024-01-06")
        .assert_times("", &["--time-column in or --time-column out"]);
    table("x,y", "2024-01-01,2024-01-05 2024-01-02,2024-01-09 2024-01-03,2024-01-06").assert_times(DAYS, &[]);
    table("x,paid_at", "2024-01-01,2024-01-05 2024-01-02,2024-01-09 2024-01-03,2024-01-06")
        .assert_times(DAYS, &["--time-column paid_at takes those"]);
    table("day,moment", "2024-01-01,2024-01-01_10:00 2024-01-02,2024-01-02_11:00")
        .assert_times("01-01T10:00:00|01-02T11:00:00", &[]);
    table("here,there", "2024-01-01_11:00,2024-01-01T10:00:00Z").assert_times("01-01T10:00:00", &[]);
    table("exported,x", "2024-05-01,2024-01-01 2024-05-01,2024-01-02 2024-05-01,2024-01-03")
        .assert_times(DAYS, &[]);
    let lines = r#"{"ordered_at": "2024-01-01"} {"paid_at": "2024-01-02"} {"ordered_at": "2024-01-03"}"#;
    read("jsonl", "", lines).assert_times(DAYS, &[]);
}

#[test]
fn one_message_has_a_time_that_lies_near_its_arrival_or_is_named_as_one() {
    message(r#"{"installed": "2019-01-01T10:00:00Z", "x": 1717243195}"#)
        .assert_times("06-01T11:59:55", &["the numbers in `x`"]);
    message(r#"{"received_at": "2024-01-01T00:00:00Z"}"#).assert_times("01-01T00:00:00", &[]);
    for other in [
        r#"{"last_boot": "2024-05-01T10:00:00Z"}"#,
        r#"{"next": "2024-06-02T00:00:00Z"}"#,
        r#"{"ts": "2024-06-01 14:00:00"}"#,
    ] {
        message(other).assert_times(NO_TIME, &["if that is wrong"]);
    }
}

#[test]
fn times_are_read_in_rarer_spellings() {
    for text in [
        "1/31/24 1:05 PM",
        "31.01.24 13:05",
        "31-Jan-24 13:05:00",
        "Jan 31, 2024 @ 13:05:00.000",
        "January 31st, 2024 at 1:05 p.m.",
        "Wed Jan 31 13:05:00 +0000 2024",
        "13:05 31/01/2024",
        "31. Januar 2024 13:05",
        "31 de enero de 2024 13:05",
        "2024年1月31日 13:05",
        "2024:01:31 13:05:00",
        "2024-01-31 14:05:00 CET",
        "2024-01-31T14:05:00+01:00[Europe/Paris]",
        "2024-01-31 14:05 Europe/Paris",
        "/Date(1706706300000+0100)/",
        "1.7067063E9",
        "133511799000000000",
        "638423031000000000",
    ] {
        assert_eq!(read("csv", "", &format!("time,v\n\"{text}\",1\n")).times(), "01-31T13:05:00", "{text}");
    }
}

#[test]
fn the_order_of_a_date_is_told_by_rows_far_down_or_by_earlier_batches() {
    let long = format!("time,v\n{}13/02/2024,2\n", "01/02/2024,1\n".repeat(20_000));
    let found = crate::read_in(4096, "csv", "", &long);
    assert_eq!(
        (found.events[0].time().to_string().as_str(), found.events.len()),
        ("2024-02-01T00:00:00Z", 20_001)
    );
    read_with(reader("csv", "").with_findings(found.findings), 9, "time,v\n03/04/2024,1\n")
        .assert_times("04-03T00:00:00", &[]);
    table("time", "01/02/2024_23:00 02/02/2024_00:00")
        .assert_times("02-01T23:00:00|02-02T00:00:00", &["day first"]);
    table("time", "24/01/30 24/01/31").assert_times("01-30T00:00:00|01-31T00:00:00", &[]);
}

#[test]
fn a_zone_in_the_row_or_its_envelope_counts_for_a_date_too() {
    read("json", "", r#"{"date": "2024-01-02", "timezone": "Europe/Oslo"}"#)
        .assert_times("01-01T23:00:00", &[]);
    read("json", "", r#"{"timezone": "Europe/Oslo", "hourly": {"time": ["2024-01-02T10:00"], "v": [1]}}"#)
        .assert_times("01-02T09:00:00", &[]);
}

#[test]
fn day_numbers_in_order_under_the_name_of_a_date_ask_for_their_format() {
    let text = "Buchungstag,v\n45292,1\n45293,2\n45294,3\n";
    read("csv", "", text).assert_times("", &["--time-format excel"]);
    read("csv", r#""time_format": "excel""#, text).assert_times(DAYS, &[]);
}

#[test]
fn a_time_of_day_may_lie_in_several_columns_or_be_a_bare_number() {
    table("Date,Time,AM/PM", "2024-01-31,01:05,PM").assert_times("01-31T13:05:00", &[]);
    table("Date,price,Hour", "2024-01-31,1,23 2024-01-31,1,24")
        .assert_times("01-31T23:00:00|02-01T00:00:00", &[]);
    table("Date,Hour,Minute", "2024-01-31,13,5").assert_times("01-31T13:05:00", &[]);
    table("Date,Time,Millisecond", "2024-01-31,13:05:00,60").assert_times("01-31T13:05:00.06", &[]);
    table("Date,Time", "20240131,0930").assert_times("01-31T09:30:00", &["taken as the time of day"]);
    table("Dato;Tid", "31.01.2024;10.30").assert_times("01-31T10:30:00", &["taken as the time of day"]);
    table("Datum;Von;Bis", "31.01.2024;00:00;00:15")
        .assert_times("01-31T00:00:00", &["--time-column Datum+Von or --time-column Datum+Bis"]);
    table("#YY,MM,DD,hh,mm", "2024,01,31,13,05").assert_times("01-31T13:05:00", &[]);
    table("id;MESS_DATUM", "1;2024013100 1;2024013101").assert_times("", &["--time-format '%Y%m%d%H'"]);
}

#[test]
fn a_column_that_names_its_zone_takes_no_other() {
    table("time_utc,timezone", "2024-07-01_12:00,Europe/Berlin").assert_times("07-01T12:00:00", &[]);
    table("time,utc_offset", "2024-07-01_12:00,+02:00").assert_times("07-01T10:00:00", &[]);
}

#[test]
fn the_hour_that_comes_twice_keeps_its_order_in_a_file_that_begins_with_the_newest() {
    let rows = String::from_iter(
        ["03:00", "02:30", "02:00", "02:30", "02:00"].map(|clock| format!("2024-10-27 {clock}\n")),
    );
    let wanted = ["02:00", "01:30", "01:00", "00:30", "00:00"].map(|clock| format!("10-27T{clock}:00"));
    read("csv", r#""time_zone": "Europe/Berlin""#, &format!("time\n{rows}"))
        .assert_times(&wanted.join("|"), &["comes twice"]);
}

#[test]
fn a_message_whose_usual_time_is_old_names_a_column_that_is_not() {
    let findings = message(r#"{"created_at": "2024-06-01T11:59:59Z"}"#).findings;
    let mut later = reader("json", "").with_findings(findings);
    later.set_arrival("2024-06-01T12:00:00Z".parse().unwrap());
    read_with(later, 9, r#"{"created_at": "2024-01-01T00:00:00Z", "updated_at": "2024-06-01T11:59:59Z"}"#)
        .assert_times("01-01T00:00:00", &["--time-column updated_at"]);
}
