//! A thin client that hides nothing of a reply.

use std::time::{Duration, Instant};

use hyper::ext::ReasonPhrase;
use proxmox_sim::{Options, PASSWORD, Simulator, TOKEN_ID, TOKEN_SECRET, USER, Version};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

pub type Params<'a> = &'a [(&'a str, &'a str)];

pub const CLONE: &str = "POST /nodes/pve1/lxc/9000/clone";
pub const CREATE: &str = "POST /nodes/pve1/lxc";
pub const PULL: &str = "POST /nodes/pve1/storage/local/oci-registry-pull";
pub const GET_CONFIG: &str = "GET /nodes/pve1/lxc/100/config";
pub const PUT_CONFIG: &str = "PUT /nodes/pve1/lxc/100/config";
pub const GET_VM: &str = "GET /nodes/pve1/qemu/100/config";
pub const PUT_VM: &str = "PUT /nodes/pve1/qemu/100/config";
pub const POST_VM: &str = "POST /nodes/pve1/qemu/100/config";
pub const ARCHIVE: &str = "local:vztmpl/debian.tar.zst";
pub const NEW_CONTAINER: Params = &[("vmid", "100"), ("ostemplate", ARCHIVE), ("rootfs", "local-lvm:8")];

pub struct Client {
    pub pve: Simulator,
    http: reqwest::Client,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub reason: String,
    pub text: String,
    pub body: Value,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let reason = response.extensions().get::<ReasonPhrase>().map(ReasonPhrase::as_bytes);
        let reason = String::from_utf8_lossy(reason.unwrap_or_default()).into_owned();
        let status = response.status().as_u16();
        let text = response.text().await.unwrap();
        Self { status, reason, body: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    pub fn line(&self) -> String {
        format!("{} {}", self.status, self.reason)
    }
}

impl Client {
    pub fn new() -> Self {
        Self::of(Version::V9_1)
    }

    pub fn of(version: Version) -> Self {
        Self::with(Options { version, task_duration: Duration::ZERO, ..Options::default() })
    }

    /// A cluster with the stopped container 100 on `pve1`.
    pub fn with_container() -> Self {
        let client = Self::new();
        client.pve.add_container("pve1", "web");
        client
    }

    /// A cluster with the template VM and the stopped VM 100 on `pve1`.
    pub fn with_vm(version: Version) -> Self {
        let options =
            Options { version, task_duration: Duration::ZERO, vm_template: true, ..Options::default() };
        let client = Self::with(options);
        client.pve.add_vm("pve1", "web");
        client
    }

    pub fn with(options: Options) -> Self {
        Self::to(Simulator::start(options).unwrap())
    }

    pub fn to(pve: Simulator) -> Self {
        pve.add_file("pve1", ARCHIVE);
        let authority = reqwest::Certificate::from_pem(pve.ca_pem().as_bytes()).unwrap();
        Self { pve, http: reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap() }
    }

    pub fn anonymous(&self, endpoint: &str, params: Params) -> RequestBuilder {
        let (method, path) = endpoint.split_once(' ').unwrap();
        let request = self.http.request(method.parse::<Method>().unwrap(), self.pve.url() + path);
        if matches!(method, "GET" | "DELETE") { request.query(params) } else { request.form(params) }
    }

    pub fn request(&self, endpoint: &str, params: Params) -> RequestBuilder {
        self.anonymous(endpoint, params)
            .header("Authorization", format!("PVEAPIToken={TOKEN_ID}={TOKEN_SECRET}"))
    }

    pub async fn call(&self, endpoint: &str, params: Params<'_>) -> Answer {
        Answer::to(self.request(endpoint, params)).await
    }

    pub async fn call_as_root(&self, endpoint: &str, params: Params<'_>) -> Answer {
        let login = self.anonymous("POST /access/ticket", &[("username", USER), ("password", PASSWORD)]);
        let login = Answer::to(login).await.body;
        let text = |key: &str| login["data"][key].as_str().unwrap().to_owned();
        let request =
            self.anonymous(endpoint, params).header("Cookie", format!("PVEAuthCookie={}", text("ticket")));
        Answer::to(request.header("CSRFPreventionToken", text("CSRFPreventionToken"))).await
    }

    /// What is wrong with one parameter of a call.
    pub async fn problem(&self, endpoint: &str, params: Params<'_>, name: &str) -> String {
        let answer = self.call(endpoint, params).await;
        answer.body["errors"][name].as_str().unwrap_or_else(|| panic!("{answer:?}")).to_owned()
    }

    pub async fn refusal(&self, endpoint: &str, params: Params<'_>) -> String {
        self.call(endpoint, params).await.line()
    }

    pub async fn data(&self, endpoint: &str, params: Params<'_>) -> Value {
        let answer = self.call(endpoint, params).await;
        assert_eq!(answer.status, 200, "{endpoint}: {answer:?}");
        answer.body["data"].clone()
    }

    /// Starts a task and returns its exit status.
    pub async fn run(&self, endpoint: &str, params: Params<'_>) -> String {
        self.exit_status(&self.data(endpoint, params).await).await
    }

    pub async fn task(&self, upid: &Value, part: &str) -> Value {
        let upid = upid.as_str().unwrap();
        self.data(&format!("GET /nodes/{}/tasks/{upid}/{part}", upid.split(':').nth(1).unwrap()), &[]).await
    }

    pub async fn exit_status(&self, upid: &Value) -> String {
        eventually(async || self.task(upid, "status").await["exitstatus"].as_str().map(str::to_owned)).await
    }
}

pub async fn eventually<T>(probe: impl AsyncFn() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "the condition never held");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// The values of one key in a list of objects, sorted.
pub fn column(list: &Value, key: &str) -> Vec<String> {
    let text = |entry: &Value| entry[key].as_str().map_or_else(|| entry[key].to_string(), str::to_owned);
    let mut values: Vec<_> = list.as_array().unwrap().iter().map(text).collect();
    values.sort();
    values
}
