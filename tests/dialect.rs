//! What the SQL files cannot show: the names and types of results, scripts, plans, and rules over random values.

use mayfly_warehouse::{is_complete, split_script};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::Db;

fn columns(db: &mut Db, sql: &str) -> Vec<String> {
    db.run(sql).summary.columns.iter().map(|column| format!("{} {}", column.name, column.sql_type)).collect()
}

#[test]
fn results_have_redshifts_names_and_types() {
    let mut db = Db::new();
    db.run("create table t (s smallint, b bigint, d decimal(8,2), r real, c char(4), v varchar(7), day date)");
    let expected = [
        ("s", "s smallint"),
        ("s + s", "?column? smallint"),
        ("s + 1", "?column? integer"),
        ("3000000000", "?column? bigint"),
        ("d + 1", "?column? numeric(13,2)"),
        ("d * s", "?column? numeric(14,2)"),
        ("d / d", "?column? numeric(17,9)"),
        ("r * r", "?column? real"),
        ("r * d", "?column? double precision"),
        ("sum(s)", "sum bigint"),
        ("avg(d)", "avg numeric(38,2)"),
        ("sum(r)", "sum double precision"),
        ("max(c)", "max character(4)"),
        ("count(*)", "count bigint"),
        ("rank() over (order by s)", "rank bigint"),
        ("median(s)", "median numeric(6,1)"),
        ("ntile(2) over ()", "ntile bigint"),
        ("hll_create_sketch(v)", "hll_create_sketch hllsketch"),
        ("soundex(v)", "soundex character varying(4)"),
        ("murmur3_32_hash(v)", "murmur3_32_hash integer"),
        ("to_number(v, '999D99')", "to_number numeric(5,2)"),
        ("text_to_numeric_alt(v)", "text_to_numeric_alt numeric(38,0)"),
        ("collate(c, 'ci')", "collate character(4)"),
        ("nvl(d, b)", "coalesce numeric(21,2)"),
        ("case when true then c else v end", "v character varying(7)"),
        ("case when true then 1 end", "case integer"),
        ("c || v", "?column? character varying(11)"),
        ("v::char(2)", "v character(2)"),
        ("2008::char(4)", "bpchar character(4)"),
        ("dateadd(day, 1, day)", "date_add timestamp without time zone"),
        ("datediff(day, day, day)", "date_diff bigint"),
        ("extract(year from day)", "date_part integer"),
        ("date_part(year, day)", "pgdate_part double precision"),
        ("day - day", "?column? integer"),
        ("(select max(b) from t)", "max bigint"),
        ("null as \"No Value\"", "no value character varying(1)"),
    ];
    for (expr, column) in expected {
        assert_eq!(columns(&mut db, &format!("select {expr} from t")), [column], "{expr}");
    }
}

#[test]
fn a_table_made_from_a_query_keeps_lengths_and_char_prints_padded() {
    let mut db = Db::new();
    db.run("create table t as select 'a'::char(3) as c, 'b '::varchar(9) as v, 1.50 as d");
    assert_eq!(columns(&mut db, "select * from t"), ["c character(3)", "v character varying(9)", "d numeric(3,2)"]);
    assert_eq!(db.lines("select * from t"), ["a  |b |1.50"]);
}

#[test]
fn a_collation_is_shown_in_the_definition_and_outlasts_the_process() {
    let mut db = Db::new();
    db.run("create table t (v varchar(3) collate ci); insert into t values ('Ab')");
    let mut db = db.other();
    assert!(db.lines("show table t")[0].contains("v character varying(3) COLLATE case_insensitive\n"));
    assert_eq!(db.lines("select v from t where v = 'aB'"), ["Ab"]);
}

#[test]
fn sketches_are_loaded_from_the_text_that_they_print() {
    let mut db = Db::new();
    let sketches = "select hll_create_sketch(n) as s from generate_series(1, 9000) n group by n > 5";
    let file = db.scratch().join("sketches.txt");
    std::fs::write(&file, db.lines(sketches).join("\n")).unwrap();
    db.run(&format!("create table t (s hllsketch); copy t from '{}'", file.display()));
    let combined = db.lines(&format!("select hll_combine(s) from ({sketches})"));
    assert_eq!(db.lines("select hll_combine(s) from t"), combined);
}

#[test]
fn a_long_name_is_cut_to_127_bytes() {
    let (mut db, name) = (Db::new(), "é".repeat(63));
    assert_eq!(db.run(&format!("select 1 as {name}éé")).summary.columns[0].name, name);
}

#[test]
fn a_column_is_compared_with_a_constant_in_its_own_type() {
    let mut db = Db::new();
    db.run("create table t (s smallint, d decimal(8,2), day date, v varchar(9))");
    db.run("insert into t values (1, 1, '1994-01-01', 'a'), (9, 9, '1999-01-01', 'z')");
    let expected = [
        ("s < 2.5", "s@0 <= 2"),
        ("2 + 1 >= s", "s@0 <= 3"),
        ("day < date '1994-01-01' + interval '1' year", "day@0 < 1995-01-01"),
        ("day > dateadd(hour, 1, '1995-01-01')", "day@0 > 1995-01-01"),
        ("d > 1.06 - 0.015", "d@0 > "),
        ("v = 'b  '", "v@0 = b"),
    ];
    for (condition, planned) in expected {
        let plan = db.lines(&format!("explain select * from (select count(*) from t where {condition})")).join("\n");
        assert!(plan.contains(planned) && !plan.contains("CAST") && !plan.contains("convert"), "{condition}:\n{plan}");
    }
}

#[test]
fn a_script_is_cut_at_semicolons_outside_quotes_and_comments() {
    let script = r#"select ';', 'a\';', "b;" -- c;
        ; /* d; /* e; */ ; */ ; select $x$;$x$, a$b$; select 'open;"#;
    let statements = [r#"select ';', 'a\';', "b;" -- c;"#, "select $x$;$x$, a$b$", "select 'open;"];
    assert_eq!(split_script(script).unwrap(), statements);
    assert!(is_complete("select 1; -- done"));
    assert!(["select 1", "select ';", "select 1; select", "select 1; /*"].iter().all(|text| !is_complete(text)));
}

#[test]
fn a_string_continues_on_the_next_line() {
    assert_eq!(Db::new().lines("select 'a'\n  'b'"), ["ab"]);
}

/// `digits` with a point put in.
fn decimal(digits: i128, scale: u32) -> String {
    let (sign, one, width) = (if digits < 0 { "-" } else { "" }, 10i128.pow(scale), scale as usize);
    if scale == 0 { digits.to_string() } else { format!("{sign}{}.{:0width$}", digits.abs() / one, digits.abs() % one) }
}

#[test]
fn decimal_arithmetic_equals_integer_arithmetic_on_the_digits() {
    let (mut db, mut random) = (Db::new(), StdRng::seed_from_u64(7));
    for table in 0..12 {
        // The left operand is sometimes too wide for 64 bits.
        let (p1, p2) = (random.random_range(1..=24u32), random.random_range(1..=9u32));
        let (s1, s2) = (random.random_range(0..=p1.min(6)), random.random_range(0..=p2.min(6)));
        let mut digits = |precision: u32| {
            let most = 10i128.pow(random.random_range(1..=precision)) - 1;
            Some(random.random_range(-most..=most)).filter(|value| *value != 0).unwrap_or(most)
        };
        let pairs: Vec<(i128, i128)> = (0..40).map(|_| (digits(p1), digits(p2))).collect();
        let rows =
            pairs.iter().enumerate().map(|(k, (a, b))| format!("({k}, {}, {})", decimal(*a, s1), decimal(*b, s2)));
        db.run(&format!("create table t{table} (k int, a decimal({p1},{s1}), b decimal({p2},{s2}))"));
        db.run(&format!("insert into t{table} values {}", rows.collect::<Vec<_>>().join(", ")));

        let (scale, quotient_scale) = (s1.max(s2), (s1 + p2 - s2 + 1).max(4));
        let expected = pairs.iter().map(|(a, b)| {
            let (left, right) = (a * 10i128.pow(scale - s1), b * 10i128.pow(scale - s2));
            let quotient = decimal(a * 10i128.pow(quotient_scale + s2 - s1) / b, quotient_scale);
            let [sum, difference, remainder] =
                [left + right, left - right, left % right].map(|value| decimal(value, scale));
            format!("{sum}|{difference}|{remainder}|{}|{quotient}", decimal(a * b, s1 + s2))
        });
        let actual = db.lines(&format!("select a + b, a - b, a % b, a * b, a / b from t{table} order by k"));
        assert_eq!(actual, expected.collect::<Vec<_>>(), "decimal({p1},{s1}) and decimal({p2},{s2})");
    }
}
