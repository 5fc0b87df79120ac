//! What processes use, as Linux tells it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::Context;

/// The processes that this one has started.
pub fn children() -> anyhow::Result<BTreeSet<u32>> {
    let mut children = BTreeSet::new();
    for thread in fs::read_dir("/proc/self/task")? {
        // A thread may end meanwhile, and the one that starts the sandbox's programs never does.
        let listed = fs::read_to_string(thread?.path().join("children")).unwrap_or_default();
        children.extend(listed.split_whitespace().filter_map(|pid| pid.parse::<u32>().ok()));
    }
    Ok(children)
}

/// Milliseconds of CPU that the benchmark itself has had.
pub fn own_cpu() -> anyhow::Result<f64> {
    Ok(cpu_by_program(&[])?.values().sum())
}

/// Milliseconds of CPU that this thread has had, as of the kernel's last tick.
pub fn thread_cpu() -> anyhow::Result<f64> {
    let stat = fs::read_to_string("/proc/thread-self/schedstat")?;
    let nanoseconds: f64 = stat.split_whitespace().next().context("a schedstat is empty")?.parse()?;
    Ok(nanoseconds / 1e6)
}

/// Milliseconds of CPU so far, for those that still run and for the benchmark itself.
pub fn cpu_by_program(processes: &[u32]) -> anyhow::Result<BTreeMap<String, f64>> {
    let mut cpu = BTreeMap::new();
    for &pid in processes.iter().chain(&[std::process::id()]) {
        let Ok(stat) = fs::read_to_string(format!("/proc/{pid}/stat")) else { continue };
        let (head, fields) = stat.rsplit_once(')').context("a stat has no name")?;
        let name =
            if pid == std::process::id() { "load" } else { head.split_once('(').unwrap_or_default().1 };
        // User and system time, in hundredths of a second.
        let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
        *cpu.entry(name.to_owned()).or_default() += 10.0 * ticks.sum::<Result<f64, _>>()?;
    }
    Ok(cpu)
}
