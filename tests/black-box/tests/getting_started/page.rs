//! What a page asks its reader to do, and whether a command printed what the page shows.
//!
//! | Block | Meaning |
//! |---|---|
//! | `yaml` | A file, whose name is in a comment on its first line |
//! | `console` | Commands after `$ `, each followed by what it prints. A last line `...` stands for the rest. |
//! | `sh` | Commands that cannot run here. A comment on the first line says where they do. |

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

#[derive(Debug, PartialEq)]
pub enum Step {
    Save { name: String, text: String },
    Run { command: String, output: String },
}

/// What differs from one run to the next.
static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    let age = r"\b([0-9]+[smh]){1,2}\b";
    let uuid = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";
    let hash = r"\b[0-9a-f]{8,}\b";
    let generated_name = r"(-([0-9a-f]{8,}|[bcdfghjklmnpqrstvwxz2456789]{5,10})\b)+";
    let address = r"\b([0-9]{1,3}\.){3}[0-9]{1,3}\b";
    let disk_use = "[0-9]+%";
    Regex::new(&format!("(?-u){}", [uuid, address, age, hash, generated_name, disk_use].join("|"))).unwrap()
});

pub fn parse(page: &str) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for block in page.split("\n```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').context("a block is empty")?;
        match language {
            "yaml" => {
                let name = text.lines().next().and_then(|line| line.strip_prefix("# "));
                let name = name.context("a manifest does not begin with its file's name")?.to_owned();
                steps.push(Step::Save { name, text: format!("{text}\n") });
            }
            "console" => steps.extend(parse_session(text)?),
            "sh" => ensure!(
                text.starts_with("# Not tested"),
                "this block must say that it is not tested:\n{text}"
            ),
            _ => bail!("a block is in the language {language:?}"),
        }
    }
    Ok(steps)
}

fn parse_session(text: &str) -> Result<Vec<Step>> {
    let text = text.strip_prefix("$ ").with_context(|| format!("this begins with no command:\n{text}"))?;
    let step = |entry: &str| {
        let lines: Vec<_> = entry.lines().collect();
        let continued = lines.iter().take_while(|line| line.ends_with('\\')).count();
        let (command, output) = lines.split_at(lines.len().min(continued + 1));
        Step::Run { command: command.join("\n"), output: output.join("\n") }
    };
    Ok(text.split("\n$ ").map(step).collect())
}

pub fn shows(page: &str, printed: &str) -> bool {
    match page.strip_suffix("...") {
        Some(start) => printed.starts_with(start),
        None => tables(page) == tables(printed),
    }
}

/// Without the widths of columns, which follow from what varies, and without the order of a category's kinds.
fn tables(text: &str) -> Vec<Vec<String>> {
    // kubectl has named the namespace of a deleted object since 1.34.
    let text = text.trim().replace(" from default namespace", "");
    let masked = VARYING.replace_all(&text, "*");
    let row = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut tables: Vec<Vec<_>> =
        masked.split("\n\n").map(|table| table.lines().map(row).collect()).collect();
    tables.sort();
    tables
}

#[test]
fn a_page_is_files_and_commands() {
    let page =
        "Text\n```yaml\n# a.yaml\nb: c\n```\n\n```console\n$ one \\\n  two\nout\n\nput\n$ three\n```\n";
    let run = |command: &str, output: &str| Step::Run { command: command.into(), output: output.into() };
    let file = Step::Save { name: "a.yaml".into(), text: "# a.yaml\nb: c\n".into() };
    assert_eq!(parse(page).unwrap(), [file, run("one \\\n  two", "out\n\nput"), run("three", "")]);
    for block in ["yaml\nb: c", "console\nout", "sh\nrm x", "\nrm x"] {
        assert!(parse(&format!("Text\n```{block}\n```\n")).is_err(), "{block}");
    }
}

#[test]
fn only_what_varies_may_differ() {
    for (page, printed, is_shown) in [
        ("web-x7k2p  192.0.2.7  5s", "web-24567 10.0.0.1 2m10s\n", true),
        ("web-6d5f7c9b8d-x7k2p", "web-856749784-bcdfg", true),
        ("build-20ff4456-ps24d", "build-bcdf2456-24567", true),
        ("a\n\nb", "b\n\na", true),
        ("NAME: a\n...", "NAME: a\nLAST DEPLOYED: today", true),
        ("NAME: a\n...", "NAME: b\n", false),
        ("web True", "web False", false),
        ("web 1/1", "web 0/1", false),
        ("v1.34.3", "v1.34.4", false),
        ("web", "web\ndb", false),
        ("", "surprise", false),
    ] {
        assert_eq!(shows(page, printed), is_shown, "{page:?} and {printed:?}");
    }
}
