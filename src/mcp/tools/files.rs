//! Tools about remote files.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indicatif::HumanBytes;
use serde_json::json;
use tokio::sync::OwnedMutexGuard;

use super::{Effect, HOST_REF, LINES, SUDO, Tool, target};
use crate::api::files::{
    Amount, Contents, Direction, Edit, FileContents, Find, Found, Listing, Progress, Read, Replace, Transfer,
    Write, show_path,
};
use crate::api::history::LineRange;
use crate::api::text::counted;
use crate::api::{Blob, Code, Error, Result};
use crate::client::Update;
use crate::mcp::args::{Args, Kind, Param, optional, required};
use crate::mcp::output::{self, MAX_BYTES, USUAL_BYTES, lines_within, shorten};
use crate::mcp::reply::Reply;
use crate::mcp::task::Task;

/// In base64 this is the 5 MB that model APIs take.
const LARGEST_IMAGE: u64 = 3_750_000;
const MOST_MATCHES: usize = 300;
const PATH: Param = required("path", Kind::Word, "");

pub const READ: Tool = Tool {
    name: "remote_read",
    about: "Read a remote file (its content and hash), view an image, or list a folder. A relative path starts at \
            the host's working folder, and ~ is its home.",
    effect: Effect::Reads,
    params: &[HOST_REF, PATH, LINES, MAX_BYTES],
    run: |task, args| Box::pin(read(task, args)),
};

async fn read(task: &mut Task, args: &Args) -> Result<Reply> {
    let (path, lines, limit) = (args.text("path"), args.parse("lines")?, output::limit(args));
    let read =
        Read { lines, amount: Amount::Head(limit as u64), ..Read::new(target(task, args).await?, path) };
    let mut contents = task.call(read.clone()).await?;
    if let Contents::File(file) = &contents
        && lines.is_none()
        && file.truncated
        && file.size <= LARGEST_IMAGE
        && image_type(&file.content).is_some()
    {
        contents = task.call(Read { amount: Amount::Whole(LARGEST_IMAGE), ..read }).await?;
    }
    let path = show_path(path.as_bytes());
    match contents {
        Contents::Folder(listing) => Ok(folder_reply(&path, listing, limit)),
        Contents::File(file) => match image_type(&file.content).filter(|_| lines.is_none()) {
            Some(media_type) => image_reply(&path, &file, media_type),
            None => Ok(file_reply(&path, &file, lines)),
        },
    }
}

fn image_type(content: &[u8]) -> Option<&'static str> {
    match content {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        _ if content.starts_with(b"GIF87a") || content.starts_with(b"GIF89a") => Some("image/gif"),
        _ if content.starts_with(b"RIFF") && content.get(8..12) == Some(b"WEBP") => Some("image/webp"),
        _ => None,
    }
}

fn image_reply(path: &str, file: &FileContents, media_type: &str) -> Result<Reply> {
    if file.truncated {
        let message = format!("{path} is an image of {} bytes, and the most is {LARGEST_IMAGE}", file.size);
        return Err(Error::new(Code::TooLarge, message)
            .hint("scale it down on the host, or fetch it with remote_copy"));
    }
    let head = format!("{path}: {media_type}, {} bytes, hash {}", file.size, file.hash);
    Ok(Reply::new(head, json!({})).image(BASE64_STANDARD.encode(&file.content), media_type))
}

fn folder_reply(path: &str, Listing { mut entries, truncated }: Listing, limit: usize) -> Reply {
    let listed = entries.len();
    let lines = lines_within(&mut entries, limit);
    let truncated = truncated || entries.len() < listed;
    let head = format!(
        "{path} is a folder, with {}",
        if lines.is_empty() { "nothing in it" } else { "these in it:" }
    );
    let fields = json!({"path": path, "kind": "folder", "entries": entries, "truncated": truncated});
    let more = truncated.then(|| "it holds more than these; use remote_find with a name".into());
    Reply::new(head, fields).hint(more).body(lines)
}

fn file_reply(path: &str, file: &FileContents, lines: Option<LineRange>) -> Reply {
    let FileContents { content, hash, size, total_lines, truncated, next_line } = file;
    let mut fields =
        json!({"path": path, "kind": "file", "hash": hash, "size": size, "truncated": truncated});
    if content.contains(&0) {
        fields["binary"] = true.into();
        return Reply::new(format!("{path}: a binary file of {size} bytes, hash {hash}"), fields)
            .hint("fetch it with remote_copy, or inspect it with remote_exec".to_owned());
    }
    let (text, first) = (content.lossy(), lines.map_or(1, |lines| lines.first));
    let range = match text.lines().count() as u64 {
        0 => "no lines".into(),
        count => format!("lines {first}:{}", first + count - 1),
    };
    let total = total_lines.map_or_default(|total| format!(" of {total}"));
    (fields["content"], fields["firstLine"], fields["totalLines"]) =
        (json!(text), first.into(), json!(total_lines));
    let last = lines.and_then(|lines| lines.last).map_or_default(|last| last.to_string());
    let long_line = (*truncated && !text.ends_with('\n'))
        .then(|| format!("line {first} is cut short; raise maxBytes, or take a part of it with remote_exec"));
    let next = next_line.map(|next| format!("there is more: call remote_read with lines \"{next}:{last}\""));
    let not_utf8 = str::from_utf8(content).is_err().then(|| {
        "bytes that are not UTF-8 show as \u{fffd}; remote_edit keeps them, and remote_write would not".into()
    });
    let head = format!("{path}: {range}{total}, {size} bytes, hash {hash}");
    Reply::new(head, fields).hint(long_line).hint(next).hint(not_utf8).body(text)
}

pub const WRITE: Tool = Tool {
    name: "remote_write",
    about: "Create or replace a remote file, with its folders. Mode and owner stay. To change a part, use remote_edit.",
    effect: Effect::Any,
    params: &[
        HOST_REF,
        PATH,
        required("content", Kind::Text, ""),
        optional("ifHash", Kind::Word, "From remote_read; refuse if the file has changed"),
        SUDO,
    ],
    run: |task, args| Box::pin(write(task, args)),
};

/// Models send several changes to one file at once, and each but the first would find it stale.
async fn turns(task: &Task, args: &Args, paths: BTreeSet<String>) -> Vec<OwnedMutexGuard<()>> {
    let mut turns = Vec::new();
    for path in paths {
        turns.push(task.owner.turn(format!("{}\0{path}", args.text("hostRef"))).await);
    }
    turns
}

async fn write(task: &mut Task, args: &Args) -> Result<Reply> {
    let _turn = turns(task, args, [args.text("path").into()].into()).await;
    let write = Write::new(target(task, args).await?, args.text("path"), args.text("content"));
    let path = show_path(&write.path);
    let written = task.call(Write { if_hash: args.owned("ifHash"), sudo: args.has("sudo"), ..write }).await?;
    let verb = if written.created { "created" } else { "replaced" };
    Ok(Reply::new(
        format!("{verb} {path}: {}, hash {}", counted(written.bytes, "byte"), written.hash),
        json!(written),
    ))
}

pub const EDIT: Tool = Tool {
    name: "remote_edit",
    about: "Replace exact text in one or more remote files; returns the diff. Edits apply in order, and nothing is \
            written unless every one matches.",
    effect: Effect::Any,
    params: &[
        HOST_REF,
        required(
            "edits",
            Kind::List(&[
                PATH,
                required("old", Kind::Text, "Must occur exactly once, unless all"),
                required("new", Kind::Text, ""),
                optional("all", Kind::Flag, ""),
            ]),
            "",
        ),
        SUDO,
    ],
    run: |task, args| Box::pin(edit(task, args)),
};

async fn edit(task: &mut Task, args: &Args) -> Result<Reply> {
    let _turns = turns(task, args, args.list("edits").filter_map(|edit| edit.owned("path")).collect()).await;
    let target = target(task, args).await?;
    let replace = |it: Args| Replace {
        all: it.has("all"),
        ..Replace::new(it.text("path"), it.text("old"), it.text("new"))
    };
    let edit = Edit { sudo: args.has("sudo"), ..Edit::new(target, args.list("edits").map(replace)) };
    let mut edited = task.call(edit).await?;
    let (share, mut head, mut diffs) = (USUAL_BYTES / edited.files.len().max(1), Vec::new(), String::new());
    for file in &mut edited.files {
        file.diff = shorten(&file.diff, share);
        diffs += &file.diff;
        let count = counted(file.replacements, "replacement");
        head.push(format!("edited {}: {count}, hash {}", show_path(&file.path), file.hash));
    }
    Ok(Reply::new(head.join("\n"), json!(edited)).body(diffs))
}

pub const FIND: Tool = Tool {
    name: "remote_find",
    about: "Find remote files by name, or search their lines (path:line:text). Skips .git and what git ignores.",
    effect: Effect::Reads,
    params: &[
        HOST_REF,
        optional("path", Kind::Word, "Folder or file. Default: the working folder"),
        optional("name", Kind::Word, "Glob like *.rs or src/**/*.ts"),
        optional("grep", Kind::Word, "Regex (Rust syntax; (?i) ignores case)"),
    ],
    run: |task, args| Box::pin(find(task, args)),
};

async fn find(task: &mut Task, args: &Args) -> Result<Reply> {
    let (path, name, grep) = (args.maybe("path").map(Blob::from), args.owned("name"), args.owned("grep"));
    let target = target(task, args).await?;
    let mut found = task.call(Find { target, path, name, grep, limit: MOST_MATCHES }).await?;
    let matches = found.matches.len();
    let lines = lines_within(&mut found.matches, USUAL_BYTES);
    found.truncated |= found.matches.len() < matches;
    let head =
        format!("found {}", counted(found.matches.len(), if args.has("grep") { "line" } else { "file" }));
    let more = found.truncated.then(|| "there are more; narrow remote_find's path, name or grep".into());
    let more = more.or_else(|| found.unreadable.then(|| Found::UNREADABLE.into()));
    Ok(Reply::new(head, json!(found)).hint(more).body(lines))
}

pub const COPY: Tool = Tool {
    name: "remote_copy",
    about: "Copy a file or folder, of any size, between this machine and a host. Destinations work as with cp -r.",
    effect: Effect::Any,
    params: &[
        HOST_REF,
        required("direction", Kind::OneOf(&["put", "get"]), "put uploads, get downloads"),
        required("local", Kind::Word, "Within the local working folder"),
        required("remote", Kind::Word, ""),
    ],
    run: |task, args| Box::pin(copy(task, args)),
};

async fn copy(task: &mut Task, args: &Args) -> Result<Reply> {
    let transfer = Transfer {
        roots: Some(task.roots.at(&task.client.caller().cwd)?),
        target: target(task, args).await?,
        direction: if args.text("direction") == "put" { Direction::Put } else { Direction::Get },
        local: local_path(args.text("local")),
        remote: args.text("remote").into(),
        recursive: true,
    };
    let report = |update| {
        if let Update::Item(Progress { done, total }) = update {
            let total = total.map_or_default(|total| format!(" of {}", HumanBytes(total)));
            task.doing.send_replace(format!("{}{total}", HumanBytes(done)));
        }
    };
    let copied = task.follow(transfer, report).await?;
    let (files, bytes) = (counted(copied.files, "file"), counted(copied.bytes, "byte"));
    let skipped =
        (copied.skipped > 0).then(|| format!("{} FIFOs, sockets or devices were left out", copied.skipped));
    Ok(Reply::new(format!("copied {files}, {bytes}, to {}", show_path(&copied.destination)), json!(copied))
        .hint(skipped))
}

/// No shell has expanded a `~`, and nobody means a folder of that name.
fn local_path(path: &str) -> Blob {
    let below_home = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
    match below_home.zip(dirs::home_dir()) {
        Some((rest, home)) => [home.as_os_str().as_encoded_bytes(), rest.as_bytes()].concat().into(),
        None => path.into(),
    }
}
