//! `toolbus login`.

use std::path::PathBuf;

use toolbus::auth::{Auth, Credentials, FileStore, OAuth, Vendor};
use toolbus::client::Client;
use toolbus::transport::Http;
use toolbus::{Error, ErrorKind, Result};

use crate::terminal::say;

#[derive(clap::Args)]
#[command(after_help = "Example:
  toolbus login https://orders.example.com/mcp --scope orders:write

The token is saved in TOOLBUS_TOKENS, or else in ~/.local/state/toolbus/tokens. An upstream with
auth = { grant = \"login\" } uses and refreshes it.")]
pub(crate) struct Login {
    /// The MCP server's URL
    url: String,
    /// Sign in to a REST API, for an upstream with `openapi`
    #[arg(long, requires = "issuer")]
    api: bool,
    /// Ask for this scope besides those that the server names
    #[arg(long)]
    scope: Vec<String>,
    /// The id of a client that is already registered. Its secret is read from TOOLBUS_CLIENT_SECRET
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Use the redirect URI http://127.0.0.1:PORT/callback [default: any free port]
    #[arg(long, default_value = "0", hide_default_value = true)]
    port: u16,
    /// Accept only the authorization server with this issuer
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// Sign in even if the provider's metadata does not list PKCE. Entra and Cognito need this
    #[arg(long)]
    assume_pkce: bool,
    /// Send this as the `audience` parameter. Auth0 needs it
    #[arg(long)]
    audience: Option<String>,
    /// The vendor of the identity provider, if its address does not show it
    #[arg(long, value_parser = Vendor::NAMED.map(|(name, _)| name))]
    provider: Option<String>,
    /// Allow an authorization server at a private address
    #[arg(long)]
    allow_private: bool,
    /// A PEM file of certificates to trust besides the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

impl Login {
    pub async fn run(self) -> Result<()> {
        let mut oauth = OAuth::browser().anew().store(FileStore::for_user()?).redirect_port(self.port);
        oauth = self.scope.iter().fold(oauth, |oauth, scope| oauth.scope(scope));
        oauth = self.issuer.as_deref().into_iter().fold(oauth, OAuth::issuer);
        oauth = if self.allow_private { oauth.allow_private() } else { oauth };
        oauth = if self.assume_pkce { oauth.assume_pkce() } else { oauth };
        oauth = self.audience.as_deref().into_iter().fold(oauth, OAuth::audience);
        let vendor = Vendor::NAMED.into_iter().filter(|(name, _)| Some(*name) == self.provider.as_deref());
        oauth = vendor.fold(oauth, |oauth, (_, vendor)| oauth.vendor(vendor));
        if let Some(id) = &self.client_id {
            let secret = std::env::var("TOOLBUS_CLIENT_SECRET");
            if secret.is_ok() && self.issuer.is_none() {
                let message = "with TOOLBUS_CLIENT_SECRET, give --issuer too, so that the server cannot choose who gets the secret";
                return Err(Error::new(ErrorKind::Setup, message));
            }
            oauth = oauth.client(secret.map_or(Credentials::public(id), |secret| Credentials::secret(id, &secret)));
        }
        let mut http = Http::new(&self.url);
        if let Some(path) = &self.ca {
            let pem = crate::read_file(path)?;
            (oauth, http) = (oauth.extra_ca(pem.clone()), http.extra_ca(pem));
        }
        if self.api {
            let authorizer = oauth.for_api().for_server(&self.url);
            authorizer.authorize(&Default::default(), &self.url.parse()?, &mut Default::default()).await?;
            say("Signed in.\n");
            return Ok(());
        }
        let tools = match list(http.clone()).await {
            Ok(_) => list(http.auth(oauth.eager())).await.map_err(|error| {
                error.context("the server lists its tools without a sign-in, and signing in anyway failed")
            })?,
            Err(error) if error.kind() != ErrorKind::Unauthorized => return Err(error),
            Err(_) => list(http.auth(oauth)).await.map_err(|error| {
                error.context("signing in failed; if the server takes keys, set TOOLBUS_TOKEN to yours instead")
            })?,
        };
        say(&format!("Signed in. The server lists {tools} tools.\n"));
        Ok(())
    }
}

/// Some servers ask for a token only after the handshake.
async fn list(http: Http) -> Result<usize> {
    let client = Client::builder("toolbus", env!("CARGO_PKG_VERSION")).connect(http).await?;
    let tools = if client.server().capabilities.tools.is_some() { client.list_tools().await } else { Ok(Vec::new()) };
    client.close().await;
    Ok(tools?.len())
}
