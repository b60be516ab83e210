//! The static graphs that sources keep equal to tables.

use std::collections::{BTreeSet, HashMap};

use bdpl_connectors::{GraphRow, QuadBatches};
use bdpl_event::{Quad, Term, Triple};
use bdpl_storage::{Condition, GraphChange, NameCheck, Position, View, WriteBatch};

use crate::error::{Code, ServiceError};
use crate::services::caller::Caller;
use crate::services::graph_events;
use crate::services::graphs::{self, Additions};

/// Makes a graph have just these quads, in one step with what `with` gives. Gives the last position of that.
pub(super) fn replace(
    caller: &Caller,
    graph: &Term,
    quads: &QuadBatches,
    with: &dyn Fn() -> WriteBatch,
) -> Result<Position, ServiceError> {
    let store = &caller.context.store;
    let unreadable = |error| {
        ServiceError::new(Code::Unavailable, format!("the copy of the table cannot be read: {error}"))
    };
    let mut load = store.begin_load()?;
    for batch in quads().map_err(unreadable)? {
        load.add(&batch.map_err(unreadable)?)?;
    }
    let name = Some(graph.clone());
    load.remove_rest(&name)?;
    let _guard = caller.context.lock_graphs()?;
    let checked_through = store.end();
    graphs::admit(caller, &Additions { graphs: [name].into(), ..Additions::default() }, BTreeSet::new())?;
    if load.overtaken().is_some() {
        return Err(ServiceError::new(
            Code::Conflict,
            format!("the graph {graph} was changed while its table was loaded"),
        ));
    }
    let events = load.change().map_or_else(|| graph_events::summarize(load.counts()), graph_events::describe);
    Ok(load.commit(WriteBatch::default().events(events).then(with()), checked_through)?.position)
}

/// The changes to rows in one write.
#[derive(Default)]
pub(super) struct GraphEdits<'a>(Vec<&'a GraphRow>);

type Properties = Vec<(Term, Term)>;

/// What each subject that is touched had before, and has by now. The key is its graph and itself.
#[derive(Default)]
struct Subjects {
    all: HashMap<(Term, Term), [Properties; 2]>,
    in_order: Vec<(Term, Term)>,
}

impl<'a> GraphEdits<'a> {
    pub fn add(&mut self, row: &'a GraphRow) {
        self.0.push(row);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What they add up to, with the events that tell of that. The caller holds the lock on the graphs.
    pub fn into_batch(self, caller: &Caller) -> Result<WriteBatch, ServiceError> {
        if self.is_empty() {
            return Ok(WriteBatch::default());
        }
        let checked_through = caller.context.store.end();
        let writer = graphs::as_writer(caller)?;
        let view = graphs::present(caller, &writer);
        let mut subjects = Subjects::default();
        for GraphRow { graph, old, new, values } in self.0 {
            let before = std::mem::take(subjects.properties_of(&view, graph, old)?);
            let Some(new) = new else { continue };
            let value_of = |(property, value): &(Term, Option<Term>)| match value {
                Some(value) => Some((property.clone(), value.clone())),
                None => before.iter().find(|(other, _)| other == property).cloned(),
            };
            *subjects.properties_of(&view, graph, new)? = values.iter().filter_map(value_of).collect();
        }
        let change = subjects.into_change();
        if change == GraphChange::default() {
            return Ok(WriteBatch::default());
        }
        graphs::admit_quads(caller, &change.added, BTreeSet::new())?;
        let events = graph_events::describe(&change);
        let names_are_free = Condition::Name(NameCheck::EventsAfter(checked_through));
        Ok(WriteBatch::default().graphs(change).events(events).only_if([names_are_free]))
    }
}

impl Subjects {
    fn properties_of(
        &mut self,
        view: &View<'_>,
        graph: &Term,
        subject: &Term,
    ) -> Result<&mut Properties, ServiceError> {
        let key = (graph.clone(), subject.clone());
        let mut stored = Properties::new();
        if !self.all.contains_key(&key) {
            for quad in view.static_about(graph, subject) {
                let Triple { predicate, object, .. } = quad?.triple;
                stored.push((predicate, object));
            }
            self.in_order.push(key.clone());
        }
        Ok(&mut self.all.entry(key).or_insert_with(|| [stored.clone(), stored])[1])
    }

    fn into_change(self) -> GraphChange {
        let mut change = GraphChange::default();
        for key in &self.in_order {
            let [before, after] = &self.all[key];
            let quad = |(property, value): &(Term, Term)| Quad {
                triple: Triple::new(&key.1, property, value),
                graph: Some(key.0.clone()),
            };
            change.removed.extend(before.iter().filter(|one| !after.contains(one)).map(quad));
            change.added.extend(after.iter().filter(|one| !before.contains(one)).map(quad));
        }
        change
    }
}
