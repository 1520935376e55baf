//! The system tables about grants. A user sees those that they have, and those on what they own.

use itertools::Itertools;
use mayfly_catalog::{Grant, Grantee, Power, Privilege, Scope, Title};
use mayfly_dialect::{DATABASE, array_text};
use uuid::Uuid;

use super::overview::{Overview, Relation};
use super::relations::named;
use super::table::{Row, SystemTable};

macro_rules! with_identity {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            "privilege_type name, identity_id int4, identity_name name, identity_type name, admin_option bool",
            $after
        )
    };
}

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::view("svv_database_privileges", with_identity!("database_name name, ", ", privilege_scope name"), |overview| {
        rows(overview, "DATABASE", |it| Some([row![it.on.name], it.identity(), row![it.class()?]].concat()))
    }),
    SystemTable::view("svv_schema_privileges", with_identity!("namespace_name name, ", ", privilege_scope name"), |overview| {
        rows(overview, "SCHEMA", |it| Some([row![it.on.name], it.identity(), row![it.class()?]].concat()))
    }),
    SystemTable::view("svv_relation_privileges", with_identity!("namespace_name name, relation_name name, ", ""), |overview| {
        rows(overview, "TABLE", |it| it.class().map(|_| [row![it.on.schema, it.on.name], it.identity()].concat()))
    }),
    SystemTable::view(
        "svv_column_privileges",
        with_identity!("namespace_name name, relation_name name, column_name name, ", ""),
        |overview| rows(overview, "TABLE", |it| Some([row![it.on.schema, it.on.name, it.column()?], it.identity()].concat())),
    ),
    SystemTable::view(
        "svv_function_privileges",
        with_identity!("namespace_name name, function_name name, argument_types text, ", ""),
        |overview| rows(overview, "FUNCTION", |it| Some([row![it.on.schema, it.on.name, &it.on.arguments], it.identity()].concat())),
    ),
    SystemTable::view("svv_language_privileges", with_identity!("language_name name, ", ""), |overview| {
        rows(overview, "LANGUAGE", |it| Some([row![it.on.name], it.identity()].concat()))
    }),
    SystemTable::view("svv_location_privileges", with_identity!("location text, ", ""), |overview| {
        rows(overview, "OUTSIDE", |it| match &it.grant.scope {
            Scope::Prefix(folder) => Some([row![folder], it.identity()].concat()),
            _ => None,
        })
    }),
    SystemTable::view(
        "svv_iam_privileges",
        "iam_arn text, command_type name, identity_id int4, identity_name name, identity_type name",
        |overview| {
            rows(overview, "OUTSIDE", |it| match &it.grant.scope {
                Scope::IamRole(chain) => Some([row![chain.as_deref().unwrap_or("all")], it.identity()[..4].to_vec()].concat()),
                _ => None,
            })
        },
    ),
    SystemTable::view(
        "svv_default_privileges",
        "schema_name name, object_type name, owner_id int4, owner_name name, owner_type name = user, privilege_type name,
        grantee_id int4, grantee_type name, grantee_name name, admin_option bool",
        |overview| {
            let row = |it: &Seen| {
                let (creator, kind) = creator(&it.grant.scope)?;
                let (Grant { grantee, privilege, with_option, .. }, schema) = (it.grant, it.on.schema);
                let (name, class) = overview.identity(*grantee);
                let what = row![schema, kind, creator, overview.user_name(creator), privilege.to_string()];
                Some([what, row![grantee.id(), class, name, *with_option]].concat())
            };
            [rows(overview, "DATABASE", row), rows(overview, "SCHEMA", row)].concat()
        },
    ),
    SystemTable::standard(
        "table_privileges",
        "grantor name, grantee name, table_catalog name, table_schema name, table_name name, privilege_type name,
        is_grantable name, with_hierarchy name = NO",
        |overview| {
            use Privilege::*;
            let mut rows = Vec::new();
            for it in overview.relations.iter().filter(|it| it.object.is_some()) {
                let kept = [Select, Insert, Update, Delete, References].into_iter().filter(|own| !it.title.acl.withheld.contains(own));
                let own = kept.map(|own| Grant { with_option: true, ..Grant::new(Scope::Itself, Grantee::User(it.owner), own) });
                for grant in own.chain(it.title.acl.grants.iter().cloned()) {
                    if grant.scope == Scope::Itself && is_shown(overview, &it.title, &grant) {
                        let grantee = if grant.grantee == Grantee::Public { "PUBLIC".into() } else { overview.identity(grant.grantee).0 };
                        let what = row![grant.privilege.to_string(), if grant.with_option { "YES" } else { "NO" }];
                        rows.push([row![overview.user_name(grant.grantor.unwrap_or(it.owner)), grantee], named(it, what)].concat());
                    }
                }
            }
            rows
        },
    ),
    SystemTable::table(
        "pg_default_acl",
        826,
        "oid oid = 0, defacluser int4, defaclnamespace oid, defaclobjtype char, defaclacl text[]",
        |overview| {
            let places = overview.schemas.iter().map(|it| (it.oid, &it.title)).chain([(0, &overview.database)]);
            let mut rows = Vec::new();
            for (oid, title) in places {
                for scope in title.acl.grants.iter().map(|grant| &grant.scope).dedup() {
                    rows.extend(creator(scope).map(|(user, kind)| {
                        row![user, oid, kind[..1].to_lowercase(), array(&items(overview, title, scope))]
                    }));
                }
            }
            rows
        },
    ),
];

/// What SHOW GRANTS gives.
pub(crate) const SHOWN: SystemTable = SystemTable::view(
    "grants",
    with_identity!(
        "database_name name, schema_name name, object_name text, object_type name, ",
        ", privilege_scope name, grantor_name name, object_key text"
    ),
    |overview| {
        let row = |it: &Seen| {
            let (name, kind, scope) = match &it.grant.scope {
                Scope::Prefix(folder) => (folder.as_str(), "LOCATION", "LOCATION"),
                Scope::IamRole(chain) => (chain.as_deref().unwrap_or("all"), "IAM ROLE", "IAM ROLE"),
                Scope::Column(_) => (it.column()?, it.on.kind, "COLUMN"),
                _ => (it.on.name, it.on.kind, it.class()?),
            };
            let name = if scope == "COLUMN" { format!("{}.{name}", it.on.name) } else { name.to_owned() };
            let grantor = overview.user_name(it.grant.grantor.unwrap_or(it.on.title.owner));
            Some(
                [row![DATABASE, it.on.schema, name, kind], it.identity(), row![scope, grantor, it.on.id.to_string()]]
                    .concat(),
            )
        };
        ["DATABASE", "SCHEMA", "TABLE", "FUNCTION", "LANGUAGE", "OUTSIDE", "WORKGROUP"]
            .iter()
            .flat_map(|kind| rows(overview, kind, row))
            .collect()
    },
);

/// Something that has grants.
struct Held<'o> {
    id: Uuid,
    kind: &'static str,
    schema: Option<&'o str>,
    name: &'o str,
    title: &'o Title,
    relation: Option<&'o Relation>,
    /// A function's.
    arguments: String,
}

/// One of those grants.
struct Seen<'o> {
    overview: &'o Overview,
    on: &'o Held<'o>,
    grant: &'o Grant,
}

impl<'o> Seen<'o> {
    /// The cells of `with_identity`.
    fn identity(&self) -> Row {
        let (Grant { grantee, privilege, with_option, .. }, (name, class)) =
            (self.grant, self.overview.identity(self.grant.grantee));
        row![privilege.to_string(), grantee.id(), name, class, *with_option]
    }

    /// What it covers, if that is the object or a class of its members.
    fn class(&self) -> Option<&'static str> {
        match self.grant.scope {
            Scope::Itself => Some(self.on.kind),
            Scope::Schemas => Some("SCHEMAS"),
            Scope::Tables => Some("TABLES"),
            Scope::Functions => Some("FUNCTIONS"),
            Scope::Procedures => Some("PROCEDURES"),
            _ => None,
        }
    }

    fn column(&self) -> Option<&'o str> {
        let column = self.on.relation?.columns().iter().find(|column| self.grant.scope == Scope::Column(column.id));
        column.map(|column| column.name.as_str())
    }
}

fn rows(overview: &Overview, kind: &'static str, row: impl Fn(&Seen) -> Option<Row>) -> Vec<Row> {
    let held =
        |id, schema, name, title| Held { id, kind, schema, name, title, relation: None, arguments: String::new() };
    let all = match kind {
        "DATABASE" => {
            let shared = overview.shared_databases.iter().map(|(it, title)| held(it.id, None, &it.name, title));
            shared.chain([held(mayfly_catalog::DATABASE_ID, None, DATABASE, &overview.database)]).collect()
        }
        "WORKGROUP" => overview.workgroups.iter().map(|(it, title)| held(it.id, None, &it.name, title)).collect(),
        "LANGUAGE" => overview.languages.iter().map(|(it, name, title)| held(it.id(), None, name, title)).collect(),
        "OUTSIDE" => vec![held(mayfly_catalog::OUTSIDE_ID, None, "", &overview.outside)],
        "SCHEMA" => {
            overview.schemas.iter().filter_map(|it| Some(held(it.id?, Some(&*it.name), &it.name, &it.title))).collect()
        }
        "FUNCTION" => (overview.routines.iter())
            .map(|it| Held {
                arguments: it.arguments(),
                ..held(it.function.id, Some(&it.schema.name), &it.function.name, &it.title)
            })
            .collect(),
        _ => (overview.relations.iter())
            .filter_map(|it| {
                Some(Held {
                    relation: Some(it),
                    ..held(it.object.as_ref()?.id(), Some(&it.schema.name), &it.name, &it.title)
                })
            })
            .collect(),
    };
    let seen = all.iter().flat_map(|on| on.title.acl.grants.iter().map(move |grant| Seen { overview, on, grant }));
    seen.filter(|it| is_shown(overview, it.on.title, it.grant)).filter_map(|it| row(&it)).collect()
}

fn is_shown(overview: &Overview, title: &Title, grant: &Grant) -> bool {
    let who = &overview.who;
    who.is(grant.grantee)
        || title.is_owned_by(who)
        || [grant.grantor, creator(&grant.scope).map(|it| it.0)].contains(&Some(who.id()))
        || who.has(Power::AccessSystemTable)
        || who.is_security_admin()
}

fn creator(scope: &Scope) -> Option<(u32, &'static str)> {
    match scope {
        Scope::NewTables(user) => Some((*user, "RELATION")),
        Scope::NewFunctions(user) => Some((*user, "FUNCTION")),
        Scope::NewProcedures(user) => Some((*user, "PROCEDURE")),
        _ => None,
    }
}

/// The grants as Postgres writes them, such as `ann=rw/admin`. As in Redshift, those of roles are left out.
pub(super) fn items(overview: &Overview, title: &Title, scope: &Scope) -> Vec<String> {
    let grants = title.acl.grants.iter().filter(|it| it.scope == *scope && is_shown(overview, title, it));
    let grants = grants.filter(|grant| !matches!(grant.grantee, Grantee::Role(_)));
    let by_pair = grants.into_group_map_by(|grant| (grant.grantee, grant.grantor)).into_iter().sorted_by_key(|it| it.0);
    let item = |((grantee, grantor), grants): ((Grantee, Option<u32>), Vec<&Grant>)| {
        let name = match grantee {
            Grantee::Public => String::new(),
            Grantee::Group(_) => format!("group {}", overview.identity(grantee).0),
            _ => overview.identity(grantee).0,
        };
        let letters =
            grants.iter().map(|it| format!("{}{}", letter(it.privilege), if it.with_option { "*" } else { "" }));
        let grantor = grantor.or(creator(scope).map(|it| it.0)).unwrap_or(title.owner);
        format!("{name}={}/{}", letters.collect::<String>(), overview.user_name(grantor))
    };
    by_pair.map(item).collect()
}

/// For the catalogs of Postgres.
pub(super) fn array(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| array_text(items.iter().map(Some)))
}

/// For Redshift's views.
pub(super) fn joined(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| items.join("~"))
}

fn letter(privilege: Privilege) -> &'static str {
    use Privilege::*;
    match privilege {
        Select | Read | Copy => "r",
        Insert => "a",
        Update | Write | Unload => "w",
        Delete => "d",
        References => "x",
        Truncate => "P",
        Execute | ExternalFunction => "X",
        Usage => "U",
        Create => "C",
        Temp => "T",
        Alter => "A",
        Drop => "D",
    }
}
