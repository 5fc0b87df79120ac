//! Reads sbatch's options from a script, the environment and the command line, each of which overrides those before it.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};

use crate::parse::{Parsed, listed, printable, quoted};

#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    Honoured,
    /// It is for kubectl or for this command, so a script cannot have it.
    OfTheCommand,
    /// It is ignored for this reason, and the job's result is the same.
    Ignored(&'static str),
    Refused(&'static str),
}
use Treatment::{Honoured, Ignored, OfTheCommand, Refused};

/// Options as `long[=|?][,short][,variable]`. With `=` an option needs a value, and with `?` it may have one. Its
/// variable is `SBATCH_` and that word.
pub const OPTIONS: &[(Treatment, &str)] = &[
    (
        Honoured,
        "account=,A,ACCOUNT array=,a,ARRAY_INX chdir=,D comment= constraint=,C,CONSTRAINT container-image= container-workdir= \
        cpus-per-gpu=,,CPUS_PER_GPU cpus-per-task=,c exclude=,x exclusive?,,EXCLUSIVE export=,,EXPORT gpus=,G,GPUS \
        gpus-per-node=,,GPUS_PER_NODE gpus-per-task=,,GPUS_PER_TASK gres=,,GRES hold,H ignore-pbs,,IGNORE_PBS job-name=,J,JOB_NAME mem=,,MEM_PER_NODE \
        mem-per-cpu=,,MEM_PER_CPU mem-per-gpu=,,MEM_PER_GPU mincpus= no-requeue,,NO_REQUEUE nodelist=,w nodes=,N ntasks=,n \
        ntasks-per-gpu= ntasks-per-node= parsable partition=,p,PARTITION qos=,q,QOS quiet,Q requeue,,REQUEUE reservation=,,RESERVATION \
        segment=,,SEGMENT_SIZE switches=,,REQ_SWITCH tasks-per-node= test-only time=,t,TIMELIMIT tmp= wait,W,WAIT",
    ),
    (OfTheCommand, "as= as-group= context= dry-run? help,h kubeconfig= namespace= overrides= usage wrap="),
    (Ignored("read the output with kubectl logs"), "output=,o,OUTPUT error=,e,ERROR open-mode="),
    (Ignored("no mail is sent"), "mail-type= mail-user="),
    (
        Ignored("the kubelet chooses a pod's cores and devices"),
        "core-spec=,S cores-per-socket= cpu-freq= distribution=,m extra-node-info=,B \
        gpu-bind= gpu-freq= gres-flags= hint= mem-bind= ntasks-per-core= sockets-per-node= thread-spec= threads-per-core= tres-bind=",
    ),
    (Ignored("the scheduler chooses the nodes"), "contiguous prefer= spread-job use-min-nodes"),
    (Ignored("two segments may share a domain"), "spread-segments,,SPREAD_SEGMENTS"),
    (
        Ignored(
            "the segments are put as close together as there is room, and do not wait for one wider domain",
        ),
        "consolidate-segments,,CONSOLIDATE_SEGMENTS",
    ),
    (Ignored("pods are ordered by their PriorityClass, then by fair share and age"), "nice? priority="),
    (Ignored("a pod gets the time and the CPUs that it asks for"), "overcommit,O oversubscribe,s time-min="),
    (
        Ignored("it concerns only Slurm itself"),
        "acctg-freq= delay-boot= extra= get-user-env? kill-on-invalid-dep= mcs-label= no-kill?,k \
        oom-kill-step? profile= propagate? stepmgr verbose,v wait-all-nodes= wckey=",
    ),
    (Refused("a Job cannot wait for another; run that one with --wait first"), "dependency=,d"),
    (Refused("a Job starts when it can; use --hold, or a reservation"), "begin=,b deadline="),
    (Refused("a pod gets only SIGTERM, at its time limit, and SIGKILL 30 s later"), "signal=,,SIGNAL"),
    (Refused("use --container-image"), "container=,,CONTAINER container-id= container-name="),
    (Refused("add volumes with --overrides"), "bb= bbf= container-mounts= input=,i,INPUT"),
    (Refused("choose a cluster with --context"), "cluster= cluster-constraint= clusters=,M,CLUSTERS"),
    (Refused("set a securityContext with --overrides"), "gid= uid="),
    (
        Refused("give the amounts for each node, task or GPU"),
        "gpus-per-socket=,,GPUS_PER_SOCKET ntasks-per-socket= tres-per-task=,,TRES_PER_TASK",
    ),
    (
        Refused("it has no counterpart"),
        "batch=,,BATCH export-file= licenses=,L network=,,NETWORK nodefile=,F reboot resources= resv-ports?",
    ),
];

/// Of each of these sets, the option that is given last or at the highest level holds.
const RIVALS: [&[&str]; 3] =
    [&["mem", "mem-per-cpu", "mem-per-gpu"], &["cpus-per-task", "cpus-per-gpu"], &["requeue", "no-requeue"]];
const ALIASES: [(&str, &str); 2] = [("tasks-per-node", "ntasks-per-node"), ("container-workdir", "chdir")];

#[derive(Clone, Copy)]
pub struct Known {
    pub long: &'static str,
    pub short: Option<char>,
    variable: Option<&'static str>,
    /// `=`, `?` or nothing.
    pub value: &'static str,
    pub treatment: Treatment,
}

pub fn known() -> impl Iterator<Item = Known> {
    let one = |treatment, text: &'static str| {
        let mut parts = text.split(',');
        let first = parts.next().unwrap_or_default();
        let (long, value) = first.split_at(first.trim_end_matches(['=', '?']).len());
        Known {
            long,
            value,
            short: parts.next().and_then(|short| short.chars().next()),
            variable: parts.next(),
            treatment,
        }
    };
    OPTIONS
        .iter()
        .flat_map(move |&(treatment, list)| list.split_whitespace().map(move |text| one(treatment, text)))
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    Script,
    Environment,
    CommandLine,
}

/// One word, and what to put before a message about it, such as `job.sh:3: `.
#[derive(Clone)]
pub struct Word {
    pub text: String,
    pub origin: String,
}

#[derive(Clone)]
pub struct Given {
    pub option: Known,
    pub value: String,
    pub level: Level,
    origin: String,
}

impl Given {
    pub fn say(&self, text: impl std::fmt::Display) -> String {
        printable(&format!("{}--{}: {text}", self.origin, self.option.long))
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow!(self.say(cause))
    }
}

/// Reads options as getopt does, up to the first word that is none. Returns them with the words that are left.
pub fn parse(words: &[Word], level: Level) -> anyhow::Result<(Vec<Given>, &[Word])> {
    let (mut all, mut rest) = (Vec::new(), words);
    while let [Word { text, origin }, tail @ ..] = rest {
        if text == "--" {
            return Ok((all, tail));
        }
        let mut found = Vec::new();
        if let Some(long) = text.strip_prefix("--") {
            let (name, value) =
                long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
            found.push((by_name(name).map_err(|cause| anyhow!("{origin}{cause}"))?, value));
        } else if let Some(letters) = text.strip_prefix('-').filter(|letters| !letters.is_empty()) {
            for (at, letter) in letters.char_indices() {
                let option = known().find(|option| option.short == Some(letter));
                let option = option.ok_or_else(|| {
                    anyhow!("{origin}{} is not an option of sbatch", quoted(&format!("-{letter}")))
                })?;
                found.push((
                    option,
                    Some(&letters[at + 1..]).filter(|value| !value.is_empty() && !option.value.is_empty()),
                ));
                if !option.value.is_empty() {
                    break;
                }
            }
        } else {
            break;
        }
        rest = tail;
        for (option, attached) in found {
            let mut given =
                Given { option, value: attached.unwrap_or_default().into(), level, origin: origin.clone() };
            match (option.value, attached, rest) {
                _ if option.treatment == OfTheCommand && level != Level::CommandLine => {
                    return Err(given.error("give it on the command line"));
                }
                ("", Some(_), _) => return Err(given.error("it takes no value")),
                ("=", None, [next, tail @ ..]) if next.origin == *origin => {
                    (given.value, rest) = (next.text.clone(), tail)
                }
                ("=", None, _) => return Err(given.error("it needs a value")),
                _ => {}
            }
            all.push(given);
        }
    }
    Ok((all, rest))
}

/// The option that has this long name, or whose name alone begins so.
fn by_name(name: &str) -> Parsed<Known> {
    let typed = name.to_ascii_lowercase().replace('_', "-");
    let begun: Vec<_> = known().filter(|option| option.long.starts_with(&typed)).collect();
    // Our own options must not spoil an abbreviation that works in sbatch.
    let of_sbatch: Vec<_> = begun
        .iter()
        .filter(|option| option.treatment != OfTheCommand && !option.long.starts_with("container-"))
        .collect();
    match (begun.iter().find(|option| option.long == typed), &of_sbatch[..], &begun[..]) {
        (Some(option), ..) | (_, &[option], _) | (_, _, [option]) => Ok(*option),
        (.., []) => {
            let distance = |option: &Known| {
                strsim::damerau_levenshtein(&typed.chars().take(64).collect::<String>(), option.long)
            };
            let close = known().min_by_key(distance).filter(|option| distance(option) <= 2);
            let help = close.map(|option| format!("; did you mean --{}?", option.long)).unwrap_or_default();
            Err(format!("{} is not an option of sbatch{help}", quoted(&format!("--{name}"))))
        }
        _ => Err(format!(
            "{} could be {}",
            quoted(&format!("--{name}")),
            listed(begun.iter().map(|option| format!("--{}", option.long)))
        )),
    }
}

pub fn of_environment(variable: &dyn Fn(&str) -> Option<String>) -> Vec<Given> {
    let given = |option: Known| {
        let name = format!("SBATCH_{}", option.variable?);
        let value = variable(&name)?;
        let is_off = option.value.is_empty() && ["0", "no"].contains(&&*value.to_ascii_lowercase());
        (!is_off).then(|| Given { option, value, level: Level::Environment, origin: format!("{name}: ") })
    };
    known().filter_map(given).collect()
}

/// The options that hold, by their long names.
#[derive(Default)]
pub struct Options(BTreeMap<&'static str, Given>);

impl Options {
    /// `all` are in the order of their levels. An empty value takes an option back, as in `--dependency=`.
    pub fn of(all: impl IntoIterator<Item = Given>) -> anyhow::Result<Self> {
        let mut options = BTreeMap::<_, Given>::new();
        for given in all {
            let name = ALIASES
                .iter()
                .find(|(alias, _)| *alias == given.option.long)
                .map_or(given.option.long, |(_, name)| name);
            for rival in RIVALS
                .iter()
                .filter(|rivals| rivals.contains(&name))
                .flat_map(|rivals| *rivals)
                .filter(|rival| **rival != name)
            {
                if options
                    .remove(rival)
                    .is_some_and(|earlier| earlier.level == given.level && !name.ends_with("requeue"))
                {
                    bail!(given.say(format_args!("it cannot be used with --{rival}")));
                }
            }
            match given.option.value == "=" && given.value.trim().is_empty() {
                true => options.remove(name),
                false => options.insert(name, given),
            };
        }
        Ok(Self(options))
    }

    pub fn get(&self, name: &str) -> Option<&Given> {
        self.0.get(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name).map(|given| given.value.trim())
    }

    pub fn parse<T>(&self, name: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> anyhow::Result<Option<T>> {
        self.get(name).map(|given| parse(given.value.trim()).map_err(|cause| given.error(cause))).transpose()
    }

    /// Refuses the options that cannot be honoured and would change the result, and warns of the others.
    pub fn check(&self) -> anyhow::Result<Vec<String>> {
        let (mut warnings, mut refusals) = (Vec::new(), Vec::new());
        for given in self.0.values() {
            match (given.option.treatment, given.option.long, &*given.value) {
                (_, "output" | "error" | "input", "/dev/null") | (_, "begin", "now") => {}
                (_, "output", "yaml" | "json") if self.has("dry-run") => {}
                (Ignored(reason), ..) => warnings.push(given.say(format_args!("it is ignored; {reason}"))),
                (Refused(reason), name, _) => {
                    let way_out = if given.level < Level::CommandLine && given.option.value == "=" {
                        format!(" (to go without, add --{name}=)")
                    } else {
                        String::new()
                    };
                    refusals.push(given.say(format_args!("{reason}{way_out}")));
                }
                _ => {}
            }
        }
        anyhow::ensure!(refusals.is_empty(), refusals.join("; "));
        Ok(warnings)
    }
}
