//! What a query's author is told. In each text, `§` marks where the caret must stand.

use bdpl_compiler::{Diagnostic, Plan, QueryLimits, compile};
use rand::RngExt;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

const PRELUDE: &str = "PREFIX : <http://events.event-processing.org/types/> PREFIX x: <x:>\n";

/// `A`, `B` and `C` stand for blocks.
fn expand(text: &str) -> String {
    let word = |word: &str| match word.trim_start_matches('§') {
        name @ ("A" | "B" | "C") => {
            word.replace(name, &format!("EVENT ?{name} {{ ?x{name} :stream x:s ; x:v ?v{name} }}"))
        }
        _ => word.to_owned(),
    };
    text.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

fn compiled(text: &str) -> Result<Plan, Diagnostic> {
    compile("q", "q.bdpl", &format!("{PRELUDE}{}", expand(text).replace('§', "")), QueryLimits::default())
}

fn assert_all(cases: &[(&str, &str)], diagnose: impl Fn(&str) -> Option<Diagnostic>) {
    let failures = cases.iter().filter_map(|(text, words)| {
        let column = expand(text).find('§').unwrap() as u64 + 1;
        match diagnose(text) {
            Some(found)
                if (found.place.line, found.place.column) == (2, column) && found.message.contains(words) =>
            {
                None
            }
            found => Some(format!(
                "{text}\n  wanted 2:{column} {words}\n  found {}",
                found.map_or("nothing".to_owned(), |found| found.to_string())
            )),
        }
    });
    let failures: Vec<String> = failures.collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn errors_point_at_the_fault_and_say_what_was_expected() {
    let cases = [
        ("§SELEKT * { A }", "expected PREFIX, SELECT or CONSTRUCT"),
        ("SELECT §{ A }", "expected a variable"),
        ("SELECT ?a §, ?b { A }", "found `,`"),
        ("SELECT * { A §B }", "expected SEQ, AND, OR or EQUALS between two steps"),
        ("SELECT * { A SEQ §}", "expected EVENT, WINDOW, NOT, ANY"),
        ("SELECT * { A §. SEQ B }", "this `.` ends the event pattern"),
        ("SELECT * { EVENT §{ ?x a x:A } }", "a variable or an IRI after EVENT"),
        ("SELECT * { EVENT ?a { ?x a §} }", "expected a variable, an IRI"),
        ("SELECT * { EVENT ?a { ?x a x:A §?y a x:B } }", "`.`"),
        ("SELECT * { EVENT ?a { ?x a x:A FILTER (?v > §) } }", "expected a variable"),
        ("SELECT * { EVENT ?a { ?x x:v §'open } }", "closing quote"),
        ("SELECT * { EVENT ?a { ?x x:v §'\\d' } }", "unknown escape"),
        ("SELECT * { EVENT ?a { ?x x:v §<relative> } }", "absolute IRI"),
        ("SELECT * { EVENT ?a { ?x :stream x:s§#stream } }", "write `\\#`"),
        ("SELECT * { EVENT ?a { ?x x:v ?v FILTER (§fn:nope(?v)) } }", "no such function"),
        ("SELECT * { EVENT ?a { ?x x:v ?v FILTER (§fn:contains(?v)) } }", "expected 2 arguments"),
        ("SELECT * { EVENT ?a { ?x x:v ?v FILTER (§SUM(?v) > 1) } }", "an aggregate cannot stand here"),
        ("SELECT * { EVENT ?a { §GRAPH ?g { ?x x:v ?v } } }", "a block reads one event"),
        ("SELECT * { WINDOW { A } §}", "the window's size and kind"),
        ("SELECT * { WINDOW { A } (§'5s', sliding) }", "expected a duration such as"),
        ("SELECT * { WINDOW { A } (§'P1M', sliding) }", "months and years have no fixed length"),
        ("SELECT * { WINDOW { A } ('PT5S', §hopping) }", "sliding, tumbling or session"),
        ("SELECT * { WINDOW { A } (§'PT0S', tumbling) }", "longer than zero"),
        ("SELECT * { A AND §NOT B }", "NOT cannot be a side of AND: expected `A SEQ NOT B SEQ C`"),
        ("SELECT * { §NOT B }", "NOT cannot stand alone"),
        ("SELECT * { A EQUALS §NOT B }", "NOT cannot follow EQUALS"),
        ("SELECT * { §NOT B SEQ C }", "a leading NOT needs FOR"),
        ("SELECT * { §NOT B FOR (?vC) SEQ C }", "only a constant"),
        ("SELECT * { A §OPTIONALSEQ B }", "the `?` quantifier"),
        ("SELECT * { A } POLICY §newest", "chronological, recent, next or all"),
        ("SELECT * { A } POLICY all §POLICY next", "given twice"),
        ("SELECT (1 AS §?vA) { A }", "is bound already"),
        ("CONSTRUCT { :e x:v §} WHERE { A }", "expected a variable"),
    ];
    assert_all(&cases, |text| compiled(text).err());
}

#[test]
fn so_do_those_of_repetition_aggregates_and_options() {
    let cases = [
        ("SELECT * { A SEQ §LATEST B }", "the left side of SEQ or a side of AND"),
        ("SELECT * { A SEQ B + §? }", "reluctant only inside CONSECUTIVE"),
        ("SELECT (§?vB + 1 AS ?n) { A SEQ B + }", "FIRST"),
        ("SELECT * { A FILTER (§PREV(?vA) > 1) }", "inside an EVENT block"),
        ("SELECT * { A . §STATIC { ?s ?p ?o } }", "STATIC inside an EVENT block"),
        ("SELECT §?vA (COUNT(*) AS ?n) { A }", "no one value in a group"),
        ("SELECT (SUM(§MAX(?vA)) AS ?n) { A }", "an inner SELECT"),
        ("SELECT §ISTREAM ?vA { A }", "GROUP BY or an aggregate"),
        ("SELECT (§WINDOW_START() AS ?t) { A }", "needs a window of time"),
        ("SELECT * { WINDOW { A } ('P1D', tumbling IN §'Mars/Olympus') }", "Mars/Olympus"),
        ("SELECT * { A } LATENESS 'PT1S' §LATENESS 'PT2S'", "given twice"),
        (
            "SELECT ?t { WINDOW { A } ('PT9S', sliding STEP 'PT3S') } GROUP BY (§WINDOW_START() AS ?t)",
            "a match lies in several",
        ),
        ("SELECT * { WINDOW { A } (§'P1M1D', tumbling IN 'UTC') }", "not both"),
        ("SELECT * { A } REASONING §owl", "rdfs"),
    ];
    assert_all(&cases, |text| compiled(text).err());
}

#[test]
fn warnings_name_what_is_likely_a_mistake() {
    let cases = [
        ("CONSTRUCT { :e x:v §?typo } WHERE { A }", "nothing binds ?typo"),
        ("SELECT §?typo { A }", "its column stays empty"),
        ("SELECT * { A FILTER (§?typo > 1) }", "nothing binds ?typo"),
        ("SELECT * { A §SEQ B }", "can wait here for ever"),
        ("SELECT * { §EVENT ?a { ?x a x:A } }", "names no :stream"),
        ("SELECT * { WINDOW { A SEQ §NOT B FOR 'PT9S' } ('PT5S', sliding) }", "outlasts its window"),
        (
            "SELECT * { NOT EVENT ?n { ?n :stream x:s ; x:v §?vC } FOR 'PT1S' SEQ A SEQ C }",
            "any value of it cancels",
        ),
        (
            "SELECT * { WINDOW { A SEQ NOT B SEQ C FILTER (§?vB > 1) } ('PT5S', sliding) }",
            "right after that operand",
        ),
        ("SELECT * { A DISABLED BY §EVENT ?o { ?o :stream x:s ; x:v ?vA } }", "PARTITION BY ?vA"),
        ("SELECT * { A FILTER (§REGEX(?vA, '(')) }", "never matches"),
    ];
    assert_all(&cases, |text| compiled(text).unwrap().warnings.into_iter().next());
    assert_eq!(compiled("SELECT * { WINDOW { A SEQ B } ('PT5S', sliding) }").unwrap().warnings, []);
}

#[test]
fn each_limit_lets_through_what_is_just_inside_it() {
    let nested = |open: &str, close: &str, depth: usize| {
        format!("SELECT * {{ A FILTER ({}?vA{}) }}", open.repeat(depth), close.repeat(depth))
    };
    let chain = |link: &str, separator: &str, count: usize| {
        format!("SELECT * {{ A . {} }}", vec![link; count].join(separator))
    };
    type Text<'a> = &'a dyn Fn(usize) -> String;
    let texts: [(Text<'_>, usize, &str); 8] = [
        (&|depth| nested("(", ")", depth), 30, "nested more than 32 deep"),
        (&|depth| nested("!(", ")", depth), 10, "nested too deep"),
        (&|depth| nested("SUBSTR(", ", 1)", depth), 10, "nested too deep"),
        (&|depth| nested("REPLACE(", ", 'a', 'b')", depth), 10, "nested too deep"),
        (&|count| nested("", " || true", count), 999, "more than 1000 operators"),
        (&|count| chain("{ }", " UNION ", count), 1000, "more than 1000 operators"),
        (&|count| chain("?s ?p ?o", " . ", count), 256, "more than 256 triple patterns"),
        (
            &|count| format!("SELECT * {{ EVENT ?a {{ }} }}{}", " ".repeat(count - 25 - PRELUDE.len())),
            65_536,
            "longer than the limit",
        ),
    ];
    for (text, most, message) in texts {
        assert_eq!(compiled(&text(most)).err(), None, "{message}");
        let error = compiled(&text(most + 1)).map(drop).expect_err(message);
        assert!(error.message.contains(message), "{error}");
    }
}

#[test]
fn no_damage_to_a_query_makes_the_compiler_panic() {
    [
        "CONSTRUCT { :e x:v ?n } WHEN ( ?n > 1 ) CONSTRUCT { :e x:w ?vA } WHERE { SELECT ISTREAM ?vA ( PERCENTILE ( \
         SUM ( EACH ?vB ) , 0.5 ) AS ?n ) ( WINDOW_END ( ) AS ?t ) WHERE { WINDOW { LATEST A SEQ B {1,3} \
         FILTER ( LAST ( ?vB ) > 1 ) SEQ ANY 1 OF { C , EVERY 'PT1S' } } ( 'P1D' , tumbling IN 'Asia/Tokyo' ) } \
         GROUP BY ?vA HAVING ( STDDEV ( ?vA ) > 1 ) } POLICY next AFTER MATCH RESET LATENESS 'PT1S' REASONING rdfs",
        "SELECT ( MATCHED ( ?a ) AS ?m ) ( GROUP_CONCAT ( EACH ?v ; SEPARATOR = '' ) AS ?all ) { CONSECUTIVE { \
         EVENT ?a { ?x x:k ?k STATIC { ?k x:most ?most } } TOGGLED BY EVENT ?t { ?u x:k ?k } ? { \
         EVENT ?b { ?y x:k ?k ; x:v ?v FILTER ( ?v > PREV ( ?v ) && FIRST ( ?v ) < ?most ) } + ? OR \
         EVENT ?c { ?z x:k ?k } } {2} } SEQ EVENT ?d { ?w x:k ?k } * FOR 'PT1S' } PARTITION BY ?k THROTTLE 'PT1S'",
        "CONSTRUCT { :e x:v ?vA ; x:w [ x:é 'ü'@de ] } FROM x:g WHERE { WINDOW { NOT C FOR 'PT1S' SEQ A \
         FILTER ( ?vA < 1.5e3 && XPATH ( ?vA , '/x:a' ) ) SEQ NOT ( B , C , ( 'PT1S' ^^ xsd:duration ) ) OR \
         { A EQUALS B } } ( 'PT5S' , sliding ) . HISTORIC x:s { GRAPH ?g { ?s x:p+ ?o } } \
         { SELECT ( SUM ( ?o ) AS ?n ) { ?s ?p ?o } } } HAVING ( AVG ( ?n ) > 1 ) ORDER BY ?n LIMIT 1 \
         VALUES ?n { 1 } POLICY all",
    ].into_iter().for_each(damage);
}

fn damage(whole: &str) {
    let whole = expand(whole);
    compiled(&whole).unwrap();
    let words: Vec<&str> = whole.split(' ').filter(|word| !word.is_empty()).collect();
    let cases = std::env::var("PROPERTY_CASES").map_or(3000, |cases| cases.parse().unwrap());
    let mut refused = 0;
    for seed in 0..cases {
        let (mut random, mut damaged) = (Xoshiro256PlusPlus::seed_from_u64(seed), words.clone());
        for _ in 0..random.random_range(1..3) {
            let (at, other) =
                (random.random_range(0..damaged.len()), words[random.random_range(0..words.len())]);
            match random.random_range(0..4) {
                0 => drop(damaged.remove(at)),
                1 => damaged.insert(at, other),
                2 => damaged[at] = &other[..other.floor_char_boundary(random.random_range(0..=other.len()))],
                _ => damaged[at] = other,
            }
        }
        let text = damaged.join(if random.random_range(0..8) == 0 { "" } else { " " });
        let shown = std::panic::catch_unwind(|| {
            compiled(&text).map(|plan| plan.to_string()).map_err(|error| error.to_string())
        });
        refused += u64::from(shown.unwrap_or_else(|_| panic!("seed {seed}: {text}")).is_err());
    }
    assert!(refused > cases / 2 && refused < cases);
}

#[test]
fn all_of_sparqls_syntax_is_taken_as_the_library_takes_it() {
    let calls = "STR(?a) LANG(?a) LANGMATCHES(?a,?b) DATATYPE(?a) BOUND(?a) IRI(?a) URI(?a) BNODE() BNODE(?a) RAND() ABS(?a) \
        CEIL(?a) FLOOR(?a) ROUND(?a) CONCAT() CONCAT(?a,?b) concat(?a) SUBSTR(?a,1) SUBSTR(?a,1,2) STRLEN(?a) REPLACE(?a,?b,?c) \
        REPLACE(?a,?b,?c,'i') UCASE(?a) LCASE(?a) ENCODE_FOR_URI(?a) CONTAINS(?a,?b) STRSTARTS(?a,?b) STRENDS(?a,?b) \
        STRBEFORE(?a,?b) STRAFTER(?a,?b) YEAR(?a) MONTH(?a) DAY(?a) HOURS(?a) MINUTES(?a) SECONDS(?a) TIMEZONE(?a) TZ(?a) NOW() \
        UUID() STRUUID() MD5(?a) SHA1(?a) SHA256(?a) SHA384(?a) SHA512(?a) COALESCE() COALESCE(?a,1) IF(?a,1,2) STRLANG(?a,'en') \
        STRDT(?a,<x:t>) sameTerm(?a,?b) isIRI(?a) isURI(?a) isBLANK(?a) isLITERAL(?a) isNUMERIC(?a) REGEX(?a,'b') REGEX(?a,'b','i') \
        ADJUST(?a,?b) EXISTS{?a?b?c} (?a)IN() (?a)IN(1,2) -(?a) +(?a) !(?a) (?a)-1 (?a)+1*(2) (?a)<(?b) (?a)>=(?b)&&(1)||(2) \
        'a'@en 'a'^^<x:t> <http://www.w3.org/2001/XMLSchema#integer>(?a)";
    let patterns = "?s(<x:a>|<x:b>)+?o ?s(<x:a>/<x:b>)*?o ?s(<x:a>)??o ?s^(<x:a>)?o ?s!(<x:a>|^<x:b>)?o ?s!<x:a>?o \
        ?s(<x:a>)/(<x:b>)|(<x:c>)?o ?s?p() ?s?p?a,?b;?q?c;. VALUES(){()} VALUES?a{1} VALUES(?a?b){(1UNDEF)} {?s?p?o}UNION{?s?p?o} \
        ?s?p?o.OPTIONAL{?s?q?r}MINUS{?s?p?x} GRAPH?g{?s?p?o} {SELECT?s{?s?p?o}ORDER\tBY\tDESC(?s)ASC(?o)LIMIT\t1}";
    let texts = calls
        .split(' ')
        .map(|call| format!("FILTER({call})"))
        .chain(patterns.split(' ').map(|text| text.replace("1U", "1 U")));
    for text in texts.map(|text| format!("SELECT * {{{text}}}")) {
        let theirs = spargebra::SparqlParser::new()
            .parse_query(&text)
            .unwrap_or_else(|error| panic!("{text}: {error}"));
        let ours = bdpl_compiler::parse_query("q", &text, QueryLimits::default())
            .unwrap_or_else(|error| panic!("{error}"));
        // It names the nodes inside a path at random.
        assert!(ours.0 == theirs || theirs.to_string().contains("_:"), "{text}");
    }
}
