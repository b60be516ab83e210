//! What is known of each stream, and the thread that holds it to its retention.

use std::collections::BTreeSet;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use bdpl::{Span, Term, vocab};
use bdpl_bus::Subscriptions;
use bdpl_federation::{Federation, PartitionStatus, StreamPlace};
use bdpl_storage::{Proposal, Retention, Store, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::dispatcher::Shared;
use super::{Code, Mode, Problem, Session, lock};

/// What the keys of their notes begin with.
const STREAMS: &str = "stream/";
const LONGEST_DESCRIPTION: usize = 16 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    title: Option<String>,
    description: Option<String>,
    retention: Option<Bounds>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Bounds {
    #[serde(skip_serializing_if = "Option::is_none")]
    age: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
}

/// What the server tells of a stream, which may be sent back and is then passed over.
const TOLD: [&str; 12] = [
    "name",
    "iri",
    "partition_lag",
    "offloaded",
    "leaving",
    "attached",
    "events",
    "bytes",
    "position",
    "earliest",
    "first_time",
    "last_time",
];

impl Description {
    fn of(store: &Store, stream: &Term) -> Option<Self> {
        serde_json::from_slice(&store.note(&key(stream))?.1).ok()
    }

    fn retention(&self) -> Result<Retention, Problem> {
        let Some(Bounds { age, bytes }) = &self.retention else { return Ok(Retention::default()) };
        let wrong = |cause: &dyn std::fmt::Display| {
            Problem::new(Code::BadRequest, format!("the retention's age will not do: {cause}"))
        };
        match age.as_deref().map(str::parse::<Span>).transpose().map_err(|cause| wrong(&cause))? {
            Some(age) if age <= Span::ZERO => Err(wrong(&"expected more than zero")),
            age => Ok(Retention { age, bytes: *bytes }),
        }
    }
}

fn key(stream: &Term) -> String {
    format!("{STREAMS}{}", stream.text())
}

impl Session {
    /// Those whose name, title or description holds `words`, in any letter case.
    pub fn streams(&self, words: &str) -> Result<Vec<Value>, Problem> {
        self.enter()?;
        let (store, words) = (&self.platform.store, words.to_lowercase());
        let used = store.streams().into_iter().map(|(stream, _)| stream.text().to_owned());
        let iris: BTreeSet<String> =
            store.notes(STREAMS).into_iter().map(|note| note.0).chain(used).collect();
        let has_words = |stream: &Value| {
            ["name", "title", "description"]
                .iter()
                .filter_map(|field| stream[field].as_str())
                .any(|text| text.to_lowercase().contains(&words))
        };
        Ok(iris.iter().filter_map(|iri| self.stream(&Term::iri(iri)).ok()).filter(has_words).collect())
    }

    pub fn stream(&self, stream: &Term) -> Result<Value, Problem> {
        self.require(Mode::Subscribe, stream)?;
        let (state, described) =
            (self.platform.store.stream(stream), Description::of(&self.platform.store, stream));
        let Some(Description { title, description, retention }) =
            described.or((state.kept.events > 0).then(Description::default))
        else {
            return Err(Problem::new(Code::NotFound, format!("there is no stream {stream}")));
        };
        let StreamPlace { partition, lag, offloaded, leaving, attached } =
            self.platform.federation.place_of(stream)?;
        let [first_time, last_time] = [0, 1].map(|end| state.times().map(|times| times[end].to_string()));
        Ok(json!({
            "name": vocab::name_of_stream(stream), "iri": stream.text(), "title": title, "description": description,
            "retention": retention, "partition": partition, "partition_lag": lag, "offloaded": offloaded,
            "leaving": leaving, "attached": attached,
            "events": state.kept.events, "bytes": state.kept.bytes,
            "position": state.last, "earliest": state.floor().max(1), "first_time": first_time, "last_time": last_time,
        }))
    }

    /// Fields that are not given stay as they are, and `null` clears one. True if the stream is new.
    pub fn describe_stream(
        &self,
        stream: &Term,
        mut fields: Map<String, Value>,
    ) -> Result<(bool, Value), Problem> {
        self.require(Mode::Write, stream)?;
        let (store, alone) = (&self.platform.store, lock(&self.platform.changing_notes));
        let (is_new, most) = (self.stream(stream).is_err(), self.settings().store.streams);
        if is_new && store.note_count(STREAMS) >= most {
            return Err(StoreError::TooManyStreams(most).into());
        }
        let partition = self.chosen_partition(stream, fields.shift_remove("partition"))?;
        fields.retain(|name, _| !TOLD.contains(&name.as_str()));
        let mut merged =
            if let Value::Object(old) = json!(Description::of(store, stream)) { old } else { Map::new() };
        merged.extend(fields);
        let wrong =
            |error| Problem::new(Code::BadRequest, format!("this is no description of a stream: {error}"));
        let description: Description = serde_json::from_value(merged.into()).map_err(wrong)?;
        let (retention, note) = (description.retention()?, json!(description).to_string());
        if note.len() > LONGEST_DESCRIPTION {
            return Err(Problem::new(
                Code::TooLarge,
                format!("the description is longer than the limit of {LONGEST_DESCRIPTION} bytes"),
            ));
        }
        store.commit(Proposal::default().note(key(stream), Some(note.into())))?;
        if let Some(partition) = partition {
            self.platform.federation.choose(stream, partition.as_deref())?;
            self.platform.dispatcher.reassign()?;
        }
        drop(alone);
        store.expire(stream, retention, bdpl_storage::now(), |floor| {
            self.platform.subscriptions.keep_up(stream, floor)
        })?;
        Ok((is_new, self.stream(stream)?))
    }

    pub fn partitions(&self) -> Result<Vec<PartitionStatus>, Problem> {
        self.require(Mode::Administer, "this server")?;
        Ok(self.platform.federation.statuses()?)
    }

    /// `None` if the stream stays where it is, and `Some(None)` if it goes where the configuration says.
    fn chosen_partition(
        &self,
        stream: &Term,
        field: Option<Value>,
    ) -> Result<Option<Option<String>>, Problem> {
        let federation = &self.platform.federation;
        match field {
            None => Ok(None),
            Some(Value::Null) => Ok(Some(None)),
            Some(Value::String(name)) if name == federation.place_of(stream)?.partition => Ok(None),
            Some(Value::String(name)) => Ok(federation.check_choice(&name).map(|()| Some(Some(name)))?),
            Some(_) => Err(Problem::new(
                Code::BadRequest,
                "expected the name of a partition, or null, as `partition`",
            )),
        }
    }

    /// Its events and its description go. Queries and subscriptions on it stay.
    pub fn delete_stream(&self, stream: &Term) -> Result<(), Problem> {
        self.require(Mode::Write, stream)?;
        let _alone = lock(&self.platform.changing_notes);
        self.stream(stream)?;
        self.platform.subscriptions.keep_up(stream, self.platform.store.stream(stream).last + 1);
        self.platform.store.empty(stream, Proposal::default().note(key(stream), None))?;
        Ok(())
    }
}

pub(super) struct Keeper(Mutex<Option<(Sender<()>, JoinHandle<()>)>>);

impl Keeper {
    pub fn start(
        store: Arc<Store>,
        federation: Arc<Federation>,
        lanes: Arc<Shared>,
        subscriptions: Arc<Subscriptions>,
    ) -> Result<Self, StoreError> {
        let (running, stopped) = channel();
        let thread = std::thread::Builder::new().name("retention".into()).spawn(move || {
            let mut last_error = None;
            while stopped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                let safe = lanes.safe_position();
                federation.set_safe(safe);
                let error =
                    expire_all(&store, &subscriptions).and(lanes.tidy(safe)).and(store.sweep(safe)).err();
                if let Some(error) = error.as_ref().filter(|_| last_error.is_none()) {
                    tracing::warn!(%error, "retention is behind");
                }
                last_error = error;
            }
        })?;
        Ok(Self(Some((running, thread)).into()))
    }

    pub fn stop(&self) {
        if let Some((running, thread)) = lock(&self.0).take() {
            drop(running);
            let _ = thread.join();
        }
    }
}

fn expire_all(store: &Store, subscriptions: &Subscriptions) -> Result<(), StoreError> {
    let outcomes = store.notes(STREAMS).into_iter().map(|(iri, ..)| {
        let stream = Term::iri(&iri);
        let retention = Description::of(store, &stream).and_then(|description| description.retention().ok());
        store.expire(&stream, retention.unwrap_or_default(), bdpl_storage::now(), |floor| {
            subscriptions.keep_up(&stream, floor)
        })
    });
    // One whose partition is down must not hold up the others.
    Vec::from_iter(outcomes).into_iter().collect()
}
