//! Notify, GetCurrentMessage, and PLAY's `publish`.

use bdpl_bus::{BusError, Destined, Publication, Published};
use bdpl_event::{EventFormat, ReadOptions, Term, vocab};
use bdpl_governance::Mode;
use bdpl_storage::Scan;
use bdpl_wsn::{Envelope, Fault, Kind, Message, Operation, Reply, no_topic_stream_of, payload_of};

use super::call::{Call, SoapError};
use super::subscribing;
use crate::auth::screen_for;
use crate::error::{Code, ServiceError};
use crate::services::caller::Caller;
use crate::services::{events, input};

/// Publishes all of the messages, or none. A `stream` takes the place of their topics.
pub(super) fn notify(
    caller: &Caller,
    messages: &[Message<'_>],
    stream: Option<&Term>,
    call: &Call,
) -> Result<Reply, SoapError> {
    check_no_loop(caller, call)?;
    let mut publication = Publication::arriving_now();
    let mut warnings = Vec::new();
    for (message, options) in messages.iter().zip(options_for_messages(caller, call)?) {
        let topic = if stream.is_some() { stream.cloned() } else { message.stream()? };
        let topic = topic.unwrap_or_else(|| no_topic_stream_of(caller.name()));
        warnings.extend(message.add_to(&mut publication, &topic, options)?);
    }
    let mut published = events::commit_publication(caller, publication)?;
    published.warnings.extend(warnings);
    Ok(accepted(published))
}

pub(super) fn notify_pull_point(
    caller: &Caller,
    messages: &[Message<'_>],
    id: &str,
    call: &Call,
) -> Result<Reply, SoapError> {
    let inbox = vocab::stream(&subscribing::own_pull_point(caller, id)?.settings.stream);
    let mut publication = Publication::arriving_now();
    for (message, options) in messages.iter().zip(options_for_messages(caller, call)?) {
        message.add_for_pull_point(&mut publication, id, &inbox, options)?;
    }
    caller.context.check_room(caller.principal.as_owner().as_deref())?;
    caller.spend(messages.len() as u64)?;
    Ok(accepted(publication.commit(&caller.context.store, |_, _| false)?))
}

/// The text is RDF, a Notify, or any other XML. An event's own `:stream` wins over `stream`.
pub fn publish_any(caller: &Caller, text: &str, stream: &Term, call: &Call) -> Result<Reply, SoapError> {
    let bare = text.trim_ascii();
    // RDF may begin so too, but never ends so.
    if !(bare.starts_with('<') && bare.ends_with('>')) {
        let format = EventFormat::sniff(text.as_bytes(), true).unwrap_or(EventFormat::TriG);
        let mut publication = Publication::arriving_now();
        let options = input::read_options(caller, "message", call.bytes, call.idempotency_key.as_deref());
        publication.add_text(text.as_bytes(), format, Destined::Usually(stream), options)?;
        return Ok(accepted(events::commit_publication(caller, publication)?));
    }
    let document = bdpl_xml::parse(text, caller.settings().limits.xml_depth).map_err(Fault::from)?;
    let messages = match Envelope::open(&document).and_then(|envelope| envelope.operation()) {
        Ok((Operation::Notify, notify)) => Message::all_in(notify)?,
        // Its headers may hold a password, which must not become an event.
        Err(fault) if document.root_element().tag_name().name() == "Envelope" => return Err(fault.into()),
        Ok((operation, _)) => {
            return Err(Fault::new(Kind::Base, format!("expected a Notify, found {operation:?}")).into());
        }
        Err(_) => vec![Message::bare(document.root_element())],
    };
    notify(caller, &messages, Some(stream), call)
}

pub(super) fn current_message(caller: &Caller, stream: &Term) -> Result<Reply, SoapError> {
    caller.require(Mode::Read, stream)?;
    let store = &caller.context.store;
    let screen = screen_for(caller.policy()?, caller.name().clone(), stream);
    // If the caller sees the stream only in part, even that the last event is another's would tell something.
    let last = if screen.is_some() { 0 } else { store.stream(stream).last };
    let found =
        store.scan(Scan::new(stream, last.max(1)..last + 1)).next().transpose().map_err(BusError::from)?;
    let none = || {
        Fault::new(Kind::NoCurrentMessageOnTopic, format!("the stream {stream} has no event"))
            .coded(Code::NotFound.name(), true)
    };
    Ok(Reply::Messages(payload_of(&found.ok_or_else(none)?.logged.event)))
}

fn options_for_messages(
    caller: &Caller,
    call: &Call,
) -> Result<impl Iterator<Item = ReadOptions>, ServiceError> {
    caller.spend(0)?;
    let options = input::read_options(caller, "", call.bytes, call.idempotency_key.as_deref());
    Ok((1..).map(move |number: usize| ReadOptions { name: format!("message {number}"), ..options.clone() }))
}

/// Each round would make a new event of an XML message, without end.
fn check_no_loop(caller: &Caller, call: &Call) -> Result<(), ServiceError> {
    if let Some(id) = &call.delivery_of
        && let Ok(sender) = caller.context.subscriptions.get(id)
        && sender.settings.wsn.is_some()
        && sender.settings.callback.is_some()
    {
        let detail = "this Notify comes from this server's own subscription, and would go round for ever";
        return Err(ServiceError::new(Code::BadRequest, detail));
    }
    Ok(())
}

fn accepted(Published { receipt, warnings, .. }: Published) -> Reply {
    Reply::Accepted { position: receipt.position, warning: warnings.first().map(ToString::to_string) }
}
