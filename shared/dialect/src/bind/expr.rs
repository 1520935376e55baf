//! Expressions.

use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, UnaryOperator, Value,
};
use itertools::Itertools;
use mayfly_catalog::{Error, Result};

use super::cost::too_deep;
use super::labels::trim_function;
use super::literal::{interval_literal, literal};
use super::scope::Scope;
use super::subquery::Position;
use super::{Binder, grouping};
use crate::Arithmetic;
use crate::error::{excerpt, syntax};
use crate::functions::system_information::BARE;
use crate::functions::{math, patterns, postgres_arrays, strings};
use crate::grammar::tokens::{IS_DISTINCT_FROM, IS_NOT_DISTINCT_FROM};
use crate::limits::MAX_BRACKETS;
use crate::names::fold;
use crate::rules::Typed;
use crate::rules::compare::{compare, in_list};
use crate::rules::conditional::{balanced, case, switch};
use crate::rules::operators::{arithmetic, negate};
use crate::rules::shields::guard_operands;
use crate::types::Family;

impl Binder<'_> {
    pub(super) fn expr(&mut self, syntax: &ast::Expr, scope: &Scope) -> Result<Typed> {
        self.expr_at(syntax, scope, Position::Value)
    }

    /// The condition of WHERE, ON, HAVING or QUALIFY.
    pub(super) fn condition(&mut self, syntax: &ast::Expr, scope: &Scope, clause: &str) -> Result<Expr> {
        self.expr_at(syntax, scope, Position::Filtering)?.condition(clause)
    }

    /// The same for a clause that comes before grouping.
    pub(super) fn plain_condition(&mut self, syntax: &ast::Expr, scope: &Scope, clause: &str) -> Result<Expr> {
        let condition = self.condition(syntax, scope, clause)?;
        grouping::forbid_aggregates(&condition, clause).map(|()| condition)
    }

    /// An expression of a clause that comes before grouping.
    pub(super) fn plain_expr(&mut self, syntax: &ast::Expr, scope: &Scope, clause: &str) -> Result<Typed> {
        let value = self.expr(syntax, scope)?;
        grouping::forbid_aggregates(&value.expr, clause)?;
        Ok(value)
    }

    pub(super) fn exprs<'e>(
        &mut self,
        list: impl IntoIterator<Item = &'e ast::Expr>,
        scope: &Scope,
    ) -> Result<Vec<Typed>> {
        list.into_iter().map(|syntax| self.expr(syntax, scope)).collect()
    }

    fn expr_at(&mut self, syntax: &ast::Expr, scope: &Scope, position: Position) -> Result<Typed> {
        if self.cost.nesting > 2 * MAX_BRACKETS {
            return Err(too_deep());
        }
        self.cost.nesting += 1;
        let value = self.any_expr(syntax, scope, position);
        self.cost.nesting -= 1;
        let value = value?;
        if value.constant().is_none() {
            self.cost.check(&value.expr)?;
        }
        Ok(value)
    }

    fn any_expr(&mut self, syntax: &ast::Expr, scope: &Scope, position: Position) -> Result<Typed> {
        use ast::Expr as Syntax;
        if let Some((_, value)) = scope.written.iter().find(|(written, _)| written == syntax) {
            return Ok(value.clone());
        }
        match syntax {
            Syntax::Value(value) => match (&value.value, &self.unbound) {
                (Value::Placeholder(name), _) if let Some(argument) = self.function_argument(name, scope) => argument,
                (Value::Placeholder(name), Some(unbound)) => unbound.value(name),
                (value, _) => literal(value),
            },
            Syntax::Identifier(name) => self.identifier(name, scope),
            Syntax::CompoundIdentifier(names) => self.dotted(names, scope),
            Syntax::CompoundFieldAccess { root, access_chain } => self.navigate(root, access_chain, scope),
            Syntax::Nested(inner) => self.expr_at(inner, scope, position),
            Syntax::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.junction(syntax, op, scope, position)
            }
            Syntax::BinaryOp { left, op: BinaryOperator::Overlaps, right }
                if let (Syntax::Tuple(left), Syntax::Tuple(right)) = (left.as_ref(), right.as_ref())
                    && left.len() == 2 =>
            {
                let bounds = self.exprs(left.iter().chain(right), scope)?;
                self.function("overlaps", bounds)
            }
            Syntax::BinaryOp { left, op, right }
                if matches!((&**left, &**right), (Syntax::Tuple(_), _) | (_, Syntax::Tuple(_))) =>
            {
                self.compare_rows(left, op, right, scope)
            }
            Syntax::Prior(operand) => self.prior(operand, scope),
            Syntax::OuterJoin(marked) if scope.reads_marks => self.expr(marked, scope),
            Syntax::BinaryOp { .. } => self.operator_chain(syntax, scope),
            Syntax::UnaryOp { op, expr } => self.unary(op, expr, scope),
            Syntax::Function(function) => self.call(function, scope),
            Syntax::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), scope)
            }
            Syntax::Interval(interval) => interval_literal(interval),
            Syntax::TypedString(typed) => self.cast(literal(&typed.value.value)?, &typed.data_type, false),
            Syntax::Cast {
                kind: kind @ (CastKind::Cast | CastKind::DoubleColon | CastKind::TryCast),
                expr,
                data_type,
                array: false,
                format: None,
            } => {
                let value = self.expr(expr, scope)?;
                self.cast(value, data_type, *kind == CastKind::TryCast)
            }
            Syntax::Convert { is_try: false, expr, data_type: Some(data_type), charset: None, styles, .. }
                if styles.is_empty() =>
            {
                let value = self.expr(expr, scope)?;
                self.cast(value, data_type, false)
            }
            Syntax::Array(array) if array.named => self.array(&array.elem, scope),
            Syntax::Subquery(query) => self.scalar_subquery(query, scope),
            Syntax::Exists { subquery, negated } => self.exists(subquery, *negated, scope).map(Typed::boolean),
            Syntax::InSubquery { expr, subquery, negated } => {
                self.any_row(expr, Operator::Eq, subquery, *negated, scope, position).map(Typed::boolean)
            }
            Syntax::AnyOp { left, compare_op, right, .. } | Syntax::AllOp { left, compare_op, right } => {
                let is_all = matches!(syntax, Syntax::AllOp { .. });
                // `x < ALL (...)` is `NOT x >= ANY (...)`.
                let op = comparison(compare_op).and_then(|op| if is_all { op.negate() } else { Some(op) });
                let op = op.ok_or_else(|| Error::unsupported("ANY or ALL with anything but a comparison"))?;
                let Syntax::Subquery(query) = right.as_ref() else {
                    return self.any_member(left, op, right, is_all, scope);
                };
                self.any_row(left, op, query, is_all, scope, position).map(Typed::boolean)
            }
            _ => match self.predicate(syntax, scope)? {
                Some(test) => Ok(Typed::boolean(test)),
                None => self.special_function(syntax, scope),
            },
        }
    }

    fn identifier(&mut self, name: &ast::Ident, scope: &Scope) -> Result<Typed> {
        match (fold(name).as_str(), name.quote_style) {
            ("sysdate", None) => self.function("sysdate", Vec::new()),
            ("default", None) => Err(syntax("DEFAULT can be only a whole value in the VALUES of an INSERT")),
            (bare, None) if BARE.contains(&bare) => {
                self.dotted([name], scope).or_else(|_| self.function(bare, Vec::new()))
            }
            _ => self.dotted([name], scope),
        }
    }

    /// Binds `a AND b AND ...` without recursing down its left side.
    fn junction(&mut self, chain: &ast::Expr, op: &BinaryOperator, scope: &Scope, position: Position) -> Result<Typed> {
        let (mut terms, mut rest) = (Vec::new(), chain);
        while let ast::Expr::BinaryOp { left, op: next, right } = rest
            && next == op
        {
            terms.push(right.as_ref());
            rest = left;
        }
        terms.push(rest);
        let name = op.to_string();
        let op = if *op == BinaryOperator::And { Operator::And } else { Operator::Or };
        let mut terms: Vec<Expr> =
            terms.into_iter().rev().map(|term| self.expr_at(term, scope, position)?.condition(&name)).try_collect()?;
        guard_operands(&mut terms, op)?;
        Ok(Typed::boolean(balanced(terms, op)))
    }

    /// The same for `a + b - c ...`.
    fn operator_chain(&mut self, chain: &ast::Expr, scope: &Scope) -> Result<Typed> {
        let (mut steps, mut first) = (Vec::new(), chain);
        while let ast::Expr::BinaryOp { left, op, right } = first
            && !matches!(op, BinaryOperator::And | BinaryOperator::Or)
        {
            steps.push((op, right));
            first = left;
        }
        let mut value = self.expr(first, scope)?;
        for (count, (op, right)) in steps.into_iter().rev().enumerate() {
            let right = self.expr(right, scope)?;
            // Only some operators flatten their chains, and a comparison may copy its operand.
            if comparison(op).is_some() || count.is_power_of_two() {
                self.cost.check(&value.expr)?;
            }
            value = self.binary(value, op, right)?;
        }
        Ok(value)
    }

    fn binary(&self, left: Typed, op: &BinaryOperator, right: Typed) -> Result<Typed> {
        use BinaryOperator::*;
        if let Some(op) = comparison(op) {
            return compare(left, op, right).map(Typed::boolean);
        }
        match op {
            Plus => arithmetic(left, Arithmetic::Add, right),
            Minus => arithmetic(left, Arithmetic::Subtract, right),
            Multiply => arithmetic(left, Arithmetic::Multiply, right),
            Divide => arithmetic(left, Arithmetic::Divide, right),
            Modulo => arithmetic(left, Arithmetic::Modulo, right),
            PGExp => self.function("power", vec![left, right]),
            StringConcat if left.member().or(right.member()).is_some() => postgres_arrays::concatenate(left, right),
            StringConcat => strings::concatenate(vec![left, right]),
            BitwiseAnd => math::bitwise(left, math::BIT_AND, op, right),
            BitwiseOr => math::bitwise(left, math::BIT_OR, op, right),
            PGBitwiseXor => math::bitwise(left, math::BIT_XOR, op, right),
            PGBitwiseShiftLeft => math::bitwise(left, math::SHIFT_LEFT, op, right),
            PGBitwiseShiftRight => math::bitwise(left, math::SHIFT_RIGHT, op, right),
            PGRegexMatch | PGRegexIMatch | PGRegexNotMatch | PGRegexNotIMatch => {
                let test = patterns::matches(left, right, matches!(op, PGRegexIMatch | PGRegexNotIMatch))?;
                Ok(Typed::boolean(not_if(matches!(op, PGRegexNotMatch | PGRegexNotIMatch), test)))
            }
            PGLikeMatch | PGILikeMatch | PGNotLikeMatch | PGNotILikeMatch => {
                let (negated, fold_case) =
                    (matches!(op, PGNotLikeMatch | PGNotILikeMatch), matches!(op, PGILikeMatch | PGNotILikeMatch));
                patterns::like(left, right, "\\", negated, fold_case).map(Typed::boolean)
            }
            _ => Err(Error::unsupported(format!("the operator {op}"))),
        }
    }

    fn unary(&mut self, op: &UnaryOperator, operand: &ast::Expr, scope: &Scope) -> Result<Typed> {
        // The sign is part of a number, so that -2147483648 is an INTEGER.
        if let (
            UnaryOperator::Minus,
            ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, false), .. }),
        ) = (op, operand)
        {
            return Typed::number(&format!("-{digits}"));
        }
        let value = self.expr(operand, scope)?;
        match op {
            UnaryOperator::Not => Ok(Typed::boolean(!value.condition("NOT")?)),
            UnaryOperator::Minus => negate(value),
            UnaryOperator::Plus if value.sql_type.is_number() => Ok(value),
            UnaryOperator::Plus => negate(negate(value)?),
            UnaryOperator::PGAbs => self.function("abs", vec![value]),
            UnaryOperator::PGSquareRoot => self.function("sqrt", vec![value]),
            UnaryOperator::PGCubeRoot => self.function("cbrt", vec![value]),
            UnaryOperator::BitwiseNot => math::invert(value),
            _ => Err(Error::unsupported(format!("the operator {op}"))),
        }
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
        scope: &Scope,
    ) -> Result<Typed> {
        let operand = operand.map(|operand| self.expr(operand, scope)).transpose()?;
        let mut bound = Vec::new();
        for branch in branches {
            operand.iter().try_for_each(|operand| self.cost.charge_copy(operand))?;
            bound.push((self.expr(&branch.condition, scope)?, self.expr(&branch.result, scope)?));
        }
        let otherwise = otherwise.map_or_else(|| Ok(Typed::untyped_null()), |otherwise| self.expr(otherwise, scope))?;
        if let Some(operand) = operand {
            return switch(operand, Operator::Eq, bound, otherwise, "CASE");
        }
        let tests = bound.into_iter().map(|(when, then)| Ok((when.condition("WHEN")?, then)));
        case(tests.collect::<Result<_>>()?, otherwise, "CASE")
    }

    /// The tests that are written with keywords.
    fn predicate(&mut self, syntax: &ast::Expr, scope: &Scope) -> Result<Option<Expr>> {
        use ast::Expr as Syntax;
        Ok(Some(match syntax {
            Syntax::IsNull(value) => self.expr(value, scope)?.unless_null().expr.is_null(),
            Syntax::IsNotNull(value) => self.expr(value, scope)?.unless_null().expr.is_not_null(),
            Syntax::IsUnknown(value) => self.expr(value, scope)?.condition("IS")?.is_null(),
            Syntax::IsNotUnknown(value) => self.expr(value, scope)?.condition("IS")?.is_not_null(),
            Syntax::IsTrue(value) => self.expr(value, scope)?.condition("IS")?.is_true(),
            Syntax::IsNotTrue(value) => self.expr(value, scope)?.condition("IS")?.is_not_true(),
            Syntax::IsFalse(value) => self.expr(value, scope)?.condition("IS")?.is_false(),
            Syntax::IsNotFalse(value) => self.expr(value, scope)?.condition("IS")?.is_not_false(),
            Syntax::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.expr(expr, scope)?, self.expr(low, scope)?, self.expr(high, scope)?);
                let above = self.binary(value.clone(), &BinaryOperator::GtEq, low)?.expr;
                not_if(*negated, above.and(self.binary(value, &BinaryOperator::LtEq, high)?.expr))
            }
            Syntax::InList { expr, list, negated } => {
                if let Syntax::Tuple(row) = expr.as_ref() {
                    return Ok(Some(not_if(*negated, self.row_in_list(row, list, scope)?)));
                }
                let (value, list) = (self.expr(expr, scope)?, self.exprs(list, scope)?);
                for _ in list.iter().filter(|item| item.constant().is_none()) {
                    self.cost.charge_copy(&value)?;
                }
                in_list(value, list, *negated)?
            }
            Syntax::Like { negated, any: false, expr, pattern, escape_char }
            | Syntax::ILike { negated, any: false, expr, pattern, escape_char } => {
                let fold_case = matches!(syntax, Syntax::ILike { .. });
                patterns::like(
                    self.expr(expr, scope)?,
                    self.expr(pattern, scope)?,
                    escape(escape_char)?,
                    *negated,
                    fold_case,
                )?
            }
            Syntax::SimilarTo { negated, expr, pattern, escape_char } => not_if(
                *negated,
                patterns::similar_to(self.expr(expr, scope)?, self.expr(pattern, scope)?, escape(escape_char)?)?,
            ),
            _ => return Ok(None),
        }))
    }

    /// The functions that have a syntax of their own.
    fn special_function(&mut self, syntax: &ast::Expr, scope: &Scope) -> Result<Typed> {
        use ast::Expr as Syntax;
        const WHOLE: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let (name, args) = match syntax {
            Syntax::Extract { field, expr, .. } => {
                let part = if let DateTimeField::Custom(name) = field { fold(name) } else { field.to_string() };
                ("extract", vec![Typed::text(part), self.expr(expr, scope)?])
            }
            Syntax::Ceil { expr, field } if *field == WHOLE => ("ceil", vec![self.expr(expr, scope)?]),
            Syntax::Floor { expr, field } if *field == WHOLE => ("floor", vec![self.expr(expr, scope)?]),
            Syntax::Position { expr, r#in } => ("position", self.exprs([expr.as_ref(), r#in], scope)?),
            Syntax::AtTimeZone { timestamp, time_zone } => {
                ("timezone", self.exprs([time_zone.as_ref(), timestamp], scope)?)
            }
            Syntax::Substring { expr, substring_from, substring_for, .. } => {
                let mut args =
                    self.exprs([expr].into_iter().chain(substring_from).chain(substring_for).map(Box::as_ref), scope)?;
                if substring_from.is_none() && substring_for.is_some() {
                    args.insert(1, Typed::integer(1));
                }
                ("substring", args)
            }
            Syntax::Trim { trim_where, trim_what, expr, trim_characters } => {
                let args =
                    [expr.as_ref()].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten());
                (trim_function(trim_where.as_ref()), self.exprs(args, scope)?)
            }
            Syntax::OuterJoin(_) => {
                return Err(crate::error::syntax("the outer join operator (+) can be only in the WHERE of a SELECT"));
            }
            Syntax::Collate { .. } => return Err(Error::unsupported("COLLATE")),
            Syntax::Tuple(_) => return Err(Error::unsupported("a row of several values as an expression")),
            other => return Err(Error::unsupported(format!("the expression {}", excerpt(&other.to_string())))),
        };
        self.function(name, args)
    }
}

pub(super) fn not_if(negated: bool, test: Expr) -> Expr {
    if negated { !test } else { test }
}

pub(super) fn comparison(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Custom(name) if name == IS_DISTINCT_FROM => Operator::IsDistinctFrom,
        BinaryOperator::Custom(name) if name == IS_NOT_DISTINCT_FROM => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

fn escape(written: &Option<ast::ValueWithSpan>) -> Result<&str> {
    match written.as_ref().map(|written| &written.value) {
        None => Ok("\\"),
        Some(Value::SingleQuotedString(text)) => Ok(text),
        Some(_) => Err(syntax("ESCAPE must be followed by a string")),
    }
}
