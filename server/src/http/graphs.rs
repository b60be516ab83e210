//! The SPARQL 1.1 Graph Store Protocol, for static graphs.

use std::io::{Cursor, Read};

use bdpl_event::{DataFormat, Term};
use bdpl_tables::InputFormat;
use flate2::read::MultiGzDecoder;
use oxrdf::NamedNode;
use warp::http::StatusCode;

use super::mapping;
use super::request::{Request, bad_request};
use super::response::{self, Reply, WithHeader};
use super::route::{Content, Parameter, Route};
use crate::error::{Code, ServiceError};
use crate::services::Input;
use crate::services::graph_loading::{self, Loading};
use crate::services::graphs::{self, GraphName};

pub(super) fn routes() -> Vec<Route> {
    let naming = |route: Route| {
        route.takes([
            Parameter::text("graph", "The graph's IRI."),
            Parameter::text("default", "With any value, in place of `graph`: the graph with no name."),
            Parameter::format("In place of `Accept`: an RDF format such as turtle."),
        ])
    };
    let loading = |route: Route| {
        let warning = || [Parameter::text("Bdpl-Warning", "What was odd about the rows.")];
        naming(route)
            .takes(mapping::parameters())
            .may_read(Content::GRAPH.into_iter().chain(Content::TABLES))
            .gives(201, "The graph is new.", [])
            .with_headers(warning())
            .gives(204, "It is changed.", [])
            .with_headers(warning())
            .fails([Code::BadQuery, Code::Conflict])
    };
    vec![
        naming(Route::new("GET /graphs", get, "getGraph", "Get a static graph or, with no name, list them"))
            .gives(
                200,
                "The graph, or the names.",
                Content::GRAPH.into_iter().chain([Content::json::<Vec<String>>()]),
            )
            .fails([Code::NotFound, Code::NotAcceptable, Code::OverLimit]),
        loading(Route::new("PUT /graphs", put, "putGraph", "Replace a static graph")),
        loading(Route::new(
            "POST /graphs",
            post,
            "addToGraph",
            "Add to a static graph or, with no name, add each quad to its own",
        )),
        naming(Route::new("DELETE /graphs", delete, "deleteGraph", "Delete a static graph"))
            .gives(204, "It is gone.", [])
            .fails([Code::NotFound]),
    ]
}

async fn get(request: Request) -> Reply {
    let offer = request.offer();
    let Some(graph) = target(&request)? else {
        let names = request.run(|caller, _| graphs::names(caller)).await?;
        return response::ok(names.iter().map(Term::text).collect::<Vec<_>>());
    };
    request.document(move |caller, _| graphs::read(caller, &graph, &offer)).await
}

async fn put(request: Request) -> Reply {
    let graph = one_target(&request)?;
    load(request, Loading::Replace(graph)).await
}

async fn post(request: Request) -> Reply {
    let loading = target(&request)?.map_or(Loading::AddAll, Loading::Add);
    load(request, loading).await
}

async fn delete(request: Request) -> Reply {
    let graph = one_target(&request)?;
    request.run(move |caller, _| graph_loading::delete(caller, &graph)).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

async fn load(mut request: Request, loading: Loading) -> Reply {
    let mapping = request.mapping()?;
    let format = InputFormat::from_media_type(&request.media_type());
    let other = DataFormat::from_media_type(&request.media_type()).filter(|_| format.is_none());
    if format.is_none() && other.is_none() && !request.has_format_in_body() {
        let detail = "expected the Content-Type of an RDF format, such as text/turtle, or of CSV or JSON";
        return Err(ServiceError::new(Code::UnsupportedMediaType, detail));
    }
    let body_bytes = request.server.node.settings.limits.body_bytes;
    let (is_new, warnings) = if request.body.is_within(body_bytes) {
        request.body.keeps_encoding = true;
        let text = request.text().await?;
        let load = request.run(move |caller, _| {
            let text = text;
            graph_loading::load(
                caller,
                &loading,
                Input { bytes: &text.bytes, format, mapping: &mapping },
                other,
            )
        });
        load.await?
    } else {
        graph_loading::check_loading(&request.caller, &loading)?;
        let is_gzip = request.body.is_gzip()?;
        let Request { server, caller, mut body, .. } = request;
        let permit = server.loads.take(caller.name(), 1).await?;
        let load = body.stream(&server, move |body| {
            let _permit = permit;
            let mut body: Box<dyn Read> =
                if is_gzip { Box::new(MultiGzDecoder::new(body)) } else { Box::new(body) };
            let mut start = Vec::new();
            if body.by_ref().take((body_bytes as u64).saturating_add(1)).read_to_end(&mut start)?
                <= body_bytes
            {
                return graph_loading::load(
                    &caller,
                    &loading,
                    Input { bytes: &start, format, mapping: &mapping },
                    other,
                );
            }
            graph_loading::load_stream(
                &caller,
                &loading,
                (format, other),
                &mapping,
                Cursor::new(start).chain(body),
            )
        });
        load.await?
    };
    let response = response::empty(if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT });
    let told = Vec::from_iter(warnings.iter().take(5).map(|warning| warning.escape_default().to_string()));
    Ok(if told.is_empty() { response } else { response.with("bdpl-warning", told.join("; ")) })
}

fn target(request: &Request) -> Result<Option<GraphName>, ServiceError> {
    match (request.parameter("graph"), request.parameter("default")) {
        (Some(iri), None) => match NamedNode::new(iri) {
            Ok(name) => Ok(Some(Some(Term::from_rdf(&name)))),
            Err(cause) => Err(bad_request(format!("`graph` is no absolute IRI: {cause}"))),
        },
        (None, default) => Ok(default.map(|_| None)),
        (Some(_), Some(_)) => Err(bad_request("expected either ?graph=IRI or ?default")),
    }
}

fn one_target(request: &Request) -> Result<GraphName, ServiceError> {
    target(request)?.ok_or_else(|| bad_request("expected ?graph=IRI or ?default"))
}
