//! What a source knows of a message beside its text, and rows that come with their types.

use std::sync::Arc;

use bdpl_event::{MissingTime, Term, Time};

use crate::Dedupe;
use crate::field::{Field, Name};
use crate::rows::Rows;

/// A column's name and its value, which is taken as it is.
pub type TypedColumn = (Arc<str>, TypedValue);

#[derive(Clone, Debug)]
pub enum TypedValue {
    Term(Term),
    Nested(Vec<TypedColumn>),
}

/// What holds for all rows of one message.
#[derive(Clone, Copy)]
pub struct MessageFacts<'a> {
    /// The time of the rows that have none.
    pub time: Time,
    pub id_seed: u128,
    /// Each row gets those of these columns that it lacks.
    pub columns: &'a [TypedColumn],
}

impl Rows {
    /// The rows from now on are read as if they began an input.
    pub fn begin_message(&mut self, message: MessageFacts<'_>) {
        self.options.missing_time = MissingTime::Fixed(message.time);
        self.options.id_seed = (self.rules.given.dedupe != Some(Dedupe::Content)).then_some(message.id_seed);
        self.timing.arrival = Some(message.time);
        self.count = 0;
        self.extra = self.fields_of(message.columns);
    }

    pub fn fields_of(&mut self, columns: &[TypedColumn]) -> Vec<Field> {
        let mut fields = Vec::with_capacity(columns.len());
        self.add_fields(columns, None, &mut fields);
        fields
    }

    fn add_fields(
        &mut self,
        columns: &[TypedColumn],
        owner: Option<(&Name, &Term)>,
        fields: &mut Vec<Field>,
    ) {
        for (key, value) in columns {
            let name = self.name(owner.map(|(name, _)| name), key);
            let term = match value {
                TypedValue::Term(term) => term.clone(),
                TypedValue::Nested(_) => Term::blank(&format!("t{}", fields.len())),
            };
            let node = owner.map(|(_, node)| node.clone());
            fields.push(Field { owner: node, ..Field::new(name.clone(), term.clone(), 0..0) });
            if let TypedValue::Nested(inner) = value {
                self.add_fields(inner, Some((&name, &term)), fields);
            }
        }
    }
}
