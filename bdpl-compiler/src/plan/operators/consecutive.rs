use super::definition::{Definition, FilterPlacement, Members, Properties, Retention, Surroundings};
use crate::plan::parts::{Forbidden, NodeId, Piece, Quantifier, list, rule};

/// `CONSECUTIVE { regex }`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Consecutive {
    pub regex: Regex,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Regex {
    /// An index into the operator's pieces.
    Piece(usize),
    Sequence(Vec<Regex>),
    Choice(Vec<Regex>),
    Repeated {
        inner: Box<Regex>,
        quantifier: Quantifier,
        is_greedy: bool,
    },
}

impl Regex {
    /// Estimates how many states the expression's automaton has.
    pub fn size(&self) -> usize {
        match self {
            Self::Piece(_) => 1,
            Self::Sequence(parts) | Self::Choice(parts) => {
                parts.iter().map(Self::size).fold(parts.len(), usize::saturating_add)
            }
            Self::Repeated { inner, quantifier, .. } => {
                let copies = quantifier.most.unwrap_or(quantifier.least).max(1);
                inner.size().saturating_add(1).saturating_mul(copies as usize)
            }
        }
    }

    fn spell(&self, pieces: &[Piece]) -> String {
        let enclosed = |part: &Self| {
            let text = part.spell(pieces);
            if matches!(part, Self::Choice(_)) { format!("{{ {text} }}") } else { text }
        };
        match self {
            Self::Piece(number) => rule(pieces[*number].node),
            Self::Sequence(parts) => list(parts.iter().map(enclosed), " "),
            Self::Choice(parts) => list(parts.iter().map(enclosed), " OR "),
            Self::Repeated { inner, quantifier, is_greedy } => {
                format!("{}{quantifier}{}", enclosed(inner), if *is_greedy { "" } else { "?" })
            }
        }
    }
}

impl Definition for Consecutive {
    fn operands(&self) -> Vec<NodeId> {
        self.pieces.iter().map(|piece| piece.node).collect()
    }

    fn properties(&self) -> Properties {
        Properties {
            name: "CONSECUTIVE",
            members: Members::All,
            filters: FilterPlacement::Here,
            latest_operands: Vec::new(),
            waiting_operands: Vec::new(),
            retention: Retention::Window,
            delay: None,
            keeps_single_events: false,
            looks_back: false,
            is_keyed: false,
            has_parameters: false,
        }
    }

    fn explain(&self, _: &Surroundings<'_>, notes: &mut Vec<String>) -> String {
        notes.push("an automaton over the rows of each partition".to_owned());
        format!("CONSECUTIVE {{ {} }}", self.regex.spell(&self.pieces))
    }

    fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    fn parts_mut(&mut self) -> (&mut [Forbidden], &mut [Piece]) {
        (&mut [], &mut self.pieces)
    }
}
