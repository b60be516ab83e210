//! Publishing, and pages of a stream.

use bdpl_bus::{POSITION_HEADER, Published, write_events};
use bdpl_event::{EventFormat, Term, Time, vocab};
use bdpl_tables::{Findings, InputFormat, MOST_IDS_ASKED, OutputFormat, TableFormat};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use warp::http::{StatusCode, header};

use super::cloud_events::Attributes;
use super::request::{MOST_IN_PAGE, Request, bad_json, bad_request};
use super::response::{self, IN_PATH, Reply, WithHeader};
use super::route::{Content, Parameter, Route};
use super::{live, mapping};
use crate::answer::Answer;
use crate::error::{Code, ServiceError};
use crate::services::preview::{self, Preview};
use crate::services::{Caller, Input, events};

pub(super) const EVENT_FORMATS: &str =
    "In place of `Accept`: nquads, trig, jsonld, jsonl, json, csv or csv-exact.";

const EXAMPLE: &str = "PREFIX x: <http://example.org/>\n[] a x:Reading ; x:sensor x:s1 ; x:value 21.5 .\n";

#[derive(Serialize, JsonSchema)]
struct Receipt {
    accepted: u64,
    /// Events that were there already.
    duplicates: u64,
    position: u64,
    /// With `on-error=skip`: bad rows or events that were left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warnings: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EventIds {
    #[schemars(length(max = MOST_IDS_ASKED))]
    ids: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct StoredIds {
    /// Those of the ids that an event has, in a stream that the caller may publish to.
    stored: Vec<String>,
}

pub(super) fn position_header() -> Parameter {
    Parameter::whole("Bdpl-Position", "The position to go on after.", 0)
}

pub(super) fn routes() -> Vec<Route> {
    let reading = |route: Route| {
        route
            .takes(mapping::parameters())
            .reads([Content::text("application/trig").like(EXAMPLE)])
            .reads(["application/n-quads", "text/turtle", "application/n-triples"].map(Content::text))
            .reads([Content::document("application/ld+json")])
            .reads(Content::TABLES)
    };
    let publishing = |route: Route| {
        reading(route)
            .takes([
                Parameter::text("Idempotency-Key", "Makes a retry safe for events that have no id.").header()
            ])
            .gives(200, "The events are on disk.", [Content::json::<Receipt>()])
            .fails([Code::BadQuery, Code::Conflict, Code::WrongStream, Code::FutureTime, Code::RemoteFailure])
    };
    vec![
        publishing(Route::new(
            "POST /streams/{stream}/events",
            publish,
            "publish",
            "Publish events, all or none",
        )),
        publishing(Route::new(
            "POST /events",
            publish,
            "publishAnywhere",
            "Publish events that name their streams",
        )),
        reading(Route::new(
            "POST /preview",
            show_preview,
            "preview",
            "Show how a body would be read, and store nothing",
        ))
        .takes([Parameter::text("stream", "The stream whose options and findings count.")])
        .gives(200, "The first events, and how they were read.", [Content::json::<Preview>()])
        .fails([Code::BadQuery]),
        Route::new(
            "POST /streams/{stream}/findings",
            add_findings,
            "addFindings",
            "Add to what a stream remembers of its rows",
        )
        .may_read([Content::json::<Findings>()])
        .gives(204, "What was new is kept.", []),
        Route::new("POST /events/lookup", look_up, "lookUpIds", "Tell which of some ids are in use")
            .reads([Content::json::<EventIds>()])
            .gives(200, "The ids that are.", [Content::json::<StoredIds>()]),
        Route::new(
            "GET /streams/{stream}/events",
            read,
            "readEvents",
            "Read a page of events, or follow the stream live",
        )
        .takes([
            Parameter::whole("after", "Begin after this position.", 0),
            Parameter::whole(
                "limit",
                "The most events in a page: 1,000 by default, and never over 10,000.",
                1,
            ),
            Parameter::whole("last", "In place of all these: the latest so many events.", 1),
            Parameter::time("from", "For a page: only events of this time or later."),
            Parameter::time("to", "For a page: only events of this time or earlier."),
            Parameter::format(EVENT_FORMATS),
            Parameter::choice(
                "retractions",
                "`false` leaves the retractions of results out.",
                &["true", "false"],
            ),
            Parameter::text("filter", "Live only: what could stand in an EVENT block."),
            Parameter::text("Last-Event-ID", "Live only: go on after this position.").header(),
        ])
        .gives(
            200,
            "Events, oldest first. With `Accept: text/event-stream`, they go on coming.",
            Content::EVENTS.into_iter().chain([Content::text(live::MEDIA_TYPE)]),
        )
        .with_headers([position_header(), Parameter::text("Link", "The next page, while there is more.")])
        .fails([
            Code::BadQuery,
            Code::NotAcceptable,
            Code::Gone,
            Code::OverQuota,
            Code::RemoteFailure,
        ]),
    ]
}

/// Has `work` read the body, which is for this stream.
async fn with_input<T: Send + 'static>(
    mut request: Request,
    stream: Option<Term>,
    work: impl FnOnce(&Caller, Input<'_>, Option<&Term>) -> Result<T, ServiceError> + Send + 'static,
) -> Result<T, ServiceError> {
    const JSON: Option<InputFormat> = Some(InputFormat::Table(TableFormat::Json));
    let mapping = request.mapping()?;
    let format = InputFormat::from_media_type(&request.media_type());
    // RDF and CSV in a CloudEvent are read as they are without one.
    let attributes = Attributes::of(&request.headers).filter(|_| format.is_none() || format == JSON);
    if format.is_none() && attributes.is_none() && !request.has_format_in_body() {
        let detail = "expected the Content-Type application/trig, application/n-quads, application/ld+json, text/turtle, \
                      text/csv, text/tab-separated-values, application/json or application/x-ndjson, or that of a workbook or Parquet";
        return Err(ServiceError::new(Code::UnsupportedMediaType, detail));
    }
    events::check_publishing(&request.caller, stream.as_ref())?;
    request.body.keeps_encoding = true;
    let text = request.text().await?;
    let read = request.run(move |caller, _| {
        let text = text;
        let structured = attributes.map(|attributes| attributes.with_data(&text.bytes));
        let (bytes, format) =
            structured.as_ref().map_or((&text.bytes, format), |structured| (structured, JSON));
        work(caller, Input { bytes, format, mapping: &mapping }, stream.as_ref())
    });
    read.await
}

async fn show_preview(request: Request) -> Reply {
    let stream = request.parameter("stream").map(vocab::stream);
    response::ok(with_input(request, stream, preview::preview).await?)
}

async fn add_findings(mut request: Request) -> Reply {
    let findings = serde_json::from_value(request.json().await?.into()).map_err(bad_json)?;
    request.run(move |caller, name| events::add_findings(caller, &vocab::stream(name), findings)).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

async fn publish(request: Request) -> Reply {
    let stream = request.stream();
    // A CloudEvent with CSV or RDF in it must not be stored again when it is redelivered.
    let key = request.idempotency_key().or_else(|| Attributes::of(&request.headers)?.key());
    let publish = with_input(request, stream, move |caller, input, stream| {
        events::publish(caller, input, stream, key.as_deref())
    });
    let Published { receipt, warnings, skipped } = publish.await?;
    let told = Vec::from_iter(warnings.iter().chain(&skipped.causes).map(ToString::to_string));
    response::ok(Receipt {
        accepted: receipt.accepted,
        duplicates: receipt.duplicates,
        position: receipt.position,
        skipped: (skipped.count > 0).then_some(skipped.count),
        warnings: (!told.is_empty()).then_some(told),
    })
}

async fn look_up(mut request: Request) -> Reply {
    let EventIds { ids } = serde_json::from_value(request.json().await?.into()).map_err(bad_json)?;
    if ids.len() > MOST_IDS_ASKED {
        return Err(bad_request(format!("expected at most {MOST_IDS_ASKED} ids, found {}", ids.len())));
    }
    let terms = Vec::from_iter(ids.iter().map(|id| Term::iri(id)));
    let answers = request.run(move |caller, _| events::look_up_ids(caller, &terms)).await?;
    let stored = ids.into_iter().zip(answers).filter(|(_, is_stored)| *is_stored).map(|(id, _)| id);
    response::ok(StoredIds { stored: stored.collect() })
}

pub(super) fn has_retractions(request: &Request) -> Result<bool, ServiceError> {
    let given = request.parameter("retractions").map_or(Ok(true), str::parse);
    given.map_err(|_| bad_request("expected `true` or `false` as `retractions`"))
}

async fn read(request: Request) -> Reply {
    if request.accepted().0.iter().any(|(name, quality)| name == live::MEDIA_TYPE && *quality > 0.0) {
        return live::follow(request).await;
    }
    let latest = request.count("last")?;
    match latest {
        Some(_) => request.allow_only(["last", "format", "retractions"]),
        None => request.allow_only(["after", "limit", "last", "from", "to", "format", "retractions"]),
    }?;
    let after = request.number("after")?;
    let limit = request.limit()?;
    let format = request.offer().event_format(OutputFormat::Rdf(EventFormat::NQuads))?;
    let times = request.time("from")?.unwrap_or(Time::NEVER)
        ..request.time("to")?.map_or(Time::FOREVER, |last| Time(last.0 + 1));
    let has_retractions = has_retractions(&request)?;
    let takes_gzip = request.takes_gzip();
    let mut others = request.parameters.clone();
    others.retain(|(name, _)| name != "after" && name != "last");
    let room = request.room().await?;
    let read = request.run(move |caller, name| {
        let page = match latest {
            Some(count) => {
                events::last_page(caller, &vocab::stream(name), count.min(MOST_IN_PAGE), has_retractions)
            }
            None => events::page(
                caller,
                &vocab::stream(name),
                events::Extract { after, times, limit, has_retractions },
            ),
        }?;
        let last = page.last().or(after);
        let answer = Answer { media_type: format.media_type(), body: write_events(format, &page.events) };
        let mut response = response::counted(answer, takes_gzip, room)?;
        if let Some(last) = last {
            response = response.with(POSITION_HEADER, last);
        }
        if let Some(last) = last
            && page.is_full
        {
            let query = form_urlencoded::Serializer::new(String::new())
                .append_pair("after", &last.to_string())
                .extend_pairs(others)
                .finish();
            let name = percent_encoding::utf8_percent_encode(name, IN_PATH);
            response = response.with(header::LINK, format!("</streams/{name}/events?{query}>; rel=\"next\""));
        }
        Ok(response)
    });
    read.await
}
