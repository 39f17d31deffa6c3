use std::ops::Range;

use fatwood_storage::Offset;

use super::{SHOP, apply, shop};
use crate::cluster::catalog::{Catalog, CatalogError, Kind, Redrive, RedriveProgress};

fn start(catalog: &mut Catalog, held: &[Range<i64>]) -> Result<i64, CatalogError> {
    let held = Vec::from_iter(held.iter().map(|range| Offset(range.start)..Offset(range.end)));
    let (changes, added) = catalog.start_redrive(&catalog.pipelines["support"], &held)?;
    *catalog = catalog.after(changes);
    Ok(added)
}

fn current(catalog: &Catalog) -> Option<Redrive> {
    catalog.redrive(catalog.pipelines["support"].id).cloned()
}

fn finish(catalog: &mut Catalog, redrive: &Redrive) {
    *catalog = catalog.after(catalog.finish_redrive(catalog.pipelines["support"].id, redrive, 1));
}

fn ranges(catalog: &Catalog) -> Vec<(u32, Range<i64>)> {
    current(catalog).iter().flat_map(Redrive::ranges).map(|(id, it)| (id.index, it.start.0..it.end.0)).collect()
}

#[test]
fn each_offset_goes_to_one_redrive_and_one_that_has_grown_is_not_finished() {
    let mut catalog = shop();
    assert_eq!((start(&mut catalog, &[0..0, 3..3]), current(&catalog)), (Ok(0), None));
    assert_eq!(start(&mut catalog, &[2..5, 3..3]), Ok(3));
    let first = current(&catalog).unwrap();
    assert_eq!(start(&mut catalog, &[2..7, 3..4]), Ok(3));
    finish(&mut catalog, &first);
    let grown = current(&catalog).unwrap();
    assert_eq!((grown.id, ranges(&catalog)), (first.id, vec![(0, 2..7), (1, 3..4)]));
    let partition = grown.ranges().next().unwrap().0;
    let seen = [(partition, Offset(6)), (partition, Offset(0))];
    assert_eq!(grown.progress(&seen), RedriveProgress { total: 6, left: 2 });

    finish(&mut catalog, &grown);
    assert_eq!(catalog.dropped_in_redrives(catalog.pipelines["support"].id), 1);
    assert_eq!(start(&mut catalog, &[2..6, 3..9]), Ok(5));
    assert_eq!(ranges(&catalog), [(1, 4..9)]);
    assert_ne!(current(&catalog).unwrap().id, first.id);
    assert!(catalog.after(catalog.delete(Kind::Pipeline, "support").unwrap()).redrives.is_empty());
}

#[test]
fn a_redrive_keeps_the_topics_that_an_edit_replaces() {
    let mut catalog = shop();
    start(&mut catalog, &[0..5, 0..5]).unwrap();
    apply(&mut catalog, &SHOP.replace(r#"start = "latest""#, r#"dead_letter = "other""#)).unwrap();
    assert!(matches!(start(&mut catalog, &[0..1, 0..1]), Err(CatalogError::Redriving(_))));
    assert_eq!(catalog.release_former_sinks(&catalog.pipelines["support"]), []);

    let redrive = current(&catalog).unwrap();
    finish(&mut catalog, &redrive);
    assert_eq!(catalog.release_former_sinks(&catalog.pipelines["support"]).len(), 1);
    assert_eq!(start(&mut catalog, &[0..1, 0..1]), Ok(2));
}

#[test]
fn offsets_that_a_recovery_gives_out_again_are_redriven_again() {
    let mut catalog = shop();
    start(&mut catalog, &[0..5, 4..8]).unwrap();
    catalog = catalog.after(catalog.rewind_redrives(|_| Offset(3)));
    assert_eq!(ranges(&catalog), [(0, 0..3)]);
    assert_eq!(start(&mut catalog, &[0..4, 0..5]), Ok(3));
    assert_eq!(ranges(&catalog), [(0, 0..4), (1, 3..5)]);
}
