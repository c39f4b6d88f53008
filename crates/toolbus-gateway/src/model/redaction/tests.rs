use toolbus::Json;
use toolbus::unstable::Outline;

use super::credentials::{in_arguments, in_value};
use super::*;

fn found(text: &str) -> Vec<(&'static str, &str)> {
    let signs = Signs::of(text);
    Detector::BUILT_IN
        .iter()
        .filter(|(_, it)| it.may_find(&signs))
        .flat_map(|(name, it)| Vec::from_iter(it.find_by(text, &signs).map(|range| (*name, &text[range]))))
        .collect()
}

#[test]
fn each_detector_finds_its_kind_and_no_more_of_the_text() {
    let (token, key) = (
        format!("ghp_{}", "a1".repeat(18)),
        format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----", "Ab1/".repeat(16)),
    );
    for (kind, before, value, after) in [
        ("card", "pay ", "4111 1111 1111 1111", " 123 now"),
        ("card", "2026 ", "5555-5555-5555-4444", "."),
        ("card", r"line\n", "378282246310005", ""),
        ("iban", "to ", "DE89 3704 0044 0532 0130 00", " today"),
        ("iban", "", "gb82west12345698765432", ","),
        ("ssn", "", "078-05-1120", ""),
        ("ssn", "SSN: ", "078051120", ""),
        ("email", "<", "zoë.o'neil+x@mail.example.co.uk", ">."),
        ("email", r"one\n", "ann@example.com", ""),
        ("email", "", "ann@example.com", "(Ann)"),
        ("invisible", "a", "\u{FE01}\u{200B}\u{FE02}", ""),
        ("phone", "at ", "+44 20 7946 0958", "."),
        ("phone", "", "(415) 555-0132", ""),
        ("secret", "token=", &token, "&"),
        ("secret", "", &key, " and"),
        ("secret", "postgres://app:", "p@ss:word", "@db/orders"),
        ("secret", "Bearer ", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjMifQ.c2ln", ""),
        ("invisible", "a", "\u{E0041}\u{202E}", "b"),
    ] {
        assert_eq!(found(&format!("{before}{value}{after}")), [(kind, value)]);
    }
}

#[test]
fn code_ids_hashes_and_times_pass() {
    for text in [
        "4111 1111 1111 1112, DE88 3704 0044 0532 0130 00 and 900-12-3456",
        "git@github.com:acme/app.git react@18.2.0 icon@2x.png y = x@self.weight getty@tty1.service",
        "let pi = 0.4111111111111111; const risk-free-rate-of-return-model = 4111111111111111.5",
        "postgres://app:${PASSWORD}@db http://localhost:8080/a@b 10.200.100.1000 192.168.100.200",
        "2026-12-29T20:09:00+01:00 2026-12-29 20:09:00 +0100 1798574940 1798574940123 20261229200900",
        "🏴\u{E0067}\u{E0062}\u{E0073}\u{E0063}\u{E0074}\u{E007F} 👩\u{200D}💻 ❤\u{FE0F}",
    ] {
        assert_eq!(found(text), []);
    }
    let mut random = fastrand::Rng::with_seed(19);
    for _ in 0..20_000 {
        // Mostly digits, which is the hard case.
        let mut hex = |length| String::from_iter((0..length).map(|_| random.digit(11)));
        let text = format!("{}-{}-{}-{}-{} {}a", hex(8), hex(4), hex(4), hex(4), hex(12), hex(39));
        assert_eq!(found(&text), [], "{text}");
    }
}

struct Emails;

impl Editor for Emails {
    fn text(&mut self, text: &str, _: Option<&str>) -> Option<String> {
        Some(replace(text, Detector::Email.find(text), "X")?.0)
    }
}

#[test]
fn a_rewrite_sees_through_escapes_and_keeps_all_else() {
    for (layout, before, after) in [
        (Layout::Data, r#"{ "a@b.io": 1.50, "c\u0040d.io" : ["e\u0040f.io"] }"#, r#"{ "X": 1.50, "X 2" : ["X"] }"#),
        (Layout::Protocol, r#"[{"text":"{\"to\": \"a\\u0040b.io\"}"}]"#, r#"[{"text":"{\"to\": \"X\"}"}]"#),
        (Layout::Protocol, r#"{"uri":"a://b","blob":"YUBiLmlv"}"#, r#"{"uri":"a://b","blob":"WA=="}"#),
        (
            Layout::Protocol,
            r#"{"type":"a@b.io","_meta":{"type":"a@b.io"}}"#,
            r#"{"type":"a@b.io","_meta":{"type":"X"}}"#,
        ),
    ] {
        assert_eq!(rewrite(&before.parse().unwrap(), layout, &mut Emails).unwrap().text(), after);
    }
}

#[test]
fn a_path_names_members_indexes_and_descendants() {
    let json: Json = r#"{"a":[{"b":1},{"b":2,"c d":{"b":3}}]}"#.parse().unwrap();
    for (path, values) in
        [("$.a[1].b", "2"), ("a[*].b", "12"), ("$..b", "123"), ("$.a.*['c d'].b", "3"), ("$.b", ""), ("$", json.text())]
    {
        let mut all = String::new();
        JsonPath::parse(path).unwrap().select(Outline::new(&json).root(), &mut |node| all += node.text());
        assert_eq!(all, values, "{path}");
    }
    assert!(["$.", "$a", "$[?(@.b)]", "$[1:2]", "$['é"].iter().all(|path| JsonPath::parse(path).is_none()));
}

#[test]
fn only_credentials_count_as_credentials() {
    for (name, value, secrets) in [
        ("VENDOR_TOKEN", "plain-words", &["plain-words"][..]),
        ("X-Api-Key", "abcdef", &["abcdef"]),
        ("VENDOR", "q7Xk29fLm3Zp81Rt", &["q7Xk29fLm3Zp81Rt"]),
        ("Authorization", "Basic YW5uOmh1bnRlcjI=", &["YW5uOmh1bnRlcjI", "hunter2"]),
        ("API_URL", "https://api.example.com/v1?api_key=abc123&page=200000", &["abc123"]),
        ("DB", "Server=db;User Id=sa;Password=Hunter22!", &["Hunter22!"]),
        ("DB", "jdbc:postgresql://db/app?user=reports&password=hunter22", &["hunter22"]),
        ("DB_PASSWORD", "{.a/9xQ!z", &["{.a/9xQ!z"]),
        ("HEADERS", r#"{"all": {"Authorization": "Bearer abcdef"}}"#, &["abcdef"]),
        ("DB", "postgres://postgres:postgres@db", &[]),
        ("LOG_LEVEL", "warning", &[]),
        ("AUTH_MODE", "disabled", &[]),
        ("SORT_KEY", "created_at", &[]),
        ("DOCS", "/srv/company-docs", &[]),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/app/key.json", &[]),
        ("TEAM_ID", "q7Xk29fLm3Zp81Rt", &[]),
        ("TOKEN_URL", "https://login.example.com/token", &[]),
    ] {
        assert_eq!(in_value(name, value, true), secrets, "{name}");
    }
    let arguments = [
        "-y",
        "server",
        "--token",
        "first-one",
        "--api-key=second",
        "--header",
        "Authorization: Bearer third1",
        "/srv/docs",
    ];
    assert_eq!(in_arguments(&arguments.map(|it| (it.into(), false))), ["first-one", "second", "third1"]);
}

#[test]
fn a_key_says_what_its_value_is() {
    let access_key = "aB3/".repeat(10);
    for (detector, key, value) in [
        (Detector::Secret, "SecretAccessKey", &*access_key),
        (Detector::Ssn, "ssn", "078051120"),
        (Detector::Phone, "home_phone", "4155550132"),
    ] {
        assert_eq!(detector.find_under(key, value).pop(), Some(0..value.len()), "{key}");
        assert_eq!(detector.find(value).chain(detector.find_under("call_id", value)).count(), 0);
    }
}

#[test]
fn the_signs_of_a_text_never_rule_out_what_is_in_it() {
    let mut random = fastrand::Rng::with_seed(19);
    let numbers =
        ["4111111111111111", "078-05-1120", "+14155550132", "tel: 5 5 5 0 1 3 2", "SSN — of hers — 078051120"];
    let values = [&numbers[..], &["DE89370400440532013000", "a@b.org", "\u{200B}"]].concat();
    let (long, mut hits) = ("no digits é ".repeat(9), 0);
    let around = ["a", "Z", "abcdefg", "7", " ", " ", "\\n", "\\", "é", "_", ".", &long];
    for _ in 0..1500 {
        let text = String::from_iter((0..random.usize(..40)).map(|_| {
            let parts = if random.u8(..6) == 0 { &values[..] } else { &around[..] };
            *random.choice(parts).unwrap()
        }));
        let signs = Signs::of(&text);
        for (name, detector) in Detector::BUILT_IN.iter().filter(|(_, it)| it.find(&text).next().is_some()) {
            assert!(
                detector.may_find(&signs) && detector.find_by(&text, &signs).eq(detector.find(&text)),
                "{name} in {text:?}"
            );
            hits += 1;
        }
    }
    assert!(hits > 1500, "{hits}");
    assert_eq!(Signs::of(&"Plain words, such as abc123, and short numbers in a long sentence, such as 1042 in this, have no signs. Nothing reads them again. ".repeat(9)), Signs::default());
}
