use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use quick_xml::events::Event;

/// The text of a document. Its first bytes decide, then the `charset` of its media type, then its declaration. Since many
/// clients send one charset whatever the body, the declaration also counts where that charset cannot be right.
pub fn decode<'a>(bytes: &'a [u8], charset: Option<&str>) -> Result<Cow<'a, str>, String> {
    let (evident, bytes) = match (Encoding::for_bom(bytes), bytes) {
        (Some((encoding, length)), _) => (Some(encoding), &bytes[length..]),
        (None, [0, 1..=0x7F, ..]) => (Some(UTF_16BE), bytes),
        (None, [1..=0x7F, 0, ..]) => (Some(UTF_16LE), bytes),
        (None, _) => (None, bytes),
    };
    // Here it is not UTF-16, whatever it says, and `output_encoding` makes UTF-8 of that.
    let named = |label: &[u8]| {
        Encoding::for_label_no_replacement(label).map(Encoding::output_encoding).ok_or_else(|| {
            format!(
                "the encoding `{}` is unknown: expected UTF-8, UTF-16 or ISO-8859-1",
                label.escape_ascii()
            )
        })
    };
    let encodings = match evident {
        Some(encoding) => vec![Ok(encoding)],
        None => charset.map(str::as_bytes).into_iter().chain(declared(bytes).as_deref()).map(named).collect(),
    };
    let read =
        |encoding: &'static Encoding| encoding.decode_without_bom_handling_and_without_replacement(bytes);
    if let Some(text) = encodings.iter().flatten().find_map(|encoding| read(encoding)) {
        return Ok(text);
    }
    let encoding = encodings.into_iter().next().unwrap_or(Ok(UTF_8))?;
    read(encoding).ok_or_else(|| match str::from_utf8(bytes) {
        Err(error) if encoding == UTF_8 => format!(
            "byte {} is not UTF-8: name the encoding in the Content-Type's charset or in the XML declaration",
            error.valid_up_to() + 1
        ),
        _ => format!("the text is not {}", encoding.name()),
    })
}

fn declared(bytes: &[u8]) -> Option<Vec<u8>> {
    const LONGEST: usize = 256;
    match quick_xml::Reader::from_reader(bytes[..bytes.len().min(LONGEST)].trim_ascii_start()).read_event() {
        Ok(Event::Decl(declaration)) => Some(declaration.encoding()?.ok()?.into_owned()),
        _ => None,
    }
}
