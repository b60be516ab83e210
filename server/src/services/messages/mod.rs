//! Logs a source's messages: as events, as changes to static graphs, or as rejects.

mod graphs;
mod reading;
mod rejects;

use std::collections::HashMap;

use bdpl_bus::Publication;
use bdpl_connectors::{Content, Message, Written};
use bdpl_event::Term;
use bdpl_storage::WriteBatch;
use graphs::GraphEdits;
use reading::{Rejection, StreamReader};
pub(crate) use rejects::add_reject;

use super::caller::Caller;
use super::events;
use crate::error::{Code, ServiceError};

/// Whether the error is a message's own fault, so that trying again would not help.
pub(crate) fn is_invalid(error: &ServiceError) -> bool {
    (400..500).contains(&error.code.status()) && !matches!(error.code, Code::Busy | Code::OverQuota)
}

/// For an error that no reject would mend, so that the source must wait.
fn as_outage(error: ServiceError) -> ServiceError {
    if is_invalid(&error) { error.with_code(Code::Unavailable) } else { error }
}

/// How to store messages. The later ways are for a message that the log has refused.
enum Attempt {
    Whole,
    /// The message is stored without its bad rows, if the stream has `on_error = skip`.
    Partial(ServiceError),
    Reject(ServiceError),
}

/// See [`Context::write`](bdpl_connectors::Context::write).
pub(crate) fn write(
    caller: &Caller,
    rejects: &Term,
    messages: &[Message],
    with: &dyn Fn() -> WriteBatch,
) -> Result<Written, ServiceError> {
    if let [Message { content: Content::Graph { graph, quads }, .. }] = messages {
        let position = graphs::replace(caller, graph, quads, with).map_err(as_outage)?;
        return Ok(Written { position, ..Written::default() });
    }
    let write = |attempt| try_writing(caller, rejects, messages, &attempt, with());
    let refusal = match write(Attempt::Whole) {
        Err(error) if is_invalid(&error) && messages.len() == 1 => error,
        outcome => return outcome,
    };
    match write(Attempt::Partial(refusal)) {
        Err(error) if is_invalid(&error) => write(Attempt::Reject(error)),
        outcome => outcome,
    }
}

/// One write, while it is put together.
struct Draft<'a> {
    caller: &'a Caller,
    publication: Publication,
    readers: HashMap<Term, Result<StreamReader<'a>, ServiceError>>,
    edits: GraphEdits<'a>,
}

fn try_writing<'a>(
    caller: &'a Caller,
    rejects: &Term,
    messages: &'a [Message],
    attempt: &Attempt,
    changes: WriteBatch,
) -> Result<Written, ServiceError> {
    let mut draft = Draft {
        caller,
        publication: Publication::arriving_now(),
        readers: HashMap::new(),
        edits: GraphEdits::default(),
    };
    let mut written = Written::default();
    for message in messages {
        let count_before = draft.publication.events().len();
        let outcome = draft.add(message, attempt);
        let added = &draft.publication.events()[count_before..];
        written.times.extend(added.iter().map(|event| (message.partition, event.time())));
        let rejection = match outcome {
            Ok(None) => continue,
            Ok(Some(rejection)) => rejection,
            // The limit may be that on all events of one write, which the message alone would keep to.
            Err(error) if error.code == Code::TooLarge && messages.len() > 1 => return Err(error),
            Err(error) if is_invalid(&error) => Rejection { reason: error.detail, is_partial: false },
            Err(error) => return Err(error),
        };
        written.rejected += u64::from(!rejection.is_partial);
        let row = rejects::row_of(caller, message, &rejection);
        add_reject(caller, &mut draft.publication, &row, rejects, message.id_seed)?;
    }
    let Draft { mut publication, readers, edits, .. } = draft;
    for reader in readers.into_values().flatten() {
        publication.attach(reader.change_of_findings()?);
    }
    let _guard = (!edits.is_empty()).then(|| caller.context.lock_graphs()).transpose()?;
    publication.attach(edits.into_batch(caller).map_err(as_outage)?.then(changes));
    let published = events::commit_publication(caller, publication)?;
    written.skipped_rows = published.skipped.count;
    written.position = published.receipt.position;
    Ok(written)
}

impl<'a> Draft<'a> {
    /// Adds what a message stands for, and tells of what was left out. If it fails, nothing is added.
    fn add(&mut self, message: &'a Message, attempt: &Attempt) -> Result<Option<Rejection>, ServiceError> {
        let stream = match &message.content {
            Content::Payload(payload) => &payload.stream,
            Content::Row { stream, .. } => stream,
            Content::Notice(reason) => {
                tracing::warn!(topic = &*message.topic, "{reason}");
                return Ok(Some(Rejection { reason: reason.clone(), is_partial: false }));
            }
            Content::GraphRow(row) => {
                self.edits.add(row);
                return Ok(None);
            }
            Content::Graph { .. } => {
                return Err(ServiceError::new(Code::Internal, "a whole graph shares no write"));
            }
        };
        let refusal = match attempt {
            Attempt::Whole => None,
            Attempt::Partial(refusal) => Some(refusal),
            Attempt::Reject(error) => return Err(error.clone()),
        };
        let reader =
            self.readers.entry(stream.clone()).or_insert_with(|| StreamReader::new(self.caller, stream));
        let reader = reader.as_mut().map_err(|error| error.clone())?;
        match (&message.content, refusal) {
            (Content::Payload(payload), _) => {
                reader.add_payload(message, payload, refusal, &mut self.publication)
            }
            (Content::Row { columns, .. }, None) => {
                reader.add_row(message, columns, &mut self.publication).map(|()| None)
            }
            _ => refusal.map_or(Ok(None), |refusal| Err(refusal.clone())),
        }
    }
}
