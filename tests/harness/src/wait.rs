//! Waiting on conditions.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// How long a wait lasts. It is generous because only a failing test waits this long.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(90);

/// Calls `check` until it succeeds, for at most 90 seconds.
///
/// `Ok(true)`, `Ok(Some(value))` and `Ok(())` end the wait. `Ok(false)`, `Ok(None)` and any error mean "not
/// yet", and the last error is shown when time runs out, so `ensure!` makes for good messages.
///
/// ```
/// # async fn test() -> anyhow::Result<()> {
/// harness::eventually("the file to appear", async || Ok(std::fs::exists("done")?)).await?;
/// # Ok(())
/// # }
/// ```
pub async fn eventually<O: Outcome>(
    description: &str,
    check: impl AsyncFnMut() -> Result<O>,
) -> Result<O::Value> {
    within(TIMEOUT, description, check).await
}

/// Like [`eventually`], for what is known to take longer.
pub async fn within<O: Outcome>(
    timeout: Duration,
    description: &str,
    mut check: impl AsyncFnMut() -> Result<O>,
) -> Result<O::Value> {
    let mut patience = Patience::new(timeout);
    loop {
        let cause = match check().await.map(O::reached) {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => String::new(),
            Err(error) => format!(": {error:#}"),
        };
        if !patience.pause().await {
            bail!("timed out waiting for {description}{cause}");
        }
    }
}

/// An answer that a check may give to [`eventually`].
pub trait Outcome {
    /// What the wait returns.
    type Value;

    /// The value, if the wait is over.
    fn reached(self) -> Option<Self::Value>;
}

impl Outcome for () {
    type Value = ();

    fn reached(self) -> Option<()> {
        Some(())
    }
}

impl Outcome for bool {
    type Value = ();

    fn reached(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn reached(self) -> Option<T> {
        self
    }
}

/// Paces a polling loop: quick at first, then slow enough to leave the processor to what is awaited.
pub(crate) struct Patience {
    deadline: Instant,
    interval: Duration,
}

impl Patience {
    pub fn new(timeout: Duration) -> Self {
        Self { deadline: Instant::now() + timeout, interval: Duration::from_millis(20) }
    }

    /// Sleeps until the next attempt is due, or returns false when time is up.
    pub async fn pause(&mut self) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        tokio::time::sleep(self.interval).await;
        self.interval = (self.interval * 3 / 2).min(Duration::from_millis(250));
        true
    }
}
