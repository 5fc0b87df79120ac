//! Tells the stories on a real cluster. Every table is read back from the API server, and the demo
//! fails if it is not what the story says.

mod backfill;
mod budget;
mod exclusive;
mod headroom;
mod minimum;
mod queue;
mod reserve;
mod teams;
mod tiers;

use std::io::Write;

use comfy_table::{Table, presets};
use k8s_openapi::api::core::v1::Pod;

use super::query::{annotation, is_running, why_waiting};
use super::{Sandbox, samples};
use crate::api::keys;

pub struct Demo<'a> {
    sandbox: &'a Sandbox,
    out: &'a mut dyn Write,
}

pub async fn run(sandbox: &Sandbox, out: &mut dyn Write) -> anyhow::Result<()> {
    let mut demo = Demo { sandbox, out };
    sandbox.apply(samples::text(samples::CLUSTER)?).await?;
    reserve::run(&mut demo).await?;
    backfill::run(&mut demo).await?;
    minimum::run(&mut demo).await?;
    budget::run(&mut demo).await?;
    exclusive::run(&mut demo).await?;
    headroom::run(&mut demo).await?;
    tiers::run(&mut demo).await?;
    queue::run(&mut demo).await?;
    teams::run(&mut demo).await?;
    demo.print("\nThe cluster ended up as told. To try it yourself: gres-sandbox up --dir sandbox")
}

impl Demo<'_> {
    fn print(&mut self, text: &str) -> anyhow::Result<()> {
        Ok(writeln!(self.out, "{text}")?)
    }

    fn heading(&mut self, text: &str) -> anyhow::Result<()> {
        self.print(&format!("\n{text}\n{}", "=".repeat(text.len())))
    }

    async fn apply(&mut self, sample: &str) -> anyhow::Result<()> {
        self.print(&format!("$ kubectl apply -f config/samples/{sample}"))?;
        self.sandbox.apply(samples::text(sample)?).await.map(drop)
    }

    fn table<const N: usize>(&mut self, header: [&str; N], rows: &[[String; N]]) -> anyhow::Result<()> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header).add_rows(rows.iter().cloned());
        for column in table.column_iter_mut() {
            column.set_padding((2, 1));
        }
        self.print(&format!("\n{}\n", table.trim_fmt()))
    }
}

fn expect<T: PartialEq + std::fmt::Debug>(what: &str, found: T, expected: T) -> anyhow::Result<()> {
    anyhow::ensure!(
        found == expected,
        "the cluster did not end up as told: {what}: {found:?}, not {expected:?}"
    );
    Ok(())
}

fn count_running(pods: &[Pod]) -> usize {
    pods.iter().filter(|pod| is_running(pod)).count()
}

/// What a pod is billed for of one TRES, as Slurm names it.
fn billed<'a>(pod: &'a Pod, tres: &str) -> &'a str {
    let mut entries = annotation(pod, keys::ALLOC_TRES).split(',').filter_map(|entry| entry.split_once('='));
    entries.find(|(name, _)| *name == tres).map_or("0", |(_, amount)| amount)
}

/// Cuts our reason out of the scheduler's message, which lists a reason for each group of nodes. Ours runs
/// from `starting` to the words "is left".
fn our_reason<'a>(pod: &'a Pod, starting: &str) -> Option<&'a str> {
    let message = why_waiting(pod)?;
    let ours = &message[message.find(starting)?..];
    ours.find(" is left").map(|end| &ours[..end + " is left".len()])
}
