//! One procedure that is running: its place, and its variables.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use mayfly_catalog::{DeclaredType, Error, Function, Result, SqlState, SqlType};
use mayfly_dialect::plpgsql::{Code, Datum, FIRST_ARGUMENT, FOUND, Op, Part, Place, ROW_COUNT, Use, compile};
use serde::{Deserialize, Serialize};

use super::{Disguise, Thrown};
use crate::Session;
use crate::cursor::OpenCursor;
use crate::statements::TEXT;

type Fields = Vec<(String, Datum)>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Frame {
    pub function: Arc<Function>,
    /// Of the current operation.
    pub place: usize,
    /// The statements that the current operation has yet to run, once it has begun.
    pub script: Option<VecDeque<String>>,
    /// By their slots. A variable that is no row has one field, once it has a type.
    values: Vec<Fields>,
    /// The rows of its loops, by their slots. No transaction's end closes them.
    pub loops: BTreeMap<usize, OpenCursor>,
    /// The handlers that it is in, innermost last, each with its error.
    pub handling: Vec<(usize, Thrown)>,
    pub disguise: Option<Disguise>,
    /// Its caller has named its OUT arguments too.
    is_given_all: bool,
    #[serde(skip)]
    code: Option<Arc<Code>>,
}

impl Frame {
    /// `given` has a value for each argument, or for each that is not OUT.
    pub fn new(function: Arc<Function>, given: Vec<Datum>) -> Result<Self> {
        let (code, arguments) =
            (Arc::new(compile(&function)?), function.procedure().map_or(&[][..], |it| &it.arguments));
        let (mut values, is_given_all) = (vec![Vec::new(); code.variables.len()], given.len() == arguments.len());
        let mut given = given.into_iter();
        for (argument, fields) in arguments.iter().zip(&mut values[FIRST_ARGUMENT..]) {
            let value =
                (is_given_all || argument.is_input).then(|| given.next()).flatten().filter(|_| argument.is_input);
            fields.push((String::new(), value.unwrap_or(Datum::null(argument.declared.sql_type))));
        }
        let (place, script, loops, handling, disguise) = Default::default();
        let mut frame =
            Self { function, place, script, values, loops, handling, disguise, is_given_all, code: Some(code) };
        frame.set_flag(FOUND, false);
        frame.set(ROW_COUNT, Datum::new(SqlType::BigInt, 0));
        Ok(frame)
    }

    pub fn code(&mut self) -> Result<Arc<Code>> {
        let code = self.code.take().map_or_else(|| compile(&self.function).map(Arc::new), Ok)?;
        Ok(self.code.insert(code).clone())
    }

    pub fn go_to(&mut self, place: usize) {
        (self.place, self.script) = (place, None);
    }

    /// For after a statement: an operation ends with its last.
    pub fn step_on(&mut self) {
        if self.script.as_ref().is_none_or(VecDeque::is_empty) {
            self.go_to(self.place + 1);
        }
    }

    /// Goes to the innermost handler around its place, if there is one.
    pub fn enter_handler(&mut self, code: &Code, thrown: &Thrown) -> bool {
        let Some(number) = code.handlers.iter().position(|it| it.guarded.contains(&self.place)) else { return false };
        let (handler, Error { state, message }) = (&code.handlers[number], &thrown.error);
        self.handling.retain(|(outer, _)| code.handlers[*outer].own.contains(&handler.guarded.end));
        self.handling.push((number, thrown.clone()));
        self.set(handler.slots[0], Datum::new(SqlType::Varchar(5), state));
        self.set(handler.slots[1], Datum::new(TEXT, &message[..message.floor_char_boundary(u16::MAX.into())]));
        self.go_to(handler.own.start);
        true
    }

    /// If it has just left a handler, gives that one's error. What is raised next is then raised around the handler's block.
    pub fn leave_handler(&mut self, code: &Code) -> Option<Thrown> {
        let (number, thrown) = self.handling.pop_if(|(number, _)| !code.handlers[*number].own.contains(&self.place))?;
        if self.function.procedure().is_some_and(|it| !it.is_nonatomic) {
            self.go_to(code.handlers[number].guarded.end);
        }
        Some(thrown)
    }

    /// Each OUT or INOUT argument's place among all, and its value.
    pub fn outputs(&self) -> impl Iterator<Item = (usize, &Datum)> {
        let arguments = self.function.procedure().into_iter().flat_map(|it| &it.arguments).zip(0..);
        arguments.filter(|(it, _)| it.is_output).map(|(_, at)| (at, &self.values[FIRST_ARGUMENT + at][0].1))
    }

    /// Ends its CALL of `callee`.
    pub fn take_back(&mut self, callee: &Self, session: &Session) -> Result<()> {
        let code = self.code()?;
        if let (Op::Run(_, Use::Arguments(places)), true) = (&code.ops[self.place].0, callee.is_given_all) {
            for (at, value) in callee.outputs() {
                let message = format!(
                    "argument {} of {} is given back, and must be a variable",
                    at + 1,
                    callee.function.subject()
                );
                let place = places
                    .get(at)
                    .and_then(Option::as_ref)
                    .ok_or_else(|| Error::new(SqlState::SYNTAX_ERROR, message))?;
                self.assign(place, value.clone(), session)?;
            }
        } else if let Op::Run(_, Use::Row { into, .. }) = &code.ops[self.place].0
            && !into.is_empty()
            && self.script.as_ref().is_none_or(|rest| rest.is_empty())
        {
            let names = crate::statements::procedure::outputs(&callee.function).into_iter().map(|it| it.name);
            self.assign_row(into, names.zip(callee.outputs().map(|(_, value)| value.clone())).collect(), session)?;
        }
        self.step_on();
        Ok(())
    }

    /// That of a variable which is no row.
    pub fn text(&self, slot: usize) -> Option<&str> {
        self.values[slot].first()?.1.text.as_deref()
    }

    pub fn value(&self, place: &Place) -> Result<&Datum> {
        self.field(place).map(|at| &self.values[place.slot][at].1)
    }

    /// All that a variable or a field has.
    pub fn fields(&self, place: &Place) -> Result<Fields> {
        match place.field {
            None => Ok(self.values[place.slot].clone()),
            Some(_) => self.field(place).map(|at| vec![self.values[place.slot][at].clone()]),
        }
    }

    pub fn fill(&self, parts: &[Part]) -> Result<String> {
        let text = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Hole(place) => self.value(place).map(Datum::sql),
            // A record is NULL if all its fields are, and NOT NULL if none is.
            Part::Tested { slot, is_negated } => {
                let mut nulls = self.values[*slot].iter().map(|(_, value)| value.text.is_none());
                let is_null = nulls.clone().all(|is_null| is_null) || *is_negated && nulls.any(|is_null| is_null);
                Ok(Datum { sql_type: SqlType::Boolean, text: (!is_null).then(|| "t".into()) }.sql())
            }
        };
        parts.iter().map(text).collect()
    }

    /// With no conversion.
    pub fn set(&mut self, slot: usize, value: Datum) {
        self.values[slot] = vec![(String::new(), value)];
    }

    pub fn set_flag(&mut self, slot: usize, holds: bool) {
        self.set(slot, Datum::new(SqlType::Boolean, if holds { "t" } else { "f" }));
    }

    pub fn clear(&mut self, slot: usize) -> Result<()> {
        let declared = self.code()?.variables[slot].declared;
        self.values[slot] = Vec::from_iter(declared.map(|it| (String::new(), Datum::null(it.sql_type))));
        Ok(())
    }

    /// Gives a row to one record, or its values to as many places.
    pub fn assign_row(&mut self, into: &[Place], row: Fields, session: &Session) -> Result<()> {
        let (code, mut into) = (self.code()?, into.to_vec());
        if let [Place { slot, field: None }] = into[..]
            && code.variables[slot].is_row
        {
            if !code.variables[slot].keeps_types || self.values[slot].is_empty() {
                self.values[slot] = row;
                return Ok(());
            }
            into = self.values[slot].iter().map(|(name, _)| Place { slot, field: Some(name.clone()) }).collect();
        }
        if into.len() != row.len() {
            let message = format!("the query gives {} values for {} variables", row.len(), into.len());
            return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
        }
        into.iter().zip(row).try_for_each(|(place, (_, value))| self.assign(place, value, session))
    }

    fn assign(&mut self, place: &Place, mut value: Datum, session: &Session) -> Result<()> {
        let code = self.code()?;
        let variable = &code.variables[place.slot];
        let (is_first, has_own_types) = (self.values[place.slot].is_empty(), variable.keeps_types || variable.is_row);
        if is_first && !variable.is_row {
            self.set(place.slot, Datum::null(value.sql_type));
        }
        let at = self.field(place)?;
        let sql_type = self.values[place.slot][at].1.sql_type;
        let has_size = variable.keeps_types || !matches!(sql_type, SqlType::Varchar(_) | SqlType::Decimal { .. });
        if let Some(wanted) = variable.declared.or(has_own_types.then_some(DeclaredType { sql_type, has_size })) {
            value = value.convert(&variable.name, wanted, || Arc::new(session.environment()))?;
        }
        // The first value of one that keeps its types is only there for those.
        if variable.is_not_null && value.text.is_none() && !(is_first && variable.keeps_types) {
            let message = format!("\"{}\" is declared NOT NULL, and cannot be given NULL", variable.name);
            return Err(Error::new(SqlState::NULL_VALUE_NOT_ALLOWED, message));
        }
        self.values[place.slot][at].1 = value;
        Ok(())
    }

    fn field(&self, Place { slot, field }: &Place) -> Result<usize> {
        let (variable, fields) = (self.code.as_ref().map(|code| &code.variables[*slot]), &self.values[*slot]);
        let name = variable.map_or("", |it| &it.name);
        match field {
            _ if fields.is_empty() => Err(Error::new(
                SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("record \"{name}\" is not assigned yet"),
            )),
            None if variable.is_some_and(|it| it.is_row) => {
                Err(Error::unsupported(format!("the whole record \"{name}\" as a value")))
            }
            None => Ok(0),
            Some(field) => (fields.iter().position(|(own, _)| own == field))
                .or_else(|| fields.iter().position(|(own, _)| own.eq_ignore_ascii_case(field)))
                .ok_or_else(|| {
                    Error::new(SqlState::UNDEFINED_COLUMN, format!("record \"{name}\" has no field \"{field}\""))
                }),
        }
    }
}
