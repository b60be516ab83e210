//! Users and their tokens.

use warp::http::{StatusCode, header};

use super::request::Request;
use super::response::{self, Reply, WithHeader};

pub(super) async fn list(request: Request) -> Reply {
    request.allow_only(&[])?;
    response::ok(request.run(|session, _| session.users()).await?)
}

pub(super) async fn show(request: Request) -> Reply {
    response::ok(request.run(|session, name| session.user(name)).await?)
}

pub(super) async fn me(request: Request) -> Reply {
    response::ok(request.run(|session, _| session.me()).await?)
}

pub(super) async fn add(mut request: Request) -> Reply {
    request.allow_only(&[])?;
    let fields = request.json().await?;
    secret(response::stored(
        "users",
        "name",
        (true, request.run(|session, _| session.add_user(fields)).await?),
    ))
}

pub(super) async fn put(mut request: Request) -> Reply {
    request.allow_only(&[])?;
    let fields = request.json().await?;
    secret(response::stored(
        "users",
        "name",
        request.run(|session, name| session.put_user(name, fields)).await?,
    ))
}

pub(super) async fn remove(request: Request) -> Reply {
    request.allow_only(&[])?;
    request.run(|session, name| session.remove_user(name)).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

pub(super) async fn tokens(request: Request) -> Reply {
    response::ok(request.run(|session, name| session.tokens(name)).await?)
}

pub(super) async fn issue_token(mut request: Request) -> Reply {
    request.allow_only(&[])?;
    let fields = request.json().await?;
    secret(response::stored(
        "tokens",
        "id",
        (true, request.run(|session, name| session.issue_token(name, fields)).await?),
    ))
}

pub(super) async fn revoke_tokens(request: Request) -> Reply {
    request.allow_only(&[])?;
    request.run(|session, name| session.revoke_tokens(name)).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

pub(super) async fn rotate_token(mut request: Request) -> Reply {
    request.allow_only(&[])?;
    let fields = request.json().await?;
    secret(response::stored(
        "tokens",
        "id",
        (true, request.run(|session, id| session.rotate_token(id, fields)).await?),
    ))
}

pub(super) async fn revoke_token(request: Request) -> Reply {
    request.allow_only(&[])?;
    request.run(|session, id| session.revoke_token(id)).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

fn secret(reply: Reply) -> Reply {
    Ok(reply?.with(header::CACHE_CONTROL, "no-store"))
}
