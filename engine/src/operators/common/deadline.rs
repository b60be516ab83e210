//! When a match stops waiting: at what follows FOR, or at the end of its windows.

use bdpl_compiler::{Deadline, NodeId, Shape, Window};
use bdpl_event::{Kind, Span, Term, Time};
use bdpl_sparql::Expr;

use crate::model::{Match, Point};
use crate::operators::framework::{Builder, OperatorContext};
use crate::time::MOMENT;

/// Gives the earliest end of the windows of a match that began at `first`.
#[inline]
pub(crate) fn window_end(windows: &[Window], first: Point) -> Option<Time> {
    windows.iter().map(|window| window.end(first.within(window))).min()
}

/// How long the matches of one operand wait: until the end of the operator's windows, and of those around the operand if
/// that is one plain block.
#[derive(Debug)]
pub(crate) struct Patience {
    around: Vec<Window>,
    own: Vec<Window>,
}

impl Patience {
    pub fn new(operator: NodeId, operand: Option<NodeId>, shape: &Shape) -> Self {
        let own = operand.map_or(&[][..], |operand| shape.windows_of_lone_block(operand));
        Self { around: shape.nodes[operator].windows.clone(), own: own.to_vec() }
    }

    /// Gives the time after which a match that began at `first` is dropped.
    #[inline]
    pub fn end(&self, first: Point) -> Option<Time> {
        window_end(&self.around, first).into_iter().chain(last_inside(&self.own, first)).min()
    }
}

/// Gives the last time that is inside the windows of a match that began at `first`.
#[inline]
pub(crate) fn last_inside(windows: &[Window], first: Point) -> Option<Time> {
    let last = |window: &Window| match window {
        Window::Sliding(_) => window.end(first.time),
        Window::Tumbling(_) | Window::Zoned(_) => window.end(first.placed()) - MOMENT,
    };
    windows.iter().map(last).min()
}

#[derive(Debug)]
pub(crate) enum Until {
    After(Span),
    Computed(Expr),
    WindowEnd,
}

impl Until {
    pub fn new(deadline: &Deadline, builder: &Builder<'_>) -> Self {
        match deadline {
            Deadline::After(span) => Self::After(*span),
            Deadline::Computed { expression, .. } => Self::Computed(builder.expression(expression)),
            Deadline::WindowEnd => Self::WindowEnd,
        }
    }

    /// Gives a match's deadline. Gives `None` if that lies outside the windows, if the clock has passed it, if there is
    /// no deadline, or if the budget has run out. The last three are counted.
    #[inline]
    pub fn of(&self, found: &Match, windows: &[Window], context: &mut OperatorContext<'_>) -> Option<Time> {
        let extent = found.extent;
        let deadline = match self {
            Self::After(span) => Some(extent.last_time + *span),
            Self::WindowEnd => windows.first().map(|window| window.end(extent.start().within(window))),
            Self::Computed(expression) => {
                let sparql = &mut context.sparql;
                let values =
                    found.solutions.iter().filter_map(|solution| expression.evaluate(solution, None, sparql));
                let deadline = values.filter_map(|value| deadline_from(&value, extent.last_time)).min();
                sparql.spend(0).ok()?;
                deadline
            }
        };
        let Some(deadline) = deadline else {
            context.count_without_deadline();
            return None;
        };
        if deadline < context.now() {
            context.count_late();
            return None;
        }
        extent.start().is_inside(windows, Point::at(deadline), true).then_some(deadline)
    }

    /// Ends a match at its deadline, which is firing.
    pub fn end(&self, found: &mut Match, context: &OperatorContext<'_>) {
        let is_early = matches!(self, Self::WindowEnd);
        found.extent.end_at(context.position(), Point { time: context.now(), is_early });
    }
}

/// Reads a time, or a duration from `last`. Either may be a plain string.
fn deadline_from(value: &Term, last: Time) -> Option<Time> {
    let is_duration = value.kind() == Kind::String || value.datatype()?.text().ends_with("uration");
    match Time::from_term(value) {
        Ok(time) => Some(time),
        Err(_) if is_duration => last.plus_duration(value.text()),
        Err(_) => None,
    }
}
