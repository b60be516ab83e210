use std::fmt::Display;

use bdpl_compiler::operators::Members;
use bdpl_compiler::{NodeId, Operator, Plan};
use bdpl_event::{Event, Survey, Term, Time, printable, vocab};
use foldhash::HashMap;

use super::blocks::Examiner;
use super::notes::Notes;
use super::pairs::{Nearness, misfit};
use super::summary::{last_hurdles, summarise};
use crate::model::Match;
use crate::model::words::{Words, abridged, counted, list};
use crate::operators::{Listener, Miss, OperatorContext, OperatorTree, Placement};
use crate::results::probe::{Data, Failure};
use crate::results::{Products, Results};
use crate::state::{BufferId, Entry, Order, Role};

const MOST_LINES: usize = 200;
/// How often an operator with no match yet is looked at.
const MOST_LOOKS: u32 = 20_000;
/// How many of the first looks take in partners with other keys.
const MOST_WIDE_LOOKS: u32 = 200;
const MOST_EXPIRED: usize = 10_000;
/// How many partners are looked at, how many of a block's candidates are kept, and how many empty historic parts are explained.
const FEW: usize = 20;

/// Follows one event through an engine, or gathers what may explain a run with no result, or both.
#[derive(Debug, Default)]
pub struct Observer {
    target: Option<Term>,
    has_seen_target: bool,
    lines: Vec<String>,
    line_count: usize,
    /// The observer has a survey while it gathers.
    survey: Option<Survey>,
    /// The notes on each query, by its id.
    queries: HashMap<String, Notes>,
    /// The node whose match an operator is being given, and that match.
    arriving: Option<(NodeId, Box<Match>)>,
}

/// Gives the plan of the query at work, as it was written.
fn written<'a>(context: &OperatorContext<'a>) -> &'a Plan {
    context.activation().plan.written()
}

impl Observer {
    /// Makes an observer that follows the event with the id `target`.
    pub fn new(target: Option<Term>, gathers: bool) -> Self {
        Self { target, survey: gathers.then(Survey::default), ..Self::default() }
    }

    /// Says in words what has become of the target since the last call.
    pub fn take_lines(&mut self) -> Vec<String> {
        std::mem::take(&mut self.lines)
    }

    /// Stops gathering, and says whether the observer still has work.
    pub(crate) fn stop_gathering(&mut self) -> bool {
        self.survey = None;
        self.target.is_some()
    }

    pub(crate) fn say(&mut self, plan: &Plan, line: impl Display) {
        self.line_count += 1;
        match self.line_count {
            ..MOST_LINES => self.lines.push(format!("{}: {line}", printable(&plan.id))),
            MOST_LINES => self.lines.push(format!("the trace ends here, at {MOST_LINES} lines")),
            _ => {}
        }
    }

    fn notes(&mut self, plan: &Plan) -> &mut Notes {
        if !self.queries.contains_key(&plan.id) {
            self.queries.insert(plan.id.clone(), Notes::new(plan));
        }
        self.queries.get_mut(&plan.id).expect("the notes have just been made")
    }

    fn is_target(&self, event: &Event) -> bool {
        let Some(target) = &self.target else { return false };
        let [own, wanted] = [event.id(), target].map(|id| id.text().strip_prefix(vocab::IDS));
        target == event.id() || own.is_some_and(|own| Some(abridged(own)) == wanted)
    }

    fn follows(&self, found: &Match) -> bool {
        self.target.is_some() && found.members.iter().any(|member| self.is_target(&member.event))
    }

    fn gathers_at(&mut self, node: NodeId, context: &OperatorContext<'_>) -> bool {
        self.survey.is_some()
            && context.state().query.head.counters.matches[node] == 0
            && self.notes(written(context)).nodes[node].looks < MOST_LOOKS
    }

    /// Takes note of an event, and says whether it is the target.
    pub(crate) fn survey(&mut self, event: &Event) -> bool {
        if let Some(survey) = &mut self.survey {
            survey.add(event);
        }
        let is_target = self.is_target(event);
        self.has_seen_target |= is_target;
        is_target
    }

    /// The target is about to be offered to a query.
    pub(crate) fn examine(&mut self, event: &Event, context: &OperatorContext<'_>) {
        let plan = written(context);
        let words = Words(plan);
        self.say(plan, format_args!("{} comes", words.event(event)));
        for node in 0..plan.nodes.len() {
            if let Some(cause) = Examiner::new(plan, node).and_then(|block| block.refusal(event, context)) {
                self.say(plan, format_args!("{}: {cause}", words.rule(node)));
            }
        }
    }

    /// Tells what has become of an event on its way to a query, and says whether the event is the target.
    pub(crate) fn tell(&mut self, plan: &Plan, event: &Event, line: impl Display) -> bool {
        let is_target = self.is_target(event);
        if is_target {
            self.say(plan, line);
        }
        is_target
    }

    /// The index has offered an event to a block.
    pub(crate) fn offered(&mut self, node: NodeId, event: &Event, context: &OperatorContext<'_>) {
        if !self.gathers_at(node, context) {
            return;
        }
        let candidates = &mut self.notes(written(context)).nodes[node].candidates;
        if candidates.len() < FEW {
            candidates.push(event.clone());
        }
    }

    /// Looks for the waiting match that came nearest to fitting `found`, a match of `from`.
    fn find_misses(
        &mut self,
        node: NodeId,
        from: NodeId,
        found: &Match,
        placement: Placement,
        context: &OperatorContext<'_>,
    ) {
        let plan = written(context);
        let words = Words(plan);
        let is_followed = self.follows(found);
        let gathers = self.gathers_at(node, context);
        let own = &mut self.notes(plan).nodes[node];
        own.looks = own.looks.saturating_add(1);
        let is_wide = is_followed || (gathers && own.looks <= MOST_WIDE_LOOKS);
        let notes = &self.queries[&plan.id];
        let mut partners: Vec<&Match> = Vec::new();
        for (id, buffer) in context.state().buffers().enumerate() {
            if buffer.spec.node != node || buffer.spec.role != Role::Waiting {
                continue;
            }
            let hashes = buffer.hashes(found);
            buffer.visit(&hashes, Order::OldestFirst, |slot, _| {
                partners.push(&buffer.get(slot).found);
                partners.len() < FEW
            });
            partners.extend(
                hashes.in_memory.iter().filter_map(|hash| notes.expired.get(&(id, *hash))).map(Box::as_ref),
            );
            if is_wide {
                partners.extend(buffer.in_memory().take(FEW).map(|(_, entry)| &*entry.found));
            }
        }
        let own_side = &plan.nodes[from].subtree;
        partners.retain(|other| {
            other.members.first().is_none_or(|member| !own_side.contains(&(member.block as usize)))
        });
        // That an event does not come after itself is no news.
        partners.retain(|other| other.extent.first_position != found.extent.last_position);
        let has_target = partners.iter().any(|other| self.follows(other));
        partners.retain(|other| is_followed || self.follows(other) || (gathers && !has_target));
        let nearest = partners
            .into_iter()
            .map(|other| (other, misfit(node, [other, found], placement, &notes.variables, context)))
            .min_by_key(|(_, (nearness, _))| std::cmp::Reverse(*nearness));
        let (nearness, text) = match nearest {
            Some((other, (nearness, cause))) => (
                nearness,
                format!("{} and {} do not fit: {cause}", words.members(other), words.members(found)),
            ),
            None if is_followed || gathers => {
                (Nearness::NothingWaits, format!("when {} came, nothing waited for it", words.members(found)))
            }
            None => return,
        };
        let is_told = is_followed || (has_target && nearness != Nearness::Disagree);
        self.note_miss(plan, node, nearness, text, is_told);
    }

    fn note_miss(&mut self, plan: &Plan, node: NodeId, nearness: Nearness, text: String, is_told: bool) {
        if is_told {
            self.say(plan, format_args!("at {}, {text}", Words(plan).rule(node)));
        }
        let nearest = &mut self.notes(plan).nodes[node].nearest;
        if nearest.as_ref().is_none_or(|(known, _)| *known < nearness) {
            *nearest = Some((nearness, text));
        }
    }

    /// Whether the observer wants to know why this match's historic part is empty, if that is.
    pub(crate) fn asks_why(&mut self, found: &Match, context: &OperatorContext<'_>) -> bool {
        self.follows(found) || (self.survey.is_some() && self.notes(written(context)).dropped < FEW as u64)
    }

    /// The historic part has dropped a match. If it reads data, whoever evaluated it has given the `failure`.
    #[cold]
    pub(crate) fn dropped(
        &mut self,
        found: &Match,
        mut failure: Option<Failure>,
        results: &Results,
        context: &OperatorContext<'_>,
    ) {
        let plan = written(context);
        if let Some(historic) = &results.historic
            && !historic.reads_data
            && self.asks_why(found, context)
        {
            let solutions = results.layout.widen(found.solutions.clone());
            failure =
                historic.why_empty(context.activation().plan, &solutions, Data::Event(None), &context.sparql);
        }
        let members = Words(plan).members(found);
        if self.follows(found) {
            let cause = failure.as_ref().map(|failure| format!(": {}", failure.text)).unwrap_or_default();
            self.say(
                plan,
                format_args!("the match of {members} is dropped, since its historic part is empty{cause}"),
            );
        }
        let notes = self.notes(plan);
        notes.dropped += 1;
        if let Some(failure) = failure
            && notes.historic.as_ref().is_none_or(|(known, _)| known.step < failure.step)
        {
            notes.historic = Some((failure, members));
        }
    }

    /// A match has been through all that comes after its historic part.
    #[cold]
    pub(crate) fn concluded(
        &mut self,
        found: &Match,
        results: &Results,
        products: &Products,
        context: &OperatorContext<'_>,
    ) {
        if !self.follows(found) {
            return;
        }
        let plan = written(context);
        let line = if products.is_empty() && results.is_grouped {
            "the match counts in its group, which gives no result now".to_owned()
        } else if products.is_empty() {
            format!("the match gives no result, because of {}", last_hurdles(plan))
        } else if plan.columns().is_some() {
            let rows: usize = products.iter().map(|(_, batch)| batch.solutions.len()).sum();
            format!("the match gives {}", counted(rows as u64, "row", "rows"))
        } else {
            format!("the match gives {}", counted(products.len() as u64, "event", "events"))
        };
        self.say(plan, line);
    }

    /// Says what stopped everything in a query that gave no result.
    pub(crate) fn summarise(
        &mut self,
        operators: &OperatorTree,
        has_open_window: bool,
        context: &OperatorContext<'_>,
    ) -> Vec<String> {
        let plan = written(context);
        self.notes(plan);
        let Some(survey) = &self.survey else { return Vec::new() };
        summarise(&self.queries[&plan.id], survey, operators, has_open_window, context)
    }
}

impl Listener for Observer {
    fn emitted(&mut self, node: NodeId, found: &Match, context: &OperatorContext<'_>) {
        if !self.follows(found) {
            return;
        }
        let plan = written(context);
        let words = Words(plan);
        let operator = &plan.nodes[node].operator;
        if matches!(operator, Operator::Block(_)) {
            return self.say(plan, format_args!("{}: it matches", words.rule(node)));
        }
        match operator.properties().members {
            Members::All | Members::Some => {
                self.say(
                    plan,
                    format_args!("{} makes a match of {}", words.rule(node), words.members(found)),
                );
            }
            // The operator has only passed a match on.
            Members::One | Members::Optional => {}
        }
    }

    fn arrives(&mut self, from: NodeId, parent: NodeId, found: &Match, context: &OperatorContext<'_>) {
        let is_wanted = self.target.is_some() || self.gathers_at(parent, context);
        self.arriving = is_wanted.then(|| (from, Box::new(found.clone())));
    }

    fn received(&mut self, node: NodeId, miss: Miss, context: &OperatorContext<'_>) {
        let Some((from, found)) = self.arriving.take() else { return };
        let plan = written(context);
        match miss {
            Miss::NoPartner(placement) => self.find_misses(node, from, &found, placement, context),
            Miss::Stopped(cause) => {
                let text = format!("{} goes no farther: {cause}", Words(plan).members(&found));
                self.note_miss(plan, node, Nearness::Forbidden, text, self.follows(&found));
            }
            Miss::Row if self.follows(&found) => {
                self.say(plan, format_args!("it is a row of {}", Words(plan).rule(node)))
            }
            Miss::Row | Miss::Expected => {}
        }
    }

    fn inserted(
        &mut self,
        buffer: BufferId,
        found: &Match,
        due: Option<Time>,
        context: &OperatorContext<'_>,
    ) {
        let spec = context.buffer(buffer).spec;
        if spec.role != Role::Waiting || !self.follows(found) {
            return;
        }
        let plan = written(context);
        let words = Words(plan);
        let variables = &self.notes(plan).variables;
        let key = list(spec.key.slots.iter().filter_map(|slot| {
            Some(format!("{} = {}", variables.get(*slot)?, words.term(found.first()[*slot].as_ref()?)))
        }));
        let is_own = |node: &NodeId| {
            found.members.iter().any(|member| plan.nodes[*node].subtree.contains(&(member.block as usize)))
        };
        let operands = plan.nodes[spec.node].operator.operands();
        let others = list(operands.into_iter().filter(|node| !is_own(node)).map(|node| words.rule(node)));
        let mut line = match others.as_str() {
            "" if spec.priority.is_deadline() => {
                format!("it waits for the deadline of {}", words.rule(spec.node))
            }
            "" => format!("it waits for more rounds of {}", words.rule(spec.node)),
            _ if key.is_empty() => format!("it waits for {others}"),
            _ => format!("it waits for {others} with {key}"),
        };
        if let Some(due) = due {
            line += &format!(", until {due}");
        }
        self.say(plan, line);
    }

    fn fell_due(&mut self, buffer: BufferId, entry: &Entry, context: &OperatorContext<'_>) {
        let spec = context.buffer(buffer).spec;
        if spec.role != Role::Waiting {
            return;
        }
        let plan = written(context);
        let is_followed = self.follows(&entry.found);
        let due = entry.due.unwrap_or_default();
        if spec.priority.is_deadline() {
            if is_followed {
                self.say(plan, format_args!("its deadline comes, at {due}"));
            }
            return;
        }
        if is_followed {
            self.say(
                plan,
                format_args!("it expires at {}, whose window ends at {due}", Words(plan).rule(spec.node)),
            );
        }
        let awaits_target = self.target.is_some() && !self.has_seen_target;
        if is_followed || awaits_target || self.gathers_at(spec.node, context) {
            let expired = &mut self.notes(plan).expired;
            if expired.len() >= MOST_EXPIRED {
                expired.clear();
            }
            for hash in spec.hashes(&entry.found) {
                expired.insert((buffer, hash), entry.found.clone());
            }
        }
    }

    fn removed(&mut self, buffer: BufferId, entry: &Entry, context: &OperatorContext<'_>) {
        let spec = context.buffer(buffer).spec;
        let is_followed = self.follows(&entry.found)
            || self.arriving.as_ref().is_some_and(|(_, other)| self.follows(other));
        if spec.role != Role::Waiting || !(is_followed || self.gathers_at(spec.node, context)) {
            return;
        }
        let plan = written(context);
        let words = Words(plan);
        let own = words.members(&entry.found);
        let line = match &self.arriving {
            Some((from, other)) if plan.nodes[spec.node].operator.forbids(*from) => {
                let text = format!("{} cancels {own}", words.members(other));
                return self.note_miss(plan, spec.node, Nearness::Forbidden, text, is_followed);
            }
            Some((from, other)) if plan.nodes[*from].parent != Some(spec.node) => {
                format!("{own} is dropped, as {} is a switch", words.members(other))
            }
            Some((_, other)) if entry.found.solutions.is_empty() => {
                format!("{} replaces {own} as the LATEST", words.members(other))
            }
            Some((_, other)) => format!("{} consumes {own}", words.members(other)),
            None if plan.options.resets => format!("{own} is dropped by AFTER MATCH RESET"),
            None => return,
        };
        if is_followed {
            self.say(plan, format_args!("at {}, {line}", words.rule(spec.node)));
        }
    }
}
