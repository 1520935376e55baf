//! The places outside the warehouse that a user may reach.

use std::sync::Arc;

use mayfly_catalog::{
    Authority, Credentials, ExternalSchema, OUTSIDE_ID, Principal, Privilege, Result, Scope, Transaction,
};
use mayfly_sources::{Access, Confinement};

use super::{denied, principal};
use crate::Warehouse;
use crate::statements::Context;

impl Warehouse {
    /// For a statement that will use `authority` to COPY or to UNLOAD, as `purpose` says.
    pub(crate) async fn access_for(
        &self,
        transaction: &Transaction,
        who: &Principal,
        (authority, purpose): (&Authority, Privilege),
    ) -> Result<Access> {
        if who.is_superuser() {
            return Ok(self.access());
        }
        let acl = transaction.present().acl(OUTSIDE_ID, None).await?;
        let held = |wanted| acl.grants.iter().filter(move |it| it.privilege == wanted && who.is(it.grantee));
        if let Credentials::Roles(roles) = &authority.credentials {
            let (chain, any) = (Scope::IamRole(Some(roles.join(","))), Scope::IamRole(None));
            if !held(purpose).any(|grant| grant.scope == chain || grant.scope == any) {
                return Err(denied(who, format!("IAM role {}", roles.join(",")), format!("ASSUMEROLE FOR {purpose}")));
            }
        }
        let folders = |wanted| {
            held(wanted)
                .filter_map(|it| if let Scope::Prefix(it) = &it.scope { Some(it.clone()) } else { None })
                .collect()
        };
        let (readable, writable) = (folders(Privilege::Read), folders(Privilege::Write));
        let confinement = Some(Arc::new(Confinement { user: who.user.name.clone(), readable, writable }));
        Ok(Access { local_files: false, confinement, ..self.access() })
    }

    /// Whoever reads an external table reaches what the owner of its schema may. If that is a superuser, they reach
    /// what the owner of its database may, who can have defined the table through another schema.
    pub(crate) async fn access_through(
        &self,
        transaction: &mut Transaction,
        schema: &ExternalSchema,
    ) -> Result<Access> {
        let database = transaction.external_database(&schema.database).await?;
        let present = transaction.present();
        for id in [schema.id].into_iter().chain(database) {
            let owner = principal(transaction, present.owner(id).await?).await?;
            if !owner.is_superuser() {
                let authority = if id == schema.id { schema.authority.clone() } else { Authority::default() };
                return self.access_for(transaction, &owner, (&authority, Privilege::Copy)).await;
            }
        }
        Ok(self.access())
    }
}

impl Context<'_> {
    pub async fn access(&self, authority: &Authority, purpose: Privilege) -> Result<Access> {
        self.warehouse.access_for(self.transaction, &self.who, (authority, purpose)).await
    }
}
