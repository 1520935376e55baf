//! Fitting one kind of model: `smartcore` does the linear ones, and `forust` the boosted trees.

use forust_ml::objective::ObjectiveType;
use forust_ml::sampler::SampleMethod;
use forust_ml::{GradientBooster, Matrix};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};
use smartcore::linalg::basic::arrays::Array;
use smartcore::linalg::basic::matrix::DenseMatrix;
use smartcore::linear::logistic_regression::{LogisticRegression, LogisticRegressionParameters};
use smartcore::linear::ridge_regression::{RidgeRegression, RidgeRegressionParameters};

use crate::input::Features;
use crate::predictor::{Node, Score, Scores};

/// As in scikit-learn.
const LINEAR_PENALTY: f64 = 1.0;
/// A linear model has so few weights that more rows than this many for each would only cost time.
const ROWS_PER_WEIGHT: usize = 2000;
const MAX_LINEAR_CELLS: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Method {
    Linear,
    Trees(Boosting),
}

/// XGBoost's hyperparameters. The default has its defaults.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Boosting {
    pub num_round: f64,
    pub eta: f64,
    pub max_depth: f64,
    pub min_child_weight: f64,
    pub gamma: f64,
    pub alpha: f64,
    pub lambda: f64,
    pub subsample: f64,
    pub colsample_bytree: f64,
}

impl Default for Boosting {
    fn default() -> Self {
        Self {
            num_round: 100.0,
            eta: 0.3,
            max_depth: 6.0,
            min_child_weight: 1.0,
            gamma: 0.0,
            alpha: 0.0,
            lambda: 1.0,
            subsample: 1.0,
            colsample_bytree: 1.0,
        }
    }
}

impl Boosting {
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (place, least, most) = match name {
            "num_round" => (&mut self.num_round, 1.0, 2000.0),
            "eta" => (&mut self.eta, 0.0001, 1.0),
            "max_depth" => (&mut self.max_depth, 1.0, 16.0),
            "min_child_weight" => (&mut self.min_child_weight, 0.0, 1e9),
            "gamma" => (&mut self.gamma, 0.0, 1e9),
            "alpha" => (&mut self.alpha, 0.0, 1e9),
            "lambda" => (&mut self.lambda, 0.0, 1e9),
            "subsample" => (&mut self.subsample, 0.01, 1.0),
            "colsample_bytree" => (&mut self.colsample_bytree, 0.01, 1.0),
            _ => return Err(Error::unsupported(format!("the hyperparameter {}", name.to_uppercase()))),
        };
        *place = value.trim().parse().ok().filter(|value| (least..=most).contains(value)).ok_or_else(|| {
            let message = format!("{} takes a number from {least} to {most}", name.to_uppercase());
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
        })?;
        Ok(())
    }

    fn fit(&self, features: &Matrix<f64>, target: &[f64], objective: ObjectiveType) -> Result<Score> {
        let mut booster = GradientBooster::default()
            .set_objective_type(objective)
            .set_iterations(self.num_round as usize)
            .set_learning_rate(self.eta as f32)
            .set_max_depth(self.max_depth as usize)
            .set_min_leaf_weight(self.min_child_weight as f32)
            .set_gamma(self.gamma as f32)
            .set_l1(self.alpha as f32)
            .set_l2(self.lambda as f32)
            .set_subsample(self.subsample as f32)
            .set_sample_method(if self.subsample < 1.0 { SampleMethod::Random } else { SampleMethod::None })
            .set_colsample_bytree(self.colsample_bytree)
            .set_parallel(false);
        booster.fit_unweighted(features, target, None).map_err(failed)?;
        let trees = booster.trees.iter().map(|tree| {
            let nodes = tree.nodes.iter().map(|it| match it.is_leaf {
                true => Node::Leaf(it.weight_value.into()),
                false => {
                    Node::Split(it.split_feature, it.split_value, [it.left_child, it.right_child, it.missing_node])
                }
            });
            nodes.collect()
        });
        Ok(Score { base: booster.base_score, weights: Vec::new(), trees: trees.collect() })
    }
}

impl Method {
    /// `target` has numbers or, if there are `classes`, their places. Each class is in it, and rows are in no order.
    pub(crate) fn fit(
        &self,
        features: &Features,
        target: &[f64],
        classes: usize,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<Scores> {
        let Self::Trees(boosting) = self else { return go_on().and_then(|()| linear(features, target, classes)) };
        let values = features.columns.concat();
        let matrix = Matrix::new(&values, features.rows, features.columns.len());
        if classes == 0 {
            return go_on()
                .and_then(|()| boosting.fit(&matrix, target, ObjectiveType::SquaredLoss))
                .map(|it| Scores(vec![it]));
        }
        let against_the_rest = |class: usize| {
            let is_it = target.iter().map(|own| f64::from(*own == class as f64)).collect_vec();
            go_on().and_then(|()| boosting.fit(&matrix, &is_it, ObjectiveType::LogLoss))
        };
        (usize::from(classes == 2)..classes).map(against_the_rest).try_collect().map(Scores)
    }
}

fn linear(features: &Features, target: &[f64], classes: usize) -> Result<Scores> {
    let width = features.columns.len();
    let most = (ROWS_PER_WEIGHT * width * classes.max(1)).min(MAX_LINEAR_CELLS / width).max(2 * width);
    // A rare class must not be left out.
    let rare = (0..classes).filter_map(|class| target.iter().position(|own| *own == class as f64));
    let rows = (0..features.rows.min(most)).chain(rare.filter(|row| *row >= most)).collect_vec();
    let cells = rows.iter().flat_map(|row| features.columns.iter().map(|values| values[*row]));
    let cells = cells.map(|value| if value.is_nan() { 0.0 } else { value }).collect();
    let matrix = DenseMatrix::new(rows.len(), width, cells, false).map_err(failed)?;
    let target = crate::input::pick(target, &rows);
    if classes == 0 {
        // The library fits no intercept unless it scales the features itself, which it refuses for a constant one.
        let base = target.iter().sum::<f64>() / target.len() as f64;
        let means =
            (0..width).map(|at| (0..rows.len()).map(|row| matrix.get((row, at))).sum::<f64>() / rows.len() as f64);
        let means = means.collect_vec();
        let cells = matrix.iter().zip(means.iter().cycle()).map(|(value, mean)| value - mean).collect();
        let centred = DenseMatrix::new(rows.len(), width, cells, false).map_err(failed)?;
        let parameters = RidgeRegressionParameters::default().with_alpha(LINEAR_PENALTY).with_normalize(false);
        let fitted = RidgeRegression::fit(&centred, &target.iter().map(|it| it - base).collect_vec(), parameters);
        let weights = fitted.map_err(failed)?.coefficients().iter().copied().collect_vec();
        let base = base - weights.iter().zip(means).map(|(weight, mean)| weight * mean).sum::<f64>();
        return Ok(Scores(vec![Score { base, weights, trees: Vec::new() }]));
    }
    let places = target.iter().map(|place| *place as u32).collect_vec();
    let parameters = LogisticRegressionParameters::default().with_alpha(LINEAR_PENALTY);
    let fitted = LogisticRegression::fit(&matrix, &places, parameters).map_err(failed)?;
    let score = |class| Score {
        base: *fitted.intercept().get((class, 0)),
        weights: (0..width).map(|at| *fitted.coefficients().get((class, at))).collect(),
        trees: Vec::new(),
    };
    Ok(Scores((0..if classes == 2 { 1 } else { classes }).map(score).collect()))
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(SqlState::DATA_EXCEPTION, format!("the model cannot be trained on these rows: {cause}"))
}
