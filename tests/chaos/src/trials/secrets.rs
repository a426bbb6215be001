//! A lifecycle full of errors, with everything that the operator can say turned on.

use std::rc::Rc;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use fault_proxy::{Proxy, Reply, Upstream};
use harness::Operator;

use super::in_world;
use super::writes::refusal;
use crate::lifecycle::Recording;
use crate::scenario::Scenario;
use crate::stage::Stage;
use crate::tap::{Party, lock};

pub async fn run(stage: &Stage, scenario: &Rc<Scenario>, clean: &Recording) -> Result<()> {
    let forms = forms(scenario)?;
    let traces = Arc::new(Mutex::new(Vec::new()));
    let collector = collect(traces.clone()).await?;
    let talkative = |operator: Operator| {
        operator.arg("--log-level=trace").env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
    };

    in_world(stage, scenario, talkative, async |world| {
        world.begin_from(&clean.start).await?;
        // In each step, the first effect on each server fails: one is refused, and one gets no reply.
        world
            .replay_around(clean, async |action| {
                let spared = Mutex::new(vec![Party::Kubernetes, Party::Backend]);
                world.tap.interfere(move |passage| {
                    let is_effect = passage.write.as_ref().is_some_and(|name| !name.contains("/event-"));
                    let fails =
                        is_effect && lock(&spared).extract_if(.., |it| *it == passage.party).count() > 0;
                    async move {
                        match passage.party {
                            Party::Kubernetes if fails => refusal(passage.party, 500, "InternalError"),
                            Party::Backend if fails => Reply::none(),
                            _ => passage.forward().await,
                        }
                    }
                });
                action.await
            })
            .await?;

        let operator = world.operator.lock().await;
        let metrics = operator.metrics().await?;
        // An orderly end sends the last traces.
        operator.terminate().await?;
        let reports = world.tap.writes_after(0).into_iter().filter_map(|write| write.report);
        let outlets = [
            ("status or events", reports.map(|report| report.to_string()).collect()),
            ("logs", operator.logs()),
            ("metrics", metrics),
            ("traces", String::from_utf8_lossy(&lock(&traces)).into_owned()),
        ];
        for (outlet, text) in outlets {
            ensure!(!text.is_empty(), "there are no {outlet} to search");
            for form in &forms {
                ensure!(!text.contains(form), "the secret {form:?} is in the {outlet}");
            }
        }
        Ok(())
    })
    .await
}

/// Each secret as it is, and as the API server encodes the values of Secrets that hold it.
fn forms(scenario: &Scenario) -> Result<Vec<String>> {
    let objects: Vec<_> = scenario.given.iter().chain(&scenario.subjects).collect();
    let mut forms = Vec::new();
    for secret in &scenario.secrets {
        ensure!(objects.iter().any(|it| it.to_string().contains(secret)), "no manifest holds {secret:?}");
        let values = objects.iter().filter_map(|it| it["stringData"].as_object()).flat_map(|it| it.values());
        let holders = values.filter_map(|value| value.as_str()).filter(|value| value.contains(secret));
        forms.extend(holders.map(|value| BASE64_STANDARD.encode(value)).chain([(*secret).to_owned()]));
    }
    Ok(forms)
}

/// Stands in for a collector. It forwards nothing, so its upstream is never called.
async fn collect(traces: Arc<Mutex<Vec<u8>>>) -> Result<Proxy> {
    Proxy::start(Upstream::new("http://127.0.0.1:0", None)?, move |call| {
        lock(&traces).extend_from_slice(call.request.body());
        async { Reply::new(200, "") }
    })
    .await
}
