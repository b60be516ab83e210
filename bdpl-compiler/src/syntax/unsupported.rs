//! Keywords that BDPL reserves but this version cannot run. None of them is a keyword of anything that it can.

use super::{Kind, Source};
use crate::Diagnostic;

const KEYWORDS: [(&str, &str); 28] = [
    ("LATEST", "LATEST"),
    ("ANY", "ANY n OF"),
    ("CONSECUTIVE", "CONSECUTIVE"),
    ("EVERY", "EVERY"),
    ("STATIC", "STATIC"),
    ("DISABLED", "DISABLED BY"),
    ("ENABLED", "ENABLED BY"),
    ("TOGGLED", "TOGGLED BY"),
    ("STEP", "a window with STEP"),
    ("SESSION", "a session window"),
    ("PARTITION", "PARTITION BY"),
    ("AFTER", "AFTER MATCH RESET"),
    ("LATENESS", "LATENESS"),
    ("THROTTLE", "THROTTLE"),
    ("REASONING", "REASONING"),
    ("ISTREAM", "ISTREAM"),
    ("DSTREAM", "DSTREAM"),
    ("WHEN", "CONSTRUCT with WHEN"),
    ("MATCHED", "MATCHED"),
    ("PREV", "PREV"),
    ("FIRST", "FIRST"),
    ("LAST", "LAST"),
    ("EACH", "an aggregate with EACH"),
    ("WINDOW_START", "WINDOW_START"),
    ("WINDOW_END", "WINDOW_END"),
    ("STDDEV", "STDDEV"),
    ("MEDIAN", "MEDIAN"),
    ("PERCENTILE", "PERCENTILE"),
];

/// Likewise, the namespaces of functions.
pub(super) const NAMESPACES: [(&str, &str); 2] = [
    ("http://www.w3.org/2005/xpath-functions/math#", "a math: function"),
    ("http://www.opengis.net/def/function/geosparql/", "a GeoSPARQL function"),
];

pub(super) fn check(source: &Source<'_>) -> Result<(), Diagnostic> {
    for at in (0..source.tokens.len()).filter(|at| source.kind(*at) == Some(Kind::Word)) {
        if source.is_any(at, &["OPTIONALSEQ", "EQUALSOPTIONAL"]) {
            let message = format!(
                "{} is no part of BDPL: an optional step is written with the `?` quantifier, as in `A SEQ B? SEQ C`, \
                 which is not supported yet",
                source.text(at)
            );
            return Err(source.error(at, message));
        }
        if let Some((_, what)) = KEYWORDS.iter().find(|(keyword, _)| source.is(at, keyword)) {
            return Err(source.not_supported(at, what));
        }
    }
    Ok(())
}
