//! The least that a server can do: read a request, and answer with the bytes of the file `--reply`.

use std::io::{BufRead, Write};

use bench_peers::{Outcome, flag};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let reply: &'static [u8] = std::fs::read(flag("--reply").ok_or("give --reply")?)?.leak();
    let Some(address) = flag("--listen") else { return lines(reply) };
    let answer = move |request: Request<Incoming>| async move {
        request.into_body().collect().await?.to_bytes();
        let mut response = Response::new(Full::new(Bytes::from_static(reply)));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        hyper::Result::Ok(response)
    };
    bench_peers::serve(&address, hyper::service::service_fn(answer)).await
}

fn lines(reply: &[u8]) -> Outcome {
    let (mut input, line) = (std::io::stdin().lock(), [reply, b"\n"].concat());
    while let read @ [_, ..] = input.fill_buf()? {
        let (length, count) = (read.len(), read.iter().filter(|byte| **byte == b'\n').count());
        input.consume(length);
        std::io::stdout().write_all(&line.repeat(count))?;
    }
    Ok(())
}
