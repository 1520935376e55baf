//! Which rows of a row group a program's filter keeps.

use crate::compile::Compiled;
use crate::compile::integers::Integer;
use crate::lanes::BLOCK;
use crate::machine::{Machine, Rows, blocks};
use crate::simd::moves::{self, POSITIONS_SLACK};
use crate::simd::totals;
use crate::{Column, InstructionSet, Program, Table};

/// The columns and tables that a program's expressions name by number.
pub struct RowGroup<'a> {
    pub rows: usize,
    /// A column of flags. Where it is 0, it is as if there were no row: nothing is kept, and nothing fails.
    pub mask: Option<usize>,
    pub columns: &'a [&'a Column],
    pub tables: &'a [&'a Table],
}

/// Nothing of the row group was taken: a row that counts fails, or its values or its groups are too wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Declined;

/// The rows that the filter keeps, in order. `None` stands for all.
pub fn select(set: InstructionSet, program: &Program, input: &RowGroup) -> Result<Option<Vec<u32>>, Declined> {
    let (mut compiled, filter) = compile_checked(set, program, input)?;
    if let Some(always) = filter.as_constant() {
        return Ok((always == 0).then(Vec::new));
    }
    let flags = compiled.steps.flags(filter);
    let mut machine = Machine::new(set, &compiled.steps, input, &[flags]);
    let (mut kept, mut picked) = (Vec::with_capacity(input.rows), [0; BLOCK + POSITIONS_SLACK]);
    for block in blocks(input.rows) {
        machine.run(&Rows::Run(block.clone()));
        let count = moves::positions(set, machine.get(flags).lanes(), block.start as u32, &mut picked);
        kept.extend_from_slice(&picked[..count]);
    }
    Ok((kept.len() < input.rows).then_some(kept))
}

/// The program's steps, and the flag of the rows that count. It is declined if the filter fails in any row, or a key
/// or measure in a row that the filter keeps. The ranges nearly always settle that; otherwise it takes a pass.
pub(crate) fn compile_checked(
    set: InstructionSet,
    program: &Program,
    input: &RowGroup,
) -> Result<(Compiled, Integer), Declined> {
    let mut compiled = Compiled::new(program, input);
    let filter = program.filter.map_or(Some(Integer::TRUE), |id| compiled.truth(id)).ok_or(Declined)?;
    let present = compiled.present(input).ok_or(Declined)?;
    let filter = compiled.steps.and(filter, present);

    let outputs = program.keys.iter().copied().chain(program.measures.iter().map(|measure| measure.argument()));
    let outputs: Vec<Integer> = outputs.map(|id| compiled.value(id).fails).collect();
    let in_filter = program.filter.map_or(Integer::FALSE, |id| compiled.value(id).fails);
    let in_filter = compiled.steps.and(in_filter, present);
    let in_outputs = compiled.steps.any(outputs);
    let in_outputs = compiled.steps.and(in_outputs, filter);
    let fails = compiled.steps.or(in_filter, in_outputs);
    if fails != Integer::FALSE {
        let flags = compiled.steps.flags(fails);
        let mut machine = Machine::new(set, &compiled.steps, input, &[flags]);
        for block in blocks(input.rows) {
            machine.run(&Rows::Run(block));
            if totals::count(set, machine.get(flags).lanes()) > 0 {
                return Err(Declined);
            }
        }
    }
    Ok((compiled, filter))
}
