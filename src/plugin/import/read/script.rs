//! Finds the commands of sacctmgr in a shell script. It runs no shell, so it refuses a script that needs one.

use super::command::{Command, Kind, Verb};
use super::files::Line;
use super::sacctmgr::title_of;
use crate::parse::quoted;
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::Place;
use crate::plugin::import::site::Site;

const NEEDS_A_SHELL: &str =
    "only a shell can tell what this does; run the script, and import the output of sacctmgr dump";
/// Commands and other words of a script that change nothing in Slurm, and so need no note.
const HARMLESS: [&str; 13] =
    ["list", "show", "echo", "printf", "set", "sleep", "exit", "cd", "true", "yes", "sudo", "export", "EOF"];
const SHELL_KEYWORDS: [&str; 7] = ["for", "while", "until", "if", "case", "function", "select"];

fn is_sacctmgr(word: &str) -> bool {
    word.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case("sacctmgr"))
}

/// Whether the line calls sacctmgr, or is a command as sacctmgr reads it from its standard input.
pub fn has_command(text: &str) -> bool {
    let words: Vec<_> = text
        .split([' ', '\t', ';', '&'])
        .filter(|word| !word.is_empty())
        .take_while(|word| !word.starts_with('#'))
        .collect();
    if let [verb, kind, ..] = words[..]
        && verb.len() > 2
        && Verb::parse(verb).is_some()
        && Kind::parse(kind).is_some()
    {
        return true;
    }
    // A value in slurm.conf or a description in a dump may mention the program too.
    let is_setting = words.first().is_some_and(|first| first.contains('='));
    !is_setting && title_of(text).is_none() && words.into_iter().any(is_sacctmgr)
}

/// Deals with a command of the script that is not sacctmgr's. A loop, a condition or a function is an error.
pub fn note_other_command(text: &str, place: &Place, notes: &mut Notes) -> anyhow::Result<()> {
    let program = text.split([' ', '\t', '=']).next().unwrap_or_default();
    if SHELL_KEYWORDS.contains(&program) || text.ends_with('{') {
        return Err(place.error(NEEDS_A_SHELL));
    }
    if !HARMLESS.contains(&program) {
        notes.left_out(place, format_args!("{} is not a command of sacctmgr", quoted(program)));
    }
    Ok(())
}

pub fn read(site: &mut Site, line: &Line, notes: &mut Notes) -> anyhow::Result<()> {
    let Line { text, place } = line;
    let words = shlex::split(&space_out_separators(text, place)?)
        .ok_or_else(|| place.error("a quote is never closed"))?;
    let commands = words.split(|word| matches!(word.as_str(), ";" | "&" | "|"));
    for command in commands.filter(|command| !command.is_empty()) {
        let words = without_options_and_redirections(command);
        if matches!(words.first(), Some(&("echo" | "printf"))) {
            continue;
        }
        match sacctmgr_arguments(&words, line)? {
            Some(arguments) => run_sacctmgr(site, arguments, place, notes)?,
            None => note_other_command(&command.join(" "), place, notes)?,
        }
    }
    Ok(())
}

fn without_options_and_redirections(command: &[String]) -> Vec<&str> {
    let is_redirection = |word: &str| word.trim_start_matches(['1', '2', '&']).starts_with(['>', '<']);
    let words = command.iter().map(String::as_str).take_while(|word| !is_redirection(word));
    words.filter(|word| !word.starts_with('-')).collect()
}

/// The words that sacctmgr would get from this command, or `None` if the command is not for sacctmgr.
fn sacctmgr_arguments<'a>(words: &'a [&'a str], line: &Line) -> anyhow::Result<Option<&'a [&'a str]>> {
    let Some(at) = words.iter().position(|word| is_sacctmgr(word)) else {
        return Ok(if has_command(&words.join(" ")) { Some(words) } else { None });
    };
    let arguments = &words[at + 1..];
    let reads_from_pipe = arguments.is_empty() && line.text.contains('|');
    if reads_from_pipe {
        return Err(line.place.error(NEEDS_A_SHELL));
    }
    Ok(if SHELL_KEYWORDS.contains(&words[0]) { None } else { Some(arguments) })
}

fn run_sacctmgr(site: &mut Site, arguments: &[&str], place: &Place, notes: &mut Notes) -> anyhow::Result<()> {
    let Some(verb) = arguments.first() else { return Ok(()) };
    let kind = arguments.get(1).and_then(|word| Kind::parse(word));
    match (Verb::parse(verb), kind) {
        (Some(Verb::Show), _) => {}
        (Some(verb), Some(kind)) => Command::parse(verb, kind, &arguments[2..], place)?.run(site, notes)?,
        _ => {
            let start = quoted(&arguments[..arguments.len().min(2)].join(" "));
            notes.left_out(
                place,
                format_args!(
                    "{start}: only commands that add, modify or delete a QOS, an account or a user are read"
                ),
            );
        }
    }
    Ok(())
}

/// The line without its comment, and with spaces around the `;`, `&` and `|` that end a command, so that each is a word
/// of its own. It is an error if the shell would substitute a variable or a command.
fn space_out_separators(text: &str, place: &Place) -> anyhow::Result<String> {
    let mut spaced = String::new();
    let mut open_quote = None;
    let mut previous = ' ';
    for letter in text.chars() {
        let is_escaped = previous == '\\' && open_quote != Some('\'');
        if is_escaped {
            spaced.push(letter);
        } else {
            match (letter, open_quote) {
                ('#', None) if previous.is_whitespace() => break,
                ('$' | '`', None | Some('"')) => return Err(place.error(NEEDS_A_SHELL)),
                // The `&` of `2>&1` ends no command.
                (';' | '&' | '|', None) if previous != '>' => spaced.extend([' ', letter, ' ']),
                ('"' | '\'', None) => {
                    open_quote = Some(letter);
                    spaced.push(letter);
                }
                (_, Some(quote)) if letter == quote => {
                    open_quote = None;
                    spaced.push(letter);
                }
                _ => spaced.push(letter),
            }
        }
        previous = letter;
    }
    Ok(spaced)
}
