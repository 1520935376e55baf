//! A real `mayfly serve` on free loopback ports, and the clients that talk to it.

mod catalog;
mod console;
mod copy;
mod crowd;
mod endings;
mod extended;
mod login;
mod psql;
mod python;
mod raw;
mod simple;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::command::{Run, Sandbox};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Its user is `admin`, and its database `dev`. It is killed when dropped.
pub struct Server {
    /// Holds the warehouse, and is the server's and the clients' current folder.
    pub sandbox: Sandbox,
    pub pg_port: u16,
    pub http_port: u16,
    pub password: String,
    /// The self-signed one, which a client can trust.
    pub certificate: PathBuf,
    /// What it printed as it started.
    pub greeting: String,
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Server {
    pub fn start() -> Self {
        Self::start_in(Sandbox::new(), &[])
    }

    pub fn start_in(sandbox: Sandbox, arguments: &[&str]) -> Self {
        let mut command = sandbox.command(&["serve", "--pg-port", "0", "--http-port", "0"]);
        let mut process = command.args(arguments).stderr(Stdio::inherit()).spawn().unwrap();
        let (mut greeting, mut output) = (String::new(), BufReader::new(process.stdout.take().unwrap()));
        while !greeting.contains("Ready.") {
            assert!(output.read_line(&mut greeting).unwrap() > 0, "the server has ended: {greeting}");
        }
        let value = |label| greeting.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default().trim();
        let port = |label| value(label).rsplit(':').next().unwrap().parse().unwrap();
        let (pg_port, http_port) = (port("Postgres port:"), port("HTTP port:"));
        let (password, certificate) = (value("Password:").into(), value("Certificate:").into());
        Self { sandbox, pg_port, http_port, password, certificate, greeting, process, output }
    }

    /// Waits for the next line that it prints.
    pub fn next_line(&mut self) -> String {
        (&mut self.output).lines().next().expect("the server has ended").unwrap()
    }

    /// Sends a signal such as `TERM`, and waits for the end.
    pub fn stop(&mut self, signal: &str) -> ExitStatus {
        let kill = format!("kill -{signal} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        self.process.wait().unwrap()
    }

    /// Another server over the same folder.
    pub fn restart(mut self, arguments: &[&str]) -> Self {
        self.stop("TERM");
        let mut next = Self::start_in(std::mem::replace(&mut self.sandbox, Sandbox::new()), arguments);
        next.password.push_str(&self.password);
        next
    }

    /// A client, with the variables by which it finds and trusts the server.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.sandbox.program(program, &[]);
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.pg_port.to_string()).env("PGDATABASE", "dev");
        command.env("PGUSER", "admin").env("PGPASSWORD", &self.password).env("SSL_CERT_FILE", &self.certificate);
        command.env("MAYFLY_HTTP_PORT", self.http_port.to_string());
        command
    }

    /// The first call installs psql if there is none.
    pub fn psql(&self, arguments: &[&str]) -> Run {
        static PSQL: LazyLock<String> = LazyLock::new(|| tool("psql_program"));
        self.command(&PSQL).args(["--no-psqlrc", "--no-password"]).args(arguments).output().unwrap().into()
    }

    #[track_caller]
    pub fn pytest(&self, file: &str) {
        pytest(|python| self.command(python), file);
    }

    #[track_caller]
    fn pytest_with(&self, python: &str, file: &str) {
        run_pytest(self.command(python), file);
    }
}

/// Runs a file of tests/clients, by the command that `command` makes of Python's path. The first call installs the clients.
#[track_caller]
pub fn pytest(command: impl FnOnce(&str) -> Command, file: &str) {
    static PYTHON: LazyLock<String> = LazyLock::new(|| {
        tool(r#"python_environment clients tests/clients/requirements.txt; echo "$cache/clients/bin/python""#)
    });
    run_pytest(command(&PYTHON), file);
}

#[track_caller]
fn run_pytest(mut python: Command, file: &str) {
    // Compiling the clients anew for each run would take longer than most tests.
    python.env("PYTHONPYCACHEPREFIX", concat!(env!("CARGO_TARGET_TMPDIR"), "/bytecode"));
    python.args(["-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "--disable-warnings"]);
    let Run { status, stdout, stderr } = python.arg(format!("{ROOT}/tests/clients/{file}")).output().unwrap().into();
    assert_eq!(status, Some(0), "{stdout}{stderr}");
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The Python that has pyiceberg and pyarrow. The first call installs them, unless the project's cache has them.
pub fn python_with_arrow() -> Command {
    static PYTHON: LazyLock<String> = LazyLock::new(|| {
        tool(r#"python_environment iceberg tests/iceberg/requirements.txt; echo "$cache/iceberg/bin/python""#)
    });
    Command::new(&*PYTHON)
}

/// What `script` prints, given the functions of infra/tools.sh.
pub fn tool(script: &str) -> String {
    // Other threads, and the process that tests on LocalStack, may be installing the same things.
    let turn = std::fs::File::create(concat!(env!("CARGO_TARGET_TMPDIR"), "/installing")).unwrap();
    turn.lock().unwrap();
    let script = format!(". infra/tools.sh; {script}");
    let run = Run::from(Command::new("bash").args(["-euc", &script]).current_dir(ROOT).output().unwrap());
    assert_eq!(run.status, Some(0), "{}", run.stderr);
    run.stdout.trim().to_owned()
}

/// Waits for what the server does in its own time.
#[track_caller]
pub fn eventually(mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !has_happened() {
        assert!(Instant::now() < deadline, "it has not happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}
