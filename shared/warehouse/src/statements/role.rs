//! CREATE, ALTER and DROP GROUP and ROLE, and GRANT and REVOKE of roles and of system permissions.

use std::sync::Arc;

use mayfly_catalog::{Error, Grantee, Power, Result, Role, SqlState};
use mayfly_dialect::{Granting, GroupChange, Recipient, Roles};

use super::owner::check_holds_nothing;
use super::{Action, Context};

/// They are kept beside the users, and read with them.
const MAX_ROLES: usize = 10_000;

pub(super) async fn roles(context: &mut Context<'_>, statement: &Roles) -> Result<Action> {
    let tag = match statement {
        Roles::CreateGroup(name, users) => {
            let id = name_group(context, 0, name).await?;
            enrol(context, id, users, true).await.map(|()| "CREATE GROUP")
        }
        Roles::AlterGroup(name, change) => {
            let id = context.group(name).await?;
            match change {
                GroupChange::Add(users) => enrol(context, id, users, true).await,
                GroupChange::Remove(users) => enrol(context, id, users, false).await,
                GroupChange::Rename(name) => name_group(context, id, name).await.map(drop),
            }
            .map(|()| "ALTER GROUP")
        }
        Roles::DropGroup { names, if_exists } => {
            for name in names {
                if let Some(id) = existing(context.group(name).await, *if_exists)? {
                    check_holds_nothing(context.transaction, Grantee::Group(id), &format!("group \"{name}\"")).await?;
                    context.transaction.disband(id).await?;
                }
            }
            Ok("DROP GROUP")
        }
        Roles::CreateRole(name) => {
            check_role_name(context, name).await?;
            let (owner, roles, powers) = (context.who.id(), Default::default(), Default::default());
            let role = Role { id: 0, name: name.clone(), owner, roles, powers };
            context.transaction.put_role(role).await.map(|()| "CREATE ROLE")
        }
        Roles::AlterRole { name, rename, owner } => {
            let mut role = changeable(context.role(name).await?)?;
            if let Some(name) = rename {
                check_role_name(context, name).await.map(|()| role.name = name.clone())?;
            }
            if let Some(owner) = owner {
                role.owner = context.id_of(owner).await?;
            }
            context.transaction.put_role(role).await.map(|()| "ALTER ROLE")
        }
        Roles::DropRole { name, if_exists, force } => {
            if let Some(role) = existing(context.role(name).await, *if_exists)? {
                drop_role(context, changeable(role)?, *force).await?;
            }
            Ok("DROP ROLE")
        }
    };
    tag.map(Action::Commit)
}

pub(super) async fn grant_roles(
    context: &mut Context<'_>,
    names: &[String],
    granting: &Granting,
    gives: bool,
) -> Result<()> {
    for name in names {
        let role = context.role(name).await?;
        let is_supreme = role.reaches_superuser(&context.transaction.roles().await?);
        let (who, subject) = (&context.who, format!("role \"{name}\""));
        let is_allowed = who.is_security_admin() && !is_supreme
            || role.owner == who.id()
            || who.user.roles.get(&role.id) == Some(&true);
        context.allow(is_allowed, subject, "to own it, or to have it WITH ADMIN OPTION")?;
        for recipient in &granting.recipients {
            match recipient {
                Recipient::User(name) => {
                    let mut user = context.user(name).await?;
                    match (gives, granting.option) {
                        (true, option) => *user.roles.entry(role.id).or_default() |= option,
                        (false, true) => _ = user.roles.entry(role.id).and_modify(|option| *option = false),
                        (false, false) => _ = user.roles.remove(&role.id),
                    }
                    context.transaction.put_user(user).await?;
                }
                Recipient::Role(name) if !granting.option => {
                    let mut holder = changeable(context.role(name).await?)?;
                    if gives && Role::reached([role.id], &context.transaction.roles().await?).contains(&holder.id) {
                        return Err(invalid(format!(
                            "role \"{name}\" cannot have \"{}\": that would make a cycle",
                            role.name
                        )));
                    }
                    _ = if gives { holder.roles.insert(role.id) } else { holder.roles.remove(&role.id) };
                    context.transaction.put_role(holder).await?;
                }
                _ => {
                    return Err(invalid(
                        "a role is granted to a user or, without ADMIN OPTION, to another role".into(),
                    ));
                }
            }
        }
    }
    Ok(())
}

pub(super) async fn grant_powers(
    context: &mut Context<'_>,
    powers: &[Power],
    granting: &Granting,
    gives: bool,
) -> Result<()> {
    let is_about_policies =
        |power: &Power| matches!(power, Power::IgnoreRls | Power::ExplainRls | Power::ExplainMasking);
    match powers.iter().all(is_about_policies) {
        true => context.require_security_admin("system permissions")?,
        false => context.require_superuser("system permissions")?,
    }
    for recipient in &granting.recipients {
        let (Recipient::Role(name), false) = (recipient, granting.option) else {
            return Err(invalid("a system permission is granted to a role, and with no option".into()));
        };
        let mut role = changeable(context.role(name).await?)?;
        role.powers.retain(|power| !powers.contains(power));
        role.powers.extend(powers.iter().filter(|_| gives));
        context.transaction.put_role(role).await?;
    }
    Ok(())
}

impl Context<'_> {
    pub(super) async fn group(&mut self, name: &str) -> Result<u32> {
        let found = self.transaction.groups().await?.into_iter().find(|(_, other)| other == name);
        found.map(|(id, _)| id).ok_or_else(|| missing("group", name))
    }

    pub(super) async fn grantee(&mut self, recipient: &Recipient) -> Result<Grantee> {
        match recipient {
            Recipient::Public => Ok(Grantee::Public),
            Recipient::User(name) => self.user(name).await.map(|user| Grantee::User(user.id)),
            Recipient::Group(name) => self.group(name).await.map(Grantee::Group),
            Recipient::Role(name) => self.role(name).await.map(|role| Grantee::Role(role.id)),
            Recipient::Policy(..) => Err(invalid("a policy can be granted only SELECT on tables".into())),
        }
    }

    async fn role(&mut self, name: &str) -> Result<Arc<Role>> {
        let found = self.transaction.roles().await?.into_values().find(|role| role.name == name);
        found.ok_or_else(|| missing("role", name))
    }
}

pub(super) fn invalid(message: String) -> Error {
    Error::new(SqlState::INVALID_GRANT_OPERATION, message)
}

async fn enrol(context: &mut Context<'_>, group: u32, names: &[String], is_member: bool) -> Result<()> {
    for name in names {
        let mut user = context.user(name).await?;
        _ = if is_member { user.groups.insert(group) } else { user.groups.remove(&group) };
        context.transaction.put_user(user).await?;
    }
    Ok(())
}

async fn name_group(context: &mut Context<'_>, id: u32, name: &str) -> Result<u32> {
    let groups = context.transaction.groups().await?;
    check_free("group", name, groups.values().collect())?;
    context.transaction.put_group(id, name.to_owned()).await
}

async fn check_role_name(context: &mut Context<'_>, name: &str) -> Result<()> {
    check_free("role", name, context.transaction.roles().await?.values().map(|role| &role.name).collect())
}

fn check_free(kind: &str, name: &str, taken: Vec<&String>) -> Result<()> {
    if taken.iter().any(|other| *other == name) {
        Err(Error::new(SqlState::DUPLICATE_OBJECT, format!("{kind} \"{name}\" already exists")))
    } else if name.eq_ignore_ascii_case("public") || name.starts_with("sys:") {
        Err(Error::new(SqlState::RESERVED_NAME, format!("a {kind} cannot be named \"{name}\"")))
    } else if taken.len() >= MAX_ROLES {
        Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("the warehouse has {MAX_ROLES} {kind}s; drop some")))
    } else {
        Ok(())
    }
}

async fn drop_role(context: &mut Context<'_>, role: Role, force: bool) -> Result<()> {
    let (transaction, subject) = (&mut *context.transaction, format!("role \"{}\"", role.name));
    check_holds_nothing(transaction, Grantee::Role(role.id), &subject).await?;
    let is_in_use = !role.roles.is_empty()
        || transaction.roles().await?.values().any(|other| other.roles.contains(&role.id))
        || transaction.users().await?.iter().any(|user| user.roles.contains_key(&role.id));
    if is_in_use && !force {
        let message = format!("{subject} is granted to a user or a role, or has one; add FORCE to revoke those");
        return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
    }
    transaction.disband(role.id).await
}

fn changeable(role: Arc<Role>) -> Result<Role> {
    if role.is_system() {
        return Err(invalid(format!("role \"{}\" is the system's, and cannot be changed", role.name)));
    }
    Ok(Arc::unwrap_or_clone(role))
}

fn existing<T>(found: Result<T>, if_exists: bool) -> Result<Option<T>> {
    match found {
        Err(error) if if_exists && error.state == SqlState::UNDEFINED_OBJECT => Ok(None),
        found => found.map(Some),
    }
}

fn missing(kind: &str, name: &str) -> Error {
    Error::new(SqlState::UNDEFINED_OBJECT, format!("{kind} \"{name}\" does not exist"))
}
