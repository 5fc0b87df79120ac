//! Finds the Kubernetes programs, and installs them on first use.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;

use super::folder::Folder;
use crate::parse::quoted;

pub const FOLDER_VARIABLE: &str = "GRES_SANDBOX_TOOLS";
pub const DEFAULT_VERSION: &str = "1.34";

const KUBERNETES: [&str; 5] = ["1.30.3", "1.31.4", "1.32.3", "1.33.4", "1.34.3"];
const COMPANIONS: [&str; 2] = ["etcd=3.4.16", "kubernetes-helm=4.2.0"];
const PROGRAMS: [&str; 6] =
    ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl", "helm"];

#[derive(Clone, Debug)]
pub struct Tools {
    pub bin: PathBuf,
    pub version: &'static str,
    /// `GOGC` for the Kubernetes programs. Go's default is 100.
    pub gc_percent: u32,
}

impl Tools {
    pub async fn find(named: Option<PathBuf>, kubernetes: String) -> anyhow::Result<Self> {
        let version = pinned(&kubernetes)?;
        let bin = match named {
            Some(dir) => programs_folder(dir),
            None => tokio::task::spawn_blocking(move || install_kubernetes(version)).await??,
        };
        let missing: Vec<_> = PROGRAMS.into_iter().filter(|program| !bin.join(program).is_file()).collect();
        anyhow::ensure!(
            missing.is_empty(),
            "{} lacks {}; put them there, or name no folder and have micromamba install them",
            bin.display(),
            missing.join(", ")
        );
        Ok(Self { bin: bin.canonicalize()?, version, gc_percent: 100 })
    }

    pub(super) fn command(&self, program: &str, folder: &Folder) -> Command {
        let mut command = isolated(self.bin.join(program), &folder.kubeconfig(), folder);
        command.env("GOGC", self.gc_percent.to_string());
        command
    }
}

/// The folder that a user names may have the programs itself, or in `bin`.
fn programs_folder(named: PathBuf) -> PathBuf {
    let bin = named.join("bin");
    if bin.join("kube-apiserver").is_file() { bin } else { named }
}

/// A command that knows of no cluster but ours, and sees none of the user's settings or proxies.
pub(super) fn isolated(program: impl AsRef<std::ffi::OsStr>, kubeconfig: &Path, folder: &Folder) -> Command {
    let mut command = Command::new(program);
    let kept = ["PATH", "RUST_LOG", "RUST_BACKTRACE"]
        .into_iter()
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(kept).env("HOME", folder.file("")).env("KUBECONFIG", kubeconfig);
    command
}

/// The full version for a version such as `1.34` or `v1.34.3`.
fn pinned(asked: &str) -> anyhow::Result<&'static str> {
    let bare = asked.trim().trim_start_matches(['v', 'V']);
    let matches =
        |version: &&str| *version == bare || version.rsplit_once('.').is_some_and(|(minor, _)| minor == bare);
    (KUBERNETES.into_iter().find(matches)).with_context(|| {
        format!("Kubernetes {} is not available; choose one of {}", quoted(asked), KUBERNETES.join(", "))
    })
}

fn install_kubernetes(version: &str) -> anyhow::Result<PathBuf> {
    let mut packages = vec![format!("kubernetes-server={version}"), format!("kubernetes-client={version}")];
    packages.extend(COMPANIONS.map(String::from));
    install(&format!("kubernetes-{version}"), &packages)
}

/// Installs packages from conda-forge in a folder of the user's cache, unless they are there. Returns the folder
/// of their programs.
pub fn install(folder: &str, packages: &[String]) -> anyhow::Result<PathBuf> {
    let cache = user_cache().context("set HOME or XDG_CACHE_HOME")?.join("gres-sandbox");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    // Several tests start at once, and only one may install.
    let lock = File::create(cache.join("install.lock"))?;
    lock.lock()?;
    let prefix = cache.join(folder);
    let receipt = prefix.join("gres-sandbox-packages");
    if fs::read_to_string(&receipt).is_ok_and(|installed| installed == packages.join(" ")) {
        return Ok(prefix.join("bin"));
    }
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    let mut command = Command::new(std::env::var_os("MAMBA_EXE").unwrap_or("micromamba".into()));
    command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge"]);
    command.arg("--root-prefix").arg(cache.join("mamba")).arg("--prefix").arg(&prefix).args(packages);
    let mut child = match command.stdin(Stdio::null()).stdout(io::stderr()).spawn() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => anyhow::bail!(
            "the sandbox needs {}. Install micromamba, and it will fetch them from conda-forge; \
             or name a folder that has them with --tools or {FOLDER_VARIABLE}",
            PROGRAMS.join(", ")
        ),
        spawned => spawned.context("cannot run micromamba")?,
    };
    eprintln!("Installing {} into {}. This happens once.", packages.join(", "), prefix.display());
    anyhow::ensure!(child.wait()?.success(), "micromamba could not install {}", packages.join(", "));
    fs::write(receipt, packages.join(" "))?;
    Ok(prefix.join("bin"))
}

fn user_cache() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    named.or_else(|| Some(std::env::home_dir()?.join(".cache")))
}
