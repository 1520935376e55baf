//! The names that Redshift gives to result columns that have no alias.

use datafusion::sql::sqlparser::ast::{
    AccessExpr, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, SelectItem, SetExpr,
    TrimWhereField,
};
use mayfly_catalog::SqlType;

use crate::names::{fold, parts};

pub(super) fn label(expr: &Expr, sql_type: SqlType) -> String {
    own_name(expr).unwrap_or_else(|| {
        match unbracketed(expr) {
            Expr::Cast { data_type: DataType::Text, .. } => "text",
            Expr::Cast { .. } | Expr::Convert { .. } | Expr::TypedString(_) | Expr::Interval(_) => {
                sql_type.short_name()
            }
            // The only calls without a name of their own are those that stand for a CASE.
            Expr::Case { .. } | Expr::Function(_) => "case",
            Expr::Value(_) if sql_type == SqlType::Boolean => "bool",
            _ => "?column?",
        }
        .to_string()
    })
}

pub(super) fn unbracketed(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// A name that lasts through casts.
fn own_name(expr: &Expr) -> Option<String> {
    let fixed = match expr {
        Expr::Identifier(name) if fold(name) == "sysdate" => "timestamp",
        Expr::Identifier(name) => return Some(fold(name)),
        Expr::CompoundIdentifier(names) => return names.last().map(fold),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let mut names =
                access_chain.iter().filter_map(|step| if let AccessExpr::Dot(name) = step { Some(name) } else { None });
            return own_name(names.next_back().unwrap_or(root));
        }
        Expr::Nested(expr) | Expr::Collate { expr, .. } | Expr::Cast { expr, .. } | Expr::Convert { expr, .. } => {
            return own_name(expr);
        }
        Expr::Case { else_result, .. } => return own_name(else_result.as_deref()?),
        Expr::Subquery(query) => {
            let SetExpr::Select(select) = query.body.as_ref() else { return None };
            return match select.projection.first()? {
                SelectItem::UnnamedExpr(expr) => own_name(expr),
                SelectItem::ExprWithAlias { alias, .. } => Some(fold(alias)),
                _ => None,
            };
        }
        Expr::Function(function) => match parts(&function.name).pop()?.as_str() {
            "dateadd" => "date_add",
            "datediff" => "date_diff",
            "date_part" | "datepart" => "pgdate_part",
            "nvl" | "isnull" => "coalesce",
            "nullif" => return own_name(argument(function, |_| Some(0))?),
            "decode" => {
                return own_name(argument(function, |count| (count % 2 == 0).then(|| count.checked_sub(1))?)?);
            }
            "log" => "dlog10",
            "user" => "current_user",
            "current_time" => "timetz",
            "localtime" => "time",
            "localtimestamp" => "timestamp",
            "current_date" => "date",
            "current_timestamp" => "timestamptz",
            name => return Some(name.to_string()),
        },
        Expr::Array(_) => "array",
        Expr::Extract { .. } => "date_part",
        Expr::Substring { shorthand: true, .. } => "substr",
        Expr::Substring { .. } => "substring",
        Expr::Position { .. } => "position",
        Expr::Ceil { .. } => "ceil",
        Expr::Floor { .. } => "floor",
        Expr::AtTimeZone { .. } => "timezone",
        Expr::Trim { trim_where, .. } => trim_function(trim_where.as_ref()),
        _ => return None,
    };
    Some(fixed.to_string())
}

/// The argument at the place that `choose` gives for their number.
fn argument(call: &Function, choose: impl Fn(usize) -> Option<usize>) -> Option<&Expr> {
    let FunctionArguments::List(list) = &call.args else { return None };
    match list.args.get(choose(list.args.len())?)? {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    }
}

pub(super) fn trim_function(side: Option<&TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}
