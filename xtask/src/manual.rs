//! Tests that the manual's links, and the pages that code names, lead somewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use walkdir::WalkDir;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize().unwrap()
}

/// The repository's text files, without what tools leave in it.
fn texts() -> BTreeMap<PathBuf, String> {
    let is_ours =
        |name: &str| name == ".ci" || !(name.starts_with('.') || ["target", "node_modules"].contains(&name));
    let entries = WalkDir::new(root()).min_depth(1).into_iter();
    let entries = entries.filter_entry(|entry| entry.file_name().to_str().is_some_and(is_ours));
    let paths = entries.map(|entry| entry.unwrap().into_path());
    paths.filter_map(|path| fs::read_to_string(&path).ok().map(|text| (path, text))).collect()
}

#[derive(Default)]
struct Page {
    anchors: BTreeSet<String>,
    /// Those that stay within the repository.
    links: Vec<String>,
}

impl Page {
    fn read(text: &str) -> Self {
        let (mut page, mut words) = (Self::default(), String::new());
        for event in Parser::new_ext(text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. })
                    if !dest_url.contains(':') =>
                {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => words.clear(),
                Event::Text(text) | Event::Code(text) => words.push_str(&text),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&words),
                _ => {}
            }
        }
        page
    }

    /// As GitHub names it.
    fn add_anchor(&mut self, heading: &str) {
        let mut name = heading.to_lowercase().replace(' ', "-");
        name.retain(|character| character.is_alphanumeric() || "-_".contains(character));
        let (mut anchor, mut repeats) = (name.clone(), 0);
        while !self.anchors.insert(anchor) {
            repeats += 1;
            anchor = format!("{name}-{repeats}");
        }
    }
}

fn pages() -> BTreeMap<PathBuf, Page> {
    let markdown =
        texts().into_iter().filter(|(path, _)| path.extension().is_some_and(|ending| ending == "md"));
    markdown.map(|(path, text)| (path, Page::read(&text))).collect()
}

/// The file that a link on the page `from` leads to, if that exists and has the link's anchor.
fn follow(pages: &BTreeMap<PathBuf, Page>, from: &Path, link: &str) -> Option<PathBuf> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.into() } else { from.with_file_name(file).canonicalize().ok()? };
    (anchor.is_empty() || pages.get(&target)?.anchors.contains(anchor)).then_some(target)
}

#[test]
fn every_link_and_anchor_resolves() {
    let pages = pages();
    let broken: Vec<_> = (pages.iter())
        .flat_map(|(path, page)| page.links.iter().map(move |link| (path, link)))
        .filter(|(path, link)| follow(&pages, path, link).is_none())
        .collect();
    assert!(broken.is_empty(), "{broken:#?}");
    let readme = root().join("README.md");
    let leads_on = |link| follow(&pages, &readme, link).is_some();
    assert_eq!(["#manual", "#no-such-heading", "no-such-page.md"].map(leads_on), [true, false, false]);
}

#[test]
fn every_page_is_two_links_from_the_readme() {
    let pages = pages();
    let mut reached = BTreeSet::from([root().join("README.md")]);
    for _ in 0..2 {
        for (path, page) in pages.iter().filter(|(path, _)| reached.contains(*path)).collect::<Vec<_>>() {
            reached.extend(page.links.iter().filter_map(|link| follow(&pages, path, link)));
        }
    }
    let docs = root().join("docs");
    let lost: Vec<_> =
        pages.keys().filter(|path| path.starts_with(&docs) && !reached.contains(*path)).collect();
    assert!(lost.is_empty(), "no area's entry page lists {lost:#?}");
}

#[test]
fn every_page_that_code_or_a_message_names_exists() {
    let (texts, root) = (texts(), root());
    let is_in_path = |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    let named: Vec<_> = (texts.iter())
        .flat_map(|(path, text)| text.split(|it| !is_in_path(it)).map(move |word| (path, word)))
        .map(|(path, word)| (path, word.trim_matches(['.', '/'])))
        .filter(|(_, word)| {
            word.starts_with("docs/") && Path::new(word).extension().is_some_and(|it| it == "md")
        })
        .collect();
    assert!(
        named.iter().any(|(path, _)| path.starts_with(root.join("crates"))),
        "none was found in the code"
    );
    let missing: Vec<_> = named.iter().filter(|(_, page)| !root.join(page).exists()).collect();
    assert!(missing.is_empty(), "{missing:#?}");
}
