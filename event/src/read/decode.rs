//! Turns a user's bytes into UTF-8.

use std::borrow::Cow;

pub use encoding_rs::Encoding;
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// A byte order mark wins over the encoding that is given. With neither, text is UTF-8, unless its first letter outside ASCII is
/// not: then it is Windows-1252, which is how spreadsheets save in western countries. Any later fault is left in, for the parser to place.
pub struct Decoder {
    given: Option<&'static Encoding>,
    state: State,
    /// The start of a byte order mark, or of a letter.
    pending: Vec<u8>,
    has_guessed: bool,
}

enum State {
    Start,
    Ascii,
    Utf8,
    Other(encoding_rs::Decoder),
}

impl Decoder {
    /// What to tell the user when [`Decoder::take_guess`] is true.
    pub const GUESS: &str = "this is not UTF-8, so it is read as Windows-1252";

    pub fn new(given: Option<&'static Encoding>) -> Self {
        Self { given, state: State::Start, pending: Vec::new(), has_guessed: false }
    }

    pub fn decode<'a>(&mut self, bytes: &'a [u8], is_last: bool) -> Cow<'a, [u8]> {
        if self.pending.is_empty() {
            return self.decode_whole(bytes, is_last);
        }
        let whole = [&std::mem::take(&mut self.pending), bytes].concat();
        Cow::Owned(self.decode_whole(&whole, is_last).into_owned())
    }

    pub fn take_guess(&mut self) -> bool {
        std::mem::take(&mut self.has_guessed)
    }

    fn decode_whole<'a>(&mut self, mut bytes: &'a [u8], is_last: bool) -> Cow<'a, [u8]> {
        if matches!(self.state, State::Start) {
            if matches!(bytes, [] | [_] | [0xEF, 0xBB]) && !is_last {
                self.pending = bytes.to_vec();
                return Cow::default();
            }
            let (encoding, mark) = match (Encoding::for_bom(bytes), bytes) {
                (Some((encoding, mark)), _) => (Some(encoding), mark),
                (_, [1..=127, 0, ..]) => (Some(UTF_16LE), 0),
                (_, [0, 1..=127, ..]) => (Some(UTF_16BE), 0),
                _ => (self.given, 0),
            };
            (self.state, bytes) = (encoding.map_or(State::Ascii, State::of), &bytes[mark..]);
        }
        if matches!(self.state, State::Ascii) {
            let (ascii, rest) = bytes.split_at(Encoding::ascii_valid_up_to(bytes));
            match str::from_utf8(&rest[..rest.len().min(4)]) {
                Ok("") => {}
                Err(fault) if fault.valid_up_to() == 0 && fault.error_len().is_none() && !is_last => {
                    (self.pending, bytes) = (rest.to_vec(), ascii)
                }
                Err(fault) if fault.valid_up_to() == 0 => {
                    (self.state, self.has_guessed) = (State::of(WINDOWS_1252), true)
                }
                _ => self.state = State::Utf8,
            }
        }
        let State::Other(decoder) = &mut self.state else { return Cow::Borrowed(bytes) };
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = decoder.decode_to_string(bytes, &mut text, is_last);
        Cow::Owned(text.into_bytes())
    }
}

impl State {
    fn of(encoding: &'static Encoding) -> Self {
        if encoding == UTF_8 { Self::Utf8 } else { Self::Other(encoding.new_decoder_without_bom_handling()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_that_bytes_come_in_make_no_difference() {
        let cases: [(&[u8], &[u8], bool); 6] = [
            (b"\xEF\xBB\xBFa\xC3\xB8", "aø".as_bytes(), false),
            (b"\xFF\xFEa\0\xF8\0", "aø".as_bytes(), false),
            (b"\0a\0\xF8", "aø".as_bytes(), false),
            (b"ab\xE9 \x80", "abé €".as_bytes(), true),
            (b"ab\xE9", "abé".as_bytes(), true),
            (b"a\xC3\xB8\xE9 ", b"a\xC3\xB8\xE9 ", false),
        ];
        for ((bytes, expected, is_guess), size) in
            cases.into_iter().flat_map(|case| [1, 2, 99].map(|size| (case, size)))
        {
            let mut decoder = Decoder::new(None);
            let mut text: Vec<u8> =
                bytes.chunks(size).flat_map(|piece| decoder.decode(piece, false).to_vec()).collect();
            text.extend_from_slice(&decoder.decode(&[], true));
            assert_eq!((&text[..], decoder.take_guess()), (expected, is_guess));
        }
    }
}
