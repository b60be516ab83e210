//! Reads a source's messages as events, and logs them.

use std::cell::RefCell;
use std::sync::Arc;

use base64::Engine as _;
use bdpl_bus::{Destined, Publication};
use bdpl_connectors::{Message, Target, Written};
use bdpl_event::{ReadOptions, Term};
use bdpl_storage::WriteBatch;
use bdpl_tables::{Findings, InputFormat, Mapping, Reader, Rules, TableFormat};
use serde_json::{Value, json};

use super::caller::Caller;
use super::events;
use super::input::{self, decode_message};
use crate::context::descriptions::{change_of_findings, findings_of, mapping_of};
use crate::error::{Code, ServiceError};

/// Whether the error is a message's own fault, so that trying again would not help.
pub(crate) fn is_invalid(error: &ServiceError) -> bool {
    (400..500).contains(&error.code.status()) && !matches!(error.code, Code::Busy | Code::OverQuota)
}

/// How to store messages. The later ways are for a message that the log has refused.
enum Attempt {
    Whole,
    /// The message is stored without its bad rows, if the stream has `on_error = skip`.
    Partial(ServiceError),
    Reject(ServiceError),
}

/// Reads messages with the options that their stream keeps.
struct MessageReader<'a> {
    caller: &'a Caller,
    target: &'a Target,
    takes_bare_values: bool,
    /// These rules stop at the first bad row.
    strict_rules: Arc<Rules>,
    /// These rules are there only if the stream has `on_error = skip`.
    skipping_rules: Option<Arc<Rules>>,
    /// What the stream remembers, and what the messages so far have added.
    findings: RefCell<Findings>,
}

/// What is wrong with a message.
struct Rejection {
    reason: String,
    /// Whether the message's good rows are stored.
    is_partial: bool,
}

/// See [`Context::write`](bdpl_connectors::Context::write).
pub(crate) fn write(
    caller: &Caller,
    target: &Target,
    messages: &[Message],
    with: &dyn Fn() -> WriteBatch,
) -> Result<Written, ServiceError> {
    let write = |attempt| try_writing(caller, target, messages, &attempt, with());
    let refusal = match write(Attempt::Whole) {
        Err(error) if is_invalid(&error) && messages.len() == 1 => error,
        outcome => return outcome,
    };
    match write(Attempt::Partial(refusal)) {
        Err(error) if is_invalid(&error) => write(Attempt::Reject(error)),
        outcome => outcome,
    }
}

fn try_writing(
    caller: &Caller,
    target: &Target,
    messages: &[Message],
    attempt: &Attempt,
    changes: WriteBatch,
) -> Result<Written, ServiceError> {
    let reader = MessageReader::new(caller, target);
    let mut publication = Publication::arriving_now();
    let mut written = Written::default();
    for message in messages {
        let outcome = match (&reader, attempt) {
            (Err(error), _) | (_, Attempt::Reject(error)) => Err(error.clone()),
            (Ok(reader), Attempt::Whole) => reader.add(message, None, &mut publication),
            (Ok(reader), Attempt::Partial(refusal)) => reader.add(message, Some(refusal), &mut publication),
        };
        let rejection = match outcome {
            Ok(None) => continue,
            Ok(Some(rejection)) => rejection,
            // The limit may be that on all events of one write, which the message alone would keep to.
            Err(error) if error.code == Code::TooLarge && messages.len() > 1 => return Err(error),
            Err(error) if is_invalid(&error) => Rejection { reason: error.detail, is_partial: false },
            Err(error) => return Err(error),
        };
        if !rejection.is_partial {
            written.rejected += 1;
        }
        add_reject(
            caller,
            &mut publication,
            &reject_row(caller, message, &rejection),
            &target.rejects,
            message.id_seed,
        )?;
    }
    if let Ok(reader) = reader
        && let Some(change) =
            change_of_findings(&caller.context.store, &target.stream, reader.findings.take())?
    {
        publication.attach(change);
    }
    publication.attach(changes);
    let published = events::commit_publication(caller, publication)?;
    written.skipped_rows = published.skipped.count;
    written.position = published.receipt.position;
    Ok(written)
}

/// Adds a JSON object as an event. The same row with the same `id_seed` is a duplicate.
pub(crate) fn add_reject(
    caller: &Caller,
    publication: &mut Publication,
    row: &Value,
    rejects: &Term,
    id_seed: u128,
) -> Result<(), ServiceError> {
    let destined = Destined::Only(rejects);
    let options = ReadOptions {
        max_total_bytes: input::most_expanded(caller, usize::MAX),
        // The message's own events have the seed itself.
        id_seed: Some(!id_seed),
        ..input::read_options(caller, "reject", 0, None)
    };
    let options = publication.options_for(destined, options);
    let mapping = Mapping { time_columns: Some(vec!["arrival".to_owned()]), ..Mapping::default() };
    let rules = input::rules_of(caller, mapping)?;
    let new_reader =
        || Reader::new(Some(InputFormat::Table(TableFormat::Json)), rules.clone(), options.clone());
    publication.add_read(new_reader, row.to_string().as_bytes(), destined)?;
    Ok(())
}

fn reject_row(caller: &Caller, message: &Message, rejection: &Rejection) -> Value {
    let payload = &message.payload;
    let kept = &payload[..payload.len().min(caller.settings().engine.event_bytes / 2)];
    let mut row =
        json!({ "topic": message.topic, "reason": rejection.reason, "bytes": message.payload_bytes });
    if rejection.is_partial {
        row["partial"] = true.into();
    }
    match str::from_utf8(kept) {
        Ok(text) => row["payload"] = text.into(),
        Err(_) => row["base64"] = base64::engine::general_purpose::STANDARD.encode(kept).into(),
    }
    row
}

impl<'a> MessageReader<'a> {
    fn new(caller: &'a Caller, target: &'a Target) -> Result<Self, ServiceError> {
        let mapping = mapping_of(&caller.context.store, &target.stream)?;
        let rules = input::rules_of(caller, mapping.clone())?;
        let takes_bare_values =
            target.format.is_none() && mapping.columns.is_none() && mapping.header.is_none();
        let (strict_rules, skipping_rules) = if rules.skips_errors() {
            (input::rules_of(caller, Mapping { on_error: None, ..mapping })?, Some(rules))
        } else {
            (rules, None)
        };
        let findings = findings_of(&caller.context.store, &target.stream)?.into();
        Ok(Self { caller, target, takes_bare_values, strict_rules, skipping_rules, findings })
    }

    /// Adds the message's events, and tells of the rows that were skipped. If it fails, nothing is added.
    /// `refusal` is why the log did not take the whole message.
    fn add(
        &self,
        message: &Message,
        refusal: Option<&ServiceError>,
        publication: &mut Publication,
    ) -> Result<Option<Rejection>, ServiceError> {
        let most = self.caller.settings().limits.body_bytes;
        if message.payload_bytes > most {
            let detail = format!("the message is larger than {most} bytes");
            return Err(ServiceError::at_limit(Code::TooLarge, detail, "body"));
        }
        let decoded = decode_message(&message.payload, &self.strict_rules)?;
        let value = if self.takes_bare_values { as_value(decoded.as_bytes()) } else { None };
        let text = value.as_deref().unwrap_or(decoded.as_bytes());
        let destined = Destined::Only(&self.target.stream);
        let options = ReadOptions {
            max_total_bytes: input::most_expanded(self.caller, usize::MAX),
            id_seed: Some(message.id_seed),
            ..input::read_options(self.caller, "message", 0, None)
        };
        let options = publication.options_for(destined, options);
        let arrival = publication.arrival();
        let new_reader = |rules: &Arc<Rules>| {
            let mut reader = Reader::new(self.target.format, rules.clone(), options.clone())
                .with_findings(self.findings.borrow().clone());
            reader.set_arrival(arrival);
            reader.add_column("topic", &message.topic);
            reader
        };
        // The strict reading comes first, since a publication tells what it has skipped only once it is logged,
        // and the reject must be in the same write.
        let first_error = match refusal {
            Some(refusal) => refusal.clone(),
            None => match publication.add_read(|| new_reader(&self.strict_rules), text, destined) {
                Ok(findings) => {
                    self.findings.replace(findings);
                    return Ok(None);
                }
                Err(error) => ServiceError::from(error),
            },
        };
        let may_fit_guard = first_error.code == Code::TooLarge && !publication.events().is_empty();
        let skipping_rules = match &self.skipping_rules {
            Some(rules) if !may_fit_guard => rules,
            _ => return Err(first_error),
        };
        let mut trial = Reader::read_whole(text, || new_reader(skipping_rules))?;
        let mut causes: Vec<String> = trial.take_skipped().causes.iter().map(ToString::to_string).collect();
        if !causes.contains(&first_error.detail) {
            causes.insert(0, first_error.detail);
        }
        let findings = publication.add_read(|| new_reader(skipping_rules), text, destined)?;
        self.findings.replace(findings);
        Ok(Some(Rejection { reason: causes.join("\n"), is_partial: true }))
    }
}

/// Many devices send just a number or a word. That is the row `{"value": …}`.
fn as_value(payload: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(payload).ok()?.trim();
    let value = match serde_json::from_str::<Value>(text) {
        Ok(Value::Object(_) | Value::Array(_) | Value::Null) => return None,
        Ok(_) => text.to_owned(),
        Err(_) if text.contains(['{', '[', '<', '\n']) || text.contains(char::is_control) => return None,
        Err(_) => Value::from(text).to_string(),
    };
    Some(format!("{{\"value\":{value}}}").into())
}
