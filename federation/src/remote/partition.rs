//! The requests to one partition, and how they have fared.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bdpl_event::Term;
use bdpl_sparql::Fault;
use bdpl_storage::{Position, Stored};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::endpoint::Endpoint;
use super::queries::LAST_POSITION;
use super::updates::{AT, COPY, graph_of};
use super::{Answer, Names, RemoteError, Search};
use crate::terms::Written;
use crate::{PartitionSettings, lock};

/// How many queries a store is sent at once.
const AT_ONCE: usize = 4;

pub struct Partition {
    pub settings: PartitionSettings,
    pub names: Names,
    endpoint: Endpoint,
    turns: Semaphore,
    /// It falls to what the store gives in one answer.
    page: AtomicUsize,
    /// Whether a reader has missed the mark since that was last looked for.
    pub is_suspect: AtomicBool,
    pub queries: AtomicU64,
    pub updates: AtomicU64,
    pub failures: AtomicU64,
    pub last_error: Mutex<Option<String>>,
    /// Why writing, and why reading, fails now.
    pub trouble: Mutex<[Option<String>; 2]>,
}

/// Counts the writes to a store. A store that has a mark has all that was written before it in that epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub epoch: u64,
    pub serial: u64,
}

type Outcome<T> = Result<T, RemoteError>;

impl Partition {
    pub fn new(settings: PartitionSettings, identity: &str) -> Result<Self, String> {
        Ok(Self {
            names: Names::new(identity, &settings.name),
            endpoint: Endpoint::new(&settings)?,
            turns: Semaphore::new(AT_ONCE),
            page: settings.page.into(),
            is_suspect: false.into(),
            queries: 0.into(),
            updates: 0.into(),
            failures: 0.into(),
            last_error: Mutex::default(),
            trouble: Mutex::default(),
            settings,
        })
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn page(&self) -> usize {
        self.page.load(Ordering::Relaxed)
    }

    pub fn is_failing(&self) -> bool {
        lock(&self.trouble).iter().any(Option::is_some)
    }

    /// Asks for nothing, to see whether it answers.
    pub async fn probe(&self) -> Outcome<()> {
        self.select("SELECT ?one WHERE { VALUES ?one { 1 } }").await.map(drop)
    }

    /// Notes how a reader has fared.
    pub fn read<T>(&self, outcome: Outcome<T>) -> Result<T, Fault> {
        let outcome = outcome.map_err(|error| self.describe(&error));
        self.note(1, outcome.as_ref().err());
        outcome.map_err(Fault::Remote)
    }

    pub fn describe(&self, cause: &dyn std::fmt::Display) -> String {
        format!("the partition `{}`: {cause}", self.name())
    }

    /// `side` is 0 for writing and 1 for reading.
    pub fn note(&self, side: usize, error: Option<&String>) {
        let before = std::mem::replace(&mut lock(&self.trouble)[side], error.cloned());
        match (error, before) {
            (Some(error), before) => self.count_failure(error, before.is_none()),
            (None, Some(_)) => tracing::info!(partition = self.name(), "the partition answers again"),
            (None, None) => {}
        }
    }

    pub fn count_failure(&self, error: &str, is_news: bool) {
        self.failures.fetch_add(1, Ordering::Relaxed);
        *lock(&self.last_error) = Some(error.to_owned());
        if is_news {
            tracing::warn!("{error}; trying again");
        }
    }

    /// Asks for fewer rows from now on. Fails if there can be no fewer.
    pub(super) fn shrink_page(&self, rows: usize) -> Outcome<()> {
        if rows < 2 {
            return Err(RemoteError::Cut(rows));
        }
        let is_news = self.page.fetch_min(rows - 1, Ordering::Relaxed) >= rows;
        self.count_failure(&self.describe(&RemoteError::Cut(rows)), is_news);
        Ok(())
    }

    pub(super) async fn select(&self, query: &str) -> Outcome<Answer> {
        let _turn = self.turns.acquire().await;
        self.queries.fetch_add(1, Ordering::Relaxed);
        tracing::trace!(partition = self.name(), query);
        self.endpoint.select(&self.settings.query, query).await
    }

    /// All the solutions of a group, which are counted beside it to be sure that they are all.
    pub(super) async fn select_all(&self, columns: &str, group: &str) -> Outcome<Answer> {
        let query = format!(
            "SELECT ?_count {columns} WHERE {{ {{ SELECT (COUNT(*) AS ?_count) WHERE {{ {group} }} }} UNION {{ {group} }} }}"
        );
        let mut answer = self.select(&query).await?;
        let (rows, count) =
            (answer.rows.len(), answer.rows.iter().find_map(|row| row.get("_count")?.integer()));
        answer.rows.retain(|row| !row.contains_key("_count"));
        if count == Some(answer.rows.len() as i128) { Ok(answer) } else { Err(RemoteError::Cut(rows)) }
    }

    pub async fn update(&self, update: &str) -> Outcome<()> {
        let url = self
            .settings
            .update
            .as_ref()
            .ok_or_else(|| RemoteError::Garbled("it is read-only".to_owned()))?;
        self.updates.fetch_add(1, Ordering::Relaxed);
        self.endpoint.update(url, update).await
    }

    /// The store's last mark, if that is this one or a later.
    pub async fn find_mark(&self, mark: Mark) -> Outcome<Option<Mark>> {
        let answer = self.select_all("?mark", &self.names.marks(mark, "?mark")).await?;
        let last = answer.rows.iter().filter_map(|row| number(row.get("mark")?)).max();
        Ok(last.filter(|serial| *serial >= mark.serial).map(|serial| Mark { serial, ..mark }))
    }

    /// The first of the positions after `after` and up to `through`, at most `most`, and whether there may be more.
    pub async fn find(
        &self,
        search: &Search,
        mark: Mark,
        [after, through]: [Position; 2],
        most: usize,
    ) -> Outcome<(Vec<Position>, bool)> {
        loop {
            let page = self.page().min(most);
            let answer = self
                .select(&search.for_positions(&self.names, mark, [&after, &through, &mark.serial], page))
                .await?;
            let positions: Option<Vec<Position>> =
                answer.rows.iter().map(|row| number(row.get("_position")?)).collect();
            let in_order = |positions: &Vec<Position>| {
                positions.is_sorted() && positions.first().is_none_or(|first| *first > after)
            };
            let mut positions = positions
                .filter(in_order)
                .ok_or_else(|| RemoteError::Garbled("expected positions in their order".to_owned()))?;
            let count = positions.len();
            if positions.pop_if(|last| *last == LAST_POSITION).is_some() {
                return Ok((positions, false));
            } else if count >= page {
                return Ok((positions, true));
            } else if self.find_mark(mark).await?.is_none() {
                self.is_suspect.store(true, Ordering::Relaxed);
                return Err(RemoteError::Lost);
            }
            self.shrink_page(count)?;
        }
    }

    /// The events at those of the positions that the store has, ascending.
    pub async fn copies(&self, positions: &[Position]) -> Outcome<Vec<Stored>> {
        let (mut events, mut waiting) =
            (Vec::new(), Vec::from_iter(positions.chunks(self.page().min(1000)).map(<[_]>::to_vec)));
        while let Some(mut asked) = waiting.pop() {
            let subjects: Vec<String> = asked.iter().map(|position| format!("<{AT}{position}>")).collect();
            let query = format!(
                "SELECT ?at ?copy WHERE {{ VALUES ?at {{ {} }} GRAPH {} {{ ?at {COPY} ?copy }} }}",
                subjects.join(" "),
                self.names.ledger
            );
            let answer = match self.select(&query).await {
                Err(RemoteError::TooLarge(_)) if asked.len() > 1 => {
                    waiting.extend([asked.split_off(asked.len() / 2), asked]);
                    continue;
                }
                other => other?,
            };
            let found = assemble(&answer)?;
            let (count, had) = (asked.len(), BTreeSet::from_iter(found.iter().map(|stored| stored.position)));
            asked.retain(|position| !had.contains(position));
            events.extend(found);
            // Whether the rest are not there, or were cut off, shows when they alone are asked for.
            if !asked.is_empty() && answer.is_capped {
                self.shrink_page(answer.rows.len())?;
            }
            match asked.len() {
                0 => {}
                left if left < count => waiting.push(asked),
                1 if answer.is_capped => return Err(RemoteError::Cut(answer.rows.len())),
                left if left > 1 && !answer.rows.is_empty() => {
                    waiting.extend([asked.split_off(left / 2), asked])
                }
                _ => {}
            }
        }
        events.sort_by_key(|stored| stored.position);
        Ok(events)
    }

    /// Oxigraph would go on listing the graphs. Virtuoso has no empty ones.
    async fn drop_if_empty(&self, events: &[Stored]) -> Outcome<()> {
        if self.endpoint.is_virtuoso() {
            return Ok(());
        }
        let graphs = Vec::from_iter(events.iter().map(graph_of));
        let empty = format!(
            "VALUES ?graph {{ {} }} FILTER NOT EXISTS {{ GRAPH ?graph {{ ?s ?p ?o }} }}",
            graphs.join(" ")
        );
        let answer = self.select(&format!("SELECT ?graph WHERE {{ {empty} }}")).await?;
        let named = answer.rows.iter().filter_map(|row| Some(Written(row.get("graph")?).to_string()));
        let drops = Vec::from_iter(
            named.filter(|graph| graphs.contains(graph)).map(|graph| format!("DROP SILENT GRAPH {graph}")),
        );
        if drops.is_empty() { Ok(()) } else { self.update(&drops.join(" ;\n")).await }
    }

    /// Gives the events that were there.
    pub async fn delete(&self, positions: &[Position]) -> Outcome<Vec<Stored>> {
        let events = self.copies(positions).await?;
        for some in events.chunks((self.page() / 2).clamp(1, 200)) {
            // An id may have been given to a later event, and another server may keep the same event here.
            let listings = self.select_all("?graph ?ledger ?position", &self.names.listings(some)).await;
            let listings = listings.inspect_err(|error| {
                if let RemoteError::Cut(rows) = error {
                    _ = self.shrink_page(*rows)
                }
            })?;
            let (mut later, mut shared) = (Vec::new(), BTreeSet::new());
            for row in &listings.rows {
                let [Some(graph), Some(ledger), Some(position)] =
                    ["graph", "ledger", "position"].map(|name| row.get(name))
                else {
                    continue;
                };
                if Written(ledger).to_string() == self.names.ledger {
                    later.extend(
                        number(position)
                            .filter(|position| some.iter().all(|stored| stored.position != *position)),
                    );
                } else if ledger.text().starts_with("urn:bdpl:ledger:") {
                    let graph = Written(graph).to_string();
                    shared.extend(
                        some.iter().filter(|stored| graph_of(stored) == graph).map(|stored| stored.position),
                    );
                }
            }
            self.update(&self.names.delete(some, &self.copies(&later).await?, &shared).join(" ;\n")).await?;
            self.drop_if_empty(some).await?;
        }
        Ok(events)
    }
}

fn number(term: &Term) -> Option<u64> {
    term.text().parse().ok()
}

/// The events of which an answer has all the parts.
fn assemble(answer: &Answer) -> Outcome<Vec<Stored>> {
    let mut copies: BTreeMap<&str, (usize, BTreeMap<usize, Vec<u8>>)> = BTreeMap::new();
    for row in &answer.rows {
        let part = || {
            let (head, text) = row.get("copy")?.text().split_once(':')?;
            let (number, count) = head.split_once('/')?;
            Some((
                row.get("at")?.text(),
                number.parse().ok()?,
                count.parse().ok()?,
                BASE64_STANDARD.decode(text).ok()?,
            ))
        };
        let (at, number, count, bytes) =
            part().ok_or_else(|| RemoteError::Garbled("the copy of an event has been changed".to_owned()))?;
        copies.entry(at).or_insert((count, BTreeMap::new())).1.insert(number, bytes);
    }
    let whole = copies.into_values().filter(|(count, parts)| parts.len() == *count);
    whole
        .map(|(_, parts)| {
            Stored::from_copy(&Vec::from_iter(parts.into_values()).concat())
                .map_err(|error| RemoteError::Garbled(error.to_string()))
        })
        .collect()
}
