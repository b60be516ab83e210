//! The ways in which JSON lays out a table.

use bdpl_event::Term;

use super::tree::{Member, Node, member};
use crate::time::Form;
use crate::words::is_among;

#[derive(Clone, Copy)]
pub(super) enum Holder<'a> {
    /// An object or an array for each row.
    Array(&'a [Node]),
    /// A member for each row.
    Keyed(&'a [Member]),
    /// An array of this length for each column.
    Columns(&'a [Member], usize),
    /// An object for each column, with a member for each row, as pandas writes.
    Indexed(&'a [Member]),
    /// The names under `columns`, and an array for each row.
    Split(&'a [Member], &'a [Node], &'a [Node]),
}

pub(super) fn is_listed(key: &Term, list: &str) -> bool {
    is_among(&key.text().to_lowercase(), list)
}

pub(super) fn form_of(node: &Node) -> Form {
    node.value().map_or(Form::Other, |value| Form::of(value.text(), None))
}

impl<'a> Holder<'a> {
    /// The ways in which an object itself may be a table.
    pub fn of_object(members: &'a [Member]) -> impl Iterator<Item = Self> {
        let split = || {
            let names = member(members, "columns")?
                .items()
                .filter(|names| names.iter().all(|name| name.value().is_some()))?;
            let rows = ["data", "values", "rows"].iter().find_map(|key| member(members, key)?.items())?;
            rows.iter()
                .all(|row| row.items().is_some_and(|row| row.len() == names.len()))
                .then_some(Self::Split(members, names, rows))
        };
        let columns = || {
            let mut arrays = members
                .iter()
                .filter_map(|(_, node)| node.items().filter(|items| items.iter().all(Node::is_single)));
            let of_times =
                arrays.clone().find(|items| items.first().is_some_and(|first| form_of(first).is_time()));
            of_times.or(arrays.next()).map(|items| Self::Columns(members, items.len()))
        };
        let objects = || members.iter().map(|(_, node)| node.members());
        let indexed = || {
            let first = objects().next()??;
            let is_alike = |other: &[Member]| {
                other.len() == first.len()
                    && other.iter().zip(first).all(|(own, first)| own.0 == first.0 && own.1.is_single())
            };
            let is_index = |(key, _): &Member| key.text().starts_with(|letter: char| letter.is_ascii_digit());
            (!first.is_empty()
                && first.iter().all(is_index)
                && objects().all(|other| other.is_some_and(is_alike)))
            .then_some(Self::Indexed(members))
        };
        let are_rows = !members.is_empty()
            && members
                .iter()
                .all(|(key, node)| node.members().is_some() || Form::of(key.text(), None).is_time());
        split().or_else(columns).or_else(indexed).into_iter().chain(are_rows.then_some(Self::Keyed(members)))
    }

    pub fn len(self) -> usize {
        match self {
            Self::Array(rows) | Self::Split(_, _, rows) => rows.len(),
            Self::Keyed(members) => members.len(),
            Self::Columns(_, length) => length,
            Self::Indexed(members) => members[0].1.members().map_or(0, <[Member]>::len),
        }
    }

    /// The members of the row with this index. A key or a place that has no name of its own is given one.
    pub fn row(self, at: usize) -> std::borrow::Cow<'a, [Member]> {
        let unnamed = |node: &Node| match node {
            Node::Object(members) => members.clone(),
            Node::Array(items) if items.len() > 1 => {
                let is_timed = form_of(&items[0]).is_time();
                let name = |at: usize| match at {
                    0 if is_timed => "time".to_owned(),
                    1 if is_timed && items.len() == 2 => "value".to_owned(),
                    _ => format!("column{}", at + 1),
                };
                items.iter().enumerate().map(|(at, item)| (Term::string(&name(at)), item.clone())).collect()
            }
            Node::Array(items) => items.iter().map(|item| (Term::string("value"), item.clone())).collect(),
            _ => vec![(Term::string("value"), node.clone())],
        };
        let with_key = |key: &Term, mut row: Vec<Member>| {
            let name = if Form::of(key.text(), None).is_time() && member(&row, "time").is_none() {
                "time"
            } else {
                "key"
            };
            let name = if member(&row, name).is_some() { "_key" } else { name };
            row.push((Term::string(name), Node::Value(key.clone())));
            row
        };
        match self {
            Self::Array(rows) => rows[at].members().map_or_else(|| unnamed(&rows[at]).into(), Into::into),
            Self::Keyed(members) => with_key(&members[at].0, unnamed(&members[at].1)).into(),
            Self::Columns(members, length) => {
                let cell = |(key, node): &Member| {
                    Some((key.clone(), node.items().filter(|items| items.len() == length)?[at].clone()))
                };
                members.iter().filter_map(cell).collect()
            }
            Self::Indexed(members) => {
                let cells = members.iter().filter_map(|(key, node)| Some((key, &node.members()?[at])));
                let row = cells.clone().map(|(key, cell)| (key.clone(), cell.1.clone())).collect();
                cells.take(1).fold(row, |row, (_, cell)| with_key(&cell.0, row)).into()
            }
            Self::Split(members, names, rows) => {
                let cells = names
                    .iter()
                    .filter_map(Node::value)
                    .cloned()
                    .zip(rows[at].items().unwrap_or_default().iter().cloned());
                let index =
                    member(members, "index").and_then(Node::items).and_then(|index| index.get(at)?.value());
                index.into_iter().fold(cells.collect(), |row, key| with_key(key, row)).into()
            }
        }
    }

    /// The members of the holder's own object that are no part of the rows.
    pub fn rest(self) -> Vec<&'a Member> {
        match self {
            Self::Columns(members, length) => members
                .iter()
                .filter(|(_, node)| node.items().is_none_or(|items| items.len() != length))
                .collect(),
            Self::Split(members, ..) => {
                members.iter().filter(|(key, _)| !is_listed(key, "columns data values rows index")).collect()
            }
            _ => Vec::new(),
        }
    }
}
