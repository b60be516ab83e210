//! Shares a worker's processor time out among its queries.

use std::collections::HashMap;
use std::time::Duration;

use bdpl_storage::Position;
use bdpl_tasks::Instant;

use super::Worker;

/// A query is costly if it takes more than this for each position of the log, and a good part of its worker's time.
const COSTLY: Duration = Duration::from_micros(50);
const PARTS_OF_TIME: u32 = 10;

pub(super) struct Accounts {
    totals: HashMap<String, Duration>,
    /// When time was last shared out, with the thread's processor time and the worker's cursor then.
    pub settled_at: Instant,
    cpu: Duration,
    cursor: Position,
}

impl Accounts {
    pub fn new() -> Self {
        Self { totals: HashMap::new(), settled_at: Instant::now(), cpu: bdpl_tasks::cpu_time(), cursor: 0 }
    }

    pub fn total(&self, id: &str) -> Duration {
        self.totals.get(id).copied().unwrap_or_default()
    }

    pub fn add(&mut self, id: &str, time: Duration) {
        *self.totals.entry(id.to_owned()).or_default() += time;
    }

    pub fn close(&mut self, id: &str) {
        self.totals.remove(id);
    }

    /// Leaves time out that the thread has taken for none of its queries.
    pub fn pass_over(&mut self, time: Duration) {
        self.cpu += time;
    }
}

impl Worker {
    /// Shares out the time since the last call. Gives the query that has taken most, if that is costly.
    pub(super) fn settle_accounts(&mut self) -> Option<String> {
        let accounts = &mut self.accounts;
        accounts.settled_at = Instant::now();
        let cpu = bdpl_tasks::cpu_time();
        let all = cpu.saturating_sub(std::mem::replace(&mut accounts.cpu, cpu));
        let positions = self
            .executor
            .cursor
            .saturating_sub(std::mem::replace(&mut accounts.cursor, self.executor.cursor));
        let mut times = std::mem::take(&mut self.executor.measured_time);
        let rest = all.saturating_sub(times.values().sum());
        let efforts = self.executor.engine.take_efforts();
        let all_efforts: u64 = efforts.iter().map(|(_, effort)| effort).sum();
        for (plan, effort) in efforts {
            *times.entry(plan.id.clone()).or_default() += rest.mul_f64(effort as f64 / all_efforts as f64);
        }
        times.retain(|id, _| self.running.contains_key(id));
        for (id, time) in &times {
            accounts.add(id, *time);
        }
        let least = COSTLY.mul_f64(positions as f64).max(all / PARTS_OF_TIME);
        times.into_iter().filter(|(_, time)| *time > least).max_by_key(|(_, time)| *time).map(|(id, _)| id)
    }
}
