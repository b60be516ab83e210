//! Reads a request's body, within the limits on its size, on all bodies together, and on time.

use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bdpl_event::Decoding;
use bdpl_tasks::supervisor;
use bytes::{Buf, Bytes};
use flate2::read::MultiGzDecoder;
use futures_util::{Stream, StreamExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::{Receiver, channel};
use tokio::time::timeout;
use warp::http::{HeaderMap, header};

use super::Server;
use super::pool::Permits;
use super::request::blocking;
use crate::error::{Code, ServiceError};

type Chunks = Pin<Box<dyn Stream<Item = Result<Bytes, warp::Error>> + Send + Sync>>;

pub(super) struct Body {
    /// This is `None` once the whole body has been read.
    chunks: Option<Chunks>,
    length: Option<usize>,
    encoding: Option<String>,
    /// Whether the client sends the body without waiting to be asked.
    is_coming: bool,
    /// Whether the handler decodes the body, so that it must come as it was sent.
    pub keeps_encoding: bool,
    /// Whether it is not known yet who sent the body.
    pub is_unsigned: bool,
}

/// A body in memory, unpacked and, unless it keeps its encoding, in UTF-8. It counts against the limits while it lives.
pub(super) struct Text {
    pub bytes: Vec<u8>,
    _room: (Permits, Option<OwnedSemaphorePermit>),
}

/// A body as it comes. If it breaks off, that is an error with a [`ServiceError`] inside, and never its end.
pub(super) struct Incoming {
    chunks: Receiver<Result<Option<Bytes>, ServiceError>>,
    /// What is left of the last chunk. It is `None` at the end.
    rest: Option<Bytes>,
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.as_ref().is_some_and(Bytes::is_empty) {
            let has_left = || Err(ServiceError::new(Code::BadRequest, "the body is cut short"));
            self.rest = self.chunks.blocking_recv().unwrap_or_else(has_left).map_err(io::Error::other)?;
        }
        self.rest.as_mut().map_or(Ok(0), |rest| rest.reader().read(buffer))
    }
}

const LARGE: usize = 64 << 10;

impl Body {
    pub fn new(
        chunks: impl Stream<Item = Result<impl Buf, warp::Error>> + Send + Sync + 'static,
        headers: &HeaderMap,
    ) -> Self {
        let text = |name| headers.get(name).and_then(|value: &warp::http::HeaderValue| value.to_str().ok());
        let length = text(header::CONTENT_LENGTH).and_then(|length| length.parse().ok());
        let is_there =
            length.is_some_and(|length| length > 0) || headers.contains_key(header::TRANSFER_ENCODING);
        Self {
            chunks: is_there.then(|| {
                Box::pin(chunks.map(|chunk| chunk.map(|mut chunk| chunk.copy_to_bytes(chunk.remaining()))))
                    as Chunks
            }),
            length,
            encoding: text(header::CONTENT_ENCODING)
                .map(str::to_ascii_lowercase)
                .filter(|encoding| encoding != "identity"),
            is_coming: !headers.contains_key(header::EXPECT),
            keeps_encoding: false,
            is_unsigned: false,
        }
    }

    /// The next piece, of a body of any size.
    pub async fn chunk(&mut self, server: &Server) -> Result<Option<Bytes>, ServiceError> {
        let Some(chunks) = &mut self.chunks else { return Ok(None) };
        self.is_coming = true;
        let chunk =
            timeout(server.node.settings.limits.client_time, chunks.next()).await.map_err(|_| too_slow())?;
        self.chunks.take_if(|_| !matches!(chunk, Some(Ok(_))));
        chunk
            .transpose()
            .map_err(|error| ServiceError::new(Code::BadRequest, format!("the body is cut short: {error}")))
    }

    pub fn is_gzip(&self) -> Result<bool, ServiceError> {
        match self.encoding.as_deref() {
            None => Ok(false),
            Some("gzip" | "x-gzip") => Ok(true),
            Some(_) => {
                Err(ServiceError::new(Code::UnsupportedMediaType, "expected gzip or no Content-Encoding"))
            }
        }
    }

    /// Whether it is known to be no larger than this, once it is unpacked.
    pub fn is_within(&self, bytes: usize) -> bool {
        self.chunks.is_none()
            || (self.encoding.is_none() && self.length.is_some_and(|length| length <= bytes))
    }

    /// Has `work` read a body of any size as it comes, where it may block.
    pub async fn stream<T: Send + 'static>(
        &mut self,
        server: &Server,
        work: impl FnOnce(Incoming) -> Result<T, ServiceError> + Send + 'static,
    ) -> Result<T, ServiceError> {
        let (sender, chunks) = channel(2);
        let feed = async move {
            loop {
                let chunk = tokio::select! {
                    chunk = self.chunk(server) => chunk,
                    () = server.stopping.cancelled() => Err(ServiceError::new(Code::Unavailable, "the server is stopping")),
                    () = sender.closed() => return,
                };
                let is_last = !matches!(chunk, Ok(Some(_)));
                if sender.send(chunk).await.is_err() || is_last {
                    return;
                }
            }
        };
        tokio::join!(blocking(move || work(Incoming { chunks, rest: Some(Bytes::new()) })), feed).0
    }

    pub async fn read(&mut self, server: &Server, user: &Arc<str>) -> Result<Text, ServiceError> {
        let limits = server.node.settings.limits;
        let is_gzip = self.is_gzip()?;
        if self.length.is_some_and(|length| length > limits.body_bytes) {
            return Err(too_large(limits.body_bytes));
        }
        let (mut bytes, room) =
            timeout(limits.client_time, self.gather(server, user)).await.map_err(|_| too_slow())??;
        let is_large = is_gzip || bytes.len() > LARGE;
        let mut permit = if is_large { server.large_bodies.clone().acquire_owned().await.ok() } else { None };
        if is_gzip {
            bytes = blocking(move || unpack(&bytes, limits.body_bytes)).await?;
            permit.take_if(|_| bytes.len() <= LARGE);
        }
        if !self.keeps_encoding {
            bytes = Decoding::new("body").decode(&bytes)?.into_owned().into_bytes();
        }
        Ok(Text { bytes, _room: (room, permit) })
    }

    /// Room is taken as the bytes come, so a client that only announces them takes none. Waiting for it could deadlock.
    async fn gather(&mut self, server: &Server, user: &Arc<str>) -> Result<(Vec<u8>, Permits), ServiceError> {
        let most = server.node.settings.limits.body_bytes;
        let pool = if self.is_unsigned { &server.unsigned_bodies } else { &server.bodies };
        let mut bytes = Vec::new();
        let mut room = pool.try_take(user, 0).ok_or_else(|| pool.refuse())?;
        while let Some(chunk) = self.chunk(server).await? {
            if bytes.len() + chunk.len() > most {
                return Err(too_large(most));
            }
            room = room.resize((bytes.len() + chunk.len()).div_ceil(1024))?;
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, room))
    }
}

/// A client that is still sending when the connection closes sees only that, and not the answer that says why.
impl Drop for Body {
    fn drop(&mut self) {
        const LINGER: Duration = Duration::from_secs(5);
        if let Some(mut chunks) = self.chunks.take()
            && self.is_coming
            && tokio::runtime::Handle::try_current().is_ok()
        {
            supervisor::spawn_for_request(timeout(LINGER, async move {
                while let Some(Ok(_)) = chunks.next().await {}
            }));
        }
    }
}

impl Text {
    /// Gives up the permits, which a query does not need however long it runs.
    pub fn into_string(self) -> Result<String, ServiceError> {
        String::from_utf8(self.bytes).map_err(|error| ServiceError::new(Code::BadSyntax, error))
    }
}

fn unpack(bytes: &[u8], most: usize) -> Result<Vec<u8>, ServiceError> {
    let mut unpacked = Vec::new();
    match MultiGzDecoder::new(bytes).take((most as u64).saturating_add(1)).read_to_end(&mut unpacked) {
        Ok(length) if length > most => Err(too_large(most)),
        Ok(_) => Ok(unpacked),
        Err(cause) => {
            Err(ServiceError::new(Code::BadSyntax, format!("the body is no whole gzip data: {cause}")))
        }
    }
}

fn too_large(most: usize) -> ServiceError {
    ServiceError::at_limit(
        Code::TooLarge,
        format!("the body, unpacked, is larger than {most} bytes: send it in parts"),
        "body",
    )
}

fn too_slow() -> ServiceError {
    ServiceError::at_limit(Code::ClientTimeout, "the body did not come in time", "client-seconds")
}
