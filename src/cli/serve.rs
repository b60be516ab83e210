//! `bdpl serve`.

use std::io::IsTerminal;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use bdpl_server::http;
use bdpl_server::{Node, Settings, TOKEN_FILE};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use super::config::{self, ServeOptions};
use super::failure::Failure;
use super::limits::{self, Limit};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8080";
pub const DEFAULT_DATA_DIR: &str = "bdpl-data";

/// A request that waits for the disk has one, so this is also how many can share a sync.
const BLOCKING_THREADS: usize = 256;

pub fn serve(options: ServeOptions, limits: &[(Limit, usize)]) -> Result<(), Failure> {
    serve_with(options, limits, |_, _, _| Ok(()))
}

/// `beside` runs on a thread of its own once the server listens, and is given its URL. It must end when the server
/// is stopping, and its failure stops the server.
pub fn serve_with(
    options: ServeOptions,
    limits: &[(Limit, usize)],
    beside: impl FnOnce(&Arc<Node>, &str, &CancellationToken) -> Result<(), Failure> + Send + 'static,
) -> Result<(), Failure> {
    let (options, tables) = options.with_file()?;
    let limits = limits::Settings::new(&[&tables.limits, limits].concat());
    let text = options.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
    let address = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    let address = address.ok_or_else(|| {
        Failure::Usage(format!("expected an address such as {DEFAULT_ADDRESS} to listen on, found `{text}`"))
    })?;
    let is_local = address.ip().is_loopback();
    let needs_token = options.no_auth != Some(true);
    if !needs_token && !is_local {
        return Err(Failure::Input(format!(
            "--no-auth would let anyone who can reach {address} do anything: it is accepted only on a loopback address"
        )));
    }
    let tls = match (&options.tls_cert, &options.tls_key) {
        (Some(certificates), Some(key)) => {
            Some(http::tls_acceptor(certificates, key).map_err(Failure::Input)?)
        }
        (None, None) => None,
        _ => return Err(Failure::Usage("expected both --tls-cert and --tls-key, or neither".to_owned())),
    };
    let settings = Settings {
        cluster: super::nats::settings(&options)?,
        data_dir: options.data_dir.unwrap_or_else(|| DEFAULT_DATA_DIR.into()),
        needs_token,
        oidc: tables.oidc,
        soap_guest: options.soap_guest.filter(|name| !name.is_empty()),
        cors_origins: config::origins(&options.cors_origins.unwrap_or_default(), needs_token)?,
        allow_outbound: config::destinations(options.allow_outbound.as_deref(), is_local)?,
        contexts: super::input::context_files(&options.contexts, &options.folder_of_contexts)?,
        partitions: tables.partitions,
        connectors: tables.connectors,
        smtp: tables.smtp,
        idle_delay: seconds("idle_delay", options.idle_delay.unwrap_or(0.5))?,
        restart_grace: seconds("restart_grace", options.restart_grace.unwrap_or(5.0))?,
        query: limits.query,
        engine: limits.engine,
        store: bdpl_storage::StoreOptions { accepts_damage: options.accept_damage, ..limits.store },
        limits: limits.server,
    };
    start_logging(options.log.as_deref().unwrap_or("info"))?;

    // The allocator asks for huge pages, each of which stays in memory whole for as long as any of it is in use.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime =
        runtime.enable_all().max_blocking_threads(BLOCKING_THREADS).build().map_err(Failure::input)?;
    let node = Node::open(settings, runtime.handle().clone()).map_err(Failure::input)?;
    node.start_connectors();
    let outcome = runtime.block_on(listen(node.clone(), address, tls, beside));
    node.stop();
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome.map_err(|cause| {
        Failure::Input(format!("cannot listen on {address}: {cause}: choose another address with --listen"))
    })??;
    tracing::info!("stopped");
    Ok(())
}

async fn listen(
    node: Arc<Node>,
    address: SocketAddr,
    tls: Option<tokio_rustls::TlsAcceptor>,
    beside: impl FnOnce(&Arc<Node>, &str, &CancellationToken) -> Result<(), Failure> + Send + 'static,
) -> std::io::Result<Result<(), Failure>> {
    let listener = bind(address)?;
    let stopping = CancellationToken::new();
    let signal = signal()?;
    let on_signal = stopping.clone();
    tokio::spawn(async move {
        signal.await;
        tracing::info!("stopping");
        on_signal.cancel();
    });
    let settings = &node.settings;
    if settings.needs_token {
        tracing::info!("the administrator's token is in {}", settings.data_dir.join(TOKEN_FILE).display());
    }
    if tls.is_none() && !address.ip().is_loopback() {
        tracing::warn!(
            "tokens and events cross the network in the clear: --tls-cert and --tls-key turn TLS on"
        );
    }
    let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
    tracing::info!("listening on {url}");
    node.set_url(&url);
    let own_node = node.clone();
    let own_stopping = stopping.clone();
    let beside = tokio::task::spawn_blocking(move || {
        beside(&own_node, &url, &own_stopping).inspect_err(|_| own_stopping.cancel())
    });
    http::serve(node, listener, tls, stopping).await;
    Ok(beside.await?)
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)
}

#[cfg(unix)]
fn signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // A server that was started with nohup must stay deaf to it.
    let mut hang_up = std::io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        tokio::select! {
            Some(()) = async { hang_up.as_mut()?.recv().await } => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

fn seconds(name: &str, value: f64) -> Result<Duration, Failure> {
    let duration = Duration::try_from_secs_f64(value).ok().filter(|duration| duration.as_secs() <= 86_400);
    duration.ok_or_else(|| Failure::Usage(format!("expected 0 to 86400 seconds as {name}")))
}

fn start_logging(level: &str) -> Result<(), Failure> {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;
    let level: LevelFilter = level.parse().map_err(|_| {
        Failure::Usage("expected off, error, warn, info, debug or trace as the log level".to_owned())
    })?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let targets = Targets::new().with_target("bdpl", level).with_default(level.min(LevelFilter::WARN));
    // It calls each try to connect an error, without saying to what. A node says itself when it has no NATS.
    let targets =
        targets.with_target("async_nats", if level > LevelFilter::INFO { level } else { LevelFilter::OFF });
    tracing_subscriber::registry()
        .with(lines.with_ansi(std::io::stderr().is_terminal()))
        .with(targets)
        .init();
    Ok(())
}
