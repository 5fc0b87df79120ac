//! What must hold for any input. The first byte chooses the parser, and the rest is its text. In a file, `~` ends a line.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use gres_operator::admission::pod::{admit, was_missed};
use gres_operator::admission::request::Pass;
use gres_operator::api::objects::PodObject;
use gres_operator::api::{GpuReservation, keys};
use gres_operator::cache::Cache;
use gres_operator::model::cluster::Cluster;
use gres_operator::model::labels::Labels;
use gres_operator::model::pod::requests;
use gres_operator::model::pod::submitter::Submitter;
use gres_operator::model::reservation::Reservation;
use gres_operator::model::reservation::assignment::ReservationInfo;
use gres_operator::model::settings::Settings;
use gres_operator::parse::time::{self, Time};
use gres_operator::parse::{Parsed, duration, hostlist, is_object_name, quantity, slurm_time, tres};
use gres_operator::plugin::import;
use gres_operator::plugin::sbatch::job;
use gres_operator::plugin::sbatch::options::Options;
use gres_operator::plugin::sbatch::script::Script;
use gres_operator::plugin::scontrol::Words;
use gres_operator::reservation::allowance::Funds;
use gres_operator::reservation::booking;
use gres_operator::sandbox::build;
use gres_operator::scheduling::evictions;
use gres_operator::scheduling::filter::{Approvals, Feasible, filter_nodes};
use gres_operator::simulation::offline;
use gres_operator::status::reservation::assess;
use gres_operator::status::summary;
use gres_operator::validation::reservation::Case;
use serde_json::{Value, from_value, json};

const NOW: Time = 1_800_000_000;

pub fn check(input: &[u8]) {
    let Some((parser, Ok(text))) = input.split_first().map(|(parser, text)| (parser, str::from_utf8(text)))
    else {
        return;
    };
    let outcome = match parser {
        b'q' => amount(text),
        b'd' => duration::parse(text)
            .map(|seconds| assert_eq!(duration::parse(&duration::show(seconds)), Ok(seconds))),
        b't' => instant(text),
        b'r' => tres_list(text),
        b'h' => hosts(text),
        b's' => scontrol(text),
        b'p' => pod(text),
        b'i' => site(&text.replace('~', "\n")),
        b'b' => batch_script(&text.replace('~', "\n")),
        _ => Ok(()),
    };
    if let Err(cause) = outcome {
        assert!(!cause.is_empty() && cause.len() < 4000 && !cause.contains(char::is_control), "{cause:?}");
    }
}

fn amount(text: &str) -> Parsed<()> {
    for (decimals, show) in [(0, quantity::bytes as fn(i64) -> String), (3, quantity::cores)] {
        let value = quantity::parse(text, decimals).map_err(|fault| fault.describe(text))?.value;
        assert!((0..=quantity::MAX).contains(&value));
        assert_eq!(quantity::parse(&show(value), decimals).map(|again| again.value), Ok(value));
    }
    Ok(())
}

fn instant(text: &str) -> Parsed<()> {
    let zone = time::parse_zone("Europe/Prague")?;
    let found = [time::parse(text, Some(&zone)), slurm_time::parse(text, &zone, NOW)];
    found.iter().flatten().for_each(|&at| assert_eq!(time::parse(&time::show(at), None), Ok(at)));
    found.into_iter().try_for_each(|outcome| outcome.map(drop))?;
    time::parse_date(text).map(drop)
}

fn tres_list(text: &str) -> Parsed<()> {
    for (tres, amount) in tres::parse_list(text)? {
        assert_eq!(tres::Tres::parse(&tres.to_string()).as_ref(), Ok(&tres));
        assert_eq!(tres.amount(&tres::show(&tres.name, amount)), Ok(amount));
    }
    Ok(())
}

fn hosts(text: &str) -> Parsed<()> {
    let names = hostlist::expand(text)?;
    // The longest lists would take all of the fuzzer's time.
    if names.len() < 500 {
        let again = hostlist::expand(&hostlist::compress(names.iter().map(|name| name.as_str()))).unwrap();
        assert_eq!(BTreeSet::from_iter(again), BTreeSet::from_iter(names));
    }
    Ok(())
}

/// Each line is one command, the first `create` and the rest `update`.
fn scontrol(text: &str) -> Parsed<()> {
    let (mut object, zone) =
        (GpuReservation::new("new", Default::default()), time::parse_zone("Asia/Tokyo")?);
    for line in text.lines() {
        let words = Words::parse(&Vec::from_iter(line.split(' ').map(String::from)))
            .map_err(|error| error.to_string())?;
        words.apply(&mut object, &zone, NOW).map_err(|invalid| invalid.to_string())?;
    }
    let reservation = Arc::new(Reservation::parse(&object, NOW).map_err(|invalid| invalid.to_string())?);
    let funds = Funds::of(&CLUSTER, &Default::default(), None, NOW);
    let case = Case {
        cluster: CLUSTER.clone(),
        approved: Vec::new(),
        funds,
        reservation: reservation.clone(),
        record: None,
        now: NOW,
    };
    let verdict = case.judge();
    verdict.judgement.for_reservation().map_err(|invalid| invalid.to_string())?;
    let assignment = verdict.approved.map(|approved| Arc::new(approved.booked.assignment));
    for window in assignment.iter().flat_map(|assignment| assignment.schedule.windows(NOW).take(3)) {
        assert!(window.start < window.end && window.end <= window.released && window.released > NOW);
    }
    let (mut cluster, entry) = (CLUSTER.clone(), ReservationInfo { reservation, assignment });
    cluster.set_reservation(&"new".into(), Some(entry.clone()), NOW);
    assess(&cluster, &entry, None, NOW);
    Ok(())
}

fn site(text: &str) -> Parsed<()> {
    let read = |path: &Path| Ok(if path == "site" { text.into() } else { Vec::new() });
    let convert = || {
        import::convert(&["site".into()], &read, &jiff::tz::TimeZone::UTC, NOW)
            .map_err(|error| error.to_string())
    };
    let imported = convert()?;
    assert!(!imported.notes.iter().any(|note| note.contains(char::is_control)));
    assert_eq!(convert()?.yaml, imported.yaml);
    for object in serde_saphyr::from_multiple::<Value>(&imported.yaml).unwrap() {
        assert!(is_object_name(object["metadata"]["name"].as_str().unwrap()), "{object}");
    }
    Ok(())
}

fn batch_script(text: &str) -> Parsed<()> {
    let submit = || {
        let script = Script::parse("job", text.as_bytes())?;
        let (options, variable) = (&Options::of(script.options)?, &|_: &str| Some("image".into()));
        job::build(&job::Request {
            options,
            script: &script.text,
            default_name: "job",
            arguments: &[],
            variable,
            cluster: Some(&CLUSTER),
            id: 1,
        })
    };
    let job = submit().map_err(|error| error.to_string())?.job;
    let name = job["metadata"]["name"].as_str().unwrap();
    assert!(
        is_object_name(name) && name.len() < 56 && job["spec"]["parallelism"].as_i64() > Some(0),
        "{job}"
    );
    Ok(())
}

/// The pod goes through the webhook twice and through the extender. Then the watch shows it as it came.
fn pod(text: &str) -> Parsed<()> {
    let (Ok(mut raw), Ok(mut before)) =
        (serde_json::from_str::<Value>(text), serde_json::from_str::<PodObject>(text))
    else {
        return Ok(());
    };
    before.metadata.namespace.get_or_insert("lab".into());
    let mut cache = furnished();
    cache.apply_pod(&before);
    cache.cluster().node_infos().for_each(|node_info| {
        drop(evictions::foresee(cache.cluster(), node_info, NOW, cache.pdb_protected()))
    });
    summary::write(cache.cluster(), &[], cache.now());

    let (mut first, user) = (before.clone(), Submitter::default());
    let admit_in =
        |object: &mut PodObject, pass| admit(&CLUSTER, object, &CACHE.admission_request(&user, pass));
    let admitted = admit_in(&mut first, Pass::First).map_err(|refused| refused.invalid.to_string())?;
    assert!(!was_missed(&CLUSTER, &first));
    if is_shaped_as_sent(&raw) {
        json_patch::patch(&mut raw, &json_patch::diff(&json!(before), &json!(first))).unwrap();
        assert_eq!(requests::of_pod(&from_value(raw).unwrap()), requests::of_pod(&first));
    }
    let mut second = first.clone();
    if admitted.needs_stamp {
        second.annotate(keys::ADMISSION, "1-1.signature");
    }
    admit_in(&mut second, Pass::Second).unwrap();
    assert_eq!(json!(second.spec), json!(first.spec));

    let pod = Arc::new(CLUSTER.parse_unplaced_pod(&first));
    for Feasible { node, placement } in filter_nodes(
        &CLUSTER,
        CACHE.usage(),
        &pod,
        ["n1", "n2", "n3", "d1"].into_iter(),
        Approvals::AllKnown,
        NOW,
    )
    .best
    {
        assert!(placement.inside.is_none() || pod.namespace == "lab");
        placement.annotations(&CLUSTER, node);
    }
    Ok(())
}

/// Serde also reads a struct from a list, which the API server never sends.
fn is_shaped_as_sent(raw: &Value) -> bool {
    let is_object = |value: &Value| value.is_object() || value.is_null();
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let containers = [items(&raw["spec"]["containers"]), items(&raw["spec"]["initContainers"])].concat();
    let parts = containers
        .iter()
        .flat_map(|container| [items(&container["env"]), vec![container["resources"].clone()]])
        .flatten();
    raw["metadata"].is_object()
        && raw["spec"].is_object()
        && containers
            .iter()
            .cloned()
            .chain(parts)
            .chain(["volumes", "schedulingGates"].into_iter().flat_map(|list| items(&raw["spec"][list])))
            .all(|part| is_object(&part))
}

static CACHE: LazyLock<Cache> = LazyLock::new(furnished);
static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| CACHE.cluster().clone());

/// A leader's cache, with nodes and every kind of rule.
fn furnished() -> Cache {
    let mut cache =
        offline::leader(Settings { scheduler: "gres-scheduler".into(), ..Settings::default() }, NOW);
    for name in ["lab", "other"] {
        cache.set_namespace(name.into(), Some(Labels::default()));
    }
    for node in [
        build::gpu_node("n1", 8, "A100"),
        build::gpu_node("n2", 4, "L4").has("nvidia.com/mig-1g.5gb", 7),
        build::node("n3").has("amd.com/gpu", 2),
    ] {
        let node = ["tmp1", "tmp2", "fast", "slow", "widget", "licence"]
            .into_iter()
            .fold(node, |node, name| node.has(&format!("example.com/{name}"), 200));
        cache.apply_node(&from_value(node.0).unwrap());
    }
    cache.note_dra_listed();
    cache.apply_node(&from_value(build::node("d1").0).unwrap());
    cache.apply_slice(&from_value(build::gpu_slice("d1", 0..4, "H100").0).unwrap());
    cache.apply_class(&from_value(build::gpu_class().0).unwrap());
    cache.apply_template(&from_value(build::claim_template("lab", "one", build::gpu_request(1)).0).unwrap());
    cache.apply_claim(&from_value(build::claim("lab", "c", build::gpu_request(2)).0).unwrap());
    let tier = |name: &str, class: Option<&str>| json!({"name": name, "resource": format!("example.com/{name}"), "storageClassName": class});
    for (name, spec) in [
        ("tmpx", json!({"tiers": [tier("tmp1", Some("nvme")), tier("tmp2", None)], "mountPath": "/scratch"})),
        ("seat", json!({"pick": "AtPlacement", "tiers": [tier("fast", None), tier("slow", None)]})),
    ] {
        cache.apply_tiered(&from_value(build::tiered(name, spec)).unwrap());
    }
    let gres = |name: &str, flag: &str| json!({"name": name, "resource": format!("example.com/{name}"), "flags": [flag]});
    for (name, spec) in [
        (
            "nodes",
            json!({"nodes": {"headroom": {"perGpu": {"memory": "16Gi"}}, "gres": [gres("widget", "Explicit"), gres("licence", "NoConsume")]}}),
        ),
        (
            "lab",
            json!({"pods": {"namespaces": ["lab"], "minimum": {"gpu": 1}, "defaults": {"cpuPerGpu": 2, "memoryPerGpu": "4Gi", "time": "1h"}}}),
        ),
        (
            "part",
            json!({"nodes": {}, "pods": {"optIn": true, "limits": {"grpTresMins": {"gpu": 600}, "maxTresPerPod": {"billing": 8}, "whenSpent": "Evict"}}}),
        ),
    ] {
        cache.apply_policy(&from_value(build::policy(name, spec)).unwrap());
    }
    let spec = json!({"duration": "2h", "repeat": "Daily", "tres": {"gpu:a100": 4}, "flags": ["Magnetic"], "access": {"namespaces": ["lab"]}});
    let reservation =
        Arc::new(Reservation::parse(&from_value(build::reservation("r", spec)).unwrap(), NOW).unwrap());
    let assignment =
        Some(Arc::new(booking::book(cache.cluster(), &reservation, None, NOW).unwrap().assignment));
    cache.set_reservation(&"r".into(), Some(ReservationInfo { reservation, assignment }));
    cache.update_usage();
    cache
}
