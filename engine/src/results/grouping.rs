//! GROUP BY and the aggregates: what a solution adds to its group, and what a group's own solution is.

use std::collections::VecDeque;

use bdpl_compiler::{Change, Form, Frame, Output, Window};
use bdpl_event::vocab::RDF_TYPE;
use bdpl_event::{Digest, Term, Time};
use bdpl_sparql::algebra::{Part, mentioned, parts};
use bdpl_sparql::{Accumulator, Aggregate, Context, Dialect, Expr, Place, Typing, check_call};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use spargebra::algebra::{Expression, OrderExpression};

use super::layout::{Batch, RowLayout, Slots};
use crate::model::{Solution, Solutions, Suspension, Values};
use crate::state::{GroupedSlab, KeyGroupId};

/// What the memory account is charged for a group, and for a solution that will leave it, beside their values.
const GROUP_BYTES: usize = 400;
const CONTRIBUTION_BYTES: usize = 128;

#[derive(Debug)]
pub(super) struct Grouping {
    /// Each key's slot and expression. The variables of PARTITION BY come first.
    keys: Vec<(usize, Expr)>,
    /// How many of the first keys name a group's key group.
    key_group_width: usize,
    /// For THROTTLE, slots that have the keys too and outlast the stage.
    pub copies: Vec<usize>,
    /// Each argument is here once, however many aggregates have it.
    arguments: Vec<Argument>,
    /// Each aggregate with its slot, and the index of its argument.
    aggregates: Vec<(usize, Aggregate, usize)>,
    pub keeps_solutions: bool,
    pub frame: Option<Frame>,
    pub change: Change,
    /// Whether a group's row can change while the group does not.
    pub is_volatile: bool,
    /// Whether an interval waits for the deadlines at its very end.
    pub closes_late: bool,
    /// Whether each row becomes a result by itself, so that one evaluation may be given out in pieces.
    pub has_separate_rows: bool,
}

#[derive(Debug)]
enum Argument {
    Expression(Expr),
    /// For `COUNT(*)`, the slots that tell solutions apart. Without DISTINCT there are none.
    Solution(Vec<usize>),
}

/// The value of each argument, for one solution.
pub(crate) type Arguments = SmallVec<[Option<Term>; 2]>;

/// The groups of GROUP BY. A group's *number* names it until it is closed.
#[derive(Debug, Default)]
pub(super) struct Groups {
    pub all: GroupedSlab<Group>,
    by_key: HashMap<Values, usize>,
    pub last_serial: u64,
    pub bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Group {
    pub key: Values,
    /// Serials ascend as groups are opened, and order their rows.
    pub serial: u64,
    pub accumulators: Vec<Accumulator>,
    /// The number of the group's solutions.
    pub size: usize,
    /// The least and the greatest time that the group has had.
    pub times: [Time; 2],
    /// Whether the group's key leads to another group, or to none.
    pub is_apart: bool,
    /// What the group is charged, without its contributions.
    pub bytes: usize,
    /// In a count window, the number of the group's matches.
    pub matches: usize,
    /// The solutions that will leave the group again, in that order.
    pub contributions: VecDeque<Contribution>,
}

/// What one solution has added to its group, kept so that it can be taken out again.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Contribution {
    pub time: Time,
    /// Numbers ascend as solutions come.
    pub number: u64,
    /// In a count window, the number of the first solution of the same match.
    pub of_match: u64,
    pub arguments: Arguments,
}

impl Contribution {
    pub fn bytes(&self) -> usize {
        CONTRIBUTION_BYTES + footprint(&self.arguments)
    }
}

impl Grouping {
    pub fn new(
        number: usize,
        stage: &bdpl_compiler::Stage,
        grouping: &bdpl_compiler::Grouping,
        slots: &mut Slots<'_>,
    ) -> Self {
        let mut known = Vec::new();
        let mut arguments = Vec::new();
        let mut aggregates = Vec::new();
        for (variable, call) in &grouping.aggregates {
            let counts_distinct_rows = call.argument.is_none() && call.aggregate.is_distinct;
            let identity = (&call.argument, counts_distinct_rows);
            let at = known.iter().position(|other| *other == identity).unwrap_or(known.len());
            if at == known.len() {
                known.push(identity);
                arguments.push(match &call.argument {
                    Some(argument) => Argument::Expression(slots.expression(argument)),
                    None if counts_distinct_rows => {
                        Argument::Solution(grouping.visible.iter().map(|name| slots.slot(name)).collect())
                    }
                    None => Argument::Solution(Vec::new()),
                });
            }
            aggregates.push((slots.slot(variable), call.aggregate.clone(), at));
        }
        let shape = slots.shape;
        let order = stage.order.iter().map(|(OrderExpression::Asc(key) | OrderExpression::Desc(key))| key);
        let mut of_rows =
            stage.computed.iter().map(|(_, expression)| expression).chain(&stage.having).chain(order);
        let copied = if shape.options.throttle.is_some() { grouping.keys.len() } else { 0 };
        let compares_rows = stage.is_distinct || stage.offset > 0 || stage.limit.is_some();
        let mut built = Self {
            keys: grouping
                .keys
                .iter()
                .map(|(variable, key)| (slots.slot(variable), slots.expression(key)))
                .collect(),
            key_group_width: grouping.keys.len(),
            copies: (0..copied).map(|key| slots.hidden(&format!("copy {number} {key}"))).collect(),
            arguments,
            aggregates,
            keeps_solutions: grouping.keeps_solutions,
            frame: grouping.frame,
            change: grouping.change,
            closes_late: shape.has_deadline_at_window_end(),
            has_separate_rows: number + 1 == shape.output.stages.len()
                && stage.order.is_empty()
                && !compares_rows
                && !matches!(shape.output.form, Form::Construct { is_for_each_row: false, .. }),
            is_volatile: of_rows.any(|expression| is_volatile(expression, &shape.dialect)),
        };
        // Groups that one evaluation compares must be in one key group.
        if built.gives_changes() && built.is_volatile {
            built.key_group_width = 0;
        } else if !shape.options.partition.is_empty() || (built.gives_changes() && compares_rows) {
            built.key_group_width = shape.options.partition.len();
        }
        built
    }

    /// Whether the stage gives the rows by which each evaluation of its window differs from the one before.
    #[inline]
    pub fn gives_changes(&self) -> bool {
        self.change != Change::All
            && !self.keeps_solutions
            && !matches!(self.frame, None | Some(Frame::Session(_)))
    }

    /// Whether the window keeps each solution's arguments, to take them out again.
    pub fn holds_arguments(&self) -> bool {
        matches!(self.frame, Some(Frame::Time(Window::Sliding(_)) | Frame::Hopping { .. } | Frame::Last(_)))
    }

    pub fn is_in_common_group(&self) -> bool {
        self.frame.is_some() && self.key_group_width == 0
    }

    pub fn key_group_of(&self, key: &Values) -> KeyGroupId {
        KeyGroupId::of(key.0.iter().take(self.key_group_width).flatten())
    }

    /// Aggregates the solutions of one batch, for a stage with no window.
    pub fn aggregate(
        &self,
        mut batch: Batch,
        layout: &RowLayout,
        sparql: &mut Context,
    ) -> Result<Batch, Suspension> {
        let mut groups = Groups::default();
        for solution in batch.solutions.iter() {
            let (key, arguments) = self.read(solution, sparql);
            let group = groups.open(self, key);
            groups.add(self, group, layout.times_of(&batch, solution), &arguments);
            sparql.renew()?;
        }
        let groups = groups.all.iter().map(|(_, group)| group);
        if !self.keeps_solutions {
            return Ok(layout
                .batch_of(groups.map(|group| (self.solution_of(group, group.times, layout), group.times))));
        }
        for only in groups {
            self.fill_in(only, &mut batch.solutions);
        }
        Ok(batch)
    }

    /// Gives the key of a solution's group, and what the solution adds to that group.
    pub fn read(&self, solution: &Solution, sparql: &mut Context) -> (Values, Arguments) {
        let key = Values(self.keys.iter().map(|(_, key)| key.evaluate(solution, None, sparql)).collect());
        (key, self.arguments.iter().map(|argument| argument.of(solution, sparql)).collect())
    }

    pub fn solution_of(&self, group: &Group, bounds: [Time; 2], layout: &RowLayout) -> Vec<Option<Term>> {
        let mut solution = vec![None; layout.width];
        for ((slot, _), value) in self.keys.iter().zip(&group.key.0) {
            solution[*slot] = value.clone();
        }
        for (slot, value) in self.copies.iter().zip(&group.key.0) {
            solution[*slot] = value.clone();
        }
        for ((slot, ..), accumulator) in self.aggregates.iter().zip(&group.accumulators) {
            solution[*slot] = accumulator.value();
        }
        layout.set_bounds(&mut solution, bounds);
        solution
    }

    /// Gives each solution the group's aggregates.
    pub fn fill_in(&self, group: &Group, solutions: &mut Solutions) {
        for ((slot, ..), accumulator) in self.aggregates.iter().zip(&group.accumulators) {
            let value = accumulator.value();
            for solution in solutions.iter_mut() {
                solution[*slot] = value.clone();
            }
        }
    }

    /// Gives the place by which accumulators know a contribution. In a count window, time has no bearing on that.
    #[inline]
    fn place_of(&self, contribution: &Contribution) -> Place {
        let is_counted = matches!(self.frame, Some(Frame::Last(_)));
        (if is_counted { Time::EPOCH } else { contribution.time }, contribution.number)
    }
}

/// Whether an expression has NOW(), chance or a window's bounds in it.
fn is_volatile(expression: &Expression, dialect: &Dialect) -> bool {
    let changes = |part| match part {
        Part::Expression(Expression::FunctionCall(function, arguments)) => {
            check_call(function, arguments, dialect) == Ok(true)
        }
        _ => false,
    };
    parts(expression).any(changes)
        || mentioned(expression).iter().any(|variable| Output::BOUNDS.contains(&variable.as_str()))
}

impl Argument {
    fn ordering(&self) -> Typing {
        match self {
            Self::Expression(expression) => expression.ordering(),
            Self::Solution(_) => Typing::Strict,
        }
    }

    fn of(&self, solution: &Solution, sparql: &mut Context) -> Option<Term> {
        match self {
            Self::Expression(expression) => expression.evaluate(solution, None, sparql),
            // Any term will do to be counted.
            Self::Solution(slots) if slots.is_empty() => Some(RDF_TYPE.clone()),
            Self::Solution(slots) => {
                let mut digest = Digest::new();
                for (column, slot) in (0_u64..).zip(slots) {
                    if let Some(term) = &solution[*slot] {
                        digest.number(column).term(term);
                    }
                }
                Some(Term::string(&digest.finish().to_string()))
            }
        }
    }
}

impl Groups {
    pub fn find(&self, key: &Values) -> Option<usize> {
        self.by_key.get(key).copied()
    }

    /// Gives the number of the group with this key, which is made if need be.
    pub fn open(&mut self, grouping: &Grouping, key: Values) -> usize {
        self.find(&key).unwrap_or_else(|| self.open_anew(grouping, key))
    }

    /// Makes a group for a key. The group that had this key stays, apart.
    pub fn open_anew(&mut self, grouping: &Grouping, key: Values) -> usize {
        let group = self.new_group(grouping, key, false);
        self.insert(group)
    }

    /// Makes a group that its key does not lead to.
    pub fn open_apart(&mut self, grouping: &Grouping, key: Values) -> usize {
        let group = self.new_group(grouping, key, true);
        self.insert(group)
    }

    fn new_group(&mut self, grouping: &Grouping, key: Values, is_apart: bool) -> Group {
        self.last_serial += 1;
        Group {
            key,
            serial: self.last_serial,
            accumulators: grouping.aggregates.iter().map(|(_, aggregate, _)| aggregate.start()).collect(),
            size: 0,
            times: [Time::FOREVER, Time::NEVER],
            is_apart,
            bytes: 0,
            matches: 0,
            // Many groups never have a second.
            contributions: VecDeque::with_capacity(grouping.holds_arguments().into()),
        }
    }

    pub fn insert(&mut self, group: Group) -> usize {
        self.bytes += group.whole_bytes();
        if !group.is_apart
            && let Some(old) = self.by_key.insert(group.key.clone(), self.all.vacant_slot())
        {
            self.all[old].is_apart = true;
        }
        self.all.insert(group)
    }

    /// Adds a solution that never leaves its group by itself.
    pub fn add(&mut self, grouping: &Grouping, number: usize, times: [Time; 2], arguments: &Arguments) {
        let group = &mut self.all[number];
        for ((.., argument), accumulator) in grouping.aggregates.iter().zip(&mut group.accumulators) {
            accumulator.push(arguments[*argument].as_ref(), grouping.arguments[*argument].ordering());
        }
        group.count_in(times);
        group.weigh(&mut self.bytes);
    }

    /// Adds a solution that will leave its group again.
    pub fn contribute(
        &mut self,
        grouping: &Grouping,
        number: usize,
        first_time: Time,
        contribution: Contribution,
    ) {
        let group = &mut self.all[number];
        let place = grouping.place_of(&contribution);
        for ((.., argument), accumulator) in grouping.aggregates.iter().zip(&mut group.accumulators) {
            accumulator.add(
                place,
                contribution.arguments[*argument].as_ref(),
                grouping.arguments[*argument].ordering(),
            );
        }
        group.count_in([first_time, contribution.time]);
        group.weigh(&mut self.bytes);
        self.bytes += contribution.bytes();
        let contributions = &mut group.contributions;
        if contributions.back().is_none_or(|last| grouping.place_of(last) < place) {
            contributions.push_back(contribution);
        } else {
            contributions.insert(
                contributions.partition_point(|other| grouping.place_of(other) < place),
                contribution,
            );
        }
    }

    /// Takes a group's first contribution out. The group stays, also if it is empty now.
    pub fn withdraw(&mut self, grouping: &Grouping, number: usize) {
        if let Some(contribution) = self.take_first(number) {
            self.subtract(grouping, number, &contribution);
        }
    }

    /// Gives a group's first contribution, which its aggregates still count.
    pub fn take_first(&mut self, number: usize) -> Option<Contribution> {
        let contributions = &mut self.all[number].contributions;
        let contribution = contributions.pop_front()?;
        self.bytes -= contribution.bytes();
        // The room that a burst took is given back.
        if contributions.capacity() > 4 * contributions.len() + 16 {
            contributions.shrink_to(2 * contributions.len());
        }
        Some(contribution)
    }

    /// Takes a contribution out of its group's aggregates.
    pub fn subtract(&mut self, grouping: &Grouping, number: usize, contribution: &Contribution) {
        let group = &mut self.all[number];
        let place = grouping.place_of(contribution);
        for ((.., argument), accumulator) in grouping.aggregates.iter().zip(&mut group.accumulators) {
            accumulator.remove(place, contribution.arguments[*argument].as_ref());
        }
        group.size -= 1;
        group.weigh(&mut self.bytes);
    }

    /// Removes a group, and gives its key.
    pub fn close(&mut self, number: usize) -> Values {
        let group = self.all.remove(number);
        if !group.is_apart {
            self.by_key.remove(&group.key);
        }
        self.bytes -= group.whole_bytes();
        if self.all.is_oversized() {
            self.release();
        }
        group.key
    }

    /// Gives back the room of the groups that have been closed, once none is left.
    pub fn release(&mut self) {
        self.all.release();
        self.by_key.shrink_to_fit();
    }

    /// Gives the numbers of all groups, in the order of their rows.
    pub fn in_order(&self) -> Vec<usize> {
        let mut numbers = Vec::from_iter(self.all.iter().map(|(number, _)| number));
        numbers.sort_unstable_by_key(|number| self.all[*number].serial);
        numbers
    }
}

impl Group {
    pub fn whole_bytes(&self) -> usize {
        self.bytes + self.contributions.iter().map(Contribution::bytes).sum::<usize>()
    }

    fn count_in(&mut self, [first, last]: [Time; 2]) {
        self.size += 1;
        self.times = [self.times[0].min(first), self.times[1].max(last)];
    }

    /// Works the group's charge out anew, and corrects the `total` by that.
    fn weigh(&mut self, total: &mut usize) {
        *total -= self.bytes;
        self.bytes = GROUP_BYTES
            + footprint(&self.key.0)
            + self.accumulators.iter().map(Accumulator::bytes).sum::<usize>();
        *total += self.bytes;
    }
}

/// Estimates the bytes of the terms themselves, which may be all that is left of their events.
pub(super) fn footprint(values: &[Option<Term>]) -> usize {
    values.iter().flatten().filter(|term| **term != *RDF_TYPE).map(|term| 56 + term.text().len()).sum()
}
