//! From a table's values to the numbers that a model takes.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// Rarer values of a text column all count as none of these.
const MAX_CATEGORIES: usize = 32;

#[derive(Clone, Debug)]
pub enum Column {
    /// NaN stands for NULL.
    Numbers(Vec<f64>),
    Texts(Vec<Option<String>>),
}

/// How one column becomes features.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Input {
    /// One feature, with a mean of 0 and a deviation of 1.
    Number { mean: f64, deviation: f64 },
    /// One feature for each, which is 0 or 1.
    Categories(Vec<String>),
}

/// A column of numbers for each feature. NaN stands for a missing value.
#[derive(Clone, Default)]
pub(crate) struct Features {
    pub columns: Vec<Vec<f64>>,
    pub rows: usize,
}

impl Column {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Numbers(values) => values.len(),
            Self::Texts(values) => values.len(),
        }
    }

    pub(crate) fn pick(&self, rows: &[usize]) -> Self {
        match self {
            Self::Numbers(values) => Self::Numbers(pick(values, rows)),
            Self::Texts(values) => Self::Texts(pick(values, rows)),
        }
    }

    pub(crate) fn order(&self, one: usize, other: usize) -> std::cmp::Ordering {
        match self {
            Self::Numbers(values) => values[one].total_cmp(&values[other]),
            Self::Texts(values) => values[one].cmp(&values[other]),
        }
    }
}

impl Input {
    pub fn of(column: &Column) -> Self {
        match column {
            Column::Numbers(values) => {
                let known = values.iter().copied().filter(|value| value.is_finite()).collect_vec();
                let count = known.len().max(1) as f64;
                let mean = known.iter().sum::<f64>() / count;
                let deviation = (known.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
                // What is left of a constant is the mean's rounding.
                Self::Number { mean, deviation: if deviation > mean.abs() * 1e-12 { deviation } else { 1.0 } }
            }
            Column::Texts(values) => {
                let counts = values.iter().flatten().counts().into_iter().filter(|(_, count)| *count > 1);
                let commonest = counts.sorted_by_key(|(text, count)| (std::cmp::Reverse(*count), *text));
                Self::Categories(commonest.take(MAX_CATEGORIES).map(|(text, _)| text.clone()).collect())
            }
        }
    }

    pub fn width(&self) -> usize {
        if let Self::Categories(all) = self { all.len() } else { 1 }
    }
}

impl Features {
    /// Each column is of its input's kind.
    pub fn of(inputs: &[Input], columns: &[Column]) -> Self {
        let mut features = Self { columns: Vec::new(), rows: columns.first().map_or(0, Column::len) };
        for pair in inputs.iter().zip(columns) {
            match pair {
                (Input::Number { mean, deviation }, Column::Numbers(values)) => {
                    let scaled = values.iter().map(|value| (value - mean) / deviation);
                    features.columns.push(scaled.map(|it| if it.is_finite() { it } else { f64::NAN }).collect());
                }
                (Input::Categories(all), Column::Texts(values)) => features.columns.extend(
                    all.iter().map(|own| values.iter().map(|value| f64::from(value.as_ref() == Some(own))).collect()),
                ),
                (input, _) => features.columns.extend(vec![vec![f64::NAN; features.rows]; input.width()]),
            }
        }
        features
    }

    pub fn pick(&self, rows: &[usize]) -> Self {
        Self { columns: self.columns.iter().map(|values| pick(values, rows)).collect(), rows: rows.len() }
    }
}

pub(crate) fn pick<T: Clone>(values: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().map(|row| values[*row].clone()).collect()
}
