//! One child process: in a group of its own, with bounded output, killed when dropped.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use dronekeeper_api::Reader;
use rustix::pipe::fcntl_setpipe_size;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

/// The limit on standard output. A list of a million queued jobs takes about half of this.
const MAX_STDOUT: usize = 512 << 20;
/// How much is read at once, until a read has filled that: as much as a pipe holds.
const PIECE: usize = 64 << 10;
/// A program that has printed this much gets a pipe of this size, so that it and its reader wake each other
/// less often. The others keep a small one, as the system limits the room of all of a user's pipes.
const LARGE_PIPE: usize = 1 << 20;
/// How much of standard error is kept. It is only ever used in messages.
const MAX_STDERR: usize = 16 << 10;
/// How long to wait for the pipes to close after the process has exited. All its output is in the
/// pipes by then. Only a daemon that it left behind keeps them open, and we must not wait for that.
const LINGER: Duration = Duration::from_millis(100);

pub(crate) struct Process {
    child: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    stderr: ChildStderr,
    group: Group,
}

/// Kills the process group when dropped. After the leader has exited by itself the group is spared,
/// because a launch program may leave a daemon behind on purpose.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            // The kill fails only if the group is already gone.
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

pub(crate) struct Exit {
    /// The exit code, or as `Err` the signal that ended the process.
    pub(crate) code: Result<i32, i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Process {
    pub(crate) fn spawn(command: &mut tokio::process::Command) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.process_group(0).spawn()?;
        let group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(io::Error::other("the process has no pipes"));
        };
        Ok(Self { child, stdin, stdout: BufReader::new(stdout), stderr, group })
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub(crate) async fn send(&mut self, input: &str) -> io::Result<()> {
        self.stdin.write_all(input.as_bytes()).await
    }

    /// Discards output up to a line that ends in `marker`. False if none comes.
    pub(crate) async fn skip_to(&mut self, marker: &str) -> bool {
        let mut lines = (&mut self.stdout).take(MAX_STDERR as u64).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            if line.ends_with(marker.as_bytes()) {
                return true;
            }
        }
        false
    }

    /// Closes standard input and collects the output until the process exits.
    pub(crate) async fn finish(self) -> io::Result<Exit> {
        let mut stdout = Vec::new();
        let exit = self.finish_into(&mut |piece| stdout.extend_from_slice(piece)).await?;
        Ok(Exit { stdout, ..exit })
    }

    /// Like `finish`, with standard output going to `reader`.
    pub(crate) async fn finish_into(self, reader: &mut Reader<'_>) -> io::Result<Exit> {
        let Self { mut child, stdin, mut stdout, mut stderr, mut group } = self;
        drop(stdin);
        let mut err = Vec::new();
        let status = {
            let output = async {
                read_all((&mut stdout).take(LARGE_PIPE as u64), reader).await?;
                if !stdout.fill_buf().await?.is_empty() {
                    let _stays_small = fcntl_setpipe_size(stdout.get_ref(), LARGE_PIPE);
                }
                read_all(&mut stdout, reader).await
            };
            let mut reading = std::pin::pin!(async {
                tokio::try_join!(output, keep_start(&mut stderr, &mut err))
            });
            let exit_and_linger = async {
                let status = child.wait().await;
                tokio::time::sleep(LINGER).await;
                status
            };
            let exited = tokio::select! {
                biased;
                read = &mut reading => read.map(|_| None)?,
                status = exit_and_linger => Some(status?),
            };
            match exited {
                Some(status) => status,
                None => child.wait().await?,
            }
        };
        group.0 = None;
        // Keep reading both pipes. Closing them would kill a daemon that still writes to them.
        tokio::spawn(discard(stdout));
        tokio::spawn(discard(stderr));
        let code = status.code().ok_or_else(|| status.signal().unwrap_or_default());
        Ok(Exit { code, stdout: Vec::new(), stderr: String::from_utf8_lossy(&err).into_owned() })
    }
}

pub(crate) async fn read_all(
    mut pipe: impl AsyncRead + Unpin,
    reader: &mut Reader<'_>,
) -> io::Result<()> {
    let (mut piece, mut total) = (Vec::with_capacity(PIECE), 0);
    while pipe.read_buf(&mut piece).await? > 0 {
        total += piece.len();
        if total > MAX_STDOUT {
            return Err(io::Error::other(format!("it printed more than {} MiB", MAX_STDOUT >> 20)));
        }
        reader(&piece);
        let was_full = piece.len() == piece.capacity();
        piece.clear();
        piece.reserve(if was_full { LARGE_PIPE / 2 } else { 0 });
    }
    Ok(())
}

pub(crate) async fn keep_start(
    mut pipe: impl AsyncRead + Unpin,
    kept: &mut Vec<u8>,
) -> io::Result<()> {
    (&mut pipe).take(MAX_STDERR as u64).read_to_end(kept).await?;
    discard(pipe).await
}

async fn discard(mut pipe: impl AsyncRead + Unpin) -> io::Result<()> {
    tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await.map(drop)
}
