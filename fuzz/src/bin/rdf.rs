//! The quick reader takes and refuses just what the library does.

#![no_main]

#[path = "../../../event/tests/support/mod.rs"]
mod support;

use bdpl_event::EventFormat;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [text @ .., choices] = input {
        for format in [EventFormat::TriG, EventFormat::NQuads] {
            support::assert_both_ways_agree(format, text, *choices);
        }
    }
});
