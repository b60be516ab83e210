//! The JSON in which queries are told of.

use bdpl_compiler::{Diagnostic, NodeId, Plan, Streams};
use bdpl_engine::QueryStats;
use bdpl_event::{Time, vocab};
use bdpl_governance::ADMIN;
use bdpl_runtime::{Report, StoredQuery};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum QueryState {
    Running,
    /// It goes over stored events.
    CatchingUp,
    /// The queries are too busy to tell.
    Behind,
    /// Another store fails.
    Stalled,
    /// Its state may not grow. It keeps that, and goes on where it stands once there is room.
    Paused,
    /// It has lost a permission, or its state.
    Suspended,
}

pub(super) fn cpu_seconds(report: &Report) -> f64 {
    report.cpu.as_millis() as f64 / 1000.0
}

impl QueryState {
    pub fn of(report: &Report) -> Self {
        if report.is_suspended() {
            Self::Suspended
        } else if report.pause.is_some() {
            Self::Paused
        } else if report.stall.is_some() {
            Self::Stalled
        } else if report.is_backfilling {
            Self::CatchingUp
        } else if report.stats.is_some() {
            Self::Running
        } else {
            Self::Behind
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct QuerySummary {
    pub id: String,
    pub(super) owner: String,
    pub(super) state: QueryState,
    pub(super) results: Option<u64>,
    pub(super) state_bytes: Option<usize>,
    pub(super) disk_bytes: Option<u64>,
    pub(super) cpu_seconds: f64,
    pub(super) last_error: Option<String>,
    /// Only if it is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) streams: Option<Flow>,
}

/// The streams that a query has to do with.
#[derive(Serialize, JsonSchema)]
pub struct Flow {
    /// Those whose live events it sees.
    reads: StreamNames,
    /// Those whose past events its historic part asks for.
    history: StreamNames,
    writes: StreamNames,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum StreamNames {
    /// Any stream.
    #[schemars(extend("const" = "*"))]
    All(&'static str),
    Only(Vec<String>),
}

#[derive(Serialize, JsonSchema)]
pub struct RegisteredQuery {
    pub id: String,
    owner: String,
    state: QueryState,
    /// From here on it is in force.
    position: u64,
    #[serde(flatten)]
    flow: Flow,
    warnings: Vec<Remark>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Query")]
pub struct ShownQuery {
    #[serde(flatten)]
    head: RegisteredQuery,
    since: Option<String>,
    /// Positions that it has not come to.
    lag: u64,
    /// It has worked up to this time.
    clock: Option<String>,
    /// The stream that holds its clock back, if one does.
    held_by: Option<String>,
    /// Whether its clock goes on if no event comes.
    live: Option<bool>,
    /// The time of a deadline, or of a window's end, that its clock has not passed.
    next_deadline: Option<String>,
    /// Events that wait for their turn.
    buffered: Option<usize>,
    results: Option<u64>,
    /// Events that came behind its clock.
    late: Option<u64>,
    /// Results that repairs have withdrawn.
    retracted: Option<u64>,
    /// Late events for which its results could not be corrected.
    unrepaired: Option<u64>,
    /// Events and results that went past a limit, and results that were not valid or not allowed.
    left_out: u64,
    /// Its state in memory.
    state_bytes: Option<usize>,
    /// The rest of its state.
    disk_bytes: Option<u64>,
    /// The processor time that it has taken since it was registered, moved or restarted.
    cpu_seconds: f64,
    last_error: Option<String>,
    rules: Vec<PatternRule>,
    text: String,
    /// Whether it was registered with `time=arrival`.
    arrival_time: bool,
    /// Whether its partitions are divided among a cluster's nodes.
    pub(super) spread: bool,
    /// As `bdpl explain` gives it.
    plan: String,
    /// For an administrator: the other stores that it may have to wait for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) waits_for: Option<Vec<String>>,
}

/// An error or a warning. Lines and columns count from 1, in characters.
#[derive(Serialize, JsonSchema)]
pub struct Remark {
    line: u64,
    column: u64,
    message: String,
}

/// A block or an operator. It comes after all that it takes matches from.
#[derive(Serialize, JsonSchema)]
pub struct PatternRule {
    /// Its name: `r1`, `r2` and so on.
    rule: String,
    operator: &'static str,
    /// How many it has made, if it has run.
    matches: Option<u64>,
    waiting: Option<usize>,
    text: String,
    notes: Vec<String>,
    /// The rules whose matches become part of its own.
    operands: Vec<String>,
    /// Those whose matches cancel its own.
    forbidden: Vec<String>,
    switches: Vec<String>,
}

/// What would come of registering a text.
#[derive(Default, Serialize, JsonSchema)]
pub struct Check {
    /// With one, the rest is empty.
    pub(super) errors: Vec<Remark>,
    pub(super) warnings: Vec<Remark>,
    /// Why the caller could not register it, although it has no error.
    pub(super) refusal: Option<String>,
    pub(super) streams: Option<Flow>,
    pub(super) rules: Vec<PatternRule>,
    pub(super) stages: Vec<Stage>,
    /// For a SELECT.
    pub(super) columns: Option<Vec<String>>,
}

/// What the pattern's matches go through on their way to being results.
#[derive(Serialize, JsonSchema)]
pub struct Stage {
    name: &'static str,
    text: String,
}

impl Stage {
    pub(super) fn all_of(plan: &Plan) -> Vec<Self> {
        let plan = plan.written();
        let historic =
            plan.historic.iter().map(|historic| Self { name: "HISTORIC PART", text: historic.text.clone() });
        let aggregates = plan.output.stages.iter().filter_map(|stage| {
            let over =
                stage.grouping.as_ref()?.frame.map(|frame| format!(" over {frame}")).unwrap_or_default();
            Some(Self { name: "AGGREGATE", text: format!("{}{over}", stage.text).trim().to_owned() })
        });
        historic.chain(aggregates).collect()
    }
}

/// What a trial did.
#[derive(Serialize, JsonSchema)]
pub struct Trace {
    /// What became of the event, and with no result, what stopped everything.
    pub(super) lines: Vec<String>,
    pub(super) results: u64,
    /// What went past a limit, and was left out.
    pub(super) warning: Option<String>,
    pub(super) rules: Vec<PatternRule>,
}

/// As PLAY's clients expect it, with streams as IRIs.
#[derive(Serialize, JsonSchema)]
pub struct Analysis {
    pub(super) input_streams: Vec<String>,
    pub(super) historic_streams: Vec<String>,
    pub(super) output_streams: Vec<String>,
    /// Whether the caller could register it.
    pub(super) allowed: bool,
    /// Why not.
    pub(super) message: Option<String>,
    pub(super) warnings: Vec<String>,
}

impl Flow {
    fn none() -> Self {
        let none = || StreamNames::Only(Vec::new());
        Self { reads: none(), history: none(), writes: none() }
    }

    pub(super) fn of(plan: &Plan) -> Self {
        let names = |streams: &Streams| match streams {
            Streams::All => StreamNames::All("*"),
            Streams::Only(streams) => StreamNames::Only(streams.iter().map(vocab::name_of_stream).collect()),
        };
        let history = plan.historic.as_ref().map_or(Streams::NONE, |historic| historic.streams.clone());
        Self { reads: names(&plan.reads), history: names(&history), writes: names(&plan.writes()) }
    }
}

impl From<&Diagnostic> for Remark {
    fn from(Diagnostic { place, message }: &Diagnostic) -> Self {
        Self { line: place.line, column: place.column, message: message.clone() }
    }
}

impl PatternRule {
    pub(super) fn all_of(plan: &Plan, stats: Option<&QueryStats>) -> Vec<Self> {
        let name = |id: NodeId| format!("r{}", id + 1);
        let describe = |id: NodeId| {
            let (operator, counts) = (&plan.nodes[id].operator, stats.and_then(|stats| stats.rules.get(id)));
            let (text, notes) = plan.rule_in_words(id);
            let switches = operator.children().into_iter().filter(|child| operator.is_switched_by(*child));
            Self {
                rule: name(id),
                operator: operator.name(),
                matches: counts.map(|counts| counts.matches),
                waiting: counts.map(|counts| counts.waiting),
                text,
                notes,
                operands: operator.operands().into_iter().map(name).collect(),
                forbidden: operator.forbidden().iter().map(|not| name(not.node)).collect(),
                switches: switches.map(name).collect(),
            }
        };
        (0..plan.nodes.len()).map(describe).collect()
    }
}

impl RegisteredQuery {
    pub(super) fn new(
        registered: &StoredQuery,
        plan: Option<&Plan>,
        warnings: &[Diagnostic],
        report: &Report,
    ) -> Self {
        Self {
            id: registered.id.clone(),
            owner: registered.definition.owner.as_deref().unwrap_or(ADMIN).to_owned(),
            state: QueryState::of(report),
            position: registered.position,
            flow: plan.map_or_else(Flow::none, Flow::of),
            warnings: warnings.iter().map(Remark::from).collect(),
        }
    }

    pub(super) fn in_full(
        self,
        registered: StoredQuery,
        plan: Option<&Plan>,
        report: &Report,
        explained: String,
    ) -> ShownQuery {
        let (stats, definition) = (report.stats.as_ref(), registered.definition);
        ShownQuery {
            head: self,
            since: definition.since.map(|time| Time(time).to_string()),
            lag: report.lag,
            clock: stats.and_then(|stats| Some(stats.clock?.to_string())),
            results: stats.map(|stats| stats.results),
            late: stats.map(|stats| stats.late),
            held_by: stats.and_then(|stats| stats.held_by.as_ref()).map(vocab::name_of_stream),
            live: stats.map(|stats| stats.is_live),
            next_deadline: stats.and_then(|stats| Some(stats.next_deadline?.to_string())),
            buffered: stats.map(|stats| stats.buffered),
            retracted: stats.map(|stats| stats.retracted),
            unrepaired: stats.map(|stats| stats.unrepaired),
            left_out: report.left_out.count,
            state_bytes: stats.map(|stats| stats.state_bytes),
            disk_bytes: stats.map(|stats| stats.disk_bytes),
            cpu_seconds: cpu_seconds(report),
            last_error: report.last_error(),
            rules: plan.map(|plan| PatternRule::all_of(plan, stats)).unwrap_or_default(),
            text: definition.text,
            arrival_time: definition.uses_arrival_time,
            spread: false,
            plan: explained,
            waits_for: None,
        }
    }
}
