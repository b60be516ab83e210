use bdpl_event::{Event, Kind, Term, vocab};
use foldhash::HashSet;

/// The classes and properties that a stream has carried since it was last empty.
#[derive(Clone, Debug, Default)]
pub struct Vocabulary {
    pub classes: HashSet<Term>,
    pub properties: HashSet<Term>,
}

const MOST_NAMES: usize = 1000;
const LONGEST_NAME: usize = 512;

impl Vocabulary {
    /// Whether it would have this name, if the stream had carried it.
    pub fn has_room_for(&self, name: &Term) -> bool {
        self.classes.len() + self.properties.len() < MOST_NAMES && name.text().len() <= LONGEST_NAME
    }

    pub fn names(&self, of_classes: bool) -> &HashSet<Term> {
        if of_classes { &self.classes } else { &self.properties }
    }

    /// `tell` is given each name that is new, with whether it is a class.
    pub(crate) fn learn(&mut self, event: &Event, mut tell: impl FnMut(&Term, bool)) {
        for triple in event.triples() {
            if self.add(&triple.predicate, false) {
                tell(&triple.predicate, false);
            }
            if triple.predicate == *vocab::RDF_TYPE
                && triple.object.kind() == Kind::Iri
                && self.add(&triple.object, true)
            {
                tell(&triple.object, true);
            }
        }
    }

    pub(crate) fn add(&mut self, name: &Term, is_class: bool) -> bool {
        !self.names(is_class).contains(name)
            && self.has_room_for(name)
            && if is_class { &mut self.classes } else { &mut self.properties }.insert(name.clone())
    }
}
