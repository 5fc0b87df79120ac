//! `kubectl gres`. It loads the cluster into the same cache as the operator's, and calls the same rules.

mod budget;
mod cli;
mod connection;
mod doctor;
mod domains;
mod explain;
pub mod import;
mod info;
mod output;
mod pod_display;
mod queue;
mod quota;
mod report;
mod reserve;
#[expect(
    clippy::fn_params_excessive_bools,
    clippy::match_bool,
    clippy::too_many_lines,
    reason = "not yet rewritten plainly"
)]
pub mod sbatch;
pub mod scontrol;
mod slurm_names;
mod timeline;
mod ui;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use self::cli::{Args, Command};
use self::output::Format;
use self::output::console::{describe, print_stderr, print_stdout};
use self::reserve::show::Layout;

pub fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        print_stderr(&format!("error: {}", describe(&error)));
        ExitCode::FAILURE
    })
}

fn run() -> anyhow::Result<ExitCode> {
    if let Some(completions) = cli::complete::completions() {
        print_stdout(&completions)?;
        return Ok(ExitCode::SUCCESS);
    }
    // sbatch reads its own options, since its -n, -o and -A are not kubectl's.
    let words: Vec<_> = std::env::args_os().collect();
    if let Some(at) = words.iter().position(|word| word == "sbatch")
        && let Ok(Args { command: Command::Sbatch, target, .. }) = Args::try_parse_from(&words[..=at])
    {
        return sbatch::run(target, words[at + 1..].into());
    }
    let args = Args::parse_from(cli::spell_out_oneliner(words));
    let mut text = String::new();
    let outcome = run_with_progress(args, &mut text);
    print_stdout(&text)?;
    outcome?;
    Ok(ExitCode::SUCCESS)
}

#[tokio::main(flavor = "current_thread")]
async fn run_with_progress(args: Args, text: &mut String) -> anyhow::Result<()> {
    let reports_progress = !matches!(args.command, Command::Ui(_));
    tokio::select! {
        outcome = run_command(args, text) => outcome,
        () = report_progress(), if reports_progress => Ok(()),
    }
}

async fn report_progress() {
    for waited in (3..).step_by(3) {
        tokio::time::sleep(Duration::from_secs(3)).await;
        print_stderr(&format!("Waiting for the cluster ({waited} s)..."));
    }
}

/// Puts the command's output into `text`. A command may have output although it fails, as `doctor` does.
async fn run_command(Args { command, output, target }: Args, text: &mut String) -> anyhow::Result<()> {
    *text = match command {
        Command::Create(change) => reserve::create(&target, change, output).await?,
        Command::Book(change) => reserve::book(&target, change, output).await?,
        Command::Ui(args) => return ui::run(&target, args).await,
        Command::Update(change) => reserve::update(&target, change, output).await?,
        Command::Delete { words } => reserve::delete(&target, &words).await?,
        Command::Show { words, oneliner } => {
            let layout = if oneliner { Layout::OneLine } else { Layout::Paragraph };
            reserve::show::run(&target, &words, layout, output).await?
        }
        Command::When { words } => reserve::when(&target, &words, output).await?,
        Command::Explain { pod } => explain::run(&target, &pod, output).await?,
        Command::Info { by: None } => output::tables(&info::run(&target).await?, output)?,
        Command::Info { by: Some(level) } => {
            output::tables(&[info::by_domain::run(&target, &level).await?], output)?
        }
        Command::Queue => output::tables(&[queue::run(&target, output).await?], output)?,
        Command::Timeline { by, span } => timeline::run(&target, by.as_deref(), span, output).await?,
        Command::Report(args) => output::tables(&report::run(&target, args, output).await?, output)?,
        Command::Budget => output::tables(&budget::run(&target, output).await?, output)?,
        Command::Quota => output::tables(&quota::run(&target, output).await?, output)?,
        Command::Import { files } => {
            anyhow::ensure!(matches!(output, Format::Text | Format::Yaml), "import prints only YAML");
            import::run(&files)?
        }
        Command::Sbatch => anyhow::bail!("give the options of sbatch after its name"),
        Command::Doctor => {
            let doctor::Findings { table, failures } = doctor::run(&target).await?;
            *text = output::tables(&[table], output)?;
            anyhow::ensure!(failures == 0, "{failures} check(s) failed");
            return Ok(());
        }
    };
    Ok(())
}
