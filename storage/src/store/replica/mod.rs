//! A store as one node's copy of a cluster's log.
//!
//! No node writes its log by itself. Each sends its proposals to the [`Journal`], and each decides on all that is there, in
//! that order. So all logs are the same, with the same positions, and no node is the leader.

mod applying;
mod bookmark;
mod message;
mod proposing;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub use bookmark::Bookmark;
use message::Message;
use proposing::Pending;

use super::writer::Queue;
use super::{Store, lock};
use crate::disk::Disk;
use crate::error::{Result, StoreError};
use crate::{Condition, Journal, Position};

/// A note that is about to be in the log.
#[derive(Clone, Copy, Debug)]
pub struct Noted<'a> {
    pub position: Position,
    pub key: &'a str,
    pub value: Option<&'a [u8]>,
}

/// Keeps something in memory in step with what any node logs. It is called by the thread that writes the log, so it must not wait for that.
pub trait Follower: Send + Sync {
    /// Of one batch, before readers see them. After a failed write, they come again.
    fn notes(&self, notes: &[Noted<'_>]);

    /// Anything from this sender has come to the journal. With a [signal](Replica::signal), this is its payload.
    fn heard(&self, _sender: u64, _signal: Option<&[u8]>) {}
}

pub struct Replica {
    journal: Arc<dyn Journal>,
    /// Names this process among those that append.
    sender: u64,
    /// Held while a message is applied.
    bookmark: Mutex<Bookmark>,
    applied: (Mutex<u64>, Condvar),
    /// The journal's bytes that it has applied since it was opened.
    bytes: AtomicU64,
    followers: Mutex<Vec<Arc<dyn Follower>>>,
    fence: Mutex<Option<Condition>>,
    pending: Mutex<Option<Pending>>,
    /// Why its last signal failed.
    outage: Mutex<Option<StoreError>>,
    /// Whether the journal may have lost something since the bookmark's message was last found in it.
    is_in_doubt: AtomicBool,
    /// The first message after which another node's log ended elsewhere than this one's, or 0.
    disputed: AtomicU64,
    /// Why it has stopped following the journal for good.
    halt: Mutex<Option<StoreError>>,
    /// When the last [`Replica::catch_up`] began, and how it went.
    last_round: Mutex<(Instant, Result<()>)>,
    is_closing: AtomicBool,
}

/// For the log to come any further, while a message is waited for.
const PATIENCE: Duration = Duration::from_secs(3);

impl Replica {
    pub(super) fn new(disk: &Disk, journal: Arc<dyn Journal>) -> Result<Self> {
        let bookmark = Bookmark::for_joining(disk, journal.identity())?;
        Ok(Self {
            journal,
            sender: getrandom::u64().map_err(|error| StoreError::Io(error.to_string()))?,
            applied: (bookmark.applied.into(), Condvar::new()),
            bookmark: bookmark.into(),
            bytes: 0.into(),
            followers: Mutex::default(),
            fence: Mutex::default(),
            pending: Default::default(),
            outage: Mutex::default(),
            is_in_doubt: true.into(),
            disputed: 0.into(),
            halt: Mutex::default(),
            last_round: (Instant::now(), Ok(())).into(),
            is_closing: false.into(),
        })
    }

    /// Until the queue ends.
    pub(super) fn run(&self, store: &Store, queue: Queue) {
        std::thread::scope(|scope| {
            let propose = || {
                self.propose_all(store, queue);
                self.is_closing.store(true, Ordering::Release);
            };
            match std::thread::Builder::new().name("propose".into()).spawn_scoped(scope, propose) {
                Ok(_) => self.apply_all(store, scope),
                Err(error) => *lock(&self.halt) = Some(error.into()),
            }
        });
        lock(&self.followers).clear();
    }

    pub fn sender(&self) -> u64 {
        self.sender
    }

    /// The number of the last message that it has dealt with.
    pub fn applied(&self) -> u64 {
        *lock(&self.applied.0)
    }

    pub fn applied_bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Every proposal that is submitted from now on has this condition too, unless it is [unfenced](crate::Proposal::unfenced).
    pub fn set_fence(&self, fence: Condition) {
        *lock(&self.fence) = Some(fence);
    }

    pub(super) fn fence(&self) -> Option<Condition> {
        lock(&self.fence).clone()
    }

    /// The log stands still while `load` reads it, so the follower misses nothing.
    pub fn follow<F: Follower + 'static, E>(
        &self,
        load: impl FnOnce() -> Result<Arc<F>, E>,
    ) -> Result<Arc<F>, E> {
        let _standing_still = self.hold();
        load().inspect(|follower| lock(&self.followers).push(follower.clone()))
    }

    pub(super) fn hold(&self) -> MutexGuard<'_, Bookmark> {
        lock(&self.bookmark)
    }

    pub fn halt(&self) -> Option<StoreError> {
        lock(&self.halt).clone()
    }

    /// The message by which its log and another node's differed, if they ever did.
    pub fn dispute(&self) -> Option<u64> {
        Some(self.disputed.load(Ordering::Relaxed)).filter(|number| *number > 0)
    }

    /// Names the cluster. The logs of two may have the same identity, if one began with the other's.
    pub fn journal_identity(&self) -> &str {
        self.journal.identity()
    }

    /// Why it is not known to be up to date, if it is not.
    pub fn outage(&self) -> Option<StoreError> {
        self.halt().or_else(|| lock(&self.outage).clone())
    }

    /// Tells every node's followers something that is not worth a place in the log. Gives its number.
    pub fn signal(&self, payload: &[u8]) -> Result<u64> {
        self.halt().map_or(Ok(()), Err)?;
        let applied = self.applied();
        let sent = self.journal.append(Message::Signal { sender: self.sender, payload }.to_bytes()).and_then(
            |number| {
                let gone_back =
                    || StoreError::Journal("it lacks messages that this node has applied".to_owned());
                Some(number).filter(|number| *number > applied).ok_or_else(gone_back)
            },
        );
        self.is_in_doubt.fetch_or(sent.is_err(), Ordering::AcqRel);
        *lock(&self.outage) = sent.clone().err();
        sent
    }

    /// Returns once the log has all that any node had acknowledged when this was called. Callers share a message.
    pub fn catch_up(&self) -> Result<()> {
        let (asked, mut last) = (Instant::now(), lock(&self.last_round));
        if last.0 <= asked {
            // A mark that is in the place of a lost one must not look the same.
            *last = (
                Instant::now(),
                self.signal(&self.applied().to_be_bytes()).and_then(|number| self.wait_for(number)),
            );
        }
        last.1.clone()
    }

    /// For as long as the log moves.
    pub fn wait_for(&self, number: u64) -> Result<()> {
        let (mut applied, mut moved) = (lock(&self.applied.0), Instant::now());
        while *applied < number {
            self.halt().map_or(Ok(()), Err)?;
            if moved.elapsed() > PATIENCE {
                return Err(StoreError::Journal("this node does not get what it has".to_owned()));
            }
            let before = *applied;
            applied = self
                .applied
                .1
                .wait_timeout(applied, PATIENCE / 20)
                .map_or_else(|error| error.into_inner().0, |woken| woken.0);
            moved = if *applied > before { Instant::now() } else { moved };
        }
        Ok(())
    }
}
