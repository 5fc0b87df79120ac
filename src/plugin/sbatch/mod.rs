//! `sbatch`: submits a batch script as a Job.

pub mod job;
mod nodes;
pub mod options;
pub mod script;
mod shape;
mod submit;
mod topology;
mod variables;

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use kube::Client;

use self::job::{DEFAULT_IMAGE, Request, Submission};
use self::options::{Given, Level, Options, Treatment, Word};
use self::script::Script;
use super::connection::snapshot::{Listed, Snapshot, load_namespace, rules_and_nodes};
use super::connection::{Target, list_all};
use super::output::console::{print_stderr, print_stdout};
use super::output::{self, Format};
use crate::model::cluster::Cluster;

#[tokio::main(flavor = "current_thread")]
pub async fn run(mut target: Target, words: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let word = |word: OsString| {
        let text = word.into_string().map_err(|word| anyhow!("the argument {word:?} is not UTF-8 text"))?;
        anyhow::Ok(Word { text, origin: String::new() })
    };
    let words: Vec<_> = words.into_iter().map(word).collect::<Result<_, _>>()?;
    let (typed, rest) = options::parse(&words, Level::CommandLine)?;
    let values = |name: &'static str| {
        typed.iter().filter(move |given| given.option.long == name).map(|given| given.value.clone())
    };
    if values("help").chain(values("usage")).next().is_some() {
        return print_stdout(&help()).map(|()| ExitCode::SUCCESS);
    }
    let (script, default_name) = match (values("wrap").next_back(), rest.first()) {
        (Some(command), None) => (Script::wrapping(&command)?, "wrap".into()),
        (Some(_), Some(word)) => bail!(
            "--wrap takes no script or arguments, but there is {}; put the command in quotes",
            crate::parse::quoted(&word.text)
        ),
        (None, path) => read_script(path.map(|word| &*word.text).filter(|path| *path != "-"))?,
    };
    let variable = &|name: &str| std::env::var(name).ok();
    target.groups.extend(values("as-group"));
    let of_kubectl = target
        .namespace
        .iter()
        .map(|namespace| Word { text: format!("--namespace={namespace}"), origin: String::new() });
    let of_kubectl = options::parse(&Vec::from_iter(of_kubectl), Level::CommandLine)?.0;
    let options = Options::of(
        [script.options.clone(), options::of_environment(variable), of_kubectl, typed.clone()]
            .into_iter()
            .flatten(),
    )?;
    let mut warnings = script.warnings;
    if let Some(origin) = script.foreign_line.filter(|_| !options.has("ignore-pbs")) {
        ensure!(
            !script.options.is_empty(),
            "{origin}only #SBATCH lines are read; rewrite it, or add --ignore-pbs"
        );
        warnings.push(format!("{origin}only #SBATCH lines are read"));
    }
    target.kubeconfig = options.text("kubeconfig").map(Into::into).or(target.kubeconfig);
    target.context = options.text("context").map(Into::into).or(target.context);
    target.user = options.text("as").map(Into::into).or(target.user);
    target.namespace = job::namespace(&options)?;

    let is_offline = match options.get("dry-run") {
        Some(Given { value, .. }) if ["", "client"].contains(&&**value) => true,
        Some(given) if given.value != "server" => return Err(given.error("it is client or server")),
        _ => false,
    };
    let arguments = Vec::from_iter(rest.iter().skip(1).map(|word| word.text.clone()));
    let id = fastrand::u32(100_000_000..1_000_000_000);
    let request = Request {
        options: &options,
        script: &script.text,
        default_name: &default_name,
        arguments: &arguments,
        variable,
        cluster: None,
        id,
    };
    let mut submission = job::build(&request)?;
    let client = if is_offline { None } else { Some(target.connect().await?) };
    if let Some(client) = &client {
        match rules(client, options.has("constraint") || topology::is_asked_for(&options)).await {
            Ok(cluster) => submission = job::build(&Request { cluster: Some(&cluster), ..request })?,
            // Without the view role, names stand as they were given, and the operator says if it does not know one.
            Err(error)
                if !options.has("constraint")
                    && matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 403) =>
                {}
            Err(error) => return Err(error),
        }
    }
    warnings.append(&mut submission.warnings);
    if let Some(client) = &client {
        warnings.extend(submit::judge(client, &submission).await?);
    }
    if !options.has("quiet") {
        for warning in &warnings {
            print_stderr(&format!("Warning: {warning}"));
        }
    }
    match client {
        Some(client) if !options.has("dry-run") && !options.has("test-only") => {
            let name = submit::create(&client, &submission).await?;
            if options.has("parsable") || !options.has("quiet") {
                print_stdout(&format!(
                    "{}{name}\n",
                    if options.has("parsable") { "" } else { "Submitted batch job " }
                ))?;
            }
            if options.has("wait") { submit::wait(&client, &name).await } else { Ok(ExitCode::SUCCESS) }
        }
        _ if options.has("dry-run") => print(&submission, &options).map(|()| ExitCode::SUCCESS),
        _ => print_stdout("The job would be accepted\n").map(|()| ExitCode::SUCCESS),
    }
}

async fn rules(client: &Client, with_nodes: bool) -> anyhow::Result<Cluster> {
    let mut snapshot = if with_nodes {
        rules_and_nodes(client).await?
    } else {
        Snapshot::of(&Listed {
            policies: list_all(client).await?.into_iter().map(Arc::new).collect(),
            ..Listed::default()
        })
    };
    load_namespace(client, &mut snapshot.cluster, client.default_namespace()).await?;
    Ok(snapshot.cluster)
}

/// Reads a file, or with `None` the standard input. Returns it with the job's default name.
fn read_script(path: Option<&str>) -> anyhow::Result<(Script, String)> {
    let (mut bytes, most, name) =
        (Vec::new(), script::MAX_BYTES as u64 + 1, path.unwrap_or("the standard input"));
    match path {
        Some(path) => std::fs::File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)),
        None => std::io::stdin().take(most).read_to_end(&mut bytes),
    }
    .with_context(|| format!("cannot read {name}"))?;
    let last = path
        .and_then(|path| Path::new(path).file_name())
        .map_or("sbatch".into(), |last| last.to_string_lossy());
    Ok((Script::parse(name, &bytes)?, last.into()))
}

fn print(Submission { job, service, .. }: &Submission, options: &Options) -> anyhow::Result<()> {
    let (format, between) =
        if options.text("output") == Some("json") { (Format::Json, "") } else { (Format::Yaml, "---\n") };
    let documents =
        [job].into_iter().chain(service).map(|object| output::document(object, format, String::new));
    print_stdout(&documents.collect::<Result<Vec<_>, _>>()?.join(between))
}

fn help() -> String {
    let mut text = format!(
        "Submit a batch script as a Job, with sbatch's options\n\n\
         Usage: kubectl gres sbatch --container-image IMAGE [OPTION...] SCRIPT [ARG...]\n\n\
         The default image is ${DEFAULT_IMAGE}. Short options are Slurm's, so the namespace is --namespace or --account.\n"
    );
    for (title, treatment) in
        [("Of sbatch", Treatment::Honoured), ("Only on the command line", Treatment::OfTheCommand)]
    {
        text += &format!("\n{title}:\n");
        for option in options::known().filter(|option| option.treatment == treatment) {
            let short = option.short.map(|short| format!("-{short},")).unwrap_or_default();
            let value = [("=", "=VALUE"), ("?", "[=VALUE]")]
                .iter()
                .find(|(sign, _)| *sign == option.value)
                .map_or("", |(_, shown)| shown);
            text += &format!("  {short:4}--{}{value}\n", option.long);
        }
    }
    text + "\nExample:\n  kubectl gres sbatch --container-image=example.com/train --gpus=a100:2 -t 2:00:00 -A physics train.sh\n"
}
