use bdpl_event::{Kind, Span, Term, Time};

use crate::value::Value;
use crate::{Number, Typing};

/// A text that sorts as the term does in ORDER BY, MIN and MAX.
///
/// The order is total, which the library's is not: its sort may panic on mixed literals.
pub fn order_key(term: Option<&Term>, typing: Typing) -> String {
    let Some(term) = term else { return "0".to_owned() };
    let signed = |value: i128| value.cast_unsigned() ^ (1 << 127);
    let text = term.text();
    let is_duration = || term.datatype().is_some_and(|datatype| datatype.text().ends_with("uration"));
    if let Some(number) = Value::from(term).number(typing) {
        // Exact values break the ties among those that round to one double.
        let ordered = ordered_bits(number);
        let exact = number.units().or(term.integer()).unwrap_or_default();
        return format!("3{ordered:016x}{:032x}", signed(exact));
    }
    match term.kind() {
        Kind::Blank => format!("1{text}"),
        Kind::Iri => format!("2{text}"),
        Kind::Boolean => format!("4{}", u8::from(text == "true" || text == "1")),
        Kind::DateTime if let Ok(time) = text.parse::<Time>() => format!("5{:032x}", signed(time.0)),
        Kind::OtherLiteral
            if is_duration()
                && let Ok(span) = text.parse::<Span>() =>
        {
            format!("6{:032x}", signed(span.0))
        }
        _ => format!("7{text}\0{}", term.language().or(term.datatype().map(Term::text)).unwrap_or_default()),
    }
}

/// They sort as the nearest doubles do.
pub(crate) fn ordered_bits(number: Number) -> u64 {
    // Adding zero makes -0 into 0.
    let bits = (number.to_f64() + 0.0).to_bits();
    if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_sort_by_sort_and_then_by_value() {
        let xsd = |text: &str, name: &str| {
            Term::typed(text, &Term::iri(&format!("{}{name}", bdpl_event::vocab::XSD)))
        };
        let sorted = [
            Term::blank("b"),
            Term::iri("a:a"),
            xsd("-INF", "double"),
            xsd("-2", "int"),
            xsd("-0.5", "decimal"),
            xsd("9", "float"),
            xsd("10", "integer"),
            xsd("9007199254740992", "long"),
            xsd("9007199254740993", "integer"),
            xsd("0", "boolean"),
            xsd("true", "boolean"),
            xsd("2024-01-01T12:00:00+05:00", "dateTime"),
            xsd("2024-01-01T08:00:00", "dateTime"),
            xsd("PT90S", "duration"),
            xsd("PT2M", "dayTimeDuration"),
            Term::string("10"),
            Term::string("9"),
        ];
        let keys: Vec<String> = [None]
            .into_iter()
            .chain(sorted.iter().map(Some))
            .map(|term| order_key(term, Typing::Strict))
            .collect();
        assert!(keys.is_sorted_by(|a, b| a < b), "{keys:#?}");
    }
}
