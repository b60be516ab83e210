//! The type of each column.

use bdpl_tables::{Findings, Reader};

use crate::{Read, read, read_with, reader};

fn text_of(cells: &str) -> String {
    "time,v\n".to_owned()
        + &String::from_iter(cells.split('|').map(|cell| format!("2024-01-01,\"{cell}\"\n")))
}

fn values(found: &Read) -> String {
    found.shown().replace("01-01T00:00:00", "").replace(" v=", "")
}

#[test]
fn a_column_has_one_type() {
    for (cells, wanted) in [
        ("20144|01067", "'20144'|'01067'"),
        ("1001|A200|B17", "'1001'|'A200'|'B17'"),
        ("1.0|2|-3.0", "1|2|-3"),
        ("1.0|2.5", "1.0|2.5"),
        ("10.00|20.00", "10.00|20.00"),
        ("4.5|NA|-|unavailable|NaN", "4.5||||"),
        ("NA|SE|-", "'NA'|'SE'|'-'"),
        ("on|off|3", "'on'|'off'|3"),
        ("£12.40|-£1,050.00|£-3|(£2.50)|£1,200", "12.40|-1050.00|-3|-2.50|1200"),
        ("12.40 EUR|3.10-|(4.25)", "12.40|-3.10|-4.25"),
        ("1,00,000.00|50.00|1,23,456", "100000.00|50.00|123456"),
        ("12.50 DR|200.00 CR", "-12.50|200.00"),
        ("300円|1,200", "300|1200"),
        ("5 H|6 S", "'5 H'|'6 S'"),
        ("+4512345678|+4587654321", "'+4512345678'|'+4587654321'"),
        ("45%|7.5 %", "45|7.5"),
        ("021.5|21.5|007", "21.5|21.5|7"),
        ("(1)|(2)", "'(1)'|'(2)'"),
        ("+46 123 456|030-1234", "'+46 123 456'|'030-1234'"),
    ] {
        let found = read("csv", "", &text_of(cells));
        assert_eq!((values(&found).as_str(), &found.said), (wanted, &Vec::new()), "{cells}");
    }
    read("csv", "", &text_of("$12.500|$990")).assert("", &["may be 12.500 or 12500"]);
    read("csv", "", "time;v\n2024-01-01;12,50 S\n").assert("01-01T00:00:00 v=-12.50", &[]);
    let found = read("csv", "", &text_of("£5|$6"));
    assert!(values(&found) == "'£5'|'$6'" && found.said[0].contains("--column-type v=number"));
    assert_eq!(values(&read("csv", r#""column_types": {"v": "number"}"#, &text_of("£5|$6|007"))), "5|6|7");
}

#[test]
fn each_column_has_its_own_decimal_mark() {
    read("csv", "", "time;a;b\n2024-01-01;1.234;1.234\n2024-01-02;2,5;2.5\n")
        .assert("01-01T00:00:00 a=1234 b=1.234|01-02T00:00:00 a=2.5 b=2.5", &[]);
    read("csv", "", "time,tags,v\n2024-01-01,\"1,2\",2.5\n").assert("01-01T00:00:00 tags='1,2' v=2.5", &[]);
}

#[test]
fn a_cell_far_down_changes_how_the_first_is_read() {
    for (many, last, first) in
        [("20144", "01067", "'20144'"), ("1.0", "2.5", "1.0"), ("NA", "4.5", ""), ("1.234", "2,5", "1234")]
    {
        let text = text_of(&(format!("{many}|").repeat(10_000) + last));
        let mut whole = Reader::read_whole(text.as_bytes(), || reader("csv", "")).unwrap();
        assert!(whole.revision().is_none());
        let found = Read {
            events: whole.take_events()[..1].to_vec(),
            said: Vec::new(),
            findings: Findings::default(),
        };
        assert_eq!(values(&found), first);
    }
}

#[test]
fn a_batch_is_read_as_the_earlier_ones_were() {
    for (earlier, later, wanted) in [
        ("01067", "20144", "'20144'"),
        ("4.5", "unavailable", ""),
        ("1", "2.0", "2"),
        ("2,5", "1.234", "1234"),
    ] {
        let findings = read("csv", "", &text_of(earlier)).findings;
        assert_eq!(values(&read_with(reader("csv", "").with_findings(findings), 5, &text_of(later))), wanted);
    }
}

#[test]
fn the_keys_of_json_have_types_too() {
    let text = r#"{"time": "2024-01-01", "id": 1.0, "v": 20.0, "w": "N/A"} {"time": "2024-01-01", "id": 2.0, "v": 21.0, "w": 3}"#;
    read("jsonl", "", text).assert("01-01T00:00:00 id=1 v=20.0|01-01T00:00:00 id=2 v=21.0 w=3", &[]);
}
