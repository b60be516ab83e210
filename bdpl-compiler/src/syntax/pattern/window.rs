//! window = "(" (duration | INTEGER) "," ("sliding" ("STEP" duration)? | "tumbling" ("IN" STRING)? | "session") ")"

use bdpl_event::Span;

use super::Parser;
use crate::syntax::{Cursor, Kind};
use crate::{Calendar, Diagnostic, Frame, Length, NodeId, Window};

const MOST_STEPS: i128 = 10_000;

impl Parser<'_, '_> {
    pub(super) fn window(&mut self, inner: NodeId) -> Result<(), Diagnostic> {
        let tokens = self.cursor.bracketed("(", "the window's size and kind, as in (\"PT5M\", sliding)")?;
        self.cursor.at = tokens.start + 1;
        let frame =
            if self.cursor.is_kind(&[Kind::Number]) { self.count_window()? } else { self.time_window()? };
        self.tree.nodes[inner].windows.extend(match frame {
            Frame::Time(window) => Some(window),
            Frame::Hopping { length, .. } => Some(Window::Sliding(length)),
            _ => None,
        });
        self.tree.frames.push((frame, inner, tokens.start + 1));
        self.cursor.expect(")", "`)`")
    }

    fn count_window(&mut self) -> Result<Frame, Diagnostic> {
        let count = self.cursor.integer(1..=u32::MAX)? as usize;
        self.cursor.expect(",", "`,` and sliding or tumbling")?;
        if self.cursor.eat("sliding") {
            return Ok(Frame::Last(count));
        }
        self.cursor
            .expect("tumbling", "sliding or tumbling after a number of matches")
            .map(|()| Frame::Batch(count))
    }

    fn time_window(&mut self) -> Result<Frame, Diagnostic> {
        let (cursor, fragments, source) = (&mut *self.cursor, self.fragments, self.fragments.source);
        let mut size = Cursor { source, at: cursor.duration_text(fragments)? };
        let (at, months) = (size.at, months_in(source.text(size.at)));
        cursor.expect(",", "`,` and sliding, tumbling or session")?;
        if cursor.is("tumbling") && source.is(cursor.at + 1, "IN") {
            cursor.at += 2;
            let name = cursor.take(&[Kind::String], "a time zone such as \"Europe/Copenhagen\"")?;
            let zone = source.text(name).trim_matches(['"', '\'']).parse();
            let zone = zone.map_err(|_| {
                source
                    .expected(name, "the IANA name of a time zone, such as \"Europe/Copenhagen\" or \"UTC\"")
            })?;
            let length = match months {
                Some(months) => Length::Months(months),
                None if source.text(at).split('T').next().is_some_and(|date| date.contains(['Y', 'M'])) => {
                    return Err(source
                        .expected(at, "up to 65,535 years and months, or else days and less, but not both"));
                }
                None => Length::Fixed(
                    size.length(fragments, "a tumbling window")?
                        .0
                        .try_into()
                        .map_err(|_| source.expected(at, "a window of less than 290 years"))?,
                ),
            };
            Ok(Frame::Time(Window::Zoned(Calendar { zone, length })))
        } else if months.is_some() {
            Err(source.error(at, "months and years have no fixed length: expected `tumbling IN` and a time zone, as in (\"P1M\", tumbling IN \"UTC\")"))
        } else if cursor.eat("tumbling") {
            Ok(Frame::Time(Window::Tumbling(size.length(fragments, "a tumbling window")?)))
        } else if cursor.eat("session") {
            size.duration(fragments).map(Frame::Session)
        } else {
            cursor.expect("sliding", "sliding, tumbling or session")?;
            if !cursor.eat("STEP") {
                return Ok(Frame::Time(Window::Sliding(size.duration(fragments)?)));
            }
            let (length, step): (Span, Span) =
                (size.length(fragments, "a window")?, cursor.length(fragments, "a step")?);
            match length.0 > step.0.saturating_mul(MOST_STEPS) {
                true => Err(source.error(
                    at,
                    format!("this window is more than {MOST_STEPS} steps long, which is the limit"),
                )),
                false => Ok(Frame::Hopping { length, step }),
            }
        }
    }
}

/// Of a duration in quotes that has only years and months.
fn months_in(text: &str) -> Option<u32> {
    let text = text.trim_matches(['"', '\'']).strip_prefix('P')?;
    let (years, rest) = text.split_once('Y').unwrap_or(("0", text));
    let months = if rest.is_empty() { "0" } else { rest.strip_suffix('M')? };
    Some(12 * u32::from(years.parse::<u16>().ok()?) + u32::from(months.parse::<u16>().ok()?))
        .filter(|months| *months > 0)
}
