//! Ctrl-C. The first cancels the running statement; a second, or one while nothing runs, ends the process.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use mayfly_catalog::{Error, Progress, Result, SqlState};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

static RUNNING: AtomicUsize = AtomicUsize::new(0);
static REQUESTED: AtomicBool = AtomicBool::new(false);
static WAKE: Notify = Notify::const_new();

const SIGXFSZ: i32 = 25;
/// As if ended by SIGINT.
pub const INTERRUPTED_STATUS: u8 = 130;

/// While one lives, there is a statement to cancel or a session to close.
pub struct Running(());

/// Listens on a thread of its own, because a statement may keep all of the runtime's busy.
pub fn listen() -> Result<()> {
    let start = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut interrupts = {
            let _context = runtime.enter();
            // Once this is handled, a write past `ulimit -f` is an error like a full disk, and does not end the process.
            drop(signal(SignalKind::from_raw(SIGXFSZ))?);
            signal(SignalKind::interrupt())?
        };
        std::thread::Builder::new().spawn(move || {
            while runtime.block_on(interrupts.recv()).is_some() {
                if RUNNING.load(SeqCst) == 0 || REQUESTED.swap(true, SeqCst) {
                    std::process::exit(INTERRUPTED_STATUS.into());
                }
                WAKE.notify_waiters();
            }
        })
    };
    start().map(drop).map_err(|cause| Error::io("listening for Ctrl-C", &cause))
}

/// For a server, in place of [`listen`]: the first SIGINT or SIGTERM cancels the token, and a second ends the process.
pub fn shutdown() -> Result<CancellationToken> {
    let listen = |kind| signal(kind).map_err(|cause| Error::io("listening for signals", &cause));
    drop(listen(SignalKind::from_raw(SIGXFSZ))?);
    let (mut interrupts, mut terminations) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let shutdown = CancellationToken::new();
    let token = shutdown.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupts.recv() => {}, _ = terminations.recv() => {} }
            if token.is_cancelled() {
                std::process::exit(INTERRUPTED_STATUS.into());
            }
            token.cancel();
        }
    });
    Ok(shutdown)
}

/// For loops that do not await.
pub fn check() -> Result<()> {
    if REQUESTED.load(SeqCst) { Err(Error::new(SqlState::QUERY_CANCELED, "canceled on your request")) } else { Ok(()) }
}

/// Forgets a Ctrl-C that has had its effect.
pub fn clear() {
    REQUESTED.store(false, SeqCst);
}

/// Runs `statement` until Ctrl-C. One that is committing runs to its end, so "canceled" always means "not written".
pub async fn cancelable<T>(statement: impl Future<Output = Result<T>>, progress: &Progress) -> Result<T> {
    until(requested(), statement, progress).await
}

/// The same for any other cause to `stop`.
pub async fn until<T>(
    stop: impl Future<Output = Error>,
    statement: impl Future<Output = Result<T>>,
    progress: &Progress,
) -> Result<T> {
    let mut statement = std::pin::pin!(statement);
    tokio::select! {
        biased;
        canceled = stop => {
            progress.cancel();
            if progress.is_committing() { statement.await } else { Err(canceled) }
        }
        outcome = &mut statement => outcome,
    }
}

/// Waits for Ctrl-C.
pub async fn requested() -> Error {
    loop {
        let woken = WAKE.notified();
        match check() {
            Ok(()) => woken.await,
            Err(canceled) => return canceled,
        }
    }
}

impl Running {
    pub fn start() -> Self {
        RUNNING.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
    }
}
