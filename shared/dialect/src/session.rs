//! What DataFusion must know to optimise, decode and run our plans.

use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;

use crate::{aggregates, functions};

/// A session that has every function a plan can hold, under the names by which encoded plans find them.
pub fn session_builder() -> SessionStateBuilder {
    SessionStateBuilder::new()
        .with_optimizer_rules(crate::optimizer::rules())
        .with_query_planner(std::sync::Arc::new(crate::operators::Planner))
        .with_scalar_functions(functions::registry())
        .with_aggregate_functions(aggregates::registry())
        .with_window_functions(aggregates::window_registry())
}

/// Sets the options that the dialect's plans rely on.
pub fn configure(options: &mut ConfigOptions) {
    // The binder resolves every name itself.
    options.catalog.create_default_catalog_and_schema = false;
    // DataFusion's logical and physical layers disagree on when a CASE can be NULL, and this check would fail for it.
    options.execution.skip_physical_aggregate_schema_check = true;
    // The planner has chosen each join's build side.
    options.optimizer.join_reordering = false;
    // These passes only move accesses to nested fields, of which we have none.
    options.optimizer.enable_leaf_expression_pushdown = false;
}
