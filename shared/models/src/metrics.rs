//! How well predictions match the truth, under the names that SHOW MODEL gives.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smartcore::metrics::{mean_absolute_error, mean_squared_error, r2};

use crate::Predictor;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Metric {
    Mse,
    Mae,
    R2,
    Accuracy,
    /// Of the second of two classes.
    F1,
    F1Macro,
    Auc,
}

impl Metric {
    /// Those that a model with so many classes has. The first is its default objective, as in Redshift.
    pub(crate) fn all(classes: usize) -> &'static [Self] {
        match classes {
            0 => &[Self::Mse, Self::Mae, Self::R2],
            2 => &[Self::F1, Self::Accuracy, Self::F1Macro, Self::Auc],
            _ => &[Self::Accuracy, Self::F1Macro],
        }
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Higher is better.
    pub(crate) fn merit(self, value: f64) -> f64 {
        if matches!(self, Self::Mse | Self::Mae) { -value } else { value }
    }

    pub(crate) fn of(self, truth: &[f64], predicted: &[Vec<f64>]) -> f64 {
        let (truth, last) = (truth.to_vec(), predicted.iter().map(|row| row[row.len() - 1]).collect_vec());
        let chosen = predicted.iter().map(|row| Predictor::likeliest(row) as f64);
        let pairs = truth.iter().copied().zip(chosen).collect_vec();
        let f1 = |class: f64| {
            let hits = pairs.iter().filter(|pair| **pair == (class, class)).count();
            let mentions = pairs.iter().flat_map(|(own, chosen)| [own, chosen]).filter(|it| **it == class).count();
            2.0 * hits as f64 / mentions.max(1) as f64
        };
        match self {
            Self::Mse => mean_squared_error(&truth, &last),
            Self::Mae => mean_absolute_error(&truth, &last),
            Self::R2 => r2(&truth, &last),
            Self::Accuracy => pairs.iter().filter(|(own, chosen)| own == chosen).count() as f64 / pairs.len() as f64,
            Self::F1 => f1(1.0),
            Self::F1Macro => {
                let seen = truth.iter().map(|class| *class as usize).unique().sorted().collect_vec();
                seen.iter().map(|class| f1(*class as f64)).sum::<f64>() / seen.len() as f64
            }
            Self::Auc => area_under_curve(&truth, &last),
        }
    }
}

/// The chance that a row of the second class has a higher score than one of the first. A tie counts half.
fn area_under_curve(truth: &[f64], scores: &[f64]) -> f64 {
    let ranked = scores.iter().zip(truth).sorted_by(|one, other| one.0.total_cmp(other.0)).collect_vec();
    let (mut firsts, mut seconds, mut wins) = (0.0, 0.0, 0.0);
    for tied in ranked.chunk_by(|one, other| one.0 == other.0) {
        let own: f64 = tied.iter().map(|(_, class)| **class).sum();
        let others = tied.len() as f64 - own;
        (wins, firsts, seconds) = (wins + own * (firsts + others / 2.0), firsts + others, seconds + own);
    }
    wins / (firsts * seconds)
}

#[cfg(test)]
mod tests {
    use super::Metric::*;

    #[test]
    fn the_metrics_of_a_classifier_are_those_worked_out_by_hand() {
        let predicted = [0.9, 0.6, 0.4, 0.6, 0.1].map(|second| vec![1.0 - second, second]);
        let values = [Accuracy, F1, F1Macro, Auc].map(|metric| metric.of(&[1.0, 1.0, 1.0, 0.0, 0.0], &predicted));
        assert_eq!(values, [0.6, 2.0 / 3.0, (0.5 + 2.0 / 3.0) / 2.0, 0.75]);
    }
}
