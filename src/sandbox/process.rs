//! Child processes that cannot outlive the sandbox, even if it is killed.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, mpsc};

use anyhow::Context;
use rustix::process::{Pid, Signal, getpid, getppid, kill_process, set_parent_process_death_signal};

use super::folder::{Folder, write_private};

struct SpawnRequest {
    command: Command,
    reply: mpsc::Sender<io::Result<Child>>,
}

/// The thread that spawns every child. Linux sends the parent-death signal when the spawning *thread* ends,
/// so that thread must live as long as the process.
static SPAWNER: LazyLock<mpsc::Sender<SpawnRequest>> = LazyLock::new(|| {
    let (requests, queue) = mpsc::channel::<SpawnRequest>();
    std::thread::spawn(move || {
        for SpawnRequest { mut command, reply } in queue {
            let _ = reply.send(command.spawn());
        }
    });
    requests
});

pub struct Process {
    pub name: String,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(name: &str, mut command: Command, folder: &Folder) -> anyhow::Result<Self> {
        let log = folder.logs().join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log)?;
        // The child gets its own process group, so that Ctrl-C reaches only the sandbox, which
        // then ends the child.
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
        let parent = getpid();
        let die_with_parent = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
        };
        // SAFETY: between fork and exec the closure makes two system calls and allocates nothing.
        #[expect(unsafe_code, reason = "only `pre_exec` can set the signal in the child")]
        unsafe {
            command.pre_exec(die_with_parent)
        };
        let (reply, spawned) = mpsc::channel();
        SPAWNER.send(SpawnRequest { command, reply }).ok().context("the spawning thread is gone")?;
        let child = spawned.recv()?.with_context(|| format!("cannot start {name}"))?;
        let process = Self { name: name.into(), child, log };
        write_private(&folder.pid_file(name), &format!("{}\n", process.id()))?;
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&mut self, signal: Signal) -> anyhow::Result<()> {
        // Check that it still runs. Once a child has been waited for, its id may belong to another process.
        self.check()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Fails, with the end of its log, if the process has stopped.
    pub fn check(&mut self) -> anyhow::Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = String::from_utf8_lossy(&fs::read(&self.log)?).into_owned();
        let lines: Vec<_> = log.lines().collect();
        anyhow::bail!(
            "{} stopped ({status}). {} ends:\n{}",
            self.name,
            self.log.display(),
            lines[lines.len().saturating_sub(8)..].join("\n")
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a process has resident, and the most that it has had, in MiB.
pub struct Memory {
    pub resident: f64,
    pub peak: f64,
}

impl Memory {
    pub fn of(pid: u32) -> anyhow::Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let read = |key| {
            let line =
                status.lines().find_map(|line| line.strip_prefix(key)).context("the process has ended")?;
            anyhow::Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
        };
        Ok(Self { resident: read("VmRSS:")?, peak: read("VmHWM:")? })
    }
}
