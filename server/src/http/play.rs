//! The REST interface of the PLAY platform, over the same streams, subscriptions and queries as ours.

use bdpl_event::{Term, vocab};
use bdpl_governance::Mode;
use bdpl_wsn::TopicName;
use percent_encoding::{percent_decode, utf8_percent_encode};
use schemars::{JsonSchema, Schema, json_schema};
use serde::Serialize;
use serde_json::{Value, json};
use warp::http::{StatusCode, header};

use super::body::Text;
use super::request::{Request, bad_request};
use super::response::{self, IN_PATH, Reply, Response, WithHeader};
use super::route::{Content, Route};
use super::soap;
use crate::error::{Code, ServiceError};
use crate::ids::fresh_uuid;
use crate::services::queries::{self, Analysis, Registration};
use crate::services::subscriptions::{self, ShownSubscription, SubscriptionKind};
use crate::services::wsn::{self, SoapError};
use crate::services::{Caller, events, streams};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PlayMessage")]
pub(super) struct Message {
    message: String,
}

#[derive(Serialize, JsonSchema)]
struct PlaySubscription {
    subscription_id: String,
    resource: String,
    subscriber: Option<String>,
    resource_url: String,
}

#[derive(Serialize, JsonSchema)]
struct PlayPattern {
    pattern_id: String,
    /// Its text.
    data: String,
    resource_url: String,
}

#[derive(Serialize, JsonSchema)]
struct PlayTopic {
    name: String,
    ns: String,
    prefix: &'static str,
    resource_url: String,
}

#[derive(Serialize, JsonSchema)]
struct PlayStream {
    id: String,
    resource_url: String,
}

pub(super) fn problem(error: &ServiceError) -> Response {
    response::with_advice(message(response::status(error.code.status()), &error.detail), error)
}

fn message(status: StatusCode, text: &str) -> Response {
    response::json(status, &Message { message: text.to_owned() })
}

/// An object with these fields.
fn texts(names: &[&str]) -> Schema {
    let fields =
        Value::from_iter(names.iter().map(|name| (*name, json!({ "type": "string", "minLength": 1 }))));
    json_schema!({ "type": "object", "properties": fields, "required": names })
}

pub(super) fn routes() -> Vec<Route> {
    const FORM: &str = "application/x-www-form-urlencoded";
    let said = [Content::json::<Message>()];
    let pattern_form = [Content::shaped(FORM, |_| texts(&["pattern"]))];
    let routes = [
        Route::new("POST /play/api/v1/platform/publish", publish, "playPublish", "Publish a message")
            .reads([Content::shaped(FORM, |_| texts(&["resource", "message"]))])
            .gives(200, "It is on disk.", said)
            .fails([Code::Conflict, Code::WrongStream, Code::FutureTime]),
        Route::new(
            "GET /play/api/v1/platform/subscriptions",
            subscriptions,
            "playListSubscriptions",
            "List the subscriptions that have a callback",
        )
        .gives(200, "The subscriptions.", [Content::json::<Vec<PlaySubscription>>()]),
        Route::new(
            "POST /play/api/v1/platform/subscriptions",
            subscribe,
            "playSubscribe",
            "Have a stream sent as SOAP Notify",
        )
        .reads([Content::shaped("application/json", |_| texts(&["resource", "subscriber"]))])
        .gives(201, "It is made.", [Content::json::<PlaySubscription>()])
        .fails([Code::OutboundNotAllowed]),
        Route::new(
            "GET /play/api/v1/platform/subscriptions/{id}",
            subscription,
            "playGetSubscription",
            "Show a subscription",
        )
        .gives(200, "The subscription.", [Content::json::<PlaySubscription>()]),
        Route::new(
            "DELETE /play/api/v1/platform/subscriptions/{id}",
            super::subscriptions::remove,
            "playUnsubscribe",
            "Remove a subscription",
        )
        .gives(204, "It is gone.", []),
        Route::new("GET /play/api/v1/platform/patterns", patterns, "playListPatterns", "List the queries")
            .gives(200, "The queries.", [Content::json::<Vec<PlayPattern>>()]),
        Route::new(
            "POST /play/api/v1/platform/patterns",
            register,
            "playAddPattern",
            "Register a query, with TIME arrival",
        )
        .reads(pattern_form)
        .gives(201, "It is registered.", [Content::json::<PlayPattern>()])
        .gives(412, "A permission is lacking.", said)
        .fails([Code::BadQuery]),
        Route::new(
            "POST /play/api/v1/platform/patterns/analyze",
            analyze,
            "playAnalyze",
            "Tell what a query reads and writes",
        )
        .reads(pattern_form)
        .gives(200, "Its streams.", [Content::json::<Analysis>()])
        .fails([Code::BadQuery]),
        Route::new("GET /play/api/v1/platform/patterns/{id}", pattern, "playGetPattern", "Show a query")
            .gives(200, "The query.", [Content::json::<PlayPattern>()]),
        Route::new(
            "DELETE /play/api/v1/platform/patterns/{id}",
            super::queries::remove,
            "playDeletePattern",
            "Remove a query",
        )
        .gives(204, "It is gone.", []),
        Route::new(
            "GET /play/api/v1/platform/topics",
            topics,
            "playListTopics",
            "List the streams as topics",
        )
        .gives(200, "The topics.", [Content::json::<Vec<PlayTopic>>()]),
        Route::new(
            "GET /play/api/v1/platform/topics/{stream}",
            topic,
            "playGetTopic",
            "Show a stream as a topic",
        )
        .gives(200, "The topic.", [Content::json::<PlayTopic>()]),
        Route::new("GET /play/api/v1/platform/streams", streams, "playListStreams", "List the streams")
            .gives(200, "The streams.", [Content::json::<Vec<PlayStream>>()]),
        Route::new("GET /play/api/v1/platform/streams/{stream}", stream, "playGetStream", "Show a stream")
            .gives(200, "The stream.", [Content::json::<PlayStream>()]),
        Route::new(
            "GET /play/api/v1/platform/streams/{stream}/access/{mode}",
            access,
            "playCheckAccess",
            "Ask whether the caller has a mode",
        )
        .gives(200, "It has.", said),
    ];
    routes.map(Route::lenient).into()
}

async fn publish(mut request: Request) -> Reply {
    events::check_publishing(&request.caller, None)?;
    let form = Form::read(&mut request).await?;
    let call = soap::call(&request, form.text.bytes.len());
    let publish = request.run(move |caller, _| {
        let stream = stream_of(&form.field("resource")?);
        wsn::publish_any(caller, &form.field("message")?, &stream, &call).map_err(|error| match error {
            SoapError::Service(error) => error,
            SoapError::Fault(fault) => ServiceError::new(
                if fault.code == Code::TooLarge.name() { Code::TooLarge } else { Code::BadSyntax },
                fault,
            ),
        })
    });
    Ok(soap::with_receipt(message(StatusCode::OK, "published"), &publish.await?))
}

async fn subscribe(mut request: Request) -> Reply {
    let fields = request.json().await?;
    let base = request.base();
    let field = |name: &str| {
        let text = fields.get(name).and_then(Value::as_str).map(str::trim).filter(|text| !text.is_empty());
        text.map(str::to_owned)
            .ok_or_else(|| bad_request(format!("expected `{name}` as a string in the JSON")))
    };
    let stream = stream_of(&field("resource")?);
    let subscriber = field("subscriber")?;
    let subscribe = request.run(move |caller, _| {
        let id = wsn::subscribe_for_notify(caller, &stream, &subscriber, &base)?;
        Ok(describe_subscription(&base, subscriptions::show(caller, &id)?))
    });
    subscribe.await.map(|made| created(&made.resource_url, &made))
}

async fn subscriptions(request: Request) -> Reply {
    let all = request.run(|caller, _| subscriptions::list(caller, false)).await?;
    let base = request.base();
    let pushed = all.into_iter().filter(|one| one.callback.is_some());
    response::ok(Vec::from_iter(pushed.map(|one| describe_subscription(&base, one))))
}

async fn subscription(request: Request) -> Reply {
    response::ok(describe_subscription(&request.base(), request.run(subscriptions::show).await?))
}

fn describe_subscription(base: &str, ours: ShownSubscription) -> PlaySubscription {
    let ShownSubscription { id, stream, callback, kind, .. } = ours;
    let is_of_topics = kind == SubscriptionKind::Soap && (stream == "*" || stream.starts_with('{'));
    PlaySubscription {
        resource: if is_of_topics { stream } else { vocab::stream(&stream).text().to_owned() },
        subscriber: callback,
        resource_url: url(base, "subscriptions", &id),
        subscription_id: id,
    }
}

async fn register(mut request: Request) -> Reply {
    let query = registration(&mut request).await?;
    let base = request.base();
    let register = request.run(move |caller, _| {
        let id = fresh_uuid();
        queries::register(caller, Some(&id), query).and_then(|_| describe_pattern(caller, &base, &id))
    });
    match register.await {
        Err(refusal) if refusal.code == Code::Forbidden => {
            let refusal = response::report(&request.caller, &format!("POST {}", request.path), refusal);
            Ok(message(StatusCode::PRECONDITION_FAILED, &refusal.detail))
        }
        outcome => outcome.map(|made| created(&made.resource_url, &made)),
    }
}

async fn analyze(mut request: Request) -> Reply {
    let query = registration(&mut request).await?;
    response::ok(request.run(move |caller, _| queries::analyze(caller, &query)).await?)
}

async fn patterns(request: Request) -> Reply {
    let base = request.base();
    let list = request.run(move |caller, _| {
        let all = queries::list(caller, "", usize::MAX, false)?;
        Ok(Vec::from_iter(all.iter().filter_map(|query| describe_pattern(caller, &base, &query.id).ok())))
    });
    response::ok(list.await?)
}

async fn pattern(request: Request) -> Reply {
    let base = request.base();
    response::ok(request.run(move |caller, id| describe_pattern(caller, &base, id)).await?)
}

async fn registration(request: &mut Request) -> Result<Registration, ServiceError> {
    Ok(Registration {
        text: Form::read(request).await?.field("pattern")?,
        since: None,
        uses_arrival_time: true,
        spreads: false,
        is_as_of: false,
    })
}

fn describe_pattern(caller: &Caller, base: &str, id: &str) -> Result<PlayPattern, ServiceError> {
    Ok(PlayPattern {
        pattern_id: id.to_owned(),
        data: queries::text(caller, id)?,
        resource_url: url(base, "patterns", id),
    })
}

async fn topics(request: Request) -> Reply {
    list_streams(request, describe_topic).await
}

async fn topic(request: Request) -> Reply {
    show_stream(request, describe_topic).await
}

async fn streams(request: Request) -> Reply {
    list_streams(request, describe_stream).await
}

async fn stream(request: Request) -> Reply {
    show_stream(request, describe_stream).await
}

async fn access(request: Request) -> Reply {
    let last = request.path.rsplit('/').next().unwrap_or_default();
    let mode: Mode = percent_decode(last.as_bytes()).decode_utf8_lossy().parse()?;
    request.run(move |caller, name| caller.check_access(mode, &stream_of(name))).await?;
    Ok(message(StatusCode::OK, &format!("`{mode}` is allowed")))
}

/// Describes a stream, given the server's URL.
type Describe<T> = fn(&str, &Term) -> Option<T>;

async fn list_streams<T: Serialize>(request: Request, describe: Describe<T>) -> Reply {
    let all = request.run(|caller, _| streams::names(caller)).await?;
    let base = request.base();
    response::ok(Vec::from_iter(all.iter().filter_map(|stream| describe(&base, stream))))
}

async fn show_stream<T: Serialize>(request: Request, describe: Describe<T>) -> Reply {
    let all = request.run(|caller, _| streams::names(caller)).await?;
    let name = request.name.as_deref().unwrap_or_default();
    let found = [vocab::stream(name), stream_of(name)].into_iter().find(|stream| all.contains(stream));
    let described = found.and_then(|stream| describe(&request.base(), &stream));
    response::ok(
        described.ok_or_else(|| ServiceError::new(Code::NotFound, format!("there is no stream `{name}`")))?,
    )
}

fn describe_topic(base: &str, stream: &Term) -> Option<PlayTopic> {
    let TopicName { namespace, path } = TopicName::of(stream)?;
    let prefix = if namespace == vocab::STREAMS { "s" } else { "t" };
    Some(PlayTopic {
        name: path.to_string(),
        ns: namespace.to_string(),
        prefix,
        resource_url: url(base, "topics", &vocab::name_of_stream(stream)),
    })
}

fn describe_stream(base: &str, stream: &Term) -> Option<PlayStream> {
    Some(PlayStream {
        id: stream.text().to_owned(),
        resource_url: url(base, "streams", &vocab::name_of_stream(stream)),
    })
}

/// PLAY's clients name a stream with or without `#stream`.
fn stream_of(resource: &str) -> Term {
    let stream = vocab::stream(resource.trim());
    if stream.text().contains('#') { stream } else { vocab::stream(&format!("{}#stream", stream.text())) }
}

fn url(base: &str, collection: &str, name: &str) -> String {
    format!("{base}/play/api/v1/platform/{collection}/{}", utf8_percent_encode(name, IN_PATH))
}

fn created(location: &str, described: &impl Serialize) -> Response {
    response::json(StatusCode::CREATED, described).with(header::LOCATION, location)
}

struct Form {
    text: Text,
    charset: Option<String>,
}

impl Form {
    async fn read(request: &mut Request) -> Result<Self, ServiceError> {
        if !request.has_no_media_type() {
            return Err(ServiceError::new(
                Code::UnsupportedMediaType,
                "expected a form, as application/x-www-form-urlencoded",
            ));
        }
        request.body.keeps_encoding = true;
        Ok(Self { text: request.text().await?, charset: request.media_parameter("charset") })
    }

    /// Java's clients may encode it in Latin-1, which the usual reader of forms would garble in silence.
    fn field(&self, name: &str) -> Result<String, ServiceError> {
        let mut pairs = self.text.bytes.split(|byte| *byte == b'&');
        let value = pairs
            .find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
            .filter(|value| !value.is_empty());
        let value = value.ok_or_else(|| bad_request(format!("expected the field `{name}` in the form")))?;
        let spaced = Vec::from_iter(value.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }));
        let bytes = Vec::from_iter(percent_decode(&spaced));
        let text = bdpl_xml::decode(&bytes, self.charset.as_deref().or(Some("utf-8")));
        text.map(Into::into).map_err(|cause| ServiceError::new(Code::BadSyntax, format!("`{name}`: {cause}")))
    }
}
