//! Random queries of every sort, with every kind of state.

use crate::laws;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

pub const WINDOWS: [&str; 6] = [
    "'PT4S', sliding",
    "'PT5S', tumbling",
    "'PT6S', sliding STEP 'PT2S'",
    "'PT2S', session",
    "3, sliding",
    "2, tumbling",
];

fn pick<'a>(random: &mut Xoshiro256PlusPlus, choices: &[&'a str]) -> &'a str {
    choices[random.random_range(0..choices.len())]
}

/// Makes a query that aggregates by `?k`, and maybe by more.
pub fn aggregate(random: &mut Xoshiro256PlusPlus) -> String {
    let block = "EVENT ?a { ?x x:key ?k ; x:v ?v }";
    let pattern = match WINDOWS.get(random.random_range(0..=WINDOWS.len())) {
        Some(window) => format!("WINDOW {{ {block} }} ({window})"),
        None => block.to_owned(),
    };
    let (group, partition) =
        [("?k", ""), ("?k", ""), ("?k", "PARTITION BY ?k"), ("?k ?v", "PARTITION BY ?k")]
            [random.random_range(0..4)];
    let stream = pick(random, &["", "ISTREAM", "DSTREAM"]);
    let columns = pick(
        random,
        &[
            "?k (SUM(?v) AS ?sum) (MAX(?v) AS ?most)",
            "?k (COUNT(*) AS ?sum) (MEDIAN(2 * ?v) AS ?middle)",
            "?k (MIN(?v) AS ?sum) (NOW() AS ?now)",
            "DISTINCT (COUNT(*) AS ?sum)",
        ],
    );
    let modifier = pick(random, &["", "", "HAVING (SUM(?v) > 2)", "ORDER BY DESC(?sum) LIMIT 2"]);
    let throttle = pick(random, &["", "", "THROTTLE 'PT2S'"]);
    format!("SELECT {stream} {columns} {{ {pattern} }} GROUP BY {group} {modifier} {partition} {throttle}")
}

/// Makes a query in which every block binds `?k`.
pub fn keyed(random: &mut Xoshiro256PlusPlus) -> String {
    if random.random_range(0..3) == 0 {
        return aggregate(random);
    }
    let is_partitioned = random.random_bool(0.5);
    laws::query(random, is_partitioned).text
}

pub fn any(random: &mut Xoshiro256PlusPlus) -> String {
    let text = if random.random_range(0..4) == 0 { crate::query(random).2 } else { keyed(random) };
    format!("{text} {}", pick(random, &["", "", "", "LATENESS 'PT2S'"]))
}
