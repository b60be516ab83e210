//! Tells a message that the broker sends again from a new one that looks the same.
//!
//! A broker resends each message whose acknowledgement it has not got: first, in the original order, with the original packet
//! id and with the DUP flag (MQTT 3.1.1, 4.4 and 4.6). The flag alone proves nothing, since the first copy may never have been
//! stored. So the messages that are stored, but whose acknowledgement is not known to have arrived, are remembered. The answer
//! to a ping shows that the acknowledgements before the ping have arrived. Those messages are then forgotten, since the broker
//! is free to use their packet ids again.

use std::collections::{HashSet, VecDeque};

use rumqttc_v5::{Publish, QoS};
use serde::{Deserialize, Serialize};

/// Fewer than there are packet ids, so that a broker which counts its ids up repeats none among those remembered.
const MOST_REMEMBERED: usize = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    packet_id: u16,
    /// The low bits of the digest of the topic and the payload.
    content: u32,
}

impl Fingerprint {
    /// A message of QoS 0 has none, and is never sent again.
    pub fn of(publish: &Publish, digest: u128) -> Option<Self> {
        (publish.qos != QoS::AtMostOnce).then_some(Self { packet_id: publish.pkid, content: digest as u32 })
    }
}

#[derive(Clone, Default)]
pub(super) struct Redeliveries {
    /// Messages of earlier connections that the broker may still resend, oldest first.
    expected: VecDeque<Fingerprint>,
    /// Messages of this connection whose acknowledgements are not known to have arrived, oldest first.
    unconfirmed: Vec<Fingerprint>,
    /// How many of the unconfirmed messages were acknowledged before the last ping.
    before_ping: usize,
    /// Messages that the last ping's answer confirmed, until the next write to the log.
    just_confirmed: Vec<Fingerprint>,
    /// Fingerprints that the broker gave to two messages in quick succession. A resent message with such a fingerprint may
    /// as well be a third one, so it is stored: a double is better than a loss.
    ambiguous: HashSet<Fingerprint>,
}

impl Redeliveries {
    pub fn expecting(remembered: Vec<Fingerprint>) -> Self {
        Self { expected: remembered.into(), ..Self::default() }
    }

    /// Whether an arriving message is stored already.
    pub fn recognise(&mut self, fingerprint: Fingerprint, has_dup_flag: bool) -> bool {
        let found = self.expected.iter().position(|expected| has_dup_flag && *expected == fingerprint);
        let Some(index) = found else {
            // The broker is past the messages that were stored.
            self.expected.clear();
            return false;
        };
        self.expected.drain(..=index);
        self.unconfirmed.push(fingerprint);
        true
    }

    pub fn is_expecting(&self) -> bool {
        !self.expected.is_empty()
    }

    pub fn stop_expecting(&mut self) {
        self.expected.clear();
    }

    /// Adds new messages, which are about to be stored.
    pub fn add(&mut self, fingerprints: impl IntoIterator<Item = Fingerprint>) {
        let mut recent: HashSet<Fingerprint> = self.just_confirmed.drain(..).collect();
        recent.extend(&self.unconfirmed);
        self.ambiguous.retain(|fingerprint| recent.contains(fingerprint));
        for fingerprint in fingerprints {
            if !recent.insert(fingerprint) {
                self.ambiguous.insert(fingerprint);
            }
            self.unconfirmed.push(fingerprint);
        }
        let excess = self.unconfirmed.len().saturating_sub(MOST_REMEMBERED);
        self.unconfirmed.drain(..excess);
        self.before_ping = self.before_ping.saturating_sub(excess);
    }

    pub fn has_unconfirmed(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    /// Every message so far has been acknowledged, and a ping follows.
    pub fn on_ping(&mut self) {
        self.before_ping = self.unconfirmed.len();
    }

    pub fn on_pong(&mut self) {
        self.just_confirmed = self.unconfirmed.drain(..self.before_ping).collect();
        self.before_ping = 0;
    }

    /// The messages that the next connection must expect, if this one ends now.
    pub fn remembered(&self) -> Vec<Fingerprint> {
        let all = self.unconfirmed.iter().chain(&self.expected);
        all.filter(|fingerprint| !self.ambiguous.contains(fingerprint)).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(packet_id: u16, content: u32) -> Fingerprint {
        Fingerprint { packet_id, content }
    }

    #[test]
    fn a_connection_that_ends_among_the_resent_messages_forgets_none() {
        let stored = vec![message(1, 7), message(2, 7), message(3, 7)];
        let mut redeliveries = Redeliveries::expecting(stored.clone());
        assert!(redeliveries.recognise(stored[1], true));
        assert_eq!(redeliveries.remembered(), stored[1..]);
    }

    #[test]
    fn nothing_is_expected_after_a_message_that_was_never_stored() {
        let mut redeliveries = Redeliveries::expecting(vec![message(1, 7), message(2, 7)]);
        assert!(!redeliveries.recognise(message(1, 8), true));
        assert!(!redeliveries.recognise(message(2, 7), true));
    }

    #[test]
    fn a_pong_confirms_only_what_came_before_its_ping() {
        let mut redeliveries = Redeliveries::default();
        redeliveries.add([message(1, 7)]);
        redeliveries.on_ping();
        redeliveries.add([message(2, 7)]);
        redeliveries.on_pong();
        assert_eq!(redeliveries.remembered(), [message(2, 7)]);
    }

    #[test]
    fn an_id_that_is_reused_at_once_for_equal_content_proves_nothing() {
        let mut redeliveries = Redeliveries::default();
        for round in 0..3 {
            redeliveries.add([message(1, 7)]);
            assert_eq!(redeliveries.remembered().is_empty(), round > 0);
            redeliveries.on_ping();
            redeliveries.on_pong();
        }
    }
}
