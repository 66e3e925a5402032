//! The agents that this process serves. From its first call on, each is held present in the daemon,
//! which clears up after it when the hold ends, whether by request or by our death.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::{OwnedMutexGuard, mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::tools::Connections;
use crate::api::owners::HoldOwner;
use crate::api::{Code, Error, InUse, Result, lock, random_word};
use crate::client::{Call, Client, Update};

/// A host program's agents can outlive all interest in them, and each may hold channels on a server.
const IDLE_LIMIT: Duration = Duration::from_secs(24 * 3600);
/// How often to look for a new daemon, to which our durable work would seem abandoned.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct Owners {
    client: Client,
    /// The process itself, for calls that name no owner.
    own: OnceLock<Arc<Owner>>,
    named: Mutex<HashMap<String, Arc<Owner>>>,
}

impl Owners {
    pub fn new(client: Client) -> Self {
        Self { client, own: OnceLock::new(), named: Mutex::default() }
    }

    pub fn get(&self, name: Option<&str>, client_name: impl FnOnce() -> Option<String>) -> Arc<Owner> {
        let Some(name) = name else {
            let name = || self.client.caller().owner.clone().unwrap_or_else(|| fresh_name(client_name()));
            return self.own.get_or_init(|| Owner::start(name(), &self.client, None)).clone();
        };
        let mut named = lock(&self.named);
        named.retain(|_, owner| !owner.ending.is_cancelled());
        let start = || Owner::start(name.into(), &self.client, Some(IDLE_LIMIT));
        named.entry(name.into()).or_insert_with(start).clone()
    }

    /// Returns once the daemon has cleared up.
    pub async fn end(&self, name: &str) {
        let Some(owner) = lock(&self.named).remove(name) else { return };
        owner.ending.cancel();
        owner.keeper.closed().await;
    }
}

/// Such as `claude-code-k3f9w2`: a person reads it in the history, and no two processes share it.
fn fresh_name(client: Option<String>) -> String {
    let fits = |c: &char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.');
    let client: String = client.unwrap_or_default().replace(' ', "-").chars().filter(fits).take(32).collect();
    format!("{}-{}", if client.is_empty() { "mcp" } else { &client }, random_word(6))
}

type Wish = oneshot::Sender<Result<()>>;

pub struct Owner {
    pub name: String,
    /// Acts as this owner.
    pub client: Client,
    /// Cancelled when it goes. Its calls end with it.
    pub ending: CancellationToken,
    pub connections: Mutex<Connections>,
    keeper: mpsc::UnboundedSender<Wish>,
    queues: InUse<tokio::sync::Mutex<()>>,
}

impl Owner {
    fn start(name: String, client: &Client, idle_limit: Option<Duration>) -> Arc<Self> {
        let mut client = client.clone();
        client.caller_mut().owner = Some(name.clone());
        let ((keeper, wishes), ending) = (mpsc::unbounded_channel(), CancellationToken::new());
        tokio::spawn(keep(client.clone(), wishes, ending.clone(), idle_limit));
        Arc::new(Self {
            name,
            client,
            ending,
            connections: Mutex::default(),
            keeper,
            queues: InUse::default(),
        })
    }

    /// Makes sure that the daemon knows of this owner, starting one if need be. Callers go on in order.
    pub async fn present(&self) -> Result<()> {
        let (wish, granted) = oneshot::channel();
        let _ = self.keeper.send(wish);
        granted.await.unwrap_or_else(|_| Err(Error::cancelled()))
    }

    /// A turn at a shell or a file, in order of asking. Calls have a connection each, and could overtake.
    pub async fn turn(&self, thing: String) -> OwnedMutexGuard<()> {
        self.queues.get(thing, Default::default).lock_owned().await
    }
}

/// Keeps the hold, across restarts of the daemon, until the owner ends.
async fn keep(
    client: Client,
    mut wishes: mpsc::UnboundedReceiver<Wish>,
    ending: CancellationToken,
    idle_limit: Option<Duration>,
) {
    let (mut held, mut used) = (None::<Call<HoldOwner>>, Instant::now());
    loop {
        let is_held = held.is_some();
        tokio::select! {
            biased;
            () = ending.cancelled() => break,
            _ = async { Some(held.as_mut()?.next().await) }, if is_held => held = None,
            Some(wish) = wishes.recv() => {
                used = Instant::now();
                let granted = if is_held { Ok(()) } else { hold(&client).await.map(|call| held = Some(call)) };
                let _ = wish.send(granted);
            }
            () = sleep_until(used + idle_limit.unwrap_or_default()), if idle_limit.is_some() => ending.cancel(),
            // Only a call may start a daemon: a person may have stopped it on purpose.
            () = sleep(LOOK_EVERY), if !is_held => if let Ok(Some(_)) = client.daemon_status().await {
                held = hold(&client).await.ok();
            },
        }
    }
    if let Some(call) = held {
        call.cancel();
        let _ = call.finish().await;
    }
}

async fn hold(client: &Client) -> Result<Call<HoldOwner>> {
    let mut call = client.start(HoldOwner {}).await?;
    match call.next().await {
        // Not `link_lost`, which would say that a command may have run.
        Update::Done(reply) => {
            Err(Error { code: Code::DaemonFailed, ..reply.err().unwrap_or_else(Error::cancelled) })
        }
        _ => Ok(call),
    }
}
