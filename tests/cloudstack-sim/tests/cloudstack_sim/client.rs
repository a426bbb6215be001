//! A small client, and the tenants that several tests need.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use cloudstack_sim::{Keys, Role, Simulator, seed};
use serde_json::Value;

pub const CREATE: &str = "createKubernetesCluster";
pub const LIST: &str = "listKubernetesClusters";
pub const DELETE: &str = "deleteKubernetesCluster";
pub const ADD: &str = "addVirtualMachinesToKubernetesCluster";
pub const REMOVE: &str = "removeVirtualMachinesFromKubernetesCluster";
pub const UNKNOWN_ID: &str = "99999999-9999-4999-8999-999999999999";

pub type Pairs<'a> = &'a [(&'a str, &'a str)];

/// A simulator whose jobs finish at once, and its root admin.
pub fn start() -> (Simulator, Client) {
    let cloud = Simulator::start().unwrap();
    cloud.set_job_duration(Duration::ZERO);
    let admin = Client::admin(cloud.url());
    (cloud, admin)
}

pub struct Tenant {
    pub account: String,
    pub user: String,
    pub client: Client,
}

/// An account with one user of the same name.
pub fn tenant(cloud: &Simulator, domain: &str, name: &str, role: Role) -> Tenant {
    let account = cloud.add_account(domain, name, role);
    let user = cloud.add_user(&account, name);
    let client = Client::new(cloud.url(), cloud.rotate_keys(&user));
    Tenant { account, user, client }
}

pub struct Client {
    pub http: reqwest::Client,
    pub url: String,
    pub keys: Keys,
}

impl Client {
    pub fn new(url: &str, keys: Keys) -> Self {
        Self { http: http().build().unwrap(), url: url.into(), keys }
    }

    pub fn admin(url: &str) -> Self {
        Self::new(url, Keys { api_key: seed::API_KEY.into(), secret_key: seed::SECRET_KEY.into() })
    }

    /// The query or form for exactly these parameters, with key and signature.
    pub fn sign(&self, params: Pairs<'_>) -> String {
        let mut params = [params, &[("apiKey", &self.keys.api_key)]].concat();
        params.sort_unstable();
        let mut form = form_urlencoded::Serializer::new(String::new());
        let text = form.extend_pairs(&params).finish().replace('+', "%20");
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, self.keys.secret_key.as_bytes());
        let signed = text.replace("%5B", "[").replace("%5D", "]").to_lowercase();
        let signature = BASE64_STANDARD.encode(hmac::sign(&key, signed.as_bytes()));
        form_urlencoded::Serializer::for_suffix(text, 0).append_pair("signature", &signature).finish()
    }

    pub fn post(&self, command: &str, params: Pairs<'_>) -> reqwest::RequestBuilder {
        let form = self.sign(&[params, &[("command", command), ("response", "json")]].concat());
        self.http.post(&self.url).header("content-type", "application/x-www-form-urlencoded").body(form)
    }

    /// The HTTP status and the content of the envelope.
    pub async fn call(&self, command: &str, params: Pairs<'_>) -> (u16, Value) {
        let response = self.post(command, params).send().await.unwrap();
        let status = response.status().as_u16();
        let mut body: Value = response.json().await.unwrap();
        (status, body[format!("{}response", command.to_lowercase())].take())
    }

    pub async fn ok(&self, command: &str, params: Pairs<'_>) -> Value {
        let (status, body) = self.call(command, params).await;
        assert_eq!(status, 200, "{command} {params:?}: {body}");
        body
    }

    pub async fn fails(&self, command: &str, params: Pairs<'_>, code: u16, text: &str) {
        let (status, body) = self.call(command, params).await;
        assert_eq!(status, code, "{command} {params:?}: {body}");
        assert_error(&body, code, text);
    }

    /// One field of each row of a list.
    pub async fn column(&self, command: &str, params: Pairs<'_>, field: &str) -> Vec<String> {
        let body = self.ok(command, params).await;
        let rows = body.as_object().unwrap().values().filter_map(Value::as_array).flatten();
        rows.map(|row| row[field].as_str().unwrap().to_owned()).collect()
    }

    pub async fn names(&self, command: &str, params: Pairs<'_>) -> Vec<String> {
        self.column(command, params, "name").await
    }

    /// The present state of the job that `accepted` names.
    pub async fn job(&self, accepted: &Value) -> Value {
        self.ok("queryAsyncJobResult", &[("jobid", accepted["jobid"].as_str().unwrap())]).await
    }

    pub async fn run_job(&self, command: &str, params: Pairs<'_>) -> Value {
        self.job(&self.ok(command, params).await).await
    }

    /// Creates an entry and returns its ID.
    pub async fn create(&self, name: &str, more: Pairs<'_>) -> String {
        self.ok(CREATE, &external(name, more)).await["id"].as_str().unwrap().to_owned()
    }
}

pub fn http() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

/// The parameters that create an `ExternalManaged` entry.
pub fn external<'a>(name: &'a str, more: Pairs<'a>) -> Vec<(&'a str, &'a str)> {
    [&[("name", name), ("clustertype", "ExternalManaged"), ("zoneid", seed::ZONE_ID)], more].concat()
}

#[track_caller]
pub fn assert_job_failed(job: &Value, code: u16, text: &str) {
    assert_eq!(job["jobstatus"], 2, "{job}");
    assert_error(&job["jobresult"], code, text);
}

#[track_caller]
fn assert_error(error: &Value, code: u16, text: &str) {
    assert_eq!(error["errorcode"], code, "{error}");
    assert!(error["errortext"].as_str().unwrap().contains(text), "{error} lacks {text:?}");
}
