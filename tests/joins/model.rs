//! Random joins, with their answers by nested loops.

use itertools::Itertools;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// Each is a small number in another form. The first two can be compared with each other.
const COLUMNS: [(&str, &str); 6] =
    [("a", "int"), ("c", "smallint"), ("b", "bigint"), ("s", "varchar(40)"), ("d", "decimal(30,2)"), ("f", "float8")];
const TABLE_ROWS: [usize; 6] = [0, 3, 8, 20, 45, 130];
const MAX_ROWS: usize = 3000;

/// An id, and then the columns.
type Row = Vec<Option<i64>>;

pub struct Tables(Vec<Vec<Row>>);

/// Something in FROM. A row has those of its tables side by side.
struct Rows {
    sql: String,
    aliases: Vec<String>,
    rows: Vec<Row>,
}

type Test = Box<dyn Fn(&[Option<i64>]) -> bool>;

struct Condition {
    sql: String,
    holds: Test,
}

const WIDTH: usize = 1 + COLUMNS.len();

impl Tables {
    pub fn random(random: &mut StdRng) -> Self {
        let mut table = |rows: usize| {
            // Some columns are unique, some repeat, and some have NULLs.
            let kinds: Vec<_> =
                COLUMNS.iter().map(|_| (*[0, 4, 12, 60].choose(random).unwrap(), random.random())).collect();
            let mut row = |id: i64| {
                let mut value = |&(values, has_nulls): &(i64, bool)| {
                    let value = if values == 0 { id } else { random.random_range(0..values) };
                    (!has_nulls || random.random_ratio(5, 6)).then_some(value - 2)
                };
                [Some(id)].into_iter().chain(kinds.iter().map(&mut value)).collect()
            };
            (0..rows as i64).map(&mut row).collect()
        };
        Self(TABLE_ROWS.into_iter().map(&mut table).collect())
    }

    pub fn script(&self) -> String {
        let literal = |(column, value): (usize, &Option<i64>)| match (column, value) {
            (_, None) => "null".to_owned(),
            (3, Some(value)) => (value * 70_000_000_000_000_000).to_string(),
            (4, Some(value)) => format!("'{}{value}'", "longer than a view ".repeat((value & 1) as usize)),
            // The low 64 bits of these are all the same.
            (5, Some(value)) => format!("{}.00", i128::from(*value) << 64),
            (_, Some(value)) => value.to_string(),
        };
        let mut script = String::new();
        for (number, rows) in self.0.iter().enumerate() {
            let columns = COLUMNS.iter().map(|(name, kind)| format!("{name} {kind}")).join(", ");
            script += &format!("create table t{number} (id int, {columns});");
            for file in rows.chunks(50) {
                let values = file.iter().map(|row| format!("({})", row.iter().enumerate().map(literal).join(", ")));
                script += &format!("insert into t{number} values {};", values.format(", "));
            }
        }
        script
    }

    /// With its rows, sorted.
    pub fn random_query(&self, random: &mut StdRng) -> (String, Vec<String>) {
        loop {
            let count = *[2, 2, 3, 3, 4, 5, 6, 12].choose(random).unwrap();
            let Some(mut from) = self.joined(random, count, &mut 0) else { continue };
            let mut terms = vec!["true".to_owned()];
            for number in 0..random.random_range(0..3) {
                let term = self.term(random, &from.aliases, number);
                from.rows.retain(|row| (term.holds)(row));
                terms.push(term.sql);
            }
            let ids = from.aliases.iter().map(|alias| format!("coalesce({alias}.id, -1)")).join(", ");
            let line = |row: &Row| row.iter().step_by(WIDTH).map(|id| id.unwrap_or(-1)).join("|");
            let sql = format!("select {ids} from {} where {}", from.sql, terms.join(" and "));
            return (sql, from.rows.iter().map(line).sorted().collect());
        }
    }

    fn table(&self, random: &mut StdRng, alias: String) -> Rows {
        let number = if random.random_ratio(1, 25) { 0 } else { random.random_range(1..self.0.len()) };
        Rows { sql: format!("t{number} {alias}"), aliases: vec![alias], rows: self.0[number].clone() }
    }

    /// `None` if there are too many rows.
    fn joined(&self, random: &mut StdRng, count: usize, named: &mut usize) -> Option<Rows> {
        if count == 1 {
            *named += 1;
            return Some(self.table(random, format!("x{named}")));
        }
        let on_right = if random.random() { 1 } else { random.random_range(1..count) };
        let (left, right) = (self.joined(random, count - on_right, named)?, self.joined(random, on_right, named)?);
        (left.rows.len() * right.rows.len() <= 100 * MAX_ROWS).then_some(())?;
        let on = between(random, &left.aliases, &right.aliases);
        let kind = *["inner", "inner", "inner", "inner", "left", "left", "right", "full"].choose(random).unwrap();
        let (mut rows, mut matched) = (Vec::new(), vec![false; right.rows.len()]);
        for one in &left.rows {
            let before = rows.len();
            for (other, matched) in right.rows.iter().zip(&mut matched) {
                let both = [&one[..], other].concat();
                if (on.holds)(&both) {
                    *matched = true;
                    rows.push(both);
                }
            }
            if rows.len() == before && matches!(kind, "left" | "full") {
                rows.push([one.clone(), vec![None; WIDTH * right.aliases.len()]].concat());
            }
        }
        for (other, _) in right.rows.iter().zip(matched).filter(|(_, is)| !is && matches!(kind, "right" | "full")) {
            rows.push([vec![None; WIDTH * left.aliases.len()], other.clone()].concat());
        }
        let sql = format!("({} {kind} join {} on {})", left.sql, right.sql, on.sql);
        (rows.len() <= MAX_ROWS).then(|| Rows { sql, aliases: [left.aliases, right.aliases].concat(), rows })
    }

    /// A term of WHERE.
    fn term(&self, random: &mut StdRng, aliases: &[String], number: usize) -> Condition {
        let single = single(random, aliases, 0);
        if random.random() {
            return single;
        }
        let inner = self.table(random, format!("y{number}"));
        let (on, wanted) = (between(random, aliases, &inner.aliases), random.random::<bool>());
        let sql = format!("{}exists (select 1 from {} where {})", if wanted { "" } else { "not " }, inner.sql, on.sql);
        let holds =
            move |row: &[Option<i64>]| inner.rows.iter().any(|other| (on.holds)(&[row, other].concat())) == wanted;
        if random.random_ratio(2, 3) {
            return Condition { sql, holds: Box::new(holds) };
        }
        Condition {
            sql: format!("({sql} or {})", single.sql),
            holds: Box::new(move |row| holds(row) || (single.holds)(row)),
        }
    }
}

/// One to three terms, of which the first reads both sides.
fn between(random: &mut StdRng, left: &[String], right: &[String]) -> Condition {
    let mut terms = Vec::new();
    for number in 0..*[1, 1, 1, 2, 2, 3].choose(random).unwrap() {
        if number > 0 && random.random_ratio(1, 3) {
            terms.push(if random.random() { single(random, left, 0) } else { single(random, right, left.len()) });
            continue;
        }
        let (one, other) = (random.random_range(0..left.len()), random.random_range(0..right.len()));
        let column = *[0, 0, 0, 1, 2, 3, 3, 4, 5].choose(random).unwrap();
        let partner = if column < 2 { random.random_range(0..2) } else { column };
        let operator = *["=", "=", "=", "=", "=", "=", "is not distinct from", "<>"].choose(random).unwrap();
        let sql = format!("{}.{} {operator} {}.{}", left[one], COLUMNS[column].0, right[other], COLUMNS[partner].0);
        let (a, b) = (one * WIDTH + 1 + column, (left.len() + other) * WIDTH + 1 + partner);
        let holds = move |row: &[Option<i64>]| match operator {
            "is not distinct from" => row[a] == row[b],
            _ => row[a].zip(row[b]).is_some_and(|(a, b)| (a == b) == (operator == "=")),
        };
        terms.push(Condition { sql: format!("({sql})"), holds: Box::new(holds) });
    }
    let sql = terms.iter().map(|term| &term.sql).join(" and ");
    Condition { sql, holds: Box::new(move |row| terms.iter().all(|term| (term.holds)(row))) }
}

/// A term over one of `aliases`, which come after `skipped` tables in a row.
fn single(random: &mut StdRng, aliases: &[String], skipped: usize) -> Condition {
    let (table, bound) = (random.random_range(0..aliases.len()), random.random_range(0..10));
    let (name, at) = (format!("{}.a", aliases[table]), (skipped + table) * WIDTH + 1);
    match random.random_range(0..3) {
        0 => Condition {
            sql: format!("{name} < {bound}"),
            holds: Box::new(move |row| row[at].is_some_and(|a| a < bound)),
        },
        1 => {
            Condition { sql: format!("coalesce({name}, 1) > 0"), holds: Box::new(move |row| row[at].unwrap_or(1) > 0) }
        }
        _ => Condition {
            sql: format!("({name} is null or {name} <> {bound})"),
            holds: Box::new(move |row| row[at] != Some(bound)),
        },
    }
}
