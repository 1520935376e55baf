//! From DataFusion's expressions to a program for the kernels. `None` anywhere means that they do not cover it.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, Literal, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use itertools::Itertools;
use mayfly_kernels::{Arithmetic, Comparison, Expr, Id, Program, Rounding, rank_of_float};

use super::arrays::{self, Class, class_of};
use super::dates::unit_of;
use super::derived::{Derived, Source};
use super::pipeline::{Expression, Pipeline};
use super::states::{Form, State};

/// A list that is not all constants becomes a comparison for each item, up to this many.
const MAX_COMPARED_ITEMS: usize = 64;

/// A CASE of more arms than this is better looked up, if it depends on one column.
const MAX_COMPUTED_ARMS: usize = 32;

/// Bounds the work of translating, and of compiling for each row group. A CASE visits its subject once for each arm.
const MAX_VISITS: usize = 10_000;

#[derive(Debug)]
pub struct Translation {
    pub program: Program,
    /// One for each table that the program looks values up in.
    pub derived: Vec<Derived>,
    /// The type of each vocabulary's words, and whether they are ordered.
    pub vocabularies: Vec<(DataType, bool)>,
    pub keys: Vec<Form>,
    /// The output's columns after the keys.
    pub states: Vec<State>,
    pub input: SchemaRef,
    pub output: SchemaRef,
    visits_left: usize,
}

impl Translation {
    pub fn of(pipeline: &Pipeline) -> Option<Translation> {
        let mut this =
            Translation { output: pipeline.output.clone(), ..Self::of_filters(&pipeline.filters, &pipeline.input)? };
        for key in &pipeline.keys {
            let (id, form) = this.key(key)?;
            this.program.keys.push(id);
            this.keys.push(form);
        }
        for call in &pipeline.aggregates {
            this.aggregate(call)?;
        }
        (this.keys.len() + this.states.len() == this.output.fields().len()).then_some(this)
    }

    /// A program that only filters.
    pub fn of_filters(filters: &[Expression], input: &SchemaRef) -> Option<Translation> {
        let mut this = Translation {
            program: Program::default(),
            derived: Vec::new(),
            vocabularies: Vec::new(),
            keys: Vec::new(),
            states: Vec::new(),
            input: input.clone(),
            output: input.clone(),
            visits_left: MAX_VISITS,
        };
        for filter in filters {
            let (then, otherwise) = (this.number(filter)?, this.add(Expr::Integer(0)));
            // A later filter sees only the rows that the earlier ones keep.
            let guarded = this.program.filter.map(|condition| this.add(Expr::If { condition, then, otherwise }));
            this.program.filter = guarded.or(Some(then));
        }
        Some(this)
    }

    pub(super) fn add(&mut self, expr: Expr) -> Id {
        self.program.add(expr)
    }

    pub(super) fn type_of(&self, expr: &Expression) -> Option<DataType> {
        expr.data_type(&self.input).ok()
    }

    pub(super) fn class_of(&self, expr: &Expression) -> Option<Class> {
        class_of(&self.type_of(expr)?)
    }

    pub(super) fn null(&mut self, class: Class) -> Id {
        let null = self.add(Expr::Null);
        if class == Class::Float { self.add(Expr::ToFloat(null)) } else { null }
    }

    /// An expression of [`Class::Integer`] or [`Class::Float`].
    pub(super) fn number(&mut self, expr: &Expression) -> Option<Id> {
        self.visits_left = self.visits_left.checked_sub(1)?;
        let class = self.class_of(expr).filter(|class| *class != Class::String)?;
        if let Some(column) = expr.downcast_ref::<Column>() {
            return Some(self.add(Expr::Column(column.index())));
        }
        if let Some(literal) = expr.downcast_ref::<Literal>() {
            let array = literal.value().to_array().ok()?;
            return Some(match class {
                _ if array.is_null(0) => self.null(class),
                Class::Float => self.add(Expr::Float(arrays::floats(&array)?.first()?.to_bits())),
                _ => self.add(Expr::Integer(*arrays::integers(&array)?.first()?)),
            });
        }
        if self.is_best_looked_up(expr) {
            return self.look_up(expr, None);
        }
        self.attempt(|this| this.compute(expr, class)).or_else(|| self.look_up(expr, None))
    }

    /// Integers that are equal where `expr`'s values are, and with `ordered` also order as they do.
    pub(super) fn comparable(&mut self, expr: &Expression, ordered: bool, merge_zeros: bool) -> Option<(Id, Form)> {
        match self.class_of(expr)? {
            Class::Integer => Some((self.number(expr)?, Form::Itself)),
            Class::Float => {
                let value = self.number(expr)?;
                Some((self.add(Expr::Rank { value, merge_zeros }), Form::Rank))
            }
            Class::String => {
                let vocabulary = self.vocabulary(expr, ordered)?;
                Some((self.word(expr, vocabulary)?, Form::Word(vocabulary)))
            }
        }
    }

    /// Anything that is NULL where `expr` is.
    pub(super) fn presence(&mut self, expr: &Expression) -> Option<Id> {
        match (expr.downcast_ref::<Column>(), self.class_of(expr)?) {
            (Some(column), _) => Some(self.add(Expr::Column(column.index()))),
            (None, Class::String) => Some(self.comparable(expr, false, false)?.0),
            (None, _) => self.number(expr),
        }
    }

    /// Keys should lie close together, to index a table. So a multiple, such as a midnight, is counted in its unit,
    /// and what is looked up anyway, such as the first day of a month, is numbered.
    fn key(&mut self, expr: &Expression) -> Option<(Id, Form)> {
        let computed = self.attempt(|this| {
            let (id, form) = this.comparable(expr, false, true)?;
            match *this.program.expr(id) {
                Expr::Lookup { .. } if form == Form::Itself => None,
                Expr::Arithmetic(Arithmetic::Multiply, count, unit)
                    if let Expr::Integer(unit) = *this.program.expr(unit) =>
                {
                    Some((count, Form::Multiple(unit)))
                }
                _ => Some((id, form)),
            }
        });
        computed.or_else(|| {
            let vocabulary = self.vocabulary(expr, false)?;
            Some((self.look_up(expr, Some(vocabulary))?, Form::Word(vocabulary)))
        })
    }

    /// Runs `f`, and undoes what it has added if it fails.
    fn attempt<T>(&mut self, f: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let (exprs, derived, vocabularies) = (self.program.exprs().len(), self.derived.len(), self.vocabularies.len());
        let result = f(self);
        if result.is_none() {
            self.program.truncate(exprs);
            self.derived.truncate(derived);
            self.vocabularies.truncate(vocabularies);
        }
        result
    }

    fn compute(&mut self, expr: &Expression, class: Class) -> Option<Id> {
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            self.binary(expr, binary)
        } else if let Some(case) = expr.downcast_ref::<CaseExpr>() {
            self.case(case, class, &mut Self::number)
        } else if let Some(list) = expr.downcast_ref::<InListExpr>() {
            let found = self.in_list(list)?;
            Some(if list.negated() { self.add(Expr::Not(found)) } else { found })
        } else if let Some(not) = expr.downcast_ref::<NotExpr>() {
            let operand = self.number(not.arg())?;
            Some(self.add(Expr::Not(operand)))
        } else if expr.is::<IsNullExpr>() || expr.is::<IsNotNullExpr>() {
            let operand = self.presence(expr.children()[0])?;
            let null = self.add(Expr::IsNull(operand));
            Some(if expr.is::<IsNullExpr>() { null } else { self.add(Expr::Not(null)) })
        } else {
            self.function(expr)
        }
    }

    fn binary(&mut self, expr: &Expression, binary: &BinaryExpr) -> Option<Id> {
        let (left, right) = (binary.left(), binary.right());
        let comparison = match *binary.op() {
            operator @ (Operator::And | Operator::Or) => {
                let mut operands = Vec::new();
                self.operands(expr, operator, &mut operands)?;
                return Some(self.add(if operator == Operator::And {
                    Expr::And(operands)
                } else {
                    Expr::Or(operands)
                }));
            }
            operator @ (Operator::IsDistinctFrom | Operator::IsNotDistinctFrom) => {
                let (a, b) = self.pair(left, right, false)?;
                let nulls = [a, b].map(|id| self.add(Expr::IsNull(id)));
                let (condition, then) = (self.add(Expr::Or(nulls.into())), self.add(Expr::And(nulls.into())));
                let otherwise = self.add(Expr::Compare(Comparison::Equal, a, b));
                let same = self.add(Expr::If { condition, then, otherwise });
                return Some(if operator == Operator::IsDistinctFrom { self.add(Expr::Not(same)) } else { same });
            }
            Operator::Eq => Comparison::Equal,
            Operator::NotEq => Comparison::NotEqual,
            Operator::Lt => Comparison::Less,
            Operator::LtEq => Comparison::LessOrEqual,
            Operator::Gt => Comparison::Greater,
            Operator::GtEq => Comparison::GreaterOrEqual,
            _ => return None,
        };
        self.compare(comparison, left, right)
    }

    /// The operands of a chain of AND, or of OR.
    fn operands(&mut self, expr: &Expression, operator: Operator, out: &mut Vec<Id>) -> Option<()> {
        match expr.downcast_ref::<BinaryExpr>() {
            Some(binary) if *binary.op() == operator && !self.is_best_looked_up(expr) => {
                self.operands(binary.left(), operator, out)?;
                self.operands(binary.right(), operator, out)
            }
            _ => self.number(expr).map(|id| out.push(id)),
        }
    }

    fn compare(&mut self, comparison: Comparison, left: &Expression, right: &Expression) -> Option<Id> {
        let (a, b) = self.pair(left, right, !matches!(comparison, Comparison::Equal | Comparison::NotEqual))?;
        Some(self.add(Expr::Compare(comparison, a, b)))
    }

    fn pair(&mut self, left: &Expression, right: &Expression, ordered: bool) -> Option<(Id, Id)> {
        (self.type_of(left)? == self.type_of(right)?).then_some(())?;
        Some(match self.comparable(left, ordered, true)? {
            (a, Form::Word(vocabulary)) => (a, self.word(right, vocabulary)?),
            (a, _) => (a, self.comparable(right, ordered, true)?.0),
        })
    }

    fn in_list(&mut self, list: &InListExpr) -> Option<Id> {
        let (class, items) = (self.class_of(list.expr())?, list.list());
        if class == Class::String || !items.iter().all(|item| item.is::<Literal>()) {
            // A list tells -0 from 0, and a comparison does not.
            (class != Class::Float && items.len() <= MAX_COMPARED_ITEMS).then_some(())?;
            let equal =
                items.iter().map(|item| self.compare(Comparison::Equal, list.expr(), item)).collect::<Option<_>>()?;
            return Some(self.add(Expr::Or(equal)));
        }
        let (mut members, mut any_null) = (Vec::new(), false);
        for item in items {
            (self.type_of(item)? == self.type_of(list.expr())?).then_some(())?;
            let array = item.downcast_ref::<Literal>()?.value().to_array().ok()?;
            any_null |= array.is_null(0);
            match class {
                Class::Float => {
                    members.extend(arrays::floats(&array)?.into_iter().map(|v| i128::from(rank_of_float(v, false))))
                }
                _ => members.extend(arrays::integers(&array)?),
            }
        }
        let (value, _) = self.comparable(list.expr(), false, false)?;
        let found = self.add(Expr::In(value, members.into_iter().sorted().dedup().collect()));
        let null = self.add(Expr::Null);
        Some(if any_null { self.add(Expr::Or(vec![found, null])) } else { found })
    }

    fn case(
        &mut self,
        case: &CaseExpr,
        class: Class,
        arm: &mut dyn FnMut(&mut Self, &Expression) -> Option<Id>,
    ) -> Option<Id> {
        let mut otherwise = match case.else_expr() {
            Some(otherwise) => arm(self, otherwise)?,
            None => self.null(class),
        };
        for (when, then) in case.when_then_expr().iter().rev() {
            let condition = match case.expr() {
                Some(subject) => {
                    self.number(&(Arc::new(BinaryExpr::new(subject.clone(), Operator::Eq, when.clone())) as _))?
                }
                None => self.number(when)?,
            };
            let then = arm(self, then)?;
            otherwise = self.add(Expr::If { condition, then, otherwise });
        }
        Some(otherwise)
    }

    fn vocabulary(&mut self, expr: &Expression, ordered: bool) -> Option<usize> {
        self.vocabularies.push((self.type_of(expr)?, ordered));
        Some(self.vocabularies.len() - 1)
    }

    /// The number of a string expression's value in `vocabulary`.
    fn word(&mut self, expr: &Expression, vocabulary: usize) -> Option<Id> {
        self.visits_left = self.visits_left.checked_sub(1)?;
        (self.type_of(expr)? == self.vocabularies[vocabulary].0).then_some(())?;
        let case = expr.downcast_ref::<CaseExpr>().filter(|_| !self.is_best_looked_up(expr));
        let by_arms = |this: &mut Self| this.case(case?, Class::String, &mut |this, arm| this.word(arm, vocabulary));
        self.attempt(by_arms).or_else(|| self.look_up(expr, Some(vocabulary)))
    }

    /// Whether `expr` depends on no column, on one of strings, or on one through a long CASE.
    fn is_best_looked_up(&self, expr: &Expression) -> bool {
        let long = expr.downcast_ref::<CaseExpr>().is_some_and(|case| case.when_then_expr().len() > MAX_COMPUTED_ARMS);
        let suits = |column: Column| match class_of(self.input.field(column.index()).data_type()) {
            Some(Class::String) => true,
            Some(Class::Integer) => long,
            _ => false,
        };
        collect_columns(expr).into_iter().at_most_one().is_ok_and(|column| column.is_none_or(suits))
    }

    fn look_up(&mut self, expr: &Expression, vocabulary: Option<usize>) -> Option<Id> {
        let source = collect_columns(expr).into_iter().at_most_one().ok()?.map(|column| {
            let data_type = self.input.field(column.index()).data_type().clone();
            Source { column: column.index(), unit: unit_of(expr, &data_type), data_type }
        });
        let argument = match &source {
            None => self.add(Expr::Integer(0)),
            Some(source) if class_of(&source.data_type)? == Class::Float => return None,
            Some(source) => {
                let column = self.add(Expr::Column(source.column));
                self.divided(Rounding::Down, column, source.unit)
            }
        };
        let only_column = |node: Expression| match node.is::<Column>() {
            true => Ok(Transformed::yes(Arc::new(Column::new("value", 0)) as Expression)),
            false => Ok(Transformed::no(node)),
        };
        let derived = Derived { expr: expr.clone().transform_up(only_column).ok()?.data, source, vocabulary };
        let table = self.derived.iter().position(|other| *other == derived).unwrap_or_else(|| {
            self.derived.push(derived);
            self.derived.len() - 1
        });
        Some(self.add(Expr::Lookup { table, argument }))
    }
}
