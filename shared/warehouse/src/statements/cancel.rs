//! CANCEL, and the functions that cancel another connection's statement or end it.

use mayfly_catalog::{Error, Power, Result, SqlState};
use mayfly_dialect::{Signal, Statement};

use super::{Action, Context};

pub(super) fn cancel(context: &Context, pid: i32, message: Option<&str>) -> Result<Action> {
    context.require_own_connection(pid)?;
    if context.warehouse.backends().cancel(pid, message) {
        return Ok(Action::Commit("CANCEL"));
    }
    let message = format!("this server has no connection with the process id {pid}; PG_BACKEND_PID gives one's own");
    Err(Error::new(SqlState::UNDEFINED_OBJECT, message))
}

impl Context<'_> {
    fn require_own_connection(&self, pid: i32) -> Result<()> {
        let is_others =
            self.warehouse.backends().visits().iter().any(|it| it.pid == pid && it.user_id != self.who.id());
        if is_others { self.require_power(Power::Cancel, "another user's connection") } else { Ok(()) }
    }

    /// Does what the statement's calls ask for. They must be in places that are reached exactly once.
    pub fn send_signals(&self, statement: &Statement) -> Result<()> {
        let signals = std::mem::take(&mut *self.engine.environment.signals.lock().map_err(Error::internal)?);
        let calls = match statement {
            Statement::Query(query) => query.lone_calls(&["pg_cancel_backend", "pg_terminate_backend"]),
            _ => 0,
        };
        if signals.len() > calls {
            let what =
                "PG_CANCEL_BACKEND or PG_TERMINATE_BACKEND anywhere but as a whole item of a SELECT without FROM";
            return Err(Error::unsupported(what));
        }
        let backends = self.warehouse.backends();
        for Signal { pid, terminates } in signals {
            self.require_own_connection(pid)?;
            if terminates { backends.terminate(pid) } else { _ = backends.cancel(pid, None) }
        }
        Ok(())
    }
}
