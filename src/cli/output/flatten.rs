use bdpl::{Event, Query, Term, vocab};
use bdpl_compiler::Form;
use bdpl_sparql::algebra::{constant_in, positions};
use oxrdf::Variable;

use crate::cli::failure;

/// Makes a row of a derived event: its id, and a column for each property of its node, under the local name.
pub(super) struct Flattener {
    properties: Vec<Term>,
}

impl Flattener {
    /// The columns must be known before the first event, so they are taken from the templates.
    pub fn new(queries: &[Query]) -> Self {
        let mut properties = Vec::from(
            [&vocab::STREAM, &vocab::START_TIME, &vocab::END_TIME].map(|property| Term::clone(property)),
        );
        for query in queries {
            let template = query.output.form.cases().iter().flat_map(|case| &case.template);
            let mut fits = true;
            for [subject, property, _] in
                template.map(|triple| positions(triple).map(|position| constant_in(&position)))
            {
                match property
                    .filter(|_| subject.as_ref().is_some_and(|subject| subject.text() == Form::EVENT_NODE))
                {
                    Some(property) if !properties.contains(&property) => properties.push(property),
                    Some(_) => {}
                    None => fits = false,
                }
            }
            if !fits {
                let id = bdpl_event::printable(&query.id);
                failure::warn(format_args!(
                    "a row shows only the named properties of :e, and the query {id} derives more: --format trig shows all"
                ));
            }
        }
        let added =
            [&vocab::MEMBERS, &vocab::EVENT_PATTERN, &vocab::SOURCE].map(|property| Term::clone(property));
        let added: Vec<Term> = added.into_iter().filter(|property| !properties.contains(property)).collect();
        properties.extend(added);
        Self { properties }
    }

    pub fn columns(&self) -> Vec<Variable> {
        let mut names = vec!["id".to_owned()];
        for property in &self.properties {
            let local =
                property.text().rsplit(['/', '#', ':']).find(|part| !part.is_empty()).unwrap_or_default();
            let local = local.replace(|letter: char| !letter.is_alphanumeric(), "_");
            let mut numbered =
                std::iter::once(local.clone()).chain((2..).map(|number| format!("{local}_{number}")));
            names.extend(numbered.find(|name| !names.contains(name)));
        }
        names.into_iter().map(Variable::new_unchecked).collect()
    }

    /// Several values of one property are one text, with spaces between them.
    pub fn row(&self, event: &Event) -> Vec<Option<Term>> {
        let cell = |property: &Term| {
            let triples = event
                .triples()
                .iter()
                .filter(|triple| triple.predicate == *property && triple.subject == *event.node());
            match triples.map(|triple| &triple.object).collect::<Vec<_>>()[..] {
                [] => None,
                [only] => Some(only.clone()),
                ref several => Some(Term::string(
                    &several.iter().map(|value| value.text()).collect::<Vec<_>>().join(" "),
                )),
            }
        };
        std::iter::once(Some(event.id().clone())).chain(self.properties.iter().map(cell)).collect()
    }
}
