//! A lock for many readers that catches a thread which reads twice at once.

use std::cell::RefCell;
use std::ops::Deref;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// A thread that reads twice at once waits for ever if a writer comes between. That is too rare for a test to meet, so a
/// debug build panics at the second read.
#[derive(Debug, Default)]
pub(crate) struct Shared<T>(RwLock<T>);

pub(crate) struct Reading<'a, T>(RwLockReadGuard<'a, T>, usize);

thread_local! {
    /// The addresses of the locks that this thread reads.
    static HELD: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(RwLock::new(value))
    }

    pub fn read(&self) -> Reading<'_, T> {
        let address = std::ptr::from_ref(self).addr();
        if cfg!(debug_assertions) {
            assert!(HELD.with_borrow(|held| !held.contains(&address)), "a lock is read twice at once");
            HELD.with_borrow_mut(|held| held.push(address));
        }
        Reading(self.0.read(), address)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write()
    }
}

impl<T> Deref for Reading<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for Reading<'_, T> {
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            HELD.with_borrow_mut(|held| held.retain(|address| *address != self.1));
        }
    }
}
