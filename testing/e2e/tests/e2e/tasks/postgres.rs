//! What is particular to PostgreSQL as a store.

use futures_util::future::join_all;
use toolbus::store::open;

use super::stores::{contract, refusal};
use super::*;
use crate::support::certificates::Certificates;
use crate::support::daemons;
use crate::support::stores::unprivileged;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_that_start_together_make_the_tables_once_and_the_contract_holds() {
    let postgres = Postgres::start().await;
    for store in join_all((0..8).map(|_| open(&postgres.url))).await {
        assert_eq!(store.unwrap().get("k").await.unwrap(), None);
    }
    contract(&postgres.url).await;
    let left = "SELECT count(*) FROM (SELECT expires FROM toolbus_tasks UNION ALL SELECT expires FROM toolbus_values
        UNION ALL SELECT expires FROM toolbus_records) AS each WHERE expires < now()";
    let store = open(&postgres.url).await.unwrap();
    eventually(async || postgres.ask("toolbus", left).await == "0").await;

    // Another schema is another store.
    postgres.ask("toolbus", "CREATE SCHEMA other AUTHORIZATION ann").await;
    let other = open(&format!("{}?options=-csearch_path%3Dother", postgres.url)).await.unwrap();
    let _listening = other.subscribe(vec!["a".into()]).await.unwrap();
    assert!(!store.publish("a", Vec::new()).await.unwrap() && other.load("a1").await.unwrap().is_none());

    postgres.ask("toolbus", "INSERT INTO toolbus_format VALUES (99)").await;
    says(refusal(&postgres.url).await, &["has the format 99", "upgrade"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_wrong_url_or_database_is_named_and_the_password_is_not() {
    let postgres = Postgres::with("synchronous_commit = off", "").await;
    let (strict, certificates) = (postgres.database("strict").await, Certificates::new());
    postgres.ask("postgres", "ALTER DATABASE strict SET default_transaction_isolation = serializable").await;
    let with = |password: &str| postgres.url.replace("p%40ss", password);
    for (url, why) in [
        (with("hunter2"), "refuses the user or password"),
        (with("a@hunter2"), "%XX for special characters"),
        (with("a?hunter2"), "%XX for special characters"),
        (with("a@b/hunter2"), "%XX for special characters"),
        (postgres.url.replace(":p%40ss", ""), "password missing"),
        (postgres.url.replace("/toolbus", "/none"), "has no such database"),
        (postgres.url.replace("/toolbus", "/postgres"), "the owner of the database"),
        (strict, "read committed"),
        (with("hunter2") + "?sslmod=require", "check their spelling"),
        (with("hunter2") + "?sslmode=on", "verify-ca or verify-full"),
        (with("hunter2") + "?sslmode=require", "does not support TLS"),
        (with("hunter2") + "?sslrootcert=" + &certificates.ca, "does not support TLS"),
        (with("hunter2") + "?pool_size=0", "from 2 to 1000"),
    ] {
        let error = format!("{:#}", refusal(&url).await);
        assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
    }
    e2e::record();
    let hanging = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let others = format!("@127.0.0.1:{},{},", steady_port(), hanging.local_addr().unwrap());
    let standing_by = postgres.url.replace('@', &others) + "?connect_timeout=2";
    assert_eq!(open(&standing_by).await.unwrap().get("k").await.unwrap(), None);
    says(logged(&postgres.port.to_string()).concat(), &["`synchronous_commit = on`"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_sslmode_checks_what_it_does_in_libpq() {
    let (Certificates { ca, server, client, .. }, stranger) = (&Certificates::new(), Certificates::new());
    let settings = format!("ssl = on\nssl_cert_file = '{server}'\nssl_key_file = '{server}'\nssl_ca_file = '{ca}'");
    let postgres = Postgres::with(&settings, "hostnossl all ann all reject\nhostssl by_certificate ann all cert").await;
    let (by_address, by_name) = (&postgres.url, &postgres.url.replace("127.0.0.1", "localhost"));
    let by_certificate = &postgres.database("by_certificate").await.replace(":p%40ss", "");
    for (url, options, why) in [
        (by_address, "".into(), ""),
        (by_address, "sslmode=allow".into(), ""),
        (by_address, "sslmode=require&channel_binding=require".into(), ""),
        (by_address, "sslmode=disable".into(), "no encryption"),
        (by_address, format!("sslmode=require&sslrootcert={}", stranger.ca), "is not trusted"),
        (by_address, format!("sslmode=verify-ca&sslrootcert={ca}"), ""),
        (by_address, "sslmode=verify-ca".into(), "add sslrootcert=FILE"),
        (by_address, format!("sslmode=verify-full&sslrootcert={ca}"), "is not trusted"),
        (by_name, format!("sslmode=verify-full&sslrootcert={ca}"), ""),
        (by_name, "sslrootcert=system".into(), "is not trusted"),
        (by_certificate, format!("sslcert={client}&sslkey={client}"), ""),
        (by_certificate, "".into(), "client certificate"),
    ] {
        let url = format!("{url}?{options}");
        match why {
            "" => assert_eq!(open(&url).await.unwrap().get("k").await.unwrap(), None, "{url}"),
            why => says(refusal(&url).await, &[why]),
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and pgbouncer"]
async fn behind_pgbouncer_only_the_listener_needs_a_connection_of_its_own() {
    let (postgres, port) = (Postgres::start().await, steady_port());
    let (_users, users) = file("users", "\"ann\" \"p@ss\"\n");
    let (_config, config) = file(
        "pgbouncer.ini",
        &format!(
            "[databases]\ntoolbus = host=127.0.0.1 port={0}\nsessions = host=127.0.0.1 port={0} pool_mode=session\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = transaction\n\
             auth_type = scram-sha-256\nauth_file = {users}\n",
            postgres.port
        ),
    );
    let _pooler = daemons::start(unprivileged("pgbouncer").arg(config), port).await;
    let pooled = |url: &str| url.replace(&postgres.port.to_string(), &port.to_string());
    e2e::record();
    let deaf = open(&pooled(&postgres.url)).await.unwrap();
    says(deaf.subscribe(vec!["a".into()]).await.unwrap_err(), &["no notification arrives"]);
    says(logged("behind a pooler").concat(), &["direct=HOST:PORT"]);
    contract(&format!("{}?direct=127.0.0.1:{}", pooled(&postgres.url), postgres.port)).await;
    contract(&pooled(&postgres.database("sessions").await)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn writes_that_hang_hold_up_no_lease_and_leave_no_process_behind() {
    let mut postgres = Postgres::start().await;
    let store = open(&postgres.url).await.unwrap();
    postgres.ask("toolbus", "ALTER SYSTEM SET synchronous_standby_names = absent").await;
    postgres.kill().await;
    postgres.restart().await;
    eventually(async || store.get("k").await.is_ok()).await;
    let waiting =
        async || postgres.ask("toolbus", "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'").await;
    let (records, keys) = (store.records().unwrap(), Vec::from_iter((0..12).map(|number| number.to_string())));
    let write = |key| records.write(key, None, Vec::new(), toolbus::store::Expiry::Never);
    let mut writing = join_all(keys.iter().map(|key| write(key)));
    let renewing = async {
        eventually(async || waiting().await == "9").await;
        store.renew(Vec::new()).await.unwrap()
    };
    tokio::select! {
        _ = &mut writing => panic!("the renewal has waited for the writes"),
        renewed = renewing => assert!(renewed.is_empty()),
    }
    assert!(writing.await.iter().all(Result::is_err));
    eventually(async || waiting().await == "0").await;
}
