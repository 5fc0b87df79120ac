//! Shell completion. kubectl runs a program named `kubectl_complete-gres` with the words so far.
//!
//! The answer has one candidate on each line, and then a line with one of Cobra's directives to the shell.

use clap::{Arg, Command, CommandFactory};

use super::Args;
use crate::model::topology::levels::Levels;
use crate::plugin::sbatch::options::{self, Treatment};
use crate::plugin::scontrol;

const PROGRAM: &str = "kubectl_complete-gres";

const OFFER_FILES: &str = ":0\n";
const OFFER_NO_FILES: &str = ":4\n";
const OFFER_NO_FILES_AND_ADD_NO_SPACE: &str = ":6\n";

/// The answer for kubectl, or `None` if this program was not run under the name [`PROGRAM`].
pub fn completions() -> Option<String> {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    if !is_run_for_completion(&words.next()?) {
        return None;
    }
    let mut earlier: Vec<_> = words.collect();
    let typed = earlier.pop().unwrap_or_default();
    let mut root = Args::command();
    root.build();
    let command = earlier.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(&root);
    if matches!(command.get_name(), "sbatch" | "import") && !typed.starts_with('-') {
        return Some(OFFER_FILES.into());
    }
    let mut lines = candidates(command, earlier.last().map(String::as_str), &typed);
    lines.retain(|word| word.to_ascii_lowercase().starts_with(&typed.to_ascii_lowercase()));
    let awaits_value = lines.iter().any(|word| word.ends_with('='));
    let directive = if awaits_value { OFFER_NO_FILES_AND_ADD_NO_SPACE } else { OFFER_NO_FILES };
    lines.push(directive.into());
    Some(lines.join("\n"))
}

fn is_run_for_completion(program: &str) -> bool {
    if cfg!(windows) {
        // Windows ignores letter case, and a program can be run with or without its `.exe`.
        program.to_ascii_lowercase().trim_end_matches(".exe").ends_with(PROGRAM)
    } else {
        program.ends_with(PROGRAM)
    }
}

/// The words that may follow the word `previous`. Of `typed`, only a leading dash counts here.
fn candidates(command: &Command, previous: Option<&str>, typed: &str) -> Vec<String> {
    let name = command.get_name();
    if name == "sbatch" {
        return sbatch_options();
    }
    if previous == Some("--by") && name == "info" {
        return usual_levels();
    }
    if previous == Some("--by") && name == "timeline" {
        return [vec!["node".into(), "type".into()], usual_levels()].concat();
    }
    if let Some(flag) = previous.and_then(|word| flag_with_value(command, word)) {
        return possible_values(flag).collect();
    }
    if typed.starts_with('-') {
        return command.get_arguments().filter_map(Arg::get_long).map(|long| format!("--{long}")).collect();
    }
    if matches!(name, "create" | "update" | "delete" | "show") && previous == Some(name) {
        return vec!["reservation".into(), "booking".into()];
    }
    if matches!(name, "create" | "book" | "update" | "when") {
        return scontrol::key_names().map(|key| format!("{key}=")).collect();
    }
    let subcommands = command.get_subcommands().map(|subcommand| subcommand.get_name().to_owned());
    subcommands.chain(command.get_positionals().flat_map(possible_values)).collect()
}

/// Completion asks no cluster, so it cannot know a policy's levels.
fn usual_levels() -> Vec<String> {
    Levels::default().all().iter().map(|level| level.name.to_string()).collect()
}

fn sbatch_options() -> Vec<String> {
    options::known()
        .filter(|option| matches!(option.treatment, Treatment::Honoured | Treatment::OfTheCommand))
        .map(|option| format!("--{}{}", option.long, option.value.trim_end_matches('?')))
        .collect()
}

/// The flag that a word such as `--output` or `-o` names, if that flag takes a value.
fn flag_with_value<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| {
        let is_long_name = arg.get_long().is_some_and(|long| word == format!("--{long}"));
        let is_short_name = arg.get_short().is_some_and(|short| word == format!("-{short}"));
        arg.get_action().takes_values() && (is_long_name || is_short_name)
    })
}

fn possible_values(arg: &Arg) -> impl Iterator<Item = String> {
    arg.get_possible_values().into_iter().map(|value| value.get_name().to_owned())
}
