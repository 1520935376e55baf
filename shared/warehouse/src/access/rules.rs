//! What each kind of statement takes. No match here has a wildcard, so a new kind must be given a rule.
//!
//! Three things are checked where they are looked up, for all statements alike: USAGE on the schemas that they name,
//! what their queries read, and CREATE where they make something. What does not exist passes, for the statement to report.

use mayfly_catalog::{Function, FunctionKind, Language, Object, Power, Privilege, Result};
use mayfly_dialect::{
    Alter, Alteration, Change, ColumnChange, CopyJob, Cursor, Datashares, Dml, External, FunctionStatement, Grants,
    History, MaterializedViews, Models, Owner, PipelineStatement, Policies, Prepared, RelationKind, Roles,
    SchemaChange, ShareChange, Statement, Subject, TableName, Tuning, Users, Workgroups,
};

use super::{relation, title_of_schema};
use crate::names::{Found, column_of};
use crate::statements::{Context, function, model};

const SERVERS: &str = "a schema from another server";

impl Context<'_> {
    pub async fn authorize(&mut self, statement: &Statement) -> Result<()> {
        use Statement as S;
        if self.who.is_superuser() {
            return Ok(());
        }
        match statement {
            // They touch only the session, or what the three common checks cover.
            S::Query(_) | S::Control(_) | S::Set(_) | S::Show { .. } | S::ShowCatalog(_) | S::CopyOut(_) => Ok(()),
            S::CreateTable { .. } | S::CreateTableAs { .. } | S::CreateView(_) | S::Unload(_) => Ok(()),
            // What they hold is authorized when it is prepared.
            S::Explain { .. } => Ok(()),
            // It takes EXECUTE on the procedure that its arguments choose.
            S::Call(_) => Ok(()),
            S::Cursor(Cursor::Declare { .. } | Cursor::Fetch { .. } | Cursor::Close(_)) => Ok(()),
            S::Prepared(Prepared::Prepare { .. } | Prepared::Execute { .. } | Prepared::Deallocate(_)) => Ok(()),
            // They check each table, grant or connection as they come to it.
            S::Lock(_) | S::Cancel { .. } | S::Grants(Grants::Grant(_) | Grants::Revoke(_) | Grants::Show { .. }) => {
                Ok(())
            }

            S::Insert { table, .. } => self.on(table, Privilege::Insert).await,
            S::Copy(copy) => self.on(&copy.table, Privilege::Insert).await,
            S::Change(statement) => self.change(statement).await,
            S::Truncate(_) if self.who.has(Power::TruncateTable) => Ok(()),
            S::Truncate(names) => {
                for name in names {
                    self.on(name, Privilege::Truncate).await?;
                }
                Ok(())
            }
            S::Alter(alter) => self.alter(alter).await,
            S::Drop { kind, names, .. } => self.drop_relations(*kind, names).await,
            S::Analyze { table: Some(name), .. } if !self.who.has(Power::Analyze) => self.own(name).await,
            S::Analyze { .. } => Ok(()),
            S::Vacuum(vacuum) => match &vacuum.table {
                Some(name) if !self.who.has(Power::Vacuum) => self.own(name).await,
                _ => Ok(()),
            },
            S::Publish(name) => {
                self.own(name).await?;
                self.all_of(name).await
            }
            S::Unpublish(name) => self.own(name).await,
            S::MaterializedViews(MaterializedViews::Create { .. }) => Ok(()),
            S::MaterializedViews(MaterializedViews::Refresh { name, .. }) => self.own(name).await,
            // It makes statements run in its owner's name.
            S::MaterializedViews(MaterializedViews::AutoRefresh(name, _)) => self.own(name).await,
            S::MaterializedViews(MaterializedViews::JsonSchema(name, _) | MaterializedViews::Replay(name, ..)) => {
                self.own(name).await
            }
            S::Tuning(Tuning::Table { name, .. }) => self.on(name, Privilege::Alter).await,
            S::Tuning(Tuning::SetBudget(_) | Tuning::ShowBudget) => self.require_superuser("the budget for tuning"),
            S::Tuning(Tuning::ReportShapes(..)) => self.require_superuser("shared databases"),
            S::ShowDefinition(_, name) => self.know(name).await,
            S::Comment { subject, .. } => match subject {
                Subject::Database => self.require_superuser("the database's comment"),
                Subject::Schema(name) => self.on_schema(name, None).await,
                Subject::Relation(_, name) | Subject::Column(name, _) | Subject::Constraint(name, _) => {
                    self.own(name).await
                }
            },

            S::CreateSchema { owner, .. } => self.create_schema(owner).await,
            S::AlterSchema { change: SchemaChange::Owner(_), .. } => self.require_superuser("a schema's owner"),
            S::AlterSchema { name, change: SchemaChange::Nothing } => {
                self.on_schema(name, Some(Privilege::Alter)).await
            }
            S::AlterSchema { name, change: SchemaChange::Rename(_) } => {
                self.on_schema(name, Some(Privilege::Alter)).await?;
                self.create_schema(&Owner::CurrentUser).await
            }
            S::DropSchema { .. } if self.who.has(Power::DropSchema) => Ok(()),
            S::DropSchema { names, .. } => {
                for name in names {
                    self.on_schema(name, Some(Privilege::Drop)).await?;
                }
                Ok(())
            }
            // They say where a secret is sent.
            S::External(External::CreateSchema(it)) if it.remote.is_some() => self.require_superuser(SERVERS),
            S::External(External::AlterSchema(..)) => self.require_superuser(SERVERS),
            S::External(External::CreateSchema(_)) => self.create_schema(&Owner::CurrentUser).await,
            S::External(External::CreateTable(table)) => {
                self.on_schema(table.name.schema.as_deref().unwrap_or_default(), None).await
            }
            S::External(External::Show { name, .. }) => self.know(name).await,

            S::Function(statement) => self.function_rule(statement).await,
            S::Models(Models::Create(_)) => self.speak(Language::Mlfunc).await,
            // It shows only those that the user may execute.
            S::Models(Models::Show(_)) => Ok(()),
            S::Models(Models::Drop { name, .. }) => {
                for function in model::functions_of(self, name).await? {
                    self.may_drop(&function, Power::DropModel).await?;
                }
                Ok(())
            }
            S::History(statement) => self.history(statement).await,
            S::CopyJob(statement) => self.job(statement).await,
            S::Pipeline(statement) => self.pipeline(statement).await,
            S::Workgroups(Workgroups::Show) => Ok(()),
            S::Workgroups(Workgroups::Create { .. } | Workgroups::Alter(..) | Workgroups::Drop { .. }) => {
                self.require_superuser("workgroups")
            }
            S::Datashares(statement) => self.datashares(statement).await,
            S::Users(statement) => self.users(statement),
            S::Roles(statement) => self.roles(statement).await,
            S::Policies(
                Policies::Create(_)
                | Policies::Alter { .. }
                | Policies::Drop { .. }
                | Policies::Attach(_)
                | Policies::Detach(_)
                | Policies::Switch { .. },
            ) => self.require_security_admin("policies"),
        }
    }

    async fn stored(&mut self, name: &TableName) -> Result<Option<Object>> {
        Ok(self.search(name).await?.and_then(|found| if let Found::Stored(it) = found { Some(it) } else { None }))
    }

    async fn on(&mut self, name: &TableName, wanted: Privilege) -> Result<()> {
        let Some(object) = self.stored(name).await? else { return Ok(()) };
        self.require(&object, wanted).await
    }

    async fn own(&mut self, name: &TableName) -> Result<()> {
        let Some(object) = self.stored(name).await? else { return Ok(()) };
        self.require_owner(self.title_of(&object).await?.owner, relation(&object))
    }

    async fn all_of(&mut self, name: &TableName) -> Result<()> {
        let Some(object) = self.stored(name).await? else { return Ok(()) };
        self.require_all_of(self.transaction, &object).await
    }

    /// For seeing its definition.
    async fn know(&mut self, name: &TableName) -> Result<()> {
        let Some(object) = self.stored(name).await? else { return Ok(()) };
        let is_allowed = self.who.has(Power::AccessCatalog) || self.title_of(&object).await?.concerns(&self.who);
        self.allow(is_allowed, relation(&object), "some privilege on it")
    }

    /// Without a privilege it takes ownership.
    async fn on_schema(&self, name: &str, wanted: Option<Privilege>) -> Result<()> {
        let Some(title) = title_of_schema(self.transaction, name).await? else { return Ok(()) };
        match wanted {
            Some(wanted) => self.allow(title.allows(&self.who, wanted), format!("schema \"{name}\""), wanted),
            None => self.require_owner(title.owner, format!("schema \"{name}\"")),
        }
    }

    pub(crate) async fn create_schema(&self, owner: &Owner) -> Result<()> {
        if matches!(owner, Owner::Named(name) if *name != self.who.user.name) {
            return self.require_superuser("a schema of another user's");
        }
        if self.who.has(Power::CreateSchema) { Ok(()) } else { self.require_on_database(Privilege::Create).await }
    }

    async fn change(&mut self, statement: &Dml) -> Result<()> {
        let Some(object) = self.stored(&statement.table).await? else { return Ok(()) };
        let (effects, title) = (statement.effects(), self.title_of(&object).await?);
        for (is_needed, wanted) in [(effects.inserts, Privilege::Insert), (effects.deletes, Privilege::Delete)] {
            self.allow(!is_needed || title.allows(&self.who, wanted), relation(&object), wanted)?;
        }
        if !title.allows(&self.who, Privilege::Update) {
            let granted = title.columns(&self.who, Privilege::Update);
            let is_granted =
                |name: &String| column_of(object.columns(), name, "").is_ok_and(|it| granted.contains(&it.id));
            self.allow(effects.updates.iter().all(is_granted), relation(&object), Privilege::Update)?;
        }
        // Even a statement that does nothing would tell how many rows match.
        self.allow(title.concerns(&self.who), relation(&object), "some privilege on it")
    }

    async fn alter(&mut self, Alter { name, alteration, .. }: &Alter) -> Result<()> {
        let Some(object) = self.stored(name).await? else { return Ok(()) };
        let has_power = self.who.has(Power::AlterTable) && !matches!(object, Object::External(_));
        let may_alter = if has_power { Ok(()) } else { self.require(&object, Privilege::Alter).await };
        match alteration {
            // A view reads with its owner's privileges.
            Alteration::Owner(_) if matches!(object, Object::View(_)) => self.require_superuser("a view's owner"),
            Alteration::Owner(_) => self.own(name).await,
            Alteration::Append { source, .. } => {
                self.require(&object, Privilege::Insert).await?;
                self.on(source, Privilege::Delete).await?;
                self.all_of(source).await
            }
            Alteration::Rename(_) if !has_power => {
                may_alter.and(self.require_create(object.schema(), Power::CreateTable).await)
            }
            Alteration::Rename(_) | Alteration::RenameColumn { .. } | Alteration::External(_) => may_alter,
            Alteration::Changes(changes) => {
                // Their errors tell of the values.
                let reads = |it: &Change| {
                    matches!(it, Change::Column(_, ColumnChange::Type { .. } | ColumnChange::NotNull(true)))
                };
                may_alter?;
                if changes.iter().any(reads) { self.all_of(name).await } else { Ok(()) }
            }
        }
    }

    async fn drop_relations(&mut self, kind: RelationKind, names: &[TableName]) -> Result<()> {
        let has_power = self.who.has(if kind == RelationKind::Table { Power::DropTable } else { Power::DropView });
        for name in names {
            if let Some(object) = self.stored(name).await?
                && !has_power
                && !self.owns_schema(object.schema()).await?
            {
                self.require(&object, Privilege::Drop).await?;
            }
        }
        Ok(())
    }

    async fn owns_schema(&self, name: &str) -> Result<bool> {
        Ok(title_of_schema(self.transaction, name).await?.is_some_and(|title| title.is_owned_by(&self.who)))
    }

    async fn function_rule(&mut self, statement: &FunctionStatement) -> Result<()> {
        match statement {
            FunctionStatement::Create(function) => match function.kind {
                FunctionKind::Lambda(_) if self.who.has(Power::CreateOrReplaceExternalFunction) => Ok(()),
                FunctionKind::Lambda(_) => self.speak(Language::Exfunc).await,
                FunctionKind::Procedure(_) => self.speak(Language::Plpgsql).await,
                FunctionKind::Sql | FunctionKind::Model(_) => self.speak(Language::Sql).await,
            },
            FunctionStatement::Owner(..) => self.require_superuser("a function's owner"),
            FunctionStatement::Rename(signature, _) => {
                let Some(function) = function::find(self, signature).await? else { return Ok(()) };
                let power = if signature.is_procedure {
                    Power::CreateOrReplaceProcedure
                } else {
                    Power::CreateOrReplaceFunction
                };
                self.require_create(&function.schema, power).await?;
                self.own_function(&function).await
            }
            FunctionStatement::Drop { functions, .. } => {
                for signature in functions {
                    let Some(function) = function::find(self, signature).await? else { continue };
                    self.may_drop(
                        &function,
                        if signature.is_procedure { Power::DropProcedure } else { Power::DropFunction },
                    )
                    .await?;
                }
                Ok(())
            }
            FunctionStatement::ShowProcedure(signature) => {
                let Some(function) = function::find(self, signature).await? else { return Ok(()) };
                let title = self.transaction.present().title_of_function(&function).await?;
                self.allow(
                    self.who.has(Power::AccessCatalog) || title.concerns(&self.who),
                    function.subject(),
                    Privilege::Execute,
                )
            }
        }
    }

    async fn speak(&self, language: Language) -> Result<()> {
        let is_allowed = self.transaction.present().title(language.id()).await?.allows(&self.who, Privilege::Usage);
        match language {
            Language::Mlfunc => self.allow(is_allowed, "models", "CREATE MODEL"),
            _ => self.allow(is_allowed, format!("language {language}"), Privilege::Usage),
        }
    }

    async fn may_drop(&self, function: &Function, power: Power) -> Result<()> {
        if self.who.has(power) || self.owns_schema(&function.schema).await? {
            Ok(())
        } else {
            self.own_function(function).await
        }
    }

    async fn own_function(&self, function: &Function) -> Result<()> {
        self.require_owner(self.transaction.present().title_of_function(function).await?.owner, function.subject())
    }

    async fn history(&mut self, statement: &History) -> Result<()> {
        match statement {
            // Their sources may be in the past, and are checked where they are found.
            History::Clone { .. } => Ok(()),
            History::RestoreTable(name) => {
                let name = TableName { version: None, ..name.clone() };
                self.own(&name).await?;
                self.all_of(&name).await
            }
            History::ShowSnapshots | History::ShowRetention => Ok(()),
            History::Show { .. } if self.who.has(Power::AccessSystemTable) => Ok(()),
            History::Show { table: Some(name), .. } => {
                let object = self.object(name).await?;
                self.require_all_of(self.transaction, &object).await
            }
            History::Show { table: None, .. } => {
                self.require_power(Power::AccessSystemTable, "the history of all relations")
            }
            History::RestoreDatabase(_) => self.require_superuser("RESTORE DATABASE"),
            History::CreateSnapshot { .. } | History::DropSnapshot { .. } => self.require_superuser("snapshots"),
            History::SetRetention(_) => self.require_superuser("the retention of history"),
        }
    }

    async fn job(&mut self, statement: &CopyJob) -> Result<()> {
        match statement {
            CopyJob::Create { copy, .. } => self.on(&copy.table, Privilege::Insert).await,
            CopyJob::Show(_) => Ok(()),
            CopyJob::Alter { name, .. } | CopyJob::Drop(name) | CopyJob::Run(name, _) => {
                let Some(job) = self.transaction.job(name).await? else { return Ok(()) };
                self.require_owner(job.owner, format!("load job \"{name}\""))
            }
        }
    }

    async fn pipeline(&mut self, statement: &PipelineStatement) -> Result<()> {
        let name = match statement {
            PipelineStatement::Show(None) => return Ok(()),
            PipelineStatement::Create(pipeline) => {
                self.require_on_database(Privilege::Create).await?;
                for (table, _) in &pipeline.requires {
                    self.on(table, Privilege::Select).await?;
                }
                &pipeline.name
            }
            PipelineStatement::Alter { name, .. }
            | PipelineStatement::Drop { name, .. }
            | PipelineStatement::Show(Some(name))
            | PipelineStatement::Execute(name, _)
            | PipelineStatement::Cancel(name) => name,
        };
        let Some(pipeline) = self.transaction.pipeline(name).await? else { return Ok(()) };
        self.require_owner(pipeline.owner, format!("pipeline \"{name}\""))
    }

    async fn datashares(&self, statement: &Datashares) -> Result<()> {
        match statement {
            Datashares::Create(_) => self.require_power(Power::CreateDatashare, "CREATE DATASHARE"),
            // It gives away what others will make.
            Datashares::Alter(_, ShareChange::IncludeNew(..)) => self.require_superuser("INCLUDENEW"),
            // It lets others write in the warehouse's bucket.
            Datashares::Alter(_, ShareChange::Shapes(_)) => self.require_superuser("SHAPES"),
            Datashares::Alter(name, _) | Datashares::ShowPolicy(name) => {
                self.require_share(name, Power::AlterDatashare).await
            }
            Datashares::Drop(name) => self.require_share(name, Power::DropDatashare).await,
            // They query system tables.
            Datashares::Show(_) | Datashares::Describe(_) => Ok(()),
            Datashares::CreateDatabase { .. } | Datashares::DropDatabase { .. } => {
                self.require_superuser("shared databases")
            }
        }
    }

    fn users(&self, statement: &Users) -> Result<()> {
        match statement {
            Users::Create(..) => self.require_power(Power::CreateUser, "CREATE USER"),
            Users::Drop { .. } => self.require_power(Power::DropUser, "DROP USER"),
            Users::Alter(name, _) if *name != self.who.user.name => {
                self.require_power(Power::AlterUser, "another user")
            }
            // Each option has a rule of its own.
            Users::Alter(..) => Ok(()),
            Users::CreateKey(new) | Users::CreateToken(new) => {
                let is_own = new.user.as_ref().is_none_or(|name| *name == self.who.user.name);
                self.allow(is_own, "another user's credentials", "to be a superuser")
            }
            // They find only the user's own.
            Users::DropKey(_) | Users::ShowKeys | Users::DropToken(_) | Users::ShowTokens => Ok(()),
            Users::Become(name) => {
                let is_allowed =
                    self.session.login.is_some() || name.as_ref().is_none_or(|it| *it == self.who.user.name);
                self.allow(is_allowed, "SET SESSION AUTHORIZATION", "to be a superuser")
            }
        }
    }

    async fn roles(&mut self, statement: &Roles) -> Result<()> {
        let name = match statement {
            Roles::CreateGroup(..) | Roles::AlterGroup(..) | Roles::DropGroup { .. } => {
                return self.require_security_admin("groups");
            }
            Roles::CreateRole(_) => return self.require_power(Power::CreateRole, "CREATE ROLE"),
            Roles::DropRole { .. } if self.who.has(Power::DropRole) => return Ok(()),
            Roles::AlterRole { name, .. } | Roles::DropRole { name, .. } => name,
        };
        let Some(role) = self.transaction.roles().await?.into_values().find(|role| role.name == *name) else {
            return Ok(());
        };
        self.require_owner(role.owner, format!("role \"{name}\""))
    }

    pub(crate) fn require_security_admin(&self, subject: &str) -> Result<()> {
        self.allow(self.who.is_security_admin(), subject, "the role sys:secadmin")
    }
}
