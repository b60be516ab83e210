//! `(d, session)`: a group gives its row once the clock is more than `d` past its last match, and begins anew with its next. A
//! session lasts from its first match to its last plus `d`, and holds only its aggregates. A match whose session would have ended
//! is counted as late. Each session comes and goes at once, so ISTREAM and DSTREAM give the same rows as RSTREAM.

use std::collections::BTreeMap;

use bdpl_event::{Span, Time};
use serde::{Deserialize, Serialize};

use super::{Addition, Bounds, Touched, Work};
use crate::Suspension;

/// From the end and the serial of each group to its number.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Sessions(BTreeMap<(Time, u64), usize>);

impl Sessions {
    pub fn first_end(&self) -> Option<Time> {
        self.0.keys().next().map(|(end, _)| *end)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        64 * self.0.len()
    }

    /// Takes out those that end no later than this.
    fn take_until(&mut self, time: Time) -> Vec<usize> {
        std::iter::from_fn(|| {
            self.0.first_entry().filter(|first| first.key().0 <= time).map(|first| first.remove())
        })
        .collect()
    }
}

impl Work<'_, '_> {
    pub(super) fn add_to_session(
        &mut self,
        gap: Span,
        Addition { times: [_, time], solutions }: Addition,
    ) -> Touched {
        let (content, now, mut touched, count) =
            (&mut *self.content, self.turn.context.now, Touched::new(), solutions.len());
        // For HAVING alone, a session only expires, which it does not while the streams are idle.
        if self.grouping.keeps_solutions {
            content
                .sessions
                .take_until(now - crate::timers::MOMENT)
                .into_iter()
                .for_each(|number| drop(content.groups.close(number)));
        }
        for (key, arguments) in solutions {
            let open = content.groups.find(&key).map(|number| &content.groups.all[number]);
            if time + gap < open.map_or(now, |group| group.times[0]) {
                continue;
            }
            open.iter()
                .for_each(|group| _ = content.sessions.0.remove(&(group.times[1] + gap, group.serial)));
            let number = content.groups.open(self.grouping, key);
            content.groups.add(self.grouping, number, [time; 2], None, &arguments);
            let group = &content.groups.all[number];
            content.sessions.0.insert((group.times[1] + gap, group.serial), number);
            touched.push(number);
        }
        if touched.len() < count {
            self.turn.count_late();
        }
        touched
    }

    pub(super) fn end_sessions(&mut self, gap: Span, due: Time) -> Result<(), Suspension> {
        let ended = self.content.sessions.take_until(due);
        self.report(&ended, Vec::new(), Bounds::Own(gap))?;
        ended.into_iter().for_each(|number| drop(self.content.groups.close(number)));
        Ok(())
    }
}
