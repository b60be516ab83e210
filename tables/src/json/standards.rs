//! CloudEvents 1.0 and SenML (RFC 8428), which say what the keys of their JSON mean.

use bdpl_event::{Kind, Term, Time, vocab};

use super::tree::{Member, Node, member};
use crate::column::datatype_of;
use crate::time::{SECOND, scaled};

/// Gives the id and the type of a CloudEvent. The members of its `data` are put at the top too, where a plain body has them.
pub(super) fn cloud_event(members: &mut Vec<Member>) -> Option<(Term, String)> {
    let text = |key: &str| member(members, key)?.value().map(Term::text);
    text("specversion")?;
    // An id is unique only within its source.
    let (id, class) =
        (Term::string(&format!("{}\n{}", text("source")?, text("id")?)), text("type")?.to_owned());
    let attributes = foldhash::HashSet::from_iter(members.iter().map(|(key, _)| key));
    let data = member(members, "data").and_then(Node::members).unwrap_or_default();
    let hoisted = Vec::from_iter(data.iter().filter(|(key, _)| !attributes.contains(key)).cloned());
    members.extend(hoisted);
    Some((id, class))
}

/// The base fields, which hold for the later records of a pack too.
#[derive(Default)]
pub(super) struct SenmlBase {
    fields: Vec<Member>,
    is_pack: bool,
}

const BASE_LABELS: [&str; 6] = ["bn", "bt", "bu", "bv", "bs", "bver"];
const LABELS: [&str; 9] = ["n", "u", "v", "vs", "vb", "vd", "s", "t", "ut"];

impl SenmlBase {
    /// If these members are a record of SenML, it resolves them, and gives the record's time if that can be known.
    pub fn resolve(&mut self, members: &mut Vec<Member>, now: Option<Time>) -> Option<Option<Time>> {
        let is_base = |(key, _): &Member| BASE_LABELS.contains(&key.text());
        let is_label = |own: &Member| own.1.is_single() && (is_base(own) || LABELS.contains(&own.0.text()));
        let has_name =
            |key| member(members, key).and_then(Node::value).is_some_and(|name| name.kind() == Kind::String);
        let has_plain_time =
            member(members, "t").and_then(Node::value).is_none_or(|time| time.kind() != Kind::String);
        self.is_pack = self.is_pack
            || (has_plain_time && (has_name("bn") || has_name("n")) && members.iter().all(is_label));
        if !self.is_pack {
            return None;
        }
        for base in members.extract_if(.., |own| is_base(own)) {
            self.fields.retain(|(key, _)| *key != base.0);
            self.fields.push(base);
        }
        if members.is_empty() {
            return Some(None);
        }
        let value = |members: &[Member], key| member(members, key).and_then(Node::value).cloned();
        let both = |base, own| [value(&self.fields, base), value(members, own)];
        let name: String = both("bn", "n").iter().flatten().map(Term::text).collect();
        let unit = both("bu", "u").into_iter().flatten().last();
        let [number, total] = [("bv", "v"), ("bs", "s")].map(|(base, own)| match both(base, own) {
            [Some(base), Some(own)] => sum(&base, &own).or(Some(own)),
            [_, own] => own,
        });
        let seconds: i128 =
            both("bt", "t").iter().flatten().filter_map(|time| scaled(time.text(), SECOND)).sum();
        for (key, value) in [
            ("n", Some(Term::string(&name)).filter(|_| !name.is_empty())),
            ("u", unit),
            ("v", number),
            ("s", total),
        ] {
            members.retain(|(own, _)| own.text() != key);
            members.extend(value.map(|value| (Term::string(key), Node::Value(value))));
        }
        // A time below 2^28 seconds counts from now.
        let is_relative = seconds < (1 << 28) * SECOND;
        let time = if is_relative { now.map(|now| Time(now.0 + seconds)) } else { Some(Time(seconds)) };
        Some(time.filter(|time| (0..253_402_300_800 * SECOND).contains(&time.0)))
    }
}

/// The exact sum, to nine decimals.
fn sum(one: &Term, other: &Term) -> Option<Term> {
    let Some(billionths) =
        scaled(one.text(), SECOND).zip(scaled(other.text(), SECOND)).map(|(one, other)| one + other)
    else {
        let sum = one.text().parse::<f64>().ok()? + other.text().parse::<f64>().ok()?;
        return Some(Term::typed(&format!("{sum:e}"), &vocab::XSD_DOUBLE));
    };
    let sign = if billionths < 0 { "-" } else { "" };
    let text = format!("{sign}{}.{:09}", billionths.abs() / SECOND, billionths.abs() % SECOND);
    let text = text.trim_end_matches('0').trim_end_matches('.');
    Some(Term::typed(text, datatype_of(text)))
}
