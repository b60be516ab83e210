//! What a server can warn of that the compiler cannot: a class or a property that a stream has never carried, and results
//! that go to another user.

use std::collections::HashMap;

use bdpl_compiler::{Diagnostic, Mention, Plan, QueryLimits, Streams};
use bdpl_event::{Place, Term, nearest, vocab};
use bdpl_governance::{Mode, Resource};
use bdpl_storage::Vocabulary;

use crate::error::ServiceError;
use crate::services::caller::Caller;

/// The classes and properties that the streams have never carried. It goes only by the streams that the caller may subscribe to.
pub(crate) fn name_warnings(
    caller: &Caller,
    plan: &Plan,
    text: &str,
) -> Result<Vec<Diagnostic>, ServiceError> {
    let (policy, store) = (caller.policy()?, &caller.context.store);
    let may_know = |stream: &Term| policy.allows(caller.name(), Mode::Subscribe, stream.text());
    // Nothing can be said of a stream that has had no event yet, or that has more of them elsewhere.
    let of_stream = |stream: &Term| {
        let is_known = may_know(stream)
            && !Resource::is_servers_iri(stream.text())
            && caller.context.federation.attached(stream).is_empty();
        Some(store.vocabulary(stream)).filter(|names| is_known && !names.properties.is_empty())
    };
    let mut known: HashMap<Streams, Vec<Vocabulary>> = HashMap::new();
    let mut doubt = |Mention { name, is_class, streams }: Mention<'_>| {
        let all = known.entry(streams.clone()).or_insert_with(|| match streams {
            Streams::Only(streams) => {
                streams.iter().map(of_stream).collect::<Option<_>>().unwrap_or_default()
            }
            Streams::All => store.streams().iter().filter_map(|(stream, _)| of_stream(stream)).collect(),
        });
        if all.is_empty()
            || all.iter().any(|names| names.names(is_class).contains(name) || !names.has_room_for(name))
        {
            return None;
        }
        let carrier = match streams.listed() {
            Some([stream]) => format!("the stream {} has never", vocab::name_of_stream(stream)),
            Some(_) => "none of its streams has ever".to_owned(),
            None => "no stream has ever".to_owned(),
        };
        let meant = nearest(name, all.iter().flat_map(|names| names.names(is_class)));
        let advice =
            meant.map(|meant| format!(": did you mean {}?", plan.shortest(meant.text()))).unwrap_or_default();
        Some(format!(
            "{carrier} carried the {} {}{advice}",
            if is_class { "class" } else { "property" },
            plan.shortest(name.text())
        ))
    };
    let limits = QueryLimits { bytes: usize::MAX, depth: usize::MAX, operators: usize::MAX };
    Ok(bdpl_compiler::check_names(&plan.id, text, limits, &mut doubt)?)
}

pub(super) fn warnings_for(
    caller: &Caller,
    plan: &Plan,
    text: &str,
) -> Result<Vec<Diagnostic>, ServiceError> {
    let policy = caller.policy()?;
    let mut warnings = name_warnings(caller, plan, text)?;
    for stream in plan.writes().listed().into_iter().flatten() {
        // Whoever has taken the name first may have opened it to everyone, to read what they send there.
        let owner = policy.owner(stream.text());
        if plan.owner.as_deref() != Some(owner) && !policy.is_administrator(owner) {
            let message = format!(
                "its results go to the stream {}, which belongs to `{owner}`",
                vocab::name_of_stream(stream)
            );
            warnings.push(Diagnostic {
                place: Box::new(Place::within(&plan.id, text.as_bytes(), 0..0)),
                message,
            });
        }
    }
    warnings.extend(plan.warnings.iter().cloned());
    warnings.sort_by_key(|warning| (warning.place.line, warning.place.column));
    Ok(warnings)
}
