//! The events that tell of each change to the static graphs.

use bdpl_event::{Defaults, Draft, Quad, Term, Time, Triple, vocab};
use bdpl_governance::GRAPH_CHANGES;
use bdpl_storage::{GraphChange, GraphCounts, Logged};

use crate::ids::fresh_number;

/// A larger change takes several events.
pub(super) const MOST_STATEMENTS: usize = 500;
const MOST_TEXT: usize = 256 << 10;

/// For each graph, what was removed and then what was added, each triple as an `rdf:Statement` would have it.
pub(super) fn describe(change: &GraphChange) -> Vec<Logged> {
    let [removed, added] = ["removed", "added"].map(own);
    let parts = ["subject", "predicate", "object"].map(|name| Term::iri(&format!("{}{name}", vocab::RDF)));

    let mut statements: Vec<(&Term, &Quad)> = change.removed.iter().map(|quad| (&removed, quad)).collect();
    statements.extend(change.added.iter().map(|quad| (&added, quad)));
    statements.sort_by_key(|(_, quad)| quad.graph.as_ref().map(Term::text));
    let (mut statements, mut events, time) =
        (statements.into_iter().peekable(), Vec::new(), bdpl_tasks::now());
    while let Some((_, Quad { graph, .. })) = statements.peek().copied() {
        let (node, mut about_node) = begin(graph);
        let (mut triples, mut count, mut text) = (Vec::new(), 0, 0);
        while let Some((how, quad)) = statements
            .next_if(|(_, quad)| quad.graph == *graph && count < MOST_STATEMENTS && text < MOST_TEXT)
        {
            let statement = Term::blank(&format!("statement{count}"));
            about_node.push(Triple::new(&node, how, &statement));
            triples.extend(
                parts.iter().zip(quad.triple.terms()).map(|(part, term)| Triple::new(&statement, part, term)),
            );
            (count, text) = (count + 1, text + quad.triple.text_len());
        }
        triples.extend(about_node);
        events.extend(finish(node, triples, time));
    }
    events
}

/// For a change that is too large to tell each triple of: one event for each graph, with the numbers of triples.
pub(super) fn summarize(graphs: &[GraphCounts]) -> Vec<Logged> {
    let time = bdpl_tasks::now();
    let event = |counts: &GraphCounts| {
        let (node, mut triples) = begin(&counts.graph);
        for (name, count) in [("removedCount", counts.removed), ("addedCount", counts.added)] {
            triples.push(Triple::new(
                &node,
                &own(name),
                &Term::typed(&count.to_string(), &vocab::XSD_INTEGER),
            ));
        }
        finish(node, triples, time)
    };
    graphs.iter().filter(|counts| counts.added + counts.removed > 0).filter_map(event).collect()
}

fn own(name: &str) -> Term {
    Term::iri(&format!("{}{name}", vocab::TYPES))
}

/// Gives a new event's node, and the first triples about that.
fn begin(graph: &Option<Term>) -> (Term, Vec<Triple>) {
    let node = Term::iri(&format!("{}{:032x}#event", vocab::IDS, fresh_number()));
    let mut triples = vec![Triple::new(&node, &vocab::RDF_TYPE, &own("GraphChange"))];
    triples.extend(graph.iter().map(|name| Triple::new(&node, &own("graph"), name)));
    (node, triples)
}

fn finish(node: Term, triples: Vec<Triple>, time: Time) -> Option<Logged> {
    let id = Term::iri(node.text().trim_end_matches("#event"));
    let defaults = Defaults { stream: &GRAPH_CHANGES, time, serial: 0, seed: None };
    let event = Draft { name: None, triples }.finish_derived(id, node, defaults);
    // It would move the clock of every query that names no stream to the present.
    event.ok().map(|event| Logged::new(event, None, true))
}
