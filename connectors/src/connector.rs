//! What each protocol's folder gives: how its settings are read, and which sources and sinks they stand for.

use std::convert::Infallible;
use std::sync::Arc;

use bdpl_event::Term;
use bdpl_storage::Store;
use bdpl_tasks::supervisor;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use toml::Spanned;
use toml::de::ValueDeserializer;

use crate::context::Context;
use crate::error::ConnectorError;
use crate::link::{Link, Owner};
use crate::settings::{Mistake, Origin};

/// One table of settings, such as `[mqtt.NAME]`, after it has been read.
pub trait Connector: Send + Sync {
    /// The hosts that it connects to first.
    fn hosts(&self) -> Vec<String>;

    /// The static graphs that it keeps, which no other connector may.
    fn graphs(&self) -> Vec<Term> {
        Vec::new()
    }

    /// Starts each of its sources and sinks as a [`Link`].
    fn start(self: Arc<Self>, launcher: &mut Launcher);

    /// Removes what the other system keeps for its links, which have stopped. After an error, this is tried again.
    fn clean_up(self: Arc<Self>, links: Vec<Arc<Link>>) -> BoxFuture<'static, Result<(), ConnectorError>>;
}

type ReadTable =
    fn(&Spanned<String>, ValueDeserializer<'_>, Origin<'_>) -> Result<Arc<dyn Connector>, Mistake>;
type IsDefined<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Clone, Copy)]
pub struct Protocol {
    /// The name is part of its connectors' ids, of the links' metrics, as in `bdpl_mqtt_connected`, and of the ids of their queues.
    pub name: &'static str,
    /// What the server's log and its health call the protocol.
    pub title: &'static str,
    /// Reads one table `[PROTOCOL.NAME]`.
    pub read: ReadTable,
    /// Tells of any harm that connectors still do which were taken out of the settings file. The test is given a connector's name.
    pub left_behind: fn(&Store, IsDefined<'_>) -> Option<String>,
}

/// Starts the links of one connector, with [`Launcher::add_source`] and [`Launcher::add_sink`].
pub struct Launcher {
    pub(crate) context: Arc<dyn Context>,
    pub(crate) runtime: Handle,
    pub(crate) stopping: CancellationToken,
    pub(crate) owner: Owner,
    pub(crate) links: Vec<Arc<Link>>,
}

impl Launcher {
    /// `run` runs one connection until that fails.
    pub(crate) fn keep_connected<F>(
        &mut self,
        link: Link,
        run: impl Fn(Arc<Link>) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Result<Infallible, ConnectorError>> + Send + 'static,
    {
        let link = Arc::new(link);
        self.links.push(link.clone());
        self.spawn(move || link.clone().reconnect(run.clone()));
    }

    /// Runs the work that `begin` gives until the connector is replaced or removed, or the server stops.
    pub(crate) fn spawn<F>(&self, begin: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let stopping = self.stopping.clone();
        supervisor::spawn_task(&self.runtime, self.owner.protocol.title, move || {
            let work = stopping.clone().run_until_cancelled_owned(begin());
            async move {
                work.await;
            }
        });
    }
}
