//! Icons (SEP-973).

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Map, open_enum, wire_struct};

const MEDIA_TYPES: [&str; 5] = ["image/png", "image/jpeg", "image/jpg", "image/svg+xml", "image/webp"];

wire_struct! {
    /// An icon.
    ///
    /// ```
    /// # use toolbus_protocol::types::Icon;
    /// assert!(Icon::new("https://example.com/shop.png").sizes(["48x48"]).is_safe());
    /// assert!(!Icon::new("file:///shop.png").is_safe());
    /// ```
    Icon {
        /// An `https:` URL or a `data:` URI.
        src: String,
    } optional {
        /// The media type, where `src` does not tell.
        mime_type: String,
        /// Sizes such as `48x48`, or `any` for a scalable icon.
        sizes: Vec<String>,
        /// The background that it was drawn for.
        theme: Theme,
    }
}

open_enum! {
    /// A background.
    ///
    /// ```
    /// # use toolbus_protocol::types::{Icon, Theme};
    /// let icons = [
    ///     Icon::new("https://example.com/day.png").theme(Theme::Light),
    ///     Icon::new("https://example.com/night.png").theme(Theme::Dark),
    /// ];
    /// assert_eq!(Icon::best(&icons, 48, &Theme::Dark), Some(&icons[1]));
    /// ```
    Theme {
        /// A light background.
        Light = "light",
        /// A dark background.
        Dark = "dark",
    }
}

impl Icon {
    /// Embeds the bytes of a PNG, JPEG, SVG or WebP file as a `data:` URI, usually from
    /// `include_bytes!`. Other bytes make an icon that is not [safe](Icon::is_safe), which a
    /// server refuses at start-up.
    ///
    /// ```
    /// # use toolbus_protocol::types::Icon;
    /// let icon = Icon::embed(br#"<svg xmlns="http://www.w3.org/2000/svg"/>"#);
    /// assert_eq!(icon.mime_type.as_deref(), Some("image/svg+xml"));
    /// ```
    pub fn embed(file: impl AsRef<[u8]>) -> Self {
        let file = file.as_ref();
        let media_type = sniff(file).unwrap_or("application/octet-stream");
        let icon =
            Self::new(format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(file))).mime_type(media_type);
        if media_type == "image/svg+xml" { icon.sizes(["any"]) } else { icon }
    }

    /// Whether this is a PNG, JPEG, SVG or WebP image, at an `https:` URL or in a `data:` URI.
    /// An SVG image can still hold scripts, so show it only as an image.
    pub fn is_safe(&self) -> bool {
        let known = |media_type: &str| MEDIA_TYPES.iter().any(|known| known.eq_ignore_ascii_case(media_type));
        let source = match self.src.split_once(':') {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => rest.len() > 2 && rest.starts_with("//"),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("data") => {
                rest.split([';', ',']).next().is_some_and(known)
            }
            _ => false,
        };
        source && self.mime_type.as_deref().is_none_or(known)
    }

    /// The image in a `data:` URI, if that is base64 and its content is of the type that it claims.
    ///
    /// ```
    /// # use toolbus_protocol::types::Icon;
    /// assert_eq!(Icon::embed("<svg/>").bytes().as_deref(), Some(&b"<svg/>"[..]));
    /// assert_eq!(Icon::new("data:image/png;base64,PHN2Zy8+").bytes(), None);
    /// ```
    pub fn bytes(&self) -> Option<Vec<u8>> {
        let (head, data) = self.src.split_once(',').filter(|_| self.is_safe())?;
        let head = head.to_ascii_lowercase().replace("image/jpg", "image/jpeg");
        let claimed = head.strip_prefix("data:")?.strip_suffix(";base64")?.split(';').next();
        BASE64_STANDARD.decode(data).ok().filter(|file| sniff(file) == claimed)
    }

    /// The best [safe](Icon::is_safe) icon to show `pixels` wide on this background.
    ///
    /// The theme counts first. Then comes the exact size, a scalable icon, the nearest larger
    /// one, one of unknown size, and the nearest smaller one.
    ///
    /// ```
    /// # use toolbus_protocol::types::{Icon, Theme};
    /// let icons = [Icon::new("file:///a.png"), Icon::new("https://example.com/a.png").sizes(["64x64"])];
    /// assert_eq!(Icon::best(&icons, 48, &Theme::Dark), Some(&icons[1]));
    /// ```
    pub fn best<'a>(icons: &'a [Self], pixels: u32, theme: &Theme) -> Option<&'a Self> {
        const UNKNOWN: (u8, u32) = (3, 0);
        let fit = |size: &String| match size.split(['x', 'X']).next().and_then(|width| width.parse::<u32>().ok()) {
            Some(width) if width == pixels => (0, 0),
            None if size == "any" => (1, 0),
            Some(width) if width > pixels => (2, width - pixels),
            None => UNKNOWN,
            Some(width) => (4, pixels - width),
        };
        icons.iter().filter(|icon| icon.is_safe()).min_by_key(|icon| {
            let theme = icon.theme.as_ref().map_or(1, |own| if own == theme { 0 } else { 2 });
            (theme, icon.sizes.iter().flatten().map(fit).min().unwrap_or(UNKNOWN))
        })
    }
}

impl From<&str> for Icon {
    fn from(src: &str) -> Self {
        Self::new(src)
    }
}

fn sniff(file: &[u8]) -> Option<&'static str> {
    match file {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => memchr::memmem::find(file, b"<svg").map(|_| "image/svg+xml"),
    }
}
