use fatwood_storage::DataFolder;

use super::*;

const HERE: IpAddr = IpAddr::V6(std::net::Ipv6Addr::LOCALHOST);
const ORDERS: Resource = Resource::Topic("orders");

async fn open(folder: &tempfile::TempDir) -> (Auth, DataFolder) {
    let data = DataFolder::open(folder.path()).unwrap();
    let metadata = Metadata::open_alone(&data).await.unwrap();
    (Auth::new(metadata, Anonymous::Anywhere, &mut Registry::default()), data)
}

#[tokio::test]
async fn a_pass_follows_the_catalog() {
    let folder = tempfile::tempdir().unwrap();
    let (auth, _data) = open(&folder).await;
    let (ann, bob) = (&"ann".parse().unwrap(), &"bob".parse().unwrap());
    let (early, certified) = (auth.password("ann", "unchecked", HERE).await.unwrap(), auth.certificate("bob", HERE));
    assert!(early.is_admin() && certified.is_admin());
    assert!(
        !Auth::new(auth.0.metadata.clone(), Anonymous::Nowhere, &mut Registry::default()).anonymous(HERE).is_valid()
    );

    assert!(auth.add_user(ann, Some("first"), false).await.unwrap());
    assert!(!early.is_valid() && !certified.is_valid());
    assert!(!auth.add_user(bob, Some("second"), false).await.unwrap());
    let key = auth.add_key(bob, "ci").await.unwrap();
    let passes = [auth.password("bob", "second", HERE).await.unwrap(), auth.key(&key.token, HERE).unwrap(), certified];
    let readers = || passes.each_ref().map(|pass| pass.allows(Operation::Read, ORDERS));
    assert_eq!(readers(), [false; 3]);

    let acl = Acl {
        resource: ResourceKind::Topic,
        name: "orders".to_owned(),
        pattern: Pattern::Literal,
        principal: Principal::Anyone,
        host: Host::Only(HERE),
        operation: Operation::Read,
        permission: Permission::Allow,
    };
    auth.add_acls(&[acl]).await.unwrap();
    assert_eq!(readers(), [true; 3]);
    assert_eq!(passes[0].operations(ORDERS), 1 << 3 | 1 << 8);

    for (name, is_accepted) in [("", true), ("bob", true), ("ann", false)] {
        assert_eq!(auth.password(name, &key.token, HERE).await.is_ok(), is_accepted);
    }
    assert_eq!(auth.key(&format!("{}0", key.token), HERE).err(), Some(LoginError::Refused));
    auth.remove_key(&key.id).await.unwrap();
    auth.change_user(bob, Some("third"), None).await.unwrap();
    assert_eq!(readers(), [true, false, true]);
    for (name, password) in [("bob", "second"), ("bob", "third\0"), ("bob", ""), ("eve", "third")] {
        assert_eq!(auth.password(name, password, HERE).await.err(), Some(LoginError::Refused));
    }

    auth.remove_user(bob).await.unwrap();
    assert_eq!(readers(), [false; 3]);
    auth.add_user(bob, Some("second"), false).await.unwrap();
    assert_eq!(readers(), [false, false, true], "the old connections are not the new user's");
    auth.0.metadata.shutdown().await;
}

#[tokio::test]
async fn an_unknown_user_is_challenged_like_a_known_one() {
    let folder = tempfile::tempdir().unwrap();
    let (auth, _data) = open(&folder).await;
    let salt_of = async |name: &str| {
        let exchange = Exchange::begin(Mechanism::Scram(ScramHash::Sha512));
        let (reply, _) = exchange.step(&auth, HERE, format!("n,,n={name},r=nonce").as_bytes()).await?;
        Ok(reply.split_once(",s=").unwrap().1.to_owned())
    };
    assert_eq!(salt_of("ann").await, Err(LoginError::NoUsers));
    auth.add_user(&"ann".parse().unwrap(), Some("secret"), true).await.unwrap();

    let (known, unknown) = (salt_of("ann").await.unwrap(), salt_of("eve").await.unwrap());
    assert!(known.len() == unknown.len() && known.ends_with(",i=4096") && unknown.ends_with(",i=4096"));
    assert_eq!(salt_of("eve").await.unwrap(), unknown);
    assert_ne!(salt_of("evelyn").await.unwrap(), unknown);
    auth.0.metadata.shutdown().await;
}
