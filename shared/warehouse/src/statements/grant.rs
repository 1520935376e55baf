//! GRANT, REVOKE, ALTER DEFAULT PRIVILEGES and SHOW GRANTS. Roles are granted in `role`.

use itertools::{Itertools, iproduct};
use mayfly_catalog::{Acl, Error, Grant, Grantee, Privilege, Result, Scope, SqlState};
use mayfly_dialect::{Gift, Granting, Grants, Recipient, Securable, Wanted, quote_text};

use super::role::{self, invalid};
use super::securable::Target;
use super::{Action, Context};
use crate::names::column_of;

pub(super) async fn grants(context: &mut Context<'_>, statement: &Grants) -> Result<Action> {
    let (granting, gives) = match statement {
        Grants::Grant(granting) => (granting, true),
        Grants::Revoke(granting) => (granting, false),
        Grants::Show { on, of, limit } => return show(context, on.as_ref(), of.as_ref(), *limit).await,
    };
    match &granting.gift {
        Gift::Roles(names) => role::grant_roles(context, names, granting, gives).await?,
        Gift::Powers(powers) => role::grant_powers(context, powers, granting, gives).await?,
        Gift::Privileges(wanted, on) => privileges(context, wanted, on, granting, gives).await?,
    }
    Ok(Action::Commit(match &granting.gift {
        Gift::Privileges(_, Securable::Defaults { .. }) => "ALTER DEFAULT PRIVILEGES",
        _ if gives => "GRANT",
        _ => "REVOKE",
    }))
}

async fn privileges(
    context: &mut Context<'_>,
    wanted: &[Wanted],
    on: &Securable,
    granting: &Granting,
    gives: bool,
) -> Result<()> {
    let only_selects = wanted.iter().all(|it| it.privilege == Some(Privilege::Select));
    let mut grantees = Vec::new();
    for recipient in &granting.recipients {
        match recipient {
            // A policy reads its tables whoever asks, so there is nothing to give.
            Recipient::Policy(..) if !gives => return Err(Error::unsupported("REVOKE from a policy")),
            Recipient::Policy(kind, name) if only_selects && matches!(on, Securable::Relations(_)) => {
                context.require_security_admin("policies")?;
                super::policy::find(context, *kind, name).await?;
            }
            _ => grantees.push(context.grantee(recipient).await?),
        }
    }
    if granting.option && !grantees.iter().all(|grantee| matches!(grantee, Grantee::User(_))) {
        return Err(invalid("only a user can have GRANT OPTION".into()));
    }
    let only_reads = wanted.iter().all(|it| matches!(it.privilege, Some(Privilege::Select | Privilege::Usage)));
    for target in context.targets(on, gives && only_reads).await?.into_iter().filter(|_| !grantees.is_empty()) {
        let before = context.transaction.acl(target.id, target.schema.as_deref()).await?;
        let mut acl = before.clone();
        for ((scope, privilege), grantee) in iproduct!(context.passed(&target, wanted).await?, &grantees) {
            let grantor = (!target.is_own).then(|| context.who.id());
            let grant = Grant { grantor, with_option: granting.option, ..Grant::new(scope, *grantee, privilege) };
            if gives { give(&mut acl, &target, grant)? } else { take(&mut acl, &target, &grant) }
        }
        let abandoned = acl.abandoned();
        if !abandoned.is_empty() && !granting.cascade {
            let message = format!("a privilege on {} has been passed on; add CASCADE to revoke that too", target.name);
            return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
        }
        acl.grants.retain(|grant| !abandoned.contains(grant));
        if acl != before {
            context.transaction.set_acl(target.id, acl)?;
        }
    }
    Ok(())
}

impl Context<'_> {
    /// The privileges that are meant, all of which the user may grant and revoke.
    async fn passed(&self, target: &Target, wanted: &[Wanted]) -> Result<Vec<(Scope, Privilege)>> {
        let acl = self.transaction.present().acl(target.id, target.schema.as_deref()).await?;
        let may_pass = |(scope, privilege): &(Scope, Privilege)| {
            target.is_own || acl.may_pass_on(self.who.id(), scope, *privilege)
        };
        let mut all = Vec::new();
        for Wanted { privilege, columns } in wanted {
            let (scopes, known): (Vec<_>, &[_]) = match columns.is_empty() {
                true => (vec![target.scope.clone()], target.privileges),
                false => {
                    let scope =
                        |name: &String| column_of(&target.columns, name, &target.name).map(|it| Scope::Column(it.id));
                    self.allow(target.is_own, &target.name, "to own it")?;
                    (columns.iter().map(scope).try_collect()?, &[Privilege::Select, Privilege::Update])
                }
            };
            if let Some(privilege) = privilege.filter(|it| !known.contains(it)) {
                let known = known.iter().join(", ");
                return Err(invalid(format!(
                    "{privilege} cannot be granted on {} in this way; use {known}",
                    target.name
                )));
            }
            let meant =
                iproduct!(scopes, known.iter().copied().filter(|it| privilege.is_none_or(|named| named == *it)));
            let passed = meant.filter(may_pass).collect_vec();
            self.allow(!passed.is_empty(), &target.name, "to own it, or to have the privilege WITH GRANT OPTION")?;
            all.extend(passed);
        }
        Ok(all)
    }
}

fn give(acl: &mut Acl, target: &Target, grant: Grant) -> Result<()> {
    if grant.with_option && matches!(grant.scope, Scope::Column(_)) {
        return Err(invalid("a privilege on a column cannot have GRANT OPTION".into()));
    }
    if is_for_owner(target, &grant) {
        _ = acl.withheld.remove(&grant.privilege)
    } else {
        acl.add(grant)
    }
    Ok(())
}

/// The owner takes it whoever gave it, and from the columns too. `with_option` says that only the option goes.
fn take(acl: &mut Acl, target: &Target, revoked: &Grant) {
    if is_for_owner(target, revoked) && !revoked.with_option {
        acl.withheld.insert(revoked.privilege);
    }
    let is_meant = |grant: &Grant| {
        (grant.grantee, grant.privilege) == (revoked.grantee, revoked.privilege)
            && (grant.scope == revoked.scope
                || revoked.scope == Scope::Itself && matches!(grant.scope, Scope::Column(_)))
            && (target.is_own || grant.grantor == revoked.grantor)
    };
    let taken = acl.grants.extract_if(.., is_meant).collect_vec();
    acl.grants.extend(taken.into_iter().filter(|_| revoked.with_option).map(|it| Grant { with_option: false, ..it }));
}

fn is_for_owner(target: &Target, grant: &Grant) -> bool {
    target.is_own && grant.scope == Scope::Itself && grant.grantee == Grantee::User(target.owner)
}

async fn show(
    context: &mut Context<'_>,
    on: Option<&Securable>,
    of: Option<&Recipient>,
    limit: Option<u64>,
) -> Result<Action> {
    let mut conditions = vec!["true".to_owned()];
    if let Some(on) = on {
        let ids = context.targets(on, true).await?.into_iter().map(|target| quote_text(&target.id.to_string()));
        conditions.push(format!("object_key IN ({})", ids.chain(["''".into()]).join(", ")));
    }
    if let Some(recipient) = of {
        conditions.push(format!("identity_id = {}", context.grantee(recipient).await?.id()));
    }
    let (conditions, limit) = (conditions.join(" AND "), limit.map_or("ALL".into(), |rows| rows.to_string()));
    let sql =
        format!("SELECT * EXCLUDE object_key FROM shown WHERE {conditions} ORDER BY 2, 3, 7, 5, 10 LIMIT {limit}");
    crate::system::show::query(context, &crate::system::SHOWN_GRANTS, &sql).await
}
