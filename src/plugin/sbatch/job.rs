//! Makes the Job.
//!
//! The script is an annotation of the pod, which the kubelet mounts as an executable file. So no shell is in between, and a
//! Job needs no other object, except for a Service by which the pods of a gang find each other.

use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::options::Options;
use super::shape::{Shape, bytes};
use super::variables::{self, Names, literal};
use super::{nodes, topology};
use crate::api::keys;
use crate::model::cluster::Cluster;
use crate::model::pod::{OptIns, Pod};
use crate::model::resource_list::CPU;
use crate::parse::array::Array;
use crate::parse::{Name, Parsed, as_object_name, duration, quantity, quoted, slug};
use crate::plugin::scontrol::COMMENT;
use crate::plugin::slurm_names::QOS_SUFFIX;

const SCRIPT: &str = "sbatch.gres.dev/script";
const FOLDER: &str = "/var/spool/sbatch";
const JOB_NAME: &str = "batch.kubernetes.io/job-name";
pub const DEFAULT_IMAGE: &str = "SBATCH_CONTAINER_IMAGE";

pub struct Request<'a> {
    pub options: &'a Options,
    pub script: &'a str,
    /// The job's name unless an option gives one.
    pub default_name: &'a str,
    pub arguments: &'a [String],
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    /// It has the policies, the job's namespace, and for a constraint or a topology the nodes. A dry run has none.
    pub cluster: Option<&'a Cluster>,
    pub id: u32,
}

pub struct Submission {
    pub job: Value,
    pub service: Option<Value>,
    pub warnings: Vec<String>,
}

pub fn namespace(options: &Options) -> anyhow::Result<Option<String>> {
    let of_account = |text: &str| {
        Some(slug(text))
            .filter(|name| !name.is_empty())
            .ok_or(format!("{} is not the name of an account", quoted(text)))
    };
    Ok(options.text("namespace").map(String::from).or(options.parse("account", of_account)?))
}

pub fn build(request: &Request) -> anyhow::Result<Submission> {
    let &Request { options, script, arguments, variable, cluster, id, .. } = request;
    let mut warnings = options.check()?;
    let mut annotations = keys_of(options, cluster, &mut warnings)?;
    let cpus_per_gpu = cluster.and_then(|cluster| default_cpus_per_gpu(cluster, &annotations));
    let (shape, array) =
        (Shape::of(options, cpus_per_gpu, &mut warnings)?, options.parse("array", Array::parse)?);
    if let Some(given) = options.get("array") {
        ensure!(shape.nodes == 1, given.say("each task of an array has one node; submit a job for each"));
    }
    let name = options.text("job-name").unwrap_or(request.default_name);
    let (object, namespace) = (object_name(name, id), namespace(options)?);
    let mut env = variables::of_slurm(options, &shape, array.as_ref(), &Names { id, name, object: &object })?;
    let exported = variables::exported(options, variable, &mut warnings)?;
    merge_lists(&mut env, exported);
    let image = options
        .text("container-image")
        .map(String::from)
        .or_else(|| variable(DEFAULT_IMAGE))
        .filter(|image| !image.trim().is_empty());
    let image = image.with_context(|| format!("give --container-image, or set {DEFAULT_IMAGE}"))?;

    let mut limits =
        json!({"memory": shape.memory.map(quantity::bytes), "cpu": shape.cpus.map(|cpus| cpus.to_string())});
    let mut requests = limits.clone();
    requests["ephemeral-storage"] = json!(options.parse("tmp", bytes)?.map(quantity::bytes));
    if options.has("exclusive") {
        limits["cpu"].take();
        // Memory for each CPU or GPU goes with all of those that the node has.
        if !options.has("mem") {
            limits["memory"].take();
        }
    }
    let folder = options.parse("chdir", |text| match text.trim_end_matches('/') {
        "." => Ok(None),
        _ if text.starts_with('/') => Ok(Some(text.to_owned())),
        _ => Err("give a path in the container that begins with /".into()),
    })?;
    let container = json!({
        "name": "main",
        "image": image_of(&image).map_err(anyhow::Error::msg)?,
        "command": [format!("{FOLDER}/script")],
        "args": Vec::from_iter(arguments.iter().map(|argument| literal(argument))),
        "workingDir": folder,
        "env": env,
        "resources": {"requests": requests, "limits": limits},
        "volumeMounts": [{"name": "script", "mountPath": FOLDER}, {"name": "shm", "mountPath": "/dev/shm"}],
    });
    let file = json!({"path": "script", "mode": 0o555, "fieldRef": {"fieldPath": format!("metadata.annotations['{SCRIPT}']")}});
    let (is_gang, own_pods) = (shape.nodes > 1, json!({JOB_NAME: object}));
    let apart =
        json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": own_pods}}]);
    let pod = json!({
        "restartPolicy": "Never",
        // The script is then not process 1, which would ignore SIGTERM.
        "shareProcessNamespace": true,
        "subdomain": is_gang.then_some(&object),
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": nodes::terms(options, cluster)?}},
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": is_gang.then_some(apart)},
        },
        "containers": [container],
        // A container's own /dev/shm has only 64 MiB, which is too little for PyTorch and NCCL.
        "volumes": [{"name": "script", "downwardAPI": {"items": [file]}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}],
    });
    let gres = Vec::from_iter(shape.gres.iter().map(|(tres, count)| format!("{tres}:{count}"))).join(",");
    annotations[keys::GRES] = json!((!gres.is_empty()).then_some(gres));
    annotations[keys::GANG_SIZE] = json!(is_gang.then(|| shape.nodes.to_string()));
    let near = topology::keys(options, variable, cluster, shape.nodes, &mut warnings)?;
    annotations[keys::TOPOLOGY] = json!(near.topology);
    annotations[keys::SEGMENT] = json!(near.segment.map(|size| size.to_string()));
    annotations[SCRIPT] = script.into();
    let completions = array.as_ref().map_or(shape.nodes, |array| array.count().into());
    let requeues = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]});
    let spec = json!({
        "completionMode": "Indexed",
        "completions": completions,
        "parallelism": array.as_ref().and_then(|array| array.at_once).map_or(completions, |most| completions.min(most.into())),
        // One task's failure does not stop an array.
        (if array.is_some() { "backoffLimitPerIndex" } else { "backoffLimit" }): 0,
        "podFailurePolicy": (!options.has("no-requeue")).then_some(requeues),
        "suspend": options.has("hold").then_some(true),
        "template": {"metadata": {"annotations": annotations}, "spec": pod},
    });
    let metadata = json!({"name": object, "namespace": namespace, "annotations": {COMMENT: options.get("comment").map(|given| &given.value)}});
    let mut job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec});
    prune(&mut job);
    if let Some(overrides) = options.parse("overrides", |text| {
        serde_saphyr::from_str::<serde_json::Map<_, _>>(text).map_err(|error| {
            format!(
                "this is no object in JSON or YAML: {}",
                error.to_string().lines().next().unwrap_or_default()
            )
        })
    })? {
        merge(&mut job, overrides.into());
        ensure!(
            job["metadata"]["name"] == object && job["metadata"]["namespace"] == json!(namespace),
            "--overrides: use --job-name and --namespace for those"
        );
    }
    let service = is_gang.then(|| {
        let spec = json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": own_pods});
        let mut service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": object, "namespace": namespace}, "spec": spec});
        prune(&mut service);
        service
    });
    Ok(Submission { job, service, warnings })
}

/// What the policies give a GPU of a pod with these keys, in the one namespace that the `cluster` has.
fn default_cpus_per_gpu(cluster: &Cluster, annotations: &Value) -> Option<i64> {
    let [partition, qos] = [keys::PARTITION, keys::QOS].map(|key| annotations[key].as_str().map(Name::from));
    let (namespace, opt_ins) =
        (cluster.namespaces.keys().next()?.clone(), Some(Arc::new(OptIns { partition, qos })));
    let pod = Pod { namespace, governed: true, opt_ins, ..Pod::default() };
    let millicores =
        cluster.policies_for(&pod).map(|(_, rules)| rules.per_gpu.get(CPU)).find(|&each| each > 0)?;
    Some((millicores + 999) / 1000)
}

/// Those of our keys that do not depend on the job's shape.
fn keys_of(
    options: &Options,

    cluster: Option<&Cluster>,
    warnings: &mut Vec<String>,
) -> anyhow::Result<Value> {
    let mut first_of = |name: &str| {
        let given = options.get(name)?;
        let first = given.value.split(',').next().unwrap_or_default().trim();
        warnings.extend(
            given.value.contains(',').then(|| given.say(format_args!("only {} is used", quoted(first)))),
        );
        // `import` turns the name `a.b` into `a-b`. That spelling is used if only it has a policy.
        let is_known = cluster.is_none_or(|cluster| {
            cluster.policy(&slug(first)).is_none() || cluster.policy(&as_object_name(first)).is_some()
        });
        Some(if is_known || name == "reservation" { as_object_name(first) } else { slug(first) })
    };
    let (partition, reservation) = (first_of("partition"), first_of("reservation"));
    let qos = first_of("qos").map(|qos| {
        let is_partition =
            cluster.and_then(|cluster| cluster.policy(&qos)).is_some_and(|policy| policy.nodes.is_some());
        let renamed = format!("{qos}{QOS_SUFFIX}");
        if is_partition && cluster.is_some_and(|cluster| cluster.policy(&renamed).is_some()) {
            renamed
        } else {
            qos
        }
    });
    let exclusive = match options.get("exclusive") {
        Some(given) if !["", "exclusive", "1", "yes"].contains(&&*given.value.to_ascii_lowercase()) => {
            return Err(given.error("a node is shared by all, or taken whole with a plain --exclusive"));
        }
        given => given.map(|_| "true"),
    };
    Ok(json!({
        (keys::TIME): options.parse("time", duration::parse)?.map(duration::in_whole_minutes).map(duration::show),
        (keys::PARTITION): partition,
        (keys::QOS): qos,
        (keys::RESERVATION): reservation,
        (keys::EXCLUSIVE): exclusive,
        (keys::ARRAY): options.text("array"),
        (keys::REQUEUE): options.has("no-requeue").then_some("false"),
    }))
}

/// It must suit a Service too, and leave room for the index in a pod's host name.
fn object_name(name: &str, id: u32) -> String {
    let name = slug(name);
    let stem = if name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        name
    } else {
        format!("job-{name}")
    };
    format!("{}-{id}", stem[..stem.len().min(40)].trim_end_matches('-'))
}

/// Also takes an image as Pyxis writes it, with `#` after the registry.
fn image_of(text: &str) -> Parsed<String> {
    let text = text.trim();
    if text.starts_with(['/', '.', '~']) || text.ends_with(".sqsh") || text.ends_with(".sif") {
        return Err(format!("--container-image: {} is a file; push the image to a registry", quoted(text)));
    }
    Ok(text.trim_start_matches("docker://").replacen('#', "/", 1))
}

/// Removes the fields that are null or empty.
fn prune(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(fields) => fields.retain(|_, field| {
            prune(field);
            !(field.is_null()
                || field.as_array().is_some_and(Vec::is_empty)
                || field.as_object().is_some_and(serde_json::Map::is_empty))
        }),
        _ => {}
    }
}

/// As a JSON merge patch, except that lists of named things are merged, as in `kubectl patch`.
fn merge(value: &mut Value, patch: Value) {
    match (value, patch) {
        (Value::Object(fields), Value::Object(patch)) => {
            for (key, field) in patch {
                match field {
                    Value::Null => drop(fields.remove(&key)),
                    field => merge(fields.entry(key).or_insert(Value::Null), field),
                }
            }
        }
        (Value::Array(items), Value::Array(patch)) if patch.iter().all(|item| item["name"].is_string()) => {
            merge_lists(items, patch)
        }
        (value, patch) => *value = patch,
    }
}

fn merge_lists(items: &mut Vec<Value>, patch: Vec<Value>) {
    for new in patch {
        let key = if new["mountPath"].is_string() { "mountPath" } else { "name" };
        match items.iter_mut().find(|item| item[key] == new[key]) {
            // Only a container can be given in part. The fields of a variable or a volume exclude each other.
            Some(item) if item.get("image").is_some() => merge(item, new),
            Some(item) => *item = new,
            None => items.push(new),
        }
    }
}
