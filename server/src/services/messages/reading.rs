//! Reads messages with the options that their stream keeps.

use std::borrow::Cow;
use std::sync::Arc;

use bdpl_bus::{Destined, Publication};
use bdpl_connectors::{Message, Payload};
use bdpl_event::{ReadOptions, Term};
use bdpl_storage::WriteBatch;
use bdpl_tables::{Findings, InputFormat, Mapping, MessageFacts, Reader, Rules, TypedColumn};
use serde_json::Value;

use crate::context::descriptions::{change_of_findings, findings_of, mapping_of};
use crate::error::{Code, ServiceError};
use crate::services::caller::Caller;
use crate::services::input::{self, decode_message};

/// Reads one stream's messages for one write.
pub(super) struct StreamReader<'a> {
    caller: &'a Caller,
    stream: Term,
    takes_bare_values: bool,
    /// These rules stop at the first bad row.
    strict_rules: Arc<Rules>,
    /// These rules are there only if the stream has `on_error = skip`.
    skipping_rules: Option<Arc<Rules>>,
    /// What the stream remembers, and what the messages so far have added.
    findings: Findings,
    /// The reader of the last message, which may do for the next.
    last: Option<Reader>,
}

/// What is wrong with a message.
pub(super) struct Rejection {
    pub reason: String,
    /// Whether the message's good rows are stored.
    pub is_partial: bool,
}

impl<'a> StreamReader<'a> {
    pub fn new(caller: &'a Caller, stream: &Term) -> Result<Self, ServiceError> {
        let mapping = mapping_of(&caller.context.store, stream)?;
        let rules = input::rules_of(caller, mapping.clone())?;
        let takes_bare_values = mapping.columns.is_none() && mapping.header.is_none();
        let (strict_rules, skipping_rules) = if rules.skips_errors() {
            (input::rules_of(caller, Mapping { on_error: None, ..mapping })?, Some(rules))
        } else {
            (rules, None)
        };
        let findings = findings_of(&caller.context.store, stream)?;
        Ok(Self {
            caller,
            stream: stream.clone(),
            takes_bare_values,
            strict_rules,
            skipping_rules,
            findings,
            last: None,
        })
    }

    pub fn change_of_findings(self) -> Result<WriteBatch, ServiceError> {
        Ok(change_of_findings(&self.caller.context.store, &self.stream, self.findings)?.unwrap_or_default())
    }

    fn options(&self, publication: &Publication) -> ReadOptions {
        let options = ReadOptions {
            max_total_bytes: input::most_expanded(self.caller, usize::MAX),
            ..input::read_options(self.caller, "message", 0, None)
        };
        publication.options_for(Destined::Only(&self.stream), options)
    }

    pub fn add_row(
        &mut self,
        message: &Message,
        columns: &[TypedColumn],
        publication: &mut Publication,
    ) -> Result<(), ServiceError> {
        let mut reader = self.last.take().unwrap_or_else(|| {
            let mut reader = Reader::new(None, self.strict_rules.clone(), self.options(publication));
            reader.record_lines();
            reader
        });
        reader.read_typed(columns, facts_of(message, &[], publication))?;
        publication.add_taken(&mut reader, Destined::Only(&self.stream)).map_err(|error| match error {
            // Every row would be a reject, until one of the two clocks is set right.
            bdpl_bus::BusError::FutureTime { .. } => ServiceError::new(
                Code::Unavailable,
                "the other system's clock is more than five minutes ahead of this server's",
            ),
            error => error.into(),
        })?;
        self.last = Some(reader);
        Ok(())
    }

    /// Adds the message's events, and tells of the rows that were skipped. If it fails, nothing is added.
    /// `refusal` is why the log did not take the whole message.
    pub fn add_payload(
        &mut self,
        message: &Message,
        payload: &Payload,
        refusal: Option<&ServiceError>,
        publication: &mut Publication,
    ) -> Result<Option<Rejection>, ServiceError> {
        let (text, format) = self.text_of(payload)?;
        let facts = facts_of(message, &payload.columns, publication);
        let stream = self.stream.clone();
        let destined = Destined::Only(&stream);
        if let Some(mut reader) = self.last.take()
            && reader.read_next(format, &text, facts)
            && publication.add_taken(&mut reader, destined).is_ok()
        {
            self.last = Some(reader);
            return Ok(None);
        }
        let options = self.options(publication);
        let new_reader = |rules: &Arc<Rules>| {
            let mut reader =
                Reader::new(format, rules.clone(), options.clone()).with_findings(self.findings.clone());
            reader.begin_message(facts);
            reader
        };
        // The strict reading comes first, since a publication tells what it has skipped only once it is logged,
        // and the reject must be in the same write.
        let first_error = match refusal {
            Some(refusal) => refusal.clone(),
            None => match publication.add_read(|| new_reader(&self.strict_rules), &text, destined) {
                Ok(reader) => {
                    self.findings = reader.findings();
                    self.last = Some(reader);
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
        let mut trial = Reader::read_whole(&text, || new_reader(skipping_rules))?;
        let mut causes: Vec<String> = trial.take_skipped().causes.iter().map(ToString::to_string).collect();
        if !causes.contains(&first_error.detail) {
            causes.insert(0, first_error.detail);
        }
        self.findings = publication.add_read(|| new_reader(skipping_rules), &text, destined)?.findings();
        Ok(Some(Rejection { reason: causes.join("\n"), is_partial: true }))
    }

    /// A payload as UTF-8, with what is known of its format.
    fn text_of<'p>(
        &self,
        payload: &'p Payload,
    ) -> Result<(Cow<'p, [u8]>, Option<InputFormat>), ServiceError> {
        if let Some(refusal) = payload.refusal {
            return Err(ServiceError::new(Code::BadRequest, refusal));
        }
        let most = self.caller.settings().limits.body_bytes;
        if payload.length > most {
            let detail = format!("the message is larger than {most} bytes");
            return Err(ServiceError::at_limit(Code::TooLarge, detail, "body"));
        }
        if let Some((text, format)) = input::table_text(self.caller, &payload.bytes, &self.strict_rules)? {
            return Ok((text.into(), Some(format)));
        }
        let text = decode_message(&payload.bytes, &self.strict_rules)?;
        let value = if self.takes_bare_values && payload.format.is_none() { as_value(&text) } else { None };
        Ok((value.map_or_else(|| input::into_bytes(text), Cow::from), payload.format))
    }
}

fn facts_of<'m>(
    message: &Message,
    columns: &'m [TypedColumn],
    publication: &Publication,
) -> MessageFacts<'m> {
    MessageFacts { time: message.time.unwrap_or(publication.arrival()), id_seed: message.id_seed, columns }
}

/// Many devices send just a number or a word. That is the row `{"value": …}`.
fn as_value(payload: &str) -> Option<Vec<u8>> {
    let text = payload.trim();
    if text.starts_with(['{', '[']) {
        return None;
    }
    let value = match serde_json::from_str::<Value>(text) {
        Ok(Value::Null) => return None,
        Ok(_) => text.to_owned(),
        Err(_) if text.contains(['{', '[', '<', '\n']) || text.contains(char::is_control) => return None,
        Err(_) => Value::from(text).to_string(),
    };
    Some(format!("{{\"value\":{value}}}").into())
}
