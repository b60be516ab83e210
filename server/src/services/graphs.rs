//! The static graphs, as the Graph Store Protocol has them.

use std::collections::{BTreeSet, HashSet};

use bdpl_event::{Quad, Term};
use bdpl_governance::{Mode, Resource};
use bdpl_runtime::authorization::{Viewer, streams_named_in};
use bdpl_storage::{GraphChange, Moment, Position, Receipt, Scope, StoreError, View, WriteBatch};

use super::caller::Caller;
use super::graph_events;
use crate::answer::{Answer, Offer, TripleWriter};
use crate::error::{Code, ServiceError};

/// `None` is the graph that has no name.
pub type GraphName = Option<Term>;

pub(super) fn describe(graph: &GraphName) -> String {
    graph.as_ref().map_or_else(|| "the default graph".to_owned(), |name| format!("the graph {name}"))
}

pub fn names(caller: &Caller) -> Result<Vec<Term>, ServiceError> {
    let viewer = caller.viewer()?;
    Ok(present(caller, &viewer).static_names().collect::<Result<_, _>>()?)
}

pub fn read(caller: &Caller, graph: &GraphName, offer: &Offer) -> Result<Answer, ServiceError> {
    require_of_graph(caller, Mode::Read, graph)?;
    let viewer = caller.viewer()?;
    let view = present(caller, &viewer);
    check_exists(&view, graph)?;
    let mut writer =
        TripleWriter::new(offer, &Default::default(), caller.settings().limits.sparql_result_bytes)?;
    for quad in view.static_graph(graph.as_ref()) {
        if !writer.write(&quad?.triple) {
            break;
        }
    }
    writer.finish()
}

/// Logs the change together with the events that tell of it. The caller holds the lock on the graphs.
pub(super) fn change_graphs(caller: &Caller, change: GraphChange) -> Result<(), ServiceError> {
    if change == GraphChange::default() {
        return Ok(());
    }
    let removed_from: HashSet<&GraphName> = change.removed.iter().map(|quad| &quad.graph).collect();
    removed_from.into_iter().try_for_each(|graph| require_of_graph(caller, Mode::Write, graph))?;
    let events = graph_events::describe(&change);
    let admit = || admit_quads(caller, &change.added, BTreeSet::new());
    commit_admitted(caller, events.len(), admit, |checked_through| {
        caller.context.store.commit_graphs(
            WriteBatch::default().graphs(change.clone()).events(events.clone()),
            checked_through,
        )
    })
}

/// Commits a change that `admit` has passed. `commit` is given the position at which the log ended before that.
pub(super) fn commit_admitted(
    caller: &Caller,
    event_count: usize,
    admit: impl Fn() -> Result<(), ServiceError>,
    commit: impl Fn(Position) -> Result<Receipt, StoreError>,
) -> Result<(), ServiceError> {
    let store = &caller.context.store;
    let mut checked_through = store.end();
    admit()?;
    caller.spend(event_count as u64)?;
    loop {
        match commit(checked_through) {
            // The event stands in the way only if the caller can see it.
            Err(StoreError::Conflict(_)) => {
                checked_through = store.end();
                admit()?;
            }
            outcome => return Ok(outcome.map(drop)?),
        }
    }
}

/// Obtains the graphs that the quads go to, and the other `targets`.
pub(super) fn admit_quads(
    caller: &Caller,
    quads: &[Quad],
    targets: BTreeSet<Resource>,
) -> Result<(), ServiceError> {
    admit(caller, &Additions::of(quads), targets)
}

/// What permissions have to say of some quads.
#[derive(Default)]
pub(super) struct Additions {
    pub graphs: HashSet<GraphName>,
    /// Those that their `:stream` triples name.
    pub streams: HashSet<Term>,
}

impl Additions {
    pub fn of(quads: &[Quad]) -> Self {
        Self {
            graphs: quads.chunk_by(|a, b| a.graph == b.graph).map(|run| run[0].graph.clone()).collect(),
            streams: streams_named_in(quads.iter().map(|quad| &quad.triple)).cloned().collect(),
        }
    }
}

pub(super) fn admit(
    caller: &Caller,
    additions: &Additions,
    mut targets: BTreeSet<Resource>,
) -> Result<(), ServiceError> {
    let (writer, user) = (as_writer(caller)?, caller.name());
    let view = present(caller, &writer);
    for graph in &additions.graphs {
        check_static(&view, graph)?;
        targets.insert(Resource::of_graph(graph.as_ref()));
    }
    caller.obtain_for(user, Mode::Write, &targets, |policy| {
        for stream in &additions.streams {
            policy.require(user, Mode::Notify, stream.text()).map_err(|refusal| {
                let detail = format!("a :stream triple in this would pass for an event, and {refusal}");
                ServiceError::from(refusal).with_detail(detail)
            })?;
        }
        Ok(())
    })
}

pub(super) fn require_of_graph(caller: &Caller, mode: Mode, graph: &GraphName) -> Result<(), ServiceError> {
    Ok(caller.policy()?.require(caller.name(), mode, Resource::iri_of_graph(graph.as_ref()))?)
}

pub(super) fn as_writer(caller: &Caller) -> Result<Viewer, ServiceError> {
    let mut viewer = caller.viewer()?;
    viewer.is_writing = true;
    Ok(viewer)
}

pub(super) fn present<'a>(caller: &'a Caller, viewer: &'a Viewer) -> View<'a> {
    let scope = viewer.narrow(Scope { before: Position::MAX, ..Scope::default() });
    caller.context.store.view(scope, Moment { authorizer: Some(viewer), ..Moment::default() })
}

pub(super) fn check_exists(view: &View<'_>, graph: &GraphName) -> Result<(), ServiceError> {
    match graph {
        Some(name) if view.static_graph(Some(name)).next().is_none() => {
            Err(ServiceError::new(Code::NotFound, format!("there is no static graph {name}")))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_static(view: &View<'_>, graph: &GraphName) -> Result<(), ServiceError> {
    match graph {
        Some(name) if view.has_event(name)? && check_exists(view, graph).is_err() => Err(ServiceError::new(
            Code::Forbidden,
            format!("{name} is an event, and events never change: only static graphs do"),
        )),
        _ => Ok(()),
    }
}
