//! Who may do what on which stream. This crate does no I/O, and knows nothing of the log, of BDPL or of HTTP.
//!
//! A [`Policy`] is a value that never changes and is cheap to copy, so a reader of the log can hold the one of its own
//! position. A [`Change`] makes the next one, and checks that its author may.
//!
//! ```
//! use bdpl_event::{Time, vocab};
//! use bdpl_governance::{ADMIN, Change, Mode, Policy, Resource, Rule};
//!
//! let calls = Resource::of(&vocab::stream("Calls"));
//! let mut change = Change::new(Policy::default(), ADMIN, Time::EPOCH);
//! change.put_user("ada", Default::default())?;
//! let agent = change.policy().agent_named("ada")?;
//! change.grant(&Rule { agent, resource: calls.clone(), modes: Mode::Read.into() })?;
//! assert!(change.policy().allows("ada", Mode::Subscribe, calls.iri()));
//! assert!(!change.policy().allows("ada", Mode::Notify, calls.iri()));
//! # Ok::<(), bdpl_governance::Refusal>(())
//! ```

mod acl;
mod agent;
mod audit;
mod catalogue;
mod change;
mod mode;
mod oidc;
mod policy;
mod rate;
mod refusal;
mod resource;
mod token;
mod user;

pub use acl::Acl;
pub use agent::{ADMIN, ADMINISTRATORS, Agent};
pub use audit::AuditRecord;
pub use bdpl_event::vocab::GRAPH_CHANGES;
pub use catalogue::Listing;
pub use change::{Change, Entries};
pub use mode::{Mode, Modes};
pub use oidc::{Identity, Issuer, KeySet, KeySetError, Signed, is_jwt};
pub use policy::{Policy, Rule};
pub use rate::RateLimiter;
pub use refusal::Refusal;
pub use resource::Resource;
pub use token::{Secret, Token, TokenHash, without_tokens};
pub use user::{FromIssuer, Quota, User};
