//! Webhooks, mail and queues: their settings and their state.

use bdpl_bus::Settings;
use serde_json::Value;
use warp::http::StatusCode;

use super::request::{Request, bad_request};
use super::response::{self, Reply};
use super::route::{Content, Parameter, Route, Shape, fields_of};
use super::{dead_letters, queues};
use crate::error::Code;
use crate::services::deliveries::{self, TestOutcome};
use crate::services::subscriptions::{self, ShownSubscription};

pub(super) fn routes() -> Vec<Route> {
    let shown = [Content::json::<ShownSubscription>()];
    let change: Shape = |generator| fields_of::<Settings>(generator, Value::Null, &[]);
    let refusals = [Code::BadQuery, Code::OutboundNotAllowed, Code::Gone];
    let mut routes = vec![
        Route::new(
            "GET /subscriptions",
            list,
            "listSubscriptions",
            "List the caller's subscriptions, or for an administrator all",
        )
        .takes([Parameter::choice(
            "with",
            "`warnings` adds those, which a single subscription always has.",
            &["warnings"],
        )])
        .gives(200, "The subscriptions.", [Content::json::<Vec<ShownSubscription>>()]),
        Route::new("POST /subscriptions", put, "addSubscription", "Make a webhook or a queue")
            .reads([Content::json::<Settings>()])
            .gives(201, "It is made.", shown)
            .fails(refusals),
        Route::new("GET /subscriptions/{id}", show, "getSubscription", "Show a subscription").gives(
            200,
            "How it stands.",
            shown,
        ),
        Route::new(
            "PUT /subscriptions/{id}",
            put,
            "putSubscription",
            "Make or change a subscription. Fields that are not given stay, and null clears one",
        )
        .may_read([Content::shaped("application/json", change)])
        .gives(200, "It is changed.", shown)
        .gives(201, "It is made.", shown)
        .fails(refusals),
        Route::new("DELETE /subscriptions/{id}", remove, "deleteSubscription", "Remove a subscription")
            .gives(204, "It is gone.", []),
        Route::new(
            "POST /subscriptions/{id}/pause",
            |request| set_paused(request, true),
            "pauseSubscription",
            "Pause a subscription",
        )
        .gives(200, "Its events wait.", shown)
        .fails([Code::Conflict]),
        Route::new(
            "POST /subscriptions/{id}/resume",
            |request| set_paused(request, false),
            "resumeSubscription",
            "Resume a subscription",
        )
        .gives(200, "It goes on where it was.", shown)
        .fails([Code::Conflict]),
        Route::new(
            "POST /subscriptions/{id}/test",
            test,
            "testSubscription",
            "Send one event to the callback, as a test",
        )
        .gives(200, "How that went.", [Content::json::<TestOutcome>()])
        .fails([Code::Conflict]),
    ];
    routes.extend(queues::routes().into_iter().chain(dead_letters::routes()));
    routes
}

async fn list(request: Request) -> Reply {
    let has_warnings = match request.parameter("with") {
        None => false,
        Some("warnings") => true,
        Some(other) => return Err(bad_request(format!("expected `warnings` as `with`, found `{other}`"))),
    };
    response::ok(request.run(move |caller, _| subscriptions::list(caller, has_warnings)).await?)
}

async fn show(request: Request) -> Reply {
    response::ok(request.run(subscriptions::show).await?)
}

async fn put(mut request: Request) -> Reply {
    let fields = request.json().await?;
    let id = request.name.clone();
    let put = request.run(move |caller, _| subscriptions::put(caller, id.as_deref(), fields));
    let (is_new, subscription) = put.await?;
    response::stored("subscriptions", &subscription.id, is_new, &subscription)
}

pub(super) async fn remove(request: Request) -> Reply {
    request.run(subscriptions::remove).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

async fn set_paused(request: Request, is_paused: bool) -> Reply {
    response::ok(request.run(move |caller, id| deliveries::set_paused(caller, id, is_paused)).await?)
}

async fn test(request: Request) -> Reply {
    response::ok(request.run(deliveries::begin_test).await?.await)
}
