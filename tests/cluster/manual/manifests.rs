//! A real control plane takes every manifest in the manual.
//!
//! Each page starts from the sample nodes and no rules. Its objects are applied in order, so that a pod can
//! name the reservation above it, and they are deleted before the next page.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use gres_operator::sandbox::query::eventually;
use gres_operator::sandbox::{build, samples};
use jiff::civil::Date;
use jiff::{ToSpan, Zoned};
use serde_json::{Value, json};

use super::page::{Block, Page, pages_under};
use super::stand_ins::{STAND_INS, StandIn, pods_of};
use crate::harness::{Cluster, mentions};

/// The pages that say that an administrator has set something up, and the sample that does so.
const PREREQUISITES: [(&str, &str); 2] =
    [("docs/jobs/scratch-space.md", "tmpx.yaml"), ("docs/jobs/use-a-reservation.md", "reservations.yaml")];
/// How long the operator may take to learn of the objects that were applied or deleted just before.
const LAG: Duration = Duration::from_secs(5);

struct Manifest {
    line: usize,
    yaml: String,
}

fn manual() -> Vec<Page> {
    let mut pages = pages_under("docs");
    pages.push(Page::read("README.md"));
    pages
}

fn manifests_of(page: &Page) -> Vec<Manifest> {
    let mut manifests = Vec::new();
    for block in &page.blocks {
        match block.language.as_str() {
            "yaml" => manifests.push(Manifest { line: block.line, yaml: block.text.clone() }),
            "sh" => manifests.extend(here_documents(block)),
            _ => {}
        }
    }
    manifests
}

/// What the commands give to kubectl with `-f - <<EOF`, whatever the end marker is.
fn here_documents(block: &Block) -> Vec<Manifest> {
    let mut manifests = Vec::new();
    let mut lines = block.text.lines().zip(block.line + 1..);
    while let Some((command, line)) = lines.next() {
        let Some((_, marker)) = command.split_once("-f - <<") else { continue };
        let marker = marker.trim_matches([' ', '\'', '"']);
        let body: Vec<_> = lines.by_ref().map(|(text, _)| text).take_while(|text| *text != marker).collect();
        manifests.push(Manifest { line, yaml: body.join("\n") });
    }
    manifests
}

fn parse(yaml: &str) -> Result<Vec<Value>, String> {
    serde_saphyr::from_slice_multiple(yaml.as_bytes()).map_err(|error| error.to_string())
}

/// Moves all the dates of a reservation or a booking by whole weeks, so that it starts in one to three weeks.
/// Otherwise the day on which the test runs would decide whether it is over, or too far ahead.
fn bring_near(object: &mut Value) {
    let Some(start) = object["spec"]["startTime"].as_str() else { return };
    let days_ago = (Zoned::now().date() - date_of(start)).get_days();
    let weeks = days_ago / 7 + 2;
    for field in ["startTime", "endTime", "repeatUntil", "skip"] {
        if let Some(dates) = object["spec"].get_mut(field) {
            postpone(dates, weeks);
        }
    }
}

fn postpone(dates: &mut Value, weeks: i32) {
    match dates {
        Value::String(text) => {
            let date = date_of(text);
            *text = text.replace(&date.to_string(), &(date + weeks.weeks()).to_string());
        }
        Value::Array(list) => {
            for date in list {
                postpone(date, weeks);
            }
        }
        _ => {}
    }
}

fn date_of(time: &str) -> Date {
    time.split('T').next().unwrap().parse().unwrap()
}

/// The objects that one page has put into the cluster.
struct Trial<'a> {
    cluster: &'a Cluster,
    stored: Vec<Value>,
}

impl Trial<'_> {
    /// Tries a page's manifests, and returns the place and the error of each that is refused.
    async fn run(cluster: &Cluster, page: &Page) -> Vec<String> {
        let mut trial = Trial { cluster, stored: Vec::new() };
        for (path, sample) in PREREQUISITES {
            if page.path == Path::new(path) {
                trial.apply(samples::text(sample).unwrap()).await.unwrap();
            }
        }
        let mut faults = Vec::new();
        for manifest in manifests_of(page) {
            if let Err(error) = trial.apply(&manifest.yaml).await {
                faults.push(format!("{}: {error}", page.place(manifest.line)));
            }
        }
        trial.clean_up().await;
        faults
    }

    async fn apply(&mut self, yaml: &str) -> Result<(), String> {
        for mut object in parse(yaml)? {
            bring_near(&mut object);
            if object["kind"] == "Node" || object["kind"] == "Namespace" {
                // All pages share the nodes and the namespaces, so none may change or delete them.
                self.send(&object, "--dry-run=server").await?;
            } else {
                let stored = self.send(&object, "--dry-run=none").await?;
                self.stored.push(stored);
            }
            for pod in pods_of(&object) {
                self.send(&pod, "--dry-run=server").await?;
            }
        }
        Ok(())
    }

    /// Gives an object to kubectl, and returns it as the API server took it.
    async fn send(&self, object: &Value, dry_run: &str) -> Result<Value, String> {
        let verb = if object["metadata"]["generateName"].is_string() { "create" } else { "apply" };
        let args = [verb, dry_run, "--validate=strict", "-o", "json", "-f", "-"];
        let mut refusal = String::new();
        let taken = eventually("it is taken", LAG, async || {
            let output = self.cluster.kubectl(&args, &object.to_string()).await?;
            refusal = output.stderr;
            Ok(output.success.then_some(output.stdout))
        });
        match taken.await {
            Ok(json) => Ok(serde_json::from_str(&json).unwrap()),
            Err(_) => Err(refusal),
        }
    }

    async fn clean_up(self) {
        if self.stored.is_empty() {
            return;
        }
        let list = json!({"apiVersion": "v1", "kind": "List", "items": self.stored}).to_string();
        let output = self.cluster.kubectl(&["delete", "--ignore-not-found", "-f", "-"], &list).await.unwrap();
        assert!(output.success, "{}", output.stderr);
    }
}

/// A cluster with the sample nodes, a rack, the stand-in CRDs, and every namespace that these objects are in.
async fn cluster_for(objects: &[Value]) -> Cluster {
    let cluster = Cluster::start([]).await;
    cluster.apply(samples::text(samples::CLUSTER).unwrap()).await.unwrap();
    cluster.run("label nodes a100-1 a100-2 nvidia.com/gpu.clique=r1 example.com/rack=r1").await;
    for crd in STAND_INS.iter().map(StandIn::crd) {
        cluster.apply(&crd.to_string()).await.unwrap();
    }
    let namespaces: BTreeSet<_> =
        objects.iter().filter_map(|object| object["metadata"]["namespace"].as_str()).collect();
    for namespace in namespaces {
        cluster.apply(&build::namespace(namespace).to_string()).await.unwrap();
    }
    cluster
}

#[tokio::test]
async fn every_manifest_is_taken() {
    let pages = manual();
    let manifests: Vec<_> = pages.iter().flat_map(manifests_of).collect();
    // The trial reports a manifest that does not parse.
    let objects: Vec<_> = manifests.iter().flat_map(|found| parse(&found.yaml).unwrap_or_default()).collect();
    let templates = objects.iter().flat_map(pods_of).count();
    assert!(objects.len() >= 60, "only {} objects were found", objects.len());
    assert!(templates >= 5, "only {templates} pod templates of other projects were found");

    let cluster = cluster_for(&objects).await;
    let mut faults = Vec::new();
    for page in &pages {
        faults.extend(Trial::run(&cluster, page).await);
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));

    // The trial would have noticed a misspelt field.
    let markdown = "```sh\ntrue\nkubectl apply -f - <<'EOF'\n\
        {apiVersion: gres.dev/v1alpha1, kind: GresPolicy, metadata: {name: p}, spec: {nodes: {wieght: 2}}}\n\
        EOF\n```";
    let fault = Trial::run(&cluster, &Page::parse("made-up.md", markdown)).await.concat();
    mentions(&fault, "made-up.md:3: ");
    mentions(&fault, r#"unknown field "spec.nodes.wieght""#);
}

#[test]
fn every_fragment_is_yaml() {
    let mut count = 0;
    for page in manual() {
        for block in page.blocks.iter().filter(|block| block.language == "yaml fragment") {
            count += 1;
            assert_eq!(parse(&block.text).err(), None, "at {}", page.place(block.line));
        }
    }
    assert!(count >= 5, "only {count} fragments were found");
}
