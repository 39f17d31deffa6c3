//! What the evidence on a pipeline's versions calls for.

use std::collections::BTreeSet;

use super::betting::RISK;
use super::dossier::Dossier;
use crate::cluster::catalog::{Lineage, Move, Standing, VariantId, Version};
use crate::manifest::{Measure, Promotion, Rollout, Rule};

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub chosen: Move,
    pub reason: String,
}

/// The versions that the rules apply to: the candidates, and then the live one while it is new.
pub fn on_trial<'a>(lineage: &'a Lineage, rollout: &Rollout, now_ms: i64) -> Vec<&'a Version> {
    let live = lineage.live();
    let is_new = (now_ms.saturating_sub(live.since_ms).max(0) as u128) < rollout.probation().as_millis();
    let is_on_probation = is_new && !live.is_restored && lineage.predecessor().is_some();
    lineage.candidates().chain(is_on_probation.then_some(live)).collect()
}

/// The risk of a wrong promotion that a candidate may take.
pub fn risk_for(candidate: &Version) -> f64 {
    RISK / f64::from(candidate.entrants.max(1))
}

/// The most urgent first. Versions that are `broken` have answered nothing for a while.
pub fn verdicts(
    lineage: &Lineage,
    rollout: &Rollout,
    dossier: &Dossier,
    broken: &BTreeSet<VariantId>,
    now_ms: i64,
) -> Vec<Verdict> {
    let condemn = |version: &Version| {
        let breach = |rule| breach(rule, version.id, rollout, dossier, broken);
        let reason = rollout.rollback_when.iter().find_map(breach)?;
        let chosen = match version.standing {
            Standing::Live => Move::Restore(lineage.predecessor()?.id),
            _ => Move::Withdraw(vec![version.id]),
        };
        Some(Verdict { chosen, reason })
    };
    let rollbacks = on_trial(lineage, rollout, now_ms).into_iter().filter_map(condemn);
    rollbacks.chain(winner(lineage, dossier).filter(|_| rollout.promote == Promotion::Auto)).collect()
}

fn breach(
    rule: &Rule,
    variant: VariantId,
    rollout: &Rollout,
    dossier: &Dossier,
    broken: &BTreeSet<VariantId>,
) -> Option<String> {
    // Records wait for a broken model, so it leaves no dead letters to count.
    if rule.measure == Measure::ErrorRate && broken.contains(&variant) && rule.holds(1.0) {
        return Some(format!("{rule}: its circuit breaker has stayed open"));
    }
    let is_known = rule.measure != Measure::Score || dossier.has_all_grades;
    let reading =
        dossier.window(variant).read(rule.measure).filter(|it| is_known && it.samples >= rollout.min_samples())?;
    let value = (reading.value * 1000.0).round() / 1000.0;
    rule.holds(reading.value).then(|| format!("{rule}: it is {value} over {} samples", reading.samples))
}

fn winner(lineage: &Lineage, dossier: &Dossier) -> Option<Verdict> {
    let contests = dossier.contests.iter().filter(|_| dossier.has_all_grades);
    let entries = contests.filter_map(|contest| Some((contest, risk_for(lineage.get(contest.candidate)?))));
    let winners = entries.filter(|(contest, risk)| contest.duel().evidence() * risk >= 1.0);
    let gains = winners.filter_map(|(contest, risk)| Some((contest, contest.duel().gain(risk)?)));
    let (contest, gain) = gains.max_by(|a, b| a.1.low.total_cmp(&b.1.low))?;
    let (live, keys) = (lineage.live().id, contest.scores(contest.candidate).len());
    let reason =
        format!("it scores {:.2} above version {live}, and at least {:.2}, over {keys} keys", gain.mean, gain.low);
    Some(Verdict { chosen: Move::Promote(contest.candidate), reason })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::catalog::Catalog;
    use crate::cluster::now_ms;
    use crate::learning::rollout::contest::Grade;
    use crate::learning::rollout::window::Fate;

    const LATER_MS: i64 = i64::MAX;

    /// After each of these has been the pipeline's keys in turn.
    fn catalog(history: &[&str]) -> Catalog {
        history.iter().fold(Catalog::default(), |catalog, keys| {
            let models = ["a", "b", "c"].map(|name| format!("models.{name}.source = 'shop/{name}'\n")).concat();
            let rollout = "rollout = { promote = 'auto', rollback_when = ['error_rate > 0.05', 'score < 0.2'] }";
            let text = format!("{models}[pipelines.p]\ninput = 'i'\noutput = 'o'\nfeedback = 'f'\n{rollout}\n{keys}");
            catalog.after(catalog.plan(&toml::from_str(&text).unwrap(), |_| String::new()).unwrap())
        })
    }

    fn moves(catalog: &Catalog, broken: &[u32], now_ms: i64, fill: impl Fn(&mut Dossier)) -> Vec<Move> {
        let pipeline = &catalog.pipelines["p"];
        let (lineage, rollout) = (catalog.lineage(pipeline).unwrap(), pipeline.spec.rollout.as_ref().unwrap());
        let mut dossier = Dossier::new(lineage, &pipeline.spec);
        dossier.has_all_grades = true;
        fill(&mut dossier);
        let broken = broken.iter().copied().map(VariantId).collect();
        verdicts(lineage, rollout, &dossier, &broken, now_ms).into_iter().map(|verdict| verdict.chosen).collect()
    }

    fn failures(count: usize, time_ms: i64) -> impl Fn(&mut Dossier) {
        move |dossier| {
            (0..3 * count).for_each(|it| dossier.add_outcome(VariantId(1 + it as u32 % 3), time_ms, Fate::Failed))
        }
    }

    #[test]
    fn a_new_version_goes_on_enough_fresh_evidence_and_the_one_before_stays_whatever_happens() {
        let (catalog, now) = (catalog(&["model = 'a'", "model = 'b'", "model = 'c'"]), now_ms());
        let restore = Move::Restore(VariantId(2));
        assert_eq!(moves(&catalog, &[], now, failures(20, LATER_MS)), std::slice::from_ref(&restore));
        assert_eq!(moves(&catalog, &[3], now, failures(0, LATER_MS)), std::slice::from_ref(&restore));
        assert_eq!(moves(&catalog, &[], now, failures(19, LATER_MS)), []);
        assert_eq!(moves(&catalog, &[], now, failures(20, 0)), []);
        assert_eq!(moves(&catalog, &[3], now + 25 * 3_600_000, failures(20, LATER_MS)), []);
        let restored = catalog.after(catalog.steer(&catalog.pipelines["p"], &restore, "").unwrap());
        assert_eq!(moves(&restored, &[2], now, failures(500, LATER_MS)), []);
    }

    #[test]
    fn candidates_share_the_risk_and_a_rule_comes_before_a_win() {
        let [one, two] = ["", ", { model = 'c' }"]
            .map(|more| catalog(&[&format!("variants = [{{ model = 'a' }}, {{ model = 'b' }}{more}]")]));
        let wins = |rounds: u64| {
            let grade = |id| Grade::example(1 + id as u32 % 2, id, id, LATER_MS, Some((id % 2) as f64));
            move |dossier: &mut Dossier| dossier.add_grades(&Vec::from_iter((0..2 * rounds).map(grade)))
        };
        let needed = |catalog| (1..20).find(|&rounds| !moves(catalog, &[], now_ms(), wins(rounds)).is_empty());
        assert_eq!([needed(&one), needed(&two)], [Some(7), Some(8)]);
        let both = moves(&one, &[2], now_ms(), wins(10));
        assert_eq!(both, [Move::Withdraw(vec![VariantId(2)]), Move::Promote(VariantId(2))]);
    }
}
