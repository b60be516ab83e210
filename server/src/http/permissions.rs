//! Granting and revoking.

use bdpl_event::DataFormat;
use schemars::json_schema;
use serde_json::Value;
use warp::http::StatusCode;

use super::request::{Request, bad_json, bad_request};
use super::response::{self, Reply};
use super::route::{Content, Parameter, Route, Shape, fields_of};
use crate::error::{Code, ServiceError};
use crate::services::permissions::{self, RuleFields, Rules, ShownRule};

pub(super) fn routes() -> Vec<Route> {
    let naming = || {
        [
            Parameter::text("agent", "A user's name, `group:NAME`, `class:NAME`, `everyone`, or an IRI."),
            Parameter::text("stream", "A short name, or an IRI."),
            Parameter::text("graph", "An IRI, or `default`."),
        ]
    };
    let one_or_many: Shape = |generator| {
        let rule = fields_of::<RuleFields>(generator, Value::Null, &["agent"]);
        json_schema!({ "anyOf": [rule, { "type": "array", "items": rule, "minItems": 1 }] })
    };
    let rules = || [Content::shaped("application/json", one_or_many)].into_iter().chain(Content::GRAPH);
    let shown = [Content::json::<Vec<ShownRule>>()];
    vec![
        Route::new(
            "GET /permissions",
            list,
            "listPermissions",
            "List the rules that name the caller, and all on what it controls",
        )
        .takes(
            naming().into_iter().chain([Parameter::format("In place of `Accept`: json, or an RDF format.")]),
        )
        .gives(200, "The rules.", shown.into_iter().chain(Content::GRAPH))
        .fails([Code::NotAcceptable, Code::OverLimit]),
        Route::new("POST /permissions", grant, "grant", "Grant modes, all or none")
            .reads(rules())
            .gives(200, "Nothing is new.", shown)
            .gives(201, "They are granted.", shown)
            .fails([Code::NotFound, Code::Conflict]),
        Route::new(
            "DELETE /permissions",
            revoke,
            "revoke",
            "Revoke the modes that the parameters or else the body name",
        )
        .takes(
            naming()
                .into_iter()
                .chain([Parameter::text("modes", "With commas between them. All by default.")]),
        )
        .may_read(rules())
        .gives(204, "They are revoked.", [])
        .fails([Code::NotFound]),
    ]
}

async fn list(request: Request) -> Reply {
    let wanted = in_parameters(&request);
    let offer = request.offer();
    request.document(move |caller, _| permissions::list(caller, &wanted, &offer)).await
}

async fn grant(mut request: Request) -> Reply {
    let rules = in_body(&mut request).await?;
    let (is_new, rules) = request.run(|caller, _| permissions::grant(caller, rules)).await?;
    Ok(response::json(if is_new { StatusCode::CREATED } else { StatusCode::OK }, &rules))
}

/// Some clients cannot send a body with DELETE.
async fn revoke(mut request: Request) -> Reply {
    let rules = if request.parameters.is_empty() {
        in_body(&mut request).await?
    } else {
        Rules::Listed(vec![in_parameters(&request)])
    };
    request.run(|caller, _| permissions::revoke(caller, rules)).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

fn in_parameters(request: &Request) -> RuleFields {
    let [agent, stream, graph] =
        ["agent", "stream", "graph"].map(|name| request.parameter(name).map(str::to_owned));
    let modes: Vec<String> =
        request.all("modes").flat_map(|list| list.split(',')).map(str::to_owned).collect();
    RuleFields { agent, stream, graph, modes: (!modes.is_empty()).then_some(modes) }
}

async fn in_body(request: &mut Request) -> Result<Rules, ServiceError> {
    let media_type = request.media_type();
    let text = request.text().await?;
    // A Turtle document may begin with `[` too, but not go on with `{`.
    let mut start = text.bytes.iter().filter(|byte| !byte.is_ascii_whitespace());
    let looks_like_json =
        matches!([start.next(), start.next()], [None | Some(b'{'), _] | [Some(b'['), Some(b'{')]);
    let format = match DataFormat::from_media_type(&media_type) {
        _ if media_type == "application/json" || (request.has_no_media_type() && looks_like_json) => None,
        None if request.has_no_media_type() => Some(DataFormat::sniff(&text.bytes)),
        None => {
            return Err(ServiceError::new(
                Code::UnsupportedMediaType,
                "expected the Content-Type application/json, or text/turtle",
            ));
        }
        format => format,
    };
    let read = request.run(move |caller, _| {
        let text = text;
        let Some(format) = format else { return listed(&text.bytes).map(Rules::Listed) };
        permissions::read_acl(caller, format, &text.bytes).map(Rules::Document)
    });
    read.await
}

fn listed(json: &[u8]) -> Result<Vec<RuleFields>, ServiceError> {
    let json = if json.trim_ascii().is_empty() { b"[]" } else { json };
    let rules = match serde_json::from_slice(json).map_err(bad_json)? {
        Value::Array(rules) if !rules.is_empty() => rules,
        rule => vec![rule],
    };
    let read = |rule: Value| match rule {
        Value::Object(_) => {
            serde_json::from_value(rule).map_err(|error| bad_request(format!("this is no rule: {error}")))
        }
        _ => Err(bad_request(
            "expected a rule such as {\"agent\": \"ada\", \"stream\": \"Calls\", \"modes\": [\"read\"]}, or a list of rules",
        )),
    };
    rules.into_iter().map(read).collect()
}
