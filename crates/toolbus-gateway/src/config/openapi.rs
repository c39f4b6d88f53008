//! An upstream that is a REST API, and an OpenAPI document that is given in place of a config.

use std::ffi::OsString;
use std::path::Path;

use toolbus::openapi::Operations;
use url::Url;

use super::account;
use super::document::{Member, Node, Value};
use super::reader::{Field, Read, Table};
use super::surroundings::Surroundings;
use crate::model::names;

/// These are about MCP's connections and sessions.
const OF_MCP: [&str; 8] = [
    "transport",
    "versions",
    "roots",
    "isolation",
    "max_instances",
    "instances_per_caller",
    "idle_timeout",
    "lists_by_caller",
];
/// For a document in place of a config: keys of its upstream, and the variables that set them.
const VARIABLES: [(&str, &str); 2] = [("url", "TOOLBUS_API_URL"), ("credentials", "TOOLBUS_API_TOKEN")];

#[derive(Clone)]
pub(crate) struct OpenApiConfig {
    /// A URL or a path.
    pub document: OsString,
    /// Without one, the document says where the API is.
    pub has_url: bool,
    pub operations: Operations,
    pub variables: Vec<(String, String)>,
    /// Each with the name of its security scheme, unless it is for any.
    pub credentials: Vec<(Option<String>, String)>,
    pub origins: Vec<String>,
    /// Whether a user's own token goes where the security schemes say.
    pub places_user_tokens: bool,
}

/// The document's URL, unless it is a file.
pub(super) fn url_of(document: &Field<'_>) -> Option<Url> {
    Url::parse(&document.text().ok()?).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn plain_url(field: &Field<'_>, form: &str, has_path: bool) -> Read<String> {
    let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    let is_fit =
        |url: &Url| matches!(url.scheme(), "http" | "https") && is_plain(url) && (has_path || url.path() == "/");
    field.parsed(form, |text| Url::parse(text).ok().filter(is_fit).map(|_| text.into()))
}

/// `None` if the upstream is an MCP server. `kind` is one `url`, or else `openapi`.
pub(super) fn read(table: &Table<'_>, kind: &Field<'_>, secrets: &mut Vec<String>) -> Option<OpenApiConfig> {
    let (field, around) = (table.get("openapi")?, kind.around);
    for stray in OF_MCP.iter().filter_map(|key| table.get(key)) {
        table.report(stray.fault("has no use with `openapi`; remove it"));
    }
    let has_url = kind.key == "url";
    if has_url {
        around.keep(plain_url(kind, "the API's address, such as \"https://example.com/api\", with no query", true));
    }
    let text = around.keep(field.text_noting(secrets)).unwrap_or_default();
    let document = match url_of(&field) {
        Some(_) => text.into(),
        None => {
            let path = field.dir().join(text);
            // A confined server must not change where the credentials go.
            around.public_files.borrow_mut().push(path.clone());
            if around.is_checking && !path.is_file() {
                around.report(field.fault("is neither a URL nor a file on this machine").local());
            }
            path.into()
        }
    };

    let auth = table.get("auth").and_then(|auth| auth.table().ok());
    let is_personal = auth.as_ref().is_some_and(account::is_personal);
    if is_personal && !has_url && field.text().is_ok() && url_of(&field).is_none() {
        table.report(table.fault("needs `url`, so that users' tokens are tied to one server"));
    }
    if let Some(auth) = &auth {
        let needs_provider = auth.get("grant").and_then(|grant| grant.text().ok()).is_some_and(|it| it != "user_token");
        if needs_provider && !auth.has("issuer") && !auth.has("token_url") {
            auth.report(
                auth.fault("needs `issuer` or `token_url`, since a REST API does not say who issues its tokens"),
            );
        }
    }
    let given = match table.get("credentials") {
        Some(all) if all.table().is_ok() => {
            table.members("credentials").into_iter().map(|it| (Some(it.key.into()), it)).collect()
        }
        Some(one) if auth.is_some() => {
            table.report(one.fault("cannot go with `auth`; keep one, or name the scheme as in `credentials.NAME`"));
            Vec::new()
        }
        one => Vec::from_iter(one.map(|one| (None, one))),
    };
    let mut credentials = Vec::new();
    for (scheme, field) in given {
        let is_fit = |secret: &String| !secret.trim().is_empty() && !secret.trim().contains(char::is_control);
        let unfit = || field.fault("is empty, or has a line break; check its variable");
        let secret = around.keep(field.secret().and_then(|it| Some(it).filter(is_fit).ok_or_else(unfit)));
        secrets.extend(secret.iter().flat_map(|secret| secret_parts(secret)));
        credentials.extend(secret.map(|secret| (scheme, secret)));
    }
    let variable = |field: Field<'_>| Some((field.key.into(), around.keep(field.text())?));
    Some(OpenApiConfig {
        document,
        has_url,
        operations: table.read("operations", Field::table).map(|it| operations(&it)).unwrap_or_default(),
        variables: table.members("server_variables").into_iter().filter_map(variable).collect(),
        credentials,
        origins: table
            .each("origins", |it| plain_url(it, "a list of origins, such as \"https://uploads.example.com\"", false)),
        places_user_tokens: auth.is_some_and(|auth| {
            auth.get("grant").and_then(|it| it.text().ok()).is_some_and(|grant| grant == "user_token")
                && !auth.has("header")
                && !auth.has("token_prefix")
        }),
    })
}

/// Of `token 123` and of `user:password`, only the end is secret.
pub(super) fn secret_parts(credential: &str) -> impl Iterator<Item = String> {
    let whole = credential.split_whitespace().last().unwrap_or_default();
    let password = whole.split_once(':').map(|(_, password)| password);
    [whole].into_iter().chain(password).filter(|part| part.len() >= 4).map(String::from)
}

fn operations(table: &Table<'_>) -> Operations {
    let list = |key| {
        let all = table.each(key, Field::text);
        let empty = table.get(key).filter(|field| field.list().is_ok_and(|items| items.is_empty()));
        empty.into_iter().for_each(|it| table.report(it.fault("is empty; list patterns, or remove it to take all")));
        all
    };
    let all =
        Operations::default().tags(list("tags")).paths(list("paths")).methods(list("methods")).names(list("names"));
    all.deprecated(table.read("deprecated", Field::flag) == Some(true))
}

/// The tree of a config that serves the document at `path` alone. `written` is the path as the config names it.
pub(super) fn config_for(path: &Path, written: &Path, has_prefix: bool, around: &Surroundings<'_>) -> Node {
    let member = |key: &str, value| Member { at: 0, key: key.into(), spelled: None, node: Node { at: 0, value } };
    let mut keys = vec![member("openapi", Value::Text(written.to_string_lossy().replace("${", "$${")))];
    for (key, variable) in
        VARIABLES.into_iter().filter(|(_, name)| (around.variable)(name).is_some_and(|it| !it.is_empty()))
    {
        keys.push(Member { spelled: Some(variable.into()), ..member(key, Value::Text(format!("${{{variable}}}"))) });
    }
    keys.extend((!has_prefix).then(|| member("prefix", Value::Text(String::new()))));
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let name = file.split('.').find(|part| !["", "openapi", "swagger", "json", "yaml", "yml"].contains(part));
    let upstream = member(&names::sanitize(name.unwrap_or("api")), Value::Table(keys));
    Node { at: 0, value: Value::Table(vec![member("upstreams", Value::Table(vec![upstream]))]) }
}
