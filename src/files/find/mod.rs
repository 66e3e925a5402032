//! Finding files by name and by content, with the same results whatever tools the host has.

mod ignored;
mod pattern;
mod sift;

use super::job::Request;
use super::script;
use crate::api::Result;
use crate::api::files::{Find, Found};
use crate::run::{Input, Remote};

pub async fn find(remote: &Remote, op: &Find) -> Result<Found> {
    let mut sifter = sift::Sifter::new(op)?;
    let sieve = op.grep.as_deref().map(pattern::sieve).transpose()?;
    let (grep, rg) = sieve.map_or_default(|sieve| (sieve.grep, sieve.rg));
    let request = Request::reading(&script::FIND).path(op.path.as_deref().unwrap_or(b"."))?;
    let request = request.arg(pattern::name_sieve(op.name.as_deref().unwrap_or("*"))).bytes(&grep).bytes(&rg);
    let mut job = request.start(remote, Input::None);
    while !sifter.is_full()
        && let Some(chunk) = job.chunk().await?
    {
        sifter.push(&chunk);
    }
    let found = sifter.finish();
    // Unreadable files cause no complaint, so one means that the search did not happen.
    if found.matches.is_empty() && !found.truncated {
        job.check_silent()?;
    }
    Ok(found)
}
