//! One policy, as the store and the engine ask it.

use std::collections::HashSet;
use std::sync::Arc;

use bdpl_compiler::Plan;
use bdpl_engine::QueryAuthorizer;
use bdpl_event::{Event, Kind, Term, Triple, vocab};
use bdpl_governance::{ADMIN, GRAPH_CHANGES, Mode, Policy, Resource};
use bdpl_storage::{ReadAuthorizer, Scope};

use super::NewStreams;

/// The history and the static data that one user may read.
#[derive(Clone, Debug)]
pub struct Viewer {
    policy: Arc<Policy>,
    user: Arc<str>,
    /// `None` is all.
    streams: Option<Arc<[Term]>>,
    /// An event of the server's own streams is seen only if its stream, id or node is among these. `None` is no such limit.
    names: Option<Arc<HashSet<Term>>>,
    /// Then it also sees the graphs that the user may only change, to work out a change. Nothing of it may be shown.
    pub is_writing: bool,
}

/// Gives standing queries their owners' permissions, and holds them to the limit on streams.
#[derive(Debug)]
pub(crate) struct QueryPolicy(pub Arc<Policy>, pub Arc<NewStreams>);

impl Viewer {
    pub fn new(policy: Arc<Policy>, user: Arc<str>) -> Self {
        let readable = || {
            let resources = policy
                .resources_of(&user)
                .into_iter()
                .filter(|resource| policy.allows(&user, Mode::Read, resource.iri()));
            resources.flat_map(Resource::names).chain([GRAPH_CHANGES.clone()]).collect()
        };
        let streams = (!policy.is_administrator(&user)).then(readable);
        Self { policy, user, streams, names: None, is_writing: false }
    }

    /// For a request that has these constants. The server's own events would otherwise turn up in every broad pattern.
    pub fn naming(&self, names: Vec<Term>) -> Self {
        Self { names: Some(Arc::new(names.into_iter().collect())), ..self.clone() }
    }

    fn is_named(&self, event: &Event) -> bool {
        let Some(names) = &self.names else { return true };
        [event.stream(), event.id(), event.node()].into_iter().any(|name| names.contains(name))
    }

    /// Leaves out the streams that the user may not read.
    pub fn narrow(&self, mut scope: Scope) -> Scope {
        match (&mut scope.streams, &self.streams) {
            (_, None) => {}
            (Some(wanted), Some(_)) => {
                wanted.retain(|stream| self.policy.allows(&self.user, Mode::Read, stream.text()))
            }
            (None, Some(readable)) => scope.streams = Some(readable.to_vec()),
        }
        scope
    }
}

impl ReadAuthorizer for Viewer {
    fn sees_graph(&self, name: Option<&Term>) -> bool {
        let modes = self.policy.modes(&self.user, Resource::iri_of_graph(name));
        // All users have `read` on that stream, which says nothing of a graph with its name.
        let is_stream = self.is_restricted() && name == Some(&GRAPH_CHANGES);
        !is_stream && (modes.allow(Mode::Read) || (self.is_writing && modes.allow(Mode::Write)))
    }

    fn sees_event(&self, event: &Event) -> bool {
        match event.stream() {
            stream if *stream == *GRAPH_CHANGES => {
                self.is_named(event) && shows_graph_change(&self.policy, &self.user, event)
            }
            stream => *stream != *vocab::AUDIT || self.is_named(event),
        }
    }

    fn keeps_apart(&self, graph: &Term, stream: &Term) -> bool {
        self.policy.owner(graph.text()) != self.policy.owner(stream.text())
    }

    fn is_restricted(&self) -> bool {
        self.streams.is_some()
    }
}

impl QueryAuthorizer for QueryPolicy {
    fn screens(&self, plan: &Plan) -> bool {
        plan.reads.contains(&GRAPH_CHANGES)
    }

    fn shows(&self, owner: &str, event: &Event) -> bool {
        match event.stream() {
            stream if *stream == *GRAPH_CHANGES => shows_graph_change(&self.0, owner, event),
            stream => self.0.allows(owner, Mode::Subscribe, stream.text()),
        }
    }

    fn shows_stream(&self, owner: Option<&str>, stream: &Term) -> bool {
        owner.is_none_or(|owner| self.0.allows(owner, Mode::Subscribe, stream.text()))
    }

    fn owns(&self, owner: Option<&str>, stream: &Term) -> bool {
        self.0.owner(stream.text()) == owner.unwrap_or(ADMIN)
    }

    fn check_result(&self, plan: &Plan, event: &Event) -> Result<(), String> {
        if Resource::is_servers_iri(event.stream().text()) {
            return Err(format!("only the server publishes to {}", vocab::name_of_stream(event.stream())));
        }
        let owner = plan.owner.as_deref().unwrap_or(ADMIN);
        let mut named = streams_named_in(event.triples()).take_while(|_| plan.owner.is_some());
        named
            .try_for_each(|stream| self.0.require(owner, Mode::Notify, stream.text()))
            .map_err(|refusal| refusal.to_string())?;
        self.1.admit(plan, event.stream())
    }
}

/// A pattern tells an event's stream by such a triple, so only those who may publish there may write one.
pub fn streams_named_in<'a>(triples: impl IntoIterator<Item = &'a Triple>) -> impl Iterator<Item = &'a Term> {
    let naming = triples
        .into_iter()
        .filter(|triple| triple.predicate == *vocab::STREAM && triple.object.kind() == Kind::Iri);
    naming.map(|triple| &triple.object)
}

/// The graph that an event of the stream of graph changes is about. `None` is the graph that has no name.
pub fn changed_graph(change: &Event) -> Option<&Term> {
    let is_graph = |name: &Term| name.text().strip_prefix(vocab::TYPES) == Some("graph");
    change.triples().iter().find(|triple| is_graph(&triple.predicate)).map(|triple| &triple.object)
}

/// Whether a user may see this event of the stream of graph changes.
pub fn shows_graph_change(policy: &Policy, user: &str, change: &Event) -> bool {
    let graph = changed_graph(change);
    match graph {
        Some(name) if *name == *GRAPH_CHANGES => policy.is_administrator(user),
        _ => policy.allows(user, Mode::Read, Resource::iri_of_graph(graph)),
    }
}
