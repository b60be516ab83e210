//! MQTT 3.1.1 says a part of what MQTT 5 does. So the rest of this folder has the packets of MQTT 5, and this translates them.

use rumqttc_v4 as old;
use rumqttc_v5::{
    ConnAck, ConnectAuth, ConnectReturnCode, Packet, PubAck, Publish, SubAck, SubscribeReasonCode, UnsubAck,
};

/// Gives `None` for a packet that this client never sends.
pub(super) fn outgoing(packet: Packet) -> Option<old::Packet> {
    Some(match packet {
        Packet::Connect(connect, _, auth) => {
            let mut own = old::Connect::new(connect.client_id);
            own.keep_alive = connect.keep_alive;
            own.clean_session = connect.clean_start;
            if let ConnectAuth::UsernamePassword { username, password } = auth {
                own.set_credentials(username, password);
            }
            old::Packet::Connect(own)
        }
        Packet::Publish(Publish { dup, qos, retain, topic, pkid, payload, .. }) => {
            old::Packet::Publish(old::Publish { dup, qos, retain, topic, pkid, payload })
        }
        Packet::PubAck(answer) => old::Packet::PubAck(old::PubAck::new(answer.pkid)),
        Packet::Subscribe(subscribe) => {
            let filters = subscribe
                .filters
                .into_iter()
                .map(|filter| old::SubscribeFilter::new(filter.path, filter.qos));
            old::Packet::Subscribe(old::Subscribe { pkid: subscribe.pkid, filters: filters.collect() })
        }
        Packet::Unsubscribe(unsubscribe) => {
            old::Packet::Unsubscribe(old::Unsubscribe { pkid: unsubscribe.pkid, topics: unsubscribe.filters })
        }
        Packet::PingReq => old::Packet::PingReq,
        _ => return None,
    })
}

/// Gives `None` for a packet that no broker sends to this client.
pub(super) fn incoming(packet: old::Packet) -> Option<Packet> {
    Some(match packet {
        old::Packet::ConnAck(answer) => {
            let code = match answer.code {
                old::ConnectReturnCode::Success => ConnectReturnCode::Success,
                old::ConnectReturnCode::RefusedProtocolVersion => {
                    ConnectReturnCode::UnsupportedProtocolVersion
                }
                old::ConnectReturnCode::BadClientId => ConnectReturnCode::ClientIdentifierNotValid,
                old::ConnectReturnCode::ServiceUnavailable => ConnectReturnCode::ServerUnavailable,
                old::ConnectReturnCode::BadUserNamePassword => ConnectReturnCode::BadUserNamePassword,
                old::ConnectReturnCode::NotAuthorized => ConnectReturnCode::NotAuthorized,
            };
            Packet::ConnAck(ConnAck { session_present: answer.session_present, code, properties: None })
        }
        old::Packet::Publish(publish) => Packet::Publish(message(publish)),
        old::Packet::PubAck(answer) => Packet::PubAck(PubAck::new(answer.pkid, None)),
        old::Packet::SubAck(answer) => {
            let codes = answer.return_codes.into_iter().map(|code| match code {
                old::SubscribeReasonCode::Success(qos) => SubscribeReasonCode::Success(qos),
                old::SubscribeReasonCode::Failure => SubscribeReasonCode::Failure,
            });
            Packet::SubAck(SubAck { pkid: answer.pkid, return_codes: codes.collect(), properties: None })
        }
        old::Packet::UnsubAck(answer) => {
            Packet::UnsubAck(UnsubAck { pkid: answer.pkid, reasons: Vec::new(), properties: None })
        }
        old::Packet::PingResp => Packet::PingResp,
        _ => return None,
    })
}

pub(super) fn message(old::Publish { dup, qos, retain, topic, pkid, payload }: old::Publish) -> Publish {
    Publish { dup, qos, retain, topic, pkid, payload, properties: None }
}
