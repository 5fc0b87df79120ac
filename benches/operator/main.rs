//! `cargo bench --bench operator -- [FOLDER] [--only ARM]`. Each arm also checks its result.

mod booking;
mod failover;
mod overhead;
mod place;
mod trace;
mod views;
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
    Policies,
    Tiers,
    Failover,
    Views,
}

#[derive(Parser)]
struct Args {
    /// A folder with openb_node_list_all_node.csv and openb_pod_list_default.csv. Without it, a
    /// cluster of the same size is generated
    data: Option<PathBuf>,
    #[arg(long)]
    only: Vec<Arm>,
    /// Keep the HTML timeline of the views arm in this file
    #[arg(long)]
    page: Option<PathBuf>,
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
    if runs(Arm::Policies) {
        overhead::policies().await?;
    }
    if runs(Arm::Tiers) {
        overhead::tiers().await?;
    }
    if runs(Arm::Failover) {
        failover::run().await?;
    }
    if runs(Arm::Views) {
        views::run(args.page.as_deref()).await?;
    }
    Ok(())
}

/// How many writes the API server has served for a resource.
async fn writes(sandbox: &Sandbox, resource: &str) -> anyhow::Result<u64> {
    let metrics = sandbox.client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
    let is_write = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && line.contains(&format!("resource=\"{resource}"))
            && ["POST", "PUT", "PATCH", "APPLY", "DELETE"]
                .iter()
                .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
    };
    Ok(metrics.lines().filter(is_write).filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum())
}

async fn sandbox(replicas: usize) -> anyhow::Result<(Sandbox, TempDir)> {
    let dir = TempDir::new()?;
    let sandbox = Sandbox::start(Options {
        replicas,
        ..Options::new(dir.path().into(), vec![env!("CARGO_BIN_EXE_gres-operator").into()])
    })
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

fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// `median (least to most)`.
fn summary(values: Vec<f64>) -> String {
    let (least, most) =
        values.iter().fold((f64::MAX, f64::MIN), |(least, most), &value| (least.min(value), most.max(value)));
    format!("{:.1} ({least:.1} to {most:.1})", median(&values))
}
