//! `kubectl gres`. It loads the cluster into the same cache as the operator's, and calls the same rules.

mod budget;
mod complete;
mod connection;
mod doctor;
mod explain;
pub mod import;
mod info;
mod output;
mod queue;
mod report;
mod reserve;
mod review;
#[expect(clippy::fn_params_excessive_bools, clippy::too_many_lines, reason = "not yet rewritten plainly")]
pub mod sbatch;
pub mod scontrol;
mod timeline;
#[expect(clippy::fn_params_excessive_bools, clippy::too_many_lines, reason = "not yet rewritten plainly")]
mod ui;
mod workload;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use self::connection::Target;
use self::output::Format;
use crate::parse::time::Seconds;
use crate::parse::{duration, printable};

/// Slurm's commands for GPUs on Kubernetes
#[derive(Parser)]
#[command(name = "kubectl-gres", bin_name = "kubectl gres", version)]
struct Args {
    #[command(subcommand)]
    command: Command,
    /// The output's format
    #[arg(short, long, global = true, value_enum, default_value_t, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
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
    #[command(after_help = "Example:\n  kubectl gres info -o wide")]
    Info,
    /// Pods with their TRES, time left and reason, like squeue
    #[command(after_help = "Example:\n  kubectl gres queue -A")]
    Queue,
    /// Bookings and running pods over time
    #[command(
        after_help = "Examples:\n  kubectl gres timeline --by node --for 7d\n  kubectl gres timeline -o html > timeline.html"
    )]
    Timeline {
        /// The default is by node for up to 20 GPU nodes
        #[arg(long, value_enum, ignore_case = true)]
        by: Option<timeline::By>,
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
    /// Print manifests for Slurm's configuration. It needs no cluster
    #[command(
        after_help = "Example:\n  kubectl gres import slurm.conf gres.conf cluster.cfg qos.txt reservations.txt > site.yaml"
    )]
    Import {
        /// slurm.conf, gres.conf, a script of sacctmgr commands, or the output of sacctmgr dump, sacctmgr -P show qos or scontrol show reservation
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Submit a batch script as a Job, with sbatch's options
    Sbatch,
    /// Check the install
    #[command(after_help = "Example:\n  kubectl gres doctor --context production")]
    Doctor,
}

pub fn main() -> ExitCode {
    run_command().unwrap_or_else(|error| {
        tell(&format!("error: {}", describe(&error)));
        ExitCode::FAILURE
    })
}

fn run_command() -> anyhow::Result<ExitCode> {
    if let Some(candidates) = complete::candidates() {
        return say(&candidates).map(|()| ExitCode::SUCCESS);
    }
    // sbatch reads its own options, since its -n, -o and -A are not kubectl's.
    let words = Vec::from_iter(std::env::args_os());
    if let Some(at) = words.iter().position(|word| word == "sbatch")
        && let Ok(Args { command: Command::Sbatch, target, .. }) = Args::try_parse_from(&words[..=at])
    {
        return sbatch::run(target, words[at + 1..].into());
    }
    let mut text = String::new();
    let outcome = run(Args::parse_from(with_oneliner(words)), &mut text);
    say(&text).and(outcome).map(|()| ExitCode::SUCCESS)
}

/// Prints on standard output. A reader that has gone, such as `head`, is no error.
fn say(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// The command line, with scontrol's bare `-o` spelt out, since for us `-o` takes a format.
fn with_oneliner(mut words: Vec<OsString>) -> Vec<OsString> {
    let is_format = |word: &OsString| Format::from_str(&word.to_string_lossy(), true).is_ok();
    let bare = (0..words.len()).find(|&at| words[at] == "-o" && !words.get(at + 1).is_some_and(is_format));
    if let Some(at) = bare.filter(|_| words.iter().any(|word| word == "show")) {
        words.remove(at);
        words.push("--oneliner".into());
    }
    words
}

/// Joins an error's causes into one line, ending with the API server's own message if there is one.
fn describe(error: &anyhow::Error) -> String {
    let mut causes = Vec::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            causes.push(status.message.clone());
            break;
        }
        let text = cause.to_string();
        causes.extend(causes.last().is_none_or(|last| !last.contains(&text)).then_some(text));
    }
    causes.join(": ")
}

/// Prints a line on standard error.
fn tell(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}

#[tokio::main(flavor = "current_thread")]
async fn run(Args { command, output, target }: Args, text: &mut String) -> anyhow::Result<()> {
    let reports_progress = !matches!(command, Command::Ui(_));
    let work = async {
        *text = match command {
            Command::Create(change) => reserve::create(&target, change, output).await?,
            Command::Book(change) => reserve::book(&target, change, output).await?,
            Command::Ui(args) => return ui::run(&target, args).await,
            Command::Update(change) => reserve::update(&target, change, output).await?,
            Command::Delete { words } => reserve::delete(&target, &words).await?,
            Command::Show { words, oneliner } => {
                reserve::show::run(&target, &words, oneliner, output).await?
            }
            Command::When { words } => reserve::when(&target, &words, output).await?,
            Command::Explain { pod } => explain::run(&target, &pod, output).await?,
            Command::Info => output::tables(&info::run(&target).await?, output)?,
            Command::Queue => output::tables(&[queue::run(&target, output).await?], output)?,
            Command::Timeline { by, span } => timeline::run(&target, by, span, output).await?,
            Command::Report(args) => output::tables(&report::run(&target, args, output).await?, output)?,
            Command::Budget => output::tables(&budget::run(&target, output).await?, output)?,
            Command::Import { .. } if ![Format::Text, Format::Yaml].contains(&output) => {
                anyhow::bail!("import prints only YAML")
            }
            Command::Import { files } => import::run(&files)?,
            Command::Sbatch => anyhow::bail!("give the options of sbatch after its name"),
            Command::Doctor => {
                let (table, failures) = doctor::run(&target).await?;
                *text = output::tables(&[table], output)?;
                anyhow::ensure!(failures == 0, "{failures} check(s) failed");
                return Ok(());
            }
        };
        Ok(())
    };
    let progress = async {
        for waited in (3..).step_by(3) {
            tokio::time::sleep(Duration::from_secs(3)).await;
            tell(&format!("Waiting for the cluster ({waited} s)..."));
        }
    };
    tokio::select! {
        outcome = work => outcome,
        () = progress, if reports_progress => Ok(()),
    }
}
