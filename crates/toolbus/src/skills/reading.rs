//! Reading a skill's files, with the checks that the extension demands of a host.

use serde_json::Value;

use super::{encoded, frontmatter, is_intact};
use crate::client::Client;
use crate::types::Skill;
use crate::{Error, ErrorKind, Result};

/// Reads the files of the skills that [`Client::list_skills`] and [`Client::get_skill`] give.
///
/// Each file is checked against the entry that you pass, so the read fails if the skill has changed since. In that
/// case, get its entry again. If the user had approved the skill, ask them again.
///
/// ```
/// # use toolbus::prelude::*;
/// async fn instructions(client: &Client) -> Result<()> {
///     for skill in client.list_skills().await? {
///         println!("{}", client.read_skill(&skill).await?);
///     }
///     Ok(())
/// }
/// ```
pub trait ReadSkill {
    /// The text of its `SKILL.md`.
    fn read_skill(&self, skill: &Skill) -> impl Future<Output = Result<String>> + Send;

    /// One of its files, by the path in its folder, such as `references/forms.md`.
    fn read_skill_file(&self, skill: &Skill, path: &str) -> impl Future<Output = Result<Vec<u8>>> + Send;
}

/// JSON from JavaScript has no `1.0`.
fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_same(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len() && one.iter().all(|(key, one)| other.get(key).is_some_and(|it| is_same(one, it)))
        }
        _ => one == other,
    }
}

impl ReadSkill for Client {
    async fn read_skill(&self, skill: &Skill) -> Result<String> {
        Ok(String::from_utf8(self.read_skill_file(skill, Skill::FILE).await?)?)
    }

    async fn read_skill_file(&self, skill: &Skill, path: &str) -> Result<Vec<u8>> {
        let unusable = |why: &str| {
            Error::new(ErrorKind::Protocol, format!("{path:?} of the skill {:?} is not used: {why}", skill.uri))
        };
        let path = path.trim_start_matches("./");
        let spellings = [encoded(path), path.into()].map(|path| format!("{}/{path}", skill.root()));
        let listed = skill.files().map(|all| all.iter().find(|file| spellings.contains(&file.uri)));
        let uri = match listed {
            Some(Some(file)) => &file.uri,
            None if path.split(['/', '\\']).all(|part| !["", ".", ".."].contains(&part)) => &spellings[0],
            _ => return Err(unusable("its entry has no such file")),
        };
        let contents = self.read_resource(uri).await?.contents;
        let own = contents.iter().find(|part| part.uri == *uri).or(contents.first());
        let bytes = own.and_then(|part| part.bytes()).ok_or_else(|| unusable("the server has sent no content"))?;
        if listed.flatten().is_some_and(|file| !is_intact(file, &bytes)) {
            return Err(unusable("it does not have the size and digest of its entry; get that again with `get_skill`"));
        }
        if *uri == skill.uri {
            let own = frontmatter::read(&bytes).map_err(|why| unusable(&why))?;
            if !is_same(&own.into(), &skill.frontmatter.clone().into()) {
                return Err(unusable("its frontmatter is not that of its entry"));
            }
        }
        Ok(bytes)
    }
}
