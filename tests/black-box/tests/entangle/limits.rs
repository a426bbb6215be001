//! Reviews that are too large or too slow take little memory, and hold up no pod.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::{self, FuturesUnordered};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use serde_json::json;

use crate::webhook::{Webhook, pod, url};

const MIB: usize = 1 << 20;

/// A review of about this size, made of the smallest objects that JSON has.
fn review(bytes: usize) -> String {
    let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
    let resource = json!({"group": "", "version": "v1", "resource": "pods"});
    let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {}, "filler": "FILLER"});
    let request = json!({
        "uid": "1", "kind": kind, "resource": resource, "operation": "CREATE", "userInfo": {}, "object": object,
    });
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    review.to_string().replace(r#""FILLER""#, &format!("[{}0]", r#"{"a":0},"#.repeat(bytes / 8)))
}

#[tokio::test]
async fn large_and_slow_reviews_are_refused_within_the_charts_memory() -> Result<()> {
    let (webhook, operator, port) = Webhook::start(&[]).await?;
    let before = operator.peak_mebibytes();
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build()?;
    let post = || client.post(url(&port));

    for (bytes, expected) in [(MIB / 3, 200), (3 * MIB, 413)] {
        assert_eq!(post().body(review(bytes)).send().await?.status(), expected, "{bytes}");
    }
    // The refusal comes before the body, so the sender may see only that the connection has closed.
    let oversized = post().body(review(7 * MIB)).send().await;
    assert!(oversized.map_or(true, |reply| reply.status() == 413));

    // Each of these promises one byte more than it sends.
    let most_of_a_body = Bytes::from(review(3 * MIB));
    let slow = |_| {
        let text = stream::iter([Ok::<_, Infallible>(Frame::data(most_of_a_body.clone()))]);
        let body = reqwest::Body::wrap(StreamBody::new(text.chain(stream::pending())));
        let request = post().header("content-length", most_of_a_body.len() + 1).body(body);
        request.timeout(Duration::from_secs(60)).send()
    };
    let slow: FuturesUnordered<_> = (0..40).map(slow).collect();
    let (ends, admitted) = tokio::join!(slow.collect::<Vec<_>>(), webhook.create(pod(json!({}))));
    admitted?;
    for end in ends {
        assert!(
            end.map_or_else(
                |error| !error.is_timeout(),
                |reply| [408, 503].contains(&reply.status().as_u16())
            )
        );
    }
    let refused =
        async |code| operator.metric("controller_runtime_webhook_requests_total", &[("code", code)]).await;
    assert_eq!(refused("413").await?, Some(2.0));
    assert!(refused("503").await? > Some(0.0) && refused("408").await? > Some(0.0));

    if let Some((before, after)) = before.zip(operator.peak_mebibytes()) {
        println!("The peak of memory went from {before} to {after} MiB");
        assert!(after - before < 100);
    }
    Ok(())
}
