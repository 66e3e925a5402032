//! Serves requests about the record of runs. A tool is shown its owner's runs and no others.

use tokio::sync::mpsc;

use super::Routes;
use super::jobs::{Reached, find, mind_jobs};
use crate::api::history::{
    Activity, Clear, Cleared, Export, Gap, GetRun, ListRuns, ListSources, Output, Page, RunRecord, Scope,
    Slice, Sliced, Source, Watch,
};
use crate::api::{Code, Error, Face, Op, Result};
use crate::daemon::{Action, Call};
use crate::history::{Sent, Sink};

pub fn add(routes: &mut Routes) {
    routes.add(sources);
    routes.add(list);
    routes.add(slice);
    routes.add(output);
    routes.add(watch);
    routes.add(clear);
    routes.add(export);
    routes.add(|call: Call<GetRun>, GetRun { id }| async move { Ok(find(&call, id).await?.0.record()) });
}

/// What the caller may see of `scope`, with its target under the name that runs have for it.
async fn narrow<O>(call: &Call<O>, mut scope: Scope) -> Result<Scope> {
    if call.caller.face == Face::Tool {
        let denied = || Error::new(Code::Denied, "a tool that has no owner has no history");
        scope.owner = Some(call.caller.owner.clone().ok_or_else(denied)?);
    }
    // Only a pasted command is not its own name.
    if let Some(target) = scope.target.as_mut().filter(|target| target.contains(' '))
        && let Ok(host) = call.daemon.hosts.resolve(target, &call.caller).await
    {
        target.clone_from(&host.name);
    }
    Ok(scope)
}

async fn sources(call: Call<ListSources>, _: ListSources) -> Result<Vec<Source>> {
    let mut sources = call.daemon.history.sources().await?;
    sources.retain(|source| call.caller.sees(source.owner.as_deref()));
    Ok(sources)
}

async fn list(call: Call<ListRuns>, list: ListRuns) -> Result<Page> {
    let scope = narrow(&call, list.scope.clone()).await?;
    mind_jobs(&call).await;
    call.unless_cancelled(call.daemon.history.list(ListRuns { scope, ..list })).await
}

async fn slice(call: Call<Slice>, slice: Slice) -> Result<Sliced> {
    let (run, _) = find(&call, slice.id).await?;
    if call.caller.face != Face::Panel {
        Reached::admit(&call, slice.id, |_| Action::Read).await?;
    }
    run.slice(&slice).await
}

async fn output(call: Call<Output>, output: Output) -> Result<RunRecord> {
    let reached = Reached::admit(&call, output.id, |_| Action::Read).await?;
    // What has been fetched can be read even while the host cannot be reached.
    let stale = call.unless_cancelled(reached.refresh()).await.err();
    if let Some(error) = stale.clone().filter(|_| output.follow) {
        return Err(error);
    }
    let ((sink, sent), follow) = (Sink::new(), output.follow);
    let reading = reached.run.output(output, sink);
    let trouble = Default::default();
    let reading = async { if follow { reached.following(reading, &trouble).await } else { reading.await } };
    let mut run = pass_on(&call, reading, sent, |gap| gap).await?;
    if let Some(error) = stale {
        run.report.hint = Some(format!("there may be more output than this, since {error}"));
    }
    Ok(run)
}

async fn watch(call: Call<Watch>, watch: Watch) -> Result<()> {
    let scope = narrow(&call, watch.scope).await?;
    mind_jobs(&call).await;
    let mut feed = call.daemon.history.watch(scope);
    while let Some(activity) = call.cancel.run_until_cancelled(feed.next()).await {
        match activity {
            // A link may have opened to a host that has detached runs.
            Activity::Changed => mind_jobs(&call).await,
            Activity::Cleared(_) if call.caller.face == Face::Tool => continue,
            _ => {}
        }
        call.item(&activity).await;
    }
    Ok(())
}

async fn clear(call: Call<Clear>, clear: Clear) -> Result<Cleared> {
    call.for_a_person("only a person can clear the history")?;
    call.daemon.history.clear(narrow(&call, clear.scope).await?).await
}

async fn export(call: Call<Export>, export: Export) -> Result<u64> {
    let (scope, (sink, sent)) = (narrow(&call, export.scope).await?, Sink::new());
    pass_on(&call, call.daemon.history.export(Export { scope, ..export }, sink), sent, drop).await
}

/// Sends the client all that `reading` produces, and then gives its result.
pub(super) async fn pass_on<O: Op, T>(
    call: &Call<O>,
    reading: impl Future<Output = Result<T>>,
    mut sent: mpsc::Receiver<Sent>,
    item: impl Fn(Gap) -> O::Item,
) -> Result<T> {
    let sending = async {
        while let Some(sent) = sent.recv().await {
            match sent {
                Sent::Output(stream, bytes) => call.output(stream, bytes.into()).await,
                Sent::Gap(gap) => {
                    let sent = call.item(&item(gap));
                    sent.await
                }
            }
        }
    };
    call.unless_cancelled(async { tokio::join!(reading, sending).0 }).await
}
