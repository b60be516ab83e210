//! The events of several files and pipes, in the order that was asked for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use bdpl::{Event, Time};
use bdpl_tables::Explanation;

use super::options::{InputOptions, Order};
use super::reader::Input;
use super::source::{Arrived, BeforeWaiting, Source};
use crate::cli::failure::Failure;

pub struct Events {
    sources: Vec<Source>,
    order: Order,
    /// Threads that may still be given a file to parse ahead.
    spare_threads: usize,
    /// The sources that must be asked for an event before the next one is known, the first last.
    unasked: Vec<usize>,
    /// The time and the source of each event in `heads`.
    by_time: BinaryHeap<Reverse<(Time, usize)>>,
    heads: Vec<Option<Arrived>>,
    /// The sorted events of `--order time`, once all input has been read.
    sorted: Option<std::vec::IntoIter<Arrived>>,
}

impl Events {
    /// Fails at once for a file that is not there, and not after hours spent on the files before it.
    pub fn new(inputs: Vec<Input>, order: Option<Order>, options: &InputOptions) -> Result<Self, Failure> {
        let order = order.unwrap_or(Order::Merge);
        let started = bdpl_tasks::now();
        let count = inputs.len();
        let is_alone = count == 1 || order != Order::Merge;
        let sources =
            inputs.into_iter().enumerate().map(|(index, input)| Source::new(input, index, started, is_alone));
        Ok(Self {
            sources: sources.collect::<Result<_, _>>()?,
            order,
            spare_threads: options.threads() - 1,
            unasked: (0..count).rev().collect(),
            by_time: BinaryHeap::new(),
            heads: vec![None; count],
            sorted: None,
        })
    }

    /// The bad rows and events so far.
    pub fn skipped(&self) -> u64 {
        self.sources.iter().map(|source| source.skipped).sum()
    }

    /// How each input has been read, if it has been read to its end.
    pub fn explanations(&self) -> impl Iterator<Item = Option<&Explanation>> {
        self.sources.iter().map(|source| source.outcome.as_ref().map(|outcome| &outcome.0))
    }

    /// Gives the inputs the types that their later rows have shown, and says whether any must be read again for that.
    pub fn revise(&self, inputs: &mut [Input]) -> bool {
        let mut is_revised = false;
        for (source, input) in self.sources.iter().zip(inputs) {
            let revision = source.outcome.as_ref().and_then(|outcome| outcome.1.as_ref());
            if let Some(revision) =
                revision.filter(|revision| revision.findings != input.findings && !input.file.is_pipe())
            {
                input.findings = revision.findings.clone();
                is_revised = true;
            }
        }
        is_revised
    }

    /// The next event, and its time of arrival.
    pub fn next(&mut self, before_waiting: &mut BeforeWaiting<'_>) -> Result<Option<(Event, Time)>, Failure> {
        Ok(self.next_arrived(before_waiting)?.map(|arrived| (arrived.event, arrived.arrival)))
    }

    pub fn next_arrived(
        &mut self,
        before_waiting: &mut BeforeWaiting<'_>,
    ) -> Result<Option<Arrived>, Failure> {
        match self.order {
            Order::Merge => self.next_by_time(before_waiting),
            Order::Input => self.next_in_turn(before_waiting),
            Order::Time => {
                if self.sorted.is_none() {
                    let mut all = Vec::new();
                    while let Some(arrived) = self.next_in_turn(before_waiting)? {
                        all.push(arrived);
                    }
                    all.sort_by_key(|arrived| arrived.event.time());
                    self.sorted = Some(all.into_iter());
                }
                Ok(self.sorted.as_mut().and_then(Iterator::next))
            }
        }
    }

    fn next_in_turn(&mut self, before_waiting: &mut BeforeWaiting<'_>) -> Result<Option<Arrived>, Failure> {
        while let Some(source) = self.unasked.last() {
            if let Some(arrived) = self.sources[*source].next(&mut self.spare_threads, before_waiting)? {
                return Ok(Some(arrived));
            }
            self.unasked.pop();
        }
        Ok(None)
    }

    /// If events have the same time, the event of the earlier file comes first.
    fn next_by_time(&mut self, before_waiting: &mut BeforeWaiting<'_>) -> Result<Option<Arrived>, Failure> {
        while let Some(source) = self.unasked.pop() {
            self.heads[source] = self.sources[source].next(&mut self.spare_threads, before_waiting)?;
            if let Some(head) = &self.heads[source] {
                self.by_time.push(Reverse((head.event.time(), source)));
            }
        }
        let Some(Reverse((_, source))) = self.by_time.pop() else { return Ok(None) };
        self.unasked.push(source);
        Ok(self.heads[source].take())
    }
}
