//! Each kind of content, from tools, prompts and resources.

use toolbus::prelude::*;
use toolbus::types::{self, Audio, Image, PromptMessage, ResourceContents};

/// One grey pixel, and a sound of no length.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==";
const WAV: &str = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA=";

pub struct Content;

fn image() -> Image {
    Image::new(PNG, "image/png")
}

fn embedded(uri: &str, mime_type: &str, text: &str) -> ResourceContents {
    ResourceContents::new(uri).mime_type(mime_type).text(text)
}

#[items]
impl Content {
    /// Return text.
    #[tool]
    async fn test_simple_text() -> &'static str {
        "This is a simple text response for testing."
    }

    /// Return an image.
    #[tool]
    async fn test_image_content() -> Image {
        image()
    }

    /// Return a sound.
    #[tool]
    async fn test_audio_content() -> Audio {
        Audio::new(WAV, "audio/wav")
    }

    /// Return a resource.
    #[tool]
    async fn test_embedded_resource() -> ResourceContents {
        embedded("test://embedded-resource", "text/plain", "This is an embedded resource content.")
    }

    /// Return text, an image and a resource.
    #[tool]
    async fn test_multiple_content_types() -> Vec<types::Content> {
        let data = embedded("test://mixed-content-resource", "application/json", r#"{"test":"data","value":123}"#);
        vec!["Multiple content types test:".into(), image().into(), data.into()]
    }

    /// Fail.
    #[tool]
    async fn test_error_handling() -> Result<()> {
        Err(Error::msg("This tool intentionally returns an error for testing"))
    }

    /// Fixed text.
    #[resource("test://static-text")]
    async fn static_text() -> &'static str {
        "This is the content of the static text resource."
    }

    /// A fixed image.
    #[resource("test://static-binary", mime_type = "image/png")]
    async fn static_binary() -> Option<Vec<u8>> {
        image().bytes()
    }

    /// Text that can be watched.
    #[resource("test://watched-resource")]
    async fn watched() -> &'static str {
        "Nothing has changed."
    }

    /// Data for any id.
    #[resource("test://template/{id}/data", mime_type = "application/json")]
    async fn data(id: String) -> toolbus::serde_json::Value {
        json!({ "id": id, "templateTest": true, "data": format!("Data for ID: {id}") })
    }

    /// Fixed text.
    #[prompt]
    async fn test_simple_prompt() -> &'static str {
        "This is a simple prompt for testing."
    }

    /// Repeat two arguments.
    #[prompt]
    async fn test_prompt_with_arguments(arg1: String, arg2: String) -> String {
        format!("Prompt with arguments: arg1='{arg1}', arg2='{arg2}'")
    }

    /// Embed a resource.
    #[prompt]
    async fn test_prompt_with_embedded_resource(#[arg(rename = "resourceUri")] uri: &str) -> Vec<PromptMessage> {
        let resource = embedded(uri, "text/plain", "Embedded resource content for testing.");
        vec![PromptMessage::user(resource), PromptMessage::user("Please process the embedded resource above.")]
    }

    /// Show an image.
    #[prompt]
    async fn test_prompt_with_image() -> Vec<PromptMessage> {
        vec![PromptMessage::user(image()), PromptMessage::user("Please analyze the image above.")]
    }
}
