//! What `kubectl gres import` makes of topology.conf.

use std::collections::HashSet;

use gres_operator::api::policy::MAX_LEVELS;
use gres_operator::model::labels::check_label;
use serde_json::json;

use super::import::{Imported, import};
use crate::world::refused;

const FIXTURE: &str = include_str!("../../fixtures/slurm/topology.conf");

/// Imports one file, in which `;` ends a line.
fn of(lines: &str) -> Result<Imported, String> {
    import(&[("f", lines.replace(';', "\n"))])
}

/// For each command, its nodes and the values of its labels, widest first: `n[1-2]=spine/leaf`.
fn paths(imported: &Imported) -> String {
    let mut paths = Vec::new();
    for note in imported.notes.lines() {
        let Some((_, command)) = note.split_once("kubectl label node $(scontrol show hostnames '") else {
            continue;
        };
        let (nodes, labels) = command.split_once("') ").unwrap();
        let values: Vec<_> = labels.rsplit(' ').map(|label| label.split_once('=').unwrap().1).collect();
        paths.push(format!("{nodes}={}", values.join("/")));
    }
    paths.join(" ")
}

/// The notes other than the commands and the count of what was passed over.
fn remarks(imported: &Imported) -> String {
    let is_remark = |note: &&str| !note.contains("kubectl label") && !note.contains("setting(s)");
    Vec::from_iter(imported.notes.lines().filter(is_remark)).join("\n")
}

#[test]
fn a_policy_lists_the_levels_and_each_rack_gets_a_command() {
    let imported = of(FIXTURE).unwrap();
    let level = |name| json!({"name": name, "label": format!("topology.slurm.gres.dev/{name}")});
    let levels = ["zone", "block", "rack"].map(level);
    assert_eq!(imported.spec("slurm.topology"), &json!({"nodes": {"topology": levels}}));
    assert_eq!(
        imported.notes.lines().next().unwrap(),
        "f:2: to do: kubectl label node $(scontrol show hostnames 'gpu[1-2]') topology.slurm.gres.dev/rack=Leaf_1 \
         topology.slurm.gres.dev/block=spine topology.slurm.gres.dev/zone=core"
    );
    assert_eq!(
        paths(&imported),
        "gpu[1-2]=core/spine/Leaf_1 gpu[3-4]=core/spine/Leaf_2 gpu5=core/ib-old/ib-old"
    );
}

#[test]
fn trees_of_any_shape_become_nested_domains() {
    let leaves = "SwitchName=a Nodes=n1;switchname=b nodes=N2";
    for (more, expected, remark) in [
        (
            "",
            "n1=a n2=b",
            "f:2: differs: a gang may span switches that nothing joins, unless it has gres.dev/topology: rack",
        ),
        ("SwitchName=top Switches=a,b,a", "n1=top/a n2=top/b", ""),
        ("SwitchName=top Switches=a", "n1=top/a n2=b/b", "gres.dev/topology: block"),
        ("SwitchName=s1 Switches=a,b;SwitchName=s2 Switches=b,a", "n1=s1/a n2=s1/b", ""),
        (
            "SwitchName=top Switches=a,b,s;SwitchName=s Switches=a",
            "n1=top/s/a n2=top/b/b",
            "below the lowest",
        ),
        (
            "SwitchName=c Nodes=n[2-3];SwitchName=t Switches=a,b,c",
            "n1=t/a n2=t/b n3=t/c",
            "f:3: differs: a node is in one rack",
        ),
        (
            "SwitchName=empty;SwitchName=t Switches=a,b,empty",
            "n1=t/a n2=t/b",
            "the switch has neither Nodes nor Switches",
        ),
        ("SwitchName=A Nodes=n3;SwitchName=t Switches=A,a,b", "n1=t/a n2=t/b n3=t/A", ""),
    ] {
        let imported = of(&format!("{leaves};{more}")).unwrap();
        assert_eq!(paths(&imported), expected, "{more}");
        let remarks = remarks(&imported);
        assert!(remarks.contains(remark) && remarks.is_empty() == remark.is_empty(), "{more}: {remarks}");
    }
}

#[test]
fn only_the_lowest_levels_are_kept() {
    let chain = |count: usize| {
        let above = (1..count).map(|height| format!(";SwitchName=s{height} Switches=s{}", height - 1));
        of(&format!("SwitchName=s0 Nodes=n{}", String::from_iter(above))).unwrap()
    };
    assert_eq!(remarks(&chain(MAX_LEVELS)), "");
    for count in [MAX_LEVELS + 1, 20_000] {
        let imported = chain(count);
        assert_eq!(paths(&imported), "n=s7/s6/s5/s4/s3/s2/s1/s0");
        assert_eq!(imported.spec("slurm.topology")["nodes"]["topology"][0]["name"], "level8");
        assert!(remarks(&imported).contains("only the lowest 8 levels"));
    }
    let blocks = String::from_iter((0..256).map(|number| format!("BlockName=b{number} Nodes=n{number};")));
    let imported = of(&format!("{blocks}BlockSizes=1,2,4,8,16,32,64,128,256")).unwrap();
    assert!(remarks(&imported).contains("BlockSizes: only the lowest 8 levels"));
}

#[test]
fn larger_blocks_are_runs_of_base_blocks() {
    let blocks = "BlockName=z Nodes=n[1-2];BlockName=y;BlockName=x Nodes=n[3-4]";
    for (sizes, expected) in [
        ("BlockSizes=2", "n[1-2]=z n[3-4]=x"),
        ("BlockSizes=2,4", "n[1-2]=blocks-1-2/z n[3-4]=blocks-3-3/x"),
        ("BlockSizes=2,8,16", "n[1-2]=blocks-1-3/z n[3-4]=blocks-1-3/x"),
        ("", "n[1-2]=blocks-1-3/blocks-1-2/z n[3-4]=blocks-1-3/blocks-3-3/x"),
    ] {
        let imported = of(&format!("{blocks};{sizes}")).unwrap();
        assert_eq!(paths(&imported), expected, "{sizes}");
        assert!(remarks(&imported).contains("f:2: not carried over: BlockName: the block has no Nodes"));
    }
}

#[test]
fn any_names_become_different_values_that_are_safe_in_a_shell() {
    let long = "x".repeat(63);
    let names = [
        "a:1",
        "a/1",
        "a-1",
        "a-1-2",
        "\"$(a) `1`\"",
        "_",
        "机架",
        "-a",
        &format!("{long}1"),
        &format!("{long}2"),
    ];
    let lines = names.iter().zip(0..).map(|(name, node)| format!("SwitchName={name} Nodes=n{node};"));
    let paths = paths(&of(&String::from_iter(lines)).unwrap());
    let values: HashSet<_> = paths.split(' ').map(|path| path.split_once('=').unwrap().1).collect();
    assert_eq!(values.len(), names.len(), "{paths}");
    assert!(values.iter().all(|value| !value.is_empty() && check_label("a", value).is_ok()), "{paths}");
    assert!(paths.contains("n2=a-1 n3=a-1-2 "), "{paths}");
}

#[test]
fn the_plugin_says_which_lines_hold() {
    let both = "SwitchName=s Nodes=n\nBlockName=b Nodes=n\nBlockSizes=1";
    for (slurm_conf, topology_conf, expected, remark) in [
        (
            "TopologyPlugin=topology/tree",
            both,
            "n=s",
            "BlockName: Slurm uses it only with TopologyPlugin=topology/block",
        ),
        (
            "TopologyPlugin=Block",
            both,
            "n=b",
            "SwitchName: Slurm uses it only with TopologyPlugin=topology/tree",
        ),
        ("TopologyPlugin=topology/flat", both, "", "Slurm uses it only with"),
        ("ClusterName=c", both, "", "Slurm uses it only with"),
        ("TopologyPlugin=topology/tree", "#", "", "give topology.conf too"),
        ("TopologyPlugin=topology/ring", "RingName=r Nodes=n", "", "only topology/tree and topology/block"),
        (
            "ClusterName=c",
            "---\n- cluster_default: true\n  topology: t\n  flat: true",
            "",
            "t:3: not carried over: topology.yaml is not read",
        ),
    ] {
        let imported = import(&[("t", topology_conf), ("s", slurm_conf)]).unwrap();
        assert_eq!(paths(&imported), expected, "{slurm_conf}");
        assert_eq!(imported.objects.is_empty(), expected.is_empty(), "{slurm_conf}");
        assert!(imported.notes.contains(remark), "{slurm_conf}: {}", imported.notes);
    }
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    let too_long = format!("SwitchName=a Switches={}[1-9]", "x".repeat(257));
    for (lines, cause) in [
        ("SwitchName=a Switches=a", "f:1: switch \"a\" is below itself"),
        (
            "SwitchName=top Switches=a;SwitchName=a Switches=b;SwitchName=b Switches=a",
            "f:2: switch \"a\" is below itself",
        ),
        (
            "SwitchName=s1 Nodes=n;SwitchName=t Switches=s[1-2]",
            "f:2: Switches: no line defines switch \"s2\"",
        ),
        ("SwitchName=a Nodes=n;SwitchName=a Nodes=m", "f:2: switch \"a\" is defined twice"),
        (
            "SwitchName=a Nodes=n;SwitchName=b Nodes=m Switches=a",
            "f:2: switch \"b\" has both Nodes and Switches",
        ),
        ("SwitchName= Nodes=n", "f:1: the switch has no name"),
        ("SwitchName=a Nodes=n'1", "a node name cannot contain"),
        ("SwitchName=a Switches=s[1-", "a [ is never closed"),
        ("SwitchName=a Switches=s[1-256]t[1-257]", "more than 65536 switches"),
        (&too_long, "too long for the name of a switch"),
        ("BlockName=a Nodes=n;BlockName=a", "f:2: block \"a\" is defined twice"),
        (
            "BlockName=a Nodes=n;BlockSizes=18,54",
            "f:2: BlockSizes: 54 is not the first size, 18, times a power of two",
        ),
        ("BlockName=a Nodes=n;BlockSizes=4,2", "2 is not the first size"),
        ("BlockName=a Nodes=n;BlockSizes=0", "is not a count above 0"),
        ("SwitchName=a Nodes=n;BlockName=b Nodes=n", "f:2: there are both switches and blocks"),
    ] {
        refused(of(lines), cause);
    }
}
