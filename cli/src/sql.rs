//! `mayfly sql`: one session, which stops at the first error unless it is at a prompt.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use mayfly_catalog::Error;
use mayfly_warehouse::split_script;
use tokio::sync::oneshot;

use crate::connection::Connection;
use crate::destination::Destination;
use crate::output::{Stop, Style};
use crate::script::Script;
use crate::{interrupt, prompt};

#[derive(clap::Args)]
pub struct SqlArgs {
    /// Run these statements
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    command: Option<String>,
    /// Run the statements in this file; - is standard input
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    style: Style,
}

pub async fn run(SqlArgs { command, file, style }: SqlArgs, destination: Destination) -> Result<(), Stop> {
    let script = match (&command, file) {
        (Some(_), _) => None,
        (_, Some(path)) if path.as_os_str() != "-" => Some(Script::file(&path)?),
        (_, None) if io::stdin().is_terminal() => None,
        _ => Some(Script::standard_input()),
    };
    let mut connection = Connection::open(destination).await?;
    let _session = interrupt::Running::start();
    let outcome = match (command, script) {
        (Some(sql), _) => run_text(&mut connection, &sql, style).await,
        (_, Some(script)) => run_script(&mut connection, script, style).await,
        _ => prompt::run(&mut connection, style).await,
    };
    // The error comes before the warning that it leads to.
    let outcome = outcome.map_err(Stop::report);
    connection.close().await;
    outcome
}

/// Runs statements until one fails.
pub async fn run_text(connection: &mut Connection, sql: &str, style: Style) -> Result<(), Stop> {
    let mut statements = split_script(sql)?.into_iter();
    while let Some(statement) = statements.next() {
        match connection.print(statement, style).await {
            Err(Stop::PipeClosed { .. }) => return Err(Stop::PipeClosed { work_left: statements.len() > 0 }),
            outcome => outcome?,
        };
    }
    Ok(())
}

async fn run_script(connection: &mut Connection, mut script: Script, style: Style) -> Result<(), Stop> {
    while let (rest, Some(sql)) = read(script).await? {
        match run_text(connection, &sql, style).await {
            Err(Stop::PipeClosed { work_left: false }) => {
                let sql = read(rest).await?.1.unwrap_or_default();
                return Err(Stop::PipeClosed { work_left: !split_script(&sql)?.is_empty() });
            }
            outcome => outcome?,
        }
        script = rest;
    }
    Ok(())
}

/// Reads on a thread that nothing waits for, so that Ctrl-C ends the session even while the input is silent.
async fn read(mut script: Script) -> Result<(Script, Option<String>), Stop> {
    let (sender, receiver) = oneshot::channel();
    let reader = move || drop(sender.send(script.read().map(|sql| (script, sql))));
    std::thread::Builder::new().spawn(reader).map_err(|cause| Error::io("starting threads", &cause))?;
    tokio::select! {
        read = receiver => Ok(read.map_err(Error::internal)??),
        _ = interrupt::requested() => Err(Stop::Interrupted),
    }
}
