//! The planners, under clients whose steps interleave. A text is a number here, and comparing is arithmetic.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::comparison::Direction;
use super::error::Prohibition;
use super::*;
use crate::cluster::catalog::schemas::{Compatibility, Fingerprint, Mode, Reference, SchemaKind, Usage};

const LEVELS: [Compatibility; 7] = {
    use Compatibility::*;
    [None, Backward, BackwardTransitive, Forward, ForwardTransitive, Full, FullTransitive]
};

/// Neither symmetric nor transitive.
fn reads(reader: &str, writer: &str) -> bool {
    (2 * reader.parse::<u32>().unwrap() + writer.parse::<u32>().unwrap()) % 7 != 1
}

fn subject(name: &str) -> Subject {
    Subject::new(name).unwrap()
}

fn applicant(name: &str, text: String, references: Vec<Reference>, wish: Wish) -> Applicant {
    let candidate = Candidate::new(SchemaKind::Avro, text, references);
    Applicant { subject: subject(name), candidate, wish, passed: BTreeSet::new() }
}

fn apply<T>(schemas: &mut Schemas, planned: Result<(Vec<SchemaChange>, T), RegistryError>) -> Result<T, RegistryError> {
    let (changes, outcome) = planned?;
    changes.into_iter().for_each(|change| schemas.apply(change));
    Ok(outcome)
}

struct World {
    random: StdRng,
    schemas: Schemas,
    under_way: Vec<Applicant>,
    meanings: BTreeMap<SchemaId, Fingerprint>,
    seen: BTreeSet<&'static str>,
}

impl World {
    fn name(&mut self) -> &'static str {
        ["a", "b", "c"][self.random.random_range(0..3)]
    }

    fn arrive(&mut self) {
        let (name, other) = (self.name(), subject(self.name()));
        let to = Version::pick(&self.schemas, &other, Pick::Latest, true).ok().filter(|_| self.random.random_bool(0.2));
        let to = to.map(|it| Reference { name: "r".into(), subject: other, version: it.number, id: it.schema.id });
        let wish = Wish {
            id: self.random.random_bool(0.25).then(|| SchemaId(self.random.random_range(1..30))),
            version: self.random.random_bool(0.15).then(|| VersionNumber(self.random.random_range(1..6))),
            guid: None,
        };
        self.under_way.push(applicant(name, self.random.random_range(0..12).to_string(), Vec::from_iter(to), wish));
    }

    fn advance(&mut self) {
        let mut applicant = self.under_way.swap_remove(self.random.random_range(0..self.under_way.len()));
        let before = self.schemas.clone();
        let (subject, text) = (applicant.subject.clone(), applicant.candidate.text.clone());
        let outcome = match apply(&mut self.schemas, applicant.plan(&before)) {
            Ok(Step::Compare(due)) => {
                let passes = |it: &Comparison| match (it.direction, &before.by_id(it.id).unwrap().text) {
                    (Direction::Backward, old) => reads(&text, old),
                    (Direction::Forward, old) => reads(old, &text),
                };
                let outcome = if applicant.passed.is_empty() { "compared" } else { "overtaken" };
                if due.iter().all(passes) {
                    applicant.passed.extend(due);
                    self.under_way.push(applicant);
                }
                outcome
            }
            Ok(Step::Known(version)) => {
                assert_eq!((&self.schemas, &version.schema.text, version.deleted), (&before, &text, false));
                "known"
            }
            Ok(Step::Created(version)) => {
                check_admission(&before, &version);
                let stored = Version::pick(&self.schemas, &subject, Pick::Number(version.number), false).unwrap();
                assert_eq!((&stored.schema, &stored.schema.text), (&version.schema, &text));
                assert!(matches!(applicant.plan(&self.schemas), Ok((_, Step::Known(_)))));
                if applicant.wish.id.is_some() { "imported" } else { "created" }
            }
            Err(RegistryError::NotPermitted(Prohibition::IdTaken(id))) if before.by_id(id).is_none() => "retired",
            Err(RegistryError::Reference(_)) => "reference gone",
            Err(_) => "refused",
        };
        self.seen.insert(outcome);
    }

    fn delete(&mut self) {
        let number = Pick::Number(VersionNumber(self.random.random_range(1..6)));
        let version = *[None, Some(Pick::Latest), Some(number)].choose(&mut self.random).unwrap();
        let deletion = Deletion { subject: subject(self.name()), version, permanent: self.random.random() };
        let planned = deletion.plan(&self.schemas);
        match apply(&mut self.schemas, planned) {
            Ok(numbers) => numbers.into_iter().for_each(|number| {
                let left = Version::pick(&self.schemas, &deletion.subject, Pick::Number(number), true);
                assert_eq!(left.ok().map(|it| it.deleted), (!deletion.permanent).then_some(true));
                self.seen.insert(if deletion.permanent { "removed" } else { "deleted" });
            }),
            Err(RegistryError::Referenced { .. }) => _ = self.seen.insert("referenced"),
            Err(_) => {}
        }
    }

    fn adjust(&mut self) {
        let modes = [None, Some(Mode::ReadWrite), Some(Mode::ReadWrite), Some(Mode::ReadOnly), Some(Mode::Import)];
        let adjustment = match self.random.random_range(0..6) {
            0 => Adjustment::Unconfigure,
            1 | 2 => Adjustment::Mode { mode: *modes.choose(&mut self.random).unwrap(), force: true },
            _ => Adjustment::Configure { compatibility: LEVELS.choose(&mut self.random).copied(), normalize: None },
        };
        let subject = Some(subject(self.name())).filter(|_| self.random.random());
        let planned = adjustment.plan(&self.schemas, subject.as_ref());
        drop(apply(&mut self.schemas, planned));
    }

    fn check(&mut self) {
        let schemas = &self.schemas;
        let held = BTreeSet::from_iter(schemas.registrations().map(|(.., it)| it.id));
        assert_eq!(held, schemas.all().map(|schema| schema.id).collect());
        for schema in schemas.all() {
            assert_eq!(*self.meanings.entry(schema.id).or_insert(schema.fingerprint), schema.fingerprint);
            assert_eq!(schemas.by_guid(schema.guid).unwrap().fingerprint, schema.fingerprint);
            let is_live = schemas.registrations().any(|(.., it)| it.id == schema.id && !it.deleted);
            for to in &schema.references {
                let found = Version::pick(schemas, &to.subject, Pick::Number(to.version), !is_live).unwrap();
                assert_eq!(found.schema.id, to.id);
            }
        }
    }
}

/// By the state that it came into, whatever it was compared with before.
fn check_admission(before: &Schemas, version: &Version) {
    let Settings { compatibility, mode, .. } = before.settings_for(Some(&version.subject));
    assert_ne!(mode, Some(Mode::ReadOnly));
    if mode == Some(Mode::Import) {
        return;
    }
    let (level, new) = (compatibility.unwrap_or_default().to_string(), &version.schema.text);
    let earlier = Version::all(before, &version.subject, true).unwrap_or_default();
    assert_eq!(version.number.0, earlier.last().map_or(1, |last| last.number.0 + 1));
    let live = earlier.iter().rev().filter(|it| !it.deleted);
    for old in live.take(if level.ends_with("_TRANSITIVE") { usize::MAX } else { 1 }).map(|it| &it.schema.text) {
        assert!(reads(new, old) || level.starts_with("FORWARD") || level == "NONE", "{level}: {new} after {old}");
        assert!(reads(old, new) || level.starts_with("BACKWARD") || level == "NONE", "{level}: {new} after {old}");
    }
}

#[test]
fn however_clients_interleave_ids_keep_their_meaning_references_hold_and_versions_fit_their_level() {
    let mut seen = BTreeSet::new();
    for seed in 0..60 {
        let (random, schemas) = (StdRng::seed_from_u64(seed), Schemas::default());
        let mut world = World { random, schemas, under_way: Vec::new(), meanings: BTreeMap::new(), seen };
        for _ in 0..300 {
            match world.random.random_range(0..12) {
                0..=4 if !world.under_way.is_empty() => world.advance(),
                0..=8 => world.arrive(),
                9 | 10 => world.delete(),
                _ => world.adjust(),
            }
            world.check();
        }
        let checkpoint = serde_json::to_vec(&world.schemas).unwrap();
        assert_eq!(serde_json::from_slice::<Schemas>(&checkpoint).unwrap(), world.schemas, "seed {seed}");
        seen = world.seen;
    }
    assert_eq!(seen.len(), 11, "some case never came up: {seen:?}");
}

#[test]
fn a_full_registry_takes_no_new_schema_until_one_is_removed_for_good() {
    let mut schemas = Schemas::default();
    let register = |schemas: &mut Schemas, name: &str, bytes: usize| {
        let planned = applicant(name, "x".repeat(bytes), Vec::new(), Wish::default()).plan(schemas);
        apply(schemas, planned).map(drop)
    };
    register(&mut schemas, "a", Usage::MAX.bytes - 1).unwrap();
    register(&mut schemas, "b", 1).unwrap();
    register(&mut schemas, "shares-b", 1).unwrap();
    for permanent in [false, true] {
        let refusal = register(&mut schemas, "c", 2).unwrap_err().to_string();
        assert!(refusal.contains("limit of 16777216 bytes"), "{refusal}");
        let planned = Deletion { subject: subject("a"), version: None, permanent }.plan(&schemas);
        apply(&mut schemas, planned).unwrap();
    }
    register(&mut schemas, "c", 2).unwrap();
    assert_eq!(schemas.usage(), Usage { subjects: 3, versions: 3, schemas: 2, bytes: 3 });
}

#[test]
fn a_fingerprint_is_what_earlier_releases_stored() {
    let to = Reference { name: "r".into(), subject: subject("s"), version: VersionNumber(2), id: SchemaId(3) };
    let candidate = Candidate::new(SchemaKind::Json, "{}".into(), vec![to]);
    assert_eq!(candidate.fingerprint.0.to_string(), "9ae69465-e5bd-8797-bb94-bd6d78f027bf");
}
