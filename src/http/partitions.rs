//! How the other stores stand.

use serde_json::json;

use super::request::Request;
use super::response::{self, Reply};
use crate::platform::{Code, Problem};

pub(super) async fn list(request: Request) -> Reply {
    request.allow_only(&[])?;
    response::ok(json!(request.run(|session, _| session.partitions()).await?))
}

pub(super) async fn show(request: Request) -> Reply {
    request.allow_only(&[])?;
    let find = request.run(|session, name| {
        let found = session.partitions()?.into_iter().find(|partition| partition.name == name);
        found.ok_or_else(|| Problem::new(Code::NotFound, format!("there is no partition `{name}`")))
    });
    response::ok(json!(find.await?))
}
