//! A folder of skills as a server's resources, and the three methods of the extension.

use std::future::ready;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::folder::{self, Contents, File, Files};
use super::{children, mime_type};
use crate::server::{Items, Provider, ResourceDef};
use crate::types::{Annotations, Map, ResourceContents, SKILLS, Skill};
use crate::unstable::Pages;
use crate::{BoxFuture, Error, ErrorKind, Json, Limits, Method, Request, Result};

const POLL: Duration = Duration::from_secs(1);
/// A time of change that is further ahead is left out.
const LONGEST_SKEW: Duration = Duration::from_secs(86_400);

/// Serves the skills in a folder. A skill is any folder, at or below that one, that has a `SKILL.md`.
///
/// An edit applies within a few seconds. An invalid skill stops the server from starting. If a skill becomes invalid
/// later, a warning is logged and the earlier skills stay.
///
/// ```
/// # use toolbus::prelude::*;
/// let server = Server::new("shop", "1.0.0").provider(Skills::new("skills"));
/// ```
pub struct Skills {
    folder: PathBuf,
    /// What the last load saw.
    seen: Mutex<Option<Files>>,
}

toolbus_protocol::opaque_debug!(Skills);

impl Skills {
    /// The folder must exist when the server starts. Hidden files in it are left out.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), seen: Mutex::default() }
    }

    async fn scan(&self) -> Result<Files> {
        let folder = self.folder.clone();
        blocking(move || folder::scan(&folder)).await
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await?;
    outcome.map_err(|why| Error::new(ErrorKind::Setup, format!("the skills cannot be served: {why}")))
}

impl Provider for Skills {
    fn load(&self) -> BoxFuture<'_, Result<Items>> {
        Box::pin(async {
            let files = self.scan().await;
            *self.seen.lock() = files.as_ref().ok().cloned();
            let files = files?;
            items(blocking(move || folder::read(&files)).await?)
        })
    }

    /// A folder that is being written counts once it stays as it is.
    fn changed(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let mut previous = self.seen.lock().clone();
            loop {
                tokio::time::sleep(POLL).await;
                let files = self.scan().await.ok();
                if files == previous && files != *self.seen.lock() {
                    return;
                }
                previous = files;
            }
        })
    }
}

/// `skill` is given for its `SKILL.md`.
fn resource(uri: String, (bytes, changed): File, skill: Option<&Skill>) -> ResourceDef {
    let (name, media_type) = (skill.map_or(uri.trim_start_matches("skill://"), Skill::name), mime_type(&uri));
    let own = uri.clone();
    let read = move || {
        ready(Ok(match str::from_utf8(&bytes) {
            Ok(text) => ResourceContents::new(&own).text(text),
            Err(_) => ResourceContents::from_bytes(&own, &bytes),
        }))
    };
    let resource = media_type.into_iter().fold(ResourceDef::new(&uri, name, read), ResourceDef::mime_type);
    // This makes an edit of any file a change of the list of resources, which is announced.
    let changed = changed.filter(|time| (SystemTime::UNIX_EPOCH..=SystemTime::now() + LONGEST_SKEW).contains(time));
    let time = changed.map(|time| Annotations::new().last_modified(humantime::format_rfc3339_millis(time).to_string()));
    let resource = time.into_iter().fold(resource, ResourceDef::annotations);
    skill.into_iter().fold(resource, |resource, skill| resource.description(skill.description()))
}

/// Answers a method whose params name a URI, or says that there is no such `noun`.
fn by_uri(request: &Request, noun: &str, answer: impl FnOnce(&str) -> Option<Value>) -> Result<Value> {
    let uri = request.params.fields.get_str("uri").unwrap_or_default();
    answer(&uri).ok_or_else(|| Error::new(ErrorKind::InvalidParams, format!("there is no {noun} at {uri:.200?}")))
}

fn items((skills, contents): Contents) -> Result<Items> {
    let entries = skills.iter().map(Json::encode).collect::<Result<Vec<_>, _>>()?;
    let pages = Pages::new(&Method::ListSkills, entries, &Limits::default());
    let items = contents.into_iter().fold(Items::new(), |items, (uri, file)| {
        let skill = skills.iter().find(|skill| skill.uri == uri);
        items.resource(resource(uri, file, skill))
    });
    let all = Arc::<[Skill]>::from(skills);
    let same = all.clone();
    let get = move |request: Request| {
        let find = |uri: &str| Some(json!({ "skill": all.iter().find(|skill| skill.uri == uri)? }));
        ready(by_uri(&request, "skill", find))
    };
    let read_directory = move |request: Request| {
        let find = |uri: &str| Some(json!({ "resources": same.iter().find_map(|skill| children(skill, uri))? }));
        ready(by_uri(&request, "folder of a skill", find))
    };
    Ok(items
        .extension(SKILLS, Map::from_iter([("directoryRead".into(), true.into())]))
        .method(Method::ListSkills.as_str(), move |request: Request| ready(pages.page(&request).map(|it| it.to_json())))
        .method(Method::GetSkill.as_str(), get)
        .method(Method::ReadDirectory.as_str(), read_directory))
}
