//! The fields of one object. A nested object is a blank node. An array is several values of one property, and a node with their places.

use std::ops::Range;
use std::sync::Arc;

use bdpl_event::{Term, Time, vocab};

use super::shapes::{Beside, is_of_answer};
use super::tree::{Member, Node};
use crate::field::{Field, Name};
use crate::flat::LIST_SUFFIX;
use crate::rows::{Row, Rows};

#[derive(Default)]
pub(super) struct JsonRow {
    pub fields: Vec<Field>,
    /// How many of the fields are its own. The others stand beside the rows in their envelope.
    pub own: usize,
    pub lists: Vec<(Option<Term>, Term, Term)>,
    pub at: Range<u64>,
    pub id: Option<Term>,
    pub class: Option<Term>,
    pub time: Option<Time>,
    /// About what it takes in memory. Past the limit on an event, it gets no more fields.
    pub bytes: usize,
}

/// Where a value stands.
#[derive(Clone, Copy)]
struct Place<'a> {
    name: &'a Arc<Name>,
    owner: Option<&'a Term>,
    is_listed: bool,
}

impl JsonRow {
    pub fn new(own: &[Member], beside: &[Beside<'_>], at: Range<u64>, rows: &mut Rows) -> Self {
        let mut row = Self { at, fields: Vec::with_capacity(own.len() + beside.len()), ..Self::default() };
        for (key, node) in own {
            let name = rows.name(None, key.text());
            row.add(node, Place { name: &name, owner: None, is_listed: false }, rows);
        }
        row.own = row.fields.len();
        if beside.is_empty() {
            return row;
        }
        // What stands beside the rows, such as a device's name, is said of each. Their own times win, and their own fields keep their names.
        let has_time = row.fields.iter().any(|field| rows.rules.time_rank(&field.name.path).is_some());
        let mut taken = foldhash::HashSet::from_iter(
            row.fields.iter().filter(|field| field.owner.is_none()).map(|field| field.name.property.clone()),
        );
        for Beside { wrappers, member: (key, node) } in beside.iter().rev() {
            let wrapper = wrappers
                .iter()
                .fold(None, |owner: Option<Arc<Name>>, key| Some(rows.name(owner.as_deref(), key.text())));
            let mut name = rows.name(wrapper.as_deref(), key.text());
            if has_time && rows.rules.time_rank(&name.path).is_some() {
                continue;
            } else if taken.contains(&name.property) && !is_of_answer(key) {
                name = rows.name(wrapper.as_deref(), &format!("{}_2", key.text()));
            }
            if taken.insert(name.property.clone()) {
                row.add(node, Place { name: &name, owner: None, is_listed: false }, rows);
            }
        }
        row
    }

    pub fn as_row(&self) -> Row<'_> {
        Row {
            fields: &self.fields,
            at: self.at.clone(),
            is_json: true,
            lists: &self.lists,
            id: self.id.as_ref(),
            class: self.class.as_ref(),
            time: self.time,
        }
    }

    fn add(&mut self, node: &Node, place: Place<'_>, rows: &mut Rows) {
        if let (Node::Array(_), Some(list)) = (node, self.term_of(node, place, rows)) {
            let property = Term::iri(&[place.name.property.text(), LIST_SUFFIX].concat());
            self.lists.push((place.owner.cloned(), property, list));
        }
    }

    /// Adds the fields of a node, and gives what stands for it in an array.
    fn term_of(&mut self, node: &Node, place: Place<'_>, rows: &mut Rows) -> Option<Term> {
        if self.bytes > rows.options.max_event_bytes {
            return None;
        }
        match node {
            Node::Nothing => None,
            Node::Value(value) => Some(self.add_field(value.clone(), place)),
            Node::Object(members) => {
                let owner = self.add_field(Term::blank(&format!("j{}", self.fields.len())), place);
                for (key, node) in members {
                    let name = rows.name(Some(place.name), key.text());
                    self.add(
                        node,
                        Place { name: &name, owner: Some(&owner), is_listed: place.is_listed },
                        rows,
                    );
                }
                Some(owner)
            }
            Node::Array(items) => {
                let place = Place { is_listed: true, ..place };
                let numbered = (1..)
                    .zip(items)
                    .filter_map(|(number, item)| Some((number, self.term_of(item, place, rows)?)));
                let items: Vec<(usize, Term)> = numbered.collect();
                let list = Term::blank(&format!("l{}", self.lists.len()));
                let has_any = !items.is_empty();
                for (number, item) in items {
                    self.lists.push((
                        Some(list.clone()),
                        Term::iri(&format!("{}_{number}", vocab::RDF)),
                        item,
                    ));
                }
                has_any.then_some(list)
            }
        }
    }

    fn add_field(&mut self, value: Term, Place { name, owner, is_listed }: Place<'_>) -> Term {
        self.bytes += name.property.text_len() + value.text_len();
        self.fields.push(Field {
            name: name.clone(),
            owner: owner.cloned(),
            value: value.clone(),
            is_listed,
            at: self.at.clone(),
        });
        value
    }
}
