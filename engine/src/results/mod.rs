//! What becomes of a completed match: the historic part, HAVING, the solution modifiers, and then rows or an event.

mod construct;
mod having;
mod historic;

use std::cmp::Ordering;
use std::sync::OnceLock;

use bdpl_compiler::{Form, Plan};
use bdpl_event::Term;
use bdpl_sparql::algebra::{Variables, mentioned, positions, slot_in, variable_in};
use bdpl_sparql::{Context, Expr, Typing, order_key};
use foldhash::HashSet;
use oxrdf::Variable;
use spargebra::algebra::{AggregateExpression, Expression, OrderExpression};

pub(crate) use construct::Template;
pub(crate) use having::{Having, HavingState};
pub(crate) use historic::Historic;
pub use historic::{HistoricAnswer, HistoricRequest};

use crate::matches::{Solution, Solutions};

#[derive(Debug)]
pub(crate) struct Results {
    pub historic: Option<Historic>,
    pub having: Option<Having>,
    pub template: Option<Template>,
    row_template: OnceLock<Box<Template>>,
    /// SELECT's expressions, each with its slot.
    computed: Vec<(usize, Expr)>,
    /// Each key, and whether it descends.
    order: Vec<(Expr, bool)>,
    columns: Vec<usize>,
    is_distinct: bool,
    offset: usize,
    limit: usize,
    /// The slots of the real-time part, and then those that are bound from here on.
    pub width: usize,
}

/// Gives slots to variables as they turn up.
pub(super) struct Layout<'a> {
    plan: &'a Plan,
    variables: Vec<Variable>,
}

impl Layout<'_> {
    fn slot(&mut self, variable: &Variable) -> usize {
        slot_in(&mut self.variables, variable)
    }

    fn expression(&mut self, expression: &Expression) -> Expr {
        Expr::new(expression, &self.plan.dialect, &mut |variable| self.slot(variable))
    }
}

impl Results {
    /// `variables` are in the slots of the real-time part's solutions.
    pub fn new(plan: &Plan, mut variables: Vec<Variable>) -> Self {
        variables.push(Variable::new_unchecked("never bound"));
        let mut layout = Layout { plan, variables };
        let output = &plan.output;
        let (mut computed, mut columns, mut template, mut is_distinct) =
            (Vec::new(), Vec::new(), None, false);
        match &output.form {
            Form::Select { variables, computed: expressions, is_distinct: distinct } => {
                computed = expressions
                    .iter()
                    .map(|(variable, expression)| (layout.slot(variable), layout.expression(expression)))
                    .collect();
                columns = variables.iter().map(|variable| layout.slot(variable)).collect();
                is_distinct = *distinct;
            }
            Form::Construct { template: triples } => template = Some(Template::new(triples, &mut layout)),
        }
        let order = output.order.iter().map(|key| match key {
            OrderExpression::Asc(key) => (layout.expression(key), false),
            OrderExpression::Desc(key) => (layout.expression(key), true),
        });
        Self {
            order: order.collect(),
            having: plan.having.as_ref().map(|having| Having::new(having, &mut layout)),
            // Last, so that it knows which of its variables anything uses.
            historic: plan.historic.as_ref().map(|historic| Historic::new(historic, &mut layout)),
            template,
            row_template: OnceLock::new(),
            computed,
            columns,
            is_distinct,
            offset: output.offset,
            limit: output.limit.unwrap_or(usize::MAX),
            width: layout.variables.len(),
        }
    }

    /// Every variable that matters once a match is complete.
    pub fn used_variables(plan: &Plan) -> Variables {
        let mut expressions: Vec<&Expression> = plan
            .output
            .order
            .iter()
            .map(|(OrderExpression::Asc(key) | OrderExpression::Desc(key))| key)
            .collect();
        let mut used: Variables = plan.historic.iter().flat_map(|historic| historic.inputs.clone()).collect();
        match &plan.output.form {
            Form::Select { variables, computed, .. } => {
                used.extend(variables.iter().cloned());
                expressions.extend(computed.iter().map(|(_, expression)| expression));
            }
            Form::Construct { template } => {
                used.extend(
                    template.iter().flat_map(positions).filter_map(|position| variable_in(&position)),
                );
            }
        }
        if let Some(having) = &plan.having {
            expressions.push(&having.condition);
            for (_, aggregate) in &having.aggregates {
                match aggregate {
                    AggregateExpression::FunctionCall { expr, .. } => expressions.push(expr),
                    AggregateExpression::CountSolutions { distinct: true } => {
                        used.extend(having::all_variables(plan));
                    }
                    AggregateExpression::CountSolutions { distinct: false } => {}
                }
            }
        }
        used.extend(expressions.into_iter().flat_map(mentioned));
        used
    }

    /// Makes room for the variables that are bound from here on.
    pub fn widen(&self, solutions: Solutions) -> Solutions {
        if solutions.width() == self.width { solutions } else { Solutions::of(self.width, solutions.iter()) }
    }

    /// SELECT's rows.
    pub fn rows(
        &self,
        solutions: &mut Solutions,
        context: &mut Context,
        emit: impl FnMut(Vec<Option<Term>>),
    ) {
        for solution in solutions.iter_mut() {
            for (slot, expression) in &self.computed {
                solution[*slot] = expression.evaluate(solution, None, context);
            }
        }
        self.sort(solutions, context);
        let mut seen = self.is_distinct.then(HashSet::default);
        let rows = solutions
            .iter()
            .map(|solution| self.columns.iter().map(|slot| solution[*slot].clone()).collect::<Vec<_>>());
        self.slice(rows.filter(|row| seen.as_mut().is_none_or(|seen| seen.insert(row.clone()))))
            .for_each(emit);
    }

    /// What makes an event of one of SELECT's rows.
    pub fn row_template(&self, plan: &Plan) -> &Template {
        self.row_template.get_or_init(|| Box::new(Template::of_rows(plan)))
    }

    /// The solutions that a CONSTRUCT is made from.
    pub fn chosen<'a>(&self, solutions: &'a mut Solutions, context: &mut Context) -> Vec<&'a Solution> {
        self.sort(solutions, context);
        self.slice(solutions.iter()).collect()
    }

    fn slice<T>(&self, items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        items.skip(self.offset).take(self.limit)
    }

    fn sort(&self, solutions: &mut Solutions, context: &mut Context) {
        if self.order.is_empty() || !solutions.exceeds(1) {
            return;
        }
        let mut keys_of = |solution: &Solution| -> Vec<String> {
            self.order
                .iter()
                .map(|(key, _)| order_key(key.evaluate(solution, None, context).as_ref(), Typing::Loose))
                .collect()
        };
        let mut keyed: Vec<_> = solutions.iter().map(|solution| (keys_of(solution), solution)).collect();
        keyed.sort_by(|(a, _), (b, _)| {
            let orders = a
                .iter()
                .zip(b)
                .zip(&self.order)
                .map(|((a, b), (_, descends))| if *descends { b.cmp(a) } else { a.cmp(b) });
            orders.fold(Ordering::Equal, Ordering::then)
        });
        *solutions = Solutions::of(self.width, keyed.into_iter().map(|(_, solution)| solution));
    }
}
