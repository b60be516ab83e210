//! CSV, TSV, JSON and JSON Lines give events or an error with a place, in pieces of any size.

#![no_main]

use bdpl_event::{ReadOptions, vocab};
use bdpl_tables::{InputFormat, Mapping, Reader};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [text @ .., choices] = input else { return };
    let format = InputFormat::named(["csv", "tsv", "json", "jsonl"][usize::from(choices & 3)]);
    let options =
        ReadOptions { skips_errors: choices & 4 != 0, ..ReadOptions::new("in", vocab::stream("s")) };
    let mut reader =
        Reader::new(format, Mapping::default().compile("", Default::default()).unwrap(), options);
    let fed =
        text.chunks(if choices & 8 == 0 { usize::MAX } else { 7 }).try_for_each(|piece| reader.feed(piece));
    let fault = fed.and_then(|()| reader.finish()).err();
    for said in reader.take_warnings().into_iter().chain(reader.take_skipped().causes).chain(fault) {
        assert!(said.to_string().starts_with("in:"));
    }
});
