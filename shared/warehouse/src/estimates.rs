//! Takes the planner's estimates out of a plan.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use mayfly_dialect::EstimatedExec;

use crate::nodes::Plan;

/// It runs once it is chosen which joins share their build sides.
#[derive(Debug)]
pub(crate) struct ForgetEstimates;

impl PhysicalOptimizerRule for ForgetEstimates {
    fn name(&self) -> &str {
        "forget_estimates"
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let forget = |node: Plan| match node.downcast_ref::<EstimatedExec>() {
            Some(estimated) => Ok(Transformed::yes(estimated.input.clone())),
            None => Ok(Transformed::no(node)),
        };
        plan.transform_up(forget).data()
    }

    fn schema_check(&self) -> bool {
        true
    }
}
