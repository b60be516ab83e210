//! Content filters: blocks on their own, found through the same index as those of queries.

use bdpl_compiler::{Block, ContentFilter};
use bdpl_event::Event;
use bdpl_sparql::{Context, Fault, Pattern};
use foldhash::HashMap;

use crate::index::{Anchor, BlockIndex, Candidate};

/// Whether a group pattern has a solution on an event's graph.
#[derive(Debug)]
pub struct EventTest {
    block: Block,
    pattern: Pattern,
    steps: u64,
}

impl EventTest {
    /// One event may take `steps`.
    pub fn new(ContentFilter { block, dialect }: ContentFilter, steps: u64) -> Self {
        Self { pattern: Pattern::new(&block.pattern, &[], &dialect), block, steps }
    }

    /// `NOW()` is the event's time.
    pub fn passes(&self, event: &Event) -> Result<bool, Fault> {
        let (mut context, mut passes) = (Context::new(event.time(), 0, self.steps), false);
        self.pattern.match_event(Some(event), &[], &mut context, &mut |_| {
            passes = true;
            false
        })?;
        Ok(passes)
    }
}

/// Tells which of many tests an event may pass, in time that follows their number, not that of all tests.
#[derive(Debug, Default)]
pub struct Sieve {
    index: BlockIndex,
    anchors: HashMap<u64, Anchor>,
    found: Vec<Candidate>,
}

impl Sieve {
    pub fn insert(&mut self, key: u64, test: &EventTest) {
        self.remove(key);
        self.anchors.insert(key, self.index.insert(&test.block, candidate(key)));
    }

    pub fn remove(&mut self, key: u64) {
        if let Some(anchor) = self.anchors.remove(&key) {
            self.index.remove(&anchor, candidate(key));
        }
    }

    /// The keys of every test that the event passes, and maybe of others.
    pub fn candidates(&mut self, event: &Event) -> impl Iterator<Item = u64> {
        self.index.find(event, &mut self.found);
        self.found.iter().map(|candidate| candidate.serial)
    }
}

fn candidate(key: u64) -> Candidate {
    Candidate { serial: key, node: 0, query: 0 }
}
