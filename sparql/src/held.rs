use std::cell::Cell;
use std::marker::PhantomData;

thread_local! {
    static HELD: Cell<usize> = const { Cell::new(0) };
}

/// An estimate of memory, which counts against the evaluation on this thread for as long as it lives.
///
/// The library has no cap on what it sorts, groups and joins. But each term that it keeps is ours, and has one of these.
#[derive(Debug, Default)]
pub struct Held(usize, PhantomData<*const ()>);

impl Held {
    #[inline]
    pub fn new(bytes: usize) -> Self {
        let mut held = Self::default();
        held.grow(bytes);
        held
    }

    #[inline]
    pub fn grow(&mut self, bytes: usize) {
        self.0 += bytes;
        HELD.set(HELD.get() + bytes);
    }

    #[inline]
    pub(crate) fn on_this_thread() -> usize {
        HELD.get()
    }
}

impl Clone for Held {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.0)
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        HELD.set(HELD.get() - self.0);
    }
}
