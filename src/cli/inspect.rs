//! `bdpl inspect`.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use bdpl::{Event, Kind, Term, vocab};
use bdpl_event::{Property, StreamSurvey, Survey, local_name, printable};
use bdpl_sparql::Dialect;
use clap::Args;
use unicode_width::UnicodeWidthStr;

use super::failure::{self, Failure};
use super::input::{self, Events, File, InputOptions};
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

const MAX_COLUMNS: usize = 8;

pub fn inspect(options: &InspectOptions, limits: &Settings) -> Result<(), Failure> {
    options.input.mapping.check_maps(options.files.iter())?;
    let mut events = Events::local(&options.files, options.input.order, &options.input, limits)?;
    let mut survey = Survey::default();
    let bar = input::progress_bar(&options.files);
    let mut count = 0_u64;
    while let Some((event, _)) = events.next(&mut |_| Ok(None))? {
        survey.add(&event);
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
        for stream in &survey.streams {
            describe(stream, &names, &mut text);
        }
    }
    if let Some(first) = survey.examples.first() {
        text += if options.query { "" } else { "# A first query. With --query, it is printed alone.\n" };
        text += &first_query(first, &names);
    }
    print_lines(text.lines())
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
    let mut properties = Vec::from_iter(
        own.properties.iter().filter(|(name, _)| ![&*vocab::RDF_TYPE, &*vocab::STREAM].contains(name)),
    );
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

/// A query that matches this event, and events like it.
fn first_query(event: &Event, names: &Dialect) -> String {
    let mut triples =
        vec![format!(":stream {}", names.shortest(event.stream().text())), ":endTime ?endTime".to_owned()];
    let mut columns = vec!["?event".to_owned(), "?endTime".to_owned()];
    let mut taken = vec![&*vocab::STREAM, &*vocab::END_TIME];
    for triple in event.triples().iter().filter(|triple| triple.subject == *event.node()) {
        if taken.contains(&&triple.predicate) || columns.len() == 2 + MAX_COLUMNS {
            continue;
        }
        taken.push(&triple.predicate);
        if triple.predicate == *vocab::RDF_TYPE && triple.object.kind() == Kind::Iri {
            triples.insert(0, format!("a {}", names.shortest(triple.object.text())));
            continue;
        }
        let mut variable = format!(
            "?{}",
            bdpl_tables::column_name(&triple.predicate)
                .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
        );
        while columns.contains(&variable) || variable == "?node" {
            variable.push('_');
        }
        triples.push(format!("{} {variable}", names.shortest(triple.predicate.text())));
        columns.push(variable);
    }
    let body = format!(
        "SELECT {} WHERE {{\n  EVENT ?event {{\n    ?node {} .\n  }}\n}}\n",
        columns.join(" "),
        triples.join(" ;\n      ")
    );
    let declared = names.prefixes.iter().filter(|(name, _)| !["rdf", "rdfs", "xsd"].contains(&name.as_str()));
    format!("{}\n{body}", declared.map(|(name, iri)| format!("PREFIX {name}: <{iri}>\n")).collect::<String>())
}
