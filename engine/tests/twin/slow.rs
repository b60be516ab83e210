//! The language as it is defined, with no index, no expiry and no shortcut: it keeps everything and tries everything.

use std::collections::BTreeMap;

use crate::pattern::{Block, Less, Not, Pattern, Window};

#[derive(Clone, Debug)]
pub struct Event {
    pub number: i64,
    pub second: i64,
    pub stream: u8,
    pub classes: Vec<u8>,
    pub keys: Vec<i64>,
    pub value: i64,
}

pub type Solution = BTreeMap<String, i64>;

#[derive(Clone, Debug)]
struct Match {
    solutions: Vec<Solution>,
    /// The places of its first and last event in the order in which they were seen.
    order: (i64, i64),
    time: (i64, i64),
}

/// An operator and all that has ever reached it.
struct Node<'a> {
    pattern: &'a Pattern,
    windows: Vec<Window>,
    policy: &'a str,
    depth_in_nots: i64,
    operands: Vec<Node<'a>>,
    forbidden: Vec<(Node<'a>, &'a Not, Vec<Match>)>,
    waiting: [Vec<Match>; 2],
    pending: Vec<(Deadline, Match)>,
}

/// Its time, its depth in NOTs negated, and a serial number.
type Deadline = (i64, i64, u64);

#[derive(Clone, Copy)]
enum Stimulus<'a> {
    Event(&'a Event, usize),
    Deadline(Deadline),
}

#[derive(Default)]
struct World {
    clock: i64,
    last_event: i64,
    is_firing: bool,
    serial: u64,
}

pub struct Matcher<'a> {
    root: Node<'a>,
    blocks: Vec<&'a Block>,
    world: World,
}

impl<'a> Matcher<'a> {
    pub fn new(pattern: &'a Pattern, policy: &'a str) -> Self {
        let blocks = pattern
            .parts()
            .into_iter()
            .filter_map(|part| if let Pattern::Block(block) = part { Some(block) } else { None });
        Self {
            root: Node::new(pattern, Vec::new(), policy, 0),
            blocks: blocks.collect(),
            world: World { clock: i64::MIN, ..World::default() },
        }
    }

    /// The solutions that the event brings about, each with the clock as `now`.
    pub fn push(&mut self, event: &Event) -> Vec<Solution> {
        if !self.blocks.iter().any(|block| block.stream.is_none_or(|stream| stream == event.stream)) {
            return Vec::new();
        }
        let mut solutions = self.advance(event.second);
        let remembers =
            |part: &&Pattern| !matches!(part, Pattern::Block(_) | Pattern::Or(_) | Pattern::Window { .. });
        if !self.root.pattern.parts().iter().any(remembers) {
            self.world.clock = event.second;
        }
        (self.world.last_event, self.world.is_firing) = (self.world.last_event + 1, false);
        for block in 0..self.blocks.len() {
            solutions.extend(self.stimulate(Stimulus::Event(event, block)));
        }
        solutions
    }

    pub fn advance(&mut self, second: i64) -> Vec<Solution> {
        let mut solutions = Vec::new();
        while let Some(deadline) = self.root.next_deadline().filter(|deadline| deadline.0 < second) {
            (self.world.clock, self.world.is_firing) = (deadline.0, true);
            solutions.extend(self.stimulate(Stimulus::Deadline(deadline)));
        }
        self.world.clock = self.world.clock.max(second);
        solutions
    }

    fn stimulate(&mut self, stimulus: Stimulus<'_>) -> Vec<Solution> {
        let solutions =
            self.root.feed(stimulus, &mut self.world).into_iter().flat_map(|found| found.solutions);
        solutions
            .map(|solution| solution.into_iter().chain([("now".to_owned(), self.world.clock)]).collect())
            .collect()
    }
}

impl<'a> Node<'a> {
    fn new(pattern: &'a Pattern, mut windows: Vec<Window>, policy: &'a str, depth_in_nots: i64) -> Self {
        let (operands, nots): (Vec<&Pattern>, Vec<&Not>) = match pattern {
            Pattern::Block(_) => (vec![], vec![]),
            Pattern::Pair { sides, between, .. } => (sides.iter().collect(), between.iter().collect()),
            Pattern::Or(sides) => (sides.iter().collect(), vec![]),
            Pattern::Window { inner, window } => {
                windows.push(*window);
                (vec![inner], vec![])
            }
            Pattern::Absence { left: operand, not, .. } | Pattern::Unpreceded { right: operand, not, .. } => {
                (vec![operand], vec![not])
            }
        };
        Self {
            operands: operands
                .into_iter()
                .map(|operand| Self::new(operand, windows.clone(), policy, depth_in_nots))
                .collect(),
            forbidden: nots
                .into_iter()
                .map(|not| (Self::new(&not.pattern, Vec::new(), "all", depth_in_nots + 1), not, Vec::new()))
                .collect(),
            pattern,
            windows,
            policy,
            depth_in_nots,
            waiting: Default::default(),
            pending: Vec::new(),
        }
    }

    fn next_deadline(&self) -> Option<Deadline> {
        let below = self
            .operands
            .iter()
            .chain(self.forbidden.iter().map(|not| &not.0))
            .filter_map(Self::next_deadline);
        below.chain(self.pending.iter().map(|pending| pending.0)).min()
    }

    fn feed(&mut self, stimulus: Stimulus<'_>, world: &mut World) -> Vec<Match> {
        for (node, _, seen) in &mut self.forbidden {
            seen.extend(node.feed(stimulus, world));
        }
        let mut made = match (self.pattern, stimulus) {
            (Pattern::Block(block), Stimulus::Event(event, number)) if block.number == number => {
                match_block(block, event, world.last_event).into_iter().collect()
            }
            (Pattern::Absence { .. }, Stimulus::Deadline(deadline)) => {
                self.fire(deadline, world).into_iter().collect()
            }
            _ => Vec::new(),
        };
        for side in 0..self.operands.len() {
            for found in self.operands[side].feed(stimulus, world) {
                made.extend(self.receive(side, found, world));
            }
        }
        made.retain(|found| self.is_inside(found, world));
        made
    }

    fn receive(&mut self, side: usize, found: Match, world: &mut World) -> Vec<Match> {
        match *self.pattern {
            Pattern::Pair { operator, filter, .. } => self.pair_up(operator, filter, side, found, world),
            Pattern::Absence { seconds, .. } => {
                let deadline = seconds.map_or_else(
                    || end(*self.windows.last().unwrap(), found.time.0),
                    |seconds| found.time.1 + seconds,
                );
                world.serial += 1;
                if deadline >= world.clock {
                    self.pending.push(((deadline, -self.depth_in_nots, world.serial), found));
                }
                Vec::new()
            }
            Pattern::Unpreceded { seconds, .. } => self
                .spared(found.clone(), |other| {
                    other.order.1 < found.order.0 && other.time.1 >= found.time.0 - seconds
                })
                .into_iter()
                .collect(),
            _ => vec![found],
        }
    }

    fn fire(&mut self, deadline: Deadline, world: &World) -> Option<Match> {
        let (_, left) = self.pending.remove(self.pending.iter().position(|pending| pending.0 == deadline)?);
        let fired = Match {
            order: (left.order.0, world.last_event),
            time: (left.time.0, deadline.0),
            solutions: left.solutions,
        };
        self.spared(fired, |other| other.order.0 > left.order.1 && other.time.1 <= deadline.0)
    }

    fn pair_up(
        &mut self,
        operator: &str,
        filter: Option<Less>,
        side: usize,
        found: Match,
        world: &World,
    ) -> Vec<Match> {
        let fit = |other: &Match| {
            let (left, right) = if side == 0 { (&found, other) } else { (other, &found) };
            let is_placed = match operator {
                "SEQ" => left.order.1 < right.order.0,
                "EQUALS" => left.time == right.time,
                _ => true,
            };
            let joined =
                left.solutions.iter().flat_map(|a| right.solutions.iter().filter_map(|b| join(a, b)));
            let span = |a: (i64, i64), b: (i64, i64)| (a.0.min(b.0), a.1.max(b.1));
            let solutions = joined.filter(|solution| is_placed && passes(filter, solution)).collect();
            let pair =
                Match { solutions, order: span(left.order, right.order), time: span(left.time, right.time) };
            self.spared(pair, |other| left.order.1 < other.order.0 && other.order.1 < right.order.0)
                .filter(|pair| self.is_inside(pair, world))
        };
        let mut fitting: Vec<(usize, Match)> = self.waiting[1 - side]
            .iter()
            .enumerate()
            .filter(|(_, other)| self.operands[1 - side].still_waits(other, world))
            .filter_map(|(at, other)| Some((at, fit(other)?)))
            .collect();
        match self.policy {
            "chronological" => fitting.truncate(1),
            "recent" => fitting = fitting.pop().into_iter().collect(),
            _ => {}
        }
        if self.policy != "all" {
            fitting.iter().rev().for_each(|(at, _)| drop(self.waiting[1 - side].remove(*at)));
        }
        if (fitting.is_empty() || self.policy == "all") && !(operator == "SEQ" && side == 1) {
            self.waiting[side].push(found);
        }
        fitting.into_iter().map(|(_, pair)| pair).collect()
    }

    /// The windows around one plain block limit how long its match waits.
    fn still_waits(&self, found: &Match, world: &World) -> bool {
        let Pattern::Window { window, .. } = self.pattern else { return true };
        let inner = &self.operands[0];
        let is_lone = std::iter::successors(Some(inner), |node| match node.pattern {
            Pattern::Window { .. } => node.operands.first(),
            _ => None,
        });
        let is_lone = is_lone.last().is_some_and(|node| matches!(node.pattern, Pattern::Block(_)));
        let is_inside = world.clock < end(*window, found.time.0) + i64::from(!window.is_tumbling);
        !is_lone || (is_inside && inner.still_waits(found, world))
    }

    /// The match with the solutions that no forbidden match in the right place joins, if any are left.
    fn spared(&self, mut found: Match, is_placed: impl Fn(&Match) -> bool) -> Option<Match> {
        for (_, not, seen) in &self.forbidden {
            let theirs: Vec<&Solution> =
                seen.iter().filter(|other| is_placed(other)).flat_map(|other| &other.solutions).collect();
            found.solutions.retain(|ours| {
                !theirs
                    .iter()
                    .any(|theirs| join(ours, theirs).is_some_and(|both| passes(not.condition, &both)))
            });
        }
        (!found.solutions.is_empty()).then_some(found)
    }

    fn is_inside(&self, found: &Match, world: &World) -> bool {
        self.windows.iter().all(|window| {
            let is_closed = !window.is_tumbling || world.is_firing;
            world.clock < end(*window, found.time.0) + i64::from(is_closed)
        })
    }
}

fn end(window: Window, first: i64) -> i64 {
    window.seconds + if window.is_tumbling { first - first.rem_euclid(window.seconds) } else { first }
}

fn match_block(block: &Block, event: &Event, place: i64) -> Option<Match> {
    let own = Solution::from([
        (format!("e{}", block.number), event.number),
        (format!("v{}", block.number), event.value),
    ]);
    let solutions: Vec<Solution> = match block.key {
        Some((name, is_optional)) if !(is_optional && event.keys.is_empty()) => event
            .keys
            .iter()
            .map(|key| own.clone().into_iter().chain([(name.to_owned(), *key)]).collect())
            .collect(),
        _ => vec![own],
    };
    let matches = event.classes.contains(&block.class)
        && block.stream.is_none_or(|stream| stream == event.stream)
        && block.least_value.is_none_or(|least| event.value >= least)
        && !solutions.is_empty();
    matches.then_some(Match { solutions, order: (place, place), time: (event.second, event.second) })
}

fn join(a: &Solution, b: &Solution) -> Option<Solution> {
    let agree = a.iter().all(|(name, value)| b.get(name).is_none_or(|other| other == value));
    agree.then(|| a.clone().into_iter().chain(b.clone()).collect())
}

fn passes(filter: Option<Less>, solution: &Solution) -> bool {
    filter.is_none_or(|Less { smaller, greater, is_inside }| {
        match [smaller, greater].map(|block| solution.get(&format!("v{block}"))) {
            [Some(smaller), Some(greater)] => smaller < greater,
            // A filter from inside a branch of OR spares the other branches.
            [_, None] => is_inside,
            _ => false,
        }
    })
}
