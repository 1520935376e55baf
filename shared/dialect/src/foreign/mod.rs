//! Users' functions that are not SQL: those in Lambda, and models' predictions. A call carries all that it needs in its
//! plan, so a worker makes it without the catalog.

mod lambda;
mod prediction;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::DataType;
use bytes::Bytes;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use mayfly_catalog::{Error, Function, FunctionKind, Result, SqlType, decode, encode};
use mayfly_models::Predictor;
use serde::{Deserialize, Serialize};

use self::lambda::Caller;
pub use self::prediction::{feature, is_feature};
use crate::rules::{Typed, fleeting};
use crate::{Environment, IntoDataFusion, arrow_type};

#[derive(Debug)]
pub struct Foreign {
    name: String,
    signature: Signature,
    encoded: Bytes,
    work: Work,
    returns: SqlType,
}

#[derive(Debug, Serialize, Deserialize)]
enum Work {
    Lambda(Box<Caller>),
    /// With whether it gives probabilities.
    Model(Predictor, bool),
}

/// `learnt` is a model's predictor.
pub(crate) fn call(
    function: &Function,
    args: Vec<Typed>,
    learnt: Option<&Bytes>,
    environment: &Environment,
) -> Result<Typed> {
    let (work, returns) = match (&function.kind, learnt, function.returns) {
        (FunctionKind::Lambda(lambda), _, Some(returns)) => {
            fleeting::note();
            let types = args.iter().map(|arg| arg.sql_type).collect();
            (Work::Lambda(Box::new(Caller::new(function, lambda, types, environment))), returns.sql_type)
        }
        (FunctionKind::Model(model), Some(learnt), Some(returns)) => {
            (Work::Model(decode(learnt)?, model.gives_probabilities), returns.sql_type)
        }
        _ => return Err(Error::internal(format!("{} cannot be called", function.subject()))),
    };
    let udf = Foreign::udf(&function.full_name(), encode(&(&work, returns))?, work, returns);
    Ok(Typed::new(udf.call(args.into_iter().map(|arg| arg.expr).collect()), returns))
}

impl Foreign {
    /// `None` for any other function.
    pub fn encoded(udf: &ScalarUDF) -> Option<&[u8]> {
        Self::of(udf).map(|own| &own.encoded[..])
    }

    pub fn decode(name: &str, bytes: &[u8]) -> Result<ScalarUDF> {
        decode(bytes).map(|(work, returns)| Self::udf(name, Bytes::copy_from_slice(bytes), work, returns))
    }

    fn udf(name: &str, encoded: Bytes, work: Work, returns: SqlType) -> ScalarUDF {
        // Whatever its author promises, the optimiser must not call Lambda.
        let volatility = if let Work::Lambda(_) = work { Volatility::Volatile } else { Volatility::Immutable };
        let (name, signature) = (name.into(), Signature::user_defined(volatility));
        ScalarUDF::new_from_impl(Self { name, signature, encoded, work, returns })
    }

    /// Whether the plan calls Lambda, and so holds its thread for as long as that takes.
    pub fn may_block(plan: &Arc<dyn ExecutionPlan>) -> bool {
        let is_call = |expr: &Arc<dyn PhysicalExpr>| {
            Ok(expr.downcast_ref().is_some_and(|it: &ScalarFunctionExpr| is_lambda(it.fun())))
        };
        let has_call = |node: &Arc<dyn ExecutionPlan>| {
            let mut look = |expr: &_| {
                Ok(if TreeNode::exists(expr, is_call)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
            };
            Ok(node.apply_expressions(&mut look)? == TreeNodeRecursion::Stop)
        };
        plan.exists(has_call).unwrap_or(false)
    }

    fn of(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref()
    }
}

/// Such an expression is never computed while it is bound, since the statement may not be going to run.
pub(crate) fn calls_lambda(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::ScalarFunction(call) if is_lambda(&call.func)))).unwrap_or(false)
}

fn is_lambda(udf: &ScalarUDF) -> bool {
    Foreign::of(udf).is_some_and(|it| matches!(it.work, Work::Lambda(_)))
}

impl ScalarUDFImpl for Foreign {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> datafusion::error::Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(arrow_type(self.returns))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let args = call.args.into_iter().map(|arg| arg.into_array(call.number_rows)).collect::<Result<Vec<_>, _>>()?;
        let values = match &self.work {
            Work::Lambda(caller) => caller.call(&args, call.number_rows, self.returns),
            Work::Model(predictor, gives_probabilities) => {
                prediction::predict(predictor, &args, *gives_probabilities, self.returns)
            }
        };
        values.map(ColumnarValue::Array).df()
    }
}

impl PartialEq for Foreign {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.encoded) == (&other.name, &other.encoded)
    }
}

impl Eq for Foreign {}

impl Hash for Foreign {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
