//! Reads the cells of one column by the column's type.
//!
//! The type is told from the first rows. All later cells are counted too, so that an input can be read again if they show another.

mod evidence;
mod numbers;

use std::sync::Arc;

use bdpl_event::{Kind, Term, TermCache, vocab};
use evidence::{Evidence, without_point_zero};
use numbers::in_turtle;
pub(crate) use numbers::{Cell, Convention, SURE_POINT, Spelling, datatype_of};

use crate::Decimal;
use crate::field::{Name, composed};
use crate::findings::{ColumnType, Sort};
use crate::words::option;

pub(crate) struct Column {
    pub name: Arc<Name>,
    is_of_cells: bool,
    column_type: Option<ColumnType>,
    origin: Origin,
    evidence: Evidence,
    /// Whether a mark for no value has been read before the type was known.
    has_early_marks: bool,
    /// The decimal mark by which the first number such as `1.234` was read.
    assumed: Option<Decimal>,
    has_warned: bool,
    /// What is odd about the last cell, until it is taken.
    pub warning: Option<String>,
}

/// Where a column's type comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Cells,
    Earlier,
    Option,
    /// It holds the time, and so has no type.
    Time,
}

impl Column {
    pub fn new(name: Arc<Name>, known: Option<(ColumnType, Origin)>, is_of_cells: bool) -> Self {
        let (column_type, origin) = known.unzip();
        Self {
            name,
            is_of_cells,
            column_type,
            origin: origin.unwrap_or(Origin::Cells),
            evidence: Evidence::default(),
            has_early_marks: false,
            assumed: None,
            has_warned: false,
            warning: None,
        }
    }

    /// Takes note of a cell that is yet to be read.
    pub fn learn(&mut self, text: &str) {
        if !text.is_empty() && self.origin != Origin::Time {
            self.evidence.add(&Cell::of(text));
        }
    }

    pub fn mark(&self) -> Option<Decimal> {
        self.evidence.marks.only().or(self.column_type.as_ref().and_then(|known| known.decimal))
    }

    /// Ends the learning. The same cells are counted again as they are read.
    pub fn settle(&mut self, convention: &Convention) {
        self.column_type = self.finding(convention);
        let marks = std::mem::take(&mut self.evidence).marks;
        self.evidence.marks = marks;
    }

    /// The type that all cells so far show, unless it was known before.
    pub fn finding(&self, convention: &Convention) -> Option<ColumnType> {
        let shown = self.evidence.column_type(&self.name.path, convention, self.is_of_cells);
        match (self.origin, self.column_type.clone()) {
            (Origin::Cells, _) => shown,
            (_, known) => known.map(|known| ColumnType { decimal: self.mark(), ..known }),
        }
    }

    /// Whether it belongs among what a stream keeps.
    pub fn is_found(&self) -> bool {
        matches!(self.origin, Origin::Cells | Origin::Earlier)
    }

    /// Whether its own cells have given it a type.
    pub fn has_new_type(&self) -> bool {
        self.origin == Origin::Cells && self.column_type.is_some()
    }

    /// Whether a cell has been read otherwise than it would be now.
    pub fn is_revised(&self, convention: &Convention) -> bool {
        let (Some(used), Some(shown)) = (&self.column_type, self.finding(convention)) else { return false };
        let evidence = &self.evidence;
        let is_numeric = |sort| matches!(sort, Sort::Number | Sort::Integer);
        let sort_matters = match [used.sort, shown.sort] {
            [used, shown] if used == shown => false,
            sorts if sorts.contains(&Sort::Text) => evidence.numbers() > 0,
            sorts => {
                (sorts.contains(&Sort::Mixed) && evidence.sensitive > 0)
                    || (sorts.contains(&Sort::Integer) && evidence.with_point_zero > 0)
                    || (sorts.contains(&Sort::Number) && evidence.padded > 0)
            }
        };
        let has_other_mark = self.assumed.zip(shown.decimal).is_some_and(|(assumed, shown)| assumed != shown);
        sort_matters
            || (has_other_mark && convention.given.is_none())
            || (self.has_early_marks && is_numeric(shown.sort))
    }

    /// Whether it has cells that are text here, and would be numbers in a file that lacks the others.
    pub fn has_digits_as_text(&self) -> bool {
        self.evidence.digits > 0 && self.column_type.as_ref().is_some_and(|known| known.sort == Sort::Text)
    }

    /// Counts the cell, and gives the column's sort.
    #[inline]
    fn count(&mut self, cell: &Cell<'_>, convention: &Convention) -> Sort {
        self.evidence.add(cell);
        if self.column_type.is_none() {
            self.column_type = self.finding(convention);
            self.has_early_marks |= self.column_type.is_none();
        }
        self.column_type.as_ref().map_or(Sort::Mixed, |known| known.sort)
    }

    /// Reads a cell that is not empty. It may still stand for no value.
    #[inline]
    pub fn read(
        &mut self,
        text: &str,
        convention: &Convention,
        terms: &mut TermCache,
    ) -> Result<Option<Term>, String> {
        // It is no number, and seldom recurs.
        if self.origin == Origin::Time && text.len() > 16 && text.is_ascii() && text.as_bytes()[4] == b'-' {
            return Ok(Some(Term::string(text)));
        }
        let cell = Cell::of(text);
        let sort = self.count(&cell, convention);
        let is_numeric = matches!(sort, Sort::Number | Sort::Integer);
        if sort == Sort::Text
            && self.origin == Origin::Earlier
            && !self.has_warned
            && matches!(cell.spelling, Spelling::With(_))
        {
            let name = &self.name.path;
            let option = option("column-type", &format!("{name}=number"));
            self.warn(format!(
                "`{name}` has had codes in earlier rows, so `{text}` is text too: {option} reads numbers"
            ));
        }
        let mark = match cell.spelling {
            Spelling::With(_) if sort == Sort::Text => {
                return Ok(Some(terms.string(&text.replace(SURE_POINT, "."))));
            }
            _ if sort == Sort::Text => return Ok(Some(terms.string(&composed(text)))),
            _ if cell.is_dressed && !(is_numeric && self.takes_unit(cell.unit)) => None,
            Spelling::Whole => Some(Decimal::Point),
            Spelling::Either(written) => Some(self.mark_of_either(&cell, written, convention)?),
            Spelling::With(Decimal::Point) => Some(Decimal::Point),
            Spelling::With(Decimal::Comma) => {
                let is_columns =
                    is_numeric && convention.given.is_none() && self.mark() == Some(Decimal::Comma);
                (is_columns || convention.allows_commas()).then_some(Decimal::Comma)
            }
            Spelling::Padded if sort == Sort::Number => {
                let digits = text.trim_start_matches('0');
                return Ok(Some(
                    terms.typed(if digits.is_empty() { "0" } else { digits }, &vocab::XSD_INTEGER),
                ));
            }
            Spelling::NoValue if is_numeric => return Ok(None),
            Spelling::Boolean => {
                return Ok(Some(terms.typed(&text.to_ascii_lowercase(), &vocab::XSD_BOOLEAN)));
            }
            Spelling::Word | Spelling::Code | Spelling::Padded | Spelling::NoValue => None,
        };
        let Some(mark) = mark else {
            if !self.has_warned && (is_numeric || self.evidence.units.len() > 1) {
                self.warn_of_text(text, &cell);
            }
            return Ok(Some(terms.string(&composed(text))));
        };
        let whole = without_point_zero(&cell.number).filter(|_| sort == Sort::Integer);
        let (number, datatype) = in_turtle(whole.unwrap_or(&cell.number), mark);
        let is_odd =
            self.evidence.marks.are_both() || (mark == Decimal::Comma && convention.separator == b',');
        if is_odd && convention.given.is_none() && cell.spelling != Spelling::Whole && !self.has_warned {
            let name = &self.name.path;
            self.warn(format!(
                "`{text}` in `{name}` is read as {number}: --decimal says which mark the file has"
            ));
        }
        Ok(Some(terms.typed(&number, datatype)))
    }

    /// Reads a value of JSON, whose strings stay strings.
    pub fn read_value(&mut self, value: &Term, terms: &mut TermCache) -> Option<Term> {
        let convention = Convention { given: Some(Decimal::Point), ..Convention::default() };
        let is_string = value.kind() == Kind::String;
        if self.origin == Origin::Option && is_string {
            return self.read(value.text(), &convention, terms).unwrap_or_else(|_| Some(value.clone()));
        } else if self.origin == Origin::Time {
            return Some(value.clone());
        }
        let cell = Cell::of(value.text());
        match self.count(&cell, &convention) {
            Sort::Number | Sort::Integer if cell.spelling == Spelling::NoValue => None,
            Sort::Integer if !is_string && let Some(whole) = without_point_zero(value.text()) => {
                Some(terms.typed(whole, &vocab::XSD_INTEGER))
            }
            Sort::Text if !is_string && cell.spelling.is_number() => Some(terms.string(value.text())),
            _ => Some(value.clone()),
        }
    }

    /// Amounts in several currencies cannot be added up, unless the user says so.
    fn takes_unit(&mut self, unit: Option<&str>) -> bool {
        let Some((unit, known)) = unit.zip(self.column_type.as_mut()) else { return true };
        self.origin == Origin::Option || known.unit.get_or_insert_with(|| unit.to_owned()) == unit
    }

    fn mark_of_either(
        &mut self,
        cell: &Cell<'_>,
        written: Decimal,
        convention: &Convention,
    ) -> Result<Decimal, String> {
        let unit = cell.unit.or(self.column_type.as_ref().and_then(|known| known.unit.as_deref()));
        let mark = match (unit, written, self.mark()) {
            // No currency with these signs has thousandths, and they group with commas.
            (Some("£" | "$" | "¥" | "円" | "₹" | "₩"), Decimal::Comma, None) => {
                convention.settle(written, Some(Decimal::Point))
            }
            // An amount seldom has three decimals, whatever the file's separator suggests.
            (Some(unit), Decimal::Point, None) if !["%", "‰"].contains(&unit) => {
                convention.given.or(convention.marks.only())
            }
            (_, _, of_column) => convention.settle(written, of_column),
        };
        let Some(mark) = mark else {
            let (text, name) = (&cell.number, &self.name.path);
            let [small, large] = [".", ""].map(|mark| text.replace(['.', ','], mark));
            return Err(format!(
                "`{text}` in `{name}` may be {small} or {large}: give --decimal point or --decimal comma"
            ));
        };
        self.assumed.get_or_insert(mark);
        Ok(mark)
    }

    /// Text among numbers fails every comparison, and spoils a sum.
    fn warn_of_text(&mut self, text: &str, cell: &Cell<'_>) {
        let name = &self.name.path;
        let [as_text, as_number] =
            ["text", "number"].map(|sort| option("column-type", &format!("{name}={sort}")));
        let text: String = text.chars().take(40).collect();
        self.warn(if cell.unit.is_some() {
            format!("`{name}` has amounts in several units, so `{text}` stays text: {as_number} drops the units")
        } else if cell.spelling == Spelling::Padded {
            format!("`{name}` has numbers, but `{text}` looks like a code, and stays text: give {as_text} or {as_number}")
        } else {
            format!("`{name}` has numbers, but `{text}` is none, and stays text")
        });
    }

    fn warn(&mut self, message: String) {
        self.has_warned = true;
        self.warning = Some(message);
    }

    /// How it is read, and why.
    pub fn explain(&self) -> Option<String> {
        let known = self.column_type.as_ref().filter(|_| self.origin != Origin::Time)?;
        let evidence = &self.evidence;
        let mut parts = vec![
            match known.sort {
                Sort::Text if self.origin == Origin::Option => "text, since --column-type says so",
                Sort::Text if evidence.padded > 0 => "text, since it has codes with leading zeros",
                Sort::Text => "text, since it has codes",
                Sort::Integer if evidence.with_point_zero > 0 => "integers, since all its numbers are whole",
                Sort::Integer => "integers",
                Sort::Number => "numbers",
                Sort::Mixed if evidence.numbers() > 0 => "words and numbers, each with its own type",
                Sort::Mixed => "text",
            }
            .to_owned(),
        ];
        if matches!(known.sort, Sort::Number | Sort::Integer) {
            parts.extend(
                (self.mark().or(self.assumed) == Some(Decimal::Comma))
                    .then(|| "with a decimal comma".to_owned()),
            );
            parts.extend(known.unit.as_ref().map(|unit| format!("without their {unit}")));
            parts.extend(
                (evidence.no_values > 0)
                    .then(|| format!("and {} marked as having no value", evidence.no_values)),
            );
        }
        Some(parts.join(", "))
    }
}
