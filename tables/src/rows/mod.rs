//! From a row to an event, or to static data.

mod mapped;
mod times;

use std::ops::Range;
use std::sync::Arc;

use bdpl_event::{
    Defaults, Digest, Draft, Event, Kind, MissingTime, Place, Quad, ReadError, ReadOptions, Recent, Skipped,
    Term, TermCache, Time, Triple, vocab,
};
use foldhash::{HashMap, HashSet};

use crate::column::{Column, Origin};
use crate::field::{Field, Name, composed};
use crate::findings::{ColumnType, Findings};
use crate::ids::{RowKey, digest_of_own_id, id_and_node};
use crate::mapping::Class;
use crate::time::{Times, Timing};
use crate::{Dedupe, Numbering, Rules};

/// What a triple, and an event, take in memory beside their text.
const OVERHEAD: [usize; 2] = [64, 512];

/// How many column names are cached, and how many classes.
const MAX_KEPT: usize = 4096;
/// Where there are more, they are likely to be data and not vocabulary.
const MAX_INTERNED: usize = 64;

pub(crate) struct Row<'a> {
    pub fields: &'a [Field],
    pub at: Range<u64>,
    pub is_json: bool,
    /// The triples that give the places in its arrays. `None` stands for the row's node.
    pub lists: &'a [(Option<Term>, Term, Term)],
    /// What its format says of it, as CloudEvents and SenML do.
    pub id: Option<&'a Term>,
    pub class: Option<&'a Term>,
    pub time: Option<Time>,
}

impl<'a> Row<'a> {
    pub fn of_table(fields: &'a [Field], at: Range<u64>) -> Self {
        Self { fields, at, is_json: false, lists: &[], id: None, class: None, time: None }
    }
}

/// How much more input there is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rest {
    More,
    NoneForNow,
    None,
}

/// A row as RDF.
struct Described {
    id: Term,
    node: Term,
    triples: Vec<Triple>,
}

/// Takes the rows of one input, and holds what has come of them.
pub(crate) struct Rows {
    pub rules: Arc<Rules>,
    pub options: ReadOptions,
    pub text: Recent,
    pub terms: TermCache,
    pub timing: Timing,
    /// What earlier batches have shown.
    pub earlier: Findings,
    /// It reads the times that a map gives.
    times_of_map: Times,
    has_had_time: bool,
    /// The number of objects that would have held rows, but held none.
    pub empty_envelopes: u64,
    /// Fields that every row gets, unless it has them.
    pub extra: Vec<Field>,
    /// If this is set, the input is static data and gives no events.
    pub quads: Option<Vec<Quad>>,
    pub events: Vec<Event>,
    /// If they are wanted, the line on which each of the events begins.
    pub lines: Option<Vec<u64>>,
    /// If they are wanted, the rows' keys come in place of their events.
    pub keys: Option<Vec<RowKey>>,
    pub numbering: Numbering,
    pub warnings: Vec<ReadError>,
    pub skipped: Skipped,
    /// A line that was asked about, and the id of the first event that it is part of.
    pub sought: Option<(u64, Option<Term>)>,
    /// How many rows had no time.
    pub timeless: u64,
    /// The number of rows for which the map gave nothing.
    pub left_out: u64,
    names: HashMap<String, Arc<Name>>,
    /// The classes, by the value that names each.
    classes: HashMap<Term, Term>,
    /// The key of the row at hand.
    key: RowKey,
    told: HashSet<String>,
    /// Bad ones count too, so that mending one changes no other's id.
    pub count: u64,
    bytes: usize,
}

/// A row in the form in which a retraction is written is that retraction.
fn read_retraction(fields: &[Field], triples: &mut [Triple]) {
    let field = |path: &str| fields.iter().find(|field| field.name.path == path);
    let Some(target) = field("retracts") else { return };
    let Some(class) = field("type").filter(|class| class.value.text() == "Retraction") else { return };
    let Ok(id) = oxrdf::NamedNodeRef::new(target.value.text()) else { return };
    for triple in triples {
        if triple.predicate == class.name.property {
            (triple.predicate, triple.object) = (vocab::RDF_TYPE.clone(), vocab::RETRACTION.clone());
        } else if triple.predicate == target.name.property {
            (triple.predicate, triple.object) = (vocab::RETRACTS.clone(), Term::iri(id.as_str()));
        }
    }
}

impl Rows {
    pub fn new(rules: Arc<Rules>, mut options: ReadOptions) -> Self {
        options.stream = options.stream.interned();
        Self {
            text: Recent::new(&options.name),
            times_of_map: Times::new("", rules.time_format.as_ref(), rules.zone.unwrap_or_default()),
            rules,
            options,
            terms: TermCache::default(),
            timing: Timing::default(),
            earlier: Findings::default(),
            has_had_time: false,
            empty_envelopes: 0,
            extra: Vec::new(),
            quads: None,
            events: Vec::new(),
            lines: None,
            keys: None,
            numbering: Numbering::default(),
            warnings: Vec::new(),
            skipped: Skipped::default(),
            sought: None,
            timeless: 0,
            left_out: 0,
            names: HashMap::default(),
            classes: HashMap::default(),
            key: RowKey::default(),
            told: HashSet::default(),
            count: 0,
            bytes: 0,
        }
    }

    pub fn name(&mut self, owner: Option<&Name>, key: &str) -> Arc<Name> {
        let key = composed(key.trim());
        // No key has this between its parts, though it may have a dot.
        let lookup = owner.map_or(key.clone(), |owner| format!("{}\0{key}", owner.path).into());
        if let Some(known) = self.names.get(&*lookup) {
            return known.clone();
        }
        let path = lookup.replace('\0', ".");
        let property = self.rules.given.term_named(&key);
        let is_kept = self.names.len() < MAX_KEPT && lookup.len() < 256;
        let name = Arc::new(Name {
            property: if self.names.len() < MAX_INTERNED { property.interned() } else { property },
            path,
            depth: owner.map_or(0, |owner| owner.depth + 1),
            number: is_kept.then_some(self.names.len()),
        });
        if is_kept {
            self.names.insert(lookup.into_owned(), name.clone());
        }
        name
    }

    /// A column with the type that is known for it, if any is. The time must be settled.
    pub fn column(&self, name: Arc<Name>, is_of_cells: bool) -> Column {
        let of_sort = |sort| ColumnType { sort, decimal: None, unit: None };
        let given = self.rules.given.column_types.as_ref().and_then(|types| types.get(&name.path));
        let known = match given {
            Some(given) => Some((of_sort((*given).into()), Origin::Option)),
            None if self.timing.is_in(&name.path) => {
                Some((of_sort(crate::findings::Sort::Mixed), Origin::Time))
            }
            None => self.earlier.columns.get(&name.path).map(|earlier| (earlier.clone(), Origin::Earlier)),
        };
        Column::new(name, known, is_of_cells)
    }

    /// Counts a line that is no row. Version 0.1.0 skipped it as a bad row, and the ids of the others depend on that.
    pub fn pass_over(&mut self) {
        self.count += 1;
    }

    pub fn error(&self, at: Range<u64>, message: impl std::fmt::Display) -> ReadError {
        ReadError::new(self.text.place(at), message)
    }

    /// Adds a warning, unless there has been one on the same `topic`.
    pub fn warn(&mut self, topic: &str, at: Range<u64>, message: impl FnOnce() -> String) {
        const MAX_TOLD: usize = 50;
        if self.told.len() < MAX_TOLD && !self.told.contains(topic) {
            self.told.insert(topic.to_owned());
            self.warnings.push(self.error(at, message()));
        }
    }

    /// Takes the next row, or why that cannot be read.
    pub fn take(&mut self, row: Result<Row<'_>, ReadError>) -> Result<(), ReadError> {
        self.count += 1;
        let at = row.as_ref().map_or(0..0, |row| row.at.clone());
        match row.and_then(|row| self.convert(&row)) {
            Ok(()) if self.bytes > self.options.max_total_bytes => {
                let message = format!(
                    "as RDF, the input is larger than the limit of {} bytes",
                    self.options.max_total_bytes
                );
                Err(ReadError::too_large(self.text.place(at), message))
            }
            Err(fault) if self.options.skips_errors => {
                self.skipped.add(fault);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// It still knows whether any row has given a triple.
    pub fn forget_size(&mut self) {
        self.bytes = self.bytes.min(1);
    }

    pub fn finish(&mut self, is_table: bool) {
        let rules = self.rules.clone();
        let start = Place::at(&self.options.name, 1, 1);
        if let Some(map) = &rules.map
            && self.count > 0
        {
            self.check_columns(map);
        }
        let typed = rules.given.column_types.iter().flat_map(|types| types.keys());
        // One live message may lack a column that the others have.
        for wanted in typed.filter(|_| self.count > 1 || (self.count > 0 && self.timing.arrival.is_none())) {
            if self.quads.is_none() && self.names.values().all(|name| name.path != *wanted) {
                self.warnings.push(ReadError::new(
                    start.clone(),
                    format!("there is no column `{wanted}`, which --column-type names"),
                ));
            }
        }
        if self.left_out > 0 && self.bytes == 0 {
            self.warnings.push(ReadError::new(start, "the map gives no triple for any row"));
        } else if is_table && self.count == 0 && !self.names.is_empty() {
            self.warnings.push(ReadError::new(
                start,
                "there is a header, and no row: were the line breaks lost, as they are with curl -d?",
            ));
        }
    }

    fn convert(&mut self, row: &Row<'_>) -> Result<(), ReadError> {
        let with_extra;
        let mut fields = row.fields;
        if !self.extra.is_empty() {
            // The fields of a nested value follow it, and go with it.
            let mut is_lacking = false;
            let lacking = self.extra.iter().filter(|extra| {
                if extra.owner.is_none() {
                    is_lacking = fields.iter().all(|own| own.name.path != extra.name.path);
                }
                is_lacking
            });
            with_extra = Vec::from_iter(fields.iter().chain(lacking).cloned());
            fields = &with_extra;
        }
        let needs_time = self.quads.is_none() && self.rules.map.as_ref().is_none_or(|map| !map.sets_time);
        let mut time = if needs_time { self.time_of(row)? } else { None };
        let own_id = self.own_id(fields, row)?;
        let digest = match &own_id {
            Some(own_id) => digest_of_own_id(&self.options.stream, own_id),
            None => self.digest(row.fields, needs_time && time.is_none()),
        };
        let mut described = self.describe(digest, fields, row, time)?;
        // An id is unique in the stream that its event goes to, which only the map may know.
        if let Some(own_id) = &own_id
            && let Some(Described { triples, .. }) = &described
            && let Some(named) = triples.iter().find(|triple| triple.predicate == *vocab::STREAM)
            && named.object != self.options.stream
        {
            described = self.describe(digest_of_own_id(&named.object, own_id), fields, row, time)?;
        }
        let Some(Described { id, node, mut triples }) = described else { return Ok(()) };
        if self.quads.is_none() && !needs_time {
            time = self.time_after_map(&mut triples, row)?;
        }
        read_retraction(fields, &mut triples);
        let size: usize = triples.iter().map(Triple::text_len).sum();
        if size > self.options.max_event_bytes {
            return Err(self.too_large(row.at.start));
        }
        self.bytes = self.bytes.saturating_add(size + OVERHEAD[0] * triples.len() + OVERHEAD[1]);
        match &mut self.quads {
            Some(quads) => {
                quads.extend(triples.into_iter().map(|triple| as_data(triple, digest)));
                Ok(())
            }
            None => self.add_event(Draft { name: Some(id), triples }, node, time, row),
        }
    }

    /// `None` if the map gives nothing for this row.
    fn describe(
        &mut self,
        digest: u128,
        fields: &[Field],
        row: &Row<'_>,
        time: Option<Time>,
    ) -> Result<Option<Described>, ReadError> {
        let (id, mut node) = id_and_node(digest);
        if self.quads.is_some() {
            node = Term::blank(&format!("r{digest:032x}"));
        }
        let mut triples = Vec::with_capacity(fields.len() + 3);
        triples.extend(self.class_of(row)?.map(|object| Triple {
            subject: node.clone(),
            predicate: vocab::RDF_TYPE.clone(),
            object,
        }));
        triples.extend(fields.iter().map(|field| {
            Triple::new(field.owner.as_ref().unwrap_or(&node), &field.name.property, &field.value)
        }));
        triples.extend(row.lists.iter().map(|(subject, predicate, object)| {
            Triple::new(subject.as_ref().unwrap_or(&node), predicate, object)
        }));
        if let Some(rules) = self.rules.map.is_some().then(|| self.rules.clone())
            && let Some(map) = &rules.map
        {
            let stream = self.options.stream.clone();
            let plain =
                Event::from_parts(id.clone(), node.clone(), stream, time.unwrap_or_default(), triples);
            let Some(mapped) = self.apply(map, &plain, fields, row)? else { return Ok(None) };
            triples = mapped;
        }
        Ok(Some(Described { id, node, triples }))
    }

    pub fn too_large(&self, start: u64) -> ReadError {
        let message = format!(
            "the row that begins here is larger than the limit of {} bytes for an event",
            self.options.max_event_bytes
        );
        ReadError::too_large(self.text.place(start..start + 1), message)
    }

    fn add_event(
        &mut self,
        mut draft: Draft,
        node: Term,
        time: Option<Time>,
        row: &Row<'_>,
    ) -> Result<(), ReadError> {
        let missing = match self.options.missing_time {
            MissingTime::Previous(first) => first.unwrap_or_default(),
            MissingTime::Fixed(time) => time,
        };
        let defaults =
            Defaults { stream: &self.options.stream, time: time.unwrap_or(missing), serial: 0, seed: None };
        let event = match draft.name.take_if(|_| self.rules.map.is_none()) {
            Some(id) => draft.finish_derived(id, node, defaults),
            None => draft.finish(defaults),
        };
        let event = event.map_err(|cause| self.error(row.at.clone(), cause))?;
        if let Some((line, found @ None)) = &mut self.sought
            && (self.text.place(row.at.start..row.at.start).line
                ..=self.text.place(row.at.end..row.at.end).line)
                .contains(line)
        {
            *found = Some(event.id().clone());
        }
        if let Some(lines) = &mut self.lines {
            lines.push(self.text.line_at(row.at.start));
        }
        match &mut self.keys {
            Some(keys) => keys.push(self.key.clone()),
            None => self.events.push(event),
        }
        Ok(())
    }

    /// The value in the id column, if there is one. Static data has no ids.
    fn own_id(&self, fields: &[Field], row: &Row<'_>) -> Result<Option<Term>, ReadError> {
        if self.quads.is_some() {
            return Ok(None);
        }
        let Some(column) = &self.rules.given.id_column else {
            return Ok(row.id.cloned());
        };
        let column = composed(column.trim());
        let exact = fields.iter().find(|field| field.name.path == column);
        match exact.or_else(|| fields.iter().find(|field| field.name.path.eq_ignore_ascii_case(&column))) {
            Some(field) if field.value.is_literal() && !field.is_listed => Ok(Some(field.value.clone())),
            Some(field) => {
                let message = format!("expected one number or text in `{column}`, which --id-column names");
                Err(self.error(field.at.clone(), message))
            }
            None => {
                let message = format!("this row has nothing in `{column}`, which --id-column names");
                Err(self.error(row.at.clone(), message))
            }
        }
    }

    /// The seed makes a row differ from an equal one of another input.
    fn digest(&mut self, fields: &[Field], is_timeless: bool) -> u128 {
        let is_static = self.quads.is_some();
        let takes_seed = !is_static && (is_timeless || self.rules.given.dedupe != Some(Dedupe::Timed));
        let of_table = if is_timeless { self.numbering.seed } else { 0 };
        let seed = if takes_seed { self.options.id_seed.unwrap_or(of_table) } else { of_table };
        let source = if is_static { &self.options.name } else { self.options.stream.text() };
        // A message's headers may differ each time that it is sent.
        let extra = self.extra.iter().filter(|extra| extra.owner.is_none() && extra.value.is_literal());
        self.key.set(source, fields.iter().chain(extra), self.count, seed);
        self.key.is_timeless = is_timeless;
        self.key.digest(self.numbering.added_at_front)
    }

    fn class_of(&mut self, row: &Row<'_>) -> Result<Option<Term>, ReadError> {
        match &self.rules.class {
            None => Ok(row.class.cloned()),
            Some(Class::Fixed(class)) => Ok(Some(class.clone())),
            Some(Class::InColumn(column)) => {
                match row.fields.iter().find(|field| field.name.path == *column && field.value.is_literal()) {
                    Some(Field { value, .. }) => {
                        Ok(Some(self.classes.get(value).cloned().unwrap_or_else(|| {
                            let class = self.rules.given.class_named(value.text());
                            let class =
                                if self.classes.len() < MAX_INTERNED { class.interned() } else { class };
                            if self.classes.len() < MAX_KEPT && value.text().len() < 256 {
                                self.classes.insert(value.clone(), class.clone());
                            }
                            class
                        })))
                    }
                    None => Err(self.error(
                        row.at.clone(),
                        format!("this row has nothing in `{column}`, which --type names"),
                    )),
                }
            }
        }
    }
}

/// Blank nodes are local to their row.
fn as_data(mut triple: Triple, row: u128) -> Quad {
    for term in
        [&mut triple.subject, &mut triple.object].into_iter().filter(|term| term.kind() == Kind::Blank)
    {
        *term = Term::blank(&format!("dn{:032x}", Digest::new().number(row as i128).term(term).finish()));
    }
    Quad { triple, graph: None }
}
