//! Rows that go through a map.

use bdpl_event::{Event, Place, ReadError, Term, Time, Triple, vocab};

use super::{Row, Rows};
use crate::field::Field;
use crate::map::{Map, variable_name};

impl Rows {
    /// `None` if the map gives nothing for this row.
    pub(super) fn apply(
        &mut self,
        map: &Map,
        plain: &Event,
        fields: &[Field],
        row: &Row<'_>,
    ) -> Result<Option<Vec<Triple>>, ReadError> {
        if self.bytes == 0 && self.left_out == 0 && !row.is_json {
            self.check_columns(map);
        }
        let mapped = map.apply(
            plain,
            fields,
            (&self.options.name, self.count),
            row.is_json,
            self.options.max_event_bytes,
        );
        let solutions = mapped
            .map_err(|cause| self.error(row.at.clone(), format!("the map fails on this row: {cause}")))?;
        let triples = (!solutions.is_empty()).then(|| solutions.concat());
        if triples.as_ref().is_some_and(Vec::is_empty) {
            self.warn("unbound", row.at.clone(), || {
                "this row is left out, as each triple of the map's template has a variable with no value here"
                    .to_owned()
            });
        }
        let triples = triples.filter(|triples| !triples.is_empty());
        self.left_out += u64::from(triples.is_none());
        Ok(triples)
    }

    /// Reads the map's own time as a column's is read. If it has given none, the time column counts.
    pub(super) fn time_after_map(
        &mut self,
        triples: &mut [Triple],
        row: &Row<'_>,
    ) -> Result<Option<Time>, ReadError> {
        let Some(Triple { object, .. }) =
            triples.iter_mut().find(|triple| triple.predicate == *vocab::END_TIME)
        else {
            let unbound = "the map's :endTime has no value for this row: xsd:dateTime takes only 2024-01-31T12:00:00, but the plain cell may be given";
            if row.fields.iter().all(|field| !self.timing.is_in(&field.name.path)) {
                return Err(self.error(row.at.clone(), unbound));
            }
            return self.time_of(row);
        };
        let time = self.times_of_map.read_term(object);
        *object = time
            .map_err(|cause| {
                self.error(row.at.clone(), format!("the map's time `{}` {cause}", object.text()))
            })?
            .to_term();
        Ok(None)
    }

    pub(super) fn check_columns(&mut self, map: &Map) {
        let columns = Vec::from_iter(
            self.names.values().map(|name| &name.path).map(|path| Term::iri(&variable_name(path))),
        );
        for wanted in map.unbound().filter(|wanted| columns.iter().all(|column| column.text() != *wanted)) {
            let near = bdpl_event::nearest(&Term::iri(wanted), &columns)
                .map(|near| format!(": did you mean ?{}?", near.text()));
            let message = format!("the map uses ?{wanted}, which is no column{}", near.unwrap_or_default());
            self.warnings.extend(
                self.told
                    .insert(format!("?{wanted}"))
                    .then(|| ReadError::new(Place::at(&self.options.name, 1, 1), message)),
            );
        }
    }
}
