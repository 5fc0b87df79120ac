//! The folder that one sandbox keeps its files in.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;

const LOCK: &str = "sandbox.lock";
const STATE: &str = "sandbox-state";
const LOGS: &str = "sandbox-logs";
const KUBECONFIG: &str = "kubeconfig";
/// The programs that have a file with their process id. Each replica has one too.
const PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "gres-scheduler"];

#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
    _lock: Arc<File>,
}

impl Folder {
    /// Locks the folder and clears it, so that every start is a fresh cluster. Only what an earlier sandbox
    /// wrote is removed.
    pub fn prepare(dir: &Path) -> anyhow::Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("cannot create the folder {}", dir.display()))?;
        let root = dir.canonicalize()?;
        let is_from_a_sandbox = root.join(LOCK).exists();
        if !is_from_a_sandbox
            && let Some(name) = [KUBECONFIG, STATE, LOGS].iter().find(|name| root.join(name).exists())
        {
            anyhow::bail!(
                "{} was not made by a sandbox and would be overwritten; choose another --dir",
                root.join(name).display()
            );
        }
        let lock =
            File::create(root.join(LOCK)).with_context(|| format!("cannot write in {}", root.display()))?;
        lock.try_lock().ok().with_context(|| format!("another sandbox is running in {}", root.display()))?;
        let folder = Self { root, _lock: Arc::new(lock) };
        folder.clear()?;
        Ok(folder)
    }

    fn clear(&self) -> anyhow::Result<()> {
        for name in [STATE, LOGS] {
            let path = self.root.join(name);
            if path.exists() {
                fs::remove_dir_all(&path)?;
            }
            fs::create_dir(path)?;
        }
        let _ = fs::remove_file(self.kubeconfig());
        let replicas = (0..9).map(|index| format!("operator-{index}"));
        for name in replicas.chain(PROGRAMS.map(String::from)) {
            let _ = fs::remove_file(self.pid_file(&name));
        }
        Ok(())
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.root.join(KUBECONFIG)
    }

    pub fn pid_file(&self, process: &str) -> PathBuf {
        self.root.join(format!("{process}.pid"))
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join(LOGS)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.root.join(STATE).join(name)
    }

    /// Writes a file of the sandbox's state, and returns its path as an argument for a program.
    pub fn write(&self, name: &str, text: &str) -> anyhow::Result<String> {
        let path = self.file(name);
        write_private(&path, text)?;
        Ok(path.display().to_string())
    }
}

/// Writes a file that only the user can read, since it may have keys or tokens. The file appears
/// whole or not at all.
pub fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    let draft = path.with_added_extension("new");
    let write = || {
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)?
            .write_all(text.as_bytes())?;
        fs::rename(&draft, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
