//! Loads, replaces and deletes static graphs of any size. Readers see each change all at once.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;
use std::time::Duration;

use bdpl_event::{DataFormat, Kind, Quad, Term};
use bdpl_governance::{Mode, Resource};
use bdpl_storage::{GraphChange, GraphLoad, WriteBatch};
use bdpl_tables::{InputFormat, Mapping};
use bdpl_tasks::Instant;

use super::caller::Caller;
use super::graph_events;
use super::graphs::{self, Additions, GraphName};
use super::input::{self, Input};
use crate::error::{Code, ServiceError};
use crate::ids::fresh_number;

/// A change that involves more triples than this is logged in parts.
const MOST_AT_ONCE: u64 = 4096;
const BETWEEN_REPORTS: Duration = Duration::from_secs(10);

pub enum Loading {
    Replace(GraphName),
    Add(GraphName),
    /// Each quad to the graph that it names.
    AddAll,
}

impl Loading {
    fn graph(&self) -> Option<&GraphName> {
        match self {
            Self::Replace(graph) | Self::Add(graph) => Some(graph),
            Self::AddAll => None,
        }
    }

    fn replaced(&self) -> Option<&GraphName> {
        self.graph().filter(|_| matches!(self, Self::Replace(_)))
    }

    fn targets(&self) -> BTreeSet<Resource> {
        self.graph().map(|graph| Resource::of_graph(graph.as_ref())).into_iter().collect()
    }

    /// Puts the quads in their graphs, and gives their blank nodes labels of this scope.
    fn place(&self, quads: &mut [Quad], scope: u128) -> Result<(), ServiceError> {
        for Quad { triple, graph } in quads {
            let terms = [&mut triple.subject, &mut triple.object].into_iter().chain(graph.as_mut());
            for term in terms.filter(|term| term.kind() == Kind::Blank) {
                *term = Term::blank(&format!(
                    "g{scope:024x}n{}",
                    term.text().rsplit('n').next().unwrap_or_default()
                ));
            }
            match self.graph() {
                Some(target) if graph.is_none() || graph == target => graph.clone_from(target),
                None if graph.as_ref().is_none_or(|name| name.kind() == Kind::Iri) => {}
                _ => {
                    let detail = format!(
                        "the body has {}: expected triples for this graph, or a POST to /graphs of graphs named by IRIs",
                        graphs::describe(graph)
                    );
                    return Err(ServiceError::new(Code::BadRequest, detail));
                }
            }
        }
        Ok(())
    }

    fn is_of_new_graph(&self, caller: &Caller) -> bool {
        self.graph().is_some_and(|graph| graph.is_some() && caller.context.store.graph_size(graph) == 0)
    }
}

/// Fails if the caller could not load this, whatever the body holds.
pub fn check_loading(caller: &Caller, loading: &Loading) -> Result<(), ServiceError> {
    caller.enter()?;
    loading.targets().iter().try_for_each(|target| caller.check_obtainable(Mode::Write, target))
}

/// Says whether the graph is new, and what was odd in the input. `other` is its format, if that is one for static data alone.
pub fn load(
    caller: &Caller,
    loading: &Loading,
    input: Input<'_>,
    other: Option<DataFormat>,
) -> Result<(bool, Vec<String>), ServiceError> {
    check_loading(caller, loading)?;
    let (mut quads, warnings) = input::read_data(caller, input, other)?;
    loading.place(&mut quads, fresh_number() >> 32)?;
    let _guard = caller.context.lock_graphs()?;
    let additions = Additions::of(&quads);
    graphs::admit(caller, &additions, loading.targets())?;
    let is_new = loading.is_of_new_graph(caller);
    change(caller, &quads, &additions, loading.replaced()).map(|()| (is_new, warnings))
}

/// Like [`load`], for a body of any size. It keeps no other change waiting, and fails if one has come between.
pub fn load_stream(
    caller: &Caller,
    loading: &Loading,
    formats: (Option<InputFormat>, Option<DataFormat>),
    mapping: &Mapping,
    body: impl Read,
) -> Result<(bool, Vec<String>), ServiceError> {
    check_loading(caller, loading)?;
    let mut load = caller.context.store.begin_load()?;
    let (scope, mut admitted) = (fresh_number() >> 32, Additions::default());
    let (mut count, mut last_report) = (0, Instant::now());
    let mut take = |mut quads: Vec<Quad>| {
        loading.place(&mut quads, scope)?;
        let mut new = Additions::of(&quads);
        new.graphs.retain(|graph| admitted.graphs.insert(graph.clone()));
        new.streams.retain(|stream| admitted.streams.insert(stream.clone()));
        if !new.graphs.is_empty() || !new.streams.is_empty() {
            let _guard = caller.context.lock_graphs()?;
            graphs::admit(caller, &new, BTreeSet::new())?;
        }
        load.add(&quads)?;
        count += quads.len();
        if last_report.elapsed() > BETWEEN_REPORTS {
            last_report = Instant::now();
            tracing::info!(user = &**caller.name(), triples = count, "static data is being loaded");
        }
        Ok(())
    };
    let (last, warnings) = input::stream_data(caller, formats, mapping, body, &mut take)?;
    take(last)?;
    if let Some(graph) = loading.replaced() {
        load.remove_rest(graph)?;
    }
    let _guard = caller.context.lock_graphs()?;
    graphs::admit(caller, &Additions::default(), loading.targets())?;
    let is_new = loading.is_of_new_graph(caller);
    commit(caller, &load, &admitted).map(|()| (is_new, warnings))
}

pub fn delete(caller: &Caller, graph: &GraphName) -> Result<(), ServiceError> {
    let (_guard, writer) = (caller.context.lock_graphs()?, graphs::as_writer(caller)?);
    let view = graphs::present(caller, &writer);
    graphs::check_static(&view, graph)?;
    graphs::require_of_graph(caller, Mode::Write, graph).and_then(|()| graphs::check_exists(&view, graph))?;
    change(caller, &[], &Additions::default(), Some(graph))
}

/// Adds the quads, and removes all others from the graph that is `replaced`. The caller holds the lock on the graphs.
fn change(
    caller: &Caller,
    quads: &[Quad],
    additions: &Additions,
    replaced: Option<&GraphName>,
) -> Result<(), ServiceError> {
    let store = &caller.context.store;
    // The unnamed graph's triples are found quickly only by a load.
    let is_large =
        |graph: &GraphName| store.graph_size(graph) > if graph.is_some() { MOST_AT_ONCE } else { 0 };
    if quads.len() as u64 > MOST_AT_ONCE || replaced.is_some_and(is_large) {
        let mut load = store.begin_load()?;
        load.add(quads)?;
        replaced.map_or(Ok(()), |graph| load.remove_rest(graph))?;
        return commit(caller, &load, additions);
    }
    let writer = graphs::as_writer(caller)?;
    let view = graphs::present(caller, &writer);
    let (mut change, mut wanted) = (GraphChange::default(), HashSet::new());
    for quad in quads {
        if wanted.insert(quad) && !view.has_static(quad)? {
            change.added.push(quad.clone());
        }
    }
    if let Some(Some(name)) = replaced {
        change.removed = view.static_graph(Some(name)).collect::<Result<_, _>>()?;
        change.removed.retain(|quad| !wanted.contains(quad));
    }
    graphs::change_graphs(caller, change)
}

/// The caller holds the lock on the graphs.
fn commit(caller: &Caller, load: &GraphLoad<'_>, additions: &Additions) -> Result<(), ServiceError> {
    if let Some(graph) = load.overtaken() {
        let detail = format!(
            "{} was changed while this was being loaded, so nothing was loaded: try again",
            graphs::describe(graph)
        );
        return Err(ServiceError::new(Code::Conflict, detail));
    }
    let events = load.change().map_or_else(|| graph_events::summarize(load.counts()), graph_events::describe);
    if events.is_empty() {
        return Ok(());
    }
    for counts in load.counts().iter().filter(|counts| counts.removed > 0) {
        graphs::require_of_graph(caller, Mode::Write, &counts.graph)?;
    }
    // It costs as much of the caller's rate as if each triple were told of.
    let triples: u64 = load.counts().iter().map(|counts| counts.added + counts.removed).sum();
    let cost = events.len().max(triples as usize / graph_events::MOST_STATEMENTS);
    let admit = || graphs::admit(caller, additions, BTreeSet::new());
    graphs::commit_admitted(caller, cost, admit, |checked_through| {
        load.commit(WriteBatch::default().events(events.clone()), checked_through)
    })
}
