//! `mayfly load`: makes tables from files and loads them, in one transaction of the SQL that it prints.

mod inputs;
mod script;

use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Authority, Error, Progress, Result, SqlState, Store};
use mayfly_dialect::copy::Encoding;
use mayfly_sources::{Access, Hints, Inference, Inferred};

use self::inputs::Input;
use crate::connection::Connection;
use crate::destination::Destination;
use crate::interrupt;
use crate::output::{Stop, print_harmless};
use crate::progress_bar::ProgressBar;

const FILES_OPENED_AHEAD: usize = 16;

#[derive(clap::Args)]
pub struct LoadArgs {
    /// Files or folders, here or in s3://: CSV and the like, JSON, Parquet, ORC or Avro
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    /// The one table for all of them [default: a table for each, named after it]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    table: Option<String>,
    /// Print the SQL, and run none of it
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    text: TextArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "If the files leave it in doubt")]
struct TextArgs {
    /// What parts the fields: one character, or tab
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// Quotes are data, and enclose nothing
    #[arg(long)]
    no_quotes: bool,
    /// The first row holds the columns' names
    #[arg(long, conflicts_with = "no_header")]
    header: bool,
    /// The first row is data
    #[arg(long)]
    no_header: bool,
    /// Lines above the first row, such as a title
    #[arg(long, value_name = "LINES")]
    skip: Option<u32>,
    /// Also load rows that look empty, or like a second header or totals
    #[arg(long)]
    all_rows: bool,
    /// utf-8, utf-16, utf-16le, utf-16be, windows-1252 or latin-1
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<Encoding>,
    /// What marks a missing value, besides an empty field
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    /// How dates are written, such as DD/MM/YYYY
    #[arg(long, value_name = "PATTERN")]
    date_format: Option<String>,
    /// How timestamps are written, such as 'DD/MM/YYYY HH24:MI'
    #[arg(long, value_name = "PATTERN")]
    time_format: Option<String>,
}

pub async fn run(arguments: LoadArgs, destination: Destination) -> Result<(), Stop> {
    let mut connection = Connection::open(destination).await?;
    let _session = interrupt::Running::start();
    let outcome = load(arguments, &mut connection).await;
    if connection.transaction().is_some() {
        interrupt::clear();
        // Closing would roll it back too, with a warning that is meant for scripts.
        let _ = connection.run("ROLLBACK").await;
    }
    connection.close().await;
    outcome
}

async fn load(LoadArgs { files, table, dry_run, text }: LoadArgs, connection: &mut Connection) -> Result<(), Stop> {
    let access = match connection {
        Connection::Embedded { warehouse, .. } => Access::unconfined(warehouse.store().clone(), true),
        Connection::Stack(_) => {
            if let Some(local) = files.iter().find(|file| !file.contains("://")) {
                let message =
                    format!("a stack cannot read {local}; copy it to S3, or give the stack's warehouse with -w");
                return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message).into());
            }
            // The stack guards its own warehouse.
            Access::unconfined(Store::open(".").await?, false)
        }
    };
    let (hints, mut statements) = (text.into_hints(), Vec::new());
    for input in inputs::find(&files, table.as_deref(), &access).await? {
        let columns = match connection.run(&format!("SELECT * FROM {} LIMIT 0", input.table)).await {
            Ok(summary) => Some(summary.columns),
            Err(error) if error.state == SqlState::UNDEFINED_TABLE => None,
            Err(error) => return Err(error.into()),
        };
        let (is_new, progress) = (columns.is_none(), Progress::default());
        let inference = Inference::new(columns, hints.clone(), progress.clone())?;
        let inferred = interrupt::cancelable(infer(&input, inference, &access, &progress), &progress).await?;
        input.check(&inferred, is_new)?;
        statements.extend(script::statements(&input.table, &inferred, is_new));
    }
    let mut rows = 0;
    for sql in ["BEGIN".to_owned()].into_iter().chain(statements).chain(["COMMIT".to_owned()]) {
        say(&format!("{sql};"))?;
        if !dry_run
            && let Some(Ok(count)) =
                connection.run(&sql).await.map_err(with_flag)?.tag.strip_prefix("COPY ").map(str::parse::<u64>)
        {
            rows += count;
        }
    }
    if dry_run { Ok(()) } else { say(&format!("-- Loaded {rows} row{}", if rows == 1 { "" } else { "s" })) }
}

async fn infer(input: &Input, mut inference: Inference, access: &Access, progress: &Progress) -> Result<Inferred> {
    let (_bar, authority) = (ProgressBar::start(progress), Authority::default());
    progress.expect(input.files.iter().map(|file| file.size).sum());
    let open = |at: usize| input.files[at].clone().open(&authority, &access.warehouse);
    let mut files = stream::iter(0..input.files.len()).map(open).buffered(FILES_OPENED_AHEAD);
    while let Some(file) = files.try_next().await? {
        inference.add(&file).await?;
    }
    Ok(inference.finish())
}

/// COPY's advice names COPY's options.
fn with_flag(mut error: Error) -> Error {
    let flags = [("DATEFORMAT", "--date-format"), ("TIMEFORMAT", "--time-format"), ("NULL AS", "--null")];
    if let Some((option, flag)) = flags.into_iter().find(|(option, _)| error.message.contains(option)) {
        error.message += &format!(" (here {option} is {flag})");
    } else if error.state == SqlState::GENERATED_ALWAYS {
        error.message += "; to keep the file's values, run the SQL from --dry-run with EXPLICIT_IDS added to its COPY";
    }
    error
}

/// The load goes on if nobody reads what it says.
fn say(text: &str) -> Result<(), Stop> {
    match text.split('\n').try_for_each(print_harmless) {
        Err(Stop::PipeClosed { .. }) => Ok(()),
        outcome => outcome,
    }
}

impl TextArgs {
    fn into_hints(self) -> Hints {
        let Self { delimiter, no_quotes, header, no_header, skip, all_rows, encoding, null, date_format, time_format } =
            self;
        let (header, skip) = ((header || no_header).then_some(header), skip.map(u64::from));
        Hints { delimiter, no_quotes, header, skip, all_rows, encoding, null, date_format, time_format }
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\r\n\"".contains(byte) => Ok(*byte),
        _ => Err("give one ASCII character other than a quote or a line end, or the word tab"),
    }
}

fn encoding(name: &str) -> Result<Encoding, &'static str> {
    Encoding::named(name).ok_or("give utf-8, utf-16, utf-16le, utf-16be, windows-1252 or latin-1")
}
