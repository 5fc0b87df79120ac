//! Reads the files. The format of each line is told from its content, so one file may mix the formats.

mod change;
mod command;
pub(crate) mod files;
mod pairs;
mod reservation;
mod sacctmgr;
mod script;
mod slurm_conf;
mod topology_yaml;

use std::path::PathBuf;

use self::files::{Line, Reader};
use self::sacctmgr::{Dump, Table};
use self::slurm_conf::Defaults;
use super::notes::Notes;
use super::site::Site;

pub fn site(paths: &[PathBuf], read: &Reader, notes: &mut Notes) -> anyhow::Result<Site> {
    let mut site = Site::default();
    let mut defaults = Defaults::default();
    for lines in files::lines(paths, read, notes)? {
        match topology_yaml::first_topology(&lines) {
            Some(line) => topology_yaml::note_unread(line, notes),
            None => read_file(&mut site, &mut defaults, &lines, notes)?,
        }
    }
    Ok(site)
}

fn read_file(
    site: &mut Site,
    defaults: &mut Defaults,
    lines: &[Line],
    notes: &mut Notes,
) -> anyhow::Result<()> {
    let is_script = lines.iter().any(|line| script::has_command(&line.text));
    let mut dump = Dump::new();
    let mut table = None;
    let mut in_reservation = false;
    for line @ Line { text, place } in lines {
        in_reservation =
            reservation::is_first_line(text) || (in_reservation && reservation::is_later_line(text));
        if in_reservation {
            reservation::read(site, line)?;
        } else if script::has_command(text) {
            script::read(site, line, notes)?;
        } else if let Some((title, fields)) = sacctmgr::title_of(text) {
            dump.read(site, title, fields, place)?;
        } else if let Some(new_table) = Table::from_heading(line)? {
            table = Some(new_table);
        } else if let Some(table) = &table
            && text.contains('|')
        {
            table.read_row(site, line)?;
        } else if is_script && !slurm_conf::has_key(line) {
            script::note_other_command(text, place, notes)?;
        } else if text != "No reservations in the system" {
            slurm_conf::read(site, defaults, line, notes)?;
        }
    }
    Ok(())
}
