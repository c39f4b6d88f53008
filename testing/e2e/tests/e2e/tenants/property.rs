//! Random tenants, grants and calls, against a model of the grants that shares no code with the gateway.

use std::collections::BTreeSet;

use fastrand::Rng;
use regex::Regex;
use toolbus::server::{Items, PromptDef, ResourceDef, ServerHandle, ToolDef};

use super::*;

const UPSTREAMS: [&str; 3] = ["a", "ab", "b"];
const NAMES: [&str; 5] = ["get", "get_all", "put", "put_all", "drop"];
const KINDS: [&str; 3] = ["tools", "prompts", "resources"];
/// Every tenant is granted what is in this upstream, so that a change there marks the end of the others.
const MARKER: &str = "marker";

fn items(upstream: &str, name: &str) -> Items {
    let answer = format!("{upstream}/{name}");
    let reply = move || std::future::ready(Ok(answer.clone()));
    Items::new()
        .tool(ToolDef::new(name, reply.clone()))
        .prompt(PromptDef::new(name, reply.clone()))
        .resource(ResourceDef::new(&format!("{upstream}://{name}"), name, reply))
}

/// For each of its toolsets and each kind, the patterns.
struct Model(Vec<[Vec<String>; 3]>);

impl Model {
    fn random(rng: &mut Rng) -> Self {
        let pattern = |rng: &mut Rng, kind: usize| {
            let upstream = rng.choice(["a", "ab", "b", "a*", "*b"]).unwrap();
            let name = rng.choice(["get", "put_all", "drop", "get*", "*_all", "p*l", "*", "new*"]).unwrap();
            let (sign, scheme) = (if rng.u8(..4) == 0 { "!" } else { "" }, if kind == 2 { "*://" } else { "" });
            format!("{sign}{upstream}/{scheme}{name}")
        };
        let list = |rng: &mut Rng, kind| {
            let patterns: Vec<_> = (0..rng.u8(..4)).map(|_| pattern(rng, kind)).collect();
            if patterns.iter().all(|pattern| pattern.starts_with('!')) { Vec::new() } else { patterns }
        };
        let toolset = |rng: &mut Rng| [0, 1, 2].map(|kind| list(rng, kind));
        Self((0..rng.u8(..3)).map(|_| toolset(rng)).collect())
    }

    fn config(&self, name: &str) -> String {
        let (mut text, mut names) = (String::new(), vec![MARKER.to_owned()]);
        for (index, toolset) in self.0.iter().enumerate() {
            names.push(format!("{name}-{index}"));
            text += &format!("[toolsets.{name}-{index}]\n");
            text.extend(KINDS.iter().zip(toolset).map(|(kind, patterns)| format!("{kind} = {patterns:?}\n")));
        }
        text + &format!("[tenants.{name}]\nkeys = [{:?}]\ntoolsets = {names:?}\n", key(name))
    }

    fn grants(&self, kind: usize, upstream: &str, name: &str) -> bool {
        let id = if kind == 2 { format!("{upstream}://{name}") } else { name.into() };
        let fits =
            |glob: &str, text: &str| Regex::new(&format!("^{}$", glob.replace('*', ".*"))).unwrap().is_match(text);
        let matches =
            |pattern: &str| pattern.split_once('/').is_some_and(|(own, rest)| fits(own, upstream) && fits(rest, &id));
        self.0.iter().map(|toolset| &toolset[kind]).any(|patterns| {
            patterns.iter().any(|pattern| !pattern.starts_with('!') && matches(pattern))
                && !patterns.iter().any(|pattern| pattern.strip_prefix('!').is_some_and(matches))
        })
    }
}

async fn use_item(client: &Client, kind: usize, upstream: &str, name: &str) -> Result<String> {
    let exposed = format!("{upstream}__{name}");
    Ok(match kind {
        0 => client.call_tool(&exposed, ()).await?.text(),
        1 => json!(client.get_prompt(&exposed, ()).await?.messages).to_string(),
        _ => json!(client.read_resource(&format!("toolbus://{upstream}/{upstream}://{name}")).await?.contents)
            .to_string(),
    })
}

async fn check_lists_and_calls(client: &Client, model: &Model, rng: &mut Rng, counts: &mut [usize; 2]) {
    let listed = [
        tool_names(client).await,
        client.list_prompts().await.unwrap().into_iter().map(|prompt| prompt.name).collect(),
        client.list_resources().await.unwrap().into_iter().map(|resource| resource.uri.replace("://", "__")).collect(),
    ];
    for (kind, listed) in listed.into_iter().enumerate() {
        let all = UPSTREAMS.iter().flat_map(|upstream| NAMES.map(|name| (upstream, name)));
        let expected =
            all.filter(|(upstream, name)| model.grants(kind, upstream, name)).map(|(it, name)| format!("{it}__{name}"));
        let expected = BTreeSet::from_iter(expected);
        assert_eq!(
            BTreeSet::from_iter(listed.into_iter().filter(|name| !name.starts_with(MARKER))),
            expected,
            "{:?}",
            model.0
        );
        for _ in 0..6 {
            let (upstream, name) = (rng.choice(UPSTREAMS).unwrap(), rng.choice(NAMES).unwrap());
            let outcome = use_item(client, kind, upstream, name).await;
            assert_eq!(outcome.is_ok(), model.grants(kind, upstream, name), "{kind} {upstream}/{name} {:?}", model.0);
            counts[usize::from(outcome.is_ok())] += 1;
            match outcome {
                Ok(text) => says(text, &[&format!("{upstream}/{name}")]),
                Err(error) if kind < 2 => {
                    let message = error.to_string();
                    assert!(
                        message.split('"').skip(3).step_by(2).all(|it| expected.contains(it) || it.starts_with(MARKER)),
                        "{message}"
                    );
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::ResourceNotFound),
            }
        }
    }
}

async fn upstream(name: &str) -> (Served, ServerHandle) {
    let mut server = NAMES.iter().fold(Server::new(name, "1.0.0"), |server, item| server.items(items(name, item)));
    let handle = server.handle();
    (serve(server).await, handle)
}

#[tokio::test]
async fn no_list_entry_result_or_notification_crosses_a_grant() {
    let (mut counts, mut notified) = ([0; 2], [0; 2]);
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let (marker, marks) = upstream(MARKER).await;
        let upstreams = futures_util::future::join_all(UPSTREAMS.map(upstream)).await;
        let models: Vec<_> = (0..5).map(|index| (format!("t{index}"), Model::random(&mut rng))).collect();
        let mut config = format!("[toolsets]\n{MARKER} = [\"{MARKER}/{MARKER}://*\"]\n{}", by_url(MARKER, &marker.url));
        config.extend(UPSTREAMS.iter().zip(&upstreams).map(|(name, (served, _))| by_url(name, &served.url)));
        config.extend(models.iter().map(|(name, model)| model.config(name)));
        let rig = gateway(&config).await;

        let (changed, touched) = (rng.usize(..3), rng.choice(NAMES).unwrap());
        let (upstream, handle) = (UPSTREAMS[changed], &upstreams[changed].1);
        let (uri, mark) = (format!("{upstream}://{touched}"), format!("{MARKER}://get"));
        let mut listeners = Vec::new();
        for (name, model) in &models {
            let client = as_tenant(&rig, name, rng.choice(ERAS).unwrap()).await;
            check_lists_and_calls(&client, model, &mut rng, &mut counts).await;
            let filter = SubscriptionFilter::lists().resource_subscriptions(vec![uri.clone(), mark.clone()]);
            let listener = as_tenant(&rig, name, MODERN).await;
            listeners.push((listener.subscribe(filter).await.unwrap(), listener, model));
        }
        let before = rig.status(1 + changed);
        handle.add(items(upstream, "new")).unwrap();
        handle.resource_updated(&uri);
        eventually(async || rig.status(1 + changed) == before.replace("5 ", "6 ")).await;
        for (changes, _, model) in &mut listeners {
            let lists = [Change::Tools, Change::Prompts, Change::Resources].into_iter().enumerate();
            let mut expected =
                Vec::from_iter(lists.filter(|(kind, _)| model.grants(*kind, upstream, "new")).map(|it| it.1));
            expected.extend(model.grants(2, upstream, touched).then(|| Change::Resource(uri.clone())));
            notified[usize::from(!expected.is_empty())] += 1;
            while !expected.is_empty() {
                let change = next(changes).await;
                assert_eq!(expected.extract_if(.., |own| *own == change).count(), 1, "{change:?} {:?}", model.0);
            }
        }
        marks.resource_updated(&mark);
        for (changes, ..) in &mut listeners {
            assert_eq!(next(changes).await, Change::Resource(mark.clone()), "seed {seed}");
        }
    }
    assert!(
        counts.iter().all(|count| *count > 50) && notified.iter().all(|count| *count > 5),
        "{counts:?} {notified:?}"
    );
}
