//! A webhook's other end.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use super::eventually;

pub struct Receiver {
    pub url: String,
    /// What it answers. With 0 it never does.
    pub status: Arc<AtomicU16>,
    calls: Arc<Mutex<Vec<Call>>>,
}

/// Gives a call a status of its own, and header lines.
type Rule = dyn Fn(&Call) -> Option<(u16, &'static str)> + Send + Sync;

#[derive(Clone, Debug)]
pub struct Call {
    /// In lower case.
    pub head: String,
    pub exact_head: String,
    pub body: String,
    pub status: u16,
}

impl Receiver {
    pub fn start() -> Self {
        Self::start_at("127.0.0.1:0")
    }

    pub fn start_at(address: &str) -> Self {
        Self::start_with(address, Arc::new(|_| None))
    }

    pub fn with_rule(rule: impl Fn(&Call) -> Option<(u16, &'static str)> + Send + Sync + 'static) -> Self {
        Self::start_with("127.0.0.1:0", Arc::new(rule))
    }

    fn start_with(address: &str, rule: Arc<Rule>) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let receiver = Self {
            url: format!("http://{}/hook", listener.local_addr().unwrap()),
            status: Arc::new(200.into()),
            calls: Arc::default(),
        };
        let (status, calls) = (receiver.status.clone(), receiver.calls.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (status, calls, rule) = (status.clone(), calls.clone(), rule.clone());
                std::thread::spawn(move || while take_call(&socket, &status, &calls, &*rule).is_some() {});
            }
        });
        receiver
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    pub fn last_call(&self) -> Option<Call> {
        self.calls.lock().unwrap().last().cloned()
    }

    /// The bodies that it has answered with 200, once there are `count`.
    pub fn bodies(&self, count: usize) -> Vec<String> {
        eventually("the webhook's calls", || {
            let taken = self.calls().into_iter().filter(|call| call.status == 200);
            Some(Vec::from_iter(taken.map(|call| call.body))).filter(|bodies| bodies.len() >= count)
        })
    }

    /// Those that it has answered with 200, once they hold `count` events.
    pub fn taken(&self, count: usize) -> Vec<Call> {
        eventually("the webhook's calls", || {
            let taken: Vec<Call> = self.calls().into_iter().filter(|call| call.status == 200).collect();
            (taken.iter().map(|call| call.body.matches("endTime").count()).sum::<usize>() >= count)
                .then_some(taken)
        })
    }
}

fn take_call(
    mut socket: &TcpStream,
    status: &AtomicU16,
    calls: &Mutex<Vec<Call>>,
    rule: &Rule,
) -> Option<()> {
    let (mut reader, mut head) = (BufReader::new(socket), String::new());
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|length| *length > 0)?;
    }
    let mut call = Call {
        head: head.to_lowercase(),
        exact_head: head,
        body: String::new(),
        status: status.load(Ordering::Relaxed),
    };
    let mut body = vec![0; call.header("content-length").parse().unwrap()];
    reader.read_exact(&mut body).ok()?;
    call.body = String::from_utf8(body).unwrap();
    let headers;
    (call.status, headers) = rule(&call).unwrap_or((call.status, ""));
    let answer =
        format!("HTTP/1.1 {} X\r\n{headers}Content-Length: 0\r\nLocation: /elsewhere\r\n\r\n", call.status);
    let is_silent = call.status == 0;
    calls.lock().unwrap().push(call);
    if is_silent { Some(()) } else { socket.write_all(answer.as_bytes()).ok() }
}

impl Call {
    pub fn exact_header(&self, name: &str) -> &str {
        self.exact_head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap()
    }
}
