//! The catalogue of streams.

use bdpl::vocab;
use warp::http::StatusCode;

use super::request::Request;
use super::response::{self, Reply};

pub(super) async fn list(request: Request) -> Reply {
    request.allow_only(&["q"])?;
    let words = request.parameter("q").unwrap_or_default().to_owned();
    response::ok(request.run(move |session, _| session.streams(&words)).await?)
}

pub(super) async fn show(request: Request) -> Reply {
    response::ok(request.run(|session, name| session.stream(&vocab::stream(name))).await?)
}

pub(super) async fn describe(mut request: Request) -> Reply {
    let fields = request.json().await?;
    response::stored(
        "streams",
        "name",
        request.run(|session, name| session.describe_stream(&vocab::stream(name), fields)).await?,
    )
}

pub(super) async fn delete(request: Request) -> Reply {
    request.allow_only(&[])?;
    request.run(|session, name| session.delete_stream(&vocab::stream(name))).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}
