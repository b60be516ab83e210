use std::sync::OnceLock;

use crate::{Plan, QueryLimits, compile_and};

/// A query's text, kept as the words in which it differs from a sample.
#[derive(Clone, Debug)]
pub(crate) struct Wording {
    words: Box<str>,
    /// Which of the sample's words each replaces. `None` if `words` is the whole text.
    places: Option<Box<[u32]>>,
    plan: OnceLock<Box<Plan>>,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive([' ', '\n', '\t'])
}

impl Wording {
    pub fn new(text: &str, sample: &str) -> Self {
        if words(text).count() != words(sample).count() {
            return Self { words: text.into(), places: None, plan: OnceLock::new() };
        }
        let other = (0..).zip(words(text).zip(words(sample))).filter(|(_, (own, sample))| own != sample);
        let (places, own): (Vec<u32>, String) = other.map(|(place, (own, _))| (place, own)).unzip();
        Self { words: own.as_str().into(), places: Some(places[..].into()), plan: OnceLock::new() }
    }

    fn text(&self, sample: &str) -> String {
        let Some(places) = &self.places else { return self.words.to_string() };
        let mut all = Vec::from_iter(words(sample));
        places.iter().zip(words(&self.words)).for_each(|(place, own)| all[*place as usize] = own);
        all.concat()
    }

    /// That of the text, with what has been set in `shared` since it was compiled.
    pub fn plan(&self, shared: &Plan, sample: &str) -> &Plan {
        self.plan.get_or_init(|| {
            let (id, time, owner) = (&shared.id, shared.time, shared.owner.clone());
            let plan = compile_and(id, id, &self.text(sample), QueryLimits::NONE, |plan| plan);
            Box::new(Plan { time, owner, ..plan.expect("the same text has compiled before") })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back() {
        let texts = ["", " ", "a b", "a  b", "a b ", "c b\n", "ø\td", "a b c"];
        for text in texts {
            texts.iter().for_each(|sample| assert_eq!(Wording::new(text, sample).text(sample), text));
        }
    }
}
