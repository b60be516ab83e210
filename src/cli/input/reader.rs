//! Settles how one file of events is read: its format, its mapping and its stream.

use std::io::Read;
use std::sync::Arc;

use bdpl::{InputFormat, Mapping, ReadOptions, Reader, Term};
use bdpl_tables::Rules;

use super::file::File;
use super::mapping;
use super::options::{InputOptions, Order};
use crate::cli::failure::Failure;
use crate::cli::limits::Settings;

/// A file or a pipe, and how to read it.
#[derive(Clone)]
pub struct Input {
    pub file: File,
    format: Option<InputFormat>,
    pub rules: Arc<Rules>,
    pub options: ReadOptions,
    pub numbering: bdpl_tables::Numbering,
    /// Whether each event comes with its line.
    pub records_lines: bool,
}

impl Input {
    /// An input that is read by the command line's options alone, without a server.
    pub fn local(file: File, options: &InputOptions, limits: &Settings) -> Result<Self, Failure> {
        Self::new(file, options, limits, &mut |_, _| Ok(Mapping::default()))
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
        file.check_extension()?;
        if given.is_none() && ["xml", "rdf"].contains(&extension.as_str()) {
            return Err(Failure::Input(format!(
                "{}: XML holds no events: expected TriG, N-Quads, JSON-LD, CSV or JSON",
                file.name()
            )));
        }
        // JSON may be JSON-LD, or have an object on each line.
        let named = InputFormat::named(&extension);
        let format = if extension == "json" { given.or(named) } else { named.or(given) };
        let mut read = ReadOptions {
            regroup: options.order == Some(Order::Time),
            max_event_bytes: limits.engine.event_bytes,
            ..ReadOptions::new(&file.name(), options.stream_of(&file))
        };
        let stored = adjust(&file, &mut read)?;
        let (own, map_name) = options.mapping.for_file(Some(&file))?;
        let rules = mapping::compile((own.or(stored), map_name), limits.query)?;

        Ok(Self { file, format, rules, options: read, numbering: Default::default(), records_lines: false })
    }

    /// A reader takes memory, so it is made only when the file is opened.
    pub fn reader(&self) -> Reader {
        let mut reader =
            Reader::new(self.format, self.rules.clone(), self.options.clone()).with_numbering(self.numbering);
        if self.records_lines {
            reader.record_lines();
        }
        reader
    }

    /// The id of the row on a line. `None` means that there is no such row, or that the file is RDF.
    pub fn id_on_line(&self, line: u64) -> Result<Option<Term>, Failure> {
        let mut reader = self.reader();
        let mut text = self.file.preview(&self.rules)?;
        reader.seek_line(line);
        let mut buffer = vec![0; 64 << 10];
        // The run itself reports any error.
        while let Ok(length @ 1..) = text.read(&mut buffer)
            && reader.found().is_none()
            && reader.feed(&buffer[..length]).is_ok()
        {
            reader.take_events();
        }
        let _ = reader.finish();
        Ok(reader.found().cloned())
    }

    /// Whether the input may be a table. It is false only for a file that is known to be RDF.
    pub fn may_have_rows(&self) -> bool {
        !matches!(self.format, Some(InputFormat::Rdf(_)))
    }
}
