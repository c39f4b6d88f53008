//! Showing a result: its text on standard output, and anything else in files.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use toolbus::types::{CallToolResult, Content, ResourceContents};
use toolbus::{Error, Json, Payload, Result};

use crate::misuse;
use crate::terminal::{print, print_json};

#[derive(clap::Args)]
pub(super) struct Saving {
    /// Where images, audio and other binary content go. No file is overwritten
    #[arg(long, value_name = "FOLDER", default_value = ".", value_parser = folder)]
    save_to: PathBuf,
}

/// It is checked first, since the call may not be one to repeat.
fn folder(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text)).filter(|path| path.is_dir()).ok_or("there is no such folder; create it")
}

pub(super) fn decode<T: serde::de::DeserializeOwned>(result: &Payload) -> Result<T> {
    let advice =
        |error| Error::new(toolbus::ErrorKind::Protocol, format!("the result is malformed ({error}); --json shows it"));
    result.decode().map_err(advice)
}

impl Saving {
    /// `name` is the user's word for what was asked for. Files are named after it, so a server chooses no name.
    pub fn show(&self, block: &Content, name: &str) -> Result<()> {
        match block {
            Content::Text(block) => print(&block.text),
            Content::Image(image) => self.save(image.bytes(), Some(&image.mime_type), name)?,
            Content::Audio(audio) => self.save(audio.bytes(), Some(&audio.mime_type), name)?,
            Content::Resource(embedded) => self.show_resource(&embedded.resource, name)?,
            Content::Link(link) => print(&format!("[link to {}: {}]", link.name, link.uri)),
            other => print_json(&Json::encode(other)?),
        }
        Ok(())
    }

    pub fn show_resource(&self, part: &ResourceContents, name: &str) -> Result<()> {
        part.text.as_deref().map_or_else(
            || self.save(part.bytes(), part.mime_type.as_deref(), name),
            |text| {
                print(text);
                Ok(())
            },
        )
    }

    /// Fails if the tool has.
    pub fn conclude(&self, mut result: Payload, name: &str, is_json: bool) -> Result<()> {
        let has_failed = result.fields.get("isError") == Some(&Json::TRUE);
        if is_json {
            print_json(&result.to_json());
        } else {
            if result.fields.get("content").is_none_or(Json::is_null) {
                result.fields.set("content", Json::from_iter([]));
            }
            let CallToolResult { content, structured_content, .. } = &decode(&result)?;
            if has_failed && !content.is_empty() && content.iter().all(|block| block.as_text().is_some()) {
                let told = Vec::from_iter(content.iter().filter_map(Content::as_text)).join("\n");
                return Err(Error::msg(format!("the tool reports a failure: {told}")));
            }
            content.iter().try_for_each(|block| self.show(block, name))?;
            structured_content
                .iter()
                .filter(|_| content.iter().all(|block| block.as_text().is_none()))
                .for_each(print_json);
        }
        if has_failed { Err(Error::msg("the tool reports a failure")) } else { Ok(()) }
    }

    fn save(&self, bytes: Option<Vec<u8>>, media_type: Option<&str>, name: &str) -> Result<()> {
        let bytes = bytes.ok_or_else(|| Error::msg("the result has data that is not base64; --json shows it"))?;
        let last = name.rsplit(['/', ':', '\\']).find(|part| !part.is_empty()).unwrap_or_default();
        let last = last.replace(|c: char| !c.is_alphanumeric() && !"-.".contains(c), "_");
        let (stem, own) = last.trim_matches('.').rsplit_once('.').unwrap_or((last.trim_matches('.'), "bin"));
        let known = media_type.and_then(|it| mime2ext::mime2ext(it.to_lowercase())).filter(|it| *it != "bin");
        let (stem, extension) = (if stem.is_empty() { "result" } else { stem }, known.unwrap_or(own));
        for number in 1.. {
            let suffix = if number == 1 { String::new() } else { format!("-{number}") };
            let path = self.save_to.join(format!("{stem:.50}{suffix}.{extension:.10}"));
            match File::create_new(&path).and_then(|mut file| file.write_all(&bytes)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                Err(error) => {
                    return Err(misuse(format!("cannot write {} ({error}); choose another --save-to", path.display())));
                }
                Ok(()) => print(&format!(
                    "[saved {} bytes of {} as {}]",
                    bytes.len(),
                    media_type.unwrap_or("data"),
                    path.display()
                )),
            }
            break;
        }
        Ok(())
    }
}
