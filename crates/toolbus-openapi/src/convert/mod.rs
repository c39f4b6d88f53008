//! Makes a tool and an [`Operation`] of each of a document's operations.

mod body;
mod names;
mod parameters;
mod security;
mod servers;
mod tool;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use http::{HeaderMap, HeaderName, Method};
use toolbus_protocol::types::Tool;
use url::Url;

use self::names::Named;
use self::security::Security;
use self::servers::Servers;
use crate::api::{Converted, Skipped};
use crate::document::{Document, Members, scalar};
use crate::operation::{Argument, BodyKind, Operation, Place};
use crate::request::{Reserved, Routes};
use crate::schema::Declared;
use crate::selection::Traits;
use crate::settings::Settings;
use crate::text::one_line;

const METHODS: [&str; 9] = ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];
/// The size of all tools of one document.
const MAX_LIST_BYTES: usize = 256 << 20;
const TOO_REPETITIVE: &str = "with its references followed, the document is too large; select fewer operations";
pub(crate) const NO_SERVER: &str = "the document does not say where the API is, so calls fail; set `url`";
/// These belong to the connection, change where a request goes or what it does, or carry a credential.
const OWN_HEADERS: [&str; 24] = [
    "accept",
    "accept-encoding",
    "authorization",
    "baggage",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "cookie",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "traceparent",
    "tracestate",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// Whether a document may fill this header.
fn is_free(name: &HeaderName) -> bool {
    !OWN_HEADERS.contains(&name.as_str())
}

/// An argument, and what its schema is made from.
struct Draft<'a> {
    argument: Argument,
    declared: Declared<'a>,
}

/// An operation as the document has it.
struct Found<'a> {
    method: String,
    path: String,
    item: Members<'a>,
    members: Members<'a>,
    id: Option<Cow<'a, str>>,
    tags: Vec<Cow<'a, str>>,
}

struct Converter<'a, 'd> {
    document: &'d Document<'a>,
    servers: Servers<'d>,
    security: Security,
    reserved: Reserved,
    headers: &'d HeaderMap,
}

fn find<'a>(document: &Document<'a>, skipped: &mut Vec<Skipped>) -> Vec<Found<'a>> {
    let (mut all, mut seen) = (Vec::new(), HashSet::new());
    for (path, node) in document.members_of(&document.root, "paths").iter().filter(|(key, _)| !key.starts_with("x-")) {
        let item = match document.object(node) {
            Ok(_) if document.spent() > document.budget() => Err(TOO_REPETITIVE.into()),
            item => item,
        };
        let Ok(item) = item.map_err(|why| skipped.push(Skipped::faulty("*", path, why))) else { continue };
        let further = document.members_of(&item, "additionalOperations");
        let usual =
            item.iter().filter(|(key, _)| METHODS.contains(key)).map(|(key, it)| (key.to_ascii_uppercase(), it));
        let shared = ["parameters", "servers"].into_iter().filter_map(|key| Some((key, item.get(key)?)));
        let shared = shared.fold(Members::default(), |all, (key, value)| all.with(key, value));
        for (method, node) in usual.chain(further.iter().take(32).map(|(key, node)| (key.into(), node))) {
            match document.object(node) {
                _ if !seen.insert((method.clone(), path.to_owned())) => {
                    skipped.push(Skipped::faulty(
                        &method,
                        path,
                        "the document has it twice, and the first counts".into(),
                    ));
                }
                Ok(members) if node.is_object() => {
                    let (id, tags) = (members.text("operationId"), members.list("tags").filter_map(scalar).collect());
                    all.push(Found { method, path: path.into(), item: shared.clone(), members, id, tags });
                }
                other => {
                    skipped.push(Skipped::faulty(&method, path, other.err().unwrap_or("it is not an object".into())))
                }
            }
        }
    }
    all
}

/// The path, and the query that some documents write after it. Some also tell operations apart by a fragment.
fn split(path: &str) -> (String, Option<&str>) {
    let path = path.split('#').next().unwrap_or_default();
    let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
    // Google's `{name=projects/*}` is a variable whose value has slashes.
    let plain = |piece: &str| match piece.split_once('}').and_then(|(it, rest)| Some((it.split_once('=')?.0, rest))) {
        Some((name, rest)) => format!("+{name}}}{rest}"),
        None => piece.into(),
    };
    let path = Vec::from_iter(path.split('{').map(plain)).join("{");
    // `/search{?q}` is RFC 6570's way to name a query parameter.
    match path.strip_suffix('{') {
        Some(path) => (format!("/{}", path.trim_start_matches('/')), None),
        None => (format!("/{}", path.trim_start_matches('/')), query),
    }
}

/// `location` is that of the document.
pub(crate) fn convert(document: &Document<'_>, settings: &Settings, location: &Url) -> Converted {
    let (mut skipped, mut notes) = (Vec::new(), Vec::new());
    let found = find(document, &mut skipped);
    let names = names::of_tools(&Vec::from_iter(found.iter().map(|it| Named {
        id: it.id.as_deref(),
        method: &it.method,
        path: &it.path,
    })));
    let traits = Vec::from_iter(found.iter().zip(&names).map(|(it, name)| -> Traits<'_> {
        let tags = it.tags.iter().map(|tag| &**tag).collect();
        [tags, vec![&it.path], vec![&it.method], it.id.as_deref().into_iter().chain([&**name]).collect()]
    }));
    notes.extend(settings.operations.unused(&traits));

    let security = Security::new(document);
    notes.extend(settings.credentials.unknown(&security.schemes));
    let reserved = Reserved::new(&security.schemes, &settings.headers);
    let servers = Servers::new(document, settings, location);
    let mut converter = Converter { document, servers, security, reserved, headers: &settings.headers };
    let (mut tools, mut operations, mut bytes) = (Vec::new(), HashMap::new(), 0);
    for ((found, name), traits) in found.iter().zip(&names).zip(&traits) {
        if let Some(why) = settings.operations.refusal(traits, found.members.is("deprecated")) {
            skipped.push(Skipped { is_fault: false, ..Skipped::faulty(&found.method, &found.path, why) });
            continue;
        }
        let is_too_much = document.spent() > document.budget() || bytes > MAX_LIST_BYTES;
        match if is_too_much { Err(TOO_REPETITIVE.into()) } else { converter.operation(found, name) } {
            Ok((tool, operation, fault)) => {
                notes.extend(fault.map(|why| format!("{name} takes any value for a part of its arguments: {why}")));
                bytes += tool.input_schema.text().len();
                tools.push(tool);
                operations.insert(name.clone(), operation);
            }
            Err(why) => skipped.push(Skipped::faulty(&found.method, &found.path, why)),
        }
    }
    if operations.values().any(|operation| operation.server.is_none()) {
        notes.push(NO_SERVER.into());
    }
    notes.extend(
        tools.iter().find_map(|tool| settings.credentials.lacking(&tool.name, &operations[&tool.name].security)),
    );
    let is_conditional = |it: &Argument| it.place == Place::Header && it.key.eq_ignore_ascii_case("if-match");
    let info = document.members_of(&document.root, "info");
    let routes = Routes::new(found.iter().map(|it| (&*it.method, split(&it.path).0)));
    Converted {
        title: one_line(&info.text("title").unwrap_or("API".into()), 100),
        version: one_line(&info.text("version").unwrap_or_default(), 40),
        server: converter
            .servers
            .base()
            .ok()
            .flatten()
            .or_else(|| tools.iter().find_map(|it| operations[&it.name].server.clone())),
        takes_etags: operations.values().flat_map(|operation| &operation.arguments).any(is_conditional),
        notes: notes.iter().map(|note| one_line(note, 500)).collect(),
        reserved: converter.reserved,
        tools,
        operations,
        skipped,
        routes,
    }
}

impl<'a> Converter<'a, '_> {
    fn operation(&mut self, found: &Found<'a>, name: &str) -> Result<(Tool, Operation, Option<String>), String> {
        let (document, Found { item, members, .. }) = (self.document, found);
        let method = match found.method.parse::<Method>() {
            Ok(Method::TRACE) => return Err("TRACE would echo the credentials".into()),
            Ok(Method::CONNECT) | Err(_) => return Err("its method cannot be sent".into()),
            Ok(method) => method,
        };
        if name.is_empty() {
            return Err("another operation has its name; give it an `operationId`".into());
        }
        let (path, query) = split(&found.path);
        if path.split('/').any(|segment| segment == "..") {
            return Err("its path leads outside the server's URL".into());
        }
        let server = self.servers.of(document, members.get("servers").or(item.get("servers")))?;
        let parameters = parameters::declared(document, item, members)?;
        let mut drafts = parameters::drafts(document, (&path, query), &parameters)?;
        let body = match document.is_swagger {
            true => body::of_swagger(document, &method, members, &parameters),
            false => body::of_openapi(document, &method, members)?,
        };
        let (body, fields) = body.unzip();
        // Servers that take a key in the query often read it from a form too.
        let is_form = body.as_ref().is_some_and(|body| body.kind != BodyKind::Json);
        let security = self.security.of(members.get("security"));
        let own = Reserved::new(&security.concat(), self.headers);
        // An operation that needs a value of that name, and does not take the scheme, means something else by it.
        let is_credential = |Argument { place, key, is_required, .. }: &Argument| {
            let place = if is_form && *place == Place::Field { Place::Query } else { *place };
            if *is_required { own.has(place, key) } else { self.reserved.has(place, key) }
        };
        drafts.extend(fields.into_iter().flatten());
        drafts.retain(|draft| !is_credential(&draft.argument));
        names::name_arguments(drafts.iter_mut().map(|draft| &mut draft.argument));

        // A part with a variable is left to the parameter of that name.
        let fixed =
            query.into_iter().flat_map(|query| query.split('&')).filter(|it| !it.is_empty() && !it.contains('{'));
        let replies = tool::replies(document, &method, members);
        let mut operation = Operation {
            query: Some(Vec::from_iter(fixed).join("&")).filter(|query| !query.is_empty()),
            accept: replies.accept.clone(),
            security,
            arguments: Vec::new(),
            method,
            path,
            server,
            body,
        };
        let (tool, fault) = tool::declare(document, name, members, &operation, &drafts, &replies);
        operation.arguments = drafts.into_iter().map(|draft| draft.argument).collect();
        Ok((tool, operation, fault))
    }
}
