//! What the pages say.

use http::StatusCode;
use toolbus::Principal;
use toolbus::unstable::Page;

use super::Place;
use crate::config::{AccountConfig, names_of};
use crate::upstream::{Account, Slot};

pub(super) fn titled(title: &str, visitor: &Principal) -> Page {
    let names = names_of(visitor);
    Page::new(title).fact("Signed in as", names.get(1).unwrap_or(&names[0]))
}

pub(super) fn key_form(url: &str, has_failed: bool) -> Page {
    let page = match has_failed {
        true => Page::new("Sign in").status(StatusCode::FORBIDDEN).say("The gateway does not accept that key."),
        false => Page::new("Sign in").say("Enter the key or token with which your application calls this gateway."),
    };
    page.form(url, &[], Some(("key", "Your key")), &[("enter", "Sign in")])
}

pub(super) fn someone_elses(place: &Place, visitor: &Principal) -> Page {
    titled("This link is for someone else", visitor)
        .status(StatusCode::FORBIDDEN)
        .say("Nothing was connected. Whoever has sent you the link would have got access to your account.")
        .link(&place.list().url(), "My connections")
        .form(&place.list().url(), &[], None, &[("leave", "Sign out")])
}

pub(super) fn connect(place: &Place, visitor: &Principal, config: &AccountConfig) -> Page {
    let page = titled(&format!("Connect {}", config.upstream), visitor);
    let page = page.say("The gateway will use this account for your calls, and for nobody else's.");
    match (&config.oauth, &config.help) {
        (Some(_), _) => page.form(&place.url(), &[], None, &[("connect", "Connect")]),
        (None, help) => help.iter().fold(page, |page, help| page.say(help)).form(
            &place.url(),
            &[],
            Some(("token", "Your personal token")),
            &[("connect", "Connect")],
        ),
    }
}

pub(super) fn connected(place: &Place, visitor: &Principal, upstream: &str) -> Page {
    let page = titled(&format!("{upstream} is connected"), visitor)
        .say("You can close this page, and go back to your application.");
    page.link(&place.list().url(), "My connections")
}

/// `stored` may have accounts at servers that are no longer the visitor's.
pub(super) fn list(
    place: &Place,
    visitor: &Principal,
    notice: Option<String>,
    slots: &[Slot],
    stored: &[(String, Account)],
) -> Page {
    let mut page = notice.iter().fold(titled("My connections", visitor), |page, text| page.say(&format!("{text}.")));
    let disconnect = |page: Page, name: &str, upstream: &str| {
        page.form(&place.url(), &[("record", name)], None, &[("disconnect", &format!("Disconnect {upstream}"))])
    };
    for slot in slots {
        let (upstream, account) = (&slot.config.upstream, stored.iter().find(|(name, _)| name == slot.name()));
        let (state, verb) = match account {
            Some((_, account)) if account.is_usable() => (format!("Connected since {}.", account.since), "Reconnect"),
            Some(_) => ("It no longer accepts your token.".into(), "Reconnect"),
            None => ("Not connected.".into(), "Connect"),
        };
        let target = Place { upstream: Some(upstream.clone()), ..place.list() };
        page = page.heading(upstream).say(&state).link(&target.url(), &format!("{verb} {upstream}"));
        page = account.iter().fold(page, |page, (name, _)| disconnect(page, name, upstream));
    }
    for (name, account) in stored.iter().filter(|(name, _)| slots.iter().all(|slot| slot.name() != name)) {
        page = disconnect(
            page.heading(&account.upstream).say("The gateway no longer uses this account."),
            name,
            &account.upstream,
        );
    }
    page = if slots.is_empty() { page.say("None of your tools needs an account of your own.") } else { page };
    page.form(&place.url(), &[], None, &[("leave", "Sign out")])
}
