//! A parsed query, and the tables that it names.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, SetExpr, Spanned, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Span;
use mayfly_catalog::{Error, PgType, Result, SqlState, SqlType};

use super::partiql::Labels;
use super::type_names::catalog_type;
use crate::functions::lookups_of;
use crate::functions::system_information::BARE;
use crate::names::{fold, parts};
use crate::{IntoSql, Lookup, TableName};

/// A SELECT or VALUES whose names are not yet resolved. Cloning it does not copy the tree.
#[derive(Clone)]
pub struct Query {
    /// `None` stands for INSERT's DEFAULT VALUES, and for a statement that is no query.
    pub(crate) tree: Option<Arc<ast::Query>>,
    tables: Vec<TableName>,
    /// Those of `tables` that may instead be paths into SUPER values.
    doubtful: BTreeSet<TableName>,
    calls: Vec<TableName>,
    lookups: BTreeSet<Lookup>,
}

/// One place in which a query names a stored table.
pub struct Mention {
    pub table: TableName,
    pub has_alias: bool,
    /// Whether its alias has a list of columns.
    pub renames_columns: bool,
    pub(super) span: Span,
}

impl Query {
    /// The stored tables that the query names, each once: no WITH queries and no table functions.
    pub fn tables(&self) -> Vec<TableName> {
        self.tables.clone()
    }

    /// Whether one of its `tables` starts with the name of another item of FROM, as in `FROM t, t.items`.
    pub fn may_be_path(&self, name: &TableName) -> bool {
        self.doubtful.contains(name)
    }

    /// What was found for one of its `tables`, or `None` if that is nothing and the name may be a path.
    pub fn unless_path<T>(&self, name: &TableName, found: Result<T>) -> Result<Option<T>> {
        let missing = [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME, SqlState::INVALID_CATALOG_NAME];
        let is_missing = |error: &Error| missing.contains(&error.state);
        if self.may_be_path(name) && found.as_ref().is_err_and(is_missing) { Ok(None) } else { found.map(Some) }
    }

    /// The names of the functions that it calls, each once.
    pub fn calls(&self) -> &[TableName] {
        &self.calls
    }

    /// Its one item, if it is a SELECT that has no clauses.
    pub(crate) fn lone_expression(&self) -> Option<&ast::Expr> {
        use ast::SelectItem::*;
        let tree = self.tree.as_deref()?;
        let SetExpr::Select(select) = tree.body.as_ref() else { return None };
        let [item @ (UnnamedExpr(expr) | ExprWithAlias { expr, .. })] = &select.projection[..] else { return None };
        // Any clause would print too.
        (tree.to_string() == format!("SELECT {item}")).then_some(expr)
    }

    /// How many of its items are calls of these functions, if it is a SELECT that has exactly one row.
    pub fn lone_calls(&self, functions: &[&str]) -> usize {
        let Some(ast::Query { body, limit_clause: None, fetch: None, .. }) = self.tree.as_deref() else { return 0 };
        let is_call = |item: &&ast::SelectItem| match item {
            ast::SelectItem::UnnamedExpr(ast::Expr::Function(call))
            | ast::SelectItem::ExprWithAlias { expr: ast::Expr::Function(call), .. } => {
                parts(&call.name).last().is_some_and(|name| functions.contains(&name.as_str()))
            }
            _ => false,
        };
        match body.as_ref() {
            SetExpr::Select(select)
                if select.from.is_empty() && select.selection.is_none() && select.having.is_none() =>
            {
                select.projection.iter().filter(is_call).count()
            }
            _ => 0,
        }
    }

    /// What its functions and casts need to know of the catalog.
    pub fn lookups(&self) -> &BTreeSet<Lookup> {
        &self.lookups
    }

    /// Gives `hasher` bytes that are the same for two queries only if they differ in nothing but blanks, comments and the
    /// case of keywords.
    pub fn hash_syntax(&self, mut hasher: &mut dyn Hasher) {
        self.tree.hash(&mut hasher);
    }

    pub(super) fn default_values() -> Self {
        Self { tree: None, tables: Vec::new(), doubtful: BTreeSet::new(), calls: Vec::new(), lookups: BTreeSet::new() }
    }

    pub(crate) fn tree(&self) -> Result<&ast::Query> {
        self.tree.as_deref().ok_or_else(|| Error::internal("DEFAULT VALUES is not a query"))
    }

    pub(super) fn parse(parser: &mut Parser) -> Result<Self> {
        Self::new(parser.parse_query().sql()?)
    }

    /// Also gives the table that a SELECT INTO is to create.
    pub(super) fn parse_with_target(parser: &mut Parser) -> Result<(Self, Option<TableName>)> {
        let mut tree = parser.parse_query().sql()?;
        let mut first = tree.body.as_mut();
        let into = loop {
            match first {
                SetExpr::SetOperation { left, .. } => first = left,
                SetExpr::Query(inner) => first = &mut inner.body,
                SetExpr::Select(select) => break select.into.take(),
                _ => break None,
            }
        };
        let target = into.map(|into| TableName::parse(&into.name)?.of_new(into.temporary)).transpose()?;
        Ok((Self::new(tree)?, target))
    }

    /// Stands for the parts of another statement, so that the tables which they name can be looked up.
    pub(super) fn reading<'e>(
        target: &str,
        with: Option<&ast::With>,
        sources: &[ast::TableWithJoins],
        mut exprs: impl Iterator<Item = &'e ast::Expr>,
    ) -> Result<Self> {
        let mut finder = TableFinder { enclosing: vec![WithClause::of(with)], ..TableFinder::default() };
        finder.labels.add(target.to_owned());
        let mut walk = || {
            with.iter().try_for_each(|with| with.visit(&mut finder))?;
            sources.iter().try_for_each(|source| source.visit(&mut finder))?;
            exprs.try_for_each(|expr| expr.visit(&mut finder))
        };
        walk().break_value().map_or(Ok(()), Err)?;
        finder.into_query(None)
    }

    fn new(tree: Box<ast::Query>) -> Result<Self> {
        TableFinder::after(&tree)?.into_query(Some(tree.into()))
    }
}

pub(super) fn mentions(tree: &ast::Query) -> Result<Vec<Mention>> {
    TableFinder::after(tree).map(|finder| finder.mentions)
}

impl std::fmt::Debug for Query {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Query").field("tables", &self.tables).finish_non_exhaustive()
    }
}

#[derive(Default)]
struct TableFinder {
    mentions: Vec<Mention>,
    calls: BTreeSet<TableName>,
    lookups: BTreeSet<Lookup>,
    enclosing: Vec<WithClause>,
    labels: Labels,
}

impl TableFinder {
    fn after(tree: &ast::Query) -> Result<Self> {
        let mut finder = Self::default();
        tree.visit(&mut finder).break_value().map_or(Ok(finder), Err)
    }

    fn into_query(self, tree: Option<Arc<ast::Query>>) -> Result<Query> {
        let tables = BTreeSet::from_iter(self.mentions.into_iter().map(|mention| mention.table)).into_iter().collect();
        let (doubtful, calls) = (self.labels.doubtful()?, Vec::from_iter(self.calls));
        Ok(Query { tree, tables, doubtful, calls, lookups: self.lookups })
    }

    fn note_call(&mut self, name: &ast::ObjectName) {
        self.calls.extend(TableName::parse(name));
        self.lookups.extend(parts(name).last().into_iter().flat_map(|name| lookups_of(name)));
    }
}

/// The WITH queries of an enclosing query, of which the first `finished` have been walked.
struct WithClause {
    names: Vec<String>,
    finished: usize,
    recursive: bool,
}

impl WithClause {
    fn of(with: Option<&ast::With>) -> Self {
        let names = with.iter().flat_map(|with| &with.cte_tables).map(|cte| fold(&cte.alias.name)).collect();
        Self { names, finished: 0, recursive: with.is_some_and(|with| with.recursive) }
    }

    fn declares(&self, name: &str) -> bool {
        self.names.iter().take(self.finished + usize::from(self.recursive)).any(|declared| declared == name)
    }
}

impl Visitor for TableFinder {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Error> {
        self.enclosing.push(WithClause::of(query.with.as_ref()));
        ControlFlow::Continue(())
    }

    /// A query's WITH queries are the first of its children to be walked.
    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<Error> {
        self.enclosing.pop();
        if let Some(parent) = self.enclosing.last_mut() {
            parent.finished += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<Error> {
        match expr {
            ast::Expr::Function(call) => self.note_call(&call.name),
            ast::Expr::Identifier(name) if BARE.iter().any(|bare| name.value.eq_ignore_ascii_case(bare)) => {
                self.lookups.extend(lookups_of(&fold(name)));
            }
            ast::Expr::Cast { data_type, .. } | ast::Expr::TypedString(ast::TypedString { data_type, .. }) => {
                if let Ok(Some(SqlType::Postgres(PgType::Reference(referent)))) = catalog_type(data_type) {
                    self.lookups.extend([Lookup::Names(referent), Lookup::Oids(referent)]);
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        self.labels.note(factor);
        if let TableFactor::Table { name, args: Some(_), .. } = factor {
            self.note_call(name);
        }
        if let TableFactor::Table { name, alias, args: None, version, .. } = factor {
            match TableName::versioned(name, version.as_ref()) {
                Ok(table) if table.is_bare() && self.enclosing.iter().any(|with| with.declares(&table.name)) => {}
                Ok(table) => self.mentions.push(Mention {
                    table,
                    has_alias: alias.is_some(),
                    renames_columns: alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()),
                    span: name.span(),
                }),
                // It may be a long path, which is known once all the labels are.
                Err(_) if version.is_none() => {}
                Err(error) => return ControlFlow::Break(error),
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<Error> {
        ControlFlow::Break(Error::unsupported(match statement {
            ast::Statement::Insert(_) => "INSERT inside a query",
            ast::Statement::Update(_) => "UPDATE inside a query",
            ast::Statement::Delete(_) => "DELETE inside a query",
            _ => "MERGE inside a query",
        }))
    }
}
