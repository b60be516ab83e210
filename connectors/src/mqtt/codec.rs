//! Framing of MQTT packets, with a bound on the memory that one incoming message takes.

use std::io;

use bytes::{Buf, BytesMut};
use rumqttc_v5::{Packet, PacketType, Publish};
use tokio_util::codec::{Decoder, Encoder};

use super::broker::Version;
use super::version3;

/// The protocol's own limit on a packet, with its header.
pub(super) const MOST_PACKET_BYTES: usize = (256 << 20) + 4;
/// The longest topic, its length and a packet id, and room for properties.
const MOST_BYTES_BEFORE_PAYLOAD: usize = 2 * 65_535 + 4;
/// The reason code "Packet too large". MQTT 5 does not list it for PUBACK, but Mosquitto sends it there.
const TOO_LARGE: u8 = 0x95;

#[derive(Clone)]
pub(super) enum Incoming {
    Message(Message),
    /// The broker will not take the message with this packet id, because of its size.
    TooLarge(u16),
    Control(Packet),
}

#[derive(Clone)]
pub(super) struct Message {
    /// The payload is cut short if it was past the codec's limit.
    pub publish: Publish,
    /// The length of the payload as it was sent.
    pub payload_bytes: usize,
}

/// Refusing a large message would make the broker send it again for ever. So its start is kept, and the rest is read and dropped.
pub(super) struct Codec {
    version: Version,
    most_packet_bytes: usize,
    /// A message whose start has been read, with the number of its bytes that are still to be dropped.
    truncated: Option<(Message, usize)>,
}

impl Codec {
    /// A payload of up to `most_payload_bytes` is always kept whole.
    pub fn new(version: Version, most_payload_bytes: usize) -> Self {
        let most_packet_bytes =
            most_payload_bytes.saturating_add(MOST_BYTES_BEFORE_PAYLOAD).min(MOST_PACKET_BYTES);
        Self { version, most_packet_bytes, truncated: None }
    }

    /// Reads one whole packet.
    fn read(&self, mut frame: BytesMut) -> io::Result<Incoming> {
        let is_of_type = |wanted: PacketType| frame[0] >> 4 == wanted as u8;
        if is_of_type(PacketType::PubAck)
            && let [high, low, TOO_LARGE, ..] = frame[header_length(&frame)..]
        {
            return Ok(Incoming::TooLarge(u16::from_be_bytes([high, low])));
        }
        // A broker that lacks MQTT 5 says so in a CONNACK of 3.1.1, which is shorter than any of MQTT 5.
        let packet =
            if self.version == Version::Three || (is_of_type(PacketType::ConnAck) && frame.len() == 4) {
                let packet = rumqttc_v4::Packet::read(&mut frame, MOST_PACKET_BYTES).map_err(malformed)?;
                version3::incoming(packet)
                    .ok_or_else(|| malformed("the broker sent a packet that was not asked for"))?
            } else {
                Packet::read(&mut frame, None).map_err(malformed)?
            };
        Ok(match packet {
            Packet::Publish(publish) => {
                Incoming::Message(Message { payload_bytes: publish.payload.len(), publish })
            }
            packet => Incoming::Control(packet),
        })
    }

    /// Reads the start of a packet that is too large. `length` is its "remaining length", which does not count the fixed header.
    fn read_start(&self, buffer: &mut BytesMut, length: usize) -> io::Result<Option<(Message, usize)>> {
        if buffer[0] >> 4 != PacketType::Publish as u8 {
            return Err(malformed(format!("the broker sent a control packet of {length} bytes")));
        }
        let header_length = header_length(buffer);
        if buffer.len() < header_length + self.most_packet_bytes {
            return Ok(None);
        }
        let (first, length_bytes) = (buffer[0], header_length - 1);
        let start = buffer.split_to(header_length + self.most_packet_bytes).freeze();
        let publish = match self.version {
            Version::Five => {
                let header = rumqttc_v5::FixedHeader::new(first, length_bytes, self.most_packet_bytes);
                Publish::read(header, start).map_err(malformed)?
            }
            Version::Three => {
                let header = rumqttc_v4::FixedHeader::new(first, length_bytes, self.most_packet_bytes);
                version3::message(rumqttc_v4::Publish::read(header, start).map_err(malformed)?)
            }
        };
        let excess = length - self.most_packet_bytes;
        let payload_bytes = publish.payload.len() + excess;
        Ok(Some((Message { publish, payload_bytes }, excess)))
    }

    fn drop_excess(&mut self, buffer: &mut BytesMut) -> Option<Incoming> {
        let (_, excess) = self.truncated.as_mut()?;
        let dropped = buffer.len().min(*excess);
        buffer.advance(dropped);
        *excess -= dropped;
        let (message, _) = self.truncated.take_if(|(_, excess)| *excess == 0)?;
        Some(Incoming::Message(message))
    }
}

/// The length of a fixed header that is there in full.
fn header_length(buffer: &[u8]) -> usize {
    2 + buffer[1..].iter().take_while(|byte| **byte >= 0x80).count()
}

impl Decoder for Codec {
    type Item = Incoming;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Incoming>> {
        if self.truncated.is_some() {
            return Ok(self.drop_excess(buffer));
        }
        // Both versions have the same fixed header.
        match rumqttc_v4::check(buffer.iter(), self.most_packet_bytes) {
            Ok(header) => self.read(buffer.split_to(header.frame_length())).map(Some),
            Err(rumqttc_v4::Error::InsufficientBytes(_)) => Ok(None),
            Err(rumqttc_v4::Error::PayloadSizeLimitExceeded(length)) => {
                self.truncated = self.read_start(buffer, length)?;
                Ok(self.drop_excess(buffer))
            }
            Err(error) => Err(malformed(error)),
        }
    }
}

impl Encoder<Packet> for Codec {
    type Error = io::Error;

    fn encode(&mut self, packet: Packet, buffer: &mut BytesMut) -> io::Result<()> {
        if self.version == Version::Five {
            return packet.write(buffer, None).map(drop).map_err(malformed);
        }
        let packet = version3::outgoing(packet).ok_or_else(|| malformed("MQTT 3.1.1 has no such packet"))?;
        packet.write(buffer, MOST_PACKET_BYTES).map(drop).map_err(malformed)
    }
}

fn malformed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
