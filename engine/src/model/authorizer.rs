use bdpl_compiler::Plan;
use bdpl_event::{Event, Term};

/// The query authorizer. It decides, event by event, what the text of a query leaves open about its owner's permissions.
pub trait QueryAuthorizer: std::fmt::Debug + Send + Sync {
    /// Whether each event must be put to [`QueryAuthorizer::shows`] for this query. The answer must never change.
    fn screens(&self, plan: &Plan) -> bool;

    /// An event that is not shown matches nothing, and moves no clock.
    fn shows(&self, owner: &str, event: &Event) -> bool;

    /// Whether a query of this owner that names no stream sees this one. `None` is the administrator.
    fn shows_stream(&self, owner: Option<&str>, stream: &Term) -> bool;

    /// Whether the stream is the owner's, so that a query waits for it although it does not name it.
    fn owns(&self, owner: Option<&str>, stream: &Term) -> bool;

    /// An error says why the query may not publish the event.
    fn check_result(&self, plan: &Plan, event: &Event) -> Result<(), String>;
}
