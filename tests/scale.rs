//! The model of TPC-H at a large scale, in bench/scale.

use mayfly_bench::{Assumptions, Demands, Figures, LAMBDA_AND_STEP_FUNCTIONS, Tables, Trace};
use mayfly_warehouse::bill::Prices;

use crate::harness::block_on;

#[test]
fn a_scan_and_two_joins_at_scale_300_keep_the_limits_and_each_check_can_fail() {
    let traces = block_on(async {
        let folder = tempfile::tempdir().unwrap();
        let tables = Tables::make(folder.path(), 300.0).await.unwrap();
        let mut traces = Vec::new();
        for query in [6, 13, 14] {
            traces.push(Trace::of(&tables, query).await.unwrap());
        }
        traces
    });
    let [q6, q13, q14] = [0, 1, 2].map(|at| Figures::of(&traces[at], &Assumptions::default()));
    for figures in [&q6, &q13, &q14] {
        assert_eq!(figures.demands.beyond(&LAMBDA_AND_STEP_FUNCTIONS), [""; 0]);
    }
    // One of seven years of 1.8 billion rows, at 4.8 bytes for four columns: 1.25 GB, in tasks of 96 MiB.
    assert!(q6.waves.len() == 1 && (12..=14).contains(&q6.tasks), "{q6:?}");
    assert!((0.006..0.007).contains(&q6.athena_dollars(&Prices::default())), "{q6:?}");
    // The comments of 450 million orders are 10 GB, and two groupings follow.
    assert!(q13.waves.len() >= 3 && q13.demands.workers > 100.0 && q13.demands.connections > 1.0, "{q13:?}");

    assert_eq!(q13.demands.beyond(&Demands::default()).len(), q13.demands.named().len());
    let starved = Figures::of(&traces[1], &Assumptions { prefixes: 1e-4, ..Assumptions::default() });
    assert!(
        starved.demands.beyond(&LAMBDA_AND_STEP_FUNCTIONS).iter().any(|line| line.starts_with("Seconds of a task"))
    );
    assert!(starved.dollars(&Prices::default()) > 10.0 * q13.dollars(&Prices::default()));
}
