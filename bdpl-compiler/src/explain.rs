//! A plan in words.

use std::fmt::{self, Display, Formatter};

use bdpl_event::printable;
use bdpl_sparql::Pattern;
use bdpl_sparql::algebra::{Variables, reads_data};

use crate::{
    Deadline, Filter, Historic, NodeId, Operator, Pairing, Plan, Policy, Streams, TimeSource, Window,
};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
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
        writeln!(f, "\nreal-time rules")?;
        (0..self.nodes.len()).try_for_each(|node| self.explain_rule(node, f))?;
        if let Some(historic) = &self.historic {
            explain_historic(historic, self.nodes.len() - 1, f)?;
        }
        if let Some(having) = &self.having {
            let over = having
                .window
                .map_or("the match's own solutions".to_owned(), |window| format!("all matches {window}"));
            writeln!(f, "\n{}\n  over {over}", printable(&having.text))?;
        }
        Ok(())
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
        let node = &self.nodes[id];
        let nots: String =
            node.operator.forbidden().iter().map(|not| format!(" SEQ NOT {}", rule(not.node))).collect();
        let shared =
            |a: NodeId, b: NodeId| -> Variables { &self.nodes[a].possible & &self.nodes[b].possible };
        let on = |variables: Variables| {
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
                block.text.clone()
            }
            Operator::Pair { pairing, left, right, .. } => {
                notes.push(format!("joined on {}; {}", on(shared(*left, *right)), node.policy));
                format!("{}{nots} {pairing} {}", rule(*left), rule(*right))
            }
            Operator::Or(branches) => list(branches.iter().copied().map(rule), " OR "),
            Operator::Absence { left, deadline, .. } => format!("{}{nots} {deadline}", rule(*left)),
            Operator::Unpreceded { forbidden, span, right } => {
                format!("NOT {} FOR {span} SEQ {}", rule(forbidden.node), rule(*right))
            }
        };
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
        writeln!(f, "  {:<4}{}", rule(id), printable(&head))?;
        notes.iter().try_for_each(|note| writeln!(f, "        {}", printable(note)))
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

impl Display for Pairing {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Seq => "SEQ",
            Self::And => "AND",
            Self::Equals => "EQUALS",
        })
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
        write!(
            f,
            "in a {} window of {}",
            if matches!(self, Self::Sliding(_)) { "sliding" } else { "tumbling" },
            self.length()
        )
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
        self.branch.as_ref().map_or(Ok(()), |branch| write!(f, ", where {} took part", rule(branch.end - 1)))
    }
}
