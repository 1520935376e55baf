//! What a user may see of a relation: which columns, under which policies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{
    ADMIN_ID, Attachment, Error, Object, PolicyKind, Power, Principal, Privilege, Protection, Result, Transaction,
};
use mayfly_dialect::{Applied, Guard};

use super::{denied, owner_of, relation, title_of};
use crate::relations::Resolver;
use crate::statements::Context;

/// What a relation's protection comes to for one user.
#[derive(Default)]
struct Verdict {
    rows: Option<Vec<Attachment>>,
    takes_any: bool,
    /// By the id of the column, the mask with the highest priority.
    masks: BTreeMap<u32, Attachment>,
}

impl Resolver<'_> {
    /// Columns are `reader`'s to read, who is the owner of a view or the session's user. Policies are always the
    /// latter's. `None` if nothing is kept from them. A statement's target need have no readable column.
    pub async fn guard(&mut self, reader: &Principal, object: &Object, is_target: bool) -> Result<Option<Guard>> {
        if self.is_in_policy {
            return Ok(None);
        }
        let mut guard = Guard { relation: object.full_name(), ..Guard::default() };
        guard.denied = unreadable(self.transaction, reader, object, is_target).await?;
        guard.denied.extend(closed_by_dropping(self.transaction, reader, object).await?);
        let verdict = verdict(self.transaction, &self.who, object).await?;
        if verdict.is_open() {
            return Ok((!guard.denied.is_empty()).then_some(guard));
        }
        // In the past, or in an older transaction, it may have a column that no mask can be attached to.
        guard.denied.extend(dropped_columns(self.transaction, object).await?);

        self.hides_rows |= verdict.rows.is_some();
        guard.is_concealed = self.is_explaining
            && (verdict.rows.is_some() && !self.who.has(Power::ExplainRls)
                || !verdict.masks.is_empty() && !self.who.has(Power::ExplainMasking));
        guard.takes_any = verdict.takes_any;
        if let Some(attachments) = &verdict.rows {
            let mut policies = Vec::new();
            for attachment in attachments.iter().unique_by(|it| &it.policy) {
                policies.push(self.applied(object, attachment, |_| false).await?);
            }
            guard.rows = Some(policies);
        }
        for attachment in BTreeSet::from_iter(object.columns().iter().filter_map(|it| verdict.masks.get(&it.id))) {
            guard.masks.push(self.applied(object, attachment, |id| verdict.masks[&id] == *attachment).await?);
        }
        Ok(Some(guard))
    }

    async fn applied(
        &mut self,
        object: &Object,
        attachment: &Attachment,
        masks: impl Fn(u32) -> bool,
    ) -> Result<Applied> {
        let policy = self.transaction.present().policy(attachment.kind, &attachment.policy).await?;
        let policy = policy.ok_or_else(|| Error::internal(format!("policy \"{}\" is missing", attachment.policy)))?;
        let place = |id: &u32| object.columns().iter().position(|column| column.id == *id);
        let inputs: Option<Vec<_>> = attachment.inputs.iter().map(place).collect();
        let inputs =
            inputs.ok_or_else(|| denied(&self.who, relation(object), "a version that has its policies' columns"))?;
        let outputs = attachment.outputs.iter().map(|id| place(id).filter(|_| masks(*id))).collect();
        Ok(Applied { query: self.policy_query(&policy).await?, policy, inputs, outputs })
    }
}

impl Context<'_> {
    /// For a statement that takes a relation's rows as they are stored. `transaction` is the one that has `object`.
    pub async fn require_all_of(&self, transaction: &Transaction, object: &Object) -> Result<()> {
        if self.who.is_superuser() {
            return Ok(());
        }
        super::require(transaction, &self.who, object, Privilege::Select).await?;
        let is_whole = closed_by_dropping(transaction, &self.who, object).await?.is_empty();
        self.allow(is_whole, relation(object), "to own it, since it had columns that have been dropped")?;
        self.require_no_policy(object).await
    }

    pub async fn require_no_policy(&self, object: &Object) -> Result<()> {
        let is_open = self.who.is_superuser() || verdict(self.transaction, &self.who, object).await?.is_open();
        self.allow(is_open, relation(object), "to be free of its row and masking policies")
    }
}

impl Verdict {
    fn is_open(&self) -> bool {
        self.rows.is_none() && self.masks.is_empty()
    }

    fn of(protection: &Protection, who: &Principal) -> Self {
        let own = |kind| protection.attachments.iter().filter(move |it| it.kind == kind && who.is(it.grantee));
        let masks = own(PolicyKind::Masking).sorted_by_key(|it| it.priority);
        Self {
            rows: hides_rows(protection, who).then(|| own(PolicyKind::Rows).cloned().collect()),
            takes_any: protection.takes_any,
            masks: masks.flat_map(|it| it.outputs.iter().map(|id| (*id, it.clone()))).collect(),
        }
    }
}

pub(crate) fn hides_rows(protection: &Protection, who: &Principal) -> bool {
    protection.hides_rows && !who.has(Power::IgnoreRls)
}

async fn verdict(transaction: &Transaction, who: &Arc<Principal>, object: &Object) -> Result<Verdict> {
    let present = transaction.present();
    let protection = if object.is_temporary() { None } else { present.protection(object.id()).await? };
    let Some(protection) = protection else { return Ok(Verdict::default()) };
    if protection.is_sealed && !who.is_superuser() {
        let needed = "a superuser to set its ROW LEVEL SECURITY, since it was dropped with policies";
        return Err(denied(who, relation(object), needed));
    }
    // Masks hold for superusers too, and `admin` has been admitted without its roles.
    match if who.id() == ADMIN_ID { present.user_by_id(ADMIN_ID).await? } else { None } {
        Some(admin) => Ok(Verdict::of(&protection, &present.principal(admin).await?)),
        None => Ok(Verdict::of(&protection, who)),
    }
}

/// The places of the columns that it no longer has.
async fn dropped_columns(transaction: &Transaction, object: &Object) -> Result<Vec<usize>> {
    let now = transaction.present().object(object.id()).await?;
    let kept: BTreeSet<_> = now.iter().flat_map(Object::columns).map(|column| column.id).collect();
    Ok(object.columns().iter().positions(|column| !kept.contains(&column.id)).collect())
}

/// No grant covers those, so they are the owner's alone.
async fn closed_by_dropping(transaction: &Transaction, who: &Principal, object: &Object) -> Result<Vec<usize>> {
    let is_own = who.is_superuser()
        || matches!(object, Object::External(_))
        || owner_of(transaction, who, object).await? == who.id();
    if is_own { Ok(Vec::new()) } else { dropped_columns(transaction, object).await }
}

/// The places of the columns that may not be read.
async fn unreadable(
    transaction: &Transaction,
    who: &Principal,
    object: &Object,
    is_target: bool,
) -> Result<BTreeSet<usize>> {
    if who.is_superuser() {
        return Ok(BTreeSet::new());
    }
    let title = title_of(transaction, who, object).await?;
    if title.allows(who, Privilege::Select) {
        return Ok(BTreeSet::new());
    }
    let granted = title.columns(who, Privilege::Select);
    let places: BTreeSet<_> = object.columns().iter().positions(|column| !granted.contains(&column.id)).collect();
    if places.len() == object.columns().len() && !is_target {
        return Err(denied(who, relation(object), Privilege::Select));
    }
    Ok(places)
}
