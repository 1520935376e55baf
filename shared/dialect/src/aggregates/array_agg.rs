//! Postgres's ARRAY_AGG. An array is held as text, so this is STRING_AGG of the members as an array writes them.

use mayfly_catalog::Result;

use super::{Call, Order, listagg};
use crate::functions::postgres_arrays::{ENCLOSE, LISTED};
use crate::rules::Typed;
use crate::rules::postgres::{as_member, member_of};
use crate::types::TEXT;

pub(super) fn bind(mut call: Call) -> Result<Typed> {
    let [value] = call.arguments()?;
    let mut value = as_member(value)?;
    let member = member_of(value.sql_type)?;
    if call.distinct {
        value = value.with_expr(value.clone().key()).without_blanks();
        call.order.push(Order { value: value.clone(), descending: false, nulls_first: false });
    }
    call.args = vec![LISTED.apply([value], TEXT), Typed::text(",")];
    Ok(ENCLOSE.apply([listagg::bind(call)?], member.array()))
}
