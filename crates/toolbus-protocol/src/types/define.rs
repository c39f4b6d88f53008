//! The three shapes that every wire type takes.

use serde_json::Value;

use crate::Json;

/// What a constructor or setter accepts for a field of type `T`.
///
/// This is `Into`, except that an integer literal takes the field's type.
///
/// ```
/// # use toolbus_protocol::types::{IntoField, Resource};
/// let link = Resource::new("file:///a.txt", "a").size(12); // `&str` to `String`, and 12 is a `u64`.
/// assert_eq!(link.size, Some(12));
///
/// let sizes: Vec<String> = ["48x48", "any"].into_field();
/// assert_eq!(sizes, ["48x48", "any"]);
/// ```
pub trait IntoField<T> {
    /// Converts to the field's type.
    fn into_field(self) -> T;
}

impl<T> IntoField<T> for T {
    fn into_field(self) -> T {
        self
    }
}

impl IntoField<String> for &str {
    fn into_field(self) -> String {
        self.to_owned()
    }
}

impl IntoField<String> for &String {
    fn into_field(self) -> String {
        self.clone()
    }
}

impl IntoField<Json> for Value {
    fn into_field(self) -> Json {
        self.into()
    }
}

impl<T, U: IntoField<T>, const N: usize> IntoField<Vec<T>> for [U; N] {
    fn into_field(self) -> Vec<T> {
        self.into_iter().map(IntoField::into_field).collect()
    }
}

/// A struct with a constructor for its required members and a setter for each optional one.
macro_rules! wire_struct {
    (
        $(#[$attr:meta])*
        $name:ident {
            $( $(#[doc = $doc:literal])* $field:ident $(as $key:literal)? : $ty:ty, )*
        } optional {
            $( $(#[doc = $odoc:literal])* $ofield:ident $(as $okey:literal)? : $oty:ty, )*
        }
    ) => {
        $(#[$attr])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name {
            $( $(#[doc = $doc])* $(#[serde(rename = $key)])? pub $field: $ty, )*
            $(
                $(#[doc = $odoc])*
                $(#[serde(rename = $okey)])?
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $ofield: Option<$oty>,
            )*
            /// Members that this type does not know.
            #[serde(flatten)]
            pub extra: Map,
        }

        impl $name {
            /// Starts from the required members.
            pub fn new($($field: impl $crate::types::IntoField<$ty>),*) -> Self {
                Self { $($field: $field.into_field(),)* $($ofield: None,)* extra: Map::new() }
            }

            $(
                $(#[doc = $odoc])*
                #[must_use]
                pub fn $ofield(mut self, value: impl $crate::types::IntoField<$oty>) -> Self {
                    self.$ofield = Some(value.into_field());
                    self
                }
            )*
        }
    };
}

/// An enum of strings.
macro_rules! open_enum {
    ($(#[$attr:meta])* $name:ident { $( $(#[$doc:meta])* $variant:ident = $text:literal, )* }) => {
        $(#[$attr])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $( $(#[$doc])* $variant, )*
            /// A value that this version does not know.
            Other(String),
        }

        impl $name {
            /// The value as it is written on the wire.
            pub fn as_str(&self) -> &str {
                match self {
                    $( Self::$variant => $text, )*
                    Self::Other(text) => text,
                }
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                match text {
                    $( $text => Self::$variant, )*
                    other => Self::Other(other.to_owned()),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
                String::deserialize(reader).map(|text| Self::from(&*text))
            }
        }
    };
}

/// An enum of structs, told apart by their `type` member.
///
/// serde's derived reader for tagged enums fails on floats once any crate in the build enables
/// serde_json's `arbitrary_precision`, so this one goes through a `Value`.
macro_rules! tagged_enum {
    (
        $(#[$attr:meta])*
        $name:ident { $( $(#[$doc:meta])* $variant:ident($ty:ty) = $tag:literal, )* }
    ) => {
        $(#[$attr])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize)]
        #[serde(tag = "type")]
        #[non_exhaustive]
        pub enum $name {
            $( $(#[$doc])* #[serde(rename = $tag)] $variant($ty), )*
            /// A type that this version does not know, with all its members.
            #[serde(untagged)]
            Other(Map),
        }

        $(
            impl From<$ty> for $name {
                fn from(value: $ty) -> Self {
                    Self::$variant(value)
                }
            }
        )*

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
                let mut members = Map::deserialize(reader)?;
                match members.get("type").and_then(|tag| tag.as_str()) {
                    $(
                        Some($tag) => {
                            members.remove("type");
                            serde_json::from_value(members.into())
                                .map(Self::$variant)
                                .map_err(serde::de::Error::custom)
                        }
                    )*
                    _ => Ok(Self::Other(members)),
                }
            }
        }
    };
}

pub(crate) use {open_enum, tagged_enum, wire_struct};
