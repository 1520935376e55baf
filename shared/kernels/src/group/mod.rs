//! Filters and aggregates row groups.

mod drain;
mod layout;
mod slots;
mod update;

pub use self::drain::{Drain, Groups, Measured};
use self::layout::{Layout, Limits, Needs};
use self::slots::{Slots, grown_words};
use self::update::Update;
use crate::compile::integers::Integer;
use crate::compile::steps::{Register, Steps};
use crate::filter::compile_checked;
use crate::lanes::BLOCK;
use crate::machine::{Machine, Rows, blocks};
use crate::simd::moves::{self, POSITIONS_SLACK};
use crate::simd::totals;
use crate::{Declined, InstructionSet, Program, RowGroup};

/// Offsets into a table are 32 bits wide.
const MAX_TABLE_WORDS: usize = 1 << 28;

/// A table that holds a single row group may be this many times its limit.
const MAX_OVERSHOOT: usize = 8;

/// More rows in one row group could overflow the words of a sum.
const MAX_ROWS: usize = 1 << 24;

/// Runs a program over row groups, into a table of bounded size.
pub struct Aggregator {
    program: Program,
    set: InstructionSet,
    limits: Limits,
    table: Option<Slots>,
}

impl Aggregator {
    /// `rows` is how many are to come in all. A table stays within `table_bytes`, unless one row group needs more.
    pub fn new(program: Program, set: InstructionSet, rows: usize, table_bytes: usize) -> Aggregator {
        let limits = Limits { words: (table_bytes / 8).min(MAX_TABLE_WORDS), rows };
        Aggregator { program, set, limits, table: None }
    }

    /// Adds a row group. If that takes a new table, the old one's groups are returned.
    pub fn add(&mut self, input: &RowGroup) -> Result<Option<Drain>, Declined> {
        if input.rows > MAX_ROWS {
            return Err(Declined);
        }
        let (mut compiled, filter) = compile_checked(self.set, &self.program, input)?;
        if filter == Integer::FALSE {
            return Ok(None);
        }
        let needs = Needs::of(&self.program, &compiled, input.rows).ok_or(Declined)?;
        let mut drained = None;
        let (update, table) = match &mut self.table {
            Some(table) if table.has_room(&needs, input.rows, self.limits) => {
                (Update::new(&self.program, &table.layout, &mut compiled).ok_or(Declined)?, table)
            }
            current => {
                let previous = current.as_ref().map(|table| &table.layout);
                let layout = Layout::new(&self.program, &needs, previous, self.limits).ok_or(Declined)?;
                if grown_words(&layout, input.rows) > MAX_OVERSHOOT * self.limits.words {
                    return Err(Declined);
                }
                let update = Update::new(&self.program, &layout, &mut compiled).ok_or(Declined)?;
                drained = current.take().map(|table| Drain::new(table, &self.program.measures));
                (update, current.insert(Slots::new(layout)))
            }
        };
        table.charge(&needs, input.rows);
        let filter = (filter != Integer::TRUE).then(|| compiled.steps.flags(filter));
        scan(self.set, &compiled.steps, input, filter, &update, table);
        Ok(drained)
    }

    /// The groups so far, which leaves none.
    pub fn drain(&mut self) -> Option<Drain> {
        self.table.take().map(|table| Drain::new(table, &self.program.measures))
    }

    /// Memory held by the table.
    pub fn bytes(&self) -> usize {
        self.table.as_ref().map_or(0, |table| 8 * table.words.len())
    }
}

/// Where the filter keeps much of a block, the block is added under a mask. Where it keeps little, the rows are noted,
/// and gathered once there is a block's worth of them.
fn scan(
    set: InstructionSet,
    steps: &Steps,
    input: &RowGroup,
    filter: Option<Register>,
    update: &Update,
    table: &mut Slots,
) {
    let dense = update.dense_share(&table.layout);
    let mut body = Machine::new(set, steps, input, &update.registers());
    let mut add = |rows: Rows, len: usize, mask: Option<&[u8]>| {
        body.run(&rows);
        update.apply(set, &body, len, mask, table);
    };
    let Some(filter) = filter else {
        return blocks(input.rows).for_each(|block| add(Rows::Run(block.clone()), block.len(), None));
    };
    let mut test = Machine::new(set, steps, input, &[filter]);
    let (mut picked, mut waiting) = ([0; 2 * BLOCK + POSITIONS_SLACK], 0);
    for block in blocks(input.rows) {
        test.run(&Rows::Run(block.clone()));
        let (flags, len) = (test.get(filter).lanes(), block.len());
        let kept = totals::count(set, flags) as usize;
        if kept as f64 >= dense * len as f64 {
            add(Rows::Run(block), len, (kept < len).then_some(flags));
        } else if kept > 0 {
            waiting += moves::positions(set, flags, block.start as u32, &mut picked[waiting..]);
            if waiting >= BLOCK {
                add(Rows::Picked(&picked[..BLOCK]), BLOCK, None);
                picked.copy_within(BLOCK..waiting, 0);
                waiting -= BLOCK;
            }
        }
    }
    if waiting > 0 {
        add(Rows::Picked(&picked[..waiting]), waiting, None);
    }
}
