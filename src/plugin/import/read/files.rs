//! Turns files into whole lines, with those of included files in their place.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf, absolute};

use anyhow::anyhow;

use super::pairs::{parse_pairs, without_comment};
use crate::parse::{Name, quoted, text_of_file};
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::{Place, starts_with_ignoring_case};

/// The most bytes in all files together.
pub const MAX_BYTES: usize = 32 << 20;
const MAX_FILES: usize = 1000;
const MAX_DEPTH: usize = 16;

pub type Reader<'a> = dyn Fn(&Path) -> io::Result<Vec<u8>> + 'a;

/// A line without the spaces around it, joined with the rows that continue it after a backslash.
pub struct Line {
    pub place: Place,
    pub text: String,
}

/// The lines of each file. A file that another file includes is not read by itself, so that `*.conf` can be given.
pub fn lines(paths: &[PathBuf], read: &Reader, notes: &mut Notes) -> anyhow::Result<Vec<Vec<Line>>> {
    let mut loader = Loader {
        read,
        open: Vec::new(),
        included: HashSet::new(),
        files: 0,
        bytes: 0,
        cluster_name: String::new(),
    };
    let mut files = Vec::new();
    let mut given = HashSet::new();
    for path in paths {
        let absolute_path = absolute(path)?;
        if !given.insert(absolute_path.clone()) {
            continue;
        }
        let bytes = read(path).map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
        let mut lines = Vec::new();
        loader.load(path, &bytes, &mut lines)?;
        if lines.is_empty() {
            let place = Place { file: path.to_string_lossy().into(), line: 1 };
            notes.leave_to_do(&place, "the file has no settings; check that it is the right one");
        }
        files.push((absolute_path, lines));
    }
    files.retain(|(path, _)| !loader.included.contains(path));
    Ok(files.into_iter().map(|(_, lines)| lines).collect())
}

/// The place of the byte at this offset.
fn place_of_byte(file: &Name, bytes: &[u8], offset: usize) -> Place {
    let line_ends = bytes[..offset].iter().filter(|&&byte| byte == b'\n').count();
    Place { file: file.clone(), line: line_ends + 1 }
}

fn decode<'a>(file: &Name, bytes: &'a [u8]) -> anyhow::Result<&'a str> {
    let text = text_of_file(bytes)
        .map_err(|error| place_of_byte(file, bytes, error.valid_up_to()).error("this is not UTF-8 text"))?;
    if let Some(index) = text.lines().position(|row| row.trim_end().contains('\r')) {
        let place = Place { file: file.clone(), line: index + 1 };
        return Err(
            place.error("a carriage return is inside the line; save the file with Unix or Windows line ends")
        );
    }
    Ok(text)
}

/// The row without the backslash that continues it, if it has one.
fn before_continuation(row: &str) -> Option<&str> {
    let before_hash = without_comment(row);
    let is_hash_quoted = ['"', '\''].iter().any(|&quote| before_hash.matches(quote).count() % 2 == 1);
    let content = if is_hash_quoted { row } else { before_hash };
    content.trim_end().strip_suffix('\\')
}

struct Loader<'a> {
    read: &'a Reader<'a>,
    /// The files that are being read, the outermost first.
    open: Vec<PathBuf>,
    included: HashSet<PathBuf>,
    files: usize,
    bytes: usize,
    /// What `%c` stands for in the name of an included file.
    cluster_name: String,
}

impl Loader<'_> {
    fn load(&mut self, path: &Path, bytes: &[u8], lines: &mut Vec<Line>) -> anyhow::Result<()> {
        let file = Name::from(path.to_string_lossy());
        if self.bytes + bytes.len() > MAX_BYTES {
            let place = place_of_byte(&file, bytes, MAX_BYTES - self.bytes);
            return Err(place.error(format_args!("the files have more than {} MiB", MAX_BYTES >> 20)));
        }
        self.files += 1;
        self.bytes += bytes.len();
        let text = decode(&file, bytes)?;
        self.open.push(absolute(path)?);
        let mut rows = text.lines().zip(1..);
        while let Some((mut row, number)) = rows.next() {
            let mut text = String::new();
            while let Some(start) = before_continuation(row) {
                text += start;
                row = rows.next().map_or("", |(next, _)| next);
            }
            text += row;
            let line = Line { place: Place { file: file.clone(), line: number }, text: text.trim().into() };
            if let Some((word, name)) = without_comment(&line.text).split_once(char::is_whitespace)
                && word.eq_ignore_ascii_case("include")
            {
                self.include(path, name, &line.place, lines)?;
            } else if !line.text.is_empty() && !line.text.starts_with('#') {
                self.note_cluster_name(&line);
                lines.push(line);
            }
        }
        self.open.pop();
        Ok(())
    }

    fn note_cluster_name(&mut self, line: &Line) {
        if starts_with_ignoring_case(&line.text, "ClusterName")
            && let Some(name) =
                parse_pairs(without_comment(&line.text), &line.place).unwrap_or_default().first()
        {
            self.cluster_name = name.value.to_lowercase();
        }
    }

    fn include(
        &mut self,
        from: &Path,
        name: &str,
        place: &Place,
        lines: &mut Vec<Line>,
    ) -> anyhow::Result<()> {
        let name = name.trim().trim_matches(['"', '\'']).replace("%c", &self.cluster_name);
        let (path, bytes) = self.find_included(from, &name, place)?;
        if self.open.contains(&absolute(&path)?) || self.open.len() > MAX_DEPTH {
            return Err(place.error(format_args!(
                "including {} makes a circle, or is more than {MAX_DEPTH} deep",
                quoted(&name)
            )));
        }
        if self.files >= MAX_FILES {
            return Err(place.error(format_args!("there are more than {MAX_FILES} files")));
        }
        self.included.insert(absolute(&path)?);
        self.load(&path, &bytes, lines)
    }

    /// The path and the content of the file that the file `from` includes under this name.
    fn find_included(&self, from: &Path, name: &str, place: &Place) -> anyhow::Result<(PathBuf, Vec<u8>)> {
        let folder = from.parent().unwrap_or(from);
        let mut candidates = Vec::new();
        // In a copy of the configuration, /etc/slurm/nodes.conf lies beside the file that includes it. Slurm's paths
        // are Unix paths on any machine, so `Path::is_absolute` would not do on Windows.
        if name.starts_with('/')
            && let Some(file_name) = Path::new(name).file_name()
        {
            candidates.push(folder.join(file_name));
        }
        candidates.push(folder.join(name));
        for path in candidates {
            match (self.read)(&path) {
                Ok(bytes) => return Ok((path, bytes)),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(place.error(format_args!("cannot read {}: {error}", quoted(name)))),
            }
        }
        Err(place.error(format_args!("the included file {} does not exist", quoted(name))))
    }
}
