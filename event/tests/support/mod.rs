//! The check that the property test and the fuzz target share.

use bdpl_event::{Event, EventFormat, EventReader, Pause, ReadError, ReadOptions, vocab};

/// The reader must give the same events, warnings and faults with its quick path as without. Gives the number of events.
///
/// `choices` picks the options, and the size of the pieces that the text comes in.
pub fn assert_both_ways_agree(format: EventFormat, text: &[u8], choices: u8) -> usize {
    let options = ReadOptions {
        regroup: choices & 1 != 0,
        skips_errors: choices & 2 != 0,
        // The library's labels for `[]` have random lengths.
        max_event_bytes: if choices & 28 == 4 && !text.contains(&b'[') { 300 } else { 1 << 20 },
        ..ReadOptions::new("in", vocab::stream("s"))
    };
    let size = [usize::MAX, usize::MAX, 200, 37][usize::from(choices >> 6)];
    let read = |mut reader: EventReader| -> (Vec<Event>, Vec<String>) {
        let fed = text.chunks(size).try_for_each(|piece| {
            reader
                .feed(piece)
                .and_then(|()| if choices & 32 != 0 { reader.pause(Pause::Brief) } else { Ok(()) })
        });
        let fault = fed.and_then(|()| reader.finish()).err();
        let said = reader.take_warnings().into_iter().chain(reader.take_skipped().causes).chain(fault);
        // A blank node with no label has a random one in a message.
        let show = |said: ReadError| {
            format!("{:?} {}", said.place, said.message.split("_:").next().unwrap_or_default())
        };
        let said = said.map(show).collect();
        (reader.take_events(), said)
    };
    let quick = read(EventReader::new(format, options.clone()));
    if choices.is_multiple_of(3) {
        assert_eq!(quick, read(EventReader::new(format, options.clone()).with_parts(3, 50)), "in parts");
    }
    let plain = read(EventReader::new(format, options).without_quick_path());
    assert_eq!(quick, plain, "choices {choices}\n{}", String::from_utf8_lossy(text));
    let triples = |events: &[Event]| Vec::from_iter(events.iter().map(|event| event.triples().to_vec()));
    assert_eq!(triples(&quick.0), triples(&plain.0));
    quick.0.len()
}
