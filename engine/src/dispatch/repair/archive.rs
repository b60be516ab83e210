//! What a repair needs of the place where events and results are kept.

use std::ops::RangeInclusive;

use bdpl_event::{Event, Stamp, Term, Time};

use crate::dispatch::Provenance;
use crate::model::Notice;
use crate::results::{HistoricAnswer, HistoricRequest};

pub type Found<'a, T, E> = Box<dyn Iterator<Item = Result<T, E>> + 'a>;

/// The events and the results of one query, as they stood at one place in the order of arrival.
pub trait Archive<'a> {
    type Error: 'a;

    /// Gives the events that the query may see and that stand, in the order of their stamps, without its own results. With
    /// `terms`, it may leave out the events that have none of them. For `TIME arrival`, times and order are those of arrival.
    fn inputs(&self, times: RangeInclusive<Time>, terms: Option<&[Term]>) -> Found<'a, Input, Self::Error>;

    /// Gives the results with the query's id that stand, in the order in which they were [made](Provenance::made), with only
    /// these keys, and only those that were published after this place. It also has the corrections of earlier repairs.
    fn results(
        &self,
        made: RangeInclusive<Time>,
        keys: Option<&[u64]>,
        after: u64,
    ) -> Found<'a, Published, Self::Error>;

    /// Looks for all revisions of a result as the engine has derived it.
    fn revisions(&self, result: &Event) -> Result<Revisions, Self::Error>;

    /// Evaluates a historic part. The query's own results that were made from `own_from` on must not count as history. Those
    /// that are [remembered](Archive::remember) count in their place.
    fn answer(&mut self, request: &HistoricRequest, own_from: Time) -> Result<HistoricAnswer, Self::Error>;

    fn remember(&mut self, result: &Event) -> Result<(), Self::Error>;

    /// For how many matches it wants to be told what they will [ask](Archive::prefetch). Most archives want none.
    fn look_ahead(&self) -> usize {
        0
    }

    fn prefetch(&mut self, _requests: Vec<HistoricRequest>, _own_from: Time) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Publishes corrections in this order. They must be [found](Archive::revisions) from then on.
    fn publish(&mut self, corrections: Vec<Correction>) -> Result<(), Self::Error>;

    /// Whether so much time has passed that the results which a query has caught up with so far should be published.
    fn is_impatient(&mut self) -> bool {
        false
    }

    /// Tells the query's owner that something is left out.
    fn notify(&mut self, notice: Notice) -> Result<(), Self::Error>;

    /// This is called for each event, with its place. An error ends the work.
    fn go_on(&mut self, _place: u64) -> Result<(), Self::Error> {
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Input {
    pub event: Event,
    /// Its place in the query's order.
    pub stamp: Stamp,
    pub arrival: Time,
    pub place: u64,
    pub is_named_only: bool,
}

#[derive(Clone, Debug)]
pub struct Published {
    pub event: Event,
    pub made: Time,
}

#[derive(Clone, Debug)]
pub struct Revisions {
    /// The one that has not been retracted.
    pub standing: Option<Event>,
    /// The first number that has not been used. A result's own id is revision 1.
    pub next: u32,
}

/// A result that was missed, or a retraction.
#[derive(Clone, Debug)]
pub struct Correction {
    pub event: Event,
    /// A retraction has none.
    pub provenance: Option<Box<Provenance>>,
    /// How many repairs in a row have led to it.
    pub round: u8,
}

/// The greatest times among what retention has taken, if it has taken anything that matters to the query.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    pub inputs: Option<Time>,
    pub results: Option<Time>,
}
