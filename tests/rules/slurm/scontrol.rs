use gres_operator::api::GpuReservation;
use gres_operator::model::reservation::Reservation;
use gres_operator::parse::time;
use gres_operator::plugin::scontrol::Words;
use serde_json::{Value, json};

use crate::world::{START, refused};

/// Each line in turn, as `create` and then `update` would apply it.
fn spec(lines: &[&str]) -> Result<Value, String> {
    let (mut object, zone) = (GpuReservation::new("r", Default::default()), time::parse_zone("Asia/Tokyo")?);
    for line in lines {
        let words = Words::parse(&Vec::from_iter(line.split(' ').map(String::from)))
            .map_err(|error| error.to_string())?;
        words.apply(&mut object, &zone, START).map_err(|invalid| invalid.to_string())?;
    }
    Reservation::parse(&object, START).map_err(|invalid| invalid.to_string())?;
    Ok(json!(object.spec))
}

#[test]
fn keys_and_flags_take_any_case_and_abbreviation() {
    let expected = json!({
        "startTime": "2027-01-05T00:00:00Z", "duration": "1h30m", "tres": {"gpu:a100": 4, "cpu": 8, "memory": "4Gi"}, "nodeCount": 2,
        "access": {"namespaces": ["lab"]}, "flags": ["IgnoreJobs"], "repeat": "Weekday", "timeZone": "Asia/Tokyo", "purgeAfterIdle": "5m",
    });
    for line in [
        "reservation StartTime=tomorrowT09:00 Duration=90 TRES=gres/gpu:a100=4,cpu=8,mem=4G NodeCnt=2 Accounts=lab Flags=IGNORE_JOBS,WEEKDAY,PURGE_COMP",
        "res  corecnt=8 st=9:00 D=1:30:00 tre=GPU:A100:4,node=2,Mem=4g a=Lab, fl=weekd,ignore,purge,replace_down A=Lab,",
    ] {
        assert_eq!(spec(&[line]).unwrap(), expected, "{line}");
    }
}

#[test]
fn an_update_adds_and_removes() {
    let base = "duration=60 nodes=n[1-3] users=a,b accounts=lab flags=flex,daily";
    for (update, field, expected) in [
        ("Duration+=30", "duration", json!("1h30m")),
        ("Nodes-=n2 Nodes+=n4", "nodes", json!("n[1,3-4]")),
        ("Users-=a Accounts+=x", "access", json!({"users": ["b"], "namespaces": ["lab", "x"]})),
        ("Flags=magnetic,-flex", "flags", json!(["Magnetic"])),
        ("Flags-=daily EndTime=now+2hours", "duration", Value::Null),
    ] {
        assert_eq!(spec(&[base, update]).unwrap()[field], expected, "{update}");
    }
    refused(spec(&[base, "Users-=a,b"]), "an empty list admits nobody");
    refused(spec(&[base, "Users-=c"]), "Users: \"c\" is not in the list");
}

#[test]
fn topology_and_segment_are_set_kept_and_cleared() {
    let base = "duration=60 users=a nodecnt=8 Topology=Rack@30m seg=4";
    for (update, expected) in [
        ("Duration+=30", json!(["rack@30m", 4])),
        ("topo=block Segment=2", json!(["block", 2])),
        ("Topology=", json!([null, 4])),
        ("Segment=", json!(["rack@30m", null])),
    ] {
        let spec = spec(&[base, update]).unwrap();
        assert_eq!(json!([spec["topology"], spec["segment"]]), expected, "{update}");
    }
    for (update, cause) in [
        ("Topology=rack@soon", "Topology: \"soon\" is not a duration"),
        ("Topology=a/b", "Topology: \"a/b\" is not the name of a level"),
        ("Topology+=rack", "Topology: takes only ="),
        ("Segment=0", "Segment: \"0\" is not a count above 0"),
        ("Segment=3", "does not divide the nodeCount of 8"),
    ] {
        refused(spec(&[base, update]), cause);
    }
}

#[test]
fn a_mistake_is_named() {
    for (words, cause) in [
        ("Durtaion=5", "did you mean Duration?"),
        ("flags=mainnt", "did you mean Maint?"),
        ("Licenses=matlab:2", "Slurm's key Licenses has no counterpart"),
        ("flags=REPLACE", "Slurm's flag REPLACE has no counterpart"),
        ("dur=2h", "Duration is given twice, as \"60\" and \"2h\""),
        ("node=4", "could be Nodes, NodeCnt"),
        ("flags=daily,weekly", "cannot be used together"),
        ("tres=gpu=0", "asks for nothing"),
        ("tres=cpu=2 corecnt=4", "give only one"),
        ("start=someday", "StartTime: \"someday\" is not a time"),
        ("features=a|b", "use nodeSelector"),
        ("nodecnt=0", "not a count above 0"),
        ("maint", "is not KEY=VALUE"),
        ("=1", "is not a key"),
    ] {
        refused(spec(&[&format!("duration=60 users=a {words}")]), cause);
    }
}

#[test]
fn a_word_is_suggested_only_if_it_is_close() {
    for words in ["flags=MONTHLY", "JobId=1", "Priority=5"] {
        let message = spec(&[&format!("duration=60 users=a {words}")]).unwrap_err();
        assert!(!message.to_lowercase().contains("did you mean"), "{message}");
    }
}
