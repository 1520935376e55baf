//! `mayfly demo`: loads a wholesaler's orders into a schema of their own, and runs the sample queries on them.

mod data;

use std::time::Instant;

use mayfly_catalog::{Error, Progress, Result, SqlState};
use mayfly_warehouse::split_script;

use self::data::{SCHEMA, TABLES, Table};
use crate::connection::Connection;
use crate::destination::{Destination, Embedded};
use crate::output::{Stop, Style, print_line, time_and_cost};
use crate::progress_bar::ProgressBar;

macro_rules! samples {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../../samplequeries/", $name)))),*] };
}

const SAMPLES: &[(&str, &str)] = samples![
    "1-pricing-summary.sql",
    "2-one-month.sql",
    "3-revenue-by-nation.sql",
    "4-best-customers.sql",
    "5-late-deliveries.sql",
    "6-fan-out.sql",
];

pub async fn run(embedded: Embedded) -> Result<(), Stop> {
    let location = embedded.location.clone();
    let mut connection = Connection::open(Destination::Embedded(embedded)).await?;
    let outcome = show(&mut connection, &location).await;
    connection.close().await;
    outcome
}

async fn show(connection: &mut Connection, location: &str) -> Result<(), Stop> {
    print_line(&format!("Sample data (TPC-H) goes in the schema {SCHEMA} of the warehouse {location}\n"))?;
    let started = Instant::now();
    let cost_usd = load(connection).await?;
    print_line(&format!("\nReady ({})\n", time_and_cost(started.elapsed().as_secs_f64() * 1000.0, cost_usd)))?;

    let (mut elapsed_ms, mut cost_usd) = (0.0, 0.0);
    for (name, sql) in SAMPLES {
        print_line(&format!("== samplequeries/{name}\n\n{sql}"))?;
        for statement in split_script(sql)? {
            let stats = connection.print(statement, Style::default()).await?.stats;
            elapsed_ms += stats.elapsed_ms;
            cost_usd += stats.cost_usd;
        }
    }
    print_line(&format!("All the samples together: {}.", time_and_cost(elapsed_ms, cost_usd)))?;
    print_line("Costs are estimates of the same work on AWS Lambda and S3. Now ask your own question:\n")?;
    let location = location.replace('\'', r"'\''");
    print_line(&format!("  mayfly sql -w '{location}' -c 'select count(*) from {SCHEMA}.orders'"))
}

/// Makes what is missing, and returns the cost. A table that has rows is never changed, whoever made it.
async fn load(connection: &mut Connection) -> Result<f64, Stop> {
    let folder = tempfile::tempdir().map_err(|cause| Error::io("making a temporary folder", &cause))?;
    let mut cost_usd = connection.run(&format!("CREATE SCHEMA IF NOT EXISTS {SCHEMA}")).await?.stats.cost_usd;
    for table in TABLES {
        let name = table.name;
        if !prepare(connection, table).await? {
            print_line(&format!("  {name:<9} is there already"))?;
            continue;
        }
        let path = folder.path().join(format!("{name}.tbl"));
        tokio::task::block_in_place(|| {
            let _bar = ProgressBar::start(&Progress::default());
            table.write(&path).map_err(|cause| Error::io(path.display(), &cause))
        })?;
        let path = path.display().to_string().replace('\\', r"\\").replace('\'', "''");
        let summary = connection.run(&format!("COPY {SCHEMA}.{name} FROM '{path}'")).await?;
        let rows = summary.tag.trim_start_matches("COPY ");
        print_line(&format!(
            "  {name:<9} {rows:>7} rows ({})",
            time_and_cost(summary.stats.elapsed_ms, summary.stats.cost_usd)
        ))?;
        cost_usd += summary.stats.cost_usd;
    }
    Ok(cost_usd)
}

/// Creates the table if need be, and says whether it is empty, as it also is after an interrupted demo.
async fn prepare(connection: &mut Connection, Table { name, columns, layout, .. }: &Table) -> Result<bool> {
    connection.run(&format!("CREATE TABLE IF NOT EXISTS {SCHEMA}.{name} ({}) {layout}", columns.join(", "))).await?;
    let found = connection.run(&format!("SELECT * FROM {SCHEMA}.{name} LIMIT 1")).await?;
    let names = columns.iter().map(|column| column.split(' ').next().unwrap_or_default());
    if !names.eq(found.columns.iter().map(|column| column.name.as_str())) {
        let message =
            format!("{SCHEMA}.{name} exists and is not the demo's table; give the demo another warehouse with -w");
        return Err(Error::new(SqlState::DUPLICATE_TABLE, message));
    }
    Ok(found.tag == "SELECT 0")
}
