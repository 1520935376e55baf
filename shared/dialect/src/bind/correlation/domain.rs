//! Neumann and Kemper's unnesting. The subquery is computed once for each distinct combination of its arguments, its
//! *domain*, and then needs only to be matched on those:
//!
//! ```text
//! count of b where b.k < $k    =>    (d.k, count of b join domain d on b.k < d.k grouped by d.k) where d.k = $k
//! ```
//!
//! A SUPER value that the subquery unnests is in the domain as a digest. It would otherwise be hashed and compared, whole,
//! for each of its own elements.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::*;
use itertools::Itertools;
use mayfly_catalog::Error;

use super::lift::Lifted;
use super::plans::*;
use super::{Correlated, is_correlated};
use crate::IntoDataFusion;
use crate::bind::cost::Spent;
use crate::bind::{Binder, column, from};
use crate::functions::documents::conversions::digest;
use crate::operators::{Marked, Purpose};

/// What a domain costs besides its copy of the outer plan. Its joins have computed keys, which are slow to optimise.
const DOMAIN: Spent = Spent { relations: 40, nodes: 0 };

/// A plan that is computed for each value of a domain, and the columns that hold those values.
#[derive(Clone)]
pub(super) struct ForEach {
    pub plan: Plan,
    pub domain: Vec<Expr>,
}

impl<'b> Binder<'b> {
    /// `outer` must give the same rows each time that it is run.
    pub(super) fn over_domain(
        &mut self,
        outer: Plan,
        subquery: &Correlated,
        compute: impl FnOnce(&mut Unnester<'_, 'b>) -> Result<ForEach>,
    ) -> Result<Lifted> {
        let mut unnester =
            Unnester { binder: self, outer, subquery, digested: digested(subquery)?, shared: HashMap::new() };
        let each = compute(&mut unnester)?;
        let conditions = are_same(&each.domain, &unnester.keys(&subquery.parameters), each.plan.schema())?;
        Ok(Lifted { conditions, plan: each.plan })
    }

    /// The distinct combinations of some values.
    pub(super) fn domain(&mut self, outer: &Plan, values: &[Expr]) -> Result<ForEach> {
        self.cost.charge(DOMAIN).and_then(|()| self.cost.charge_plan(outer)).df()?;
        let each = self.with_new_domain(ForEach { plan: outer.clone(), domain: values.to_vec() }, Vec::new())?;
        Ok(ForEach { plan: distinct(each.plan, each.domain.clone())?, ..each })
    }

    /// The `kept` columns, and the domain under new names.
    fn with_new_domain(&mut self, each: ForEach, kept: Vec<Expr>) -> Result<ForEach> {
        let names = each.domain.iter().map(|_| self.fresh("outer")).collect_vec();
        under_names(each, kept, &names)
    }
}

pub(super) struct Unnester<'u, 'b> {
    binder: &'u mut Binder<'b>,
    outer: Plan,
    subquery: &'u Correlated,
    /// The places of the parameters for which the domain holds digests.
    digested: Vec<usize>,
    /// What has become of the plans that are computed once for several uses.
    shared: HashMap<usize, ForEach>,
}

impl Unnester<'_, '_> {
    pub(super) fn push(&mut self, plan: &Plan) -> Result<ForEach> {
        if !is_correlated(plan) {
            let each = self.domain()?;
            return Ok(ForEach { plan: join(plan.clone(), each.plan, JoinType::Inner, None)?, ..each });
        }
        let reads_digested = self.digested.iter().any(|at| reads(plan, &self.subquery.parameters[*at]));
        match plan.as_ref() {
            LogicalPlan::Filter(node) if reads_digested => {
                let (each, values) = self.push_with_values(&node.input)?;
                Ok(ForEach { plan: filter(each.plan, vec![self.localize(&node.predicate, &values)?])?, ..each })
            }
            LogicalPlan::Projection(node) if reads_digested => {
                let (each, values) = self.push_with_values(&node.input)?;
                let exprs = [self.localize_named(&node.expr, &values)?, each.domain.clone()].concat();
                Ok(ForEach { plan: project(each.plan, exprs)?, ..each })
            }
            LogicalPlan::Aggregate(node) => self.push_aggregate(node),
            LogicalPlan::Join(node) => self.push_join(node),
            LogicalPlan::Limit(node) => self.push_limit(node),
            LogicalPlan::Sort(node) => self.push(&node.input),
            LogicalPlan::SubqueryAlias(node) => self.push_alias(node),
            LogicalPlan::Union(node) => self.push_union(node),
            LogicalPlan::Filter(node) => self.push_through(&node.input, |this, input, domain| {
                filter(input, vec![this.localize(&node.predicate, domain)?])
            }),
            LogicalPlan::Projection(node) => self.push_through(&node.input, |this, input, domain| {
                project(input, [this.localize_named(&node.expr, domain)?, domain.to_vec()].concat())
            }),
            LogicalPlan::Window(node) => self.push_through(&node.input, |this, input, domain| {
                window_within(input, this.localize_named(&node.window_expr, domain)?, domain)
            }),
            LogicalPlan::Unnest(node) => self.push_through(&node.input, |_, input, _| {
                let unnest = Unnest::try_new(input, node.exec_columns.clone(), node.options.clone())?;
                Ok(Arc::new(LogicalPlan::Unnest(unnest)))
            }),
            _ => match Marked::of(plan) {
                Some(Marked { purpose: Purpose::Shared(id), input }) => self.push_shared(*id, input),
                _ => Err(Error::unsupported("a recursive query that reads a column of an enclosing query")).df(),
            },
        }
    }

    /// The groups that have rows.
    pub(super) fn push_groups(&mut self, node: &Aggregate) -> Result<ForEach> {
        self.push_through(&node.input, |this, input, domain| {
            let with_domain = |keys: &Vec<Expr>| [keys, domain].concat();
            let keys = match &node.group_expr[..] {
                [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => {
                    vec![grouping_set(sets.iter().map(with_domain).collect())]
                }
                _ => with_domain(&node.group_expr),
            };
            let groups = Aggregate::try_new(input, keys, this.localize_named(&node.aggr_expr, domain)?)?;
            Ok(Arc::new(LogicalPlan::Aggregate(groups)))
        })
    }

    fn domain(&mut self) -> Result<ForEach> {
        self.binder.domain(&self.outer, &self.keys(&self.subquery.arguments))
    }

    /// What stands in the domain for the parameters, or for their arguments.
    fn keys(&self, values: &[Expr]) -> Vec<Expr> {
        let mut keys = values.to_vec();
        self.digested.iter().for_each(|at| keys[*at] = digest(values[*at].clone()));
        keys
    }

    /// Also gives a column with the value of each parameter, digested or not.
    fn push_with_values(&mut self, input: &Plan) -> Result<(ForEach, Vec<Expr>)> {
        let arguments = &self.subquery.arguments;
        let wanted = self.keys(arguments).into_iter().chain(self.digested.iter().map(|at| arguments[*at].clone()));
        let ForEach { plan: known, domain: mut keys } = self.binder.domain(&self.outer, &wanted.collect_vec())?;
        let (whole, mut values) = (keys.split_off(arguments.len()), keys.clone());
        self.digested.iter().zip(whole).for_each(|(at, value)| values[*at] = value);
        if !is_correlated(input) {
            return Ok((ForEach { plan: join(input.clone(), known, JoinType::Inner, None)?, domain: keys }, values));
        }
        let each = self.push(input)?;
        let matching = conjunction(are_same(&each.domain, &keys, each.plan.schema())?);
        Ok((ForEach { plan: join(each.plan, known, JoinType::Inner, matching)?, ..each }, values))
    }

    /// Replaces parameters by the domain's columns.
    fn localize(&self, expr: &Expr, domain: &[Expr]) -> Result<Expr> {
        substitute(expr.clone(), &self.subquery.parameters.iter().cloned().zip(domain.iter().cloned()).collect())
    }

    /// The same for expressions that are columns of their node, which keep their names.
    fn localize_named(&self, exprs: &[Expr], domain: &[Expr]) -> Result<Vec<Expr>> {
        let named = |expr: &Expr| match expr.contains_outer() {
            true => self.localize(expr, domain)?.alias_if_changed(expr.schema_name().to_string()),
            false => Ok(expr.clone()),
        };
        exprs.iter().map(named).collect()
    }

    fn push_through(
        &mut self,
        input: &Plan,
        node: impl FnOnce(&mut Self, Plan, &[Expr]) -> Result<Plan>,
    ) -> Result<ForEach> {
        let ForEach { plan, domain } = self.push(input)?;
        Ok(ForEach { plan: node(self, plan, &domain)?, domain })
    }

    /// A grand total has a row even for arguments that nothing matches.
    fn push_aggregate(&mut self, node: &Aggregate) -> Result<ForEach> {
        let groups = self.push_groups(node)?;
        let (keys, totals) = match &node.group_expr[..] {
            [Expr::GroupingSet(all @ GroupingSet::GroupingSets(sets))] => {
                (all.distinct_expr(), sets.iter().filter(|set| set.is_empty()).count())
            }
            keys => (Vec::new(), usize::from(keys.is_empty())),
        };
        match totals {
            0 => return Ok(groups),
            1 => {}
            _ => return Err(Error::unsupported("a correlated subquery with several empty grouping sets")).df(),
        }
        let all = self.domain()?;
        let matching = conjunction(are_same(&all.domain, &groups.domain, all.plan.schema())?);
        let joined = join(all.plan, groups.plan, JoinType::Left, matching)?;
        let mut exprs = keys.into_iter().cloned().collect_vec();
        for call in &node.aggr_expr {
            let name = call.schema_name().to_string();
            exprs.push(with_empty_value(column(&name), call, joined.schema())?.alias_if_changed(name)?);
        }
        Ok(ForEach { plan: project(joined, [exprs, all.domain.clone()].concat())?, domain: all.domain })
    }

    fn push_alias(&mut self, node: &SubqueryAlias) -> Result<ForEach> {
        let ForEach { plan, domain } = self.push(&node.input)?;
        let qualified = |own: &Column| Expr::Column(Column::new(Some(node.alias.clone()), &own.name));
        Ok(ForEach {
            plan: Arc::new(LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(plan, node.alias.clone())?)),
            domain: domain.iter().filter_map(Expr::try_as_col).map(qualified).collect(),
        })
    }

    fn push_limit(&mut self, node: &Limit) -> Result<ForEach> {
        self.push_through(&node.input, |this, input, domain| {
            let order = order_under(node).iter().map(|key| Ok(key.with_expr(this.localize(&key.expr, domain)?)));
            let order = order.collect::<Result<_>>()?;
            this.binder.limit_within(input, node, order, domain)
        })
    }

    fn push_shared(&mut self, id: usize, input: &Plan) -> Result<ForEach> {
        if !self.shared.contains_key(&id) {
            let each = self.push(input)?;
            self.shared.insert(id, ForEach { plan: self.binder.shared(each.plan), ..each });
        }
        self.binder.with_new_domain(self.shared[&id].clone(), columns(input))
    }

    fn push_union(&mut self, node: &Union) -> Result<ForEach> {
        let names = self.subquery.parameters.iter().map(|_| self.binder.fresh("outer")).collect_vec();
        let arms = node.inputs.iter().map(|arm| Ok(under_names(self.push(arm)?, columns(arm), &names)?.plan));
        let plan = Arc::new(LogicalPlan::Union(Union::try_new_with_loose_types(arms.collect::<Result<_>>()?)?));
        Ok(ForEach { plan, domain: names.iter().map(|name| column(name)).collect() })
    }

    /// The domain goes to each side whose rows are kept, and to any other that reads it.
    fn push_join(&mut self, node: &Join) -> Result<ForEach> {
        let kind = node.join_type;
        let keeps_right = kind == JoinType::Right || kind == JoinType::Inner && !is_correlated(&node.left);
        let (kept, other) = if keeps_right { (&node.right, &node.left) } else { (&node.left, &node.right) };
        let (kept, mut other) = (self.push(kept)?, ForEach { plan: other.clone(), domain: Vec::new() });
        if kind == JoinType::Full || is_correlated(&other.plan) {
            other = self.push(&other.plan)?;
        }
        let mut conditions = are_same(&kept.domain, &other.domain, kept.plan.schema())?;
        conditions.extend(node.filter.as_ref().map(|own| self.localize(own, &kept.domain)).transpose()?);
        let (left, right) = if keeps_right { (other.plan, kept.plan) } else { (kept.plan, other.plan) };
        let plan = Arc::new(from::join(left, right, kind, node.on.clone(), conjunction(conditions))?);
        if kind != JoinType::Full {
            return Ok(ForEach { plan, domain: kept.domain });
        }
        let either = |(left, right): (Expr, Expr)| when(left.clone().is_null(), right).otherwise(left);
        let domain = kept.domain.into_iter().zip(other.domain).map(either).try_collect()?;
        self.binder.with_new_domain(ForEach { plan, domain }, [columns(&node.left), columns(&node.right)].concat())
    }
}

/// The binary parameters of a subquery that unnests, if only filters and projections read them.
fn digested(Correlated { plan, parameters, .. }: &Correlated) -> Result<Vec<usize>> {
    let mut places = Vec::new();
    if plan.exists(|node| Ok(matches!(node, LogicalPlan::Unnest(_))))? {
        for (at, parameter) in parameters.iter().enumerate() {
            let is_plain = |node: &LogicalPlan| matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Projection(_));
            let is_binary = parameter.get_type(plan.schema())? == DataType::BinaryView;
            if is_binary && !plan.exists(|node| Ok(!is_plain(node) && reads(node, parameter)))? {
                places.push(at);
            }
        }
    }
    Ok(places)
}

/// Whether the node's own expressions do.
fn reads(node: &LogicalPlan, parameter: &Expr) -> bool {
    node.expressions().iter().any(|expr| expr.exists(|part| Ok(part == parameter)).unwrap_or(true))
}

fn under_names(each: ForEach, kept: Vec<Expr>, names: &[String]) -> Result<ForEach> {
    let values = each.domain.into_iter().zip(names).map(|(value, name)| value.alias(name));
    let plan = project(each.plan, kept.into_iter().chain(values))?;
    Ok(ForEach { plan, domain: names.iter().map(|name| column(name)).collect() })
}
