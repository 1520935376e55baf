//! What a statement takes and gives, found without running it.

use std::sync::Arc;

use mayfly_catalog::{Result, SqlType, Transaction};
use mayfly_dialect::{CopyJob, Cursor, History, PipelineStatement, Prepared, ResultColumn, Statement, Unbound, Users};

use crate::block::in_failed_block;
use crate::engine::{Engine, Layout};
use crate::journal::Payer;
use crate::pipeline::{Destination, Pipeline};
use crate::statements::{self, Action, Context};
use crate::tab::Tab;
use crate::{Request, Session, TransactionStatus, Warehouse, access};

#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub parameters: Vec<SqlType>,
    /// Empty unless the statement returns rows. Their sizes may change with the parameters' values.
    pub columns: Vec<ResultColumn>,
}

impl Warehouse {
    /// `types` are those of the first parameters, where they are known.
    pub async fn describe(&self, session: &Session, sql: &str, types: &[Option<SqlType>]) -> Result<Description> {
        let (mut own, started) = (session.clone(), chrono::Utc::now());
        let transaction = own.take_transaction(&self.catalog.snapshot().await?, "").await?;
        let described = self.describe_in(own, transaction, sql, types).await;
        // The client will not go on to run it, and the history and the audit log must still have it.
        if let Err(error) = &described {
            let tab =
                Tab::open(uuid::Uuid::now_v7().simple().to_string(), Payer::of(session, self.pid), None, true).await?;
            self.note(tab.entry(sql, started, Err(error), Default::default()));
        }
        described
    }

    pub(crate) async fn describe_in(
        &self,
        mut session: Session,
        mut transaction: Transaction,
        sql: &str,
        types: &[Option<SqlType>],
    ) -> Result<Description> {
        let (unbound, sql) = Unbound::new(sql, types)?;
        // COPY, SET and the like take a parameter where they take a string, and their grammar wants to see one.
        let statement = session.parse(&sql).or_else(|error| {
            let text = mayfly_dialect::Parameter { sql_type: None, text: Some(String::new()) };
            let filled = mayfly_dialect::with_parameters(&sql, &vec![text; unbound.types().len()])?;
            session.parse(&filled).ok().filter(|statement| !has_shape(statement)).ok_or(error)
        })?;
        if session.transaction() == Some(TransactionStatus::Failed) && !matches!(statement, Statement::Control(_)) {
            return Err(in_failed_block());
        }
        let (unbound, mut columns) = (Arc::new(unbound), Vec::new());
        if has_shape(&statement) {
            let who = access::admit(&mut session, &transaction).await?;
            let mut engine = Engine::new(self, &session, Layout::Local);
            engine.state.config_mut().set_extension(unbound.clone());
            let request = &Request { id: String::new(), base: None, sql };
            let mut context = Context::new(self, request, (&mut session, who), &engine, &mut transaction);
            match Box::pin(statements::prepare(&statement, &mut context)).await? {
                Action::Rows { columns: own, .. }
                | Action::Fetch { columns: own, .. }
                | Action::Run(Pipeline { destination: Destination::Client(own, _), .. }) => columns = own,
                _ => {}
            }
        }
        Ok(Description { parameters: unbound.types(), columns })
    }
}

impl Context<'_> {
    /// Whether the statement is only described, so that nothing but its types matters.
    pub fn is_describing(&self) -> bool {
        self.engine.state.config().get_extension::<Unbound>().is_some()
    }
}

/// Whether it may return rows or give its parameters types. Preparing one of these leaves nothing in the store.
fn has_shape(statement: &Statement) -> bool {
    use Statement::*;
    match statement {
        Query(_) | Explain { .. } | CreateTableAs { .. } | Insert { .. } | Change(_) | Call(_) => true,
        Function(statement) => matches!(statement, mayfly_dialect::FunctionStatement::ShowProcedure(_)),
        Models(statement) => matches!(statement, mayfly_dialect::Models::Show(_)),
        Show { .. } | ShowCatalog(_) | ShowDefinition(..) | Publish(_) => true,
        History(statement) => {
            matches!(
                statement,
                self::History::Show { .. } | self::History::ShowSnapshots | self::History::ShowRetention
            )
        }
        CopyJob(statement) => matches!(statement, self::CopyJob::Show(_) | self::CopyJob::Run(..)),
        Pipeline(statement) => matches!(statement, PipelineStatement::Show(_) | PipelineStatement::Execute(..)),
        Cursor(statement) => !matches!(statement, self::Cursor::Close(_)),
        External(statement) => matches!(statement, mayfly_dialect::External::Show { .. }),
        Prepared(statement) => matches!(statement, self::Prepared::Execute { .. }),
        Users(statement) => {
            use self::Users::*;
            matches!(statement, CreateKey(_) | ShowKeys | CreateToken(_) | ShowTokens)
        }
        Tuning(statement) => matches!(statement, mayfly_dialect::Tuning::ShowBudget),
        Grants(statement) => matches!(statement, mayfly_dialect::Grants::Show { .. }),
        Workgroups(statement) => matches!(statement, mayfly_dialect::Workgroups::Show),
        Datashares(statement) => {
            use mayfly_dialect::Datashares::*;
            matches!(statement, Show(_) | Describe(_) | ShowPolicy(_))
        }
        _ => false,
    }
}
