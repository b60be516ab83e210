//! WS-Notification as plain text, for tests that say exactly what is sent.

use bdpl_xml::{Element, Escaped};

use super::server::{Answer, Api, Receiver, eventually};
use super::with_prefixes;

pub const DIALECTS: &str = "http://docs.oasis-open.org/wsn/t-1/TopicExpression/";
pub const NAMESPACES: &str = r#"xmlns:n="http://docs.oasis-open.org/wsn/b-2" xmlns:br="http://docs.oasis-open.org/wsn/br-2"
    xmlns:a="http://www.w3.org/2005/08/addressing" xmlns:mt="http://www.event-processing.org/wsn/msgtype/" xmlns:own="urn:bdpl:wsn"
    xmlns:s="http://streams.event-processing.org/ids/" xmlns:x="http://example.org/" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance""#;

pub fn envelope(headers: &str, body: &str) -> String {
    format!(
        r#"<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/" {NAMESPACES}><e:Header>{headers}</e:Header><e:Body>{body}</e:Body></e:Envelope>"#
    )
}

pub fn message(topic: &str, payload: &str) -> String {
    format!(
        r#"<n:NotificationMessage><n:Topic Dialect="{DIALECTS}Concrete">{topic}</n:Topic><n:Message>{payload}</n:Message></n:NotificationMessage>"#
    )
}

pub fn notification(topic: &str, payload: &str) -> String {
    format!("<n:Notify>{}</n:Notify>", message(topic, payload))
}

pub fn native(trig: &str) -> String {
    format!(
        r#"<mt:nativeMessage mt:syntax="application/x-trig">{}</mt:nativeMessage>"#,
        Escaped::text(&with_prefixes(trig))
    )
}

pub fn topics(expression: &str) -> String {
    format!(
        r#"<n:Filter><n:TopicExpression Dialect="{DIALECTS}Full">{expression}</n:TopicExpression></n:Filter>"#
    )
}

pub fn subscription(address: &str, rest: &str) -> String {
    format!(
        "<n:Subscribe><n:ConsumerReference><a:Address>{address}</a:Address></n:ConsumerReference>{rest}</n:Subscribe>"
    )
}

/// All the text in each element that has this local name.
#[track_caller]
pub fn texts(xml: &str, name: &str) -> Vec<String> {
    let document =
        bdpl_xml::parse(xml, bdpl_xml::GREATEST_DEPTH).unwrap_or_else(|error| panic!("{error}: {xml}"));
    let named = document.descendants().filter(|node| node.is_element() && node.tag_name().name() == name);
    named
        .map(|element| element.descendants().filter(|node| node.is_element()).map(Element::content).collect())
        .collect()
}

impl Api {
    pub fn soap_to(&self, path: &str, body: &str) -> Answer {
        self.post(path, "text/xml", envelope("", body))
    }

    pub fn soap(&self, body: &str) -> Answer {
        self.soap_to("/wsn", body)
    }

    /// Sends each word as the text of an XML message of its own.
    #[track_caller]
    pub fn notify(&self, topic: &str, words: &str) {
        let messages = String::from_iter(
            words.split(' ').map(|word| message(topic, &format!("<x:word>{word}</x:word>"))),
        );
        self.soap(&format!("<n:Notify>{messages}</n:Notify>")).expect(202);
    }

    /// Gives the path of the subscription. `consumer` is a URL, or the path of a pull point.
    #[track_caller]
    pub fn subscribe(&self, consumer: &str, rest: &str) -> String {
        let host = if consumer.starts_with('/') { &self.url } else { "" };
        self.soap(&subscription(&format!("{host}{consumer}"), rest)).reference()
    }

    #[track_caller]
    pub fn pull_point(&self) -> String {
        self.soap("<n:CreatePullPoint/>").reference()
    }

    /// The text of each message that waits.
    #[track_caller]
    pub fn pull(&self, pull_point: &str) -> Vec<String> {
        texts(&self.soap_to(pull_point, "<n:GetMessages/>").expect(200).text, "Message")
    }
}

impl Answer {
    /// The path of what a request has made.
    #[track_caller]
    pub fn reference(self) -> String {
        let address = texts(&self.expect(200).text, "Address").remove(0);
        address[address.find("/wsn").unwrap()..].to_owned()
    }

    /// Checks that it is a fault of SOAP 1.1 with this detail or code, whose text has these words.
    #[track_caller]
    pub fn faults(self, name: &str, words: &str) -> Self {
        assert!([401, 500].contains(&self.status), "{} {}", self.status, self.text);
        let is_named = !texts(&self.text, &format!("{name}Fault")).is_empty()
            || texts(&self.text, "faultcode")[0].ends_with(name);
        assert!(is_named && texts(&self.text, "faultstring")[0].contains(words), "{}", self.text);
        self
    }
}

impl Receiver {
    /// The text of each message that it has taken, once there are `count`.
    pub fn messages(&self, count: usize) -> Vec<String> {
        eventually("the messages", || {
            let taken = self.calls().into_iter().filter(|call| call.status == 200);
            Some(Vec::from_iter(taken.flat_map(|call| texts(&call.body, "Message"))))
                .filter(|all| all.len() >= count)
        })
    }
}
