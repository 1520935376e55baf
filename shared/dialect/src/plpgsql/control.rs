//! Conditions and loops.

use mayfly_catalog::{Error, Result, SqlState, SqlType};

use super::blocks::typed;
use super::names::Scope;
use super::{Compiler, FOUND, Op, Place, Use, Variable};
use crate::error::syntax;

impl Compiler<'_> {
    pub(super) fn conditional(&mut self) -> Result<()> {
        let mut ends = Vec::new();
        while ends.is_empty() || self.reader.eat("ELSIF") || self.reader.eat("ELSEIF") {
            let condition = self.reader.expression(&["THEN"])?;
            ends.push(self.branch(condition)?);
        }
        if self.reader.eat("ELSE") {
            self.within(Scope::default(), Self::statements)?;
        }
        self.land(ends);
        self.reader.require("END IF")
    }

    pub(super) fn case(&mut self) -> Result<()> {
        let subject = (!self.reader.sees("WHEN")).then(|| self.value(&["WHEN"], None)).transpose()?;
        let mut ends = Vec::new();
        while ends.is_empty() || self.reader.sees("WHEN") {
            self.reader.require("WHEN")?;
            let written = self.reader.expression(&["THEN"])?;
            let condition = subject.map_or(written.into(), |slot| format!("{} IN ({written})", self.spelled(slot)));
            ends.push(self.branch(&condition)?);
        }
        if self.reader.eat("ELSE") {
            self.within(Scope::default(), Self::statements)?;
        } else {
            self.emit(Op::Fail(Error::new(SqlState::CASE_NOT_FOUND, "case not found; give the CASE an ELSE")));
        }
        self.land(ends);
        self.reader.require("END CASE")
    }

    /// EXIT or CONTINUE.
    pub(super) fn leave(&mut self, is_exit: bool) -> Result<()> {
        let label = (!self.reader.sees(";") && !self.reader.sees("WHEN")).then(|| self.reader.name()).transpose()?;
        let skip =
            self.reader.eat("WHEN").then(|| self.reader.expression(&[]).and_then(|it| self.unless(it))).transpose()?;
        let is_meant = |scope: &Scope| match &label {
            Some(_) => scope.label == label && (is_exit || scope.top.is_some()),
            None => scope.top.is_some(),
        };
        // The first two are the procedure's own.
        let Some(depth) = self.scopes.iter().rposition(is_meant).filter(|depth| *depth >= 2) else {
            return Err(syntax("EXIT or CONTINUE is in no loop, or in none with its label"));
        };
        let jump = self.emit(Op::Jump(self.scopes[depth].top.unwrap_or_default()));
        self.scopes[depth].exits.extend(is_exit.then_some(jump));
        self.land(skip);
        Ok(())
    }

    /// LOOP or WHILE.
    pub(super) fn repeat(&mut self, label: Option<String>) -> Result<()> {
        let top = self.code.ops.len();
        let exit = self.reader.eat("WHILE").then(|| self.reader.expression(&["LOOP"]).and_then(|it| self.unless(it)));
        self.body(label, top, exit.transpose()?, None)
    }

    pub(super) fn for_each(&mut self, label: Option<String>) -> Result<()> {
        let (has_run, start) = (self.spare(Some(SqlType::Boolean))?, self.reader.at);
        self.assign(has_run, "false")?;
        self.reader.until(&["IN"]);
        self.reader.require("IN")?;
        self.reader.until(&[". .", "LOOP"]);
        let is_range = self.reader.sees(". .");
        self.reader.at = start;
        let (op, own) = if is_range { self.numbers(has_run)? } else { self.rows(has_run)? };
        let top = self.emit(op);
        self.body(label, top, Some(top), own)?;
        self.assign(FOUND, &self.spelled(has_run))
    }

    /// Gives the loop's first operation, and its own variable if it has one.
    fn numbers(&mut self, has_run: usize) -> Result<(Op, Option<usize>)> {
        let (name, integer) = (self.reader.name()?, Some(SqlType::Integer));
        self.reader.require("IN")?;
        let (is_reverse, first) = (self.reader.eat("REVERSE"), self.value(&[". ."], integer)?);
        self.reader.require(". .")?;
        let (last, step) = (self.value(&["BY", "LOOP"], integer)?, self.spare(integer)?);
        let written = if self.reader.eat("BY") { self.reader.expression(&["LOOP"])? } else { "1" };
        self.assign(step, written)?;
        let variable = self.own(typed(&name, SqlType::Integer));
        Ok((Op::Count { variable, range: [first, last, step], is_reverse, has_run, exit: 0 }, Some(variable)))
    }

    fn rows(&mut self, has_run: usize) -> Result<(Op, Option<usize>)> {
        let is_declared = self.find(&self.reader.dotted_names()).is_some();
        let own = (!is_declared).then(|| self.reader.name()).transpose()?;
        let own = own.map(|name| self.own(Variable { name, is_row: true, ..Variable::default() }));
        let into = own.map_or_else(|| self.targets(), |slot| Ok(vec![Place::from(slot)]))?;
        self.reader.require("IN")?;
        let sql = match self.find(&self.reader.dotted_names()) {
            Some(_) => self.place().and_then(|cursor| self.bound_query(cursor.slot))?,
            None => self.query(&["LOOP"])?,
        };
        self.emit(Op::Run(sql, Use::Loop(has_run)));
        Ok((Op::NextRow { into, has_run, exit: 0 }, own))
    }

    /// It is not yet in any scope.
    fn own(&mut self, variable: Variable) -> usize {
        self.code.variables.push(variable);
        self.code.variables.len() - 1
    }

    fn body(&mut self, label: Option<String>, top: usize, exit: Option<usize>, own: Option<usize>) -> Result<()> {
        self.reader.require("LOOP")?;
        let slots = own.iter().map(|slot| (self.code.variables[*slot].name.clone(), *slot)).collect();
        let scope =
            Scope { label: label.clone(), slots, top: Some(top), exits: Vec::from_iter(exit), ..Scope::default() };
        self.within(scope, |this| this.statements().map(|()| this.emit(Op::Jump(top))))?;
        self.end("END LOOP", label)
    }

    /// Reads THEN and what follows. Returns the jump at its end.
    fn branch(&mut self, condition: &str) -> Result<usize> {
        self.line = self.reader.line();
        let skip = self.unless(condition)?;
        self.reader.require("THEN")?;
        self.within(Scope::default(), Self::statements)?;
        let end = self.emit(Op::Jump(0));
        self.land([skip]);
        Ok(end)
    }

    /// Returns the jump that is taken unless the condition holds.
    fn unless(&mut self, condition: &str) -> Result<usize> {
        let slot = self.spare(Some(SqlType::Boolean))?;
        self.assign(slot, condition).map(|()| self.emit(Op::Unless(slot, 0)))
    }
}
