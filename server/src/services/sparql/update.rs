//! SPARQL updates. They read all that a query does, and change only the static graphs, all or not at all.

use std::collections::{BTreeSet, HashSet};

use bdpl_compiler::QueryLimits;
use bdpl_event::{Quad, Term};
use bdpl_governance::{GRAPH_CHANGES, Mode, Resource};
use bdpl_runtime::authorization::changed_graph;
use bdpl_sparql::{Dialect, Evaluation, Fault, Held};
use bdpl_storage::{GraphChange, Moment, Pending, Position, ReadAuthorizer, Scan, View};
use spargebra::algebra::{GraphPattern, GraphTarget};
use spargebra::term::{GraphName, GraphNamePattern, GroundQuadPattern, QuadPattern};
use spargebra::{GraphUpdateOperation as Operation, Update};

use super::dataset::{Dataset, scope};
use super::query::{self, SparqlRequest};
use crate::error::{Code, ServiceError};
use crate::services::caller::Caller;
use crate::services::graphs::{self, check_static};

/// An update holds data, so it may be this many times as long as a query.
const LONGER: usize = 16;

pub fn update(caller: &Caller, request: &SparqlRequest) -> Result<(), ServiceError> {
    caller.enter()?;
    let limits = caller.settings().query;
    let limits = QueryLimits { bytes: limits.bytes.saturating_mul(LONGER), ..limits };
    let (update, dialect) = bdpl_compiler::parse_update("update", &request.text, limits)?;
    if request.dataset.is_some() {
        check_takes_dataset(&update, &request.text, limits)?;
    }

    admit_targets(caller, &update.operations)?;
    // It may take long, so it keeps no other change waiting, and is done again if one has touched what it may read.
    loop {
        let before = caller.context.store.end() + 1;
        let change = work_out(caller, request, &update, &dialect, before)?;
        let _guard = caller.context.lock_graphs()?;
        if !have_graphs_changed(caller, before)? {
            return graphs::change_graphs(caller, change);
        }
    }
}

fn have_graphs_changed(caller: &Caller, since: Position) -> Result<bool, ServiceError> {
    let (store, writer) = (&caller.context.store, graphs::as_writer(caller)?);
    for stored in store.scan(Scan::new(&GRAPH_CHANGES, since..Position::MAX)) {
        if writer.sees_graph(changed_graph(&stored?.logged.event)) {
            return Ok(true);
        }
    }
    Ok(store.stream(&GRAPH_CHANGES).start_offset() > since)
}

fn work_out(
    caller: &Caller,
    request: &SparqlRequest,
    update: &Update,
    dialect: &Dialect,
    before: Position,
) -> Result<GraphChange, ServiceError> {
    let (store, mut pending) = (&caller.context.store, Pending::default());
    let (viewer, writer) = (caller.viewer()?, graphs::as_writer(caller)?);
    let mut context = query::evaluation_context(caller, request, bdpl_tasks::now());
    for operation in &update.operations {
        let dataset = match operation {
            Operation::DeleteInsert { using, pattern, .. } => {
                query::check_services(caller, pattern, !caller.is_administrator())?;
                Dataset::new(&viewer, before, request.dataset.as_ref().or(using.as_ref()), pattern, false)
            }
            _ => Dataset::new(&viewer, before, None, &GraphPattern::default(), false),
        };
        let (held, first) = (Held::new(pending.bytes()), context.clone());
        let change = query::new_gatherer(caller, before).solve(&request.cancellation, |gatherer| {
            let moment = Moment {
                pending: Some(&pending),
                cancellation: Some(request.cancellation.clone()),
                ..Moment::default()
            };
            // A graph that the caller may change but not read is hidden from the pattern alone.
            let view = store.view(
                writer.narrow(scope(before, None)),
                Moment { authorizer: Some(&writer), ..moment.clone() },
            );
            let source = dataset.source(gatherer, moment);
            context = first.clone();
            step(operation, &view, &mut Evaluation { source: &source, dialect, context: &mut context })
        })??;
        drop(held);
        pending.apply(change);
        request.cancellation.check()?;
        if pending.bytes() > context.max_bytes {
            return Err(Fault::TooMuchMemory(context.max_bytes).into());
        }
    }
    Ok(pending.into_change())
}

/// The graphs that it names are checked whatever they hold, so that a refusal tells nothing of that.
fn admit_targets(caller: &Caller, operations: &[Operation]) -> Result<(), ServiceError> {
    let (mut removing, mut adding) = (HashSet::new(), HashSet::new());
    for operation in operations {
        let names = |graph: &GraphName| GraphNamePattern::from(graph.clone());
        match operation {
            Operation::InsertData { data } => adding.extend(data.iter().map(|quad| names(&quad.graph_name))),
            Operation::DeleteData { data } => {
                removing.extend(data.iter().map(|quad| names(&quad.graph_name)))
            }
            Operation::DeleteInsert { delete, insert, .. } => {
                removing.extend(delete.iter().map(|quad| quad.graph_name.clone()));
                adding.extend(insert.iter().map(|quad| quad.graph_name.clone()));
            }
            Operation::Create { graph, .. } => _ = adding.insert(graph.clone().into()),
            Operation::Clear { graph, .. } | Operation::Drop { graph, .. } => match graph {
                GraphTarget::NamedNode(name) => _ = removing.insert(name.clone().into()),
                GraphTarget::DefaultGraph => _ = removing.insert(GraphNamePattern::DefaultGraph),
                GraphTarget::NamedGraphs | GraphTarget::AllGraphs => {}
            },
            Operation::Load { .. } => {}
        }
    }
    let [removing, adding] = [removing, adding].map(|graphs| {
        let resource = |graph| match graph {
            GraphNamePattern::NamedNode(name) => Some(Resource::of(&Term::from_rdf(&name))),
            GraphNamePattern::DefaultGraph => Some(Resource::of_graph(None)),
            GraphNamePattern::Variable(_) => None,
        };
        graphs.into_iter().filter_map(resource).collect::<BTreeSet<_>>()
    });
    removing.iter().try_for_each(|graph| caller.check_obtainable(Mode::Write, graph))?;
    caller.obtain(Mode::Write, &adding)
}

/// Refuses an update that says itself which graphs it reads. A MOVE would lose a graph that the request's dataset hides.
fn check_takes_dataset(update: &Update, text: &str, limits: QueryLimits) -> Result<(), ServiceError> {
    let has_using =
        |operation: &Operation| matches!(operation, Operation::DeleteInsert { using: Some(_), .. });
    if update.operations.iter().any(has_using) || bdpl_compiler::copies_graphs(text, limits) {
        let detail = "`using-graph-uri` and `using-named-graph-uri` cannot stand beside USING, WITH, ADD, COPY or MOVE: leave out one or the other";
        return Err(ServiceError::new(Code::BadRequest, detail));
    }
    Ok(())
}

/// What one operation changes: it removes only what is there, and adds only what then is not.
fn step(
    operation: &Operation,
    view: &View<'_>,
    evaluation: &mut Evaluation<'_>,
) -> Result<GraphChange, ServiceError> {
    let once = GraphPattern::default();
    let (delete, insert, pattern): (Vec<QuadPattern>, Vec<QuadPattern>, _) = match operation {
        Operation::InsertData { data } => {
            let quads = data
                .iter()
                .cloned()
                .map(|quad| quad_pattern(quad.subject, quad.predicate, quad.object, quad.graph_name));
            (Vec::new(), quads.collect(), &once)
        }
        Operation::DeleteData { data } => {
            let quads = data.iter().cloned().map(|quad| {
                quad_pattern(quad.subject, quad.predicate, oxrdf::Term::from(quad.object), quad.graph_name)
            });
            (quads.collect(), Vec::new(), &once)
        }
        Operation::DeleteInsert { delete, insert, pattern, .. } => {
            let loosen = |GroundQuadPattern { subject, predicate, object, graph_name }| QuadPattern {
                subject: subject.into(),
                predicate,
                object: object.into(),
                graph_name,
            };
            (delete.iter().cloned().map(loosen).collect(), insert.clone(), &**pattern)
        }
        Operation::Clear { graph, .. } | Operation::Drop { graph, .. } => {
            return clear(view, graph, evaluation.context.max_bytes);
        }
        Operation::Create { graph, silent: false }
            if view.static_graph(Some(&Term::from_rdf(graph))).next().is_some() =>
        {
            return Err(ServiceError::new(Code::Conflict, format!("there is a graph {graph} already")));
        }
        Operation::Create { .. } | Operation::Load { silent: true, .. } => return Ok(GraphChange::default()),
        Operation::Load { .. } => {
            return Err(ServiceError::new(Code::BadQuery, "LOAD is not supported: send the data to /graphs"));
        }
    };
    // A graph that a variable names may be an event without anyone meaning it, and is then left alone.
    for template in &delete {
        if let GraphNamePattern::NamedNode(name) = &template.graph_name {
            check_static(view, &Some(Term::from_rdf(name)))?;
        }
    }
    let mut found: [Vec<Quad>; 2] = Default::default();
    evaluation.instantiate(&[&delete, &insert], pattern, |template, quad| {
        found[template].push(quad.clone());
        true
    })?;
    let ([removed, added], mut change) = (found, GraphChange::default());
    for quad in removed {
        change.removed.extend(view.has_static(&quad)?.then_some(quad));
    }
    let removed: HashSet<&Quad> = change.removed.iter().collect();
    for quad in added {
        change.added.extend((removed.contains(&quad) || !view.has_static(&quad)?).then_some(quad));
    }
    Ok(change)
}

fn quad_pattern(
    subject: impl Into<oxrdf::Term>,
    predicate: oxrdf::NamedNode,
    object: oxrdf::Term,
    graph: GraphName,
) -> QuadPattern {
    QuadPattern {
        subject: subject.into().into(),
        predicate: predicate.into(),
        object: object.into(),
        graph_name: graph.into(),
    }
}

fn clear(view: &View<'_>, target: &GraphTarget, max_bytes: usize) -> Result<GraphChange, ServiceError> {
    let mut graphs = match target {
        GraphTarget::NamedNode(name) => vec![Some(Term::from_rdf(name))],
        GraphTarget::DefaultGraph | GraphTarget::AllGraphs => vec![None],
        GraphTarget::NamedGraphs => Vec::new(),
    };
    graphs.iter().try_for_each(|graph| check_static(view, graph))?;
    if matches!(target, GraphTarget::NamedGraphs | GraphTarget::AllGraphs) {
        graphs.extend(view.static_names().map(|name| name.map(Some)).collect::<Result<Vec<_>, _>>()?);
    }
    let (mut removed, mut bytes) = (Vec::new(), 0);
    for quad in graphs.iter().flat_map(|graph| view.static_graph(graph.as_ref())) {
        bytes += 64 + removed.push_mut(quad?).triple.text_len();
        if bytes > max_bytes {
            let detail = format!(
                "these graphs take more than the limit of {max_bytes} bytes in memory: delete each with DELETE /graphs?graph=IRI"
            );
            return Err(ServiceError::at_limit(Code::OverLimit, detail, "sparql-memory"));
        }
    }
    Ok(GraphChange { removed, added: Vec::new() })
}
