//! Random scan-and-aggregate queries over the table `t`.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::tables::{WORDS, date, decimal};

/// The kinds of value. In a form, `{i}` stands for a random expression of kind `i`, and `{I}` for a literal.
const KINDS: [char; 7] = ['i', 'n', 'f', 'b', 'd', 't', 's'];

pub fn random(random: &mut StdRng) -> String {
    let key_count = *[0, 0, 1, 1, 1, 2, 3].choose(random).unwrap();
    let mut items: Vec<String> = Vec::new();
    for _ in 0..key_count {
        let (kind, depth) = (*KINDS.choose(random).unwrap(), random.random_range(0..2));
        items.push(expression(random, kind, depth));
    }
    for _ in 0..random.random_range(1..4) {
        let form = AGGREGATES.choose(random).unwrap();
        items.push(fill(random, form, 2));
    }
    let mut sql = format!("select {} from t", items.join(", "));
    if random.random_bool(0.7) {
        sql += &format!(" where {}", expression(random, 'b', 2));
    }
    if key_count > 0 {
        let positions = ["1", "2", "3"][..key_count].join(", ");
        sql += &format!(" group by {positions} order by {positions}");
    }
    sql
}

/// A query of some rows as they are, in an order that leaves no choice.
pub fn random_rows(random: &mut StdRng) -> String {
    let mut column = || *columns(*KINDS.choose(random).unwrap()).choose(random).unwrap();
    let (a, b, c) = (column(), column(), column());
    let direction = ["", "desc", "nulls first", "desc nulls last"].choose(random).unwrap();
    let limit = ["", "limit 1", "limit 20", "limit 5 offset 200"].choose(random).unwrap();
    let condition = expression(random, 'b', 2);
    // Values that compare equal may print differently.
    let order = format!("{a} {direction}, '[' || {a} || ']', '[' || {b} || ']', '[' || {c} || ']'");
    format!("select {a} as p, {b} as q, {c} as r from t where {condition} order by {order} {limit}")
}

// Floats are summed without their signs: cancellation would make the result depend on the order of the rows.
#[rustfmt::skip]
const AGGREGATES: &[&str] = &[
    "count(*)", "count({i})", "count({s})", "count({f})", "count({b})",
    "sum({i})", "sum({i})", "sum({n})", "sum({n})", "avg({i})", "avg({n})",
    "sum({n} / nullif({n}, 0))", "avg({n} / nullif({i}, 0))", "count(case when {b} then 1 end)", "bool_or({b})",
    "sum(abs({f})::float8) as inexact", "avg(abs({f})::float8) as inexact",
    "min({i})", "max({i})", "min({n})", "max({n})", "min({f})", "max({f})",
    "min({d})", "max({d})", "min({t})", "max({t})", "min({s})", "max({s})",
];

fn columns(kind: char) -> &'static [&'static str] {
    match kind {
        'i' => &["small", "a", "b", "big"],
        'n' => &["price", "price", "rate", "rate", "huge"],
        'f' => &["single", "x", "y"],
        'b' => &["flag"],
        'd' => &["opened", "closed"],
        't' => &["seen"],
        _ => &["word", "code"],
    }
}

#[rustfmt::skip]
fn forms(kind: char) -> &'static [&'static str] {
    match kind {
        'i' => &[
            "{i} + {i}", "{i} - {i}", "{i} * {i}", "{i} + {I}", "{I} - {i}", "{i} * {I}", "-{i}", "abs({i})",
            "{i} / 7", "{i} / -3", "{i} % 5", "{i} / nullif({i}, 0)", "{i} % nullif({i}, 0)", "{i} / {i}",
            "{i}::bigint", "{i}::smallint", "{n}::bigint", "{f}::int", "{b}::int", "{d} - {d}", "length({s})",
            "extract(year from {d})", "extract(hour from {t})", "extract(minute from {t})", "extract(dow from {t})",
            "datediff(hour, {t}, {d})", "greatest({i}, {i})", "{t}::date - {d}", "datediff(day, {d}, {d})", "coalesce({i}, {I})",
            "case when {b} then {i} else {i} end", "case when {b} then {I} when {b} then {i} end",
            "case {i} when {I} then 1 when {i} then 2 else 0 end", "case {s} when {S} then {i} end",
        ],
        'n' => &[
            "{n} + {n}", "{n} - {i}", "{n} * {n}", "{n} * {i}", "{n} * (1 - rate)", "{N} + {n}", "-{n}", "{n} / 8",
            "{n} / nullif({n}, 0)", "{n} % 0.7", "{i}::decimal(20,2)", "{n}::decimal(18,1)", "{n}::decimal(8,4)",
            "round({n}, 1)", "trunc({n}, -1)", "floor({n})", "ceiling({n})", "least({n}, {n}, {N})",
            "case when {b} then {n} else {N} end", "coalesce({n}, {n})",
        ],
        'f' => &[
            "{f} + {f}", "{f} - {N}", "{f} * {f}", "single * single", "{f} / 4", "{f} / nullif({f}, 0)", "-{f}",
            "{i}::float8", "{n}::float8", "{i}::real", "{n}::real", "date_part(hour, {t})", "case when {b} then {f} end",
            "case when {b} then {f} else {f} end",
        ],
        'b' => &[
            "{b} and {b}", "{b} and {b} and {b}", "{b} or {b}", "{b} or {b} or {b}", "not {b}", "{b} = {b}",
            "{i} {<} {I}", "{i} {<} {i}", "{n} {<} {N}", "{n} {<} {n}", "{n} {<} {i}", "{f} {<} {N}", "{f} {<} {f}",
            "{f} {<} 'NaN'::float8", "{d} {<} {D}", "{d} {<} {d}", "{t} {<} {D}", "{t} {<} {d}", "{s} {<} {S}",
            "{s} {<} {s}", "{i} between {I} and {I}", "{n} not between {N} and {N}", "{d} between {D} and {D}",
            "{i} in ({I}, {I})", "{i} not in ({I}, {I}, {I}, {I}, {I})", "{i} in ({I}, {I}, {I}, {I}, null)",
            "{i} in (-9, -1, 1, 3, 5, 7, 12, 17, 50, 256, 3000, 65543)", "{i} in ({i}, {I}, {i}, {I})",
            "{n} in ({N}, {N}, {N}, {N})", "{f} in (0, {N}, {N}, {N})", "{s} in ({S}, {S}, {S}, {S})",
            "{s} like '%AI%'", "{s} not like 'w%'", "{i} is null", "{f} is not null", "{s} is null", "{b} is null",
            "{b} is true", "{b} is not false", "{i} is distinct from {i}", "{s} is not distinct from {s}",
            "case when {b} then {b} else {b} end", "{i} > (select avg(small) from t)",
        ],
        'd' => &["{d} + {I}", "{d} - small", "{t}::date", "case when {b} then {d} else {D} end", "last_day({d})"],
        't' => &[
            "{d}::timestamp", "date_trunc('month', {d})", "date_trunc('day', {t})", "date_trunc('hour', {t})",
            "dateadd(day, {I}, {t})", "coalesce({t}, {t})", "date_trunc('week', {t})", "dateadd(second, small, {d})",
        ],
        _ => &[
            "upper({s})", "substring({s}, 1, 2)", "{s} || 'x'", "coalesce({s}, {S})", "nullif({s}, {S})",
            "case when {b} then {S} else {S} end", "case when {b} then {s} when {b} then {s} end", "small::varchar",
        ],
    }
}

fn expression(random: &mut StdRng, kind: char, depth: u32) -> String {
    // There is only one boolean column, so conditions go a level deeper.
    if random.random_bool(match (kind, depth) {
        ('b', 0) => 0.3,
        ('b', _) => 0.05,
        (_, 0) => 1.0,
        _ => 0.4,
    }) {
        return columns(kind).choose(random).unwrap().to_string();
    }
    let form = forms(kind).choose(random).unwrap();
    format!("({})", fill(random, form, depth.saturating_sub(1)))
}

fn fill(random: &mut StdRng, form: &str, depth: u32) -> String {
    let mut pieces = form.split('{');
    let mut text = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let number = *[-100, -1, 0, 0, 1, 2, 3, 7, 10, 25, 128, 255, 256, 1500].choose(random).unwrap();
        text += &match piece.as_bytes()[0] as char {
            '<' => ["=", "<>", "<", "<=", ">", ">="].choose(random).unwrap().to_string(),
            'I' => format!("({number})"),
            'N' => format!("({})", decimal(number, random.random_range(1..4))),
            'D' => format!("date '{}'", date(number)),
            'S' => format!("'{}'", WORDS.choose(random).unwrap()),
            kind => expression(random, kind, depth),
        };
        text += &piece[2..];
    }
    text
}
