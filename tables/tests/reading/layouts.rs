//! What stands above, between and below the rows of a table.

use crate::read;

const EVENTS: &str = "01-01T00:00:00 v=1.5|01-02T00:00:00 v=2.5";
const ROWS: &str = "2024-01-01,1.5\n2024-01-02,2.5\n";

#[test]
fn comments_are_passed_over() {
    for text in [
        format!("{}time,v\n{ROWS}# the end\n", "# a long, long note\n".repeat(300)),
        format!("# time,v\n{ROWS}"),
        "time,v\n2024-01-01,1.5\n# restarted, twice\n#2024-01-01,9\n2024-01-02,2.5\n".to_owned(),
        format!("#Software: web\n#Fields: date v\n{}", ROWS.replace(',', " ")),
        format!(
            "#unset_field\t-\n#fields\ttime\tv\tw\n#types\ttime\tdouble\tenum\n{}#close\tnow\n",
            ROWS.replace('\n', "\t-\n").replace(',', "\t")
        ),
        format!("  date      v\n{}", ROWS.replace(',', "   ")),
    ] {
        read("csv", "", &text).assert(EVENTS, &[]);
        read("", "", &text).assert(EVENTS, &[]);
    }
    read("csv", "", "#,time\n#1,2024-01-01\n#2,2024-01-02\n")
        .assert("01-01T00:00:00 %23='#1'|01-02T00:00:00 %23='#2'", &[]);
    read("csv", "", "colour,name\n#fff,white\n#000,black\n")
        .assert_times("1970-01-01T00:00:00|1970-01-01T00:00:00", &["no column"]);
    read("csv", "", &format!("#group\ntime,v\n{ROWS}\n#group\ntime,w\n{ROWS}"))
        .assert(EVENTS, &["another table begins here"]);
}

#[test]
fn units_and_a_footer_are_passed_over_with_a_word() {
    read("csv", "", &format!("time,v\nUTC,m/s\n,mean\n{ROWS}"))
        .assert(EVENTS, &["2: this is taken as a row of units"]);
    read("csv", "", &format!("time,v\n,-\n{ROWS}")).assert(EVENTS, &["2: this is taken as a row of units"]);
    for footer in
        ["Total,4\n", "Average,2\n", "\nEnd of report\nPrinted on,2024-02-01,by,me", "2 rows selected\n"]
    {
        read("csv", "", &format!("time,v\n{ROWS}{footer}")).assert(EVENTS, &["taken as a footer"]);
    }
    read("csv", "", "name,v\na,1\nTotal,1\n")
        .assert("1970-01-01T00:00:00 name='a' v=1", &["no column", "footer"]);
    read("csv", "", "name,v\na,1\nTotal,1\nb,2\n")
        .assert_times(&["1970-01-01T00:00:00"; 3].join("|"), &["no column"]);
}

#[test]
fn a_whole_last_row_with_a_bad_time_is_no_footer() {
    let found = read("csv", "", &format!("time,v\n{ROWS}never,4\n"));
    assert!(found.said[0].contains("never"), "{:?}", found.said);
}

#[test]
fn a_last_row_that_is_cut_short_is_no_footer() {
    for last in ["boiler,20", "pump", "boiler,,3"] {
        let found = read("csv", "", &format!("name,time,v\nboiler,2024-01-01,1\n{last}"));
        assert!(found.events.len() == 1 && found.said[0].starts_with("3: this row has"), "{:?}", found.said);
    }
}

#[test]
fn one_column_may_have_separators_in_it_or_whole_rows() {
    let settings = r#""time_column": "arrival""#;
    read("csv", settings, "tags\na;b\nc;d\n")
        .assert("1970-01-01T00:00:00 tags='a;b'|1970-01-01T00:00:00 tags='c;d'", &[]);
    read("csv", "", "\"time;v\"\n\"2024-01-01;1,5\"\n\"2024-01-02;2,5\"\n").assert(EVENTS, &[]);
    read("csv", "", "time\n2024-01-01 10:00\n2024-01-02 10:00\n")
        .assert("01-01T10:00:00|01-02T10:00:00", &[]);
}

#[test]
fn a_table_may_have_no_header() {
    read("csv", r#""header": "absent""#, ROWS).assert(
        "01-01T00:00:00 column1='2024-01-01' column2=1.5|01-02T00:00:00 column1='2024-01-02' column2=2.5",
        &[],
    );
    read("csv", r#""header": "present", "columns": ["time", "v"]"#, &format!("a,b\n{ROWS}"))
        .assert(EVENTS, &[]);
}

#[test]
fn a_table_may_be_shorter_than_the_labelled_values_above_it() {
    let text = "Konto:;DE99;\n\nVon:;01.01.2024;\nBis:;31.01.2024;\nStand:;5,01 EUR;\n\nTag;Text;Betrag;\n16.01.2024;Miete;-15,37;\n";
    read("csv", "", text).assert(
        "01-16T00:00:00 Tag='16.01.2024' Text='Miete' Betrag=-15.37",
        &["7: this is taken as the header"],
    );
}
