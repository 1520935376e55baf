//! Which variable a name means, and where in a statement a name may mean one.

use std::collections::HashMap;

use datafusion::sql::sqlparser::tokenizer::Location;
use mayfly_catalog::{DeclaredType, Error, Result, SqlState, SqlType};

use super::reader::Reader;
use super::{Compiler, Op, Part, Place, Sql, Use, Variable};
use crate::error::syntax;
use crate::grammar::parse_with_operands;
use crate::limits::{MAX_BLOCK_DEPTH, too_complex};
use crate::{Statement, in_quotes};

/// A block or a loop.
#[derive(Default)]
pub(super) struct Scope {
    pub label: Option<String>,
    pub slots: HashMap<String, usize>,
    /// By the slots of the cursors that were declared with a query: that, and the slots of its parameters.
    pub queries: HashMap<usize, (Sql, Vec<usize>)>,
    /// Where a loop goes round.
    pub top: Option<usize>,
    /// The jumps to its end.
    pub exits: Vec<usize>,
    pub is_handler: bool,
}

impl Compiler<'_> {
    pub(super) fn within<T>(&mut self, scope: Scope, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.scopes.len() >= MAX_BLOCK_DEPTH {
            return Err(too_complex(format!("blocks, loops and conditions are more than {MAX_BLOCK_DEPTH} deep")));
        }
        self.scopes.push(scope);
        let outcome = read(self)?;
        let exits = self.scopes.pop().unwrap_or_default().exits;
        self.land(exits);
        Ok(outcome)
    }

    /// Returns its slot.
    pub(super) fn declare(&mut self, variable: Variable) -> Result<usize> {
        let (slot, name) = (self.code.variables.len(), variable.name.clone());
        self.code.variables.push(variable);
        self.name_slot(name, slot).map(|()| slot)
    }

    pub(super) fn name_slot(&mut self, name: String, slot: usize) -> Result<()> {
        match self.scopes.last_mut().and_then(|scope| scope.slots.insert(name.clone(), slot)) {
            Some(_) => Err(syntax(format!("\"{name}\" is declared twice"))),
            None => Ok(()),
        }
    }

    /// A slot that the procedure's own text does not name.
    pub(super) fn spare(&mut self, sql_type: Option<SqlType>) -> Result<usize> {
        let declared = sql_type.map(|sql_type| DeclaredType { sql_type, has_size: true });
        self.declare(Variable { name: format!("value {}", self.code.variables.len()), declared, ..Variable::default() })
    }

    /// How SQL names a spare slot.
    pub(super) fn spelled(&self, slot: usize) -> String {
        in_quotes(&self.code.variables[slot].name)
    }

    pub(super) fn assign(&mut self, place: impl Into<Place>, expression: &str) -> Result<()> {
        let (sql, _) = self.sql(&format!("SELECT {expression}"))?;
        self.emit(Op::Run(sql, Use::Value(place.into())));
        Ok(())
    }

    /// Computes the expression that comes next into a spare slot.
    pub(super) fn value(&mut self, ends: &[&str], sql_type: Option<SqlType>) -> Result<usize> {
        let (expression, slot) = (self.reader.expression(ends)?, self.spare(sql_type)?);
        self.assign(slot, expression).map(|()| slot)
    }

    /// The variable that the first of these names mean, and how many of them that takes.
    pub(super) fn find(&self, names: &[String]) -> Option<(Place, usize)> {
        let (slot, taken) = self.scopes.iter().rev().find_map(|scope| match names {
            [label, name, ..] if scope.label.as_ref() == Some(label) && scope.slots.contains_key(name) => {
                Some((scope.slots[name], 2))
            }
            _ => Some((*scope.slots.get(names.first()?)?, 1)),
        })?;
        let variable = &self.code.variables[slot];
        match names.get(taken) {
            Some(field) if variable.is_row => Some((Place { slot, field: Some(field.clone()) }, taken + 1)),
            // It is a table's column.
            Some(_) if variable.declared.is_none_or(|it| it.sql_type != SqlType::Super) => None,
            _ => Some((slot.into(), taken)),
        }
    }

    /// Reads a variable.
    pub(super) fn place(&mut self) -> Result<Place> {
        let names = self.reader.dotted_names();
        match self.find(&names).filter(|(_, taken)| *taken == names.len()) {
            Some((place, taken)) => {
                self.reader.at += 2 * taken - 1;
                Ok(place)
            }
            None if names.is_empty() => self.reader.unexpected("a variable"),
            None => Err(syntax(format!("\"{}\" is not a known variable; DECLARE it", names.join(".")))),
        }
    }

    /// The same for one that is to be given a value.
    pub(super) fn target(&mut self) -> Result<Place> {
        self.place().and_then(|place| self.changeable(place))
    }

    pub(super) fn changeable(&self, place: Place) -> Result<Place> {
        let Variable { name, is_constant: true, .. } = &self.code.variables[place.slot] else { return Ok(place) };
        Err(Error::new(SqlState::INVALID_FUNCTION_DEFINITION, format!("\"{name}\" is declared CONSTANT")))
    }

    pub(super) fn targets(&mut self) -> Result<Vec<Place>> {
        let mut places = vec![self.target()?];
        while self.reader.eat(",") {
            places.push(self.target()?);
        }
        Ok(places)
    }

    /// Checks one statement. A name in it is a variable wherever an operand starts with it, even if a column has it too.
    pub(super) fn sql(&self, text: &str) -> Result<(Sql, Statement)> {
        let (statement, operands) = parse_with_operands(text, self.reader.case)?;
        let (mut reader, mut parts) = (Reader::new(text, self.reader.case), Vec::new());
        let (mut copied, mut walked, mut location) = (0, 0, Location::new(1, 1));
        while !reader.is_at_end() {
            let start = reader.offset(reader.at);
            for next in text[std::mem::replace(&mut walked, start)..start].chars() {
                let Location { line, column } = location;
                location = if next == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
            }
            let is_operand = operands.contains(&location) || reader.piece(reader.at).starts_with('$');
            match (is_operand && !is_date_part(&reader)).then(|| self.find(&reader.dotted_names())).flatten() {
                Some((place, taken)) => {
                    let first = reader.at;
                    reader.at += 2 * taken - 1;
                    let is_record = place.field.is_none() && self.code.variables[place.slot].is_row;
                    let part = match reader.sees("is not null") {
                        is_negated if is_record && (is_negated || reader.sees("is null")) => {
                            Part::Tested { slot: place.slot, is_negated }
                        }
                        _ => Part::Hole(place),
                    };
                    parts.extend([Part::Text(text[copied..start].to_owned()), part]);
                    copied = start + reader.since(first).len();
                }
                None => reader.at += 1,
            }
        }
        parts.extend((copied < text.len()).then(|| Part::Text(text[copied..].to_owned())));
        Ok((Sql::Static(parts), statement))
    }
}

/// Whether the next word is the `day` of `DATEADD(day, ...)` or the like.
fn is_date_part(reader: &Reader) -> bool {
    let name = |at| reader.name_at(at).unwrap_or_default();
    reader.at >= 2
        && ["dateadd", "datediff", "date_add", "date_diff", "date_part", "pgdate_part"]
            .contains(&name(reader.at - 2).as_str())
        && [reader.at - 1, reader.at + 1].map(|at| reader.piece(at)) == ["(", ","]
        && crate::values::calendar::Part::parse(&name(reader.at)).is_some()
}
