//! The operator's writes. It is the only ServiceAccount, so the audit log holds nothing else.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    path::PathBuf,
};

use anyhow::{Context, Result};
use harness::Cluster;
use serde_json::Value;

pub struct Audit {
    log: PathBuf,
    start: u64,
}

impl Audit {
    /// Follows what is written from now on.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let log = cluster.audit_log().context("the cluster has no audit log")?;
        Ok(Self { start: log.metadata()?.len(), log })
    }

    /// A number that grows with each write, and is cheap to get.
    pub fn size(&self) -> Result<u64> {
        Ok(self.log.metadata()?.len() - self.start)
    }

    /// The audit events so far, refused requests included and Leases left out.
    pub fn writes(&self) -> Result<Vec<Value>> {
        let mut file = File::open(&self.log)?;
        file.seek(SeekFrom::Start(self.start))?;
        let lines = BufReader::new(file.take(self.size()?)).lines().collect::<Result<Vec<_>, _>>()?;
        // The last line may still be being written.
        let events = lines.iter().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(events.filter(|event| event["objectRef"]["resource"] != "leases").collect())
    }
}
