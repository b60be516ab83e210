//! The memory that the state of all queries may take together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::store::{MemoryFiles, SpillStore};

/// Any number of engines can share one budget. Once they are past it together, each that has more than an even share moves
/// some of its state to the store.
#[derive(Debug)]
pub struct StateBudget {
    /// What the engines' estimates may add up to.
    limit: usize,
    used: AtomicUsize,
    /// The number of engines that have any state.
    holders: AtomicUsize,
    store: Arc<dyn SpillStore>,
}

impl StateBudget {
    /// Half of the `bytes` are left for what the estimates do not count: a checkpoint while it is made, a file while it is written,
    /// and the allocator's spare room.
    pub fn new(bytes: usize, store: Arc<dyn SpillStore>) -> Arc<Self> {
        Arc::new(Self { limit: bytes / 2, used: 0.into(), holders: 0.into(), store })
    }

    /// Whether some engine should [keep to it](crate::Engine::keep_budget).
    pub fn is_exceeded(&self) -> bool {
        self.used.load(Ordering::Relaxed) > self.limit
    }
}

/// One engine's part in a budget.
#[derive(Debug)]
pub(crate) struct BudgetShare {
    pub budget: Arc<StateBudget>,
    used: usize,
}

impl Default for BudgetShare {
    fn default() -> Self {
        Self::of(StateBudget::new(usize::MAX, Arc::new(MemoryFiles)))
    }
}

impl BudgetShare {
    pub fn of(budget: Arc<StateBudget>) -> Self {
        Self { budget, used: 0 }
    }

    pub fn limit(&self) -> usize {
        self.budget.limit
    }

    pub fn store(&self) -> Arc<dyn SpillStore> {
        self.budget.store.clone()
    }

    /// Whether more than half of the budget is in use.
    pub fn is_tight(&self) -> bool {
        self.budget.used.load(Ordering::Relaxed) > self.budget.limit / 2
    }

    /// Notes what the engine holds now.
    pub fn set_used(&mut self, used: usize) {
        let StateBudget { used: total, holders, .. } = &*self.budget;
        // The additions wrap, and so subtract too.
        total.fetch_add(used.wrapping_sub(self.used), Ordering::Relaxed);
        holders.fetch_add(usize::from(used > 0).wrapping_sub((self.used > 0).into()), Ordering::Relaxed);
        self.used = used;
    }

    /// Gives the bytes that the engine should free. It frees more than it must, so that its files are not tiny.
    pub fn excess(&self) -> usize {
        let StateBudget { limit, used: total, holders, .. } = &*self.budget;
        let others = total.load(Ordering::Relaxed).saturating_sub(self.used);
        let even_share = limit / holders.load(Ordering::Relaxed).max(1);
        let allowed = even_share.max(limit.saturating_sub(others));
        if self.used > allowed { self.used - allowed + allowed / 8 } else { 0 }
    }
}

impl Drop for BudgetShare {
    fn drop(&mut self) {
        self.set_used(0);
    }
}
