//! An event as names and values, for programs that know no RDF.

use std::borrow::Cow;
use std::sync::LazyLock;

use bdpl_event::{Event, Kind, Term, local_name, vocab};
use foldhash::{HashMap, HashSet};
use percent_encoding::percent_decode_str;

/// Blank nodes below this depth are given by their labels.
const MAX_DEPTH: usize = 64;

/// A node's fields, in the order in which the event has them.
pub(crate) type Fields<'a> = Vec<(String, Vec<Value<'a>>)>;

pub(crate) enum Value<'a> {
    Term(&'a Term),
    Nested(Fields<'a>),
}

/// The local name of a property.
pub fn column_name(property: &Term) -> String {
    match local_name(property) {
        "" => property.text().to_owned(),
        name => percent_decode_str(name).decode_utf8_lossy().into_owned(),
    }
}

/// The id, the time, the stream, and the other properties of the event's node.
pub(crate) fn fields_of(event: &Event) -> Fields<'_> {
    let mut fields = about(event, event.node(), &mut HashSet::from_iter([event.node()]), 0);
    if event.retracts().is_some() {
        static NAME: LazyLock<Term> = LazyLock::new(|| Term::string("Retraction"));
        for value in fields.iter_mut().flat_map(|(_, values)| values) {
            if matches!(value, Value::Term(class) if **class == *vocab::RETRACTION) {
                *value = Value::Term(&NAME);
            }
        }
    }
    let mut names = ["id", "eventId"]
        .map(str::to_owned)
        .into_iter()
        .chain((2..).map(|number| format!("eventId_{number}")));
    let name = names.find(|name| fields.iter().all(|(taken, _)| taken != name)).unwrap_or_default();
    fields.insert(0, (name, vec![Value::Term(event.id())]));
    fields
}

/// The fields of a node. Each blank node is spelled out only once, so that a cycle ends.
fn about<'a>(event: &'a Event, node: &'a Term, seen: &mut HashSet<&'a Term>, depth: usize) -> Fields<'a> {
    let mut triples = Vec::from_iter(event.triples_near(Some(node)).filter(|triple| triple.subject == *node));
    triples.sort_by_key(|triple| (triple.predicate != *vocab::END_TIME, triple.predicate != *vocab::STREAM));
    let mut fields = Fields::new();
    let mut places = HashMap::default();
    let mut counts = HashMap::<String, usize>::default();
    for triple in triples {
        let at = *places.entry(&triple.predicate).or_insert_with(|| {
            let name = column_name(&triple.predicate);
            let count = *counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            fields.push((if count == 1 { name } else { format!("{name}_{count}") }, Vec::new()));
            fields.len() - 1
        });
        fields[at].1.push(match &triple.object {
            inner if inner.kind() == Kind::Blank && depth < MAX_DEPTH && seen.insert(inner) => {
                Value::Nested(about(event, inner, seen, depth + 1))
            }
            value => Value::Term(value),
        });
    }
    fields
}

pub(crate) fn json_object(fields: &Fields<'_>) -> String {
    let one = |value: &Value<'_>| match value {
        Value::Term(term) => json_value(term),
        Value::Nested(inner) => json_object(inner),
    };
    let member = |(name, values): &(String, Vec<Value<'_>>)| {
        let name = serde_json::Value::from(name.as_str());
        let texts = Vec::from_iter(values.iter().map(one)).join(",");
        if values.len() == 1 { format!("{name}:{texts}") } else { format!("{name}:[{texts}]") }
    };
    format!("{{{}}}", Vec::from_iter(fields.iter().map(member)).join(","))
}

/// Numbers and booleans are JSON's own, with all their digits. Anything else is a string.
pub(crate) fn json_value(term: &Term) -> String {
    let text = term.text();
    let own = match term.kind() {
        Kind::Boolean if matches!(text, "true" | "1") => Some("true".to_owned()),
        Kind::Boolean if matches!(text, "false" | "0") => Some("false".to_owned()),
        Kind::Integer => term.integer().map(|value| value.to_string()),
        Kind::Decimal | Kind::Float | Kind::Double if text.parse::<serde_json::Number>().is_ok() => {
            Some(text.to_owned())
        }
        Kind::Decimal | Kind::Float | Kind::Double => {
            text.parse().ok().and_then(serde_json::Number::from_f64).map(|number| number.to_string())
        }
        Kind::Blank => Some(format!("\"_:{text}\"")),
        _ => None,
    };
    own.unwrap_or_else(|| serde_json::Value::from(text).to_string())
}

/// Nested values have dotted names, and the values of one name have spaces between them.
pub(crate) fn csv_cells(fields: &Fields<'_>, prefix: &str, cells: &mut Vec<(String, String)>) {
    for (name, values) in fields {
        for value in values {
            match value {
                Value::Term(term) => cells.push((format!("{prefix}{name}"), term.text().to_owned())),
                Value::Nested(inner) => csv_cells(inner, &format!("{prefix}{name}."), cells),
            }
        }
    }
}

/// Puts `'` before text that a spreadsheet would run as a formula.
pub(crate) fn csv_cell(text: &str) -> Cow<'_, str> {
    let is_number = || text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = text.starts_with(['\t', '\r'])
        || (text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number());
    if is_formula { format!("'{text}").into() } else { text.into() }
}
