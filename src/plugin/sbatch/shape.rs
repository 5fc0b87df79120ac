//! Works out how many nodes a job has, and what it takes on each.

use anyhow::ensure;

use super::options::Options;
use crate::model::pod::user_keys::MAX_GANG_SIZE;
use crate::parse::tres::{self, Tres};
use crate::parse::{Name, Parsed, hostlist, quantity, quoted};

/// More tasks, CPUs or GPUs than this are taken for a typing error.
const MAX_COUNT: i64 = 1_000_000;

pub struct Shape {
    pub nodes: i64,
    /// Those of the whole job.
    pub tasks: i64,
    pub tasks_per_node: i64,
    pub gres: Vec<(Tres, i64)>,
    /// `None` sets neither a request nor a limit.
    pub cpus: Option<i64>,
    pub memory: Option<i64>,
}

pub fn count(text: &str) -> Parsed<i64> {
    let number = quantity::slurm(text, "", 0)
        .ok()
        .filter(|number| (1..=MAX_COUNT).contains(number) && !text.contains('.'));
    number.ok_or_else(|| format!("{} is not a count from 1 to {MAX_COUNT}", quoted(text)))
}

pub fn bytes(text: &str) -> Parsed<i64> {
    quantity::slurm(text, "M", 0)
}

/// Nodes by their names in Kubernetes, which have no `_`.
pub fn hosts(text: &str) -> Parsed<Vec<Name>> {
    hostlist::expand(&text.replace('_', "-"))
}

/// Reads `[type:]count,...`.
fn gpu_list(text: &str) -> Parsed<Vec<(Tres, i64)>> {
    tres::parse_list(&Vec::from_iter(text.split(',').map(|item| format!("gpu:{item}"))).join(","))
}

fn sum(list: &[(Tres, i64)]) -> i64 {
    list.iter().filter(|(tres, _)| tres.is_gpu()).map(|(_, count)| count).sum()
}

fn rounded_up(all: i64, each: i64) -> i64 {
    (all + each - 1) / each
}

impl Shape {
    /// `cpus_per_gpu` is the default of the job's policies.
    pub fn of(
        options: &Options,
        cpus_per_gpu: Option<i64>,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<Self> {
        let listed = options.parse("gres", |text| {
            if text.eq_ignore_ascii_case("none") { Ok(Vec::new()) } else { tres::parse_list(text) }
        })?;
        let (listed_gpus, mut gres): (Vec<_>, Vec<_>) =
            listed.into_iter().flatten().partition(|(tres, _)| tres.is_gpu());
        let [total, per_node, per_task] =
            ["gpus", "gpus-per-node", "gpus-per-task"].map(|name| options.parse(name, gpu_list));
        let (total, per_node, per_task) =
            (total?.unwrap_or_default(), per_node?.unwrap_or_default(), per_task?.unwrap_or_default());
        let (mut tasks, tasks_per_node) =
            (options.parse("ntasks", count)?, options.parse("ntasks-per-node", count)?);
        if !total.is_empty() && !per_task.is_empty() {
            tasks.get_or_insert(rounded_up(sum(&total), sum(&per_task)));
        }

        let for_node = sum(&per_node).max(sum(&listed_gpus));
        let on_each = Some(for_node).filter(|&gpus| gpus > 0 && !total.is_empty());
        let listed_nodes = options.parse("nodelist", hosts)?.map(|names| names.len() as i64);
        let implied = [
            listed_nodes,
            tasks.zip(tasks_per_node).map(|(all, each)| rounded_up(all, each)),
            on_each.map(|each| rounded_up(sum(&total), each)),
        ];
        let implied = implied.into_iter().flatten().max().unwrap_or(1);
        let nodes = match options.parse("nodes", node_range)?.zip(options.get("nodes")) {
            None => implied,
            Some(((least, most), given)) => {
                let nodes = implied.clamp(least, most).min(tasks.unwrap_or(most));
                warnings.extend(
                    (nodes != most || nodes != least)
                        .then(|| given.say(format_args!("the job gets {nodes} node(s)"))),
                );
                nodes
            }
        };
        ensure!(nodes <= MAX_GANG_SIZE as i64, "the job has {nodes} nodes, and the most is {MAX_GANG_SIZE}");
        if let Some(given) = options.get("nodelist").filter(|_| listed_nodes < Some(nodes)) {
            return Err(given.error(format_args!("name all {nodes} nodes, or none")));
        }
        let by_gpus = (!per_task.is_empty() && for_node > 0).then(|| rounded_up(for_node, sum(&per_task)));
        let mut on_node = tasks.map(|all| rounded_up(all, nodes)).or(tasks_per_node).or(by_gpus).unwrap_or(1);
        if let Some((all, given)) = tasks.zip(options.get("ntasks")).filter(|(all, _)| all % nodes != 0) {
            warnings.push(given.say(format_args!(
                "{all} tasks do not split evenly, so each of the {nodes} nodes gets room for {on_node}"
            )));
        }
        // The tasks may leave some of a node's GPUs unused.
        let per_task = if sum(&per_task) * on_node < for_node { Vec::new() } else { per_task };
        if let Some((most, given)) = tasks_per_node.zip(options.get("ntasks-per-node")) {
            ensure!(
                on_node <= most,
                given.say(format_args!("{} tasks do not fit on {nodes} node(s)", tasks.unwrap_or_default()))
            );
        }

        if let Some(((tres, all), given)) =
            total.iter().find(|(_, all)| all % nodes != 0).zip(options.get("gpus"))
        {
            return Err(
                given.error(format_args!("{all} of {tres} cannot be split evenly over {nodes} nodes"))
            );
        }
        let scaled = |list: Vec<(Tres, i64)>, times: i64, over: i64| {
            Vec::from_iter(list.into_iter().map(|(tres, count)| (tres, count * times / over)))
        };
        let ways = [
            ("gres", listed_gpus),
            ("gpus", scaled(total, 1, nodes)),
            ("gpus-per-node", per_node),
            ("gpus-per-task", scaled(per_task, on_node, 1)),
        ];
        let mut gpus = agreed(options, ways)?;
        if let Some((each, given)) =
            options.parse("ntasks-per-gpu", count)?.zip(options.get("ntasks-per-gpu"))
        {
            ensure!(tasks.is_some() || !gpus.is_empty(), given.say("it needs --ntasks or a number of GPUs"));
            match gpus.is_empty() {
                true => gpus.push((Tres::new("gpu", None), rounded_up(on_node, each))),
                false => on_node = each * sum(&gpus),
            }
        }
        let gpu_count = sum(&gpus);
        gres.splice(..0, gpus);

        let for_each_gpu = |name: &str, each: Option<i64>| match each.zip(options.get(name)) {
            Some((_, given)) if gpu_count == 0 => Err(given.error("the job asks for no GPU")),
            each => Ok(each.map(|(each, _)| each.saturating_mul(gpu_count))),
        };
        let (per_cpu, least) = (options.parse("mem-per-cpu", bytes)?, options.parse("mincpus", count)?);
        let per_task = options.parse("cpus-per-task", count)?;
        let by_default = cpus_per_gpu
            .filter(|_| gpu_count > 0 && per_task.is_none())
            .map(|each| each.saturating_mul(gpu_count));
        let is_open = gpu_count > 0 && on_node == 1 && per_task.or(per_cpu).or(least).is_none();
        let by_tasks = (!is_open).then(|| on_node.saturating_mul(per_task.unwrap_or(1)));
        let cpus = for_each_gpu("cpus-per-gpu", options.parse("cpus-per-gpu", count)?)?
            .or(by_default)
            .max(by_tasks)
            .max(least);
        ensure!(
            cpus.max(Some(gpu_count)) <= Some(MAX_COUNT),
            "the job has more than {MAX_COUNT} CPUs or GPUs on a node"
        );
        let by_cpus = per_cpu.zip(cpus).map(|(each, cpus)| each.saturating_mul(cpus));
        let memory = options
            .parse("mem", bytes)?
            .or(by_cpus)
            .or(for_each_gpu("mem-per-gpu", options.parse("mem-per-gpu", bytes)?)?);
        ensure!(memory <= Some(quantity::MAX), "the job asks for too much memory");
        if memory == Some(0) && !options.has("exclusive") {
            warnings.push("with a memory of 0 the job may use all that is free, but none is kept for it; add --exclusive".into());
        }
        Ok(Self {
            nodes,
            tasks: tasks.unwrap_or(on_node * nodes),
            tasks_per_node: on_node,
            gres,
            cpus,
            memory: memory.filter(|&bytes| bytes > 0),
        })
    }

    pub fn gpus(&self) -> i64 {
        sum(&self.gres)
    }
}

/// Reads `least[-most]`.
fn node_range(text: &str) -> Parsed<(i64, i64)> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let (least, most) = (count(least)?, count(most)?);
    if least <= most { Ok((least, most)) } else { Err(format!("the range {} runs backwards", quoted(text))) }
}

/// The GPUs of a node. As in Slurm, all options that give them hold, so they must come to the same number.
fn agreed(options: &Options, ways: [(&str, Vec<(Tres, i64)>); 4]) -> anyhow::Result<Vec<(Tres, i64)>> {
    let mut ways = ways
        .iter()
        .filter(|(_, list)| !list.is_empty())
        .filter_map(|(name, list)| Some((options.get(name)?, list)));
    let Some((mut first, mut gpus)) = ways.next() else { return Ok(Vec::new()) };
    for (given, list) in ways {
        let is_typed = |list: &[(Tres, i64)]| list.iter().any(|(tres, _)| tres.kind.is_some());
        let is_alike = sum(list) == sum(gpus) && (list == gpus || !is_typed(list) || !is_typed(gpus));
        ensure!(
            is_alike,
            given.say(format_args!("it comes to other GPUs on each node than --{}", first.option.long))
        );
        if is_typed(list) {
            (first, gpus) = (given, list);
        }
    }
    Ok(gpus.clone())
}
