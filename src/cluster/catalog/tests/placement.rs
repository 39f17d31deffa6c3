use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Commits `changes` as the metadata does.
fn update(catalog: &mut Catalog, changes: Vec<Change>, down: &[u64]) {
    let planned = catalog.after(changes);
    let mut placed = planned.after(planned.place(catalog, |node| !down.contains(&node.0)));
    placed.apply(Change::Stamp(Stamp { version: catalog.version + 1, id: 0 }));
    *catalog = placed;
}

fn profile(port: u64, labels: &[&str]) -> Profile {
    let address: crate::manifest::HostPort = format!("box:{port}").parse().unwrap();
    let labels = labels.iter().map(|label| label.parse().unwrap()).collect();
    Profile { peer: Some(address.clone()), kafka: address.clone(), http: address, labels }
}

fn join(catalog: &mut Catalog, labels: &[&str]) {
    let (changes, _) = catalog.admit(profile(catalog.last_node.0 + 1, labels)).unwrap();
    update(catalog, changes, &[]);
}

fn cluster(nodes: usize) -> Catalog {
    let mut catalog = Catalog::default();
    (0..nodes).for_each(|_| join(&mut catalog, &[]));
    catalog
}

fn declare(catalog: &mut Catalog, manifest: &str, down: &[u64]) {
    let changes = catalog.plan(&toml::from_str(manifest).unwrap(), |_| String::new()).unwrap();
    update(catalog, changes, down);
}

fn of<'a>(catalog: &'a Catalog, topic: &str) -> &'a [Placement] {
    &catalog.placements[&catalog.topics[topic].id]
}

/// The most that any staying node has, less the least.
fn imbalance(catalog: &Catalog, places: impl Iterator<Item = NodeId> + Clone) -> usize {
    let counts = Vec::from_iter(catalog.staying().map(|(node, _)| places.clone().filter(|&at| at == node).count()));
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn the_second_node_is_a_learner_that_takes_half_of_the_runners() {
    let mut catalog = cluster(1);
    declare(&mut catalog, SHOP, &[]);
    join(&mut catalog, &[]);
    for placement in catalog.placements().map(|(_, placement)| placement).chain([&catalog.metadata]) {
        assert_eq!((&placement.voters[..], &placement.learners), (&[NodeId(1)][..], &[NodeId(2)].into()));
    }
    assert_eq!(imbalance(&catalog, of(&catalog, "requests").iter().flat_map(|at| at.runners.values().copied())), 0);
}

#[test]
fn a_pipeline_runs_on_its_labels_with_a_replica_there_and_one_to_fail_over_to() {
    let mut catalog = cluster(3);
    (0..3).for_each(|_| join(&mut catalog, &["gpu"]));
    declare(&mut catalog, &SHOP.replace("start =", "nodes = [\"gpu\"], start ="), &[]);
    for placement in of(&catalog, "requests") {
        let home = placement.runners[&catalog.pipelines["support"].id];
        assert!(home.0 > 3 && placement.includes(home), "{placement:?}");
        assert!(placement.members().filter(|node| node.0 > 3).count() >= 2, "{placement:?}");
    }
}

#[test]
fn a_topic_that_is_made_while_nodes_are_down_is_founded_by_a_majority_that_is_up() {
    let mut catalog = cluster(5);
    declare(&mut catalog, "topics.orders.partitions = 10", &[1, 2]);
    assert!(of(&catalog, "orders").iter().all(|at| at.founders.iter().filter(|node| node.0 > 2).count() >= 2));
}

#[test]
fn a_node_that_joins_at_a_members_address_takes_its_place() {
    let mut catalog = cluster(3);
    declare(&mut catalog, "topics.orders.partitions = 3", &[]);
    let (changes, node) = catalog.admit(profile(2, &[])).unwrap();
    update(&mut catalog, changes, &[2]);
    assert_eq!(node, NodeId(4));
    assert!(catalog.placements().all(|(_, at)| at.includes(node) && !at.includes(NodeId(2))));
}

#[test]
fn single_partitions_are_spread_and_a_new_topic_moves_no_other() {
    let mut catalog = cluster(4);
    for number in 0..12 {
        let before = catalog.placements.clone();
        declare(&mut catalog, &format!("topics.t{}.replication = {}", 99 - number, [1, 3][number / 8]), &[]);
        assert!(before.iter().all(|(topic, placements)| catalog.placements[topic] == *placements));
    }
    let leaders = Vec::from_iter(catalog.placements().map(|(_, at)| at.voters[0]));
    assert_eq!(imbalance(&catalog, leaders.into_iter()), 0);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_nodes_come_and_go_replicas_and_leaders_are_even_and_chains_sit_together(
        partitions in 1..30_u32,
        steps in prop::collection::vec(prop::option::weighted(0.3, any::<prop::sample::Index>()), 1..8),
    ) {
        let mut catalog = cluster(1);
        declare(&mut catalog, &SHOP.replace("= 4", &format!("= {partitions}")), &[]);
        for step in steps {
            let (before, staying) = (catalog.clone(), Vec::from_iter(catalog.staying().map(|(node, _)| node)));
            match step.filter(|_| staying.len() > 1) {
                Some(leaver) => update(&mut catalog, before.dismiss(*leaver.get(&staying)).unwrap(), &[]),
                None => join(&mut catalog, &[]),
            }
            let inputs = of(&catalog, "requests");
            let voters = |topic| Vec::from_iter(of(&catalog, topic).iter().map(|at| &at.voters));
            prop_assert!(["answers", "audited", "support.dlq"].iter().all(|sink| voters(sink) == voters("requests")));
            prop_assert!(inputs.iter().flat_map(Placement::members).all(|node| !catalog.nodes[&node].leaving));
            prop_assert!(catalog.place(&catalog, |_| true).is_empty());
            if catalog.staying().count() >= 3 {
                prop_assert!(inputs.iter().all(|at| BTreeSet::from_iter(&at.voters).len() == 3));
                prop_assert!(imbalance(&catalog, inputs.iter().flat_map(|at| at.voters.iter().copied())) <= 1);
                prop_assert!(imbalance(&catalog, inputs.iter().map(|at| at.voters[0])) <= 2, "{inputs:?}");
            }
        }
    }
}
