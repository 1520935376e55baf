//! Aggregate and window functions: their type rules, and the accumulators where DataFusion's answer differently.

mod accumulators;
mod array_agg;
mod collected;
mod custom;
mod dynamic;
mod lengths;
mod listagg;
mod moments;
mod percentile;
mod picks;
mod sketches;
mod total;
pub(crate) mod windows;

use std::sync::Arc;

use datafusion::functions_aggregate as builtin;
use datafusion::functions_aggregate::bit_and_or_xor::{bit_and_udaf, bit_or_udaf};
use datafusion::functions_aggregate::bool_and_or::{bool_and_udaf, bool_or_udaf};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr, WindowFrame, WindowFunctionDefinition, WindowUDF, lit};
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result};

use custom::Custom;
pub use total::Aggregate;

use crate::functions::kernel::Kernel;
use crate::functions::no_such_function;
use crate::reference::Entry;
use crate::rules::Typed;
use crate::types::{Family, MAX_PRECISION};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function::new(&["count"], count).doc(
        "COUNT(*)\nCOUNT(value)\nAPPROXIMATE COUNT(DISTINCT value)",
        "The number of rows, or of values that are not NULL. `APPROXIMATE` gives the exact number too.",
    ),
    Function::new(&["sum"], |call| total(call, Aggregate::Sum)).doc(
        "SUM(number)",
        "The total of numbers or intervals: a `BIGINT` of integers, and a decimal of 38 digits of decimals.",
    ),
    Function::new(&["avg"], |call| total(call, Aggregate::Avg))
        .doc("AVG(number)", "The mean, in the type of `SUM`. That of integers or decimals is truncated."),
    Function::new(&["min"], |call| extreme(call, Aggregate::FloatMin, min_udaf()))
        .doc("MIN(value)", "The least value."),
    Function::new(&["max"], |call| extreme(call, Aggregate::FloatMax, max_udaf()))
        .doc("MAX(value)", "The greatest value."),
    Function::new(&["any_value"], |call| extreme(call, Aggregate::FloatMin, min_udaf()))
        .doc("ANY_VALUE(value)", "One of the values."),
    Function::new(&["bool_and", "every"], |call| logical(call, bool_and_udaf(), min_udaf()))
        .doc("BOOL_AND(condition)", "Whether all are true. An integer is true unless it is 0."),
    Function::new(&["bool_or"], |call| logical(call, bool_or_udaf(), max_udaf()))
        .doc("BOOL_OR(condition)", "Whether any is true."),
    Function::new(&["bit_and"], |call| bitwise(call, bit_and_udaf()))
        .doc("BIT_AND(integer)", "The bits that are set in all values."),
    Function::new(&["bit_or"], |call| bitwise(call, bit_or_udaf()))
        .doc("BIT_OR(integer)", "The bits that are set in any value."),
    Function::new(&["var_samp", "variance"], |call| statistic(call, Aggregate::VarSamp))
        .doc("VAR_SAMP(number)", "The variance of a sample, as a `DOUBLE PRECISION`; NULL for one value."),
    Function::new(&["var_pop"], |call| statistic(call, Aggregate::VarPop))
        .doc("VAR_POP(number)", "The variance of a population."),
    Function::new(&["stddev_samp", "stddev"], |call| statistic(call, Aggregate::StddevSamp))
        .doc("STDDEV_SAMP(number)", "The square root of `VAR_SAMP`."),
    Function::new(&["stddev_pop"], |call| statistic(call, Aggregate::StddevPop))
        .doc("STDDEV_POP(number)", "The square root of `VAR_POP`."),
    Function::new(&["percentile_cont"], |call| percentile::within_group(call, true)).doc(
        "PERCENTILE_CONT(fraction) WITHIN GROUP (ORDER BY value)",
        "The number, date or timestamp that far through the values, between two of them if need be.",
    ),
    Function::new(&["median"], percentile::median).doc("MEDIAN(value)", "The same for the fraction 0.5."),
    Function::new(&["percentile_disc"], |call| percentile::within_group(call, false)).doc(
        "[APPROXIMATE] PERCENTILE_DISC(fraction) WITHIN GROUP (ORDER BY value)",
        "The first value by which that share of the values is reached. It is always exact.",
    ),
    Function::new(&["listagg"], listagg::bind).doc(
        "LISTAGG([DISTINCT] value [, delimiter]) [WITHIN GROUP (ORDER BY ...)]",
        "The values as one text of at most 65,535 bytes, without NULLs and empty strings.",
    ),
    Function::new(&["string_agg"], listagg::bind)
        .doc("STRING_AGG(value, delimiter [ORDER BY ...])", "The same, with empty strings and of any length."),
    Function::new(&["array_agg"], array_agg::bind).doc(
        "ARRAY_AGG(value [ORDER BY ...])",
        "A [Postgres array](system-tables.md#postgress-types) of the values, NULLs too.",
    ),
    Function::new(&["hll"], sketches::count)
        .doc("HLL(value)", "About how many distinct values there are, by a [sketch](text.md#sketches)."),
    Function::new(&["hll_create_sketch"], sketches::create)
        .doc("HLL_CREATE_SKETCH(value)", "The `HLLSKETCH` of the values; an empty one if there are none."),
    Function::new(&["hll_combine"], sketches::combine)
        .doc("HLL_COMBINE(sketch)", "The sketch of all the values that went into the sketches."),
    Function::new(&["first_value"], |call| pick(call, builtin::first_last::first_value_udaf()))
        .doc("FIRST_VALUE(value ORDER BY ...)", "The value in the group's first row."),
    Function::new(&["last_value"], |call| pick(call, builtin::first_last::last_value_udaf()))
        .doc("LAST_VALUE(value ORDER BY ...)", "The value in the group's last row."),
    Function::new(&["grouping", "grouping_id"], grouping)
        .doc("GROUPING(key, ...)", "A bit for each key, which is 1 if the row's grouping set leaves that key out."),
];

pub(crate) const KERNELS: [Kernel; 1] = [listagg::RECORD];

/// An aggregate or window function.
pub(crate) struct Function {
    pub entry: Entry,
    bind: fn(Call) -> Result<Typed>,
}

impl Function {
    const fn new(names: &'static [&'static str], bind: fn(Call) -> Result<Typed>) -> Self {
        Self { entry: Entry::new(names, "", ""), bind }
    }

    const fn doc(self, usage: &'static str, summary: &'static str) -> Self {
        Self { entry: Entry::new(self.entry.names, usage, summary), ..self }
    }
}

/// A call of an aggregate or window function, with its clauses bound.
#[derive(Clone, Default)]
pub(crate) struct Call<'a> {
    pub name: &'a str,
    /// `count(*)` has one argument, a constant.
    pub args: Vec<Typed>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    /// From WITHIN GROUP, or from an ORDER BY among the arguments.
    pub order: Vec<Order>,
    pub ignore_nulls: bool,
    pub over: Option<Over>,
}

#[derive(Clone)]
pub(crate) struct Order {
    pub value: Typed,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone)]
pub(crate) struct Over {
    pub partition: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub frame: WindowFrame,
}

impl Order {
    pub(crate) fn sort(self) -> SortExpr {
        SortExpr::new(self.value.strict_key(), !self.descending, self.nulls_first)
    }
}

impl Call<'_> {
    pub(crate) fn is_known(name: &str) -> bool {
        FUNCTIONS.iter().chain(windows::FUNCTIONS).any(|function| function.entry.names.contains(&name))
    }

    pub(crate) fn bind(self) -> Result<Typed> {
        let find = |list: &'static [Function]| list.iter().find(|function| function.entry.names.contains(&self.name));
        match self.over.as_ref().and(find(windows::FUNCTIONS)).or(find(FUNCTIONS)) {
            Some(function) => dynamic::dynamically(self, function.bind),
            None => Err(crate::error::syntax(format!("{} is a window function, and needs an OVER clause", self.name))),
        }
    }

    fn arguments<const N: usize>(&mut self) -> Result<[Typed; N]> {
        std::mem::take(&mut self.args).try_into().map_err(|args: Vec<Typed>| no_such_function(self.name, &args))
    }

    /// The only argument, as the type that `choose` gives for its own.
    fn argument(&mut self, choose: impl Fn(SqlType) -> Option<SqlType>) -> Result<Typed> {
        let [value] = self.arguments()?;
        let wanted =
            choose(value.sql_type).or([Integer, Boolean].into_iter().find_map(&choose).filter(|_| value.is_untyped()));
        match wanted {
            Some(sql_type) => value.coerce(sql_type),
            None => Err(no_such_function(self.name, &[value])),
        }
    }

    /// For an aggregate to which the order of its rows makes no difference.
    fn finish(mut self, function: Arc<AggregateUDF>, args: Vec<Expr>) -> Result<Expr> {
        self.order.clear();
        self.finish_ordered(function, args)
    }

    fn finish_ordered(self, function: Arc<AggregateUDF>, args: Vec<Expr>) -> Result<Expr> {
        if self.over.is_some() {
            return self.finish_window(WindowFunctionDefinition::AggregateUDF(function), args);
        }
        let nulls =
            (self.ignore_nulls && function.supports_null_handling_clause()).then_some(NullTreatment::IgnoreNulls);
        let order = self.order.into_iter().map(Order::sort).collect();
        Ok(Expr::AggregateFunction(AggregateFunction::new_udf(
            function,
            args,
            self.distinct,
            self.filter.map(Box::new),
            order,
            nulls,
        )))
    }

    fn finish_window(self, fun: WindowFunctionDefinition, mut args: Vec<Expr>) -> Result<Expr> {
        let over = self.over.ok_or_else(|| Error::internal("a window function has no window"))?;
        let is_aggregate = matches!(fun, WindowFunctionDefinition::AggregateUDF(_));
        if !self.order.is_empty() || self.distinct || self.filter.is_some() && !is_aggregate {
            let clause = if self.distinct {
                "DISTINCT"
            } else if self.order.is_empty() {
                "FILTER"
            } else {
                "WITHIN GROUP"
            };
            return Err(Error::unsupported(format!("{clause} in the window function {}", self.name)));
        }
        // Every aggregate skips NULLs, and an encoded plan would lose a window's filter.
        if let Some(filter) = self.filter {
            let value = std::mem::take(&mut args[0]);
            args[0] =
                Expr::Case(datafusion::logical_expr::Case::new(None, vec![(Box::new(filter), Box::new(value))], None));
        }
        let params = WindowFunctionParams {
            args,
            window_frame: over.frame,
            partition_by: over.partition,
            order_by: over.order,
            filter: None,
            null_treatment: None,
            distinct: false,
        };
        Ok(WindowFunction { fun, params }.into())
    }
}

/// A plain aggregate of one argument, for rules that rewrite a query.
pub(crate) fn aggregate(name: &str, value: Typed) -> Result<Typed> {
    Call { name, args: vec![value], ..Call::default() }.bind()
}

/// One value to stand for those that have the same key.
pub(crate) fn representative(value: &Typed) -> Typed {
    value.with_expr(min_udaf().call(vec![value.expr.clone()]))
}

pub(crate) fn registry() -> Vec<Arc<AggregateUDF>> {
    let custom = [percentile::CONTINUOUS, percentile::DISCRETE, listagg::JOIN, sketches::GATHER].map(Custom::udf);
    let ours = Aggregate::ALL.map(Aggregate::udf).into_iter().chain(custom);
    builtin::all_default_aggregate_functions().into_iter().chain(ours).collect()
}

pub(crate) fn window_registry() -> Vec<Arc<WindowUDF>> {
    let ours = picks::Pick::ALL.map(picks::Pick::udf);
    datafusion::functions_window::all_default_window_functions().into_iter().chain(ours).collect()
}

fn count(mut call: Call) -> Result<Typed> {
    let [value] = call.arguments()?;
    // DataFusion answers `count(1)` from statistics, if the 1 is a BIGINT.
    let counts_rows = !call.distinct && value.constant().is_some_and(|constant| !constant.is_null());
    let arg = if counts_rows {
        lit(1i64)
    } else if call.distinct {
        value.strict_key()
    } else {
        value.expr
    };
    Ok(Typed::new(call.finish(builtin::count::count_udaf(), vec![arg])?, BigInt))
}

fn total(mut call: Call, aggregate: Aggregate) -> Result<Typed> {
    let value = call.argument(|sql_type| match sql_type {
        Real => Some(Double),
        _ => (sql_type.is_number() || sql_type == Interval).then_some(sql_type),
    })?;
    if call.distinct && value.sql_type == Interval {
        return Err(Error::unsupported(format!("{} of DISTINCT intervals", call.name)));
    }
    let returns = match value.sql_type {
        Decimal { scale, .. } => Decimal { precision: MAX_PRECISION, scale },
        own @ (Double | Interval) => own,
        _ => BigInt,
    };
    Ok(Typed::new(call.finish(aggregate.udf(), vec![value.expr])?, returns))
}

fn extreme(mut call: Call, of_floats: Aggregate, of_others: Arc<AggregateUDF>) -> Result<Typed> {
    let value = call.argument(Some)?;
    call.distinct = false;
    if !value.orders_as_held() {
        let ranked = value.clone().ranked();
        return Ok(value.unranked(ranked.with_expr(call.finish(of_others, vec![ranked.expr.clone()])?)));
    }
    if value.sql_type.is_float() {
        let sql_type = value.sql_type;
        return Typed::new(call.finish(of_floats.udf(), vec![value.coerce(Double)?.expr])?, Double).coerce(sql_type);
    }
    Ok(value.with_expr(call.finish(of_others, vec![value.expr.clone()])?))
}

/// Only MIN and MAX can slide.
fn logical(mut call: Call, grouped: Arc<AggregateUDF>, sliding: Arc<AggregateUDF>) -> Result<Typed> {
    let value = call.argument(|sql_type| (sql_type == Boolean || sql_type.is_integer()).then_some(Boolean))?;
    call.distinct = false;
    let function = if call.over.is_some() { sliding } else { grouped };
    Ok(Typed::boolean(call.finish(function, vec![value.expr])?))
}

fn bitwise(mut call: Call, function: Arc<AggregateUDF>) -> Result<Typed> {
    let value = call
        .argument(|sql_type| sql_type.is_number().then_some(if sql_type.is_integer() { sql_type } else { BigInt }))?;
    call.distinct = false;
    Ok(Typed::new(call.finish(function, vec![value.expr])?, value.sql_type))
}

fn statistic(mut call: Call, aggregate: Aggregate) -> Result<Typed> {
    let value = call.argument(|sql_type| sql_type.is_number().then_some(Double))?;
    Ok(Typed::new(call.finish(aggregate.udf(), vec![value.expr])?, Double))
}

fn pick(mut call: Call, function: Arc<AggregateUDF>) -> Result<Typed> {
    let value = call.argument(Some)?;
    call.distinct = false;
    Ok(value.with_expr(call.finish_ordered(function, vec![value.expr.clone()])?))
}

fn grouping(mut call: Call) -> Result<Typed> {
    if !(1..32).contains(&call.args.len()) || call.over.is_some() || call.distinct || call.filter.is_some() {
        return Err(no_such_function(call.name, &call.args));
    }
    let args = std::mem::take(&mut call.args).into_iter().map(|arg| arg.expr).collect();
    Ok(Typed::new(call.finish(builtin::grouping::grouping_udaf(), args)?, Integer))
}
