//! Counts what the cells of a column spell, and tells the column's type from that.

use super::numbers::{Cell, Convention, Marks, Spelling};
use crate::Decimal;
use crate::findings::{ColumnType, Sort};
use crate::words::{is_among, words_of};

#[derive(Clone, Default)]
pub(super) struct Evidence {
    /// Numbers that are nothing but digits, and those of them that begin with a zero.
    pub digits: u64,
    pub padded: u64,
    /// The least and the most digits that those have had.
    widths: Option<[usize; 2]>,
    /// All other numbers. Some are whole but have a sign, and some are written as `1.0`.
    others: u64,
    signed: u64,
    pub with_point_zero: u64,
    doubtful: u64,
    /// Cells that are read otherwise in a column of numbers than among words.
    pub sensitive: u64,
    pub no_values: u64,
    codes: u64,
    words: u64,
    pub marks: Marks,
    /// Whether a number with a comma is surely no list of two, and whether any has other than two digits after it.
    has_sure_comma: bool,
    has_odd_comma: bool,
    /// The first two.
    pub units: Vec<String>,
}

impl Evidence {
    #[inline]
    pub fn add(&mut self, cell: &Cell<'_>) {
        let number = &*cell.number;
        self.sensitive += u64::from(cell.is_dressed || cell.spelling == Spelling::NoValue);
        match cell.spelling {
            _ if cell.is_doubtful => self.doubtful += 1,
            Spelling::Word | Spelling::Boolean => self.words += 1,
            Spelling::Code => self.codes += 1,
            Spelling::NoValue => self.no_values += 1,
            Spelling::Padded => {
                self.padded += 1;
                self.add_width(number.len());
            }
            Spelling::Whole if !cell.is_dressed && number.bytes().all(|byte| byte.is_ascii_digit()) => {
                self.digits += 1;
                self.add_width(number.len());
            }
            Spelling::Whole => {
                self.others += 1;
                self.signed += u64::from(!number.contains(['e', 'E']));
            }
            Spelling::Either(_) => self.others += 1,
            Spelling::With(mark) => {
                self.others += 1;
                self.marks.add(mark);
                self.with_point_zero += u64::from(without_point_zero(number).is_some());
                if mark == Decimal::Comma {
                    self.add_comma(cell);
                }
            }
        }
        if let Some(unit) = cell.unit
            && self.units.len() < 2
            && self.units.iter().all(|known| known != unit)
        {
            self.units.push(unit.to_owned());
        }
    }

    fn add_width(&mut self, width: usize) {
        let [least, most] = self.widths.unwrap_or([width; 2]);
        self.widths = Some([least.min(width), most.max(width)]);
    }

    fn add_comma(&mut self, cell: &Cell<'_>) {
        let (whole, fraction) = cell.number.split_once(',').unwrap_or_default();
        let is_plain = whole.bytes().all(|byte| byte.is_ascii_digit()) && !cell.is_dressed;
        self.has_sure_comma |= !is_plain || whole == "0" || fraction.starts_with('0');
        self.has_odd_comma |= fraction.len() != 2;
        self.sensitive += 1;
    }

    pub fn numbers(&self) -> u64 {
        self.digits + self.others
    }

    /// `None` while there has been no value. Only a table is `of_cells`, since JSON writes its numbers as they are meant.
    pub fn column_type(&self, name: &str, convention: &Convention, is_of_cells: bool) -> Option<ColumnType> {
        let numbers = self.numbers();
        let texts = self.codes + self.words;
        if numbers + self.padded + self.doubtful + texts == 0 {
            return None;
        }
        let has_one_width = self.widths.is_some_and(|[least, most]| least == most);
        let has_padded_codes =
            self.padded > 0 && self.others == 0 && (has_one_width || 3 * self.padded >= self.digits);
        let has_lettered_codes =
            self.codes > self.words && self.codes >= self.others && 3 * self.codes >= numbers;
        let has_lists = self.marks.only() == Some(Decimal::Comma)
            && convention.given.is_none()
            && !convention.allows_commas()
            && !self.has_sure_comma
            && self.has_odd_comma;
        let is_whole = self.others == self.signed + self.with_point_zero
            && (self.others > self.with_point_zero
                || self.digits > 0
                || (is_of_cells && self.with_point_zero > 1)
                || is_of_key(name));
        let sort = if has_padded_codes || has_lettered_codes {
            Sort::Text
        } else if numbers == 0
            || numbers + self.padded + self.doubtful < texts
            || has_lists
            || self.units.len() > 1
        {
            Sort::Mixed
        } else if is_whole {
            Sort::Integer
        } else {
            Sort::Number
        };
        let is_numeric = matches!(sort, Sort::Number | Sort::Integer);
        let unit = self.units.first().filter(|_| is_numeric).cloned();
        Some(ColumnType { sort, decimal: self.marks.only().filter(|_| is_numeric), unit })
    }
}

/// The integer that a program has written as a float, as pandas does in a column with gaps.
pub(super) fn without_point_zero(number: &str) -> Option<&str> {
    number
        .strip_suffix('0')?
        .strip_suffix(['.', ','])
        .filter(|whole| whole.ends_with(|last: char| last.is_ascii_digit()))
}

fn is_of_key(name: &str) -> bool {
    words_of(name).last().is_some_and(|word| is_among(word, "id key no nr code"))
}
