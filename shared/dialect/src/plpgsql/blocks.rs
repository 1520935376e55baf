//! Blocks: their declarations, their statements and their exception handlers.

use mayfly_catalog::{Argument, DeclaredType, Error, Function, Result, SqlType};

use super::names::Scope;
use super::{Compiler, Handler, Op, Sql, Use, Variable};
use crate::error::syntax;
use crate::grammar::function::parse_declared_type;
use crate::quote_text;
use crate::types::{NAME, TEXT};

impl Compiler<'_> {
    pub(super) fn procedure(&mut self, function: &Function) -> Result<()> {
        self.scopes.push(Scope::default());
        self.declare(typed("found", SqlType::Boolean))?;
        self.spare(Some(SqlType::BigInt))?;
        self.scopes.push(Scope { label: Some(function.name.clone()), ..Scope::default() });
        for (Argument { name, declared, .. }, number) in
            function.procedure().iter().flat_map(|it| &it.arguments).zip(1..)
        {
            let own = name.clone().unwrap_or_else(|| format!("${number}"));
            let slot = self.declare(Variable { name: own, declared: Some(*declared), ..Variable::default() })?;
            name.iter().try_for_each(|_| self.name_slot(format!("${number}"), slot))?;
        }
        let label = self.label()?;
        self.block(label)?;
        self.reader.eat(";");
        if self.reader.is_at_end() { Ok(()) } else { self.reader.unexpected("the end of the body") }
    }

    pub(super) fn label(&mut self) -> Result<Option<String>> {
        let label = self.reader.eat("< <").then(|| self.reader.name()).transpose()?;
        label.iter().try_for_each(|_| self.reader.require("> >"))?;
        Ok(label)
    }

    pub(super) fn block(&mut self, label: Option<String>) -> Result<()> {
        self.within(Scope { label: label.clone(), ..Scope::default() }, |this| {
            while this.reader.eat("DECLARE") {
                while !this.reader.sees("BEGIN") && !this.reader.sees("DECLARE") {
                    this.declaration()?;
                }
            }
            this.reader.require("BEGIN")?;
            let start = this.code.ops.len();
            this.statements()?;
            if this.reader.eat("EXCEPTION") { this.handler(start) } else { Ok(()) }
        })?;
        self.end("END", label)
    }

    /// The label may be repeated.
    pub(super) fn end(&mut self, phrase: &str, label: Option<String>) -> Result<()> {
        self.reader.require(phrase)?;
        self.reader.at += usize::from(label.is_some() && self.reader.name_at(self.reader.at) == label);
        Ok(())
    }

    fn handler(&mut self, start: usize) -> Result<()> {
        self.line = self.reader.line();
        let jump = self.emit(Op::Jump(0));
        self.reader.require("WHEN")?;
        if !self.reader.eat("OTHERS") {
            return Err(Error::unsupported(format!("the condition {}, as any but OTHERS,", self.reader.name()?)));
        }
        self.reader.require("THEN")?;
        let slots = self.within(Scope { is_handler: true, ..Scope::default() }, |this| {
            let slots = [this.declare(typed("sqlstate", SqlType::Varchar(5)))?, this.declare(typed("sqlerrm", TEXT))?];
            this.statements().map(|()| slots)
        })?;
        self.code.handlers.push(Handler { guarded: start..jump, own: jump + 1..self.code.ops.len(), slots });
        self.land([jump]);
        Ok(())
    }

    fn declaration(&mut self) -> Result<()> {
        self.line = self.reader.line();
        let name = self.reader.name()?;
        if self.reader.eat("ALIAS FOR") {
            let slot = self.place()?.slot;
            self.name_slot(name, slot)?;
        } else if self.reader.eat("CURSOR") || self.reader.eat("NO SCROLL CURSOR") {
            self.cursor(name)?;
        } else {
            self.variable(name)?;
        }
        self.reader.require(";")
    }

    fn variable(&mut self, name: String) -> Result<()> {
        let is_constant = self.reader.eat("CONSTANT");
        let (names, written) =
            (self.reader.dotted_names(), self.reader.expression(&["%", "NOT NULL", "DEFAULT", ": =", "="])?);
        let (mut variable, slot) = (Variable { name, is_constant, ..Variable::default() }, self.code.variables.len());
        self.code.variables.push(Variable::default());
        self.emit(Op::Clear(slot));
        let model = if self.reader.eat("% ROWTYPE") {
            variable.is_row = true;
            Some(format!("SELECT * FROM {written} LIMIT 0"))
        } else if self.reader.eat("% TYPE") {
            let column = written.rsplit_once('.').filter(|_| self.find(&names).is_none());
            Some(column.map_or_else(
                || format!("SELECT {written} LIMIT 0"),
                |(table, column)| format!("SELECT \"its table\".{column} FROM {table} \"its table\" LIMIT 0"),
            ))
        } else {
            variable.is_row = written.eq_ignore_ascii_case("record");
            variable.declared = (!variable.is_row).then(|| parse_declared_type(written)).transpose()?;
            None
        };
        variable.keeps_types = model.is_some();
        if let Some(model) = model {
            let (sql, _) = self.sql(&model)?;
            self.emit(Op::Run(sql, Use::Value(slot.into())));
        }
        variable.is_not_null = self.reader.eat("NOT NULL");
        if ["DEFAULT", ": =", "="].iter().any(|sign| self.reader.eat(sign)) {
            let value = self.reader.expression(&[])?;
            self.assign(slot, value)?;
        } else if variable.is_not_null {
            return Err(syntax(format!("\"{}\" is declared NOT NULL, and needs a default", variable.name)));
        }
        // Only now, so that its default sees what it is about to hide.
        self.name_slot(variable.name.clone(), slot)?;
        self.code.variables[slot] = variable;
        Ok(())
    }

    fn cursor(&mut self, name: String) -> Result<()> {
        let query = self.within(Scope::default(), |this| -> Result<(Sql, Vec<usize>)> {
            let mut parameters = Vec::new();
            while this.reader.eat(if parameters.is_empty() { "(" } else { "," }) {
                let (name, written) = (this.reader.name()?, this.reader.expression(&[",", ")"])?);
                let declared = Some(parse_declared_type(written)?);
                parameters.push(this.declare(Variable { name, declared, ..Variable::default() })?);
            }
            parameters.first().map_or(Ok(()), |_| this.reader.require(")"))?;
            if !this.reader.eat("IS") {
                this.reader.require("FOR")?;
            }
            Ok((this.query(&[])?, parameters))
        })?;
        let slot = self.declare(typed(&name, NAME))?;
        self.scopes.last_mut().map(|scope| scope.queries.insert(slot, query));
        self.assign(slot, &quote_text(&name))
    }
}

pub(super) fn typed(name: &str, sql_type: SqlType) -> Variable {
    Variable { name: name.into(), declared: Some(DeclaredType { sql_type, has_size: true }), ..Variable::default() }
}
