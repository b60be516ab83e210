//! The consumers of WS-Notification: each batch is POSTed as one Notify.

use std::sync::Arc;

use bdpl_bus::{BusError, Push};
use bdpl_wsn::{Notifier, Notify};
use reqwest::header::HeaderMap;

use crate::callback::post;
use crate::push::{Pusher, Subscriber};
use crate::{Batch, Callback, ConnectorError, Sink};

pub fn push(callback: Callback, notifier: Notifier) -> Arc<dyn Push> {
    Arc::new(Pusher(SoapSink { callback, notifier }))
}

#[derive(Clone)]
struct SoapSink {
    callback: Callback,
    notifier: Notifier,
}

impl Subscriber for SoapSink {
    fn check(&self) -> Result<(), BusError> {
        self.callback.check()
    }
}

impl Sink for SoapSink {
    async fn send(&mut self, batch: Batch, accepted: &mut usize) -> Result<(), ConnectorError> {
        let Callback { subscription, url, .. } = &self.callback;
        let Notify { headers, body } =
            self.notifier.notify(subscription, url, &batch.events, batch.lost_before);
        let mut request =
            self.callback.request(&batch, &batch.events, HeaderMap::new(), body.into_bytes())?;
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let count = batch.events.len();
        // A slow callback holds only the body in memory.
        drop(batch);
        post(request).await?;
        *accepted = count;
        Ok(())
    }
}
