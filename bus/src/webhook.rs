//! POSTs a subscription's events to its callback: in order, and each until it is taken.

use std::sync::Arc;
use std::time::Duration;

use hmac::{Hmac, Mac};
use reqwest::header::CONTENT_TYPE;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::subscriptions::Subscription;
use crate::{BusError, Outbound, POSITION_HEADER, Page, Reaches, lock, root_cause, write_events};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// After a crash, what was delivered in this long may be delivered again.
const SAVE_AFTER: Duration = Duration::from_millis(250);

pub(crate) async fn deliver(subscription: Arc<Subscription>, url: String, outbound: Reaches) {
    let (feed, mut pause, mut save_at) = (&subscription.feed, FIRST_PAUSE, None);
    loop {
        if save_at.take_if(|due| *due <= Instant::now()).is_some() {
            subscription.save(drop);
        }
        let is_retry = pause > FIRST_PAUSE;
        let outcome = match next_batch(&subscription, is_retry, &mut save_at).await {
            Ok(page) => post(&subscription, &url, outbound.of(feed.pass.is_restricted()), page).await,
            Err(BusError::Refused(_)) => {
                feed.wait_for_pass().await;
                // It ends at once if the server is stopping.
                sleep(FIRST_PAUSE).await;
                continue;
            }
            Err(gone @ BusError::Gone { earliest, .. }) => {
                feed.advance(earliest - 1);
                lock(&subscription.state).progress.lost_before = Some(earliest);
                Err(gone.to_string())
            }
            Err(other) => Err(other.to_string()),
        };
        match outcome {
            Ok(count) => {
                let mut state = lock(&subscription.state);
                (state.failures, state.last_error, pause) = (0, None, FIRST_PAUSE);
                (state.progress.delivered, state.is_unsaved) = (state.progress.delivered + count, true);
                save_at.get_or_insert(Instant::now() + SAVE_AFTER);
            }
            Err(error) => {
                if !is_retry {
                    tracing::warn!(
                        subscription = subscription.id,
                        error,
                        "a delivery failed, and will be tried again"
                    );
                }
                {
                    let mut state = lock(&subscription.state);
                    (state.failures, state.last_error) = (state.failures + 1, Some(error));
                }
                // The jitter keeps the subscriptions of one receiver from coming back all at once.
                sleep(pause.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }
}

/// Waits for an event, and then up to the delay for the batch to fill. Progress is saved meanwhile when that is due.
async fn next_batch(
    subscription: &Subscription,
    is_retry: bool,
    save_at: &mut Option<Instant>,
) -> Result<Page, BusError> {
    const LOOKS_PER_DELAY: u32 = 20;
    let (feed, size, delay) =
        (&subscription.feed, subscription.settings.batch_size(), subscription.settings.wait()?);
    let early = match *save_at {
        Some(due) => timeout_at(due, feed.peek(size, true)).await.ok(),
        None => None,
    };
    let must_fill = |page: &Page| !page.is_full && !is_retry && !delay.is_zero();
    if early.as_ref().is_none_or(|page| page.as_ref().is_ok_and(must_fill)) && save_at.take().is_some() {
        subscription.save(drop);
    }
    let mut page = match early {
        Some(page) => page?,
        None => feed.peek(size, true).await?,
    };
    let (deadline, step) = (
        Instant::now() + delay,
        (delay / LOOKS_PER_DELAY).clamp(Duration::from_millis(5), Duration::from_millis(250)),
    );
    while must_fill(&page) && Instant::now() < deadline {
        drop(page);
        sleep_until(deadline.min(Instant::now() + step)).await;
        page = feed.peek(size, true).await?;
    }
    Ok(page)
}

/// Gives how many events were taken.
async fn post(
    subscription: &Subscription,
    url: &str,
    outbound: &Outbound,
    page: Page,
) -> Result<u64, String> {
    let format = subscription.settings.event_format().map_err(|error| error.to_string())?;
    let (body, position, count) =
        (write_events(format, &page.events), page.last().unwrap_or(0), page.events.len());
    drop(page);
    let mut request =
        outbound.post(url)?.header(CONTENT_TYPE, format.media_type()).header(POSITION_HEADER, position);
    request = request.header("bdpl-subscription", bdpl_event::vocab::escape(&subscription.id));
    if let Some(secret) = &subscription.settings.secret {
        let mac =
            Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).map_err(|error| error.to_string())?;
        request = request.header(
            "bdpl-signature",
            format!("sha256={:x}", mac.chain_update(&body).finalize().into_bytes()),
        );
    }
    let sent = request.body(body).send().await;
    let mut response =
        sent.map_err(|error| format!("the callback cannot be reached: {}", root_cause(&error)))?;
    match response.status() {
        status if status.is_success() => subscription.feed.advance(position),
        status if status.is_redirection() => {
            return Err(format!("the callback answered {status}, and redirects are not followed"));
        }
        status => return Err(format!("the callback answered {status}")),
    }
    // A short answer is read, so that the connection can be used again.
    if response.content_length().is_some_and(|length| length < 4096) {
        while let Ok(Some(_)) = response.chunk().await {}
    }
    Ok(count as u64)
}
