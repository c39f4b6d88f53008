use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use super::*;

fn request(method: Method, body: impl Into<Bytes>) -> Request<Bytes> {
    Request::builder().method(method).uri("http://up.test:81/mcp?a=1").body(body.into()).unwrap()
}

async fn rest(connection: &mut Connection<DuplexStream>) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    while let Some(data) = poll_fn(|cx| connection.poll_data(cx)).await? {
        all.extend(data);
    }
    Ok(all)
}

/// The status, the body and whether the connection is kept, when the server writes `step` bytes at a time and closes.
async fn exchange(method: Method, response: &str, step: usize) -> io::Result<(u16, String, bool)> {
    let ((ours, mut theirs), response) = (duplex(1 << 20), response.to_owned());
    tokio::spawn(async move {
        for piece in response.as_bytes().chunks(step) {
            theirs.write_all(piece).await?;
            tokio::task::yield_now().await;
        }
        io::Result::Ok(())
    });
    let mut connection = Connection::new(ours);
    let status = connection.send(request(method, ""), false).await?.status().as_u16();
    Ok((status, String::from_utf8(rest(&mut connection).await?).unwrap(), connection.is_reusable()))
}

#[tokio::test]
async fn a_response_reads_the_same_however_it_is_cut_up() {
    for (response, status, body, is_kept) in [
        ("1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello", 200, "hello", true),
        ("1.1 200\nContent-Length: 2, 2\nEmpty:\ncontent-length: 2\n\nhi", 200, "hi", true),
        ("1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 2\r\n\r\nhi", 200, "hi", true),
        ("1.1 200 OK\r\nConnection: x, Close\r\nContent-Length: 2\r\n\r\nhi", 200, "hi", false),
        ("1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi", 200, "hi", false),
        ("1.1 200 OK\r\n\r\nto the end", 200, "to the end", false),
        ("1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: a\r\n\r\nHTTP/1.1 204 None\r\n\r\n", 204, "", true),
        ("1.1 304 Same\r\nContent-Length: 9\r\n\r\n", 304, "", true),
        ("1.1 101 Switching\r\n\r\n", 101, "", false),
        (
            "1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2;x=y\r\na\n\r\nA\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n",
            200,
            "a\n0123456789",
            true,
        ),
        ("1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n2\r\nhi\r\n0\r\n\r\n", 200, "hi", false),
    ] {
        for step in [1, 2, 3, 7, 1000] {
            let outcome = exchange(Method::GET, &format!("HTTP/{response}"), step).await.unwrap();
            assert_eq!(outcome, (status, body.into(), is_kept), "{response:?} in steps of {step}");
        }
    }
    let head = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n";
    assert_eq!(exchange(Method::HEAD, head, 1000).await.unwrap(), (200, String::new(), true));
}

#[tokio::test]
async fn a_response_that_is_cut_off_or_malformed_is_an_error() {
    let chunked = |body: &str| format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{body}");
    let sized = |length: &str| format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\nhi");
    for (response, why) in [
        (String::new(), "closed"),
        ("HTTP/1.1 200 OK\r\nA: b".into(), "closed"),
        (sized("3"), "closed"),
        (sized("18446744073709551615"), "closed"),
        (chunked("2\r\nhi\r\n"), "closed"),
        ("SSH-2.0\r\n\r\n".into(), "not valid HTTP"),
        (sized("2, 3"), "not one number"),
        (sized("+2"), "not one number"),
        (chunked("\r\n\r\n"), "no size"),
        (chunked("fffffffffffffffff\r\n"), "no size"),
        (chunked("1\r\nhi\r\n0\r\n\r\n"), "longer than its size"),
        (chunked(&"1".repeat(2 * MAX_HEAD)), "too long"),
        (format!("HTTP/1.1 200 OK\r\nA: {}", "b".repeat(2 * MAX_HEAD)), "too long"),
    ] {
        let message = exchange(Method::GET, &response, 50_000).await.unwrap_err().to_string();
        assert!(message.contains(why), "{response:.80?}: {message}");
    }
}

#[tokio::test]
async fn what_comes_after_a_response_is_never_taken_for_the_next() {
    let response = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi";
    assert!(!exchange(Method::GET, &response.repeat(2), 1000).await.unwrap().2);

    let (ours, mut theirs) = duplex(1000);
    let mut connection = Connection::new(ours);
    assert!(connection.is_quiet());
    theirs.write_all(response.as_bytes()).await.unwrap();
    assert!(!connection.is_quiet());
    let (closed, _) = duplex(1000);
    assert!(!Connection::new(closed).is_quiet());
}

#[test]
fn a_request_has_a_host_and_its_true_length() {
    let text = |request: Request<Bytes>, has_whole_url| {
        let mut all = encode(&request, has_whole_url);
        String::from_utf8(all.copy_to_bytes(all.remaining()).into()).unwrap()
    };
    assert_eq!(text(request(Method::GET, ""), false), "GET /mcp?a=1 HTTP/1.1\r\nhost: up.test:81\r\n\r\n");
    assert!(text(request(Method::PUT, ""), true).starts_with("PUT http://up.test:81/mcp?a=1 HTTP/1.1\r\n"));
    for length in [0, 2, JOINED + 1] {
        let mut request = request(Method::POST, "a".repeat(length));
        let given = [(HOST, "other"), (CONTENT_LENGTH, "1"), (TRANSFER_ENCODING, "chunked")];
        request.headers_mut().extend(given.map(|(name, value)| (name, HeaderValue::from_static(value))));
        let head = format!("POST /mcp?a=1 HTTP/1.1\r\nhost: other\r\ncontent-length: {length}\r\n\r\n");
        assert_eq!(text(request, false), head + &"a".repeat(length));
    }
}

#[tokio::test]
async fn a_server_may_answer_before_it_has_read_the_request() {
    const LENGTH: usize = 1 << 20;
    for reads_on in [true, false] {
        let (ours, mut theirs) = duplex(1000);
        tokio::spawn(async move {
            theirs.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\n").await?;
            theirs.read_exact(&mut vec![0; if reads_on { LENGTH } else { 1 }]).await?;
            theirs.write_all(b"no").await
        });
        let mut connection = Connection::new(ours);
        assert_eq!(connection.send(request(Method::POST, vec![0; LENGTH]), false).await.unwrap().status(), 413);
        assert_eq!(rest(&mut connection).await.unwrap(), b"no");
        assert!(reads_on || !connection.is_reusable());
    }
}
