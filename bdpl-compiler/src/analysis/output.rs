//! What becomes of a match's solutions: a stage for each SELECT, and the columns or the templates.

use bdpl_sparql::algebra::{Variables, children_mut, has_exists, positions};
use oxrdf::Variable;
use spargebra::algebra::{Expression, GraphPattern, OrderExpression};
use spargebra::term::TermPattern;

use super::historic::Builder;
use super::{grouping, locate, outer_variables, warn_unbound};
use crate::syntax::{AGGREGATES, Fragments, Kind, Level, Query, Text, Tokens};
use crate::{Case, Change, Diagnostic, Form, Frame, Grouping, Output, Stage};

/// Follows the solutions from one stage to the next.
struct Resolver<'a> {
    fragments: &'a Fragments<'a>,
    query: &'a Query,
    /// Until the solutions are no longer a match's own.
    historic: Option<&'a mut Builder>,
    bound: Variables,
    is_grouped: bool,
}

pub(super) fn resolve(
    fragments: &Fragments<'_>,
    query: &Query,
    historic: &mut Builder,
) -> Result<Output, Diagnostic> {
    let (source, mut stages) = (fragments.source, Vec::new());
    let mut resolver =
        Resolver { fragments, query, bound: historic.bound(), historic: Some(historic), is_grouped: false };
    for (number, level) in query.levels.iter().enumerate() {
        stages.push(resolver.stage(level, number)?);
    }
    grouping::check_frames(source, &query.tree, &stages)?;
    let cases: Vec<Case> = query.cases.iter().map(|case| resolver.case(case)).collect::<Result<_, _>>()?;
    let is_for_each_row = stages.len() > 1 || resolver.is_grouped;
    Ok(Output {
        stages,
        form: if cases.is_empty() { Form::Select } else { Form::Construct { cases, is_for_each_row } },
        marks: query.tree.marks.iter().cloned().collect(),
        has_bounds: source.find(0..source.tokens.len(), &["WINDOW_START", "WINDOW_END"]).is_some(),
    })
}

impl Resolver<'_> {
    fn stage(&mut self, level: &Level, number: usize) -> Result<Stage, Diagnostic> {
        let (source, clause) = (self.fragments.source, level.select.clone().unwrap_or_default());
        let mut stage = self.parse(level)?;
        stage.grouping = self.grouping(level, number, &mut stage)?;
        let groups = stage.grouping.as_ref().is_some_and(|grouping| !grouping.keeps_solutions);
        if let Some(grouping) = stage.grouping.as_ref().filter(|_| groups) {
            (self.bound, self.historic, self.is_grouped) = (grouping::variables(grouping), None, true);
        }
        for (variable, expression) in &mut stage.computed {
            self.check(&clause, expression, groups, "an expression with it has no value")?;
            if !self.bound.insert(variable.clone()) {
                let at = clause.clone().rev().find_map(|at| locate(source, at..at + 1, variable));
                return Err(source.error(
                    at.unwrap_or(clause.start),
                    format!("{variable} is bound already: expected a new variable after AS"),
                ));
            }
        }
        stage
            .having
            .iter_mut()
            .try_for_each(|having| self.check(&level.having, having, groups, "HAVING has no value for it"))?;
        for OrderExpression::Asc(key) | OrderExpression::Desc(key) in &mut stage.order {
            self.check(&level.modifiers, key, groups, "it orders nothing")?;
        }
        let Some(columns) = &mut stage.columns else { return Ok(stage) };
        if source.is(clause.end - 1, "*") && groups {
            return Err(source.error(clause.end - 1, "with GROUP BY, expected the columns by name"));
        } else if source.is(clause.end - 1, "*") {
            *columns = in_order_of_text(self.fragments, &self.bound);
            columns.retain(|column| {
                self.query.tree.nodes.last().is_none_or(|root| !root.lists.contains(column))
            });
        }
        columns.iter().try_for_each(|column| {
            self.check(&clause, &mut column.clone().into(), groups, "its column stays empty")
        })?;
        (self.bound, self.historic) = (columns.iter().cloned().collect(), None);
        Ok(stage)
    }

    /// All but its grouping.
    fn parse(&self, level: &Level) -> Result<Stage, Diagnostic> {
        let (fragments, clause) =
            (self.fragments, level.select.clone().map_or(Text::Fixed("*"), Text::Clause));
        let [having, modifiers] =
            [&level.having, &level.modifiers].map(|tokens| Text::Clause(tokens.clone()));
        let mut pattern =
            fragments.select(&[Text::Fixed("SELECT"), clause, Text::Fixed("{}"), having, modifiers])?;
        let texts = [&level.group, &level.having, &level.modifiers]
            .map(|tokens| fragments.source.excerpt(tokens.clone()));
        let mut stage = Stage {
            text: Vec::from_iter(texts.into_iter().filter(|text| !text.is_empty())).join(" "),
            ..Stage::default()
        };
        loop {
            match &mut pattern {
                GraphPattern::Slice { start, length, .. } => (stage.offset, stage.limit) = (*start, *length),
                GraphPattern::Distinct { .. } | GraphPattern::Reduced { .. } => stage.is_distinct = true,
                GraphPattern::Project { variables, .. } => {
                    stage.columns = level.select.is_some().then(|| std::mem::take(variables))
                }
                GraphPattern::OrderBy { expression, .. } => stage.order = std::mem::take(expression),
                GraphPattern::Extend { variable, expression, .. } => {
                    stage.computed.insert(0, (variable.clone(), expression.clone()))
                }
                GraphPattern::Filter { expr, .. } => stage.having = Some(expr.clone()),
                _ => return Ok(stage),
            }
            pattern = children_mut(&mut pattern).0.pop().map(std::mem::take).unwrap_or_default();
        }
    }

    /// Takes the aggregates out of the stage's expressions.
    fn grouping(
        &mut self,
        level: &Level,
        number: usize,
        stage: &mut Stage,
    ) -> Result<Option<Grouping>, Diagnostic> {
        let (source, mut aggregates, mut keys) =
            (self.fragments.source, Vec::new(), grouping::keys(self.fragments, &level.group)?);
        stage
            .computed
            .iter_mut()
            .for_each(|(_, expression)| grouping::take_aggregates(expression, &mut aggregates, number));
        let keeps_solutions = keys.is_empty() && aggregates.is_empty();
        stage.having.iter_mut().for_each(|having| grouping::take_aggregates(having, &mut aggregates, number));
        for OrderExpression::Asc(key) | OrderExpression::Desc(key) in &mut stage.order {
            match keeps_solutions {
                true => grouping::refuse_aggregates(source, level.modifiers.start, key, "ORDER BY")?,
                false => grouping::take_aggregates(key, &mut aggregates, number),
            }
        }
        let select = level.select.clone().unwrap_or_default();
        if level.change != Change::All && (keeps_solutions || self.is_grouped) {
            let keyword = source.text(select.start - 1);
            return Err(source.error(select.start - 1, format!("{keyword} compares the results of a window: expected it in the first SELECT with GROUP BY or an aggregate")));
        } else if keeps_solutions && aggregates.is_empty() {
            return Ok(None);
        }
        keys.iter_mut()
            .try_for_each(|(_, key)| self.check(&level.group, key, false, "it has no value to group by"))?;
        let all = select.start..source.tokens.len();
        for argument in aggregates.iter_mut().filter_map(|(_, call)| call.argument.as_mut()) {
            self.check(
                if keeps_solutions { &level.having } else { &all },
                argument,
                false,
                "an aggregate has no value for it",
            )?;
        }
        let partition =
            self.query.options.partition.iter().map(|variable| (variable.clone(), variable.clone().into()));
        keys.splice(..0, partition);
        let counts_solutions =
            aggregates.iter().any(|(_, call)| call.argument.is_none() && call.aggregate.is_distinct);
        let frame = grouping::frame(&self.query.tree).map(|frame| match frame {
            Frame::Hopping { length, .. } if keeps_solutions => Frame::Time(crate::Window::Sliding(length)),
            frame => frame,
        });
        Ok(Some(Grouping {
            keys,
            aggregates,
            visible: self.bound.iter().filter(|_| counts_solutions).cloned().collect(),
            keeps_solutions,
            frame: frame.or((!keeps_solutions).then_some(Frame::Unbounded)).filter(|_| !self.is_grouped),
            change: level.change,
        }))
    }

    /// `outcome` is what follows if it has a variable that nothing binds.
    fn check(
        &mut self,
        tokens: &Tokens,
        expression: &mut Expression,
        is_of_group: bool,
        outcome: &str,
    ) -> Result<(), Diagnostic> {
        let (source, used) = (self.fragments.source, outer_variables(expression));
        if let Some(loose) = used.difference(&self.bound).next().filter(|_| is_of_group) {
            let (mut at, mut outside) = (tokens.start, Vec::new());
            while at < tokens.end {
                outside.push(at);
                at = if source.is_call(at, &AGGREGATES) && !source.is_on_lists(at) {
                    source.after(at + 1)
                } else {
                    at + 1
                };
            }
            let at = outside
                .into_iter()
                .find_map(|at| locate(source, at..at + 1, loose).or(source.is(at, "MATCHED").then_some(at)))
                .unwrap_or(tokens.start);
            return Err(source.error(at, format!("{} has no one value in a group: expected it in GROUP BY, or in an aggregate such as SAMPLE", source.text(at))));
        }
        warn_unbound(self.fragments, tokens, &used, &self.bound, outcome);
        match &mut self.historic {
            Some(historic) => historic.take_exists(expression),
            None if has_exists(expression) => {
                let at = source.find(tokens.clone(), &["EXISTS"]).unwrap_or(tokens.start);
                return Err(source.error(
                    at,
                    "EXISTS has no one match to look at here: expected a BIND of it in the historic part",
                ));
            }
            None => {}
        }
        Ok(())
    }

    fn case(&mut self, [tokens, when]: &[Tokens; 2]) -> Result<Case, Diagnostic> {
        let fragments = self.fragments;
        let template = match fragments.query(&[
            Text::Fixed("CONSTRUCT"),
            Text::Tokens(tokens.clone()),
            Text::Fixed("WHERE {}"),
        ])? {
            spargebra::Query::Construct { template, .. } => template,
            _ => Vec::new(),
        };
        let used = template.iter().flat_map(positions).filter_map(|position| match position {
            TermPattern::Variable(variable) => Some(variable),
            _ => None,
        });
        warn_unbound(fragments, tokens, &used.collect(), &self.bound, "its triples are left out");
        let mut case = Case { template, when: None, text: fragments.source.excerpt(when.clone()) };
        if !when.is_empty() {
            let pieces = [Text::Fixed(""), Text::Clause(when.start + 1..when.end), Text::Fixed("")];
            let condition = case.when.insert(fragments.expression(when.start + 1, pieces)?);
            grouping::refuse_aggregates(fragments.source, when.start, condition, "WHEN")?;
            self.check(when, condition, false, "a comparison with it fails")?;
        }
        Ok(case)
    }
}

/// This also leaves out the variables that the compiler made up.
fn in_order_of_text(fragments: &Fragments<'_>, variables: &Variables) -> Vec<Variable> {
    let (source, mut left) = (fragments.source, variables.clone());
    let tokens = (0..source.tokens.len()).filter(|at| source.kind(*at) == Some(Kind::Variable));
    tokens.filter_map(|at| left.take(&Variable::new_unchecked(&source.text(at)[1..]))).collect()
}
