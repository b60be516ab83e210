//! An event as names and values, for programs that know no RDF.

use std::borrow::Cow;
use std::sync::LazyLock;

use bdpl_event::{Event, Kind, Term, Triple, local_name, vocab};
use foldhash::{HashMap, HashSet};
use percent_encoding::percent_decode_str;

/// Blank nodes below this depth are given by their labels.
const MAX_DEPTH: usize = 64;

/// A node's fields, in the order in which the event has them.
pub(crate) type Fields<'a> = Vec<(String, Vec<Value<'a>>)>;

pub(crate) enum Value<'a> {
    Term(&'a Term),
    Nested(Fields<'a>),
    /// An array, with `None` at the places that have no value.
    List(Vec<Option<Value<'a>>>),
}

/// The values of an array are those of its property. Their places are in a node under the property with this after its IRI.
pub const LIST_SUFFIX: &str = "_list";

/// The place that a property such as `rdf:_1` stands for.
pub fn place_in_list(property: &Term) -> Option<usize> {
    property.text().strip_prefix(vocab::RDF)?.strip_prefix('_')?.parse().ok().filter(|place| *place > 0)
}

/// The items of a node that has nothing but places.
fn items_of<'a>(event: &'a Event, node: &'a Term) -> Option<Vec<Option<&'a Term>>> {
    /// So many places in a row may be empty.
    const LONGEST_GAP: usize = 1024;
    let triples =
        event.triples_near(Some(node)).filter(|triple| triple.subject == *node && node.kind() == Kind::Blank);
    let mut places = triples
        .map(|triple| Some((place_in_list(&triple.predicate)?, &triple.object)))
        .collect::<Option<Vec<_>>>()?;
    places.sort_by_key(|(place, _)| *place);
    let mut items = Vec::new();
    for (place, item) in places {
        if place <= items.len() || place > items.len() + LONGEST_GAP {
            return None;
        }
        items.resize(place - 1, None);
        items.push(Some(item));
    }
    Some(items).filter(|items| !items.is_empty())
}

fn value_of<'a>(event: &'a Event, term: &'a Term, seen: &mut HashSet<&'a Term>, depth: usize) -> Value<'a> {
    if term.kind() != Kind::Blank || depth >= MAX_DEPTH || !seen.insert(term) {
        return Value::Term(term);
    }
    match items_of(event, term) {
        Some(items) => Value::List(
            items.into_iter().map(|item| item.map(|item| value_of(event, item, seen, depth + 1))).collect(),
        ),
        None => Value::Nested(about(event, term, seen, depth + 1)),
    }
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
    let list_of = |triple: &&'a Triple| {
        let property = triple.predicate.text().strip_suffix(LIST_SUFFIX)?;
        items_of(event, &triple.object).map(|_| (property, &triple.object))
    };
    let mut lists = HashMap::from_iter(triples.iter().filter_map(list_of));
    let plain = HashSet::from_iter(triples.iter().map(|triple| triple.predicate.text()));
    lists.retain(|property, _| plain.contains(property));
    let mut fields = Fields::new();
    let mut places = HashMap::default();
    let mut counts = HashMap::<String, usize>::default();
    for triple in triples {
        let property = triple.predicate.text();
        let list = lists.get(property).copied();
        let is_list =
            property.strip_suffix(LIST_SUFFIX).and_then(|plain| lists.get(plain)) == Some(&&triple.object);
        if is_list || (list.is_some() && places.contains_key(&triple.predicate)) {
            continue;
        }
        let at = *places.entry(&triple.predicate).or_insert_with(|| {
            let name = column_name(&triple.predicate);
            let count = *counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            fields.push((if count == 1 { name } else { format!("{name}_{count}") }, Vec::new()));
            fields.len() - 1
        });
        fields[at].1.push(value_of(event, list.unwrap_or(&triple.object), seen, depth));
    }
    fields
}

fn json_text(value: &Value<'_>) -> String {
    match value {
        Value::Term(term) => json_value(term),
        Value::Nested(inner) => json_object(inner),
        Value::List(items) => {
            let texts = items.iter().map(|item| item.as_ref().map_or("null".to_owned(), json_text));
            format!("[{}]", Vec::from_iter(texts).join(","))
        }
    }
}

pub(crate) fn json_object(fields: &Fields<'_>) -> String {
    let member = |(name, values): &(String, Vec<Value<'_>>)| {
        let name = serde_json::Value::from(name.as_str());
        let texts = Vec::from_iter(values.iter().map(json_text)).join(",");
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
            add_cells(value, &format!("{prefix}{name}"), cells);
        }
    }
}

fn add_cells(value: &Value<'_>, name: &str, cells: &mut Vec<(String, String)>) {
    match value {
        Value::Term(term) => cells.push((name.to_owned(), term.text().to_owned())),
        Value::Nested(inner) => csv_cells(inner, &format!("{name}."), cells),
        Value::List(items) => {
            for item in items.iter().flatten() {
                add_cells(item, name, cells);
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
