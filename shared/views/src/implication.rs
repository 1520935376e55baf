//! Whether every row that passes a query's conditions passes one of a view's. In doubt it does not.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

/// A test of an expression against constants, which NULL does not pass.
enum Test<'e> {
    Among(Vec<&'e ScalarValue>),
    Compare(Operator, &'e ScalarValue),
    NotNull,
}

pub fn implies(known: &[Expr], wanted: &Expr) -> bool {
    if known.contains(wanted) {
        return true;
    }
    match wanted {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => implies(known, left) || implies(known, right),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            implies(known, left) && implies(known, right)
        }
        _ => Test::of(wanted).is_some_and(|(subject, wanted)| {
            known.iter().filter_map(Test::of).any(|(other, known)| other == subject && known.implies(&wanted))
        }),
    }
}

impl<'e> Test<'e> {
    fn of(condition: &'e Expr) -> Option<(&'e Expr, Self)> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        Some(match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Eq, right }) => (left, Self::Among(vec![constant(right)?])),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (NotEq | Lt | LtEq | Gt | GtEq), right }) => {
                (left, Self::Compare(*op, constant(right)?))
            }
            Expr::InList(list) if !list.negated => {
                (&list.expr, Self::Among(list.list.iter().map(constant).collect::<Option<_>>()?))
            }
            Expr::IsNotNull(subject) => (subject, Self::NotNull),
            _ => return None,
        })
    }

    fn implies(&self, wanted: &Self) -> bool {
        use Operator::{Gt, GtEq, Lt, LtEq, NotEq};
        match (self, wanted) {
            (_, Self::NotNull) => true,
            (Self::Among(values), _) => values.iter().all(|value| wanted.passes(value)),
            (Self::Compare(own, bound), Self::Compare(other, limit)) => matches!(
                (own, other, order(bound, limit)),
                (Lt | LtEq, Lt | LtEq | NotEq, Some(Less))
                    | (Gt | GtEq, Gt | GtEq | NotEq, Some(Greater))
                    | (Lt, LtEq | NotEq, Some(Equal))
                    | (Gt, GtEq | NotEq, Some(Equal))
            ),
            _ => false,
        }
    }

    fn passes(&self, value: &ScalarValue) -> bool {
        use Operator::{Gt, GtEq, Lt, LtEq, NotEq};
        match self {
            Self::Among(values) => values.contains(&value),
            Self::Compare(op, limit) => matches!(
                (op, order(value, limit)),
                (Lt | LtEq | NotEq, Some(Less)) | (Gt | GtEq | NotEq, Some(Greater)) | (LtEq | GtEq, Some(Equal))
            ),
            Self::NotNull => true,
        }
    }
}

fn order(one: &ScalarValue, other: &ScalarValue) -> Option<Ordering> {
    (one.data_type() == other.data_type()).then(|| one.partial_cmp(other))?
}

/// Not one that compares otherwise than it sorts.
fn constant(expr: &Expr) -> Option<&ScalarValue> {
    let is_odd = |value: f64| value.is_nan() || value == 0.0 && value.is_sign_negative();
    expr.as_literal().filter(|value| match value {
        ScalarValue::Float32(Some(value)) => !is_odd((*value).into()),
        ScalarValue::Float64(Some(value)) => !is_odd(*value),
        _ => !value.is_null(),
    })
}
