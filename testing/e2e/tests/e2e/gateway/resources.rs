//! Routing resources by their URI.

use toolbus::server::ResourceDef;
use toolbus::{Method, Payload};

use crate::support::*;

/// A server that also answers `hidden://` URIs, which it does not list.
fn with_hidden(name: &'static str) -> Server {
    sample(name).filter_method(Method::ReadResource, move |request: Request, next: Next| async move {
        match request.target().filter(|uri| uri.starts_with("hidden:")).map(String::from) {
            Some(uri) => Ok(Payload::encode(&ReadResourceResult::new([ResourceContents::new(uri).text(name)]))?),
            None => next.run(request).await,
        }
    })
}

async fn two() -> (Rig, TestClient, [Served; 2]) {
    let deep = ResourceDef::new("note://by-id/b-{id}", "deep", || async { Ok("the longer template") });
    let servers = [serve(with_hidden("a")).await, serve(with_hidden("b").versions(LEGACY).resource(deep)).await];
    let rig = gateway(&(by_url("a", &servers[0].url) + &by_url("b", &servers[1].url))).await;
    let client = rig.connect(MODERN).await;
    (rig, client, servers)
}

#[tokio::test]
async fn a_uri_changes_only_if_several_upstreams_claim_it() {
    let (_rig, client, _servers) = two().await;
    let uris: Vec<_> = client.list_resources().await.unwrap().into_iter().map(|resource| resource.uri).collect();
    assert_eq!(uris, ["toolbus://a/note://common", "a://own", "toolbus://b/note://common", "b://own"]);
    let templates: Vec<_> = client.list_templates().await.unwrap().into_iter().map(|one| one.uri_template).collect();
    assert_eq!(templates, ["toolbus://a/note://by-id/{id}", "toolbus://b/note://by-id/{id}", "note://by-id/b-{id}"]);
    for (uri, text) in [
        ("b://own", "own"),
        ("toolbus://b/note://common", "note://common of b"),
        ("toolbus://a/note://by-id/7", "note://by-id/7 of a"),
    ] {
        let contents = &client.read_resource(uri).await.unwrap().contents[0];
        assert_eq!((&*contents.uri, contents.text.as_deref()), (uri, Some(text)));
    }
    let completed = client.complete(CompleteParams::template(&templates[1], "id", "")).await.unwrap();
    assert_eq!(completed.completion.values, ["b"]);
    says(client.read_resource("note://common").await.unwrap_err(), &["toolbus://a/note://common", "toolbus://b/"]);
    for uri in ["other://x", "a://other", "toolbus://b/b://other"] {
        let error = client.read_resource(uri).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.data().unwrap().text()),
            (ErrorKind::ResourceNotFound, &*json!({ "uri": uri }).to_string())
        );
    }
}

#[tokio::test]
async fn a_link_leads_back_to_the_upstream_that_gave_it() {
    let (rig, client, _servers) = two().await;
    let link = async |client: &Client, tool, uri| {
        let content = client.call_tool(tool, json!({ "uri": uri })).await.unwrap().content;
        let [Content::Link(link), Content::Resource(embedded), _] = &content[..] else { panic!("{content:?}") };
        assert_eq!(link.uri, embedded.resource.uri);
        (link.uri.clone(), client.read_resource(&link.uri).await.unwrap().text())
    };
    for (tool, uri, given, text) in [
        ("a__media", "a://own", "a://own", "own"),
        ("b__media", "note://by-id/1", "toolbus://b/note://by-id/1", "note://by-id/1 of b"),
        ("b__media", "hidden://1", "hidden://1", "b"),
        ("a__media", "hidden://1", "toolbus://a/hidden://1", "a"),
    ] {
        assert_eq!(link(&client, tool, uri).await, (given.into(), text.into()));
    }
    let other = rig.connect_as(Principal::new("other")).await;
    other.read_resource("hidden://1").await.unwrap_err();
    assert_eq!(link(&other, "a__media", "hidden://1").await, ("hidden://1".into(), "a".into()));
}

#[tokio::test]
async fn a_change_names_the_uri_that_was_subscribed_to() {
    let (_rig, client, _servers) = two().await;
    let filter = SubscriptionFilter::new().resource_subscriptions(["toolbus://b/note://common", "other://x"]);
    let mut changes = client.subscribe(filter).await.unwrap();
    assert_eq!(changes.granted().uris(), ["toolbus://b/note://common"]);
    call(&client, "b__touch", json!({ "uri": "note://common" })).await;
    assert_eq!(soon(changes.next()).await, Some(Change::Resource("toolbus://b/note://common".into())));
}

#[tokio::test]
async fn a_change_below_a_watched_uri_is_passed_on() {
    let rig = gateway(&by_stdio("up", LEGACY)).await;
    let client = rig.connect(MODERN).await;
    let mut changes =
        client.subscribe(SubscriptionFilter::new().resource_subscriptions(["sample://own"])).await.unwrap();
    for uri in ["sample://owner", "sample://own/part"] {
        call(&client, "up__touch", json!({ "uri": uri })).await;
    }
    assert_eq!(soon(changes.next()).await, Some(Change::Resource("sample://own/part".into())));
}

#[tokio::test]
async fn a_callers_equal_subscriptions_share_one_to_the_upstream() {
    for (setting, opened) in [("", 2), ("forward_headers = [\"x-region\"]", 3)] {
        let served = serve_with(sample("up"), "127.0.0.1:0", |http| http.metrics(|streams| streams.to_string())).await;
        let rig = gateway(&(by_url("up", &served.url) + setting)).await;
        let (ann, bob) = (rig.connect_as(Principal::new("ann")).await, rig.connect_as(Principal::new("bob")).await);
        // The gateway has one of its own, for the lists.
        let are_open = async |count: usize| {
            let scrape = raw::Raw::new("GET", &served.url.replace("/mcp", "/metrics"));
            eventually(async || scrape.send().await.text().await == (count + 1).to_string()).await;
        };
        let filter = || SubscriptionFilter::new().resource_subscriptions(["note://common"]);
        let mut all = Vec::new();
        for client in [&ann, &ann, &bob] {
            all.push(client.subscribe(filter()).await.unwrap());
        }
        are_open(opened).await;
        while !all.is_empty() {
            call(&ann, "up__touch", json!({ "uri": "note://common" })).await;
            for changes in &mut all {
                assert_eq!(soon(changes.next()).await, Some(Change::Resource("note://common".into())));
            }
            all.remove(0);
        }
        are_open(0).await;
    }
}
