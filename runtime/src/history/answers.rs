//! The answers of a SERVICE or a read-only partition may change. Those that feed a query's state are committed with its
//! results, so that it comes to the same state when it goes over the same events again.

use std::collections::{HashMap, VecDeque};

use bdpl_engine::{HistoricAnswer, HistoricRequest};
use bdpl_event::Term;
use bdpl_storage::{Position, Store, StoreError, WriteBatch};

use crate::placement::WorkerId;
use crate::tables::{ANSWERS, LoggedAnswer};

#[derive(Default)]
pub(crate) struct Answers {
    /// By query and identity.
    committed: HashMap<(String, u64), LoggedAnswer>,
    /// Those that have no identity, in their order.
    unnamed: VecDeque<LoggedAnswer>,
    new: Vec<LoggedAnswer>,
}

impl Answers {
    pub fn load(store: &Store, workers: &[WorkerId]) -> Result<Self, StoreError> {
        let mut answers = Self::default();
        for worker in workers {
            let mut cursors = ANSWERS.keys_under(store, worker)?;
            cursors.sort_by_key(|(_, position)| *position);
            for (cursor, _) in cursors {
                for answer in ANSWERS.value(store, &(*worker, cursor))?.into_iter().flatten() {
                    match answer.identity {
                        Some(identity) => {
                            drop(answers.committed.insert((answer.query.clone(), identity), answer))
                        }
                        None => answers.unnamed.push_back(answer),
                    }
                }
            }
        }
        Ok(answers)
    }

    /// Gives the answer that was committed for a match, which follows from `cause`.
    pub fn recall(&mut self, request: &HistoricRequest, cause: Position) -> Option<HistoricAnswer> {
        if self.committed.is_empty() && self.unnamed.is_empty() {
            return None;
        }
        let query = &request.query().id;
        while self.unnamed.pop_front_if(|answer| answer.cause < cause).is_some() {}
        let unnamed = self.unnamed.pop_front_if(|answer| answer.cause == cause && answer.query == *query);
        let answer = unnamed.as_ref().or_else(|| self.committed.get(&(query.clone(), request.identity())))?;
        let term = |text: &String| text.parse::<oxrdf::Term>().ok().map(|term| Term::from_rdf(&term));
        Some(request.answer(answer.cells.iter().map(|cell| cell.as_ref().and_then(term)).collect()))
    }

    pub fn add(&mut self, request: &HistoricRequest, cause: Position, answer: &HistoricAnswer) {
        let cells = answer
            .cells()
            .unwrap_or_default()
            .iter()
            .map(|cell| cell.as_ref().map(Term::to_string))
            .collect();
        self.new.push(LoggedAnswer {
            cause,
            query: request.query().id.clone(),
            identity: Some(request.identity()),
            cells,
        });
    }

    pub fn forget_committed(&mut self) {
        self.committed = HashMap::new();
        self.unnamed = VecDeque::new();
    }

    pub fn has_new(&self) -> bool {
        !self.new.is_empty()
    }

    pub fn add_new_to(&self, batch: WriteBatch, worker: WorkerId, cursor: Position) -> WriteBatch {
        if self.has_new() { batch.put(&ANSWERS, &(worker, cursor), &self.new) } else { batch }
    }

    pub fn forget_new(&mut self) {
        self.new.clear();
    }
}
