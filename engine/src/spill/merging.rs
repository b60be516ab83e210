//! Gives the items of several files in one order. A file is not read before one of its items may be the next.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::file::Item;
use super::set::{Address, Member};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    OldestFirst,
    NewestFirst,
}

impl Order {
    /// Turns a rank into a number that ascends in this order.
    #[inline]
    pub fn turn_of(self, rank: u64) -> u64 {
        if self == Self::OldestFirst { rank } else { !rank }
    }

    pub(super) fn take(self, rows: &mut Range<usize>) -> Option<usize> {
        if self == Self::OldestFirst { rows.next() } else { rows.next_back() }
    }
}

/// Goes over the items of one file that have a key or, with no key, over all.
pub(super) struct Cursor {
    file: usize,
    key: Option<u64>,
    /// The rows of the table of keys, or the numbers of the items, that are still to come.
    rows: Option<Range<usize>>,
}

impl Cursor {
    pub fn new(file: usize, key: Option<u64>) -> Self {
        Self { file, key, rows: None }
    }

    fn next(&mut self, file: &Member, order: Order) -> Option<u16> {
        let rows = self.rows.get_or_insert_with(|| file.rows_left(self.key, order));
        std::iter::from_fn(|| order.take(rows))
            .map(|row| file.number_in(self.key, row))
            .find(|number| !file.is_removed(*number))
    }
}

pub(crate) struct Merged<'a> {
    files: &'a [Member],
    order: Order,
    /// The cursors that have not begun, each with the first turn that it may have. The last has the least.
    waiting: Vec<(u64, Cursor)>,
    /// The next item of each cursor that has begun, by its turn.
    heads: BTreeMap<(u64, Address), (Item, Cursor)>,
    /// The cursor of the last item, which moves on only if another item is wanted.
    spent: Option<Cursor>,
}

impl<'a> Merged<'a> {
    pub(super) fn new(files: &'a [Member], cursors: impl Iterator<Item = Cursor>, order: Order) -> Self {
        let first_turn = |cursor: &Cursor| {
            let [least, greatest] = files[cursor.file].ranks();
            order.turn_of(least).min(order.turn_of(greatest))
        };
        let mut waiting = Vec::from_iter(cursors.map(|cursor| (first_turn(&cursor), cursor)));
        waiting.sort_unstable_by_key(|(turn, _)| Reverse(*turn));
        Self { files, order, waiting, heads: BTreeMap::new(), spent: None }
    }

    fn advance(&mut self, mut cursor: Cursor) {
        let file = &self.files[cursor.file];
        while let Some(number) = cursor.next(file, self.order) {
            let item = file.item(number);
            let place = (self.order.turn_of(item.rank), Address::new(cursor.file, number));
            // An item with several of the keys comes once.
            if let std::collections::btree_map::Entry::Vacant(head) = self.heads.entry(place) {
                head.insert((item, cursor));
                return;
            }
        }
    }
}

impl Iterator for Merged<'_> {
    type Item = (Address, Item);

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(cursor) = self.spent.take() {
            self.advance(cursor);
        }
        while let Some((_, cursor)) =
            self.waiting.pop_if(|(turn, _)| self.heads.keys().next().is_none_or(|first| *turn <= first.0))
        {
            self.advance(cursor);
        }
        let ((_, address), (item, cursor)) = self.heads.pop_first()?;
        self.spent = Some(cursor);
        Some((address, item))
    }
}
