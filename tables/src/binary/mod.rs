//! Tables in formats that are no text. Each is turned into text, so that it is read like any other table.

mod parquet;
mod workbook;

use std::io::{self, Cursor, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;

use crate::TableFormat;

pub(crate) const PARQUET_MEDIA_TYPE: &str = "application/vnd.apache.parquet";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// Excel's or OpenDocument's.
    Workbook,
    Parquet,
}

impl Binary {
    /// So many bytes tell the format.
    pub const MAGIC_BYTES: usize = 5;

    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => Some(Self::Workbook),
            // A header of CSV may begin with the same letters.
            [b'P', b'A', b'R', b'1', 0..9 | 14..32, ..] => Some(Self::Parquet),
            _ => None,
        }
    }

    /// `media_type` is in lower case, and has no parameters.
    pub fn has_media_type(media_type: &str) -> bool {
        ["parquet", "spreadsheetml.sheet", "opendocument.spreadsheet", "vnd.ms-excel"]
            .iter()
            .any(|part| media_type.contains(part))
    }

    /// The format of the text that it becomes.
    pub fn text_format(self) -> TableFormat {
        match self {
            Self::Workbook => TableFormat::Csv,
            Self::Parquet => TableFormat::JsonLines,
        }
    }

    /// Gives the table as text in UTF-8. A file that would take more than `max_bytes` of memory is refused.
    pub fn text(
        self,
        bytes: Vec<u8>,
        sheet: Option<&str>,
        max_bytes: usize,
    ) -> io::Result<Box<dyn Read + Send>> {
        let bytes = Bytes::from(bytes);
        guarded(|| match self {
            Self::Workbook => Ok(Box::new(Cursor::new(workbook::as_csv(bytes, sheet, max_bytes)?)) as _),
            Self::Parquet => Ok(Box::new(parquet::Lines::new(bytes, max_bytes)?) as _),
        })
    }
}

/// The libraries panic on some damaged files, and on types that they do not know.
fn guarded<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(invalid("it is damaged, or has a type of value that cannot be read")))
}

fn invalid(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

fn too_large(max_bytes: usize) -> io::Error {
    io::Error::new(
        io::ErrorKind::FileTooLarge,
        format!("unpacked, it is larger than the limit of {max_bytes} bytes"),
    )
}
