//! Permits that all users draw on, and of which none can take more than a share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::error::{Code, ServiceError};

/// How long a request waits for its permits.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Pool {
    all: Arc<Semaphore>,
    /// Of each user who has permits.
    shares: Mutex<HashMap<Arc<str>, Weak<Semaphore>>>,
    share: usize,
    /// The name of its limit, and what a request is told that is refused.
    refusal: [&'static str; 2],
}

pub(super) struct Permits {
    /// Of the user's share, and of the pool.
    held: [OwnedSemaphorePermit; 2],
    pool: Arc<Pool>,
}

impl Pool {
    /// A user's share is one in so many parts.
    pub fn new(permits: usize, parts: usize, refusal: [&'static str; 2]) -> Arc<Self> {
        let permits = permits.clamp(1, u32::MAX as usize);
        Arc::new(Self {
            all: Arc::new(Semaphore::new(permits)),
            shares: Mutex::default(),
            share: permits.div_ceil(parts),
            refusal,
        })
    }

    /// More than a share counts as a whole share.
    pub async fn take(self: &Arc<Self>, user: &Arc<str>, count: usize) -> Result<Permits, ServiceError> {
        let count = count.min(self.share) as u32;
        let take = async {
            let of_share = self.share_of(user).acquire_many_owned(count).await.ok()?;
            Some([of_share, self.all.clone().acquire_many_owned(count).await.ok()?])
        };
        let held = timeout(PATIENCE, take).await.ok().flatten().ok_or_else(|| self.refuse())?;
        Ok(Permits { held, pool: self.clone() })
    }

    /// Like [`Pool::take`], but it does not wait.
    pub fn try_take(self: &Arc<Self>, user: &Arc<str>, count: usize) -> Option<Permits> {
        let [of_share, of_all] = self
            .semaphores(user)
            .map(|permits| permits.try_acquire_many_owned(count.min(self.share) as u32).ok());
        Some(Permits { held: [of_share?, of_all?], pool: self.clone() })
    }

    pub fn whole(&self) -> &Semaphore {
        &self.all
    }

    /// For a caller that waits in its own way.
    pub fn semaphores(&self, user: &Arc<str>) -> [Arc<Semaphore>; 2] {
        [self.share_of(user), self.all.clone()]
    }

    fn share_of(&self, user: &Arc<str>) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        if let Some(share) = shares.get(user).and_then(Weak::upgrade) {
            return share;
        }
        shares.retain(|_, share| share.strong_count() > 0);
        let share = Arc::new(Semaphore::new(self.share));
        shares.insert(user.clone(), Arc::downgrade(&share));
        share
    }

    pub fn refuse(&self) -> ServiceError {
        ServiceError::at_limit(Code::Busy, self.refusal[1], self.refusal[0])
    }
}

impl Permits {
    /// Gives back what is more than this, or takes what is lacking. Waiting for that could deadlock.
    pub fn resize(mut self, count: usize) -> Result<Self, ServiceError> {
        let count = count.min(self.pool.share);
        for held in &mut self.held {
            match count.checked_sub(held.num_permits()) {
                Some(more) => held.merge(
                    held.semaphore()
                        .clone()
                        .try_acquire_many_owned(more as u32)
                        .map_err(|_| self.pool.refuse())?,
                ),
                None => drop(held.split(held.num_permits() - count)),
            }
        }
        Ok(self)
    }
}
