//! The syntax of Postgres that its clients' catalog queries use: arrays, and casts to the catalog's types.

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{self, AccessExpr, DataType, OrderByKind, SelectItem, SetExpr, Subscript};
use mayfly_catalog::SqlType::{Boolean, Integer, Postgres};
use mayfly_catalog::{Error, Member, PgType, Result};

use super::expr::not_if;
use super::scope::Scope;
use super::{Binder, refuse};
use crate::error::{excerpt, syntax};
use crate::functions::postgres_arrays::{FIELD, MEMBER, contains};
use crate::functions::{coalesce, references};
use crate::grammar::parse_expression;
use crate::grammar::type_names::catalog_type;
use crate::names::fold;
use crate::rules::compare::{compare, in_list};
use crate::rules::conditional::balanced;
use crate::rules::postgres::array_of;
use crate::rules::{Origin, Typed};
use crate::types::TEXT;
use crate::values::postgres::{malformed, members};

impl Binder<'_> {
    /// `None` if the type is not one of the catalog's.
    pub(super) fn catalog_cast(&self, value: &Typed, name: &DataType, or_null: bool) -> Option<Result<Typed>> {
        Some(catalog_type(name).transpose()?.and_then(|target| match target {
            Postgres(PgType::Reference(referent)) => {
                references::refer(value.clone(), referent, or_null, &self.environment)
            }
            _ => value.clone().cast(target, or_null),
        }))
    }

    pub(super) fn array(&mut self, items: &[ast::Expr], scope: &Scope) -> Result<Typed> {
        array_of(self.exprs(items, scope)?)
    }

    /// `value op ANY (array)`, or its negation.
    pub(super) fn any_member(
        &mut self,
        value: &ast::Expr,
        op: Operator,
        array: &ast::Expr,
        negated: bool,
        scope: &Scope,
    ) -> Result<Typed> {
        let value = self.expr(value, scope)?;
        let items = match super::labels::unbracketed(array) {
            ast::Expr::Array(array) => self.exprs(&array.elem, scope)?,
            _ => {
                let mut array = self.expr(array, scope)?;
                if array.origin == Origin::Null {
                    array = array.coerce(Member::of(value.sql_type).unwrap_or(Member::Text).array())?;
                }
                match (array.constant_text(), array.member()) {
                    (Some(text), member) if member.is_some() || array.is_untyped() => constants(text, member)?,
                    (None, Some(member)) if op == Operator::Eq => {
                        refuse(&[(value.ignores_case(), "case-insensitive text with ANY or ALL of a computed array")])?;
                        return Ok(Typed::boolean(not_if(negated, contains(array, member, value)?.expr)));
                    }
                    (None, Some(_)) if array.constant().is_some() => return Ok(Typed::null(Boolean)),
                    (None, Some(_)) => {
                        return Err(Error::unsupported("any test but = ANY or <> ALL of a computed array"));
                    }
                    _ => {
                        return Err(syntax(format!("ANY and ALL take a subquery or an array, not {}", array.sql_type)));
                    }
                }
            }
        };
        if op == Operator::Eq && !items.is_empty() && items.iter().all(|item| item.constant().is_some()) {
            return in_list(value, items, negated).map(Typed::boolean);
        }
        items.iter().try_for_each(|_| self.cost.charge_copy(&value))?;
        let tests = items.into_iter().map(|item| compare(value.clone(), op, item)).collect::<Result<_>>()?;
        Ok(Typed::boolean(not_if(negated, balanced(tests, Operator::Or))))
    }

    /// A subscript of an array, or a field of a numbered member.
    pub(super) fn postgres_step(&mut self, value: Typed, step: &AccessExpr, scope: &Scope) -> Result<Typed> {
        match (value.sql_type, value.member(), step) {
            (_, Some(member), AccessExpr::Subscript(Subscript::Index { index })) => {
                let (index, first) = (self.expr(index, scope)?.cast(Integer, false)?, value.first_subscript());
                MEMBER.apply([value, index, first], TEXT).coerce(member.sql_type())
            }
            (Postgres(PgType::Numbered(member)), _, AccessExpr::Dot(ast::Expr::Identifier(name))) => {
                match fold(name).as_str() {
                    "x" => FIELD.apply([value, Typed::integer(0)], TEXT).coerce(member.sql_type()),
                    "n" => FIELD.apply([value, Typed::integer(1)], TEXT).coerce(Integer),
                    other => Err(super::scope::undefined_column(other)),
                }
            }
            (sql_type, ..) => Err(Error::unsupported(format!("{} after type {sql_type}", excerpt(&step.to_string())))),
        }
    }

    /// `ARRAY(query)` is `(SELECT array_agg(c0 ORDER BY c1, ...) FROM (query) AS items (c0, c1, ...))`, where the query
    /// also gives what it is sorted by.
    pub(super) fn array_of_rows(&mut self, query: &ast::Query, scope: &Scope) -> Result<Typed> {
        let is_one_item = matches!(query.body.as_ref(), SetExpr::Select(select)
            if matches!(select.projection[..], [SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. }]));
        if !is_one_item && self.query(query, Some(scope))?.fields.len() != 1 {
            return Err(syntax("this subquery must return only one column"));
        }
        let mut query = query.clone();
        let keys = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(keys)) => keys.clone(),
            _ => Vec::new(),
        };
        let (mut columns, mut order) = (vec!["c0".to_owned()], Vec::new());
        if let SetExpr::Select(select) = query.body.as_mut() {
            let (own, alias) = match select.projection.as_slice() {
                [SelectItem::UnnamedExpr(own)] => (Some(own.clone()), None),
                [SelectItem::ExprWithAlias { expr, alias }] => (Some(expr.clone()), Some(fold(alias))),
                _ => (None, None),
            };
            for key in &keys {
                let is_own = match &key.expr {
                    ast::Expr::Value(_) => true,
                    ast::Expr::Identifier(name) if alias == Some(fold(name)) => true,
                    other => own.as_ref() == Some(other),
                };
                if !is_own {
                    refuse(&[(
                        select.distinct.is_some(),
                        "ARRAY of a DISTINCT query that is sorted by anything else",
                    )])?;
                    let name = format!("c{}", columns.len());
                    let alias = ast::Ident::new(format!("key {name}"));
                    select.projection.push(SelectItem::ExprWithAlias { expr: key.expr.clone(), alias });
                    columns.push(name);
                }
                order.push(format!("c{}{}", if is_own { 0 } else { columns.len() - 1 }, key.options));
            }
        } else {
            refuse(&[(keys.len() > 1, "ARRAY of a set operation with several sort keys")])?;
            order.extend(keys.iter().map(|key| format!("c0{}", key.options)));
        }
        let order = if order.is_empty() { String::new() } else { format!(" ORDER BY {}", order.join(", ")) };
        let frame =
            format!("(SELECT array_agg(c0{order}) FROM (SELECT 1) AS \"array items\" ({}))", columns.join(", "));
        let mut frame = parse_expression(&frame)?;
        if let ast::Expr::Subquery(outer) = &mut frame
            && let SetExpr::Select(select) = outer.body.as_mut()
            && let ast::TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
        {
            **subquery = query;
        }
        let array = self.expr(&frame, scope)?;
        let empty = Typed::new(Typed::text("{}").expr, array.sql_type);
        coalesce(vec![array, empty])
    }
}

/// The members of a constant array. Without a type they are as untyped as it is.
fn constants(text: &str, member: Option<Member>) -> Result<Vec<Typed>> {
    if member.is_none() && !text.trim_start().starts_with('{') {
        return Err(malformed(text));
    }
    let constant = |item: Option<std::borrow::Cow<str>>| {
        let item = item.map_or_else(Typed::untyped_null, |text| Typed { origin: Origin::Quoted, ..Typed::text(text) });
        member.into_iter().try_fold(item, |item, member| item.coerce(member.sql_type()))
    };
    members(text)?.into_iter().map(constant).collect()
}
