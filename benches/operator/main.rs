//! `cargo bench --bench operator -- [FOLDER] [--only ARM]`. Each arm also checks its result.

mod booking;
mod trace;
mod wake;
mod workload;

use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use gres_operator::sandbox::{Options, Sandbox};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Arm {
    Trace,
    Wake,
    Booking,
}

#[derive(Parser)]
struct Args {
    /// A folder with openb_node_list_all_node.csv and openb_pod_list_default.csv. Without it, a
    /// cluster of the same size is generated
    data: Option<PathBuf>,
    #[arg(long)]
    only: Vec<Arm>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let runs = |arm| args.only.is_empty() || args.only.contains(&arm);
    if runs(Arm::Trace) {
        trace::run(&args.data.as_deref().map_or_else(|| Ok(workload::generate()), workload::read)?).await?;
    }
    if runs(Arm::Wake) {
        wake::run().await?;
    }
    if runs(Arm::Booking) {
        booking::run()?;
    }
    Ok(())
}

async fn sandbox() -> anyhow::Result<(Sandbox, TempDir)> {
    let dir = TempDir::new()?;
    let sandbox =
        Sandbox::start(Options::new(dir.path().into(), vec![env!("CARGO_BIN_EXE_gres-operator").into()]))
            .await?;
    sandbox.create_all(["lab", "other"].map(gres_operator::sandbox::build::namespace)).await?;
    Ok((sandbox, dir))
}

/// The most memory that a process has had resident, in MiB.
fn peak_memory(pid: u32) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// `median (least to most)`.
fn summary(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    format!("{:.1} ({:.1} to {:.1})", values[values.len() / 2], values[0], values[values.len() - 1])
}
