//! Redshift's grammar, type rules and functions.
//!
//! ```text
//! text ──grammar──► Statement ──bind──► DataFusion's logical plan
//!                                │
//!                              rules        which type an operation has, and what its operands become
//!                                │
//!                     functions, aggregates    what runs on Arrow arrays
//!                                │
//!                              values       reading, printing and converting
//! ```
//!
//! DataFusion's own SQL planner is not used: it fixes types, names and literals by other rules before anything could
//! correct them. The plans made here have exact types throughout, and DataFusion only optimises and runs them.

mod aggregates;
mod authority;
mod bind;
pub mod copy;
mod definition;
mod environment;
mod error;
mod foreign;
mod functions;
mod grammar;
pub mod hive;
mod limits;
mod lookups;
mod names;
mod null_keys;
mod operators;
mod optimizer;
mod parameters;
pub mod plpgsql;
mod quoting;
pub mod reference;
mod rules;
mod session;
mod types;
pub mod unload;
mod values;

pub use aggregates::Aggregate;
pub use bind::change::{PlannedChange, Target, plan_change};
pub use bind::constant::{bind_call, constant};
pub use bind::guard::{Applied, Guard, policy_shape};
pub use bind::insert::{Filling, default_expression, filling, plan_insert, plan_rewrite, settle_default};
pub use bind::sharing::{is_random, runs_may_differ, shared_id};
pub use bind::user_function::{Calls, Functions, Overloads, check_function};
pub use bind::version::point_of;
pub use bind::view::{ViewQuery, ViewShape, in_view, plan_view, view_columns, view_shape};
pub use bind::{Named, Planned, Relation, Relations, plan_query};
pub use definition::{
    add_column, check_column, check_keys, check_names, check_type_change, is_stored_alike, key_columns,
};
pub use environment::Signal;
pub use environment::{Assignment, Environment, no_such_setting};
pub use error::{IntoDataFusion, IntoSql};
pub use foreign::{Foreign, feature, is_feature};
pub use functions::Arithmetic;
pub use functions::Seed;
pub use functions::catalog::ENCODINGS;
pub use functions::keys::trimmed_operand;
pub use functions::states::{finished_total, row_bytes, row_hash};
pub use grammar::CopyOut;
pub use grammar::alter_table::{Alter, Alteration, Change, ColumnChange};
pub use grammar::change::{Dml, Effects, Verb};
pub use grammar::comment::Subject;
pub use grammar::copy_job::{CopyJob, Selection};
pub use grammar::create_table::{Element, KeyClause, KeyRole, TableLayout};
pub use grammar::cursor::Cursor;
pub use grammar::external::{CreateExternalSchema, CreateExternalTable, External, ExternalChange, PartitionSpec};
pub use grammar::function::{Body, CreateFunction, FunctionStatement, Signature, parse_body};
pub use grammar::grant::{Class, Gift, Granting, Grants, Recipient, Securable, Wanted};
pub use grammar::history::{History, Version};
pub use grammar::materialized::{AutoRefresh, MaterializedViews, Start};
pub use grammar::model::{CreateModel, Models};
pub use grammar::pipeline::{CreatePipeline, Execution, PipelineStatement, Wish};
pub use grammar::policy::{Attaching, NewPolicy, Policies};
pub use grammar::prepare::Prepared;
pub use grammar::procedure::Call;
pub use grammar::remote::{RemoteOption, with_options};
pub use grammar::role::{GroupChange, Roles};
pub use grammar::schema::{Owner, SchemaChange};
pub use grammar::secrets::without_secrets;
pub use grammar::share::{Datashares, ShareChange};
pub use grammar::show::{Listed, ShowCatalog};
pub use grammar::transaction::SavepointVerb;
pub use grammar::tuning::Tuning;
pub use grammar::user::{NewCredential, UserOption, Users};
pub use grammar::view::{CreateView, parse_view, replace_tables};
pub use grammar::workgroup::{Limit, Workgroups};
pub use grammar::{
    Control, Mention, Query, RelationKind, Statement, Vacuum, VacuumMode, is_complete, parse, parse_as, split_script,
};
pub use limits::{MAX_TABLE_COLUMNS, MAX_TABLE_KEYS, MAX_TASKS_PER_STAGE, MAX_VIEW_DEPTH};
pub use lookups::{Directory, Lookup, name_key};
pub use names::{DATABASE, MAX_NAME_BYTES, NameCase, TableName, check_database};
pub use operators::{Barrier, EstimatedExec, Marked, Purpose, SharedExec};
pub use parameters::{
    Parameter, Unbound, with_named_parameters, with_named_values, with_parameters, with_unloaded_query,
};
pub use quoting::{in_quotes, quote_name, quote_text};
pub use rules::fleeting::with_fleeting;
pub use rules::shields::may_fail;
pub use session::{configure, session_builder};
pub use types::{ResultColumn, arrow_type, size_of_rows, size_of_values, table_schema};
pub use values::calendar;
pub use values::convert::{BadValue, Cast, assign, assign_in, assign_or_null};
pub use values::document::variant;
pub use values::number::shortest_bytes;
pub use values::postgres::{array_text, members, record_text, reference_text};
pub use values::print::to_text;
pub use values::style::{DateStyle, Style};
pub use values::zone::Zone;
