//! A connection to PostgreSQL, message by message. Nothing is read ahead, so a reader that is busy holds the database back through TCP.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::StreamExt;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::settings::Database;
use crate::ConnectorError;

/// Values come as text, so their spelling must not depend on the server's settings. With `row_security=off`, a table whose policies
/// would hide rows from the copy gives an error.
const OPTIONS: &str = "-c TimeZone=UTC -c DateStyle=ISO -c IntervalStyle=iso_8601 -c extra_float_digits=3 -c bytea_output=hex \
    -c standard_conforming_strings=on -c row_security=off -c statement_timeout=0 -c idle_in_transaction_session_timeout=0";
/// PostgreSQL's own limit.
const MOST_MESSAGE_BYTES: usize = 1 << 30;

trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub(super) struct Wire(FramedRead<Box<dyn Socket>, LengthDelimitedCodec>);

fn refused(reason: &str) -> ConnectorError {
    ConnectorError::Refused(reason.to_owned())
}

impl Wire {
    /// Opens a connection for logical replication, and returns once that is ready for a query.
    pub async fn open(database: &Database) -> Result<Self, ConnectorError> {
        // A message is a letter, and then a length that counts itself.
        let mut codec = LengthDelimitedCodec::builder();
        codec.length_field_offset(1).length_adjustment(1).num_skip(0).max_frame_length(MOST_MESSAGE_BYTES);
        let mut wire =
            Self(FramedRead::with_capacity(open_socket(database).await?, codec.new_codec(), 128 << 10));
        let parameters = [
            ("user", database.user.as_str()),
            ("database", &database.database),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", "bdpl"),
            ("options", OPTIONS),
        ];
        wire.send(|bytes| frontend::startup_message(parameters, bytes)).await?;
        wire.authenticate(database).await?;
        while wire.receive().await?.0 != b'Z' {}
        Ok(wire)
    }

    pub async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> io::Result<()> {
        let mut bytes = BytesMut::new();
        write(&mut bytes)?;
        self.0.get_mut().write_all(&bytes).await?;
        self.0.get_mut().flush().await
    }

    /// Gives the next message's letter and its body. An error of the database is an error here. Cancelling the wait loses nothing.
    pub async fn receive(&mut self) -> Result<(u8, Bytes), ConnectorError> {
        let mut frame =
            self.0.next().await.ok_or_else(|| refused("the database has closed the connection"))??.freeze();
        if frame.len() < 5 {
            return Err(refused("what answers there is no PostgreSQL"));
        }
        let body = frame.split_off(5);
        if frame[0] != b'E' {
            return Ok((frame[0], body));
        }
        // The message, the detail and the hint.
        let fields = body.split(|byte| *byte == 0).filter(|field| matches!(field, [b'M' | b'D' | b'H', ..]));
        let texts = Vec::from_iter(fields.map(|field| String::from_utf8_lossy(&field[1..])));
        Err(ConnectorError::Refused(format!("the database says: {}", texts.join(". "))))
    }

    async fn authenticate(&mut self, database: &Database) -> Result<(), ConnectorError> {
        let password = database.password.0.as_bytes();
        let mut scram: Option<ScramSha256> = None;
        loop {
            let (letter, mut body) = self.receive().await?;
            if letter != b'R' {
                continue;
            }
            match (body.try_get_u32().unwrap_or(u32::MAX), &mut scram) {
                // A server that has begun SCRAM must prove that it knows the password too.
                (0, None) => return Ok(()),
                (3 | 5 | 10, _) if password.is_empty() => {
                    return Err(refused("the database asks for a password"));
                }
                (3, _) => self.send(|bytes| frontend::password_message(password, bytes)).await?,
                (5, _) => {
                    let salt = body.try_get_u32().unwrap_or_default().to_be_bytes();
                    let hash = md5_hash(database.user.as_bytes(), password, salt);
                    self.send(|bytes| frontend::password_message(hash.as_bytes(), bytes)).await?;
                }
                (10, _) => {
                    let first =
                        scram.insert(ScramSha256::new(password, ChannelBinding::unsupported())).message();
                    self.send(|bytes| frontend::sasl_initial_response(SCRAM_SHA_256, first, bytes)).await?;
                }
                (11, Some(exchange)) => {
                    exchange.update(&body)?;
                    self.send(|bytes| frontend::sasl_response(exchange.message(), bytes)).await?;
                }
                (12, Some(exchange)) => {
                    exchange.finish(&body)?;
                    scram = None;
                }
                _ => return Err(refused("the database asks for a way to sign in other than a password")),
            }
        }
    }
}

async fn open_socket(database: &Database) -> Result<Box<dyn Socket>, ConnectorError> {
    let mut socket = TcpStream::connect((database.host.as_str(), database.port)).await?;
    socket.set_nodelay(true)?;
    let Some(tls) = &database.tls else { return Ok(Box::new(socket)) };
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    match socket.read_u8().await? {
        b'S' => {
            let name = ServerName::try_from(database.host.clone()).map_err(io::Error::other)?;
            Ok(Box::new(TlsConnector::from(tls.config.clone()).connect(name, socket).await?))
        }
        b'N' if !tls.is_required => Ok(Box::new(socket)),
        b'N' => Err(refused("the database has no TLS, which `sslmode` or `ca` requires")),
        _ => Err(refused("what answers there is no PostgreSQL")),
    }
}
