//! Locks that go on after a panic in a thread that held them.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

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
        Reading(self.0.read().unwrap_or_else(PoisonError::into_inner), address)
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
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
