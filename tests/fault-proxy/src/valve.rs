//! Control over replies that go on and on, such as watches.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::Reply;

/// Delays, holds back or cuts every body that passes through it. It starts open. Clones are the same valve.
#[derive(Clone, Default)]
pub struct Valve(watch::Sender<Setting>);

#[derive(Default)]
struct Setting {
    shut: bool,
    delay: Duration,
    cuts: u32,
}

impl Valve {
    /// Makes what arrives from now on late by this much.
    pub fn delay(&self, delay: Duration) {
        self.0.send_modify(|setting| setting.delay = delay);
    }

    /// Holds back what arrives.
    pub fn shut(&self) {
        self.0.send_modify(|setting| setting.shut = true);
    }

    /// Delivers what was held back.
    pub fn open(&self) {
        self.0.send_modify(|setting| setting.shut = false);
    }

    /// Ends the bodies that are under way and loses what was held back. Later ones find the valve open.
    pub fn cut(&self) {
        self.0.send_modify(|setting| (setting.shut, setting.cuts) = (false, setting.cuts + 1));
    }

    /// Waits until the valve is not shut.
    pub async fn opened(&self) {
        self.0.subscribe().wait_for(|setting| !setting.shut).await.ok();
    }

    /// Leads a reply's body through the valve.
    pub fn pass(&self, reply: Reply) -> Reply {
        let (valve, cuts) = (self.clone(), self.0.borrow().cuts);
        reply.map(|body| {
            // The body is read at once, so that delays do not add up.
            let (sender, receiver) = mpsc::unbounded_channel();
            let setting = valve.0.subscribe();
            tokio::spawn(async move {
                let mut body = std::pin::pin!(body.take_until(sender.closed()));
                while let Some(chunk) = body.next().await {
                    sender.send((Instant::now() + setting.borrow().delay, chunk)).ok();
                }
            });
            let mut setting = valve.0.subscribe();
            let cut = async move { setting.wait_for(|setting| setting.cuts != cuts).await.is_ok() };
            let delivered = stream::unfold((receiver, valve), async |(mut receiver, valve)| {
                let (due, chunk) = receiver.recv().await?;
                sleep_until(due).await;
                valve.opened().await;
                Some((chunk, (receiver, valve)))
            });
            delivered.take_until(cut).boxed()
        })
    }
}
