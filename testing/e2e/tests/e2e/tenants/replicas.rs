//! Several endpoints for one upstream, and weighted variants.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

async fn server_of(client: &Client) -> String {
    call(client, "up__whoami", json!({})).await.split(' ').next().unwrap().into()
}

fn canary(old: &Served, new: &Served, weight: u32) -> String {
    let variant = format!("variants.next = {{ url = {:?}, versions = \"{MODERN}\", weight = {weight} }}\n", new.url);
    by_url("up", &old.url) + &format!("versions = \"{LEGACY}\"\nmax_instances = 4000\n{variant}")
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tenth_of_2000_principals_get_the_modern_variant_and_stay_on_it() {
    let (old, new) = (serve(sample("old")).await, serve(sample("new")).await);
    // Each principal has a session with the legacy variant, and none may stay open for long.
    let config = |weight| canary(&old, &new, weight) + "idle_timeout = \"200ms\"\n";
    let rig = gateway(&config(10)).await;
    says(rig.status(0), &["default 90% ", "; next 10% "]);
    let connect = async |id: u32| {
        let memory = Memory::new(rig.gateway.endpoint()).principal(Principal::new(&format!("user-{id}")));
        TestClient::connect(client(ERAS[id as usize % 2]), memory).await.unwrap()
    };
    let pay = async |id: u32| {
        let client = connect(id).await;
        assert_eq!(call(client.confirm(), "up__pay", json!({ "id": id })).await, format!("paid {id}"));
        client.close().await;
    };
    futures_util::StreamExt::for_each_concurrent(futures_util::stream::iter(0..2000), 16, pay).await;
    let paid = async |served: &Served| -> Vec<u32> {
        let journal = call(&served.connect(MODERN).await, "journal", json!({})).await;
        journal.lines().map(|line| line["paid ".len()..].parse().unwrap()).collect()
    };
    let (on_old, on_new) = (paid(&old).await, paid(&new).await);
    assert!((140..=260).contains(&on_new.len()) && on_old.len() + on_new.len() == 2000, "{}", on_new.len());
    println!("{} of 2000 are on the variant with the weight 10", on_new.len());
    says(
        rig.metrics("").await,
        &[&format!("variant=\"next\",method=\"tools/call\",tool=\"up__pay\",tenant=\"\"}} {}", 2 * on_new.len())],
    );

    rig.reload(&config(50));
    for id in on_new.iter().take(50) {
        assert_eq!(server_of(&*connect(*id).await).await, "new");
    }
}

#[tokio::test]
async fn a_call_stays_where_it_began_and_a_tenant_can_choose_its_variant() {
    let (old, new) = (serve(sample("old")).await, serve(sample("new")).await);
    let tenants = tenant("acme", &["*"]) + &tenant("eager", &["*"]) + "upstreams.up.variant = \"next\"\n";
    let rig = gateway(&(canary(&old, &new, 0) + &tenants)).await;
    assert_eq!(server_of(&*as_tenant(&rig, "eager", MODERN).await).await, "new");
    for next in [canary(&old, &new, 100), by_url("up", &new.url)] {
        rig.reload(&(canary(&old, &new, 0) + &tenants));
        let retry = question(&rig, "acme", 1).await;
        rig.reload(&(next + &tenant("acme", &["*"])));
        assert_eq!(server_of(&*as_tenant(&rig, "acme", MODERN).await).await, "new");
        says(answer(&rig, "acme", &retry).await, &["paid 1"]);
    }
    assert_eq!(call(&old.connect(MODERN).await, "journal", json!({})).await, "paid 1\npaid 1");
}

#[tokio::test]
async fn calls_spread_over_replicas_and_fail_over() {
    for era in ERAS {
        let (first, second) = (serve(sample("first")).await, serve(sample("second")).await);
        let rig =
            gateway(&format!("[upstreams.up]\nurl = {:?}\nversions = \"{era}\"", [&first.url, &second.url])).await;
        eventually(async || rig.status(0).contains("2 of 2 replicas up")).await;
        let mut seen = HashSet::new();
        for id in 0..30 {
            let client = rig.connect_as(Principal::new(&id.to_string())).await;
            // Each replica has its own key for the state of a question.
            assert_eq!(call(client.confirm(), "up__pay", json!({ "id": id })).await, format!("paid {id}"));
            let servers = [server_of(&client).await, server_of(&client).await];
            assert!(era == MODERN || servers[0] == servers[1], "a session stays on its replica");
            seen.extend(servers);
        }
        assert_eq!(seen.len(), 2);
        let address = first.address();
        drop(first);
        eventually(async || tokio::net::TcpStream::connect(&address).await.is_err()).await;
        for id in 0..30 {
            assert_eq!(server_of(&*rig.connect_as(Principal::new(&id.to_string())).await).await, "second");
        }
    }
}

#[tokio::test]
async fn a_health_check_takes_out_a_replica_that_hangs_and_brings_it_back() {
    let (healthy, hangs) = (serve(sample("healthy")).await, Arc::new(AtomicBool::new(false)));
    let is_hung = hangs.clone();
    let stall = axum::middleware::from_fn(move |request: axum::extract::Request, next: axum::middleware::Next| {
        let is_hung = is_hung.clone();
        async move {
            while is_hung.load(Ordering::Relaxed) {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
            next.run(request).await
        }
    });
    let service = toolbus::server::HttpServer::new(&sample("sick").build().await.unwrap());
    let sick = serve_app(axum::Router::new().fallback_service(service).layer(stall)).await + "/mcp";
    let rig = gateway(&format!("[upstreams.up]\nurl = {:?}\nhealth_interval = \"50ms\"", [&sick, &healthy.url])).await;
    eventually(async || rig.status(0).contains("2 of 2")).await;
    hangs.store(true, Ordering::Relaxed);
    eventually(async || rig.status(0).contains("1 of 2")).await;
    assert!(!logged("(replica 1) is down: a health check got no answer in 1s").is_empty());
    says(rig.metrics("").await, &["toolbus_variant_replicas_up{upstream=\"up\",variant=\"default\"} 1"]);
    let client = rig.connect(MODERN).await;
    for _ in 0..20 {
        assert_eq!(server_of(&client).await, "healthy");
    }
    hangs.store(false, Ordering::Relaxed);
    eventually(async || server_of(&client).await == "sick").await;
}
