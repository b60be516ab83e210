//! Compiled matching and compiled expressions give what Oxigraph gives.

mod support;

use bdpl_event::{Event, Term, Time};
use bdpl_sparql::{Pattern, Typing};
use fastrand::Rng;
use support::{
    Groups, Solutions, algebra, context, dialect, gather, oxigraph, pick, quads, random_triples, seeds,
};

fn event(trig: &str) -> Event {
    let mut triples: Vec<_> = Vec::new();
    for quad in quads(trig) {
        if !triples.contains(&quad.triple) {
            triples.push(quad.triple);
        }
    }
    let id = Term::iri("x:event");
    Event::from_parts(id.clone(), id.clone(), id, Time::EPOCH, triples)
}

fn solve(pattern: &Pattern, event: Option<&Event>) -> Solutions {
    gather(pattern.variables(), |emit| pattern.match_event(event, &[], &mut context(), emit).unwrap())
}

/// Large events are searched through an index, so both sizes are tried.
fn case(random: &mut Rng, literals: &[&str]) -> (String, String) {
    let count = if random.u8(0..8) == 0 { 80 } else { random.usize(3..12) };
    let depth = if count > 24 { 1 } else { 2 };
    (
        random_triples(random, count, literals),
        Groups { random, literals, has_graphs: false, bound: 0 }.group(depth),
    )
}

#[test]
fn patterns_match_as_in_oxigraph() {
    let (mut compiled, mut answered, mut cases) = (0, 0, 0);
    for (seed, mut random) in seeds(3000) {
        let (data, group) = case(&mut random, &["1", "2", "3", "2.5", "'a'"]);
        let (pattern, event) = (Pattern::new(&algebra(&group), &[], &dialect(Typing::Strict)), event(&data));
        let expected = oxigraph(&group, &quads(&data));
        assert_eq!(solve(&pattern, Some(&event)), expected, "seed {seed}: {group}\n{data}");
        (compiled, answered, cases) = (
            compiled + usize::from(pattern.is_compiled()),
            answered + usize::from(!expected.is_empty()),
            cases + 1,
        );
        assert_eq!(
            solve(&pattern.uncompiled(), Some(&event)),
            expected,
            "seed {seed}, by the fallback: {group}\n{data}"
        );
    }
    assert!(compiled > cases / 2 && answered > cases / 3, "{compiled} compiled, {answered} with a solution");
}

#[test]
fn loose_matching_is_the_same_compiled_and_by_oxigraph() {
    // Of two integers that join, either may be the one that is bound.
    let by_value = |solutions: Solutions| {
        let mut solutions: Vec<String> =
            solutions.iter().map(|solution| solution.join(" ").replace("#int>", "#integer>")).collect();
        solutions.sort();
        solutions
    };
    for (seed, mut random) in seeds(3000) {
        let (data, group) = case(&mut random, &["1", "'1'^^xsd:int", "1.0", "1e0", "'1'", "2", "'10'"]);
        let (pattern, event) = (Pattern::new(&algebra(&group), &[], &dialect(Typing::Loose)), event(&data));
        let compiled = by_value(solve(&pattern, Some(&event)));
        assert_eq!(
            compiled,
            by_value(solve(&pattern.uncompiled(), Some(&event))),
            "seed {seed}: {group}\n{data}"
        );
    }
}

/// Canonical forms only: Oxigraph rewrites the others, and we keep them.
const NUMBERS: [&str; 9] =
    ["0", "1", "-3", "10", "2.5", "-0.25", "'4'^^xsd:double", "'0.5'^^xsd:float", "'-1.5'^^xsd:double"];
const TEXTS: [&str; 8] = ["''", "'a'", "'Ab c'", "'é'", "'a'@en", "'ab'@da", "'10'", "'9'"];
const OTHERS: [&str; 9] = [
    "true",
    "false",
    "x:a",
    "?unbound",
    "'x'^^x:type",
    "'x'^^xsd:integer",
    "'2024-01-01T12:00:00Z'^^xsd:dateTime",
    "'2024-01-01T13:00:00+02:00'^^xsd:dateTime",
    "'PT1H'^^xsd:dayTimeDuration",
];

fn leaf(random: &mut Rng) -> String {
    let choices = [&NUMBERS[..], &TEXTS, &OTHERS][random.usize(0..3)];
    pick(random, choices).to_owned()
}

fn expression(random: &mut Rng, depth: u8) -> String {
    let Some(depth) = depth.checked_sub(1).filter(|_| random.u8(0..5) > 0) else { return leaf(random) };
    let [a, b, c] = [(); 3].map(|()| expression(random, depth));
    match random.u8(0..10) {
        0 | 1 => format!("({a} {} {b})", pick(random, &["=", "!=", "&&", "||"])),
        // Oxigraph orders no booleans, and finds any term `<=` itself. SPARQL has it the other way round.
        2 => format!(
            "IF(isIRI({a}) || DATATYPE({a}) = xsd:boolean, ?unbound, {a} {} {b})",
            pick(random, &["<", "<=", ">", ">="])
        ),
        3 => format!("({a} - {b})"),
        4 => format!(
            "({a} {} {})",
            pick(random, &["+", "*", "/"]),
            pick(random, &["2", "4", "2e0", "'2'^^xsd:float"])
        ),
        5 => format!(
            "{}({a})",
            pick(
                random,
                &["!", "-", "+", "ABS", "ROUND", "CEIL", "isNumeric", "isIRI", "isLiteral", "isBlank"]
            )
        ),
        6 => format!(
            "{}({a})",
            pick(
                random,
                &["STR", "STRLEN", "DATATYPE", "LANG", "UCASE", "xsd:double", "xsd:integer", "HOURS"]
            )
        ),
        7 => format!(
            "{}({a}, {b})",
            pick(random, &["CONTAINS", "STRSTARTS", "STRENDS", "CONCAT", "sameTerm", "COALESCE"])
        ),
        8 => format!(
            "REGEX({a}, {})",
            pick(random, &["'^a'", "'B', 'i'", "'b c', 'x'", "'.', 'q'", "'('", &b])
        ),
        _ => pick(
            random,
            &[&format!("IF({a}, {b}, {c})"), &format!("({a} IN ({b}, {c}))"), &format!("({a} NOT IN ({b}))")],
        )
        .to_owned(),
    }
}

fn value_of(expression: &str, typing: Typing) -> Solutions {
    let pattern = Pattern::new(&algebra(&format!("BIND ({expression} AS ?value)")), &[], &dialect(typing));
    assert!(pattern.is_compiled());
    solve(&pattern, None)
}

#[test]
fn expressions_evaluate_as_in_oxigraph() {
    let (mut valued, mut cases) = (0, 0);
    for (seed, mut random) in seeds(20_000) {
        let expression = expression(&mut random, 1 + seed as u8 % 3);
        let expected = oxigraph(&format!("BIND ({expression} AS ?value)"), &[]);
        assert_eq!(value_of(&expression, Typing::Strict), expected, "seed {seed}: {expression}");
        (valued, cases) = (valued + expected[0].len(), cases + 1);
    }
    assert!(valued > cases / 3, "only {valued} expressions had a value");
}

#[test]
fn loose_operators_are_sparqls_on_the_numbers_that_strings_spell() {
    let spelled = |term: &str| {
        format!(
            "COALESCE(IF(DATATYPE({term}) = xsd:string, COALESCE(xsd:integer({term}), xsd:decimal({term})), {term}), {term})"
        )
    };
    let operands =
        [&NUMBERS[1..], &["'10'", "'9'", "'-2.5'", "'ten'", "'10'@en", "'10'^^x:type", "?unbound"]].concat();
    for (a, b) in operands.iter().flat_map(|a| operands.iter().map(move |b| (a, b))) {
        let (x, y) = (spelled(a), spelled(b));
        let mut pairs = vec![
            (format!("ABS({a}) - -({b})"), format!("ABS({x}) - -({y})")),
            (format!("{a} * {b}"), format!("{x} * {y}")),
        ];
        for operator in ["<", "<=", ">", ">=", "=", "!="] {
            let is_loose = if operator.starts_with(['=', '!']) {
                format!("(isNumeric({a}) || isNumeric({b}))")
            } else {
                "true".into()
            };
            let plain = format!(
                "IF({is_loose} && isNumeric({x}) && isNumeric({y}), {x} {operator} {y}, {a} {operator} {b})"
            );
            pairs.push((format!("{a} {operator} {b}"), plain));
        }
        for (loose, plain) in pairs {
            assert_eq!(
                value_of(&loose, Typing::Loose),
                oxigraph(&format!("BIND ({plain} AS ?value)"), &[]),
                "{loose}"
            );
        }
    }
}

#[test]
fn aggregates_that_lose_values_equal_oxigraphs_over_those_that_stay() {
    use bdpl_event::Time;
    use bdpl_sparql::Over;
    use spargebra::algebra::{Expression, Function};
    for (seed, mut random) in seeds(500) {
        let (function, is_distinct) =
            (pick(&mut random, &["AVG", "COUNT", "MAX", "MIN", "SUM"]), random.bool());
        let name = oxrdf::NamedNode::new(Over::Matches.name(function, is_distinct, None).unwrap()).unwrap();
        let call = Expression::FunctionCall(Function::Custom(name), vec![oxrdf::Literal::from(1).into()]);
        let mut accumulator = Over::Matches.call_in(&call).unwrap().aggregate.start();
        let term = |text: &str| quads(&format!("x:s x:p {text} ."))[0].triple.object.clone();
        let mut held: Vec<(u64, &str)> = Vec::new();
        for ticket in 0..12 {
            if random.u8(0..3) == 0 && !held.is_empty() {
                let (ticket, text) = held.remove(0);
                accumulator.remove((Time::EPOCH, ticket), Some(&term(text)));
            } else {
                let text = pick(
                    &mut random,
                    &["1", "-3", "10", "2.5", "1", "'4'^^xsd:double", "'INF'^^xsd:double", "x:a"],
                );
                held.push((ticket, text));
                accumulator.add((Time::EPOCH, ticket), Some(&term(text)));
            }
            let values: Vec<&str> = held.iter().map(|held| held.1).collect();
            let call = format!("{function}({} ?v)", if is_distinct { "DISTINCT" } else { "" });
            let expected = oxigraph(
                &format!("SELECT ({call} AS ?value) {{ VALUES ?v {{ {} }} }}", values.join(" ")),
                &[],
            );
            assert_eq!(
                [Vec::from_iter(accumulator.value().map(|value| format!("?value={value}")))],
                expected[..],
                "seed {seed}: {call} of {values:?}"
            );
        }
    }
}
