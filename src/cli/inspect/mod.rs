//! `bdpl inspect`.

mod first_query;

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use bdpl::{Kind, Term, vocab};
use bdpl_event::{Property, StreamSurvey, Survey, local_name, printable};
use bdpl_sparql::Dialect;
use bdpl_tables::{Binary, Explanation, LIST_SUFFIX, place_in_list};
use clap::Args;
use first_query::Paths;
use unicode_width::UnicodeWidthStr;

use super::failure::{self, Failure};
use super::input::{self, Events, File, Input, InputOptions};
use super::limits::Settings;
use super::output::print_lines;

#[derive(Debug, Args)]
pub struct InspectOptions {
    /// Events in any format. `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,

    /// Print just the query
    #[arg(long)]
    pub query: bool,

    #[command(flatten)]
    pub input: InputOptions,
}

/// So many files are explained.
const MAX_EXPLAINED: usize = 20;

pub fn inspect(options: &InspectOptions, limits: &Settings) -> Result<(), Failure> {
    let mut inputs = Input::local(&options.files, &options.input, limits)?;
    input::check_options(options.files.iter(), &options.input, limits)?;
    let codes = Input::codes_of(&inputs);
    for input in &mut inputs {
        input.findings = codes.clone();
        input.settle_types()?;
    }
    let mut events = Events::new(inputs.clone(), options.input.order, &options.input)?;
    let mut paths = Paths::default();
    let mut survey = Survey::default();
    let bar = input::progress_bar(&options.files);
    let mut count = 0_u64;
    while let Some((event, _)) = events.next(&mut |_| Ok(None))? {
        survey.add(&event);
        paths.add(&event);
        count += 1;
        if count.is_multiple_of(4096) {
            bar.set_position(File::bytes_read());
        }
    }
    bar.finish_and_clear();
    if survey.is_partial {
        failure::warn(
            "only the first 100 streams are shown, and the first 1,000 classes and properties of each",
        );
    }
    let names = prefixes(&survey);
    let mut text = String::new();
    if !options.query {
        for (input, explanation) in inputs.iter().zip(events.explanations()).take(MAX_EXPLAINED) {
            explain(&input.file, explanation.unwrap_or(&Explanation::default()), &mut text);
        }
        for stream in &survey.streams {
            describe(stream, &names, &mut text);
        }
    }
    if let Some(query) = paths.query(&names) {
        text += if options.query { "" } else { "# A first query. With --query, it is printed alone.\n" };
        text += &query;
    }
    print_lines(text.lines())
}

fn explain(file: &File, Explanation { time, zone, layout, columns, .. }: &Explanation, text: &mut String) {
    let _ = writeln!(text, "file {}", file.name());
    // A workbook is read as CSV, whose separator is nothing that its user knows of.
    let is_workbook = matches!(file.binary(), Ok(Some(Binary::Workbook)));
    let layout = layout
        .as_deref()
        .and_then(|told| if is_workbook { Some(told.split_once(", and ")?.1) } else { Some(told) });
    for (topic, told) in [("layout", layout), ("time", Some(time.as_str())), ("zone", zone.as_deref())] {
        text.extend(told.map(|told| format!("  {topic}: {}\n", printable(told))));
    }
    text.push('\n');
    let rows = columns.iter().map(|(name, told)| vec![printable(name), printable(told)]);
    add_table(["column", "is read as"].map(str::to_owned).to_vec(), rows.collect(), text);
}

/// A name for each namespace.
fn prefixes(survey: &Survey) -> Dialect {
    let usual = [
        ("", vocab::TYPES),
        ("s", vocab::STREAMS),
        ("rdf", vocab::RDF),
        ("rdfs", vocab::RDFS),
        ("xsd", vocab::XSD),
    ];
    let mut all = Vec::from_iter(usual.map(|(name, iri)| (name.to_owned(), iri.to_owned())));
    let mut used = Vec::from_iter(
        survey
            .streams
            .iter()
            .flat_map(|own| own.classes.keys().chain(own.properties.keys()))
            .map(|term| term.text().strip_suffix(local_name(term)).unwrap_or_default()),
    );
    used.sort_unstable();
    for namespace in used {
        if all.iter().all(|(_, known)| known != namespace) {
            let last = namespace
                .split('/')
                .skip(3)
                .filter(|part| !part.is_empty())
                .last()
                .unwrap_or_default()
                .trim_end_matches('#');
            let word =
                if (1..=12).contains(&last.len()) && last.bytes().all(|byte| byte.is_ascii_alphabetic()) {
                    last
                } else {
                    "x"
                };
            let mut names =
                std::iter::once(word.to_owned()).chain((2..).map(|number| format!("{word}{number}")));
            all.extend(
                names
                    .find(|name| all.iter().all(|(taken, _)| taken != name))
                    .map(|name| (name, namespace.to_owned())),
            );
        }
    }
    Dialect { prefixes: Arc::new(all.into_iter().collect()), ..Dialect::default() }
}

fn describe(own: &StreamSurvey, names: &Dialect, text: &mut String) {
    let disorder =
        if own.out_of_order > 0 { format!(", {} out of order", own.out_of_order) } else { String::new() };
    let [first, last] = own.times;
    let _ = writeln!(
        text,
        "stream {}\n  {} events from {first} to {last}{disorder}\n",
        names.shortest(own.stream.text()),
        own.events
    );
    let mut classes = Vec::from_iter(
        own.classes.iter().map(|(class, count)| vec![names.shortest(class.text()), count.to_string()]),
    );
    classes.sort();
    add_table(["class", "events"].map(str::to_owned).to_vec(), classes, text);
    let mut properties = Vec::from_iter(own.properties.iter().filter(|(name, property)| {
        let is_list = name.text().ends_with(LIST_SUFFIX)
            && property.values.iter().all(|(value, _)| value.kind() == Kind::Blank);
        ![&*vocab::RDF_TYPE, &*vocab::STREAM].contains(name) && !is_list && place_in_list(name).is_none()
    }));
    properties.sort_by_key(|(_, property)| property.rank);
    let rows = properties.into_iter().flat_map(|(name, Property { values, .. })| {
        values.iter().map(|(value, count)| {
            vec![names.shortest(name.text()), count.to_string(), sort_of(value, names), example(value, names)]
        })
    });
    add_table(["property", "values", "type", "first"].map(str::to_owned).to_vec(), rows.collect(), text);
}

fn sort_of(value: &Term, names: &Dialect) -> String {
    match (value.kind(), value.datatype()) {
        (_, Some(datatype)) => names.shortest(datatype.text()),
        (Kind::Iri, _) => "IRI".to_owned(),
        _ => "blank node".to_owned(),
    }
}

fn example(value: &Term, names: &Dialect) -> String {
    match value.kind() {
        Kind::Iri => names.shortest(value.text()),
        Kind::Blank => "[]".to_owned(),
        _ => printable(&value.text().chars().take(60).collect::<String>()),
    }
}

fn add_table(head: Vec<String>, rows: Vec<Vec<String>>, text: &mut String) {
    if rows.is_empty() {
        return;
    }
    let all = [vec![head], rows].concat();
    let widths = Vec::from_iter(
        (0..all[0].len()).map(|column| all.iter().map(|row| row[column].width()).max().unwrap_or_default()),
    );
    for row in &all {
        let line: String = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("  {cell}{}", " ".repeat(width - cell.width())))
            .collect();
        let _ = writeln!(text, "{}", line.trim_end());
    }
    text.push('\n');
}
