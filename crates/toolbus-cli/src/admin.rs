//! Asking a running gateway's admin API.

use std::path::PathBuf;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{Method, Request, StatusCode};
use toolbus::auth::{Auth, FileStore, OAuth, Refused};
use toolbus::serde_json;
use toolbus::toolkit::WebClient;
use toolbus::{Error, Json, Object, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 64 << 20;
const PAGE: usize = 2000;

#[derive(clap::Args)]
pub(crate) struct AdminApi {
    /// The gateway's admin API
    #[arg(long, global = true, env = "TOOLBUS_ADMIN_URL", default_value = "http://127.0.0.1:8081")]
    url: String,
    /// Print the API's JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// A PEM file of certificates to trust besides the system's
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
}

impl AdminApi {
    pub async fn ask(&self, method: Method, path: &str, body: String) -> Result<Object> {
        let answer = self.fetch(method, path, body).await?;
        answer.parse::<Json>().and_then(|it| it.to_object()).map_err(|_| not_an_admin_api("with no JSON"))
    }

    /// All pages of a list, as one. `path` may have a query.
    pub async fn list(&self, path: &str, key: &'static str) -> Result<Object> {
        let (mut all, separator) = (Vec::new(), if path.contains('?') { '&' } else { '?' });
        loop {
            let next = format!("{path}{separator}limit={PAGE}&offset={}", all.len());
            let page = self.ask(Method::GET, &next, String::new()).await?;
            let items = page.get(key).map(Json::to_array).transpose()?.unwrap_or_default();
            let is_last = items.len() != PAGE;
            all.extend(items);
            if is_last {
                return Ok(page.with(key, Json::from_iter(all)));
            }
        }
    }

    /// Without a key, it signs the user in through their browser.
    pub async fn fetch(&self, method: Method, path: &str, body: String) -> Result<String> {
        let (key, origin) = (std::env::var("TOOLBUS_ADMIN_KEY").ok(), self.url.trim_end_matches('/'));
        let ca = self.ca.as_deref().map(crate::read_file).transpose()?;
        let client = ca.iter().cloned().fold(WebClient::default(), WebClient::extra_ca);
        let send = async |request| tokio::time::timeout(TIMEOUT, client.send(request, MAX_BODY)).await?;
        let request = Request::builder().method(method).uri(format!("{origin}{path}"));
        let request =
            key.iter().fold(request, |request, key| request.header(AUTHORIZATION, format!("Bearer {}", key.trim())));
        let request = request.body(body.into());
        let request =
            request.map_err(|error| Error::msg(format!("--url or TOOLBUS_ADMIN_KEY is malformed ({error})")))?;
        let response = if key.is_some() {
            send(request).await?
        } else {
            let metadata =
                Request::get(format!("{origin}/.well-known/oauth-protected-resource")).body(Default::default())?;
            let advice = "set TOOLBUS_ADMIN_KEY to your key under [admin.keys]";
            if !send(metadata)
                .await
                .map_err(|error| error.context(format!("check --url, and {advice}")))?
                .status()
                .is_success()
            {
                return Err(Error::msg(format!("{advice}, or set --url to a console where you can sign in")));
            }
            // The gateway is the user's own choice, and is often at a private address.
            let oauth = OAuth::browser().name("toolbus command").allow_private().store(FileStore::for_user()?);
            let (authorizer, mut earlier) = (ca.into_iter().fold(oauth, OAuth::extra_ca).for_server(origin), 0);
            loop {
                let mut attempt = request.clone();
                authorizer.authorize(request.method(), request.uri(), attempt.headers_mut()).await?;
                let sent = attempt.headers().get(AUTHORIZATION).cloned();
                let response = send(attempt).await?;
                let refused = Refused::new(response.status(), response.headers(), sent.as_ref(), earlier);
                if response.status() != StatusCode::UNAUTHORIZED || earlier == 2 || !authorizer.recover(refused).await?
                {
                    break response;
                }
                earlier += 1;
            }
        };
        let answer = serde_json::from_slice::<Json>(response.body()).and_then(|answer| answer.to_object()).ok();
        match answer.as_ref().and_then(|answer| answer.get_str("error")) {
            Some(_) if response.status() == StatusCode::UNAUTHORIZED && key.is_some() => {
                Err(Error::msg("the gateway refused TOOLBUS_ADMIN_KEY; set it to one of the keys under [admin.keys]"))
            }
            Some(error) => Err(Error::msg(error)),
            None if response.status().is_success() => Ok(String::from_utf8_lossy(response.body()).into()),
            None => Err(not_an_admin_api(response.status())),
        }
    }
}

fn not_an_admin_api(answer: impl std::fmt::Display) -> Error {
    Error::msg(format!("that is not the admin API: it answers {answer}; set --url to `listen` under [admin]"))
}

/// A path with those of the parameters that are given.
pub(crate) fn with_query<'a>(path: &str, params: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let given = params.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}
