//! Commands that an operator has beside running, such as a generator or an importer.

use anyhow::Result;
use clap::{ArgMatches, Args, Command};

type Action = Box<dyn FnOnce(&ArgMatches) -> Result<()>>;

pub(super) struct Subcommand {
    pub definition: Command,
    pub action: Action,
}

impl Subcommand {
    pub fn new<A: Args>(name: &'static str, run: impl AsyncFnOnce(A) -> Result<()> + 'static) -> Self {
        let action = |matches: &ArgMatches| {
            let arguments = A::from_arg_matches(matches)?;
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(arguments))
        };
        Self { definition: A::augment_args(Command::new(name)), action: Box::new(action) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::flags::{Extras, Invocation, parse};

    #[derive(Args)]
    struct NoFlags {}

    /// Greets someone.
    #[derive(Args)]
    struct Greet {
        #[arg(long)]
        namespace: String,
    }

    #[test]
    fn a_command_runs_with_its_own_flags_even_if_the_operator_has_their_names() {
        let greet = Subcommand::new("greet", async |greet: Greet| {
            tokio::task::yield_now().await;
            anyhow::bail!("hello {}", greet.namespace)
        });
        assert_eq!(greet.definition.get_about().unwrap().to_string(), "Greets someone");
        let line = ["op", "greet", "--namespace=A_b"].map(Into::into);
        let extras = Extras { commands: vec![greet.definition], webhooks: false };
        let parsed = parse::<NoFlags>("op", "1", extras, line);
        let Ok((Invocation::Own(name, matches), _)) = parsed else { panic!("greet is not recognised") };
        assert_eq!(name, "greet");
        assert_eq!((greet.action)(&matches).unwrap_err().to_string(), "hello A_b");
    }
}
