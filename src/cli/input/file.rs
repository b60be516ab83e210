//! Opens the files that are named on the command line: unpacks gzip, and decodes text.

use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use bdpl_event::{Decoding, ReadError, TextReader, printable};
use bdpl_tables::{Binary, Rules};
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

use crate::cli::failure::{self, Failure};

const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];
/// The limit on a workbook or a Parquet file, which is held in memory, and on what it unpacks to at once.
const MAX_BINARY_BYTES: usize = 2 << 30;

static BYTES_READ: AtomicU64 = AtomicU64::new(0);

pub type BoxedRead = Box<dyn Read + Send>;

/// A file named on the command line, or standard input. Every reader of users' files goes through this type.
#[derive(Clone, Debug)]
pub struct File(PathBuf);

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("{name}: cannot read it: {source}")]
    Io { name: String, source: io::Error },
    #[error("{name}: the gzip data ends too early: is the file cut short?")]
    Truncated { name: String, source: io::Error },
    #[error("{0}: this is a folder: expected files, as in {0}/*")]
    Folder(String),
    #[error(transparent)]
    Encoding(ReadError),
    #[error(transparent)]
    Syntax(ReadError),
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::input(error)
    }
}

impl File {
    /// The bytes that have been read from all files, before unpacking, for a progress bar.
    pub fn bytes_read() -> u64 {
        BYTES_READ.load(Ordering::Relaxed)
    }

    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    /// Whether the pattern, which may have `*` and `?`, matches the file's path or its name.
    pub fn matches(&self, glob: &str) -> bool {
        let names = [self.0.as_os_str(), self.0.file_name().unwrap_or_default()];
        names.iter().any(|name| wildmatch::WildMatch::new(glob).matches(&name.to_string_lossy()))
    }

    pub fn is_standard_input(&self) -> bool {
        self.0.as_os_str() == "-"
    }

    /// What messages call the file.
    pub fn name(&self) -> String {
        if self.is_standard_input() { "stdin".to_owned() } else { printable(&self.0.to_string_lossy()) }
    }

    pub fn stem(&self) -> String {
        if self.is_standard_input() {
            return self.name();
        }
        self.without_gz().file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The extension before any `.gz`, in lower case.
    pub fn extension(&self) -> String {
        self.without_gz().extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    /// The format of a regular file, if that is no text.
    pub fn binary(&self) -> Result<Option<Binary>, FileError> {
        if self.size()?.is_none() {
            return Ok(None);
        }
        // Whoever reads the file reports what is wrong with it.
        Ok(self
            .preview_binary()
            .and_then(|bytes| self.read_start(bytes, Binary::MAGIC_BYTES))
            .ok()
            .and_then(|start| Binary::of(&start)))
    }

    fn without_gz(&self) -> PathBuf {
        let is_gzip = self.0.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
        if is_gzip { self.0.with_extension("") } else { self.0.clone() }
    }

    /// The size of a regular file. `None` means a pipe or a device, which may keep a reader waiting.
    pub fn size(&self) -> Result<Option<u64>, FileError> {
        let metadata = if self.is_standard_input() {
            let Ok(metadata) = std::fs::metadata("/dev/stdin") else { return Ok(None) };
            metadata
        } else {
            self.0.metadata().map_err(|cause| self.error(cause))?
        };
        if metadata.is_dir() {
            return Err(FileError::Folder(self.name()));
        }
        Ok(metadata.is_file().then_some(metadata.len()))
    }

    pub fn is_pipe(&self) -> bool {
        matches!(self.size(), Ok(None))
    }

    /// How the file is decoded as events or as static data, to which `--encoding` applies.
    pub fn decoding(&self, rules: &Rules) -> Decoding {
        Decoding { name: self.name(), encoding: rules.encoding, setting: Some("--encoding ") }
    }

    /// Opens a file of events, unpacked and in UTF-8.
    pub fn open(&self, rules: &Rules) -> Result<BoxedRead, FileError> {
        self.text_of(self.open_binary()?, rules, true)
    }

    /// Like [`File::open`], for a look at a regular file before it is read. It gives no warning and shows no progress.
    pub fn preview(&self, rules: &Rules) -> Result<BoxedRead, FileError> {
        self.text_of(self.preview_binary()?, rules, false)
    }

    fn preview_binary(&self) -> Result<BoxedRead, FileError> {
        let bytes = if self.is_standard_input() {
            RewindingReader::standard_input().and_then(unpack)
        } else {
            std::fs::File::open(&self.0).and_then(unpack)
        };
        bytes.map_err(|cause| self.error(cause))
    }

    fn text_of(&self, mut bytes: BoxedRead, rules: &Rules, warns: bool) -> Result<BoxedRead, FileError> {
        // A pipe's first line may be shorter than the bytes that tell a format.
        let mut start = self.read_start(&mut bytes, 1)?;
        if matches!(start[..], [b'P' | 0xD0]) {
            start.extend(self.read_start(&mut bytes, Binary::MAGIC_BYTES - 1)?);
        }
        let binary = Binary::of(&start);
        let bytes: BoxedRead = Box::new(io::Cursor::new(start).chain(bytes));
        if let Some(binary) = binary {
            return self.table_text(binary, self.read_start(bytes, MAX_BINARY_BYTES + 1)?, rules);
        }
        let text = self.decoding(rules).reader(bytes).skipping_errors(rules.skips_errors());
        Ok(Box::new(WarningReader { text, has_warned: !warns }))
    }

    /// A workbook or a Parquet file as text.
    pub fn table_text(&self, binary: Binary, bytes: Vec<u8>, rules: &Rules) -> Result<BoxedRead, FileError> {
        if bytes.len() > MAX_BINARY_BYTES {
            return Err(self.error(io::Error::other("it is larger than the limit of 2 GB for its format")));
        }
        binary.text(bytes, rules.sheet(), MAX_BINARY_BYTES).map_err(|cause| self.error(cause))
    }

    /// Opens the file unpacked, but not decoded.
    pub fn open_binary(&self) -> Result<BoxedRead, FileError> {
        let bytes = if self.is_standard_input() {
            unpack(CountingReader(io::stdin()))
        } else {
            std::fs::File::open(&self.0).map(CountingReader).and_then(unpack)
        };
        bytes.map_err(|cause| self.error(cause))
    }

    /// Reads the first `max_bytes` bytes, unpacked but not decoded.
    pub fn read_bytes(&self, max_bytes: usize) -> Result<Vec<u8>, FileError> {
        self.size()?;
        self.read_start(self.open_binary()?, max_bytes)
    }

    /// Reads the first `max_bytes` bytes of a text that is UTF-8 or has a byte order mark, such as a query or a setting.
    pub fn read_text(&self, max_bytes: usize) -> Result<String, FileError> {
        self.size()?;
        let bytes = self.read_start(Decoding::new(&self.name()).reader(self.open_binary()?), max_bytes)?;
        // The limit may have cut the last character in two.
        Ok(bytes.utf8_chunks().map(|chunk| chunk.valid()).collect())
    }

    pub fn read_start(&self, source: impl Read, max_bytes: usize) -> Result<Vec<u8>, FileError> {
        let mut bytes = Vec::new();
        source.take(max_bytes as u64).read_to_end(&mut bytes).map_err(|cause| self.error(cause))?;
        Ok(bytes)
    }

    /// Explains an error that came from reading this file.
    pub fn error(&self, cause: io::Error) -> FileError {
        let name = self.name();
        match cause.downcast::<ReadError>() {
            Ok(error) => FileError::Encoding(error),
            Err(source) if source.kind() == io::ErrorKind::UnexpectedEof => {
                FileError::Truncated { name, source }
            }
            Err(source) => FileError::Io { name, source },
        }
    }

    pub fn warn_of_skipped(&self, count: u64) {
        if count > 0 {
            let subject = if count == 1 { "row or event was" } else { "rows or events were" };
            failure::warn(format_args!("{}: {count} bad {subject} skipped", self.name()));
        }
    }
}

/// The progress of reading these files, which shows only on a terminal.
pub fn progress_bar(paths: &[PathBuf]) -> ProgressBar {
    let sizes: Option<Vec<u64>> = paths.iter().map(|path| File::new(path).size().ok()?).collect();
    failure::progress_bar(sizes.map(|sizes| File::bytes_read() + sizes.iter().sum::<u64>()))
}

/// Unpacks gzip, and leaves anything else as it is.
fn unpack(mut raw: impl Read + Send + 'static) -> io::Result<BoxedRead> {
    let mut start = Vec::new();
    raw.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_gzip = start == GZIP_MAGIC;
    let whole = io::Cursor::new(start).chain(raw);
    Ok(if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) })
}

struct CountingReader<R>(R);

impl<R: Read> Read for CountingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        BYTES_READ.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

/// Warns of the first bytes that are skipped, since a parser's error for their row cannot name the encoding.
struct WarningReader {
    text: TextReader<BoxedRead>,
    has_warned: bool,
}

impl Read for WarningReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        if !self.has_warned
            && let Some(error) = self.text.first_skipped()
        {
            failure::warn(error);
            self.has_warned = true;
        }
        Ok(length)
    }
}

/// A regular file that is standard input. Its handles share one position, which is put back afterwards.
struct RewindingReader {
    file: std::fs::File,
    start: u64,
}

impl RewindingReader {
    fn standard_input() -> io::Result<Self> {
        #[cfg(unix)]
        let handle = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?;
        #[cfg(windows)]
        let handle = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned()?;
        let mut file = std::fs::File::from(handle);
        Ok(Self { start: file.stream_position()?, file })
    }
}

impl Read for RewindingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }
}

impl Drop for RewindingReader {
    fn drop(&mut self) {
        // A regular file can always go back.
        let _ = self.file.seek(io::SeekFrom::Start(self.start));
    }
}
