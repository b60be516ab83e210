//! An engine's side of [`Observer`].

use super::engine::{Active, Engine};
use crate::index::Candidate;
use crate::time::Delivery;
use crate::trace::Observer;

impl Engine {
    /// Sets the observer, and gives the one that the engine had.
    pub fn observe(&mut self, observer: Option<Box<Observer>>) -> Option<Box<Observer>> {
        std::mem::replace(&mut self.observer, observer)
    }

    pub fn observer(&mut self) -> Option<&mut Observer> {
        self.observer.as_deref_mut()
    }

    /// Tells the observer that there has been a result, so that nothing will have to be [diagnosed](Engine::diagnose).
    pub fn stop_gathering(&mut self) {
        self.observer.take_if(|observer| !observer.stop_gathering());
    }

    /// Says which of a query's blocks or operators stopped everything, and why. The list is empty unless an observer has
    /// gathered that.
    pub fn diagnose(&mut self, id: &str) -> Vec<String> {
        let Some(slot) = self.running_slot(id) else { return Vec::new() };
        let Active { program, windows, context, observer } = self.activate(slot, &self.at_rest(slot));
        let Some(observer) = observer else { return Vec::new() };
        observer.summarise(&program.operators, windows.open_until().next().is_some(), &context)
    }

    /// Under an authorizer, the observer learns only of what every query is shown.
    #[cold]
    pub(super) fn show_observer(&mut self, delivery: &Delivery, candidates: &[Candidate]) {
        let event = &delivery.event;
        let is_shown = |slot: usize| {
            let plan = &self.queries[slot].plan;
            plan.reads.contains(event.stream())
                && (!delivery.is_named_only || plan.named_streams.contains(event.stream()))
                && self.clocks.shows_to(slot, event)
        };
        if self.clocks.authorizer.is_some() && !self.queries.iter().all(|(slot, _)| is_shown(slot)) {
            return;
        }
        if self.observer().is_some_and(|observer| observer.survey(event)) {
            for slot in Vec::from_iter(self.queries.iter().map(|(slot, _)| slot)) {
                if let Active { observer: Some(observer), context, .. } =
                    self.activate(slot, &self.at_rest(slot))
                {
                    observer.examine(event, &context);
                }
            }
        }
        for Candidate { query, node, .. } in candidates {
            if let Active { observer: Some(observer), context, .. } =
                self.activate(*query as usize, &self.at_rest(*query as usize))
            {
                observer.offered(*node as usize, event, &context);
            }
        }
    }
}
