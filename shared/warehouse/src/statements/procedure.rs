//! The procedure that a CALL names, and SHOW PROCEDURE. The call itself is a routine.

use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Argument, Error, Function, Privilege, Result, SqlState};
use mayfly_dialect::plpgsql::Datum;
use mayfly_dialect::{Call, ResultColumn, bind_call, quote_name, quote_text};

use super::{Action, Context};
use crate::access::require_usage;
use crate::functions;
use crate::system::plain_name;

impl Context<'_> {
    /// With its arguments' values. Within a procedure a call may name the OUT arguments too.
    pub async fn callee(&mut self, call: &Call, is_nested: bool) -> Result<(Arc<Function>, Vec<Datum>)> {
        require_usage(self.transaction, &self.who, call.name.schema.as_deref()).await?;
        let named = functions::named(self.transaction, &self.session.schemas(), &call.name).await?;
        let candidates = named.iter().filter(|it| it.procedure().is_some()).cloned().collect_vec();
        if candidates.is_empty() && !named.is_empty() {
            return Err(Error::new(
                SqlState::WRONG_OBJECT_TYPE,
                format!("{} is a function; call it in a SELECT", call.name),
            ));
        }
        let widened = |it: &Arc<Function>| {
            let parameters = arguments(it).iter().map(|it| (it.name.clone(), it.declared)).collect();
            Arc::new(Function { parameters, ..Function::clone(it) })
        };
        let relations = self.relations(&call.reads).await?;
        let bind = |candidates: &[_]| bind_call(call, candidates, &relations, &self.engine.state);
        let (chosen, values) = match bind(&candidates.iter().filter(|_| is_nested).map(widened).collect_vec()) {
            Err(error) if error.state == SqlState::UNDEFINED_FUNCTION => bind(&candidates)?,
            bound => bound?,
        };
        let procedure = candidates.into_iter().find(|it| it.id == chosen.id).unwrap_or(chosen);
        let title = self.transaction.present().title_of_function(&procedure).await?;
        self.allow(title.allows(&self.who, Privilege::Execute), procedure.subject(), Privilege::Execute)?;
        Ok((procedure, values))
    }
}

/// It is only ever prepared to be described.
pub(super) async fn call(context: &mut Context<'_>, call: &Call) -> Result<Action> {
    let (procedure, _) = context.callee(call, false).await?;
    Ok(Action::Rows { tag: "CALL", columns: context.session.described(outputs(&procedure)), rows: Vec::new() })
}

pub(crate) fn outputs(procedure: &Function) -> Vec<ResultColumn> {
    let column = |(it, number): (&Argument, usize)| ResultColumn {
        name: it.name.clone().unwrap_or_else(|| format!("column{number}")),
        sql_type: it.declared.sql_type,
    };
    arguments(procedure).iter().filter(|it| it.is_output).zip(1..).map(column).collect()
}

pub(super) fn show(function: &Function) -> Action {
    let argument = |it: &Argument| {
        let mode = it.is_output.then(|| if it.is_input { "INOUT" } else { "OUT" }.to_owned());
        let sql_type = match (it.is_cursor, it.declared.has_size) {
            (true, _) => "refcursor".into(),
            (_, true) => it.declared.sql_type.to_string(),
            _ => plain_name(it.declared.sql_type),
        };
        [mode, it.name.as_deref().map(quote_name), Some(sql_type)].into_iter().flatten().join(" ")
    };
    let (name, own) =
        (format!("{}.{}", quote_name(&function.schema), quote_name(&function.name)), function.procedure());
    let mut sql =
        format!("CREATE OR REPLACE PROCEDURE {name}({})", arguments(function).iter().map(argument).join(", "));
    sql.extend(own.filter(|it| it.is_nonatomic).map(|_| "\n NONATOMIC"));
    sql += "\n LANGUAGE plpgsql";
    sql.extend(own.filter(|it| it.is_definer).map(|_| "\n SECURITY DEFINER"));
    sql.extend(
        own.iter().flat_map(|it| &it.settings).map(|(name, value)| format!("\n SET {name} TO {}", quote_text(value))),
    );
    let quotes =
        (0..).map(|count| format!("${}$", "_".repeat(count))).find(|it| !format!("{}$", function.body).contains(it));
    let quotes = quotes.unwrap_or_default();
    Action::lines("SHOW", "Stored Procedure Definition", vec![format!("{sql}\nAS {quotes}{}{quotes}", function.body)])
}

fn arguments(procedure: &Function) -> &[Argument] {
    procedure.procedure().map_or(&[], |it| &it.arguments)
}
