//! A trained model, as it is stored.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::input::{Column, Features, Input};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Predictor {
    pub(crate) inputs: Vec<Input>,
    pub(crate) scores: Scores,
    /// The target's values, as text. Empty for a regression.
    pub classes: Vec<String>,
}

/// One for a regression or for the second of two classes, and otherwise one for each class.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scores(pub Vec<Score>);

/// Of a class, the logarithm of its odds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Score {
    pub base: f64,
    /// One for each feature, or none.
    pub weights: Vec<f64>,
    /// Each starts at its first node.
    pub trees: Vec<Vec<Node>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Node {
    Leaf(f64),
    /// A feature, a threshold, and the next node for a value that is less, one that is not, and one that is missing.
    Split(usize, f64, [usize; 3]),
}

impl Predictor {
    /// For each row, the number that a regression predicts, or each class's probability.
    pub fn predict(&self, columns: &[Column]) -> Vec<Vec<f64>> {
        self.scores.predict(&Features::of(&self.inputs, columns), self.classes.len())
    }

    /// Of one row's probabilities. The first class wins a tie.
    pub fn likeliest(probabilities: &[f64]) -> usize {
        probabilities.iter().position_min_by(|one, other| other.total_cmp(one)).unwrap_or_default()
    }
}

impl Scores {
    pub fn predict(&self, features: &Features, classes: usize) -> Vec<Vec<f64>> {
        let predict = |row| {
            let mut scores = self.0.iter().map(|score| score.of(features, row)).collect_vec();
            if classes == 0 {
                return scores;
            } else if classes == 2 {
                scores.insert(0, 0.0);
            }
            let highest = scores.iter().copied().fold(f64::MIN, f64::max);
            scores.iter_mut().for_each(|score| *score = (*score - highest).exp());
            let total: f64 = scores.iter().sum();
            scores.into_iter().map(|odds| odds / total).collect()
        };
        (0..features.rows).map(predict).collect()
    }
}

impl Score {
    fn of(&self, features: &Features, row: usize) -> f64 {
        let terms = self.weights.iter().zip(&features.columns).map(|(weight, values)| weight * values[row]);
        let leaf = |tree: &Vec<Node>| {
            let mut node = &tree[0];
            loop {
                match node {
                    Node::Leaf(value) => return *value,
                    Node::Split(feature, threshold, next) => {
                        let value = features.columns[*feature][row];
                        node = &tree[next[if value.is_nan() { 2 } else { usize::from(value >= *threshold) }]];
                    }
                }
            }
        };
        // A missing value counts as the mean, which is 0.
        self.base + terms.filter(|term| !term.is_nan()).sum::<f64>() + self.trees.iter().map(leaf).sum::<f64>()
    }
}
