//! Whether one JSON Schema allows all that another does. Where that cannot be shown, the answer is no.
//!
//! So a property cannot be added to an open content model, whose writers may have used its name for anything, nor be
//! removed from a closed one. As in Confluent's registry, a `oneOf` counts as an `anyOf`, and a property may become
//! required if it has a default.

use std::collections::{HashMap, HashSet};

use regex::{Regex, RegexBuilder};

use super::keywords::{self, QUOTED_BYTES_MAX};
use super::{JsonSchema, Node, NodeId, Type};
use crate::record::schemas::clip;
use crate::record::schemas::effort::{Effort, Obstacles, Spent};

const DEPTH_MAX: usize = 200;
const PATTERN_BYTES_MAX: usize = 256 << 10;
const PATTERN_STEPS: usize = 20_000;

/// A node, and the schema that its ids are of.
#[derive(Clone, Copy)]
struct At<'a>(&'a JsonSchema, NodeId);

/// One demand of a reader's node.
#[derive(Clone, Copy)]
enum Demand<'a> {
    Keywords,
    OneOf(&'a [NodeId]),
}

enum Stop {
    Obstacle { path: String, problem: String },
    Spent,
}

type Claim = (*const Node, *const Node, Type);
type Proof = Result<(), Stop>;

struct Prover<'a> {
    effort: Effort,
    depth: usize,
    /// Those under way count as true, which ends a cycle. If one fails, all since are withdrawn.
    claims: HashSet<Claim>,
    trail: Vec<Claim>,
    patterns: HashMap<&'a str, Option<Regex>>,
}

pub fn compare(reader: &JsonSchema, writer: &JsonSchema, found: &mut Obstacles) -> Result<(), Spent> {
    let (claims, patterns) = Default::default();
    let mut prover = Prover { effort: Effort::OF_COMPARING, depth: 0, claims, trail: Vec::new(), patterns };
    match prover.covers(At(reader, reader.root), At(writer, writer.root)) {
        Ok(()) => {}
        Err(Stop::Obstacle { path, problem }) => found.add(format_args!("at #{path}: {problem}")),
        Err(Stop::Spent) => return Err(Spent),
    }
    Ok(())
}

impl<'a> Prover<'a> {
    fn covers(&mut self, reader: At<'a>, writer: At<'a>) -> Proof {
        Type::ALL.into_iter().try_for_each(|of| self.covers_type(reader, writer, of))
    }

    fn covers_type(&mut self, reader: At<'a>, writer: At<'a>, of: Type) -> Proof {
        self.effort.spend(1)?;
        let (own, claim): (_, Claim) = (reader.node(), (reader.node(), writer.node(), of));
        if reader.1 == NodeId::ANY || !writer.node().admits(of) || !self.claims.insert(claim) {
            return Ok(());
        }
        let start = self.trail.len();
        self.trail.push(claim);
        let proof = self.deeper(|prover| {
            prover.meets(reader, Demand::Keywords, writer, of)?;
            own.parts.iter().try_for_each(|&part| prover.covers_type(reader.to(part), writer, of))?;
            own.choices.iter().try_for_each(|branches| prover.meets(reader, Demand::OneOf(branches), writer, of))
        });
        if proof.is_err() {
            for withdrawn in self.trail.drain(start..) {
                self.claims.remove(&withdrawn);
            }
        }
        proof
    }

    /// The writer's values fit its own keywords, each of its parts, and one branch of each choice. Any one will do.
    fn meets(&mut self, reader: At<'a>, demand: Demand<'a>, writer: At<'a>, of: Type) -> Proof {
        self.effort.spend(1)?;
        let theirs = writer.node();
        if !theirs.admits(of) {
            return Ok(());
        }
        let mut proof = match demand {
            Demand::Keywords => self.keywords(reader, writer, of),
            Demand::OneOf(branches) => {
                let mut proof = obstacle(format!("no branch of the reader's allows the type {}", of.word()));
                for &branch in branches {
                    self.effort.spend(1)?;
                    if reader.to(branch).node().admits(of) {
                        proof = otherwise(proof, || self.covers_type(reader.to(branch), writer, of));
                    }
                }
                proof
            }
        };
        for branches in theirs.parts.chunks(1).chain(theirs.choices.iter().map(Vec::as_slice)) {
            self.effort.spend(1)?;
            let all =
                |prover: &mut Self| branches.iter().try_for_each(|&it| prover.meets(reader, demand, writer.to(it), of));
            proof = otherwise(proof, || self.deeper(all));
        }
        proof
    }

    fn keywords(&mut self, reader: At<'a>, writer: At<'a>, of: Type) -> Proof {
        let (own, theirs) = (reader.node(), writer.node());
        self.effort.spend(keywords::steps(own) + keywords::steps(theirs))?;
        keywords::narrowing(own, theirs, of).map_or(Ok(()), obstacle)?;
        match (own.not, theirs.not) {
            (Some(own), Some(theirs)) => self.covers(writer.to(theirs), reader.to(own)).map_err(within("not", ""))?,
            (Some(_), None) => return obstacle("the reader has a not, and the writer has none".into()),
            (None, _) => {}
        }
        for (keyword, (text, targets)) in &own.opaque {
            let unsure =
                || obstacle(format!("what the change does to {keyword} cannot be told, so it counts as incompatible"));
            let Some((_, their_targets)) = theirs.opaque.get(keyword).filter(|(it, _)| it == text) else {
                return unsure();
            };
            for (&one, &other) in targets.iter().zip(their_targets) {
                let (one, other) = (reader.to(one), writer.to(other));
                otherwise(self.covers(one, other).and_then(|()| self.covers(other, one)), unsure)?;
            }
            // What these apply to depends on all that is beside them.
            if keyword.starts_with("unevaluated") {
                otherwise(self.covers_type(writer, reader, of), unsure)?;
            }
        }
        match of {
            Type::Object => self.properties(reader, writer),
            Type::Array => (0..=own.first_items.len().max(theirs.first_items.len()))
                .try_for_each(|place| self.covers(reader.item(place), writer.item(place)).map_err(within("items", ""))),
            _ => Ok(()),
        }
    }

    fn properties(&mut self, reader: At<'a>, writer: At<'a>) -> Proof {
        let (own, theirs) = (reader.node(), writer.node());
        for name in own.required.difference(&theirs.required) {
            if own.properties.get(name).is_none_or(|&id| reader.to(id).node().default.is_none()) {
                let problem = "the reader requires it, without a default, and the writer does not";
                return obstacle(problem.into()).map_err(within("properties", name));
            }
        }
        for name in own.properties.keys().chain(theirs.properties.keys().filter(|it| !own.properties.contains_key(*it)))
        {
            let given = self.governing(writer, own, name)?;
            for wanted in self.governing(reader, theirs, name)? {
                let mut proof = self.covers(wanted, given[0]);
                for &other in &given[1..] {
                    proof = otherwise(proof, || self.covers(wanted, other));
                }
                if given[0].1 == NodeId::ANY && !theirs.properties.contains_key(name) {
                    let problem = "only the reader has it, and the writer's content model is open, so its records may \
                                   hold anything there; a model is closed by \"additionalProperties\": false";
                    proof = otherwise(proof, || obstacle(problem.into()));
                } else if wanted.allows_nothing() && !own.properties.contains_key(name) {
                    let problem = "only the writer has it, and the reader's content model is closed";
                    proof = otherwise(proof, || obstacle(problem.into()));
                }
                proof.map_err(within("properties", name))?;
            }
        }
        let (own_rest, their_rest) = (reader.to(own.other_properties), writer.to(theirs.other_properties));
        for (pattern, &wanted) in &own.pattern_properties {
            // Which names two patterns share is not known.
            let given = match theirs.pattern_properties.get(pattern) {
                Some(&same) => vec![same],
                None => theirs.pattern_properties.values().copied().chain([their_rest.1]).collect(),
            };
            let proof = given.into_iter().try_for_each(|given| self.covers(reader.to(wanted), writer.to(given)));
            proof.map_err(within("patternProperties", pattern))?;
        }
        for (pattern, &given) in
            theirs.pattern_properties.iter().filter(|it| !own.pattern_properties.contains_key(it.0))
        {
            self.covers(own_rest, writer.to(given)).map_err(within("patternProperties", pattern))?;
        }
        match self.covers(own_rest, their_rest) {
            Err(Stop::Obstacle { .. }) if own_rest.allows_nothing() => {
                obstacle("the reader's content model is closed, and the writer's is not".into())
            }
            proof => proof.map_err(within("additionalProperties", "")),
        }
    }

    /// All that a property of this name must fit, which is never nothing.
    fn governing(&mut self, object: At<'a>, other: &Node, name: &str) -> Result<Vec<At<'a>>, Stop> {
        let node = object.node();
        let mut all = Vec::from_iter(node.properties.get(name).map(|&id| object.to(id)));
        let is_shared = !all.is_empty() && other.properties.contains_key(name);
        for (pattern, &id) in &node.pattern_properties {
            let is_new = !self.patterns.contains_key(pattern.as_str());
            self.effort.spend((1 + name.len()) * (1 + pattern.len() / 16) + if is_new { PATTERN_STEPS } else { 0 })?;
            let build = || {
                RegexBuilder::new(pattern).size_limit(PATTERN_BYTES_MAX).dfa_size_limit(PATTERN_BYTES_MAX).build().ok()
            };
            let Some(regex) = self.patterns.entry(pattern).or_insert_with(build) else {
                // It then applies on both sides or on neither, and its two schemas are compared with each other.
                if is_shared && other.pattern_properties.contains_key(pattern) {
                    continue;
                }
                let problem = "which names this pattern matches cannot be told, so it counts as incompatible";
                return obstacle(problem.into()).map_err(within("patternProperties", pattern));
            };
            all.extend(regex.is_match(name).then(|| object.to(id)));
        }
        Ok(if all.is_empty() { vec![object.to(node.other_properties)] } else { all })
    }

    fn deeper(&mut self, prove: impl FnOnce(&mut Self) -> Proof) -> Proof {
        self.effort.spend(if self.depth < DEPTH_MAX { 4 } else { usize::MAX })?;
        self.depth += 1;
        let proof = prove(self);
        self.depth -= 1;
        proof
    }
}

impl<'a> At<'a> {
    fn node(self) -> &'a Node {
        &self.0.nodes[self.1.0]
    }

    fn to(self, id: NodeId) -> At<'a> {
        At(self.0, id)
    }

    fn item(self, place: usize) -> At<'a> {
        self.to(self.node().first_items.get(place).copied().unwrap_or(self.node().other_items))
    }

    fn allows_nothing(self) -> bool {
        self.node().types.as_ref().is_some_and(Vec::is_empty)
    }
}

fn obstacle<T>(problem: String) -> Result<T, Stop> {
    Err(Stop::Obstacle { path: String::new(), problem })
}

/// Tries another way, if the `first` met an obstacle.
fn otherwise(first: Proof, second: impl FnOnce() -> Proof) -> Proof {
    if let Err(Stop::Obstacle { .. }) = first { second() } else { first }
}

fn within(keyword: &str, name: &str) -> impl FnOnce(Stop) -> Stop {
    move |stop| match stop {
        Stop::Obstacle { path, problem } => {
            let (slash, name) = (if name.is_empty() { "" } else { "/" }, clip(name, QUOTED_BYTES_MAX));
            Stop::Obstacle { path: format!("/{keyword}{slash}{name}{}", clip(&path, 8 * QUOTED_BYTES_MAX)), problem }
        }
        Stop::Spent => Stop::Spent,
    }
}

impl From<Spent> for Stop {
    fn from(Spent: Spent) -> Stop {
        Stop::Spent
    }
}
