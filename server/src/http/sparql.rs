//! The SPARQL 1.1 Protocol.

use std::time::Duration;

use bdpl_sparql::Cancellation;
use oxrdf::NamedNode;
use schemars::json_schema;
use spargebra::algebra::QueryDataset;
use tokio::time::{Instant, sleep_until, timeout_at};
use warp::http::StatusCode;

use super::request::{Request, bad_request};
use super::response::{self, Reply, WithHeader};
use super::route::{Content, Parameter, Route, Shape};
use crate::answer::Answer;
use crate::error::{Code, ServiceError};
use crate::services::Caller;
use crate::services::sparql::{self, SparqlRequest};

const DESCRIPTION: &str = "@prefix sd: <http://www.w3.org/ns/sparql-service-description#> .
@prefix formats: <http://www.w3.org/ns/formats/> .

[] a sd:Service ;
  sd:endpoint <sparql> ;
  sd:supportedLanguage sd:SPARQL11Query, sd:SPARQL11Update ;
  sd:feature sd:UnionDefaultGraph ;
  sd:resultFormat formats:SPARQL_Results_JSON, formats:SPARQL_Results_XML, formats:SPARQL_Results_CSV,
    formats:SPARQL_Results_TSV, formats:Turtle, formats:N-Triples, formats:JSON-LD, formats:RDF_XML .
";

pub(super) fn routes() -> Vec<Route> {
    let asking = |route: Route| {
        route
            .lenient()
            .takes([
                Parameter::texts("default-graph-uri", "As FROM."),
                Parameter::texts("named-graph-uri", "As FROM NAMED."),
                Parameter::time("as-of", "Answer from what had arrived by then."),
                Parameter::format(
                    "Before `Accept`: json, xml, csv, tsv or jsonl, or an RDF format such as turtle.",
                ),
                Parameter::timeout(),
            ])
            .gives(200, "The whole answer.", Content::ROWS.into_iter().chain(Content::GRAPH))
            .fails([
                Code::BadQuery,
                Code::OutboundNotAllowed,
                Code::NotAcceptable,
                Code::OverLimit,
                Code::Busy,
                Code::RemoteFailure,
                Code::Timeout,
            ])
    };
    let form: Shape = |_| json_schema!({ "type": "object", "properties": { "query": { "type": "string" }, "update": { "type": "string" } } });
    vec![
        asking(Route::new("GET /sparql", get, "getSparql", "Ask a SPARQL query"))
            .takes([Parameter::text("query", "Without it, the answer describes the service.")]),
        asking(Route::new(
            "POST /sparql",
            post,
            "postSparql",
            "Ask a SPARQL query, or update the static graphs",
        ))
        .takes([
            Parameter::texts("using-graph-uri", "As USING."),
            Parameter::texts("using-named-graph-uri", "As USING NAMED."),
        ])
        .reads([
            Content::text("application/sparql-query").like("SELECT * { ?s ?p ?o } LIMIT 10"),
            Content::text("application/sparql-update").like("INSERT DATA { <urn:x:s1> <urn:x:room> 12 }"),
            Content::shaped("application/x-www-form-urlencoded", form),
        ])
        .gives(204, "The update is made.", [])
        .fails([Code::NotFound, Code::Conflict]),
    ]
}

async fn get(request: Request) -> Reply {
    match only(&request, "query")? {
        _ if request.parameter("update").is_some() => Err(bad_request("an update must be sent by POST")),
        Some(text) => query(request, text).await,
        None => {
            wanted_time(&request)?;
            Ok(response::document(Answer { media_type: "text/turtle", body: DESCRIPTION.into() }, false, ()))
        }
    }
}

async fn post(mut request: Request) -> Reply {
    let name = match request.media_type().as_str() {
        "application/sparql-query" => Some("query"),
        "application/sparql-update" => Some("update"),
        "application/x-www-form-urlencoded" => None,
        _ => {
            let detail = "expected the Content-Type application/sparql-query, application/sparql-update or application/x-www-form-urlencoded";
            return Err(ServiceError::new(Code::UnsupportedMediaType, detail));
        }
    };
    let text = request.text().await?.into_string()?;
    match name {
        Some(name) => request.parameters.push((name.to_owned(), text)),
        None => request.parameters.extend(
            form_urlencoded::parse(text.as_bytes())
                .take(1000)
                .map(|(name, value)| (name.into(), value.into())),
        ),
    }
    match (only(&request, "query")?, only(&request, "update")?) {
        (Some(text), None) => query(request, text).await,
        (None, Some(_)) if request.parameter("as-of").is_some() => {
            Err(bad_request("an update cannot be `as-of` a time"))
        }
        (None, Some(text)) => {
            let update = sparql_request(&request, text, ["using-graph-uri", "using-named-graph-uri"])?;
            evaluate(request, update.cancellation.clone(), move |caller| {
                sparql::update(caller, &update).map(|()| None)
            })
            .await
        }
        _ => Err(bad_request("expected either `query` or `update`")),
    }
}

fn only(request: &Request, name: &str) -> Result<Option<String>, ServiceError> {
    match request.all(name).nth(1) {
        Some(_) => Err(bad_request(format!("expected one `{name}`"))),
        None => Ok(request.parameter(name).map(str::to_owned)),
    }
}

async fn query(request: Request, text: String) -> Reply {
    let query = sparql_request(&request, text, ["default-graph-uri", "named-graph-uri"])?;
    let as_of = request.time("as-of")?;
    let mut offer = request.offer();
    // Clients add a `format` of their own by habit, and Accept must still count.
    offer.0.extend(request.accepted().0.into_iter().map(|(name, quality)| (name, quality * 0.9)));
    evaluate(request, query.cancellation.clone(), move |caller| {
        sparql::query(caller, &query, as_of, &offer).map(|answer| Some((answer, None)))
    })
    .await
}

fn sparql_request(
    request: &Request,
    text: String,
    graph_parameters: [&str; 2],
) -> Result<SparqlRequest, ServiceError> {
    let [default, named] = graph_parameters.map(|name| {
        let iris = request.all(name).filter(|iri| !iri.is_empty());
        iris.map(|iri| {
            NamedNode::new(iri).map_err(|cause| bad_request(format!("`{name}` is no IRI: {cause}")))
        })
        .collect::<Result<Vec<_>, _>>()
    });
    let default = default?;
    let named = named?;
    let dataset = (default.len() + named.len() > 0).then_some(QueryDataset { default, named: Some(named) });
    Ok(SparqlRequest { text, dataset, cancellation: Cancellation::default() })
}

fn wanted_time(request: &Request) -> Result<Option<Duration>, ServiceError> {
    let wanted = request.parameter("timeout").map(|text| {
        let seconds = text.parse().ok().filter(|seconds| *seconds >= 0.0);
        let time = seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        time.ok_or_else(|| bad_request("expected seconds as `timeout`"))
    });
    Ok(wanted.transpose()?.filter(|time| !time.is_zero()))
}

struct CancelOnDrop(Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Runs work on the history once it has a permit. The work is cancelled when its time is up, the server stops, or the
/// client leaves, which drops this future. The work gives its answer, if it has one, with any warning.
pub(super) async fn evaluate(
    request: Request,
    cancellation: Cancellation,
    work: impl FnOnce(&Caller) -> Result<Option<(Answer, Option<String>)>, ServiceError> + Send + 'static,
) -> Reply {
    let server = &request.server;
    let takes_gzip = request.takes_gzip();
    let cancellation = CancelOnDrop(cancellation);
    let most = server.node.settings.limits.sparql_time;
    let time = wanted_time(&request)?.map_or(most, |time| time.min(most));
    let deadline = Instant::now() + time;
    let busy = || server.sparql.refuse();
    let acquire = async {
        let [share, all] = server.sparql.semaphores(request.caller.name());
        let share = if request.caller.is_administrator() { None } else { Some(share.acquire_owned().await?) };
        all.acquire_owned().await.map(|permit| (share, permit))
    };
    let permits = timeout_at(deadline, acquire).await.map_err(|_| busy())?.map_err(|_| busy())?;
    let mut running = std::pin::pin!(request.run(move |caller, _| {
        let Some((answer, warning)) = work(caller)? else {
            return Ok(response::empty(StatusCode::NO_CONTENT));
        };
        let response = response::document(answer, takes_gzip, permits);
        Ok(match warning {
            Some(warning) => response.with_warning(&warning),
            None => response,
        })
    }));
    let cause = tokio::select! {
        reply = &mut running => return reply,
        () = server.stopping.cancelled() => ServiceError::new(Code::Unavailable, "the server is stopping"),
        () = sleep_until(deadline) => ServiceError::at_limit(Code::Timeout, format!("the request was given up after {} seconds", time.as_secs_f64()), "sparql-seconds"),
    };
    drop(cancellation);
    // An update may have been committed just then, and its client must be told the truth.
    running.await.map_err(|_| cause)
}
