//! What each of a procedure's operations does.

use std::collections::VecDeque;
use std::sync::Arc;

use mayfly_catalog::{Error, Result, SqlState, SqlType};
use mayfly_dialect::plpgsql::{Datum, FOUND, Op, Part, Place, ROW_COUNT, Sql, Use};
use mayfly_dialect::{
    Cursor, Parameter, Statement, Users, constant, in_quotes, record_text, split_script, with_parameters,
};

use super::{Awaited, Call, Catch, Frame, Turn};
use crate::cursor::OpenCursor;
use crate::routine::Scene;
use crate::statements::cursor::unknown;
use crate::system::PG_CATALOG;
use crate::{Session, Warehouse};

/// What a loop's cursor is called until its frame has taken it.
const LOOP_CURSOR: &str = "<loop>";

impl Call {
    pub(super) fn frame(&mut self) -> Result<&mut Frame> {
        self.frames.last_mut().ok_or_else(|| Error::internal("no procedure is running"))
    }

    pub(super) async fn operate(&mut self, warehouse: &Warehouse, scene: &mut Scene, op: &Op) -> Turn {
        let (frame, session) = (self.frame()?, &mut scene.session);
        let mut next = frame.place + 1;
        match op {
            Op::Run(sql, usage) => return self.run(warehouse, scene, sql, usage).await,
            Op::Begin | Op::Commit | Op::Rollback => return self.control(warehouse, scene, op).await,
            Op::Clear(slot) => frame.clear(*slot)?,
            Op::Jump(to) => next = *to,
            Op::Unless(slot, to) => next = if frame.text(*slot) == Some("t") { next } else { *to },
            Op::Return => next = usize::MAX,
            Op::Count { variable, range, is_reverse, has_run, exit } => match count(frame, *range, *is_reverse)? {
                Some(number) => {
                    frame.set(*variable, Datum::new(SqlType::Integer, number));
                    frame.set_flag(*has_run, true);
                }
                None => next = *exit,
            },
            Op::NextRow { into, has_run, exit } => {
                let cursor = frame.loops.get_mut(has_run).ok_or_else(|| Error::internal("a loop has no rows"))?;
                match fetch(warehouse, cursor, session.style()).await? {
                    Catch { count: 0, .. } => next = *exit,
                    caught => {
                        frame.assign_row(into, caught.row(), session)?;
                        frame.set_flag(*has_run, true);
                    }
                }
            }
            Op::Fetch(slot, into) => {
                let (name, style) = (frame.text(*slot).unwrap_or_default(), session.style());
                let caught =
                    fetch(warehouse, session.cursors.get_mut(name).ok_or_else(|| unknown(name))?, style).await?;
                frame.assign_row(into, caught.row(), session)?;
                frame.set_flag(FOUND, caught.count > 0);
            }
            Op::Close(slot) => {
                let name = frame.text(*slot).unwrap_or_default();
                session.cursors.remove(name).ok_or_else(|| unknown(name))?;
            }
            Op::Raise(level, texts, slots) => {
                let values = slots.iter().map(|slot| frame.text(*slot).unwrap_or("<NULL>"));
                let text: String = itertools::interleave(texts.iter().map(String::as_str), values).collect();
                let line = frame.code()?.ops[frame.place].1;
                if *level == "EXCEPTION" {
                    self.say(level, line, text.clone());
                    return Err(Error::new(SqlState::RAISE_EXCEPTION, text).into());
                }
                frame.go_to(next);
                return Ok(self.say(level, line, text));
            }
            Op::Rethrow => {
                return Err(frame.handling.last().ok_or_else(|| Error::internal("nothing is handled"))?.1.clone());
            }
            Op::Fail(error) => return Err(error.clone().into()),
        }
        frame.go_to(next);
        Ok(None)
    }

    /// Starts the next of the operation's statements.
    async fn run(&mut self, warehouse: &Warehouse, scene: &mut Scene, sql: &Sql, usage: &Use) -> Turn {
        let frame = self.frame()?;
        if let (Sql::Static(parts), Use::Value(place)) = (sql, usage)
            && let Some(row) = at_once(frame, parts, place, &scene.session)?
        {
            frame.assign_row(std::slice::from_ref(place), row, &scene.session)?;
            frame.step_on();
            return Ok(None);
        }
        self.begin(warehouse, scene, false).await?;
        let frame = self.frame()?;
        let mut script = frame.script.take().map_or_else(|| script_of(frame, sql), Ok)?;
        let Some(mut sql) = script.pop_front() else {
            frame.step_on();
            return Ok(None);
        };
        frame.script = Some(script);
        if let Use::Cursor(slot) = usage {
            let unnamed = format!("<unnamed portal {:x}>", uuid::Uuid::new_v4().as_u64_pair().1);
            let name = frame.text(*slot).map_or(unnamed, str::to_owned);
            // NONATOMIC may have no block. The cursor then ends with the next one, or with the call.
            let hold = if scene.session.block.is_none() { "WITH HOLD" } else { "" };
            sql = format!("DECLARE {} CURSOR {hold} FOR {sql}", in_quotes(&name));
        } else if let Use::Loop(_) = usage {
            sql = format!("DECLARE {} CURSOR WITH HOLD FOR {sql}", in_quotes(LOOP_CURSOR));
        }
        scene.catch =
            Catch::new(matches!(usage, Use::Value(_)) || matches!(usage, Use::Row { into, .. } if !into.is_empty()));
        let statement = scene.session.parse(&sql)?;
        if let (Use::Cursor(slot), Statement::Cursor(Cursor::Declare { name, .. })) = (usage, &statement) {
            frame.set(*slot, Datum::new(SqlType::Varchar(mayfly_dialect::MAX_NAME_BYTES as u32), name));
        }
        self.awaited = if let Statement::Truncate(_) = statement { Awaited::Truncate } else { Awaited::Statement };
        match statement {
            Statement::Call(_) => Ok(self.enter(warehouse, scene, &statement).await.map(|()| None)?),
            Statement::Control(_) => Err(Error::unsupported("BEGIN, COMMIT or ROLLBACK in EXECUTE").into()),
            Statement::Users(Users::Become(_)) => {
                Err(Error::unsupported("SET SESSION AUTHORIZATION in a procedure").into())
            }
            Statement::Query(_) | Statement::Cursor(_) => Ok(Some(scene.run(sql))),
            _ if scene.session.block.is_some() => Ok(Some(scene.run(sql))),
            _ => Ok(Some(self.durably(warehouse, scene, sql).await?)),
        }
    }

    /// Acts on a statement that has succeeded.
    pub(super) fn use_outcome(&mut self, scene: &mut Scene, tag: &str) -> Result<()> {
        let (caught, session) = (std::mem::take(&mut scene.catch), &mut scene.session);
        let frame = self.frames.last_mut().ok_or_else(|| Error::internal("no procedure is running"))?;
        let code = frame.code()?;
        let Op::Run(sql, usage) = &code.ops[frame.place].0 else { return Err(Error::internal("no statement was run")) };
        let is_last = frame.script.as_ref().is_none_or(VecDeque::is_empty);
        let mut count: Option<u64> = tag.rsplit(' ').next().and_then(|count| count.parse().ok());
        let refused = |state, message: &str| Err(Error::new(state, message));
        match usage {
            Use::Value(_) if caught.count > 1 => {
                return refused(SqlState::CARDINALITY_VIOLATION, "the expression gives more than one row");
            }
            Use::Value(place) => frame.assign_row(std::slice::from_ref(place), caught.row(), session)?,
            Use::Cursor(slot) => {
                let name = frame.text(*slot).unwrap_or_default();
                let cursor = session.cursors.get_mut(name).ok_or_else(|| unknown(name))?;
                cursor.hold = false;
                self.litter.0.push(cursor.folder.clone());
            }
            Use::Loop(slot) => {
                let cursor = session.cursors.remove(LOOP_CURSOR).ok_or_else(|| unknown(LOOP_CURSOR))?;
                self.litter.0.push(cursor.folder.clone());
                frame.loops.insert(*slot, cursor);
            }
            Use::Row { into, is_strict } if !into.is_empty() && is_last => {
                match (caught.count, is_strict) {
                    _ if caught.columns.is_empty() => {
                        return refused(SqlState::SYNTAX_ERROR, "INTO takes a statement that returns rows");
                    }
                    (0, true) => return refused(SqlState::NO_DATA_FOUND, "query returned no rows"),
                    (2.., true) => return refused(SqlState::TOO_MANY_ROWS, "query returned more than one row"),
                    _ => frame.assign_row(into, caught.row(), session)?,
                }
                count = Some(caught.count.min(1) as u64);
            }
            Use::Row { .. } | Use::Arguments(_) => {}
        }
        if let Use::Row { .. } = usage {
            frame.set(ROW_COUNT, Datum::new(SqlType::BigInt, count.unwrap_or(0)));
            // As in Postgres, EXECUTE leaves it.
            count
                .filter(|_| matches!(sql, Sql::Static(_)))
                .into_iter()
                .for_each(|count| frame.set_flag(FOUND, count > 0));
        }
        frame.step_on();
        Ok(())
    }
}

/// The value of an expression that takes no statement.
fn at_once(
    frame: &mut Frame,
    parts: &[Part],
    target: &Place,
    session: &Session,
) -> Result<Option<Vec<(String, Datum)>>> {
    if let [Part::Text(select), Part::Hole(place)] = parts
        && select == "SELECT "
    {
        let (code, fields) = (frame.code()?, frame.fields(place)?);
        let is_row = |place: &Place| place.field.is_none() && code.variables[place.slot].is_row;
        if is_row(place) && !is_row(target) {
            let text = record_text(fields.iter().map(|(_, value)| value.text.as_deref()));
            return Ok(Some(vec![(String::new(), Datum::new(crate::statements::TEXT, text))]));
        }
        return Ok(Some(fields));
    }
    // Users' functions may then come before the built-in ones.
    if session.search_path.iter().any(|schema| schema == PG_CATALOG) {
        return Ok(None);
    }
    let Statement::Query(query) = session.parse(&frame.fill(parts)?)? else { return Ok(None) };
    Ok(constant(&query, Arc::new(session.environment())).map(|value| vec![(String::new(), value)]))
}

fn script_of(frame: &Frame, sql: &Sql) -> Result<VecDeque<String>> {
    let (text, slots) = match sql {
        Sql::Static(parts) => return Ok([frame.fill(parts)?].into()),
        Sql::Dynamic(text, slots) => (frame.text(*text), slots),
    };
    let text =
        text.ok_or_else(|| Error::new(SqlState::NULL_VALUE_NOT_ALLOWED, "cannot EXECUTE a null query string"))?;
    let parameter = |slot: &usize| {
        frame.value(&(*slot).into()).map(|it| Parameter { sql_type: Some(it.sql_type), text: it.text.clone() })
    };
    let parameters = slots.iter().map(parameter).collect::<Result<Vec<_>>>()?;
    split_script(text)?
        .into_iter()
        .map(|sql| if slots.is_empty() { Ok(sql.into()) } else { with_parameters(sql, &parameters) })
        .collect()
}

/// A loop's next number, if it has one.
fn count(frame: &mut Frame, range: [usize; 3], is_reverse: bool) -> Result<Option<i64>> {
    match range.map(|slot| frame.text(slot)?.parse::<i64>().ok()) {
        [Some(next), Some(last), Some(step @ 1..)] => {
            frame.set(range[0], Datum::new(SqlType::Integer, if is_reverse { next - step } else { next + step }));
            Ok(Some(next).filter(|next| if is_reverse { *next >= last } else { *next <= last }))
        }
        [Some(_), Some(_), Some(_)] => {
            Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "BY must be greater than zero"))
        }
        _ => Err(Error::new(SqlState::NULL_VALUE_NOT_ALLOWED, "a bound of a FOR loop cannot be NULL")),
    }
}

async fn fetch(warehouse: &Warehouse, cursor: &mut OpenCursor, style: crate::Style) -> Result<Catch> {
    let mut caught = Catch::new(true);
    caught.columns = cursor.columns.to_vec();
    cursor.fetch(warehouse, style, 1, Some(&mut caught)).await.map(|_| caught)
}
