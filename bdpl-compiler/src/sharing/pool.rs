use std::sync::{Arc, Weak};

use foldhash::HashMap;

/// Finds a value by its hash for as long as anything else holds it.
#[derive(Debug)]
pub struct Pool<T> {
    by_hash: HashMap<u64, Vec<Weak<T>>>,
    /// How many more may be added before those that are gone are cleared out.
    room: usize,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { by_hash: HashMap::default(), room: 0 }
    }
}

impl<T> Pool<T> {
    pub fn find(&self, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        self.by_hash.get(&hash)?.iter().filter_map(Weak::upgrade).find(|known| is_it(known))
    }

    pub fn add(&mut self, hash: u64, value: T) -> Arc<T> {
        self.room = self.room.checked_sub(1).unwrap_or_else(|| {
            self.by_hash.retain(|_, list| {
                list.retain(|known| known.strong_count() > 0);
                !list.is_empty()
            });
            16 + self.by_hash.len()
        });
        let value = Arc::new(value);
        self.by_hash.entry(hash).or_default().push(Arc::downgrade(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_does_not_grow_with_what_is_gone() {
        let mut pool = Pool::default();
        let kept = pool.add(0, 0);
        (1..1000).for_each(|number| drop(pool.add(number, number)));
        assert!(pool.by_hash.len() < 20);
        assert_eq!((pool.find(0, |_| true), pool.find(999, |_| true)), (Some(kept), None));
    }
}
