//! Recursive WITH queries and CONNECT BY.

use std::sync::Arc;

use arrow::datatypes::{Field as ArrowField, Schema};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::logical_expr::{JoinType, LogicalPlan, RecursiveQuery};
use datafusion::sql::sqlparser::ast::{self, ConnectByKind, SetExpr, SetOperator, SetQuantifier};
use itertools::Itertools;
use mayfly_catalog::{Error, Result};

use super::cost::Spent;
use super::from::{join, rename_columns};
use super::query::WithQuery;
use super::scope::{Field, Scope};
use super::set_operation::check_widths;
use super::{Binder, Rows, column, refuse};
use crate::error::syntax;
use crate::grammar::search::own_nodes;
use crate::limits::DEFAULT_RECURSION_ROWS;
use crate::names::{fold, parts};
use crate::operators::{Marked, Purpose};
use crate::rules::operators::arithmetic;
use crate::rules::{Origin, Typed};
use crate::types::{Family, TEXT};
use crate::{Arithmetic, arrow_type};

/// The rows of CONNECT BY.
pub(super) struct Hierarchy {
    pub rows: Rows,
    pub level: Field,
    /// The same plan with the fields of each row's parent, if the query asks for those.
    pub parents: Option<Rows>,
}

impl Binder<'_> {
    /// `None` if the query does not name itself. Its columns have the types of its first part.
    pub(super) fn recursive(&mut self, cte: &ast::Cte, outer: Option<&Scope>) -> Result<Option<Rows>> {
        let (mut query, name) = (cte.query.as_ref(), fold(&cte.alias.name));
        let has_clauses = |query: &ast::Query| {
            query.with.is_some() || query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some()
        };
        while let SetExpr::Query(bracketed) = query.body.as_ref()
            && !has_clauses(query)
        {
            query = bracketed;
        }
        let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right } = query.body.as_ref() else {
            return Ok(None);
        };
        if !names_table(right, &name) {
            return Ok(None);
        }
        refuse(&[(has_clauses(query), "WITH, ORDER BY or LIMIT in a recursive query")])?;
        let mut first = rename_columns(self.set_expr(left, outer)?, &cte.alias)?;
        for Field { value, .. } in &mut first.fields {
            // Later steps may make longer strings, and add blanks.
            if value.sql_type.is_text() {
                *value = Typed { blanks: true, ..value.clone().coerce(TEXT)? }.collated(value.collation);
            }
            value.origin = Origin::Typed;
        }
        let rows = self.recursion(&name, first, *set_quantifier != SetQuantifier::All, |binder, work| {
            let level = Some(Scope::level(outer));
            binder.with_queries.push(WithQuery {
                name: name.clone(),
                rows: work,
                cost: Spent::RELATION,
                level,
                uses: 0,
            });
            let next = binder.set_expr(right, outer);
            let uses = binder.with_queries.pop().map_or(0, |own| own.uses);
            next.and_then(|next| {
                refuse(&[(uses > 1, "a recursive query that names itself more than once")]).map(|()| next)
            })
        });
        rows.map(Some)
    }

    /// Each root, and then each row once for every path that leads to it.
    pub(super) fn hierarchy(
        &mut self,
        input: Rows,
        select: &ast::Select,
        order_by: &[ast::OrderByExpr],
        outer: Option<&Scope>,
    ) -> Result<Hierarchy> {
        let (start, link) = clauses(&select.connect_by)?;
        let is_prior = |node: &ast::Expr| matches!(node, ast::Expr::Prior(_));
        let in_order = order_by.iter().any(|item| !own_nodes(item, is_prior).is_empty());
        let keeps_parents = in_order || own_nodes(select, is_prior).len() > own_nodes(link, is_prior).len();
        let (width, input) = (input.fields.len(), Rows { plan: self.repeatable(input.plan), ..input });
        let row = |level: Typed, parent: Vec<Field>| {
            let parent = parent.into_iter().filter(|_| keeps_parents);
            input.fields.iter().cloned().chain([Field::new("level", level)]).chain(parent).collect_vec()
        };

        let mut roots = input.clone();
        if let Some(start) = start {
            let level = [Field::new("level", Typed::integer(1))];
            let scope = Scope { aliases: &level, ..Scope::of(&input, outer) };
            roots = roots.filter(self.plain_condition(start, &scope, "START WITH")?)?;
        }
        let absent = |field: &Field| Field {
            value: field.value.with_expr(Typed::null(field.value.sql_type).expr),
            ..field.clone()
        };
        roots.fields = row(Typed::integer(1), input.fields.iter().map(absent).collect());

        let mut rows = self.recursion("hierarchy", roots, false, |binder, work| {
            let level = arithmetic(work.fields[width].value.clone(), Arithmetic::Add, Typed::integer(1))?;
            let children =
                input.clone().then(|children| join(work.plan, children, JoinType::Inner, Vec::new(), None))?;
            let parents = Rows { fields: work.fields[..width].to_vec(), ..children.clone() };
            let aliases = [Field::new("level", level.clone())];
            let scope = Scope { aliases: &aliases, parents: Some(&parents), ..Scope::of(&children, outer) };
            let linked = binder.plain_condition(link, &scope, "CONNECT BY")?;
            Ok(Rows { fields: row(level, parents.fields), ..children.filter(linked)? })
        })?;
        let mut hidden = rows.fields.split_off(width);
        let level = hidden.remove(0);
        Ok(Hierarchy { parents: keeps_parents.then(|| Rows { fields: hidden, ..rows.clone() }), rows, level })
    }

    /// `PRIOR operand`.
    pub(super) fn prior(&mut self, operand: &ast::Expr, scope: &Scope) -> Result<Typed> {
        let parents = scope.parents.ok_or_else(|| syntax("PRIOR needs a row's parent, and here there is none"))?;
        self.expr(operand, &Scope::of(parents, scope.outer))
    }

    /// The `first` rows, and what `step` makes of the latest rows, until it makes none.
    fn recursion(
        &mut self,
        name: &str,
        first: Rows,
        is_distinct: bool,
        step: impl FnOnce(&mut Self, Rows) -> Result<Rows>,
    ) -> Result<Rows> {
        // DataFusion tells the rows that it has had by their bytes.
        let ignores_case = first.fields.iter().any(|field| field.value.ignores_case());
        refuse(&[(is_distinct && ignores_case, "a recursive UNION without ALL of case-insensitive text")])?;
        let names = first.fields.iter().map(|field| self.fresh(&field.name)).collect_vec();
        let named =
            |(field, name): (&Field, &String)| Field { value: field.value.with_expr(column(name)), ..field.clone() };
        let fields = first.fields.iter().zip(&names).map(named).collect_vec();
        let types = fields.iter().map(|field| arrow_type(field.value.sql_type));
        let schema =
            Schema::new(names.iter().zip(types).map(|(name, held)| ArrowField::new(name, held, true)).collect_vec());
        let table = self.unique(name);
        let work = self.scan(&table, Arc::new(CteWorkTable::new(&table, Arc::new(schema))), fields.clone())?;
        let next = step(self, work)?;
        check_widths(&first, &next, "UNION")?;

        let depth = first.depth.max(next.depth);
        let [first, next] = [first, next].map(|part| {
            let exprs = part.fields.iter().zip(&fields).zip(&names).map(|((own, wanted), name)| {
                let (value, sql_type) = (own.value.clone(), wanted.value.sql_type);
                let value = if value.sql_type == sql_type { value } else { value.assign(&wanted.name, sql_type)? };
                Ok::<_, Error>(value.expr.alias(name))
            });
            part.clone().select(exprs.try_collect()?)
        });
        let setting = self.environment.setting("max_recursion_rows").and_then(|rows| rows.parse().ok());
        let purpose = Purpose::Step { max_rows: setting.unwrap_or(DEFAULT_RECURSION_ROWS) };
        let next = Arc::new(Marked { purpose, input: next?.plan }.into());
        let rows = first?
            .then(|first| RecursiveQuery::try_new(table, first, next, is_distinct).map(LogicalPlan::RecursiveQuery))?;
        Rows { fields, depth, ..rows }.deeper()
    }
}

/// The conditions of START WITH and of CONNECT BY.
fn clauses(written: &[ConnectByKind]) -> Result<(Option<&ast::Expr>, &ast::Expr)> {
    let (mut starts, mut links) = (Vec::new(), Vec::new());
    for clause in written {
        match clause {
            ConnectByKind::StartWith { condition, .. } => starts.push(condition.as_ref()),
            ConnectByKind::ConnectBy { nocycle: true, .. } => return Err(Error::unsupported("NOCYCLE")),
            ConnectByKind::ConnectBy { relationships, .. } => links.extend(relationships),
        }
    }
    match (&starts[..], &links[..]) {
        ([] | [_], [link]) => Ok((starts.first().copied(), *link)),
        _ => Err(syntax("a hierarchy needs one condition in CONNECT BY, and may have one in START WITH")),
    }
}

fn names_table(body: &SetExpr, name: &str) -> bool {
    use std::ops::ControlFlow::{Break, Continue};
    ast::visit_relations(body, |table| if parts(table) == [name] { Break(()) } else { Continue(()) }).is_break()
}
