use std::time::Duration;

use fatwood_engine::Task;
use fatwood_storage::Offset;
use fatwood_storage::batch::Record;
use futures::FutureExt;

use super::*;
use crate::pipeline::failure::Halt;
use crate::pipeline::recipe::Recipe;

const USER: &str = "lookup.user = { table = 'users', key = 'value.id' }\n";
const STATS: &str = "lookup.stats = { feast = 'http://127.0.0.1:1', features = ['a:b'], entities.id = 'value.id' }\n";

fn recipe(keys: &str) -> Result<Recipe, String> {
    let spec = toml::from_str(&format!("input = 'in'\noutput = 'out'\nmodel = 'm'\n{keys}")).unwrap();
    Recipe::new(&"p".parse().unwrap(), &spec, Some(Task::Generate)).map_err(|error| error.to_string())
}

/// What the first look-up asks, for a record with this `id`.
fn asked(keys: &str, id: &str) -> Result<Option<String>, String> {
    let value = Some(format!(r#"{{"id": {id}}}"#).into());
    let record = Record { offset: Offset(0), timestamp: 0, key: None, value, headers: Vec::new() };
    let recipe = recipe(keys)?;
    let reading = recipe.read(&record).unwrap();
    Ok(match recipe.plan.unwrap().rounds[0][0].query(reading.scope(), &reading.decoded).map_err(|it| it.message)? {
        Query::Void => None,
        Query::Row { key, .. } => Some(key),
        Query::Features(entities) => Some(entities[0].get().to_owned()),
        Query::Passages { query, .. } => Some(query),
    })
}

#[test]
fn a_key_is_a_texts_characters_or_a_numbers_digits() {
    let long = "123456789012345678901234567890123456789012345";
    let ids = [r#""a\"é""#, "7", r#""7""#, "-1.5", long, r#"{"a": [1, "b"]}"#];
    let keys = ids.map(|id| asked(USER, id).unwrap().unwrap());
    assert_eq!(keys, ["a\"é", "7", "7", "-1.5", long, r#"{"a":[1,"b"]}"#]);
    assert_eq!([asked(USER, "null"), asked(STATS, "null")], [Ok(None), Ok(None)]);
    let too_long = asked(USER, &format!("{:?}", "x".repeat(20_000))).unwrap_err();
    assert_eq!(too_long, "lookup.user.key: it gives 20002 bytes, and the limit is 16384");
}

#[test]
fn an_entity_keeps_its_type_and_is_not_left_for_feast_to_round() {
    for id in ["7", r#""7""#, "-9007199254740993", r#""7.0""#] {
        assert_eq!(asked(STATS, id).unwrap().unwrap(), id);
    }
    assert_eq!(asked(STATS, "7.0").unwrap().unwrap(), "7");
    for id in ["1.5", "true", "[1]"] {
        assert_eq!(asked(STATS, id).unwrap_err(), "lookup.stats.entities.id: an entity is a text or a whole number");
    }
}

#[test]
fn each_want_comes_in_the_first_round_after_those_that_it_uses() {
    let rounds = |keys: &str| {
        let plan = recipe(&format!("{USER}{STATS}prompt = '{{{{ passages }}}}'\n{keys}")).unwrap().plan.unwrap();
        let names = |round: &Vec<Want>| Vec::from_iter(round.iter().map(|want| want.name.as_str())).join(" ");
        Vec::from_iter(plan.rounds.iter().map(names))
    };
    assert_eq!(rounds("retrieve = { index = 'd', query = '{{ value.user }}' }"), ["stats user passages"]);
    let chained = "lookup.city = { table = 'cities', key = 'user.city' }\nretrieve.index = 'd'\n";
    for using in ["retrieve.query = '{{ city.name }}'", "retrieve.query = '{{ key }}'\nretrieve.filter.a = 'city.a'"] {
        assert_eq!(rounds(&format!("{chained}{using}")), ["stats user", "city", "passages"]);
    }
    assert!(recipe("").unwrap().plan.is_none());
}

#[test]
fn a_name_is_refused_where_it_is_not_known_yet() {
    let refusal = |keys: &str| recipe(&format!("{USER}{keys}")).map(drop).unwrap_err();
    let early = "this is worked out before \"user\" is known, and sees only value, key, headers, timestamp";
    assert_eq!(refusal("filter = 'user.plan'"), format!("pipelines.p.filter: {early}"));
    assert_eq!(refusal("tenant = 'user.plan'"), format!("pipelines.p.tenant: {early}"));
    let searches_for_its_own = "prompt = '{{ passages }}'\nretrieve = { index = 'd', query = '{{ passages }}' }";
    assert!(refusal(searches_for_its_own).contains("before \"passages\" is known"));
    assert!(refusal("prompt = '{{ usr }}'").ends_with("timestamp, user, but not \"usr\"; did you mean \"user\"?"));
    assert!(refusal("prompt = '{{ passages }}'").contains("but not \"passages\""));
    let circle = "lookup.a = { table = 't', key = 'b.id' }\nlookup.b = { table = 't', key = 'a.id ~ user.id' }";
    assert_eq!(refusal(circle), "pipelines.p.lookup: none of these can be first: a needs b, b needs a");
    assert!(recipe(&format!("{USER}prompt = '{{{{ user }}}}'\nreject = 'user.name in result.text'")).is_ok());
}

#[tokio::test]
async fn a_wait_shows_only_while_it_is_unusually_long() {
    let waits = Waits::default();
    let watching = async {
        let early = waits.longest();
        while waits.longest().is_none() {
            tokio::task::yield_now().await;
        }
        (early, waits.longest())
    };
    let seen = waits.during(watching, Duration::from_millis(1), || "why".to_owned()).await;
    assert_eq!((seen, waits.longest()), ((None, Some("why".to_owned())), None));
}

#[tokio::test]
async fn records_are_charged_for_what_recent_ones_fetched_and_the_pool_has_a_bound() {
    let space = Space::new(true);
    let take = || tokio::task::unconstrained(space.hold(CONTEXT_BYTES_MAX, PATIENCE)).now_or_never();
    let held = Vec::from_iter(std::iter::from_fn(take));
    assert_eq!((held.len(), space.expected_bytes()), (72, CONTEXT_BYTES_MAX));
    assert!(matches!(space.hold(1, Duration::from_millis(1)).await, Err(Halt::Crowded)));
    drop(held);
    for _ in 0..1000 {
        drop(space.hold(500, PATIENCE).await.unwrap());
    }
    assert_eq!([space.expected_bytes(), Space::new(false).expected_bytes()], [500, 0]);
}
