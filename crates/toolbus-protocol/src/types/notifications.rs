//! Progress, log messages and subscriptions.

use serde_json::Value;

use super::{Map, open_enum, wire_struct};

wire_struct! {
    /// How far a request has come.
    ///
    /// ```
    /// # use toolbus_protocol::types::ProgressUpdate;
    /// let update = ProgressUpdate::new(3.0).total(12.0).message("Exporting March");
    /// assert_eq!(update.total.map(|total| update.progress / total), Some(0.25));
    /// ```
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
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{LogLevel, LogMessage};
    /// let message = LogMessage::new(LogLevel::Warning, json!("stock is low")).logger("inventory");
    /// assert_eq!(json!(message), json!({ "level": "warning", "data": "stock is low", "logger": "inventory" }));
    /// ```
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
    ///
    /// ```
    /// # use toolbus_protocol::types::LogLevel;
    /// let wanted = LogLevel::Warning;
    /// assert!(wanted.admits(&LogLevel::Error));
    /// assert!(!wanted.admits(&LogLevel::Info));
    /// ```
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
    ///
    /// ```
    /// # use toolbus_protocol::types::SubscriptionFilter;
    /// let filter = SubscriptionFilter::lists().resource_subscriptions(["orders://A-1"]);
    /// assert_eq!(filter.tools_list_changed, Some(true));
    /// assert_eq!(filter.uris(), ["orders://A-1"]);
    /// ```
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
        /// Changes to these tasks.
        task_ids: Vec<String>,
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
    ///
    /// ```
    /// # use serde_json::json;
    /// # use toolbus_protocol::types::{ListenParams, SubscriptionFilter};
    /// let params = ListenParams::new(SubscriptionFilter::new().tools_list_changed(true));
    /// assert_eq!(json!(params), json!({ "notifications": { "toolsListChanged": true } }));
    /// ```
    ListenParams {
        /// What is asked for, or what is granted.
        notifications: SubscriptionFilter,
    } optional {}
}
