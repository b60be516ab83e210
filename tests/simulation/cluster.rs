//! Whole servers, less their HTTP, each with a real data folder on a simulated machine.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bdpl_cluster::NatsSettings;
use bdpl_server::services::Caller;
use bdpl_server::{ClusterSettings, Node, ServerLimits, ServiceError, Settings, TOKEN_FILE};
use bdpl_storage::StoreOptions;
use bdpl_tasks::{Stop, Watch, sleep};
use tempfile::TempDir;

use crate::broker::{Connection, MemoryBroker};
use crate::scheduler::{Machine, Scheduler};

const TOKEN: &str = "a token for simulations";
/// For how long a client waits for a node's answer, before it tries another node.
const CLIENT_PATIENCE: Duration = Duration::from_secs(3);
/// After this long, a client gives up on the cluster.
pub const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

pub struct Cluster {
    pub scheduler: Arc<Scheduler>,
    pub broker: Arc<MemoryBroker>,
    folder: TempDir,
    limits: ServerLimits,
    store: StoreOptions,
    /// The servers need one, but nothing runs on it.
    runtime: tokio::runtime::Runtime,
    processes: Mutex<Vec<Option<Arc<Process>>>>,
    /// Each machine starts its server again until this is requested.
    end: Stop,
}

/// One run of a server.
struct Process {
    connection: Connection,
    stop: Stop,
    node: Mutex<Option<Arc<Node>>>,
    /// How long the machine stays down afterwards.
    down_for: Mutex<Duration>,
}

impl Cluster {
    pub fn start(scheduler: &Arc<Scheduler>, size: usize) -> Arc<Self> {
        let choose = |choices: &[usize]| choices[scheduler.below(choices.len() as u64) as usize];
        // Syncs on a real disk would take most of the time.
        let folder =
            tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")));
        let cluster = Arc::new(Self {
            scheduler: scheduler.clone(),
            broker: MemoryBroker::new(scheduler.clone(), choose(&[8 << 10, 1 << 20, 1 << 20])),
            folder: folder.unwrap(),
            limits: ServerLimits {
                shards: Some(choose(&[2, 3]) as u8),
                journal_bytes: choose(&[40 << 10, 128 << 20]),
                ..ServerLimits::default()
            },
            store: StoreOptions {
                segment_positions: choose(&[100, 200_000]) as u32,
                disk_reserve: 0,
                ..StoreOptions::default()
            },
            runtime: tokio::runtime::Builder::new_current_thread().build().unwrap(),
            processes: vec![None; size].into(),
            end: Stop::default(),
        });
        for machine in 0..size {
            let cluster = cluster.clone();
            scheduler.spawn_on(machine, "machine", move || cluster.keep_running(machine));
        }
        cluster
    }

    pub fn size(&self) -> usize {
        self.processes.lock().unwrap().len()
    }

    pub fn any_machine(&self) -> Machine {
        self.scheduler.below(self.size() as u64) as Machine
    }

    /// As SIGTERM.
    pub fn stop(&self, machine: Machine, down_for: Duration) {
        if let Some(process) = self.process(machine) {
            *process.down_for.lock().unwrap() = down_for;
            process.stop.request();
        }
    }

    /// As SIGKILL.
    pub fn kill(&self, machine: Machine, down_for: Duration) {
        if let Some(process) = self.process(machine) {
            process.connection.kill();
        }
        self.stop(machine, down_for);
    }

    pub fn shut_down(&self) {
        self.end.request();
        for machine in 0..self.size() {
            self.kill(machine, Duration::ZERO);
        }
    }

    /// Sends a request to one node after another, or always to the one `at` a machine, until one answers with success.
    #[track_caller]
    pub fn request<T: Send + 'static>(
        &self,
        at: Option<Machine>,
        work: impl Fn(&Caller) -> Result<T, ServiceError> + Send + Sync + 'static,
    ) -> T {
        let work = Arc::new(work);
        let began = self.scheduler.elapsed();
        loop {
            let work = work.clone();
            match self.try_request(at.unwrap_or_else(|| self.any_machine()), move |caller| work(caller)) {
                Ok(answer) => return answer,
                Err(cause) => assert!(
                    self.scheduler.elapsed() - began < LONGEST_OUTAGE,
                    "the cluster does not recover: {cause}"
                ),
            }
            sleep(self.scheduler.between(50, 600));
        }
    }

    fn try_request<T: Send + 'static>(
        &self,
        machine: Machine,
        work: impl FnOnce(&Caller) -> Result<T, ServiceError> + Send + 'static,
    ) -> Result<T, String> {
        let process = self.process(machine).ok_or("the machine is down")?;
        let node = process.node.lock().unwrap().clone().ok_or("the node does not listen")?;
        let answer = Arc::new(Watch::new(None));
        let slot = answer.clone();
        self.scheduler.spawn_on(machine, "request", move || {
            let outcome = node.read_barrier().and_then(|()| work(&node.sign_in(Some(TOKEN))?));
            let outcome = outcome.map_err(|error| error.to_string());
            slot.set(Some(if process.connection.is_killed() {
                Err("the node is killed".to_owned())
            } else {
                outcome
            }));
        });
        answer.wait_for(CLIENT_PATIENCE, Option::take).ok_or("the node does not answer")?
    }

    fn process(&self, machine: Machine) -> Option<Arc<Process>> {
        self.processes.lock().unwrap()[machine].clone()
    }

    fn keep_running(&self, machine: Machine) {
        let settings = self.settings(machine);
        std::fs::create_dir_all(&settings.data_dir).unwrap();
        std::fs::write(settings.data_dir.join(TOKEN_FILE), TOKEN).unwrap();
        let mut down_for = Duration::ZERO;
        while self.end.pause(down_for) {
            let process = Arc::new(Process {
                connection: self.broker.connect(machine),
                stop: Stop::default(),
                node: Mutex::default(),
                down_for: Duration::from_secs(1).into(),
            });
            self.processes.lock().unwrap()[machine] = Some(process.clone());
            self.serve(&process, settings.clone());
            process.connection.kill();
            down_for = *process.down_for.lock().unwrap();
        }
    }

    fn serve(&self, process: &Process, settings: Settings) {
        let broker = Arc::new(process.connection.clone());
        let node = match Node::open_with(
            settings,
            self.runtime.handle().clone(),
            |_| Ok(broker),
            process.stop.clone(),
        ) {
            Ok(node) => node,
            Err(error) => return tracing::warn!(%error, "the server does not start"),
        };
        *process.node.lock().unwrap() = Some(node.clone());
        while process.stop.pause(LONGEST_OUTAGE) {}
        *process.node.lock().unwrap() = None;
        node.begin_stopping();
        node.stop();
        // The data folder is locked for as long as a request holds the node.
        while Arc::strong_count(&node) > 1 {
            sleep(Duration::from_millis(50));
        }
    }

    fn settings(&self, machine: Machine) -> Settings {
        let name = format!("node{machine}");
        let nats = NatsSettings {
            urls: Vec::new(),
            cluster: String::new(),
            credentials: Default::default(),
            ca_cert: None,
            identity: None,
            replicas: None,
        };
        Settings {
            contexts: Default::default(),
            data_dir: self.folder.path().join(&name),
            needs_token: true,
            oidc: None,
            soap_guest: None,
            cors_origins: Vec::new(),
            allow_outbound: Vec::new(),
            partitions: Vec::new(),
            connectors: Vec::new(),
            smtp: None,
            cluster: Some(ClusterSettings { nats, node: Some(name), imports: false }),
            idle_delay: Duration::from_millis(500),
            restart_grace: Duration::from_secs(5),
            query: Default::default(),
            engine: Default::default(),
            store: self.store,
            limits: self.limits,
        }
    }
}
