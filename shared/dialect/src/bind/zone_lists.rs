//! PG_TIMEZONE_NAMES() and PG_TIMEZONE_ABBREVS().

use chrono_tz::TZ_VARIANTS;
use itertools::Itertools;
use mayfly_catalog::{Result, SqlType};

use super::{Binder, Rows};
use crate::Zone;
use crate::rules::{Typed, fleeting};
use crate::types::TEXT;

pub(super) const ZONE_LISTS: [&str; 2] = ["pg_timezone_names", "pg_timezone_abbrevs"];

impl Binder<'_> {
    /// The rows of one of [`ZONE_LISTS`]. In a select list, they are `records`: one text such as `(PST,-08:00:00,f)`.
    pub(super) fn zone_list(&mut self, list: &str, records: bool) -> Result<Rows> {
        fleeting::note();
        let now = self.environment.transaction_start.timestamp_micros();
        let row = |abbreviation: String, offset, is_summer: bool| {
            vec![Typed::text(abbreviation), Typed::duration(offset), Typed::literal(is_summer, SqlType::Boolean)]
        };
        let rows = if list == ZONE_LISTS[0] {
            let named = |(name, zone): (&str, Zone)| {
                [vec![Typed::text(name)], row(zone.abbreviation_at(now), zone.offset_at(now), zone.is_summer_at(now))]
                    .concat()
            };
            TZ_VARIANTS.iter().map(|zone| (zone.name(), Zone::Named(*zone))).map(named).collect_vec()
        } else {
            Zone::abbreviations()
                .sorted()
                .map(|(name, offset, is_summer)| row(name.into(), offset, is_summer))
                .collect()
        };
        let names = if records {
            &[list][..]
        } else {
            &["name", "abbrev", "utc_offset", "is_dst"][usize::from(list != ZONE_LISTS[0])..]
        };
        let mut columns = vec![Vec::new(); names.len()];
        for row in rows {
            let cells = if records { vec![record(row)?] } else { row };
            for (column, cell) in columns.iter_mut().zip(cells) {
                column.push(if cell.constant_text().is_some() { cell.coerce(TEXT)? } else { cell });
            }
        }
        let mut rows = self.table_of(columns)?;
        rows.fields.iter_mut().zip(names).for_each(|(field, name)| field.name = (*name).into());
        Ok(rows)
    }
}

fn record(cells: Vec<Typed>) -> Result<Typed> {
    let text =
        |cell: Typed| if cell.sql_type == SqlType::Boolean { cell.coerce(SqlType::Char(1)) } else { cell.into_text() };
    let cells: Vec<Typed> = cells.into_iter().map(text).try_collect()?;
    Ok(Typed::text(format!("({})", cells.iter().filter_map(Typed::constant_text).join(","))))
}
