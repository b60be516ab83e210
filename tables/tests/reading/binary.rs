//! Workbooks and Parquet, from files that other programs have written.

use std::io::Read as _;

use bdpl_event::{Term, vocab};
use bdpl_tables::{Binary, RowFormat, RowWriter, TableFormat};
use oxrdf::Variable;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::{Read, read};

fn file(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/files/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn read_bytes(bytes: Vec<u8>, sheet: Option<&str>, settings: &str) -> Result<Read, String> {
    let binary = Binary::of(&bytes).ok_or("it is text")?;
    let mut text = String::new();
    binary
        .text(bytes, sheet, 16 << 20)
        .and_then(|mut own| own.read_to_string(&mut text))
        .map_err(|error| error.to_string())?;
    Ok(read(if binary.text_format() == TableFormat::Csv { "csv" } else { "jsonl" }, settings, &text))
}

#[test]
fn each_sort_of_workbook_gives_the_same_rows() {
    for (name, said) in [
        ("readings.xlsx", &["3: this is taken as the header", "6: from here on"][..]),
        ("readings.xls", &[]),
        ("readings.ods", &[]),
    ] {
        let found = read_bytes(file(name), None, "").unwrap();
        found.assert_times("01-31T13:05:00|02-01T00:00:00", said);
        let shown = found.shown();
        assert!(
            shown.contains("sensor='boiler' zip='01067' heat=0.3|")
                && shown.ends_with("sensor='pump; \"new\"' zip='20144' heat=7"),
            "{shown}"
        );
    }
}

#[test]
fn a_workbook_with_two_tables_or_too_many_cells_is_refused() {
    let refusal = |name| read_bytes(file(name), None, "").err().unwrap();
    assert!(refusal("two-tables.xlsx").ends_with("--sheet Readings or --sheet 'Door log'"));
    read_bytes(file("two-tables.xlsx"), Some("Door log"), "")
        .unwrap()
        .assert("01-31T13:05:00 Datum='2024-01-31' Uhrzeit='13:05:00' open=true", &[]);
    assert!(refusal("repeated.ods").contains("larger than the limit"));
}

#[test]
fn parquet_keeps_its_types_and_its_local_times() {
    let found = read_bytes(file("readings.parquet"), None, r#""time_zone": "+01:00""#).unwrap();
    found.assert_times("01-31T12:05:00|01-31T23:00:00", &[]);
    let first = r#"{"measured":"2024-01-31T13:05:00","sensor":"boiler","price":0.50,"heat":0.3,"levels":[40,40],"place":{"since":"2020-01-01T00:00:00Z","floor":2}}"#;
    assert_eq!(found.flat(), format!(r#"{first}|{{"measured":"2024-02-01T00:00:00","price":-12.25}}"#));
}

#[test]
fn rows_go_out_as_parquet_with_a_type_for_each_column() {
    let columns = ["time", "n", "x", "any"].map(Variable::new_unchecked).to_vec();
    let time = Some(Term::typed("2024-01-01T01:00:00.5+01:00", &vocab::XSD_DATE_TIME));
    let [one, half] = [("1", &vocab::XSD_INTEGER), ("0.5", &vocab::XSD_DECIMAL)]
        .map(|(text, datatype)| Some(Term::typed(text, datatype)));
    let mut writer = RowWriter::new(RowFormat::Parquet, columns, Vec::new()).unwrap();
    writer.write(&[time.clone(), one.clone(), one.clone(), one]).unwrap();
    writer.write(&[time, None, half, Some(Term::iri("x:a"))]).unwrap();
    read_bytes(writer.finish().unwrap(), None, "")
        .unwrap()
        .assert("01-01T00:00:00.5 n=1 x=1.0 any='1'|01-01T00:00:00.5 x=0.5 any='x:a'", &[]);
}

#[test]
fn no_damage_gets_out_as_a_panic() {
    let mut refused = 0;
    for seed in 0..200 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut bytes =
            file(["readings.xlsx", "readings.xls", "readings.ods", "readings.parquet"][seed as usize % 4]);
        for _ in 0..3 {
            let at = random.random_range(Binary::MAGIC_BYTES..bytes.len());
            bytes[at] = random.random();
        }
        refused += usize::from(read_bytes(bytes, None, "").is_err());
    }
    assert!(refused > 50, "{refused}");
}

#[test]
fn the_number_in_a_cell_does_not_depend_on_the_decimal_mark_of_text() {
    for settings in ["", r#""decimal": "comma""#] {
        let found = read_bytes(file("number-and-text.xlsx"), None, settings).unwrap();
        assert_eq!(found.shown(), "01-01T00:00:00 v=1.234|01-02T00:00:00 v=2.5");
    }
}
