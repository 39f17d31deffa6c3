use proptest::prelude::*;

use super::*;
use crate::cluster::catalog::Kind;
use crate::manifest::Manifest;

/// One pipeline, `p`, and the models `a`, `b` and `c`.
#[derive(Default)]
struct World {
    catalog: Catalog,
    keys: String,
    /// Of the three models.
    revisions: [u8; 3],
}

impl World {
    fn with(keys: &str) -> World {
        let mut world = World::default();
        world.apply(keys);
        world
    }

    fn plan(&self) -> Vec<Change> {
        let models = ["a", "b", "c"].map(|name| format!("models.{name}.source = 'shop/{name}'\n")).concat();
        let text = format!("{models}[pipelines.p]\ninput = 'in'\noutput = 'out'\n{}", self.keys);
        let revision = |name: &Name| self.revisions[usize::from(name.as_str().as_bytes()[0] - b'a')].to_string();
        self.catalog.plan(&toml::from_str::<Manifest>(&text).unwrap(), revision).unwrap()
    }

    fn apply(&mut self, keys: &str) {
        self.keys = keys.to_owned();
        self.catalog = self.catalog.after(self.plan());
    }

    fn change_weights(&mut self, model: usize, revision: u8) {
        self.revisions[model] = revision;
        self.catalog = self.catalog.after(self.plan());
    }

    fn pipeline(&self) -> &Pipeline {
        &self.catalog.pipelines["p"]
    }

    fn lineage(&self) -> Result<&Lineage, SteerError> {
        self.catalog.lineage(self.pipeline()).ok_or(SteerError::NoModel)
    }

    fn steer(&mut self, chosen: Move) -> Result<(), SteerError> {
        self.catalog = self.catalog.after(self.catalog.steer(self.pipeline(), &chosen, "asked")?);
        Ok(())
    }

    fn promote(&mut self, wanted: Option<u32>) -> Result<(), SteerError> {
        self.steer(self.lineage()?.promotion(wanted.map(VariantId), &self.pipeline().spec)?)
    }

    fn roll_back(&mut self) -> Result<(), SteerError> {
        self.steer(self.lineage()?.rollback(&self.pipeline().spec)?)
    }

    fn tune(&mut self) -> Result<(), SteerError> {
        let (live, name) = (&self.lineage()?.live().model, self.lineage()?.next_id().model_name(&self.pipeline().name));
        let model = Model::tuned(name.parse().unwrap(), live, name, self.pipeline().id);
        self.catalog = self.catalog.after(self.catalog.add_candidate(self.pipeline(), model, 1, "it is better"));
        Ok(())
    }

    /// Those that serve, the live one first, as `id:model:percent`.
    fn cast(&self) -> String {
        let lineage = self.lineage().unwrap();
        let show = |it: &Version| {
            format!("{}:{}:{:.0}", it.id, it.model.name, 100.0 * lineage.share(it, &self.pipeline().spec))
        };
        Vec::from_iter([lineage.live()].into_iter().chain(lineage.candidates()).map(show)).join(" ")
    }
}

const NINE_TO_ONE: &str = "variants = [{ model = 'a', weight = 9 }, { model = 'b' }]";

#[test]
fn a_promotion_ends_the_experiment_and_rollbacks_go_back_one_version_at_a_time() {
    let mut world = World::with("model = 'c'");
    world.apply(NINE_TO_ONE);
    assert_eq!(world.cast(), "2:a:90 3:b:10");
    world.promote(None).unwrap();
    assert_eq!((world.cast().as_str(), world.promote(None)), ("3:b:100", Err(SteerError::NoCandidate)));
    for expected in ["2:a:100", "1:c:100"] {
        world.roll_back().unwrap();
        assert_eq!((world.cast().as_str(), world.lineage().unwrap().live().is_restored), (expected, true));
    }
    assert_eq!(world.roll_back(), Err(SteerError::NoPredecessor));
    world.promote(Some(3)).unwrap();
    assert_eq!(world.cast(), "3:b:100");
    let told = Vec::from_iter(world.catalog.untold().map(|(_, it)| serde_json::to_value(&it.milestone).unwrap()));
    let types = Vec::from_iter(told.iter().map(|it| it["type"].as_str().unwrap()));
    assert_eq!(types, ["candidate_added", "promoted", "rolled_back", "rolled_back", "promoted"]);
}

#[test]
fn without_a_candidate_a_shadow_is_promoted() {
    let mut world = World::with("variants = [{ model = 'a' }, { model = 'b', shadow = true }]");
    for _ in 0..2 {
        world.promote(None).unwrap();
        assert_eq!((world.cast().as_str(), world.promote(None)), ("2:b:100", Err(SteerError::NoCandidate)));
        world.roll_back().unwrap();
        assert_eq!(world.cast(), "1:a:100");
    }
    world.promote(None).unwrap();
    world.apply("model = 'a'");
    assert_eq!(world.cast(), "1:a:100");
}

#[test]
fn a_rollback_during_a_canary_withdraws_only_the_canary() {
    let mut world = World::with("model = 'b'");
    world.apply("model = 'a'\nrollout = {}");
    world.tune().unwrap();
    world.tune().unwrap();
    assert_eq!(world.cast(), "2:a:90 4:p.v4:10");
    world.roll_back().unwrap();
    assert_eq!(world.cast(), "2:a:100");
}

#[test]
fn a_tuned_candidate_waits_without_a_rollout_and_goes_with_the_version_that_it_beat() {
    let mut world = World::with("model = 'a'");
    world.tune().unwrap();
    assert_eq!(world.cast(), "1:a:100 2:p.v2:0");
    world.apply(&format!("{NINE_TO_ONE}\nrollout.canary = 0.5"));
    assert_eq!(world.cast(), "1:a:45 2:p.v2:50 3:b:5");
    assert!(world.lineage().unwrap().candidates().all(|it| it.entrants == 2));
    world.apply("model = 'b'");
    assert_eq!(world.cast(), "3:b:100");
}

#[test]
fn weights_whose_name_has_gone_come_back_under_their_own_and_keep_their_id() {
    let mut world = World::with("model = 'a'");
    world.change_weights(0, 1);
    assert_eq!(world.cast(), "2:a:100");
    world.roll_back().unwrap();
    assert_eq!((world.cast().as_str(), world.catalog.models["p.v1"].revision.as_str()), ("1:p.v1:100", "0"));
    assert!(world.catalog.delete(Kind::Model, "p.v1").is_err());
    world.change_weights(0, 0);
    assert_eq!(world.cast(), "1:a:100");
}

#[test]
fn a_server_keeps_its_version_when_only_its_limits_change_and_its_name_when_it_is_restored() {
    let remote = |name: &str, keys: &str| Model {
        name: name.parse().unwrap(),
        spec: toml::from_str(&format!("endpoint = 'http://127.0.0.1:1/v1'\n{keys}")).unwrap(),
        ..World::with("").catalog.models["a"].clone()
    };
    assert!(remote("a", "").answers_as(&remote("a", "concurrency = 2")));
    assert!(!remote("a", "").answers_as(&remote("b", "")));
    assert_eq!(remote("a", "").renamed("p.v1".parse().unwrap()), remote("p.v1", "name = 'a'"));
}

#[test]
fn a_pipeline_from_before_lineages_can_be_rolled_back_and_one_without_a_model_keeps_its_numbers() {
    let mut world = World::with("model = 'a'");
    world.catalog.lineages.clear();
    let seeded = world.catalog.after(world.catalog.seed_lineages());
    assert_eq!((seeded.lineage(world.pipeline()).unwrap().live().id, seeded.seed_lineages()), (VariantId(1), vec![]));
    world.apply("model = 'b'");
    world.roll_back().unwrap();
    assert_eq!(world.cast(), "1:a:100");
    world.apply("");
    assert_eq!((world.roll_back(), world.catalog.live_model(world.pipeline())), (Err(SteerError::NoModel), None));
    world.apply("model = 'c'");
    assert_eq!(world.cast(), "3:c:100");
}

#[test]
fn a_lineage_is_stored_once_a_key_needs_it_and_outlives_a_change_of_input() {
    let mut world = World::with("model = 'a'");
    world.catalog.lineages.clear();
    assert_eq!(world.plan(), vec![]);
    world.apply("model = 'a'\nrollout = {}");
    world.tune().unwrap();
    world.promote(None).unwrap();
    let text = "pipelines.p = { input = 'other', output = 'out', model = 'a' }";
    let changes = world.catalog.plan(&toml::from_str::<Manifest>(text).unwrap(), |_| String::new()).unwrap();
    world.catalog = world.catalog.after(changes);
    assert_eq!((world.cast().as_str(), world.catalog.remove_unnamed_models()), ("2:p.v2:100", vec![]));
}

#[test]
fn old_versions_are_forgotten_with_their_models() {
    let mut world = World::with("model = 'a'");
    (0..100).for_each(|_| world.tune().unwrap());
    world.catalog = world.catalog.after(world.catalog.remove_unnamed_models());
    assert_eq!((world.cast().as_str(), world.catalog.models.len()), ("1:a:100 101:p.v101:0", 3 + VERSIONS_MAX - 1));
}

const KEYS: [&str; 7] = [
    "",
    "model = 'a'",
    "model = 'b'\nrollout = {}",
    NINE_TO_ONE,
    "variants = [{ model = 'b', weight = 0 }, { model = 'a' }, { model = 'c', weight = 0 }]\nrollout = {}",
    "variants = [{ model = 'a' }, { model = 'b' }, { model = 'c' }]",
    "variants = [{ model = 'c' }, { model = 'a', weight = 3 }]\nrollout.canary = 0.3",
];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn any_history_keeps_one_version_live_and_each_id_to_its_weights(
        steps in prop::collection::vec((0..7_u8, 0..21_u8), 1..120),
    ) {
        let (mut world, mut weights) = (World::with("model = 'a'"), std::collections::BTreeMap::new());
        for (step, pick) in steps {
            let before = world.lineage().ok().map(|it| it.live().id);
            match step {
                0 => world.apply(KEYS[usize::from(pick) % KEYS.len()]),
                1 => world.change_weights(usize::from(pick % 3), pick / 7),
                2 => drop(world.roll_back()),
                3 if world.promote((pick % 2 == 0).then_some(pick.into())).is_ok() => {
                    prop_assert_eq!(world.lineage().unwrap().predecessor().map(|it| it.id), before);
                }
                _ => drop(world.tune()),
            }
            prop_assert_eq!(world.plan(), vec![], "an unchanged manifest changes nothing");
            prop_assert_eq!(world.lineage().is_ok(), !world.keys.is_empty());
            let Ok(lineage) = world.lineage() else { continue };
            let (versions, spec) = (lineage.versions(), &world.pipeline().spec);
            prop_assert!(versions.len() <= VERSIONS_MAX && versions.is_sorted_by(|a, b| a.id < b.id));
            prop_assert_eq!(versions.iter().filter(|it| it.standing == Standing::Live).count(), 1);
            prop_assert!((versions.iter().map(|it| lineage.share(it, spec)).sum::<f64>() - 1.0).abs() < 1e-9);
            for version in versions {
                prop_assert!(weights.entry(version.id).or_insert(version.model.clone()).answers_as(&version.model));
                prop_assert!(!version.serves() || world.catalog.models[&version.model.name] == version.model);
            }
        }
    }
}
