//! What Kubernetes' own roles give on the operators' kinds once the charts are installed.

use anyhow::Result;
use harness::{Cluster, Namespace, Rights};

use crate::{OPERATORS, generated_crds, name};

/// Their spec can hold a password, a key, or a URL with a token in it.
const WITH_CREDENTIALS: [&str; 11] = [
    "Container",
    "CustomCertificate",
    "DebianRepositorySource",
    "ProxmoxConnection",
    "StorageDownloadURL",
    "Swift",
    "SwiftProxy",
    "SwiftStorage",
    "VirtualMachine",
    "VirtualMachineSet",
    "VirtualMachineTemplate",
];

/// One makes the operator call any address, and the other fills any storage. No cluster-scoped kind is for teams either.
const NOT_FOR_TEAMS: [&str; 2] = ["DebianRepositorySource", "GuestBackupPolicy"];

const READING: [&str; 3] = ["get", "list", "watch"];
const WRITING: [&str; 4] = ["create", "update", "patch", "delete"];

#[tokio::test]
async fn view_shows_no_credential_and_edit_and_admin_write_only_the_safe_kinds() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let mut crds = Vec::new();
    for operator in OPERATORS {
        ns.cluster().install_policies(operator).await?;
        crds.extend(generated_crds(operator)?);
    }
    for role in ["view", "edit", "admin"] {
        let user = ns.as_user(Rights::new().role_everywhere(role)).await?;
        for crd in &crds {
            let kind = crd["spec"]["names"]["kind"].as_str().unwrap_or_default();
            let is_safe = crd["spec"]["scope"] == "Namespaced" && !NOT_FOR_TEAMS.contains(&kind);
            let may_write = is_safe && role != "view";
            let may_read = may_write || !WITH_CREDENTIALS.contains(&kind);
            assert_can(&user, role, &READING, name(crd), may_read).await?;
            assert_can(&user, role, &WRITING, name(crd), may_write).await?;
            assert_can(&user, role, &["update", "patch"], &format!("{}/status", name(crd)), false).await?;
        }
    }
    Ok(())
}

async fn assert_can(
    user: &Namespace,
    role: &str,
    verbs: &[&str],
    resource: &str,
    expected: bool,
) -> Result<()> {
    for verb in verbs {
        assert_eq!(user.can(verb, resource).await?, expected, "{role}: {verb} {resource}");
    }
    Ok(())
}
