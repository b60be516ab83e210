use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use bdpl_event::printable;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// A file named on the command line, or standard input. Every reader of users' files goes through this.
#[derive(Clone, Debug)]
pub struct File(PathBuf);

const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];

static BYTES_READ: AtomicU64 = AtomicU64::new(0);

struct Counted<R>(R);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| _ = BYTES_READ.fetch_add(*length as u64, Ordering::Relaxed))
    }
}

impl File {
    /// Of all files, before unpacking, for a progress bar.
    pub fn bytes_read() -> u64 {
        BYTES_READ.load(Ordering::Relaxed)
    }

    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn is_standard_input(&self) -> bool {
        self.0.as_os_str() == "-"
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        if self.is_standard_input() { "stdin".to_owned() } else { printable(&self.0.to_string_lossy()) }
    }

    pub fn stem(&self) -> String {
        if self.is_standard_input() {
            return self.name();
        }
        self.without_gz().file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// In lower case, and the one before `.gz`.
    pub fn extension(&self) -> String {
        self.without_gz().extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    fn without_gz(&self) -> PathBuf {
        let is_gzip = self.0.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
        if is_gzip { self.0.with_extension("") } else { self.0.clone() }
    }

    /// The size of a regular file. `None` is a pipe or a device, which may keep a reader waiting.
    pub fn size(&self) -> Result<Option<u64>, String> {
        if self.is_standard_input() {
            return Ok(std::fs::metadata("/dev/stdin")
                .ok()
                .filter(std::fs::Metadata::is_file)
                .map(|file| file.len()));
        }
        match self.0.metadata().map_err(|cause| self.cannot_read(&cause))? {
            folder if folder.is_dir() => {
                Err(format!("{}: this is a folder: expected files, as in {0}/*", self.name()))
            }
            file => Ok(file.is_file().then_some(file.len())),
        }
    }

    /// Unpacks gzip, drops a byte order mark, and turns UTF-16 that has one into UTF-8.
    pub fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        let mut raw: Box<dyn Read + Send> = if self.is_standard_input() {
            Box::new(io::stdin())
        } else {
            Box::new(std::fs::File::open(&self.0)?)
        };
        let mut start = Vec::new();
        raw.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
        let is_gzip = start == GZIP_MAGIC;
        let whole = Counted(io::Cursor::new(start).chain(raw));
        let plain: Box<dyn Read + Send> =
            if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain)))
    }

    pub fn read_up_to(&self, most: usize) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        self.size()?;
        self.open()
            .and_then(|text| text.take(most as u64).read_to_end(&mut bytes))
            .map_err(|cause| self.cannot_read(&cause))?;
        Ok(bytes)
    }

    pub fn cannot_read(&self, cause: &io::Error) -> String {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => {
                format!("{}: the gzip data ends too early: is the file cut short?", self.name())
            }
            _ => format!("{}: cannot read it: {cause}", self.name()),
        }
    }
}
