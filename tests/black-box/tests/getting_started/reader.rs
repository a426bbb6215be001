//! Someone who follows a page in a shell.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use black_box::chart;
use harness::{Cluster, Program, within, workspace};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::page::{self, Step};

/// These change nothing, so they are repeated until they print what the page shows. Any other runs once.
const REPEATED: [&str; 4] = ["kubectl get ", "kubectl logs ", "kubectl exec ", "aws s3 ls"];
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Reader {
    operator: String,
    pub page: String,
    cluster: Cluster,
    home: TempDir,
    /// What the page says, and what it stands for here.
    replacements: BTreeMap<String, String>,
    background: Vec<Child>,
}

impl Reader {
    /// Opens the page in a folder of the docs.
    pub async fn open(folder: &str, cluster: &Cluster) -> Result<Self> {
        let this = Self {
            operator: format!("{folder}-operator"),
            page: fs::read_to_string(workspace::root().join(format!("docs/{folder}/getting-started.md")))?,
            cluster: cluster.clone(),
            home: tempfile::tempdir()?,
            replacements: BTreeMap::new(),
            background: Vec::new(),
        };
        symlink(workspace::root().join("deploy"), this.path("deploy"))?;
        fs::create_dir(this.path("bin"))?;
        this.save("variables", "")?;
        for program in [Program::KUBECTL, Program::HELM] {
            this.add_program(program.name(), &program.path().await?)?;
        }
        Ok(this)
    }

    pub fn add_program(&self, name: &str, program: &Path) -> Result<()> {
        Ok(symlink(program, self.path("bin").join(name))?)
    }

    pub fn save(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.path(name), text)?)
    }

    /// Puts something of this run, such as an address, in the place of the page's example.
    pub fn replace(&mut self, example: &str, real: impl Into<String>) {
        assert!(self.page.contains(example), "the page no longer has {example:?}");
        self.replacements.insert(example.to_owned(), real.into());
    }

    /// Stands for pushing the operator's image. The page's `helm install` gets these values too.
    pub async fn push_image(&mut self, values: Value) -> Result<()> {
        let values = chart::with_one_pod(values);
        self.save("values.json", &chart::load(&self.cluster, &self.operator, &values).await?.to_string())?;
        let image = format!("--set image.repository=registry.example.com/team/{}", self.operator);
        self.replace(&image, "--values values.json");
        Ok(())
    }

    pub async fn follow(mut self) -> Result<()> {
        let steps = page::parse(&self.page)?;
        ensure!(!steps.is_empty(), "the page has no steps");
        for step in steps {
            match step {
                Step::Save { name, text } => self.save(&name, &self.to_real(&text))?,
                Step::Run { command, output } => {
                    self.run(&command, &output).await.with_context(|| format!("$ {command}"))?
                }
            }
        }
        Ok(())
    }

    async fn run(&mut self, command: &str, shown: &str) -> Result<()> {
        if let Some(command) = command.strip_suffix(" &") {
            let child = self.shell(&format!("exec {command}")).spawn()?;
            self.background.push(child);
            Ok(())
        } else if REPEATED.iter().any(|start| command.starts_with(start)) {
            within(PATIENCE, "the page's output", async || self.compare(command, shown).await).await
        } else {
            self.compare(command, shown).await
        }
    }

    async fn compare(&self, command: &str, shown: &str) -> Result<()> {
        let output = self.shell(&format!("{command}\nexport -p >variables")).output();
        let output = tokio::time::timeout(2 * PATIENCE, output).await??;
        ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
        let printed = self.to_example(&String::from_utf8_lossy(&output.stdout));
        ensure!(page::shows(shown, &printed), "the page shows\n{shown}\nbut it printed\n{printed}");
        Ok(())
    }

    /// A shell that has the variables which earlier commands exported.
    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.args(["-e", "-o", "pipefail", "-c", &format!(". ./variables\n{}", self.to_real(script))]);
        shell.current_dir(&self.home).stdin(Stdio::null()).kill_on_drop(true).env_clear();
        shell.env("HOME", self.home.path()).env("KUBECONFIG", self.cluster.kubeconfig());
        shell.env("PATH", format!("{}:/usr/bin:/bin", self.path("bin").display()));
        shell.env("AWS_EC2_METADATA_DISABLED", "true");
        shell
    }

    fn to_real(&self, text: &str) -> String {
        self.replacements.iter().fold(text.to_owned(), |text, (example, real)| text.replace(example, real))
    }

    fn to_example(&self, text: &str) -> String {
        self.replacements.iter().fold(text.to_owned(), |text, (example, real)| text.replace(real, example))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }
}
