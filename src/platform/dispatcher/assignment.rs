//! Decides which live lane each query runs in, and logs that.
//!
//! A query's stores are those that its historic part may ask, and those of every query whose results it reads. When they
//! become more, it moves to the lane for these, with all that waits in it. It never moves to one with fewer.

use std::collections::HashMap;
use std::sync::Arc;

use bdpl::{Plan, Query, Term};
use bdpl_sparql::algebra::endpoints;
use bdpl_storage::{Proposal, Store};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::desk::{Desk, Stores};
use super::live_lane::LiveLane;
use super::{Definition, Dispatcher, QUERIES, Registered};
use crate::platform::access::needs_of;
use crate::platform::{Code, Problem, lock};

/// What the keys of the notes begin with: for each live lane but the main one, and for the last move of each query.
pub(super) const LIVE_LANES: &str = "live-lane/";
pub(super) const MOVES: &str = "moved/";

/// Each has a thread, and stays when its queries have gone.
const MOST_LANES: usize = 128;

#[derive(Serialize, Deserialize)]
pub(super) struct Move {
    pub from: Stores,
    pub to: Stores,
}

/// What a query's note has beside its definition.
#[derive(Default, Deserialize)]
struct Assigned {
    #[serde(default)]
    stores: Stores,
}

/// Each query's plan and stores. They are loaded only once any query has a store.
pub(super) type Assignments = Option<HashMap<String, (Query, Stores)>>;

/// Those that a query's note gives it.
pub(super) fn stores_in(note: &[u8]) -> Stores {
    serde_json::from_slice::<Assigned>(note).unwrap_or_default().stores
}

/// Those that a query has now.
pub fn stores_of(store: &Store, id: &str) -> Stores {
    let moved =
        store.note(&format!("{MOVES}{id}")).and_then(|note| serde_json::from_slice::<Move>(&note.1).ok());
    moved
        .map(|moved| moved.to)
        .or_else(|| Some(stores_in(&store.note(&format!("{QUERIES}{id}"))?.1)))
        .unwrap_or_default()
}

const SERVICE: &str = "SERVICE ";

/// All of one user's count as one store, so that it can neither use up the lanes nor stall another user's.
fn services_of(user: &str) -> String {
    format!("{SERVICE}of {user}")
}

pub fn has_only_services_of(stores: &Stores, user: &str) -> bool {
    stores.iter().all(|store| !store.starts_with(SERVICE) || *store == services_of(user))
}

/// Whether `reader` must wait for the stores of `source`. Across owners, it must only if both name the stream between them.
fn holds_up(source: &Plan, reader: &Plan) -> bool {
    let is_named = |stream: &Term| needs_of(reader, false).any(|(_, named)| named == stream);
    source.feeds(reader)
        && (source.owner == reader.owner || source.writes().listed().into_iter().flatten().any(is_named))
}

impl Dispatcher {
    /// Logs a query's registration, or with nothing its removal, together with the changes in `with`.
    pub fn define(
        &self,
        id: &str,
        new: Option<(&Definition, &Query)>,
        with: Proposal,
    ) -> Result<(), Problem> {
        let (store, slot) = (&self.shared.store, &mut *lock(&self.assignments));
        let mut stores = new.map(|(_, plan)| self.asked_by(plan)).unwrap_or_default();
        // It is put back only if all goes well.
        let mut known = match slot.take() {
            None if stores.is_empty() && self.shared.desks().len() == 1 => None,
            known => Some(known.map_or_else(|| self.load(), Ok)?),
        };
        let mut proposal = with;
        if let Some(known) = &mut known {
            let old = known.remove(id);
            if let Some((_, plan)) = new {
                // One that keeps its state must stay where that is.
                stores.extend(
                    old.filter(|(old, _)| (old.fingerprint, old.time) == (plan.fingerprint, plan.time))
                        .into_iter()
                        .flat_map(|old| old.1),
                );
                stores.extend(
                    known
                        .values()
                        .filter(|(other, theirs)| !theirs.is_empty() && holds_up(other, plan))
                        .flat_map(|other| other.1.clone()),
                );
                proposal = self.open_lane(&stores, proposal)?;
                proposal =
                    self.spread(known, vec![(plan.clone(), stores.clone())], HashMap::new(), proposal)?;
                known.insert(id.to_owned(), (plan.clone(), stores.clone()));
            }
        }
        if store.note(&format!("{MOVES}{id}")).is_some() {
            proposal = proposal.note(format!("{MOVES}{id}"), None);
        }
        let note = new.map(|(definition, _)| {
            let mut note = json!(definition);
            note["stores"] = json!(stores);
            note.to_string().into_bytes()
        });
        store.commit(proposal.note(format!("{QUERIES}{id}"), note))?;
        *slot = known;
        Ok(())
    }

    /// Moves the queries whose streams are going to a partition that their lane does not wait for.
    pub fn reassign(&self) -> Result<(), Problem> {
        if !self.shared.federation.has_partitions() {
            return Ok(());
        }
        let slot = &mut *lock(&self.assignments);
        let mut known = slot.take().map_or_else(|| self.load(), Ok)?;
        let (mut grown, mut before) = (Vec::new(), HashMap::new());
        for (id, (plan, stores)) in &mut known {
            let asked = self.asked_by(plan);
            if !asked.is_subset(stores) {
                before.insert(id.clone(), stores.clone());
                stores.extend(asked);
                grown.push((plan.clone(), stores.clone()));
            }
        }
        if !grown.is_empty() {
            self.shared.store.commit(self.spread(&mut known, grown, before, Proposal::default())?)?;
        }
        *slot = Some(known);
        Ok(())
    }

    /// Gives the stores of the `grown` queries to all that read their results, and adds the moves to the proposal.
    fn spread(
        &self,
        known: &mut HashMap<String, (Query, Stores)>,
        mut grown: Vec<(Query, Stores)>,
        mut before: HashMap<String, Stores>,
        mut proposal: Proposal,
    ) -> Result<Proposal, Problem> {
        grown.retain(|(_, stores)| !stores.is_empty());
        while let Some((source, more)) = grown.pop() {
            for (id, (plan, stores)) in known
                .iter_mut()
                .filter(|(_, (plan, stores))| !more.is_subset(stores) && holds_up(&source, plan))
            {
                before.entry(id.clone()).or_insert_with(|| stores.clone());
                stores.extend(more.iter().cloned());
                grown.push((plan.clone(), stores.clone()));
            }
        }
        let mut moves = Vec::from_iter(before);
        // They keep their order among each other.
        moves.sort_by_cached_key(|(id, _)| {
            self.shared.store.note(&format!("{QUERIES}{id}")).map(|note| note.0)
        });
        for (id, from) in moves {
            let to = known[&id].1.clone();
            proposal = self
                .open_lane(&to, proposal)?
                .note(format!("{MOVES}{id}"), Some(json!(Move { from, to }).to_string().into()));
        }
        Ok(proposal)
    }

    fn asked_by(&self, plan: &Plan) -> Stores {
        let Some(historic) = &plan.historic else { return Stores::new() };
        let mut stores = self.shared.federation.partitions_for(historic.streams.listed());
        let origin = |url: &str| Some(reqwest::Url::parse(url).ok()?.origin().ascii_serialization());
        stores.extend(endpoints(&historic.pattern).map(|url| match &plan.owner {
            Some(owner) => services_of(owner),
            None => format!("{SERVICE}{}", url.and_then(origin).as_deref().unwrap_or("*")),
        }));
        stores
    }

    fn load(&self) -> Result<HashMap<String, (Query, Stores)>, Problem> {
        let store = &self.shared.store;
        let load = |(id, position, note): (String, _, Arc<[u8]>)| {
            let entry = (Registered::new(&id, position, &note)?.compile()?, stores_of(store, &id));
            Ok((id, entry))
        };
        store.notes(QUERIES).into_iter().map(load).collect()
    }

    /// Starts the lane for these stores unless it runs, and adds its note to the proposal unless it has one.
    fn open_lane(&self, stores: &Stores, proposal: Proposal) -> Result<Proposal, Problem> {
        let (shared, desk) = (&self.shared, Arc::new(Desk::new(stores.clone())));
        let (key, desks) = (format!("{LIVE_LANES}{}", desk.id), shared.desks());
        if desks.iter().all(|known| known.id != desk.id) {
            if desks.len() >= MOST_LANES {
                let detail = format!(
                    "the standing queries use {MOST_LANES} different sets of partitions and SERVICE hosts already, which is the limit"
                );
                return Err(Problem::new(Code::OverLimit, detail));
            }
            let lane = LiveLane::begin(shared.clone(), desk.clone())?;
            lock(&shared.desks).push(desk);
            self.run(lane)?;
        }
        let is_noted = stores.is_empty() || shared.store.note(&key).is_some();
        Ok(if is_noted { proposal } else { proposal.note(key, Some(json!(stores).to_string().into())) })
    }
}
