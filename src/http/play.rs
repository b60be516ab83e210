//! The REST interface of the PLAY platform, over the same streams, subscriptions and queries as ours.

use bdpl::{Term, vocab};
use bdpl_bus::wsn::TopicName;
use bdpl_governance::Mode;
use percent_encoding::{percent_decode, utf8_percent_encode};
use serde_json::{Value, json};
use warp::http::{StatusCode, header};

use super::body::Text;
use super::request::{Request, bad_request};
use super::response::{self, IN_PATH, Reply, Response, WithHeader};
use super::{routes, soap};
use crate::platform::{Code, Problem, Rebuff, Registration, Session, fresh_uuid};

pub(super) fn problem(problem: &Problem) -> Response {
    response::with_advice(message(response::status(problem.code.status()), &problem.detail), problem)
}

fn message(status: StatusCode, text: &str) -> Response {
    response::json(status, &json!({ "message": text }))
}

pub(super) async fn publish(mut request: Request) -> Reply {
    request.session.check_publishing(None)?;
    let form = Form::read(&mut request).await?;
    let call = soap::call(&request, form.text.bytes.len());
    let publish = request.run(move |session, _| {
        let stream = stream_of(&form.field("resource")?);
        session.publish_any(&form.field("message")?, &stream, &call).map_err(|rebuff| match rebuff {
            Rebuff::Problem(problem) => problem,
            Rebuff::Fault(fault) => Problem::new(
                if fault.code == Code::TooLarge.name() { Code::TooLarge } else { Code::BadSyntax },
                fault,
            ),
        })
    });
    Ok(soap::with_receipt(message(StatusCode::OK, "published"), &publish.await?))
}

pub(super) async fn subscribe(mut request: Request) -> Reply {
    let (fields, base) = (request.json().await?, request.base());
    let field = |name: &str| {
        let text = fields.get(name).and_then(Value::as_str).map(str::trim).filter(|text| !text.is_empty());
        text.map(str::to_owned)
            .ok_or_else(|| bad_request(format!("expected `{name}` as a string in the JSON")))
    };
    let (stream, subscriber) = (stream_of(&field("resource")?), field("subscriber")?);
    let subscribe = request.run(move |session, _| {
        let id = session.subscribe_for_notify(&stream, &subscriber, &base)?;
        Ok(describe_subscription(&base, &session.subscription(&id)?))
    });
    created(subscribe.await?)
}

pub(super) async fn subscriptions(request: Request) -> Reply {
    let (all, base) = (request.run(|session, _| session.subscriptions()).await?, request.base());
    let pushed = all.iter().filter(|one| one["callback"].is_string());
    response::ok(Vec::from_iter(pushed.map(|one| describe_subscription(&base, one))))
}

pub(super) async fn subscription(request: Request) -> Reply {
    response::ok(describe_subscription(
        &request.base(),
        &request.run(|session, id| session.subscription(id)).await?,
    ))
}

fn describe_subscription(base: &str, ours: &Value) -> Value {
    let [id, stream] = ["id", "stream"].map(|name| ours[name].as_str().unwrap_or_default());
    let is_of_topics = ours["kind"] == "soap" && (stream == "*" || stream.starts_with('{'));
    json!({
        "subscription_id": id, "resource": if is_of_topics { stream.to_owned() } else { vocab::stream(stream).text().to_owned() },
        "subscriber": ours["callback"], "resource_url": url(base, "subscriptions", id),
    })
}

pub(super) async fn register(mut request: Request) -> Reply {
    let (query, base) = (registration(&mut request).await?, request.base());
    let register = request.run(move |session, _| {
        let id = fresh_uuid();
        session.register(Some(&id), query).and_then(|_| describe_pattern(session, &base, &id))
    });
    match register.await {
        Err(refusal) if refusal.code == Code::Forbidden => {
            let refusal = routes::report(&request.session, &format!("POST {}", request.path), refusal);
            Ok(message(StatusCode::PRECONDITION_FAILED, &refusal.detail))
        }
        outcome => created(outcome?),
    }
}

pub(super) async fn analyze(mut request: Request) -> Reply {
    let query = registration(&mut request).await?;
    response::ok(request.run(move |session, _| session.analyze(&query)).await?)
}

pub(super) async fn patterns(request: Request) -> Reply {
    let base = request.base();
    let list = request.run(move |session, _| {
        let describe = |query: &Value| describe_pattern(session, &base, query["id"].as_str()?).ok();
        Ok(Vec::from_iter(session.standing_queries()?.iter().filter_map(describe)))
    });
    response::ok(list.await?)
}

pub(super) async fn pattern(request: Request) -> Reply {
    let base = request.base();
    response::ok(request.run(move |session, id| describe_pattern(session, &base, id)).await?)
}

async fn registration(request: &mut Request) -> Result<Registration, Problem> {
    Ok(Registration {
        text: Form::read(request).await?.field("pattern")?,
        since: None,
        uses_arrival_time: true,
    })
}

fn describe_pattern(session: &Session, base: &str, id: &str) -> Result<Value, Problem> {
    Ok(
        json!({ "pattern_id": id, "data": session.query_text(id)?, "resource_url": url(base, "patterns", id) }),
    )
}

pub(super) async fn topics(request: Request) -> Reply {
    list_streams(request, describe_topic).await
}

pub(super) async fn topic(request: Request) -> Reply {
    show_stream(request, describe_topic).await
}

pub(super) async fn streams(request: Request) -> Reply {
    list_streams(request, describe_stream).await
}

pub(super) async fn stream(request: Request) -> Reply {
    show_stream(request, describe_stream).await
}

pub(super) async fn access(request: Request) -> Reply {
    let last = request.path.rsplit('/').next().unwrap_or_default();
    let mode: Mode = percent_decode(last.as_bytes()).decode_utf8_lossy().parse()?;
    request.run(move |session, name| session.check_access(mode, &stream_of(name))).await?;
    Ok(message(StatusCode::OK, &format!("`{mode}` is allowed")))
}

/// Given the server's URL.
type Describe = fn(&str, &Term) -> Option<Value>;

async fn list_streams(request: Request, describe: Describe) -> Reply {
    let (all, base) = (request.run(|session, _| session.stream_names()).await?, request.base());
    response::ok(Vec::from_iter(all.iter().filter_map(|stream| describe(&base, stream))))
}

async fn show_stream(request: Request, describe: Describe) -> Reply {
    let (all, name) = (
        request.run(|session, _| session.stream_names()).await?,
        request.name.as_deref().unwrap_or_default(),
    );
    let found = [vocab::stream(name), stream_of(name)].into_iter().find(|stream| all.contains(stream));
    let described = found.and_then(|stream| describe(&request.base(), &stream));
    response::ok(
        described.ok_or_else(|| Problem::new(Code::NotFound, format!("there is no stream `{name}`")))?,
    )
}

fn describe_topic(base: &str, stream: &Term) -> Option<Value> {
    let TopicName { namespace, path } = TopicName::of(stream)?;
    let prefix = if namespace == vocab::STREAMS { "s" } else { "t" };
    Some(
        json!({ "name": path, "ns": namespace, "prefix": prefix, "resource_url": url(base, "topics", &vocab::name_of_stream(stream)) }),
    )
}

fn describe_stream(base: &str, stream: &Term) -> Option<Value> {
    Some(json!({ "id": stream.text(), "resource_url": url(base, "streams", &vocab::name_of_stream(stream)) }))
}

/// PLAY's clients name a stream with or without `#stream`.
fn stream_of(resource: &str) -> Term {
    let stream = vocab::stream(resource.trim());
    if stream.text().contains('#') { stream } else { vocab::stream(&format!("{}#stream", stream.text())) }
}

fn url(base: &str, collection: &str, name: &str) -> String {
    format!("{base}/play/api/v1/platform/{collection}/{}", utf8_percent_encode(name, IN_PATH))
}

fn created(described: Value) -> Reply {
    let location = described["resource_url"].as_str().unwrap_or_default();
    Ok(response::json(StatusCode::CREATED, &described).with(header::LOCATION, location))
}

struct Form {
    text: Text,
    charset: Option<String>,
}

impl Form {
    async fn read(request: &mut Request) -> Result<Self, Problem> {
        if !request.has_no_media_type() {
            return Err(Problem::new(
                Code::UnsupportedMediaType,
                "expected a form, as application/x-www-form-urlencoded",
            ));
        }
        Ok(Self { text: request.text().await?, charset: request.charset() })
    }

    /// Java's clients may encode it in Latin-1, which the usual reader of forms would garble in silence.
    fn field(&self, name: &str) -> Result<String, Problem> {
        let mut pairs = self.text.bytes.split(|byte| *byte == b'&');
        let value = pairs
            .find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
            .filter(|value| !value.is_empty());
        let value = value.ok_or_else(|| bad_request(format!("expected the field `{name}` in the form")))?;
        let spaced = Vec::from_iter(value.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }));
        let bytes = Vec::from_iter(percent_decode(&spaced));
        let text = bdpl_xml::decode(&bytes, self.charset.as_deref().or(Some("utf-8")));
        text.map(Into::into).map_err(|cause| Problem::new(Code::BadSyntax, format!("`{name}`: {cause}")))
    }
}
