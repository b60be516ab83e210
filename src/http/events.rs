//! Publishing, and pages of a stream.

use bdpl::{EventFormat, InputFormat, OutputFormat, Time, vocab};
use bdpl_bus::{POSITION_HEADER, Published, write_events};
use serde_json::json;
use warp::http::header;

use super::live;
use super::request::Request;
use super::response::{self, IN_PATH, Reply, WithHeader};
use crate::platform::{Answer, Code, Input, Problem};

pub(super) async fn publish(mut request: Request) -> Reply {
    let (mapping, format) = (request.mapping(&[])?, InputFormat::from_media_type(&request.media_type()));
    if format.is_none() && !request.has_no_media_type() {
        let detail = "expected the Content-Type application/trig, application/n-quads, application/ld+json, text/turtle, \
                      text/csv, text/tab-separated-values, application/json or application/x-ndjson";
        return Err(Problem::new(Code::UnsupportedMediaType, detail));
    }
    request.session.check_publishing(request.stream().as_ref())?;
    request.body.keeps_encoding = true;
    let (stream, key, text) = (request.stream(), request.idempotency_key(), request.text().await?);
    let publish = request.run(move |session, _| {
        let text = text;
        session.publish(
            Input { bytes: &text.bytes, format, mapping: &mapping },
            stream.as_ref(),
            key.as_deref(),
        )
    });
    let Published { receipt, warnings, skipped } = publish.await?;
    let mut answer = json!({ "accepted": receipt.accepted, "duplicates": receipt.duplicates, "position": receipt.position });
    if skipped.count > 0 {
        answer["skipped"] = skipped.count.into();
    }
    if !warnings.is_empty() || skipped.count > 0 {
        answer["warnings"] = warnings.iter().chain(&skipped.causes).map(ToString::to_string).collect();
    }
    response::ok(answer)
}

pub(super) async fn read(request: Request) -> Reply {
    if request.accepted().0.iter().any(|(name, quality)| name == live::MEDIA_TYPE && *quality > 0.0) {
        return live::follow(request).await;
    }
    request.allow_only(&["after", "limit", "from", "to", "format"])?;
    let (after, limit, format) = (
        request.number("after")?,
        request.limit()?,
        request.offer().event_format(OutputFormat::Rdf(EventFormat::NQuads))?,
    );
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
