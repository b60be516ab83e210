//! Retractions, and the revisions of results that a repair has changed or put back.

use xxhash_rust::xxh3::xxh3_64;

use crate::vocab::{END_TIME, EVENT_PATTERN, IDS, LATE, RDF_TYPE, RETRACTION, RETRACTS, STREAM, XSD_BOOLEAN};
use crate::{Event, Kind, Term, Triple};

/// Splits `…-<32 hex digits>-r2` into the id that the match has, and its revision. Any other id is a first revision.
pub fn split_revision(id: &str) -> (&str, u32) {
    let split = || {
        let start = id.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let base = start.strip_suffix("-r")?;
        let is_minted =
            base.starts_with(IDS) && base.as_bytes().last_chunk::<32>()?.iter().all(u8::is_ascii_hexdigit);
        is_minted.then_some((base, id[start.len()..].parse().ok()?))
    };
    split().unwrap_or((id, 1))
}

impl Term {
    /// Like [`Term::lasting_hash`], and the same for every revision of a result's id or node.
    pub fn hash_without_revision(&self) -> u64 {
        if self.kind() != Kind::Iri {
            return self.lasting_hash();
        }
        let text = self.text();
        xxh3_64(split_revision(text.strip_suffix("#event").unwrap_or(text)).0.as_bytes())
    }
}

impl Event {
    /// The id of the event that this one withdraws, if it is a retraction.
    pub fn retracts(&self) -> Option<&Term> {
        let about_node = |predicate: &'static Term| {
            self.triples()
                .iter()
                .filter(move |triple| triple.predicate == *predicate && triple.subject == *self.node())
        };
        let target = &about_node(&RETRACTS).find(|triple| triple.object.kind() == Kind::Iri)?.object;
        about_node(&RDF_TYPE).any(|triple| triple.object == *RETRACTION).then_some(target)
    }

    /// Makes the event that withdraws this result.
    pub fn retraction(&self) -> Self {
        let id = Term::iri(&format!("{}-retraction", self.id().text()));
        let node = Term::iri(&format!("{}#event", id.text()));
        let mut triples =
            vec![Triple::new(&node, &RDF_TYPE, &RETRACTION), Triple::new(&node, &RETRACTS, self.id())];
        for triple in self.triples() {
            let is_copied = [&*STREAM, &*END_TIME, &*EVENT_PATTERN].contains(&&triple.predicate);
            if is_copied && triple.subject == *self.node() {
                triples.push(Triple::new(&node, &triple.predicate, &triple.object));
            }
        }
        Self::from_parts(id, node, self.stream().clone(), self.time(), triples)
    }

    /// Whether it is a result that has been changed or put back.
    #[inline]
    pub fn is_revised(&self) -> bool {
        self.own_stamp().is_some() && split_revision(self.id().text()).1 > 1
    }

    /// Whether this result was published by a repair.
    pub fn is_late(&self) -> bool {
        self.triples().iter().any(|triple| triple.predicate == *LATE && triple.subject == *self.node())
    }

    /// Gives a result as the engine has derived it another revision, and marks it with `:late true` if it `is_late`.
    pub fn revised(&self, revision: u32, is_late: bool) -> Self {
        let is_marked = is_late && !self.is_late();
        if revision == 1 && !is_marked {
            return self.clone();
        }
        let id = if revision == 1 {
            self.id().clone()
        } else {
            Term::iri(&format!("{}-r{revision}", self.id().text()))
        };
        let node = Term::iri(&format!("{}#event", id.text()));
        let renamed = |term: &Term| if term == self.node() { node.clone() } else { term.clone() };
        let mut triples = Vec::from_iter(self.triples().iter().map(|triple| Triple {
            subject: renamed(&triple.subject),
            predicate: triple.predicate.clone(),
            object: renamed(&triple.object),
        }));
        if is_marked {
            triples.push(Triple::new(&node, &LATE, &Term::typed("true", &XSD_BOOLEAN)));
        }
        Self::from_stamped_parts(
            [id, node, self.stream().clone()],
            self.time(),
            triples,
            self.own_stamp().cloned(),
        )
    }
}
