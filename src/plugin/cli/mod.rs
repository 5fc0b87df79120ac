//! The command line. The doc comments of clap's types are the text of `--help`.

pub(crate) mod complete;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use super::connection::Target;
use super::output::Format;
use super::{report, reserve, ui};
use crate::parse::duration;
use crate::parse::time::Seconds;

/// Slurm's commands for GPUs on Kubernetes
#[derive(Parser)]
#[command(name = "kubectl-gres", bin_name = "kubectl gres", version)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// The output's format
    #[arg(short, long, global = true, value_enum, default_value_t, ignore_case = true)]
    pub output: Format,
    #[command(flatten)]
    pub target: Target,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Book a reservation with scontrol's keys, and wait for the verdict
    #[command(after_help = "Examples:
  kubectl gres create reservation ReservationName=lab StartTime=tomorrowT09:00 Duration=2:00:00 Accounts=physics TRES=gres/gpu:a100=4
  kubectl gres create reservation nodes=gpu[01-04] duration=60 flags=maint --dry-run -o yaml")]
    Create(reserve::Change),
    /// Book GPUs for your namespace, within its allowance. The keys are those of create
    #[command(
        after_help = "Example:\n  kubectl gres book paper StartTime=tomorrowT09:00 Duration=2h TRES=gpu:a100=4 -n physics"
    )]
    Book(reserve::Change),
    /// Open the calendar in your browser
    #[command(after_help = "Example:\n  kubectl gres ui -n physics")]
    Ui(ui::Args),
    /// Change a reservation or a booking. Lists and Duration also take += and -=
    #[command(
        after_help = "Example:\n  kubectl gres update reservation lab Duration+=30 Accounts+=chemistry"
    )]
    Update(reserve::Change),
    /// Delete a reservation or a booking. Its running pods run on
    #[command(after_help = "Example:\n  kubectl gres delete reservation lab")]
    Delete {
        #[arg(required = true, value_name = "reservation|booking NAME")]
        words: Vec<String>,
    },
    /// Show reservations and bookings in scontrol's layout
    #[command(after_help = "Example:\n  kubectl gres show reservation lab")]
    Show {
        #[arg(value_name = "reservation|booking [NAME]")]
        words: Vec<String>,
        /// One line for each. A bare -o means this, as in scontrol
        #[arg(long)]
        oneliner: bool,
    },
    /// The earliest start at which a reservation or a booking could be booked
    #[command(after_help = "Example:\n  kubectl gres when TRES=gpu:a100=8 Duration=4h")]
    When {
        #[arg(required = true, value_name = "KEY=VALUE")]
        words: Vec<String>,
    },
    /// Why a pod or a workload waits, what it was given, or what it cost
    #[command(
        after_help = "Examples:\n  kubectl gres explain train-0 -n physics\n  kubectl gres explain job/train"
    )]
    Explain {
        #[arg(value_name = "POD|KIND/NAME")]
        pod: String,
    },
    /// GPUs by partition and type, and tiers, like sinfo
    #[command(after_help = "Examples:\n  kubectl gres info -o wide\n  kubectl gres info --by rack")]
    Info {
        /// Show GPUs and whole free nodes by the domains of a level of the network, such as rack
        #[arg(long, value_name = "LEVEL")]
        by: Option<String>,
    },
    /// Pods with their TRES, time left and reason, like squeue
    #[command(after_help = "Example:\n  kubectl gres queue -A")]
    Queue,
    /// Bookings and running pods over time
    #[command(
        after_help = "Examples:\n  kubectl gres timeline --by node --for 7d\n  kubectl gres timeline -o html > timeline.html"
    )]
    Timeline {
        /// node, type, or a level of the network such as rack. The default is node for up to 20 GPU nodes
        #[arg(long, value_name = "node|type|LEVEL")]
        by: Option<String>,
        /// How far to look ahead, up to a year
        #[arg(long = "for", value_parser = duration::parse, default_value = "24h", value_name = "DURATION")]
        span: Seconds,
    },
    /// Usage against budgets, and the use of reservations, like sreport
    #[command(after_help = "Examples:
  kubectl gres report usage --tres cpu -o csv
  kubectl gres report usage --by user --from 2027-01-01 --to 2027-01-31 --unit hours")]
    Report(report::Args),
    /// Your limits and budgets in a namespace, and your standing in fair share, like sshare
    #[command(after_help = "Example:\n  kubectl gres budget -n physics")]
    Budget,
    /// The tree of GpuQuotas: what each team is guaranteed, uses, borrows, lends and waits for
    #[command(after_help = "Examples:\n  kubectl gres quota\n  kubectl gres quota -n physics -o wide")]
    Quota,
    /// Print manifests for Slurm's configuration. It needs no cluster
    #[command(
        after_help = "Example:\n  kubectl gres import slurm.conf gres.conf cluster.cfg qos.txt reservations.txt > site.yaml"
    )]
    Import {
        /// slurm.conf, gres.conf, topology.conf, a script of sacctmgr commands, or the output of sacctmgr dump, sacctmgr -P show qos or scontrol show reservation
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Submit a batch script as a Job, with sbatch's options
    Sbatch,
    /// Check the install
    #[command(after_help = "Example:\n  kubectl gres doctor --context production")]
    Doctor,
}

/// In `show`, replaces scontrol's bare `-o` with `--oneliner`, since our own `-o` takes a format.
pub fn spell_out_oneliner(mut words: Vec<OsString>) -> Vec<OsString> {
    if !words.iter().any(|word| word == "show") {
        return words;
    }
    let is_format = |word: &OsString| Format::from_str(&word.to_string_lossy(), true).is_ok();
    let is_bare_o = |at: usize| words[at] == "-o" && !words.get(at + 1).is_some_and(is_format);
    if let Some(at) = (0..words.len()).find(|&at| is_bare_o(at)) {
        words.remove(at);
        words.push("--oneliner".into());
    }
    words
}
