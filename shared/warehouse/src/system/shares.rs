//! The system tables about datashares. A user sees the shares that they own, and the shared databases that they may use.

use std::sync::Arc;

use mayfly_catalog::{ADMIN_ID, Power, Privilege, Result, Share, SharedDatabase, Title, Transaction};
use mayfly_dialect::DATABASE;

use super::details::Detail;
use super::oids::{Oids, Part};
use super::overview::Overview;
use super::table::{Row, SystemTable};
use crate::Warehouse;

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::view(
        "svv_datashares",
        "share_name name, share_id int4, share_owner int4, source_database name, consumer_database name, share_type name,
        createdate timestamp, is_publicaccessible bool = f, share_acl text = NULL, producer_account name = NULL,
        producer_namespace text, managed_by name = NULL",
        |overview| {
            let (oid, none) = (|id| Oids::default().take(id, Part::Itself), None::<&str>);
            let outbound = overview.own_shares().map(|it| {
                row![&it.name, oid(it.id), it.owner, DATABASE, none, "OUTBOUND", it.created, overview.namespace(it)]
            });
            let inbound = overview.usable_databases().map(|(it, _)| {
                row![&it.share, oid(it.id), ADMIN_ID, none, &it.name, "INBOUND", it.created, &it.namespace]
            });
            outbound.chain(inbound).collect()
        },
    ),
    SystemTable::view(
        "svv_datashare_objects",
        "share_type name, share_name name, object_type name, object_name text, producer_account name = NULL,
        producer_namespace text, include_new bool",
        |overview| overview.details.shared_objects.get().cloned().unwrap_or_default(),
    )
    .needing(Detail::SharedObjects, &[]),
];

impl Overview {
    pub(super) fn usable_databases(&self) -> impl Iterator<Item = &(Arc<SharedDatabase>, Title)> {
        let who = &self.who;
        self.shared_databases
            .iter()
            .filter(|(_, title)| who.has(Power::AccessCatalog) || title.allows(who, Privilege::Usage))
    }

    /// A producer that cannot be reached must not hide the others, and shows no objects.
    pub(super) async fn load_shared_objects(
        &self,
        warehouse: &Warehouse,
        transaction: &Transaction,
    ) -> Result<Vec<Row>> {
        let (mut rows, schemas, none) = (Vec::new(), transaction.schemas().await?, None::<bool>);
        for share in self.own_shares() {
            let (name, namespace) = (&share.name, &self.namespace(share));
            let own = schemas.iter().filter_map(|(schema, id)| Some((schema, *share.schemas.get(id)?)));
            rows.extend(own.map(|(schema, includes)| row!["OUTBOUND", name, "schema", schema, namespace, includes]));
            let tables = transaction.shared_tables(&self.shares, share.id).await?;
            rows.extend(tables.iter().map(|it| row!["OUTBOUND", name, "table", it.full_name(), namespace, none]));
        }
        for (database, _) in self.usable_databases() {
            let tables = async { warehouse.open_share(database).await?.tables().await }.await.unwrap_or_default();
            let (name, namespace) = (&database.share, &database.namespace);
            rows.extend(tables.iter().map(|it| row!["INBOUND", name, "table", it.full_name(), namespace, none]));
        }
        Ok(rows)
    }

    fn own_shares(&self) -> impl Iterator<Item = &Arc<Share>> {
        let sees_all = [Power::AccessCatalog, Power::AlterDatashare].iter().any(|power| self.who.has(*power));
        self.shares.all.iter().filter(move |share| sees_all || share.owner == self.who.id())
    }

    fn namespace(&self, share: &Share) -> String {
        format!("{}/{}", self.location, Share::folder(share.id))
    }
}
