//! The quick start's commands print what the page shows.

use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::process::Command;

use super::page::Page;
use crate::harness::{Cluster, mentions};

/// The section that builds the programs and starts an empty sandbox. Cargo and the harness do that here.
const SETUP: &str = "Start the sandbox";

/// The operator publishes its plans a moment after it makes them. A reader is slower than that and this test is not,
/// so it repeats this command until the plan shows.
const EXPLAIN: &str = "kubectl gres explain";
const PATIENCE: Duration = Duration::from_secs(60);

/// Whether a word is a time or an age: it starts with a digit, and has a colon or ends in `s` or `m`.
fn depends_on_the_clock(word: &str) -> bool {
    word.starts_with(|sign: char| sign.is_ascii_digit()) && (word.contains(':') || word.ends_with(['s', 'm']))
}

/// The words of each line, with `*` for each time and age. So the widths of columns do not count either.
fn comparable(output: &str) -> Vec<Vec<&str>> {
    let masked = |word| if depends_on_the_clock(word) { "*" } else { word };
    output.lines().map(|line| line.split_whitespace().map(masked).collect()).collect()
}

/// Runs commands in a shell that knows only of this cluster, and returns what a terminal would show.
async fn paste(cluster: &Cluster, home: &Path, commands: &str) -> Result<String, String> {
    let plugins = Path::new(env!("CARGO_BIN_EXE_kubectl-gres")).parent().unwrap();
    let system = std::env::var("PATH").unwrap();
    let path = format!("{}:{}:{system}", plugins.display(), cluster.tools().bin.display());
    let output = Command::new("bash")
        .args(["-e", "-o", "pipefail", "-c", &format!("exec 2>&1\n{commands}")])
        .current_dir(home)
        .env_clear()
        .env("HOME", home)
        .env("KUBECONFIG", cluster.kubeconfig())
        .env("PATH", path)
        .env("TZ", "UTC")
        .output()
        .await
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    if output.status.success() { Ok(printed) } else { Err(printed) }
}

#[tokio::test]
async fn its_commands_print_what_it_shows() {
    let page = Page::read("docs/quick-start.md");
    let (setup, steps): (Vec<_>, Vec<_>) = page.blocks.iter().partition(|block| block.section == SETUP);
    mentions(&setup[0].text, "gres-sandbox up --empty");
    let outputs = steps.iter().filter(|block| block.language == "text").count();
    assert!(outputs >= 5, "the page shows only {outputs} outputs");

    let cluster = Cluster::start([]).await;
    let home = TempDir::new().unwrap();
    let mut commands = "";
    let mut printed = String::new();
    for block in steps {
        let place = page.place(block.line);
        let run = async |commands| match paste(&cluster, home.path(), commands).await {
            Ok(output) => output,
            Err(output) => panic!("{place}: a command failed:\n{output}"),
        };
        match block.language.as_str() {
            "sh" => {
                commands = &block.text;
                printed = run(commands).await;
            }
            "text" => {
                let is_as_shown = |printed: &str| comparable(printed) == comparable(&block.text);
                let began = Instant::now();
                while !is_as_shown(&printed) && commands.starts_with(EXPLAIN) && began.elapsed() < PATIENCE {
                    printed = run(commands).await;
                }
                assert!(is_as_shown(&printed), "{place}: the commands printed this instead:\n{printed}");
            }
            other => panic!("{place}: a block of {other:?} is neither commands nor their output"),
        }
    }
}
