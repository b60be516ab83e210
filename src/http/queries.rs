//! Standing queries.

use bdpl_sparql::Cancellation;
use warp::http::StatusCode;

use super::request::{Request, bad_request};
use super::response::{self, Reply};
use super::sparql::evaluate;
use crate::platform::{Problem, Registration, Session, Trial};

pub(super) async fn list(request: Request) -> Reply {
    response::ok(request.run(|session, _| session.standing_queries()).await?)
}

pub(super) async fn show(request: Request) -> Reply {
    response::ok(request.run(|session, id| session.standing_query(id)).await?)
}

pub(super) async fn register(mut request: Request) -> Reply {
    request.allow_only(&["since", "time"])?;
    let query = registration(&mut request).await?;
    response::stored(
        "queries",
        "id",
        request.run(|session, id| session.register(Some(id).filter(|id| !id.is_empty()), query)).await?,
    )
}

pub(super) async fn remove(request: Request) -> Reply {
    request.run(|session, id| session.unregister(id)).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

pub(super) async fn try_out(mut request: Request) -> Reply {
    request.parameters.retain(|(_, value)| !value.is_empty());
    request.allow_only(&["since", "until", "time", "format", "timeout", "trace"])?;
    let (query, until, cancellation) =
        (registration(&mut request).await?, request.time("until")?, Cancellation::default());
    let (trial, offer) = (Trial { query, until, cancellation: cancellation.clone() }, request.offer());
    let trace = request.parameter("trace").map(str::to_owned);
    let work = move |session: &Session| match trace {
        Some(id) => session.trace_query(&trial, &id).map(Some),
        None => session.try_query(&trial, &offer).map(Some),
    };
    evaluate(request, cancellation, work).await
}

async fn registration(request: &mut Request) -> Result<Registration, Problem> {
    let uses_arrival_time = match request.parameter("time") {
        None => false,
        Some("arrival") => true,
        Some(_) => return Err(bad_request("expected `arrival` as `time`")),
    };
    let since = request.time("since")?;
    Ok(Registration { text: request.text().await?.into_string()?, since, uses_arrival_time })
}
