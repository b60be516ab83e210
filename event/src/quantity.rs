//! Literals that are a number with a unit, such as `"21.5 Cel"^^cdt:ucum`.

use crate::{Kind, Term};

impl Term {
    /// The number and the unit of a quantity.
    #[inline]
    pub fn quantity(&self) -> Option<(&str, &str)> {
        if self.kind() != Kind::OtherLiteral {
            return None;
        }
        let datatype = self.datatype()?.text();
        let is_quantity = ["w3id.org/lindt/custom_datatypes#", "w3id.org/cdt/"]
            .iter()
            .any(|start| datatype.contains(start));
        let text = self.text().trim();
        is_quantity.then(|| text.split_once(' ').map_or((text, ""), |(number, unit)| (number, unit.trim())))
    }
}
