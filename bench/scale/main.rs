//! Models TPC-H on a stack at a large scale, from metadata alone. Exits with 1 if a limit of AWS's would be broken.
//!
//!     cargo run --bin scale -- SCALE [QUERY...]
//!
//! The tables go to standard output, and a line for each wave to standard error.
//! docs/scale.md has the assumptions. `MAYFLY_PRICES` overrides the prices.

use mayfly_bench::{Assumptions, Figures, LAMBDA_AND_STEP_FUNCTIONS, Outcome, Tables, Trace};
use mayfly_warehouse::bill::Prices;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "give a scale from 100 to 20000, and then any of the queries 1 to 22";

fn main() -> Outcome<()> {
    let numbers: Result<Vec<usize>, _> = std::env::args().skip(1).map(|text| text.parse()).collect();
    let numbers = numbers.map_err(|_| USAGE)?;
    let Some((&scale @ 100..=20_000, named)) = numbers.split_first() else { return Err(USAGE.into()) };
    let queries = if named.is_empty() { (1..=22).collect() } else { named.to_vec() };
    if queries.iter().any(|query| !(1..=22).contains(query)) {
        return Err(USAGE.into());
    }
    let runtime = mayfly_warehouse::runtime()?;
    runtime.block_on(runtime.spawn(report(scale, queries)))?
}

async fn report(scale: usize, queries: Vec<usize>) -> Outcome<()> {
    let (folder, prices) = (tempfile::tempdir()?, Prices::from_env()?);
    let tables = Tables::make(folder.path(), scale as f64).await?;
    let (paced, free) = (Assumptions::default(), Assumptions { prefixes: f64::INFINITY, ..Assumptions::default() });
    println!("Modelled: TPC-H at scale {scale}, {:.0} GB stored\n\n{paced:?}\n", tables.stored_bytes() / 1e9);
    println!(
        "| Query | Waves | Tasks | GETs | PUTs | Seconds | Dollars | Seconds, split | Dollars, split | Athena | RPU-seconds |"
    );
    println!("|---|{}", "---:|".repeat(10));
    let (mut totals, mut worst, mut broken) = ([0.0; 10], [0.0f64; 10], Vec::new());
    for query in queries {
        let trace = Trace::of(&tables, query).await?;
        let (paced, free) = (Figures::of(&trace, &paced), Figures::of(&trace, &free));
        let cells = [
            paced.waves.len() as f64,
            paced.tasks as f64,
            paced.usage.s3_gets as f64,
            paced.usage.s3_puts as f64,
            paced.seconds,
            paced.dollars(&prices),
            free.seconds,
            free.dollars(&prices),
            paced.athena_dollars(&prices),
            paced.rpu_seconds(&prices),
        ];
        print_row(&format!("Q{query}"), cells);
        paced.waves.iter().zip(1..).for_each(|(line, wave)| eprintln!("Q{query}, wave {wave}: {line}"));
        totals.iter_mut().zip(cells).for_each(|(total, cell)| *total += cell);
        worst.iter_mut().zip(paced.demands.named()).for_each(|(worst, (_, asked))| *worst = worst.max(asked));
        broken.extend(paced.demands.beyond(&LAMBDA_AND_STEP_FUNCTIONS).iter().map(|line| format!("Q{query}: {line}")));
    }
    print_row("All", totals);

    println!("\n| Limit | Worst query | Allowed |\n|---|---:|---:|");
    for ((name, allowed), asked) in LAMBDA_AND_STEP_FUNCTIONS.named().into_iter().zip(worst) {
        println!("| {name} | {asked:.0} | {allowed:.0} |");
    }
    broken.iter().for_each(|line| eprintln!("{line}"));
    if broken.is_empty() { Ok(()) } else { Err("a limit was broken".into()) }
}

fn print_row(name: &str, cells: [f64; 10]) {
    let decimals = [0, 0, 0, 0, 0, 2, 0, 2, 2, 0];
    let cells = cells.iter().zip(decimals).map(|(cell, decimals)| format!(" {cell:.decimals$} |"));
    println!("| {name} |{}", cells.collect::<String>());
}
