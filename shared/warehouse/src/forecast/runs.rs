//! The last runs of each shape. They are kept in memory, and in the store for other processes. Any may be lost.

use itertools::Itertools;
use mayfly_catalog::{decode, encode, seal, unseal};
use serde::{Deserialize, Serialize};

use super::{Forecast, LEAST_MEMORY_BYTES, Model};
use crate::Warehouse;

const SHAPES_IN_MEMORY: usize = 4096;
const RUNS_KEPT: usize = 16;
/// So many of the runs that are most like the next one predict it.
const NEIGHBOURS: usize = 3;
/// A run says something new if it was further than this from its prediction.
const SURPRISE: f64 = 1.25;
/// For less input a request to the store would be a large part of the statement.
const FOLDER_INPUT_BYTES: u64 = 256 << 10;
const BUCKET_INPUT_BYTES: u64 = 16 << 20;

pub(crate) struct Runs(quick_cache::sync::Cache<u64, Vec<Run>>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Run {
    pub model: Model,
    pub is_spread: bool,
    pub seconds: f64,
    pub work_seconds: f64,
    /// It is measured only in one process.
    pub memory_bytes: Option<f64>,
}

impl Default for Runs {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::new(SHAPES_IN_MEMORY))
    }
}

impl Warehouse {
    /// Oldest first.
    pub(super) async fn past_runs(&self, shape: u64, input_bytes: u64) -> Vec<Run> {
        let known = self.machine.runs.0.get(&shape);
        if known.is_some() || !self.stores_runs(input_bytes) {
            return known.unwrap_or_default();
        }
        let stored = self.cache_store().get(&key(shape)).await.ok().flatten();
        stored.and_then(|bytes| decode(unseal(&bytes, "").ok()?).ok()).unwrap_or_default()
    }

    pub(crate) async fn remember(&self, forecast: &Forecast, seconds: f64, work_seconds: f64, peak_bytes: u64) {
        let Some(shape) = forecast.shape else { return };
        let is_spread = forecast.spread.is_some();
        let memory_bytes = (!is_spread).then_some(LEAST_MEMORY_BYTES + peak_bytes as f64);
        let mut runs = self.machine.runs.0.get(&shape).unwrap_or_else(|| forecast.past.clone());
        runs.push(Run { model: forecast.model, is_spread, seconds, work_seconds, memory_bytes });
        runs.drain(..runs.len().saturating_sub(RUNS_KEPT));
        let is_news =
            runs.len() <= NEIGHBOURS || (seconds / forecast.duration().as_secs_f64()).ln().abs() > SURPRISE.ln();
        if is_news
            && self.stores_runs(forecast.input_bytes)
            && let Ok(bytes) = encode(&runs)
            && let Err(error) = self.cache_store().put_unsynced(&key(shape), seal(&bytes)).await
        {
            tracing::debug!(%error, "a run was not stored");
        }
        self.machine.runs.0.insert(shape, runs);
    }

    fn stores_runs(&self, input_bytes: u64) -> bool {
        input_bytes >= if self.store().is_local() { FOLDER_INPUT_BYTES } else { BUCKET_INPUT_BYTES }
    }
}

/// The median `figure` of the runs whose models are nearest to `model`, or 1 if no run has one. Newer runs are nearer.
pub(super) fn typical(runs: &[Run], model: &Model, figure: impl Fn(&Run) -> Option<f64>) -> f64 {
    let distance = |run: &Run, age: u32| {
        (run.model.seconds / model.seconds).ln().abs()
            + (run.model.cold_share - model.cold_share).abs()
            + 0.02 * f64::from(age)
    };
    let known = runs.iter().rev().zip(0..).filter_map(|(run, age)| Some((distance(run, age), figure(run)?)));
    let mut nearest = known.sorted_by(|a, b| a.0.total_cmp(&b.0)).take(NEIGHBOURS).collect_vec();
    // A run that is far less alike than the best says little, as a cold one does of a warm one.
    let least = nearest.first().map_or(0.0, |(distance, _)| *distance);
    nearest.retain(|(distance, _)| *distance <= least + 0.5);
    let figures = nearest.into_iter().map(|(_, figure)| figure).sorted_by(f64::total_cmp).collect_vec();
    match figures.len() {
        0 => 1.0,
        count => (figures[(count - 1) / 2] * figures[count / 2]).sqrt(),
    }
}

fn key(shape: u64) -> String {
    format!("cache/shapes/{shape:016x}.runs")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(modelled: f64, cold_share: f64, seconds: f64) -> Run {
        let model = Model { seconds: modelled, cold_share, memory_bytes: 1.0 };
        Run { model, is_spread: false, seconds, work_seconds: seconds, memory_bytes: None }
    }

    fn predicted(runs: &[Run], modelled: f64, cold_share: f64) -> f64 {
        modelled * typical(runs, &run(modelled, cold_share, 0.0).model, |run| Some(run.seconds / run.model.seconds))
    }

    #[test]
    fn the_model_stands_until_there_is_a_run_and_is_then_corrected_by_its_ratio() {
        assert_eq!(predicted(&[], 2.0, 0.0), 2.0);
        assert_eq!(predicted(&[run(1.0, 0.0, 3.0)], 2.0, 0.0), 6.0);
    }

    #[test]
    fn one_stalled_run_changes_nothing() {
        assert_eq!(predicted(&[run(1.0, 0.0, 2.0), run(1.0, 0.0, 2.0), run(1.0, 0.0, 50.0)], 1.0, 0.0), 2.0);
    }

    #[test]
    fn cold_runs_predict_cold_ones_and_warm_runs_warm_ones() {
        let runs = [run(4.0, 0.8, 16.0), run(1.0, 0.0, 1.0), run(1.0, 0.0, 1.0)];
        assert_eq!([predicted(&runs, 4.0, 0.8), predicted(&runs, 1.0, 0.0)], [16.0, 1.0]);
    }
}
