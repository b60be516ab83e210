//! One connection to a broker, packet by packet.
//!
//! Nothing is read ahead, so a reader that is busy holds the broker back through TCP. rumqttc's event loop is not used,
//! since it buffers whole messages of any size and does not say which ping an answer belongs to.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use rumqttc_v5::{ConnAck, Connect, ConnectAuth, ConnectProperties, ConnectReturnCode, Packet};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::codec::Framed;

use super::broker::{Broker, Version};
use super::codec::{Codec, Incoming, MOST_PACKET_BYTES};
use crate::{ConnectorError, Direction, Link};

const KEEP_ALIVE_SECONDS: u16 = 30;
/// The most messages that a broker may send before it has an acknowledgement.
const MOST_UNACKNOWLEDGED: u16 = 1000;
/// A broker that neither sends nor takes a byte for this long is taken for gone.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

trait Socket: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Socket for T {}

/// What one link connects with.
#[derive(Clone)]
pub(super) struct Client {
    pub broker: Arc<Broker>,
    pub id: String,
    pub link: Arc<Link>,
    /// The versions to try, in this order.
    pub versions: Vec<Version>,
}

impl Client {
    pub fn new(broker: &Arc<Broker>, link: Arc<Link>, direction: Direction) -> Self {
        let versions = match (broker.version, direction) {
            (Some(version), _) => vec![version],
            // Only MQTT 5 tells a publisher of a refusal.
            (None, Direction::Sink) => vec![Version::Five, Version::Three],
            // A source needs nothing of MQTT 5, and not every broker carries a session from one version to the other.
            (None, Direction::Source) => vec![Version::Three, Version::Five],
        };
        let id = link.name.replacen(&broker.name, &broker.client_id, 1);
        Self { broker: broker.clone(), id, link, versions }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SessionKind {
    Clean,
    /// The broker keeps the subscription and its messages while there is no connection.
    Persistent,
}

#[derive(PartialEq)]
enum Ping {
    KeepAlive,
    Requested,
}

pub(super) struct Connection {
    framed: Framed<Pin<Box<dyn Socket>>, Codec>,
    /// Whether the broker had a session for this client already.
    pub is_resumed: bool,
    /// What the broker has announced, or else what the protocol allows.
    pub most_packet_bytes: usize,
    pub most_in_flight: usize,
    pub takes_qos_1: bool,
    ping_interval: Duration,
    last_sent: Instant,
    unanswered_pings: VecDeque<Ping>,
}

impl Connection {
    pub async fn open(client: &Client, session: SessionKind) -> Result<Self, ConnectorError> {
        client.link.check_host(&client.broker.host).await?;
        let mut outcome = Err(io::Error::from(ErrorKind::Unsupported));
        for version in &client.versions {
            outcome = Self::open_with(client, session, *version).await;
            // A broker may also close the connection on a version that it does not know (MQTT 5, 3.1.2.2).
            if !outcome
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::Unsupported || is_closed_by_broker(error))
            {
                break;
            }
        }
        Ok(outcome?)
    }

    async fn open_with(client: &Client, session: SessionKind, version: Version) -> io::Result<Self> {
        let mut connection = Self {
            framed: Framed::new(
                timeout(CONNECT_TIMEOUT, open_socket(&client.broker)).await??,
                Codec::new(version, client.link.most_payload_bytes()),
            ),
            is_resumed: false,
            most_packet_bytes: MOST_PACKET_BYTES,
            most_in_flight: u16::MAX.into(),
            takes_qos_1: true,
            ping_interval: Duration::from_secs(KEEP_ALIVE_SECONDS.into()) / 2,
            last_sent: Instant::now(),
            unanswered_pings: VecDeque::new(),
        };
        connection.send(vec![connect_packet(client, session)]).await?;
        let Incoming::Control(Packet::ConnAck(answer)) =
            timeout(CONNECT_TIMEOUT, connection.receive()).await??
        else {
            return Err(io::Error::new(ErrorKind::InvalidData, "expected CONNACK from the broker"));
        };
        connection.take_terms(answer)?;
        Ok(connection)
    }

    fn take_terms(&mut self, answer: ConnAck) -> io::Result<()> {
        let refusal =
            |kind| io::Error::new(kind, format!("the broker refuses the connection: {:?}", answer.code));
        match answer.code {
            ConnectReturnCode::Success => {}
            ConnectReturnCode::UnsupportedProtocolVersion => return Err(refusal(ErrorKind::Unsupported)),
            _ => return Err(refusal(ErrorKind::PermissionDenied)),
        }
        self.is_resumed = answer.session_present;
        let Some(terms) = answer.properties else { return Ok(()) };
        self.most_packet_bytes = terms.max_packet_size.map_or(self.most_packet_bytes, |bytes| bytes as usize);
        self.most_in_flight = terms.receive_max.map_or(self.most_in_flight, |count| count.max(1).into());
        self.takes_qos_1 = terms.max_qos != Some(0);
        if let Some(seconds) = terms.server_keep_alive.filter(|seconds| *seconds > 0) {
            self.ping_interval = self.ping_interval.min(Duration::from_secs(seconds.into()) / 2);
        }
        Ok(())
    }

    /// [`Connection::receive`] gives the answer to each `PingReq` among the packets.
    pub async fn send(&mut self, packets: Vec<Packet>) -> io::Result<()> {
        for packet in packets {
            if packet == Packet::PingReq {
                self.unanswered_pings.push_back(Ping::Requested);
            }
            self.framed.feed(packet).await?;
        }
        self.flush().await
    }

    /// Waits for the next packet, and keeps the connection alive meanwhile. Cancelling the wait loses nothing.
    pub async fn receive(&mut self) -> io::Result<Incoming> {
        loop {
            if self.last_sent.elapsed() >= self.ping_interval {
                self.framed.feed(Packet::PingReq).await?;
                self.unanswered_pings.push_back(Ping::KeepAlive);
                self.flush().await?;
            }
            let Ok(next) = timeout_at(self.last_sent + self.ping_interval, self.framed.next()).await else {
                continue;
            };
            let closed = || io::Error::new(ErrorKind::UnexpectedEof, "the broker has closed the connection");
            let incoming = next.ok_or_else(closed)??;
            if let Incoming::Control(Packet::Disconnect(notice)) = &incoming {
                let is_too_large = notice.reason_code == rumqttc_v5::DisconnectReasonCode::PacketTooLarge;
                let kind = if is_too_large { ErrorKind::FileTooLarge } else { ErrorKind::Other };
                return Err(io::Error::new(
                    kind,
                    format!("the broker has ended the connection: {:?}", notice.reason_code),
                ));
            }
            let is_pong = matches!(incoming, Incoming::Control(Packet::PingResp));
            if !is_pong || self.unanswered_pings.pop_front() == Some(Ping::Requested) {
                return Ok(incoming);
            }
        }
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.framed.flush().await?;
        self.last_sent = Instant::now();
        Ok(())
    }
}

fn connect_packet(client: &Client, session: SessionKind) -> Packet {
    let properties = ConnectProperties {
        // In MQTT 5 a session ends with its connection, unless it is given longer. This is for ever.
        session_expiry_interval: (session == SessionKind::Persistent).then_some(u32::MAX),
        receive_maximum: Some(MOST_UNACKNOWLEDGED),
        ..ConnectProperties::new()
    };
    let connect = Connect {
        keep_alive: KEEP_ALIVE_SECONDS,
        client_id: client.id.clone(),
        clean_start: session == SessionKind::Clean,
        properties: Some(properties),
    };
    let auth = client.broker.credentials.as_ref().map_or(ConnectAuth::None, |(user, password)| {
        ConnectAuth::UsernamePassword { username: user.clone(), password: password.0.clone().into() }
    });
    Packet::Connect(connect, None, auth)
}

async fn open_socket(broker: &Broker) -> io::Result<Pin<Box<dyn Socket>>> {
    let socket = TcpStream::connect((broker.host.as_str(), broker.port)).await?;
    socket.set_nodelay(true)?;
    let mut socket = TimeoutStream::new(socket);
    socket.set_read_timeout(Some(LONGEST_SILENCE));
    socket.set_write_timeout(Some(LONGEST_SILENCE));
    let socket = Box::pin(socket);
    let Some(tls) = &broker.tls else { return Ok(socket) };
    let name = ServerName::try_from(broker.host.clone()).map_err(io::Error::other)?;
    Ok(Box::pin(TlsConnector::from(tls.clone()).connect(name, socket).await?))
}

/// Whether the other end has closed an open connection, which is the only way in which MQTT 3.1.1 refuses a packet.
pub(super) fn is_closed_by_broker(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof
            | ErrorKind::ConnectionReset
            | ErrorKind::ConnectionAborted
            | ErrorKind::BrokenPipe
    )
}
