//! Prints tables and documents in each format. Text that users wrote is escaped, so that neither a terminal
//! nor a spreadsheet acts on it.

pub(crate) mod console;
pub(crate) mod times;

use anyhow::bail;
use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::parse::printable;

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Wide,
    Json,
    Yaml,
    Csv,
    Html,
}

pub struct Table {
    pub name: &'static str,
    /// Keys in camel case. A column whose key starts with `+` is shown in text only with `-o wide`.
    pub columns: Vec<&'static str>,
    /// Each row is a JSON array, with one value for each column.
    pub rows: Vec<Value>,
}

impl Table {
    fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.columns.iter().map(|column| column.trim_start_matches('+'))
    }

    fn cells(&self) -> impl Iterator<Item = impl Iterator<Item = &Value>> {
        self.rows.iter().map(|row| row.as_array().into_iter().flatten())
    }

    /// The table in aligned columns. Only [`Format::Wide`] shows all of them.
    pub fn text(&self, format: Format) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        table.set_header(self.shown_cells(self.keys().map(heading), format));
        for row in self.cells() {
            table.add_row(self.shown_cells(row.map(text_cell), format));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 3));
        }
        table.trim_fmt() + "\n"
    }

    fn shown_cells(&self, row: impl Iterator<Item = String>, format: Format) -> Vec<String> {
        let is_shown = |key: &str| format == Format::Wide || !key.starts_with('+');
        row.zip(&self.columns).filter(|(_, key)| is_shown(key)).map(|(cell, _)| cell).collect()
    }

    fn csv(&self) -> anyhow::Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.keys())?;
        for row in self.cells() {
            writer.write_record(row.map(csv_cell))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }

    /// A JSON array with one object for each row.
    fn records(&self) -> Value {
        self.cells()
            .map(|row| Value::Object(self.keys().map(String::from).zip(row.cloned()).collect()))
            .collect()
    }
}

/// Turns `gpuType` into `GPU_TYPE`.
fn heading(key: &str) -> String {
    let mut heading = String::new();
    for letter in key.chars() {
        if letter.is_uppercase() {
            heading.push('_');
        }
        heading.push(letter.to_ascii_uppercase());
    }
    heading
}

fn text_cell(value: &Value) -> String {
    let text = printable(&unquoted(value));
    if text.is_empty() { "-".into() } else { text }
}

fn csv_cell(value: &Value) -> String {
    match value {
        // A spreadsheet would run such text as a formula, unless a quote comes first.
        Value::String(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => format!("'{text}"),
        _ => unquoted(value),
    }
}

fn unquoted(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        _ => value.to_string(),
    }
}

/// The tables in this format. CSV has only the first table, and text leaves out later tables that are empty.
pub fn tables(tables: &[Table], format: Format) -> anyhow::Result<String> {
    match format {
        Format::Text | Format::Wide => {
            let mut texts = Vec::new();
            for (index, table) in tables.iter().enumerate() {
                if index == 0 || !table.rows.is_empty() {
                    texts.push(table.text(format));
                }
            }
            Ok(texts.join("\n"))
        }
        Format::Csv => tables.first().map_or(Ok(String::new()), Table::csv),
        _ => {
            let by_name: Map<_, _> =
                tables.iter().map(|table| (table.name.into(), table.records())).collect();
            document(&by_name, format, String::new)
        }
    }
}

/// The `value` as JSON or YAML, or else what `text` makes for people.
pub fn document(
    value: &impl Serialize,
    format: Format,
    text: impl FnOnce() -> String,
) -> anyhow::Result<String> {
    Ok(match format {
        Format::Text | Format::Wide => text(),
        Format::Json => serde_json::to_string_pretty(value)? + "\n",
        Format::Yaml => serde_saphyr::to_string(value)?,
        Format::Csv => bail!("-o csv is for report, budget, quota, info and queue"),
        Format::Html => bail!("-o html is for timeline"),
    })
}

/// An amount for a table, as a number unless it has a unit.
pub fn number(text: String) -> Value {
    text.parse().map_or(Value::String(text), Value::Number)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_stays_text() {
        let table = [Table {
            name: "t",
            columns: vec!["gpuType", "+more"],
            rows: vec![json!(["=1+1,\u{1b}[2J", -1])],
        }];
        assert_eq!(tables(&table, Format::Text).unwrap(), "GPU_TYPE\n=1+1,\\u{1b}[2J\n");
        assert_eq!(tables(&table, Format::Csv).unwrap(), "gpuType,more\n\"'=1+1,\u{1b}[2J\",-1\n");
    }
}
