//! The system tables about columns.

use mayfly_catalog::{Column, Distribution, Identity, SortKey, SqlType};
use mayfly_dialect::ENCODINGS;

use super::details::Detail;
use super::overview::{Overview, Relation};
use super::privileges::{array, items, joined};
use super::relations::named;
use super::table::{Row, SystemTable};
use super::types::plain_name;

const ATTRIBUTES: &str = "attrelid oid, attname name, atttypid oid, attstattarget int4 = -1, attlen int2, attnum int2,
    attndims int4 = 0, attcacheoff int4 = -1, atttypmod int4, attbyval bool, attstorage char, attalign char = i,
    attnotnull bool, atthasdef bool, attisdropped bool = f, attislocal bool = t, attinhcount int4 = 0,
    attisdistkey bool, attispreloaded bool = f, attsortkeyord int4, attencodingtype int2, attencrypttype int2 = 0,
    attacl text[], attcollation oid = 0, attidentity char = '', attgenerated char = ''";

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::table("pg_attribute", 1249, ATTRIBUTES, attributes),
    SystemTable::view("pg_attribute_info", ATTRIBUTES, attributes),
    SystemTable::table("pg_attrdef", 2604, "oid oid, adrelid oid, adnum int2, adbin text, adsrc text", |overview| {
        let row = |it: Attribute| {
            let oid = it.relation.default_oids.get(&it.column.id)?;
            Some(row![*oid, it.relation.oid, it.number, it.default(), it.default()])
        };
        stored(overview).filter_map(row).collect()
    }),
    SystemTable::view(
        "pg_table_def",
        "schemaname name, tablename name, column name, type text, encoding name, distkey bool, sortkey int4, notnull bool",
        |overview| {
            let row = |it: Attribute| {
                let (Attribute { relation, column, .. }, sql_type) = (it, it.column.sql_type.to_string());
                let layout = row![it.encoding(), it.is_distribution_key(), it.sort_order(), column.not_null];
                [row![&relation.schema.name, &relation.name, &column.name, sql_type], layout].concat()
            };
            stored(overview).filter(|it| it.relation.schema.rank.is_some()).map(row).collect()
        },
    ),
    SystemTable::standard(
        "columns",
        "table_catalog name, table_schema name, table_name name, column_name name, ordinal_position int4,
        column_default text, is_nullable name, data_type name, character_maximum_length int4,
        character_octet_length int4, numeric_precision int4, numeric_precision_radix int4, numeric_scale int4,
        datetime_precision int4, interval_type name = NULL, interval_precision name = NULL,
        character_set_catalog name = NULL, character_set_schema name = NULL, character_set_name name = NULL,
        collation_catalog name = NULL, collation_schema name = NULL, collation_name name,
        domain_catalog name = NULL, domain_schema name = NULL, domain_name name = NULL, udt_catalog name = dev,
        udt_schema name = pg_catalog, udt_name name, scope_catalog name = NULL, scope_schema name = NULL,
        scope_name name = NULL, maximum_cardinality int4 = NULL, dtd_identifier name, is_self_referencing name = NO",
        |overview| {
            let rest = |it: Attribute| [row![it.length()], it.precisions(), row![it.collation(), it.column.sql_type.short_name(), it.number]].concat();
            stored(overview).map(|it| it.described(rest(it))).collect()
        },
    ),
    SystemTable::view(
        "svv_columns",
        "table_catalog name, table_schema name, table_name name, column_name name, ordinal_position int4,
        column_default text, is_nullable name, data_type name, character_maximum_length int4, numeric_precision int4,
        numeric_precision_radix int4, numeric_scale int4, datetime_precision int4, interval_type name = NULL,
        interval_precision name = NULL, character_set_catalog name = NULL, character_set_schema name = NULL,
        character_set_name name = NULL, collation_catalog name = NULL, collation_schema name = NULL,
        collation_name name, domain_name name = NULL, remarks text",
        |overview| present(overview).map(|it| it.described([it.precisions(), row![it.collation(), it.comment()]].concat())).collect(),
    )
    .with_remote()
    .needing(Detail::LateColumns, &[]),
    SystemTable::view(
        "svv_all_columns",
        "database_name name, schema_name name, table_name name, column_name name, ordinal_position int4,
        column_default text, is_nullable name, data_type name, character_maximum_length int4, numeric_precision int4,
        numeric_scale int4, remarks text",
        |overview| present(overview).map(Attribute::listed).collect(),
    )
    .with_remote()
    .needing(Detail::LateColumns, &[]),
    SystemTable::view(
        "svv_redshift_columns",
        "database_name name, schema_name name, table_name name, column_name name, ordinal_position int4, data_type name,
        column_default text, is_nullable name, encoding name, distkey bool, sortkey int4, column_acl text,
        remarks text",
        |overview| {
            let row = |it: Attribute| {
                let head = row![&it.column.name, it.number, it.column.sql_type.to_string(), it.default(), it.nullable()];
                let layout = row![it.encoding(), it.is_distribution_key(), it.sort_order(), joined(&it.acl(overview)), it.comment()];
                named(it.relation, [head, layout].concat())
            };
            present(overview).filter(|it| !it.relation.is_external()).map(row).collect()
        },
    )
    .needing(Detail::LateColumns, &[]),
];

/// What SHOW COLUMNS gives.
pub(super) const SHOWN: SystemTable = SystemTable::view(
    "columns",
    "database_name name, schema_name name, table_name name, column_name name, ordinal_position int4, column_default text,
    is_nullable name, data_type name, character_maximum_length int4, numeric_precision int4, numeric_scale int4,
    remarks text, sort_key_type name, sort_key int4, dist_key int4, encoding name, collation name",
    |overview| {
        let row = |it: Attribute| {
            let style = (it.sort_order() != 0).then(|| if it.is_interleaved() { "INTERLEAVED" } else { "COMPOUND" });
            [it.listed(), row![style, it.sort_order(), it.is_distribution_key().then_some(1), it.encoding(), it.collation()]].concat()
        };
        present(overview).map(row).collect()
    },
)
.with_remote()
.needing(Detail::LateColumns, &[]);

#[derive(Clone, Copy)]
pub(super) struct Attribute<'o> {
    pub relation: &'o Relation,
    pub column: &'o Column,
    /// Its place, from 1.
    pub number: usize,
}

/// Without those of late-binding views.
fn stored(overview: &Overview) -> impl Iterator<Item = Attribute<'_>> {
    overview.relations.iter().flat_map(|relation| Attribute::of(relation, relation.columns()))
}

fn present(overview: &Overview) -> impl Iterator<Item = Attribute<'_>> {
    overview.with_external().flat_map(|relation| Attribute::of(relation, overview.present_columns(relation)))
}

fn attributes(overview: &Overview) -> Vec<Row> {
    let row = |oid: u32, number: usize, column: &Column, rest: Row| {
        let (sql_type, size) = (column.sql_type, column.sql_type.size());
        let storage = row![sql_type.modifier(), (1..=8).contains(&size), if size > 0 { "p" } else { "x" }];
        [row![oid, &column.name, sql_type.oid(), size, number], storage, rest].concat()
    };
    let of_relations = stored(overview).map(|it| {
        let encoding = ENCODINGS.iter().position(|name| *name == it.encoding()).unwrap_or(0);
        let has_default = it.relation.default_oids.contains_key(&it.column.id);
        let rest = row![
            it.column.not_null,
            has_default,
            it.is_distribution_key(),
            it.sort_order(),
            encoding,
            array(&it.acl(overview))
        ];
        row(it.relation.oid, it.number, it.column, rest)
    });
    let of_indexes = overview.constraints().filter_map(|it| Some((it.index?, it))).flat_map(|(index, it)| {
        let columns = it.table.pick(&it.key.columns).zip(1..);
        columns.map(move |((_, column), number)| {
            row(index, number, column, row![false, false, false, 0, 0, None::<String>])
        })
    });
    of_relations.chain(of_indexes).collect()
}

impl<'o> Attribute<'o> {
    fn acl(self, overview: &Overview) -> Vec<String> {
        items(overview, &self.relation.title, &mayfly_catalog::Scope::Column(self.column.id))
    }

    pub fn of(relation: &'o Relation, columns: &'o [Column]) -> impl Iterator<Item = Self> {
        columns.iter().zip(1..).map(move |(column, number)| Self { relation, column, number })
    }

    /// RAW is listed as none.
    pub fn encoding(self) -> &'o str {
        self.column.encoding.as_deref().filter(|encoding| *encoding != "raw").unwrap_or("none")
    }

    /// The cells that the standard's views begin with, up to the length, and then `rest`.
    fn described(self, rest: Row) -> Row {
        let type_name = plain_name(self.column.sql_type);
        let own = row![&self.column.name, self.number, self.default(), self.nullable(), type_name, self.length()];
        named(self.relation, [own, rest].concat())
    }

    fn listed(self) -> Row {
        let precisions = self.precisions();
        self.described(row![precisions[0].as_ref(), precisions[2].as_ref(), self.comment()])
    }

    /// An identity is written as Redshift writes it, which is how clients know one.
    fn default(self) -> Option<String> {
        let identity = |Identity { seed, step, by_default, .. }: &Identity| {
            let function = if *by_default { "default_identity" } else { "\"identity\"" };
            format!("{function}({}, {}, '{seed},{step}'::text)", self.relation.oid, self.number - 1)
        };
        self.column.identity.as_ref().map(identity).or_else(|| self.column.default.clone())
    }

    fn nullable(self) -> &'static str {
        if self.column.not_null { "NO" } else { "YES" }
    }

    fn comment(self) -> Option<&'o String> {
        self.relation.comments.get(&self.column.id).filter(|_| !self.relation.is_late_binding())
    }

    fn collation(self) -> Option<&'static str> {
        let is_text = matches!(self.column.sql_type, SqlType::Char(_) | SqlType::Varchar(_));
        is_text.then_some(if self.column.case_insensitive { "case_insensitive" } else { "case_sensitive" })
    }

    fn length(self) -> Option<u32> {
        match self.column.sql_type {
            SqlType::Char(bytes) | SqlType::Varchar(bytes) | SqlType::Varbyte(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// A number's precision, radix and scale, and a time's precision.
    fn precisions(self) -> Row {
        use SqlType::*;
        let none = None::<i32>;
        match self.column.sql_type {
            whole @ (SmallInt | Integer | BigInt) => row![8 * whole.size(), 2, 0, none],
            Decimal { precision, scale } => row![i32::from(precision), 10, i32::from(scale), none],
            Real => row![24, 2, none, none],
            Double => row![53, 2, none, none],
            Date => row![none, none, none, 0],
            Time | TimeTz | Timestamp | TimestampTz => row![none, none, none, 6],
            _ => row![none, none, none, none],
        }
    }

    fn is_distribution_key(self) -> bool {
        self.relation.definition().is_some_and(|table| table.distribution == Distribution::Key(self.column.id))
    }

    fn is_interleaved(self) -> bool {
        self.relation.definition().is_some_and(|table| matches!(table.sort_key, SortKey::Interleaved(_)))
    }

    /// Its place in the sort key, or 0. Those of an interleaved key alternate in sign.
    fn sort_order(self) -> i32 {
        let key = self.relation.definition().map_or(&[][..], |table| table.sort_key.columns());
        let place = key.iter().position(|id| *id == self.column.id).map_or(0, |at| at as i32 + 1);
        if self.is_interleaved() && place % 2 == 1 { -place } else { place }
    }
}
