//! Subqueries in the condition of an outer join, which cannot be left to a filter above it.

use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, JoinType, lit};

use super::plans::{Plan, are_same, columns, join, project, read_by, substitute};
use super::{Outer, is_in};
use crate::bind::{Binder, column};

impl Binder<'_> {
    /// A subquery that reads only one side is joined to that side first.
    pub(super) fn outer_join(&mut self, left: Plan, right: Plan, kind: JoinType, mut condition: Expr) -> Result<Plan> {
        let wanted = [columns(&left), columns(&right)].concat();
        let mut sides = [left, right];
        for side in &mut sides {
            let mut outer = Outer::new(self, side.clone());
            condition = outer.join_all(condition)?;
            *side = outer.rows;
        }
        let [left, right] = sides;
        let joined = match kind {
            _ if !is_in(&condition) => join(left, right, kind, Some(condition))?,
            JoinType::Right => self.join_through_matches(right, left, JoinType::Left, condition)?,
            _ => self.join_through_matches(left, right, kind, condition)?,
        };
        project(joined, wanted)
    }

    /// Finds the right rows that match each distinct combination of the left values that the condition reads, and then
    /// joins on those values.
    fn join_through_matches(&mut self, left: Plan, right: Plan, kind: JoinType, condition: Expr) -> Result<Plan> {
        let left = self.repeatable(left);
        let read = read_by([&condition], &left);
        let values = self.domain(&left, &read)?;
        let condition = substitute(condition, &read.iter().cloned().zip(values.domain.iter().cloned()).collect())?;
        let mut matching = are_same(&read, &values.domain, left.schema())?;
        let matches = if kind == JoinType::Full {
            // The right rows that match nothing come along, and must not pass for matches of NULLs.
            let name = self.fresh("matched");
            matching.push(column(&name).is_not_null());
            let marked = project(values.plan, values.domain.into_iter().chain([lit(true).alias(name)]))?;
            self.join_through_matches(right, marked, JoinType::Left, condition)?
        } else {
            self.filter_by_subqueries(join(values.plan, right, JoinType::Inner, None)?, condition)?
        };
        join(left, matches, kind, conjunction(matching))
    }
}
