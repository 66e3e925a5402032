//! The page before it has any data. It is the same for everybody, and its addresses are all relative.

use maud::{DOCTYPE, Html, html};

use super::{icon, icon_button};
use crate::panel::server::ASSETS;

/// Outlines on a 16 by 16 grid.
const PICTURES: &[(&str, &str)] = &[
    ("all", "M2.5 4h11M2.5 8h11M2.5 12h7"),
    ("copy", "M5.5 5.5h8v8h-8zM10.5 5.5v-3h-8v8h3"),
    ("down", "M8 3v10M4 9l4 4 4-4"),
    ("enter", "M13 3.5v4a2 2 0 0 1-2 2H3M6 6.5l-3 3 3 3"),
    ("folder", "M2 3.5h4l1.5 2H14v7.5H2z"),
    ("forward", "M5 11l6-6M6 5h5v5"),
    ("key", "M8 2l5 2v4c0 3-2.2 5-5 6-2.8-1-5-3-5-6V4zM8 5.5v3M8 10.7v.1"),
    ("menu", "M2 3h12v10H2zM6 3v10"),
    ("more", "M3 7.5v1M8 7.5v1M13 7.5v1"),
    ("open", "M4.5 6.5l3.5 3.5 3.5-3.5"),
    ("owner", "M8 2.5a2.6 2.6 0 1 0 0 5.2 2.6 2.6 0 0 0 0-5.2M3 13.5c.6-4.4 9.4-4.4 10 0"),
    ("plus", "M8 3v10M3 8h10"),
    ("search", "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.5 10.5l3 3"),
    ("shell", "M3 4.5l3.5 3.5-3.5 3.5M8.5 11.5h4.5"),
    ("spark", "M8 2l1.5 4.5 4.5 1.5-4.5 1.5L8 14l-1.5-4.5L2 8l4.5-1.5z"),
    ("stop", "M4.5 4.5h7v7h-7z"),
    ("theme", "M8 2.5a5.5 5.5 0 1 0 5.5 6.3A4.3 4.3 0 0 1 8 2.5"),
    ("up", "M8 13V3M4 7l4-4 4 4"),
];

/// The keys under a shell's screen: each one's name, and what its button says.
const KEYS: &[(&str, &str)] = &[
    ("C-c", "Ctrl-C"),
    ("C-d", "Ctrl-D"),
    ("Escape", "Esc"),
    ("Tab", "Tab"),
    ("Enter", "Enter"),
    ("Up", "↑"),
    ("Down", "↓"),
    ("Left", "←"),
    ("Right", "→"),
    ("BSpace", "⌫"),
    ("Space", "Space"),
    ("C-z", "Ctrl-Z"),
    ("C-l", "Ctrl-L"),
    ("PageUp", "PgUp"),
    ("PageDown", "PgDn"),
];

pub fn page() -> Html {
    let scripts = ASSETS.iter().map(|(name, _)| name).filter(|name| name.ends_with(".js"));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Towline" }
                link rel="icon" href="assets/icon.svg";
                link rel="stylesheet" href="assets/panel.css";
                @for name in scripts { link rel="modulepreload" href={ "assets/" (name) }; }
                script type="module" src="assets/main.js" {}
            }
            body {
                noscript { "The panel needs JavaScript. `towline watch` shows the same in a terminal." }
                svg #pictures aria-hidden="true" {
                    @for (name, outline) in PICTURES {
                        symbol id={ "i-" (name) } viewBox="0 0 16 16" { path d=(outline) {} }
                    }
                }
                div #app { (sidebar()) main { (heading()) (filters()) (connection_form()) (record()) (inputs()) } }
                (overlays())
            }
        }
    }
}

fn sidebar() -> Html {
    html! {
        div #scrim data-action="places" {}
        nav #sidebar data-t-name="places" {
            div.brand {
                img src="assets/icon.svg" alt="" width="20" height="20";
                strong { "Towline" }
                (icon_button("newConnection", "plus"))
            }
            div #place-list {
                button.place #everything type="button" data-action="go" {
                    (icon("all")) span.name data-t="everything" {}
                }
                div #places {}
            }
            footer {
                button.quiet type="button" data-action="keys" data-t="keys" {}
                button.quiet.own type="button" data-action="language" data-t="language" {}
                span.own { (icon_button("theme", "theme")) }
            }
        }
    }
}

fn heading() -> Html {
    let item = |action: &str| html! { button type="button" data-action=(action) data-t=(action) {} };
    html! {
        header #heading {
            (icon_button("places", "menu"))
            h1 #place-name {}
            span #place-state {}
            span #place-address {}
            div #place-actions {
                @for action in ["connect", "reattach", "newShell", "disconnect", "killShell", "clear", "export", "wrap"] {
                    (item(action))
                }
            }
            (icon_button("more", "more"))
        }
    }
}

fn filters() -> Html {
    html! {
        div #filters role="search" {
            label.search {
                (icon("search"))
                input #search type="search" data-t-placeholder="search" autocomplete="off" spellcheck="false";
                kbd { "/" }
            }
            div.segments {
                @for only in ["all", "running", "failed"] {
                    button type="button" data-action="only" value=(only) data-t={ "only_" (only) } {}
                }
            }
            label #owners { (icon("owner")) select #owner data-t-name="owner" {} }
        }
        p.banner #offline role="status" hidden data-t="offline" {}
        p.banner #problem role="status" hidden {}
    }
}

fn connection_form() -> Html {
    let field = |name: &str, kind: &str| {
        html! {
            label class=(name) {
                span data-t={ "field_" (name) } {}
                input name=(name) type=(kind) required[name == "host"] data-t-example={ "example_" (name) }
                    autocomplete="off" autocapitalize="off" spellcheck="false";
            }
        }
    };
    html! {
        form #connection hidden {
            h2 data-t="newConnection" {}
            @for name in ["host", "user", "port", "identity"] { (field(name, "text")) }
            (field("password", "password"))
            p.failure role="alert" hidden {}
            div.buttons {
                button.primary data-t="connect" {}
                button type="reset" data-t="cancel" {}
            }
        }
    }
}

fn record() -> Html {
    html! {
        div #record {
            div #transcript tabindex="0" role="log" aria-live="off" data-t-name="transcript" {
                div #sheet {
                    button.quiet #earlier type="button" data-action="earlier" data-t="earlier" hidden {}
                    div #runs {}
                    div #empty hidden {
                        (icon("shell"))
                        h2 {}
                        p {}
                        button.primary type="button" data-action="newConnection" data-t="newConnection" {}
                        button type="button" data-action="unfilter" data-t="unfilter" {}
                    }
                }
            }
            button #latest type="button" data-action="latest" hidden { (icon("down")) span data-t="latest" {} }
            details #terminal open hidden {
                summary { (icon("open")) span data-t="screen" {} }
                div #screen tabindex="0" data-t-name="screen" {}
                div.keys {
                    @for (name, label) in KEYS {
                        button type="button" data-action="key" value=(name) title=(name) { (label) }
                    }
                }
                form #line {
                    input data-t-placeholder="typeLine" autocomplete="off" autocapitalize="off" spellcheck="false";
                    button data-t="send" {}
                }
            }
        }
    }
}

fn inputs() -> Html {
    html! {
        div #prompts aria-live="assertive" {}
        form #composer hidden {
            div.field {
                select #run-on data-t-name="runOn" {}
                span.sigil aria-hidden="true" { "$" }
                textarea #command rows="1" data-t-placeholder="typeCommand" autocomplete="off" autocapitalize="off"
                    spellcheck="false" {}
                button.tool data-t-label="run" { (icon("enter")) }
            }
        }
    }
}

fn overlays() -> Html {
    let shortcuts = [
        ("/", "key_search"),
        ("i", "typeCommand"),
        ("j k", "key_runs"),
        ("Enter", "key_fold"),
        ("c", "copyOutput"),
        ("e", "explainRun"),
        ("[ ]", "key_places"),
        ("f", "key_failed"),
        ("G", "latest"),
        ("n", "newConnection"),
    ];
    html! {
        div #locked hidden {
            img src="assets/icon.svg" alt="" width="40" height="40";
            h1 data-t="locked" {}
            p data-t="lockedHint" {}
            code { "towline panel" }
        }
        p #toast role="status" hidden {}
        dialog #confirm {
            h2 {}
            p {}
            div.buttons { button.danger value="yes" {} button autofocus data-t="cancel" {} }
        }
        dialog #keys {
            h2 data-t="keys" {}
            dl {
                @for (keys, label) in shortcuts {
                    dt { @for key in keys.split(' ') { kbd { (key) } } }
                    dd data-t=(label) {}
                }
            }
            div.buttons { button data-t="close" {} }
        }
        template #gap {
            div.gap {
                (icon_button("fillDown", "down"))
                (icon_button("fillUp", "up"))
                button.quiet type="button" data-action="fillDown" data-t="gap" {}
            }
        }
    }
}
