//! Every relative link leads somewhere, and the README leads to every page.

use std::path::PathBuf;

use super::page::{Link, Page, is_page, pages_under, root};

fn is_relative(link: &Link) -> bool {
    !link.target.contains("://") && !link.target.starts_with("mailto:")
}

/// The file or folder that a relative link leads to, if that exists.
fn destination(page: &Page, link: &Link) -> Option<PathBuf> {
    let from = root().join(&page.path);
    let path = match link.target.split('#').next().unwrap() {
        "" => from,
        file => from.parent().unwrap().join(file),
    };
    path.canonicalize().ok()
}

fn follow(page: &Page, link: &Link) -> Result<(), &'static str> {
    let file = destination(page, link).ok_or("there is no such file")?;
    let Some((_, anchor)) = link.target.split_once('#') else { return Ok(()) };
    if !is_page(&file) {
        return Err("only a page has headings");
    }
    if !Page::read(file).anchors.iter().any(|known| known == anchor) {
        return Err("there is no such heading");
    }
    Ok(())
}

fn broken_links(page: &Page) -> Vec<String> {
    let mut broken = Vec::new();
    for link in page.links.iter().filter(|link| is_relative(link)) {
        if let Err(why) = follow(page, link) {
            broken.push(format!("{}: {}: {why}", page.place(link.line), link.target));
        }
    }
    broken
}

#[test]
fn every_link_leads_somewhere() {
    let mut pages = pages_under("docs");
    pages.extend(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(Page::read));
    let count: usize = pages.iter().map(|page| page.links.len()).sum();
    assert!(count >= 300, "only {count} links were found");

    let broken: Vec<_> = pages.iter().flat_map(broken_links).collect();
    assert!(broken.is_empty(), "\n{}", broken.join("\n"));
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = Page::read("README.md");
    let linked: Vec<_> = readme.links.iter().filter_map(|link| destination(&readme, link)).collect();
    let mut unlinked: Vec<_> = pages_under("docs").into_iter().map(|page| page.path).collect();
    unlinked.retain(|path| !linked.contains(&root().join(path).canonicalize().unwrap()));
    assert!(unlinked.is_empty(), "the README has no link to {unlinked:?}");
}

#[test]
fn a_broken_link_is_reported_with_its_line() {
    let markdown = "[good](quick-start.md#reserve-gpus)\n![gone](gone.png)\n[bad](quick-start.md#nowhere)";
    assert_eq!(
        broken_links(&Page::parse("docs/made-up.md", markdown)),
        [
            "docs/made-up.md:2: gone.png: there is no such file",
            "docs/made-up.md:3: quick-start.md#nowhere: there is no such heading",
        ]
    );
}

#[test]
fn headings_get_the_anchors_that_github_gives_them() {
    let page = Page::parse("made-up.md", "# A pod's `pick`, in short\n## Check it\n## Check it");
    assert_eq!(page.anchors, ["a-pods-pick-in-short", "check-it", "check-it-1"]);
}
