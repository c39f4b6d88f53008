//! The least that a server on hyper can do: read the body, and send it back.

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let answer = async |request: Request<Incoming>| {
        hyper::Result::Ok(Response::new(Full::new(request.into_body().collect().await?.to_bytes())))
    };
    bench_peers::serve(hyper::service::service_fn(answer)).await
}
