//! The tools that read the system tables: psql's describing commands, SQLAlchemy and dbt.

use std::sync::LazyLock;

use super::Server;

static DBT_PYTHON: LazyLock<String> = LazyLock::new(|| {
    super::tool(r#"python_environment dbt tests/clients/dbt/requirements.txt; echo "$cache/dbt/bin/python""#)
});

const DEFINITIONS: &str = "
    create schema side;
    create table side.buyers (id int primary key);
    create table orders (
        id bigint not null, buyer int references side.buyers, note varchar(20) default 'none', unique (id, buyer)
    );
    create view large as select id from orders where id > 100;
    create function f_twice (int) returns bigint stable as $$ select 2 * $1 $$ language sql;
    create user ann password disable createdb;
    comment on table orders is 'one a sale';
    comment on column orders.note is 'free text'";

#[test]
fn psql_lists_and_describes() {
    let server = Server::start();
    server.psql(&["-c", DEFINITIONS]).succeeded();
    let lines = |command: &str| -> Vec<String> {
        let output = server.psql(&["--no-align", "-c", command]).succeeded();
        output.lines().map(|line| line.trim().to_owned()).collect()
    };
    // Versions of psql differ in their titles and in the columns that come last.
    let shows = |command: &str, expected: &[&str]| {
        let lines = lines(command);
        let mut rest = lines.iter();
        assert!(expected.iter().all(|start| rest.any(|line| line.starts_with(start))), "{command}: {lines:#?}");
    };
    assert_eq!(lines(r"\dt")[1..], ["schema|name|type|owner", "public|orders|table|admin", "(1 row)"]);
    assert_eq!(
        lines(r"\d orders")[1..],
        [
            "Column|Type|Collation|Nullable|Default",
            "id|bigint||not null|",
            "buyer|integer|||",
            "note|character varying(20)|||'none'",
            "Indexes:",
            "\"orders_id_buyer_key\" UNIQUE CONSTRAINT, btree (id, buyer)",
            "Foreign-key constraints:",
            "\"orders_buyer_fkey\" FOREIGN KEY (buyer) REFERENCES side.buyers(id)",
        ]
    );
    shows(r"\d", &["public|large|view|admin", "public|orders|table|admin", "(2 rows)"]);
    shows(r"\d side.*s", &["id|integer||not null|", "\"buyers_pkey\" PRIMARY KEY, btree (id)", "Referenced by:"]);
    shows(r"\d+ orders", &["note|character varying(20)|||'none'|extended||free text"]);
    shows(r"\d+ large", &["id|bigint|", "View definition:", "select id from public.orders where id > 100;"]);
    shows(r"\d side.buyers_pkey", &["id|integer|id", "primary key, btree, for table \"side.buyers\""]);
    shows(r"\dt+ o*", &["public|orders|table|admin|permanent|0 bytes|one a sale"]);
    shows(r"\dv", &["public|large|view|admin", "(1 row)"]);
    shows(r"\di", &["public|orders_id_buyer_key|index|admin|orders"]);
    shows(r"\dn+", &["public|admin|", "side|admin|", "(2 rows)"]);
    shows(r"\du", &["admin|Superuser, Create role, Create DB", "ann|Create DB"]);
    shows(r"\df+", &["public|f_twice|bigint|integer|func|stable|admin"]);
    shows(r"\l+", &["dev|admin|UTF8|"]);
    shows(r"\dp", &["public|large|view|", "public|orders|table|"]);
    shows(r"\sv large", &["CREATE OR REPLACE VIEW public.large AS", "select id from public.orders"]);
}

#[test]
fn sqlalchemy_and_amazons_driver_reflect_a_schema() {
    Server::start().pytest("test_reflection.py");
}

#[test]
fn sqlalchemys_redshift_dialect_reflects_a_schema() {
    Server::start().pytest_with(&DBT_PYTHON, "test_reflection.py");
}

#[test]
fn dbt_builds_a_project_twice_and_documents_it() {
    Server::start().pytest_with(&DBT_PYTHON, "test_dbt.py");
}
