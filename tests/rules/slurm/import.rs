//! `kubectl gres import`, on files in memory.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use gres_operator::plugin::import::{MAX_BYTES, convert};
use gres_operator::sandbox::build;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::world::{START, World, refused};

const SITE: [(&str, &str); 6] = [
    ("slurm.conf", include_str!("../../fixtures/slurm/slurm.conf")),
    ("nodes.conf", include_str!("../../fixtures/slurm/nodes.conf")),
    ("gres.conf", include_str!("../../fixtures/slurm/gres.conf")),
    ("campus.cfg", include_str!("../../fixtures/slurm/campus.cfg")),
    ("qos.txt", include_str!("../../fixtures/slurm/qos.txt")),
    ("reservations.txt", include_str!("../../fixtures/slurm/reservations.txt")),
];

#[derive(Debug)]
pub struct Imported {
    pub objects: Vec<Value>,
    pub notes: String,
}

impl Imported {
    pub fn spec(&self, name: &str) -> &Value {
        let found = self
            .objects
            .iter()
            .find(|object| object["kind"] != "Namespace" && object["metadata"]["name"] == name);
        &found.unwrap_or_else(|| panic!("no {name} in {self:#?}"))["spec"]
    }
}

pub fn import(files: &[(&str, impl AsRef<[u8]>)]) -> Result<Imported, String> {
    let read = |path: &Path| {
        Ok(files.iter().find(|(name, _)| path == *name).ok_or(ErrorKind::NotFound)?.1.as_ref().to_vec())
    };
    let paths = Vec::from_iter(files.iter().map(|(name, _)| PathBuf::from(name)));
    let imported = convert(&paths, &read, &TimeZone::UTC, START).map_err(|error| error.to_string())?;
    Ok(Imported {
        objects: serde_saphyr::from_multiple(&imported.yaml).unwrap(),
        notes: imported.notes.join("\n"),
    })
}

pub fn one(text: &str) -> Imported {
    import(&[("f", text)]).unwrap()
}

#[test]
fn files_as_people_save_them_give_the_same_manifests_in_any_order() {
    let clean = import(&SITE).unwrap().objects;
    let ways: [fn(&str) -> String; 6] = [
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| text.replace("\nP", "\n\n  \n# a comment \\\n\n\tP"),
        |text| text.trim_end().into(),
        |text| {
            text.replace("Nodes=", "NODES=")
                .replace("PartitionName=", "partitionname=")
                .replace("Fairshare", "FAIRSHARE")
                .replace("Account -", "ACCOUNT -")
                .replace("MaxTRESPU", "maxtresperuser")
        },
        |text| {
            text.replace("MaxTime=30", "MaxTime = \"30\"  # half an hour")
                .replace(" LLN", " \\ # goes on\n LLN")
                .replace("'science'", "science")
        },
    ];
    for way in ways {
        assert_eq!(import(&SITE.map(|(name, text)| (name, way(text)))).unwrap().objects, clean);
    }
    for turn in 1..SITE.len() {
        let mut files = SITE;
        files.rotate_left(turn);
        assert_eq!(import(&files).unwrap().objects, clean);
    }
}

#[test]
fn nothing_evicts_and_nothing_binds_a_namespace_that_is_no_account() {
    for files in [&SITE[..], &SITE[..3]] {
        let (imported, mut world) = (import(files).unwrap(), World::with_gpus(&[4]));
        let text = json!(imported.objects).to_string();
        assert!(!["Evict", "Preempt", "preemptible"].iter().any(|word| text.contains(word)), "{text}");
        for policy in imported.objects.iter().filter(|object| object["kind"] == "GresPolicy") {
            world.policy(policy["metadata"]["name"].as_str().unwrap(), policy["spec"].clone());
        }
        let (cluster, stranger) =
            (world.cache.cluster(), serde_json::from_value(build::pod("other", "web").0).unwrap());
        assert_eq!(cluster.policies_for(&cluster.parse_pod(&stranger)).count(), 0);
    }
}

#[test]
fn a_script_is_followed_line_by_line() {
    let script = r#"#!/bin/bash
        set -e
        sacctmgr -i add qos a,b GrpTRES=cpu=10,gres/gpu=4 MaxWall=1:00:10; sacctmgr add qos gone
        sudo /usr/bin/sacctmgr --immediate modify qos where name=a set GrpTRES=cpu=-1,mem=1.5G maxwall=-1 > /dev/null
        yes | sacctmgr mod qos b set GrpCPUs=20 \
            Flags+=NoDecay GrpCPUMins=500
        sacctmgr delete qos gone && echo "sacctmgr add qos never"
        sacctmgr add account lab Description="the lab" qos=a,b,old DefaultQOS=b
        sacctmgr delete qos old
        sacctmgr add user ada,bo account=lab
        sacctmgr modify user where account=lab set GrpTRES=gres/gpu=2
        sacctmgr modify account lab set qos-=a
        sacctmgr show assoc
        list associations"#;
    let imported = one(script);
    assert_eq!(imported.spec("a")["pods"]["limits"], json!({"grpTres": {"gpu": 4, "memory": "1536Mi"}}));
    assert!(imported.spec("a")["pods"]["namespaceSelector"].is_object());
    let limits = json!({"grpTres": {"cpu": 20, "gpu": 4}, "grpTresMins": {"cpu": 500}, "maxWall": "1h1m", "whenSpent": "LetFinish"});
    assert_eq!(
        imported.spec("b")["pods"],
        json!({"namespaces": ["lab"], "optIn": true, "default": true, "limits": limits})
    );
    assert_eq!(
        imported.spec("slurm.account-lab-users")["pods"]["limits"],
        json!({"per": "User", "grpTres": {"gpu": 2}})
    );
    assert_eq!(imported.objects.len(), 4, "{imported:#?}");
    assert!(!imported.notes.contains("not carried over"), "{}", imported.notes);
}

#[test]
fn each_namespace_gets_its_own_default_qos() {
    let dump = "Cluster - c:QOS='normal,big'\nParent - root\nAccount - a\nAccount - b:QOS=+own:DefaultQOS=own\nAccount - c:QOS=big";
    let mut world = World::with_gpus(&[4]);
    let imported = one(&format!("{dump}\nQOS - normal:MaxWall=1\nQOS - own:MaxWall=2\nQOS - big:MaxWall=3"));
    imported.objects[3..].iter().for_each(|policy| {
        world.policy(policy["metadata"]["name"].as_str().unwrap(), policy["spec"].clone())
    });
    for (namespace, seconds) in [("a", 60), ("b", 120), ("c", 180)] {
        world.cache.set_namespace(namespace.into(), Some(Default::default()));
        assert_eq!(
            world.admit(&build::pod(namespace, "p")).unwrap().0["spec"]["activeDeadlineSeconds"],
            seconds
        );
    }
}

#[test]
fn amounts_and_lists_mean_what_they_do_in_slurm() {
    for (lines, name, pointer, expected) in [
        (
            "PartitionName=p Nodes=a TRESBillingWeights=cpu=.5,mem=0.001,GRES/gpu:a100=2",
            "p",
            "/pods/billingWeights",
            json!({"cpu": "0.5", "memory": "1.024", "gpu:a100": 2}),
        ),
        (
            "PartitionName=p Nodes=a TRESBillingWeights=Mem=2T",
            "p",
            "/pods/billingWeights/memory",
            json!("0.001953"),
        ),
        (
            "PartitionName=p Nodes=a MaxTime=INFINITE DefaultTime=1:30",
            "p",
            "/pods",
            json!({"optIn": true, "defaults": {"time": "2m"}}),
        ),
        ("PartitionName=p Nodes=a State=DRAIN", "p", "/pods/limits/grpTres/pods", json!(0)),
        (
            "PartitionName=p Nodes=a DenyAccounts=X",
            "p",
            "/pods/namespaceSelector/matchExpressions/0/values",
            json!(["x"]),
        ),
        (
            "PartitionName=p Nodes=a Default=YES AllowAccounts=x\nPartitionName=q Nodes=a Default=YES AllowAccounts=x",
            "p",
            "/pods/default",
            Value::Null,
        ),
        ("SelectType=select/linear\nPartitionName=p Nodes=a", "p", "/pods/exclusive", json!(true)),
        ("NodeName=a[1-3],b_1\nPartitionName=p Nodes=ALL", "p", "/nodes/names", json!("a[1-3],b-1")),
        (
            "NodeName=a Gres=licence:no_consume:4K",
            "slurm.gres-licence-4096",
            "/nodes/gres/0/flags",
            json!(["NoConsume"]),
        ),
        (
            "NodeName=a[1-2] Name=fpga File=/dev/fpga[0-2]",
            "slurm.gres-fpga-3",
            "/nodes/names",
            json!("a[1-2]"),
        ),
        (
            "add user u account=a MaxJobs=2 GrpJobs=9",
            "slurm.account-a-users",
            "/pods/limits/grpTres/pods",
            json!(2),
        ),
        (
            "add user u account=a MaxJobs=4 GrpJobs=4",
            "slurm.account-a-users",
            "/pods/limits/grpTres/pods",
            json!(4),
        ),
        (
            "add account p MaxTRESPerNode=cpu=2\nadd account a parent=p MaxTRESPerJob=cpu=16",
            "slurm.accounts-like-p-users",
            "/pods/limits/maxTresPerPod/cpu",
            json!(2),
        ),
        ("add account a qos=low,high", "high", "/pods/default", json!(true)),
        (
            "sacctmgr add user u account=a;sacctmgr modify account a set GrpJobs=4 Description='$5 #1' \\\n Org=x",
            "slurm.account-a",
            "/pods/limits/grpTres/pods",
            json!(4),
        ),
        (
            "NodeName=a Features=big\nNodeName=b\nPartitionName=p AllowAccounts= Nodes=feature{big}",
            "p",
            "",
            json!({"nodes": {"names": "a"}, "pods": {"optIn": true}}),
        ),
        ("PartitionName=p Nodes=a AllowAccounts=root", "p", "/pods", json!({"optIn": true})),
        ("Name=gpu Flags=Explicit", "slurm.gres-gpu", "/nodes/gres/0/flags", json!(["Explicit"])),
        ("Name|GrpWall|\nq|1-00:00:00|\n||", "q", "/pods/limits/grpTresMins/pods", json!(1440)),
    ] {
        assert_eq!(one(lines).spec(name).pointer(pointer).unwrap_or(&Value::Null), &expected, "{lines}");
    }
}

#[test]
fn what_is_not_carried_over_is_listed_with_its_line() {
    for (lines, note) in [
        ("\nMaxTiem=4", "f:2: not carried over: MaxTiem: this is no setting that we know"),
        ("", "f:1: to do: the file has no settings"),
        ("StoragePass=hunter2", "StoragePass: this is no"),
        ("PartitionName=p Nodes=a Default=YES", "Default: with no accounts, it would bind every pod"),
        ("PartitionName=p Nodes=\"\"", "partition p: it has no nodes"),
        (
            "PartitionName=DEFAULT AllowGroups=x\nPartitionName=p Nodes=a\nPartitionName=q Nodes=a",
            "f:1: not carried over: AllowGroups",
        ),
        (
            "sacctmgr add qos q GrpTRES=gres/foo=1,license/x=2",
            "GrpTRES of gres/foo: no policy defines this GRES",
        ),
        ("sacctmgr modify user ada set MaxJobs=1", "no earlier line puts this user in an account"),
        ("sacctmgr add resource matlab count=5", "\"add resource\": only commands that"),
        ("sacctmgr add account a && scontrol update x", "\"scontrol\" is not a command"),
        (
            "add cluster c\nadd account a cluster=d",
            "f:2: not carried over: the command is for another cluster than c",
        ),
        ("modify account typo set GrpJobs=1", "no earlier line adds typo"),
        ("add qos q\nPriorityFlags=MAX_TRES", "f:2: not carried over: PriorityFlags"),
        ("PartitionName=p Nodes=a Default=YES AllowAccounts=a", "runs under no partition's limits"),
        ("Cluster - c:GrpTRES=cpu=5", "GrpTRES of cpu: there is no account"),
        (
            "ReservationName=r StartTime=2031-01-01T00:00:00 Duration=1 Nodes=a Flags=TIME_FLOAT Users=root",
            "cannot float",
        ),
        ("SlurmdPort=1\nSlurmctldPort=2 NodeAddr=x", "3 setting(s) concern only"),
    ] {
        let notes = one(lines).notes;
        assert!(notes.contains(note) && !notes.contains("hunter2"), "{lines}: {notes}");
    }
}

#[test]
fn a_line_that_cannot_be_read_is_an_error_with_its_place() {
    let deep: String = (0..40).map(|level| format!("Account - a{level}\nParent - a{level}\n")).collect();
    for (lines, cause) in [
        ("A=b\nhello there", "f:2: \"hello\" is not Key=value"),
        ("PartitionName=p Nodes=a[2-1]", "f:1: \"a[2-1]\" is not a hostlist"),
        ("PartitionName=p Nodes=a \\\n MaxTime=soon", "f:1: MaxTime: \"soon\" is not a duration"),
        ("PartitionName=p Nodes=\"a", "a quote is never closed"),
        (
            "PartitionName=a_b Nodes=a\nPartitionName=A-B Nodes=a",
            "f:2: an earlier partition is named a-b too",
        ),
        ("# old Mac\rNodeName=a", "f:1: a carriage return"),
        ("NodeName=a[1-2]\nNodeName=a2", "f:2: node a2 is defined twice"),
        ("\nInclude f", "f:2: including \"f\" makes a circle"),
        ("Include /nowhere/other.conf", "f:1: the included file"),
        ("echo \"add qos x\" | sacctmgr -i", "only a shell can tell"),
        ("sacctmgr add qos $NAME", "only a shell can tell"),
        ("for name in a b; do\nsacctmgr add qos x\ndone", "f:1: only a shell"),
        ("sacctmgr add qos q GrpTRES=gres/gpu:1", "is not TRES=amount"),
        ("sacctmgr add qos q GrpTRES=cpu=lots", "f:1: GrpTRES: "),
        ("sacctmgr add qos q Grp=1", "\"Grp\" could be"),
        ("sacctmgr modify qos set MaxWall=1", "has no name"),
        ("sacctmgr add account a parent=b\nsacctmgr add account b parent=a", "make a circle"),
        ("Account - a_b\nAccount - a-b", "would both be the namespace a-b"),
        ("Cluster - a\nCluster - b", "f:2: \"b\" is a second cluster"),
        ("Name|MaxWall\nq|1|2", "f:2: the row has 3 cells"),
        (&deep, "more than 32 deep"),
        (
            &"NodeSet=s Nodes=a[1-9999]\n".repeat(101),
            "f:101: the lists so far stand for more than 2000000 names",
        ),
    ] {
        refused(import(&[("f", lines)]), cause);
    }
    refused(import(&[("a", "Include b"), ("b", "\n\nInclude a")]), "b:3: including \"a\" makes a circle");
    refused(import(&[("f", b"A=b\n# \xff")]), "f:2: this is not UTF-8");
    refused(import(&[("f", vec![b'#'; MAX_BYTES + 1])]), "f:1: the files have more than 32 MiB");
    refused(
        import(&[("f", "Include e\n".repeat(1000)), ("e", String::new())]),
        "f:1000: there are more than 1000 files",
    );
}
