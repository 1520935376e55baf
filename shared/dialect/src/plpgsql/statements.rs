//! The statements of a block.

use mayfly_catalog::{Error, Result, SqlState};

use super::{Compiler, Op, Place, ROW_COUNT, Sql, Use};
use crate::Statement;
use crate::error::syntax;
use crate::grammar::parse_string;
use crate::types::TEXT;

const LEVELS: [&str; 6] = ["EXCEPTION", "WARNING", "NOTICE", "INFO", "LOG", "DEBUG"];
const NO_DESTINATION: &str = "the query has no destination for its rows; SELECT INTO a variable, or PERFORM it";

impl Compiler<'_> {
    /// Up to the word that ends them.
    pub(super) fn statements(&mut self) -> Result<()> {
        while !["END", "ELSE", "ELSIF", "ELSEIF", "WHEN", "EXCEPTION", ""].iter().any(|word| self.reader.sees(word)) {
            self.line = self.reader.line();
            self.statement()?;
            self.reader.require(";")?;
        }
        Ok(())
    }

    fn statement(&mut self) -> Result<()> {
        let (label, start) = (self.label()?, self.reader.at);
        self.reader.at += (2 * self.reader.dotted_names().len()).saturating_sub(1);
        let is_assignment = self.reader.sees(": =") || self.reader.sees("=");
        self.reader.at = start;
        let reader = &mut self.reader;
        if is_assignment {
            let place = self.target()?;
            self.sign()?;
            self.reader.expression(&[]).and_then(|value| self.assign(place, value))
        } else if reader.sees("DECLARE")
            || reader.sees("BEGIN")
                && !["BEGIN ;", "BEGIN TRANSACTION ;", "BEGIN WORK ;"].iter().any(|it| reader.sees(it))
        {
            self.block(label)
        } else if reader.sees("LOOP") || reader.sees("WHILE") {
            self.repeat(label)
        } else if reader.eat("FOR") {
            self.for_each(label)
        } else if reader.eat("IF") {
            self.conditional()
        } else if reader.eat("CASE") {
            self.case()
        } else if reader.eat("EXIT") {
            self.leave(true)
        } else if reader.eat("CONTINUE") {
            self.leave(false)
        } else if reader.eat("GET DIAGNOSTICS") || reader.eat("GET CURRENT DIAGNOSTICS") {
            let place = self.target()?;
            self.sign().and_then(|()| self.reader.require("ROW_COUNT"))?;
            self.assign(place, &self.spelled(ROW_COUNT))
        } else if reader.eat("NULL") {
            Ok(())
        } else {
            self.action().map(|op| _ = self.emit(op))
        }
    }

    fn sign(&mut self) -> Result<()> {
        self.reader.eat(":");
        self.reader.require("=")
    }

    /// A statement that ends in one operation.
    fn action(&mut self) -> Result<Op> {
        let others = ["ASSERT", "DO", "FOREACH", "GET STACKED", "MOVE", "RETURN NEXT", "RETURN QUERY"];
        if let Some(other) = others.into_iter().find(|phrase| self.reader.sees(phrase)) {
            return Err(Error::unsupported(format!("{other} in a procedure")));
        }
        Ok(if self.reader.eat("RETURN") {
            Op::Return
        } else if self.reader.eat("RAISE") {
            self.raise()?
        } else if self.reader.eat("PERFORM") {
            let text = format!("SELECT {}", self.reader.expression(&[])?);
            Op::Run(self.sql(&text)?.0, Use::Row { into: Vec::new(), is_strict: false })
        } else if self.reader.eat("EXECUTE") {
            let text = self.value(&["INTO", "USING"], Some(TEXT))?;
            let (early, parameters, late) = (self.destination()?, self.using(&["INTO"])?, self.destination()?);
            let (into, is_strict) = early.or(late).unwrap_or_default();
            Op::Run(Sql::Dynamic(text, parameters), Use::Row { into, is_strict })
        } else if self.reader.eat("OPEN") {
            let cursor = self.place()?.slot;
            self.reader.eat("NO SCROLL");
            Op::Run(
                if self.reader.eat("FOR") { self.query(&[])? } else { self.bound_query(cursor)? },
                Use::Cursor(cursor),
            )
        } else if self.reader.eat("FETCH") {
            self.reader.eat("NEXT");
            self.reader.eat("FROM");
            let cursor = self.place()?.slot;
            self.reader.require("INTO")?;
            Op::Fetch(cursor, self.targets()?)
        } else if self.reader.eat("CLOSE") {
            Op::Close(self.place()?.slot)
        } else {
            self.plain()?
        })
    }

    fn plain(&mut self) -> Result<Op> {
        use crate::Control::*;
        let (start, is_query) = (self.reader.at, ["SELECT", "WITH", "("].iter().any(|word| self.reader.sees(word)));
        let head = self.reader.expression(if is_query { &["INTO", "INSERT INTO", "MERGE INTO"] } else { &[] })?;
        let makes_table =
            ["TEMP", "TEMPORARY", "TABLE", "#"].iter().any(|word| self.reader.sees(&format!("INTO {word}")))
                && self.reader.name_at(self.reader.at + 1).is_none_or(|name| self.find(&[name]).is_none());
        if let Some((into, is_strict)) = if makes_table { None } else { self.destination()? } {
            let text = format!("{head} {}", self.reader.until(&[]));
            return Ok(Op::Run(self.sql(&text)?.0, Use::Row { into, is_strict }));
        }
        self.reader.until(&[]);
        Ok(match self.sql(self.reader.since(start))? {
            (_, Statement::Control(Begin { read_only: None })) => Op::Begin,
            (_, Statement::Control(Commit)) => Op::Commit,
            (_, Statement::Control(Rollback)) => Op::Rollback,
            (_, Statement::Control(_)) => {
                return Err(Error::unsupported("a savepoint or a transaction's mode in a procedure"));
            }
            (_, Statement::Query(_)) => Op::Fail(Error::new(SqlState::SYNTAX_ERROR, NO_DESTINATION)),
            (sql, Statement::Call(_)) => Op::Run(sql, Use::Arguments(self.arguments(start))),
            (sql, _) => Op::Run(sql, Use::Row { into: Vec::new(), is_strict: false }),
        })
    }

    /// Of the CALL that has been read since `start`.
    fn arguments(&mut self, start: usize) -> Vec<Option<Place>> {
        let (end, mut places) = (std::mem::replace(&mut self.reader.at, start), Vec::new());
        self.reader.until(&["("]);
        while self.reader.eat(if places.is_empty() { "(" } else { "," }) {
            let place = self.target().ok();
            places.push(place.filter(|_| self.reader.sees(",") || self.reader.sees(")")));
            self.reader.until(&[",", ")"]);
        }
        self.reader.at = end;
        places
    }

    /// INTO, and whether it is STRICT.
    fn destination(&mut self) -> Result<Option<(Vec<Place>, bool)>> {
        if !self.reader.eat("INTO") {
            return Ok(None);
        }
        let is_strict = self.reader.eat("STRICT");
        self.targets().map(|into| Some((into, is_strict)))
    }

    fn using(&mut self, ends: &[&str]) -> Result<Vec<usize>> {
        let mut slots = Vec::new();
        while self.reader.eat(if slots.is_empty() { "USING" } else { "," }) {
            slots.push(self.value(&[ends, &[","]].concat(), None)?);
        }
        Ok(slots)
    }

    /// A query, or EXECUTE and the text of one.
    pub(super) fn query(&mut self, ends: &[&str]) -> Result<Sql> {
        if self.reader.eat("EXECUTE") {
            let text = self.value(&[ends, &["USING"]].concat(), Some(TEXT))?;
            return Ok(Sql::Dynamic(text, self.using(ends)?));
        }
        match self.reader.expression(ends).and_then(|text| self.sql(text))? {
            (sql, Statement::Query(_)) => Ok(sql),
            _ => Err(syntax("a cursor or a loop needs a query that returns rows")),
        }
    }

    /// Reads the arguments of a cursor that was declared with a query.
    pub(super) fn bound_query(&mut self, cursor: usize) -> Result<Sql> {
        let Some((sql, parameters)) = self.scopes.iter().find_map(|scope| scope.queries.get(&cursor)).cloned() else {
            return Err(syntax(format!("\"{}\" was not declared with a query", self.code.variables[cursor].name)));
        };
        for (place, slot) in parameters.iter().enumerate() {
            self.reader.require(if place == 0 { "(" } else { "," })?;
            self.reader.expression(&[",", ")"]).and_then(|value| self.assign(*slot, value))?;
        }
        parameters.first().map_or(Ok(()), |_| self.reader.require(")")).map(|()| sql)
    }

    fn raise(&mut self) -> Result<Op> {
        if self.reader.sees(";") {
            let is_in_handler = self.scopes.iter().any(|scope| scope.is_handler);
            return if is_in_handler {
                Ok(Op::Rethrow)
            } else {
                Err(syntax("RAISE alone belongs in an exception handler"))
            };
        }
        let level = LEVELS.into_iter().find(|level| self.reader.eat(level)).unwrap_or(LEVELS[0]);
        let (format, mut slots) = (self.reader.until(&[",", "USING"]), Vec::new());
        while self.reader.eat(",") {
            slots.push(self.value(&[",", "USING"], None)?);
        }
        if self.reader.sees("USING") {
            return Err(Error::unsupported("RAISE with USING"));
        }
        let texts: Vec<_> =
            parse_string(format)?.replace("%%", "\0").split('%').map(|it| it.replace('\0', "%")).collect();
        if texts.len() != slots.len() + 1 {
            return Err(syntax(format!(
                "RAISE has {} values for {} places; %% prints a %",
                slots.len(),
                texts.len() - 1
            )));
        }
        Ok(Op::Raise(level, texts, slots))
    }
}
