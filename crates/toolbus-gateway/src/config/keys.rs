//! Every key of `toolbus.toml`. The check for unknown keys and the JSON Schema come from here, and tests
//! hold the reader and the reference page to it.

use self::Shape::*;

/// A name, the form of its value, and what an editor shows.
pub(super) type Key = (&'static str, Shape, &'static str);

pub(super) enum Shape {
    Text,
    Flag,
    Number,
    Duration,
    Rate,
    Any,
    OneOf(&'static [&'static str]),
    List(&'static Shape),
    /// A table whose keys the user chooses.
    Named(&'static Shape),
    Table(&'static [&'static [Key]]),
    Either(&'static Shape, &'static Shape),
}

const TEXTS: Shape = List(&Text);
const CLAIMS: Shape = Named(&Any);
const PROVIDER: Key = (
    "provider",
    OneOf(&["standard", "entra", "okta", "google", "github"]),
    "Which provider it is, if its address does not show that",
);

const MAX_RESULT: Key = ("max_result_bytes", Number, "The size past which a result is cut, and read in pages");

const SEARCH: Key = ("search", Flag, "List three tools that search, describe and call the others");
const SCRIPTS: Key = ("scripts", Flag, "Offer run_script, with which a model calls its tools from JavaScript");
const ALWAYS_LISTED: Key = ("always_listed", TEXTS, "Tools that stay in the list beside those that search");

const EMBEDDINGS: &[Key] = &[
    ("model", Text, "A model on the Hugging Face hub, a folder with one, or its name at `url`"),
    ("url", Text, "A service with OpenAI's API, in place of a model in this process"),
    ("api_key", Text, "For that service"),
    ("ca", Text, "A PEM file with further certificates to trust there"),
];

pub(super) const FILE: Shape = Table(&[TOP]);

pub(super) const TOP: &[Key] = &[
    ("listen", Text, "The address and port"),
    ("allow_anonymous", Flag, "Listen beyond loopback although nobody has to sign in"),
    ("allowed_hosts", TEXTS, "Further names for the Host header"),
    ("allowed_origins", TEXTS, "Origins of web pages that may call"),
    (
        "store",
        Text,
        "Where tasks and keys are kept: \"sqlite://FILE\", \"postgres://HOST/DATABASE\", \"redis://HOST\" or \"memory\"",
    ),
    ("secret", Either(&Text, &TEXTS), "Encrypts state. Of several secrets, the first encrypts and any can decrypt"),
    ("versions", Text, "The revisions for clients, such as \"2025-06-18..\""),
    ("startup_wait", Duration, "How long a request waits for upstreams that are starting"),
    ("include", Either(&Text, &TEXTS), "Folders of .toml files, or files, with more of the config"),
    ("pins", Text, "The lock file of `toolbus pin`; tools, prompts and instructions that differ from it are withheld"),
    SEARCH,
    SCRIPTS,
    ALWAYS_LISTED,
    ("embeddings", Table(&[EMBEDDINGS]), "Search tools by meaning too"),
    ("sandbox_dir", Text, "Where confined commands have their own files"),
    ("limits", Table(&[LIMITS]), "Bounds on messages, sessions and waits"),
    ("auth", Table(&[AUTH]), "The tokens and keys that callers may send"),
    ("tls", Table(&[TLS]), "Serve HTTPS"),
    ("audit", Table(&[AUDIT]), "Write a JSON line for each call and refusal"),
    (
        "upstreams",
        Named(&Table(&[
            OF_COMMAND,
            OF_URL,
            OF_OPENAPI,
            OF_REQUESTS,
            OF_IN_PROCESS,
            OF_HOST,
            OF_ROUTE,
            OF_TRUST,
            ACCESS,
        ])),
        "The servers, by name",
    ),
    ("toolsets", Named(&Either(&TEXTS, &Table(&[TOOLSET]))), "Lists of \"upstream/name\" patterns, by name"),
    ("tenants", Named(&Table(&[TENANT])), "Who may call what, by name"),
    ("groups", Named(&Table(&[MEMBERS, GROUP])), "Further toolsets for some callers, by name"),
    ("endpoints", Named(&Table(&[ENDPOINT])), "Parts of the catalog, each at /mcp/NAME"),
    ("notifications", List(&Table(&[NOTIFICATION])), "Webhooks that are told what needs a person"),
    ("tools", Named(&Table(&[TOOL, OF_ANY_TOOL, ACCESS])), "Settings for one tool, by \"upstream/name\""),
    ("composites", Named(&Table(&[COMPOSITE, OF_ANY_TOOL, ACCESS])), "Tools made of other tools, by name"),
    ("admin", Table(&[ADMIN]), "The console and the admin API, and who may use them"),
    ("consul", Table(&[CONSUL]), "Take the healthy services that have a tag as upstreams"),
    ("kubernetes", Table(&[KUBERNETES]), "Take the Services that have a label as upstreams"),
    ("rules", List(&Table(&[RULE])), "Conditions on calls of tools"),
    ("guards", List(&Table(&[GUARD])), "What is redacted or blocked in results and arguments"),
];

const LIMITS: &[Key] = &[
    ("max_message_bytes", Number, "The size of one message"),
    ("max_bytes_in_flight", Number, "The bytes of all large messages that are being read, worked on or written"),
    ("max_check_steps", Number, "The work of checking one message against a schema, the rules or an expression"),
    ("max_connections", Number, "Open HTTP connections"),
    ("max_depth", Number, "The nesting of a message's JSON"),
    ("max_baggage_bytes", Number, "The size of a request's baggage"),
    ("max_rounds", Number, "How often one call may ask for input"),
    ("max_calls", Number, "Calls at once on one connection or in one session"),
    ("max_sessions", Number, "Legacy HTTP sessions"),
    ("max_subscriptions", Number, "Open subscriptions"),
    ("max_parked", Number, "Calls to one legacy server that wait for an answer"),
    ("max_tasks", Number, "Tasks in the store, finished ones included"),
    ("max_task_bytes", Number, "The bytes of the tasks in the store"),
    ("max_scripts", Number, "Scripts that run at a time"),
    ("script_cpu", Duration, "The CPU time of a script"),
    ("max_script_memory_bytes", Number, "The memory of a script"),
    ("max_script_calls", Number, "The calls of a script"),
    ("max_script_output_bytes", Number, "What a script returns and logs"),
    ("max_kept_result_bytes", Number, "The bytes of the results that were cut, and can still be read"),
    ("result_ttl", Duration, "How long a result that was cut is kept"),
    ("max_task_attempts", Number, "How often an idempotent task is started when its workers get lost"),
    ("max_pages", Number, "Pages read of one list"),
    ("page_size", Number, "Items on a page"),
    ("tenant_share", Number, "The percent of a shared bound that one tenant can hold"),
    ("list_rate", Rate, "One tenant's requests for lists"),
    ("task_poll_rate", Rate, "One tenant's requests about tasks that upstreams keep"),
    ("session_timeout", Duration, "When an idle legacy session ends"),
    ("input_timeout", Duration, "The wait for an answer"),
    ("task_ttl", Duration, "How long a task is kept from its creation"),
    ("lease", Duration, "How long a worker or a replica may be silent"),
    ("drain_timeout", Duration, "The wait for running calls at shutdown"),
];

const AUTH: &[Key] = &[
    ("issuer", Text, "The identity provider, as its tokens name it"),
    ("resource", Text, "The URL at which clients reach the gateway"),
    ("login", Table(&[CLIENT, LOGIN]), "The gateway's application at the issuer, with which it signs clients in"),
    PROVIDER,
    ("audiences", TEXTS, "Further audiences to accept"),
    ("jwks_url", Text, "Where the issuer's keys are"),
    ("algorithms", TEXTS, "The signature algorithms to accept"),
    ("scopes", TEXTS, "Scopes that every token needs"),
    ("implies", Named(&TEXTS), "Scopes that bring others"),
    ("tenant_claim", Text, "The claim that names the caller's tenant"),
    ("ca", Text, "A PEM file of certificates to trust for the issuer"),
    ("introspection", Table(&[CLIENT, &[("url", Text, "The introspection endpoint")]]), "Accept opaque tokens"),
    ("keys", Named(&Table(&[API_KEY])), "API keys of callers who are in no tenant"),
];

const LOGIN: &[Key] = &[
    ("scopes", TEXTS, "Further scopes to ask the issuer for"),
    ("audience", Text, "Sent to the issuer as `audience`"),
    ("claims", CLAIMS, "Claims without which nobody is let in"),
    ("token_ttl", Duration, "How long an access token lasts"),
    ("session_ttl", Duration, "How long a sign-in lasts without use"),
    ("allow_private", Flag, "Fetch clients' metadata documents from private addresses too"),
];

const MEMBERS: &[Key] = &[
    ("claims", CLAIMS, "Claims that make a token's owner a member"),
    ("members", TEXTS, "Further members, by subject, verified email or key name; \"*\" for everyone"),
];

const GROUP: &[Key] =
    &[("toolsets", TEXTS, "What its members may use"), ("tenants", TEXTS, "The only tenants in which it counts")];

const ENDPOINT: &[Key] = &[
    ("toolsets", TEXTS, "What it serves, of all that a caller is granted"),
    ("upstream", Text, "The one upstream that it serves, under that upstream's own names"),
    ("extensions", TEXTS, "Extensions of that upstream whose capability and methods pass through"),
    ("description", Text, "What it is for, on the page for employees"),
    ("instructions", Text, "For the model, in front of the upstreams' own"),
    SEARCH,
    SCRIPTS,
    ALWAYS_LISTED,
];

const NOTIFICATION: &[Key] = &[
    ("url", Text, "The webhook"),
    ("events", List(&OneOf(&["approval", "upstream", "withheld", "config", "quota"])), "What it is told of"),
    ("tenants", TEXTS, "The only tenants that it is told of"),
    ("format", OneOf(&["json", "slack", "teams"]), "The form of the message, if the URL does not show that"),
    ("secret", Text, "Signs the requests"),
    ("arguments", Flag, "Send the arguments of a call that waits for approval"),
    ("ca", Text, "A PEM file of certificates to trust for it"),
];

const API_KEY: &[Key] =
    &[("key", Text, "At least 16 characters, or \"sha256:HEX\""), ("scopes", TEXTS, "The caller's scopes")];

const CLIENT: &[Key] = &[
    ("client_id", Text, "The gateway's id at the issuer"),
    ("client_secret", Text, "Its secret"),
    ("private_key", Text, "A PEM file of the key that signs its assertions"),
    ("algorithm", Text, "That key's algorithm"),
    ("key_id", Text, "That key's id"),
];

const TLS: &[Key] = &[("certificate", Text, "A PEM file of the chain"), ("key", Text, "A PEM file of its key")];

const AUDIT: &[Key] = &[
    ("file", Text, "The file to append to"),
    ("arguments", Flag, "Record the arguments"),
    ("redact", TEXTS, "Patterns of further argument names whose values are left out"),
    ("queue_bytes", Number, "How much may wait for a slow or full disk"),
    ("when_full", OneOf(&["refuse", "drop"]), "When that is full, whether calls are refused or records are dropped"),
];

/// The first key of this table, [`OF_URL`] and [`OF_IN_PROCESS`] decides which of them applies. [`OF_OPENAPI`] and
/// [`OF_REQUESTS`] go with a URL.
pub(super) const OF_COMMAND: &[Key] = &[
    ("command", Text, "The program to start"),
    ("args", TEXTS, "Its arguments"),
    ("env", Named(&Text), "Variables to set"),
    ("env_file", Text, "A file of NAME=value lines, which `env` overrides"),
    ("inherit_env", TEXTS, "Names of variables to pass on"),
    ("cwd", Text, "Its working directory"),
    ("sandbox", Either(&Flag, &Table(&[SANDBOX])), "What it can read, write and reach; with false, it is not confined"),
];

const SANDBOX: &[Key] = &[
    ("read", TEXTS, "The only paths that it can read, besides its program and the system's files"),
    ("write", TEXTS, "The only paths that it can write, besides its own folders"),
    ("deny_read", TEXTS, "Paths that it can neither read nor write"),
    ("deny_write", TEXTS, "Paths that it cannot write"),
    ("network", Flag, "With false, it has no network"),
    ("private", OneOf(&["tenant", "principal"]), "Who shares the files in its own folders"),
];

pub(super) const OF_URL: &[Key] = &[
    ("url", Either(&Text, &TEXTS), "The endpoint, or those of its replicas"),
    ("dns_refresh", Duration, "Make a replica of each address of the name, and resolve it this often"),
    ("auth", Table(&[GRANT, CLIENT]), "How the gateway gets a token for it"),
];

/// These go with the keys of a URL, and make a REST API of it.
pub(super) const OF_OPENAPI: &[Key] = &[
    ("openapi", Text, "The file or the URL of a REST API's OpenAPI document"),
    ("operations", Table(&[OPERATIONS]), "Which of its operations become tools"),
    ("server_variables", Named(&Text), "Values for the variables in the document's server"),
    (
        "credentials",
        Either(&Text, &Named(&Text)),
        "A token for the document's security schemes, or one for each by name",
    ),
    ("origins", TEXTS, "Further origins to which the document may send the credentials"),
];

const OPERATIONS: &[Key] = &[
    ("tags", TEXTS, "Patterns of their tags; one that starts with ! excludes"),
    ("paths", TEXTS, "Patterns of their paths"),
    ("methods", TEXTS, "Their HTTP methods"),
    ("names", TEXTS, "Patterns of their operationIds or their tools' names"),
    ("deprecated", Flag, "Take deprecated ones too"),
];

pub(super) const OF_REQUESTS: &[Key] = &[
    ("headers", Named(&Text), "Headers for every request"),
    ("transport", OneOf(&["http", "sse"]), "\"sse\" skips Streamable HTTP"),
    ("ca", Text, "A PEM file of certificates to trust"),
    ("proxy", Text, "The proxy's URL, or \"\" for none"),
    ("forward_headers", TEXTS, "The caller's headers to pass on"),
];

pub(super) const OF_IN_PROCESS: &[Key] =
    &[("in_process", Flag, "The program that embeds the gateway gives it a server under this name")];

const GRANT: &[Key] = &[
    ("grant", OneOf(&["client_credentials", "login", "token_exchange", "user", "user_token"]), "Who signs in"),
    ("issuer", Text, "The only identity provider to talk to"),
    ("scopes", TEXTS, "Scopes to ask for"),
    ("tokens", Text, "The folder in which `toolbus login` saved the token"),
    PROVIDER,
    ("audience", Text, "Sent to the provider as `audience`"),
    ("assume_pkce", Flag, "Go on although the provider's metadata does not name PKCE"),
    ("authorize_url", Text, "Where users sign in, for a provider without metadata"),
    ("token_url", Text, "That provider's token endpoint"),
    ("header", Text, "The header for a user's token"),
    ("token_prefix", Text, "What goes in front of the token there"),
    ("env", Text, "The variable for a user's token"),
    ("help", Text, "Tells users how to get a token"),
    ("dpop", Flag, "Bind tokens to a key"),
    ("allow_private", Flag, "Let the upstream name a provider at a private address"),
];

const OF_HOST: &[Key] = &[
    ("versions", Text, "The revisions to speak with it"),
    ("timeout", Duration, "How long a call may go without a result or progress"),
    ("max_timeout", Duration, "How long a call may take in all"),
    ("connect_timeout", Duration, "How long starting and the handshake may take"),
    ("refresh", Duration, "How often its lists are read"),
    ("health_interval", Duration, "How often its health is checked"),
    ("validate", Flag, "Check arguments and results against its schemas"),
    ("retries", Number, "Further attempts, where they are safe"),
    ("max_concurrent", Number, "Calls at once"),
    ("breaker_failures", Number, "Failures in a row that pause its calls"),
    ("breaker_cooldown", Duration, "The length of that pause"),
    ("forward_baggage", TEXTS, "The caller's baggage keys to pass on"),
    ("roots", TEXTS, "Folders given to a legacy server that asks"),
    ("isolation", OneOf(&["session", "principal", "tenant", "shared"]), "Who shares a process or session"),
    ("max_instances", Number, "Processes or sessions for callers"),
    ("instances_per_caller", Number, "How many idle instances one caller keeps"),
    ("idle_timeout", Duration, "When an idle instance is stopped"),
    ("lists_by_caller", Flag, "Read its lists for each caller"),
];

/// These, [`OF_TRUST`] and [`ACCESS`] change nothing about a connection.
pub(super) const OF_ROUTE: &[Key] = &[
    ("enabled", Flag, "With false, it is left out"),
    ("enabled_tools", TEXTS, "Its own names of the only tools to serve"),
    ("disabled_tools", TEXTS, "Its own names of tools to leave out"),
    ("prefix", Text, "Put before the names of its tools and prompts"),
    ("keywords", TEXTS, "Further words by which tool search finds its tools"),
    (
        "variants",
        Named(&Table(&[
            &[("weight", Number, "Its percent of the principals")],
            OF_COMMAND,
            OF_URL,
            OF_OPENAPI,
            OF_REQUESTS,
            OF_HOST,
        ])),
        "Other forms of it, for a part of the callers",
    ),
];

pub(super) const OF_TRUST: &[Key] = &[
    ("trust_annotations", Flag, "Believe what its tools say of themselves"),
    ("pinned", Flag, "With false, `pins` does not apply to it"),
    MAX_RESULT,
];

pub(super) const ACCESS: &[Key] = &[
    ("scopes", TEXTS, "Scopes that a call needs"),
    ("claims", CLAIMS, "Claims without which a caller does not see it"),
];

const TOOLSET: &[Key] = &[
    ("tools", TEXTS, "\"upstream/name\" patterns; one that starts with ! excludes"),
    ("prompts", TEXTS, "\"upstream/name\" patterns"),
    ("resources", TEXTS, "\"upstream/URI\" patterns"),
];

const TENANT: &[Key] = &[
    ("keys", Either(&TEXTS, &Named(&Text)), "API keys, plain or as \"sha256:HEX\""),
    ("scopes", TEXTS, "The scopes of those keys"),
    ("claims", CLAIMS, "Claims that place a token's owner in this tenant"),
    ("toolsets", TEXTS, "What it may use"),
    ("rate", Rate, "Its calls in a period, such as \"100/s\""),
    ("max_concurrent", Number, "Its calls at once"),
    MAX_RESULT,
    ("principal_rate", Rate, "The calls of each of its principals in a period"),
    ("quota", Either(&Text, &TEXTS), "Its calls in a day or a month, such as \"10000/month\""),
    ("principal_quota", Either(&Text, &TEXTS), "The calls of each of its principals in a day or a month"),
    ("principal_max_concurrent", Number, "The calls of each of its principals at once"),
    SEARCH,
    SCRIPTS,
    ALWAYS_LISTED,
    (
        "upstreams",
        Named(&Table(&[
            &[("variant", Text, "The variant for all its callers")],
            OF_COMMAND,
            OF_URL,
            OF_OPENAPI,
            OF_REQUESTS,
            OF_HOST,
        ])),
        "Its own credentials and settings, by upstream",
    ),
];

const TOOL: &[Key] = &[
    ("name", Text, "The whole name that callers see"),
    ("fixed", Named(&Any), "Arguments that the gateway sets, and callers do not see"),
    ("hidden", TEXTS, "Arguments that callers can neither see nor send"),
];

const OF_ANY_TOOL: &[Key] = &[
    ("title", Text, "Its name for people"),
    ("description", Text, "What it does, for the model"),
    ("icons", TEXTS, "Its icons, as https: or data: URLs"),
    ("task", Flag, "Run it as a durable task for callers who can follow one"),
    ("idempotent", Flag, "Whether a call may be sent again"),
    ("rate", Rate, "Its calls in a period, such as \"10/m\""),
    ("max_concurrent", Number, "Its calls at once"),
    MAX_RESULT,
    ("per", OneOf(&["tenant", "principal", "gateway"]), "Whose calls count together toward the tool's limits"),
];

const COMPOSITE: &[Key] = &[
    ("input", Any, "The JSON Schema of its arguments"),
    ("steps", Named(&Table(&[ACTION, STEP])), "The calls that it makes, by name"),
    ("output", Any, "Its result: a CEL expression over input and steps, or a table of them"),
    ("output_schema", Any, "The JSON Schema of that"),
    ("grants", OneOf(&["caller", "own"]), "With \"own\", its steps need no toolset of the caller's"),
];

const ACTION: &[Key] =
    &[("tool", Text, "The tool to call, as \"upstream/name\""), ("args", Any, "Its arguments, each a CEL expression")];

const STEP: &[Key] = &[
    ("after", TEXTS, "Steps that must finish first, besides those that it reads"),
    ("when", Text, "A CEL condition without which it is skipped"),
    ("for_each", Any, "A CEL list; the tool is called for each `item`"),
    ("max_items", Number, "The most items in that list"),
    ("fallback", Any, "Its value if it fails, as a CEL expression"),
    ("compensate", Table(&[ACTION]), "The call that undoes it when the composite does not complete"),
];

const ADMIN: &[Key] = &[
    ("listen", Text, "The address and port"),
    ("max_approvals", Number, "Approvals in the store, until they expire"),
    ("arguments", Flag, "Show the arguments of calls in the console"),
    ("tls", Table(&[TLS]), "Serve HTTPS"),
    ("behind_proxy", Flag, "A proxy with TLS is in front, so plain HTTP may listen beyond loopback"),
    ("url", Text, "Where browsers reach it"),
    ("keys", Named(&Table(&[ADMIN_KEY, RIGHTS])), "Who may use it with a key, by name"),
    ("groups", Named(&Table(&[MEMBERS, RIGHTS])), "Who may sign in to it, by name"),
];

const ADMIN_KEY: &[Key] = &[
    ("key", Text, "At least 16 characters, or \"sha256:HEX\""),
    ("aliases", TEXTS, "Other names under which they call tools"),
];

const RIGHTS: &[Key] = &[
    ("operator", Flag, "Use all of the console, and call tools from it"),
    ("roles", TEXTS, "The roles that rules name"),
    ("tenants", TEXTS, "The tenants whose calls they see"),
];

pub(super) const CONSUL: &[Key] = &[
    ("url", Text, "Consul's HTTP API"),
    ("token", Text, "Its ACL token"),
    ("ca", Text, "A PEM file of certificates to trust for it"),
    ("datacenter", Text, "Another datacenter than the agent's"),
    ("tag", Text, "The tag of the services to take"),
    ("services", TEXTS, "Patterns of the names that they may have"),
    ("upstream", Table(&[OF_REQUESTS, OF_HOST, OF_TRUST, ACCESS]), "The settings of every such upstream"),
];

pub(super) const KUBERNETES: &[Key] = &[
    ("selector", Text, "The label selector of the Services to take"),
    ("namespaces", TEXTS, "Where to look for them, or \"*\" for everywhere"),
    ("kubeconfig", Text, "The file that says how to reach the cluster"),
    ("context", Text, "Another of its contexts than the current one"),
    ("services", TEXTS, "Patterns of the names that they may have"),
    ("upstream", Table(&[OF_REQUESTS, OF_HOST, OF_TRUST, ACCESS]), "The settings of every such upstream"),
];

const RULE: &[Key] = &[
    ("name", Text, "How the audit log and `toolbus explain` call it"),
    ("effect", OneOf(&["allow", "deny", "hide", "confirm", "approve"]), "What it does where its condition holds"),
    ("tenants", TEXTS, "The tenants that it applies to"),
    ("tools", TEXTS, "\"upstream/name\" patterns of the tools that it applies to"),
    ("when", Text, "A CEL condition over principal, tool and args"),
    ("message", Text, "What a refused caller is told, or the person who confirms or approves"),
    ("role", Text, "The role that approves"),
    ("expires", Duration, "For how long a call can be approved, and then run"),
];

const GUARD: &[Key] = &[
    ("name", Text, "How the audit log, the metrics and `toolbus explain` call it"),
    ("tenants", TEXTS, "The tenants that it applies to"),
    ("tools", TEXTS, "\"upstream/name\" patterns of what it applies to"),
    ("on", OneOf(&["results", "arguments", "both"]), "What it looks at"),
    ("redact", TEXTS, "What it replaces: secret, email, card, iban, ssn, phone or invisible"),
    ("block", TEXTS, "What makes it refuse: one of those, or the name of a pattern or a path"),
    ("patterns", Named(&Text), "Your own regular expressions, by name"),
    ("paths", Named(&Text), "JSON paths of values, by name"),
    ("webhook", Text, "The URL of a service that allows, refuses or rewrites"),
    ("secret", Text, "Signs the requests to that service"),
    ("timeout", Duration, "How long that service may take"),
    ("fail_open", Flag, "Let a call go on when that service fails"),
    ("ca", Text, "A PEM file of certificates to trust for that service"),
];

pub(super) fn names(tables: &[&[Key]]) -> Vec<&'static str> {
    tables.iter().copied().flatten().map(|(name, ..)| *name).collect()
}
