//! UNION, INTERSECT and EXCEPT.

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Union};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};
use itertools::Itertools;
use mayfly_catalog::{Error, Result};

use super::from::join;
use super::scope::{Field, Scope};
use super::{Binder, Rows, column};
use crate::IntoSql;
use crate::error::syntax;
use crate::rules::Typed;
use crate::rules::coerce::unify;

impl Binder<'_> {
    /// A chain is walked in a loop, and each run of unions in it becomes one node.
    pub(super) fn set_expr(&mut self, body: &SetExpr, outer: Option<&Scope>) -> Result<Rows> {
        let (mut steps, mut first) = (Vec::new(), body);
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = first {
            steps.push((*op, *set_quantifier, right));
            first = left;
        }
        // The first `distinct` of the arms are to have their duplicates removed.
        let (mut arms, mut distinct) = (vec![self.operand(first, outer)?], 0);
        for (op, quantifier, right) in steps.into_iter().rev() {
            let right = self.set_expr(right, outer)?;
            check_widths(&arms[0], &right, &op.to_string())?;
            match (op, quantifier) {
                (SetOperator::Union, SetQuantifier::All) => arms.push(right),
                (SetOperator::Union, SetQuantifier::None | SetQuantifier::Distinct) => {
                    arms.push(right);
                    distinct = arms.len();
                }
                (_, SetQuantifier::None | SetQuantifier::Distinct | SetQuantifier::All) => {
                    let left = self.union(arms, std::mem::take(&mut distinct))?;
                    arms = vec![self.compare_sets(left, op, right, quantifier == SetQuantifier::All)?];
                }
                _ => return Err(Error::unsupported(format!("{op} {quantifier}"))),
            }
        }
        self.union(arms, distinct)
    }

    pub(super) fn union(&mut self, mut arms: Vec<Rows>, distinct: usize) -> Result<Rows> {
        if distinct > 0 {
            let rest = arms.split_off(distinct);
            let all = self.union(arms, 0)?;
            arms = [self.distinct(all)?].into_iter().chain(rest).collect();
        }
        let arms = match <[Rows; 1]>::try_from(arms) {
            Ok([only]) => return Ok(only),
            Err(arms) => unify_arms(arms, "UNION")?,
        };
        let names = arms[0].fields.iter().map(|field| self.fresh(&field.name)).collect_vec();
        let fields = arms[0].fields.iter().zip(&names).enumerate().map(|(index, (field, name))| {
            let blanks = arms.iter().any(|arm| arm.fields[index].value.blanks);
            Field::new(&field.name, Typed { blanks, ..field.value.with_expr(column(name)) })
        });
        let (fields, depth) = (fields.collect(), arms.iter().map(|arm| arm.depth).max().unwrap_or(0));
        let inputs = arms.into_iter().map(|arm| {
            let exprs =
                arm.fields.iter().zip(&names).map(|(field, name)| field.value.expr.clone().alias(name)).collect();
            arm.select(exprs).map(|arm| arm.plan)
        });
        let plan = LogicalPlan::Union(Union::try_new_with_loose_types(inputs.try_collect()?).sql()?);
        Rows { depth, ..Rows::new(plan, fields) }.deeper()
    }

    fn operand(&mut self, body: &SetExpr, outer: Option<&Scope>) -> Result<Rows> {
        match body {
            SetExpr::Select(select) => {
                let (rows, _) = self.select(select, &[], outer)?;
                self.limit(rows, select.top.as_ref(), None, None, outer)
            }
            SetExpr::Query(query) => self.query(query, outer),
            SetExpr::Values(values) => self.values(values, outer),
            _ => Err(Error::unsupported("TABLE as a query")),
        }
    }

    /// INTERSECT and EXCEPT, in which NULLs match. With ALL, a row's second copy matches only a second copy.
    fn compare_sets(&mut self, left: Rows, op: SetOperator, right: Rows, keeps_copies: bool) -> Result<Rows> {
        let mut sides = Vec::new();
        for side in unify_arms(vec![left, right], &op.to_string())? {
            let mut side = self.project(side.clone(), side.fields, true)?;
            if !keeps_copies {
                // Before the join, which would otherwise go through every pair of equal rows.
                side = self.distinct(side)?;
            }
            let mut keys = side.fields.iter().map(|field| field.value.clone().strict_key()).collect_vec();
            if keeps_copies {
                let number;
                (side.plan, number) = self.numbered(side.plan, keys.clone(), Vec::new()).sql()?;
                keys.push(number);
            }
            sides.push((side, keys));
        }
        let ((left, left_keys), (right, right_keys)) = (sides.remove(0), sides.remove(0));
        let on: Vec<(Expr, Expr)> = left_keys.into_iter().zip(right_keys).collect();
        let kind = if op == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
        let left = Rows { depth: left.depth.max(right.depth), ..left };
        left.then(|left| join(left, right.plan, kind, on, None))?.deeper()
    }
}

pub(super) fn check_widths(left: &Rows, right: &Rows, op: &str) -> Result<()> {
    match (left.fields.len(), right.fields.len()) {
        (left, right) if left == right => Ok(()),
        (left, right) => {
            Err(syntax(format!("each {op} query must have the same number of columns, not {left} and {right}")))
        }
    }
}

/// Converts each column's fields to their common type.
fn unify_arms(mut arms: Vec<Rows>, op: &str) -> Result<Vec<Rows>> {
    for index in 0..arms[0].fields.len() {
        let values = unify(arms.iter().map(|arm| arm.fields[index].value.clone()).collect(), op)?;
        arms.iter_mut().zip(values).for_each(|(arm, value)| arm.fields[index].value = value);
    }
    Ok(arms)
}
