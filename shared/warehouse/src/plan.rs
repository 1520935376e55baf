//! `plan`: runs a small statement whole, or makes the first wave of a large one.

use std::sync::Arc;

use mayfly_catalog::{Principal, Result, Transaction};
use mayfly_dialect::Statement;
use mayfly_stages::{Assignment, Ticket};
use serde::{Deserialize, Serialize};

use crate::attempt::Attempts;
use crate::block::in_failed_block;
use crate::engine::{Engine, Layout};
use crate::journal::Class;
use crate::routine::Routine;
use crate::statements::{Context, unload};
use crate::workgroups::{Role, Wish};
use crate::{RowSink, Session, Stats, Summary, TransactionStatus, Warehouse, access};

/// What a routine will read is not known, so it queues as a large statement.
const ROUTINE_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// The same for every attempt at the statement. Its scratch objects go under `work/ID/`.
    pub id: String,
    /// A commit number from before the first attempt, or `None` if there can be no other attempt.
    pub base: Option<u64>,
    /// One statement.
    pub sql: String,
}

#[derive(Clone, Debug)]
pub enum Step {
    Done(Summary),
    /// Give each task to `work`, then the job and their outputs to `merge`.
    Wave {
        job: Ticket,
        tasks: Vec<Assignment>,
    },
}

impl Warehouse {
    /// May be repeated with a copy of the same session: a write that is already in the log is not applied again.
    ///
    /// Until the statement is done, here or in [`Self::merge`], `session` is what it would be if the statement failed.
    /// So it is right however the statement is cut short.
    pub async fn plan(&self, session: &mut Session, request: &Request, sink: &mut dyn RowSink) -> Result<Step> {
        let statement = session.parse(&request.sql).inspect_err(|_| session.fail())?;
        let class = Class::of(&statement);
        self.mark(|marks| {
            marks.class.is_audited |= class.is_audited;
            if !session.is_inner || marks.class.kind == Class::default().kind {
                marks.class.kind = class.kind;
            }
        });
        if let Statement::Control(control) = statement {
            let tag = self.control(session, request, control).await?;
            return Ok(Step::Done(Summary { tag, stats: Stats::one_task(), ..Summary::default() }));
        }
        if session.transaction() == Some(TransactionStatus::Failed) {
            return Err(in_failed_block());
        }
        if let Some(routine) = Routine::of(&statement, session, request) {
            let caller = session.clone();
            session.fail();
            let is_superuser = self.authorize_routine(caller, request, &statement).await?;
            if !session.is_inner {
                self.enter(Wish { weight: ROUTINE_BYTES, fans_out: true, role: Role::Routine, is_light: false })
                    .await?;
            }
            let routine = if is_superuser { routine } else { routine.confined() };
            return routine.run(self, None, session, sink).await;
        }
        if matches!(statement, Statement::Copy(_)) {
            session.last_copy_count = 0;
        }
        if matches!(&statement, Statement::Unload(it) if unload::query_of(it, session).is_ok()) {
            session.last_unload_count = 0;
        }
        let attempts = Attempts::new(request.clone(), session.take_along());
        session.fail();
        attempts.run(self, Some(statement), None, session, sink).await
    }

    /// A routine is never prepared, and that is where other statements are authorized. Says whether the user is a
    /// superuser.
    async fn authorize_routine(&self, session: Session, request: &Request, statement: &Statement) -> Result<bool> {
        let mut aside = self.aside(session).await?;
        let mut context = aside.context(self, request);
        context.authorize(statement).await?;
        context.require_workgroup(&context.session.workgroup()).await?;
        Ok(aside.session.is_superuser)
    }

    pub(crate) async fn aside(&self, mut session: Session) -> Result<Aside> {
        let transaction = session.take_transaction(&self.newest().await?, "").await?;
        let who = access::admit(&mut session, &transaction).await?;
        Ok(Aside { engine: Engine::new(self, &session, Layout::Local), session, who, transaction })
    }
}

/// A copy of a session and its transaction, for looking things up as a statement would.
pub(crate) struct Aside {
    session: Session,
    who: Arc<Principal>,
    engine: Engine,
    transaction: Transaction,
}

impl Aside {
    pub fn context<'a>(&'a mut self, warehouse: &'a Warehouse, request: &'a Request) -> Context<'a> {
        Context::new(warehouse, request, (&mut self.session, self.who.clone()), &self.engine, &mut self.transaction)
    }
}
