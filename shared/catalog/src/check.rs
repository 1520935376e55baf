//! Verifying the metadata of all that is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::catalog::OBJECTS_AT_ONCE;
use crate::entry::{Entries, EntryKey, Link, Value};
use crate::reach::Reach;
use crate::{Catalog, DataFile, Error, Object, Publication, Result, Snapshot, SqlState, TableId, sequence};

/// What the metadata refers to, and what is wrong with the metadata.
pub struct Inventory {
    /// The snapshot from which history was walked. If [`Snapshot::oldest_kept`] of a newer one is greater, garbage
    /// collection has run meanwhile, and objects may be missing for that reason.
    pub snapshot: Snapshot,
    /// How many metadata objects were verified.
    pub objects: u64,
    /// Each with the name of a table that has or had it. A file comes once for each bitmap and place of its sketches.
    pub files: Vec<(String, Arc<DataFile>)>,
    /// Those of the kept history, each with its table's name and id.
    pub publications: Vec<(String, TableId, Arc<Publication>)>,
    pub problems: Vec<Error>,
}

impl Catalog {
    /// Reads every metadata object from the store, whatever is cached. Fails only if `head` cannot be read.
    pub async fn check(&self) -> Result<Inventory> {
        let catalog = &Self::new(self.store().clone(), false);
        let snapshot = catalog.snapshot().await?;
        let mut reach = Reach::of(&snapshot).await;
        let mut files = BTreeMap::new();
        let mut remember = |table, file: &Arc<DataFile>| {
            files.entry(file.objects().collect::<Vec<_>>().join(" ")).or_insert_with(|| (table, file.clone()));
        };
        reach.visit_files(&snapshot, &mut remember).await;

        let read_leaf = |link: Link| async move { catalog.load::<Entries>(&link).await.map(drop) };
        let read_counter = |key: String| async move {
            let stored = catalog.store().get(&key).await?;
            sequence::taken(catalog.store(), &key, stored).map(drop)
        };
        let leaves = stream::iter(reach.leaves.clone()).map(read_leaf).buffered(OBJECTS_AT_ONCE);
        let counters = stream::iter(reach.sequences.clone()).map(read_counter).buffered(OBJECTS_AT_ONCE);
        let read_node = |link: Link| async move { catalog.store().read(&link.key, link.span).await.map(drop) };
        let nodes = stream::iter(reach.ledgers.clone()).map(read_node).buffered(OBJECTS_AT_ONCE);
        let outcomes: Vec<_> = leaves.chain(counters).chain(nodes).collect().await;
        reach.problems.extend(outcomes.into_iter().filter_map(Result::err));
        let entries = reach.note(snapshot.entries().await).unwrap_or_default();
        reach.problems.extend(entries.keys().filter_map(|key| dangling(key, &entries)));

        let mut seen = BTreeSet::new();
        reach.problems.retain(|problem| seen.insert(problem.message.clone()));
        let name = |table| reach.names.get(&table).map_or_else(|| table.to_string(), |(_, name)| name.clone());
        let nodes = reach.keys.len() + reach.leaves.len() + reach.ledgers.len();
        Ok(Inventory {
            objects: (1 + nodes + reach.manifests.len() + reach.sequences.len()) as u64,
            files: files.into_values().map(|(table, file)| (name(table), file)).collect(),
            publications: reach.publications.iter().map(|(table, it)| (name(*table), *table, it.clone())).collect(),
            problems: reach.problems,
            snapshot,
        })
    }
}

/// The problem, if the entry `key` refers to one that is missing or does not agree with it.
fn dangling(key: &EntryKey, entries: &Entries) -> Option<Error> {
    let value = |key: EntryKey| entries.get(&key).map(|entry| &entry.value);
    let exists = |id: &uuid::Uuid| entries.contains_key(&EntryKey::Object(*id));
    let holds = match (key, &entries[key].value) {
        (EntryKey::Name(_, name), Value::Id(id)) => {
            matches!(value(EntryKey::Object(*id)), Some(Value::Object(object)) if object.name() == name)
        }
        (EntryKey::Object(id), Value::Object(object)) => {
            let holder = match object {
                Object::External(table) => EntryKey::ExternalDatabase(table.database.clone()),
                _ => EntryKey::Schema(object.schema().into()),
            };
            let is_named = matches!(value(holder), Some(Value::Id(schema))
                if value(EntryKey::Name(*schema, object.name().into())) == Some(&Value::Id(*id)));
            is_named && object.reads().iter().all(|used| entries.contains_key(&EntryKey::Dependent(*used, *id)))
        }
        (EntryKey::Overloads(schema, name), Value::Ids(ids)) => ids.iter().all(|id| {
            matches!(value(EntryKey::Function(*id)), Some(Value::Function(it)) if it.schema == *schema && it.name == *name)
                && entries.contains_key(&EntryKey::Schema(schema.clone()))
        }),
        (EntryKey::Dependent(used, user), _) => {
            let kinds = [EntryKey::Object, EntryKey::Function, EntryKey::ExternalSchema];
            kinds.iter().any(|kind| entries.contains_key(&kind(*used))) && exists(user)
        }
        (EntryKey::ExternalSchema(id), Value::ExternalSchema(schema)) => {
            value(EntryKey::Schema(schema.name.clone())) == Some(&Value::Id(*id))
        }
        (EntryKey::Files(table) | EntryKey::Publication(table) | EntryKey::Partition(table, _), _) => exists(table),
        (EntryKey::Materialized(view), _) => exists(view),
        _ => true,
    };
    let message = format!("the catalog's entry {key:?} refers to one that is missing or differs");
    (!holds).then(|| Error::new(SqlState::DATA_CORRUPTED, message))
}
