//! A query that gives a row for each event of a stream, with each of its values.

use std::collections::HashSet;
use std::fmt::Write;

use bdpl::{Event, Kind, Term, vocab};
use bdpl_sparql::Dialect;
use bdpl_tables::{LIST_SUFFIX, column_name};
use indexmap::IndexMap;

/// A block may have 256 triple patterns.
const MAX_PATTERNS: usize = 200;
const MAX_DEPTH: usize = 4;
/// So many of a property's nodes tell which properties all of them have.
const ITEMS_VISITED: usize = 4;

/// The properties that lead from an event's node to a value.
type Path = Vec<Term>;

#[derive(Default)]
pub(super) struct Paths {
    stream: Option<Term>,
    events: u64,
    found: IndexMap<Path, Counts>,
}

#[derive(Default)]
struct Counts {
    events: u64,
    /// Whether any event has several values there, which would give several rows.
    has_several: bool,
    is_array: bool,
    /// Whether any event has more than blank nodes there.
    has_values: bool,
    has_numbers: bool,
    /// The class of all events so far, for `rdf:type`.
    only_value: Option<Term>,
}

impl Paths {
    /// Takes note of an event, if it is of the first stream.
    pub fn add(&mut self, event: &Event) {
        if self.stream.get_or_insert_with(|| event.stream().clone()) == event.stream() {
            self.events += 1;
            self.visit(event, event.node(), &mut Vec::new(), &mut HashSet::from([event.node()]));
        }
    }

    fn visit<'a>(&mut self, event: &'a Event, node: &'a Term, path: &mut Path, seen: &mut HashSet<&'a Term>) {
        let mut by_property = IndexMap::<&Term, Vec<&Term>>::new();
        for triple in event.triples_near(Some(node)).filter(|triple| triple.subject == *node) {
            by_property.entry(&triple.predicate).or_default().push(&triple.object);
        }
        let arrays = HashSet::<&str>::from_iter(
            by_property.keys().filter_map(|property| property.text().strip_suffix(LIST_SUFFIX)),
        );
        for (property, values) in &by_property {
            let is_list = property.text().ends_with(LIST_SUFFIX) && values[0].kind() == Kind::Blank;
            if is_list || (path.is_empty() && [&*vocab::STREAM, &*vocab::END_TIME].contains(property)) {
                continue;
            }
            path.push((*property).clone());
            let is_array = arrays.contains(property.text());
            let first = values[0];
            let has_parts = || event.triples_near(Some(first)).any(|triple| triple.subject == *first);
            if values.len() == 1
                && !is_array
                && path.len() < MAX_DEPTH
                && !first.is_literal()
                && has_parts()
                && seen.insert(first)
            {
                self.visit(event, first, path, seen);
                if first.kind() == Kind::Iri {
                    self.count(path, values, false);
                }
            } else {
                self.count(path, values, is_array);
                for item in values.iter().take(ITEMS_VISITED).filter(|item| item.kind() == Kind::Blank) {
                    if path.len() < MAX_DEPTH && seen.insert(item) {
                        self.visit(event, item, path, seen);
                    }
                }
            }
            path.pop();
        }
    }

    fn count(&mut self, path: &Path, values: &[&Term], is_array: bool) {
        if self.found.len() < 10 * MAX_PATTERNS && !self.found.contains_key(path) {
            self.found
                .insert(path.clone(), Counts { only_value: Some(values[0].clone()), ..Counts::default() });
        }
        let Some(counts) = self.found.get_mut(path) else { return };
        counts.events += 1;
        counts.has_several |= values.len() > 1;
        counts.is_array |= is_array;
        counts.has_values |= values.iter().any(|value| value.kind() != Kind::Blank);
        counts.has_numbers |= matches!(values[0].kind(), Kind::Integer | Kind::Decimal | Kind::Double);
        counts.only_value.take_if(|only| !values.contains(&&*only));
    }

    /// `None` if there has been no event.
    pub fn query(&self, names: &Dialect) -> Option<String> {
        let mut required = vec![
            format!(":stream {}", names.shortest(self.stream.as_ref()?.text())),
            ":endTime ?endTime".to_owned(),
        ];
        let mut columns = Vec::from(["?event", "?endTime"].map(str::to_owned));
        let mut others = String::new();
        let mut patterns = 0;
        for (at, (path, counts)) in self.found.iter().enumerate() {
            patterns += (path.len() + 1) * (1 + usize::from(counts.is_array)) + usize::from(counts.is_array);
            if patterns > MAX_PATTERNS {
                let _ = writeln!(
                    others,
                    "    # {} more properties would be too many for one block.",
                    self.found.len() - at
                );
                break;
            }
            let spelled = |path: &[Term]| {
                Vec::from_iter(path.iter().map(|property| names.shortest(property.text()))).join("/")
            };
            let is_in_all = counts.events == self.events;
            let class = counts.only_value.as_ref().filter(|class| {
                class.kind() == Kind::Iri && is_in_all && path[..] == [vocab::RDF_TYPE.clone()]
            });
            if let Some(class) = class {
                required.insert(0, format!("a {}", names.shortest(class.text())));
                continue;
            }
            let name = Vec::from_iter(path.iter().map(column_name)).join("_");
            if counts.is_array {
                let mut list = path.clone();
                list[path.len() - 1] = Term::iri(&[path[path.len() - 1].text(), LIST_SUFFIX].concat());
                let (list, total) = (spelled(&list), if counts.has_numbers { "SUM" } else { "COUNT" });
                let variable = add_column(&mut columns, &format!("{name}_{}", total.to_lowercase()));
                let _ = writeln!(others, "    # An array, whose first item is {list}/rdf:_1.");
                let _ = writeln!(
                    others,
                    "    {{ SELECT ({total}(?item) AS {variable}) {{ ?node :stream [] ; {list} [ ?place ?item ] }} }}"
                );
                if !counts.has_values {
                    continue;
                }
            }
            let variable = add_column(&mut columns, &name);
            let has_several =
                |length| self.found.get(&path[..length]).is_some_and(|own| own.has_several || own.is_array);
            if (1..=path.len()).any(has_several) {
                let _ = writeln!(
                    others,
                    "    {{ SELECT (GROUP_CONCAT(STR(?item)) AS {variable}) {{ ?node :stream [] ; {} ?item FILTER (!isBlank(?item)) }} }}",
                    spelled(path)
                );
            } else if is_in_all {
                required.push(format!("{} {variable}", spelled(path)));
            } else {
                let _ = writeln!(others, "    OPTIONAL {{ ?node {} {variable} }}", spelled(path));
            }
        }
        let declared =
            names.prefixes.iter().filter(|(name, _)| !["rdf", "rdfs", "xsd"].contains(&name.as_str()));
        let declared: String = declared.map(|(name, iri)| format!("PREFIX {name}: <{iri}>\n")).collect();
        let (columns, required) = (columns.join(" "), required.join(" ;\n      "));
        Some(format!(
            "{declared}\nSELECT {columns} WHERE {{\n  EVENT ?event {{\n    ?node {required} .\n{others}  }}\n}}\n"
        ))
    }
}

/// Gives a variable that is called much like this, and is not taken.
fn add_column(columns: &mut Vec<String>, name: &str) -> String {
    let mut variable = format!("?{}", name.replace(|letter| !Dialect::is_name_letter(letter), "_"));
    while columns.contains(&variable) || ["?node", "?item", "?place"].contains(&variable.as_str()) {
        variable.push('_');
    }
    columns.push(variable.clone());
    variable
}
