//! The command line that every operator has.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueEnum};
use tracing::Level;

use crate::duration::parse_duration;
use crate::mode::Mode;
use crate::settings::Settings;
use crate::webhook::server::WebhookFlags;

pub(super) enum Invocation {
    Run(Box<Flags>),
    PrintCrds,
    /// One of the operator's own commands, by name.
    Own(String, ArgMatches),
}

/// What only some operators have on their command line.
#[derive(Default)]
pub(super) struct Extras {
    pub commands: Vec<Command>,
    pub webhooks: bool,
}

#[derive(Args, Debug)]
pub(super) struct Flags {
    /// The cluster to use. Default: $KUBECONFIG, ~/.kube/config, or the pod's service account.
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Reconcile namespaced kinds in this namespace only.
    // OPERATOR_NAMESPACE would be the wrong name: by custom it is where an operator runs.
    #[arg(long, env = "WATCH_NAMESPACE", hide_env_values = true, value_parser = namespace)]
    namespace: Option<String>,
    /// Reconcile only objects with these labels, such as `shard=a`.
    #[arg(long, value_name = "SELECTOR")]
    watch_label_selector: Option<String>,
    /// The most passes at once, for each kind.
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// The longest time between passes over an object, such as `90s`. Default: each kind's own.
    #[arg(long, alias = "sync-period", value_name = "DURATION", value_parser = parse_duration)]
    resync_period: Option<Duration>,
    /// The mode of objects that lack the annotation reconcile-core/mode.
    #[arg(long, default_value = "Reconcile")]
    pub mode: Mode,
    /// Where /metrics is served; 0 turns it off.
    #[arg(long, default_value = ":8080", value_name = "ADDRESS")]
    pub metrics_bind_address: String,
    /// Where /healthz and /readyz are served; 0 turns them off.
    #[arg(long, default_value = ":8081", value_name = "ADDRESS")]
    pub health_probe_bind_address: String,
    /// How log lines are written.
    #[arg(long, alias = "zap-encoder", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
    /// error, warn, info or debug.
    #[arg(long, alias = "zap-log-level", value_name = "LEVEL", value_parser = level)]
    log_level: Option<Level>,
    #[command(flatten)]
    pub election: ElectionFlags,
    #[command(flatten)]
    pub inherited: InheritedFlags,
    #[arg(skip)]
    pub webhooks: Option<WebhookFlags>,
}

#[derive(Args, Debug)]
pub(super) struct ElectionFlags {
    /// Work only while holding the Lease, so that several replicas can run.
    #[arg(long)]
    pub leader_elect: bool,
    /// Where the Lease is. Default: the pod's namespace, or the kubeconfig's.
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    pub leader_election_namespace: Option<String>,
    /// How long a standby waits after the last renewal that it saw.
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = parse_duration)]
    pub leader_elect_lease_duration: Duration,
    /// How long a leader works on without a renewal.
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = parse_duration)]
    pub leader_elect_renew_deadline: Duration,
    /// The pause between attempts to take or renew the Lease.
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = parse_duration)]
    pub leader_elect_retry_period: Duration,
}

/// Flags of Go operators, accepted so that their Deployments need no edit.
#[derive(Args, Debug)]
pub(super) struct InheritedFlags {
    #[arg(long, hide = true)]
    zap_devel: bool,
    #[arg(long, hide = true)]
    zap_stacktrace_level: Option<String>,
    #[arg(long, hide = true)]
    zap_time_encoding: Option<String>,
    #[arg(long, hide = true)]
    enable_http2: bool,
    #[arg(long, hide = true)]
    metrics_secure: bool,
    #[arg(long, hide = true)]
    pub enable_tracing: bool,
    #[arg(long, hide = true, default_value = "localhost:4318")]
    pub otlp_endpoint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum LogFormat {
    #[value(alias = "console")]
    Text,
    Json,
}

impl Flags {
    pub fn settings(&self) -> Settings {
        Settings {
            namespace: self.namespace.clone().filter(|namespace| !namespace.is_empty()),
            selector: self.watch_label_selector.clone().filter(|selector| !selector.is_empty()),
            concurrency: self.concurrency.into(),
            resync: self.resync_period,
            mode: self.mode,
        }
    }

    pub fn log_level(&self) -> Level {
        self.log_level.unwrap_or(if self.inherited.zap_devel { Level::DEBUG } else { Level::INFO })
    }

    /// Refuses what cannot be ignored safely, and warns of the other flags that have no effect here.
    pub fn check(&self) -> Result<()> {
        let inherited = &self.inherited;
        ensure!(
            !inherited.metrics_secure || self.metrics_bind_address == "0",
            "--metrics-secure is not supported; drop it to serve metrics over HTTP, or set --metrics-bind-address=0"
        );
        let unsupported = [
            ("--zap-stacktrace-level", inherited.zap_stacktrace_level.is_some()),
            ("--zap-time-encoding", inherited.zap_time_encoding.is_some()),
            ("--enable-http2", inherited.enable_http2),
        ];
        for (flag, _) in unsupported.iter().filter(|(_, given)| *given) {
            tracing::warn!("{flag} is not supported and has no effect");
        }
        Ok(())
    }
}

pub(super) fn parse<S: Args>(
    name: &'static str,
    version: &'static str,
    extras: Extras,
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<(Invocation, S), clap::Error> {
    let common = Flags::augment_args(Command::new(name));
    let command = S::augment_args(if extras.webhooks { WebhookFlags::augment_args(common) } else { common })
        .mut_args(go_style)
        .version(version)
        .args_override_self(true)
        .disable_help_subcommand(true)
        .subcommand(Command::new("crds").about("Print the CustomResourceDefinitions"))
        .subcommands(extras.commands);
    let arguments: Vec<_> =
        arguments.into_iter().map(|argument| with_two_dashes(&command, argument)).collect();
    let matches = command.try_get_matches_from(arguments)?;
    let invocation = match matches.subcommand() {
        Some(("crds", _)) => Invocation::PrintCrds,
        Some((name, matches)) => Invocation::Own(name.to_owned(), matches.clone()),
        None => {
            let webhooks = extras.webhooks.then(|| WebhookFlags::from_arg_matches(&matches)).transpose()?;
            Invocation::Run(Box::new(Flags { webhooks, ..Flags::from_arg_matches(&matches)? }))
        }
    };
    Ok((invocation, S::from_arg_matches(&matches)?))
}

/// Lets a switch be written `--flag=false`, and gives every flag a variable such as `OPERATOR_LOG_LEVEL`.
fn go_style(mut flag: Arg) -> Arg {
    if matches!(flag.get_action(), ArgAction::SetTrue) {
        flag = flag.action(ArgAction::Set).value_parser(BoolishValueParser::new()).value_name("BOOL");
        flag = flag.num_args(0..=1).require_equals(true).hide_possible_values(true);
        flag = flag.required(false).default_value("false").default_missing_value("true");
    }
    match (flag.get_env(), flag.get_long()) {
        (None, Some(long)) => {
            let variable = format!("OPERATOR_{}", long.to_uppercase().replace('-', "_"));
            // Templates render a value that nobody set as an empty one.
            let is_empty = std::env::var_os(&variable).is_some_and(|value| value.is_empty());
            if is_empty { flag } else { flag.env(variable).hide_env(true) }
        }
        _ => flag,
    }
}

/// Turns Go's `-flag` into `--flag`. Anything that is not a known flag is left as it is.
fn with_two_dashes(command: &Command, argument: OsString) -> OsString {
    let Some(rest) = argument.to_str().and_then(|text| text.strip_prefix('-')) else { return argument };
    let name = rest.split_once('=').map_or(rest, |(name, _)| name);
    let known = |flag: &Arg| {
        flag.get_long() == Some(name) || flag.get_all_aliases().unwrap_or_default().contains(&name)
    };
    if matches!(name, "help" | "version") || command.get_arguments().any(known) {
        format!("--{rest}").into()
    } else {
        argument
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let valid = text.len() <= 63 && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    valid.then(|| text.to_owned()).ok_or("give the name of one namespace")
}

/// Also takes zap's levels, where a positive number is a degree of debugging.
fn level(text: &str) -> Result<Level, &'static str> {
    match text.to_lowercase().as_str() {
        "error" | "dpanic" | "panic" | "fatal" => Ok(Level::ERROR),
        "warn" | "warning" => Ok(Level::WARN),
        "info" | "0" => Ok(Level::INFO),
        "debug" | "trace" => Ok(Level::DEBUG),
        number if number.parse::<u8>().is_ok() => Ok(Level::DEBUG),
        _ => Err("give error, warn, info or debug"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Args, Debug)]
    struct Own {
        #[arg(long, global = true)]
        fancy: bool,
    }

    fn invoke(line: &str) -> Result<(Invocation, Own), clap::Error> {
        parse(
            "op",
            "1",
            Extras::default(),
            std::iter::once("op").chain(line.split_whitespace()).map(OsString::from),
        )
    }

    fn flags(line: &str) -> Flags {
        let Ok((Invocation::Run(flags), _)) = invoke(line) else { panic!("{line} does not run") };
        *flags
    }

    #[test]
    fn switches_are_typed_as_in_go() {
        for (line, expected) in [
            ("", false),
            ("--leader-elect", true),
            ("-leader-elect", true),
            ("-leader-elect=true", true),
            ("--leader-elect=false", false),
            ("--leader-elect=F", false),
            ("--leader-elect --leader-elect=0", false),
        ] {
            assert_eq!(flags(line).election.leader_elect, expected, "{line}");
        }
    }

    #[test]
    fn go_flags_keep_their_meaning() {
        let go = flags("-zap-log-level 3 --zap-encoder=json -sync-period=1m30s --namespace=");
        assert_eq!((go.log_level(), go.log_format), (Level::DEBUG, LogFormat::Json));
        assert_eq!((go.settings().resync, go.settings().namespace), (Some(Duration::from_secs(90)), None));
        assert_eq!(flags("--zap-devel").log_level(), Level::DEBUG);
        let shouted = flags("--zap-log-level=FATAL --zap-encoder=JSON");
        assert_eq!((shouted.log_level(), shouted.log_format), (Level::ERROR, LogFormat::Json));
        assert!(flags("--metrics-secure").check().is_err());
        assert!(flags("--metrics-secure=false").check().is_ok());
    }

    #[test]
    fn an_operators_own_flag_can_follow_crds() {
        assert!(matches!(invoke("crds --fancy"), Ok((Invocation::PrintCrds, Own { fancy: true }))));
    }

    #[test]
    fn a_bad_value_names_its_flag() {
        for line in [
            "--concurrency=0",
            "--resync-period=60",
            "--resync-period=0s",
            "--mode=dryrun",
            "--resync-period=5M",
            "--namespace=a,b",
            "--namespace=my_team",
            "--namespace=my.team",
        ] {
            let error = invoke(line).err().expect(line).to_string();
            assert!(error.contains(line.split_once('=').unwrap().0), "{error}");
        }
    }
}
