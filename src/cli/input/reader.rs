//! Settles how one file of events is read: its format, its mapping, its stream and the types of its columns.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use bdpl::{InputFormat, Mapping, ReadOptions, Reader, Term};
use bdpl_tables::{Binary, Findings, Rules};

use super::file::File;
use super::mapping;
use super::options::{InputOptions, Order};
use crate::cli::failure::Failure;
use crate::cli::limits::Settings;

const PIECE_BYTES: usize = 64 << 10;
/// The first rows of so many files are read to find their columns of codes.
const MOST_SAMPLED: usize = 64;

/// A file or a pipe, and how to read it.
#[derive(Clone)]
pub struct Input {
    pub file: File,
    format: Option<InputFormat>,
    pub rules: Arc<Rules>,
    pub options: ReadOptions,
    pub numbering: bdpl_tables::Numbering,
    /// What is known of its rows before they are read.
    pub findings: Findings,
    /// Whether it is published, so that each event comes with its line and has an arrival.
    pub is_sent: bool,
}

impl Input {
    /// Inputs that are read by the command line's options alone, without a server.
    pub fn local(paths: &[PathBuf], options: &InputOptions, limits: &Settings) -> Result<Vec<Self>, Failure> {
        paths
            .iter()
            .map(|path| Self::new(File::new(path), options, limits, &mut |_, _| Ok(Mapping::default())))
            .collect()
    }

    /// `adjust` may change the read options, and gives the mapping that is stored on the server's stream.
    pub fn new(
        file: File,
        options: &InputOptions,
        limits: &Settings,
        adjust: &mut dyn FnMut(&File, &mut ReadOptions) -> Result<Mapping, Failure>,
    ) -> Result<Self, Failure> {
        let extension = file.extension();
        let given = options.input_format.map(InputFormat::from);
        if given.is_none() && ["xml", "rdf"].contains(&extension.as_str()) {
            return Err(Failure::Input(format!(
                "{}: XML holds no events: expected TriG, N-Quads, JSON-LD, CSV or JSON",
                file.name()
            )));
        }
        // JSON may be JSON-LD, or have an object on each line.
        let named = InputFormat::named(&extension);
        let format = match file.binary()? {
            Some(binary) => Some(InputFormat::Table(binary.text_format())),
            None if extension == "json" => given.or(named),
            None => named.or(given),
        };
        let mut read = ReadOptions {
            regroup: options.order == Some(Order::Time),
            max_event_bytes: limits.engine.event_bytes,
            contexts: Some(options.contexts()?),
            ..ReadOptions::new(&file.name(), options.stream_of(&file))
        };
        let stored = adjust(&file, &mut read)?;
        let (own, map_name) = options.mapping.for_file(Some(&file))?;
        let rules = mapping::compile((own.or(stored), map_name), limits.query)?;
        let (numbering, findings) = Default::default();
        Ok(Self { file, format, rules, options: read, numbering, findings, is_sent: false })
    }

    /// A reader takes memory, so it is made only when the file is opened.
    pub fn reader(&self) -> Reader {
        let reader = Reader::new(self.format, self.rules.clone(), self.options.clone());
        let mut reader = reader.with_numbering(self.numbering).with_findings(self.findings.clone());
        if self.is_sent {
            reader.record_lines();
            reader.set_arrival(bdpl_tasks::now());
        }
        reader
    }

    /// Reads a regular file ahead of its time, for as long as `goes_on`. The run itself reports any error.
    fn look_ahead(
        &self,
        mut reader: Reader,
        mut goes_on: impl FnMut(&Reader) -> bool,
    ) -> Result<Reader, Failure> {
        let mut text = self.file.preview(&self.rules)?;
        let mut buffer = vec![0; PIECE_BYTES];
        while let Ok(length @ 1..) = text.read(&mut buffer) {
            if reader.feed(&buffer[..length]).is_err() || !goes_on(&reader) {
                return Ok(reader);
            }
            reader.take_events();
            reader.take_lines();
        }
        let _ = reader.finish();
        Ok(reader)
    }

    /// The id of the row on a line. `None` means that there is no such row, or that the file is RDF.
    pub fn id_on_line(&self, line: u64) -> Result<Option<Term>, Failure> {
        let mut reader = self.reader();
        reader.seek_line(line);
        Ok(self.look_ahead(reader, |reader| reader.found().is_none())?.found().cloned())
    }

    /// Reads a table to its end, so that each column's type is that of all its cells. Gives all that it has found.
    pub fn settle_types(&mut self) -> Result<Findings, Failure> {
        if self.file.is_pipe() || !self.may_have_rows() {
            return Ok(Findings::default());
        }
        let reader =
            self.look_ahead(self.reader(), |reader| !matches!(reader.format(), Some(InputFormat::Rdf(_))))?;
        if let Some(revision) = reader.revision() {
            self.findings = revision.findings;
        }
        Ok(reader.findings())
    }

    /// The columns that are codes in the first rows of any of these files.
    pub fn codes_of(inputs: &[Self]) -> Findings {
        let mut codes = Findings::default();
        let tables = inputs.iter().filter(|input| input.may_have_rows() && !input.file.is_pipe());
        for input in tables.take(MOST_SAMPLED) {
            let mut pieces = 0..4;
            if let Ok(reader) = input.look_ahead(input.reader(), |_| pieces.next().is_some()) {
                codes.add(reader.codes());
            }
        }
        codes
    }

    /// Whether the input may be a table. It is false only for a file that is known to be RDF.
    pub fn may_have_rows(&self) -> bool {
        !matches!(self.format, Some(InputFormat::Rdf(_)))
    }
}

/// Refuses an option that applies to none of these files. That cannot be told while a pipe's format is unknown.
pub fn check_options<'a>(
    paths: impl Iterator<Item = &'a PathBuf> + Clone,
    options: &InputOptions,
    limits: &Settings,
) -> Result<(), Failure> {
    options.mapping.check_maps(paths.clone())?;
    let own = options.mapping.for_file(None)?;
    if own.0 == Mapping::default() {
        return Ok(());
    }
    let rules = mapping::compile(own, limits.query)?;
    let mut formats = Vec::new();
    let mut has_workbook = false;
    for file in paths.map(|path| File::new(path)) {
        let binary = file.binary()?;
        has_workbook |= binary == Some(Binary::Workbook);
        let named = InputFormat::named(&file.extension()).or(options.input_format.map(InputFormat::from));
        let mut start = Vec::new();
        match binary {
            Some(binary) => formats.push(InputFormat::Table(binary.text_format())),
            None if file.is_pipe() && named.is_none() => return Ok(()),
            None if file.is_pipe() => formats.extend(named),
            None => {
                // The run itself reports any error.
                let _ = file.preview(&rules)?.take(PIECE_BYTES as u64).read_to_end(&mut start);
                formats.extend(InputFormat::settle(named, &start, true));
                if start.trim_ascii().is_empty() {
                    return Ok(());
                }
            }
        }
    }
    rules.check_use(&formats, has_workbook).map_err(|error| Failure::Usage(error.to_string()))
}
