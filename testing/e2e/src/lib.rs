//! What the tests and the processes that they start share.

mod jobs;
mod recorder;
mod sample;

pub use jobs::{Journal, jobs};
pub use recorder::{WIRE_LOG_DIR, logged, record};
pub use sample::sample;

/// Compiles and runs the Rust snippets of the README and the guides.
#[cfg(doctest)]
mod snippets {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/gateway/embedding.md")]
    struct GatewayEmbedding;
    #[doc = include_str!("../../../docs/host/auth.md")]
    struct HostAuth;
    #[doc = include_str!("../../../docs/host/clients.md")]
    struct HostClients;
    #[doc = include_str!("../../../docs/host/hosts.md")]
    struct HostHosts;
    #[doc = include_str!("../../../docs/host/tutorial.md")]
    struct HostTutorial;
    #[doc = include_str!("../../../docs/server/apps.md")]
    struct ServerApps;
    #[doc = include_str!("../../../docs/server/auth.md")]
    struct ServerAuth;
    #[doc = include_str!("../../../docs/server/coming-from.md")]
    struct ServerComingFrom;
    #[doc = include_str!("../../../docs/server/context.md")]
    struct ServerContext;
    #[doc = include_str!("../../../docs/server/filters.md")]
    struct ServerFilters;
    #[doc = include_str!("../../../docs/server/questions.md")]
    struct ServerQuestions;
    #[doc = include_str!("../../../docs/server/resources.md")]
    struct ServerResources;
    #[doc = include_str!("../../../docs/server/serving.md")]
    struct ServerServing;
    #[doc = include_str!("../../../docs/server/skills.md")]
    struct ServerSkills;
    #[doc = include_str!("../../../docs/server/tasks.md")]
    struct ServerTasks;
    #[doc = include_str!("../../../docs/server/tools.md")]
    struct ServerTools;
    #[doc = include_str!("../../../docs/server/tutorial.md")]
    struct ServerTutorial;
}
