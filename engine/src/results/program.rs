//! All of a plan that comes after its pattern, ready to run.

use std::sync::{Arc, OnceLock};

use bdpl_compiler::{Form, Output, Shape, Window};
use bdpl_event::Term;
use bdpl_sparql::Expr;
use bdpl_sparql::algebra::{Variables, mentioned, positions, variable_in};
use spargebra::algebra::{Expression, OrderExpression};

use super::construct::Template;
use super::grouping::Grouping;
use super::historic::Historic;
use super::layout::{RowLayout, Slots};
use super::stage::Stage;
use super::throttle::Throttle;
use crate::model::Solution;
use crate::operators::Builder;

#[derive(Debug)]
pub(crate) struct Results {
    pub historic: Option<Arc<Historic>>,
    pub stages: Vec<Stage>,
    /// Each CONSTRUCT, with its WHEN.
    pub cases: Vec<(Template, Option<Expr>)>,
    /// Whether the results are of groups, and not of matches.
    pub is_grouped: bool,
    pub layout: RowLayout,
    /// The slots of the key by which the query is repaired. They outlast every stage.
    pub repair_key: Vec<usize>,
    /// Whether the results of one event or timer have an order that does not depend on the query's past.
    pub are_ordered: bool,
    pub(super) is_for_each_row: bool,
    pub throttle: Option<Throttle>,
    /// The window around the whole pattern, if WINDOW_START or WINDOW_END asks for its bounds.
    pub(super) bounding_window: Option<Window>,
    row_template: OnceLock<Box<Template>>,
}

impl Results {
    pub fn new(builder: &mut Builder<'_>) -> Self {
        let shape = builder.shape;
        let output = &shape.output;
        let partition = builder.partition().slots;
        let mut slots = Slots { shape, variables: builder.variables.clone() };
        let unbound = slots.hidden("never bound");
        let mut stages = Vec::new();
        for (number, stage) in output.stages.iter().enumerate() {
            stages.push(Stage::new(number, stage, &mut slots));
        }
        let mut cases = Vec::new();
        for case in output.form.cases() {
            let template = Template::new(&case.template, &mut slots);
            cases.push((template, case.when.as_ref().map(|when| slots.expression(when))));
        }
        let last_grouping = stages
            .iter()
            .filter_map(|stage| stage.grouping.as_ref())
            .rfind(|grouping| !grouping.keeps_solutions);
        let is_grouped = last_grouping.is_some();
        let throttle_key = last_grouping.map_or(&partition, |grouping| &grouping.copies).clone();
        let is_common =
            stages.iter().filter_map(|stage| stage.grouping.as_deref()).any(Grouping::is_in_common_group);
        let bounds = output.has_bounds.then(|| Output::BOUNDS.map(|name| slots.hidden(name)));
        let origin = if is_grouped { slots.hidden("its times") } else { unbound };
        // The historic part comes last, so that it knows which of its variables anything uses.
        let historic = shape.historic.as_ref().map(|historic| Arc::new(Historic::new(historic, &mut slots)));

        let width = slots.variables.len();
        if output.frames().next().is_some() && shape.has_chance {
            for stage in &mut stages {
                stage.reseeds_without = Some(origin);
            }
        }
        let mut kept = builder.slots(&output.marks);
        kept.extend(throttle_key.iter().chain(&partition).chain([&origin]).chain(bounds.iter().flatten()));
        for inner in stages.iter_mut().rev().skip(1) {
            inner.drop_all_but(&kept, width);
        }
        Self {
            historic,
            stages,
            cases,
            is_grouped,
            layout: RowLayout { width, origin, bounds },
            repair_key: builder.repair_key.clone(),
            are_ordered: !is_grouped || output.stages.iter().any(|stage| !stage.order.is_empty()),
            is_for_each_row: matches!(output.form, Form::Construct { is_for_each_row: true, .. }),
            throttle: shape
                .options
                .throttle
                .map(|span| Throttle::new(span, throttle_key, is_common, builder)),
            bounding_window: if output.has_bounds { shape.root().windows.last().copied() } else { None },
            row_template: OnceLock::new(),
        }
    }

    /// Whether one window's state is not divided by key, so that no key can be repaired alone.
    pub fn has_common_window(&self) -> bool {
        self.stages.iter().filter_map(Stage::window).any(|(grouping, _)| grouping.is_in_common_group())
    }

    /// Gives every variable that matters once a match is complete.
    pub fn used_variables(shape: &Shape) -> Variables {
        let mut used: Variables = shape.output.marks.iter().cloned().collect();
        if let Some(historic) = &shape.historic {
            used.extend(historic.inputs.iter().cloned());
        }
        let mut expressions: Vec<&Expression> = Vec::new();
        for stage in &shape.output.stages {
            used.extend(stage.columns.iter().flatten().cloned());
            expressions.extend(
                stage.order.iter().map(|(OrderExpression::Asc(key) | OrderExpression::Desc(key))| key),
            );
            expressions.extend(stage.computed.iter().map(|(_, expression)| expression).chain(&stage.having));
            if let Some(grouping) = &stage.grouping {
                used.extend(grouping.visible.iter().cloned());
                expressions.extend(grouping.keys.iter().map(|(_, key)| key));
                expressions.extend(grouping.aggregates.iter().flat_map(|(_, call)| &call.argument));
            }
        }
        for case in shape.output.form.cases() {
            used.extend(
                case.template.iter().flat_map(positions).filter_map(|position| variable_in(&position)),
            );
            expressions.extend(&case.when);
        }
        used.extend(expressions.into_iter().flat_map(mentioned));
        used
    }

    /// Gives a SELECT's row.
    #[inline]
    pub fn row(&self, solution: &Solution) -> Vec<Option<Term>> {
        self.stages[self.stages.len() - 1].row(solution)
    }

    /// Gives the template that makes an event of one of a SELECT's rows.
    pub fn row_template(&self, shape: &Shape) -> &Template {
        self.row_template.get_or_init(|| Box::new(Template::of_rows(shape)))
    }
}
