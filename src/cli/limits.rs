//! `--limit NAME=VALUE`.

use bdpl::{Limits, Notice, QueryLimits, Suspension};
use bdpl_sparql::Fault;
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Limit {
    QuerySize,
    QueryDepth,
    QueryOperators,
    EventSize,
    State,
    Steps,
    Solutions,
    DerivedEvents,
    Chain,
}

#[derive(Debug, Default)]
pub struct Settings {
    pub query: QueryLimits,
    pub engine: Limits,
}

impl Settings {
    pub fn new(changes: &[(Limit, usize)]) -> Self {
        let Self { mut query, mut engine } = Self::default();
        for &(limit, value) in changes {
            match limit {
                Limit::QuerySize => query.bytes = value,
                Limit::QueryDepth => query.depth = value,
                Limit::QueryOperators => query.operators = value,
                Limit::EventSize => engine.event_bytes = value,
                Limit::State => engine.state_bytes = value,
                Limit::Steps => engine.steps = value as u64,
                Limit::Solutions => engine.solutions = value,
                Limit::DerivedEvents => engine.derived_events = value,
                Limit::Chain => engine.chain = value.try_into().unwrap_or(u32::MAX),
            }
        }
        Self { query, engine }
    }
}

pub fn parse(text: &str) -> Result<(Limit, usize), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE, as in state=1GB")?;
    let limit = Limit::from_str(name, true).map_err(|_| {
        let names: Vec<String> = Limit::value_variants().iter().map(|limit| limit.name()).collect();
        format!("expected one of these names: {}", names.join(", "))
    })?;
    let digits = value.trim_end_matches(char::is_alphabetic);
    let unit =
        ["", "KB", "MB", "GB"].iter().position(|unit| unit.eq_ignore_ascii_case(&value[digits.len()..]));
    let value = unit.and_then(|unit| digits.parse::<usize>().ok()?.checked_mul(1 << (10 * unit)));
    Ok((limit, value.ok_or("expected a whole number, which may end in KB, MB or GB")?))
}

impl Limit {
    /// The limit that led to a notice, if one did and it can be changed.
    pub fn behind(notice: &Notice) -> Option<Self> {
        Some(match notice {
            Notice::ChainCut(_) => Self::Chain,
            Notice::EventTooLarge(_) => Self::EventSize,
            Notice::Suspended(Suspension::State(_)) => Self::State,
            Notice::Suspended(Suspension::Solutions(_)) => Self::Solutions,
            Notice::Suspended(Suspension::DerivedEvents(_)) => Self::DerivedEvents,
            Notice::Suspended(Suspension::Evaluation(Fault::TooManySteps(_))) => Self::Steps,
            _ => return None,
        })
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}
