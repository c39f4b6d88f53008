//! Skills: folders of instructions that a server offers, and that a host's model follows.

mod folder;
mod frontmatter;
mod provider;
mod reading;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

pub use self::provider::Skills;
pub use self::reading::ReadSkill;
use crate::types::{Resource, Skill, SkillFile};

const NOT_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'/');

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn encoded(path: &str) -> String {
    utf8_percent_encode(path, NOT_IN_PATH).to_string()
}

/// Markdown has this type in every skill, whatever a table of endings says.
fn mime_type(path: &str) -> Option<&'static str> {
    if path.ends_with(".md") { Some("text/markdown") } else { mime_guess::from_path(path).first_raw() }
}

/// Whether these are the bytes that a skill's entry describes.
///
/// ```
/// # use toolbus::{skills, types::SkillFile};
/// assert!(!skills::is_intact(&SkillFile::new("skill://a/SKILL.md", "sha256:00", 2u64), b"hi"));
/// ```
pub fn is_intact(file: &SkillFile, bytes: &[u8]) -> bool {
    file.size == bytes.len() as u64 && file.digest == digest(bytes)
}

/// The files and folders in one folder of a skill, by its entry. `None` if it has no such folder.
///
/// ```
/// # use toolbus::{skills, types::Skill};
/// fn templates(skill: &Skill) -> usize {
///     skills::children(skill, &format!("{}/templates", skill.root())).map_or(0, |all| all.len())
/// }
/// ```
pub fn children(skill: &Skill, folder: &str) -> Option<Vec<Resource>> {
    let mut all = Vec::<Resource>::new();
    for file in skill.files().filter(|_| folder.starts_with(skill.root()))? {
        let Some(path) = file.uri.strip_prefix(folder).and_then(|rest| rest.strip_prefix('/')) else { continue };
        let name = path.split('/').next().unwrap_or(path);
        let mut child =
            Resource::new(format!("{folder}/{name}"), percent_decode_str(name).decode_utf8_lossy().to_string());
        (child.mime_type, child.size) = match name == path {
            true => (mime_type(name).map(String::from), Some(file.size)),
            false => (Some("inode/directory".into()), None),
        };
        if all.iter().all(|other| other.uri != child.uri) {
            all.push(child);
        }
    }
    Some(all).filter(|all| !all.is_empty())
}

/// Why this skill breaks the Agent Skills specification or a host's limits, if it does.
///
/// ```
/// # use toolbus::{skills, types::Skill};
/// fn usable(all: &[Skill]) -> usize {
///     all.iter().filter(|skill| skills::objection(skill).is_none()).count()
/// }
/// ```
pub fn objection(skill: &Skill) -> Option<String> {
    let (name, files) = (skill.name(), skill.files().unwrap_or_default());
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit());
    skill.fault().or_else(|| {
        Some(if name.len() > 64 || !name.split('-').all(is_word) {
            "its `name` must have at most 64 of a-z and 0-9, with single hyphens between words".into()
        } else if skill.description().chars().count() > 1024 {
            "its `description` must have at most 1,024 characters".into()
        } else {
            folder::excess(files.len(), files.iter().fold(0, |sum, file| file.size.saturating_add(sum)))?
        })
    })
}
