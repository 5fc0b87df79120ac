//! A pod asks for TmpX and gets the fastest tier with room.

use super::{Demo, count_running, expect};
use crate::api::keys;
use crate::sandbox::build;
use crate::sandbox::query::annotation;

pub async fn run(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("Ask for TmpX, get the fastest tier with room")?;
    demo.print("One node has 700 of tmp1, 2000 of tmp2 and 10000 of tmp3.")?;
    demo.apply("tmpx.yaml").await?;
    let pod =
        |name: &str, amount: i64| build::pod("geology", name).key(keys::GRES, &format!("TmpX:{amount}"));
    for amount in [190, 900, 2500] {
        sandbox.create(pod(&format!("scratch-{amount}"), amount)).await?;
    }
    let is_refused = sandbox
        .create(pod("too-large", 10_001))
        .await
        .is_err_and(|error| error.to_string().contains("more than any node has"));
    sandbox.create_all((0..20).map(|index| pod(&format!("burst-{index}"), 250))).await?;
    let pods = sandbox.settled_pods("geology").await?;
    expect("running pods, and the refusal", (count_running(&pods), is_refused), (23, true))?;
    let mut rows = Vec::new();
    for (what, amount, expected) in [
        ("one pod", 190, [1, 0, 0]),
        ("one pod", 900, [0, 1, 0]),
        ("one pod", 2500, [0, 0, 1]),
        ("20 pods at once", 250, [2, 4, 14]),
    ] {
        let asked = || pods.iter().filter(|pod| annotation(pod, keys::GRES) == format!("TmpX:{amount}"));
        let split = ["tmp1", "tmp2", "tmp3"]
            .map(|tier| asked().filter(|pod| annotation(pod, "gres.dev/tier.tmpx") == tier).count());
        expect(what, split, expected)?;
        let [first, second, third] =
            split.map(|count| if count == 0 { "-".into() } else { count.to_string() });
        rows.push([what.into(), format!("TmpX:{amount}"), first, second, third]);
    }
    demo.table(["SENT", "ASKING FOR", "ON TMP1", "ON TMP2", "ON TMP3"], &rows)?;
    demo.print("A pod that asks for TmpX:10001 is refused, as no tier is that large.")
}
