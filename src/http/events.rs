//! Publishing, and pages of a stream.

use bdpl::{EventFormat, Time, vocab};
use bdpl_bus::{POSITION_HEADER, Published, write_events};
use serde_json::json;
use warp::http::header;

use super::live;
use super::request::Request;
use super::response::{self, IN_PATH, Reply, WithHeader};
use crate::platform::{Answer, Code, Problem};

pub(super) async fn publish(mut request: Request) -> Reply {
    request.allow_only(&[])?;
    let format = EventFormat::from_media_type(&request.media_type());
    if format.is_none() && !request.has_no_media_type() {
        let detail = "expected the Content-Type application/trig, application/n-quads, application/ld+json or text/turtle";
        return Err(Problem::new(Code::UnsupportedMediaType, detail));
    }
    request.session.check_publishing(request.stream().as_ref())?;
    let (stream, key, text) = (request.stream(), request.idempotency_key(), request.text().await?);
    let publish = request.run(move |session, _| {
        let text = text;
        let format = format.or_else(|| EventFormat::sniff(&text.bytes, true)).unwrap_or(EventFormat::TriG);
        session.publish(&text.bytes, format, stream.as_ref(), key.as_deref())
    });
    let Published { receipt, warnings } = publish.await?;
    let mut answer = json!({ "accepted": receipt.accepted, "duplicates": receipt.duplicates, "position": receipt.position });
    if !warnings.is_empty() {
        answer["warnings"] = warnings.iter().map(ToString::to_string).collect();
    }
    response::ok(answer)
}

pub(super) async fn read(request: Request) -> Reply {
    if request.accepted().0.iter().any(|(name, quality)| name == live::MEDIA_TYPE && *quality > 0.0) {
        return live::follow(request).await;
    }
    request.allow_only(&["after", "limit", "from", "to", "format"])?;
    let (after, limit, format) =
        (request.number("after")?, request.limit()?, request.offer().event_format(EventFormat::NQuads)?);
    let times = request.time("from")?.unwrap_or(Time::NEVER)
        ..request.time("to")?.map_or(Time::FOREVER, |last| Time(last.0 + 1));
    let (takes_gzip, mut others) = (request.takes_gzip(), request.parameters.clone());
    others.retain(|(name, _)| name != "after");
    let read = request.run(move |session, name| {
        let page = session.page(&vocab::stream(name), after, times, limit)?;
        let last = page.last().or(after);
        let answer = Answer { media_type: format.media_type(), body: write_events(format, &page.events) };
        let mut response = response::document(answer, takes_gzip, ());
        if let Some(last) = last {
            response = response.with(POSITION_HEADER, last);
        }
        if let Some(last) = last.filter(|_| page.is_full) {
            let query = form_urlencoded::Serializer::new(String::new())
                .append_pair("after", &last.to_string())
                .extend_pairs(others)
                .finish();
            let name = percent_encoding::utf8_percent_encode(name, IN_PATH);
            response = response.with(header::LINK, format!("</streams/{name}/events?{query}>; rel=\"next\""));
        }
        Ok(response)
    });
    read.await
}
