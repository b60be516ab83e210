//! Static data from a file.

use bdpl::{DataFormat, InputFormat, Quad, ReadOptions, vocab};
use bdpl_event::Decoding;
use bdpl_tables::{Binary, Data, Findings};

use super::file::File;
use super::mapping;
use super::options::InputOptions;
use crate::cli::failure::{self, Failure};
use crate::cli::limits::Settings;

const MAX_BYTES: usize = 1 << 30;

/// `codes` are the columns that other files have as text, and get those that this one has.
pub fn read_data(
    file: File,
    options: &InputOptions,
    codes: &mut Findings,
    limits: &Settings,
) -> Result<Vec<Quad>, Failure> {
    let rules = mapping::compile(options.mapping.for_data(&file)?, limits.query)?;
    let mut bytes = file.read_bytes(MAX_BYTES + 1)?;
    let binary = Binary::of(&bytes).filter(|_| bytes.len() <= MAX_BYTES);
    if let Some(binary) = binary {
        bytes = file.read_start(file.table_text(binary, bytes, &rules)?, MAX_BYTES + 1)?;
    }
    if bytes.len() > MAX_BYTES {
        return Err(Failure::Input(format!(
            "{}: the file is larger than the limit of 1 GB for static data",
            file.name()
        )));
    }
    let decoding = if binary.is_some() { Decoding::new(&file.name()) } else { file.decoding(&rules) };
    let text = decoding.decode(&bytes).map_err(Failure::input)?;
    let format = binary
        .map(|binary| InputFormat::Table(binary.text_format()))
        .or(InputFormat::named(&file.extension()));
    let other = if format.is_none() { DataFormat::from_extension(&file.extension()) } else { None };
    let options = ReadOptions {
        max_event_bytes: limits.engine.event_bytes,
        contexts: Some(options.contexts()?),
        ..ReadOptions::new(&file.name(), vocab::STREAM.clone())
    };
    let Data { quads, warnings, skipped, codes: own_codes } =
        bdpl_tables::read_data(format, other, rules, (options, codes), text.as_bytes())
            .map_err(Failure::input)?;
    codes.add(own_codes);
    for warning in warnings.iter().chain(&skipped.causes) {
        failure::warn(warning);
    }
    file.warn_of_skipped(skipped.count);
    if quads.is_empty() {
        failure::warn(format_args!("{}: the file is empty: it holds no triple", file.name()));
    }
    Ok(quads)
}
