//! Reading one run's output, finished or not. Dropping any of these futures only stops the reading.

use std::ops::ControlFlow;
use std::sync::Arc;

use tokio::time::Instant;

use super::lines::Pattern;
use super::run::Run;
use super::sieve::{Lookout, Sieve};
use super::sink::Sink;
use crate::api::history::{Output, RunRecord, Slice, Sliced};
use crate::api::jobs::{Wait, Waited};
use crate::api::{Result, blocking};

impl Run {
    pub async fn slice(&self, request: &Slice) -> Result<Sliced> {
        let ((run, log), spool) = (self.snapshot(), self.spool.clone());
        let (part, max_bytes) = (request.part, request.max_bytes.clamp(1, Slice::MOST));
        let (pieces, next) = blocking(move || Ok(log.read(&spool).slice(part, max_bytes))).await?;
        Ok(Sliced { run, pieces, next })
    }

    pub async fn output(&self, request: Output, mut sink: Sink) -> Result<RunRecord> {
        let grep = request.grep.as_deref().map(Pattern::new).transpose()?;
        let (asked, mut begun) = (Arc::new((request, grep)), None);
        loop {
            let changed = self.changed();
            let ((run, log), spool, asked) = (self.snapshot(), self.spool.clone(), asked.clone());
            let open = run.open;
            let more = blocking(move || {
                let ((request, grep), reader) = (&*asked, log.read(&spool));
                let mut sieve = match begun {
                    Some(sieve) => sieve,
                    None => Sieve::new(request, grep.as_ref(), &reader, &mut sink)?,
                };
                sieve.pass(&reader, &mut sink)?;
                let more = request.follow && open && !sieve.is_past_the_range();
                if !more {
                    sieve.finish(&mut sink);
                }
                sink.flush();
                Ok(more.then_some((Some(sieve), sink)))
            });
            let Some(more) = more.await? else { return Ok(run) };
            (begun, sink) = more;
            changed.await;
        }
    }

    /// Waits as `request` says, but only until `deadline`, or until `enough` returns.
    pub async fn wait(
        &self,
        request: &Wait,
        mut deadline: Option<Instant>,
        enough: impl Future<Output = ()>,
        mut sink: Sink,
    ) -> Result<Waited> {
        let mut enough = std::pin::pin!(enough);
        let mut lookout = request.until.as_deref().map(Pattern::new).transpose()?.map(Lookout::new);
        let (mut next, quiet) = (request.from, request.quiet);
        loop {
            let changed = self.changed();
            let ((run, log), spool) = (self.snapshot(), self.spool.clone());
            if run.written.end() > next && (lookout.is_some() || !quiet) {
                let pass = blocking(move || {
                    let _ = log.read(&spool).frames(next, |frame| {
                        let found = lookout.as_mut().is_some_and(|lookout| lookout.push(&frame));
                        if !quiet {
                            if frame.before.position() > next {
                                sink.gap(frame.before.position() - next);
                            }
                            sink.write(frame.stream, frame.bytes);
                        }
                        next = frame.after.position();
                        if found && quiet || sink.wanted().is_err() {
                            ControlFlow::Break(())
                        } else {
                            ControlFlow::Continue(())
                        }
                    });
                    sink.flush();
                    sink.wanted().map(|()| (next, lookout, sink))
                });
                (next, lookout, sink) = pass.await?;
            }
            let matched = lookout.as_mut().and_then(Lookout::found);
            let over = !run.open || lookout.is_none() && run.ended();
            if over || matched.is_some() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(Waited { run, matched });
            }
            tokio::select! {
                () = changed => {}
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                () = &mut enough => deadline = Some(Instant::now()),
            }
        }
    }
}
