//! Why a block does not match an event, or any.

use crate::model::Point;
use crate::model::words::{Words, list};
use crate::operators::OperatorContext;
use crate::results::probe::{Data, Failure, PatternProbe};
use bdpl_compiler::operators::Block;
use bdpl_compiler::{NodeId, Operator, Plan, Streams, TimeSource};
use bdpl_event::{Event, Kind, StreamSurvey, Survey, Term, nearest, vocab};
use bdpl_sparql::algebra::{constant_in, positions, required_triples};

/// A block is tried on so many events, to find the one that comes nearest.
const MOST_EXAMPLES: usize = 300;

pub(super) struct Examiner<'a> {
    words: Words<'a>,
    node: NodeId,
    block: &'a Block,
    steps: PatternProbe<'a>,
}

fn stream_name(stream: &Term) -> String {
    format!("`{}`", bdpl_event::printable(&vocab::name_of_stream(stream)))
}

/// What the words of [`unknown_stream`] begin with.
pub const NO_EVENT_ON: &str = "no event is on the stream";

/// Says that no event is on the `wanted` streams, with advice. Gives `None` if one of them is among the `known` streams.
pub fn unknown_stream<'a>(wanted: &Streams, known: impl Iterator<Item = &'a Term> + Clone) -> Option<String> {
    if known.clone().any(|stream| wanted.contains(stream)) {
        return None;
    }
    let wanted = wanted.listed()?;
    // Every stream's IRI ends alike, so the names are compared.
    let bare = |stream: &Term| Term::iri(stream.text().trim_end_matches("#stream"));
    let names = Vec::from_iter(known.clone().map(bare));
    let near = wanted
        .iter()
        .find_map(|stream| known.clone().find(|other| Some(&bare(other)) == nearest(&bare(stream), &names)));
    let advice = match near {
        Some(near) => format!(": did you mean {near}?"),
        None if names.is_empty() => String::new(),
        None => format!(": the events are on {}", list(known.take(10).map(Term::to_string))),
    };
    Some(format!("{NO_EVENT_ON} {}{advice}", list(wanted.iter().map(stream_name))))
}

impl<'a> Examiner<'a> {
    /// Gives `None` for a node that is no block.
    pub fn new(plan: &'a Plan, node: NodeId) -> Option<Self> {
        let Operator::Block(block) = &plan.nodes[node].operator else { return None };
        let pattern = block.with_filters(&plan.nodes[node].filters);
        let steps =
            PatternProbe::new(Words(plan), &pattern, Vec::from_iter(block.id.clone()), plan.dialect.clone());
        Some(Self { words: Words(plan), node, block, steps })
    }

    /// Says why the block does not match an event. Gives `None` if it does.
    pub fn refusal(&self, event: &Event, context: &OperatorContext<'_>) -> Option<String> {
        if !self.block.streams.contains(event.stream()) {
            let read = list(self.block.streams.listed().into_iter().flatten().map(stream_name));
            return Some(format!(
                "the event is on the stream {}, and the block reads {read}",
                stream_name(event.stream())
            ));
        }
        if let Some(failure) = self.failure(event, context) {
            return Some(failure.text);
        }
        let plan = self.words.0;
        if plan.time == TimeSource::Event
            && !context.is_inside(&plan.nodes[self.node].windows, Point::at(event.time()))
        {
            return Some(format!("the clock is at {} already, so its window has passed", context.now()));
        }
        None
    }

    fn failure(&self, event: &Event, context: &OperatorContext<'_>) -> Option<Failure> {
        let entailed = context
            .activation()
            .schema
            .as_ref()
            .and_then(|schema| schema.entail(event, &mut context.sparql.clone()).ok());
        let id = Vec::from_iter(self.block.id.iter().map(|_| Some(event.id().clone())));
        self.steps.fail(Data::Event(Some(entailed.as_ref().unwrap_or(event))), &id, &context.sparql)
    }

    /// Says why a block has matched nothing. The index has offered it the `candidates`.
    pub fn causes(
        &self,
        survey: &Survey,
        candidates: &[Event],
        context: &OperatorContext<'_>,
    ) -> Vec<String> {
        let streams = &self.block.streams;
        if !survey.is_partial
            && let Some(cause) = unknown_stream(streams, survey.streams.iter().map(|own| &own.stream))
        {
            return vec![cause];
        }
        let unknown = if survey.is_partial || context.activation().plan.reads_statics {
            Vec::new()
        } else {
            self.unknown_names(survey)
        };
        if !unknown.is_empty() {
            return unknown;
        }
        let events = candidates
            .iter()
            .chain(&survey.examples)
            .filter(|event| streams.contains(event.stream()))
            .take(MOST_EXAMPLES);
        let tried = events.map(|event| (event, self.failure(event, context)));
        let nearest = tried.min_by_key(|(_, failure)| {
            std::cmp::Reverse(failure.as_ref().map_or(usize::MAX, |failure| failure.step))
        });
        Vec::from_iter(nearest.map(|(event, failure)| match failure {
            Some(failure) => format!(
                "of the events looked at, {} comes nearest: {}",
                self.words.event(event),
                failure.text
            ),
            None => format!("{} fits it, but came after its window had passed", self.words.event(event)),
        }))
    }

    fn unknown_names(&self, survey: &Survey) -> Vec<String> {
        let (own, others): (Vec<&StreamSurvey>, Vec<_>) =
            survey.streams.iter().partition(|own| self.block.streams.contains(&own.stream));
        let cause = |[_, predicate, object]: [Option<Term>; 3]| {
            let class = object
                .filter(|class| predicate.as_ref() == Some(&vocab::RDF_TYPE) && class.kind() == Kind::Iri);
            let is_class = class.is_some();
            let name = class.or(predicate)?;
            let known = Vec::from_iter(own.iter().flat_map(|own| own.names(is_class)));
            let elsewhere = others.iter().find(|other| other.names(is_class).contains(&&name));
            let advice = match (elsewhere, nearest(&name, known.iter().copied())) {
                _ if known.contains(&&name) => return None,
                (Some(other), _) => format!(": it is on the stream {}", stream_name(&other.stream)),
                (_, Some(near)) if bdpl_event::local_name(near) == bdpl_event::local_name(&name) => {
                    format!(": did you mean {near}? The namespace differs, so look at the PREFIX")
                }
                (_, Some(near)) => format!(": did you mean {}?", self.words.term(near)),
                _ if known.is_empty() && is_class => {
                    ": the events have no class, and --type gives rows one".to_owned()
                }
                _ => {
                    let mut names = Vec::from_iter(known.iter().map(|name| self.words.term(name)));
                    names.sort();
                    names.dedup();
                    format!(
                        ": there is {}{}",
                        list(names.iter().take(12).cloned()),
                        if names.len() > 12 { ", and more" } else { "" }
                    )
                }
            };
            Some(format!(
                "no event that it reads has the {} {}{advice}",
                if is_class { "class" } else { "property" },
                self.words.term(&name)
            ))
        };
        required_triples(&self.block.pattern)
            .into_iter()
            .filter_map(|triple| cause(positions(triple).map(|position| constant_in(&position))))
            .collect()
    }
}
