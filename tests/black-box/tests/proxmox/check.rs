//! `proxmox-operator check`.

use std::collections::HashMap;
use std::process::Command;

use anyhow::Result;
use proxmox_sim::{Options, Simulator, TOKEN_ID, TOKEN_SECRET, Version};

use crate::world::assert_says;

/// Whether it succeeded, and all that it printed.
fn check(pve: &Simulator, token: &str, arguments: &[&str]) -> Result<(bool, String)> {
    let mut command = Command::new(harness::workspace::binary("proxmox-operator")?);
    command.arg("check").args(arguments).env_clear();
    command.envs([("PROXMOX_TOKEN_ID", token), ("PROXMOX_SECRET", TOKEN_SECRET)]);
    let output = command
        .env("PROXMOX_ENDPOINT", pve.url())
        .env("PROXMOX_INSECURE_SKIP_TLS_VERIFY", "true")
        .output()?;
    Ok((output.status.success(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

/// Does what the printed commands would do for the token.
fn follow_advice(pve: &Simulator, printed: &str) {
    let mut roles = HashMap::new();
    for line in printed.replace('\'', "").lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["pveum", "role", "add", role, "--privs", privileges] => {
                drop(roles.insert(role.to_owned(), privileges.to_owned()))
            }
            ["pveum", "acl", "modify", path, "--roles", role, "--tokens", token] => {
                pve.grant(token, path, &Vec::from_iter(roles[role].split(',')));
            }
            _ => {}
        }
    }
}

#[test]
fn it_lists_the_cluster_and_its_commands_grant_all_that_is_missing() -> Result<()> {
    for (version, agent) in [(Version::V8_4, "VM.Monitor"), (Version::V9_1, "VM.GuestAgent.Audit")] {
        let pve = Simulator::start(Options { version, ..Options::default() })?;
        pve.set_node_online("pve2", false);
        pve.grant(TOKEN_ID, "/", &["VM.Audit", "VM.Snapshot", "Datastore.Audit"]);
        assert!(check(&pve, TOKEN_ID, &["--for=snapshots"])?.0);

        let (succeeded, printed) = check(&pve, TOKEN_ID, &[])?;
        println!("{printed}");
        assert!(!succeeded && !printed.contains(TOKEN_SECRET));
        for words in [
            "pve1 (online)",
            "pve2 (offline)",
            "local-lvm: images, rootdir",
            "VM.Backup on /vms, for backups",
            agent,
        ] {
            assert_says(&printed, words);
        }
        follow_advice(&pve, &printed);
        let (succeeded, printed) = check(&pve, TOKEN_ID, &[])?;
        assert!(succeeded && printed.contains("No privilege is missing"), "{printed}");

        assert_says(
            &check(&pve, &format!("{TOKEN_ID}={TOKEN_SECRET}"), &[])?.1,
            "PROXMOX_TOKEN_ID holds '='",
        );
        assert!(pve.writes().is_empty());
        pve.assert_requests_conform();
    }
    Ok(())
}
