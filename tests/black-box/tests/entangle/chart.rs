//! The values that only this operator's chart has.

use anyhow::Result;
use harness::{Cluster, Program, workspace};
use serde_json::{Value, json};

async fn render(operator: &str, values: &str) -> Result<Vec<Value>> {
    let args = ["template", "a", &workspace::chart(operator), "--namespace=system", "--set", values];
    workspace::parse_yaml(&Cluster::shared().await?.run(Program::HELM, &args).await?)
}

fn last<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().rfind(|object| object["kind"] == kind).unwrap_or(&Value::Null)
}

#[tokio::test]
async fn the_operators_namespace_is_exempt_and_the_webhook_can_be_left_out() -> Result<()> {
    let objects = render("entangle-operator", "").await?;
    for webhook in last(&objects, "MutatingWebhookConfiguration")["webhooks"].as_array().unwrap() {
        let exempt = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["system"]});
        assert_eq!(webhook["namespaceSelector"]["matchExpressions"], json!([exempt]));
    }
    let without = render("entangle-operator", "webhook.enabled=false,crds.enabled=false").await?;
    assert!(!json!(without).to_string().contains("webhook"));
    let refusal = render("swift-operator", "webhook.enabled=true").await.unwrap_err().to_string();
    assert!(refusal.contains("webhook: swift-operator has no such value"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_server_that_cannot_scope_the_webhook_does_not_get_it() -> Result<()> {
    let args = ["template", "a", &workspace::chart("entangle-operator"), "--kube-version=1.27.16"];
    let refusal = Cluster::shared().await?.run(Program::HELM, &args).await.unwrap_err().to_string();
    assert!(refusal.contains("needs Kubernetes 1.28"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn with_cert_manager_the_operator_mounts_the_certificate_and_may_not_write_one() -> Result<()> {
    for (issuer, own_issuers) in [("", 2), (",webhook.certManager.issuerRef.name=ours", 0)] {
        let objects =
            render("entangle-operator", &format!("webhook.certManager.enabled=true{issuer}")).await?;
        let (certificate, configuration) =
            (last(&objects, "Certificate"), last(&objects, "MutatingWebhookConfiguration"));
        let pod = &last(&objects, "Deployment")["spec"]["template"]["spec"];
        let name = "a-entangle-operator-webhook";
        assert_eq!(
            [&certificate["spec"]["secretName"], &pod["volumes"][0]["secret"]["secretName"]],
            [name; 2]
        );
        assert_eq!(certificate["spec"]["dnsNames"], json!([format!("{name}.system.svc")]));
        assert_eq!(
            configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"],
            format!("system/{name}")
        );
        assert_eq!(objects.iter().filter(|object| object["kind"] == "Issuer").count(), own_issuers);
        assert!(!json!(objects).to_string().contains("mutatingwebhookconfigurations"));
    }
    Ok(())
}
