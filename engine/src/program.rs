use std::sync::Arc;

use bdpl_compiler::{Deadline, Filter, NodeId, Operator, Plan};
use bdpl_sparql::Expr;
use bdpl_sparql::algebra::{Variables, mentioned, with_stack_for};
use oxrdf::Variable;
use spargebra::algebra::Expression;

use crate::results::Results;
use crate::rules::Rule;
use crate::store::Key;
use crate::timers::Rank;

/// All of a query that never changes: its plan, with variables turned into slots and expressions into code.
#[derive(Debug)]
pub(crate) struct Program {
    pub plan: Arc<Plan>,
    /// By node.
    pub rules: Vec<Rule>,
    pub stores: Vec<StoreSpec>,
    /// Outer ones first.
    pub horizons: Vec<Horizon>,
    pub results: Results,
    /// The slots in a solution of the real-time part.
    pub width: usize,
}

pub(crate) type StoreId = usize;

#[derive(Debug)]
pub(crate) struct StoreSpec {
    /// The rule that keeps it.
    pub node: NodeId,
    pub key: Key,
    pub rank: Rank,
    /// Whether it holds whole matches of what that rule forbids.
    pub is_forbidden: bool,
}

/// What a NOT forbids matters only if it began after a match that still waits. No window frees it, so this does.
#[derive(Debug)]
pub(crate) struct Horizon {
    pub waiting: StoreId,
    pub dependents: Vec<StoreId>,
}

impl Program {
    pub fn new(plan: Arc<Plan>) -> Self {
        with_stack_for(1024, || {
            let mut builder =
                Builder { plan: &plan, variables: carried_variables(&plan), stores: Vec::new() };
            let rules: Vec<Rule> = (0..plan.nodes.len()).map(|node| Rule::new(node, &mut builder)).collect();
            let Builder { variables, stores, .. } = builder;
            let horizons = horizons(&plan, &rules, &stores);
            let width = variables.len() + 1;
            Self {
                results: Results::new(&plan, variables),
                rules,
                stores,
                horizons,
                width,
                plan: plan.clone(),
            }
        })
    }
}

/// What the rules of one query are built with.
pub(crate) struct Builder<'a> {
    pub plan: &'a Plan,
    /// Sorted. The slot after them is never bound, and stands for every other variable.
    variables: Vec<Variable>,
    stores: Vec<StoreSpec>,
}

impl Builder<'_> {
    pub fn slot(&self, variable: &Variable) -> Option<usize> {
        self.variables.binary_search(variable).ok()
    }

    fn slots(&self, variables: Variables) -> Vec<usize> {
        variables.iter().filter_map(|variable| self.slot(variable)).collect()
    }

    pub fn expression(&self, expression: &Expression) -> Expr {
        Expr::new(expression, &self.plan.dialect, &mut |variable| {
            self.slot(variable).unwrap_or(self.variables.len())
        })
    }

    /// The slots on which the two nodes' solutions must agree.
    pub fn shared(&self, a: NodeId, b: NodeId) -> Vec<usize> {
        self.slots(&self.plan.nodes[a].possible & &self.plan.nodes[b].possible)
    }

    /// The slots to hash on: the shared ones that are always bound or, with none such, all the shared ones.
    pub fn key(&self, a: NodeId, b: NodeId) -> Vec<usize> {
        let always = self.slots(&self.plan.nodes[a].certain & &self.plan.nodes[b].certain);
        if always.is_empty() { self.shared(a, b) } else { always }
    }

    pub fn add_store(&mut self, spec: StoreSpec) -> StoreId {
        self.stores.push(spec);
        self.stores.len() - 1
    }
}

/// The variables that leave their block. The others take no room in a match.
fn carried_variables(plan: &Plan) -> Vec<Variable> {
    let (mut bound, mut needed) = (Variables::new(), Results::used_variables(plan));
    let used_by = |filters: &[Filter]| {
        filters.iter().flat_map(|filter| mentioned(&filter.expression)).collect::<Vec<_>>()
    };
    for node in &plan.nodes {
        match &node.operator {
            Operator::Block(_) => {
                needed.extend(
                    node.possible.iter().filter(|variable| !bound.insert((*variable).clone())).cloned(),
                );
                continue;
            }
            Operator::Absence { deadline: Deadline::Computed { expression, .. }, .. } => {
                needed.extend(mentioned(expression));
            }
            _ => {}
        }
        needed.extend(used_by(&node.filters));
        needed.extend(node.operator.forbidden().iter().flat_map(|forbidden| used_by(&forbidden.conditions)));
    }
    bound.intersection(&needed).cloned().collect()
}

fn horizons(plan: &Plan, rules: &[Rule], stores: &[StoreSpec]) -> Vec<Horizon> {
    let mut dependents = vec![Vec::new(); rules.len()];
    for (id, store) in stores.iter().enumerate() {
        let not = if store.is_forbidden { Some(store.node) } else { plan.forbidding(store.node).next() };
        not.into_iter().for_each(|not| dependents[not].push(id));
    }
    let with_rule = dependents.into_iter().zip(rules).rev().filter(|(dependents, _)| !dependents.is_empty());
    with_rule
        .filter_map(|(dependents, rule)| Some(Horizon { waiting: rule.cancellable_store()?, dependents }))
        .collect()
}
