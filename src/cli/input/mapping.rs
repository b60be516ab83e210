//! The options by which rows become events.

use std::path::Path;
use std::sync::Arc;

use bdpl::{Mapping, QueryLimits};
use bdpl_tables::{Decimal, Dedupe, GivenType, Header, MappingError, OnError, Rules};
use clap::Args;

use super::file::File;
use crate::cli::failure::Failure;

#[derive(Debug, Args)]
#[command(next_help_heading = "Reading CSV and JSON")]
pub struct MappingOptions {
    /// A column becomes the property with this IRI before its name [default: http://example.org/]
    #[arg(long, value_name = "IRI")]
    vocab: Option<String>,

    /// The class of each row's event: a name in the vocabulary, an IRI, or {COLUMN}
    #[arg(long = "type", value_name = "CLASS")]
    class: Option<String>,

    /// The column or RDF property with the time, DATE+TIME for two columns, or `arrival` for none. Of several, the first that a file has [default: told from the file]
    #[arg(long, value_name = "NAME")]
    time_column: Option<Vec<String>>,

    /// A pattern such as '%d/%m/%Y %H:%M', or seconds, milliseconds, microseconds, nanoseconds, excel, filetime or dotnet
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<String>,

    /// For times that have none: a name such as Europe/Copenhagen, or an offset [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<String>,

    /// Run this CONSTRUCT on each row or RDF event of the files that fit, with the columns, ?FILENAME and ?ROWNUM as variables
    #[arg(long, value_name = "[GLOB=]FILE")]
    map: Vec<String>,

    /// What parts the cells, or `tab` or `spaces` [default: told from the file]
    #[arg(long, alias = "delimiter", value_name = "CHARACTER")]
    separator: Option<String>,

    /// The decimal mark: point or comma [default: told from the file]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,

    /// The line that the header is on [default: told from the file]
    #[arg(long, value_name = "N")]
    header_line: Option<u64>,

    /// Whether the first line names the columns: present or absent [default: present]
    #[arg(long, value_name = "WHETHER")]
    header: Option<Header>,

    /// Read all cells of this column as text, or as numbers [default: told from the file]
    #[arg(long, value_name = "NAME=text|number", value_parser = GivenType::of_column)]
    column_type: Vec<(String, GivenType)>,

    /// The sheet of a workbook [default: the one that has a table]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,

    /// The names of the columns, for events with no header
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    columns: Option<Vec<String>>,

    /// The key or path of what holds a JSON object's rows
    #[arg(long, value_name = "KEY")]
    rows: Option<String>,

    /// The encoding of events and static data that have no byte order mark, such as windows-1250 [default: UTF-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,

    /// At a bad row or event: stop, or skip it with a warning [default: stop]
    #[arg(long, value_name = "ACTION")]
    on_error: Option<OnError>,

    /// The column with each record's own id. A server stores a record with that id once
    #[arg(long, value_name = "NAME")]
    id_column: Option<String>,

    /// Which rows with no id a server leaves out when they come again: content (all), timed or none [default: content for a file, timed for a pipe, none over HTTP and MQTT]
    #[arg(long, value_name = "WHICH")]
    dedupe: Option<Dedupe>,
}

impl MappingOptions {
    /// The mapping for this file or, with `None`, for any file. The name of the map's file comes with it.
    pub fn for_file(&self, file: Option<&File>) -> Result<(Mapping, String), Failure> {
        let map =
            self.maps().find(|(glob, _)| file.is_none_or(|file| file.matches(glob))).map(|(_, map)| map);
        let text = map.as_ref().map(|map| map.read_text(1 << 20)).transpose()?;
        let mapping = Mapping {
            vocab: self.vocab.clone(),
            class: self.class.clone(),
            time_columns: self.time_column.clone(),
            time_format: self.time_format.clone(),
            time_zone: self.time_zone.clone(),
            map: text,
            separator: self.separator.clone(),
            decimal: self.decimal,
            header_line: self.header_line,
            columns: self.columns.clone(),
            rows: self.rows.clone(),
            encoding: self.encoding.clone(),
            on_error: self.on_error,
            id_column: self.id_column.clone(),
            dedupe: self.dedupe,
            header: self.header,
            sheet: self.sheet.clone(),
            column_types: (!self.column_type.is_empty()).then(|| self.column_type.iter().cloned().collect()),
        };
        Ok((mapping, map.map_or_else(|| "the stream's map".to_owned(), |map| map.name())))
    }

    /// Static data has a shape of its own, and takes only a map that names it.
    pub fn for_data(&self, file: &File) -> Result<(Mapping, String), Failure> {
        let (mapping, name) = self.for_file(Some(file))?;
        let is_named =
            self.map.iter().any(|map| map.split_once('=').is_some_and(|(glob, _)| file.matches(glob)));
        let map = if is_named { mapping.map.clone() } else { None };
        Ok((
            Mapping {
                class: None,
                header: None,
                header_line: None,
                columns: None,
                rows: None,
                sheet: None,
                map,
                ..mapping
            },
            name,
        ))
    }

    /// A map that fits no file would otherwise be passed over in silence.
    pub fn check_maps<'a>(
        &self,
        paths: impl Iterator<Item = &'a std::path::PathBuf> + Clone,
    ) -> Result<(), Failure> {
        match self.maps().find(|(glob, _)| !paths.clone().any(|path| File::new(path).matches(glob))) {
            Some((glob, _)) => {
                Err(Failure::Usage(format!("--map: no file fits `{}`", bdpl_event::printable(glob))))
            }
            None => Ok(()),
        }
    }

    /// The maps, each with the pattern of its files. Maps that were given a pattern come first.
    fn maps(&self) -> impl Iterator<Item = (&str, File)> {
        let others = self.map.iter().filter(|map| !map.contains('=')).map(|path| ("*", path.as_str()));
        self.map
            .iter()
            .filter_map(|map| map.split_once('='))
            .chain(others)
            .map(|(glob, path)| (glob, File::new(Path::new(path))))
    }
}

pub fn compile((mapping, map_name): (Mapping, String), limits: QueryLimits) -> Result<Arc<Rules>, Failure> {
    mapping.compile(&map_name, limits).map_err(|error| match error {
        MappingError::Setting(message) => Failure::Usage(message),
        MappingError::Map(error) => Failure::input(error),
    })
}
