//! Redshift's way of joining an UPDATE's target inside FROM:
//!
//! ```text
//! UPDATE category SET catid = 100 FROM event JOIN category cat ON event.catid = cat.catid
//! ```
//!
//! Here `cat` is the target itself. Postgres would read a second copy of the table, and update every row.

use datafusion::sql::sqlparser::ast::{self, Ident, TableFactor};

use super::change::Target;
use crate::TableName;
use crate::grammar::change::Tree;
use crate::names::fold;

/// The name under which FROM finds the target with its row positions. No statement can spell it.
pub(super) const TARGET: TableName = TableName::bare(String::new());

pub(super) struct Repetition {
    /// FROM, with [`TARGET`] in the place of the table.
    pub sources: Vec<ast::TableWithJoins>,
    /// It goes by the target's own name, and so cannot be a second copy.
    pub has_same_name: bool,
    /// Another table of FROM could as well be the target.
    pub is_ambiguous: bool,
}

pub(super) fn repetition(tree: &Tree, target: &Target) -> Option<Repetition> {
    let mut sources = tree.sources.clone();
    let mut factors = Vec::new();
    sources.iter_mut().for_each(|source| list_factors(source, &mut factors));
    let is_with_query = |name: &TableName| {
        let mut queries = tree.with.iter().flat_map(|with| &with.cte_tables);
        name.is_bare() && queries.any(|query| fold(&query.alias.name) == name.name)
    };
    let repeated = factors.into_iter().filter_map(|factor| {
        let TableFactor::Table { name, alias, args: None, version: None, .. } = factor else { return None };
        let table = TableName::parse(name).ok()?;
        let is_target = target.other_names.contains(&table) && !is_with_query(&table);
        let label = alias.as_ref().map_or(table.name, |alias| fold(&alias.name));
        (is_target && alias.as_ref().is_none_or(|alias| alias.columns.is_empty())).then_some((name, alias, label))
    });
    let mut repeated: Vec<_> = repeated.collect();
    let own_label = tree.alias.as_ref().unwrap_or(&target.name.name);
    let same = repeated.iter().position(|(.., label)| label == own_label);
    let is_ambiguous = same.is_none() && repeated.len() > 1;
    // A target that has an alias of its own is meant to be told from its copies.
    let chosen = same.or((tree.alias.is_none() && !repeated.is_empty()).then_some(0))?;
    let (name, alias, label) = repeated.swap_remove(chosen);
    *name = Ident::new(TARGET.name).into();
    *alias = Some(ast::TableAlias { explicit: true, name: Ident::new(label), columns: Vec::new(), at: None });
    Some(Repetition { sources, has_same_name: same.is_some(), is_ambiguous })
}

fn list_factors<'f>(source: &'f mut ast::TableWithJoins, factors: &mut Vec<&'f mut TableFactor>) {
    for factor in [&mut source.relation].into_iter().chain(source.joins.iter_mut().map(|join| &mut join.relation)) {
        match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => list_factors(table_with_joins, factors),
            other => factors.push(other),
        }
    }
}
