//! The rules for a table's definition: its columns, distribution and sort key, and which types a column may change to.

use itertools::Itertools;
use mayfly_catalog::{Column, Distribution, Error, Result, SortKey, SqlState, SqlType, TableDefinition};

use crate::bind::check_default;
use crate::error::syntax;
use crate::grammar::create_table::{ColumnRef, SortStyle, Style};
use crate::limits::{MAX_INTERLEAVED_COLUMNS, MAX_SORT_KEY_COLUMNS, MAX_TABLE_COLUMNS};
use crate::types::{Family, TEXT};
use crate::{Element, Planned, TableLayout};

impl TableLayout {
    /// The definition of a new table, without its keys. `parents` has one for each LIKE, in order.
    pub fn definition(&self, parents: &[TableDefinition]) -> Result<TableDefinition> {
        let (mut definition, mut parents) = (TableDefinition::default(), parents.iter());
        for element in &self.elements {
            match element {
                Element::Column(column) => add_column(&mut definition, column.clone())?,
                Element::Like { defaults, .. } => {
                    let parent = parents.next().ok_or_else(|| Error::internal("LIKE has no parent"))?;
                    inherit(&mut definition, parent, *defaults)?;
                }
            }
        }
        if definition.columns.is_empty() {
            return Err(invalid("a table needs at least one column"));
        }
        self.arrange(&mut definition)?;
        Ok(definition)
    }

    /// The definition of a table that is created from a query.
    pub fn definition_for(&self, query: &Planned) -> Result<TableDefinition> {
        let result = &query.columns;
        if self.names.len() > result.len() {
            return Err(syntax("CREATE TABLE AS names more columns than its query has"));
        }
        let columns = result.iter().enumerate().map(|(index, column)| {
            let sql_type = if matches!(column.sql_type, SqlType::Postgres(_)) { TEXT } else { column.sql_type };
            let plain = Column::new(0, self.names.get(index).unwrap_or(&column.name), sql_type);
            Element::Column(Column { case_insensitive: query.case_insensitive[index], ..plain })
        });
        Self { elements: columns.collect(), ..self.clone() }.definition(&[])
    }

    /// Sets the distribution and the sort key, where the statement gave them.
    pub fn arrange(&self, definition: &mut TableDefinition) -> Result<()> {
        definition.distribution = match (self.style, &self.distribution_key) {
            (None, None) => definition.distribution.clone(),
            (None | Some(Style::Key), Some(key)) => Distribution::Key(key.id(definition)?),
            (Some(Style::Key), None) => return Err(invalid("DISTSTYLE KEY needs a DISTKEY")),
            (Some(_), Some(_)) => return Err(invalid("a table with a DISTKEY must have DISTSTYLE KEY")),
            (Some(Style::Auto), None) => Distribution::Auto,
            (Some(Style::Even), None) => Distribution::Even,
            (Some(Style::All), None) => Distribution::All,
        };
        definition.sort_key = match &self.sort_key {
            Some((SortStyle::Auto, _)) if definition.sort_key.columns().is_empty() => SortKey::Auto,
            // As in Redshift, AUTO keeps a key that the table has.
            None | Some((SortStyle::Auto, _)) => definition.sort_key.clone(),
            Some((SortStyle::None, _)) => SortKey::None,
            Some((SortStyle::Compound, key)) => SortKey::Compound(ids(key, definition, MAX_SORT_KEY_COLUMNS)?),
            Some((SortStyle::Interleaved, key)) => SortKey::Interleaved(ids(key, definition, MAX_INTERLEAVED_COLUMNS)?),
        };
        let automatic = &mut definition.automatic;
        automatic.distribution &= self.style.is_none() && self.distribution_key.is_none();
        if let Some((style, _)) = self.sort_key {
            automatic.sort_key = matches!(style, SortStyle::Auto) && definition.sort_key != SortKey::Auto;
        }
        check_keys(definition)
    }
}

pub fn check_keys(definition: &TableDefinition) -> Result<()> {
    let is_key = |id| definition.distribution == Distribution::Key(id) || definition.sort_key.columns().contains(&id);
    if let Some(column) = definition.columns.iter().find(|it| it.sql_type == SqlType::Super && is_key(it.id)) {
        let name = &column.name;
        return Err(invalid(format!("SUPER column \"{name}\" cannot be in a DISTKEY or SORTKEY; use a scalar column")));
    }
    Ok(())
}

/// Checks a column and puts it last, with a new id.
pub fn add_column(definition: &mut TableDefinition, column: Column) -> Result<()> {
    check_names(definition.columns.len() + 1, definition.column(&column.name).map(|other| &other.name))?;
    check_column(&column)?;
    definition.columns.push(Column { id: definition.next_id(), ..column });
    Ok(())
}

/// Checks that a column's type can be stored, and that its default or identity suits it.
pub fn check_column(column: &Column) -> Result<()> {
    let name = &column.name;
    if column.sql_type == SqlType::Interval {
        return Err(Error::unsupported(format!("column \"{name}\": storing type INTERVAL")));
    }
    if column.case_insensitive && !column.sql_type.is_text() {
        return Err(invalid(format!("column \"{name}\" must be CHAR or VARCHAR to have a collation")));
    }
    if let SqlType::Postgres(pg_type) = column.sql_type {
        return Err(Error::unsupported(format!("column \"{name}\": storing type {pg_type}")));
    }
    match &column.identity {
        None => check_default(column),
        Some(_) if !column.sql_type.is_integer() => {
            Err(invalid(format!("identity column \"{name}\" must be a smallint, an integer or a bigint")))
        }
        Some(_) if column.default.is_some() => {
            Err(invalid(format!("identity column \"{name}\" cannot have a DEFAULT")))
        }
        Some(_) if !column.not_null => Err(invalid(format!("identity column \"{name}\" must stay NOT NULL"))),
        Some(identity) => {
            let first = Column { default: Some(identity.seed.to_string()), identity: None, ..column.clone() };
            check_default(&first)
        }
    }
}

/// The ids of a key's columns.
pub fn key_columns(names: &[String], definition: &TableDefinition) -> Result<Vec<u32>> {
    ids(&names.iter().cloned().map(ColumnRef::Name).collect_vec(), definition, MAX_TABLE_COLUMNS)
}

/// Refuses a change of type that could alter a value. One that only narrows the range passes, since a value that does
/// not fit then fails the rewrite.
pub fn check_type_change(column: &Column, to: SqlType) -> Result<()> {
    use SqlType::*;
    let from = column.sql_type;
    let keeps_values = match (from, to) {
        (Char(_), Char(_) | Varchar(_)) | (Varchar(_), Varchar(_)) | (Varbyte(_), Varbyte(_)) => true,
        (SmallInt, Real) | (SmallInt | Integer | Real, Double) => true,
        (Date | Timestamp | TimestampTz, Timestamp | TimestampTz) | (Time | TimeTz, Time | TimeTz) => true,
        _ => from == to || from.digits().zip(to.digits()).is_some_and(|((_, have), (_, room))| have <= room),
    };
    if keeps_values {
        return Ok(());
    }
    let message = format!(
        "ALTER COLUMN TYPE of \"{}\" from {from} to {to} is not supported, since it could change values; \
         add a column and UPDATE it with a cast",
        column.name
    );
    Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message))
}

/// Whether every stored value of one type is, as it stands, a value of the other.
pub fn is_stored_alike(from: SqlType, to: SqlType) -> bool {
    use SqlType::*;
    match (from, to) {
        (Char(have), Char(room) | Varchar(room)) | (Varchar(have), Varchar(room)) | (Varbyte(have), Varbyte(room)) => {
            have <= room
        }
        _ => from == to,
    }
}

/// Checks the columns of a table or a view, given their number and a name that two of them share.
pub fn check_names(count: usize, repeated: Option<&String>) -> Result<()> {
    if count > MAX_TABLE_COLUMNS {
        let message = format!("a table or view can have at most {MAX_TABLE_COLUMNS} columns");
        return Err(Error::new(SqlState::TOO_MANY_COLUMNS, message));
    }
    repeated.map_or(Ok(()), |name| {
        let message = format!("column \"{name}\" is specified more than once; give each column its own name");
        Err(Error::new(SqlState::DUPLICATE_COLUMN, message))
    })
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_TABLE_DEFINITION, message)
}

/// Copies a parent's columns, and its distribution and sort key if it is the first to have them.
fn inherit(definition: &mut TableDefinition, parent: &TableDefinition, defaults: bool) -> Result<()> {
    for column in &parent.columns {
        let copy = Column { initial: None, ..column.clone() };
        add_column(definition, if defaults { copy } else { Column { default: None, identity: None, ..copy } })?;
    }
    let copies = &definition.columns[definition.columns.len() - parent.columns.len()..];
    let copy_of = |id: &u32| parent.columns.iter().position(|column| column.id == *id).map(|at| copies[at].id);
    if definition.distribution == Distribution::Auto {
        definition.automatic.distribution = parent.automatic.distribution;
        definition.distribution = match &parent.distribution {
            Distribution::Key(id) => copy_of(id).map_or(Distribution::Auto, Distribution::Key),
            other => other.clone(),
        };
    }
    if definition.sort_key == SortKey::Auto {
        definition.automatic.sort_key = parent.automatic.sort_key;
        definition.sort_key = match &parent.sort_key {
            SortKey::Compound(ids) => SortKey::Compound(ids.iter().filter_map(copy_of).collect()),
            SortKey::Interleaved(ids) => SortKey::Interleaved(ids.iter().filter_map(copy_of).collect()),
            other => other.clone(),
        };
    }
    Ok(())
}

impl ColumnRef {
    fn find<'d>(&self, definition: &'d TableDefinition) -> Result<&'d Column> {
        let (found, written) = match self {
            Self::Name(name) => (definition.column(name), name),
            Self::Position(digits) => {
                (digits.parse::<usize>().ok().and_then(|at| definition.columns.get(at.checked_sub(1)?)), digits)
            }
        };
        found.ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_COLUMN, format!("column \"{written}\" named in a key does not exist"))
        })
    }

    fn id(&self, definition: &TableDefinition) -> Result<u32> {
        self.find(definition).map(|column| column.id)
    }
}

fn ids(key: &[ColumnRef], definition: &TableDefinition, limit: usize) -> Result<Vec<u32>> {
    if key.len() > limit {
        let message = format!("this kind of key can have at most {limit} columns");
        return Err(Error::new(SqlState::TOO_MANY_COLUMNS, message));
    }
    let columns: Vec<&Column> = key.iter().map(|column| column.find(definition)).try_collect()?;
    match columns.iter().map(|column| &column.name).duplicates().next() {
        Some(name) => Err(Error::new(SqlState::DUPLICATE_COLUMN, format!("column \"{name}\" appears twice in a key"))),
        None => Ok(columns.iter().map(|column| column.id).collect()),
    }
}
