//! Takes a match, or the rows of a window, through the stages to their products.

use std::sync::Arc;

use bdpl_compiler::Window;
use bdpl_event::Time;

use super::layout::{Batch, Products, ThrottleKey};
use super::program::Results;
use super::stage::Stage;
use super::window::{Evaluations, Windows};
use crate::model::{Match, Solutions, Suspension};
use crate::operators::OperatorContext;

pub(crate) struct Pipeline<'p, 'a> {
    pub results: &'p Results,
    pub windows: &'p mut Windows,
    pub context: &'p mut OperatorContext<'a>,
    pub products: &'p mut Products,
}

impl Pipeline<'_, '_> {
    /// Takes a match whose historic part has been answered, if that reads data. Gives false if the historic part has
    /// dropped the match.
    #[inline]
    pub fn take_match(&mut self, found: Match) -> Result<bool, Suspension> {
        let layout = &self.results.layout;
        let mut solutions = layout.widen(found.solutions);
        if let Some(historic) = &self.results.historic
            && !historic.reads_data
        {
            let most = self.context.activation().limits.solutions;
            solutions = historic.extend(&solutions, None, &mut self.context.sparql, most)?;
        }
        let is_kept = !solutions.is_empty();
        if let Some(window) = self.results.bounding_window {
            let time = if let Window::Sliding(_) = window {
                self.context.now()
            } else {
                found.extent.start().placed()
            };
            for solution in solutions.iter_mut() {
                layout.set_bounds(solution, window.bounds(time));
            }
        }
        self.enter(0, Batch::new(solutions, [found.extent.first_time, found.extent.last_time]))?;
        // Past the budget, expressions only seem to have no value.
        self.context.sparql.spend(0)?;
        Ok(is_kept)
    }

    /// Acts on the timer of a stage's window, which was set for `due`.
    pub fn on_window_timer(&mut self, stage: usize, due: Time) -> Result<(), Suspension> {
        let stage = &self.results.stages[stage];
        let evaluations = self.windows.on_timer(stage, &self.results.layout, due, self.context)?;
        self.leave_window(stage, evaluations)
    }

    /// Gives a batch to the stage with this number, or to what comes after the last stage.
    fn enter(&mut self, number: usize, batch: Batch) -> Result<(), Suspension> {
        if batch.solutions.is_empty() {
            return Ok(());
        }
        let results = self.results;
        let Some(stage) = results.stages.get(number) else {
            if results.is_grouped && results.throttle.is_some() {
                return results.layout.rows_of(&batch).try_for_each(|row| self.produce(row));
            }
            return self.produce(batch);
        };
        if stage.grouping.is_some() { self.group(stage, batch) } else { self.finish(stage, batch) }
    }

    #[inline(never)]
    fn group(&mut self, stage: &Stage, mut batch: Batch) -> Result<(), Suspension> {
        let layout = &self.results.layout;
        if stage.window().is_some() {
            let evaluations = self.windows.add(stage, layout, batch, self.context)?;
            return self.leave_window(stage, evaluations);
        }
        if let Some(grouping) = &stage.grouping {
            batch = grouping.aggregate(batch, layout, &mut self.context.sparql)?;
        }
        self.finish(stage, batch)
    }

    /// Passes on what a window gives. Rows that go past a limit on their way out are left out, and the window goes on.
    fn leave_window(&mut self, stage: &Stage, evaluations: Evaluations) -> Result<(), Suspension> {
        let gives_changes = stage.grouping.as_ref().is_some_and(|grouping| grouping.gives_changes());
        for mut batch in evaluations {
            let given_before = self.products.len();
            let outcome = if gives_changes {
                // The window has applied the other modifiers, to tell what has changed.
                stage.sort(&mut batch.solutions, &mut self.context.sparql);
                self.leave(stage, batch)
            } else {
                self.finish(stage, batch)
            };
            if !self.context.row_within_limits(outcome)? {
                self.products.truncate(given_before);
            }
        }
        self.windows.settle(stage, self.context.state_mut());
        Ok(())
    }

    /// Does all of a stage that comes after its grouping.
    fn finish(&mut self, stage: &Stage, mut batch: Batch) -> Result<(), Suspension> {
        stage.apply_modifiers(&mut batch.solutions, self.context)?;
        self.leave(stage, batch)
    }

    fn leave(&mut self, stage: &Stage, mut batch: Batch) -> Result<(), Suspension> {
        stage.project(&mut batch.solutions);
        self.enter(stage.number + 1, batch)
    }

    /// What one match, or one group, gives is throttled together.
    fn produce(&mut self, batch: Batch) -> Result<(), Suspension> {
        let Some(throttle) = &self.results.throttle else { return self.choose_products(batch) };
        let Some(first) = batch.solutions.iter().next() else { return Ok(()) };
        let [_, time] = self.results.layout.times_of(&batch, first);
        let key = Arc::new(ThrottleKey { values: throttle.key_of(first), time });
        let before = self.products.len();
        self.choose_products(batch)?;
        let is_left_to_repair = self.context.activation().is_unthrottled;
        if self.products.len() > before && !is_left_to_repair && !throttle.admits(&key, self.context)? {
            self.products.truncate(before);
        }
        for (_, batch) in &mut self.products[before..] {
            batch.throttle = Some(key.clone());
        }
        Ok(())
    }

    #[inline]
    fn choose_products(&mut self, batch: Batch) -> Result<(), Suspension> {
        let results = self.results;
        if results.is_for_each_row {
            return results.layout.rows_of(&batch).try_for_each(|row| self.choose_cases(&row));
        }
        if let [] | [(_, None)] = results.cases[..] {
            self.products.push((0, batch));
            return Ok(());
        }
        self.choose_cases(&batch)
    }

    fn choose_cases(&mut self, batch: &Batch) -> Result<(), Suspension> {
        for (number, (_, when)) in self.results.cases.iter().enumerate() {
            let chosen = batch.solutions.iter().filter(|solution| {
                if let Some(stage) = self.results.stages.last() {
                    stage.reseed(solution, self.context);
                }
                when.as_ref().is_none_or(|when| when.holds(*solution, None, &mut self.context.sparql))
            });
            let solutions = Solutions::of(self.results.layout.width, chosen);
            if !solutions.is_empty() {
                self.products.push((number, Batch { solutions, times: batch.times.clone(), throttle: None }));
            }
        }
        if self.results.is_grouped {
            self.context.sparql.renew()?;
        }
        Ok(())
    }
}
