//! Reads what sacctmgr prints: its dump, and its table of QOS.

use super::change::{Change, apply_all, key_of, settings_of};
use super::files::Line;
use crate::parse::{Name, keyword, quoted};
use crate::plugin::import::setting::{Place, Setting, lower};
use crate::plugin::import::site::{Association, Entity, ROOT, Site};

#[derive(Clone, Copy, PartialEq)]
pub enum Title {
    Cluster,
    Parent,
    Account,
    User,
    Qos,
}

/// The title of a line such as `Account - 'physics':Fairshare=3`, and what follows its dash.
pub fn title_of(text: &str) -> Option<(Title, &str)> {
    let (title, fields) = text.split_once('-')?;
    // `QOS-=low` is a change to a list.
    if title.len() >= 16 || fields.starts_with('=') {
        return None;
    }
    let titles = [
        ("Cluster", Title::Cluster),
        ("Machine", Title::Cluster),
        ("Parent", Title::Parent),
        ("Account", Title::Account),
        ("Project", Title::Account),
        ("User", Title::User),
        ("QOS", Title::Qos),
    ];
    Some((keyword(title.trim(), &titles).ok()?, fields))
}

pub struct Dump {
    /// The account of the last `Parent` line, which the following accounts and users belong to.
    parent: Name,
}

impl Dump {
    pub fn new() -> Self {
        Self { parent: ROOT.into() }
    }

    /// `text` is what follows the dash.
    pub fn read(&mut self, site: &mut Site, title: Title, text: &str, place: &Place) -> anyhow::Result<()> {
        let fields = join_false_splits(split_at_colons(text, place)?);
        let name = lower(fields[0].trim().trim_matches(['\'', '"']));
        let changes: Vec<_> =
            fields[1..].iter().map(|field| Change::parse(field, place)).collect::<Result<_, _>>()?;
        let (partitions, changes): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| change.setting.key == "Partition");
        if name.is_empty() {
            return Err(place.error("there is no name after the dash"));
        }
        let settings = match title {
            Title::Cluster => {
                let first_cluster = site.cluster.get_or_insert(name.clone());
                if *first_cluster != name {
                    return Err(place
                        .error(format_args!("{} is a second cluster; import one at a time", quoted(&name))));
                }
                settings_of(&mut site.accounts, ROOT, place)
            }
            Title::Parent => {
                self.parent = name.clone();
                settings_of(&mut site.accounts, &name, place)
            }
            Title::Account => {
                let settings = settings_of(&mut site.accounts, &name, place);
                if name != ROOT {
                    settings.set(Setting::new("Parent", &self.parent, place));
                }
                settings
            }
            Title::Qos => settings_of(&mut site.qos, &name, place),
            Title::User => {
                let partition =
                    partitions.first().map(|change| lower(&change.setting.value)).unwrap_or_default();
                let association = Association { account: self.parent.clone(), user: name.clone(), partition };
                &mut site.users.entry(association).or_insert_with(|| Entity::new(&name, place)).settings
            }
        };
        apply_all(&changes, settings)
    }
}

/// Splits a line of the dump at the colons that are outside quotes, and drops its comment.
fn split_at_colons<'a>(text: &'a str, place: &Place) -> anyhow::Result<Vec<&'a str>> {
    let mut parts = Vec::new();
    let mut open_quote = None;
    let mut start = 0;
    let mut end = text.len();
    for (at, letter) in text.char_indices() {
        if let Some(quote) = open_quote {
            // sacctmgr does not escape the apostrophe in a description, so a quote closes only at a field's end.
            if letter == quote && is_end_of_field(&text[at + 1..]) {
                open_quote = None;
            }
            continue;
        }
        match letter {
            '\'' | '"' => open_quote = Some(letter),
            ':' => {
                parts.push(&text[start..at]);
                start = at + 1;
            }
            '#' => {
                end = at;
                break;
            }
            _ => {}
        }
    }
    if open_quote.is_some() {
        return Err(place.error("a quote is never closed"));
    }
    parts.push(&text[start..end]);
    Ok(parts)
}

fn is_end_of_field(following: &str) -> bool {
    following.trim_start().chars().next().is_none_or(|next| next == ':' || next == '#')
}

/// Joins the parts again whose colon belongs to a value, as in `MaxWall=2:00:00` and `GrpTRES=gres/gpu:a100=4`. It drops
/// empty parts, except for the first, which is the name.
fn join_false_splits(parts: Vec<&str>) -> Vec<String> {
    let mut fields = Vec::<String>::new();
    let mut awaits_gres_type = false;
    for part in parts {
        let continues_time =
            fields.len() > 1 && !part.is_empty() && part.trim().bytes().all(|byte| byte.is_ascii_digit());
        if let Some(last) = fields.last_mut()
            && (awaits_gres_type || continues_time)
        {
            last.push(':');
            last.push_str(part);
        } else if fields.is_empty() || !part.trim().is_empty() {
            fields.push(part.into());
        }
        awaits_gres_type = ends_with_gres_name(part);
    }
    fields
}

/// Whether the text ends as `GrpTRES=cpu=8,gres/gpu` does.
fn ends_with_gres_name(part: &str) -> bool {
    let last_word = part.rsplit(['=', ',']).next().unwrap_or_default();
    lower(last_word.trim_start_matches(['\'', '"'])).starts_with("gres/")
        && !part.trim_end().ends_with(['\'', '"'])
}

/// The output of `sacctmgr -P show qos`.
pub struct Table {
    /// The key of each column.
    keys: Vec<Name>,
}

impl Table {
    /// `None` unless this line is a table's heading.
    pub fn from_heading(Line { text, place }: &Line) -> anyhow::Result<Option<Self>> {
        let headings = || text.split('|').map(|heading| heading.replace(' ', ""));
        if !text.contains('|')
            || !headings().all(|heading| heading.bytes().all(|byte| byte.is_ascii_alphabetic()))
        {
            return Ok(None);
        }
        let has_column = |name: &str| headings().any(|heading| heading.eq_ignore_ascii_case(name));
        if has_column("Cluster") && has_column("Account") {
            return Err(place.error("this is a table of associations; give the output of sacctmgr dump"));
        }
        if !has_column("Name") {
            return Ok(None);
        }
        let mut keys = Vec::new();
        for heading in headings() {
            keys.push(if heading.is_empty() { Name::default() } else { key_of(&heading, place)?.into() });
        }
        Ok(Some(Self { keys }))
    }

    pub fn read_row(&self, site: &mut Site, Line { text, place }: &Line) -> anyhow::Result<()> {
        let cells: Vec<_> = text.split('|').collect();
        if cells.len() != self.keys.len() {
            return Err(place.error(format_args!(
                "the row has {} cells, and the heading {}",
                cells.len(),
                self.keys.len()
            )));
        }
        let filled = self.keys.iter().zip(cells).filter(|(_, cell)| !cell.trim().is_empty());
        let (names, changes): (Vec<_>, Vec<_>) = filled
            .map(|(key, cell)| Change::new(key, cell, place))
            .partition(|change| change.setting.key == "Name");
        match names.first() {
            Some(name) => apply_all(&changes, settings_of(&mut site.qos, &name.setting.value, place)),
            None if changes.is_empty() => Ok(()),
            None => Err(place.error("the row has no name")),
        }
    }
}
