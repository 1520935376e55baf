//! Parameters, descriptions and cursors, as a server uses them.

use mayfly_catalog::{Result, SqlState, SqlType};
use mayfly_warehouse::{Description, Parameter, with_parameters};

use crate::harness::{Db, block_on};

impl Db {
    pub fn describe(&self, sql: &str, types: &[Option<SqlType>]) -> Result<Description> {
        let (warehouse, session, sql, types) =
            (self.warehouse.clone(), self.session.clone(), sql.to_owned(), types.to_vec());
        block_on(async move { warehouse.describe(&session, &sql, &types).await })
    }
}

fn with_table() -> Db {
    let mut db = Db::new();
    db.run("create table t (n int, big bigint, price decimal(6,2), name varchar(20), at timestamp, ok boolean)");
    db
}

#[test]
fn a_parameter_takes_the_type_of_its_place() {
    let db = with_table();
    for (sql, expected) in [
        ("insert into t values ($1, $2, $3, $4, $5, $6)", "int4 int8 numeric varchar timestamp bool"),
        ("insert into t (big, at) values ($1, $2), ($3, $4)", "int8 timestamp int8 timestamp"),
        ("select * from t where big = $2 and $1 < at and $3", "timestamp int8 bool"),
        ("select * from t where n in ($1, $2) and price between $3 and $4", "int4 int4 numeric numeric"),
        ("select n + $1, upper($2), coalesce($3, big), $4, $5::date from t", "int4 varchar int8 varchar date"),
        ("select name from t where name like $1 limit $2 offset $3", "varchar int8 int8"),
        ("update t set price = $1 where n = $2", "numeric int4"),
        ("delete from t where at > $1", "timestamp"),
        ("select date_trunc($1, at), dateadd(day, $2, at), round(price, $3) from t", "varchar int8 int4"),
        ("select listagg(name, $1) from t", "varchar"),
        ("select convert_timezone($1, at), to_char(at, $2), at - $3::interval from t", "varchar varchar interval"),
        ("select percentile_cont($1) within group (order by n) from t", "varchar"),
        ("select * from generate_series($1, $2)", "int4 int4"),
        ("select set_config($1, $2, $3)", "varchar varchar bool"),
        ("comment on table t is $1", "varchar"),
    ] {
        let described = db.describe(sql, &[]).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let names: Vec<_> = described.parameters.iter().map(|it| it.short_name()).collect();
        assert_eq!(names.join(" "), expected, "{sql}");
    }
}

#[test]
fn describing_runs_nothing() {
    let mut db = with_table();
    let before = db.version();
    for sql in ["insert into t (n) values (1)", "create table u as select 1 as n", "drop table t", "create access key"]
    {
        db.describe(sql, &[]).unwrap();
    }
    let described = db.describe("select 1 / 0, $1 as given", &[Some(SqlType::Real)]).unwrap();
    assert_eq!((described.columns[1].name.as_str(), described.columns[1].sql_type), ("given", SqlType::Real));
    assert_eq!(db.version(), before);

    db.run("begin; create temp table own (d date)");
    assert_eq!(db.describe("select * from own", &[]).unwrap().columns[0].sql_type, SqlType::Date);
    assert_eq!(db.describe("select $70000", &[]).unwrap_err().state, SqlState::UNDEFINED_PARAMETER);
}

#[test]
fn a_value_stays_a_value() {
    let mut db = Db::new();
    for text in ["'; drop table t; --", "\\", "\\'", "$1 $2", "a\nb", "$$", "\\101", "/*", "é"] {
        let value = [Parameter { sql_type: None, text: Some(text.into()) }];
        let sql = with_parameters("select $1, '$1', $x$ $1 $x$ as \"$1\" -- $2", &value).unwrap();
        assert_eq!(db.lines(&sql), [format!("{text}|$1| $1 ")]);
    }
    let number = |sql_type, text: &str| Parameter { sql_type: Some(sql_type), text: Some(text.into()) };
    let narrow = SqlType::Decimal { precision: 2, scale: 0 };
    let values = [number(SqlType::Integer, "-1"), number(narrow, "123.456"), number(SqlType::Varbyte(1), "00ff")];
    assert_eq!(db.lines(&with_parameters("select 1-$1, $2, $3", &values).unwrap()), ["2|123.456|00ff"]);
    let long = [number(SqlType::Integer, "1"), number(narrow, &format!("-9.{}", "1234567890".repeat(5)))];
    assert_eq!(
        db.lines(&with_parameters("select top $1 $2", &long).unwrap()),
        ["-9.123456789012345678901234567890123457"]
    );
    let not_a_number = with_parameters("select $1", &[number(SqlType::Integer, "1) or (1")]).unwrap();
    assert_eq!(db.error(&not_a_number).state, SqlState::INVALID_TEXT_REPRESENTATION);
}

#[test]
fn a_cursor_goes_on_over_pages_and_in_another_process_and_leaves_nothing() {
    let mut db = Db::new();
    db.run(
        "begin; declare c cursor for select n, n || repeat('x', 5000) from generate_series(1, 3000) g (n) order by n",
    );
    let mut other = db.other();
    other.session = db.session.clone();
    let mut seen = Vec::new();
    for count in ["1", "1023", "1", "1500", "all"] {
        seen.extend(other.run(&format!("fetch {count} from c")).rows.into_iter().map(|row| row[0].clone().unwrap()));
    }
    assert_eq!(seen, (1..=3000).map(|n| n.to_string()).collect::<Vec<_>>());

    let scratch = |db: &Db| {
        let store = db.warehouse.store().clone();
        block_on(async move { store.list("work/").await }).unwrap().len()
    };
    assert!(scratch(&db) > 3);
    other.run("commit");
    assert_eq!(scratch(&db), 0);
}
