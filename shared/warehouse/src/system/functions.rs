//! The system tables about users' functions, procedures and models. Built-in ones are not listed.

use itertools::Itertools;
use mayfly_catalog::{FunctionKind, Language, Scope, Volatility};
use mayfly_dialect::{DATABASE, array_text};

use super::oids::PG_PROC;
use super::overview::{Overview, Routine};
use super::privileges::{array, items};
use super::table::{Row, SystemTable};
use super::types::plain_name;

/// Postgres's OID for what a procedure returns.
const VOID: u32 = 2278;

macro_rules! procedure_columns {
    ($oid:literal) => {
        concat!(
            $oid,
            " oid, proname name, pronamespace oid, proowner oid, prolang oid, proisagg bool = f, prosecdef bool,
            proisstrict bool = f, proretset bool = f, provolatile char, pronargs int2, prorettype oid,
            proargtypes oidvector, proargnames text[], prosrc text, probin text = NULL, proacl text[],
            prokind char, proiswindow bool = f, proleakproof bool = f,
            proargmodes text[], proallargtypes integer[]"
        )
    };
}

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::table("pg_proc", PG_PROC, procedure_columns!("oid"), procedures),
    SystemTable::view("pg_proc_info", procedure_columns!("prooid"), procedures),
    SystemTable::table("pg_language", 2612, "oid oid, lanname name, lanispl bool, lanpltrusted bool = t", |overview| {
        overview.languages.iter().map(|(it, name, _)| row![oid_of(*it), name, *it == Language::Plpgsql]).collect()
    }),
    SystemTable::standard(
        "routines",
        "specific_catalog name, specific_schema name, specific_name text, routine_catalog name, routine_schema name,
        routine_name name, routine_type name, data_type name, routine_body name,
        routine_definition text, external_language name, is_deterministic name",
        |overview| {
            let row = |it: &Routine| {
                let (function, schema) = (&it.function, &it.schema.name);
                let names =
                    row![DATABASE, schema, format!("{}_{}", function.name, it.oid), DATABASE, schema, &function.name];
                let is_steady = if function.volatility == Volatility::Immutable { "YES" } else { "NO" };
                let (kind, language) = (
                    function.procedure().map_or("FUNCTION", |_| "PROCEDURE"),
                    it.language().to_string().to_uppercase(),
                );
                let body = if function.kind.is_sql() { "SQL" } else { "EXTERNAL" };
                [names, row![kind, it.result(), body, &function.body, language, is_steady]].concat()
            };
            overview.routines.iter().map(row).collect()
        },
    ),
    SystemTable::view(
        "svv_redshift_functions",
        "database_name name, schema_name name, function_name name, function_type name,
        argument_type text, result_type name",
        |overview| {
            let row = |it: &Routine| {
                let kind = it.function.procedure().map_or("REGULAR FUNCTION", |_| "STORED PROCEDURE");
                row![DATABASE, &it.schema.name, &it.function.name, kind, it.arguments(), it.result()]
            };
            overview.routines.iter().map(row).collect()
        },
    ),
    SystemTable::view(
        "svv_ml_model_info",
        "database_name name, schema_name name, user_name name, model_name name, life_cycle name = Active,
        is_refreshable int4 = 0, model_state text = Model is Ready",
        |overview| {
            let row = |it: &Routine| {
                let model = it.function.model().filter(|model| !model.gives_probabilities)?;
                Some(row![DATABASE, &it.schema.name, overview.user_name(it.function.owner), &model.name])
            };
            overview.routines.iter().filter_map(row).collect()
        },
    ),
];

impl Routine {
    /// Their types, with commas between.
    pub fn arguments(&self) -> String {
        self.function.parameter_types().into_iter().map(plain_name).join(", ")
    }

    pub fn result(&self) -> String {
        self.function.returns.map_or("void".into(), |it| plain_name(it.sql_type))
    }

    fn language(&self) -> Language {
        match self.function.kind {
            FunctionKind::Sql => Language::Sql,
            FunctionKind::Lambda(_) => Language::Exfunc,
            FunctionKind::Model(_) => Language::Mlfunc,
            FunctionKind::Procedure(_) => Language::Plpgsql,
        }
    }

    /// Whether the search path reaches it.
    pub fn is_visible(&self) -> bool {
        self.schema.rank.is_some()
    }
}

/// That of `sql` is Postgres's.
fn oid_of(language: Language) -> u32 {
    12 + language as u32
}

fn procedures(overview: &Overview) -> Vec<Row> {
    let row = |it: &Routine| {
        let (function, parameters) = (&it.function, &it.function.parameters);
        let volatility = match function.volatility {
            Volatility::Immutable => "i",
            Volatility::Stable => "s",
            Volatility::Volatile => "v",
        };
        let types = function.parameter_types().into_iter().map(|sql_type| sql_type.oid()).join(" ");
        // They are listed only if some are given back.
        let all = function.procedure().map(|own| &own.arguments).filter(|all| all.iter().any(|it| it.is_output));
        let names = all.map_or_else(
            || parameters.iter().map(|it| &it.0).collect_vec(),
            |all| all.iter().map(|it| &it.name).collect(),
        );
        let names = names
            .iter()
            .any(|it| it.is_some())
            .then(|| array_text(names.iter().map(|it| Some(it.as_deref().unwrap_or_default()))));
        let modes = all.map(|all| {
            array_text(all.iter().map(|it| {
                Some(if !it.is_output {
                    "i"
                } else if it.is_input {
                    "b"
                } else {
                    "o"
                })
            }))
        });
        let all_types = all.map(|all| array_text(all.iter().map(|it| Some(it.declared.sql_type.oid().to_string()))));
        let (is_definer, kind) = function.procedure().map_or((false, "f"), |own| (own.is_definer, "p"));
        let (returns, acl) =
            (function.returns.map_or(VOID, |it| it.sql_type.oid()), array(&items(overview, &it.title, &Scope::Itself)));
        let head =
            row![it.oid, &function.name, it.schema.oid, function.owner, oid_of(it.language()), is_definer, volatility];
        [head, row![parameters.len(), returns, types, names, &function.body, acl, kind, modes, all_types]].concat()
    };
    overview.routines.iter().map(row).collect()
}
