//! Choosing a model. Each candidate predicts rows that it was not fitted on, and the best is then fitted on all.

use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::input::{Features, Input, pick};
use crate::{Boosting, Column, Method, Metric, Predictor};

const MIN_ROWS: usize = 20;
const MAX_CLASSES: usize = 100;
/// Whole numbers with more values than this are taken for amounts, unless the user says otherwise.
const GUESSED_CLASSES: usize = 20;
const FOLDS: usize = 5;
/// With fewer rows a fifth would be too few to judge by, so each fifth is held out in turn.
const ROWS_FOR_ONE_FOLD: usize = 10_000;
/// Of features, each of which takes 8 bytes in several copies.
const MAX_CELLS: usize = 40_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Problem {
    Regression,
    Binary,
    Multiclass,
}

/// What is `None` is chosen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recipe {
    pub problem: Option<Problem>,
    pub objective: Option<Metric>,
    pub tries_linear: bool,
    pub tries_trees: bool,
    pub boosting: Option<Boosting>,
}

pub struct Trained {
    pub predictor: Predictor,
    pub method: Method,
    pub objective: Metric,
    /// On the rows that were held out.
    pub metrics: Vec<(Metric, f64)>,
    pub rows: usize,
    pub held_out: usize,
}

/// `labels` are the target's values as text, and `amounts` the same as numbers, if they are. The same rows give the
/// same model in any order. `go_on` is asked between fits.
pub fn train(
    recipe: &Recipe,
    columns: &[Column],
    (labels, amounts): (&[String], Option<&[f64]>),
    go_on: &dyn Fn() -> Result<()>,
) -> Result<Trained> {
    if labels.len() < MIN_ROWS {
        return Err(unfit(format!("a model needs {MIN_ROWS} rows whose target is not NULL, and has {}", labels.len())));
    }
    let classes = classes_of(recipe.problem, labels, amounts)?;
    let objective = recipe.objective.unwrap_or(Metric::all(classes.len())[0]);
    if !Metric::all(classes.len()).contains(&objective) {
        return Err(unfit(format!(
            "the objective {} does not suit this problem; name the PROBLEM_TYPE",
            objective.name()
        )));
    }
    let place = |row: usize| classes.iter().position(|class| *class == labels[row]).unwrap_or_default() as f64;
    let target_of = |row: usize| amounts.filter(|_| classes.is_empty()).map_or_else(|| place(row), |it| it[row]);

    let by_content = |one: &usize, other: &usize| {
        columns.iter().fold(labels[*one].cmp(&labels[*other]), |order, it| order.then_with(|| it.order(*one, *other)))
    };
    let mut rows = (0..labels.len()).sorted_by(by_content).collect_vec();
    rows.shuffle(&mut StdRng::seed_from_u64(0));
    let columns = columns.iter().map(|column| column.pick(&rows)).collect_vec();
    let (inputs, target) = (columns.iter().map(Input::of).collect_vec(), rows.into_iter().map(target_of).collect_vec());
    match inputs.iter().map(Input::width).sum::<usize>() {
        0 => return Err(unfit("no column but the target has a value twice, so there is nothing to learn from".into())),
        width if width * target.len() > MAX_CELLS => {
            let message = format!("the rows have over {MAX_CELLS} features, with their texts' values; lower MAX_CELLS");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        _ => {}
    }
    let (features, folds) = (Features::of(&inputs, &columns), folds(&target, classes.len()));

    let mut trials = Vec::new();
    for method in recipe.candidates(features.columns.len() < target.len() / 2) {
        let (mut truth, mut predicted) = (Vec::new(), Vec::new());
        for (held, kept) in &folds {
            let scores = method.fit(&features.pick(kept), &pick(&target, kept), classes.len(), go_on)?;
            predicted.extend(scores.predict(&features.pick(held), classes.len()));
            truth.extend(pick(&target, held));
        }
        let metrics = Metric::all(classes.len()).iter().map(|it| (*it, it.of(&truth, &predicted))).collect_vec();
        trials.push((objective.merit(objective.of(&truth, &predicted)), method, metrics));
    }
    // The simplest comes first, and wins a tie.
    let best = trials.into_iter().min_by(|one, other| other.0.total_cmp(&one.0));
    let (_, method, metrics) = best.ok_or_else(|| Error::internal("no kind of model was tried"))?;
    let scores = method.fit(&features, &target, classes.len(), go_on)?;
    let held_out = folds.iter().map(|(held, _)| held.len()).sum();
    Ok(Trained {
        predictor: Predictor { inputs, scores, classes },
        method,
        objective,
        metrics,
        rows: target.len(),
        held_out,
    })
}

impl Recipe {
    fn candidates(&self, suits_linear: bool) -> Vec<Method> {
        let gentle = Boosting { eta: 0.1, ..Boosting::default() };
        let deep = Boosting { num_round: 200.0, subsample: 0.8, colsample_bytree: 0.8, ..gentle };
        let trees =
            self.boosting.map_or_else(|| vec![Boosting { max_depth: 3.0, ..gentle }, deep], |given| vec![given]);
        let linear = (self.tries_linear && (suits_linear || !self.tries_trees)).then_some(Method::Linear);
        linear.into_iter().chain(trees.into_iter().filter(|_| self.tries_trees).map(Method::Trees)).collect()
    }
}

/// In the order of their values. There are none for a regression.
fn classes_of(problem: Option<Problem>, labels: &[String], amounts: Option<&[f64]>) -> Result<Vec<String>> {
    let firsts = (0..labels.len()).unique_by(|row| &labels[*row]).take(MAX_CLASSES + 1);
    let by_value = |one: &usize, other: &usize| match amounts {
        Some(amounts) => amounts[*one].total_cmp(&amounts[*other]),
        None => labels[*one].cmp(&labels[*other]),
    };
    let classes = pick(labels, &firsts.sorted_by(by_value).collect_vec());
    let are_amounts = |it: &[f64]| classes.len() > GUESSED_CLASSES || it.iter().any(|amount| amount.fract() != 0.0);
    match (problem, amounts, classes.len()) {
        (.., 1) => Err(unfit("the target has only one value, so there is nothing to predict".into())),
        (_, Some(amounts), _) if !amounts.iter().all(|amount| amount.is_finite()) => {
            Err(unfit("the target has a value that is NaN or infinite; leave out those rows".into()))
        }
        (Some(Problem::Regression), None, _) => Err(unfit("a regression needs a target that is a number".into())),
        (Some(Problem::Regression), ..) => Ok(Vec::new()),
        (None, Some(amounts), _) if are_amounts(amounts) => Ok(Vec::new()),
        (.., count) if count > labels.len() / 2 => Err(unfit("most values of the target come only once".into())),
        (Some(Problem::Binary), _, 3..) => Err(unfit("BINARY_CLASSIFICATION needs a target with two values".into())),
        (.., count) if count > MAX_CLASSES => Err(unfit(format!("the target has more than {MAX_CLASSES} classes"))),
        _ => Ok(classes),
    }
}

/// The rows that are held out and those that are not, for each trial. A class is spread evenly, and one that has a
/// single row is never held out.
fn folds(target: &[f64], classes: usize) -> Vec<(Vec<usize>, Vec<usize>)> {
    let class = |row: &usize| if classes == 0 { 0 } else { target[*row] as usize };
    let (sizes, mut fold_of) = ((0..target.len()).counts_by(|row| class(&row)), vec![None; target.len()]);
    for (turn, row) in (0..target.len()).filter(|row| sizes[&class(row)] > 1).sorted_by_key(class).enumerate() {
        fold_of[row] = Some(turn % FOLDS);
    }
    let count = if target.len() < ROWS_FOR_ONE_FOLD { FOLDS } else { 1 };
    (0..count).map(|fold| (0..target.len()).partition(|row| fold_of[*row] == Some(fold))).collect()
}

fn unfit(message: String) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}
