//! PL/pgSQL, compiled to a flat list of operations. So a procedure that is running is no more than a place in the list and
//! its variables' values, and can be stored.
//!
//! ```text
//! WHILE n > 0 LOOP        0  Run     SELECT <n> > 0  into slot 3
//!     n := n - 1;         1  Unless  slot 3, go to 4
//! END LOOP;               2  Run     SELECT <n> - 1  into n
//!                         3  Jump    0
//! ```
//!
//! Every expression is a SELECT, with a hole for each variable. A hole is filled with a literal of the variable's type.

mod blocks;
mod control;
mod datum;
mod names;
mod reader;
mod statements;

use std::ops::Range;

use mayfly_catalog::{DeclaredType, Error, Function, Result};

pub use self::datum::Datum;
use crate::NameCase;

/// The arguments have the first slots after these.
pub const FOUND: usize = 0;
pub const ROW_COUNT: usize = 1;
pub const FIRST_ARGUMENT: usize = 2;

#[derive(Debug, Default)]
pub struct Code {
    /// Each with its line of the body.
    pub ops: Vec<(Op, usize)>,
    /// By their slots.
    pub variables: Vec<Variable>,
    /// Inner ones come first.
    pub handlers: Vec<Handler>,
}

#[derive(Clone, Debug, Default)]
pub struct Variable {
    pub name: String,
    /// Without one it takes each value as it is.
    pub declared: Option<DeclaredType>,
    /// It has fields.
    pub is_row: bool,
    /// It keeps the types of the first value that it is given: it is declared with %TYPE or %ROWTYPE.
    pub keeps_types: bool,
    pub is_constant: bool,
    pub is_not_null: bool,
}

#[derive(Debug)]
pub struct Handler {
    pub guarded: Range<usize>,
    pub own: Range<usize>,
    /// The slots of SQLSTATE and SQLERRM.
    pub slots: [usize; 2],
}

/// A variable, or one of its fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub slot: usize,
    pub field: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Part {
    Text(String),
    Hole(Place),
    /// The record in a slot, before `IS NULL` or, if `is_negated`, before `IS NOT NULL`.
    Tested {
        slot: usize,
        is_negated: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Sql {
    Static(Vec<Part>),
    /// The slots of its text and of its parameters.
    Dynamic(usize, Vec<usize>),
}

/// What becomes of a statement's outcome.
#[derive(Clone, Debug)]
pub enum Use {
    /// It is an expression.
    Value(Place),
    /// Its first row goes to these, if there are any. With `is_strict` it must have exactly one.
    Row { into: Vec<Place>, is_strict: bool },
    /// For each argument of a CALL, the variable that it is, if it is one.
    Arguments(Vec<Option<Place>>),
    /// It is read by a cursor, whose name is in this slot.
    Cursor(usize),
    /// It is read by a loop, which this slot stands for.
    Loop(usize),
}

#[derive(Clone, Debug)]
pub enum Op {
    /// Makes a variable NULL, or a record that has no fields yet.
    Clear(usize),
    Run(Sql, Use),
    Jump(usize),
    /// Jumps unless the slot holds true.
    Unless(usize, usize),
    /// Gives a loop's variable its next number, or jumps. `range` has the slots of that, of the last and of the step.
    Count {
        variable: usize,
        range: [usize; 3],
        is_reverse: bool,
        has_run: usize,
        exit: usize,
    },
    /// Gives a loop's variables their next row, or jumps.
    NextRow {
        into: Vec<Place>,
        has_run: usize,
        exit: usize,
    },
    Fetch(usize, Vec<Place>),
    Close(usize),
    /// The level, the texts around the values, and the values' slots.
    Raise(&'static str, Vec<String>, Vec<usize>),
    /// Raises the error that is being handled.
    Rethrow,
    Fail(Error),
    Begin,
    Commit,
    Rollback,
    Return,
}

pub fn compile(procedure: &Function) -> Result<Code> {
    let reader = reader::Reader::new(&procedure.body, NameCase::of(&procedure.settings));
    let mut compiler = Compiler { reader, code: Code::default(), scopes: Vec::new(), line: 1 };
    match compiler.procedure(procedure) {
        Ok(()) => Ok(compiler.code),
        Err(error) => Err(Error::new(
            error.state,
            format!("in the statement at line {} of the body: {}", compiler.line, error.message),
        )),
    }
}

struct Compiler<'a> {
    reader: reader::Reader<'a>,
    code: Code,
    /// Innermost last.
    scopes: Vec<names::Scope>,
    /// On which the statement that is being read begins.
    line: usize,
}

impl Compiler<'_> {
    /// Returns its place.
    fn emit(&mut self, op: Op) -> usize {
        self.code.ops.push((op, self.line));
        self.code.ops.len() - 1
    }

    /// Makes these jumps go to the next operation.
    fn land(&mut self, jumps: impl IntoIterator<Item = usize>) {
        let here = self.code.ops.len();
        for jump in jumps {
            if let Op::Jump(to) | Op::Unless(_, to) | Op::Count { exit: to, .. } | Op::NextRow { exit: to, .. } =
                &mut self.code.ops[jump].0
            {
                *to = here;
            }
        }
    }
}

impl From<usize> for Place {
    fn from(slot: usize) -> Self {
        Self { slot, field: None }
    }
}
