//! A whole store whose pods are played, and what its rings say.

use flate2::read::GzDecoder;

use super::*;

pub struct Store {
    pub ns: Namespace,
    pub operator: RunningOperator,
    pub pods: SwiftPods,
}

impl Store {
    /// A namespace with no objects yet.
    pub async fn empty() -> Result<Self> {
        let ns = namespace().await?;
        Ok(Self { operator: operator().start(&ns).await?, pods: SwiftPods::start(&ns), ns })
    }

    /// A ready store with three replicas, whose partitions need no rest.
    pub async fn with_pods(count: u32) -> Result<Self> {
        let this = Self::empty().await?;
        this.ns.apply_object(manifest(count)).await?;
        this.ready().await?;
        Ok(this)
    }

    pub async fn ready(&self) -> Result<Value> {
        self.ns.wait_ready(SWIFT.0, SWIFT.1).await
    }

    pub async fn edit(&self, spec: Value) -> Result<()> {
        self.ns.patch(SWIFT.0, SWIFT.1, json!({"spec": spec})).await.map(drop)
    }

    pub async fn scale(&self, count: u32) -> Result<()> {
        self.edit(json!({"swiftStorage": {"replicas": count}})).await
    }

    pub async fn pod_count(&self) -> Result<Value> {
        Ok(self.ns.get("StatefulSet", NAME).await?["spec"]["replicas"].take())
    }

    pub async fn ring(&self) -> Result<RingFile> {
        RingFile::in_map(&self.ns.get("ConfigMap", RINGS).await?)
    }

    pub async fn wait_loads(&self, loads: &[usize]) -> Result<()> {
        let holds = |map: &Value| RingFile::in_map(map).is_ok_and(|ring| ring.loads() == loads);
        self.ns.wait_for("ConfigMap", RINGS, &format!("the loads {loads:?}"), holds).await.map(drop)
    }
}

pub fn manifest(pods: u32) -> Value {
    let ring = json!({"ringReplicas": 3, "partPower": 4, "minPartHours": 0});
    resource(SWIFT.0, SWIFT.1, json!({"swiftStorage": {"replicas": pods}, "swiftRing": ring}))
}

/// An object ring, read and written without the operator's code.
#[derive(Debug, PartialEq)]
pub struct RingFile {
    pub header: Value,
    pub table: Vec<u16>,
}

impl RingFile {
    pub fn in_map(map: &Value) -> Result<Self> {
        let packed =
            BASE64_STANDARD.decode(map["binaryData"]["object.ring.gz"].as_str().unwrap_or_default())?;
        let mut plain = Vec::new();
        GzDecoder::new(&packed[..]).read_to_end(&mut plain)?;
        let (header, table) = plain[10..].split_at(u32::from_be_bytes(plain[6..10].try_into()?) as usize);
        let header: Value = serde_json::from_slice(header)?;
        assert_eq!(header["byteorder"], "little");
        Ok(Self { header, table: table.chunks(2).map(|id| u16::from_le_bytes([id[0], id[1]])).collect() })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        ring_file(&self.header, &self.table.iter().flat_map(|id| id.to_le_bytes()).collect::<Vec<_>>())
    }

    pub fn devices(&self) -> impl Iterator<Item = &Value> {
        self.header["devs"].as_array().into_iter().flatten().filter(|device| !device.is_null())
    }

    pub fn loads(&self) -> Vec<usize> {
        self.devices().map(|device| self.table.iter().filter(|&&id| device["id"] == id).count()).collect()
    }
}
