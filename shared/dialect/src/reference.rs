//! Writes docs/functions.md from the entries that the functions carry.

use itertools::Itertools;

use crate::{aggregates, functions};

/// What the reference says about a function.
#[derive(Clone, Copy)]
pub struct Entry {
    /// What SQL calls it. An operator has no name.
    pub names: &'static [&'static str],
    /// The ways to write it, one a line.
    pub usage: &'static str,
    pub summary: &'static str,
}

/// A heading of the reference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Section {
    Operators,
    Conditions,
    Choices,
    Numbers,
    Text,
    Patterns,
    Bytes,
    Hashes,
    Formats,
    Dates,
    Super,
    Sketches,
    System,
    Aggregates,
    Windows,
}

#[rustfmt::skip]
const OPERATORS: &[(&str, &str)] = &[
    ("value::type\nCAST(value AS type)\nCONVERT(type, value)", "The value as another type."),
    ("TRY_CAST(value AS type)", "The same, but NULL where that would fail."),
    ("-a\n+a\n@ a", "The negative, the number itself, and its absolute value."),
    ("|/ a\n||/ a", "The square root and the cube root."),
    ("a ^ b", "`a` to the power `b`, as a `DOUBLE PRECISION`."),
    ("a * b\na / b\na % b", "The product, quotient and remainder. A quotient of integers is truncated."),
    ("a + b\na - b", "The sum and difference of numbers, dates, times and intervals. `+` also joins text or bytes."),
    ("a & b\na | b\na # b\n~a", "AND, OR, XOR and NOT of the bits of integers, or of `VARBYTE`s of one length."),
    ("a << b\na >> b", "An integer shifted by `b` bits."),
    ("a || b", "Text or bytes joined. Values of other types become text."),
];

#[rustfmt::skip]
const CONDITIONS: &[(&str, &str)] = &[
    ("a = b\na <> b\na != b\na < b\na <= b\na > b\na >= b", "Comparisons; NULL if either side is. Trailing blanks do not count."),
    ("a IS [NOT] DISTINCT FROM b", "Inequality in which NULL equals NULL."),
    ("a IS [NOT] NULL\na ISNULL\na NOTNULL", "Whether the value is NULL."),
    ("a IS [NOT] TRUE\na IS [NOT] FALSE\na IS [NOT] UNKNOWN", "Tests of a condition that are never NULL."),
    ("a [NOT] BETWEEN low AND high", "`a >= low AND a <= high`."),
    ("a [NOT] IN (b, ...)\na [NOT] IN (query)", "Whether any equals `a`, which may be a row such as `(x, y)`."),
    ("a < ANY (query)\na < ALL (query)", "Whether a comparison holds for some row, or for all. `SOME` is `ANY`."),
    ("EXISTS (query)", "Whether the query has a row."),
    ("text [NOT] LIKE pattern [ESCAPE 'c']\ntext ~~ pattern", "Whether all of the text matches. `%` is any characters and `_` is one."),
    ("text [NOT] ILIKE pattern [ESCAPE 'c']\ntext ~~* pattern", "The same without regard to the case of A to Z."),
    ("text [NOT] SIMILAR TO pattern [ESCAPE 'c']", "`LIKE` with the `| * + ? {m,n} ( ) [ ]` of regular expressions."),
    ("text ~ pattern\ntext !~ pattern\ntext ~* pattern\ntext !~* pattern", "Whether a [regular expression](text.md#regular-expressions) matches some of the text. `!` negates, and `*` ignores case."),
    ("NOT a\na AND b\na OR b", "Logic in which NULL is unknown."),
];

#[rustfmt::skip]
const CHOICES: &[(&str, &str)] = &[
    ("CASE WHEN condition THEN result ... [ELSE result] END", "The result of the first condition that is true."),
    ("CASE value WHEN search THEN result ... [ELSE result] END", "The result after the first `search` that equals the value."),
];

#[rustfmt::skip]
const PATHS: &[(&str, &str)] = &[
    ("super.name\nsuper['name']", "An attribute of an object, or NULL."),
    ("super[index]", "An element of an array, counted from 0, or NULL."),
];

/// The text of docs/functions.md.
pub fn page() -> String {
    let (mut contents, mut body) = (Vec::new(), String::new());
    for (section, entries) in &listed().sorted_by_key(|(section, _)| *section).chunk_by(|(section, _)| *section) {
        let (title, opening) = section.heading();
        contents.push(format!("[{title}](#{})", title.to_lowercase().replace(' ', "-")));
        body += &format!("\n## {title}\n\n{opening}{}", if opening.is_empty() { "" } else { "\n\n" });
        body += "| Usage | Result |\n|---|---|\n";
        body.extend(entries.map(|(_, entry)| entry.row()));
    }
    format!(
        "# Functions and operators\n\n\
         <!-- Made from the functions' entries in the code: run the tests with UPDATE_DOCS=1. -->\n\n\
         A scalar function gives NULL if an argument is NULL, unless its entry says otherwise. Square brackets mark what\n\
         may be left out. [SQL](sql.md) has the rules for types.\n\n{}\n{body}",
        contents.join(" ·\n")
    )
}

/// The entries of all functions and operators that SQL can use.
pub fn entries() -> impl Iterator<Item = Entry> {
    listed().map(|(_, entry)| entry)
}

fn listed() -> impl Iterator<Item = (Section, Entry)> {
    let forms = [
        (Section::Operators, OPERATORS),
        (Section::Conditions, CONDITIONS),
        (Section::Choices, CHOICES),
        (Section::Super, PATHS),
    ];
    let forms = forms.into_iter().flat_map(|(section, forms)| {
        forms.iter().map(move |(usage, summary)| (section, Entry::new(&[], usage, summary)))
    });
    let grouped = [(Section::Aggregates, aggregates::FUNCTIONS), (Section::Windows, aggregates::windows::FUNCTIONS)];
    let grouped =
        grouped.into_iter().flat_map(|(section, list)| list.iter().map(move |function| (section, function.entry)));
    forms.chain(functions::entries()).chain(grouped)
}

impl Entry {
    pub(crate) const fn new(names: &'static [&'static str], usage: &'static str, summary: &'static str) -> Self {
        Self { names, usage, summary }
    }

    fn row(&self) -> String {
        let shown = self.usage.to_lowercase();
        let is_shown = |name: &str| shown.split(|next: char| !next.is_alphanumeric() && next != '_').contains(&name);
        let others = self.names.iter().filter(|name| !is_shown(name)).map(|name| format!("`{}`", name.to_uppercase()));
        let others = Some(others.format(", ").to_string()).filter(|names| !names.is_empty());
        let usage = self.usage.lines().map(|line| format!("`{line}`")).join("<br>");
        let summary = others.map_or(self.summary.into(), |names| format!("{} Also called {names}.", self.summary));
        format!("| {} | {} |\n", usage.replace('|', "\\|"), summary.replace('|', "\\|"))
    }
}

impl Section {
    /// The title, and what holds for all of its entries.
    fn heading(self) -> (&'static str, &'static str) {
        match self {
            Self::Operators => ("Operators", ""),
            Self::Conditions => ("Conditions", ""),
            Self::Choices => ("Choices", "These see NULLs. Their results are converted to one type."),
            Self::Numbers => ("Numbers", "An argument for which a function is not defined is error `22023`."),
            Self::Text => (
                "Text",
                "Positions count characters, from 1. A number or a date is taken as its text, and a `CHAR` without its\n\
                 padding. A result can have at most 65,535 bytes.",
            ),
            Self::Patterns => (
                "Regular expressions",
                "[Text, formats and sketches](text.md#regular-expressions) describes the patterns and the parameters.",
            ),
            Self::Bytes => ("Bytes", "`CONCAT`, `LENGTH`, `OCTET_LENGTH` and `SUBSTRING` take a `VARBYTE` too."),
            Self::Hashes => ("Hashes", ""),
            Self::Formats => ("Formats", ""),
            Self::Dates => ("Dates and times", ""),
            Self::Super => ("SUPER and JSON", "[SUPER](super.md) has the rules for casts, comparisons and arithmetic."),
            Self::Sketches => ("Sketches", "The aggregates `HLL_CREATE_SKETCH` and `HLL_COMBINE` make them."),
            Self::System => ("The system", ""),
            Self::Aggregates => (
                "Aggregates",
                "They pass over NULLs, and but for the counts and sketches they give NULL if no value is left. All take\n\
                 `FILTER (WHERE condition)`, and all but the percentiles take `DISTINCT`.",
            ),
            Self::Windows => (
                "Windows",
                "These, and the aggregates, take `OVER ([PARTITION BY ...] [ORDER BY ...] [frame])`. A frame is `ROWS start`\n\
                 or `ROWS BETWEEN start AND end`, each of them `UNBOUNDED PRECEDING`, `n PRECEDING`, `CURRENT ROW`,\n\
                 `n FOLLOWING` or `UNBOUNDED FOLLOWING`. With an order and no frame, it ends at the last row that ties with\n\
                 the current one. `IGNORE NULLS` and `RESPECT NULLS` may stand inside the brackets or after them.",
            ),
        }
    }
}
