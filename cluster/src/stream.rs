//! One JetStream stream, by the requests that servers since 2.9 know. It has no consumer: those have a leader and a state
//! of their own, which would each be one more thing to recover.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bdpl_storage::StoreError;
use bytes::Bytes;
use serde_json::{Value, json};

use crate::Nats;
use crate::connection::failure;

/// JetStream's codes.
const NO_STREAM: u64 = 10059;
const NO_MESSAGE: u64 = 10037;
const NO_ROOM: [u64; 2] = [10002, 10023];
const NOT_CLUSTERED: u64 = 10074;

pub(crate) struct Stream {
    pub nats: Nats,
    name: String,
}

#[derive(Clone, Debug, Default)]
pub struct StreamStatus {
    pub description: String,
    pub first: u64,
    pub last: u64,
    pub bytes: u64,
    pub replicas: u64,
    /// The server's name, in a cluster.
    pub leader: Option<String>,
    /// The servers whose replica is down or behind.
    pub lagging: Vec<String>,
}

/// `Ok(None)` for the one error that is `expected`.
fn read_answer(bytes: &[u8], expected: Option<u64>) -> Result<Option<Value>, StoreError> {
    let answer: Value = serde_json::from_slice(bytes).map_err(failure)?;
    match &answer["error"] {
        Value::Null => Ok(Some(answer)),
        error if expected.is_some() && error["err_code"].as_u64() == expected => Ok(None),
        error if NO_ROOM.iter().any(|code| error["err_code"] == *code) => {
            Err(failure("JetStream has no room left: raise the limit of the account or the server"))
        }
        error if error["err_code"] == NOT_CLUSTERED => {
            Err(StoreError::Misplaced("NATS is a single server, so nats_replicas must be 1".to_owned()))
        }
        error => {
            Err(failure(format_args!("JetStream says: {}", error["description"].as_str().unwrap_or("no"))))
        }
    }
}

impl Stream {
    /// Makes it unless it is there, with `more` in its configuration.
    pub async fn open(nats: &Nats, part: &str, more: Value) -> Result<(Self, StreamStatus), StoreError> {
        let stream = Self { nats: nats.clone(), name: format!("bdpl-{}-{part}", nats.settings.cluster) };
        if let Some(status) = stream.look_up().await? {
            return Ok((stream, status));
        }
        let is_clustered = nats.client.server_info().cluster.is_some_and(|name| !name.is_empty());
        let mut configuration = json!({
            "name": stream.name,
            "subjects": [nats.subject(&format!("{part}.>"))],
            "storage": "file",
            "num_replicas": nats.settings.replicas.unwrap_or(if is_clustered { 3 } else { 1 }),
            // If the account's room runs out, publishing fails, and nothing old is dropped.
            "discard": "new",
        });
        configuration
            .as_object_mut()
            .iter_mut()
            .for_each(|fields| fields.extend(more.as_object().cloned().unwrap_or_default()));
        // Another node may be making it too, and then the next try finds that one.
        stream.call("CREATE", configuration, None).await?;
        stream.status().await.map(|status| (stream, status))
    }

    async fn call(
        &self,
        verb: &str,
        request: Value,
        expected: Option<u64>,
    ) -> Result<Option<Value>, StoreError> {
        let payload = if request.is_null() { Bytes::new() } else { request.to_string().into() };
        read_answer(
            &self.nats.request(format!("$JS.API.STREAM.{verb}.{}", self.name), payload).await?,
            expected,
        )
    }

    async fn look_up(&self) -> Result<Option<StreamStatus>, StoreError> {
        let Some(info) = self.call("INFO", Value::Null, Some(NO_STREAM)).await? else { return Ok(None) };
        let (number, text) =
            (|value: &Value| value.as_u64().unwrap_or(0), |value: &Value| value.as_str().map(str::to_owned));
        let (state, cluster) = (&info["state"], &info["cluster"]);
        let others = cluster["replicas"].as_array().into_iter().flatten();
        let status = StreamStatus {
            description: text(&info["config"]["description"]).unwrap_or_default(),
            first: number(&state["first_seq"]),
            last: number(&state["last_seq"]),
            bytes: number(&state["bytes"]),
            replicas: number(&info["config"]["num_replicas"]),
            leader: text(&cluster["leader"]),
            lagging: others
                .filter(|replica| replica["current"] != true)
                .filter_map(|replica| text(&replica["name"]))
                .collect(),
        };
        // A replica answers in the leader's place, with what it happens to have.
        if status.replicas > 1 && status.leader.is_none() {
            return Err(failure("JetStream has no leader, so it may have no quorum"));
        }
        Ok(Some(status))
    }

    pub async fn status(&self) -> Result<StreamStatus, StoreError> {
        self.look_up().await?.ok_or_else(|| failure(format_args!("JetStream has no stream {}", self.name)))
    }

    pub async fn append(&self, subject: &str, bytes: Bytes) -> Result<u64, StoreError> {
        let answer = read_answer(&self.nats.request(self.nats.subject(subject), bytes).await?, None)?;
        answer.and_then(|answer| answer["seq"].as_u64()).ok_or_else(|| failure("JetStream gave no number"))
    }

    pub async fn get(&self, number: u64) -> Result<Option<Vec<u8>>, StoreError> {
        self.fetch(json!({ "seq": number })).await
    }

    pub async fn last_on(&self, subject: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.fetch(json!({ "last_by_subj": self.nats.subject(subject) })).await
    }

    async fn fetch(&self, request: Value) -> Result<Option<Vec<u8>>, StoreError> {
        let decode = |answer: Value| {
            BASE64_STANDARD.decode(answer["message"]["data"].as_str().unwrap_or_default()).map_err(failure)
        };
        self.call("MSG.GET", request, Some(NO_MESSAGE)).await?.map(decode).transpose()
    }

    pub async fn delete_on(&self, subject: &str) -> Result<(), StoreError> {
        self.call("PURGE", json!({ "filter": self.nats.subject(subject) }), None).await.map(drop)
    }

    pub async fn trim_below(&self, number: u64) -> Result<(), StoreError> {
        // With 0 or 1, JetStream would delete all.
        if number > 1 {
            self.call("PURGE", json!({ "seq": number }), None).await?;
        }
        Ok(())
    }
}
