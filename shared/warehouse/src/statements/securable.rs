//! From what a GRANT names to the places in which its grants are kept.

use mayfly_catalog::Privilege::{self, *};
use mayfly_catalog::{
    ADMIN_ID, Column, DATABASE_ID, Error, Function, OUTSIDE_ID, Object, Power, Result, Scope, SqlState,
};
use mayfly_dialect::{Class, DATABASE, Securable};
use uuid::Uuid;

use super::role::invalid;
use super::{Context, function, model};
use crate::access::{relation, require_usage};
use crate::names::{Found, no_database, no_schema};
use crate::system::is_system;

const ON_TABLES: &[Privilege] = &[Select, Insert, Update, Delete, References, Truncate, Alter, Drop];
const ON_SCHEMAS: &[Privilege] = &[Usage, Create, Alter, Drop];

#[derive(Clone)]
pub(super) struct Target {
    /// Of the object with which the grants are kept.
    pub id: Uuid,
    /// Its name, if it is a schema.
    pub schema: Option<String>,
    pub scope: Scope,
    /// For messages.
    pub name: String,
    pub owner: u32,
    /// The user acts for its owner, and so needs no GRANT OPTION.
    pub is_own: bool,
    pub privileges: &'static [Privilege],
    pub columns: Vec<Column>,
}

impl Context<'_> {
    /// `passes_system` leaves out system tables and schemas, which everybody can read, where they would be refused.
    pub(super) async fn targets(&mut self, on: &Securable, passes_system: bool) -> Result<Vec<Target>> {
        let (mut targets, is_stored) = (Vec::new(), |schema: &&String| !passes_system || !is_system(schema));
        match on {
            Securable::Databases(names) => {
                for name in names.iter().filter(|name| *name != DATABASE) {
                    let id = self.transaction.shared_database(name).await?.ok_or_else(|| no_database(name))?.id;
                    targets.push(self.target(id, format!("database \"{name}\""), ADMIN_ID, &[Usage]));
                }
                targets.extend(names.iter().any(|name| name == DATABASE).then(|| self.database()));
            }
            Securable::Workgroups(names) => {
                for name in names {
                    let id =
                        self.transaction.workgroup(name).await?.ok_or_else(|| crate::workgroups::missing(name))?.id;
                    targets.push(self.target(id, format!("workgroup \"{name}\""), ADMIN_ID, &[Usage]));
                }
            }
            Securable::Languages(all) => {
                targets.extend(all.iter().map(|it| self.target(it.id(), format!("language {it}"), ADMIN_ID, &[Usage])));
            }
            Securable::Models(names) => {
                for name in names {
                    let functions = model::functions_of(self, name).await?;
                    for function in if functions.is_empty() { Err(model::missing(name)) } else { Ok(functions) }? {
                        targets.push(self.function_target(&function).await?);
                    }
                }
            }
            Securable::Schemas(names) => {
                for name in names.iter().filter(is_stored) {
                    targets.push(self.schema_target(name).await?);
                }
            }
            Securable::Relations(names) => {
                for name in names {
                    match self.relation(name).await? {
                        Found::System(_) if passes_system => {}
                        found => targets.push(self.relation_target(&found.stored()?).await?),
                    }
                }
            }
            Securable::Functions(signatures) => {
                for signature in signatures {
                    let function =
                        function::find(self, signature).await?.ok_or_else(|| function::missing(signature))?;
                    targets.push(self.function_target(&function).await?);
                }
            }
            Securable::AllIn(class, schemas) => {
                for schema in schemas.iter().filter(is_stored) {
                    targets.extend(self.members(*class, schema).await?);
                }
            }
            Securable::Scoped(class, schema) => {
                let holder = self.holder(schema.as_deref()).await?;
                let scope = match class {
                    Class::Schemas => Scope::Schemas,
                    Class::Tables => Scope::Tables,
                    Class::Functions => Scope::Functions,
                    Class::Procedures => Scope::Procedures,
                };
                // A schema's owner may not read what others keep in it.
                targets.push(Target {
                    scope,
                    privileges: privileges_on(*class),
                    is_own: self.who.is_superuser(),
                    ..holder
                });
            }
            Securable::Defaults { class, users, schemas } => targets = self.defaults(*class, users, schemas).await?,
            Securable::Locations(locations) => {
                for location in locations {
                    let folder = self.folder(location)?;
                    let target = self.target(OUTSIDE_ID, format!("location {folder}"), ADMIN_ID, &[Read, Write]);
                    targets.push(Target { scope: Scope::Prefix(folder), ..target });
                }
            }
            Securable::IamRoles(chains) => targets.extend(chains.iter().map(|chain| Target {
                scope: Scope::IamRole(chain.clone()),
                ..self.target(OUTSIDE_ID, "IAM roles".into(), ADMIN_ID, &[Copy, Unload, ExternalFunction])
            })),
        }
        Ok(targets)
    }

    fn target(&self, id: Uuid, name: String, owner: u32, privileges: &'static [Privilege]) -> Target {
        let is_own = self.who.is_superuser() || self.who.id() == owner;
        Target { id, schema: None, scope: Scope::Itself, name, owner, is_own, privileges, columns: Vec::new() }
    }

    fn database(&self) -> Target {
        self.target(DATABASE_ID, format!("database \"{DATABASE}\""), ADMIN_ID, &[Create, Temp, Alter])
    }

    async fn holder(&mut self, schema: Option<&str>) -> Result<Target> {
        match schema {
            Some(name) => self.schema_target(name).await,
            None => Ok(self.database()),
        }
    }

    async fn schema_target(&mut self, name: &str) -> Result<Target> {
        let id = self.transaction.schema(name).await?.filter(|_| name != mayfly_catalog::TEMP_SCHEMA);
        let id = id.ok_or_else(|| no_schema(name))?;
        let owner = self.transaction.present().owner(id).await?;
        Ok(Target { schema: Some(name.to_owned()), ..self.target(id, format!("schema \"{name}\""), owner, ON_SCHEMAS) })
    }

    async fn relation_target(&self, object: &Object) -> Result<Target> {
        if matches!(object, Object::External(_)) {
            return Err(invalid(format!(
                "{} is external; GRANT USAGE ON SCHEMA lets a user read it",
                relation(object)
            )));
        } else if object.is_temporary() {
            return Err(invalid(format!("{} is temporary, and no other session can see it", relation(object))));
        }
        let target = self.target(object.id(), relation(object), self.title_of(object).await?.owner, ON_TABLES);
        Ok(Target { columns: object.columns().to_vec(), ..target })
    }

    async fn function_target(&self, function: &Function) -> Result<Target> {
        let owner = self.transaction.present().title_of_function(function).await?.owner;
        Ok(self.target(function.id, function.subject(), owner, &[Execute]))
    }

    async fn members(&mut self, class: Class, schema: &str) -> Result<Vec<Target>> {
        require_usage(self.transaction, &self.who, Some(schema)).await?;
        let (id, mut targets) = (self.schema_target(schema).await?.id, Vec::new());
        if class != Class::Tables {
            let functions = self.transaction.functions(Some(schema)).await?.into_iter();
            for function in functions.filter(|it| it.procedure().is_some() == (class == Class::Procedures)) {
                targets.push(self.function_target(&function).await?);
            }
        } else {
            for object in self.transaction.members(id).await? {
                targets.push(self.relation_target(&object).await?);
            }
        }
        Ok(targets)
    }

    async fn defaults(&mut self, class: Class, users: &[String], schemas: &[String]) -> Result<Vec<Target>> {
        let (mut creators, mut targets) = (Vec::from_iter(users.is_empty().then(|| self.who.id())), Vec::new());
        for name in users {
            creators.push(self.user(name).await?.id);
        }
        if creators.iter().any(|id| *id != self.who.id()) {
            self.require_power(Power::AlterDefaultPrivileges, "another user's default privileges")?;
        }
        for schema in schemas.iter().map(|it| Some(it.as_str())).chain(schemas.is_empty().then_some(None)) {
            require_usage(self.transaction, &self.who, schema).await?;
            let holder = Target { privileges: privileges_on(class), is_own: true, ..self.holder(schema).await? };
            let scope = match class {
                Class::Functions => Scope::NewFunctions,
                Class::Procedures => Scope::NewProcedures,
                _ => Scope::NewTables,
            };
            targets.extend(creators.iter().map(|id| Target { scope: scope(*id), ..holder.clone() }));
        }
        Ok(targets)
    }

    /// A grant is for a whole folder, or `sales` would give away `sales_secret`.
    fn folder(&self, location: &str) -> Result<String> {
        let rest = location.get(..5).filter(|scheme| scheme.eq_ignore_ascii_case("s3://")).map(|_| &location[5..]);
        let is_plain = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(['*', '@']);
        let Some(rest) = rest.map(|rest| rest.trim_end_matches('/')).filter(|rest| rest.split('/').all(is_plain))
        else {
            let message = "a location is a folder in a bucket, such as 's3://lake/sales/', with no wildcard";
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
        };
        let folder = format!("s3://{rest}/");
        self.warehouse.access().check(&folder).map(|()| folder)
    }

    /// Gives what the user has just made the default privileges that they have set.
    pub(super) async fn grant_defaults(&mut self, id: Uuid, schema: &str, scope: Scope) -> Result<()> {
        let above = self.transaction.present().acls_above(Some(schema)).await?;
        let mut acl = mayfly_catalog::Acl::default();
        for grant in above.iter().flat_map(|acl| &acl.grants).filter(|grant| grant.scope == scope) {
            acl.add(mayfly_catalog::Grant { scope: Scope::Itself, ..grant.clone() });
        }
        if acl.grants.is_empty() { Ok(()) } else { self.transaction.set_acl(id, acl) }
    }
}

fn privileges_on(class: Class) -> &'static [Privilege] {
    match class {
        Class::Schemas => ON_SCHEMAS,
        Class::Tables => ON_TABLES,
        Class::Functions | Class::Procedures => &[Execute],
    }
}
