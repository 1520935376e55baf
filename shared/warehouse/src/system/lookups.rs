//! The maps in which functions such as `pg_get_viewdef` find their answers. [`Lookup`] says what their keys are.

use std::fmt::Display;

use itertools::Itertools;
use mayfly_catalog::{Referent, Result, TEMP_SCHEMA};
use mayfly_dialect::{DATABASE, Directory, Lookup, array_text, name_key, quote_name, record_text};

use super::columns::Attribute;
use super::constraints::{constraint_sql, index_sql, indexes};
use super::details::Detail;
use super::overview::{Overview, Relation, SYSTEM_OWNER, Schema};
use super::{LISTED_TEMP_SCHEMA, PG_CATALOG, Source, is_system, oids, relations, types};
use crate::names;

type Entries = Vec<(String, String)>;

impl Source {
    pub async fn directory(&self, lookup: Lookup) -> Result<Directory> {
        let plain = || self.overview(None);
        Ok(Directory::new(match lookup {
            Lookup::Names(referent) => {
                self.objects(referent, false).await?.into_iter().map(|it| entry(it.oid, it.name)).collect()
            }
            Lookup::Oids(referent) => {
                let objects = self.objects(referent, true).await?;
                objects.iter().flat_map(|it| it.keys.iter().map(|key| entry(key, it.oid))).collect()
            }
            Lookup::Databases => vec![entry(name_key(&[DATABASE]), oids::DATABASE)],
            Lookup::SearchPath => self.search_path().await?,
            Lookup::Visibility => visibility(plain().await?),
            Lookup::Comments => comments(plain().await?),
            Lookup::Privileges => plain().await?.privileges(),
            Lookup::Members => super::visibility::members(&self.transaction).await?,
            Lookup::Definitions => definitions(plain().await?),
            Lookup::Queries => queries(self.overview(Some(Detail::Queries)).await?),
            Lookup::Sizes => sizes(self.overview(Some(Detail::Files)).await?),
            Lookup::Columns => columns(self.overview(Some(Detail::LateColumns)).await?),
        }))
    }

    /// A name that is given may be of something `unseen`, to ask about its privileges.
    async fn objects(&self, referent: Referent, unseen: bool) -> Result<Vec<Referred>> {
        Ok(match referent {
            Referent::Type => {
                let referred = |it: types::Type| {
                    let aliases = types::ALIASES.iter().filter(|(_, name)| *name == it.name).map(|(alias, _)| *alias);
                    let names = [it.name, &it.long_name].into_iter().chain(aliases);
                    let keys = names.flat_map(|name| [name_key(&[name]), name_key(&[PG_CATALOG, name])]).collect();
                    Referred { oid: it.oid, name: it.long_name.clone(), keys }
                };
                types::all().into_iter().map(referred).collect()
            }
            Referent::User => {
                let users = self.transaction.users().await?;
                let users = users.iter().map(|user| (user.id, user.name.as_str())).chain([SYSTEM_OWNER]);
                users
                    .map(|(oid, name)| Referred { oid, name: name.to_owned(), keys: vec![name_key(&[name])] })
                    .collect()
            }
            Referent::Schema => {
                let referred = |it: &Schema| Referred {
                    oid: it.oid,
                    name: quote_name(&it.name),
                    keys: vec![name_key(&[&it.name])],
                };
                let overview = self.overview(None).await?;
                overview
                    .schemas
                    .iter()
                    .chain(overview.unseen.schemas.iter().filter(|_| unseen))
                    .map(|it| referred(it))
                    .collect()
            }
            Referent::Function => {
                let (overview, (oid, name)) = (self.overview(None).await?, types::ARRAY_INPUT);
                let own =
                    Referred { oid, name: name.into(), keys: vec![name_key(&[name]), name_key(&[PG_CATALOG, name])] };
                let routines = overview
                    .routines
                    .iter()
                    .chain(overview.unseen.routines.iter().filter(|_| unseen))
                    .sorted_by_key(|it| it.schema.rank);
                routines
                    .map(|it| Referred::within(&it.schema, it.oid, &it.function.name, it.is_visible()))
                    .chain([own])
                    .collect()
            }
            Referent::Relation => {
                let overview = self.overview(None).await?;
                let relations = overview
                    .relations
                    .iter()
                    .chain(overview.unseen.relations.iter().filter(|_| unseen))
                    .map(|it| Referred::within(&it.schema, it.oid, &it.name, it.is_visible));
                let indexes = indexes(overview).filter_map(|it| {
                    Some(Referred::within(&it.table.schema, it.index?, &it.key.name, it.table.schema.rank.is_some()))
                });
                relations.chain(indexes).collect()
            }
        })
    }

    async fn search_path(&self) -> Result<Entries> {
        let (path, stored) = (self.session.schemas(), self.transaction.schemas().await?);
        let array = |schemas: Vec<&str>| {
            let existing = schemas.into_iter().unique().filter(|name| is_system(name) || stored.contains_key(*name));
            array_text(existing.map(|name| Some(if name == TEMP_SCHEMA { LISTED_TEMP_SCHEMA } else { name })))
        };
        Ok(vec![
            entry("f", array(path.iter().map(String::as_str).collect())),
            entry("t", array(names::search_order(&path))),
        ])
    }
}

/// An object, the name that it prints as, and the keys of the names that find it.
struct Referred {
    oid: u32,
    name: String,
    keys: Vec<String>,
}

impl Referred {
    fn within(schema: &Schema, oid: u32, name: &str, is_visible: bool) -> Self {
        let mut keys = vec![name_key(&[&schema.name, name])];
        keys.extend(is_visible.then(|| name_key(&[name])));
        keys.extend((schema.name == LISTED_TEMP_SCHEMA).then(|| name_key(&[TEMP_SCHEMA, name])));
        Self { oid, name: schema.sql_name_of(name, is_visible), keys }
    }
}

fn entry(key: impl Display, value: impl Display) -> (String, String) {
    (key.to_string(), value.to_string())
}

fn entry_at(oid: u32, part: impl Display, value: impl Display) -> (String, String) {
    entry(format_args!("{oid} {part}"), value)
}

fn visibility(overview: &Overview) -> Entries {
    let relations = overview.relations.iter().map(|it| entry(it.oid, it.is_visible));
    let indexes = indexes(overview).filter_map(|it| Some(entry(it.index?, it.table.schema.rank.is_some())));
    let routines = overview.routines.iter().map(|it| entry(it.oid, it.is_visible()));
    relations.chain(indexes).chain(routines).chain(types::all().iter().map(|it| entry(it.oid, true))).collect()
}

fn comments(overview: &Overview) -> Entries {
    let catalogs = super::all().filter_map(|table| Some((table.fixed_oid?, table.name))).collect_vec();
    let mut entries = Vec::new();
    for comment in relations::comments(overview) {
        entries.push(entry_at(comment.oid, comment.column, comment.text));
        let catalog = catalogs.iter().find(|(oid, _)| comment.column == 0 && *oid == comment.class);
        entries.extend(catalog.map(|(_, name)| entry_at(comment.oid, name, comment.text)));
    }
    entries
}

fn definitions(overview: &Overview) -> Entries {
    let mut entries = Vec::new();
    for it in &overview.routines {
        entries.extend([entry_at(it.oid, "arguments", it.arguments()), entry_at(it.oid, "result", it.result())]);
    }
    for it in overview.constraints() {
        entries.push(entry_at(it.oid, "constraint", constraint_sql(overview, it)));
        if let Some(index) = it.index {
            entries.push(entry_at(index, 0, index_sql(it)));
            let columns = it.table.pick(&it.key.columns).zip(1..);
            entries.extend(columns.map(|((_, column), number)| entry_at(index, number, quote_name(&column.name))));
        }
    }
    entries
}

fn queries(overview: &Overview) -> Entries {
    let both = |view: &Relation| {
        let (query, name) = (overview.query(view)?, view.sql_name());
        let rule = format!("CREATE RULE \"_RETURN\" AS ON SELECT TO {name} DO INSTEAD {query}");
        Some([entry_at(view.oid, "view", query), entry_at(view.rule?, "rule", rule)])
    };
    overview.relations.iter().filter_map(both).flatten().collect()
}

fn sizes(overview: &Overview) -> Entries {
    let total: u64 = overview.relations.iter().map(|it| overview.bytes(it)).sum();
    let relations = overview.relations.iter().map(|it| entry(it.oid, overview.bytes(it)));
    relations
        .chain(indexes(overview).filter_map(|it| Some(entry(it.index?, 0))))
        .chain([entry(oids::DATABASE, total)])
        .collect()
}

fn columns(overview: &Overview) -> Entries {
    let record = |Attribute { relation, column, number }| {
        let fields =
            [&relation.schema.name, &relation.name, &column.name, &column.sql_type.to_string(), &number.to_string()];
        Some(record_text(fields.map(Some)))
    };
    let records = |it| Attribute::of(it, overview.present_columns(it)).map(record);
    let late = overview.relations.iter().filter(|it| it.is_late_binding()).flat_map(records);
    overview
        .relations
        .iter()
        .map(|it| entry(it.oid, array_text(records(it))))
        .chain([entry(0, array_text(late))])
        .collect()
}
