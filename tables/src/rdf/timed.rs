//! Finds the nodes of a document that have a time.

use bdpl_event::{Kind, Term, Triple, local_name, vocab};
use foldhash::{HashMap, HashSet};

use super::graph::Graph;
use crate::Rules;
use crate::time::{Hint, hint_of};

const OBSERVED_AT: &str = "https://uri.etsi.org/ngsi-ld/observedAt";
const MEMBER: &str = "https://w3id.org/tree#member";
const TIMESTAMP_PATH: &str = "https://w3id.org/ldes#timestampPath";

/// The properties that give a node's time. Of those that a node has, the first counts.
const KNOWN: [&str; 13] = [
    "http://www.w3.org/ns/sosa/resultTime",
    "http://www.w3.org/ns/sosa/phenomenonTime",
    "http://purl.oclc.org/NET/ssnx/ssn#observationResultTime",
    "http://purl.oclc.org/NET/ssnx/ssn#observationSamplingTime",
    "https://saref.etsi.org/core/hasTimestamp",
    "https://saref.etsi.org/core/hasResultTime",
    "https://saref.etsi.org/core/hasPhenomenonTime",
    "https://w3id.org/saref#hasTimestamp",
    OBSERVED_AT,
    "http://www.w3.org/ns/prov#generatedAtTime",
    "http://www.w3.org/ns/prov#endedAtTime",
    "http://www.w3.org/ns/prov#atTime",
    "http://www.w3.org/ns/prov#startedAtTime",
];

/// The ways from an instant or an interval to its time.
const WITHIN: [&str; 6] = [
    "http://www.w3.org/2006/time#inXSDDateTimeStamp",
    "http://www.w3.org/2006/time#inXSDDateTime",
    "http://www.w3.org/2006/time#inXSDDate",
    "http://www.w3.org/2006/time#hasEnd",
    "http://purl.org/NET/c4dm/timeline.owl#at",
    "http://www.loa-cnr.it/ontologies/DUL.owl#hasDataValue",
];

pub(super) struct Timed<'a> {
    pub node: &'a Term,
    pub property: &'a Term,
    pub value: &'a Term,
}

#[derive(Default)]
pub(super) struct Timings<'a> {
    /// In the order of the document.
    pub nodes: Vec<Timed<'a>>,
    pub reason: &'static str,
    /// Whether the nodes are the members of a Linked Data Event Stream, which never change.
    pub are_members: bool,
    /// Other properties that might give the time. With no nodes, they disagree.
    pub others: Vec<&'a Term>,
}

impl Timed<'_> {
    /// NGSI-LD gives each attribute of an entity a node with a time of its own.
    pub fn is_attribute(&self) -> bool {
        self.property.text() == OBSERVED_AT && self.node.kind() == Kind::Blank
    }
}

/// The user may name a property by its IRI, with a prefix, or by its local name.
fn is_named(property: &Term, name: &str) -> bool {
    let name = name.trim_start_matches('<').trim_end_matches('>');
    let local = name.rsplit(':').next().unwrap_or_default();
    property.text() == name || (!name.contains('/') && local_name(property) == local)
}

pub(super) fn is_stream_page(graph: &Graph<'_>) -> bool {
    graph.triples.iter().any(|triple| triple.predicate.text() == MEMBER)
}

fn literal_in<'a>(graph: &Graph<'a>, mut value: &'a Term) -> Option<&'a Term> {
    for _ in 0..3 {
        if value.is_literal() {
            return Some(value);
        }
        value = WITHIN.iter().find_map(|property| graph.value(value, property))?;
    }
    None
}

/// Each node that has a property with a rank, with the best of those.
fn by_rank<'a>(graph: &Graph<'a>, rank: impl Fn(&Term) -> Option<usize>) -> Vec<Timed<'a>> {
    let mut ranks = HashMap::default();
    let mut places = HashMap::default();
    let mut found = Vec::<(usize, Timed<'a>)>::new();
    for triple in graph.triples {
        let Some(rank) = *ranks.entry(&triple.predicate).or_insert_with(|| rank(&triple.predicate)) else {
            continue;
        };
        let Some(value) = literal_in(graph, &triple.object) else { continue };
        let timed = (rank, Timed { node: &triple.subject, property: &triple.predicate, value });
        match places.get(&triple.subject).copied() {
            Some(at) if found.get(at).is_some_and(|(known, _): &(usize, _)| rank < *known) => {
                found[at] = timed
            }
            Some(_) => {}
            None => {
                places.insert(&triple.subject, found.len());
                found.push(timed);
            }
        }
    }
    found.into_iter().map(|(_, timed)| timed).collect()
}

/// The members of a page, each with the time at the end of the stream's path, or else with the first among `timed` that it leads to.
fn members<'a>(graph: &Graph<'a>, timed: &[Timed<'a>], takes_path: bool) -> Vec<Timed<'a>> {
    let triples = graph.triples;
    let mut path = Vec::new();
    let mut rest = triples
        .iter()
        .find(|triple| triple.predicate.text() == TIMESTAMP_PATH && takes_path)
        .map(|triple| &triple.object);
    while let Some(step) = rest.filter(|step| !step.text().ends_with("#nil") && path.len() < 8) {
        path.push(graph.value(step, &format!("{}first", vocab::RDF)).unwrap_or(step));
        rest = graph.value(step, &format!("{}rest", vocab::RDF));
    }
    let by_node = HashMap::from_iter(timed.iter().map(|timed| (timed.node, timed)));
    let of_member = |node: &'a Term| {
        let by_path = || {
            let value = path.iter().try_fold(node, |node, step| graph.value(node, step.text()))?;
            Some(Timed { node, property: path.last()?, value: literal_in(graph, value)? })
        };
        let mut near = [node].into_iter().chain(graph.about(node).iter().map(|at| &triples[*at].object));
        by_path().or_else(|| near.find_map(|near| by_node.get(near)).map(|timed| Timed { node, ..**timed }))
    };
    let mut seen = HashSet::default();
    let all = triples.iter().filter(|triple| triple.predicate.text() == MEMBER).map(|triple| &triple.object);
    all.filter(|node| seen.insert(*node)).filter_map(of_member).collect()
}

impl<'a> Timings<'a> {
    /// With `may_guess`, any one property whose values are times will do.
    pub fn of(graph: &Graph<'a>, rules: &Rules, may_guess: bool) -> Self {
        let mut timings = Self::of_nodes(graph, rules, may_guess);
        let is_said = timings.reason.starts_with("--");
        let members = if is_stream_page(graph) && !rules.wants_no_time() {
            members(graph, &timings.nodes, !is_said)
        } else {
            Vec::new()
        };
        if !members.is_empty() {
            let reason = if is_said { timings.reason } else { "the event stream's members have it" };
            timings = Self { nodes: members, reason, are_members: true, others: Vec::new() };
        }
        timings
    }

    fn of_nodes(graph: &Graph<'a>, rules: &Rules, may_guess: bool) -> Self {
        let found = |nodes: Vec<Timed<'a>>, reason| {
            (!nodes.is_empty()).then_some(Self { nodes, reason, ..Self::default() })
        };
        let given = rules.given.time_columns.as_deref().unwrap_or_default();
        let by_name = || {
            found(
                by_rank(graph, |property| given.iter().position(|name| is_named(property, name))),
                "--time-column names it",
            )
        };
        let by_own = || {
            found(
                by_rank(graph, |property| (*property == *vocab::END_TIME).then_some(0)),
                "it is an event's own time",
            )
        };
        if let Some(timings) = by_name().or_else(by_own) {
            return timings;
        } else if rules.wants_no_time() {
            return Self::default();
        }
        let known = by_rank(graph, |property| KNOWN.iter().position(|known| *known == property.text()));
        if let Some(mut timings) = found(known, "its vocabulary says so") {
            let differs = |timed: &Timed<'a>| {
                let other = graph
                    .about(timed.node)
                    .iter()
                    .map(|at| &graph.triples[*at])
                    .find(|triple| triple.predicate.text() == KNOWN[1])?;
                literal_in(graph, &other.object)
                    .filter(|value| value.text() != timed.value.text())
                    .map(|_| &other.predicate)
            };
            timings.others.extend(timings.nodes.iter().find_map(differs));
            return timings;
        }
        let mut others = Vec::new();
        let is_time = |value: &Term| {
            value.datatype().is_some_and(|datatype| datatype.text().contains("XMLSchema#date"))
        };
        let has_time = |triple: &&Triple| may_guess && literal_in(graph, &triple.object).is_some_and(is_time);
        let with_times = Vec::from_iter(graph.triples.iter().filter(has_time));
        for triple in &with_times {
            let property = &triple.predicate;
            // Such as the day on which the event's sensor was installed.
            let is_of_part = || {
                hint_of(local_name(property)) == Hint::None
                    && !graph.toward(&triple.subject).is_empty()
                    && with_times.len() == 1
            };
            if others.len() < 8
                && !others.contains(&property)
                && !WITHIN.contains(&property.text())
                && hint_of(local_name(property)) > Hint::Against
                && !is_of_part()
            {
                others.push(property);
            }
        }
        match others[..] {
            [only] => found(
                by_rank(graph, |property| (property == only).then_some(0)),
                "no other property has times",
            )
            .unwrap_or_default(),
            _ => Self { others, ..Self::default() },
        }
    }
}
