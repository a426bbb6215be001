//! Tests of the Markdown files: their links resolve, and the guide's code is that of its example.

use std::fs;
use std::path::{Path, PathBuf};

use harness::workspace;

/// The files in `dir` and below it that have this extension.
fn files(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = workspace::entries(dir).unwrap().into_iter();
    let (dirs, mut found): (Vec<_>, Vec<_>) = entries.partition(|path| path.is_dir());
    found.retain(|path| path.extension().is_some_and(|it| it == extension));
    found.extend(dirs.iter().flat_map(|dir| files(dir, extension)));
    found
}

/// The lines outside fenced code.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    let mut is_code = false;
    page.lines().filter(move |line| {
        let is_fence = line.trim_start().starts_with("```");
        is_code ^= is_fence;
        !is_code && !is_fence
    })
}

/// The targets of the inline links.
fn links(page: &str) -> Vec<String> {
    let outside_code_spans: String = prose(page).flat_map(|line| line.split('`').step_by(2)).collect();
    let starts = outside_code_spans.split("](").skip(1);
    starts.filter_map(|rest| Some(rest.split_once(')')?.0.to_owned())).collect()
}

/// The anchors that GitHub gives to the headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = prose(page).filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    let anchor = |title: &str| {
        let kept = title.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        kept.to_lowercase().replace(' ', "-")
    };
    headings.map(|(_, title)| anchor(title)).collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    if anchor.is_empty() {
        return target.exists();
    }
    fs::read_to_string(target).is_ok_and(|text| anchors(&text).iter().any(|it| it == anchor))
}

fn broken_links(page: &Path) -> Vec<String> {
    let mut links = links(&fs::read_to_string(page).unwrap());
    links.retain(|link| !link.contains("://") && !resolves(page, link));
    links
}

#[test]
fn a_missing_file_or_heading_is_a_broken_link() {
    let dir = tempfile::tempdir().unwrap();
    let page = dir.path().join("page.md");
    fs::write(dir.path().join("other.md"), "## 1. Whose `guest` is it?\n```sh\n# Comment\n```\n").unwrap();
    let text = "# Top\n[a](#top) [`b`](other.md#1-whose-guest-is-it) [c](https://example.com) `[d](code)`\n\
                [e](gone.md) [f](other.md#comment) [g\nh](#bottom)\n";
    fs::write(&page, text).unwrap();
    assert_eq!(broken_links(&page), ["gone.md", "other.md#comment", "#bottom"]);
}

#[test]
fn every_relative_link_resolves() {
    let mut pages = workspace::entries(workspace::root()).unwrap();
    pages.retain(|path| path.extension().is_some_and(|it| it == "md"));
    pages.extend(files(&workspace::root().join("docs"), "md"));
    assert!(pages.iter().any(|page| page.ends_with("docs/proxmox/README.md")));

    let report = |page: &PathBuf| {
        Vec::from_iter(broken_links(page).iter().map(|link| format!("{}: {link}", page.display())))
    };
    let broken: Vec<_> = pages.iter().flat_map(report).collect();
    assert!(broken.is_empty(), "these links are broken:\n{}", broken.join("\n"));
}

#[test]
fn the_guide_quotes_its_example() {
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let suites = workspace::root().join("tests/black-box");
    let mut sources = files(&suites.join("examples/volume-operator"), "rs");
    sources.push(suites.join("tests/runtime/guide.rs"));
    let code = words(&sources.iter().map(|path| fs::read_to_string(path).unwrap()).collect::<String>());

    let guide = fs::read_to_string(workspace::root().join("docs/writing-an-operator.md")).unwrap();
    let quotes: Vec<_> = guide.split("```rust").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(!quotes.is_empty());
    for quote in quotes {
        assert!(code.contains(&words(quote)), "the example no longer has this code:{quote}");
    }
}
