//! The values that all other layers work with. Nothing here knows of clocks, state or operators.

mod authorizer;
mod codec;
mod foreseen;
mod key;
mod limits;
mod matches;
mod notice;
mod partition;
mod ranks;
mod statics;
pub(crate) mod words;

pub use authorizer::QueryAuthorizer;
pub(crate) use codec::{PackedEvent, PackedTerm, TermReader, TermWriter};
pub(crate) use foreseen::{Decision, Runs};
pub(crate) use key::{ANY_KEY, Hashes, JoinKey, KeyHashes, Values, agree};
pub use limits::Limits;
pub(crate) use matches::{
    Extent, InputEvent, Joined, Match, Member, Point, Solution, Solutions, hash_values, largest_event, mix,
};
pub(crate) use notice::guarded;
pub use notice::{Notice, Suspension};
pub(crate) use partition::{gather, split};
pub(crate) use ranks::Ranks;
pub use statics::Statics;
pub(crate) use statics::StaticsCache;
