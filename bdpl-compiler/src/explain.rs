//! A plan in words.

use std::fmt::{self, Display, Formatter};

use bdpl_event::{Span, printable};
use bdpl_sparql::Pattern;
use bdpl_sparql::algebra::{Variables, reads_data};

use crate::{
    Calendar, Change, Deadline, Effect, End, Filter, Frame, Historic, Length, NodeId, Operator, Options,
    Piece, Plan, Policy, Quantifier, Regex, Repeat, Stage, Streams, TimeSource, Window,
};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.written().explain(f)
    }
}

impl Plan {
    fn explain(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "query {}", printable(&self.id))?;
        writeln!(f, "  reads   {}", self.reads)?;
        if let Some(historic) = self.historic.as_ref().filter(|historic| historic.streams != Streams::NONE) {
            writeln!(f, "  history {}", historic.streams)?;
        }
        writeln!(f, "  writes  {}", self.explain_output())?;
        writeln!(
            f,
            "  time    {}",
            if self.time == TimeSource::Event { "each event's :endTime" } else { "each event's arrival" }
        )?;
        explain_options(&self.options, f)?;
        writeln!(f, "\nreal-time rules")?;
        (0..self.nodes.len()).try_for_each(|node| self.explain_rule(node, f))?;
        if let Some(historic) = &self.historic {
            explain_historic(historic, self.nodes.len() - 1, f)?;
        }
        self.output.stages.iter().try_for_each(|stage| explain_stage(stage, f))?;
        let cases = self.output.form.cases().iter().enumerate().filter(|(_, case)| case.when.is_some());
        cases.into_iter().try_for_each(|(number, case)| {
            writeln!(f, "\nCONSTRUCT {} {}", number + 1, printable(&case.text))
        })
    }
}

impl Plan {
    fn explain_output(&self) -> String {
        match (self.columns(), self.writes()) {
            (Some(columns), _) => format!("rows of {}", list(columns, " ")),
            (None, Streams::All) => "events on the streams that the solutions name".to_owned(),
            (None, streams) => format!("events on {streams}"),
        }
    }

    fn explain_rule(&self, id: NodeId, f: &mut Formatter<'_>) -> fmt::Result {
        let (head, notes) = self.spell_rule(id);
        writeln!(f, "  {:<4}{}", rule(id), printable(&head))?;
        notes.iter().try_for_each(|note| writeln!(f, "        {}", printable(note)))
    }

    /// One rule as the explanation has it: its first line, and the notes below that.
    pub fn rule_in_words(&self, id: NodeId) -> (String, Vec<String>) {
        self.written().spell_rule(id)
    }

    fn spell_rule(&self, id: NodeId) -> (String, Vec<String>) {
        let node = &self.nodes[id];
        let nots: String =
            node.operator.forbidden().iter().map(|not| format!(" SEQ NOT {}", rule(not.node))).collect();
        let shared = |a: NodeId, b: NodeId| -> Variables {
            &(&self.nodes[a].possible & &self.nodes[b].possible) - &node.lists
        };
        let on = |mut variables: Variables| {
            variables.retain(is_written);
            if variables.is_empty() { "no variable".to_owned() } else { list(&variables, " ") }
        };
        let mut notes = Vec::new();
        let head = match &node.operator {
            Operator::Block(block) => {
                let is_compiled =
                    Pattern::new(&block.pattern, block.id.as_slice(), &self.dialect).is_compiled();
                notes.push(format!(
                    "on {}, matched by {}",
                    block.streams,
                    if is_compiled { "compiled code" } else { "Oxigraph" }
                ));
                if !block.previous.is_empty() {
                    notes.push(format!(
                        "remembers the last {} for PREV",
                        list(block.previous.iter().map(|(_, of)| of), " ")
                    ));
                }
                block.text.clone()
            }
            Operator::Pair { left, right, .. } => {
                notes.push(format!("joined on {}; {}", on(shared(*left, *right)), node.policy));
                format!("{}{nots} {} {}", rule(*left), node.operator.name(), rule(*right))
            }
            Operator::Or(branches) => list(branches.iter().copied().map(rule), " OR "),
            Operator::Absence { left, deadline, .. } => format!("{}{nots} {deadline}", rule(*left)),
            Operator::Unpreceded { forbidden, span, right } => {
                format!("NOT {} FOR {span} SEQ {}", rule(forbidden.node), rule(*right))
            }
            Operator::Repeat(repeat) => {
                notes.push(match &repeat.end {
                    End::Step(right) => format!("collects until {}, which {}", rule(*right), node.policy),
                    End::Enough => "collects until it has enough, and its filters pass".to_owned(),
                    End::Deadline(_) => "collects until its deadline".to_owned(),
                });
                steps_of(repeat)
            }
            Operator::Consecutive { regex, pieces } => {
                notes.push("an automaton over the rows of each partition".to_owned());
                format!("CONSECUTIVE {{ {} }}", spell(regex, pieces))
            }
            Operator::Any { count, operands } => {
                notes.push(node.policy.to_string());
                format!("ANY {count} OF {{ {} }}", list(operands.iter().copied().map(rule), ", "))
            }
            Operator::Every(period) => format!("EVERY {period}"),
            Operator::Switched { block, switches } => {
                rule(*block)
                    + &list(
                        switches.iter().map(|(effect, switch)| format!(" {effect} BY {}", rule(*switch))),
                        "",
                    )
            }
        };
        notes.extend(node.is_latest.then(|| "LATEST: never consumed, and only the newest waits".to_owned()));
        for Piece { node, lists, conditions, .. } in node.operator.pieces() {
            let lists = Vec::from_iter(lists.iter().filter(|name| is_written(name)));
            notes.extend(
                (!lists.is_empty()).then(|| format!("{} gives the lists {}", rule(*node), list(lists, " "))),
            );
            notes.extend(conditions.iter().map(|filter| format!("{} counts if {filter}", rule(*node))));
        }
        notes.extend(
            node.windows.iter().filter(|_| !matches!(node.operator, Operator::Or(_))).map(Window::to_string),
        );
        notes.extend(node.filters.iter().map(Filter::to_string));
        for not in node.operator.forbidden() {
            let conditions: String = not.conditions.iter().map(|filter| format!(", if {filter}")).collect();
            notes.push(format!(
                "{} cancels, joined on {}{conditions}",
                rule(not.node),
                on(shared(id, not.node))
            ));
        }
        (head, notes)
    }
}

/// And not made up by the compiler.
fn is_written(variable: &oxrdf::Variable) -> bool {
    !variable.as_str().starts_with("_bdpl_") && !variable.as_str().contains(' ')
}

fn steps_of(repeat: &Repeat) -> String {
    let mut steps = Vec::from_iter(repeat.left.map(rule));
    for place in 0..=repeat.pieces.len() {
        steps.extend(
            repeat
                .forbidden
                .iter()
                .filter(|not| not.after == place)
                .map(|not| format!("NOT {}", rule(not.node))),
        );
        steps.extend(
            repeat.pieces.get(place).map(|piece| format!("{}{}", rule(piece.node), piece.quantifier)),
        );
    }
    steps.extend(repeat.right().map(rule));
    steps.join(" SEQ ")
        + &if let End::Deadline(deadline) = &repeat.end { format!(" {deadline}") } else { String::new() }
}

fn spell(regex: &Regex, pieces: &[Piece]) -> String {
    let enclosed = |part: &Regex| {
        if matches!(part, Regex::Choice(_)) {
            format!("{{ {} }}", spell(part, pieces))
        } else {
            spell(part, pieces)
        }
    };
    match regex {
        Regex::Piece(number) => rule(pieces[*number].node),
        Regex::Sequence(parts) => list(parts.iter().map(enclosed), " "),
        Regex::Choice(parts) => list(parts.iter().map(enclosed), " OR "),
        Regex::Repeated { inner, quantifier, is_greedy } => {
            format!("{}{quantifier}{}", enclosed(inner), if *is_greedy { "" } else { "?" })
        }
    }
}

fn explain_options(
    Options { partition, resets, lateness, throttle, reasons }: &Options,
    f: &mut Formatter<'_>,
) -> fmt::Result {
    let options = [
        (!partition.is_empty()).then(|| format!("PARTITION BY {}", list(partition, " "))),
        resets.then(|| "AFTER MATCH RESET".to_owned()),
        lateness.map(|span| format!("LATENESS {span}")),
        throttle.map(|span| format!("THROTTLE {span}")),
        reasons.then(|| "REASONING rdfs".to_owned()),
    ];
    options.into_iter().flatten().try_for_each(|option| writeln!(f, "  option  {}", printable(&option)))
}

fn explain_stage(stage: &Stage, f: &mut Formatter<'_>) -> fmt::Result {
    let Some(grouping) = &stage.grouping else { return Ok(()) };
    writeln!(f, "\n{}", if stage.text.is_empty() { "aggregates".into() } else { printable(&stage.text) })?;
    match grouping.frame {
        None if grouping.keeps_solutions => writeln!(f, "  over the match's own solutions"),
        None => writeln!(f, "  over the rows of one evaluation"),
        Some(frame) => writeln!(f, "  over {frame}"),
    }?;
    match grouping.change {
        Change::All => Ok(()),
        Change::Came => writeln!(f, "  ISTREAM: gives the rows that came"),
        Change::Went => writeln!(f, "  DSTREAM: gives the rows that went"),
    }
}

fn explain_historic(historic: &Historic, root: NodeId, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "\nhistoric part, for each solution of {}", rule(root))?;
    let given = match historic.inputs.as_slice() {
        [] => String::new(),
        inputs => format!("VALUES ({}) {{ ... }} ", list(inputs, " ")),
    };
    let from = historic.dataset.as_ref().map(ToString::to_string).unwrap_or_default();
    writeln!(f, "  SELECT *{from} WHERE {{ {given}{} }}", printable(&historic.text))?;
    if !reads_data(&historic.pattern) {
        writeln!(f, "  reads no data")?;
    }
    historic
        .lookups
        .iter()
        .try_for_each(|(streams, text)| writeln!(f, "  asked of {streams}\n        {}", printable(text)))
}

fn rule(node: NodeId) -> String {
    format!("r{}", node + 1)
}

fn list(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

impl Display for Streams {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("every stream"),
            Self::Only(streams) => f.write_str(&list(streams, ", ")),
        }
    }
}

impl Display for Effect {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}D", format!("{self:?}").to_uppercase())
    }
}

impl Display for Quantifier {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (self.least, self.most) {
            (0, Some(1)) => f.write_str("?"),
            (0, None) => f.write_str("*"),
            (1, None) => f.write_str("+"),
            (least, None) => write!(f, "{{{least},}}"),
            (least, Some(most)) if least == most => write!(f, "{{{least}}}"),
            (least, Some(most)) => write!(f, "{{{least},{most}}}"),
        }
    }
}

impl Display for Frame {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(window) => write!(f, "all matches {window}"),
            Self::Hopping { length, step } => write!(f, "the matches of the last {length}, every {step}"),
            Self::Session(gap) => write!(f, "each session, which a gap of more than {gap} ends"),
            Self::Last(count) => write!(f, "the last {count} matches of each group"),
            Self::Batch(count) => write!(f, "each {count} matches of a group"),
            Self::Unbounded => f.write_str("all matches since registration"),
        }
    }
}

impl Display for Policy {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Chronological => "consumes the partner that has waited longest",
            Self::Recent => "consumes the partner that has waited least",
            Self::Next => "consumes every partner",
            Self::All => "takes every partner and consumes none",
        })
    }
}

impl Display for Window {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sliding(length) => write!(f, "in a sliding window of {length}"),
            Self::Tumbling(length) => write!(f, "in a tumbling window of {length}"),
            Self::Zoned(Calendar { zone, length: Length::Months(months) }) => {
                write!(f, "in a tumbling window of P{months}M in {zone}")
            }
            Self::Zoned(Calendar { zone, length: Length::Fixed(nanos) }) => {
                write!(f, "in a tumbling window of {} in {zone}", Span((*nanos).into()))
            }
        }
    }
}

impl Display for Deadline {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(span) => write!(f, "FOR {span}"),
            Self::Computed { text, .. } => write!(f, "FOR {text}"),
            Self::WindowEnd => f.write_str("until the window ends"),
        }
    }
}

impl Display for Filter {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "FILTER {}", self.text)?;
        self.branches.iter().try_for_each(|branch| write!(f, ", where {} took part", rule(branch.end - 1)))
    }
}
