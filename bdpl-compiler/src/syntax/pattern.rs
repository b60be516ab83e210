//! The grammar of the event pattern, a function for each rule.

use bdpl_event::Span;
use bdpl_sparql::algebra::has_exists;
use oxrdf::Variable;
use spargebra::algebra::{Expression, GraphPattern};

use super::cursor::Cursor;
use super::{Fragments, Kind, Tokens};
use crate::{Block, Deadline, Diagnostic, Forbidden, Node, NodeId, Operator, Pairing, Streams, Window};

/// The nodes as they are written. Each has only its own windows, and no filters yet.
#[derive(Default)]
pub(crate) struct Tree {
    pub nodes: Vec<Node>,
    /// For each node: a block's tokens, or an operator's keyword.
    pub tokens: Vec<Tokens>,
    pub filters: Vec<LooseFilter>,
}

/// A filter that has not found its operator yet.
pub(crate) struct LooseFilter {
    pub expression: Expression,
    pub tokens: Tokens,
    /// The block that it is in, or the operand that it follows.
    pub operand: NodeId,
    /// It follows the FOR of a NOT, whose operand is `operand`.
    pub is_after_for: bool,
    pub is_at_end: bool,
}

/// A NOT that has not found its operator yet.
struct Not {
    operand: NodeId,
    keyword: usize,
    until: Option<Deadline>,
}

pub(super) fn parse<'a>(cursor: &mut Cursor<'a>, fragments: &Fragments<'a>) -> Result<Tree, Diagnostic> {
    let mut parser = Parser { cursor, fragments, tree: Tree::default() };
    parser.any()?;
    let (mut tree, mut end) = (parser.tree, cursor.at);
    for filter in tree.filters.iter_mut().rev() {
        if filter.tokens.end != end {
            break;
        }
        (filter.is_at_end, end) = (true, filter.tokens.start - 1);
    }
    Ok(tree)
}

struct Parser<'p, 'a> {
    cursor: &'p mut Cursor<'a>,
    fragments: &'p Fragments<'a>,
    tree: Tree,
}

impl Parser<'_, '_> {
    /// any = all ("OR" all)*
    fn any(&mut self) -> Result<NodeId, Diagnostic> {
        let mut branches = vec![self.all()?];
        let keyword = self.cursor.at;
        while self.cursor.eat("OR") {
            branches.push(self.all()?);
        }
        Ok(if let [only] = branches[..] {
            only
        } else {
            self.add(Operator::Or(branches), keyword..keyword + 1)
        })
    }

    /// all = sequence ("AND" sequence)*
    fn all(&mut self) -> Result<NodeId, Diagnostic> {
        let mut left = self.sequence()?;
        while self.cursor.eat("AND") {
            let keyword = self.cursor.at - 1;
            let right = self.sequence()?;
            left = self.pair(Pairing::And, left, Vec::new(), right, keyword);
        }
        Ok(left)
    }

    /// sequence = step (("SEQ" | "EQUALS") step)*
    fn sequence(&mut self) -> Result<NodeId, Diagnostic> {
        let source = self.cursor.source;
        let mut left = self.first_step()?;
        let mut nots = Vec::new();
        loop {
            let keyword = self.cursor.at;
            if self.cursor.eat("SEQ") {
                if !self.is_at_not() {
                    let right = self.step()?;
                    left = self.pair(Pairing::Seq, left, std::mem::take(&mut nots), right, keyword);
                    continue;
                }
                nots.push(self.not()?);
                if nots.last().is_some_and(|not| not.until.is_none()) {
                    continue;
                }
                left = self.absence(left, std::mem::take(&mut nots));
                continue;
            }
            left = self.absence(left, std::mem::take(&mut nots));
            if !self.cursor.eat("EQUALS") {
                return Ok(left);
            }
            if self.is_at_not() {
                return Err(source.error(self.cursor.at, format!("NOT cannot follow EQUALS: {FORMS_OF_NOT}")));
            }
            let right = self.step()?;
            left = self.pair(Pairing::Equals, left, Vec::new(), right, keyword);
        }
    }

    /// ("NOT" operand "FOR" duration "SEQ")* step
    fn first_step(&mut self) -> Result<NodeId, Diagnostic> {
        let source = self.cursor.source;
        let mut leading = Vec::new();
        while self.is_at_not() {
            let Not { operand, keyword, until } = self.not()?;
            let problem = match (until, self.cursor.eat("SEQ")) {
                (Some(Deadline::After(span)), true) => {
                    leading.push((operand, keyword, span));
                    continue;
                }
                (Some(_), true) => "a leading NOT takes only a constant after FOR",
                (None, true) => "a leading NOT needs FOR, to say how far to look back",
                (_, false) if source.is(keyword - 1, "AND") => "NOT cannot be a side of AND",
                (_, false) => "NOT cannot stand alone",
            };
            return Err(source.error(keyword, format!("{problem}: {FORMS_OF_NOT}")));
        }
        let mut right = self.step()?;
        for (operand, keyword, span) in leading.into_iter().rev() {
            right = self
                .add(Operator::Unpreceded { forbidden: forbid(operand), span, right }, keyword..keyword + 1);
        }
        Ok(right)
    }

    /// step = operand Filter*
    fn step(&mut self) -> Result<NodeId, Diagnostic> {
        let operand = self.operand()?;
        let (source, at) = (self.cursor.source, self.cursor.at);
        let is_count = source.is(at, "{")
            && source.kind(at + 1) == Some(Kind::Number)
            && source.is_any(at + 2, &[",", "}"]);
        if is_count || source.is_any(at, &["+", "*", "?"]) {
            return Err(source.not_supported(at, "repetition"));
        }
        self.filters(operand, false)?;
        Ok(operand)
    }

    fn is_at_not(&self) -> bool {
        self.cursor.is("NOT") && !self.cursor.source.is(self.cursor.at + 1, "(")
    }

    /// "NOT" operand Filter* ("FOR" until Filter*)?
    fn not(&mut self) -> Result<Not, Diagnostic> {
        let keyword = self.cursor.at;
        self.cursor.at += 1;
        let operand = self.step()?;
        let until = self.cursor.eat("FOR").then(|| self.until()).transpose()?;
        self.filters(operand, true)?;
        Ok(Not { operand, keyword, until })
    }

    /// until = duration | "(" duration ")" | "(" Expression ")"
    fn until(&mut self) -> Result<Deadline, Diagnostic> {
        if !self.cursor.is("(") {
            return self.cursor.duration(self.fragments).map(Deadline::After);
        }
        let source = self.cursor.source;
        let tokens = self.cursor.bracketed("(", "`(`")?;
        let mut inside = Cursor { source, at: tokens.start + 1 };
        let is_typed_as_duration = tokens.len() == 5 && source.text(tokens.end - 2).contains("uration");
        if inside.is_kind(&[Kind::String]) && (tokens.len() == 3 || is_typed_as_duration) {
            return inside.duration(self.fragments).map(Deadline::After);
        }
        let expression = self.fragments.constraint(tokens.clone())?;
        if has_exists(&expression) {
            return Err(source
                .error(tokens.start, "EXISTS cannot stand in FOR: expected a BIND of it inside a block"));
        }
        Ok(Deadline::Computed { expression, text: source.excerpt(tokens) })
    }

    /// operand = block | "{" any "}" | "WINDOW" "{" any "}" window | "NOT" "(" any "," any "," (any | "(" duration ")") ")"
    fn operand(&mut self) -> Result<NodeId, Diagnostic> {
        let keyword = self.cursor.at;
        if self.cursor.eat("EVENT") {
            self.block(keyword)
        } else if self.cursor.is("{") {
            self.braced()
        } else if self.cursor.eat("WINDOW") {
            let inner = self.braced()?;
            let window = self.window()?;
            self.tree.nodes[inner].windows.push(window);
            Ok(inner)
        } else if self.cursor.eat("NOT") {
            self.not_of_three(keyword)
        } else {
            Err(self
                .cursor
                .expected("EVENT, WINDOW, NOT or `{` (the event pattern comes before any other SPARQL)"))
        }
    }

    fn braced(&mut self) -> Result<NodeId, Diagnostic> {
        self.cursor.expect("{", "`{`")?;
        let inner = self.any()?;
        // PLAY's authors end a step with a dot out of habit.
        self.cursor.at += usize::from(self.cursor.is(".") && self.cursor.source.is(self.cursor.at + 1, "}"));
        self.cursor.expect("}", "SEQ, AND, OR, EQUALS, FILTER or `}`")?;
        Ok(inner)
    }

    fn not_of_three(&mut self, keyword: usize) -> Result<NodeId, Diagnostic> {
        const COMMA: &str = "`,`, as in NOT(A, B, C) or NOT(A, B, (\"PT5S\"))";
        self.cursor.expect("(", "`(`")?;
        let left = self.any()?;
        self.cursor.expect(",", COMMA)?;
        let mut not = Not { operand: self.any()?, keyword, until: None };
        self.cursor.expect(",", COMMA)?;
        let node = if self.cursor.is("(") {
            not.until = Some(self.until()?);
            self.absence(left, vec![not])
        } else {
            let right = self.any()?;
            self.pair(Pairing::Seq, left, vec![not], right, keyword)
        };
        self.cursor.expect(")", "`)` after NOT's third part")?;
        Ok(node)
    }

    /// window = "(" duration "," ("sliding" | "tumbling") ")"
    fn window(&mut self) -> Result<Window, Diagnostic> {
        let (cursor, source) = (&mut *self.cursor, self.fragments.source);
        let tokens = cursor.bracketed("(", "the window's size and kind, as in (\"PT5M\", sliding)")?;
        if let Some(at) = source.find(tokens.clone(), &["IN"]) {
            return Err(source.not_supported(at, "a window in a time zone"));
        }
        cursor.at = tokens.start + 1;
        if cursor.is_kind(&[Kind::Number]) {
            return Err(source.not_supported(cursor.at, "a window of a number of matches"));
        }
        let length = cursor.duration(self.fragments)?;
        cursor.expect(",", "`,` and sliding or tumbling")?;
        let window = if cursor.eat("sliding") {
            Window::Sliding(length)
        } else {
            cursor.expect("tumbling", "sliding or tumbling")?;
            Window::Tumbling(length)
        };
        if window == Window::Tumbling(Span::ZERO) {
            return Err(source.expected(tokens.start + 1, "a tumbling window longer than zero"));
        }
        cursor.expect(")", "`)`")?;
        Ok(window)
    }

    /// block = "EVENT" VarOrIri GroupGraphPattern
    fn block(&mut self, keyword: usize) -> Result<NodeId, Diagnostic> {
        let source = self.cursor.source;
        let label =
            self.cursor.take(&[Kind::Variable, Kind::Iri, Kind::Name], "a variable or an IRI after EVENT")?;
        let id = match source.kind(label) {
            Some(Kind::Variable) => Some(Variable::new_unchecked(&source.text(label)[1..])),
            _ => self.fragments.iri(label).map(|_| None)?,
        };
        let braces = self.cursor.bracketed("{", "`{` after the event's name")?;
        if let Some(at) = source.find(braces.clone(), &["GRAPH", "HISTORIC", "SERVICE"]) {
            return Err(source.error(
                at,
                "a block reads one event: expected this after the event pattern, in the historic part",
            ));
        }
        let mut pattern = self.fragments.group(braces.clone(), true)?;

        // The library joins a group's filters with `&&`, but each must be placed on its own.
        let keywords: Vec<usize> = source
            .outermost(braces.start + 1..braces.end - 1)
            .filter(|at| source.is(*at, "FILTER"))
            .collect();
        if !keywords.is_empty()
            && let GraphPattern::Filter { inner, .. } = pattern
        {
            pattern = *inner;
        }
        let block = Block { id, pattern, streams: Streams::All, text: source.excerpt(keyword..braces.end) };
        let node = self.add(Operator::Block(Box::new(block)), keyword..braces.end);
        for at in keywords {
            self.filter(Cursor { source, at: at + 1 }.constraint()?, node, false)?;
        }
        Ok(node)
    }

    fn filters(&mut self, operand: NodeId, is_after_for: bool) -> Result<(), Diagnostic> {
        while self.cursor.eat("FILTER") {
            let tokens = self.cursor.constraint()?;
            self.filter(tokens, operand, is_after_for)?;
        }
        Ok(())
    }

    fn filter(&mut self, tokens: Tokens, operand: NodeId, is_after_for: bool) -> Result<(), Diagnostic> {
        let expression = self.fragments.constraint(tokens.clone())?;
        self.tree.filters.push(LooseFilter { expression, tokens, operand, is_after_for, is_at_end: false });
        Ok(())
    }

    fn pair(
        &mut self,
        pairing: Pairing,
        left: NodeId,
        nots: Vec<Not>,
        right: NodeId,
        keyword: usize,
    ) -> NodeId {
        let forbidden = nots.iter().map(|not| forbid(not.operand)).collect();
        self.add(Operator::Pair { pairing, left, right, forbidden }, keyword..keyword + 1)
    }

    /// NOTs in a row share the deadline of the last.
    fn absence(&mut self, left: NodeId, mut nots: Vec<Not>) -> NodeId {
        let forbidden = nots.iter().map(|not| forbid(not.operand)).collect();
        let Some(Not { keyword, until, .. }) = nots.pop() else { return left };
        self.add(
            Operator::Absence { left, forbidden, deadline: until.unwrap_or(Deadline::WindowEnd) },
            keyword..keyword + 1,
        )
    }

    fn add(&mut self, operator: Operator, tokens: Tokens) -> NodeId {
        let id = self.tree.nodes.len();
        let mut subtree = id..id + 1;
        for child in
            operator.operands().into_iter().chain(operator.forbidden().iter().map(|forbidden| forbidden.node))
        {
            self.tree.nodes[child].parent = Some(id);
            subtree.start = subtree.start.min(self.tree.nodes[child].subtree.start);
        }
        let (windows, policy, filters, possible, certain) = Default::default();
        self.tree.nodes.push(Node {
            operator,
            parent: None,
            subtree,
            windows,
            policy,
            filters,
            possible,
            certain,
        });
        self.tree.tokens.push(tokens);
        id
    }
}

const FORMS_OF_NOT: &str =
    "expected `A SEQ NOT B SEQ C`, `A SEQ NOT B FOR \"PT5S\"` or `NOT B FOR \"PT5S\" SEQ C`";

fn forbid(node: NodeId) -> Forbidden {
    Forbidden { node, conditions: Vec::new() }
}
