//! A leader's cache in process, which times each piece of work that a replica would do under its lock.

use std::time::Instant;

use anyhow::anyhow;
use gres_operator::admission::pod::admit;
use gres_operator::admission::request::Pass;
use gres_operator::api::objects::PodObject;
use gres_operator::cache::Cache;
use gres_operator::model::pod::submitter::Submitter;
use gres_operator::parse::time::{self, Time};
use gres_operator::sandbox::build::Object;
use serde_json::{from_value, json};

use crate::usage;

pub const NOW: Time = 1_800_000_000;

/// In milliseconds.
#[derive(Clone, Copy)]
pub struct Hold {
    pub wall: f64,
    pub cpu: f64,
}

pub struct Leader {
    pub cache: Cache,
    pub holds: Vec<Hold>,
}

/// Shows the cache a pod that has run on this node since `started`.
pub fn add_running(cache: &mut Cache, pod: Object, node: &str, started: Time) -> anyhow::Result<()> {
    let started = time::show(started);
    let uid = pod.0["metadata"]["name"].clone();
    let pod = pod.with(json!({
        "metadata": {"uid": uid, "creationTimestamp": started},
        "spec": {"nodeName": node},
        "status": {"phase": "Running", "startTime": started},
    }));
    cache.apply_pod(&from_value(pod.0)?);
    Ok(())
}

impl Leader {
    pub fn hold<T>(&mut self, work: impl FnOnce(&mut Cache) -> T) -> anyhow::Result<T> {
        let cpu_before = usage::thread_cpu()?;
        let began = Instant::now();
        let result = work(&mut self.cache);
        let wall = began.elapsed().as_secs_f64() * 1000.0;
        self.holds.push(Hold { wall, cpu: usage::thread_cpu()? - cpu_before });
        Ok(result)
    }

    /// Runs passes of the queue until it has no more to do, as its controller does after a change.
    pub fn order_queue(&mut self) -> anyhow::Result<()> {
        loop {
            self.hold(Cache::pods_to_wake)?;
            if !self.cache.queue().is_unfinished() {
                return Ok(());
            }
        }
    }

    /// Takes a new pod through the pod webhook and the watch.
    pub fn submit(&mut self, pod: Object) -> anyhow::Result<()> {
        let mut object: PodObject = from_value(pod.spec(json!({"schedulerName": "default-scheduler"})).0)?;
        let user = Submitter { username: "alice".into(), ..Submitter::default() };
        self.hold(|cache| {
            let request = cache.admission_request(&user, Pass::First);
            admit(cache.cluster(), &mut object, &request).map_err(|refusal| anyhow!("{}", refusal.invalid))
        })??;
        object.metadata.uid = object.metadata.name.clone();
        object.metadata.creation_timestamp = from_value(time::show(NOW).into())?;
        object.status.phase = "Pending".into();
        self.hold(|cache| cache.apply_pod(&object))
    }
}
