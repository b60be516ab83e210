//! The catalogue of streams.

use bdpl::vocab;
use warp::http::StatusCode;

use super::request::Request;
use super::response::{self, Reply};

pub(super) async fn list(request: Request) -> Reply {
    request.allow_only(&["q", "format"])?;
    let (words, offer, takes_gzip) =
        (request.parameter("q").unwrap_or_default().to_owned(), request.offer(), request.takes_gzip());
    request
        .run(move |session, _| Ok(response::document(session.streams(&words, &offer)?, takes_gzip, ())))
        .await
}

pub(super) async fn show(request: Request) -> Reply {
    let (offer, takes_gzip) = (request.offer(), request.takes_gzip());
    request
        .run(move |session, name| {
            Ok(response::document(session.stream(&vocab::stream(name), &offer)?, takes_gzip, ()))
        })
        .await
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
