use oxrdf::TermRef;

use super::{Kind, Parts, Recurring, Term, convert};

/// Lets events share the terms that recur. A term evicts whichever had its slot, so unlike an interner
/// it never grows.
pub struct TermCache {
    /// Each with its hash, so that a miss does not fetch the term.
    slots: Box<[Option<(u64, Recurring)>]>,
}

impl TermCache {
    const SLOTS: usize = 8192;
    const LONGEST_TEXT: usize = 256;

    pub fn share<'a>(&mut self, term: impl Into<TermRef<'a>>) -> Term {
        convert(term.into(), &mut |parts| self.share_parts(parts))
    }

    #[inline]
    pub fn typed(&mut self, text: &str, datatype: &Term) -> Term {
        let parts = Parts::typed(text, datatype);
        // Times seldom recur, and would only push others out.
        if parts.kind == Kind::DateTime { parts.into_term() } else { self.share_parts(parts) }
    }

    /// `None` unless it `is_valid`, which is not asked of one that is known.
    #[inline]
    pub(crate) fn iri(&mut self, iri: &str, is_valid: impl FnOnce(&str) -> bool) -> Option<Term> {
        let parts = Parts::new(Kind::Iri, iri, None);
        self.find(&parts).or_else(|| is_valid(iri).then(|| self.add(parts)))
    }

    #[inline]
    pub fn string(&mut self, text: &str) -> Term {
        self.share_parts(Parts::new(Kind::String, text, None))
    }

    #[inline]
    fn share_parts(&mut self, parts: Parts<'_>) -> Term {
        self.find(&parts).unwrap_or_else(|| self.add(parts))
    }

    #[inline]
    fn find(&mut self, parts: &Parts<'_>) -> Option<Term> {
        let (hash, known) = self.slots[parts.hash as usize % Self::SLOTS].as_mut()?;
        (*hash == parts.hash && parts.is_like(&known.term)).then(|| known.again())
    }

    fn add(&mut self, parts: Parts<'_>) -> Term {
        let term = parts.find_lasting().unwrap_or_else(|| parts.into_term());
        if parts.text.len() <= Self::LONGEST_TEXT {
            self.slots[parts.hash as usize % Self::SLOTS] = Some((parts.hash, Recurring::new(term.clone())));
        }
        term
    }
}

impl Default for TermCache {
    fn default() -> Self {
        Self { slots: vec![None; Self::SLOTS].into() }
    }
}
