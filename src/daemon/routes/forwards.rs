//! Serves requests about forwarded ports.

use super::Routes;
use crate::api::forwards::{Forward, ForwardInfo, ListForwards, StopForward};
use crate::api::{Code, Error, Result};
use crate::daemon::{Action, Call};

pub fn add(routes: &mut Routes) {
    routes.add(forward);
    routes.add(stop);
    routes.add(|call: Call<ListForwards>, _| async move {
        let mut forwards = call.daemon.forwards.list();
        forwards.retain(|forward| call.caller.sees(forward.owner.as_deref()));
        Ok(forwards)
    });
}

async fn forward(call: Call<Forward>, forward: Forward) -> Result<ForwardInfo> {
    let port = forward.port;
    let remote =
        call.admit(&forward.target, Action::Change(format!("forward port {port} to this machine"))).await?;
    let held = call.daemon.holds.enter(format!("the forward of port {port} on {}", remote.host.name));
    call.unless_cancelled(call.daemon.forwards.open(&remote, &forward, call.daemon.hosts.clone(), held)).await
}

async fn stop(
    call: Call<StopForward>,
    StopForward { target, port, local }: StopForward,
) -> Result<Vec<ForwardInfo>> {
    // One made under this name counts too, in case the target has been edited or removed since.
    let resolved = call.daemon.hosts.resolve(&target, &call.caller).await.ok();
    let ended = call.daemon.forwards.end(|forward, host| {
        (host.name == target || resolved.as_ref().is_some_and(|resolved| resolved.key == host.key))
            && forward.port == port
            && local.is_none_or(|local| local == forward.local_port)
            && call.caller.sees(forward.owner.as_deref())
    });
    Some(ended.await).filter(|ended| !ended.is_empty()).ok_or_else(|| {
        Error::new(Code::NotFound, format!("port {port} of {target} is not forwarded"))
            .hint("`towline forward` lists what is")
    })
}
