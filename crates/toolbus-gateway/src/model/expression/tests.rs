use serde_json::Value;

use super::*;

async fn outcome(source: &str, arguments: &Value) -> Result<bool, String> {
    let (condition, mut facts) = (Condition::compile(source).unwrap(), Facts::default());
    facts.set("args", arguments.clone().into());
    let outcome = toolbus::unstable::overload::steps::metered(None, 5_000_000, || condition.holds(&facts)).await;
    outcome.unwrap_or_else(|| Err("spent".into()))
}

#[tokio::test]
async fn reading_in_part_and_counting_change_no_outcome() {
    let arguments = json!({
        "n": 5, "text": "a,B\n", "none": null, "tags": ["x", "y", "x"], "map": { "a": { "b": 1 }, "c": [2] },
        "rows": [{ "id": 1, "tags": ["p"] }, { "id": 2, "tags": [], "note": "z" }],
    });
    let whole = Json::from(arguments.clone());
    let mut plain = Context::with_env(ENVIRONMENT.clone());
    let mut all = Reads::default();
    all.is_whole = true;
    plain.add_variable_as_val("args", values::from_json((&whole).into(), &all, Rounds::All).unwrap());
    for source in [
        "args.n > 4 && args['n'] == 5 && args.?n.orValue(0) == 5 && args[?'gone'].orValue(1) == 1 && args.none == null",
        "has(args.map.a.b) && !has(args.map.a.z) && 'c' in args.map && !('b' in args.map) && 'y' in args.tags",
        "size(args) == 6 && args.map.size() == 2 && size(args.rows) == 2 && size(args.text) == 4",
        "args.rows.all(r, r.id > 0) && args.rows.exists(r, has(r.note)) && args.rows.exists_one(r, 'p' in r.tags)",
        "args.rows.filter(r, r.id == 2)[0].note == 'z' && args.rows.map(r, r.id) == [1, 2] && args.rows[1].id == 2",
        "args.map.all(k, args.map[k] != null) && args.all(args, size(args) > 0) && args.map.a == {'b': 1}",
        "args.rows.exists(r, r.tags.exists(r, r == 'p')) && args.rows.sortBy(r, -r.id)[0].note == 'z'",
        "args.?map.a.b.orValue(0) == 1 && args.?rows[0].id.value() == 1 && (args.n > 1 ? args.map : {}).c == [2]",
        "args.text.lowerAscii().trim().split(',') == ['a', 'b'] && args.tags.distinct().join('') == 'xy'",
        "args.text.matches('^a,') && matches(args.text, args.tags[0] + '|B') && args.text.replace('a', 'c').startsWith('c')",
        "math.greatest(args.n, 7) == 7 && lists.range(args.n).size() == 5 && args.tags + ['z'] != args.tags",
        "args.rows.all(r, r.note == 'z')",
        "args.n.matches('5')",
        "args.rows.id == 1",
        "args.tags.exists(tag, tag.size() > 1)",
    ] {
        let expected = ENVIRONMENT.compile(source).unwrap().execute(&plain).ok().map(|it| it == cel::Value::Bool(true));
        assert_eq!(outcome(source, &arguments).await.ok(), expected, "{source}");
        assert!(expected == Some(true) || !source.contains("&&"), "{source}");
    }
}

#[tokio::test]
async fn work_that_outgrows_its_input_runs_out() {
    let words = |start: usize| Vec::from_iter((start..start + 2000).map(|number| format!("w{number}")));
    let arguments = json!({ "to": words(0), "blocked": words(2000), "text": "a".repeat(20_000) });
    for source in [
        "args.to.exists(x, x in args.blocked)",
        "args.to.exists(x, args.blocked.exists(y, x == y)) || true",
        "args.to.map(x, args.text).size() > 0",
        "args.to.exists(x, args.text.matches(x))",
        "args.text.replace('a', args.text) == ''",
        "args.to.join(args.text) == ''",
        "(args.to + args.blocked).distinct() == []",
        "args.text.indexOf(args.text.substring(10000) + 'b') > 0",
        "lists.range(1000000) == []",
    ] {
        assert_eq!(outcome(source, &arguments).await, Err("spent".into()), "{source}");
    }
    for source in
        ["!args.to.exists(x, x.matches('^/etc/.*'))", "args.to.map(x, x + 'a').filter(x, x != '').size() == 2000"]
    {
        assert_eq!(outcome(source, &arguments).await, Ok(true), "{source}");
    }
}

#[tokio::test]
async fn a_conversion_takes_all_of_its_text_or_fails() {
    for (function, fit, unfit) in [
        (
            "duration",
            &["1h30m", "-1.5s", "0", "100ms"][..],
            &["1h 30m", "6months", "1h0", "1d", "", "infs", "1h-59m", "5"][..],
        ),
        ("double", &["1.5", "-2e3"], &["NaN", "inf", "1e999", "1.5x", " 1"]),
        ("int", &["-5"], &["5x", "5.0", "0x5", ""]),
        ("uint", &["5"], &["5u", "-5"]),
        ("bool", &["true"], &["true!", "yes"]),
        ("timestamp", &["2026-01-01T00:00:00Z"], &["2026-01-01T00:00:00Z and later", "2026-01-01T00"]),
    ] {
        for text in fit.iter().chain(unfit) {
            let outcome = outcome(&format!("{function}(args.x) != null"), &json!({ "x": text })).await;
            assert_eq!(outcome.is_ok(), fit.contains(text), "{function}({text:?}): {outcome:?}");
        }
    }
    let told = Condition::compile("duration(args.ttl) > duration('1h 30m')").err().unwrap();
    assert!(told.contains("1h30m"), "{told}");
}

#[test]
fn what_is_decided_directly_is_what_the_library_decides() {
    let mut random = fastrand::Rng::with_seed(26);
    let literals = ["1", "-2", "true", "false", "'ab'", "'é'", "''", "1.0", "null"];
    let values =
        r#"1 -2 -0 1.0 1e0 9223372036854775808 true false null "ab" "a\u0062c" "é" "" [] ["ab",1] [1.0] {} {"ab":1}"#;
    let (values, mut decided) = (Vec::from_iter(values.split(' ')), 0);
    for _ in 0..400 {
        let mut atom = || {
            let path = random.choice(["args.a", "args.b", "args.a.ab", "args.gone"]).unwrap();
            let [literal, other] = [(); 2].map(|()| random.choice(literals).unwrap());
            let (operator, method) = (
                random.choice(["==", "!=", "<", "<=", ">", ">="]),
                random.choice(["startsWith", "endsWith", "contains"]),
            );
            match random.u8(..7) {
                0 => format!("has({path})"),
                1 => format!("{path}.{}({literal})", method.unwrap()),
                2 => format!("{path} in [{literal}, {other}]"),
                3 => format!("{literal} in {path}"),
                4 => path.into(),
                _ => format!("{path} {} {literal}", operator.unwrap()),
            }
        };
        let [a, b, c] = [atom(), atom(), atom()];
        let source = random.choice([a.clone(), format!("!({a}) || {b}"), format!("{a} && ({b} || {c})")]).unwrap();
        let Ok(condition) = Condition::compile(&source) else { continue };
        for _ in 0..40 {
            let ([a, b], mut facts) = ([(); 2].map(|()| random.choice(&values).unwrap()), Facts::default());
            facts.set("args", format!(r#"{{"a":{a},"b":{b}}}"#).parse().unwrap());
            if let Some(holds) = condition.expression.test.as_ref().and_then(|test| test.decide(&facts)) {
                assert_eq!(condition.evaluate(&facts), Ok(holds), "{source} with {a} and {b}");
                decided += 1;
            }
        }
    }
    assert!(decided > 1000, "{decided}");
}
