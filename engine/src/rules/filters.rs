use std::ops::Range;

use bdpl_compiler::{Filter, NodeId};
use bdpl_sparql::{Context, Expr, Row};

use crate::matches::Member;
use crate::program::Builder;

/// The filters of an operator, which may look at the members of several blocks.
#[derive(Debug)]
pub(super) struct Filters(Vec<Compiled>);

#[derive(Debug)]
struct Compiled {
    expression: Expr,
    branch: Option<Range<NodeId>>,
    block: Option<NodeId>,
}

impl Filters {
    pub fn new(filters: &[Filter], builder: &Builder<'_>) -> Self {
        let compile = |filter: &Filter| Compiled {
            expression: builder.expression(&filter.expression),
            branch: filter.branch.clone(),
            block: filter.block,
        };
        Self(filters.iter().map(compile).collect())
    }

    #[inline]
    pub fn hold<R: Row + ?Sized>(&self, row: &R, members: [&[Member]; 2], context: &mut Context) -> bool {
        let member_in = |nodes: &Range<NodeId>| {
            members.into_iter().flatten().find(|member| nodes.contains(&(member.block as usize)))
        };
        self.0.iter().all(|Compiled { expression, branch, block }| {
            let event = block.and_then(|block| member_in(&(block..block + 1))).map(|member| &member.event);
            branch.as_ref().is_some_and(|branch| member_in(branch).is_none())
                || expression.holds(row, event, context)
        })
    }
}
