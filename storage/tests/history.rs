//! SPARQL on the history gives what Oxigraph gives on the same quads, and reads few of them.

#[path = "../../sparql/tests/support/mod.rs"]
mod support;

use std::borrow::Cow;
use std::cell::Cell;

use bdpl_event::{Event, Quad, Term, Time};
use bdpl_sparql::{Lookup, Pattern, Source, Stream, Typing};
use bdpl_storage::{History, Scope};
use oxrdf::Variable;
use support::{Groups, Solutions, algebra, context, dialect, gather, oxigraph, quads, random_triples, seeds};

fn event(id: &str, triples: &str) -> Event {
    let mut triples: Vec<_> = quads(triples).into_iter().map(|quad| quad.triple).collect();
    triples.sort_by_key(|triple| format!("{triple:?}"));
    triples.dedup();
    Event::from_parts(Term::iri(id), Term::iri(id), Term::iri("x:stream"), Time::EPOCH, triples)
}

fn solve(group: &str, given: Option<(&str, &Term)>, source: &dyn Source) -> Solutions {
    let (variables, cells): (Vec<_>, Vec<_>) =
        given.iter().map(|(name, term)| (Variable::new(*name).unwrap(), Some(Cow::Borrowed(*term)))).unzip();
    let pattern = Pattern::new(&algebra(group), &variables, &dialect(Typing::Strict));
    gather(pattern.variables(), |emit| pattern.query(source, &cells, &mut context(), emit).unwrap())
}

#[test]
fn random_queries_have_oxigraphs_answers() {
    const LITERALS: [&str; 4] = ["1", "2", "2.5", "'a'"];
    for (seed, mut random) in seeds(3000) {
        let [plain, named, first, second, again, future] =
            [(); 6].map(|()| random_triples(&mut random, 4, &LITERALS));
        let mut history = History::new();
        history.add_static(quads(&format!("{plain} x:g0 {{ {named} }}")));
        for (position, (id, triples)) in
            (1..).zip([("x:g1", &first), ("x:g2", &second), ("x:g1", &again), ("x:g3", &future)])
        {
            history.add_event(&event(id, triples), position);
        }
        let all = quads(&format!(
            "{plain} {named} x:g0 {{ {named} }} x:g1 {{ {first} {again} }} x:g2 {{ {second} }}"
        ));
        let group = Groups { random: &mut random, literals: &LITERALS, has_graphs: true, bound: 0 }.group(2);
        let view = history.view(Scope { before: 4, ..Scope::default() });
        assert_eq!(solve(&group, None, &view), oxigraph(&group, &all), "seed {seed}: {group}\n{all:?}");
    }
}

#[test]
fn compiled_conjunctions_have_the_librarys_answers() {
    const LITERALS: [&str; 3] = ["1", "01", "'a'"];
    let mut found = 0;
    for (seed, mut random) in seeds(4000) {
        let mut history = History::new();
        history.add_static(quads(&random_triples(&mut random, 6, &LITERALS)));
        for (position, id) in (1..).zip(["x:g1", "x:g2", "x:a"]) {
            history.add_event(&event(id, &random_triples(&mut random, 6, &LITERALS)), position);
        }
        let parts = [(); 2].map(|()| {
            let around = support::pick(&mut random, &["", "GRAPH ?g", "GRAPH ?a", "GRAPH x:g1"]);
            let test = support::pick(
                &mut random,
                &[
                    "",
                    "",
                    "FILTER (?a != ?b)",
                    "FILTER (?b > 0)",
                    "FILTER (!BOUND(?c))",
                    "FILTER (?g != x:g2)",
                ],
            );
            format!(
                "{around} {{ {} {test} }}",
                Groups { random: &mut random, literals: &LITERALS, has_graphs: false, bound: 0 }.group(0)
            )
        });
        let group = parts[..random.usize(1..=2)].join(" ");
        let (input, value) = (
            [Variable::new(support::pick(&mut random, &["a", "b", "g", "other"])).unwrap()],
            Term::iri("x:a"),
        );
        let (pattern, view) = (
            Pattern::new(&algebra(&group), &input, &dialect(Typing::Strict)),
            history.view(Scope { before: 9, ..Scope::default() }),
        );
        let solve = |pattern: &Pattern| {
            gather(pattern.variables(), |emit| {
                pattern.query(&view, &[Some(Cow::Borrowed(&value))], &mut context(), emit).unwrap()
            })
        };
        let solutions = solve(&pattern);
        found += usize::from(pattern.is_compiled_for_stores() && solutions != Solutions::default());
        assert_eq!(solutions, solve(&pattern.uncompiled()), "seed {seed}: {group} with {input:?}");
    }
    assert!(found > 200, "{found}");
}

#[test]
fn a_minus_that_shares_no_variable_removes_nothing_inside_graph() {
    let mut history = History::new();
    history.add_event(&event("x:g1", "x:a x:p 1 . x:b x:q 2 ."), 1);
    let view = history.view(Scope { before: 2, ..Scope::default() });
    assert_eq!(solve("GRAPH ?g { x:a x:p ?a MINUS { x:b x:q ?b } }", None, &view).len(), 1);
}

struct Counting<'a>(&'a dyn Source, Cell<usize>);

impl Source for Counting<'_> {
    fn candidates(&self, lookup: &Lookup) -> Stream<'_, Quad> {
        Box::new(self.0.candidates(lookup).inspect(|_| self.1.set(self.1.get() + 1)))
    }

    fn estimate(&self, lookup: &Lookup) -> usize {
        self.0.estimate(lookup)
    }

    fn graph_names(&self) -> Stream<'_, Term> {
        Box::new(self.0.graph_names().inspect(|_| self.1.set(self.1.get() + 1)))
    }
}

#[test]
fn a_lookup_by_a_rare_key_reads_few_quads_wherever_the_key_is_written() {
    let mut history = History::new();
    for number in 0..2000 {
        let triples = format!(
            "x:e{number} x:stream x:stream ; a x:Call ; x:phone x:p{number} ; x:length {} .",
            number % 7
        );
        history.add_event(&event(&format!("x:e{number}"), &triples), number);
        history.add_static(quads(&format!("x:p{number} a x:Phone ; x:owner x:o{number} .")));
    }
    let view = history.view(Scope { before: u64::MAX, ..Scope::default() });
    let call = "GRAPH ?g { ?e x:stream x:stream ; a x:Call ; x:length ?length ; x:phone ?phone }";
    for group in [
        call.to_owned(),
        format!("{call} FILTER (?length < 7)"),
        format!("FILTER EXISTS {{ {call} }}"),
        format!("OPTIONAL {{ {call} }}"),
        format!("{{ {call} }} UNION {{ ?phone x:owner x:nobody }}"),
        format!("{{ SELECT ?phone (AVG(?length) AS ?usual) {{ {call} }} GROUP BY ?phone }}"),
        format!(
            "?other a x:Phone ; x:owner ?owner . ?phone x:owner ?owner . {}",
            call.replace("?phone", "?other")
        ),
        format!(
            "?phone x:owner ?owner OPTIONAL {{ ?other a x:Phone ; x:owner ?owner . {} }}",
            call.replace("?phone", "?other")
        ),
        format!(
            "?phone x:owner ?owner . ?other x:owner ?owner MINUS {{ {} FILTER (?length > 9) }}",
            call.replace("?phone", "?other")
        ),
        "GRAPH <urn:bdpl:union:x:stream> { ?e a x:Call ; x:phone ?phone }".to_owned(),
    ] {
        let counting = Counting(&view, Cell::new(0));
        assert_eq!(solve(&group, Some(("phone", &Term::iri("x:p1234"))), &counting).len(), 1, "{group}");
        assert!(counting.1.get() <= 30, "{} quads were read for {group}", counting.1.get());
    }
}

#[test]
fn going_back_forgets_the_later_events() {
    let mut history = History::new();
    (1..=3).for_each(|position| {
        history.add_event(&event(&format!("x:e{position}"), &format!("x:a x:p {position} .")), position);
    });
    history.forget_events_from(2);
    history.add_event(&event("x:other", "x:a x:p 9 ."), 2);
    let view = history.view(Scope { before: u64::MAX, ..Scope::default() });
    assert_eq!(solve("GRAPH ?g { x:a x:p [] }", None, &view), [["?g=<x:e1>"], ["?g=<x:other>"]]);
}
