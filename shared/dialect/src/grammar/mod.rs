//! From text to [`Statement`]. sqlparser reads queries and expressions; the statements around them are read here, so
//! that a clause is either understood or refused.

pub(crate) mod alter_table;
mod analyze;
mod cancel;
pub(crate) mod change;
mod client_copy;
pub(crate) mod comment;
pub(crate) mod copy_job;
pub(crate) mod covering;
pub(crate) mod create_table;
pub(crate) mod cursor;
pub(crate) mod external;
mod external_types;
pub(crate) mod function;
pub(crate) mod grant;
pub(crate) mod history;
mod kinds;
mod lambda;
pub(crate) mod materialized;
pub(crate) mod model;
mod nesting;
pub(crate) mod partiql;
pub(crate) mod pipeline;
pub(crate) mod policy;
pub(crate) mod prepare;
pub(crate) mod procedure;
mod query;
mod redshift;
pub(crate) mod remote;
pub(crate) mod role;
pub(crate) mod schema;
pub(crate) mod script;
pub(crate) mod search;
pub(crate) mod secrets;
mod set;
pub(crate) mod share;
pub(crate) mod show;
mod spellings;
pub(crate) mod tokens;
pub(crate) mod transaction;
pub(crate) mod tuning;
pub(crate) mod type_names;
mod unload;
pub(crate) mod user;
mod vacuum;
pub(crate) mod view;
mod words;
pub(crate) mod workgroup;

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use mayfly_catalog::{Error, Result};

pub use client_copy::CopyOut;
pub use query::{Mention, Query};
use redshift::Redshift;
pub use script::{is_complete, split_script};
pub use transaction::Control;
pub use vacuum::{Vacuum, VacuumMode};
use words::Words;

use crate::limits::MAX_BRACKETS;
use crate::{Alter, Assignment, CreateView, IntoSql, NameCase, Subject, TableLayout, TableName, copy};

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Statement {
    Query(Query),
    /// Of a statement that moves rows.
    Explain {
        statement: Box<Statement>,
        verbose: bool,
    },
    /// Without a name it takes its owner's.
    CreateSchema {
        name: Option<String>,
        if_not_exists: bool,
        owner: schema::Owner,
    },
    AlterSchema {
        name: String,
        change: schema::SchemaChange,
    },
    DropSchema {
        names: Vec<String>,
        if_exists: bool,
        /// DROP EXTERNAL DATABASE
        with_database: bool,
        cascade: bool,
    },
    CreateTable {
        name: TableName,
        if_not_exists: bool,
        layout: TableLayout,
    },
    CreateTableAs {
        name: TableName,
        if_not_exists: bool,
        layout: TableLayout,
        query: Query,
    },
    CreateView(CreateView),
    MaterializedViews(materialized::MaterializedViews),
    Tuning(tuning::Tuning),
    Alter(Alter),
    External(external::External),
    Drop {
        kind: RelationKind,
        names: Vec<TableName>,
        if_exists: bool,
        cascade: bool,
    },
    /// No text removes the comment.
    Comment {
        subject: Subject,
        text: Option<String>,
    },
    Analyze {
        table: Option<TableName>,
        columns: Vec<String>,
    },
    ShowCatalog(show::ShowCatalog),
    ShowDefinition(RelationKind, TableName),
    Insert {
        table: TableName,
        columns: Vec<String>,
        source: Query,
    },
    Cancel {
        pid: i32,
        message: Option<String>,
    },
    Copy(copy::Copy),
    CopyJob(copy_job::CopyJob),
    Pipeline(pipeline::PipelineStatement),
    CopyOut(CopyOut),
    Unload(crate::unload::Unload),
    /// DELETE, UPDATE or MERGE.
    Change(change::Dml),
    Truncate(Vec<TableName>),
    Vacuum(Vacuum),
    Publish(TableName),
    Unpublish(TableName),
    Control(Control),
    /// Of a function or a procedure.
    Function(function::FunctionStatement),
    Call(procedure::Call),
    Models(model::Models),
    History(history::History),
    Cursor(cursor::Cursor),
    Prepared(prepare::Prepared),
    Users(user::Users),
    Roles(role::Roles),
    Grants(grant::Grants),
    Policies(policy::Policies),
    Workgroups(workgroup::Workgroups),
    Datashares(share::Datashares),
    Lock(Vec<TableName>),
    /// SET or RESET. The items of a list are joined by ", ".
    Set(Vec<Assignment>),
    Show {
        name: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum RelationKind {
    Table,
    View,
    #[strum(serialize = "MATERIALIZED VIEW")]
    MaterializedView,
}

impl RelationKind {
    fn parse(parser: &mut Parser) -> Option<Self> {
        [("TABLE", Self::Table), ("VIEW", Self::View), ("MATERIALIZED VIEW", Self::MaterializedView)]
            .into_iter()
            .find_map(|(word, kind)| parser.eat(word).then_some(kind))
    }
}

/// Redshift's other statements, by their first words.
#[rustfmt::skip]
const REFUSED: &[&str] = &["DESC", "DESCRIBE", "DISCARD", "USE"];

/// What CREATE, ALTER and DROP apply to in Redshift.
#[rustfmt::skip]
const OBJECTS: &[&str] = &[
    "DATABASE", "DATASHARE", "EXTERNAL FUNCTION", "EXTERNAL SCHEMA", "EXTERNAL TABLE", "EXTERNAL VIEW", "FUNCTION",
    "IDENTITY PROVIDER", "INDEX", "LIBRARY", "MATERIALIZED VIEW", "MODEL", "PROCEDURE", "SCHEMA", "SEQUENCE", "SYSTEM",
    "TABLE", "VIEW",
];

/// Parses one statement. Those that Mayfly does not have are refused by name.
pub fn parse(sql: &str) -> Result<Statement> {
    parse_as(sql, NameCase::Folded)
}

/// The same for a session that may have case-sensitive names.
pub fn parse_as(sql: &str, case: NameCase) -> Result<Statement> {
    parse_all(sql, case, statement).map_err(|error| secrets::kept_from(error, sql))
}

/// Parses a column's stored DEFAULT.
pub(crate) fn parse_expression(sql: &str) -> Result<ast::Expr> {
    parse_all(sql, NameCase::Folded, |parser| parser.parse_expr().sql())
}

/// Also says where operands start with a name.
pub(crate) fn parse_with_operands(sql: &str, case: NameCase) -> Result<(Statement, HashSet<Location>)> {
    parse_noting(sql, case, true, statement).map_err(|error| secrets::kept_from(error, sql))
}

pub(crate) fn parse_string(sql: &str) -> Result<String> {
    parse_all(sql, NameCase::Folded, |parser| parser.string())
}

fn parse_all<T>(sql: &str, case: NameCase, rule: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
    parse_noting(sql, case, false, rule).map(|(parsed, _)| parsed)
}

fn parse_noting<T>(
    sql: &str,
    case: NameCase,
    notes_operands: bool,
    rule: impl FnOnce(&mut Parser) -> Result<T>,
) -> Result<(T, HashSet<Location>)> {
    let mut tokens = partiql::mark_iterations(spellings::respell(tokens::tokenize(sql, case)?));
    let mut dialect = Redshift::for_tokens(tokens.len());
    dialect.operands = notes_operands.then(Default::default);
    dialect.reads_versions = history::mark_versions(&mut tokens);
    dialect.reads_prior = tokens.iter().any(|next| tokens::is_word(&next.token, "connect"));
    // One bracket may cost three levels: an expression, a query and a table.
    let mut parser = Parser::new(&dialect).with_recursion_limit(3 * MAX_BRACKETS).with_tokens_with_locations(tokens);
    let parsed = rule(&mut parser)?;
    while parser.consume_token(&Token::SemiColon) {}
    match parser.peek_token_ref().token {
        Token::EOF => Ok((parsed, dialect.operands.as_ref().map(|all| all.take()).unwrap_or_default())),
        _ => parser.unexpected("the end of the statement"),
    }
}

fn statement(parser: &mut Parser) -> Result<Statement> {
    if let Some(statement) = share::parse(parser)? {
        return Ok(Statement::Datashares(statement));
    }
    parser.refuse("", REFUSED)?;
    if let Some(statement) = transaction::parse(parser)? {
        Ok(statement)
    } else if change::is_next(parser) {
        change::parse(parser).map(Statement::Change)
    } else if let Some(statement) = materialized::parse(parser)? {
        Ok(statement)
    } else if let Some(statement) = tuning::parse(parser)? {
        Ok(Statement::Tuning(statement))
    } else if let Some(statement) = history::parse(parser)? {
        Ok(statement)
    } else if let Some(statement) = pipeline::parse(parser)? {
        Ok(Statement::Pipeline(statement))
    } else if let Some(statement) = cursor::parse(parser)? {
        Ok(Statement::Cursor(statement))
    } else if let Some(statement) = prepare::parse(parser)? {
        Ok(Statement::Prepared(statement))
    } else if let Some(statement) = user::parse(parser)? {
        Ok(Statement::Users(statement))
    } else if let Some(statement) = role::parse(parser)? {
        Ok(Statement::Roles(statement))
    } else if let Some(statement) = grant::parse(parser)? {
        Ok(Statement::Grants(statement))
    } else if let Some(statement) = policy::parse(parser)? {
        Ok(Statement::Policies(statement))
    } else if let Some(statement) = workgroup::parse(parser)? {
        Ok(Statement::Workgroups(statement))
    } else if let Some(statement) = function::parse(parser)? {
        Ok(Statement::Function(statement))
    } else if parser.eat("CALL") {
        procedure::call(parser).map(Statement::Call)
    } else if let Some(statement) = model::parse(parser)? {
        Ok(Statement::Models(statement))
    } else if let Some(statement) = external::parse(parser)? {
        Ok(Statement::External(statement))
    } else if parser.sees_query() {
        Ok(match Query::parse_with_target(parser)? {
            (query, None) => Statement::Query(query),
            (query, Some(name)) => {
                Statement::CreateTableAs { name, if_not_exists: false, layout: TableLayout::default(), query }
            }
        })
    } else if parser.eat("ANALYZE") || parser.eat("ANALYSE") {
        analyze::parse(parser)
    } else if parser.eat("COMMENT") {
        comment::parse(parser)
    } else if parser.eat("EXPLAIN") {
        explain(parser)
    } else if parser.eat("CREATE") {
        create(parser)
    } else if parser.eat("DROP") {
        drop_objects(parser)
    } else if parser.eat("INSERT") {
        insert(parser)
    } else if parser.eat("CANCEL") {
        cancel::parse(parser)
    } else if parser.eat("COPY") {
        copy_job::parse(parser)
    } else if parser.eat("UNLOAD") {
        unload::parse(parser).map(Statement::Unload)
    } else if parser.eat("TRUNCATE") {
        vacuum::truncate(parser)
    } else if parser.eat("VACUUM") {
        vacuum::vacuum(parser)
    } else if parser.eat("PUBLISH") {
        parser.require("TABLE").and_then(|()| parser.table_name()).map(Statement::Publish)
    } else if parser.eat("UNPUBLISH") {
        parser.require("TABLE").and_then(|()| parser.table_name()).map(Statement::Unpublish)
    } else if parser.eat("SET") {
        set::set(parser)
    } else if parser.eat("RESET") {
        Ok(Statement::Set(vec![Assignment { name: set::setting_name(parser)?, value: None, local: false }]))
    } else if parser.eat("SHOW") {
        if let Some(kind) = RelationKind::parse(parser) {
            return Ok(Statement::ShowDefinition(kind, parser.table_name()?));
        }
        if let Some(statement) = show::parse(parser)? {
            return Ok(Statement::ShowCatalog(statement));
        }
        parser.refuse("SHOW ", OBJECTS)?;
        parser.refuse("SHOW ", &["POLICIES", "RLS POLICIES", "MASKING POLICIES"])?;
        Ok(Statement::Show { name: set::setting_name(parser)? })
    } else if parser.eat("ALTER SCHEMA") {
        schema::alter(parser)
    } else if parser.eat("ALTER") {
        if let Some(kind) = RelationKind::parse(parser) {
            return alter_table::parse(parser, kind);
        }
        parser.refuse("ALTER ", OBJECTS)?;
        Err(Error::unsupported("ALTER"))
    } else {
        parser.unexpected("a statement")
    }
}

fn explain(parser: &mut Parser) -> Result<Statement> {
    let verbose = parser.eat("VERBOSE");
    parser.refuse("EXPLAIN ", &["ANALYZE", "EXPLAIN"])?;
    if parser.sees_bracket() && !parser.sees_query() {
        return Err(Error::unsupported("EXPLAIN with a list of options"));
    }
    match statement(parser)? {
        Statement::Copy(copy::Copy { source: copy::Source::Stdin, .. }) | Statement::CopyOut(_) => {
            Err(Error::unsupported("EXPLAIN of COPY with STDIN or STDOUT"))
        }
        inner @ (Statement::Query(_)
        | Statement::Insert { .. }
        | Statement::Change(_)
        | Statement::Unload(_)
        | Statement::MaterializedViews(materialized::MaterializedViews::Refresh { cascade: false, .. })
        | Statement::CreateTableAs { .. }
        | Statement::Prepared(prepare::Prepared::Execute { .. })
        | Statement::Copy(_)) => Ok(Statement::Explain { statement: Box::new(inner), verbose }),
        _ => Err(Error::unsupported(
            "EXPLAIN of anything but SELECT, INSERT, DELETE, UPDATE, MERGE, CREATE TABLE AS, EXECUTE, COPY, UNLOAD \
             and REFRESH",
        )),
    }
}

fn create(parser: &mut Parser) -> Result<Statement> {
    if parser.eat("SCHEMA") {
        return schema::create(parser);
    }
    let or_replace = parser.eat("OR REPLACE");
    let temporary = ["TEMP", "TEMPORARY", "LOCAL TEMP", "LOCAL TEMPORARY"].iter().any(|phrase| parser.eat(phrase));
    if parser.eat("VIEW") {
        return view::parse(parser, or_replace, temporary);
    }
    if !or_replace && parser.eat("TABLE") {
        return create_table::parse(parser, temporary);
    }
    let (replacing, lasting) = (if or_replace { "OR REPLACE " } else { "" }, if temporary { "TEMPORARY " } else { "" });
    parser.refuse(&format!("CREATE {replacing}{lasting}"), OBJECTS)?;
    parser.unexpected("TABLE, VIEW or SCHEMA")
}

fn drop_objects(parser: &mut Parser) -> Result<Statement> {
    if let Some(kind) = RelationKind::parse(parser) {
        let if_exists = parser.eat("IF EXISTS");
        let names = parser.list(Words::table_name)?;
        Ok(Statement::Drop { kind, names, if_exists, cascade: parser.cascade() })
    } else if parser.eat("SCHEMA") {
        let if_exists = parser.eat("IF EXISTS");
        let names = parser.list(Words::schema_name)?;
        let with_database = parser.eat("DROP EXTERNAL DATABASE");
        Ok(Statement::DropSchema { names, if_exists, with_database, cascade: parser.cascade() })
    } else {
        parser.refuse("DROP ", OBJECTS)?;
        parser.unexpected("TABLE, VIEW or SCHEMA")
    }
}

fn insert(parser: &mut Parser) -> Result<Statement> {
    parser.require("INTO")?;
    let table = parser.table_name()?;
    let columns =
        if parser.sees_bracket() && !parser.sees_query() { parser.bracketed(Words::name)? } else { Vec::new() };
    let source = if parser.eat("DEFAULT VALUES") { Query::default_values() } else { Query::parse(parser)? };
    parser.refuse("INSERT with ", &["RETURNING", "ON CONFLICT"])?;
    Ok(Statement::Insert { table, columns, source })
}
