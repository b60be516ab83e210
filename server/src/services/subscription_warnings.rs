//! What is likely to be a slip in a subscription: a stream that has had no event, or a name that its events have never had.

use bdpl_bus::Settings;
use bdpl_compiler::QueryLimits;
use bdpl_connectors::names_in_templates;
use bdpl_event::{Term, nearest, vocab};
use bdpl_governance::Mode;
use bdpl_tables::column_name;

use super::caller::Caller;
use super::queries::name_warnings;
use crate::error::ServiceError;

/// It goes only by the streams that the caller may subscribe to.
pub(super) fn warnings_for(caller: &Caller, settings: &Settings) -> Result<Vec<String>, ServiceError> {
    let policy = caller.policy()?;
    let store = &caller.context.store;
    let may_know = |stream: &Term| policy.allows(caller.name(), Mode::Subscribe, stream.text());
    let stream = vocab::stream(&settings.stream);
    let mut warnings = Vec::new();
    if settings.wsn.is_some() || !may_know(&stream) {
        return Ok(warnings);
    }
    if store.stream(&stream).last == 0 {
        // Names are compared by their last parts, which for streams are all `stream`.
        let as_name =
            |stream: &Term| Term::iri(&format!("urn:{}", vocab::escape(&vocab::name_of_stream(stream))));
        let others = Vec::from_iter(store.streams().into_iter().map(|(other, _)| other).filter(may_know));
        let names = Vec::from_iter(others.iter().map(as_name));
        let meant = nearest(&as_name(&stream), names.iter())
            .and_then(|meant| names.iter().position(|name| name == meant));
        let advice = meant.map(|at| format!(": did you mean {}?", vocab::name_of_stream(&others[at])));
        warnings.push(format!(
            "the stream {} has had no event yet{}",
            settings.stream,
            advice.unwrap_or_default()
        ));
    }
    if let Some(filter) = &settings.filter
        && let Ok(text) = bdpl_compiler::filter_as_query(filter, &stream)
        && let Ok(plan) = bdpl_compiler::compile("filter", "filter", &text, QueryLimits::default())
    {
        let of_filter = name_warnings(caller, &plan, &text)?.into_iter().chain(plan.warnings.iter().cloned());
        warnings.extend(of_filter.map(|warning| format!("in the filter, {}", warning.message)));
    }
    let carried = store.vocabulary(&stream);
    for name in names_in_templates(settings).into_iter().filter(|_| !carried.properties.is_empty()) {
        let is_known = ["id", "eventId", "type", "endTime", "stream", "late"].contains(&name.as_str())
            || carried.properties.iter().any(|property| column_name(property) == name);
        if !is_known {
            let meant = nearest(&Term::iri(&format!("http://example.org/{name}")), carried.properties.iter());
            let advice =
                meant.map(|meant| format!(": did you mean `{}`?", column_name(meant))).unwrap_or_default();
            warnings.push(format!("a template uses `{name}`, which no event of the stream has had{advice}"));
        }
    }
    Ok(warnings)
}
