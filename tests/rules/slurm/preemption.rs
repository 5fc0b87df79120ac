//! `kubectl gres import`, on sites that have owners and scavengers.

use gres_operator::api::keys;
use gres_operator::parse::duration;
use gres_operator::sandbox::build;
use serde_json::{Value, json};

use super::import::{Imported, import, one};
use crate::world::{World, refused};

const BY_PARTITION: [(&str, &str); 2] = [
    ("slurm.conf", include_str!("../../fixtures/slurm/by-partition/slurm.conf")),
    ("accounts.cfg", include_str!("../../fixtures/slurm/by-partition/accounts.cfg")),
];
const BY_QOS: [(&str, &str); 3] = [
    ("slurm.conf", include_str!("../../fixtures/slurm/by-qos/slurm.conf")),
    ("accounts.cfg", include_str!("../../fixtures/slurm/by-qos/accounts.cfg")),
    ("qos.txt", include_str!("../../fixtures/slurm/by-qos/qos.txt")),
];
const NODES: &str = "NodeName=h[1-4] Gres=gpu:h100:8\nNodeName=a[1-2] Gres=gpu:a100:4\nNodeName=c1";
const LOW: &str = "PartitionName=low Nodes=ALL";
const LAB: &str = "PartitionName=lab Nodes=h[1-2] AllowAccounts=x PriorityTier=5";

/// A later line's setting for the cluster replaces the one here.
fn by_partition(lines: &str) -> String {
    format!("PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\n{NODES}\n{lines}")
}

/// All accounts have the QOS `normal` and `low`, and `x` also has `lab`, which preempts `low`.
fn by_qos(lines: &str) -> String {
    let qos = "add qos low\nadd qos lab Preempt=low";
    let accounts = "add account x qos=normal,low,lab\nadd account y,z qos=normal,low";
    format!("PreemptType=preempt/qos\nPreemptMode=REQUEUE\n{NODES}\n{qos}\n{accounts}\n{lines}")
}

impl Imported {
    fn of_kind(&self, kind: &str) -> impl Iterator<Item = (&str, &Value)> {
        let objects = self.objects.iter().filter(move |object| object["kind"] == kind);
        objects.map(|object| (object["metadata"]["name"].as_str().unwrap(), &object["spec"]))
    }

    fn quotas(&self) -> Value {
        self.of_kind("GpuQuota").map(|(name, spec)| (name, spec.clone())).collect()
    }

    fn preemptible(&self) -> Vec<&str> {
        let policies = self.of_kind("GresPolicy").filter(|(_, spec)| spec["pods"]["preemptible"] == true);
        policies.map(|(name, _)| name).collect()
    }

    fn world(&self) -> World {
        let mut world = World::with_gpus(&[4]);
        for (name, spec) in self.of_kind("GresPolicy") {
            world.policy(name, spec.clone());
        }
        for (name, _) in self.of_kind("Namespace") {
            world.cache.set_namespace(name.into(), Some(Default::default()));
        }
        world
    }

    fn has_note(&self, note: &str) {
        assert!(self.notes.contains(note), "no {note:?} in:\n{}", self.notes);
    }
}

/// The minimum runtime of a pod that is admitted with this partition and QOS, or `None` if it is not preemptible.
fn min_runtime(world: &World, namespace: &str, partition: &str, qos: &str) -> Result<Option<u32>, String> {
    let pod = world.admit(&build::pod(namespace, "p").key(keys::PARTITION, partition).key(keys::QOS, qos))?;
    let traits = world.cache.cluster().parse_pod(&serde_json::from_value(pod.0).unwrap()).traits;
    Ok(traits.preemptible.then_some(traits.min_runtime))
}

fn owns(namespace: &str, tres: &str, count: i64) -> Value {
    json!({"namespaces": [namespace], "guarantee": {tres: count}})
}

#[test]
fn a_site_that_preempts_by_partition() {
    let imported = import(&BY_PARTITION).unwrap();
    let pods =
        json!({"optIn": true, "preemptible": true, "minRuntime": "20m", "defaults": {"gracePeriod": "2m"}});
    assert_eq!(imported.spec("scavenge")["pods"], pods);
    assert_eq!(imported.preemptible(), ["scavenge"]);
    let quotas = json!({
        "physics": {"namespaces": ["optics", "physics"], "guarantee": {"gpu:h100": 8}, "reclaimWithin": "22m"},
        "bio": {"namespaces": ["bio"], "guarantee": {"gpu:a100": 4}, "reclaimWithin": "22m"},
    });
    assert_eq!(imported.quotas(), quotas);
    imported.has_note("slurm.conf:10: not carried over: preemption by partition bio on gpu4: a guarantee of those GPUs would keep out the long pods of general");
    assert_eq!(imported.notes.matches("not carried over").count(), 1, "{}", imported.notes);
}

#[test]
fn a_site_that_preempts_by_qos() {
    let imported = import(&BY_QOS).unwrap();
    let quotas = json!({
        "physics": {"namespaces": ["physics"], "guarantee": {"gpu:h100": 6}, "reclaimWithin": "25m"},
        "bio": {"namespaces": ["bio"], "guarantee": {"gpu:a100": 4}, "reclaimWithin": "25m"},
    });
    assert_eq!(imported.quotas(), quotas);
    imported.has_note("qos.txt:3: to do: GraceTime is 15m, but by default an eviction honours only 10m; set the chart value maxGracePeriod to 15m");
    assert!(include_str!("../../../charts/gres-operator/values.yaml").contains("\nmaxGracePeriod: 10m\n"));

    let world = imported.world();
    assert_eq!(min_runtime(&world, "physics", "pool", "physics"), Ok(None));
    assert_eq!(min_runtime(&world, "bio", "bio", "biolab"), Ok(None));
    assert_eq!(min_runtime(&world, "physics", "bio", "scavenger"), Ok(Some(600)));
    // Slurm let physics onto the node of bio only as a scavenger, and teaching not at all.
    assert_eq!(min_runtime(&world, "physics", "bio", "physics"), Ok(Some(600)));
    assert_eq!(imported.spec("slurm.guests-bio")["pods"]["defaults"]["gracePeriod"], "15m");
    refused(min_runtime(&world, "teaching", "bio", "normal"), "closed to this pod");
}

#[test]
fn where_nothing_is_preempted_the_manifests_are_those_of_a_site_without_the_settings() {
    let rest = "PartitionName=grp Nodes=a1 AllowGroups=g";
    let plain =
        one(&format!("{NODES}\n{LOW}\nPartitionName=lab Nodes=h[1-2] AllowAccounts=x\n{rest}")).objects;
    for lines in [
        format!("{LOW}\n{LAB}\n{rest}\nPreemptType=preempt/none"),
        format!("{LOW}\n{LAB}\n{rest}\nPreemptType=preempt/qos"),
        format!("{LOW} PreemptMode=REQUEUE\n{LAB}\n{rest}\nPreemptMode=OFF"),
        format!("{LOW}\n{LAB}\n{rest}\nPreemptMode=GANG"),
        format!("{LOW} PreemptMode=OFF\n{LAB}\n{rest}"),
        format!("{LOW} PreemptMode=cluster\n{LAB}\n{rest}"),
        format!("{LOW} PriorityTier=5 GraceTime=60\n{LAB}\n{rest} PriorityTier=5"),
    ] {
        let imported = one(&by_partition(&lines));
        assert_eq!(imported.objects, plain, "{lines}");
        imported.has_note("not carried over: PriorityTier");
    }
    let apart = one(&by_partition(&format!("PartitionName=low Nodes=h3\n{LAB}")));
    assert!(apart.preemptible().is_empty());
}

#[test]
fn an_owners_partition_becomes_a_quota() {
    let lab = || owns("x", "gpu:h100", 16);
    let owner = |name: &str, nodes: &str, accounts: &str| {
        format!("PartitionName={name} Nodes={nodes} AllowAccounts={accounts} PriorityTier=5")
    };
    for (lines, quotas, note) in [
        (String::new(), json!({"lab": lab()}), "is tied to no node"),
        (
            owner("more", "h2,a1", "x"),
            json!({"lab": {"namespaces": ["x"], "guarantee": {"gpu:a100": 4, "gpu:h100": 16}}}),
            "tied",
        ),
        (
            owner("other", "h3", "y"),
            json!({"lab": lab(), "other": owns("y", "gpu:h100", 8)}),
            "even from another owner's nodes",
        ),
        (
            owner("other", "h[2-3]", "y"),
            json!({"lab": owns("x", "gpu:h100", 8), "other": owns("y", "gpu:h100", 8)}),
            "by partition other on h2",
        ),
        (
            owner("dept", "h[2-3]", "x,y"),
            json!({"dept": owns("y", "gpu:h100", 24), "lab": {"namespaces": ["x"], "parent": "dept", "guarantee": {"gpu:h100": 8}}}),
            "by partition lab on h2",
        ),
        (
            format!("{}\n{}", owner("p", "h3", "y,z"), owner("q", "a1", "w,z")),
            json!({"lab": lab(), "p": {"namespaces": ["y", "z"], "guarantee": {"gpu:h100": 8}}, "q": owns("w", "gpu:a100", 4)}),
            "z is in p and can only borrow the GPUs of q",
        ),
        (
            format!("{} QOS=four\nadd qos four GrpTRES=gres/gpu=4", owner("float", "a[1-2]", "y")),
            json!({"lab": lab(), "float": owns("y", "gpu:a100", 4)}),
            "lower it if GrpTRES was only a ceiling",
        ),
        (
            format!("{} QOS=four\nadd qos four GrpTRES=gres/gpu=4", owner("float", "h3,a1", "y")),
            json!({"lab": owns("x", "gpu", 16), "float": owns("y", "gpu", 4)}),
            "gpu stands for several types",
        ),
        (
            format!("NodeName=b1 Gres=gpu:a100_80gb:2\n{}", owner("old", "a1", "y")),
            json!({"lab": owns("x", "gpu", 16), "old": owns("y", "gpu", 4)}),
            "gpu:a100 stands for several types",
        ),
        (owner("cpus", "c1", "y"), json!({"lab": lab()}), "gives its nodes no GPUs"),
        ("PartitionName=all Nodes=ALL PreemptMode=OFF".into(), json!({}), "the long pods of all"),
        ("PartitionName=all Nodes=ALL PreemptMode=OFF State=DOWN".into(), json!({"lab": lab()}), "tied"),
        (
            "PartitionName=open Nodes=h3 PriorityTier=5".into(),
            json!({"lab": lab()}),
            "it is not kept for a few accounts",
        ),
        (
            "PartitionName=old Nodes=h3 AllowAccounts=x Priority=5".into(),
            json!({"old": owns("x", "gpu:h100", 24)}),
            "tied",
        ),
    ] {
        let imported = one(&by_partition(&format!("{LOW}\n{LAB}\n{lines}")));
        assert_eq!(imported.quotas(), quotas, "{lines}");
        assert_eq!(imported.preemptible(), ["low"], "{lines}");
        imported.has_note(note);
    }
}

#[test]
fn an_owners_qos_becomes_a_quota() {
    let all = "PartitionName=all Nodes=ALL";
    for (lines, quotas, note) in [
        (
            format!("{all}\nmodify qos lab set GrpTRES=gres/gpu=8"),
            json!({"lab": owns("x", "gpu", 8)}),
            "only a ceiling",
        ),
        (
            format!("{all}\nmodify qos lab set GrpTRES=gres/gpu=8,gres/gpu:a100=8"),
            json!({"lab": owns("x", "gpu:a100", 8)}),
            "only a ceiling",
        ),
        (
            "PartitionName=own Nodes=h1 AllowQos=lab\nmodify qos lab set GrpTRES=gres/gpu=99".into(),
            json!({"lab": owns("x", "gpu:h100", 8)}),
            "only a ceiling",
        ),
        (
            "PartitionName=own Nodes=h1 AllowAccounts=x".into(),
            json!({"own": owns("x", "gpu:h100", 8)}),
            "tied",
        ),
        (
            format!("{all} AllowQos=low\nPartitionName=own Nodes=h1 DenyQos=normal"),
            json!({"own": owns("x", "gpu:h100", 8)}),
            "tied",
        ),
        (all.into(), json!({}), "preemption by QOS lab: neither GrpTRES nor a partition"),
        (
            format!(
                "{all}\nadd qos big Preempt=low\nmodify qos lab,big set GrpTRES=gres/gpu=30\nmodify account y set qos+=big"
            ),
            json!({}),
            "owners would have 60 gpu of 40",
        ),
    ] {
        let imported = one(&by_qos(&lines));
        assert_eq!(imported.quotas(), quotas, "{lines}");
        imported.has_note(note);
    }
}

#[test]
fn a_team_is_guaranteed_no_more_than_its_nodes_have() {
    let debug = |accounts: &str| {
        format!(
            "PartitionName=dbg Nodes=h[1-2] AllowAccounts={accounts} PriorityTier=5 QOS=dbg\nadd qos dbg GrpTRES=gres/gpu=2"
        )
    };
    let two_qos = |nodes: &str, count: u32| {
        by_qos(&format!(
            "PartitionName=own Nodes={nodes}\nadd qos more Preempt=low\nmodify account x set qos+=more\nmodify qos lab,more set GrpTRES=gres/gpu={count}"
        ))
    };
    let child = json!({"namespaces": ["x"], "parent": "lab", "guarantee": {"gpu:h100": 2}});
    for (lines, quotas) in [
        (by_partition(&format!("{LOW}\n{LAB}\n{}", debug("x"))), json!({"lab": owns("x", "gpu:h100", 16)})),
        (
            by_partition(&format!("{LOW}\n{LAB} AllowAccounts=x,y\n{}", debug("x"))),
            json!({"lab": owns("y", "gpu:h100", 16), "dbg": child}),
        ),
        (two_qos("h1", 8), json!({"lab": owns("x", "gpu:h100", 8)})),
        (two_qos("h1", 3), json!({"lab": owns("x", "gpu:h100", 6)})),
        (two_qos("h[1-4]", 32), json!({"lab": owns("x", "gpu:h100", 32)})),
    ] {
        assert_eq!(one(&lines).quotas(), quotas, "{lines}");
    }
}

#[test]
fn an_account_that_only_scavenges_makes_no_partition_an_owners() {
    for (limit, note) in [
        ("", "neither GrpTRES nor a partition"),
        ("AllowQos=normal,low,lab", "neither GrpTRES nor a partition"),
        ("AllowGroups=staff", "AllowGroups does not say which accounts own it"),
    ] {
        let imported = one(&by_qos(&format!("PartitionName=all Nodes=ALL {limit}\nadd account g qos=low")));
        assert_eq!(imported.quotas(), json!({}), "{limit}");
        imported.has_note(note);
    }
    for limit in ["AllowQos=lab,low", "AllowAccounts=x,y"] {
        let lines = format!("PartitionName=own Nodes=h1 {limit}\nmodify account y,z set qos=low");
        assert_eq!(one(&by_qos(&lines)).quotas(), json!({"own": owns("x", "gpu:h100", 8)}), "{limit}");
    }
}

#[test]
fn an_account_that_a_partition_denies_does_not_own_it() {
    let site = "modify account y set qos+=lab\nPartitionName=own Nodes=h1 AllowQos=lab DenyAccounts=y";
    for (rest, quotas) in [
        ("", json!({"own": owns("x", "gpu:h100", 8)})),
        ("modify qos lab set GrpTRES=gres/gpu=4", json!({"lab": owns("x", "gpu:h100", 4)})),
    ] {
        let imported = one(&by_qos(&format!("{site}\n{rest}")));
        assert_eq!(imported.quotas(), quotas, "{rest}");
        assert_eq!(min_runtime(&imported.world(), "x", "own", "lab"), Ok(None), "{rest}");
        refused(min_runtime(&imported.world(), "y", "own", "lab"), "closed to this pod");
    }
}

#[test]
fn a_partition_that_no_account_may_use_has_no_empty_list_of_namespaces() {
    for limits in ["AllowQos=special", "AllowAccounts=y AllowQos=lab"] {
        let imported = one(&by_qos(&format!("PartitionName=p Nodes=h3 {limits}")));
        assert_eq!(imported.spec("p")["pods"]["namespaces"], Value::Null, "{limits}");
        for namespace in ["x", "y"] {
            refused(min_runtime(&imported.world(), namespace, "p", "normal"), "closed to this pod");
        }
    }
}

#[test]
fn a_partition_that_is_not_up_preempts_nothing_and_owns_nothing() {
    let maint = "PartitionName=maint Nodes=ALL AllowAccounts=x PriorityTier=100";
    for (setting, preempts) in [("State=INACTIVE", false), ("State=up", true), ("RootOnly=YES", true)] {
        let imported = one(&by_partition(&format!("{LOW}\n{maint} {setting}")));
        assert_eq!(imported.preemptible().len(), usize::from(preempts), "{setting}");
        assert_eq!(imported.of_kind("GpuQuota").count(), usize::from(preempts), "{setting}");
    }
    for rest in ["", "modify qos lab set GrpTRES=gres/gpu=8"] {
        let imported = one(&by_qos(&format!("{maint} State=DOWN\n{rest}")));
        assert_eq!(imported.quotas(), json!({}), "{rest}");
        imported.has_note("preemption by QOS lab: no partition that is up takes its jobs");
    }
}

#[test]
fn a_guest_has_the_terms_of_the_scavenger_that_it_names_or_else_of_the_slowest_to_leave() {
    let qos = "add qos standby PreemptExemptTime=5\nmodify qos low set PreemptExemptTime=20\nmodify qos lab set Preempt+=standby";
    let own = "modify account y set qos+=standby\nPartitionName=own Nodes=h1 AllowQos=lab,low,standby";
    let world = one(&by_qos(&format!("{qos}\n{own}"))).world();
    for (qos, seconds) in [("low", 1200), ("standby", 300), ("normal", 1200)] {
        assert_eq!(min_runtime(&world, "y", "own", qos), Ok(Some(seconds)), "{qos}");
    }
}

#[test]
fn an_owner_by_groups_is_closed_and_has_no_quota() {
    let imported =
        one(&by_partition(&format!("{LOW}\nPartitionName=lab Nodes=h1 AllowGroups=g PriorityTier=5")));
    let selector = json!({"matchLabels": {"partition.slurm.gres.dev/lab": "true"}});
    assert_eq!(imported.spec("lab")["pods"], json!({"optIn": true, "namespaceSelector": selector}));
    assert_eq!(imported.quotas(), json!({}));
    imported.has_note("label its namespace partition.slurm.gres.dev/lab=true");
    imported.has_note("AllowGroups does not say which accounts own it");
}

#[test]
fn modes_and_middle_tiers_decide_who_is_preemptible() {
    let with_lab = |lines: &str| by_partition(&format!("{LOW} {lines}\n{LAB}"));
    let cases: [(String, &[&str], usize, &str); 10] = [
        (with_lab("PreemptMode=CANCEL"), &["low"], 1, "CANCEL evicts a pod as REQUEUE does"),
        (with_lab("PreemptMode=SUSPEND"), &[], 0, "SUSPEND for partition low"),
        (with_lab("PreemptMode=requeue\nPreemptMode=SUSPEND,GANG"), &["low"], 1, "GANG: pods do not"),
        (
            with_lab("\nPreemptParameters=youngest_first"),
            &["low"],
            1,
            "PreemptParameters: the pods that lose",
        ),
        (
            with_lab("\nPartitionName=mid Nodes=ALL PriorityTier=2"),
            &["low", "mid"],
            1,
            "partition mid is preemptible too",
        ),
        (
            with_lab("\nPartitionName=members Nodes=ALL PriorityTier=2 AllowAccounts=x,y"),
            &["low", "members"],
            1,
            "partition members is preemptible too",
        ),
        (
            with_lab("\nPartitionName=urgent Nodes=h[1-3] PriorityTier=9 AllowAccounts=ops"),
            &["low"],
            2,
            "partition lab is an owner's, so urgent cannot preempt",
        ),
        (by_qos("modify qos low set PreemptMode=off\nPreemptMode=CANCEL"), &["low"], 0, "CANCEL evicts"),
        (by_qos("modify qos low set PreemptMode=within"), &["low"], 0, "WITHIN: a job's priority"),
        (
            by_qos("modify qos lab set Preempt+=normal\nmodify qos lab set Preempt-=low"),
            &["normal"],
            0,
            "QOS lab",
        ),
    ];
    for (lines, preemptible, quotas, note) in cases {
        let imported = one(&lines);
        assert_eq!(imported.preemptible(), preemptible, "{lines}");
        assert_eq!(imported.of_kind("GpuQuota").count(), quotas, "{lines}");
        imported.has_note(note);
    }
}

#[test]
fn the_exempt_time_is_that_of_the_partitions_qos_or_the_jobs_or_the_clusters() {
    let exempt = |qos: &str, time: &str| format!("modify qos {qos} set PreemptExemptTime={time}");
    for (lines, seconds) in [
        (String::new(), 600),
        ("PreemptExemptTime=-1".into(), 0),
        (exempt("low", "1:00:00"), 3600),
        (exempt("low", "0"), 0),
        (format!("{}\n{}", exempt("low", "30"), exempt("low", "-1")), 600),
        (format!("{}\n{}", exempt("low", "30"), exempt("part", "40")), 2400),
    ] {
        for kind in ["qos", "partition_prio"] {
            let site = format!(
                "PreemptType=preempt/{kind}\nPreemptExemptTime=10\nadd qos part\n{LOW} QOS=part AllowQos=low\n{LAB}"
            );
            let imported = one(&by_qos(&format!("{site}\n{lines}")));
            assert_eq!(
                min_runtime(&imported.world(), "y", "low", "low-qos"),
                Ok(Some(seconds)),
                "{kind}: {lines}"
            );
            let reclaim_within = (seconds > 900).then(|| duration::show((seconds + 30).into()));
            assert_eq!(imported.quotas()["lab"]["reclaimWithin"], json!(reclaim_within), "{kind}: {lines}");
        }
    }
}

#[test]
fn reclaim_within_covers_only_the_exempt_times_that_a_scavenger_can_have() {
    let safe = "add qos safe PreemptExemptTime=7-0";
    let with_lists = "add account x qos=normal,safe\nadd account y qos=normal";
    for (lines, is_covered) in [
        (by_partition(&format!("{LOW} MaxTime=2-0\n{LAB} QOS=safe")), false),
        (by_partition(&format!("{LOW} DenyQos=safe\n{LAB}")), false),
        (by_partition(&format!("{LOW} AllowAccounts=y\n{LAB}\n{with_lists}")), false),
        (by_partition(&format!("{LOW} QOS=brief\n{LAB}\nadd qos brief PreemptExemptTime=1")), false),
        (by_qos(&format!("{LAB} QOS=safe DenyQos=low")), false),
        (by_partition(&format!("{LOW} QOS=safe\n{LAB}")), true),
        (by_partition(&format!("{LOW}\n{LAB}")), true),
        (by_partition(&format!("{LOW}\n{LAB} QOS=safe\n{with_lists}")), true),
        (by_qos(&format!("{LAB} QOS=safe")), true),
    ] {
        let imported = one(&format!("{safe}\n{lines}"));
        let time = is_covered.then(|| duration::show(7 * 24 * 3600 + 30));
        assert_eq!(imported.quotas()["lab"]["guarantee"], json!({"gpu:h100": 16}), "{lines}");
        assert_eq!(imported.quotas()["lab"]["reclaimWithin"], json!(time), "{lines}");
        assert_eq!(imported.notes.contains("an owner may wait that long"), is_covered, "{lines}");
    }
}

#[test]
fn the_grace_time_is_that_of_whatever_preemption_goes_by() {
    let of_qos =
        |time: &str| format!("modify qos low set GraceTime={time}\nPartitionName=p Nodes=ALL GraceTime=500");
    for (lines, expected) in [
        (by_qos(&of_qos("90")), json!("1m30s")),
        (by_qos(&of_qos("00:05:00")), json!("5m")),
        (by_qos(&of_qos("0")), Value::Null),
        (by_partition(&format!("{LOW} GraceTime=600\n{LAB}")), json!("10m")),
        (by_partition(&format!("{LOW} GraceTime=10\n{LAB}")), Value::Null),
        (by_partition(&format!("{LOW} QOS=q\n{LAB}\nadd qos q GraceTime=90")), Value::Null),
    ] {
        let imported = one(&lines);
        assert_eq!(imported.spec("low")["pods"]["defaults"]["gracePeriod"], expected, "{lines}");
        assert!(!imported.notes.contains("maxGracePeriod"), "{}", imported.notes);
    }
}

#[test]
fn a_setting_of_preemption_that_cannot_be_read_is_an_error_with_its_place() {
    for (setting, cause) in [
        ("PreemptMode=REQUE", "f:6: PreemptMode: "),
        ("PriorityTier=high", "f:6: PriorityTier: "),
        ("GraceTime=UNLIMITED", "f:6: GraceTime: must have an end"),
        ("GraceTime=99999999999999999999", "f:6: GraceTime: "),
        ("\nPreemptExemptTime=soon", "f:7: PreemptExemptTime: \"soon\" is not a duration"),
    ] {
        refused(import(&[("f", by_partition(&format!("{LOW} {setting}\n{LAB}")))]), cause);
    }
}
