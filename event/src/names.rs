//! Which name was meant.

use crate::Term;

/// What follows the namespace of an IRI.
pub fn local_name(term: &Term) -> &str {
    term.text().rsplit(['/', '#', ':']).next().unwrap_or_default()
}

/// The IRI that was most likely meant: one in another namespace or letter case, or with a slip of the hand.
pub fn nearest<'a>(wanted: &Term, known: impl IntoIterator<Item = &'a Term>) -> Option<&'a Term> {
    const LONGEST_COMPARED: usize = 64;
    let comparable =
        |term: &Term| local_name(term).chars().take(LONGEST_COMPARED).collect::<String>().to_lowercase();
    let namespace = |term: &Term| term.text()[..term.text().len() - local_name(term).len()].to_owned();
    let name = comparable(wanted);
    let near = known.into_iter().filter_map(|term| {
        let other = comparable(term);
        let distance = strsim::osa_distance(&name, &other);
        let is_part = name.len().min(other.len()) > 3 && (name.contains(&other) || other.contains(&name));
        (distance <= name.len().max(other.len()).div_ceil(3) && distance < name.len() || is_part)
            .then_some((distance, term))
    });
    near.min_by_key(|(distance, term)| (*distance, namespace(term) != namespace(wanted), term.text()))
        .map(|(_, term)| term)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_name_is_one_that_could_have_been_meant() {
        let known = ["x:a/avgSpeed", "x:a/amount", "x:b#amount", "x:a/count", "x:a/n"].map(Term::iri);
        let near = |wanted| nearest(&Term::iri(wanted), &known).map(Term::text);
        assert_eq!(near("x:a/avgspeed"), Some("x:a/avgSpeed"));
        assert_eq!(near("x:other/avgSpeed"), Some("x:a/avgSpeed"));
        assert_eq!(near("x:a/speed"), Some("x:a/avgSpeed"));
        assert_eq!(near("x:b#amuont"), Some("x:b#amount"));
        assert_eq!([near("x:a/weather"), near("x:a/k"), near("x:a/")], [None; 3]);
    }
}
