//! For ISTREAM and DSTREAM, the result of a window's last evaluation: a line for each group that passed HAVING.

use std::collections::BTreeMap;

use bdpl_event::{Term, Time};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::model::Values;
use crate::results::grouping::footprint;
use crate::results::stage::{SortKey, Stage};
use crate::state::GroupedSlab;

/// What the memory account is charged for a line, and for each of its sort keys, beside their values.
const LINE_BYTES: usize = 96;

#[derive(Debug, Default)]
pub(super) struct Shown {
    /// Each line with the key of its group.
    pub lines: GroupedSlab<(Values, Line)>,
    by_key: HashMap<Values, usize>,
    /// The board of each partition, for DISTINCT and LIMIT.
    boards: HashMap<Values, Board>,
    pub bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Line {
    pub(super) solution: Vec<Option<Term>>,
    pub(super) times: [Time; 2],
    /// With LIMIT the line's ORDER BY, and then the serial of its group.
    pub(super) rank: (Vec<SortKey>, u64),
}

/// A line that comes into the result, or goes out of it.
#[derive(Clone)]
pub(super) struct LineChange {
    pub line: Line,
    pub comes: bool,
}

/// An index of one partition's lines.
#[derive(Debug, Default)]
struct Board {
    /// With LIMIT or OFFSET, the lines in their order.
    ranked: BTreeMap<(Vec<SortKey>, u64), Line>,
    /// With just DISTINCT, how many lines have each row.
    copies: HashMap<Values, usize>,
}

impl Line {
    pub(super) fn serial(&self) -> u64 {
        self.rank.1
    }

    /// Gives the line's row, in which equal integers of different types are the same.
    fn row(&self, stage: &Stage) -> Values {
        Values(stage.row(&self.solution).into())
    }

    /// A line may be on a board too, so it counts twice.
    fn bytes(&self) -> usize {
        2 * (LINE_BYTES * (1 + self.rank.0.len()) + size_of_val(&self.solution[..]))
            + footprint(&self.solution)
    }
}

impl Shown {
    /// Gives the keys that pass the test, in the order of their lines.
    pub fn keys_where(&self, test: impl Fn(&Values) -> bool) -> Vec<Values> {
        let mut lines = Vec::from_iter(self.lines.iter().map(|(_, line)| line).filter(|(key, _)| test(key)));
        lines.sort_unstable_by_key(|(_, line)| line.serial());
        lines.into_iter().map(|(key, _)| key.clone()).collect()
    }

    pub fn line_of(&self, key: &Values) -> Option<&Line> {
        self.by_key.get(key).map(|slot| &self.lines[*slot].1)
    }

    /// Adds a line. The caller must [apply](Shown::apply) that change.
    pub fn insert(&mut self, key: Values, line: Line) {
        self.bytes += line.bytes();
        self.by_key.insert(key.clone(), self.lines.insert((key, line)));
    }

    /// Removes a line. The caller must [apply](Shown::apply) that change.
    pub fn remove(&mut self, key: &Values) -> Option<Line> {
        let (_, line) = self.lines.remove(self.by_key.remove(key)?);
        self.bytes -= line.bytes();
        Some(line)
    }

    /// Turns the changes to the lines of one partition into the changes to its result.
    pub fn apply(&mut self, stage: &Stage, partition: Values, changes: Vec<LineChange>) -> Vec<LineChange> {
        if !stage.is_sliced() && !stage.is_distinct {
            return net(stage, changes);
        }
        self.with_board(partition, |board| board.apply(stage, changes))
    }

    /// Puts a stored line back, which is no change to the result.
    pub fn put_in(&mut self, stage: &Stage, key: Values, line: Line, partition: &[usize]) {
        self.record(stage, LineChange { line: line.clone(), comes: true }, partition);
        self.insert(key, line);
    }

    /// Takes a line out with its key group, which is no change to the result.
    pub fn take_out(&mut self, stage: &Stage, slot: usize, partition: &[usize]) {
        let key = self.lines[slot].0.clone();
        if let Some(line) = self.remove(&key) {
            self.record(stage, LineChange { line, comes: false }, partition);
        }
    }

    fn record(&mut self, stage: &Stage, change: LineChange, partition: &[usize]) {
        self.with_board(Values::of(partition, &change.line.solution), |board| {
            if stage.is_sliced() {
                board.rank(change);
            } else if stage.is_distinct {
                board.count(stage, &change);
            }
        });
    }

    fn with_board<T>(&mut self, partition: Values, work: impl FnOnce(&mut Board) -> T) -> T {
        let mut board = self.boards.remove(&partition).unwrap_or_default();
        let outcome = work(&mut board);
        if !board.ranked.is_empty() || !board.copies.is_empty() {
            self.boards.insert(partition, board);
        }
        outcome
    }

    /// Gives back the room of the lines that have gone, once none is left.
    pub fn release(&mut self) {
        self.lines.release();
        self.by_key.shrink_to_fit();
        self.boards.shrink_to_fit();
    }
}

impl Board {
    fn apply(&mut self, stage: &Stage, changes: Vec<LineChange>) -> Vec<LineChange> {
        if !stage.is_sliced() {
            let mut changes = net(stage, changes);
            changes.retain(|change| self.count(stage, change));
            return changes;
        }
        let mut of_result = self.top(stage, false);
        for change in changes {
            self.rank(change);
        }
        of_result.extend(self.top(stage, true));
        net(stage, of_result)
    }

    fn rank(&mut self, LineChange { line, comes }: LineChange) {
        if comes {
            self.ranked.insert(line.rank.clone(), line);
        } else {
            self.ranked.remove(&line.rank);
        }
    }

    /// Gives the lines within OFFSET and LIMIT, all as coming or all as going.
    fn top(&self, stage: &Stage, comes: bool) -> Vec<LineChange> {
        let mut seen = HashSet::default();
        let lines = self.ranked.values().filter(|line| !stage.is_distinct || seen.insert(line.row(stage)));
        lines
            .skip(stage.offset)
            .take(stage.limit)
            .map(|line| LineChange { line: line.clone(), comes })
            .collect()
    }

    /// Counts a change, and says whether its row is the first copy to come or the last to go.
    fn count(&mut self, stage: &Stage, change: &LineChange) -> bool {
        let row = change.line.row(stage);
        let before = self.copies.remove(&row).unwrap_or_default();
        let after = if change.comes { before + 1 } else { before - 1 };
        if after > 0 {
            self.copies.insert(row, after);
        }
        before.min(after) == 0
    }
}

/// Drops each pair of a row that comes and the same row that goes.
fn net(stage: &Stage, mut changes: Vec<LineChange>) -> Vec<LineChange> {
    let sign = |change: &LineChange| if change.comes { 1 } else { -1 };
    let mut balances: HashMap<Values, isize> = HashMap::default();
    for change in &changes {
        *balances.entry(change.line.row(stage)).or_default() += sign(change);
    }
    changes.retain(|change| match balances.get_mut(&change.line.row(stage)) {
        Some(balance) if balance.signum() == sign(change) => {
            *balance -= sign(change);
            true
        }
        _ => false,
    });
    changes
}
