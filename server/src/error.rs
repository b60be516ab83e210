//! Why a request is refused.

use std::error::Error;
use std::fmt::{self, Display};
use std::sync::Arc;

use bdpl_bus::BusError;
use bdpl_cluster::ClusterError;
use bdpl_compiler::Diagnostic;
use bdpl_connectors::DefinitionError;
use bdpl_event::{Place, ReadError};
use bdpl_federation::FederationError;
use bdpl_governance::Refusal;
use bdpl_net::OutboundError;
use bdpl_runtime::RuntimeError;
use bdpl_sparql::Fault;
use bdpl_storage::StoreError;
use serde_json::{Map, Value};

macro_rules! codes {
    ($($code:ident = $status:literal $name:literal,)*) => {
        /// Programs rely on the names, so they never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code {
            $($code,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$code,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$code => $name,)*
                }
            }

            /// In HTTP.
            pub fn status(self) -> u16 {
                match self {
                    $(Self::$code => $status,)*
                }
            }
        }
    };
}

codes! {
    BadRequest = 400 "bad-request",
    BadSyntax = 400 "bad-syntax",
    BadQuery = 400 "bad-query",
    Unauthorized = 401 "unauthorized",
    Forbidden = 403 "forbidden",
    OutboundNotAllowed = 403 "outbound-not-allowed",
    NotFound = 404 "not-found",
    MethodNotAllowed = 405 "method-not-allowed",
    NotAcceptable = 406 "not-acceptable",
    ClientTimeout = 408 "client-timeout",
    Conflict = 409 "conflict",
    Gone = 410 "gone",
    TooLarge = 413 "too-large",
    UnsupportedMediaType = 415 "unsupported-media-type",
    WrongStream = 422 "wrong-stream",
    FutureTime = 422 "future-time",
    OverLimit = 422 "over-limit",
    Busy = 429 "busy",
    OverQuota = 429 "over-quota",
    Damaged = 500 "damaged",
    Internal = 500 "internal",
    RemoteFailure = 503 "remote-failure",
    DiskFull = 503 "disk-full",
    Unavailable = 503 "unavailable",
    Timeout = 503 "timeout",
}

#[derive(Clone, Debug)]
pub struct ServiceError {
    pub code: Code,
    pub detail: String,
    /// For programs: a line and a column, a position, an id.
    pub facts: Box<Map<String, Value>>,
    cause: Option<Arc<dyn Error + Send + Sync>>,
}

impl ServiceError {
    pub fn of_panic() -> Self {
        Self::new(Code::Internal, "a fault in this program, which please report with the server's log")
    }

    pub fn new(code: Code, detail: impl Display) -> Self {
        Self { code, detail: detail.to_string(), facts: Box::default(), cause: None }
    }

    fn caused_by(self, cause: impl Error + Send + Sync + 'static) -> Self {
        Self { cause: Some(Arc::new(cause)), ..self }
    }

    /// The store's error, if that is the cause.
    pub fn store_error(&self) -> Option<&StoreError> {
        self.cause.as_ref()?.downcast_ref()
    }

    pub fn with_detail(self, detail: String) -> Self {
        Self { detail, ..self }
    }

    pub fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.facts.insert(name.to_owned(), value.into());
        self
    }

    /// `limit` is the name of the setting that is behind it.
    pub fn at_limit(code: Code, detail: impl Display, limit: &str) -> Self {
        Self::new(code, format!("{detail} (the server's limit `{limit}`)")).with("limit", limit)
    }

    fn at(self, place: &Place) -> Self {
        self.with("line", place.line).with("column", place.column)
    }
}

impl Display for ServiceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl From<Diagnostic> for ServiceError {
    fn from(error: Diagnostic) -> Self {
        Self::new(Code::BadQuery, &error).at(&error.place)
    }
}

impl From<ReadError> for ServiceError {
    fn from(error: ReadError) -> Self {
        Self::new(if error.is_too_large { Code::TooLarge } else { Code::BadSyntax }, &error).at(&error.place)
    }
}

/// For a failure while a body is read.
impl From<std::io::Error> for ServiceError {
    fn from(error: std::io::Error) -> Self {
        match error.downcast::<ReadError>().map_err(std::io::Error::downcast::<Self>) {
            Ok(fault) => fault.into(),
            Err(Ok(own)) => own,
            Err(Err(other)) => Self::new(Code::BadSyntax, format!("the body cannot be read: {other}")),
        }
    }
}

impl Error for ServiceError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

impl From<StoreError> for ServiceError {
    fn from(error: StoreError) -> Self {
        let converted = match &error {
            StoreError::Conflict(id) => Self::new(Code::Conflict, &error).with("id", id.text()),
            StoreError::TooManyStreams(_) => Self::at_limit(Code::OverLimit, &error, "streams"),
            StoreError::Full { .. } => Self::new(Code::DiskFull, &error),
            StoreError::Offloaded(_) => Self::new(Code::RemoteFailure, &error),
            StoreError::Damaged(_) => Self::new(Code::Damaged, &error),
            StoreError::Journal(cause) => {
                Self::new(Code::Unavailable, &error).with("journal", cause.as_str())
            }
            _ => Self::new(Code::Unavailable, &error),
        };
        converted.caused_by(error)
    }
}

impl From<RuntimeError> for ServiceError {
    fn from(error: RuntimeError) -> Self {
        let code = match error {
            RuntimeError::Store(error) => return error.into(),
            RuntimeError::Evaluation(fault) => return fault.into(),
            RuntimeError::Checkpoint(_) => Code::Damaged,
            RuntimeError::Interrupted(_) => Code::Unavailable,
            RuntimeError::Compile(_) => Code::BadQuery,
            RuntimeError::TooManyWorkers(_) | RuntimeError::Trial(_) => Code::OverLimit,
            RuntimeError::ReaderIsSpread(_)
            | RuntimeError::SpreadAsksStore
            | RuntimeError::SpreadReadsResults => Code::Conflict,
        };
        Self::new(code, &error).caused_by(error)
    }
}

impl From<ClusterError> for ServiceError {
    fn from(error: ClusterError) -> Self {
        let code = match error {
            ClusterError::Store(error) => return error.into(),
            ClusterError::Busy => Code::Busy,
            ClusterError::NotMember | ClusterError::NameTaken(_) | ClusterError::LogDiffers { .. } => {
                Code::Unavailable
            }
        };
        Self::new(code, &error).caused_by(error)
    }
}

impl From<BusError> for ServiceError {
    fn from(error: BusError) -> Self {
        let code = match error {
            BusError::Read(error) => return error.into(),
            BusError::Store(error) => return error.into(),
            BusError::Gone { earliest, .. } | BusError::Lost { earliest, .. } => {
                return Self::new(Code::Gone, error).with("earliest", earliest);
            }
            BusError::WrongFilter { message, place } => return Self::new(Code::BadQuery, message).at(&place),
            BusError::TooManySubscriptions(_) => {
                return Self::at_limit(Code::OverLimit, error, "subscriptions");
            }
            BusError::FilterFailed { position, .. } => {
                return Self::new(Code::OverLimit, error).with("position", position);
            }
            BusError::NoEvent | BusError::WrongMessage(_) => Code::BadSyntax,
            BusError::EventTooLarge { .. } => Code::TooLarge,
            BusError::OtherStream { .. } | BusError::NoStream(_) => Code::WrongStream,
            BusError::FutureTime { .. } => Code::FutureTime,
            BusError::UnknownPosition { .. } | BusError::WrongSettings(_) => Code::BadRequest,
            BusError::Outbound(error) => return error.into(),
            BusError::Refused(_) | BusError::MemberRefused { .. } => Code::Forbidden,
            BusError::UnknownSubscription(_) | BusError::UnknownPullPoint(_) => Code::NotFound,
            BusError::NoQueue(_) | BusError::NoRetries(_) | BusError::LeaseEnded => Code::Conflict,
            BusError::TooManyLeases(_) | BusError::TooManyDeadLetters(_) => Code::OverLimit,
        };
        Self::new(code, error)
    }
}

impl From<OutboundError> for ServiceError {
    fn from(error: OutboundError) -> Self {
        let code = match error {
            OutboundError::InvalidUrl => Code::BadRequest,
            OutboundError::NotAllowed(_) | OutboundError::Blocked(_) | OutboundError::DomainNotAllowed(_) => {
                Code::OutboundNotAllowed
            }
            OutboundError::Lookup(_) | OutboundError::Client(_) => Code::Unavailable,
        };
        Self::new(code, error)
    }
}

impl From<DefinitionError> for ServiceError {
    fn from(error: DefinitionError) -> Self {
        Self::new(Code::BadRequest, error)
    }
}

impl From<Refusal> for ServiceError {
    fn from(refusal: Refusal) -> Self {
        let code = match &refusal {
            Refusal::Denied { mode, resource, .. } => {
                return Self::new(Code::Forbidden, &refusal)
                    .with("mode", mode.to_string())
                    .with("resource", resource.iri());
            }
            Refusal::Unauthenticated(_) => Code::Unauthorized,
            Refusal::NotAdministrator(_) => Code::Forbidden,
            Refusal::Unknown(_) => Code::NotFound,
            Refusal::Taken(_) => Code::Conflict,
            Refusal::Invalid(_) => Code::BadRequest,
            Refusal::OverLimit(_) => Code::OverLimit,
        };
        Self::new(code, refusal)
    }
}

impl From<FederationError> for ServiceError {
    fn from(error: FederationError) -> Self {
        if let FederationError::Store(error) = error {
            error.into()
        } else {
            Self::new(Code::BadRequest, error)
        }
    }
}

impl From<Fault> for ServiceError {
    fn from(fault: Fault) -> Self {
        let detail = format!("the request was given up, because {fault}");
        match fault {
            Fault::TooMuchMemory(_) => Self::at_limit(Code::OverLimit, detail, "sparql-memory"),
            Fault::TooMuchFetched(_) => Self::at_limit(Code::OverLimit, detail, "fetched"),
            Fault::Remote(cause) | Fault::Unanswerable(cause) => Self::new(Code::RemoteFailure, cause),
            Fault::Refused(_) => Self::new(Code::OutboundNotAllowed, detail),
            Fault::TooManySteps(_) | Fault::TextTooLong(_) | Fault::TooManyRounds(_) => {
                Self::new(Code::OverLimit, detail)
            }
            Fault::Cancelled | Fault::Store(_) => Self::new(Code::Unavailable, detail),
            Fault::Evaluator(_) => Self::new(Code::Internal, detail),
        }
    }
}
