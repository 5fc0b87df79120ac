//! Reads the code blocks, links and anchors of a Markdown page.

use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub struct Page {
    /// From the root of the repository.
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    pub links: Vec<Link>,
    pub anchors: Vec<String>,
}

pub struct Block {
    /// The line of the opening fence.
    pub line: usize,
    /// All that follows the opening fence, such as `yaml fragment`.
    pub language: String,
    /// The heading above the block.
    pub section: String,
    pub text: String,
}

/// A link or an image.
pub struct Link {
    pub line: usize,
    pub target: String,
}

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Every page in a folder and below it, in the order of their paths.
pub fn pages_under(folder: impl AsRef<Path>) -> Vec<Page> {
    let mut pages = Vec::new();
    for entry in std::fs::read_dir(root().join(&folder)).unwrap() {
        let path = folder.as_ref().join(entry.unwrap().file_name());
        if root().join(&path).is_dir() {
            pages.extend(pages_under(path));
        } else if is_page(&path) {
            pages.push(Page::read(path));
        }
    }
    pages.sort_by_key(|page| page.path.clone());
    pages
}

pub fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

impl Page {
    pub fn read(path: impl AsRef<Path>) -> Self {
        let markdown = std::fs::read_to_string(root().join(&path)).unwrap();
        Self::parse(path, &markdown)
    }

    pub fn parse(path: impl AsRef<Path>, markdown: &str) -> Self {
        let path = path.as_ref().to_owned();
        let mut page = Self { path, blocks: Vec::new(), links: Vec::new(), anchors: Vec::new() };
        let mut section = String::new();
        let events = Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter();
        // The text since the start of the last heading or code block.
        let mut text = String::new();
        for (event, span) in events {
            let line = || markdown[..span.start].matches('\n').count() + 1;
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(Link { line: line(), target: dest_url.to_string() });
                }
                Event::Text(part) | Event::Code(part) => text += &part,
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => {
                    section = text.clone();
                    page.add_anchor(&section);
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    let language = match kind {
                        CodeBlockKind::Fenced(language) => language.to_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                    let section = section.clone();
                    page.blocks.push(Block { line: line(), language, section, text: String::new() });
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.last_mut().unwrap().text = text.clone(),
                _ => {}
            }
        }
        page
    }

    /// A line of this page, as an editor takes it.
    pub fn place(&self, line: usize) -> String {
        format!("{}:{line}", self.path.display())
    }

    /// Names a heading as GitHub does: in lower case, without punctuation, and numbered if it is repeated.
    fn add_anchor(&mut self, heading: &str) {
        let mut name = heading.to_lowercase().replace(' ', "-");
        name.retain(|sign| sign.is_alphanumeric() || sign == '-' || sign == '_');
        let mut anchor = name.clone();
        let mut repeats = 0;
        while self.anchors.contains(&anchor) {
            repeats += 1;
            anchor = format!("{name}-{repeats}");
        }
        self.anchors.push(anchor);
    }
}
