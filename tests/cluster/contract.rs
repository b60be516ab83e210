//! What a store promises, whether its log is its own or follows a journal on JetStream.

use std::sync::Arc;

use bdpl::{Event, EventFormat, Term};
use bdpl_cluster::{Broker, BrokerJournal, Credentials, NatsSettings};
use bdpl_storage::catalog::Table;
use bdpl_storage::{Receipt, Retention, Scan, Store, StoreError, StoreOptions, WriteBatch};

use crate::support::nats::Nats;
use crate::support::{Folder, timeline};

const MARKERS: Table<String, ()> = Table::of_markers("marker/", "marker");

fn events(lines: &str) -> Vec<Event> {
    bdpl::parse_events(EventFormat::TriG, "s", &timeline(lines)).unwrap()
}

fn publish(store: &Store, lines: &str) -> Result<Receipt, StoreError> {
    store.commit(WriteBatch::publish(events(lines), None))
}

fn names(store: &Store) -> Vec<String> {
    store.read_barrier().unwrap();
    let all = store.scan(Scan::new(&Term::iri("http://example.org/s"), 0..u64::MAX)).map(Result::unwrap);
    all.map(|stored| {
        format!("{}@{}", stored.logged.event.id().text().rsplit('/').next().unwrap(), stored.position)
    })
    .collect()
}

/// `open` gives two nodes' stores, and is called again after they are closed. A single server is both.
fn holds_the_contract(open: impl Fn(usize) -> [Arc<Store>; 2]) {
    let [one, other] = open(0);
    assert_eq!(
        publish(&one, "a 1 x:v 1\nb 2 x:v 2"),
        Ok(Receipt { accepted: 2, duplicates: 0, position: 2 })
    );
    assert_eq!(
        publish(&other, "b 2 x:v 2\nc 3 x:v 3"),
        Ok(Receipt { accepted: 1, duplicates: 1, position: 3 })
    );
    assert!(matches!(publish(&one, "d 4 x:v 4\nc 3 x:v 9"), Err(StoreError::Conflict(_))));
    assert_eq!(names(&other), ["a@1", "b@2", "c@3"]);

    // Far more than a message holds, all or nothing.
    let large = String::from_iter((0..40).map(|n| format!("l{n} 5 x:v '{n}{}'\n", "x".repeat(100_000))));
    assert!(matches!(publish(&one, &format!("{large}a 1 x:v 9")), Err(StoreError::Conflict(_))));
    assert_eq!(names(&other).len(), 3);
    assert_eq!(publish(&other, &large).unwrap().position, 43);

    // Of those that race, each event is taken once, and one claim wins.
    let race = |store: &Store| {
        let accepted: u64 =
            (0..50).map(|n| publish(store, &format!("r{n} 6 x:v {n}")).unwrap().accepted).sum();
        let claim = WriteBatch::default().put(&MARKERS, "claim", &()).only_if([MARKERS.is_at("claim", None)]);
        (accepted, store.commit(claim).is_ok())
    };
    let outcomes = std::thread::scope(|scope| {
        [&one, &other, &one, &other]
            .map(|store| scope.spawn(|| race(store)))
            .map(|racer| racer.join().unwrap())
    });
    assert_eq!(outcomes.iter().map(|outcome| outcome.0).sum::<u64>(), 50);
    assert_eq!(outcomes.iter().filter(|outcome| outcome.1).count(), 1);

    // An id is free again below the start offset, whether or not a node has deleted its event yet.
    let stream = Term::iri("http://example.org/s");
    one.expire(&stream, Retention { age: None, bytes: Some(50_000) }, bdpl_tasks::now(), drop).unwrap();
    one.sweep(one.end(), |_| one.end()).unwrap();
    assert_eq!(publish(&other, "a 1 x:v 9").unwrap().accepted, 1);
    other.save_checkpoints(vec![(0, b"state".to_vec())], &[]).unwrap();

    let before = names(&one);
    assert_eq!((before.len(), names(&other)), (51, before.clone()));
    [one, other].iter().for_each(|store| store.close());
    for store in open(1) {
        assert_eq!((names(&store), store.checkpoint(0).unwrap()), (before.clone(), Some(b"state".to_vec())));
    }
}

#[test]
fn the_embedded_log_holds_the_contract() {
    let folder = Folder::new();
    holds_the_contract(|_| {
        let store = Store::open(&folder.path().join("store"), StoreOptions::default()).unwrap();
        [store.clone(), store]
    });
}

#[test]
#[ignore = "needs nats-server"]
fn replicas_on_jetstream_hold_the_contract() {
    let (nats, folder, runtime) = (Nats::start(3), Folder::new(), tokio::runtime::Runtime::new().unwrap());
    let urls = nats.urls().split(',').map(str::to_owned).collect();
    let settings = NatsSettings {
        urls,
        cluster: "test".to_owned(),
        credentials: Credentials::None,
        ca_cert: None,
        identity: None,
        replicas: None,
    };
    // The second time, one goes on with its folder, and the other has a new one.
    holds_the_contract(|round| {
        ["one".to_owned(), format!("other{round}")].map(|name| {
            let connection: Arc<dyn Broker> =
                Arc::new(bdpl_cluster::Nats::connect(&settings, runtime.handle()).unwrap());
            let journal = crate::support::server::eventually("JetStream", || {
                BrokerJournal::open(&connection, None).ok()
            });
            assert_eq!(journal.status().unwrap().replicas, 3);
            Store::open_replica(&folder.path().join(name), StoreOptions::default(), |_| Ok(Arc::new(journal)))
                .unwrap()
                .0
        })
    });
}
