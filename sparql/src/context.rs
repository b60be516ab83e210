use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bdpl_event::{Term, Time};

use crate::StaticData;
use crate::algebra::Variables;

/// How literals are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Typing {
    /// Types are as SPARQL specifies them.
    #[default]
    Strict,
    /// Numeric constants match by value, integers join by value, and a string that spells a number counts as one.
    Loose,
}

/// What compiling an expression needs to know of the query around it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dialect {
    pub typing: Typing,
    pub base: Option<String>,
    /// The prefixes by name. They are also XPath's namespaces.
    pub prefixes: Arc<BTreeMap<String, String>>,
    /// What [`TextVariables`](crate::TextVariables) has found in the query.
    pub text_variables: Arc<Variables>,
}

impl Dialect {
    pub fn with_typing(&self, typing: Typing) -> Self {
        Self { typing, ..self.clone() }
    }

    /// Writes an IRI with one of the prefixes, if one fits.
    pub fn shortest(&self, iri: &str) -> String {
        let is_plain = |local: &&str| {
            let name = local.strip_suffix("#stream").unwrap_or(local);
            name.starts_with(|letter: char| Self::is_name_letter(letter) || letter == '%')
                && name.chars().all(|letter| Self::is_name_letter(letter) || "-%".contains(letter))
        };
        let short = self.prefixes.iter().filter_map(|(prefix, start)| {
            Some(format!("{prefix}:{}", iri.strip_prefix(start).filter(is_plain)?.replace('#', "\\#")))
        });
        short.min_by_key(String::len).unwrap_or_else(|| format!("<{iri}>"))
    }

    /// Whether SPARQL allows this anywhere in a variable or a local name. It leaves out some letters and digits, such as `µ` and `²`.
    pub fn is_name_letter(letter: char) -> bool {
        let is_left_out =
            matches!(letter, '\u{80}'..='\u{BF}' | '\u{300}'..='\u{36F}' | '\u{2190}'..='\u{2BFF}');
        letter == '_' || (letter.is_alphanumeric() && !is_left_out && letter <= '\u{FFFD}')
    }
}

/// Why an evaluation was given up. A SPARQL type error is none of these: it only leaves a value unbound.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("it took more than the limit of {0} steps for one event")]
    TooManySteps(u64),
    #[error("it computed a text longer than the limit of {0} bytes")]
    TextTooLong(usize),
    #[error("it held more than the limit of {0} bytes to sort, group or join")]
    TooMuchMemory(usize),
    #[error("it needed more than the limit of {0} bytes from other stores")]
    TooMuchFetched(usize),
    #[error("it had to ask other stores more than {0} times, each after the answer before")]
    TooManyRounds(usize),
    #[error("it was cancelled")]
    Cancelled,
    #[error("the store failed: {0}")]
    Store(String),
    /// Another store has failed, and is named.
    #[error("{0}")]
    Remote(String),
    /// A SERVICE that works would refuse the same values again.
    #[error("{0}")]
    Unanswerable(String),
    #[error("a SERVICE cannot be used: {0}")]
    Refused(String),
    #[error("the SPARQL evaluator failed: {0}")]
    Evaluator(String),
}

/// Lets another thread end an evaluation.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn check(&self) -> Result<(), Fault> {
        if self.0.load(Ordering::Relaxed) { Err(Fault::Cancelled) } else { Ok(()) }
    }
}

/// What tells a query from the others of its shape.
#[derive(Clone, Debug, Default)]
pub struct Constants(Option<Arc<[Term]>>);

impl FromIterator<Term> for Constants {
    fn from_iter<T: IntoIterator<Item = Term>>(terms: T) -> Self {
        let terms: Arc<[Term]> = terms.into_iter().collect();
        Self(if terms.is_empty() { None } else { Some(terms) })
    }
}

impl std::ops::Deref for Constants {
    type Target = [Term];

    #[inline]
    fn deref(&self) -> &[Term] {
        self.0.as_deref().unwrap_or_default()
    }
}

/// The context is all that an evaluation knows besides its data, so the same context gives the same results.
#[derive(Clone, Debug)]
pub struct Context {
    /// The value of `NOW()`.
    pub now: Time,
    /// The state behind `RAND()`, `UUID()` and `BNODE()`.
    pub entropy: u64,
    /// A step is about the work of looking at one triple.
    pub steps: u64,
    /// What an evaluation on a store may keep in memory.
    pub max_bytes: usize,
    pub cancellation: Option<Cancellation>,
    /// What STATIC reads.
    pub statics: Option<Arc<dyn StaticData>>,
    /// What the [parameters](crate::algebra::parameter) stand for.
    pub constants: Constants,
    max_steps: u64,
    fault: Option<Fault>,
}

impl Context {
    pub fn new(now: Time, entropy: u64, max_steps: u64) -> Self {
        Self {
            now,
            entropy,
            steps: 0,
            max_bytes: 256 << 20,
            cancellation: None,
            statics: None,
            constants: Constants::default(),
            max_steps,
            fault: None,
        }
    }

    /// Counts work, and fails once there has been too much of it, or any other fault.
    #[inline]
    pub fn spend(&mut self, steps: u64) -> Result<(), Fault> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps <= self.max_steps { Ok(()) } else { Err(self.fault()) }
    }

    /// Begins the budget anew, for the next of many pieces of work.
    pub fn renew(&mut self) -> Result<(), Fault> {
        self.spend(0).map(|()| self.steps = 0)
    }

    /// Forgets the fault and begins the budget anew, once the work that failed has been given up.
    pub fn reset(&mut self) {
        self.steps = 0;
        self.fault = None;
    }

    pub(crate) fn steps_left(&self) -> u64 {
        self.max_steps.saturating_sub(self.steps)
    }

    /// Notes a cancellation, or that too much is [`crate::Held`].
    #[inline]
    pub(crate) fn check_surroundings(&mut self) {
        if crate::Held::on_this_thread() > self.max_bytes {
            self.fail(Fault::TooMuchMemory(self.max_bytes));
        } else if let Some(Err(fault)) = self.cancellation.as_ref().map(Cancellation::check) {
            self.fail(fault);
        }
    }

    #[cold]
    fn fault(&self) -> Fault {
        self.fault.clone().unwrap_or(Fault::TooManySteps(self.max_steps))
    }

    /// Makes every later [`Context::spend`] fail, for code that can only answer "no value".
    pub(crate) fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
        self.max_steps = self.max_steps.min(u64::MAX - 1);
        self.steps = u64::MAX;
    }

    /// SplitMix64, stirred with the clock so that other events give other numbers.
    pub fn random(&mut self) -> u64 {
        self.entropy = self.entropy.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mix = |bits: u64| {
            let bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
            let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
            bits ^ (bits >> 31)
        };
        mix(mix(self.entropy) ^ self.now.0 as u64)
    }
}

impl Typing {
    /// Whether one variable can stand for both terms.
    #[inline]
    pub(crate) fn joins(self, a: &Term, b: &Term) -> bool {
        match self {
            Self::Strict => a == b,
            Self::Loose => a.joins(b),
        }
    }
}
