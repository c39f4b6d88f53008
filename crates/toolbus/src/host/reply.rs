//! A tool's result, reduced to what models take.

use crate::Error;
use crate::types::{CallToolResult, Content, EmbeddedResource, Image};

/// Each of the APIs takes these.
const IMAGE_TYPES: [&str; 3] = ["image/jpeg", "image/png", "image/webp"];

/// A tool's result as text and images. Audio and other files are named in the text.
///
/// ```
/// # use toolbus::{host::Reply, types::CallToolResult};
/// assert_eq!(Reply::from(CallToolResult::default()).text, "The tool has run, and has returned nothing.");
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The result's text. It is never empty, and it marks where each image belongs.
    pub text: String,
    /// The result's images in JPEG, PNG or WebP.
    pub images: Vec<Image>,
    /// Whether the tool has failed.
    pub is_error: bool,
}

impl Reply {
    pub(super) fn failure(error: &Error) -> Self {
        Self { text: format!("{error:#}"), images: Vec::new(), is_error: true }
    }

    /// The text, for an API that has no other way to say that a tool has failed.
    pub fn marked_text(&self) -> String {
        format!("{}{}", if self.is_error { "Error: " } else { "" }, self.text)
    }
}

fn image(block: &Content) -> Option<Image> {
    let image = match block {
        Content::Image(image) => image.clone(),
        Content::Resource(EmbeddedResource { resource, .. }) => {
            Image::new(resource.blob.clone()?, resource.mime_type.clone()?)
        }
        _ => return None,
    };
    Some(image).filter(|image| IMAGE_TYPES.contains(&&*image.mime_type))
}

impl From<CallToolResult> for Reply {
    fn from(result: CallToolResult) -> Self {
        let mut lines =
            Vec::from_iter(result.content.iter().map(Content::to_text).filter(|text| !text.trim().is_empty()));
        if result.content.iter().all(|block| block.as_text().is_none_or(|text| text.trim().is_empty())) {
            lines
                .extend(result.structured_content.iter().filter(|data| !data.is_null()).map(|data| data.text().into()));
        }
        let nothing =
            if result.failed() { "The tool has failed." } else { "The tool has run, and has returned nothing." };
        Self {
            text: if lines.is_empty() { nothing.into() } else { lines.join("\n") },
            images: result.content.iter().filter_map(image).collect(),
            is_error: result.failed(),
        }
    }
}
