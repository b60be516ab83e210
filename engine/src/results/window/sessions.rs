//! `(d, session)`: a group gives its row once the clock is more than `d` past its last match, and begins anew with its
//! next match. A session lasts from its first match to its last plus `d`, and holds only its aggregates. A match that
//! comes after its session would have ended is a session by itself. Each session comes and goes at once, so ISTREAM and
//! DSTREAM give the same rows as RSTREAM.

use bdpl_event::{Span, Time};
use foldhash::HashMap;

use super::evaluation::{Addition, Bounds, Evaluator, Touched};
use super::state::session_end;
use crate::model::Suspension;

impl Evaluator<'_, '_> {
    pub fn add_to_session(&mut self, gap: Span, addition: Addition) -> Touched {
        let [_, time] = addition.times;
        let mut apart = HashMap::default();
        let mut touched = Touched::new();
        for (key, arguments) in addition.solutions {
            let groups = &mut self.state.groups;
            let number = match groups.find(&key).map(|number| groups.all[number].times) {
                Some([_, last]) if last + gap < time => groups.open_anew(self.grouping, key),
                Some([first, _]) if time + gap < first => {
                    *apart.entry(key.clone()).or_insert_with(|| groups.open_apart(self.grouping, key))
                }
                _ => groups.open(self.grouping, key),
            };
            self.state.sessions.remove(&session_end(&groups.all[number], gap));
            groups.add(self.grouping, number, [time; 2], &arguments);
            self.state.sessions.insert(session_end(&groups.all[number], gap), number);
            touched.push(number);
        }
        touched
    }

    pub fn end_sessions(&mut self, gap: Span, due: Time) -> Result<(), Suspension> {
        self.state.recall_sessions(self.stage, due);
        let ended = self.take_sessions_until(due);
        self.report(&ended, &[], Bounds::Own(gap))?;
        self.close(&ended);
        Ok(())
    }

    /// Gives the groups of the sessions that end no later than this time. The caller must close them.
    fn take_sessions_until(&mut self, time: Time) -> Vec<usize> {
        let mut ended = Vec::new();
        while let Some(first) = self.state.sessions.first_entry()
            && first.key().0 <= time
        {
            ended.push(first.remove());
        }
        ended
    }
}
