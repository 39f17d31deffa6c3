//! Filters, values, rejections and routes.

use fatwood_storage::Offset;
use fatwood_storage::batch::Header;

use super::*;
use crate::record::prose;

fn recipe(keys: &str) -> Result<Recipe, KeyError> {
    Recipe::new(&"p".parse().unwrap(), &toml::from_str(&format!("input = 'in'\noutput = 'out'\n{keys}")).unwrap(), None)
}

fn record(value: &str) -> Record {
    let headers = vec![Header { key: "x-lang".into(), value: Some("ko".into()) }];
    Record { offset: Offset(0), timestamp: 1700, key: None, value: Some(value.to_owned().into()), headers }
}

/// The sink and the value. `None` if the record is dropped.
fn shape(keys: &str, value: &str) -> Result<Option<(usize, String)>, Failure> {
    let (recipe, record) = (recipe(keys).unwrap(), record(value));
    let reading = recipe.read(&record)?;
    let product = recipe.keeps(&reading)?.then(|| recipe.shape(&record, &reading)).transpose()?;
    Ok(product.map(|Product { sink, value }| (sink.0, String::from_utf8(value.into()).unwrap())))
}

fn value_of(expression: &str, value: &str) -> Result<String, Failure> {
    shape(&format!("value = '''{expression} '''"), value).map(|shaped| shaped.unwrap().1)
}

#[test]
fn an_expression_means_what_it_does_in_jinja() {
    let value = r#"{"n": 7, "s": " Hi ", "list": [3, 1, 2], "null": null, "deep": {"er": [{"x": 1}]}}"#;
    let cases = [
        "{'text': value.s | trim, 'in': {'key': key, 'at': timestamp}}",
        "[1 + 2 * value.n, (1 + 2) * value.n, 10 - (4 - 3), 10 - 4 - 3, -value.n ** 2, 7 // 2, 7 % 4, 1 / 4, 1e20]",
        "[value.list[1:], value.list[::-1], value.list[-1], value.list.0, value['deep'].er[0].x, (1,), ()]",
        "[1 < value.n <= 7, 3 not in value.list, 0 < 3 not in value.list, not value.null, value.n != 7]",
        "[value.n < 7, value.n <= 7.0, value.n > 7, value.n >= 7, 9 < value.n < 99, 'a' < 'b', not 1 > 2, [1] < [2]]",
        "[true or false and false, (true or false) and false, 0 or none or 'c', 'a' ~ 1 ~ (2 + 3)]",
        "['a' if value.n > 9 else 'b' if value.n > 5 else 'c', ('a' if true else 'b') if false else 'c']",
        "[value.no | default('d'), value.no is defined, value.no is not undefined, value.n is divisibleby 7]",
        "[value.s.strip().upper(), value.get('no'), value.list | sort(reverse=true) | first, range(*[1, 3]) | list]",
        r#"['"}}\\\n\u0001한👩', headers['x-lang'], dict(a=1, **{'b': 2}), 'ab' * 2, [0] * 2, -value.n | abs]"#,
    ];
    let mut plain = minijinja::Environment::new();
    plain.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    let scope = format!(r#"{{"value": {value}, "key": null, "timestamp": 1700, "headers": {{"x-lang": "ko"}}}}"#);
    let scope: minijinja::Value = serde_json::from_str(&scope).unwrap();
    for source in cases {
        let expected = plain.compile_expression(source).unwrap().eval(scope.clone()).unwrap();
        assert_eq!(value_of(source, value), Ok(serde_json::to_string(&expected).unwrap()), "{source}");
    }
}

#[test]
fn a_missing_field_is_named_with_its_key_wherever_it_is() {
    let cases = [
        ("value", "{'a': {'b': [value.no]}}", "value.no"),
        ("value", "value.no | tojson", "value.no"),
        ("value", "value.no.deeper | default(1)", "value.no"),
        ("value", "value.no.strip()", "value.no"),
        ("value", "value.list[3]", "value.list[3]"),
        ("value", "value.list | first", "value.list | first"),
        ("value", "false or value.no", "value.no"),
        ("filter", "value.no", "value.no"),
        ("filter", "value.no == 'en'", "value.no"),
        ("filter", "value.no is none", "value.no"),
        ("filter", "1 in [value.no]", "value.no"),
        ("filter", "headers['x-site'] != 'a'", r#"headers["x-site"]"#),
        ("reject", "'password' in result.text", "result.text"),
    ];
    for (key, source, field) in cases {
        let failure = shape(&format!("{key} = \"{source}\""), r#"{"list": []}"#).unwrap_err();
        let expected = Failure::new(FailureKind::Template, format!("{key}: undefined value: {field} is missing"));
        assert_eq!(failure, expected, "{source}");
    }
    let routes = "routes = [{ when = 'false', output = 'a' }, { when = 'result.n > 1', output = 'b' }]";
    assert_eq!(shape(routes, "{}").unwrap_err().message, "routes[1].when: undefined value: result.n is missing");
    assert!(value_of("value | map(attribute='a') | list", r#"[{"a": 1}, {}]"#).is_err());
    assert_eq!(shape("filter = 'value.no is defined and value.no > 1'", "{}"), Ok(None));
}

#[test]
fn values_of_different_types_have_no_order() {
    for (source, value) in [("headers['x-lang'] > 3", "1"), ("value <= 5", "null"), ("1 < value < 9", "[]")] {
        let failure = shape(&format!("filter = \"{source}\""), value).unwrap_err();
        assert!(failure.kind == FailureKind::Template && failure.message.contains("cannot compare"), "{failure:?}");
    }
    assert_eq!(shape("filter = 'value | float > 3'", r#""0""#), Ok(None));
}

#[test]
fn numbers_keep_their_digits() {
    let numbers = "[18446744073709551616,-9223372036854775809,340282366920938463463374607431768211455,\
                   1234567890123456789012345678901234567890123,0.1234567890123456789012345,1e-400,0.1,-7]";
    let value = format!(r#"{{"9 \" 1": "-2", "all": {numbers}}}"#);
    assert_eq!(value_of("value.all", &value).unwrap(), numbers);
    let worked = value_of("[value.all[0] + 1, value.all[1] | string, value.all[4] > 0.12]", &value);
    assert_eq!(worked.unwrap(), r#"[18446744073709551617,"-9223372036854775809",true]"#);
    let twins = value_of("value[0]", "[0.10000000000000000001, 0.10000000000000000002]").unwrap_err();
    assert!(twins.message.contains("differ only in their last digits"), "{twins:?}");
    assert!(value_of("value * value", "1e200").unwrap_err().message.contains("JSON has no number inf"));
    assert_eq!(shape("", " [1.10, 1e400]\n").unwrap().unwrap().1, " [1.10, 1e400]\n");
}

#[test]
fn an_expression_is_bounded() {
    for source in ["'ab' * value", "([1] * value) | list | length", "['a' * 9000000] * 2", "(1,) * value"] {
        assert_eq!(value_of(source, "99999999").unwrap_err().message, "value: it made over 16 MiB", "{source}");
    }
    let tenant = |source: &str, value| {
        let claim = recipe(&format!("tenant = \"{source}\"")).unwrap().claim(&record(value));
        claim.map(|claim| claim.unwrap().tenant.map(|name| name.to_string())).map_err(|failure| failure.message)
    };
    assert_eq!([tenant("value.t", r#"{"t": 7}"#), tenant("value.t", "{}")], [Ok(Some("7".to_owned())), Ok(None)]);
    for (source, problem) in [
        ("'a' * value", "tenant: it made over 16 MiB"),
        ("'a' * 257", "the limit is 256"),
        ("[value]", "not a text or a number"),
        ("'a' ~ headers.no", "headers.no is missing"),
    ] {
        let message = tenant(source, "99999999").unwrap_err();
        assert!(message.contains(problem), "{source}: {message}");
    }
}

#[test]
fn a_rejection_comes_before_the_routes_of_which_the_first_that_holds_wins() {
    let keys = "value = \"{'n': value * 2}\"\nreject = 'result.n > 100'\nroutes = [
        { when = 'result.n > 50', output = 'a' }, { when = 'value == 7', output = 'out' },
        { when = 'result.n > 10', output = 'b' }, { when = 'value == 0', output = 'a' }]";
    assert_eq!(["30", "7", "8", "0", "1"].map(|value| shape(keys, value).unwrap().unwrap().0), [2, 1, 3, 2, 1]);
    assert_eq!(shape(keys, "51").unwrap_err().kind, FailureKind::Rejected);
}

#[test]
fn a_mistake_in_a_key_is_refused_with_the_manifest() {
    let nested = format!("value = '1{}'", " + 1".repeat(200));
    let cases = [
        ("filter = 'result.a'", "pipelines.p.filter: this sees value, key, headers, timestamp, but not \"result\""),
        ("filter = '{{ value.a }}'", "leave out the {{ and }}"),
        ("filter = 'value.a = 1'", "pipelines.p.filter: syntax error"),
        ("filter = 'value.a == null'", "write none"),
        ("tenant = 'headers.x-tenant-id'", "write headers['x-name']"),
        ("limits.gold.weight = 2", "limits.gold: no record has a tenant"),
        ("filter = ''", "pipelines.p.filter: syntax error"),
        ("value = '1 if value'", "an if needs an else"),
        ("value = 'value | trimm'", "no filter \"trimm\""),
        (&nested, "nested over 64 levels"),
        ("routes = [{ when = 'reslt', output = 'a' }]", "routes[0].when: this sees"),
        ("format = 'text'\ntenant = 'value.a'", "pipelines.p.tenant: value.a needs format"),
        ("token_output = 't'", "token_output: this key is for a pipeline with a model"),
        ("include = []", "include: this key is for a pipeline with a model"),
        ("model = 'm'\nvalue = '1'", "value: this key is for a pipeline without a model"),
        ("guards = [{ model = 'm', label = 'l', above = 80 }]", "guards[0].above: this is a probability"),
    ];
    for (keys, expected) in cases {
        let message = recipe(keys).err().unwrap_or_else(|| panic!("{keys}: accepted")).to_string();
        assert!(message.contains(expected), "{keys}: {message}");
    }
}

#[test]
fn escapes_hide_nothing_from_a_guard() {
    assert_eq!(prose(Format::Json, br#"{"a": ["\u0062ad \"\\", 1], "c": "d"}"#), "a\nbad \"\\\nc\nd");
    for half in [r"\ud800", r"\udc00", r"\ud800\ud800", r"\ud800\n", r"\ud800 "] {
        let text = prose(Format::Json, format!(r#""{half}\u0062ad""#).as_bytes());
        assert!(text.ends_with("bad"), "{half}: {text:?}");
    }
    assert_eq!(prose(Format::Text, br#"say "a""#), r#"say "a""#);
}
