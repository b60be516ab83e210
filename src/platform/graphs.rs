//! The static graphs, as the Graph Store Protocol has them.

use std::collections::HashSet;

use bdpl::{DataFormat, Kind, Quad, Term};
use bdpl_storage::{GraphChange, Moment, Position, Proposal, Scope, View};

use super::results::{Answer, Offer, TripleWriter};
use super::{Code, Mode, Problem, Session, fresh_number, graph_events, lock};

/// `None` is the graph that has no name.
pub type GraphName = Option<Term>;

pub enum Loading {
    Replace(GraphName),
    Add(GraphName),
    /// Each quad to the graph that it names.
    AddAll,
}

pub(super) fn describe(graph: &GraphName) -> String {
    graph.as_ref().map_or_else(|| "the default graph".to_owned(), |name| format!("the graph {name}"))
}

impl Session {
    pub fn graph_names(&self) -> Result<Vec<Term>, Problem> {
        self.require(Mode::Read, "the static graphs")?;
        Ok(self.present().static_names().collect::<Result<_, _>>()?)
    }

    pub fn graph(&self, graph: &GraphName, offer: &Offer) -> Result<Answer, Problem> {
        self.require(Mode::Read, describe(graph))?;
        let view = self.present();
        check_exists(&view, graph)?;
        let mut writer =
            TripleWriter::new(offer, &Default::default(), self.settings().limits.sparql_result_bytes)?;
        for quad in view.static_graph(graph.as_ref()) {
            if !writer.write(&quad?.triple) {
                break;
            }
        }
        writer.finish()
    }

    /// Says whether the graph is new.
    pub fn load_graph(&self, loading: &Loading, format: DataFormat, text: &[u8]) -> Result<bool, Problem> {
        let mut quads = bdpl_event::read_data_within("body", format, text, self.most_expanded(text.len()))?;
        let scope = fresh_number() >> 32;
        for Quad { triple, graph } in &mut quads {
            for term in [&mut triple.subject, &mut triple.object]
                .into_iter()
                .chain(graph.as_mut())
                .filter(|term| term.kind() == Kind::Blank)
            {
                *term = Term::blank(&format!(
                    "g{scope:024x}n{}",
                    term.text().rsplit('n').next().unwrap_or_default()
                ));
            }
            match loading {
                Loading::Replace(target) | Loading::Add(target) if graph.is_none() || graph == target => {
                    graph.clone_from(target)
                }
                Loading::AddAll if graph.as_ref().is_none_or(|name| name.kind() == Kind::Iri) => {}
                _ => {
                    let detail = format!(
                        "the body has {}: expected triples for this graph, or a POST to /graphs of graphs named by IRIs",
                        describe(graph)
                    );
                    return Err(Problem::new(Code::BadRequest, detail));
                }
            }
        }

        let (_alone, view) = (lock(&self.platform.changing_graphs), self.present());
        let (mut change, mut wanted) = (GraphChange::default(), HashSet::new());
        for quad in &quads {
            if wanted.insert(quad) && !view.has_static(quad)? {
                change.added.push(quad.clone());
            }
        }
        let mut is_new = false;
        if let Loading::Replace(graph) | Loading::Add(graph) = loading {
            self.require(Mode::Write, describe(graph))?;
            is_new = check_exists(&view, graph).is_err();
        }
        if let Loading::Replace(graph) = loading {
            change.removed = view.static_graph(graph.as_ref()).collect::<Result<_, _>>()?;
            change.removed.retain(|quad| !wanted.contains(quad));
        }
        self.change_graphs(&view, change).map(|()| is_new)
    }

    pub fn delete_graph(&self, graph: &GraphName) -> Result<(), Problem> {
        self.require(Mode::Write, describe(graph))?;
        let (_alone, view) = (lock(&self.platform.changing_graphs), self.present());
        check_static(&view, graph).and_then(|()| check_exists(&view, graph))?;
        let removed = view.static_graph(graph.as_ref()).collect::<Result<_, _>>()?;
        self.change_graphs(&view, GraphChange { removed, added: Vec::new() })
    }

    /// Logs the change together with the events that tell of it. The caller holds the lock on the graphs.
    pub(super) fn change_graphs(&self, view: &View<'_>, change: GraphChange) -> Result<(), Problem> {
        let graphs: HashSet<&GraphName> =
            change.removed.iter().chain(&change.added).map(|quad| &quad.graph).collect();
        for graph in &graphs {
            self.require(Mode::Write, describe(graph))?;
        }
        let added_to: HashSet<&GraphName> = change.added.iter().map(|quad| &quad.graph).collect();
        added_to.into_iter().try_for_each(|graph| check_static(view, graph))?;
        if !graphs.is_empty() {
            let events = graph_events::describe(&change);
            self.platform.store.commit(Proposal::default().graphs(change).events(events))?;
        }
        Ok(())
    }

    pub(super) fn present(&self) -> View<'_> {
        self.platform.store.view(Scope { before: Position::MAX, ..Scope::default() }, Moment::default())
    }
}

fn check_exists(view: &View<'_>, graph: &GraphName) -> Result<(), Problem> {
    match graph {
        Some(name) if view.static_graph(Some(name)).next().is_none() => {
            Err(Problem::new(Code::NotFound, format!("there is no static graph {name}")))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_static(view: &View<'_>, graph: &GraphName) -> Result<(), Problem> {
    match graph {
        Some(name) if view.has_event(name)? && check_exists(view, graph).is_err() => Err(Problem::new(
            Code::Forbidden,
            format!("{name} is an event, and events never change: only static graphs do"),
        )),
        _ => Ok(()),
    }
}
