//! Users and ACLs on three nodes.

use super::*;
use crate::protocol::connection::fetch_request;
use crate::support::{Cluster, PATIENCE, eventually};

#[test]
fn every_node_follows_changes_of_access_even_those_that_it_missed() {
    let mut cluster = Cluster::start(3);
    let mut early = Connection::open(&cluster[2]);
    assert!(early.is_served());
    cluster[3].kill();
    eventually(PATIENCE, "the first user", || {
        let mut founder = Connection::open(&cluster[1]);
        let request = AlterUserScramCredentialsRequest::default()
            .with_upsertions(vec![upsertion("admin", &password_of("admin"))]);
        let sent = founder.send(0, &request);
        // A closed connection shows that an earlier try has worked after all.
        founder.receive_unless_closed(sent).is_none_or(|response| response.results[0].error_code == 0).then_some(())
    });
    eventually(PATIENCE, "the open connection to be closed", || (!early.is_served()).then_some(()));

    // Alone, the third node has only a catalog without users.
    (1..=2).for_each(|id| cluster[id].kill());
    cluster[3].launch();
    assert_eq!(cluster[3].get("/api/users").0, 503);
    let mut waiting = Connection::open(&cluster[3]);
    let sent = waiting.send(1, &MetadataRequest::default());
    (1..=2).for_each(|id| cluster[id].launch());
    assert!(waiting.receive_unless_closed(sent).is_none());

    let mut admins = [1, 2, 3].map(|id| sign_in(&cluster[id], "admin"));
    eventually(PATIENCE, "ann to be added", || (admins[2].add_user("ann") == 0).then_some(()));
    let sign_in_ann =
        |id| eventually(PATIENCE, "ann to be known", || try_plain(&cluster[id], "ann", &password_of("ann")).ok());
    let mut anns = [1, 2, 3].map(sign_in_ann);
    // The topic does not exist, which only a reader is told.
    let error = |ann: &mut Connection| ann.fetch(&fetch_request("t", &[(0, 0)]))[0].error_code;
    assert_eq!(anns.each_mut().map(error), [29; 3]);

    let grant = CreateAclsRequest::default().with_creations(vec![acl("ann", READ, TOPIC, "t")]);
    eventually(PATIENCE, "the ACL", || (admins[1].call(3, &grant).results[0].error_code == 0).then_some(()));
    eventually(PATIENCE, "every node to allow it", || (anns.each_mut().map(error) == [3; 3]).then_some(()));

    eventually(PATIENCE, "ann to be removed", || matches!(admins[0].delete_credential("ann", 1), 0 | 91).then_some(()));
    for ann in &mut anns {
        eventually(PATIENCE, "ann's connection to be closed", || (!ann.is_served()).then_some(()));
    }
}
