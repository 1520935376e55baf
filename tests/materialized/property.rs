//! Random views under random changes. Each refresh must equal a recomputation, and each rewritten query the plain one.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::{plain, refresh, sorted, views_for};
use crate::harness::Db;

const TABLES: [&str; 3] = ["a", "b", "c"];
const COLUMNS: &str = "k int, g varchar(8), n bigint not null, d decimal(6, 2), f float8, t date";
const VIEWS: usize = 4;
const ROUNDS: usize = 6;

struct Dice(StdRng);

/// A SELECT in parts, from which a view and queries like it are made.
#[derive(Clone)]
struct Select {
    /// Each has its place for an alias.
    tables: Vec<String>,
    conditions: Vec<String>,
    keys: Vec<String>,
    aggregates: Option<Vec<String>>,
}

impl Select {
    fn sql(&self, order: &[usize]) -> String {
        let items = self.keys.iter().chain(self.aggregates.iter().flatten()).zip(1..);
        let from = order.iter().map(|at| format!("{} t{at}", self.tables[*at])).join(", ");
        let mut sql = format!("select {} from {from}", items.map(|(item, n)| format!("{item} as c{n}")).join(", "));
        if !self.conditions.is_empty() {
            sql += &format!(" where {}", self.conditions.join(" and "));
        }
        if self.aggregates.is_some() && !self.keys.is_empty() {
            sql += &format!(" group by {}", (1..=self.keys.len()).join(", "));
        }
        sql
    }

    fn in_order(&self) -> String {
        self.sql(&(0..self.tables.len()).collect_vec())
    }
}

impl Dice {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices.choose(&mut self.0).unwrap().to_string()
    }

    /// Sums of these floats are exact, in any order.
    fn row(&mut self) -> String {
        let values = [
            self.pick(&["0", "1", "2", "3", "null"]),
            self.pick(&["'x'", "'y'", "'z'", "''", "null"]),
            self.pick(&["-7", "0", "1", "2", "5", "4000000000"]),
            self.pick(&["0.25", "1.50", "-3.10", "99.99", "null"]),
            self.pick(&["0.5", "2", "-1.25", "1024", "null"]),
            self.pick(&["'2030-01-01'", "'2030-01-31'", "'2030-02-01'", "null"]),
        ];
        format!("({})", values.join(", "))
    }

    fn insert(&mut self, table: &str, most: usize) -> String {
        format!("insert into {table} values {}", (0..self.0.random_range(1..=most)).map(|_| self.row()).join(", "))
    }

    fn condition(&mut self, of: &str) -> String {
        let all =
            ["@k < 3", "@k in (1, 2)", "@g <> 'x'", "@n > 0", "@d is not null", "@g is null", "@f >= 2", "@k = 1"];
        format!("({})", self.pick(&[&all[..], &["@k = 0 or @n < 2", "@t >= '2030-01-31'"]].concat()).replace('@', of))
    }

    fn change(&mut self, db: &mut Db, earlier: u64) {
        let (table, other, condition) = (self.pick(&TABLES), self.pick(&TABLES), self.condition(""));
        let assignment =
            self.pick(&["k = k + 1", "g = 'y'", "n = 3 - n", "d = null", "f = -f, k = null", "k = 1, d = 7"]);
        db.run(&match self.0.random_range(0..20) {
            0..=4 => self.insert(&table, 6),
            5..=8 => format!("delete from {table} where {condition} and {}", self.condition("")),
            9..=11 => format!("update {table} set {assignment} where {condition}"),
            12 => format!("insert into {table} select * from {other} where {condition} limit 4"),
            13 => format!("truncate {table}; {}", self.insert(&table, 9)),
            14 => format!("delete from {table}"),
            15 => format!("restore table {table} to version as of {earlier}"),
            16 => format!(
                "merge into {table} using (select 1 as j) s on k = j when matched then update set n = 9
                           when not matched then insert values (1, 'x', 1, 1, 1, null)"
            ),
            _ => "vacuum".into(),
        });
    }

    fn select(&mut self) -> Select {
        let count = *[1, 1, 2, 2, 3].choose(&mut self.0).unwrap();
        let table = |dice: &mut Self| match dice.0.random_range(0..12) {
            0 => "(select * from a union all select * from b where n > 0)".into(),
            1 => "lower_view".into(),
            _ => dice.pick(&TABLES),
        };
        let tables = (0..count).map(|_| table(self)).collect();
        let mut conditions = (1..count)
            .map(|at| format!("t{}.# = t{at}.#", at - 1).replace('#', &self.pick(&["k", "k", "g"])))
            .collect_vec();
        let some = |dice: &mut Self, counts: std::ops::Range<usize>, choices: &[&str]| {
            let one =
                |dice: &mut Self| dice.pick(choices).replace('@', &format!("t{}.", dice.0.random_range(0..count)));
            (0..dice.0.random_range(counts)).map(|_| one(dice)).unique().collect_vec()
        };
        let condition = self.condition("@");
        conditions.extend(some(self, 0..2, &[&condition]));
        let values = ["@k", "@k", "@g", "@g", "@t", "@n", "@f", "@d", "@k % 2", "upper(@g)", "date_trunc('month', @t)"];
        if self.0.random_bool(0.25) {
            return Select { tables, conditions, keys: some(self, 2..6, &values), aggregates: None };
        }
        let exact =
            ["count(*)", "count(@d)", "sum(@n)", "sum(@k)", "sum(@d * @k)", "avg(@n)", "avg(@d)", "sum(@d) + count(*)"];
        let others = ["min(@n)", "max(@d)", "min(@g)", "max(@f)", "max(@t)", "sum(@f)", "avg(@f)", "bool_or(@k > 1)"];
        let choices = if self.0.random_bool(0.5) { exact.to_vec() } else { [exact, others].concat() };
        Select { tables, conditions, keys: some(self, 0..4, &values), aggregates: Some(some(self, 1..5, &choices)) }
    }

    fn view(&mut self, select: &Select) -> String {
        let sql = select.in_order();
        match self.0.random_range(0..10) {
            0 | 1 if select.aggregates.is_some() => format!("{sql} having count(*) > 1"),
            2 => format!("{sql} union all {sql}"),
            3 if select.aggregates.is_none() => sql.replacen("select", "select distinct", 1),
            _ => sql,
        }
    }

    /// With coarser groups, fewer aggregates, further conditions and its tables in another order. Some ask for too much.
    fn query(&mut self, view: &Select) -> String {
        let (mut query, mut order) = (view.clone(), (0..view.tables.len()).collect_vec());
        order.shuffle(&mut self.0);
        query.conditions.shuffle(&mut self.0);
        if let Some(key) = view.keys.choose(&mut self.0).filter(|_| self.0.random_bool(0.5)) {
            query.conditions.push(format!("{key} is {}null", self.pick(&["", "not ", "not "])));
        }
        match self.0.random_range(0..8) {
            0 => drop(query.conditions.pop()),
            1 | 2 => query.conditions.push(self.condition("t0.")),
            _ => {}
        }
        query.keys.retain(|_| self.0.random_bool(0.6));
        if let Some(aggregates) = &mut query.aggregates {
            aggregates.truncate(self.0.random_range(1..=aggregates.len()));
        } else if query.keys.is_empty() || self.0.random_bool(0.5) {
            let last = view.keys.last().unwrap();
            query.aggregates =
                Some(vec!["count(*)".into(), format!("{}({last})", self.pick(&["count", "count", "max"]))]);
        }
        query.sql(&order)
    }
}

/// Gives how many refreshes were incremental, and how many queries were answered from a fresh and from a stale view.
fn trial(seed: u64) -> [usize; 3] {
    let (mut db, mut dice, mut counts) = (Db::new(), Dice(StdRng::seed_from_u64(seed)), [0; 3]);
    for table in TABLES {
        db.run(&format!(
            "create table {table} ({COLUMNS}) {}; {}",
            dice.pick(&["", "sortkey (k)"]),
            dice.insert(table, 14)
        ));
    }
    let lower =
        "select k, g, count(*) as n, max(d) as d, sum(f) as f, min(t) as t from c group by 1, 2 having sum(n) <> 0";
    let (earlier, mut views) = (db.version(), vec![("lower_view".to_owned(), lower.to_owned())]);
    let selects = (0..VIEWS).map(|_| dice.select()).collect_vec();
    views.extend(selects.iter().zip(0..).map(|(select, number)| (format!("v{number}"), dice.view(select))));
    for (name, sql) in &views {
        db.run(&format!("create materialized view {name} as {sql}"));
    }
    for round in 0..ROUNDS {
        let fanout = if round == 3 { 3 } else { 1 };
        (0..dice.0.random_range(1..5)).for_each(|_| dice.change(&mut db, earlier));
        db.run(&format!("set fanout to {fanout}"));
        let ask = |db: &mut Db, dice: &mut Dice| {
            let queries = (0..2).map(|_| {
                let select = selects.choose(&mut dice.0).unwrap();
                dice.query(select)
            });
            let is_rewritten = |query: &String| {
                let is_rewritten = !views_for(db, query).is_empty();
                if is_rewritten {
                    assert_eq!(sorted(db, query), plain(db, query), "seed {seed}, round {round}: {query}\n{views:#?}");
                }
                is_rewritten
            };
            queries.filter(is_rewritten).count()
        };
        counts[2] += ask(&mut db, &mut dice);
        for (name, sql) in views.iter().filter(|_| dice.0.random_bool(0.8)) {
            let how = refresh(&mut db, name);
            assert_ne!(how, "was recomputed", "seed {seed}, round {round}: {sql}");
            counts[0] += usize::from(how == "was incrementally updated");
            let rows = sorted(&mut db, &format!("select * from {name}"));
            assert_eq!(rows, plain(&mut db, sql), "seed {seed}, round {round}: {sql}");
        }
        counts[1] += ask(&mut db, &mut dice);
        db.run("reset fanout");
    }
    counts
}

/// `VIEW_SEEDS=500` makes it try more.
fn trials(half: u64) {
    let seeds: u64 = std::env::var("VIEW_SEEDS").map_or(24, |seeds| seeds.parse().unwrap());
    let counts = (half..seeds).step_by(2).map(trial).fold([0; 3], |all, own| [0, 1, 2].map(|at| all[at] + own[at]));
    println!("incremental refreshes, and queries that were rewritten after and before them: {counts:?}");
    assert!(counts[0] > 100 && counts[1] > 30 && counts[2] > 30, "{counts:?}");
}

#[test]
fn refreshes_and_rewritten_queries_equal_the_plain_query_for_even_seeds() {
    trials(0);
}

#[test]
fn refreshes_and_rewritten_queries_equal_the_plain_query_for_odd_seeds() {
    trials(1);
}
