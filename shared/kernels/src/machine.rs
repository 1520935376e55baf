//! Runs steps over one block of rows at a time.

use std::ops::Range;

use bytemuck::Pod;

use crate::compile::steps::{Op, Part, Register, Step, Steps};
use crate::lanes::{BLOCK, Lane, Vector, Width, with_lane};
use crate::simd::{floats, integers, moves};
use crate::{Column, InstructionSet, RowGroup};

/// Some rows of a row group. A machine runs at most [`BLOCK`] at once.
#[derive(Clone)]
pub enum Rows<'r> {
    Run(Range<usize>),
    Picked(&'r [u32]),
}

impl<'r> Rows<'r> {
    /// Those at some places among them.
    pub fn part(&self, places: Range<usize>) -> Rows<'r> {
        match self {
            Rows::Run(run) => Rows::Run(run.start + places.start..run.start + places.end),
            Rows::Picked(picked) => Rows::Picked(&picked[places]),
        }
    }

    pub fn parts(&self, size: usize) -> impl Iterator<Item = Rows<'r>> {
        (0..self.count()).step_by(size).map(move |start| self.part(start..self.count().min(start + size)))
    }

    /// Those whose places among them pass `test`.
    #[inline]
    pub fn those(&self, test: impl Fn(usize) -> bool) -> Vec<u32> {
        let (mut kept, mut count) = (vec![0; self.count()], 0);
        let mut offer = |(at, row)| {
            kept[count] = row;
            count += usize::from(test(at));
        };
        match self {
            Rows::Run(run) => (run.start as u32..run.end as u32).enumerate().for_each(&mut offer),
            Rows::Picked(picked) => picked.iter().copied().enumerate().for_each(&mut offer),
        }
        kept.truncate(count);
        kept
    }

    pub fn count(&self) -> usize {
        match self {
            Rows::Run(run) => run.len(),
            Rows::Picked(picked) => picked.len(),
        }
    }
}

pub struct Machine<'a> {
    set: InstructionSet,
    steps: &'a Steps,
    input: &'a RowGroup<'a>,
    /// The steps to run, each with the buffer that it writes.
    schedule: Vec<(Register, usize)>,
    buffers: Vec<Vec<u64>>,
    /// Where each step's result is.
    places: Vec<Place<'a>>,
    len: usize,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Buffer(usize, Width),
    /// A run of a column is read where it lies.
    Column(Vector<'a>),
}

impl<'a> Machine<'a> {
    /// Schedules the steps that `results` need. A buffer is reused once its last reader has run, so few are in use.
    pub fn new(set: InstructionSet, steps: &'a Steps, input: &'a RowGroup<'a>, results: &[Register]) -> Self {
        let mut last_reader = vec![None; steps.list.len()];
        results.iter().for_each(|result| last_reader[result.0] = Some(usize::MAX));
        for (number, step) in steps.list.iter().enumerate().rev() {
            if last_reader[number].is_some() {
                step.inputs.iter().flatten().for_each(|input| _ = last_reader[input.0].get_or_insert(number));
            }
        }
        let mut places = vec![Place::Column(Vector::default()); steps.list.len()];
        let (mut schedule, mut buffers, mut free) = (Vec::new(), Vec::new(), Vec::new());
        for (number, step) in steps.list.iter().enumerate() {
            if last_reader[number].is_none() {
                continue;
            }
            if let Op::Fill(value) = step.op {
                let mut buffer = vec![0; BLOCK];
                with_lane!(step.width, T => output::<T>(&mut buffer, BLOCK).fill(T::of(value)));
                places[number] = Place::Buffer(buffers.len(), step.width);
                buffers.push(buffer);
                last_reader[number] = Some(usize::MAX);
                continue;
            }
            let buffer = free.pop().unwrap_or_else(|| {
                buffers.push(vec![0; BLOCK]);
                buffers.len() - 1
            });
            places[number] = Place::Buffer(buffer, step.width);
            schedule.push((Register(number), buffer));
            for input in step.inputs.iter().flatten() {
                if let (Some(_), Place::Buffer(buffer, _)) =
                    (last_reader[input.0].take_if(|last| *last == number), places[input.0])
                {
                    free.push(buffer);
                }
            }
        }
        Machine { set, steps, input, schedule, buffers, places, len: 0 }
    }

    pub fn run(&mut self, rows: &Rows) {
        self.len = rows.count();
        for position in 0..self.schedule.len() {
            let (register, buffer) = self.schedule[position];
            let step = &self.steps.list[register.0];
            if let (Op::Load(part), Rows::Run(run)) = (step.op, rows) {
                let column = vector(part, |number| self.input.columns[number]);
                self.places[register.0] = Place::Column(column.slice(run.clone()));
                continue;
            }
            let mut out = std::mem::take(&mut self.buffers[buffer]);
            self.execute(step, rows, &mut out);
            self.buffers[buffer] = out;
            self.places[register.0] = Place::Buffer(buffer, step.width);
        }
    }

    /// A result of the last run.
    #[inline]
    pub fn get(&self, register: Register) -> Vector<'_> {
        match self.places[register.0] {
            Place::Buffer(buffer, width) => Vector::new(&self.buffers[buffer], width, self.len),
            Place::Column(vector) => vector,
        }
    }

    fn execute(&self, step: &Step, rows: &Rows, out: &mut [u64]) {
        let input = |number: usize| step.inputs[number].map(|register| self.get(register)).unwrap_or_default();
        let (set, width, a, b) = (self.set, step.width, input(0), input(1));
        macro_rules! out {
            () => {
                output(out, self.len)
            };
        }
        match step.op {
            Op::Fill(_) => {}
            Op::Load(part) => {
                if let Rows::Picked(picked) = rows {
                    let column = vector(part, |number| self.input.columns[number]);
                    with_lane!(width, T => moves::gather::<u32, T>(column.lanes(), picked, out!()))
                }
            }
            Op::Lookup(part) => {
                let entries = vector(part, |number| &self.input.tables[number].entries);
                if width == Width::U8 && entries.len() <= moves::SHUFFLE_ENTRIES {
                    return moves::gather_bytes(set, entries.lanes(), a.lanes(), out!());
                }
                with_lane!(a.width, I => with_lane!(width, T => moves::gather::<I, T>(entries.lanes(), a.lanes(), out!())))
            }
            Op::Affine { factor, addend } => {
                with_lane!(a.width, A => with_lane!(width, T => moves::affine::<A, T>(set, a.lanes(), factor, addend, out!())))
            }
            Op::Select => {
                with_lane!(width, T => moves::select::<T>(set, a.lanes(), b.lanes(), input(2).lanes(), out!()))
            }
            Op::Keep { otherwise } => {
                with_lane!(width, T => moves::keep::<T>(set, a.lanes(), b.lanes(), otherwise, out!()))
            }
            Op::Add => with_lane!(width, T => integers::add::<T>(set, a.lanes(), b.lanes(), out!())),
            Op::Multiply { addend } if a.width < width => {
                integers::multiply_widening(set, a.lanes(), b.lanes(), addend, out!())
            }
            Op::Multiply { addend } => {
                with_lane!(width, T => integers::multiply::<T>(set, a.lanes(), b.lanes(), addend, out!()))
            }
            Op::Divide => integers::divide(a.lanes(), b.lanes(), out!()),
            Op::HighHalf => integers::high_half(set, a.lanes(), out!()),
            Op::Between { low, high } => {
                with_lane!(a.width, T => integers::between::<T>(set, a.lanes(), low, high, out!()))
            }
            Op::Less => with_lane!(a.width, T => integers::less::<T>(set, a.lanes(), b.lanes(), out!())),
            Op::Equal => with_lane!(a.width, T => integers::equal::<T>(set, a.lanes(), b.lanes(), out!())),
            Op::Member(list) => with_lane!(a.width, T => self.steps.members[list].contain::<T>(a.lanes(), out!())),
            Op::And => integers::and(set, a.lanes(), b.lanes(), out!()),
            Op::Or => integers::or(set, a.lanes(), b.lanes(), out!()),
            Op::FloatArithmetic(operator) => floats::arithmetic(set, operator, a.lanes(), b.lanes(), out!()),
            Op::FloatDivide => floats::divide(set, a.lanes(), b.lanes(), out!()),
            Op::FromSmallInteger => floats::from_small_integers(set, a.lanes(), out!()),
            Op::FromInteger => floats::from_integers(set, a.lanes(), out!()),
            Op::ToInteger { truncate, bound } => floats::to_integers(set, a.lanes(), truncate, bound as f64, out!()),
            Op::FromSingle => floats::from_singles(set, a.lanes(), out!()),
            Op::ToSingle => floats::round_to_single(set, a.lanes(), out!()),
            Op::Rank { merge_zeros } => floats::rank(set, a.lanes(), merge_zeros, out!()),
        }
    }
}

/// The blocks of a row group of `rows` rows.
pub fn blocks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(BLOCK).map(move |start| start..rows.min(start + BLOCK))
}

fn vector<'a>(part: Part, column: impl Fn(usize) -> &'a Column) -> Vector<'a> {
    match part {
        Part::Values(number) => column(number).vector(),
        Part::Validity(number) => column(number).validity().unwrap_or_default(),
    }
}

#[inline]
fn output<T: Pod>(buffer: &mut [u64], len: usize) -> &mut [T] {
    &mut bytemuck::cast_slice_mut(buffer)[..len]
}
