//! Reads an image's id from the termination messages of a build.
//!
//! A wrong id would boot machines from the wrong image, so whatever is in doubt is refused. A refusal never quotes
//! the message, which may hold anything.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;

use crate::packer;

/// The kubelet keeps the end of a longer file.
const CONTAINER_LIMIT: usize = 4096;
/// The kubelet shares this evenly among a pod's containers, and keeps the start of a longer message.
const POD_LIMIT: usize = 12 * 1024;

/// The one id that the containers of the successful pod agree on, or why there is none.
pub fn image_id<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Result<String, String> {
    let succeeded = pods.into_iter().filter_map(|pod| Some((pod, pod.status.as_ref()?)));
    let (pod, status) = succeeded
        .filter(|(_, status)| status.phase.as_deref() == Some("Succeeded"))
        .max_by_key(|(pod, _)| pod.creation_timestamp())
        .ok_or("its pod is gone, and with it any termination message")?;
    let containers =
        Vec::from_iter(status.init_container_statuses.iter().chain(&status.container_statuses).flatten());
    let sharers = containers.len() + status.ephemeral_container_statuses.as_ref().map_or(0, Vec::len);
    let limit = CONTAINER_LIMIT.min(POD_LIMIT / sharers.max(1));

    let mut ids = BTreeSet::new();
    for container in containers {
        let id = parse(message(container), limit).map_err(|problem| {
            format!(
                "the termination message of container {} in pod {} {problem}",
                container.name,
                pod.name_any()
            )
        })?;
        ids.extend(id);
    }
    if ids.len() > 1 {
        return Err(format!("the containers of pod {} report different ids", pod.name_any()));
    }
    ids.pop_first().ok_or_else(|| "no container wrote a termination message".to_owned())
}

/// After a failure, such as a sidecar's when it is stopped, the message may be the end of a log.
fn message(container: &ContainerStatus) -> &str {
    let ended = container.state.as_ref().and_then(|state| state.terminated.as_ref());
    ended.filter(|ended| ended.exit_code == 0).and_then(|ended| ended.message.as_deref()).unwrap_or_default()
}

/// `None` for a blank message. One of `limit` bytes may have been cut at either end.
fn parse(message: &str, limit: usize) -> Result<Option<String>, &'static str> {
    let text = message.trim_start_matches('\u{feff}').trim();
    // A manifest shows by itself that it is whole. Plain text cannot.
    if message.len() >= limit && serde_json::from_str::<serde_json::Map<_, _>>(text).is_err() {
        return Err("was cut off by the kubelet's size limit");
    }
    match text {
        "" => Ok(None),
        _ if text.starts_with('{') => packer::image_id(text).map(Some),
        "null" => Err("is null, which jq prints for a missing field"),
        _ if text.chars().all(fits_an_id) => Ok(Some(text.to_owned())),
        _ => Err("is neither a Packer manifest nor one word of UTF-8 without quotes or brackets"),
    }
}

fn fits_an_id(c: char) -> bool {
    c.is_alphanumeric() || (c.is_ascii_punctuation() && !"\"'`{}[]<>".contains(c))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn manifest(earlier_runs: usize) -> Value {
        let build =
            |run: &str, id: &str| json!({"artifact_id": id, "packer_run_uuid": run, "custom_data": {}});
        let mut builds = vec![build("old", "wrong"); earlier_runs];
        builds.push(build("last", "right"));
        json!({"builds": builds, "last_run_uuid": "last"})
    }

    fn pod(phase: &str, ends: &[(i32, &str)]) -> Pod {
        let containers = ends.iter().map(|(code, message)| {
            json!({"name": "c", "state": {"terminated": {"exitCode": code, "message": message}}})
        });
        let status = json!({"phase": phase, "containerStatuses": Vec::from_iter(containers)});
        serde_json::from_value(json!({"metadata": {"name": "p"}, "status": status})).unwrap()
    }

    #[test]
    fn the_way_a_file_was_saved_does_not_change_the_id() {
        for text in ["right".to_owned(), manifest(1).to_string(), format!("{:#}", manifest(1))] {
            for (start, end) in [("", ""), ("", "\n"), ("\u{feff}", "\n"), ("\n \t", " \u{a0}\n\n")] {
                for newline in ["\n", "\r\n", "\r"] {
                    let saved = format!("{start}{text}{end}").replace('\n', newline);
                    assert_eq!(parse(&saved, 4096), Ok(Some("right".to_owned())), "{saved:?}");
                }
            }
        }
    }

    #[test]
    fn a_plain_id_is_one_word() {
        for id in ["kindest/node:v1.34.3", "/subscriptions/1/images/a_b", "r/i@sha256:0f", "1234", "bild-ö"]
        {
            assert_eq!(parse(id, 4096), Ok(Some(id.to_owned())));
        }
        let others = [
            "build done",
            "a\nb",
            "\"a\"",
            "[1]",
            "<none>",
            "null\n",
            "{}",
            "a\0b\0",
            "a\u{200b}",
            "\u{fffd}a",
        ];
        for text in others {
            assert!(parse(text, 4096).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_message_cut_at_either_end_gives_the_right_id_or_none() {
        let word = format!("{}\n", "0123456789".repeat(20));
        for text in [word, format!("{}\n", manifest(3)), format!("{:#}\n\n", manifest(3))] {
            let whole = parse(&text, text.len() + 1);
            assert!(matches!(whole, Ok(Some(_))));
            for limit in 1..text.len() {
                for kept in [&text[..limit], &text[text.len() - limit..]] {
                    let found = parse(kept, limit);
                    assert!(found.is_err() || found == whole, "{kept:?}");
                }
            }
        }
    }

    #[test]
    fn only_clean_exits_of_the_successful_pod_count_and_they_must_agree() {
        let (full, share) = ("a".repeat(4096), "a".repeat(3072));
        let cases: [(&[(i32, &str)], _); 7] = [
            (&[(0, "a"), (0, "\n"), (143, "log")], Ok("a")),
            (&[(0, "a"), (0, "a\n")], Ok("a")),
            (&[(0, "a"), (0, "b")], Err("different ids")),
            (&[(0, "done"), (0, "{\"builds\": [")], Err("not a whole Packer manifest")),
            (&[(0, "")], Err("no container wrote")),
            (&[(0, &full)], Err("cut off")),
            (&[(0, &share), (0, ""), (0, ""), (0, "")], Err("cut off")),
        ];
        let earlier = pod("Failed", &[(0, "earlier"), (1, "")]);
        for (ends, expected) in cases {
            match (image_id(&[pod("Succeeded", ends), earlier.clone()]), expected) {
                (Err(problem), Err(part)) => assert!(problem.contains(part), "{problem}"),
                (found, expected) => assert_eq!(found.ok().as_deref(), expected.ok()),
            }
        }
        assert!(image_id(&[earlier]).unwrap_err().contains("pod is gone"));
    }

    proptest::proptest! {
        #[test]
        fn a_plain_id_is_the_whole_message_and_one_word(message in "\\s?[!-z é\u{fffd}]{0,6}\\s?", limit in 0..16usize) {
            if let Ok(Some(id)) = parse(&message, limit) {
                assert!(id == message.trim() && message.len() < limit);
                assert!(!id.contains([' ', '"', '\u{fffd}']));
            }
        }
    }
}
