//! One file for each kind of statement. Each looks up names and records its changes in the transaction; none commits.

mod alter_table;
mod analyze;
mod append;
mod cancel;
mod change;
mod comment;
pub(crate) mod copy;
mod copy_job;
mod create_table;
mod create_view;
pub(crate) mod cursor;
mod drop;
mod explain;
mod external;
pub(crate) mod function;
mod grant;
mod history;
mod insert;
mod keys;
mod lock;
mod materialized_view;
pub(crate) mod model;
mod owner;
pub(crate) mod pipeline;
mod policy;
pub(crate) mod prepare;
pub(crate) mod procedure;
mod publish;
mod restore;
mod role;
mod schema;
mod securable;
mod select;
mod set;
mod share;
mod share_policy;
pub(crate) mod show_definition;
pub(crate) mod sync;
mod token;
mod truncate;
mod tune;
pub(crate) mod unload;
pub(crate) mod user;
pub(crate) mod vacuum;
mod workgroup;

use std::sync::Arc;

use futures::FutureExt;
use mayfly_catalog::{Error, Principal, Result, SqlState, SqlType, Transaction};
use mayfly_dialect::{ResultColumn, Statement};

use crate::engine::Engine;
use crate::pipeline::Pipeline;
use crate::{Request, Session, Warehouse};

/// The type of the text in an answer that Mayfly makes itself.
pub(crate) const TEXT: SqlType = SqlType::Varchar(u16::MAX as u32);

pub(crate) struct Context<'a> {
    pub warehouse: &'a Warehouse,
    pub request: &'a Request,
    pub session: &'a mut Session,
    pub engine: &'a Engine,
    pub transaction: &'a mut Transaction,
    /// What the statement's last [`Action::Round`] gave.
    pub cursor: Option<&'a str>,
    /// The session's user, as they are now.
    pub who: Arc<Principal>,
    pub is_explaining: bool,
    /// A row policy applies to something that the statement reads.
    pub hides_rows: bool,
    /// It reads a system table.
    pub reads_catalog: bool,
    /// For the client, if the statement succeeds.
    pub notices: Vec<String>,
}

/// What is left to do for a statement.
pub(crate) enum Action {
    /// Commit the transaction's changes, if it has any, and answer with this tag.
    Commit(&'static str),
    /// The same, and inside a block commit all that the block has done so far.
    CommitAll(&'static str),
    /// Answer with these rows. Cells are as Postgres prints them.
    Rows {
        tag: &'static str,
        columns: Vec<ResultColumn>,
        rows: Vec<Vec<Option<String>>>,
    },
    Run(Pipeline),
    /// Answer with the next rows of a cursor. Without columns they are only passed over.
    Fetch {
        name: String,
        count: u64,
        columns: Vec<ResultColumn>,
    },
    /// Run this and commit it on its own, then prepare the statement again with this cursor. It must do no harm
    /// to repeat a round, which is not for use inside a block.
    Round(Pipeline, String),
    /// The same for a round that has been run already. It has this tag.
    Again(&'static str, String),
}

impl Action {
    fn table<const N: usize>(tag: &'static str, columns: [(&str, SqlType); N], rows: Vec<Vec<Option<String>>>) -> Self {
        Self::Rows { tag, columns: result_columns(columns), rows }
    }

    /// Answers with one column of text.
    fn lines(tag: &'static str, heading: &str, lines: Vec<String>) -> Self {
        Self::table(tag, [(heading, TEXT)], lines.into_iter().map(|line| vec![Some(line)]).collect())
    }
}

pub(crate) fn result_columns<const N: usize>(columns: [(&str, SqlType); N]) -> Vec<ResultColumn> {
    columns.map(|(name, sql_type)| ResultColumn { name: name.into(), sql_type }).into()
}

pub(crate) async fn prepare(statement: &Statement, context: &mut Context<'_>) -> Result<Action> {
    Box::pin(context.authorize(statement)).await?;
    match statement {
        Statement::Alter(alter) => alter_table::alter(context, alter).await,
        Statement::AlterSchema { name, change } => schema::alter(context, name, change).await,
        Statement::Analyze { table, columns } => analyze::analyze(context, table.as_ref(), columns).await,
        Statement::Comment { subject, text } => comment::comment(context, subject, text.as_deref()).await,
        Statement::Call(call) => procedure::call(context, call).boxed().await,
        Statement::Cancel { pid, message } => cancel::cancel(context, *pid, message.as_deref()),
        Statement::Change(statement) => change::change(context, statement).await,
        Statement::Control(_) => Err(Error::internal("BEGIN, COMMIT and ROLLBACK are not prepared")),
        Statement::Copy(copy) => copy::copy(context, copy).await,
        Statement::CopyJob(statement) => Box::pin(copy_job::copy_job(context, statement)).await,
        Statement::Pipeline(statement) => Box::pin(pipeline::pipeline(context, statement)).await,
        Statement::CopyOut(_) => Err(copy::no_stdout()),
        Statement::CreateSchema { name, if_not_exists, owner } => {
            schema::create(context, name.as_deref(), *if_not_exists, owner).await
        }
        Statement::CreateTable { name, if_not_exists, layout } => {
            create_table::create(context, name, *if_not_exists, layout).await
        }
        Statement::CreateTableAs { name, if_not_exists, layout, query } => {
            create_table::create_as(context, name, *if_not_exists, layout, query).await
        }
        Statement::CreateView(view) => create_view::create(context, view).await,
        Statement::Cursor(statement) => cursor::cursor(context, statement).await,
        Statement::Datashares(statement) => Box::pin(share::datashares(context, statement)).await,
        Statement::Drop { kind, names, if_exists, cascade } => {
            drop::drop(context, *kind, names, *if_exists, *cascade).await
        }
        Statement::DropSchema { names, if_exists, with_database, cascade } => {
            schema::drop(context, names, *if_exists, *with_database, *cascade).await
        }
        Statement::Explain { statement, verbose } => Box::pin(explain::explain(context, statement, *verbose)).await,
        Statement::External(statement) => external::prepare(context, statement).await,
        Statement::Function(statement) => function::function(context, statement).await,
        Statement::Grants(statement) => Box::pin(grant::grants(context, statement)).await,
        Statement::History(statement) => history::prepare(context, statement).await,
        Statement::Insert { table, columns, source } => insert::insert(context, table, columns, source).await,
        Statement::Lock(names) => lock::lock(context, names).await,
        Statement::MaterializedViews(statement) => materialized_view::prepare(context, statement).boxed().await,
        Statement::Models(statement) => model::models(context, statement).boxed().await,
        Statement::Policies(statement) => Box::pin(policy::policies(context, statement)).await,
        Statement::Prepared(statement) => prepare::prepared(context, statement).await,
        Statement::Publish(name) => publish::publish(context, name).await,
        Statement::Query(query) => select::select(context, query).await,
        Statement::Roles(statement) => Box::pin(role::roles(context, statement)).await,
        Statement::Set(assignments) => set::set(context.session, assignments),
        Statement::Show { name } => set::show(context.session, name),
        Statement::ShowCatalog(statement) => crate::system::show::show(context, statement).await,
        Statement::ShowDefinition(kind, name) => show_definition::show(context, *kind, name).await,
        Statement::Truncate(names) => truncate::truncate(context, names).await,
        Statement::Tuning(statement) => Box::pin(tune::tuning(context, statement)).await,
        Statement::Unload(statement) => unload::unload(context, statement).await,
        Statement::Users(statement) => user::users(context, statement).await,
        Statement::Vacuum(statement) => vacuum::vacuum(context, statement).await,
        Statement::Unpublish(name) => publish::unpublish(context, name).await,
        Statement::Workgroups(statement) => Box::pin(workgroup::workgroups(context, statement)).await,
    }
}

impl<'a> Context<'a> {
    pub fn new(
        warehouse: &'a Warehouse,
        request: &'a Request,
        (session, who): (&'a mut Session, Arc<Principal>),
        engine: &'a Engine,
        transaction: &'a mut Transaction,
    ) -> Self {
        Self {
            warehouse,
            request,
            session,
            engine,
            transaction,
            cursor: None,
            who,
            is_explaining: false,
            hides_rows: false,
            reads_catalog: false,
            notices: Vec::new(),
        }
    }

    fn outside_block(&self, statement: &str) -> Result<()> {
        if self.session.block.is_some() {
            let message = format!("{statement} cannot run inside a transaction block; commit first");
            return Err(Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message));
        }
        Ok(())
    }

    /// Answers with the rows of a query of our own.
    async fn query(&mut self, sql: &str) -> Result<Action> {
        match mayfly_dialect::parse(sql)? {
            Statement::Query(query) => select::select(self, &query).await,
            _ => Err(Error::internal("SHOW is not a query")),
        }
    }
}
