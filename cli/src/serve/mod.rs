//! `mayfly serve`: the Postgres port and the HTTP port, over one warehouse. docs/serving.md describes it.

mod listener;
mod newcomers;
mod pg;
mod tls;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use mayfly_api::{Access, Api};
use mayfly_catalog::{Error, Progress, Result};
use mayfly_dialect::DATABASE;
use mayfly_warehouse::execution::InProcess;
use mayfly_warehouse::upkeep::Report;
use mayfly_warehouse::{News, Timer, Warehouse};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::listener::HttpListener;
use self::tls::Tls;
use crate::destination::{DestinationArgs, Embedded};
use crate::output::{self, Stop, print_line};
use crate::{deploy, interrupt};

/// For commits under way to end, and for sessions to free their locks.
const SHUTDOWN_TIME: Duration = Duration::from_secs(15);
const UPKEEP_SECONDS: u32 = 3600;
const FOLDER_TICK: Duration = Duration::from_secs(1);
/// Each costs two requests.
const BUCKET_TICK: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The address to listen on, such as 0.0.0.0 for all. Clients on other machines must use TLS.
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDRESS")]
    host: String,
    /// The port for psql, drivers and BI tools; 0 picks a free one
    #[arg(long, default_value_t = 5439, value_name = "PORT")]
    pg_port: u16,
    /// The port of the console and the HTTP API; 0 picks a free one
    #[arg(long, default_value_t = 8080, value_name = "PORT")]
    http_port: u16,
    /// The certificate and its chain, in PEM [default: a self-signed one, kept in ~/.mayfly_tls]
    #[arg(long, requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Serve the warehouse of this deployed stack, and hand large statements to it
    #[arg(long, value_name = "NAME")]
    stack: Option<String>,
    /// Seconds between runs of upkeep; 0 for none [default: 3600, or with --stack none, for that has its own]
    #[arg(long, value_name = "SECONDS")]
    maintain_every: Option<u32>,
    /// Whether it runs load jobs and pipelines by itself, and prints their events
    #[arg(long, default_value = "on", value_parser = ["on", "off"])]
    timer: String,
}

pub async fn run(arguments: ServeArgs, destination: DestinationArgs) -> Result<(), Stop> {
    let shutdown = interrupt::shutdown()?;
    let tls = match arguments.tls_cert.as_deref().zip(arguments.tls_key.as_deref()) {
        Some((certificate, key)) => Tls::from_files(certificate, key)?,
        None => Tls::self_signed(&arguments.host)?,
    };
    let (pg_port, pg_address) = listen(&arguments.host, arguments.pg_port, "--pg-port").await?;
    let (http_port, http_address) = listen(&arguments.host, arguments.http_port, "--http-port").await?;
    let warehouse = open(arguments.stack.as_deref(), destination).await?;
    let timer = Timer::new(warehouse.clone()).await?;
    // Last, so that no failure to start can lose the password.
    let first_login = warehouse.first_password().await?;
    print_line(&greeting(&warehouse, pg_address, http_address, &tls, first_login))?;

    let scheduler = Arc::new(InProcess::new(warehouse.clone()));
    let api = Api {
        settings: scheduler.settings.clone(),
        scheduler: scheduler.clone(),
        warehouse: warehouse.clone(),
        access: Access::Keys,
    };
    // Only a listener that is tapped can tell the router its peers.
    let http_port = HttpListener::new(http_port, tls.http).tap_io(|_| {});
    let http = axum::serve(http_port, api.router().into_make_service_with_connect_info::<SocketAddr>());
    let http = http.with_graceful_shutdown(shutdown.clone().cancelled_owned()).into_future();
    let pg = pg::serve(pg_port, tls.postgres, warehouse.clone(), shutdown.clone());
    let period_seconds = arguments.maintain_every.unwrap_or(if arguments.stack.is_some() { 0 } else { UPKEEP_SECONDS });
    let period = if warehouse.store().is_local() { FOLDER_TICK } else { BUCKET_TICK };
    tokio::spawn(keep_journal(warehouse.clone(), period));
    if arguments.timer == "on" {
        tokio::spawn(shutdown.clone().run_until_cancelled_owned(keep_time(timer, period)));
    }
    tokio::spawn(shutdown.clone().run_until_cancelled_owned(keep_up(warehouse.clone(), period_seconds)));
    let runs = async {
        shutdown.cancelled().await;
        scheduler.shut_down().await;
    };
    tokio::select! {
        (served, ..) = async { tokio::join!(http, pg, runs) } => {
            served.map_err(|cause| Error::io("the HTTP port", &cause))?;
        }
        () = out_of_time(&shutdown) => output::say("WARNING: some connections did not end in time, and were cut"),
    }
    warehouse.flush_journal(Duration::ZERO).await;
    Ok(())
}

async fn open(stack: Option<&str>, destination: DestinationArgs) -> Result<Warehouse> {
    let Some(stack) = stack else { return destination.only_embedded()?.open(true).await };
    let embedded = destination.of_stack()?;
    let (location, machine) = deploy::find(stack).await?;
    Ok(Embedded { location, ..embedded }.open(true).await?.with_stack(Arc::new(machine)))
}

async fn listen(host: &str, port: u16, flag: &str) -> Result<(TcpListener, SocketAddr)> {
    let listening = TcpListener::bind((host, port)).await;
    listening.and_then(|listener| listener.local_addr().map(|address| (listener, address))).map_err(|cause| {
        let error = Error::io(format!("listening on {host}, port {port}"), &cause);
        Error::new(error.state, format!("{}; choose another with --host or {flag}", error.message))
    })
}

fn greeting(
    warehouse: &Warehouse,
    pg: SocketAddr,
    http: SocketAddr,
    tls: &Tls,
    login: Option<(String, String)>,
) -> String {
    let scheme = if is_local(http.ip()) { "http" } else { "https" };
    let mut lines = vec![
        format!("Warehouse:     {}", warehouse.store().location()),
        format!("Postgres port: {pg}"),
        format!("HTTP port:     {scheme}://{http}"),
        format!("Console:       {scheme}://{}/console", reachable(http)),
    ];
    lines.extend(tls.certificate.iter().map(|path| format!("Certificate:   {}", path.display())));
    if let Some((user, password)) = &login {
        lines.extend([format!("User:          {user}"), format!("Password:      {password}"), String::new()]);
        lines.push("The password is shown only this once. ALTER USER sets another, from `mayfly sql` too.".into());
        lines.push("For the HTTP API and the Data API, make a key with CREATE ACCESS KEY.".into());
    }
    let host = if pg.ip().is_unspecified() { "localhost".into() } else { pg.ip().to_string() };
    let user = login.as_ref().map_or(mayfly_catalog::ADMIN, |(user, _)| user);
    lines.push(format!("Ready. Connect with: psql -h {host} -p {} -U {user} {DATABASE}", pg.port()));
    lines.join("\n")
}

fn reachable(address: SocketAddr) -> String {
    if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() }
}

/// Whether a peer with this address may do without TLS.
fn is_local(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// Whenever upkeep stops, it has changed no row, so it may be dropped.
async fn keep_up(warehouse: Warehouse, period_seconds: u32) {
    if period_seconds == 0 {
        return;
    }
    let warn = |error: Error| output::say(&format!("WARNING: upkeep failed: {}", error.message));
    loop {
        tokio::time::sleep(Duration::from_secs(period_seconds.into())).await;
        let tell = |report: Report| report.error().into_iter().for_each(warn);
        if let Err(error) = warehouse.maintain(&Progress::default(), tell).await {
            warn(error);
        }
    }
}

async fn keep_journal(warehouse: Warehouse, period: Duration) {
    loop {
        tokio::time::sleep(period).await;
        warehouse.flush_journal(Duration::ZERO).await;
    }
}

/// Runs jobs and pipelines, and prints each event as a line of JSON.
async fn keep_time(mut timer: Timer, period: Duration) {
    let mut last_failure = None;
    loop {
        let news = timer.tick().await.unwrap_or_else(|error| vec![News::Failure(error)]);
        for news in news {
            match news {
                // A server goes on though nobody reads its output.
                News::Event(event) => drop(print_line(&event.to_string())),
                News::Failure(error) if last_failure.replace(error.clone()).as_ref() != Some(&error) => {
                    output::say(&format!("WARNING: {}", error.message));
                }
                News::Failure(_) => {}
            }
        }
        if !timer.wait(period).await {
            tokio::time::sleep(period).await;
        }
    }
}

async fn out_of_time(shutdown: &CancellationToken) {
    shutdown.cancelled().await;
    tokio::time::sleep(SHUTDOWN_TIME).await;
}
