//! The Job that `kubectl gres sbatch` makes of a script and a command line.

use gres_operator::api::keys;
use gres_operator::model::cluster::Cluster;
use gres_operator::parse::array::Array;
use gres_operator::plugin::sbatch::job::{Request, build};
use gres_operator::plugin::sbatch::options::{self, Level, Options, Word};
use gres_operator::plugin::sbatch::script::{MAX_BYTES, Script};
use gres_operator::sandbox::build::{self, gpu_node};
use serde_json::{Value, json};

use crate::world::{World, refused};

const CONTAINER: &str = "/spec/template/spec/containers/0";

/// The Job and the warnings. A word of the command line such as `SBATCH_GRES=gpu` is a variable.
fn submit_to(cluster: Option<&Cluster>, script: &str, command: &str) -> Result<(Value, String), String> {
    let (variables, words): (Vec<_>, Vec<_>) =
        command.split_whitespace().partition(|word| word.starts_with("SBATCH_"));
    let variable = &|name: &str| {
        let given = variables.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        given.or((name == "SBATCH_CONTAINER_IMAGE").then_some("default")).map(String::from)
    };
    let words =
        Vec::from_iter(words.into_iter().map(|word| Word { text: word.into(), origin: String::new() }));
    let run = || {
        let (script, (typed, rest)) =
            (Script::parse("job.sh", script.as_bytes())?, options::parse(&words, Level::CommandLine)?);
        let options = Options::of([script.options, options::of_environment(variable), typed].concat())?;
        let arguments = &Vec::from_iter(rest.iter().map(|word| word.text.clone()));
        let made = build(&Request {
            options: &options,
            script: &script.text,
            default_name: "job.sh",
            arguments,
            variable,
            cluster,
            id: 7,
        })?;
        anyhow::Ok((made.job, [script.warnings, made.warnings].concat().join("\n")))
    };
    run().map_err(|error| error.to_string())
}

fn submit(lines: &str, command: &str) -> Result<(Value, String), String> {
    submit_to(None, &format!("#!/bin/sh\n{lines}\n"), command)
}

/// As `NODES x GRES CPUS MEMORY`.
fn shape(lines: &str, command: &str) -> String {
    let job = submit(lines, command).unwrap().0;
    let requests = &job.pointer(CONTAINER).unwrap()["resources"]["requests"];
    let parts = [
        &job["spec"]["template"]["metadata"]["annotations"][keys::GRES],
        &requests["cpu"],
        &requests["memory"],
    ];
    format!("{} x {}", job["spec"]["completions"], parts.map(|part| part.as_str().unwrap_or("-")).join(" "))
}

#[test]
fn amounts_are_for_each_node() {
    for (command, expected) in [
        ("", "1 x - 1 -"),
        ("--gres=gpu", "1 x gpu:1 - -"),
        ("--gres=Process,TmpX:190", "1 x process:1,tmpx:190 1 -"),
        ("-N2 -Ga100:4 -c 3 --mem 1.5g", "2 x gpu:a100:2 3 1536Mi"),
        ("--gpus=16 --gpus-per-node=8 --mem=4096", "2 x gpu:8 - 4Gi"),
        ("--gres=gpu:v100:2 --gpus-per-node=2 --cpus-per-gpu=4 --mem-per-gpu=8GB", "1 x gpu:v100:2 8 16Gi"),
        ("-n8 --ntasks-per-node=4 --gpus-per-task=1 -c2 --mem-per-cpu=1G", "2 x gpu:4 8 8Gi"),
        ("-n7 -N2", "2 x - 4 -"),
        ("--gpus-per-node=4 --gpus-per-task=1", "1 x gpu:4 4 -"),
        ("--gres=gpu:8 --gpus-per-task=1 --ntasks-per-node=4", "1 x gpu:8 4 -"),
        ("-a 1-9:2,2-10:2,3 -x gpu_01 -D ./", "10 x - 1 -"),
        ("-n2 -N4", "2 x - 1 -"),
        ("-N2-4", "2 x - 1 -"),
        ("--gres=gpu:2 --ntasks-per-gpu=2", "1 x gpu:2 4 -"),
        ("--gres=gpu --mem-per-cpu=2G", "1 x gpu:1 1 2Gi"),
        ("-w n[1-3] --mincpus=6", "3 x - 6 -"),
        ("--exclusive --mem=0 --gres=none", "1 x - 1 -"),
        ("-a 0-9:3,20%2", "5 x - 1 -"),
    ] {
        assert_eq!(shape("", command), expected, "{command}");
        assert_eq!(shape(&format!("#SBATCH {command}"), ""), expected, "#SBATCH {command}");
    }
}

#[test]
fn the_command_line_overrides_the_environment_and_that_the_script() {
    let lines = "#SBATCH --gres=gpu:1 --mem=1G\n#SBATCH --gres=gpu:2";
    assert_eq!(shape(lines, ""), "1 x gpu:2 - 1Gi");
    assert_eq!(shape(lines, "SBATCH_GRES=gpu:3"), "1 x gpu:3 - 1Gi");
    assert_eq!(shape(lines, "SBATCH_GRES=gpu:3 --gres=gpu:4 --mem-per-gpu=1G"), "1 x gpu:4 - 4Gi");
    assert_eq!(shape(lines, "--gres= first --mem=2G"), "1 x - 1 1Gi");
    assert_eq!(shape("#SBATCH -d afterok:1", "--dependency="), "1 x - 1 -");
}

#[test]
fn directives_are_read_as_sbatch_reads_them() {
    for (lines, expected, warning) in [
        ("#SBATCH -c2 # -c3\n\n  # a comment\n##SBATCH -c4\n# SBATCH -c5", "2", ""),
        ("#SBATCH\t--CPUS_PER_TASK\t'2'", "2", ""),
        ("#SBATCH --cpus-per-t=\"2\" -HQ", "2", ""),
        ("#SBATCH -c2\ndate\n#SBATCH -c3", "2", "job.sh:4: #SBATCH is ignored after the first command"),
        (" #SBATCH -c2\n#sbatch -c3", "1", "job.sh:3: this is ignored"),
        (
            "#SBATCH -o %j.out --mail-user=a@example.org",
            "1",
            "job.sh:2: --output: it is ignored; read the output with kubectl logs",
        ),
        ("#SBATCH -p a,b", "1", "only \"a\" is used"),
        ("srun python train.py", "1", "it calls srun"),
    ] {
        let (job, warnings) = submit(lines, "").unwrap();
        assert_eq!(job.pointer(CONTAINER).unwrap()["resources"]["limits"]["cpu"], expected, "{lines}");
        assert!(
            warnings.contains(warning) && warnings.is_empty() == warning.is_empty(),
            "{lines}: {warnings}"
        );
    }
    let script = include_str!("../../fixtures/slurm/train.sh");
    assert_eq!(
        submit_to(None, &format!("\u{feff}{}", script.replace('\n', "\r\n")), ""),
        submit_to(None, script, "")
    );
}

#[test]
fn what_would_change_the_result_is_refused_with_its_line() {
    for (lines, cause) in [
        ("#SBATCH --dependency=afterok:12", "job.sh:2: --dependency: a Job cannot wait for another"),
        ("#SBATCH --begin=now+1hour\n#SBATCH -L matlab", "add --begin=); job.sh:3: --licenses"),
        ("#SBATCH --gpu=1", "could be --gpus, "),
        ("#SBATCH --tiem=1", "did you mean --time?"),
        ("#SBATCH -t\n#SBATCH 10", "job.sh:2: --time: it needs a value"),
        ("#SBATCH -t soon", "is not a duration"),
        ("#SBATCH --mem = 4G", "\"4G\" is not an option"),
        ("#SBATCH --mem=4X", "is not an amount"),
        ("#SBATCH --mem=1G --mem-per-cpu=1G", "cannot be used with --mem"),
        ("#SBATCH --mem-per-gpu=1G", "asks for no GPU"),
        ("#SBATCH -N2 --gpus=3", "cannot be split evenly"),
        ("#SBATCH --gres=gpu:2 --gpus-per-node=4", "other GPUs on each node than --gres"),
        ("#SBATCH -N1 -n4 --ntasks-per-node=2", "do not fit"),
        ("#SBATCH -N2049", "the most is 2048"),
        ("#SBATCH -N2 -a1-2", "each task of an array has one node"),
        ("#SBATCH -a 0-100000", "at most 100000 tasks"),
        ("#SBATCH -a 1-5000,3", "ranges overlap"),
        ("#SBATCH -N2 -w n1", "name all 2 nodes"),
        ("#SBATCH -D sub", "begins with /"),
        ("#SBATCH --requeue=0", "takes no value"),
        ("#SBATCH -C [a*2&b*2]", "counts and [...]"),
        ("#SBATCH -x n[1-1001]", "more than 1000 requirements"),
        ("#SBATCH --exclusive=user", "a plain --exclusive"),
        ("#SBATCH -J 'open", "a quote is never closed"),
        ("#SBATCH -N1\n#SBATCH hetjob", "job.sh:3: a job cannot have parts"),
        ("#SBATCH --kubeconfig=/tmp/x", "give it on the command line"),
        ("#SBATCH --container-image=./a.sqsh", "push the image"),
        (&"#".repeat(MAX_BYTES), "more than 200 KiB"),
    ] {
        refused(submit(lines, ""), cause);
    }
    refused(submit("", "SBATCH_SIGNAL=USR1"), "SBATCH_SIGNAL: --signal");
    refused(submit("", "SBATCH_EXCLUSIVE=user"), "a plain --exclusive");
    refused(submit_to(None, "#!/bin/sh\r#SBATCH -c2\rdate", ""), "a carriage return");
    refused(submit_to(None, "hostname", ""), "its first line must be #!");
}

#[test]
fn text_names_and_arguments_stay_as_they_are() {
    let lines = "#SBATCH -J '9 $(HOME) \\'x\\''\necho $(date) $$ 'é'";
    let job = submit(lines, "--export=A=$(B),C='x,y' -- $(HOME) $$ ;rm").unwrap().0;
    assert_eq!(job["metadata"]["name"], "job-9---home---x-7");
    assert_eq!(
        job["spec"]["template"]["metadata"]["annotations"]["sbatch.gres.dev/script"],
        format!("#!/bin/sh\n{lines}\n")
    );
    // The kubelet turns each $$ into $.
    let container = job.pointer(CONTAINER).unwrap();
    assert_eq!(container["args"], json!(["$$(HOME)", "$$$$", ";rm"]));
    let value = |name: &str| {
        &container["env"].as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap()["value"]
    };
    assert_eq!(["SLURM_JOB_NAME", "A", "C"].map(value), ["9 $$(HOME) 'x'", "$$(B)", "x,y"]);
}

#[test]
fn overrides_add_to_lists_of_named_things() {
    let pod = json!({"volumes": [{"name": "data", "emptyDir": {}}], "containers": [{"name": "main", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}]});
    let job = submit(
        "",
        &format!(
            "--container-image=docker://nvcr.io#nvidia/cuda --overrides={}",
            json!({"spec": {"template": {"spec": pod}}})
        ),
    )
    .unwrap()
    .0;
    let container = job.pointer(CONTAINER).unwrap();
    assert_eq!(
        (&container["image"], &container["volumeMounts"][2]["mountPath"]),
        (&json!("nvcr.io/nvidia/cuda"), &json!("/data"))
    );
    assert_eq!(job["spec"]["template"]["spec"]["volumes"][2], pod["volumes"][0]);
    refused(submit("", "--overrides=[1]"), "no object in JSON or YAML");
}

#[test]
fn a_constraint_chooses_nodes_by_label_and_by_type_of_gpu() {
    let nodes = [
        gpu_node("a", 1, "A100").label("feature.gres.dev/Fast_IB", "true"),
        gpu_node("b", 1, "A100"),
        gpu_node("c", 1, "T4").label("feature.gres.dev/fast-ib", ""),
        gpu_node("d", 1, "L4").label("feature.gres.dev/fast-ib", "false"),
    ];
    let world = World::new(nodes);
    let cluster = world.cache.cluster();
    for (command, expected) in [
        ("-C a100", "ab"),
        ("-C fast_ib", "ac"),
        ("-C a100&fast_ib", "a"),
        ("-C l4|t4&fast_ib", "c"),
        ("-C l4|(t4&fast_ib)", "cd"),
        ("-x a,c", "bd"),
        ("-N1 -w a,d -C A100", "a"),
    ] {
        let job = submit_to(Some(cluster), "#!/bin/sh", command).unwrap().0;
        let pod =
            build::pod("lab", "p").spec(json!({"affinity": job["spec"]["template"]["spec"]["affinity"]}));
        let pod = cluster.parse_pod(&serde_json::from_value(pod.0).unwrap());
        let allowed = ["a", "b", "c", "d"]
            .into_iter()
            .filter(|name| pod.constraints().affinity.allows(&cluster.node_info(name).unwrap().node));
        assert_eq!(allowed.collect::<String>(), expected, "{command}");
    }
    refused(submit_to(Some(cluster), "#!/bin/sh", "-C h100"), "no node has the label feature.gres.dev/h100");
}

#[test]
fn each_pod_of_an_array_is_told_its_task() {
    let array = Array::parse("20, 1-9:4 %2").unwrap();
    assert_eq!(
        (Vec::from_iter((0..9).map_while(|index| array.id_at(index))), array.at_once),
        (vec![1, 5, 9, 20], Some(2))
    );
    let task = |index: &str| {
        build::pod("lab", "p")
            .key(keys::ARRAY, "20,1-9:4")
            .key("batch.kubernetes.io/job-completion-index", index)
    };
    let world = World::with_gpus(&[1]);
    assert_eq!(
        world.admit(&task("3")).unwrap().0["spec"]["containers"][0]["env"][0],
        json!({"name": "SLURM_ARRAY_TASK_ID", "value": "20"})
    );
    refused(world.admit(&task("4")), "has 4 tasks");
}

#[test]
fn memory_for_each_cpu_counts_the_cpus_that_the_job_really_gets() {
    let mut world = World::with_gpus(&[4]);
    world.policy("d", json!({"pods": {"namespaceSelector": {}, "defaults": {"cpuPerGpu": 8}}}));
    for (command, expected) in [
        ("-G2 --mem-per-cpu=4G", json!({"cpu": "16", "memory": "64Gi"})),
        ("-G2 -c1", json!({"cpu": "1"})),
        ("--exclusive --mem-per-cpu=1G", Value::Null),
    ] {
        let job = submit_to(Some(world.cache.cluster()), "#!/bin/sh", command).unwrap().0;
        assert_eq!(job.pointer(CONTAINER).unwrap()["resources"]["limits"], expected, "{command}");
    }
}

/// The job's topology and segment with `-` for none, and then the warnings.
fn locality(cluster: Option<&Cluster>, lines: &str, command: &str) -> (String, String) {
    let (job, warnings) = submit_to(cluster, &format!("#!/bin/sh\n{lines}\n"), command).unwrap();
    let annotations = &job["spec"]["template"]["metadata"]["annotations"];
    let values = [keys::TOPOLOGY, keys::SEGMENT].map(|key| annotations[key].as_str().unwrap_or("-"));
    (values.join(" "), warnings)
}

#[test]
fn switches_and_segments_are_of_the_narrowest_level() {
    let mut world = World::with_gpus(&[4]);
    let levels =
        json!([{"name": "hall", "label": "example.com/hall"}, {"name": "leaf", "label": "example.com/leaf"}]);
    world.policy("network", json!({"nodes": {"topology": levels}}));
    for (lines, command, expected, warning) in [
        ("", "-N8", "- -", ""),
        ("", "-N8 --switches=1", "leaf@5m -", ""),
        ("", "-N8 --switches=1@2-00:00:30", "leaf@2d30s -", ""),
        ("", "-N8 --switches=1@0", "leaf@0s -", ""),
        ("", "-N8 --switches=1@UNLIMITED", "leaf -", ""),
        ("", "-N8 --switches=2@60", "leaf@1h 4", "waits for 2 groups of 4 nodes, each in one leaf"),
        ("", "-N8 --switches=3", "- -", "it is ignored; 3 does not divide the job's 8 nodes"),
        ("", "-N8 --switches=8", "- -", ""),
        ("", "--switches=1 --segment=4", "- -", ""),
        ("", "-N8 --segment=4", "- 4", ""),
        ("", "-N8 --segment=16", "- 8", ""),
        ("", "-N8 --segment=0", "- -", ""),
        ("", "-N8 --segment=4 --switches=2", "- 4", ""),
        ("", "-N8 --segment=4 --switches=1", "- 4", "--switches: it is ignored"),
        ("", "-N8 --segment=4 --spread-segments", "- 4", "two segments may share a domain"),
        ("", "-N8 --segment=4 --consolidate-segments", "- 4", "do not wait for one wider domain"),
        ("", "-N8 SBATCH_SEGMENT_SIZE=2", "- 2", ""),
        ("", "-N8 SBATCH_REQ_SWITCH=1 SBATCH_WAIT4SWITCH=10", "leaf@10m -", ""),
        ("", "-N8 --switches=1@20 SBATCH_WAIT4SWITCH=10", "leaf@20m -", ""),
        ("#SBATCH --switches=1@20", "-N8 SBATCH_WAIT4SWITCH=10", "leaf@10m -", ""),
        ("#SBATCH --switches=1@20", "-N8 --switches=", "- -", ""),
    ] {
        let (values, warnings) = locality(Some(world.cache.cluster()), lines, command);
        assert_eq!(values, expected, "{command}");
        assert!(
            warnings.contains(warning) && warnings.is_empty() == warning.is_empty(),
            "{command}: {warnings}"
        );
    }
    for (lines, cause) in [
        ("#SBATCH -N6 --segment=4", "job.sh:2: --segment: 4 does not divide the job's 6 nodes"),
        ("#SBATCH --segment=half", "is not a count"),
        ("#SBATCH --switches=0", "is not a count"),
        ("#SBATCH --switches=1@soon", "job.sh:2: --switches: \"soon\" is not a duration"),
    ] {
        refused(submit(lines, ""), cause);
    }
}

#[test]
fn a_job_is_not_tied_to_a_level_that_may_not_exist() {
    let world = World::with_gpus(&[4]);
    let flat = Some(world.cache.cluster());
    let in_cloud = World::new([build::node("n0").label("topology.kubernetes.io/zone", "a")]);
    for (cluster, command, expected, warning) in [
        (Some(in_cloud.cache.cluster()), "-N4 --segment=2", "zone 2", ""),
        (flat, "-N4 --switches=1", "- -", "--switches: it is ignored; the cluster has no levels"),
        (flat, "-N4 --segment=2", "- -", "--segment: it is ignored; the cluster has no levels"),
        (None, "-N4 --switches=1", "- -", "you need the view role"),
        (None, "-N4 --switches=1 --dry-run=server", "- -", "you need the view role"),
        (None, "-N4 --switches=1 --dry-run", "rack@5m -", "the level is taken to be rack"),
        (None, "-N4 --segment=2", "- 2", ""),
    ] {
        let (values, warnings) = locality(cluster, "", command);
        assert_eq!(values, expected, "{command}");
        assert!(warnings.contains(warning), "{command}: {warnings}");
    }
}
