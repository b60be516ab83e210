use std::fmt;

use bdpl_event::Place;

/// An error or a warning about a query. It is shown as `file:line:column: message`, the line, and a caret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Diagnostic {
    pub place: Box<Place>,
    pub message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.report(f, &self.message)
    }
}
