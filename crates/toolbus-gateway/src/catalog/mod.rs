//! From what servers list to what one caller sees.
//!
//! A [`Listing`] is what a server said. An [`Offer`] is that under the config's names and settings.
//! A [`View`] joins the offers that a caller may see.

pub(crate) mod discovery;
mod item;
pub(crate) mod names;
mod offer;
mod resources;
mod view;

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

use toolbus::toolkit::List;
use toolbus::types::DiscoverResult;
use toolbus::{Change, Method, Versions};

pub(crate) use self::item::{Hints, Item, Tasking};
pub(crate) use self::offer::Offer;
pub(crate) use self::resources::Claim;
pub(crate) use self::view::{View, Views};

pub(crate) const LISTS: [Method; 4] = toolbus::toolkit::Catalog::LISTS;

pub(crate) struct Listing {
    pub server: DiscoverResult,
    /// In the order of [`LISTS`], where they have been read.
    pub lists: [Option<Arc<List>>; 4],
}

impl Listing {
    /// Whether the server is reached through the adapter for a handshake.
    pub fn is_adapted(&self) -> bool {
        !Versions::default()
            .modern()
            .any(|modern| self.server.supported_versions.iter().any(|name| name == modern.as_str()))
    }
}

/// Templates count as resources.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Kind {
    Tool,
    Prompt,
    Resource,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Tool, Self::Prompt, Self::Resource];

    pub fn of_list(list: &Method) -> Option<Self> {
        let change = Change::of_list(list)?;
        Self::ALL.into_iter().find(|kind| kind.change() == change)
    }

    pub fn change(self) -> Change {
        match self {
            Self::Tool => Change::Tools,
            Self::Prompt => Change::Prompts,
            Self::Resource => Change::Resources,
        }
    }

    pub fn plural(self) -> &'static str {
        ["tools", "prompts", "resources"][self as usize]
    }

    pub fn noun(self) -> &'static str {
        self.plural().trim_end_matches('s')
    }
}

/// A hash with a secret key, so that nobody can make two values collide.
pub(crate) fn digest(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}
