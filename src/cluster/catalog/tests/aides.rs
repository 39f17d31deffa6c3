use std::ops::Range;

use fatwood_storage::Offset;

use super::{SHOP, apply, shop};
use crate::cluster::catalog::*;
use crate::manifest::{Name, Retention, Start};

/// The shop, with these keys in place of the model of `support`.
fn with(keys: &str) -> String {
    format!("models.next.source = 'shop/next'\n{}", SHOP.replacen("model = \"chat\"", keys, 1))
}

const AIDED: &str = "feedback = 'notes', nodes = ['gpu'], routes = [{ when = 'true', output = 'urgent' }], \
    variants = [{ model = 'chat' }, { model = 'next', shadow = true }]";

fn aided() -> Catalog {
    let mut catalog = shop();
    apply(&mut catalog, &with(AIDED)).unwrap();
    catalog
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn aides(catalog: &Catalog) -> Vec<(String, PipelineId)> {
    catalog.aides_of(&name("support")).map(|aide| (aide.name.to_string(), aide.id)).collect()
}

fn terms() -> ReplayTerms {
    ReplayTerms { model: name("next"), prompt: None, system: None, from_ms: None, to_ms: None, judge: None }
}

fn replay(catalog: &mut Catalog, terms: &ReplayTerms, output: Option<&str>) -> Result<u32, String> {
    let ranges = |end| -> Vec<Range<Offset>> { vec![Offset(2)..Offset(end), Offset(0)..Offset(0)] };
    let ranges = [(name("answers"), ranges(7)), (name("urgent"), ranges(3))];
    let planned = catalog.start_replay(&catalog.pipelines["support"], terms, output.map(name).as_ref(), &ranges);
    let (changes, number) = planned.map_err(|error| error.to_string())?;
    *catalog = catalog.after(changes);
    Ok(number)
}

fn last_told(catalog: &Catalog) -> Milestone {
    catalog.untold().last().unwrap().1.milestone.clone()
}

#[test]
fn keys_call_for_aides_which_are_printed_with_their_purpose_and_go_with_the_keys() {
    let mut catalog = shop();
    let printed = apply(&mut catalog, &with(AIDED)).unwrap();
    for line in
        ["+ pipeline support.join (joins the feedback of support)", "+ pipeline support.shadow.next (shadows support)"]
    {
        assert!(printed.contains(&line.to_owned()), "{printed:?}");
    }
    let [joiner, shadow, routed] =
        ["join", "shadow.next", "shadow.next.urgent"].map(|it| &catalog.pipelines[&*format!("support.{it}")].spec);
    assert!(joiner.nodes.is_empty() && shadow.nodes.contains("gpu"));
    assert_eq!((shadow.start, routed.start), (Start::Latest, Start::Earliest), "only one of the outputs has a past");
    assert_eq!(catalog.topics["notes"].settings.retention, Retention::Forever);
    assert_eq!(apply(&mut catalog, &with(AIDED)), Ok(vec![]));

    let printed = apply(&mut catalog, SHOP).unwrap();
    assert!(printed.contains(&"- pipeline support.join (joins the feedback of support)".to_owned()), "{printed:?}");
    assert_eq!(aides(&catalog), []);
}

#[test]
fn a_fault_in_an_aide_is_refused_under_the_key_that_calls_for_it() {
    let declared = |name: &str, output: &str| format!("pipelines.'{name}' = {{ input = 'a', output = '{output}' }}\n");
    let cases = [
        (with(&AIDED.replace("'next'", "'nxet'")), "pipelines.support.variants[1].model: no model \"nxet\""),
        (with(&AIDED.replace("'chat'", "'chta'")), "pipelines.support.variants[0].model: no model \"chta\""),
        (with(&format!("{AIDED}, tenant_models.gold = 'x'")), "pipelines.support.tenant_models.gold: no model"),
        (with(&format!("{AIDED}, include = []")), "pipelines.support.variants[1]: a shadow is asked"),
        (with(&AIDED.replace("notes", "fatwood.events")), "pipelines.support.feedback: the topic name"),
        (declared("support.join", "b"), "pipelines.support.join: the pipeline that joins the feedback of support has"),
        (declared("support.join", "b") + &with(AIDED), "pipelines.support.feedback: this needs a pipeline named"),
        (declared("more", "support.shadow"), "pipelines.more: it cannot write to \"support.shadow\""),
    ];
    let own = ["requests", "answers", "urgent", "support.dlq", "support.judged", "support.join.dlq"];
    let own = own.map(|topic| (with(&AIDED.replace("notes", topic)), "pipelines.support.feedback: feedback needs"));
    for (manifest, expected) in cases.into_iter().chain(own) {
        let message = apply(&mut aided(), &manifest).unwrap_err();
        assert!(message.starts_with(expected), "{manifest}: {message}");
    }
}

#[test]
fn a_replay_lasts_through_edits_but_another_input_makes_every_aide_anew() {
    let mut catalog = aided();
    replay(&mut catalog, &terms(), None).unwrap();
    let before = aides(&catalog);
    assert_eq!(apply(&mut catalog, &with(AIDED)), Ok(vec![]));
    apply(&mut catalog, &with(&AIDED.replace("gpu", "big"))).unwrap();
    assert_eq!((before.len(), aides(&catalog)), (5, before.clone()));
    assert!(catalog.pipelines["support.replay-1"].spec.nodes.contains("big"));

    apply(
        &mut catalog,
        &with(AIDED).replace("input = \"requests\"", "input = \"mail\"").replace("topics.requests", "topics.mail"),
    )
    .unwrap();
    let after = aides(&catalog);
    assert!(after.len() == 3 && after.iter().all(|aide| !before.contains(aide)), "{after:?}");
    assert_eq!(last_told(&catalog), Milestone::ReplayCancelled { replay: 1, model: name("next") });
    assert_eq!(replay(&mut catalog, &terms(), None), Ok(2), "the first one's topics are still there");
}

#[test]
fn only_a_replays_aide_can_be_deleted_by_itself() {
    let mut catalog = aided();
    replay(&mut catalog, &terms(), Some("again")).unwrap();
    let refusal = |kind, name| catalog.delete(kind, name).unwrap_err().to_string();
    assert!(refusal(Kind::Pipeline, "support.join").contains("goes when feedback is taken out"));
    assert!(refusal(Kind::Pipeline, "support.shadow.next").contains("goes when the shadow is taken out"));
    assert!(refusal(Kind::Topic, "notes").contains("is used by pipeline \"support\";"));
    assert!(refusal(Kind::Topic, "again").contains("`fatwood replay support --cancel 1`"));
    assert_eq!(catalog.after(catalog.delete(Kind::Pipeline, "support").unwrap()).pipelines.len(), 1);

    let catalog = catalog.after(catalog.delete(Kind::Pipeline, "support.replay-1.urgent").unwrap());
    let (pipeline, cancelled) = (&catalog.pipelines["support"], &catalog.replays(&catalog.pipelines["support"])[0]);
    assert_eq!((cancelled.state, cancelled.total, aides(&catalog).len()), (ReplayState::Cancelled, 6, 3));
    assert_eq!((catalog.finish_replay(pipeline, cancelled), catalog.cancel_replay(pipeline, 1)), (vec![], Ok(vec![])));
}

#[test]
fn replays_are_bounded_and_one_that_cannot_work_is_refused() {
    let mut catalog = aided();
    for number in 1..=30 {
        assert_eq!(replay(&mut catalog, &terms(), None), Ok(number));
        if number > 3 {
            let pipeline = &catalog.pipelines["support"];
            catalog = catalog.after(catalog.finish_replay(pipeline, catalog.replay(pipeline, number).unwrap()));
        }
    }
    let kept = Vec::from_iter(catalog.replays(&catalog.pipelines["support"]).iter().map(|replay| replay.number));
    assert_eq!(kept, Vec::from_iter((1..=3).chain(14..=30)));

    for taken in ["requests", "answers", "audited", "notes", "support.replay-1", "fatwood.events"] {
        assert!(replay(&mut catalog, &terms(), Some(taken)).unwrap_err().starts_with("output: "), "{taken}");
    }
    let long = ReplayTerms { system: Some("a".repeat(70_000)), ..terms() };
    assert!(replay(&mut catalog, &long, None).unwrap_err().starts_with("system: the limit"));
    replay(&mut catalog, &terms(), None).unwrap();
    assert!(replay(&mut catalog, &terms(), None).unwrap_err().contains("4 replays under way"));
}
