//! Random sequences of writes, against a table that is a list in memory.

use itertools::Itertools;
use rand::prelude::*;

use crate::harness::Db;

const SEQUENCES: u64 = 8;
const STEPS: usize = 40;

#[test]
fn random_writes_match_a_list_in_memory() {
    // MAYFLY_TEST_SEED=N tries other sequences.
    let first = std::env::var("MAYFLY_TEST_SEED").map_or(0, |seed| seed.parse().unwrap()) * SEQUENCES;
    let (mut changed, mut refused) = (0, 0);
    for seed in first..first + SEQUENCES {
        let mut run = Run::new(seed);
        for _ in 0..STEPS {
            run.step();
            run.compare();
        }
        (changed, refused) = (changed + run.changed, refused + run.refused);
    }
    assert!(changed > 500 && refused > 0, "only {changed} rows were changed and {refused} statements refused");
}

type Cell = Option<i32>;
/// The first cell is the key.
type Row = Vec<Cell>;

#[derive(Clone)]
struct Model {
    /// Names and defaults.
    columns: Vec<(String, Cell)>,
    rows: Vec<Row>,
}

struct Run {
    db: Db,
    random: StdRng,
    model: Model,
    /// What ROLLBACK goes back to, inside a transaction.
    before: Option<Model>,
    /// The seed and the statements so far.
    story: String,
    changed: usize,
    refused: usize,
}

/// A condition, as SQL and as a test of a row.
type Condition = (String, Box<dyn Fn(&Row) -> bool>);

impl Run {
    fn new(seed: u64) -> Self {
        let model = Model { columns: vec![("k".into(), None), ("v".into(), Some(7))], rows: Vec::new() };
        let (random, story) = (StdRng::seed_from_u64(seed), format!("-- seed {seed}\n"));
        let mut run = Self { db: Db::new().caching(), random, model, before: None, story, changed: 0, refused: 0 };
        let key = ["", "sortkey (k)", "sortkey (v, k)"][seed as usize % 3];
        run.sql(&format!("create {} table t (k int, v int default 7) {key}", if seed % 4 == 3 { "temp" } else { "" }));
        run
    }

    fn step(&mut self) {
        let fanout = ["auto", "auto", "2", "5"][self.random.random_range(0..4)];
        let fused: bool = self.random.random();
        self.sql(&format!("set fanout to {fanout}; set enable_fused_scan to {fused}"));
        match self.random.random_range(0..40) {
            0..11 => self.insert(),
            11..16 => self.delete(),
            16..21 => self.update(),
            21..24 => self.update_from(),
            24..29 => self.merge(),
            29..32 if self.before.is_none() => self.vacuum(),
            29..36 => self.begin_or_end(),
            36..39 => self.alter(),
            _ => {
                self.sql("truncate t");
                self.model.rows.clear();
                self.before = self.before.take().map(|_| self.model.clone());
            }
        }
    }

    fn insert(&mut self) {
        let rows = self.rows(self.model.columns.len());
        self.counted(&format!("insert into t values {}", values(&rows)), rows.len());
        self.model.rows.extend(rows);
    }

    fn delete(&mut self) {
        let (sql, test) = self.condition();
        let count = self.model.rows.extract_if(.., |row| test(row)).count();
        self.counted(&format!("delete from t where {sql}"), count);
    }

    fn update(&mut self) {
        let ((sql, test), to, from) = (self.condition(), self.column(), self.column());
        let (default, by_default) = (self.model.columns[to].1, self.random.random_ratio(1, 5));
        let value = if by_default { "default".into() } else { format!("({} + 3) % 20", self.name(from)) };
        let hit = self.model.rows.iter_mut().filter(|row| test(row));
        let count = hit.map(|row| row[to] = if by_default { default } else { row[from].map(|v| (v + 3) % 20) }).count();
        self.counted(&format!("update t set {} = {value} where {sql}", self.name(to)), count);
    }

    /// The new value depends only on the key, so that it does not matter which of several matches is taken.
    fn update_from(&mut self) {
        let (source, to) = (self.rows(1), self.column());
        let hit = self.model.rows.iter_mut().filter(|row| row[0].is_some() && source.contains(&vec![row[0]]));
        let count = hit.map(|row| row[to] = row[0].map(|key| key / 2)).count();
        let from = format!("(values {}) s (a)", values(&source));
        self.counted(&format!("update t set {} = a / 2 from {from} where k = a", self.name(to)), count);
    }

    fn merge(&mut self) {
        let mut source = self.rows(self.model.columns.len());
        if self.random.random_ratio(2, 3) {
            source = source.into_iter().unique_by(|row| row[0]).collect();
        }
        let matches = |a: &Row, b: &Row| a[0].is_some() && a[0] == b[0];
        let removes_duplicates = self.random.random_ratio(1, 3);
        let clauses = match removes_duplicates {
            true => "remove duplicates",
            false => {
                "when matched and b < 5 then delete when matched then update set v = b \
                 when not matched then insert (k) values (a)"
            }
        };
        let sql = format!("merge into t using (values {}) s (a, b) on k = a {clauses}", values(&source));
        if self.model.rows.iter().any(|row| source.iter().filter(|other| matches(row, other)).count() > 1) {
            self.story += &format!("{sql};\n");
            assert_eq!(self.db.error(&sql).state.to_string(), "21000", "{}", self.story);
            self.refused += 1;
            if let Some(before) = self.before.take() {
                self.sql("rollback");
                self.model = before;
            }
            return;
        }
        let (mut count, mut written) = (0, Vec::new());
        for given in source {
            let mut hit = self.model.rows.extract_if(.., |row| matches(row, &given)).collect_vec();
            count += hit.len().max(1);
            if removes_duplicates {
                written.push(given);
            } else if hit.is_empty() {
                written.push([given[0]].into_iter().chain(self.model.columns[1..].iter().map(|it| it.1)).collect());
            } else if given[1].is_none_or(|value| value >= 5) {
                hit.iter_mut().for_each(|row| row[1] = given[1]);
                written.extend(hit);
            }
        }
        self.model.rows.extend(written);
        self.counted(&sql, count);
    }

    fn vacuum(&mut self) {
        let forms = ["t", "", "sort only t", "delete only t to 100 percent", "recluster t", "full t to 60 percent"];
        let sql = format!("vacuum {}", forms[self.random.random_range(0..forms.len())]);
        self.sql(&sql);
        assert_eq!(self.db.run(&sql).summary.stats.rows_scanned, 0, "a second vacuum did work:\n{}", self.story);
    }

    fn begin_or_end(&mut self) {
        match self.before.take() {
            None => {
                self.sql("begin");
                self.before = Some(self.model.clone());
            }
            Some(_) if self.random.random() => drop(self.sql("commit")),
            Some(before) => {
                self.sql("rollback");
                self.model = before;
            }
        }
    }

    /// Names come back after they are dropped, and must not bring their values with them.
    fn alter(&mut self) {
        let name = ["x", "y"][self.random.random_range(0..2)];
        if let Some(at) = self.model.columns.iter().position(|column| column.0 == name) {
            self.sql(&format!("alter table t drop column {name}"));
            self.model.columns.remove(at);
            self.model.rows.iter_mut().for_each(|row| _ = row.remove(at));
        } else {
            let default = self.cell().filter(|_| self.random.random());
            self.sql(&format!("alter table t add column {name} int default {}", text(default)));
            self.model.columns.push((name.into(), default));
            self.model.rows.iter_mut().for_each(|row| row.push(default));
        }
    }

    fn compare(&mut self) {
        let expected = self.model.rows.iter().map(|row| row.iter().map(|cell| text(*cell)).join("|"));
        let actual = self.db.lines("select * from t");
        assert_eq!(actual.into_iter().sorted().collect_vec(), expected.sorted().collect_vec(), "{}", self.story);

        let ((condition, test), at) = (self.condition(), self.column());
        let kept = self.model.rows.iter().filter(|row| test(row)).collect_vec();
        let cells = || kept.iter().filter_map(|row| row[at]);
        let totals = [Some(kept.len() as i32), cells().min(), cells().max(), cells().sum1()];
        let name = self.name(at);
        let sql = format!("select count(*), min({name}), max({name}), sum({name}) from t where {condition}");
        assert_eq!(self.db.lines(&sql), [totals.map(text).join("|")], "{}{sql}", self.story);
    }

    fn condition(&mut self) -> Condition {
        let (at, other, bound) = (self.column(), self.column(), self.random.random_range(0..20));
        let (name, other_name) = (self.name(at).to_owned(), self.name(other).to_owned());
        let others = self.model.rows.iter().map(|row| row[other]).collect_vec();
        match self.random.random_range(0..8) {
            0 => (format!("{name} is null"), Box::new(move |row| row[at].is_none())),
            1 | 2 => (format!("{name} = {bound}"), Box::new(move |row| row[at] == Some(bound))),
            3 => (format!("{name} > {bound}"), Box::new(move |row| row[at] > Some(bound))),
            4 => (format!("{name} % 3 = 1"), Box::new(move |row| row[at].is_some_and(|cell| cell % 3 == 1))),
            5 => (
                format!("{name} in (select {other_name} + {bound} from t)"),
                Box::new(move |row| row[at].is_some_and(|cell| others.contains(&Some(cell - bound)))),
            ),
            6 => (
                format!("not exists (select 1 from t o where o.{other_name} = t.{name} + 1)"),
                Box::new(move |row| row[at].is_none_or(|cell| !others.contains(&Some(cell + 1)))),
            ),
            _ => ("true".into(), Box::new(|_| true)),
        }
    }

    fn column(&mut self) -> usize {
        self.random.random_range(0..self.model.columns.len())
    }

    fn name(&self, column: usize) -> &str {
        &self.model.columns[column].0
    }

    fn cell(&mut self) -> Cell {
        self.random.random_ratio(7, 8).then(|| self.random.random_range(0..20))
    }

    fn rows(&mut self, width: usize) -> Vec<Row> {
        (0..self.random.random_range(1..12)).map(|_| (0..width).map(|_| self.cell()).collect()).collect()
    }

    fn counted(&mut self, sql: &str, rows: usize) {
        let (tag, verb) = (self.sql(sql), sql.split(' ').next().unwrap().to_uppercase());
        assert_eq!(tag.replace("INSERT 0", "INSERT"), format!("{verb} {rows}"), "{}", self.story);
        self.changed += rows;
    }

    /// Returns the tag.
    fn sql(&mut self, sql: &str) -> String {
        self.story += &format!("{sql};\n");
        self.db.try_run(sql).unwrap_or_else(|error| panic!("{error}\n{}", self.story)).summary.tag
    }
}

fn text(cell: Cell) -> String {
    cell.map_or("NULL".into(), |value| value.to_string())
}

fn values(rows: &[Row]) -> String {
    rows.iter().map(|row| format!("({})", row.iter().map(|cell| format!("{}::int", text(*cell))).join(", "))).join(", ")
}
