//! Standing queries.

use bdpl_sparql::Cancellation;
use schemars::json_schema;
use warp::http::StatusCode;

use super::request::{Request, bad_request};
use super::response::{self, Reply};
use super::route::{Content, Parameter, Route};
use super::sparql::evaluate;
use crate::error::{Code, ServiceError};
use crate::services::Caller;
use crate::services::queries::{
    self, Check, QuerySummary, RegisteredQuery, Registration, ShownQuery, Trace, Trial,
};

const EXAMPLE: &str = "PREFIX x: <http://example.org/>\nSELECT ?value { EVENT ?e { ?r x:value ?value FILTER (?value > 30) } }\n";

pub(super) fn routes() -> Vec<Route> {
    let text = [Content::text("text/plain").like(EXAMPLE)];
    let arrival = || Parameter::choice("time", "As `TIME arrival` in the text.", &["arrival"]);
    let since = || Parameter::time("since", "First go over the stored events of this time and later.");
    let as_of = || {
        Parameter::choice(
            "static",
            "Give each stored event the static data of its arrival, and not the present data.",
            &["as-of"],
        )
    };
    let registering = |route: Route| {
        route
            .takes([
                since(),
                as_of(),
                arrival(),
                Parameter::choice("spread", "Divide its partitions among a cluster's nodes.", &["key"]),
            ])
            .reads(text)
            .gives(201, "It is registered.", [Content::json::<RegisteredQuery>()])
            .fails([Code::BadQuery, Code::OutboundNotAllowed, Code::Conflict, Code::RemoteFailure])
    };
    let tried = [
        Content::text("text/plain"),
        Content::shaped(
            "application/json",
            |generator| json_schema!({ "anyOf": [generator.subschema_for::<Trace>(), { "type": "array" }] }),
        ),
    ];
    vec![
        Route::new("GET /queries", list, "listQueries", "List the caller's queries, or for an administrator all")
            .takes([
                Parameter::text("q", "Words that each must have in its id."),
                Parameter::whole("limit", "The most to list.", 1),
                Parameter::choice("with", "Also tell the streams that each reads and writes.", &["streams"]),
            ])
            .gives(200, "The queries, by id.", [Content::json::<Vec<QuerySummary>>()]),
        registering(Route::new("POST /queries", register, "addQuery", "Register a query under a new id")),
        Route::new("GET /queries/{id}", show, "getQuery", "Show a query, with the counts of its rules")
            .gives(200, "The query.", [Content::json::<ShownQuery>()]),
        registering(Route::new("PUT /queries/{id}", register, "putQuery", "Register or replace a query"))
            .gives(200, "It is unchanged, or replaces another.", [Content::json::<RegisteredQuery>()]),
        Route::new("DELETE /queries/{id}", remove, "deleteQuery", "Remove a query").gives(204, "It is gone. Its results stay.", []),
        Route::new("POST /check", check, "checkQuery", "Find a query's errors and warnings. Nothing changes")
            .takes([Parameter::text("id", "The id that it would have, which may name its results' stream."), arrival()])
            .may_read(text)
            .gives(200, "What was found.", [Content::json::<Check>()]),
        Route::new("POST /try", try_out, "tryQuery", "Run a query over the stored events. Nothing is published")
            .takes([
                since(),
                as_of(),
                Parameter::time("until", "Leave out later events, and move the clock to this time. `forever` fires every deadline."),
                Parameter::text("trace", "Tell what becomes of the event with this id, in place of the results. `why` tells only why there is none."),
                Parameter::whole("limit", "Stop at this many results.", 1),
                Parameter::format("In place of `Accept`: as for a page of events or, for a SELECT, as for SPARQL."),
                Parameter::timeout(),
                arrival(),
            ])
            .reads(text)
            .gives(200, "The results, or the trace.", tried.into_iter().chain(Content::EVENTS).chain(Content::ROWS))
            .with_headers([Parameter::text("Bdpl-Warning", "What went past a limit, and was left out.")])
            .fails([Code::BadQuery, Code::OutboundNotAllowed, Code::NotAcceptable, Code::RemoteFailure, Code::Timeout]),
    ]
}

async fn list(request: Request) -> Reply {
    let tells_streams = match request.parameter("with") {
        None => false,
        Some("streams") => true,
        Some(_) => return Err(bad_request("expected `streams` as `with`")),
    };
    let words = request.parameter("q").unwrap_or_default().to_owned();
    let limit = request.count("limit")?.unwrap_or(usize::MAX);
    response::ok(request.run(move |caller, _| queries::list(caller, &words, limit, tells_streams)).await?)
}

async fn show(request: Request) -> Reply {
    response::ok(request.run(queries::show).await?)
}

async fn register(mut request: Request) -> Reply {
    let query = registration(&mut request).await?;
    let id = request.name.clone();
    let (is_new, query) =
        request.run(move |caller, _| queries::register(caller, id.as_deref(), query)).await?;
    response::stored("queries", &query.id, is_new, &query)
}

async fn check(mut request: Request) -> Reply {
    let id = request.parameter("id").filter(|id| !id.is_empty()).unwrap_or("query").to_owned();
    let query = registration(&mut request).await?;
    response::ok(request.run(move |caller, _| queries::check(caller, &id, &query)).await?)
}

pub(super) async fn remove(request: Request) -> Reply {
    request.run(queries::unregister).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

async fn try_out(mut request: Request) -> Reply {
    request.parameters.retain(|(_, value)| !value.is_empty());
    let query = registration(&mut request).await?;
    let until = request.time("until")?;
    let cancellation = Cancellation::default();
    let limit = request.count("limit")?.map_or(u64::MAX, |limit| limit as u64);
    let trial = Trial { query, until, limit, cancellation: cancellation.clone() };
    let offer = request.offer();
    let trace = request.parameter("trace").map(str::to_owned);
    let work = move |caller: &Caller| match trace {
        Some(id) => queries::trace(caller, &trial, &id, &offer).map(|trace| Some((trace, None))),
        None => queries::try_query(caller, &trial, &offer).map(Some),
    };
    evaluate(request, cancellation, work).await
}

async fn registration(request: &mut Request) -> Result<Registration, ServiceError> {
    let uses_arrival_time = match request.parameter("time") {
        None => false,
        Some("arrival") => true,
        Some(_) => return Err(bad_request("expected `arrival` as `time`")),
    };
    let spreads = match request.parameter("spread") {
        None => false,
        Some("key") => true,
        Some(_) => return Err(bad_request("expected `key` as `spread`")),
    };
    let is_as_of = match request.parameter("static") {
        None => false,
        Some("as-of") => true,
        Some(_) => return Err(bad_request("expected `as-of` as `static`")),
    };
    let since = request.time("since")?;
    Ok(Registration {
        text: request.text().await?.into_string()?,
        since,
        uses_arrival_time,
        spreads,
        is_as_of,
    })
}
