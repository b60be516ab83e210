//! PostgreSQL's changes, by logical replication.
//!
//! A connector is one link, with one slot and one publication for all its tables. Each table is first *copied*: its rows are read as
//! they are at one place in the WAL, and its changes are taken from that place on.

mod catalog;
mod copy;
mod pgoutput;
mod rows;
mod session;
mod settings;
mod slot;
mod source;
mod state;
mod tls;
mod values;
mod wire;

use std::sync::Arc;

use bdpl_storage::Store;
use futures_util::future::BoxFuture;
use serde::Deserialize;
use session::Session;
use settings::{Database, Destination, Table};
use source::PostgresSource;

use crate::settings::mistake;
use crate::{Connector, ConnectorError, Launcher, Link, LinkSettings, Protocol, Source};

pub const PROTOCOL: Protocol = Protocol {
    name: "postgres",
    title: "PostgreSQL",
    read: |name, table, origin| Table::deserialize(table).map_err(mistake)?.read(name, origin),
    left_behind,
};

impl Connector for Database {
    fn hosts(&self) -> Vec<String> {
        vec![self.host.clone()]
    }

    fn graphs(&self) -> Vec<bdpl_event::Term> {
        Vec::from_iter(self.sources.iter().filter_map(|source| match &source.destination {
            Destination::Graph { name, .. } => Some(name.clone()),
            Destination::Stream(_) => None,
        }))
    }

    fn start(self: Arc<Self>, launcher: &mut Launcher) {
        let mut streams =
            Vec::from_iter(self.sources.iter().filter_map(|source| match &source.destination {
                Destination::Stream(stream) => Some(bdpl_event::vocab::name_of_stream(stream)),
                Destination::Graph { .. } => None,
            }));
        streams.sort();
        streams.dedup();
        let mut tables = Vec::from_iter(self.sources.iter().map(|source| &*source.table));
        tables.dedup();
        let settings = LinkSettings {
            name: self.name.clone(),
            topic: tables.join(", "),
            streams,
            rejects: self.rejects.clone(),
        };
        launcher.add_source(settings, move |link, saved| PostgresSource::connect(link, self.clone(), saved));
    }

    fn clean_up(self: Arc<Self>, links: Vec<Arc<Link>>) -> BoxFuture<'static, Result<(), ConnectorError>> {
        Box::pin(async move {
            for link in links {
                let saved = PostgresSource::STATES.value(&link.context.store(), &link.name)?;
                if slot::is_own(&self, saved.as_ref(), &link.folder()) {
                    slot::remove(&mut Session::open(&link, &self).await?, &self).await?;
                }
                let _ = std::fs::remove_dir_all(link.folder());
            }
            Ok(())
        })
    }
}

fn left_behind(store: &Store, is_defined: &dyn Fn(&str) -> bool) -> Option<String> {
    let states = PostgresSource::STATES.rows(store).ok()?;
    let slots = Vec::from_iter(
        states.iter().filter(|(name, _)| !is_defined(name)).map(|(_, row)| row.value.slot.as_str()),
    );
    (!slots.is_empty()).then(|| {
        format!(
            "no connector reads the PostgreSQL slot {} any more, and a slot keeps all WAL until it is dropped: \
             put the connector back and run `bdpl connector remove`",
            slots.join(", ")
        )
    })
}
