//! Sources, against a scripted broker: Mosquitto cannot be made to lose a given packet, or to reuse an id at once.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use bytes::BytesMut;
use rumqttc_v4::{ConnAck, ConnectReturnCode, Packet, Publish, QoS, SubAck, SubscribeReasonCode};

use super::server_for;
use crate::support::server::{Server, eventually, values};

struct Broker(TcpListener);

/// One connection, from the broker's side.
struct Client {
    socket: TcpStream,
    buffer: BytesMut,
    unanswered_pings: usize,
}

fn start() -> (Broker, Server) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server =
        server_for(listener.local_addr().unwrap().port(), "sources = [{ topic = '#', stream = 'In' }]");
    (Broker(listener), server)
}

impl Broker {
    /// Takes a connection, and grants its subscription.
    fn accept(&self, has_session: bool) -> Client {
        let (socket, _) = self.0.accept().unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let mut client = Client { socket, buffer: BytesMut::new(), unanswered_pings: 0 };
        assert!(matches!(client.receive(), Packet::Connect(_)));
        client.send(Packet::ConnAck(ConnAck::new(ConnectReturnCode::Success, has_session)));
        let Packet::Subscribe(subscribe) = client.receive() else { panic!("expected SUBSCRIBE") };
        let granted = vec![SubscribeReasonCode::Success(QoS::AtLeastOnce)];
        client.send(Packet::SubAck(SubAck::new(subscribe.pkid, granted)));
        client
    }
}

impl Client {
    fn send(&mut self, packet: Packet) {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, usize::MAX).unwrap();
        self.socket.write_all(&bytes).unwrap();
    }

    fn receive(&mut self) -> Packet {
        loop {
            if let Ok(packet) = Packet::read(&mut self.buffer, usize::MAX) {
                self.unanswered_pings += usize::from(packet == Packet::PingReq);
                return packet;
            }
            let mut bytes = [0; 1024];
            let length = self.socket.read(&mut bytes).unwrap();
            assert!(length > 0, "the server has closed the connection");
            self.buffer.extend_from_slice(&bytes[..length]);
        }
    }

    /// Sends a message and waits for its acknowledgement. Pings stay unanswered, as if none of this had reached the broker.
    fn deliver(&mut self, message: Publish) {
        let packet_id = message.pkid;
        self.send(Packet::Publish(message));
        while !matches!(self.receive(), Packet::PubAck(answer) if answer.pkid == packet_id) {}
    }

    fn answer_ping(&mut self) {
        while self.unanswered_pings == 0 {
            self.receive();
        }
        self.unanswered_pings -= 1;
        self.send(Packet::PingResp);
    }
}

fn first(packet_id: u16, payload: &str) -> Publish {
    Publish { pkid: packet_id, ..Publish::new("t", QoS::AtLeastOnce, payload) }
}

fn again(packet_id: u16, payload: &str) -> Publish {
    Publish { dup: true, ..first(packet_id, payload) }
}

fn retained(packet_id: u16, topic: &str, payload: &str) -> Publish {
    Publish { retain: true, topic: topic.to_owned().into(), ..first(packet_id, payload) }
}

#[test]
fn a_resent_message_is_stored_only_if_its_first_copy_was_not() {
    let (broker, mut server) = start();
    let mut client = broker.accept(false);
    for message in [first(1, "ON"), first(2, "{"), first(3, "ON")] {
        client.deliver(message);
    }
    server.crash_and_restart();
    client = broker.accept(true);
    client.deliver(again(1, "ON"));
    drop(client);
    client = broker.accept(true);
    for message in [again(1, "ON"), again(2, "{"), again(3, "ON"), again(4, "ON"), first(5, "last")] {
        client.deliver(message);
    }
    assert_eq!(values(&server.events("In"), "value"), ["ON", "ON", "ON", "last"]);
    assert_eq!(server.rows("MqttRejects", 0).len(), 1);
}

#[test]
fn a_packet_id_that_is_used_again_is_another_message() {
    let (broker, server) = start();
    let mut client = broker.accept(false);
    // One ping follows the subscription, and another the acknowledgement.
    client.answer_ping();
    client.deliver(first(1, "ON"));
    client.answer_ping();
    drop(client);

    let steps = [
        ("after its acknowledgement has arrived", true, again(1, "ON")),
        ("without the DUP flag", true, first(1, "ON")),
        ("with other content", true, again(1, "OFF")),
        ("in a new session", false, again(1, "OFF")),
    ];
    for (stored_before, (case, has_session, message)) in (1..).zip(steps) {
        broker.accept(has_session).deliver(message);
        assert_eq!(server.events("In").len(), stored_before + 1, "{case}");
    }
}

#[test]
fn retained_messages_are_taken_once_for_each_session() {
    let (broker, server) = start();
    broker.accept(false).deliver(retained(1, "a", "1"));

    let mut client = broker.accept(true);
    client.deliver(retained(2, "a", "1"));
    client.deliver(retained(3, "b", "2"));
    client.answer_ping();
    client.answer_ping();
    client.deliver(first(4, "3"));
    drop(client);
    assert_eq!(values(&server.events("In"), "value"), ["1", "2", "3"]);

    broker.accept(true).deliver(retained(5, "t", "3"));
    drop(broker.accept(false));
    broker.accept(true).deliver(retained(1, "a", "4"));
    assert_eq!(values(&server.events("In"), "value"), ["1", "2", "3", "4"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_huge_message_is_rejected_without_being_held_in_memory() {
    const MEGABYTES: usize = 250;
    let (broker, server) = start();
    let mut client = broker.accept(false);
    // Its remaining length is 5 + 125 * 128^3 bytes, in digits of seven bits. The topic `t` and the packet id 1 follow.
    client.socket.write_all(&[0x32, 0x85, 0x80, 0x80, 125, 0, 1, b't', 0, 1]).unwrap();
    let megabyte = vec![b'x'; 1 << 20];
    for _ in 0..MEGABYTES {
        client.socket.write_all(&megabyte).unwrap();
    }
    client.deliver(first(2, "after"));
    assert_eq!(values(&server.events("In"), "value"), ["after"]);
    let reject = eventually("the reject", || server.rows("MqttRejects", 0).pop());
    assert_eq!(reject["bytes"], MEGABYTES << 20);

    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kilobytes: usize = peak.trim().trim_end_matches(" kB").parse().unwrap();
    assert!(peak_kilobytes < MEGABYTES << 10, "{peak}");
}
