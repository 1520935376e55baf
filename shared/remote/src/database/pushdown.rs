//! Conditions in the server's SQL, where they mean there what they mean here.
//!
//! No condition is negated as a whole, so one may be false where ours would be NULL. Text is sent as hexadecimal digits,
//! which no setting of a server reads as anything else.

use arrow::datatypes::Schema;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;
use mayfly_catalog::{SqlType, System};
use mayfly_dialect::{arrow_type, to_text, trimmed_operand};

use super::{Field, RemoteTable};

pub(super) fn condition(table: &RemoteTable, names: &Schema, expr: &Expr) -> Option<String> {
    use Operator::*;
    let field = |expr: &Expr| {
        let field = &table.fields[names.index_of(&expr.try_as_col()?.name).ok()?];
        field.compared.is_some().then_some(field)
    };
    let compare = |operand: &Expr, rest: &dyn Fn(&Field) -> Option<String>| {
        let trimmed = trimmed_operand(operand);
        let field = field(trimmed.unwrap_or(operand))
            .filter(|it| matches!(it.sql_type, SqlType::Varchar(_)) == trimmed.is_some())?;
        let guard = field.guard.as_ref().map(|guard| format!(" AND {guard}")).unwrap_or_default();
        Some(format!("({} {}{guard})", field.compared.as_ref()?, rest(field)?))
    };
    let literal = |value: &Expr, field: &Field| literal(table.system, value, field.sql_type);
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (And | Or), right }) => {
            Some(format!("({} {op} {})", condition(table, names, left)?, condition(table, names, right)?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right }) => {
            let (operand, op, value) =
                if left.as_literal().is_some() { (right, op.swap()?, left) } else { (left, *op, right) };
            compare(operand, &|field| Some(format!("{op} {}", literal(value, field)?)))
        }
        Expr::InList(list) if !list.list.is_empty() => compare(&list.expr, &|field| {
            let values: Option<Vec<_>> = list.list.iter().map(|value| literal(value, field)).collect();
            Some(format!("{}IN ({})", if list.negated { "NOT " } else { "" }, values?.iter().join(", ")))
        }),
        Expr::IsNull(operand) => field(operand).map(|it| format!("({} IS NULL)", it.read)),
        Expr::IsNotNull(operand) => field(operand).map(|it| format!("({} IS NOT NULL)", it.read)),
        Expr::Column(_) => compare(expr, &|_| Some("= TRUE".into())),
        Expr::Not(operand) => compare(operand, &|_| Some("= FALSE".into())),
        _ => None,
    }
}

fn literal(system: System, value: &Expr, sql_type: SqlType) -> Option<String> {
    let value = value.as_literal().filter(|value| value.data_type() == arrow_type(sql_type))?;
    let text = to_text(&value.to_array().ok()?, sql_type).ok()?.pop()??;
    match sql_type {
        SqlType::Varchar(_) if system == System::Postgres => Some(format!("decode('{}', 'hex')", hex::encode(text))),
        SqlType::Varchar(_) => Some(format!("X'{}'", hex::encode(text))),
        SqlType::Boolean => Some(format!("'{text}'")),
        SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz => {
            let is_plain = text.find('-') == Some(4) && !text.starts_with('0') && !text.ends_with("BC");
            is_plain.then(|| format!("'{text}'"))
        }
        _ => Some(text),
    }
}
