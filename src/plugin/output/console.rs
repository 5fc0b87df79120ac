//! Writes to standard output and standard error.

use std::io::{ErrorKind, Write};

use crate::parse::printable;

/// Prints the text as it is. It is no error if the reader has gone, as `head` does.
pub fn print_stdout(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints one line, with the characters escaped that a terminal would act on.
pub fn print_stderr(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}

/// Joins an error's causes into one line, ending with the API server's own message if there is one.
pub fn describe(error: &anyhow::Error) -> String {
    let mut causes = Vec::<String>::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            causes.push(status.message.clone());
            break;
        }
        let text = cause.to_string();
        let is_repeated = causes.last().is_some_and(|last| last.contains(&text));
        if !is_repeated {
            causes.push(text);
        }
    }
    causes.join(": ")
}
