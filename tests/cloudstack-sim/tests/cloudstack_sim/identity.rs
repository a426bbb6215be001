//! Roles, and whose things a list shows.

use cloudstack_sim::{NewEntry, Role, seed};
use serde_json::json;

use crate::client::*;

const ALL: (&str, &str) = ("listall", "true");

#[tokio::test]
async fn an_admin_finds_the_keys_of_another_account() {
    let (cloud, admin) = start();
    let sales = cloud.add_domain(seed::ROOT_DOMAIN_ID, "sales");
    cloud.add_domain(seed::ROOT_DOMAIN_ID, "emea");
    let emea = cloud.add_domain(&sales, "emea");
    let account = cloud.add_account(&emea, "team", Role::User);
    let [keyless, disabled] = ["keyless", "disabled"].map(|name| cloud.add_user(&account, name));
    let keys = cloud.rotate_keys(&disabled);
    cloud.disable_user(&disabled);
    cloud.add_project(&emea, "shop", &[&account]);
    cloud.add_project(&emea, "not ours", &[]);

    assert_eq!(admin.column("listUsers", &[], "apikey").await, [seed::API_KEY]);
    let by_level = [ALL, ("name", "emea"), ("level", "2")];
    assert_eq!(admin.column("listDomains", &by_level, "path").await, ["ROOT/sales/emea"]);
    assert_eq!(
        admin.column("listAccounts", &[("domainid", &emea), ("name", "team")], "id").await,
        [&*account]
    );
    admin
        .fails("listAccounts", &[("domainid", &sales), ("name", "team")], 431, "Unable to find account")
        .await;

    let of_team = [ALL, ("domainid", &emea), ("account", "team")];
    assert_eq!(admin.names("listProjects", &of_team).await, ["shop"]);
    assert_eq!(admin.column("listUsers", &of_team, "state").await, ["enabled", "disabled"]);
    assert_eq!(admin.ok("getUserKeys", &[("id", &keyless)]).await, json!({"userkeys": {}}));
    assert_eq!(admin.ok("getUserKeys", &[("id", &disabled)]).await["userkeys"]["secretkey"], keys.secret_key);
    assert_eq!(admin.ok("getUser", &[("userapikey", &keys.api_key)]).await["user"]["account"], "team");
    cloud.assert_requests_conform();
}

#[tokio::test]
async fn disabled_users_and_old_keys_are_refused() {
    let (cloud, _) = start();
    let team = tenant(&cloud, seed::ROOT_DOMAIN_ID, "team", Role::User);
    cloud.disable_user(&team.user);
    team.client.fails("listZones", &[], 401, "unable to verify").await;
    cloud.enable_user(&team.user);
    team.client.ok("listZones", &[]).await;

    let renewed = Client::new(cloud.url(), cloud.rotate_keys(&team.user));
    team.client.fails("listZones", &[], 401, "unable to verify").await;
    renewed.ok("listZones", &[]).await;
}

#[tokio::test]
async fn roles_limit_commands_and_reach() {
    let (cloud, _) = start();
    let sales = cloud.add_domain(seed::ROOT_DOMAIN_ID, "sales");
    cloud.add_domain(seed::ROOT_DOMAIN_ID, "sales-2");
    cloud.add_domain(&sales, "emea");
    let boss = tenant(&cloud, &sales, "boss", Role::DomainAdmin);
    let team = tenant(&cloud, &sales, "team", Role::User);
    cloud.add_user(&team.account, "colleague");

    team.client
        .fails("listDomains", &[], 432, "The API [listDomains] does not exist or is not available")
        .await;
    assert_eq!(team.client.column("listUsers", &[ALL], "username").await, ["team"]);
    team.client.fails("getUserKeys", &[("id", &boss.user)], 531, "permission").await;

    boss.client.fails("getUser", &[("userapikey", seed::API_KEY)], 432, "[getUser]").await;
    assert_eq!(boss.client.names("listDomains", &[ALL]).await, ["sales", "emea"]);
    boss.client.ok("getUserKeys", &[("id", &team.user)]).await;
    boss.client.fails("getUserKeys", &[("id", seed::ADMIN_USER_ID)], 531, "permission").await;
    boss.client.fails("listUsers", &[("domainid", seed::ROOT_DOMAIN_ID)], 531, "permission").await;

    cloud.deny_command(&team.account, LIST);
    team.client.fails(LIST, &[], 432, LIST).await;
    boss.client.ok(LIST, &[]).await;
    cloud.allow_command(&team.account, LIST);
    team.client.ok(LIST, &[]).await;
}

#[tokio::test]
async fn lists_are_scoped_by_account_domain_and_project() {
    let (cloud, admin) = start();
    let sales = cloud.add_domain(seed::ROOT_DOMAIN_ID, "sales");
    let boss = tenant(&cloud, &sales, "boss", Role::DomainAdmin).client;
    let stranger = tenant(&cloud, &sales, "stranger", Role::User).client;
    let Tenant { account, client: team, .. } = tenant(&cloud, &sales, "team", Role::User);
    let project = cloud.add_project(&sales, "shop", &[&account]);
    let [of_admin, _, of_shop] = [("admin", seed::ADMIN_ACCOUNT_ID), ("team", &account), ("shop", &project)]
        .map(|(name, owner_id)| cloud.add_entry(NewEntry { owner_id, ..NewEntry::named(name) }));
    let in_project = ("projectid", project.as_str());

    let cases: [(&Client, Pairs<'_>, &[&str]); 13] = [
        (&admin, &[], &["admin"]),
        (&admin, &[ALL], &["admin", "team"]),
        (&admin, &[("domainid", &sales)], &["team"]),
        (&admin, &[("domainid", &sales), ("account", "team")], &["team"]),
        (&admin, &[("id", &of_shop)], &["shop"]),
        (&admin, &[("projectid", "-1")], &["shop"]),
        (&boss, &[], &[]),
        (&boss, &[ALL], &["team"]),
        (&boss, &[("id", &of_admin)], &[]),
        (&team, &[ALL], &["team"]),
        (&team, &[("id", &of_shop)], &[]),
        (&team, &[in_project], &["shop"]),
        (&stranger, &[("projectid", "-1")], &[]),
    ];
    for (case, (client, params, expected)) in cases.into_iter().enumerate() {
        assert_eq!(client.names(LIST, params).await, expected, "case {case}: {params:?}");
    }
    stranger.fails(LIST, &[in_project], 530, "permission").await;
    team.fails(LIST, &[in_project, ("account", "team")], 530, "can't be specified together").await;
}

#[tokio::test]
async fn an_account_wins_over_a_project_as_the_owner() {
    let (cloud, _) = start();
    let team = tenant(&cloud, seed::ROOT_DOMAIN_ID, "team", Role::User);
    let project = cloud.add_project(seed::ROOT_DOMAIN_ID, "shop", &[&team.account]);
    let (in_project, account) = (("projectid", project.as_str()), ("account", "team"));
    let both = [in_project, account, ("domainid", seed::ROOT_DOMAIN_ID)];

    for (params, owner) in [(&[][..], &team.account), (&[in_project], &project), (&both, &team.account)] {
        let id = team.client.create("a", params).await;
        assert_eq!(cloud.entry(&id).unwrap().owner_id(), owner, "{params:?}");
    }
    team.client.fails(CREATE, &external("a", &[account]), 431, "must be specified with domainId").await;
}

#[tokio::test]
async fn projects_are_listed_by_membership_and_domain() {
    let (cloud, admin) = start();
    let sales = cloud.add_domain(seed::ROOT_DOMAIN_ID, "sales");
    let Tenant { account, client: team, .. } = tenant(&cloud, &sales, "team", Role::User);
    cloud.add_project(&sales, "shop", &[&account]);
    cloud.add_project(&sales, "other", &[]);
    let in_root = ("domainid", seed::ROOT_DOMAIN_ID);

    let cases: [(&Client, Pairs<'_>, &[&str]); 7] = [
        (&admin, &[], &[]),
        (&admin, &[ALL], &["shop", "other"]),
        (&admin, &[("domainid", &sales)], &["shop", "other"]),
        (&admin, &[ALL, in_root], &[]),
        (&admin, &[in_root, ("isrecursive", "true")], &["shop", "other"]),
        (&team, &[ALL], &["shop"]),
        (&team, &[("account", "team")], &["shop"]),
    ];
    for (case, (client, params, expected)) in cases.into_iter().enumerate() {
        assert_eq!(client.names("listProjects", params).await, expected, "case {case}: {params:?}");
    }
    admin.fails("listProjects", &[("account", "team")], 431, "domain is not specified").await;
    team.fails("listProjects", &[("account", "admin")], 531, "unauthorized").await;
}
