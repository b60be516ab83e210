//! Mail: each batch is one message in plain text, to the addresses of a `mailto:` callback.

mod settings;

use std::sync::Arc;
use std::time::Duration;

use bdpl_bus::{BusError, Push, Settings};
use bdpl_event::{printable, vocab};
use lettre::address::Envelope;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp;
use lettre::{Address, AsyncTransport, Message};
use percent_encoding::percent_decode_str;
use serde_json::Value;
pub use settings::{Smtp, Table};

use crate::callback::delivery_id;
use crate::error::blocking;
use crate::push::{Pusher, Subscriber};
use crate::templates::{Markup, RETRACTED, Templates};
use crate::{Batch, ConnectorError, Sink};

const MOST_RECIPIENTS: usize = 50;
const LONGEST_SUBJECT: usize = 200;
const MOST_TEXT_BYTES: usize = 8 << 20;
/// The library's own timeout is only on connecting.
const LONGEST_EXCHANGE: Duration = Duration::from_secs(120);
const USUAL_BODY: &str = "{{ default_text }}";

pub fn push(smtp: Option<&Smtp>, subscription: &str, settings: &Settings) -> Arc<dyn Push> {
    let mail = Mail::new(smtp, subscription, settings).map(Arc::new);
    Arc::new(Pusher(MailSink { mail, reached: (String::new(), Vec::new()) }))
}

#[derive(Clone)]
struct MailSink {
    /// The server's settings may no longer allow a stored subscription. Its events then wait, and each delivery says why.
    mail: Result<Arc<Mail>, BusError>,
    /// The id of the last message, and those who have got it, so that a refusal of another recipient does not repeat it.
    reached: (String, Vec<Address>),
}

struct Mail {
    smtp: Smtp,
    subscription: String,
    recipients: Vec<Address>,
    subject: (String, Templates),
    body: (String, Templates),
}

fn wrong(cause: impl Into<String>) -> BusError {
    BusError::WrongSettings(cause.into())
}

/// Reads `mailto:` and addresses with commas between them (RFC 6068).
fn read_recipients(callback: &str, smtp: &Smtp) -> Result<Vec<Address>, BusError> {
    let (_, list) = callback.split_once(':').unwrap_or_default();
    if list.contains('?') {
        return Err(wrong(
            "expected only addresses after `mailto:`: `subject` and `body` are settings of their own",
        ));
    }
    let mut recipients = Vec::new();
    for text in percent_decode_str(list).decode_utf8_lossy().split(',').map(str::trim) {
        // With `%`, `!` or quotes before the `@`, an address can ask a relay to pass the mail on to any domain.
        let address =
            text.parse::<Address>().ok().filter(|address| !address.user().contains(['%', '!', '"', '@']));
        let address = address.ok_or_else(|| {
            wrong(format!(
                "expected an address such as ops@example.org after `mailto:`, found `{}`",
                printable(text)
            ))
        })?;
        if !smtp.may_write_to(address.domain()) {
            let domain = address.domain().to_owned();
            return Err(bdpl_net::OutboundError::DomainNotAllowed(domain).into());
        }
        if !recipients.contains(&address) {
            recipients.push(address);
        }
        if recipients.len() > MOST_RECIPIENTS {
            return Err(wrong(format!("expected at most {MOST_RECIPIENTS} addresses")));
        }
    }
    Ok(recipients)
}

impl Mail {
    fn new(smtp: Option<&Smtp>, subscription: &str, settings: &Settings) -> Result<Self, BusError> {
        let smtp =
            smtp.ok_or_else(|| wrong("this server sends no mail: its settings file has no table [smtp]"))?;
        let body = match &settings.body {
            None => USUAL_BODY,
            Some(Value::String(text)) => text,
            Some(_) => return Err(wrong("expected one string as the body of a mail")),
        };
        let stream = vocab::name_of_stream(&vocab::stream(&settings.stream)).replace('{', "(");
        let compile = |name, text: String| {
            Templates::new(Markup::None, [(name, &Value::from(text.as_str()))])
                .map(|templates| (text, templates))
        };
        Ok(Self {
            smtp: smtp.clone(),
            subscription: subscription.to_owned(),
            recipients: read_recipients(settings.callback.as_deref().unwrap_or_default(), smtp)?,
            subject: compile("subject", settings.subject.clone().unwrap_or(stream))?,
            body: compile("body", body.to_owned())?,
        })
    }

    /// Gives the message's id and its bytes.
    fn compose(&self, batch: &Batch) -> Result<(String, Vec<u8>), ConnectorError> {
        let id = delivery_id(&self.subscription, &batch.events, batch.is_test);
        let mut builder = Message::builder()
            .from(self.smtp.from.clone())
            .subject(self.subject(batch)?)
            .message_id(Some(format!("<{id}@{}>", self.smtp.from.email.domain())))
            .header(ContentType::TEXT_PLAIN)
            // No one's automatic reply is wanted (RFC 3834).
            .raw_header(HeaderValue::new(
                HeaderName::new_from_ascii_str("Auto-Submitted"),
                "auto-generated".to_owned(),
            ));
        for address in &self.recipients {
            builder = builder.to(address.clone().into());
        }
        let message =
            builder.body(self.text(batch)?).map_err(|error| ConnectorError::Refused(error.to_string()))?;
        Ok((id, message.formatted()))
    }

    fn subject(&self, batch: &Batch) -> Result<String, ConnectorError> {
        let (source, templates) = &self.subject;
        let mut rendering = templates.begin(batch, &batch.events);
        let text = rendering.render(source)?;
        let words = Vec::from_iter(
            text.split(|letter: char| letter.is_whitespace() || letter.is_control())
                .filter(|word| !word.is_empty()),
        );
        let line: String = words.join(" ").chars().take(LONGEST_SUBJECT).collect();
        // A subject that is of all events is marked only if all are retractions.
        let are_all_retractions = batch.events.iter().all(|stored| stored.logged.is_retraction);
        let is_marked = rendering.needs_mark && (are_all_retractions || !templates.takes_batches());
        let mark = if batch.is_test {
            "Test: "
        } else if is_marked {
            RETRACTED
        } else {
            ""
        };
        Ok(match batch.events.len() {
            count if count > 1 && !templates.takes_batches() => {
                format!("{mark}{line} (and {} more)", count - 1)
            }
            _ => format!("{mark}{line}"),
        })
    }

    /// A template of one event is rendered for each, so that a digest leaves none out.
    fn text(&self, batch: &Batch) -> Result<String, ConnectorError> {
        let (source, templates) = &self.body;
        let mut text = String::new();
        if batch.lost_before.is_some() {
            text.push_str("Some earlier events were deleted before they could be sent.\n\n");
        }
        let mut rest = &batch.events[..];
        while !rest.is_empty() {
            let group = templates.next_group(rest);
            rest = &rest[group.len()..];
            let mut rendering = templates.begin(batch, group);
            text.push_str(if rendering.needs_mark { RETRACTED } else { "" });
            // A bare carriage return could end a line, or the message, for a server that reads it loosely.
            text.push_str(&rendering.render(source)?.trim_end().replace("\r\n", "\n").replace('\r', "\n"));
            text.push_str(if rest.is_empty() { "\n" } else { "\n\n" });
            if text.len() > MOST_TEXT_BYTES {
                let reason = format!("the mail would be larger than {MOST_TEXT_BYTES} bytes");
                return Err(ConnectorError::Undeliverable { reason, details: Value::Null });
            }
        }
        Ok(text)
    }

    async fn send(&self, recipients: Vec<Address>, bytes: &[u8]) -> Result<(), ConnectorError> {
        let whom = Vec::from_iter(recipients.iter().map(Address::to_string)).join(", ");
        let envelope = Envelope::new(Some(self.smtp.from.email.clone()), recipients);
        let envelope = envelope.map_err(|error| ConnectorError::Refused(error.to_string()))?;
        let sent =
            tokio::time::timeout(LONGEST_EXCHANGE, self.smtp.transport.send_raw(&envelope, bytes)).await;
        let Err(error) = sent.map_err(std::io::Error::from)? else { return Ok(()) };
        let reason = format!("the mail to {whom} was not taken: {}", printable(&error.to_string()));
        Err(match is_about_message(&error) {
            true => ConnectorError::Undeliverable { reason, details: Value::Null },
            false => ConnectorError::Refused(reason),
        })
    }
}

/// The codes 550 to 554 are about a mailbox or a message (RFC 5321, 4.2.3). Other lasting refusals, as of a password, concern all mail.
fn is_about_message(error: &smtp::Error) -> bool {
    error.status().is_some_and(|code| (550..=554).contains(&u16::from(code)))
}

impl Subscriber for MailSink {
    fn check(&self) -> Result<(), BusError> {
        self.mail.clone().map(drop)
    }
}

impl Sink for MailSink {
    async fn send(&mut self, batch: Batch, accepted: &mut usize) -> Result<(), ConnectorError> {
        let mail = self.mail.clone()?;
        let count = batch.events.len();
        let own = mail.clone();
        let (id, bytes) = blocking(move || own.compose(&batch)).await?;
        if self.reached.0 != id {
            self.reached = (id, Vec::new());
        }
        let waiting =
            Vec::from_iter(mail.recipients.iter().filter(|one| !self.reached.1.contains(one)).cloned());
        let mut outcome = if waiting.is_empty() { Ok(()) } else { mail.send(waiting.clone(), &bytes).await };
        // One address that is refused must not cost the others their mail.
        if waiting.len() > 1 && matches!(outcome, Err(ConnectorError::Undeliverable { .. })) {
            outcome = Ok(());
            for address in waiting {
                match mail.send(vec![address.clone()], &bytes).await {
                    Ok(()) => self.reached.1.push(address),
                    refusal @ Err(ConnectorError::Undeliverable { .. }) => outcome = refusal,
                    failure => return failure,
                }
            }
        }
        match outcome {
            // The fault is the address's, and smaller digests would only repeat the events to the others.
            Err(ConnectorError::Undeliverable { reason, .. }) if !self.reached.1.is_empty() => {
                Err(ConnectorError::PartlyTaken(reason))
            }
            outcome => outcome.map(|()| *accepted = count),
        }
    }
}
