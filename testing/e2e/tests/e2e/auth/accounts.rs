//! Each user's own account at an upstream.

use toolbus::types::ElicitResult;

use super::browser::*;
use super::issuer::Issuer;
use super::*;

pub const ANN: &str = "key-of-ann-0123456789";
pub const BEN: &str = "key-of-ben-0123456789";
const OPERATOR: &str = "key-of-the-operator";

pub fn with_keys() -> String {
    format!("auth = {{ resource = \"URL\", keys = {{ ann.key = {ANN:?}, ben.key = {BEN:?} }} }}\n")
}

/// Its tool says in capitals which token it has got, since that would be masked. It takes those that start with `good`, and lists to anyone if `is_open`.
pub async fn service(is_open: bool) -> mock::Mock {
    mock::mock(move |seen| {
        let token = seen.headers.get("x-token").map(|value| value.to_str().unwrap());
        match (&*seen.method, token) {
            ("tools/call", Some(token)) if token.starts_with("good") => {
                seen.result(json!({ "content": [{ "type": "text", "text": token.to_uppercase() }] }))
            }
            (_, Some(token)) if token.starts_with("good") => None,
            (method, None) if is_open && method != "tools/call" => None,
            _ => mock::status(401),
        }
    })
    .await
}

pub fn by_token(url: &str) -> String {
    format!(
        "{}auth = {{ grant = \"user_token\", header = \"X-Token\", help = \"See <Settings>.\" }}\n",
        by_url("up", url)
    )
}

/// The text of a result, whether or not it is an error.
pub async fn text(client: &Client, tool: &str) -> String {
    json!(client.call_tool(tool, json!({})).await.unwrap())["content"][0]["text"].as_str().unwrap().into()
}

pub async fn link(client: &Client, tool: &str) -> String {
    let text = text(client, tool).await;
    says(&text, &["has not run", "/connections?"]);
    text.rsplit(' ').next().unwrap().into()
}

pub async fn enter(link: &str, key: &str, token: &str) -> Browser {
    let browser = Browser::default();
    let page = browser.press(&browser.open(link).await, "enter", &[("key", key)]).await;
    says(browser.press(&page, "connect", &[("token", token)]).await.html, &["is connected"]);
    browser
}

#[tokio::test]
async fn the_first_call_asks_by_url_and_then_goes_through_with_the_callers_own_token() {
    for (era, is_open) in [(LEGACY, true), (LEGACY, false), (MODERN, true), (MODERN, false)] {
        let upstream = service(is_open).await;
        let rig = gateway_at_known_url(&(with_keys() + &by_token(&upstream.url))).await;
        for (key, token) in [(ANN, "good for ann"), (BEN, "good for ben")] {
            let by_url = serde_json::from_value(json!({ "elicitation": { "url": {} } })).unwrap();
            let user = client(era).capabilities(by_url).on_elicit(move |question| async move {
                tokio::spawn(async move { enter(&question.url.unwrap(), key, token).await });
                Ok(serde_json::from_value::<ElicitResult>(json!({ "action": "accept" }))?)
            });
            let client = user.connect(bearing(&rig.url, key)).await.unwrap();
            assert_eq!(tool_names(&client).await, [if is_open { "up__one" } else { "up__connect" }]);
            assert_eq!(call(&client, "up__one", json!({})).await, token.to_uppercase());
            assert_eq!(tool_names(&client).await, ["up__one"]);
            says(call(&client, "up__connect", json!({})).await, &["is connected", "up__one"]);
        }
        assert_eq!(upstream.seen("tools/call").len(), 2);
    }
}

#[tokio::test]
async fn a_link_opens_only_for_its_caller_and_an_account_can_be_replaced_and_removed() {
    let upstream = service(false).await;
    let admin =
        format!("admin = {{ listen = \"127.0.0.1:0\", keys.op = {{ key = {OPERATOR:?}, operator = true }} }}\n");
    let grants = "toolsets.one = [\"up/one\"]\ngroups.all = { members = [\"*\"], toolsets = [\"one\"] }\n";
    let mut rig = gateway_at_known_url(&(with_keys() + &admin + grants + &by_token(&upstream.url))).await;
    let admin = rig.gateway.serve_admin().await.unwrap().unwrap();
    let connect = async |key| client(LEGACY).connect(bearing(&rig.url, key)).await.unwrap();
    let (ann, ben, stranger) = (connect(ANN).await, connect(BEN).await, Browser::default());
    assert_eq!(tool_names(&ann).await, ["up__connect"]);
    let anns = link(&ann, "up__connect").await;
    let form = stranger.open(&anns).await;
    assert_eq!(stranger.press(&form, "enter", &[("key", "not a key")]).await.status, 403);
    says(stranger.press(&form, "enter", &[("key", BEN)]).await.html, &["for someone else"]);
    let bens = stranger.open(&link(&ben, "up__one").await).await;
    says(&bens.html, &["See &#60;Settings&#62;."]);
    let misdirected =
        Page { html: bens.html.replace(&bens.param("for"), &Page { url: anns.clone(), ..form }.param("for")), ..bens };
    assert_eq!(stranger.press(&misdirected, "connect", &[("token", "good for ben")]).await.status, 403);

    let browser = enter(&anns, ANN, "a wrong token").await;
    tool_names(&ann).await;
    assert_eq!(link(&ann, "up__one").await, anns);
    for token in ["good at first", "good again"] {
        let page = browser.open(&anns).await;
        says(stranger.press(&page, "connect", &[("token", "good, and forged")]).await.html, &["another browser"]);
        browser.press(&page, "connect", &[("token", token)]).await;
        assert_eq!(text(&ann, "up__one").await, token.to_uppercase());
    }
    let list = browser.open(&format!("{}/connections", origin(&rig.url))).await;
    assert!(list.html.contains("Reconnect up") && !list.html.contains("good"), "{list:?}");
    says(browser.press(&list, "disconnect", &[]).await.html, &["Not connected"]);
    link(&ann, "up__one").await;

    enter(&anns, ANN, "good for ann").await;
    enter(&link(&ben, "up__one").await, BEN, "good for ben").await;
    let mut command = tokio::process::Command::new(GATEWAY);
    let output = command
        .args(["connections", "remove", "ann", "--url", &admin])
        .env("TOOLBUS_ADMIN_KEY", OPERATOR)
        .output()
        .await;
    says(String::from_utf8(output.unwrap().stdout).unwrap(), &["removed  up  ann"]);
    link(&ann, "up__one").await;
    assert_eq!(text(&ben, "up__one").await, "GOOD FOR BEN");
}

#[tokio::test]
async fn a_new_key_with_the_name_of_a_revoked_one_has_none_of_its_accounts() {
    let upstream = service(true).await;
    let admin =
        format!("admin = {{ listen = \"127.0.0.1:0\", keys.op = {{ key = {OPERATOR:?}, operator = true }} }}\n");
    let mut rig = gateway_at_known_url(&(with_keys() + &admin + &by_token(&upstream.url))).await;
    let admin = rig.gateway.serve_admin().await.unwrap().unwrap();
    let post = async |path: &str, body: Value| {
        let request = Raw::post(&format!("{admin}/keys{path}"), body);
        request.header("authorization", &format!("Bearer {OPERATOR}")).send().await.json().await
    };
    let holder = async |made: &Value| client(MODERN).connect(bearing(&rig.url, made["key"].as_str().unwrap())).await;
    let first = post("", json!({ "name": "kim" })).await;
    enter(&link(&holder(&first).await.unwrap(), "up__one").await, first["key"].as_str().unwrap(), "good for kim").await;
    assert_eq!(text(&holder(&post("/kim/rotate", json!({})).await).await.unwrap(), "up__one").await, "GOOD FOR KIM");
    post("/kim/revoke", json!({})).await;
    link(&holder(&post("", json!({ "name": "kim" })).await).await.unwrap(), "up__one").await;
}

/// A server in the shell, whose tool says in capitals which token it has got.
const NEEDS_A_TOKEN: &str = r#"[ -n "$TOKEN" ] || exit 1
    while read -r line; do
        id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
        case "$line" in
        *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"a","version":"1"}}' ;;
        *tools/list*) result='{"tools":[{"name":"one","inputSchema":{"type":"object"}}]}' ;;
        *crash*) exit 1 ;;
        *quote*) result="{\"content\":[{\"type\":\"text\",\"text\":\"$TOKEN\"}]}" ;;
        *pid*) result="{\"content\":[{\"type\":\"text\",\"text\":\"$$\"}]}" ;;
        *tools/call*) result="{\"content\":[{\"type\":\"text\",\"text\":\"$(echo "$TOKEN" | tr a-z A-Z)\"}]}" ;;
        *) continue ;;
        esac
        echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
    done"#;

#[tokio::test]
async fn a_token_goes_into_a_variable_of_the_users_own_process_which_fails_and_ends_alone() {
    let upstream = by_script("up", NEEDS_A_TOKEN)
        + "versions = \"2025-11-25\"\nbreaker_failures = 1\nbreaker_cooldown = \"1h\"\nauth = { grant = \"user_token\", env = \"TOKEN\" }";
    let rig = gateway_at_known_url(&(with_keys() + &upstream)).await;
    let mut browsers = Vec::new();
    for (era, key) in [(LEGACY, ANN), (MODERN, BEN)] {
        let client = client(era).connect(bearing(&rig.url, key)).await.unwrap();
        assert_eq!(tool_names(&client).await, ["up__connect"]);
        let link = link(&client, "up__one").await;
        for token in [format!("first $(of) {era}"), format!("second of {era}")] {
            browsers.push(enter(&link, key, &token).await);
            assert_eq!(text(&client, "up__one").await, token.to_uppercase());
        }
    }
    let connect = async |key| client(MODERN).connect(bearing(&rig.url, key)).await.unwrap();
    let (ann, ben) = (connect(ANN).await, connect(BEN).await);
    assert_eq!(call(&ann, "up__one", json!({ "quote": true })).await, "[secret]");
    for words in ["failed before it answered", "paused"] {
        says(format!("{:?}", ben.call_tool("up__one", json!({ "crash": true })).await), &[words]);
    }
    let pid = call(&ann, "up__one", json!({ "pid": true })).await.parse().unwrap();
    let list = browsers[1].open(&format!("{}/connections", origin(&rig.url))).await;
    browsers[1].press(&list, "disconnect", &[]).await;
    eventually(async || !is_alive(pid)).await;
}

#[tokio::test]
async fn people_who_sign_in_connect_by_oauth_in_their_own_browser() {
    let (company, theirs) = (Issuer::start().await, Issuer::start().await);
    let upstream = guarded(|auth| auth.issuer(&theirs.url)).await;
    let rig = gateway_at_known_url(&(with_login(&company) + &by_url("up", &upstream) + "auth.grant = \"user\"")).await;
    let app = App::register(&rig.url, "App", "none").await;
    for (name, account) in [("ada", "ada-there"), ("bob", "bob-there")] {
        let client =
            client(MODERN).connect(bearing(&rig.url, access(&app.sign_in(&company, name, &[]).await))).await.unwrap();
        let (link, browser, stranger) = (link(&client, "up__whoami").await, Browser::default(), Browser::default());
        let page = browser.open(&link).await;
        company.state().at_keyboard = Some("eve");
        says(stranger.open(&link).await.html, &["for someone else"]);
        theirs.state().at_keyboard = Some(account);
        let to_provider = browser.press_until(&page, "connect", &[], &theirs.url).await.url;
        says(stranger.open(&to_provider).await.html, &["another browser"]);
        let end = browser.open(&to_provider).await;
        says(&end.html, &["up is connected"]);
        assert_eq!(browser.open(&end.url).await.status, 400);
        assert_eq!(text(&client, "up__whoami").await, account);
    }
    assert_eq!(theirs.count("/register"), 1);
}

#[tokio::test]
async fn a_token_that_its_upstream_refuses_is_renewed_once_and_then_asked_for_anew() {
    let (theirs, refused) = (Issuer::start().await, Arc::new(parking_lot::Mutex::new(Vec::<String>::new())));
    let known = refused.clone();
    let upstream = mock::mock(move |seen| {
        let token = seen.headers.get("authorization").map(|value| &value.to_str().unwrap()[7..]);
        mock::status(401).filter(|_| token.is_none_or(|token| known.lock().iter().any(|it| it == token)))
    });
    let auth = format!(
        "auth = {{ grant = \"user\", client_id = \"me\", authorize_url = \"{0}/authorize\", token_url = \"{0}/token\" }}",
        theirs.url
    );
    let rig = gateway_at_known_url(&(with_keys() + &by_url("up", &upstream.await.url) + &auth)).await;
    let (ann, browser) = (client(MODERN).connect(bearing(&rig.url, ANN)).await.unwrap(), Browser::default());
    let page = browser.press(&browser.open(&link(&ann, "up__one").await).await, "enter", &[("key", ANN)]).await;
    browser.press(&page, "connect", &[]).await;
    assert_eq!(text(&ann, "up__one").await, "one");

    *refused.lock() = theirs.state().issued.clone();
    assert_eq!(futures_util::future::join_all((0..20).map(|_| text(&ann, "up__one"))).await, ["one"; 20]);
    assert_eq!(theirs.count("refresh_token"), 1);
    *refused.lock() = theirs.state().issued.clone();
    theirs.state().refusal = Some((http::StatusCode::FORBIDDEN, "a firewall's page"));
    says(format!("{:?}", ann.call_tool("up__one", json!({})).await), &["try again later"]);
    theirs.state().refusal = None;
    assert_eq!(text(&ann, "up__one").await, "one");
    *refused.lock() = theirs.state().issued.clone();
    theirs.state().unused.clear();
    says(text(&ann, "up__one").await, &["refused the user's own account"]);
    link(&ann, "up__one").await;
}

#[tokio::test]
async fn a_token_is_not_sent_to_the_server_that_takes_an_upstreams_place() {
    let (old, new) = (service(false).await, service(false).await);
    let rig = gateway_at_known_url(&(with_keys() + &by_token(&old.url))).await;
    let ann = client(MODERN).connect(bearing(&rig.url, ANN)).await.unwrap();
    enter(&link(&ann, "up__one").await, ANN, "good for ann").await;
    rig.reload(&(with_keys().replace("URL", &rig.url) + &by_token(&new.url)));
    link(&ann, "up__one").await;
    assert!(new.seen("initialize").iter().all(|seen| !seen.headers.contains_key("x-token")));
}

#[tokio::test]
async fn a_composite_asks_for_an_account_before_its_first_step() {
    let (open, personal) = (mock::mock(|_| None).await, service(false).await);
    let composite = r#"composites.both = { description = "Both.", output = "'done'", steps = { a.tool = "open/one", b = { tool = "up/one", after = ["a"] } } }
    "#;
    let rig =
        gateway_at_known_url(&(with_keys() + composite + &by_url("open", &open.url) + &by_token(&personal.url))).await;
    let ann = client(MODERN).connect(bearing(&rig.url, ANN)).await.unwrap();
    enter(&link(&ann, "both").await, ANN, "good for ann").await;
    assert!(open.seen("tools/call").is_empty());
    call(&ann, "both", json!({})).await;
    assert_eq!(personal.seen("tools/call")[0].headers["x-token"], "good for ann");
}

#[test]
fn settings_that_would_mix_accounts_are_refused() {
    let keys = with_keys().replace("URL", "https://mcp.test/mcp");
    for (top, more, words) in [
        ("", "", "`resource`"),
        (&keys, "isolation = \"shared\"", "isolation"),
        (&keys, "headers.x-token = \"the operator's\"", "each user's own token"),
    ] {
        says(parse(&format!("{top}{}{more}", by_token("https://up.test/mcp"))).err().unwrap(), &[words]);
    }
    let (_dir, variables) = file("up.env", "TOKEN=the-operators");
    let upstream = format!(
        "upstreams.up = {{ command = \"sh\", env_file = {variables:?}, auth = {{ grant = \"user_token\", env = \"TOKEN\" }} }}"
    );
    says(parse(&(keys + &upstream)).err().unwrap(), &["`env_file`"]);
}

/// `auth` has the gateway's and the provider's URLs.
fn lasting(folder: &std::path::Path, auth: &str) -> String {
    let login = r#"login = { token_ttl = "36500d", session_ttl = "36500d", "#;
    format!(
        "store = \"sqlite://{}/store.db\"\n{}[upstreams.up]\ncommand = \"sh\"\nargs = {}\nversions = \"2025-11-25\"\n\
         auth = {{ grant = \"user_token\", env = \"TOKEN\" }}",
        folder.display(),
        auth.replace("login = { ", login),
        json!(["-c", NEEDS_A_TOKEN]),
    )
}

#[tokio::test]
async fn v2_a_stored_sign_in_and_account_open_with_the_stores_key_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("store.db"), fixture("v2/accounts.sqlite")).unwrap();
    std::fs::write(folder.path().join("store.db.key"), fixture("v2/accounts.sqlite.key")).unwrap();
    let ids: Value = serde_json::from_slice(&fixture("v2/accounts-ids.json")).unwrap();
    let rig = gateway(&lasting(folder.path(), ids["auth"].as_str().unwrap())).await;
    let ada = client(MODERN).connect(bearing(&rig.url, ids["access_token"].as_str().unwrap())).await.unwrap();
    assert_eq!(text(&ada, "up__one").await, "TOKEN OF ADA");
}

#[tokio::test]
async fn a_token_that_is_not_one_plain_line_is_refused_and_signing_out_closes_the_pages() {
    let rig = gateway_at_known_url(&(with_keys() + &by_token(&service(true).await.url))).await;
    let ann = client(LEGACY).connect(bearing(&rig.url, ANN)).await.unwrap();
    let link = link(&ann, "up__one").await;
    let browser = enter(&link, ANN, "good for ann").await;
    for token in ["good", "good\r\nX-Other: 1"] {
        says(browser.press(&browser.open(&link).await, "connect", &[("token", token)]).await.html, &["one line"]);
    }
    let list = format!("{}/connections", origin(&rig.url));
    says(browser.press(&browser.open(&list).await, "leave", &[]).await.html, &["signed out"]);
    says(browser.open(&list).await.html, &["value=\"enter\""]);
}
