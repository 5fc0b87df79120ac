//! `cargo bench --bench operator -- [FOLDER] [--only ARM]`. Each arm also checks its result.

mod baselines;
mod booking;
mod calendar;
mod cluster;
mod create;
mod dra;
mod failover;
mod overhead;
mod place;
mod placed;
mod plugin;
mod queue;
mod replay;
mod rounds;
mod scale;
mod trace;
mod usage;
mod users;
mod workload;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Arm {
    Create,
    Place,
    Dra,
    Trace,
    Scale,
    Replay,
    Philly,
    Teams,
    Racks,
    Queue,
    Backlog,
    Crowd,
    Reclaim,
    Domains,
    Floating,
    Owners,
    Booking,
    Calendar,
    Page,
    Policies,
    Budgets,
    Tiers,
    Quotas,
    Failover,
    Views,
    Users,
    Import,
}

#[derive(Parser)]
struct Args {
    /// A folder with openb_node_list_all_node.csv, openb_pod_list_default.csv, trace_job_Philly_SLO.csv and
    /// lingjun_topo.csv. Without it, workloads of the same sizes are generated
    data: Option<PathBuf>,
    #[arg(long)]
    only: Vec<Arm>,
    /// How many times each case of a comparison runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Compare `create` and `place` with another checkout, built for release, and not with the baselines
    #[arg(long, value_name = "FOLDER")]
    against: Option<PathBuf>,
    /// Where to write the plots and the HTML timeline
    #[arg(long, default_value = env!("CARGO_TARGET_TMPDIR"))]
    out: PathBuf,
    /// Run the scale arm once, on so many nodes
    #[arg(long, hide = true)]
    one_scale: Option<usize>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Args { data, only, rounds, against, out, one_scale, .. } = Args::parse();
    if let Some(nodes) = one_scale {
        return scale::run_one(nodes);
    }
    let workload = data.as_deref().map_or_else(|| Ok(workload::generate()), workload::read)?;
    let (arms, rounds) = (if only.is_empty() { Arm::value_variants() } else { &only }, rounds.into());
    std::fs::create_dir_all(&out)?;
    for (index, arm) in arms.iter().enumerate() {
        eprintln!("== {arm:?}, arm {} of {}", index + 1, arms.len());
        match arm {
            Arm::Create => create::run(rounds, against.as_deref()).await,
            Arm::Place => place::run(rounds, against.as_deref()).await,
            Arm::Dra => dra::run(rounds).await,
            Arm::Trace => trace::run(&workload, rounds).await,
            Arm::Scale => scale::run(rounds),
            Arm::Replay => replay::run(&workload, &out.join("replay.svg")),
            Arm::Philly => replay::philly::run(data.as_deref(), rounds),
            Arm::Teams => replay::teams::run(data.as_deref()),
            Arm::Racks => replay::racks::run(data.as_deref()),
            Arm::Queue => queue::run(rounds).await,
            Arm::Backlog => queue::backlog::run(rounds).await,
            Arm::Crowd => queue::crowd::run(rounds).await,
            Arm::Reclaim => queue::reclaim::run(rounds),
            Arm::Domains => queue::domains::run(rounds),
            Arm::Floating => queue::floating::run(rounds),
            Arm::Owners => queue::owners::run().await,
            Arm::Booking => booking::run(),
            Arm::Calendar => calendar::run().await,
            Arm::Page => plugin::page::run().await,
            Arm::Policies => overhead::policies(rounds).await,
            Arm::Budgets => overhead::budgets::run().await,
            Arm::Tiers => overhead::tiers(rounds).await,
            Arm::Quotas => overhead::quotas::run(rounds).await,
            Arm::Failover => failover::run().await,
            Arm::Users => users::run().await,
            Arm::Import => plugin::import::run(),
            Arm::Views => plugin::views::run(&out.join("timeline.html")).await,
        }?;
    }
    Ok(())
}
