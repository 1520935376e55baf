//! The statements about datashares: the producer's, and the consumer's CREATE and DROP DATABASE.

use std::sync::Arc;

use mayfly_catalog::{Authority, Error, Object, Power, Result, Share, SharedDatabase, Shares, SqlState, TEMP_SCHEMA};
use mayfly_dialect::{DATABASE, Datashares, ShareChange, quote_text};
use uuid::Uuid;

use super::{Action, Context, share_policy};
use crate::access::require_usage;
use crate::names::{no_database, no_schema};

/// A commit to a shared table derives the head of each share that has it.
const MAX_SHARES: usize = 1000;
/// All shares' tables are read together.
const MAX_MEMBERS: usize = 50_000;

pub(super) async fn datashares(context: &mut Context<'_>, statement: &Datashares) -> Result<Action> {
    match statement {
        Datashares::Create(name) => create(context, name).await.map(|()| Action::Commit("CREATE DATASHARE")),
        Datashares::Alter(name, change) => {
            alter(context, name, change).await.map(|()| Action::Commit("ALTER DATASHARE"))
        }
        Datashares::Drop(name) => {
            let shares = context.transaction.hold_shares().await?;
            let id = find(&shares, name)?.id;
            for table in shares.tables(id) {
                context.transaction.set_shared(id, table, false).await?;
            }
            context.transaction.set_share(id, None);
            Ok(Action::Commit("DROP DATASHARE"))
        }
        Datashares::Show(like) => {
            let columns = "share_name, share_owner, source_database, consumer_database, share_type, createdate, \
                           is_publicaccessible, share_acl, producer_account, producer_namespace";
            let like = quote_text(like.as_deref().unwrap_or("%"));
            let sql =
                format!("SELECT {columns} FROM pg_catalog.svv_datashares WHERE share_name LIKE {like} ORDER BY 1");
            context.query(&sql).await
        }
        Datashares::Describe(name) => {
            if context.transaction.shared_databases().await?.iter().all(|it| it.share != *name) {
                find(&context.transaction.shares().await?, name)?;
            }
            let columns =
                "producer_account, producer_namespace, share_type, share_name, object_type, object_name, include_new";
            let from = format!("pg_catalog.svv_datashare_objects WHERE share_name = {}", quote_text(name));
            context.query(&format!("SELECT {columns} FROM {from} ORDER BY 2, 5, 6")).await
        }
        Datashares::ShowPolicy(name) => share_policy::show(context, name).await,
        Datashares::CreateDatabase { name, share, namespace, authority } => {
            create_database(context, name, share, namespace, authority)
                .await
                .map(|()| Action::Commit("CREATE DATABASE"))
        }
        Datashares::DropDatabase { name, .. } if name == DATABASE => {
            Err(Error::unsupported("DROP DATABASE of the warehouse's own"))
        }
        Datashares::DropDatabase { name, if_exists } => {
            match context.transaction.shared_database(name).await? {
                Some(database) => context.transaction.drop_shared_database(&database).await?,
                None if *if_exists => {}
                None => return Err(no_database(name)),
            }
            Ok(Action::Commit("DROP DATABASE"))
        }
    }
}

pub(super) fn find<'s>(shares: &'s Shares, name: &str) -> Result<&'s Arc<Share>> {
    shares
        .named(name)
        .ok_or_else(|| Error::new(SqlState::UNDEFINED_OBJECT, format!("datashare \"{name}\" does not exist")))
}

impl Context<'_> {
    /// For a new table, in the shares that include its schema's.
    pub(super) async fn share_new(&mut self, table: Uuid, schema: &str) -> Result<()> {
        let shares = self.transaction.shares().await?;
        let schema = if shares.all.is_empty() { None } else { self.transaction.schema(schema).await? };
        for share in shares.all.iter().filter(|share| schema.is_some_and(|id| share.schemas.get(&id) == Some(&true))) {
            self.transaction.set_shared(share.id, table, true).await?;
        }
        Ok(())
    }

    /// A consumer reads the files, and no policy could keep anything from it.
    pub(super) async fn check_unshared(&mut self, object: &Object) -> Result<()> {
        let shares = self.transaction.hold_shares().await?;
        let Some(share) = shares.having(object.id()).next() else { return Ok(()) };
        let (name, share) = (object.full_name(), &share.name);
        let message = format!("\"{name}\" cannot have a policy while it is in datashare \"{share}\"; REMOVE it first");
        Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message))
    }
}

async fn create(context: &mut Context<'_>, name: &str) -> Result<()> {
    let shares = context.transaction.hold_shares().await?;
    if shares.named(name).is_some() {
        return Err(Error::new(SqlState::DUPLICATE_OBJECT, format!("datashare \"{name}\" already exists")));
    }
    check_room(shares.all.len() + 1, MAX_SHARES, "datashares")?;
    let (id, owner, created) = (Uuid::now_v7(), context.who.id(), context.warehouse.now());
    context.transaction.set_share(
        id,
        Some(Share { id, name: name.into(), owner, created, schemas: Default::default(), takes_shapes: false }),
    );
    Ok(())
}

async fn alter(context: &mut Context<'_>, name: &str, change: &ShareChange) -> Result<()> {
    let shares = context.transaction.hold_shares().await?;
    let (mut share, mut tables) = (Share::clone(find(&shares, name)?), Vec::new());
    let adds = match change {
        ShareChange::Schemas(names, adds) => {
            for name in names {
                let id = schema(context, name).await?;
                if *adds {
                    share.schemas.entry(id).or_default();
                } else {
                    share.schemas.remove(&id);
                    tables.extend(context.transaction.members(id).await?);
                }
            }
            false
        }
        ShareChange::Tables(names, adds) => {
            for name in names {
                tables.push(context.object(name).await?);
            }
            *adds
        }
        ShareChange::AllTables(names, adds) => {
            for name in names {
                let id = schema(context, name).await?;
                tables.extend(
                    context.transaction.members(id).await?.into_iter().filter(|it| matches!(it, Object::Table(_))),
                );
            }
            *adds
        }
        ShareChange::IncludeNew(name, includes) => {
            let id = schema(context, name).await?;
            *share.schemas.get_mut(&id).ok_or_else(|| schema_first(name))? = *includes;
            false
        }
        ShareChange::Shapes(takes_shapes) => {
            share.takes_shapes = *takes_shapes;
            false
        }
        ShareChange::Nothing => false,
    };
    check_room(if adds { shares.members.len() + tables.len() } else { 0 }, MAX_MEMBERS, "shared tables")?;
    for table in tables {
        if adds {
            check_shareable(context, &share, &table).await?;
        }
        if adds != shares.members.contains(&(share.id, table.id())) {
            context.transaction.set_shared(share.id, table.id(), adds).await?;
        }
    }
    context.transaction.set_share(share.id, Some(share));
    Ok(())
}

async fn check_shareable(context: &mut Context<'_>, share: &Share, object: &Object) -> Result<()> {
    let name = object.full_name();
    if !matches!(object, Object::Table(_)) || object.is_temporary() {
        return Err(Error::unsupported(format!("sharing \"{name}\", which is no permanent table,")));
    }
    context.require_all_of(context.transaction, object).await?;
    if !share.schemas.contains_key(&schema(context, object.schema()).await?) {
        return Err(schema_first(object.schema()));
    } else if !context.transaction.protection(object.id()).await?.is_empty() {
        let message =
            format!("\"{name}\" has row or masking policies, and so cannot be shared; share a copy of its rows");
        return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
    }
    Ok(())
}

async fn schema(context: &mut Context<'_>, name: &str) -> Result<Uuid> {
    require_usage(context.transaction, &context.who, Some(name)).await?;
    context.transaction.schema(name).await?.filter(|_| name != TEMP_SCHEMA).ok_or_else(|| no_schema(name))
}

async fn create_database(
    context: &mut Context<'_>,
    name: &str,
    share: &str,
    namespace: &str,
    authority: &Authority,
) -> Result<()> {
    if name == DATABASE || context.transaction.shared_database(name).await?.is_some() {
        return Err(Error::new(SqlState::DUPLICATE_DATABASE, format!("database \"{name}\" already exists")));
    }
    check_room(context.transaction.shared_databases().await?.len() + 1, MAX_SHARES, "shared databases")?;
    context.warehouse.access().check(namespace)?;
    let database = Arc::new(SharedDatabase {
        id: Uuid::now_v7(),
        name: name.into(),
        share: share.into(),
        // A folder's name is made absolute.
        namespace: context.warehouse.store().outside(namespace, authority).await?.location().into(),
        authority: authority.clone(),
        created: context.warehouse.now(),
        reports_shapes: false,
    });
    context.warehouse.open_share(&database).await?;
    context.transaction.put_shared_database(Arc::unwrap_or_clone(database));
    Ok(())
}

impl Context<'_> {
    pub(crate) async fn require_share(&self, name: &str, power: Power) -> Result<()> {
        match self.transaction.shares().await?.named(name) {
            Some(share) if !self.who.has(power) => self.require_owner(share.owner, format!("datashare \"{name}\"")),
            _ => Ok(()),
        }
    }
}

fn schema_first(schema: &str) -> Error {
    let message = format!("schema \"{schema}\" is not in the datashare; ALTER DATASHARE ... ADD SCHEMA it first");
    Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
}

fn check_room(count: usize, most: usize, things: &str) -> Result<()> {
    if count <= most {
        return Ok(());
    }
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("a warehouse can have {most} {things}")))
}
