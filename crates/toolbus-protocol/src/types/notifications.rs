//! Progress, log messages and subscriptions.

use serde_json::Value;

use super::{Map, open_enum, wire_struct};

wire_struct! {
    /// How far a request has come.
    ProgressUpdate {
        /// The work done. It grows with each update.
        progress: f64,
    } optional {
        /// The work in all.
        total: f64,
        /// What is going on.
        message: String,
    }
}

wire_struct! {
    /// A log message from a server.
    LogMessage {
        /// How severe it is.
        level: LogLevel,
        /// Text, or any other value.
        data: Value,
    } optional {
        /// The part of the server that wrote it.
        logger: String,
    }
}

open_enum! {
    /// The severities of syslog (RFC 5424).
    LogLevel {
        /// Detail for debugging.
        Debug = "debug",
        /// Normal operation.
        Info = "info",
        /// Normal but notable.
        Notice = "notice",
        /// Something may be wrong.
        Warning = "warning",
        /// An operation failed.
        Error = "error",
        /// A component failed.
        Critical = "critical",
        /// Someone must act now.
        Alert = "alert",
        /// The system is unusable.
        Emergency = "emergency",
    }
}

impl LogLevel {
    /// Whether a peer that asked for `self` wants a message at `level`. It wants unknown levels.
    pub fn admits(&self, level: &Self) -> bool {
        use LogLevel::*;
        let order = [Debug, Info, Notice, Warning, Error, Critical, Alert, Emergency];
        let rank = |level| order.iter().position(|known| known == level).unwrap_or(order.len());
        rank(level) >= rank(self)
    }
}

wire_struct! {
    /// The changes that a subscription reports.
    #[derive(Default)]
    SubscriptionFilter {} optional {
        /// Changes to the list of tools.
        tools_list_changed: bool,
        /// Changes to the list of prompts.
        prompts_list_changed: bool,
        /// Changes to the lists of resources and templates.
        resources_list_changed: bool,
        /// Changes to the content of these resources.
        resource_subscriptions: Vec<String>,
    }
}

impl SubscriptionFilter {
    /// Changes to any list.
    pub fn lists() -> Self {
        Self::new().tools_list_changed(true).prompts_list_changed(true).resources_list_changed(true)
    }

    /// The resources that are watched.
    pub fn uris(&self) -> &[String] {
        self.resource_subscriptions.as_deref().unwrap_or_default()
    }
}

wire_struct! {
    /// The params of `subscriptions/listen`, and of its acknowledgement.
    ListenParams {
        /// What is asked for, or what is granted.
        notifications: SubscriptionFilter,
    } optional {}
}
