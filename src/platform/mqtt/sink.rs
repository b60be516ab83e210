//! From a stream to a broker's topic, through a queue that moves on once the broker has acknowledged the events.

use std::convert::Infallible;

use bdpl_bus::write_events;
use rumqttc::{AsyncClient, Event, EventLoop, Packet, QoS};
use serde_json::{Map, json};
use tokio::sync::Semaphore;

use super::{Link, Sink};
use crate::platform::{Problem, Session};

/// What the ids of the queues begin with. Only an administrator's may.
pub(in crate::platform) const QUEUES: &str = "mqtt:";
const MOST_AT_ONCE: usize = 500;

pub(super) fn queue_of(link: &Link) -> String {
    format!("{QUEUES}{}", link.name)
}

pub(super) fn make_queue(link: &Link, sink: &Sink) -> Result<(), Problem> {
    let fields =
        [("stream", json!(sink.stream)), ("format", json!(sink.format)), ("filter", json!(sink.filter))];
    let (session, id) = (link.node.as_administrator(), queue_of(link));
    if session
        .subscription(&id)
        .is_ok_and(|known| fields.iter().all(|(name, value)| serde_json::json!(known)[name] == *value))
    {
        return Ok(());
    }
    session
        .put_subscription(Some(&id), Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value))))
        .map(drop)
}

/// Those of sinks that are no longer in the settings.
pub(super) fn remove_other_queues(session: &Session, kept: &[String]) {
    for (id, ..) in session
        .platform
        .subscriptions
        .list()
        .into_iter()
        .filter(|(id, ..)| id.starts_with(QUEUES) && !kept.contains(id))
    {
        tracing::info!(subscription = id, "its MQTT sink is no longer in the settings, so it is removed");
        let _ = session.remove_subscription(&id);
    }
}

/// Gives why the connection has ended.
pub(super) async fn run(link: Link, sink: Sink) -> String {
    let ((client, mut connection), acknowledged) =
        (AsyncClient::new(link.options.clone(), MOST_AT_ONCE), Semaphore::new(0));
    let Err(cause) = tokio::select! {
        ended = listen(&link, &mut connection, &acknowledged) => ended,
        ended = send(&link, &sink, &client, &acknowledged) => ended,
    };
    format!("the sink to {}: {cause}", sink.topic)
}

async fn listen(
    link: &Link,
    connection: &mut EventLoop,
    acknowledged: &Semaphore,
) -> Result<Infallible, String> {
    loop {
        match connection.poll().await.map_err(|error| error.to_string())? {
            Event::Incoming(Packet::ConnAck(_)) => drop(link.note(|status| status.is_connected = true)),
            Event::Incoming(Packet::PubAck(_)) => acknowledged.add_permits(1),
            _ => {}
        }
    }
}

async fn send(
    link: &Link,
    sink: &Sink,
    client: &AsyncClient,
    acknowledged: &Semaphore,
) -> Result<Infallible, String> {
    let (own, settings) = (link.clone(), sink.clone());
    let (feed, format) = link
        .work(move |session| make_queue(&own, &settings).and_then(|()| session.queue(&queue_of(&own))))
        .await?;
    loop {
        let page = feed.peek(MOST_AT_ONCE, true).await.map_err(|error| error.to_string())?;
        for stored in page.events.chunks(1) {
            let payload = write_events(format, stored);
            client
                .publish(&sink.topic, QoS::AtLeastOnce, false, payload.trim_ascii_end())
                .await
                .map_err(|error| error.to_string())?;
        }
        acknowledged
            .acquire_many(page.events.len() as u32)
            .await
            .map_err(|error| error.to_string())?
            .forget();
        let (id, last) = (queue_of(link), page.last().unwrap_or_default());
        link.work(move |session| session.acknowledge(&id, last)).await?;
        feed.advance(last);
        link.note(|status| status.messages += page.events.len() as u64);
    }
}
