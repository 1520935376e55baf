//! Runs the real `mayfly` in a folder of its own, with none of the caller's environment.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub struct Sandbox {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: TempDir::new().expect("a temporary folder"), variables: Vec::new() }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("a folder")).and_then(|()| fs::write(path, content)).expect("a file");
        self
    }

    /// The names of all files under a folder, which need not exist.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.path(folder)).into_iter().flatten().flatten() {
            let name = format!("{folder}/{}", entry.file_name().display());
            files.extend(if entry.path().is_dir() { self.files(&name) } else { vec![name] });
        }
        files.sort();
        files
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_mayfly"), arguments)
    }

    pub fn program(&self, path: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(path);
        command.args(arguments).current_dir(&self.folder).env_clear().env("HOME", self.folder.path());
        command.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test");
        command.env("AWS_ENDPOINT_URL", "http://127.0.0.1:9").env("AWS_EC2_METADATA_DISABLED", "true");
        command.envs(self.variables.clone()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        self.run_with_input(arguments, "")
    }

    pub fn run_with_input(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Run {
        let mut child = self.command(arguments).spawn().expect("mayfly starts");
        child.stdin.take().expect("a pipe").write_all(input.as_ref()).expect("mayfly reads its input");
        child.wait_with_output().expect("mayfly ends").into()
    }

    /// Each statement's line of `--format json`.
    #[track_caller]
    pub fn json(&self, sql: &str) -> Vec<Value> {
        let stdout = self.run(&["sql", "--format", "json", "-c", sql]).succeeded();
        stdout.lines().map(|line| serde_json::from_str(line).expect("a line of JSON")).collect()
    }

    /// The last statement's rows, with `|` between cells.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        rows_of(self.json(sql).last().expect("a statement"))
    }

    /// Asserts that `sql` fails with `state` and a message that has all of `parts`, and returns the message.
    #[track_caller]
    pub fn fails(&self, sql: &str, state: &str, parts: &[&str]) -> String {
        self.run(&["sql", "-c", sql]).failed(state, parts)
    }
}

impl Run {
    /// Returns standard output.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!((self.status, self.stderr.as_str()), (Some(0), ""));
        self.stdout
    }

    #[track_caller]
    pub fn failed(&self, state: &str, parts: &[&str]) -> String {
        let Self { status, stderr, .. } = self;
        assert!(
            *status == Some(1) && stderr.starts_with(&format!("ERROR {state}: ")),
            "{status:?}, not {state}: {stderr}"
        );
        assert!(parts.iter().all(|part| stderr.contains(part)), "not all of {parts:?} are in: {stderr}");
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        stderr.clone()
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("UTF-8 output");
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

pub fn rows_of(statement: &Value) -> Vec<String> {
    let rows: Vec<Vec<Option<String>>> = serde_json::from_value(statement["rows"].clone()).expect("rows of text");
    rows.iter()
        .map(|row| row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        .collect()
}
