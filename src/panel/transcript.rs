//! One page's transcript: the newest runs that it asks for, and then each change.
//!
//! The watch begins before the list is read, so nothing falls between them. What both report is sent once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use maud::html;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::feed::Message;
use super::output::{Amount, Painter, keep_last, preview};
use super::places::Stir;
use super::server::Lines;
use super::view;
use crate::api::history::{Activity, GetRun, ListRuns, Page, Piece, RunRecord, Scope, Watch};
use crate::api::{Error, Result, RunId};
use crate::client::{Call, Client, Update};

/// How many runs come at once.
const PAGE: usize = 20;
/// The most of one run's output in one update. The rest is left as a gap, to be read from the history.
const LIVE: Amount = Amount { bytes: 32 << 10, lines: 300 };
/// How long the rest of a batch of events is waited for.
const GATHER: Duration = Duration::from_millis(1);
/// While updates are more than anybody can read (a flood, or more than `CROWD` runs), the time between
/// them doubles from the first of these to the second, which leaves the processor to the runs.
const BUSY_PACE: [Duration; 2] = [Duration::from_millis(30), Duration::from_millis(250)];
const CROWD: usize = 2;

/// Which runs a page shows.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    pub scope: Scope,
    only: Option<Only>,
    text: Option<String>,
    before: Option<RunId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Only {
    Running,
    Failed,
}

impl View {
    fn request(&self) -> ListRuns {
        ListRuns {
            scope: self.scope.clone(),
            failed: self.only == Some(Only::Failed),
            text: self.text.clone(),
            before: self.before,
            after: None,
            limit: Some(PAGE),
        }
    }

    /// Whether it is plain that a run belongs, without a look at its output.
    fn admits(&self, run: &RunRecord) -> bool {
        let named = |text: &String| run.info.command.to_lowercase().contains(&text.to_lowercase());
        self.may_admit(run) && self.text.as_ref().is_none_or(named)
    }

    fn may_admit(&self, run: &RunRecord) -> bool {
        self.scope.holds(&run.info)
            && match self.only {
                None => true,
                Some(Only::Running) => run.open,
                Some(Only::Failed) => !run.report.outcome.ok(),
            }
    }
}

#[derive(Serialize)]
pub struct Runs {
    html: String,
    /// There are earlier ones.
    more: bool,
    problem: Option<Error>,
}

/// Renders a page of runs, and gives each as it then stood, with the painter to go on with.
async fn render(client: &Client, page: Page) -> (Runs, Vec<(RunRecord, Painter)>) {
    let mut runs = join_all(page.runs.into_iter().map(|run| preview(client, run))).await;
    let found = |id| page.found.iter().find(|(of, _)| *of == id).map(|(_, line)| line.as_str());
    let html = html! {
        @for (run, painter) in &mut runs {
            (view::run(run, found(run.info.id), &painter.take(), &painter.unfinished()))
        }
    };
    (Runs { html: html.into_string(), more: page.more, problem: page.problem }, runs)
}

/// The runs before `view.before`.
pub async fn earlier(client: Client, view: View) -> Result<Runs> {
    Ok(render(&client, client.call(view.request()).await?).await.0)
}

/// An open run, and what has happened to it since the last update.
struct Live {
    run: RunRecord,
    shown: bool,
    painter: Painter,
    changed: bool,
    pieces: Vec<Piece>,
    progress: Option<(u64, Option<u64>)>,
}

impl Live {
    fn new(run: RunRecord, shown: bool, painter: Painter) -> Self {
        Self { run, shown, painter, changed: false, pieces: Vec::new(), progress: None }
    }

    fn messages(&mut self, messages: &mut Vec<Message>) {
        let id = self.run.info.id;
        if std::mem::take(&mut self.changed) {
            messages
                .push(Message::Run { html: view::run(&self.run, None, &html! {}, &html! {}).into_string() });
        }
        if !self.pieces.is_empty() || !self.run.open {
            self.pieces.drain(..).for_each(|piece| self.painter.push(&piece));
            if !self.run.open {
                self.painter.finish();
            }
            messages.push(Message::Output {
                id,
                html: self.painter.take().into_string(),
                unfinished: self.painter.unfinished().into_string(),
            });
        }
        messages.extend(self.progress.take().map(|(done, total)| Message::Progress { id, done, total }));
    }
}

struct Transcript<'a> {
    client: &'a Client,
    view: &'a View,
    stir: &'a Stir,
    page: &'a Lines,
    live: BTreeMap<RunId, Live>,
    /// Runs that had closed by the time that they were sent, and whose events may still be on the way.
    done: BTreeSet<RunId>,
    flooded: bool,
}

/// Sends the transcript until the daemon stops.
pub async fn follow(client: &Client, view: &View, stir: &Stir, page: &Lines) -> Result<()> {
    let mut fresh = false;
    loop {
        let (live, done) = Default::default();
        let mut transcript = Transcript { client, view, stir, page, live, done, flooded: false };
        let mut watch = client.start(Watch::default()).await?;
        while let Activity::Started(run) = next(&mut watch).await? {
            transcript.begin(*run);
        }
        transcript.open(fresh).await?;
        fresh = matches!(transcript.keep_up(&mut watch).await?, Activity::Cleared(_));
    }
}

/// Cancel-safe.
async fn next(watch: &mut Call<Watch>) -> Result<Activity> {
    match watch.next().await {
        Update::Item(activity) => Ok(activity),
        _ => Err(Error::cancelled()),
    }
}

impl Transcript<'_> {
    fn begin(&mut self, run: RunRecord) -> &mut Live {
        let (shown, painter) = (self.view.admits(&run), Painter::new(run.info.kind, run.written.end()));
        self.live.entry(run.info.id).or_insert_with(|| Live::new(run, shown, painter))
    }

    async fn open(&mut self, fresh: bool) -> Result<()> {
        self.stir();
        let listed = |runs, problem| Page { runs, found: Vec::new(), more: false, problem };
        let open = || self.live.values().filter(|live| live.shown).map(|live| live.run.clone()).collect();
        let page = match self.view.only {
            Some(Only::Running) => listed(open(), None),
            _ => self
                .client
                .call(self.view.request())
                .await
                .unwrap_or_else(|error| listed(open(), Some(error))),
        };
        let runs = self.adopt(page).await;
        self.page.send([Message::Runs { fresh, runs }]).await
    }

    /// Renders runs from the history, and goes on from there with those that are open.
    async fn adopt(&mut self, page: Page) -> Runs {
        let (rendered, runs) = render(self.client, page).await;
        for (run, painter) in runs {
            let id = run.info.id;
            if run.open {
                self.live.insert(id, Live::new(run, true, painter));
            } else {
                self.live.remove(&id);
                self.done.insert(id);
            }
        }
        rendered
    }

    /// Sends changes, until the event that makes it necessary to begin again.
    async fn keep_up(&mut self, watch: &mut Call<Watch>) -> Result<Activity> {
        let (mut due, mut earliest, mut pace) = (None, Instant::now(), Duration::ZERO);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(due.unwrap_or(earliest)), if due.is_some() => {
                    let busy = self.update().await?;
                    pace = if busy { (2 * pace).clamp(BUSY_PACE[0], BUSY_PACE[1]) } else { Duration::ZERO };
                    (due, earliest) = (None, Instant::now() + pace);
                }
                activity = next(watch) => match activity? {
                    Activity::Missed => return Ok(Activity::Missed),
                    Activity::Cleared(scope) if self.view.scope.target.is_none() || self.view.scope.target == scope.target => {
                        return Ok(Activity::Cleared(scope));
                    }
                    activity => {
                        self.note(activity).await?;
                        due.get_or_insert_with(|| earliest.max(Instant::now() + GATHER));
                    }
                },
            }
        }
    }

    async fn note(&mut self, activity: Activity) -> Result<()> {
        match activity {
            Activity::Started(run) if !self.done.contains(&run.info.id) => self.begin(*run).changed = true,
            Activity::Output { id, piece } => {
                if let Some(live) = self.live.get_mut(&id).filter(|live| live.shown) {
                    live.pieces.push(piece);
                    let start = live.pieces[0].position;
                    keep_last(&mut live.pieces, LIVE);
                    self.flooded |= live.pieces[0].position != start;
                }
            }
            Activity::Progress { id, done, total } => {
                self.live.entry(id).and_modify(|live| live.progress = Some((done, total)));
            }
            Activity::Ended(run) => self.ended(*run).await?,
            Activity::Closed { id } => self.closed(id).await,
            Activity::Changed | Activity::Cleared(_) => self.stir.hosts_changed(),
            _ => {}
        }
        Ok(())
    }

    async fn ended(&mut self, run: RunRecord) -> Result<()> {
        let id = run.info.id;
        let Some(live) = self.live.get_mut(&id) else { return Ok(()) };
        // It is closed by its own event, after which no output comes.
        (live.run, live.changed) = (RunRecord { open: true, ..run }, true);
        if live.shown || self.view.only == Some(Only::Running) || !self.view.may_admit(&live.run) {
            return Ok(());
        }
        // Only now can the history say whether it matches.
        let (after, before) = (Some(RunId(id.0.saturating_sub(1))), Some(RunId(id.0 + 1)));
        let Ok(page) = self.client.call(ListRuns { after, before, ..self.view.request() }).await else {
            return Ok(());
        };
        let Runs { html, .. } = self.adopt(page).await;
        self.done.remove(&id);
        self.stir();
        self.page.send((!html.is_empty()).then_some(Message::Run { html })).await
    }

    async fn closed(&mut self, id: RunId) {
        let Some(live) = self.live.get_mut(&id) else { return };
        if live.shown
            && (live.run.report.background || !live.run.ended())
            && let Ok(run) = self.client.call(GetRun { id }).await
        {
            (live.run.report, live.run.written) = (run.report, run.written);
        }
        (live.run.open, live.changed) = (false, true);
    }

    /// Sends what has happened, and says whether that was a lot.
    async fn update(&mut self) -> Result<bool> {
        let (mut messages, changed) = (Vec::new(), self.live.values().filter(|live| live.changed).count());
        self.live.retain(|_, live| {
            match live.shown {
                true => live.messages(&mut messages),
                false => live.changed = false,
            }
            live.run.open
        });
        if changed > 0 {
            self.stir();
        }
        self.page.send(messages).await?;
        Ok(std::mem::take(&mut self.flooded) || changed > CROWD)
    }

    fn stir(&self) {
        let place = |Live { run, .. }: &Live| Scope {
            target: Some(run.info.target.clone()),
            shell: run.info.shell.clone(),
            owner: None,
        };
        self.stir.runs_changed(self.live.values().map(place).collect());
    }
}
