//! The keys of a pipeline that say which models share its records, and when one replaces another.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Name, Period, PipelineSpec, Suggestion};

const VARIANTS_MAX: usize = 8;
const WEIGHT_MAX: u32 = 1_000_000;
const TENANT_MODELS_MAX: usize = 1000;
const RULES_MAX: usize = 16;
const CANARY_DEFAULT: f64 = 0.1;
const MIN_SAMPLES_DEFAULT: u32 = 20;
const MIN_SAMPLES_MAX: u32 = 2000;
const PROBATION_DEFAULT: Duration = Duration::from_secs(24 * 3600);

/// An entry of `variants`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in { model = \"chat\", weight = 9 }")]
pub struct Variant {
    pub model: Name,
    pub weight: Option<u32>,
    #[serde(default)]
    pub shadow: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in { promote = \"auto\" }")]
pub struct Rollout {
    pub promote: Promotion,
    pub rollback_when: Vec<Rule>,
    pub canary: Option<f64>,
    pub min_samples: Option<u32>,
    pub probation: Option<Period>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Promotion {
    #[default]
    Manual,
    Auto,
}

/// An entry of `rollback_when`, such as `"error_rate > 0.05"`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    pub measure: Measure,
    bound: f64,
    /// Whether the bound itself breaks it.
    is_inclusive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    ErrorRate,
    GuardRate,
    P50Ms,
    P95Ms,
    P99Ms,
    Score,
}

impl Rollout {
    /// The share of the keys that a tuned candidate answers.
    pub fn canary(&self) -> f64 {
        self.canary.unwrap_or(CANARY_DEFAULT)
    }

    /// How many a rule waits for.
    pub fn min_samples(&self) -> usize {
        self.min_samples.unwrap_or(MIN_SAMPLES_DEFAULT) as usize
    }

    /// For how long the rules apply to a version that has become live.
    pub fn probation(&self) -> Duration {
        self.probation.map_or(PROBATION_DEFAULT, |period| period.0)
    }

    pub fn has_rule_on(&self, measure: Measure) -> bool {
        self.rollback_when.iter().any(|rule| rule.measure == measure)
    }
}

impl Rule {
    /// Whether a version with this `value` of its measure is to go.
    pub fn holds(&self, value: f64) -> bool {
        let is_worse = if self.measure == Measure::Score { value < self.bound } else { value > self.bound };
        is_worse || self.is_inclusive && value == self.bound
    }
}

impl Measure {
    const ALL: [Measure; 6] =
        [Measure::ErrorRate, Measure::GuardRate, Measure::P50Ms, Measure::P95Ms, Measure::P99Ms, Measure::Score];

    pub fn as_str(self) -> &'static str {
        match self {
            Measure::ErrorRate => "error_rate",
            Measure::GuardRate => "guard_rate",
            Measure::P50Ms => "p50_ms",
            Measure::P95Ms => "p95_ms",
            Measure::P99Ms => "p99_ms",
            Measure::Score => "score",
        }
    }

    /// The side on which it is worse.
    fn sign(self) -> char {
        if self == Measure::Score { '<' } else { '>' }
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(text: String) -> Result<Rule, String> {
        let Some((name, rest)) = text.split_once(['<', '>']) else {
            return Err(format!("{text:?} is not a rule; write one like \"error_rate > 0.05\" or \"score < 0.4\""));
        };
        let (name, names) = (name.trim(), Measure::ALL.map(Measure::as_str));
        let measure =
            Measure::ALL.into_iter().find(|measure| measure.as_str() == name).ok_or_else(
                || match Suggestion::among(name, names) {
                    near if near.is_some() => format!("no measure {name:?}{near}"),
                    _ => format!("no measure {name:?}; a rule is about one of {}", names.join(", ")),
                },
            )?;
        let number = rest.strip_prefix('=');
        let is_time = matches!(measure, Measure::P50Ms | Measure::P95Ms | Measure::P99Ms);
        let (range, wanted) =
            if is_time { (0.0..=1e9, "a number of milliseconds") } else { (0.0..=1.0, "a number from 0 to 1") };
        match number.unwrap_or(rest).trim().parse().ok().filter(|bound| range.contains(bound)) {
            None => Err(format!("{text:?} must end with {wanted}")),
            Some(_) if !text.contains(measure.sign()) => {
                Err(format!("{text:?} would roll back what does well; write {name} {}", measure.sign()))
            }
            Some(bound) => Ok(Rule { measure, bound, is_inclusive: number.is_some() }),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Rule { measure, bound, is_inclusive } = self;
        write!(f, "{} {}{} {bound}", measure.as_str(), measure.sign(), if *is_inclusive { "=" } else { "" })
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> String {
        rule.to_string()
    }
}

impl PipelineSpec {
    /// Whether its outcomes say which version they are from.
    pub fn marks_variants(&self) -> bool {
        self.feedback.is_some() || !self.variants.is_empty() || self.rollout.is_some()
    }

    /// The first of these keys that is wrong, and its problem.
    pub(super) fn rollout_fault(&self, name: &Name) -> Option<(String, String)> {
        let fault = |key: &str, problem: &str| Some((key.to_owned(), problem.to_owned()));
        for (place, Variant { model, weight, shadow }) in self.variants.iter().enumerate().take(VARIANTS_MAX) {
            if self.variants[..place].iter().any(|earlier| earlier.model == *model) {
                return fault(&format!("variants[{place}].model"), &format!("{model:?} is among the variants twice"));
            } else if *shadow && *weight > Some(0) {
                return fault(&format!("variants[{place}].weight"), "a shadow sees every record, so it has no weight");
            } else if *weight > Some(WEIGHT_MAX) {
                return fault(&format!("variants[{place}].weight"), &format!("the limit is {WEIGHT_MAX}"));
            }
        }
        if self.model.is_some() && !self.variants.is_empty() {
            return fault("variants", "this key takes the place of model; make that the first variant");
        } else if self.variants.len() > VARIANTS_MAX {
            return fault("variants", &format!("a pipeline has at most {VARIANTS_MAX}"));
        } else if !self.variants.is_empty() && self.arms().all(|(_, weight)| weight == 0) {
            return fault("variants", "one of them must answer: no shadow, and with a weight above 0");
        } else if !self.tenant_models.is_empty() && self.tenant.is_none() {
            return fault("tenant_models", "no record has a tenant; add one, as in tenant = \"headers.tenant\"");
        } else if self.tenant_models.len() > TENANT_MODELS_MAX {
            return fault("tenant_models", &format!("a pipeline has at most {TENANT_MODELS_MAX}"));
        }
        let (rollout, unscored) =
            (self.rollout.as_ref()?, format!("scores come from feedback; add feedback = \"{name}.feedback\""));
        if !(rollout.canary() > 0.0 && rollout.canary() < 1.0) {
            fault("rollout.canary", "this is a share of the keys, above 0 and below 1")
        } else if rollout.min_samples.is_some_and(|count| !(1..=MIN_SAMPLES_MAX).contains(&count)) {
            fault("rollout.min_samples", &format!("this is from 1 to {MIN_SAMPLES_MAX}"))
        } else if rollout.rollback_when.len() > RULES_MAX {
            fault("rollout.rollback_when", &format!("a pipeline has at most {RULES_MAX} rules"))
        } else if rollout.promote == Promotion::Auto && self.feedback.is_none() {
            fault("rollout.promote", &unscored)
        } else if rollout.has_rule_on(Measure::Score) && self.feedback.is_none() {
            fault("rollout.rollback_when", &unscored)
        } else if rollout.has_rule_on(Measure::GuardRate) && !self.guards_output() && self.reject.is_none() {
            fault("rollout.rollback_when", "guard_rate counts what reject or a guard of the output stops; add one")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(keys: &str) -> String {
        match toml::from_str::<PipelineSpec>(&format!("input = 'in'\noutput = 'out'\n{keys}")) {
            Ok(spec) => spec.check(&"p".parse().unwrap()).err().map(|error| error.to_string()).unwrap_or_default(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_rule_is_stored_as_it_reads_and_holds_on_the_worse_side() {
        let rule = |text: &str| Rule::try_from(text.to_owned()).unwrap();
        for text in ["error_rate > 0.05", "p95_ms >= 2000", "score < 0.4", "score <= 0"] {
            assert_eq!(rule(&text.replace(' ', "")).to_string(), text);
        }
        assert_eq!([0.3, 0.4, 0.5].map(|value| rule("score < 0.4").holds(value)), [true, false, false]);
        assert_eq!([0.3, 0.4, 0.5].map(|value| rule("guard_rate >= 0.4").holds(value)), [false, true, true]);
    }

    #[test]
    fn keys_that_cannot_work_are_refused_by_name() {
        let rule = |text: &str| format!("model = 'a'\nrollout.rollback_when = ['{text}']");
        let cases = [
            ("model = 'a'\nvariants = [{ model = 'b' }]", "p.variants: this key takes the place of model"),
            ("variants = [{ model = 'a' }, { model = 'a' }]", "variants[1].model: \"a\" is among the variants twice"),
            ("variants = [{ model = 'a', weight = 0 }]", "one of them must answer"),
            ("variants = [{ model = 'a', shadow = true }]", "one of them must answer"),
            ("variants = [{ model = 'a' }, { model = 'b', shadow = true, weight = 1 }]", "it has no weight"),
            ("variants = [{ model = 'a', weight = 1000001 }]", "variants[0].weight: the limit is"),
            ("model = 'a'\ntenant_models.gold = 'b'", "tenant_models: no record has a tenant"),
            ("rollout = {}", "rollout: this key is for a pipeline with a model"),
            ("model = 'a'\nrollout.canary = 1.0", "rollout.canary: this is a share"),
            ("model = 'a'\nrollout.canary = nan", "rollout.canary: this is a share"),
            ("model = 'a'\nrollout.min_samples = 0", "rollout.min_samples: this is from 1"),
            ("model = 'a'\nrollout.promote = 'auto'", "rollout.promote: scores come from feedback"),
            (&rule("score < 0.4"), "rollback_when: scores come from feedback"),
            (&rule("guard_rate > 0.1"), "guard_rate counts what reject"),
            (&rule("eror_rate > 0.1"), "did you mean \"error_rate\"?"),
            (&rule("speed > 3"), "a rule is about one of error_rate, guard_rate, p50_ms"),
            (&rule("error_rate > 5"), "must end with a number from 0 to 1"),
            (&rule("p95_ms > NaN"), "must end with a number of milliseconds"),
            (&rule("score > 0.4"), "would roll back what does well; write score <"),
            (&rule("score = 0"), "is not a rule"),
        ];
        for (keys, expected) in cases {
            assert!(refusal(keys).contains(expected), "{keys}: {}", refusal(keys));
        }
        assert_eq!(refusal("variants = [{ model = 'a' }, { model = 'b', weight = 0 }]\nrollout = {}"), "");
    }
}
