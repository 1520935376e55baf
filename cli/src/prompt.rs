//! The prompt: a statement is edited as a whole, however many lines it has, and runs at its semicolon.

use std::path::PathBuf;

use mayfly_catalog::{Error, SqlState};
use mayfly_warehouse::{TransactionStatus, is_complete, split_script};
use rustyline::error::ReadlineError;
use rustyline::history::{FileHistory, History};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, Config, Editor};
use tokio::task::block_in_place;

use crate::connection::Connection;
use crate::interrupt;
use crate::output::{self, Stop, Style};
use crate::sql;

const HISTORY_ENTRIES: usize = 1000;
const HELP: &str =
    "End a statement with ; to run it. Ctrl-C cancels, Ctrl-R searches the history, and \\q or Ctrl-D quits.";
/// A statement with one of these may hold a secret, and stays out of the history.
const SECRET_WORDS: [&str; 5] = ["access_key", "credentials", "password", "symmetric_key", "session_token"];

pub async fn run(connection: &mut Connection, style: Style) -> Result<(), Stop> {
    let mut history = FileHistory::with_config(&config().map_err(terminal_failed)?);
    let mut file = history_path();
    if let Some(path) = file.as_ref().filter(|path| path.exists())
        && let Err(cause) = history.load(path)
    {
        output::say(&format!("The history in {} cannot be read: {cause}", path.display()));
    }
    connection.reach().await?;
    output::say(&format!("Mayfly {}\n{HELP}", env!("CARGO_PKG_VERSION")));
    loop {
        let text = match block_in_place(|| read_entry(&mut history, connection.transaction())) {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(terminal_failed(cause).into()),
        };
        match Entry::of(&text) {
            Entry::Nothing => {}
            Entry::Quit => return Ok(()),
            Entry::Help => output::say(HELP),
            Entry::Unknown => output::say(&format!("{} is not a command here. {HELP}", text.trim())),
            Entry::Sql => {
                interrupt::clear();
                remember(&mut history, &mut file, &text);
                match sql::run_text(connection, &text, style).await {
                    Err(Stop::Failed(error)) => output::report(&error),
                    outcome => outcome?,
                }
            }
        }
    }
}

#[derive(PartialEq)]
enum Entry {
    Nothing,
    Quit,
    Help,
    Unknown,
    Sql,
}

impl Entry {
    fn of(text: &str) -> Self {
        match text.trim().trim_end_matches(';').to_ascii_lowercase().as_str() {
            "" => Self::Nothing,
            "\\q" | "quit" | "exit" => Self::Quit,
            "\\?" | "\\h" | "help" => Self::Help,
            other if other.starts_with('\\') => Self::Unknown,
            _ => Self::Sql,
        }
    }
}

/// Makes Enter start a new line until the statement is whole.
struct WholeStatements;

impl Validator for WholeStatements {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let text = context.input();
        let is_only_comments = || split_script(text).is_ok_and(|statements| statements.is_empty());
        let is_whole = Entry::of(text) != Entry::Sql || is_complete(text) || is_only_comments();
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl rustyline::Helper for WholeStatements {}
impl rustyline::highlight::Highlighter for WholeStatements {}

impl rustyline::hint::Hinter for WholeStatements {
    type Hint = String;
}

impl rustyline::completion::Completer for WholeStatements {
    type Candidate = String;
}

fn config() -> rustyline::Result<Config> {
    // The prompt goes to the terminal even when results go to a file.
    Ok(Config::builder().max_history_size(HISTORY_ENTRIES)?.behavior(Behavior::PreferTerm).build())
}

/// An editor takes SIGINT for as long as it lives, so there is none while a statement runs.
fn read_entry(history: &mut FileHistory, transaction: Option<TransactionStatus>) -> rustyline::Result<String> {
    let mut editor = Editor::with_history(config()?, std::mem::take(history))?;
    editor.set_helper(Some(WholeStatements));
    let entry = editor.readline(match transaction {
        None => "mayfly> ",
        Some(TransactionStatus::Open) => "mayfly*> ",
        Some(TransactionStatus::Failed) => "mayfly!> ",
    });
    *history = std::mem::take(editor.history_mut());
    entry
}

fn history_path() -> Option<PathBuf> {
    match std::env::var_os("MAYFLY_HISTORY") {
        Some(path) => Some(path.into()).filter(|path: &PathBuf| !path.as_os_str().is_empty()),
        None => std::env::home_dir().map(|home| home.join(".mayfly_history")),
    }
}

/// rustyline makes the file readable by its owner alone. If it cannot be written, that is said once.
fn remember(history: &mut FileHistory, file: &mut Option<PathBuf>, text: &str) {
    let lower = text.to_ascii_lowercase();
    if SECRET_WORDS.iter().any(|word| lower.contains(word)) {
        return;
    }
    let added = history.add(text);
    if let Some(path) = file
        && let Err(cause) = added.and_then(|_| history.append(path))
    {
        output::say(&format!("The history cannot be saved in {}: {cause}", path.display()));
        *file = None;
    }
}

fn terminal_failed(cause: ReadlineError) -> Error {
    Error::new(SqlState::IO_ERROR, format!("the terminal cannot be read: {cause}"))
}
