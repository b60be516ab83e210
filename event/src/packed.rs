//! Terms as text that needs no escaping: a letter for the sort, and each part after its length.

use std::fmt::Write;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::vocab::{XSD_DATE_TIME, XSD_DECIMAL, XSD_DOUBLE, XSD_INTEGER};
use crate::{Kind, Term};

fn common_types() -> [(char, &'static Term); 4] {
    [('N', &XSD_INTEGER), ('D', &XSD_DECIMAL), ('F', &XSD_DOUBLE), ('T', &XSD_DATE_TIME)]
}

impl Term {
    pub fn pack(&self, packed: &mut String) {
        let (sort, tag) = match self.kind() {
            Kind::Iri => ('i', None),
            Kind::Blank => ('b', None),
            Kind::String => ('s', None),
            Kind::LangString => ('l', self.language()),
            _ => match common_types().into_iter().find(|(_, known)| Some(*known) == self.datatype()) {
                Some((sort, _)) => (sort, None),
                None => ('t', self.datatype().map(Self::text)),
            },
        };
        packed.push(sort);
        for part in [self.text()].into_iter().chain(tag) {
            let _ = write!(packed, "{}:{part}", part.len());
        }
    }

    /// Takes a term off the start of what [`Term::pack`] has written.
    pub fn unpack(packed: &mut &str) -> Option<Self> {
        let sort = packed.chars().next()?;
        *packed = &packed[sort.len_utf8()..];
        let mut part = || {
            let (length, rest) = packed.split_once(':')?;
            let (part, rest) = rest.split_at_checked(length.parse().ok()?)?;
            *packed = rest;
            Some(part)
        };
        let text = part()?;
        Some(match sort {
            'i' => Self::iri(text),
            'b' => Self::blank(text),
            's' => Self::string(text),
            'l' => Self::lang_string(text, part()?),
            't' => Self::typed(text, &Self::iri(part()?)),
            _ => Self::typed(text, common_types().into_iter().find(|known| known.0 == sort)?.1),
        })
    }
}

impl Serialize for Term {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut packed = String::new();
        self.pack(&mut packed);
        serializer.serialize_str(&packed)
    }
}

impl<'de> Deserialize<'de> for Term {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::unpack(&mut String::deserialize(deserializer)?.as_str())
            .ok_or_else(|| D::Error::custom("this is no term"))
    }
}
