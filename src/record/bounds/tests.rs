use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fatwood_storage::Offset;
use fatwood_storage::batch::Record;
use minijinja::{Environment, UndefinedBehavior};

use super::*;
use crate::manifest::Format;
use crate::record::{Decoded, Expression, Scope, Sight, Template};

/// As the docs state it.
const MEMORY_BYTES_MAX: isize = 256 << 20;
const VALUE: &str =
    r#"{"n": 3, "s": "a b,c", "list": [3, 1, 2], "map": {"k": 1, "é": [2]}, "rows": [{"a": 1}, {"a": 1}]}"#;

thread_local! {
    /// What the thread holds, and the most that it has.
    static HELD_BYTES: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system allocator unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (now, peak) = HELD_BYTES.get();
        let now = now + layout.size() as isize;
        HELD_BYTES.set((now, peak.max(now)));
        // SAFETY: the caller's guarantees are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let (now, peak) = HELD_BYTES.get();
        HELD_BYTES.set((now - layout.size() as isize, peak));
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn scope() -> Scope {
    let record = Record { offset: Offset(0), timestamp: 0, key: None, value: None, headers: Vec::new() };
    Scope::of(&record, &Decoded::new(Format::Json, VALUE.as_bytes()).unwrap()).unwrap()
}

fn render(source: &str) -> Result<String, String> {
    Template::compile(source, Format::Json).and_then(|it| it.render(&scope())).map_err(|error| error.to_string())
}

/// It must be refused by a limit, within `bytes_max`, and leave nothing behind.
#[track_caller]
fn assert_refused(source: &str, bytes_max: isize, run: impl Fn(&str) -> Result<String, String>) {
    HELD_BYTES.set((0, 0));
    let message = run(source).map(|text| text.len()).expect_err(source);
    let (left, peak) = HELD_BYTES.get();
    let limits = ["over 16 MiB", "steps", "levels deep", "cannot be put into", "names have at most"];
    assert!(limits.iter().any(|limit| message.contains(limit)), "{source}: {message}");
    assert!(peak < bytes_max && left < 1 << 20, "{source} took {} MiB, and kept {left} bytes", peak >> 20);
}

#[test]
fn what_would_be_huge_is_refused_before_it_is_made() {
    // `T` is a text of a megabyte, and `L` a list that has it ten times.
    let sources = [
        "T | replace('a', T)",
        "T | replace('', L, count=none)",
        "T.replace('a', 'b' * 50)",
        "range(99999) | join(T)",
        "range(99999) | join(none, d=L)",
        "T.join(range(99999))",
        "([1e300] * 200000) | join",
        "('\\n' * 99999) | indent(width=500, blank=true)",
        "'%60000000s' | format(1)",
        "'%(a%)-.60000000f' | format({'a%': 1.5})",
        "('%(a)s' * 9999) | format(a=T)",
        "'{:}>9999999999}'.format(1)",
        "'{:.9999999999f}'.format(1.5)",
        "('{0}' * 9999).format(T)",
        "'{}'.format(a=L, b=L, c=L, d=L, e=L, f=L)",
        "'ab' * 30000000",
        "(1,) * 1900000",
        "[[1] * 99999999] ~ ''",
        "[[[T] * 9] * 9] * 9 in 'text'",
        "[L, L] | string",
        "{'a': L, 'b': L} | tojson",
        "dict(a=L, b=L) | upper",
        "(L + L) is startingwith 'a'",
        "L | chain(L) | safe",
        "[[[1]] * 9999] | tojson(indent=99999)",
        "[] | tojson(9999999999)",
        "('<' * 16000000) | tojson",
        "('\"' * 16000000) | escape",
        "['\\u0001' * 16000000] | trim",
        "debug(L, L)",
        "('a' * 9000000) | split('')",
        "('a,' * 4000000).split(',')",
        "('\\n' * 9000000) | lines",
        "('\\n' * 9000000).splitlines(true)",
        "[1] | slice(1900000)",
        "[1] | batch(9999999, 0)",
        "([[1]] * 99999) | map('batch', 1024)",
        "range(99999) | zip(*['a' * 99999] * 99)",
        "range(99) | map('default', T) | map('string') | map('replace', '', T)",
        "[[T]] | map('map', 'replace', 'a', T)",
        "range(99999) | map(attribute='no', default=T)",
        "([{'a': T}] * 9) | sort(attribute='a,' * 999)",
        "range(99999) | list * 99",
    ];
    let evaluate = |source: &str| {
        let expression = Expression::compile(source, Format::Json, Sight::Record);
        expression.and_then(|it| it.holds(&scope())).map(|it| it.to_string()).map_err(|error| error.to_string())
    };
    for source in sources {
        let source = source.replace('L', "([T] * 10)").replace('T', "('a' * 1000000)");
        assert_refused(&source, 3 * BYTES_MAX as isize + (20 << 20), evaluate);
        assert_refused(&format!("{{{{ {source} }}}}"), 3 * BYTES_MAX as isize + (20 << 20), render);
    }
    let folded = (0..40).fold("'\\\\'".to_owned(), |inner, _| format!("[{inner}] ~ ''"));
    assert_refused(&format!("{{{{ {folded} }}}}"), MEMORY_BYTES_MAX, render);
}

#[test]
fn what_grows_in_a_loop_stays_within_the_bound() {
    let rounds = [
        ("'ab'", "{% set ns.x = ns.x ~ ns.x %}"),
        ("'ab'", "{% set ns.x %}{{ ns.x }}{{ ns.x }}{% endset %}"),
        ("[1]", "{% set ns.x = ns.x + ns.x %}"),
        ("[1]", "{% set ns.x = ns.x | chain(ns.x) %}"),
        ("'a' * 9999", "{% set ns.x = ns.x, ns.x %}"),
        ("'a' * 9999", "{% set ns.x, ns.y = [[ns.x, ns.x], 1] %}"),
        ("[]", "{% set ns.x = [ns.x] %}"),
        ("[1]", "{% set ns.x = ns.x[0:] | reverse %}{% set ns.y = ns.x[::-1] * 1 %}"),
        ("[]", "{% set ns.x = [ns.x, [1] | batch(300000, 0)] %}"),
        ("'a' * 9000000", "{% set ns.y = ns.x %}{% set ns.z = ns.x %}{{ ns ~ '' }}"),
        ("'a' * 9000000", "{% set y %}{{ ns.x }}{{ ns.x }}{{ ns.x }}{{ ns.x }}{% endset %}{{ y[::-1] }}"),
        ("'ΐ' * 8000000", "{% set y = ns.x | upper %}"),
        ("'a' * 16000000", "{% set y %}{{ ns.x }}{{ ns.x }}{{ ns.x }}{{ ns.x }}{% endset %}"),
        ("'\"' * 16000000", "{% autoescape true %}{% set y %}{{ ns.x }}{% endset %}{% endautoescape %}"),
        ("'a' * 2000000", "{% set ns.y = ns %}"),
        ("'a' * 2000000", "{% set ns.y | default(ns, true) %}{% endset %}"),
        ("'a' * 2000000", "{% set ns.y = loop %}"),
        ("'a' * 2000000", "{% set ns.y = namespace(inner=ns) %}"),
        ("'a' * 2000000", "{{ loop.changed(loop, ns.x) }}"),
        ("'a' * 9000000", "{{ loop.cycle(a=ns.x, b=ns.x) ~ '' }}"),
        ("{'a' * 99999: 1}", "{% set y = namespace(ns.x) %}"),
    ];
    for (first, round) in rounds {
        let source = format!("{{% set ns = namespace(x={first}) %}}{{% for _ in range(99999) %}}{round}{{% endfor %}}");
        assert_refused(&source, MEMORY_BYTES_MAX, render);
    }
}

#[test]
fn a_template_means_what_it_does_in_jinja() {
    let row = format!("{{{{ value.s{} }}}}", " + 'é'".repeat(200));
    let sources = [
        "é {{ 1 + 2 * value.n - 4 }} {{ (value.n + 1) * (2) * -value.n ** 2 / 4 * 2 }} {{ 'é*' * value.n ~ 1 }}",
        "{{[value.n,[value.s]][1][0][::-1][1:]}}{{(value.list)[::2]}}{{value.list[1:]|first*2}}{{{'a':value.n}.a}}",
        "{{ 3 is in[value.n] }}{{ 1 if false else(value.n,) }}{{ value.list + [value.n] + value.list }}{{ [0] * 2 }}",
        "{% set a, b = value.n, [value.s] %}{% set c = (a, b) %}{% set d = a, %}{{ a }}{{ b }}{{ c }}{{ d }}",
        "{% set ns = namespace(n=0, all=[]) %}{% for x in value.list if x * 2 > 2 -%}\n {%- set ns.n=ns.n+x -%} \n\
         {% set ns.all, ns.last = ns.all + [x], x %}{% else %}no{% endfor %} {{ ns.n }}{{ ns.all }}{{ ns.last }}",
        "{% set ns = namespace() %}{% set ns.a | upper | trim -%} é {%- endset -%} {% set ns.b%}b{% endset %}{{ ns }}",
        "{% macro m(a, b=[value.n] * 2) %}{{ a + b }}{{ caller(1) }}{% endmacro %}\
         {% call(x) m([value.s]) %}{{ x * 2 }}{% endcall %}{% filter replace('a', 'b') | upper %}a{% endfilter %}",
        "{% for row in value.rows %}{{ loop.changed(row.a) }}{{ loop.cycle(*['x', value.s]) }}{% endfor %}",
        "{% for k, v in value.map.items() %}{{ k }}={{ v }}{% endfor %}{{ value.map | items | list }}\
         {% for group in value.rows | groupby('a') %}{{ group.grouper }}{{ group.list[1:] }}{% endfor %}",
        "{{ value.list | map('string') | map('int') | zip(value.s) | list }}{{ value.list | batch(2, 0) }}\
         {{ value.map | chain({'z': 1}) | tojson(indent=1) }}{{ value.list | chain([7]) | join(d='-') }}",
        "{{ 'order 123456789: %5s%%' | format(value.n) }}{{ 'id: 123456789 {0:>4}{a}'.format(1, a=2) }}\
         {{ ','.join(value.s.split()) }}{{ value.s | indent(2, true) }}{{ value.map.get('k') }}{{ dict(a=1) | pprint }}",
        "{% with a = [value.n] %}{% autoescape true %}{{ ('<' | safe) + '<' }}{% endautoescape %}{{ a }}{% endwith %}",
        "upper_bounded_range {% raw %}{{ [a] * 2 }}{% endraw %}{# [a] #}{{ ('a' * 8000000) | replace('b', 'c' * 9999) | length }}\n",
        &row,
    ];
    let mut plain = Environment::new();
    plain.set_undefined_behavior(UndefinedBehavior::Strict);
    plain.set_unknown_method_callback(pycompat::unknown_method_callback);
    for source in sources {
        assert_eq!(render(source), Ok(plain.render_str(source, scope().names).unwrap()), "{source}");
    }
}

#[test]
fn a_mistake_is_named_as_it_was_written() {
    for (source, expected) in [
        ("\n{{ value.no * 2 }}", "`value.no` is undefined (in prompt:2)"),
        ("{{ value.no | upper }}", "`value.no` is undefined"),
        ("{{ (value.list | sort)[9] }}", "undefined"),
        ("{{ value.s * value.s }}", "multiplied with integers (in prompt:1)"),
        ("{{ value.s | center(9) }}", "there is no filter \"center\""),
        ("{% include 'prompt' %}", "no other templates"),
        ("{% set _fatwood_held_hold = 1 %}{{ value }}", "is reserved"),
    ] {
        let message = render(source).unwrap_err();
        assert!(message.contains(expected), "{source}: {message}");
    }
}
