//! The events that a subscriber would not take.

use warp::http::StatusCode;

use super::request::Request;
use super::response::{self, Reply};
use super::route::{Content, Parameter, Route};
use crate::answer::Answer;
use crate::error::Code;
use crate::services::deliveries::{self, Retried, ShownDeadLetter};

pub(super) fn routes() -> Vec<Route> {
    let only = || [Parameter::whole("position", "Only the dead letter of the event at this position.", 0)];
    vec![
        Route::new(
            "GET /subscriptions/{id}/dead-letters",
            list,
            "listDeadLetters",
            "List a subscription's dead letters",
        )
        .takes([
            Parameter::whole("after", "Only those of events after this position.", 0),
            Parameter::whole("limit", "The most letters: 1,000 by default, and never over 10,000.", 1),
        ])
        .gives(200, "In the order of their events.", [Content::json::<Vec<ShownDeadLetter>>()]),
        Route::new(
            "POST /subscriptions/{id}/dead-letters/retry",
            retry,
            "retryDeadLetters",
            "Deliver dead letters again",
        )
        .takes(only())
        .gives(200, "Each stays until it is taken.", [Content::json::<Retried>()])
        .fails([Code::Conflict]),
        Route::new(
            "DELETE /subscriptions/{id}/dead-letters",
            remove,
            "deleteDeadLetters",
            "Delete dead letters",
        )
        .takes(only())
        .gives(204, "They are gone.", []),
    ]
}

async fn list(request: Request) -> Reply {
    let after = request.number("after")?.unwrap_or(0);
    let limit = request.limit()?;
    request
        .document(move |caller, id| Ok(Answer::json(&deliveries::dead_letters(caller, id, after, limit)?)))
        .await
}

async fn retry(request: Request) -> Reply {
    let only = request.number("position")?;
    response::ok(request.run(move |caller, id| deliveries::retry(caller, id, only)).await?)
}

async fn remove(request: Request) -> Reply {
    let only = request.number("position")?;
    request.run(move |caller, id| deliveries::delete_dead_letters(caller, id, only)).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}
