//! Turns a program into steps for one row group.
//!
//! Each expression becomes three things: its data, a flag for "is not NULL" and a flag for "fails". Where the columns'
//! ranges settle a flag it is a constant, and no step is spent on it.

mod flags;
pub mod integers;
pub mod steps;

use self::integers::Integer;
use self::steps::{Op, Part, Register, Steps};
use crate::RowGroup;
use crate::column::{Column, Kind};
use crate::lanes::Width;
use crate::program::{Arithmetic, Expr, Id, Program, rank_of_float};

/// An expression, compiled.
#[derive(Clone, Copy, Debug)]
pub struct Value {
    pub data: Data,
    pub valid: Integer,
    pub fails: Integer,
}

#[derive(Clone, Copy, Debug)]
pub enum Data {
    Integer(Integer),
    /// No lane is larger in magnitude than `bound`, which is infinite if one may be infinite or NaN.
    Float {
        lanes: Register,
        bound: f64,
    },
}

impl Value {
    /// What stands in for an expression that the lanes cannot hold: it fails in every row that needs it.
    const UNKNOWN: Value = Value { data: Data::Integer(Integer::FALSE), valid: Integer::TRUE, fails: Integer::TRUE };

    pub fn integer(self) -> Option<Integer> {
        match self.data {
            Data::Integer(integer) => Some(integer),
            Data::Float { .. } => None,
        }
    }

    fn certain(data: Data) -> Value {
        Value { data, valid: Integer::TRUE, fails: Integer::FALSE }
    }
}

/// A program's expressions, compiled for one row group.
pub struct Compiled {
    pub steps: Steps,
    values: Vec<Value>,
}

impl Compiled {
    pub fn new(program: &Program, input: &RowGroup) -> Compiled {
        let mut compiled = Compiled { steps: Steps::default(), values: Vec::with_capacity(program.exprs().len()) };
        for expr in program.exprs() {
            let value = compiled.compile(expr, input).unwrap_or(Value::UNKNOWN);
            compiled.values.push(value);
        }
        compiled
    }

    pub fn value(&self, id: Id) -> Value {
        self.values[id.0]
    }

    /// The flag for "true, and not NULL".
    pub fn truth(&mut self, id: Id) -> Option<Integer> {
        Some(self.steps.and(self.integer(id)?, self.value(id).valid))
    }

    /// The flag for the rows that the input's mask leaves in.
    pub fn present(&mut self, input: &RowGroup) -> Option<Integer> {
        input.mask.map_or(Some(Integer::TRUE), |mask| self.read(input.columns[mask], mask, Op::Load, &[])?.integer())
    }

    fn compile(&mut self, expr: &Expr, input: &RowGroup) -> Option<Value> {
        match *expr {
            Expr::Column(column) => self.read(input.columns[column], column, Op::Load, &[]),
            Expr::Lookup { table, argument } => self.lookup(input, table, argument),
            Expr::Null => Some(Value { valid: Integer::FALSE, ..Value::certain(Data::Integer(Integer::FALSE)) }),
            Expr::Integer(value) => Some(Value::certain(Data::Integer(Integer::constant(value).affine(1, 0)?))),
            Expr::Float(bits) => {
                let lanes = self.steps.push(Op::Fill(bits), Width::U64, &[]);
                Some(Value::certain(float(lanes, f64::from_bits(bits).abs())))
            }
            Expr::Arithmetic(operator, a, b) => self.arithmetic(operator, a, b),
            Expr::Quotient(rounding, a, b) => self.divide(a, b, |steps, a, b| steps.quotient(rounding, a, b)),
            Expr::Remainder(a, b) => self.divide(a, b, Steps::remainder),
            Expr::Ratio(a, b) => self.ratio(a, b),
            Expr::Within { value, min, max } => {
                let within = self.steps.between(self.integer(value)?, min, max);
                Some(self.strict(self.value(value).data, &[value], within.not()))
            }
            Expr::Finite(value) => {
                let finite = self.at_most(value, f64::MAX)?;
                Some(self.strict(self.value(value).data, &[value], finite.not()))
            }
            Expr::ToFloat(value) => {
                let integer = self.integer(value)?;
                let data = float(self.steps.floats(integer)?, integer.magnitude() as f64);
                Some(self.strict(data, &[value], Integer::FALSE))
            }
            Expr::ToInteger(value) => self.round(value),
            Expr::ToSingle(value) => {
                let (lanes, bound) = self.float(value)?;
                let data = float(self.steps.push(Op::ToSingle, Width::U64, &[lanes]), (bound as f32).into());
                Some(self.strict(data, &[value], Integer::FALSE))
            }
            Expr::Rank { value, merge_zeros } => {
                let rank = self.rank(value, merge_zeros)?;
                Some(self.strict(Data::Integer(rank), &[value], Integer::FALSE))
            }
            Expr::Compare(comparison, a, b) => {
                let flag = self.steps.compare(comparison, self.integer(a)?, self.integer(b)?)?;
                Some(self.strict(Data::Integer(flag), &[a, b], Integer::FALSE))
            }
            Expr::In(value, ref sorted) => {
                let flag = self.steps.member(self.integer(value)?, sorted);
                Some(self.strict(Data::Integer(flag), &[value], Integer::FALSE))
            }
            Expr::And(ref operands) => self.connective(operands, true),
            Expr::Or(ref operands) => self.connective(operands, false),
            Expr::Not(value) => Some(Value { data: Data::Integer(self.integer(value)?.not()), ..self.value(value) }),
            Expr::IsNull(value) => {
                let Value { valid, fails, .. } = self.value(value);
                Some(Value { data: Data::Integer(valid.not()), valid: Integer::TRUE, fails })
            }
            Expr::If { condition, then, otherwise } => self.choose(condition, then, otherwise),
        }
    }

    /// The result of an operation that is NULL if an operand is, and otherwise fails where `fault` is set.
    fn strict(&mut self, data: Data, operands: &[Id], fault: Integer) -> Value {
        let operands = || operands.iter().map(|id| self.values[id.0]);
        let valid = self.steps.all(operands().map(|operand| operand.valid));
        let fault = self.steps.and(fault, valid);
        Value { data, valid, fails: self.steps.any(operands().map(|operand| operand.fails).chain([fault])) }
    }

    /// The value that `op` takes from `column`.
    fn read(&mut self, column: &Column, number: usize, op: fn(Part) -> Op, inputs: &[Register]) -> Option<Value> {
        let width = column.vector().width;
        let lanes = self.steps.push(op(Part::Values(number)), width, inputs);
        let data = match column.kind {
            Kind::Integer { base, step, top } => Data::Integer(Integer::new(lanes, 0, top).affine(step.into(), base)?),
            Kind::Float { bound } if width == Width::U64 => float(lanes, bound),
            Kind::Float { bound } => float(self.steps.push(Op::FromSingle, Width::U64, &[lanes]), bound),
        };
        let valid = column.validity().map(|_| self.steps.push(op(Part::Validity(number)), Width::U8, inputs));
        Some(Value { valid: valid.map_or(Integer::TRUE, |flags| Integer::new(flags, 0, 1)), ..Value::certain(data) })
    }

    fn lookup(&mut self, input: &RowGroup, number: usize, argument: Id) -> Option<Value> {
        let (table, Value { valid, fails, .. }) = (input.tables[number], self.value(argument));
        let last = table.entries.len() as i128 - 1;
        let index = self.integer(argument)?.steps_from(table.first, table.step.into())?;
        let index = self.steps.select(valid, index, Integer::constant(last))?;
        (index.min() >= 0 && index.max() <= last).then_some(())?;
        if let (Some(entries), false) = (table.entries.range(), table.entries.has_nulls()) {
            // Entries that count up or down are arithmetic on the index, as are any two entries.
            let lanes = table.entries.vector();
            let entry = |index: i128| entries.0 + i128::from(entries.2) * i128::from(lanes.get(index as usize));
            let slope = entry(last.min(1)) - entry(0);
            if (1..=last).all(|index| entry(index) - entry(index - 1) == slope) {
                return Some(Value { fails, ..Value::certain(Data::Integer(index.affine(slope, entry(0))?)) });
            }
        }
        let index = self.steps.lanes(index, Width::of(last as u64), 0);
        Some(Value { fails, ..self.read(&table.entries, number, Op::Lookup, &[index])? })
    }

    fn arithmetic(&mut self, operator: Arithmetic, a: Id, b: Id) -> Option<Value> {
        let data = if let (Some(a), Some(b)) = (self.integer(a), self.integer(b)) {
            Data::Integer(match operator {
                Arithmetic::Add => self.steps.add(a, b)?,
                Arithmetic::Subtract => self.steps.subtract(a, b)?,
                Arithmetic::Multiply => self.steps.multiply(a, b)?,
            })
        } else {
            let ((a, a_bound), (b, b_bound)) = (self.float(a)?, self.float(b)?);
            let bound = if operator == Arithmetic::Multiply { a_bound * b_bound } else { a_bound + b_bound };
            float(self.steps.push(Op::FloatArithmetic(operator), Width::U64, &[a, b]), bound)
        };
        Some(self.strict(data, &[a, b], Integer::FALSE))
    }

    fn divide(&mut self, a: Id, b: Id, f: impl Fn(&mut Steps, Integer, Integer) -> Option<Integer>) -> Option<Value> {
        let (dividend, divisor) = (self.integer(a)?, self.integer(b)?);
        let zero = self.steps.between(divisor, 0, 0);
        let divisor = self.steps.select(zero, Integer::constant(1), divisor)?;
        let result = f(&mut self.steps, dividend, divisor)?;
        Some(self.strict(Data::Integer(result), &[a, b], zero))
    }

    fn ratio(&mut self, a: Id, b: Id) -> Option<Value> {
        let ((dividend, bound), (divisor, _)) = (self.float(a)?, self.float(b)?);
        let bound = self.float_constant(divisor).map_or(f64::INFINITY, |divisor| bound / divisor.abs());
        let data = float(self.steps.push(Op::FloatDivide, Width::U64, &[dividend, divisor]), bound);
        let zero = self.at_most(b, 0.0)?;
        Some(self.strict(data, &[a, b], zero))
    }

    fn round(&mut self, value: Id) -> Option<Value> {
        const MOST: f64 = (1u64 << 50) as f64;
        let (lanes, bound) = self.float(value)?;
        let bound = bound.min(MOST).ceil() as u64;
        let signed = self.steps.push(Op::ToInteger { truncate: false, bound }, Width::U64, &[lanes]);
        let integer = self.steps.narrowed(signed, -i128::from(bound), 2 * bound);
        let small = self.at_most(value, MOST)?;
        Some(self.strict(Data::Integer(integer), &[value], small.not()))
    }

    fn rank(&mut self, value: Id, merge_zeros: bool) -> Option<Integer> {
        let (lanes, _) = self.float(value)?;
        Some(match self.float_constant(lanes) {
            Some(constant) => Integer::constant(rank_of_float(constant, merge_zeros).into()),
            None => {
                let ranks = self.steps.push(Op::Rank { merge_zeros }, Width::U64, &[lanes]);
                Integer::new(ranks, i64::MIN.into(), u64::MAX)
            }
        })
    }

    /// The flag for a double being no larger in magnitude than `limit`.
    fn at_most(&mut self, value: Id, limit: f64) -> Option<Integer> {
        if self.float(value)?.1 <= limit {
            return Some(Integer::TRUE);
        }
        let rank = self.rank(value, false)?;
        Some(self.steps.between(rank, rank_of_float(-limit, false).into(), rank_of_float(limit, false).into()))
    }

    /// AND, or else OR. The result is known if every operand is, or if a known one decides it.
    fn connective(&mut self, operands: &[Id], is_and: bool) -> Option<Value> {
        let values: Vec<Value> = operands.iter().map(|&id| self.value(id)).collect();
        let flags = values.iter().map(|value| value.integer()).collect::<Option<Vec<_>>>()?;
        let mut decided = Integer::FALSE;
        let mut truths = Vec::new();
        for (value, flag) in values.iter().zip(flags) {
            let decides = self.steps.and(if is_and { flag.not() } else { flag }, value.valid);
            decided = self.steps.or(decided, decides);
            truths.extend([flag, value.valid]);
        }
        let truth = if is_and { self.steps.all(truths) } else { decided };
        let known = self.steps.all(values.iter().map(|value| value.valid));
        let valid = self.steps.or(known, decided);
        Some(Value { data: Data::Integer(truth), valid, fails: self.steps.any(values.iter().map(|value| value.fails)) })
    }

    fn choose(&mut self, condition: Id, then: Id, otherwise: Id) -> Option<Value> {
        let (flag, a, b) = (self.truth(condition)?, self.value(then), self.value(otherwise));
        let data = match (a.data, b.data) {
            _ if flag == Integer::TRUE || b.valid == Integer::FALSE => a.data,
            _ if flag == Integer::FALSE || a.valid == Integer::FALSE => b.data,
            (Data::Integer(a), Data::Integer(b)) => Data::Integer(self.steps.select(flag, a, b)?),
            _ => {
                let ((a, a_bound), (b, b_bound)) = (self.float(then)?, self.float(otherwise)?);
                let flags = self.steps.flags(flag);
                float(self.steps.push(Op::Select, Width::U64, &[flags, a, b]), a_bound.max(b_bound))
            }
        };
        let valid = self.steps.select(flag, a.valid, b.valid)?;
        let fails = self.steps.select(flag, a.fails, b.fails)?;
        Some(Value { data, valid, fails: self.steps.or(fails, self.value(condition).fails) })
    }

    fn integer(&self, id: Id) -> Option<Integer> {
        self.value(id).integer()
    }

    fn float(&self, id: Id) -> Option<(Register, f64)> {
        match self.value(id).data {
            Data::Float { lanes, bound } => Some((lanes, bound)),
            Data::Integer(_) => None,
        }
    }

    fn float_constant(&self, lanes: Register) -> Option<f64> {
        match self.steps.list[lanes.0].op {
            Op::Fill(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }
}

fn float(lanes: Register, bound: f64) -> Data {
    Data::Float { lanes, bound: if bound.is_nan() { f64::INFINITY } else { bound } }
}
