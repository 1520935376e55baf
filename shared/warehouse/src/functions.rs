//! From the names in calls to the users' functions that the binder reads.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use mayfly_catalog::{Error, Function, Principal, Privilege, Result, SqlState, Transaction, View};
use mayfly_dialect::{Calls, Functions, Overloads, TableName, parse_body};

use crate::access::{self, may_use_schema, title_of_schema};
use crate::system::PG_CATALOG;

/// On whose behalf functions are called.
pub(crate) struct Caller<'a> {
    /// The schemas that are searched.
    pub path: Vec<String>,
    /// Who must have EXECUTE: the session's user, or a view's owner. A policy needs none.
    pub who: Option<&'a Principal>,
    /// The text is not the user's own, and sees what they may not. So they must have no say in what its names mean.
    pub is_foreign: bool,
}

impl<'a> Caller<'a> {
    pub fn new(path: Vec<String>, who: &'a Principal) -> Self {
        Self { path, who: Some(who), is_foreign: false }
    }

    /// What a query that calls these names may reach.
    pub async fn reached_by(&self, transaction: &mut Transaction, names: &[TableName]) -> Result<Functions> {
        let called = self.look_up(transaction, &self.path, names, self.who).await?;
        self.with_bodies(transaction, called).await
    }

    /// The same for a bound view, which knows its own functions by id.
    pub async fn reached_by_view(&self, transaction: &mut Transaction, view: &View) -> Result<Functions> {
        let mut called = Calls::new();
        for call in view.calls() {
            let name = TableName { schema: call.schema.clone(), ..TableName::bare(call.name.clone()) };
            let mut functions = Vec::new();
            for id in &call.functions {
                // Other sessions cannot see a temporary view, and so it does not stop them from dropping its functions.
                let dropped = || {
                    Error::new(
                        SqlState::UNDEFINED_FUNCTION,
                        format!("function {name} has been dropped; replace the view"),
                    )
                };
                functions.push(transaction.function(*id).await?.ok_or_else(dropped)?);
            }
            let denied = denied(transaction, &functions, self.who).await?;
            called.insert(name, Overloads { functions, hide_built_in: call.hide_built_in, denied });
        }
        self.with_bodies(transaction, called).await
    }

    /// `author` wrote the names.
    async fn look_up(
        &self,
        transaction: &mut Transaction,
        path: &[String],
        names: &[TableName],
        author: Option<&Principal>,
    ) -> Result<Calls> {
        let place = |schema: &str| path.iter().position(|other| other == schema);
        let mut calls = Calls::new();
        for name in names {
            let (all, mut functions) = (named(transaction, path, name).await?, Vec::new());
            if !self.is_foreign && !all.is_empty() && all.iter().all(|it| it.procedure().is_some()) {
                calls.insert(name.clone(), Overloads::default());
            }
            for function in all.into_iter().filter(|it| it.procedure().is_none()) {
                if !self.is_foreign || self.trusts(transaction, (name, &function), author).await? {
                    functions.push(function);
                }
            }
            if let Some(first) = functions.first() {
                let hide_built_in = name.schema.is_some() || place(PG_CATALOG) > place(&first.schema);
                let denied = denied(transaction, &functions, author.filter(|_| self.who.is_some())).await?;
                calls.insert(name.clone(), Overloads { functions, hide_built_in, denied });
            }
        }
        Ok(calls)
    }

    /// A body's names are looked up when it is called: along the caller's path, and then in the function's own schema.
    /// In foreign text only that schema and `public` count. It calls them with its owner's privileges.
    async fn with_bodies(&self, transaction: &mut Transaction, called: Calls) -> Result<Functions> {
        let all_in =
            |calls: &Calls| calls.values().flat_map(|overloads| overloads.functions.clone()).collect::<Vec<_>>();
        let (mut unread, mut reached) = (all_in(&called), Functions { called, ..Functions::default() });
        while let Some(function) = unread.pop() {
            if let Some(model) = function.model() {
                let learnt = model.learnt.get(transaction, "").await?;
                reached.learnt.extend(learnt.map(|learnt| (function.id, learnt)));
            } else if let (true, Entry::Vacant(place)) = (function.kind.is_sql(), reached.bodies.entry(function.id)) {
                let (body, own) = (parse_body(&function)?, function.schema.clone());
                let path = if self.is_foreign { vec![own, "public".into()] } else { [&self.path[..], &[own]].concat() };
                let owner = access::principal(transaction, function.owner).await?;
                let calls = self.look_up(transaction, &path, &body.calls, Some(&owner)).await?;
                unread.extend(all_in(&calls));
                place.insert(Arc::new((body, calls)));
            }
        }
        Ok(reached)
    }

    /// Anybody can put an overload into `public`. A schema's owner is trusted, but in a policy only if it is named.
    async fn trusts(
        &self,
        transaction: &Transaction,
        (name, function): (&TableName, &Function),
        author: Option<&Principal>,
    ) -> Result<bool> {
        let schema = title_of_schema(transaction, &function.schema).await?;
        Ok(author.is_some_and(|author| author.id() == function.owner)
            || (self.who.is_some() || name.schema.is_some()) && schema.is_some_and(|it| it.owner == function.owner)
            || access::principal(transaction, function.owner).await?.is_superuser())
    }
}

/// The functions that a name may mean, in the order of the path.
pub(crate) async fn named(
    transaction: &mut Transaction,
    path: &[String],
    name: &TableName,
) -> Result<Vec<Arc<Function>>> {
    let mut functions = Vec::new();
    for schema in if name.schema.is_some() { name.schema.as_slice() } else { path } {
        functions.extend(transaction.overloads(schema, &name.name).await?);
    }
    Ok(functions)
}

async fn denied(
    transaction: &Transaction,
    functions: &[Arc<Function>],
    who: Option<&Principal>,
) -> Result<BTreeSet<uuid::Uuid>> {
    let mut denied = BTreeSet::new();
    let Some(who) = who.filter(|who| !who.is_superuser()) else { return Ok(denied) };
    for function in functions {
        let title = transaction.present().title_of_function(function).await?;
        if !title.allows(who, Privilege::Execute) || !may_use_schema(transaction, who, &function.schema).await? {
            denied.insert(function.id);
        }
    }
    Ok(denied)
}
