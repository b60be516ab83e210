//! WS-Notification over HTTP.

use bdpl_bus::{POSITION_HEADER, SUBSCRIPTION_HEADER};
use bdpl_wsn::{self as wsn, Envelope, Fault, Kind, Manner, Operation};
use warp::http::{StatusCode, header};

use super::access;
use super::request::{Request, blocking};
use super::response::{self, Reply, Response, WithHeader};
use super::route::{Content, Route};
use crate::answer::Answer;
use crate::error::{Code, ServiceError};
use crate::services::Caller;
use crate::services::wsn::{Call, SoapError, carry_out};

/// The media types of SOAP 1.1 and 1.2.
pub(super) const ENVELOPES: [Content; 2] = [Content::text("text/xml"), Content::text("application/soap+xml")];

pub(super) fn routes() -> Vec<Route> {
    let wsdl = |line, name: &str| {
        Route::new(line, describe, &format!("describe{name}"), "Get the WSDL").open().lenient().gives(
            200,
            "WSDL 1.1.",
            [Content::text("text/xml")],
        )
    };
    let soap = |line, name: &str| {
        Route::new(
            line,
            answer,
            &format!("call{name}"),
            "Send a SOAP request, which may have its token in a UsernameToken",
        )
        .lenient()
        .reads(ENVELOPES)
        .gives(200, "The reply.", ENVELOPES)
        .gives(202, "A Notify is on disk.", [])
    };
    vec![
        wsdl("GET /wsn", "Broker"),
        soap("POST /wsn", "Broker"),
        soap("POST /wsn/subscriptions/{id}", "Subscription"),
        soap("POST /wsn/pull-points/{id}", "PullPoint"),
        soap("POST /wsn/registrations/{id}", "Registration"),
        wsdl("GET /petals/services/NotificationConsumerPortService", "PetalsConsumer"),
        soap("POST /petals/services/NotificationConsumerPortService", "PetalsConsumer"),
        wsdl("GET /petals/services/NotificationProducerPortService", "PetalsProducer"),
        soap("POST /petals/services/NotificationProducerPortService", "PetalsProducer"),
        wsdl("GET /petals/services/SubscriptionManagerPortService", "PetalsManager"),
        soap("POST /petals/services/SubscriptionManagerPortService", "PetalsManager"),
    ]
}

async fn describe(request: Request) -> Reply {
    let answer = Answer { media_type: "text/xml", body: wsn::wsdl(&request.base()).into() };
    Ok(response::document(answer, false, ()))
}

async fn answer(mut request: Request) -> Reply {
    request.body.keeps_encoding = true;
    request.body.is_unsigned = request.caller.enter().is_err();
    let text = request.text().await?;
    blocking(move || {
        let text = text;
        let manner = Manner::of_media_type(&request.media_type());
        let mut exchange = Exchange { request, manner, operation: None };
        Ok(exchange.carry_out(&text.bytes).unwrap_or_else(|error| exchange.refuse(error)))
    })
    .await
}

/// What is known of a request so far, which decides the form of a fault.
struct Exchange {
    request: Request,
    manner: Manner,
    operation: Option<Operation>,
}

impl Exchange {
    fn carry_out(&mut self, bytes: &[u8]) -> Result<Response, SoapError> {
        let text = bdpl_xml::decode(bytes, self.request.media_parameter("charset").as_deref())
            .map_err(|cause| ServiceError::new(Code::BadSyntax, cause))?;
        let document =
            bdpl_xml::parse(&text, self.request.caller.settings().limits.xml_depth).map_err(Fault::from)?;
        let envelope = Envelope::open(&document)?;
        self.manner = envelope.manner.clone();
        if self.request.body.is_unsigned {
            self.request.caller = self.sign_in(&envelope)?;
        }
        let (operation, element) = envelope.operation()?;
        self.operation = Some(operation);
        let asked = wsn::Request::read(&envelope, (operation, element), &self.request.path)?;
        let call = call(&self.request, bytes.len());
        let reply = carry_out(&self.request.caller, asked, &call)?;
        Ok(match self.manner.reply(operation, &reply, &call.base) {
            Some(xml) => response::document(
                Answer { media_type: self.manner.version.media_type(), body: xml.into() },
                self.request.takes_gzip(),
                (),
            ),
            None => with_receipt(response::empty(StatusCode::ACCEPTED), &reply),
        })
    }

    fn sign_in(&self, envelope: &Envelope<'_>) -> Result<Caller, SoapError> {
        let node = &self.request.server.node;
        // Any page can make a browser send what needs no token.
        let guest =
            || node.guest().filter(|_| !access::is_of_unknown_page(&node.settings, &self.request.headers));
        match envelope.password()? {
            Some(token) => Ok(node.sign_in(Some(&token))?),
            None if let Some(guest) = guest() => Ok(guest.enter().map(|()| guest)?),
            None => {
                let detail = "there is no token: send one by Bearer, or as the password of Basic or of a UsernameToken. \
                              For clients that can do neither, the server has the setting soap_guest";
                Err(ServiceError::new(Code::Unauthorized, detail).into())
            }
        }
    }

    fn refuse(&self, error: SoapError) -> Response {
        match error {
            SoapError::Fault(own) => fault(&self.manner, &own, own.status(self.manner.version)),
            SoapError::Service(cause) => {
                let operation = self.operation.map(|operation| format!(" {operation:?}")).unwrap_or_default();
                let cause = response::report(
                    &self.request.caller,
                    &format!("POST {}{operation}", self.request.path),
                    cause,
                );
                problem(&self.manner, self.operation, &cause)
            }
        }
    }
}

pub(super) fn call(request: &Request, bytes: usize) -> Call {
    let delivery_of = request.header(SUBSCRIPTION_HEADER).map(str::to_owned);
    Call { base: request.base(), bytes, idempotency_key: request.idempotency_key(), delivery_of }
}

/// The answer to a Notify has no body.
pub(super) fn with_receipt(response: Response, reply: &wsn::Reply) -> Response {
    let wsn::Reply::Accepted { position, warning } = reply else { return response };
    let response = response.with(POSITION_HEADER, position);
    match warning.as_deref().and_then(|warning| warning.lines().next()) {
        Some(first_line) => response.with_warning(first_line),
        None => response,
    }
}

/// Writes an error as the fault that the standard gives the operation for it.
pub(super) fn problem(manner: &Manner, operation: Option<Operation>, error: &ServiceError) -> Response {
    let kind = match (error.code, operation) {
        (Code::Unauthorized, _) => Kind::FailedAuthentication,
        (_, None) => Kind::Base,
        (Code::NotFound, Some(operation)) if operation != Operation::Subscribe => Kind::ResourceUnknown,
        (Code::Forbidden, Some(Operation::GetCurrentMessage)) => Kind::TopicNotSupported,
        (Code::Forbidden, Some(Operation::RegisterPublisher)) => Kind::PublisherRegistrationRejected,
        (_, Some(operation)) => operation.usual_fault(),
    };
    let status = error.code.status();
    let told = Fault::new(kind, error).coded(error.code.name(), status < 500 && status != 429);
    // SOAP has its own statuses for faults. But a toolkit sends Basic only after a 401, and a wrong address is HTTP's matter.
    let is_of_http = status == 401 || (operation.is_none() && matches!(status, 404 | 405));
    response::with_advice(
        fault(manner, &told, if is_of_http { status } else { told.status(manner.version) }),
        error,
    )
}

fn fault(manner: &Manner, fault: &Fault, status: u16) -> Response {
    let mut response =
        Response::new(manner.fault(fault).into()).with(header::CONTENT_TYPE, manner.version.media_type());
    *response.status_mut() = response::status(status);
    response
}
