//! Finds the rows in an object. Most objects are one row. An *envelope* has no time of its own, and holds rows that have.

use bdpl_event::{ReadError, Term};

use super::holder::{Holder, form_of, is_listed};
use super::tree::{Member, Node, member};
use crate::Rules;
use crate::time::{Form, Hint, hint_of, scaled};
use crate::words::{is_among, one_of, option, words_of};

/// Keys that hold the rows of an answer, and keys that may as well hold the parts of one thing.
const OF_ROWS: &str = "records readings measurements events results result rows features feeds observations data body hits \
                       series samples datapoints transactions";
const OF_PARTS: &str = "items values value list entries messages logs content response payload";
/// The words in keys that tell of an answer, and not of its rows.
const OF_ANSWER: &str = "count total next previous prev page pages pagination paging per size limit offset cursor token link links \
                         more has status ok success code message meta metadata type kind object version took context odata";
/// So many rows tell whether all have a time.
const ROWS_TRIED: usize = 4;
/// The rows of an answer may have their time below so many objects.
const DEEPEST_TIME: usize = 4;

/// A member that stands beside the rows, with the keys of the objects around it.
pub(super) struct Beside<'a> {
    pub wrappers: Vec<&'a Term>,
    pub member: &'a Member,
}

/// A row's error, or a message about the whole object.
type Outcome = Result<(), Result<ReadError, String>>;
type Take<'t> = dyn FnMut(&[Member], &[Beside<'_>]) -> Result<(), ReadError> + 't;

struct Found<'a> {
    keys: Vec<&'a Term>,
    holder: Holder<'a>,
    /// Whether its rows have the time under a usual name.
    is_named: bool,
}

pub(super) struct Shapes<'r> {
    pub rules: &'r Rules,
    /// The keys under which earlier objects have held rows.
    pub known: &'r [String],
    /// Whether an object with no time of its own will do.
    pub is_live: bool,
    /// The key of the rows, if the object is an envelope.
    pub envelope: Option<String>,
    pub warning: Option<String>,
}

fn path_of(keys: &[&Term]) -> String {
    if keys.is_empty() { ".".to_owned() } else { Vec::from_iter(keys.iter().map(|key| key.text())).join(".") }
}

pub(super) fn is_of_answer(key: &Term) -> bool {
    words_of(key.text()).iter().all(|word| is_among(word, OF_ANSWER))
}

fn has_only_answer(members: &[Member], except: &Term) -> bool {
    members.iter().all(|(key, _)| key == except || is_of_answer(key))
}

fn local_hint(key: &Term) -> Hint {
    hint_of(key.text().rsplit(':').next().unwrap_or_default())
}

impl Shapes<'_> {
    pub fn for_each_row(&mut self, members: &[Member], take: &mut Take<'_>) -> Outcome {
        let given = &self.rules.given;
        let by_time = || {
            let mut paths = given.time_columns.iter().flatten().filter_map(|name| name.rsplit_once('.'));
            paths.find_map(|(path, _)| {
                Some(path[..path.len() - after_last_array(members, path)?.len()].trim_end_matches('.'))
            })
        };
        let Some(path) = given.rows.as_deref().or_else(by_time) else {
            return self.split(members, &mut Vec::new(), take);
        };
        self.envelope = Some(path.to_owned());
        if !self.follow(members, path, &mut Vec::new(), &mut Vec::new(), take).map_err(Ok)? {
            self.envelope = None;
            self.warning = Some(format!("this has no objects under `{path}`, which --rows names"));
        }
        Ok(())
    }

    /// Takes the rows under a path that the user has given, and says whether the object has that path.
    fn follow<'a>(
        &self,
        members: &'a [Member],
        path: &str,
        keys: &mut Vec<&'a Term>,
        beside: &mut Vec<Beside<'a>>,
        take: &mut Take<'_>,
    ) -> Result<bool, ReadError> {
        let before = beside.len();
        if path.is_empty() || path == "." {
            let Some(holder) = Holder::of_object(members).find(|holder| {
                !matches!(holder, Holder::Columns(..)) || self.hint_in_rows(*holder).is_some()
            }) else {
                return take(members, beside).map(|()| true);
            };
            beside.extend(holder.rest().into_iter().map(|member| Beside { wrappers: Vec::new(), member }));
            (0..holder.len()).try_for_each(|at| take(&holder.row(at), beside))?;
            beside.truncate(before);
            return Ok(true);
        }
        let Some(((key, node), rest)) = step(members, path) else { return Ok(false) };
        beside.extend(
            members
                .iter()
                .filter(|other| other.0 != *key)
                .map(|member| Beside { wrappers: keys.clone(), member }),
        );
        keys.push(key);
        let mut is_found = rest.is_empty();
        match node {
            Node::Array(rows) if rest.is_empty() => {
                (0..rows.len()).try_for_each(|at| take(&Holder::Array(rows).row(at), beside))?
            }
            Node::Array(items) => {
                for inner in items.iter().filter_map(Node::members) {
                    is_found |= self.follow(inner, rest, keys, beside, take)?;
                }
            }
            Node::Object(inner) => is_found = self.follow(inner, rest, keys, beside, take)?,
            Node::Value(_) => is_found = false,
            Node::Nothing => {}
        }
        keys.pop();
        beside.truncate(before);
        Ok(is_found)
    }

    fn split<'a>(
        &mut self,
        members: &'a [Member],
        beside: &mut Vec<Beside<'a>>,
        take: &mut Take<'_>,
    ) -> Outcome {
        let is_flat = members.iter().all(|(_, node)| node.is_single())
            && !members.first().is_some_and(|(key, _)| key.text().starts_with(['1', '2']));
        let Some(Found { keys, holder, .. }) =
            (if is_flat { None } else { self.choose(members).map_err(Err)? })
        else {
            return take(members, beside).map_err(Ok);
        };
        self.envelope.get_or_insert_with(|| path_of(&keys));
        let before = beside.len();
        let mut level = members;
        for (depth, key) in keys.iter().enumerate() {
            beside.extend(
                level
                    .iter()
                    .filter(|other| other.0 != **key)
                    .map(|member| Beside { wrappers: keys[..depth].to_vec(), member }),
            );
            level = member(level, key.text()).and_then(Node::members).unwrap_or_default();
        }
        beside.extend(holder.rest().into_iter().map(|member| Beside { wrappers: Vec::new(), member }));
        let is_uneven = |(_, node): &&Member| node.items().is_some_and(|items| items.len() > 1);
        if holder.len() == 0
            && beside[before..]
                .iter()
                .any(|other| !is_of_answer(&other.member.0) && other.wrappers.is_empty())
        {
            self.warning = Some(format!(
                "this has no rows under `{}`, so its other fields are in no event",
                path_of(&keys)
            ));
        } else if let Some((key, _)) = holder.rest().into_iter().find(is_uneven) {
            self.warning = Some(format!(
                "`{}` has not as many values as there are rows, so each row gets all of them",
                key.text()
            ));
        }
        let are_series = self.hint_in_rows(holder).is_none();
        for at in 0..holder.len() {
            match holder.row(at) {
                std::borrow::Cow::Borrowed(inner) if are_series => self.split(inner, beside, take)?,
                row => take(&row, beside).map_err(Ok)?,
            }
        }
        beside.truncate(before);
        Ok(())
    }

    /// The holder of an envelope's rows.
    fn choose<'a>(&mut self, members: &'a [Member]) -> Result<Option<Found<'a>>, String> {
        let mut found = Vec::new();
        self.find(members, &mut Vec::new(), &mut found);
        if found.iter().any(|found| found.holder.len() > 0) {
            found.retain(|found| found.holder.len() > 0);
        }
        if let Some(known) = found.iter().position(|found| self.known.contains(&path_of(&found.keys))) {
            found = vec![found.swap_remove(known)];
        }
        let options = one_of(found.iter().map(|found| option("rows", &path_of(&found.keys))));
        let Some(first) = found.first() else { return Ok(None) };
        let is_of_rows = first.keys.iter().any(|key| is_listed(key, OF_ROWS));
        let least = if is_of_rows || first.is_named { Hint::Telling } else { Hint::None };
        let has_own_time = self.hint_in(members, first.keys.len().max(1)).is_some_and(|hint| hint >= least);
        if !has_own_time && found.len() == 1 {
            return Ok(found.pop());
        } else if !has_own_time && first.holder.len() == 0 {
            return Ok(found.into_iter().next());
        } else if !has_own_time && !self.is_live {
            return Err(format!(
                "several parts of this object hold rows with times: choose one with {options}"
            ));
        } else if first.holder.len() > 0 && (first.keys.len() == 1 || !has_own_time) {
            self.warning = Some(format!(
                "this is one event, although its parts have times: {options} makes an event of each"
            ));
        }
        Ok(None)
    }

    fn find<'a>(&self, members: &'a [Member], keys: &mut Vec<&'a Term>, found: &mut Vec<Found<'a>>) {
        if let Some(holder) = Holder::of_object(members).find(|holder| self.is_table(*holder)) {
            return found.push(Found { keys: keys.clone(), holder, is_named: false });
        }
        for (key, node) in members {
            keys.push(key);
            match node {
                Node::Object(inner) => self.find(inner, keys, found),
                Node::Array(rows) if !rows.iter().take(ROWS_TRIED).any(Node::is_single) => {
                    found.extend(self.of_array(rows, keys, members))
                }
                _ => {}
            }
            keys.pop();
        }
    }

    fn is_table(&self, holder: Holder<'_>) -> bool {
        let hint = self.hint_in_rows(holder);
        match holder {
            Holder::Columns(members, 0) => members
                .iter()
                .any(|(key, node)| node.items().is_some() && self.rules.time_rank(key.text()).is_some()),
            Holder::Columns(..) => hint == Some(Hint::Plain) || (hint.is_some() && holder.row(0).len() > 1),
            // `start` and `end` are parts of one thing, and ids have digits.
            Holder::Keyed(members) => {
                let is_id = |(key, _): &Member| {
                    key.text().contains(|letter: char| letter.is_ascii_digit()) || key.text().len() >= 20
                };
                hint >= Some(Hint::Some) && members.iter().all(is_id)
            }
            _ => hint.is_some(),
        }
    }

    /// `around` is the object that has the array.
    fn of_array<'a>(&self, rows: &'a [Node], keys: &[&'a Term], around: &[Member]) -> Option<Found<'a>> {
        let (holder, key) = (Holder::Array(rows), *keys.last()?);
        let is_of_rows = keys.iter().any(|key| is_listed(key, OF_ROWS));
        let is_of_parts = keys.iter().any(|key| is_listed(key, OF_PARTS));
        let is_alone = keys.len() == 1 && has_only_answer(around, key);
        let is_named = rows
            .first()
            .and_then(Node::members)
            .is_some_and(|row| row.iter().any(|(key, _)| self.rules.time_rank(key.text()).is_some()));
        let are_series = || {
            let mut inner = Vec::new();
            self.find(rows[0].members().unwrap_or_default(), &mut Vec::new(), &mut inner);
            matches!(&inner[..], [only] if is_of_rows || is_of_parts || is_alone || (only.is_named && keys.len() == 1))
        };
        let has_deep_time = || rows[0].members().is_some_and(|row| self.hint_in(row, DEEPEST_TIME).is_some());
        // An object that has much to say beside an empty array is an event in its own right.
        let has_little_else =
            around.len() <= 4 && around.iter().all(|(other, node)| other == key || node.is_single());
        let holds_rows = match self.hint_in_rows(holder) {
            _ if rows.is_empty() => {
                is_listed(key, OF_ROWS)
                    || (is_alone && is_of_parts)
                    || (has_little_else && self.known.contains(&path_of(keys)))
            }
            Some(hint) => {
                is_of_rows || is_alone || (hint >= Hint::Telling && (keys.len() == 1 || is_of_parts))
            }
            None => are_series() || ((is_of_rows || is_alone) && has_deep_time()),
        };
        holds_rows.then(|| Found { keys: keys.to_vec(), holder, is_named })
    }

    fn hint_in_rows(&self, holder: Holder<'_>) -> Option<Hint> {
        (0..holder.len().min(ROWS_TRIED)).filter_map(|at| self.hint_in(&holder.row(at), 2)).max()
    }

    /// How surely one of these members is the time, down to this depth and outside arrays. `None` if none can be.
    fn hint_in(&self, members: &[Member], depth: usize) -> Option<Hint> {
        let of_member = |(key, node): &Member| match (node, form_of(node)) {
            (Node::Object(inner), _) if depth > 1 => {
                self.hint_in(inner, depth - 1).map(|hint| hint.min(Hint::Telling))
            }
            // A large number that is no time of these years is a counter.
            (Node::Value(value), form) if self.rules.time_rank(key.text()).is_some() => (form.is_time()
                || scaled(value.text(), 1).is_none_or(|number| number < 1_000_000))
            .then_some(Hint::Plain),
            (_, Form::DateAndClock) => Some(local_hint(key)).filter(|hint| *hint >= Hint::None),
            (_, Form::Date | Form::Epoch) => Some(local_hint(key)).filter(|hint| *hint >= Hint::Some),
            _ => None,
        };
        members.iter().filter_map(of_member).max()
    }
}

/// The member that a path begins with, and the rest of the path. A key may have dots of its own.
fn step<'a, 'p>(members: &'a [Member], path: &'p str) -> Option<(&'a Member, &'p str)> {
    let rest_after = |member: &'a Member| match path.strip_prefix(member.0.text().trim())? {
        "" => Some((member, "")),
        rest => Some((member, rest.strip_prefix('.')?)),
    };
    members.iter().filter_map(rest_after).min_by_key(|(_, rest)| rest.len())
}

/// What is left of a path after the last array on it, or after an object with an array for each column.
fn after_last_array<'p>(members: &[Member], path: &'p str) -> Option<&'p str> {
    match step(members, path)? {
        ((_, Node::Array(items)), rest) => items
            .iter()
            .filter_map(Node::members)
            .find_map(|inner| after_last_array(inner, rest))
            .or(Some(rest)),
        ((_, Node::Object(inner)), "") => inner.iter().all(|(_, node)| node.items().is_some()).then_some(""),
        ((_, Node::Object(inner)), rest) => after_last_array(inner, rest),
        _ => None,
    }
}
