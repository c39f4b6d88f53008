//! What the peers share: our own binaries' allocator, flags and tools, and a plain hyper listener.

use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::HttpService;
use hyper_util::rt::TokioIo;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

#[derive(Deserialize, JsonSchema)]
pub struct Text {
    pub text: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Speed {
    Standard,
    Express,
}

#[derive(Deserialize, JsonSchema)]
pub struct Order {
    customer: String,
    item: String,
    count: u32,
    price: f64,
    gift: bool,
    speed: Speed,
    tags: Vec<String>,
    note: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Quote {
    customer: String,
    item: String,
    total: f64,
    speed: Speed,
    tags: Vec<String>,
    note: Option<String>,
}

pub fn quote(Order { customer, item, count, price, gift, speed, tags, note }: Order) -> Quote {
    Quote { customer, item, total: f64::from(count) * price + f64::from(gift), speed, tags, note }
}

pub fn flag(name: &str) -> Option<String> {
    std::env::args().skip_while(|word| word != name).nth(1)
}

/// The name, description and schema of each tool that `--tools` adds.
pub fn typical() -> impl Iterator<Item = (String, String, Map<String, Value>)> {
    (0..flag("--tools").map_or(0, |count| count.parse().expect("a count"))).map(|number: usize| {
        let schema = include_str!("../../ours/typical.json").replace("NUMBER", &number.to_string());
        let description = format!("Search table {number}, and return the newest records first.");
        (format!("tool_{number}"), description, serde_json::from_str(&schema).expect("the file is JSON"))
    })
}

pub async fn serve<S>(address: &str, service: S) -> Outcome
where
    S: HttpService<Incoming, Future: Send, ResBody: Body<Data: Send> + Send + 'static> + Clone + Send + 'static,
    S::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
    <S::ResBody as Body>::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let listener = tokio::net::TcpListener::bind(address).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
    }
}
