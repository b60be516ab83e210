//! Sources and sinks in other systems.

use bdpl_connectors::Definition;
use schemars::json_schema;
use warp::http::StatusCode;

use super::request::{Request, bad_request};
use super::response::{self, Reply};
use super::route::{Content, Parameter, Route};
use crate::error::Code;
use crate::services::connectors::{self, ShownConnector};

const TOML: &str = "application/toml";

pub(super) fn routes() -> Vec<Route> {
    let shown = [Content::json::<ShownConnector>()];
    let settings = [
        Content::shaped("application/json", |_| json_schema!({ "type": "object" })),
        Content::text(TOML).like("url = \"mqtt://127.0.0.1:1883\"\n"),
    ];
    vec![
        Route::new("GET /connectors", list, "listConnectors", "List the connectors").gives(
            200,
            "The connectors.",
            [Content::json::<Vec<ShownConnector>>()],
        ),
        Route::new("GET /connectors/{id}", show, "getConnector", "Show a connector").gives(
            200,
            "How it stands.",
            shown,
        ),
        Route::new(
            "PUT /connectors/{id}",
            put,
            "putConnector",
            "Make or replace a connector, such as kafka.main. Secrets that are not given stay",
        )
        .reads(settings)
        .gives(200, "It is replaced.", shown)
        .gives(201, "It is made.", shown)
        .fails([Code::Conflict, Code::OutboundNotAllowed, Code::OverLimit]),
        Route::new(
            "DELETE /connectors/{id}",
            remove,
            "deleteConnector",
            "Remove a connector, and what the other system keeps for it",
        )
        .takes([Parameter::choice(
            "force",
            "Whether to remove it even if the other system cannot be reached.",
            &["true", "false"],
        )])
        .gives(204, "It is gone.", [])
        .gives(202, "It has stopped, and goes once the other system has let go of it.", shown),
        Route::new(
            "POST /connectors/{id}/pause",
            |request| set_paused(request, true),
            "pauseConnector",
            "Pause a connector",
        )
        .gives(200, "It is paused.", shown),
        Route::new(
            "POST /connectors/{id}/resume",
            |request| set_paused(request, false),
            "resumeConnector",
            "Resume a connector",
        )
        .gives(200, "It goes on where it was.", shown),
    ]
}

async fn list(request: Request) -> Reply {
    response::ok(request.run(|caller, _| connectors::list(caller)).await?)
}

async fn show(request: Request) -> Reply {
    response::ok(request.run(connectors::show).await?)
}

async fn put(mut request: Request) -> Reply {
    let settings = if request.media_type() == TOML {
        let text = request.short_text().await?;
        let text = str::from_utf8(&text).map_err(|_| bad_request("expected TOML in UTF-8"))?;
        Definition::parse_toml(request.name.as_deref().unwrap_or_default(), text)?
    } else {
        request.json().await?
    };
    let (is_new, connector) = request.run(|caller, id| connectors::put(caller, id, settings)).await?;
    response::stored("connectors", &connector.id, is_new, &connector)
}

async fn remove(request: Request) -> Reply {
    let is_forced = match request.parameter("force") {
        None | Some("false") => false,
        Some("true") => true,
        Some(other) => {
            return Err(bad_request(format!("expected true or false as `force`, found `{other}`")));
        }
    };
    Ok(match request.run(move |caller, id| connectors::remove(caller, id, is_forced)).await? {
        Some(connector) => response::json(StatusCode::ACCEPTED, &connector),
        None => response::empty(StatusCode::NO_CONTENT),
    })
}

async fn set_paused(request: Request, is_paused: bool) -> Reply {
    response::ok(request.run(move |caller, id| connectors::set_paused(caller, id, is_paused)).await?)
}
