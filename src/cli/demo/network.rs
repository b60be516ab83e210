//! A made-up mobile network: ordinary calls, and now and then the troubles that the demo's queries look for.

use bdpl::{Span, Time, vocab};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub const VOCABULARY: &str = "http://example.org/telecom/";

const CELLS: [&str; 10] = [
    "Airport",
    "Harbour",
    "Old Town",
    "University",
    "Stadium",
    "Station",
    "Hospital",
    "Market",
    "Riverside",
    "Hillside",
];
const SUBSCRIBERS: u64 = 500;
const TOPICS: [&str; 3] = ["Calls keep dropping", "No signal at home", "Poor sound"];
const COUNTRIES: [&str; 4] = ["DE", "FR", "SE", "NL"];

/// Ticks are tenths of a second, and so are these.
const SECOND: u64 = 10;
const BETWEEN_FRAUDS: u64 = 7 * SECOND;
const BETWEEN_FAULTS: u64 = 15 * SECOND;
/// The shops save their SIM swaps up, so each arrives after the call that follows it.
const BETWEEN_FLUSHES: u64 = 35;

pub struct Network {
    random: Xoshiro256PlusPlus,
    calls_each_second: f64,
    ticks: u64,
    /// The fraction of a call that is still to be made.
    owed: f64,
    count: u64,
    text: String,
    /// What the shops have not sent yet.
    saved: String,
}

fn prefixes() -> String {
    let all = [
        ("", vocab::TYPES),
        ("e", vocab::IDS),
        ("s", vocab::STREAMS),
        ("xsd", vocab::XSD),
        ("tel", VOCABULARY),
    ];
    all.map(|(name, iri)| format!("PREFIX {name}: <{iri}>\n")).concat()
}

/// Every 25th has a gold plan and has complained before.
fn unhappy(number: u64) -> u64 {
    number * 25 % SUBSCRIBERS
}

impl Network {
    pub fn new(calls_each_second: u32) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(1);
        Self {
            random,
            calls_each_second: calls_each_second.into(),
            ticks: 0,
            owed: 0.0,
            count: 0,
            text: String::new(),
            saved: String::new(),
        }
    }

    pub fn static_data(&self) -> String {
        let cell = |(number, name)| format!("tel:cell{number} a tel:Cell ; tel:district \"{name}\" .\n");
        let subscriber = |number| {
            let plan = if number % 5 == 0 { "gold" } else { "basic" };
            format!("tel:sub{number} a tel:Subscriber ; tel:plan \"{plan}\" .\n")
        };
        [prefixes()]
            .into_iter()
            .chain(CELLS.iter().enumerate().map(cell))
            .chain((0..SUBSCRIBERS).map(subscriber))
            .collect()
    }

    /// TriG, from the last three weeks.
    pub fn past_complaints(&self, now: Time) -> String {
        let complaint = |number: u64| {
            let time = whole_milliseconds(now) - Span(i128::from(21 - number) * 86_400_000_000_000);
            let subscriber = unhappy(number);
            let topic = TOPICS[number as usize % TOPICS.len()];
            trig(
                &format!("complaint{number}"),
                "Complaints",
                time,
                &format!("a tel:Complaint ; tel:subscriber tel:sub{subscriber} ; tel:topic \"{topic}\""),
            )
        };
        [prefixes()].into_iter().chain((0..SUBSCRIBERS / 25).map(complaint)).collect()
    }

    /// TriG for the next tenth of a second, unless nothing happens in it.
    pub fn tick(&mut self, now: Time) -> Option<String> {
        let now = whole_milliseconds(now);
        self.beat(now);
        self.call(now);
        self.defraud(now);
        if self.random.random_range(0..SECOND) < 3 {
            let subscriber = self.random.random_range(0..SUBSCRIBERS);
            let channel = ["app", "web"][self.random.random_range(0..2)];
            self.emit(
                "Accounts",
                now,
                &format!("a tel:Login ; tel:subscriber tel:sub{subscriber} ; tel:channel \"{channel}\""),
            );
        }
        if self.ticks % (6 * SECOND) == SECOND {
            let cell = self.random.random_range(0..CELLS.len());
            self.emit("Calls", now, &call("DroppedCall", unhappy(self.ticks / SECOND), cell, "home", 48));
        }
        self.ticks += 1;
        if self.ticks.is_multiple_of(BETWEEN_FLUSHES) {
            self.text += &std::mem::take(&mut self.saved);
        }
        (!self.text.is_empty()).then(|| prefixes() + &std::mem::take(&mut self.text))
    }

    /// One cell after another drops calls for five seconds, and then falls silent. The first is silent almost at once.
    fn fault(&self) -> (usize, u64) {
        let ticks = self.ticks + 3 * SECOND;
        ((ticks / BETWEEN_FAULTS * 3 + 1) as usize % CELLS.len(), ticks % BETWEEN_FAULTS / SECOND)
    }

    /// Each cell has its own tenth of the second.
    fn beat(&mut self, now: Time) {
        let cell = (self.ticks % SECOND) as usize;
        let (faulty, second) = self.fault();
        let load = if cell == faulty && second < 5 {
            self.random.random_range(90..100)
        } else {
            self.random.random_range(20..65)
        };
        if cell != faulty || !(5..11).contains(&second) {
            self.emit(
                "Heartbeats",
                now,
                &format!("a tel:Heartbeat ; tel:cell tel:cell{cell} ; tel:load {load}"),
            );
        }
    }

    fn call(&mut self, now: Time) {
        let (faulty, second) = self.fault();
        let wave = 1.0
            + 0.25 * (self.ticks as f64 / (6 * SECOND) as f64).sin()
            + 0.6 * (self.random.random::<f64>() - 0.5);
        self.owed += self.calls_each_second * wave / SECOND as f64;
        while self.owed >= 1.0 {
            self.owed -= 1.0;
            let cell = self.random.random_range(0..CELLS.len());
            let caller = self.random.random_range(0..SUBSCRIBERS);
            let is_dropped = caller % 25 != 0 && self.random.random_range(0..100) < 2;
            let country = COUNTRIES.get(self.random.random_range(0..50)).copied().unwrap_or("home");
            let seconds = 5 + self.random.random_range(0..20_u32).pow(2);
            self.emit(
                "Calls",
                now,
                &call(if is_dropped { "DroppedCall" } else { "Call" }, caller, cell, country, seconds),
            );
        }
        if second < 5 && self.random.random::<f64>() < 0.8 {
            // In proportion, so that the share of dropped calls is the same at any rate.
            for _ in 0..(self.calls_each_second / 200.0).ceil() as u32 {
                let caller = self.random.random_range(0..SUBSCRIBERS) / 25 * 25 + 1;
                let seconds = self.random.random_range(1..30);
                self.emit("Calls", now, &call("DroppedCall", caller, faulty, "home", seconds));
            }
        }
    }

    /// A SIM swap and then a call to a premium number, except after every third swap.
    fn defraud(&mut self, now: Time) {
        let round = self.ticks / BETWEEN_FRAUDS;
        let tick = self.ticks % BETWEEN_FRAUDS;
        let victim = (round * 37 + 12) % SUBSCRIBERS;
        if tick == 2 {
            let about = format!("a tel:SimSwap ; tel:subscriber tel:sub{victim} ; tel:channel \"shop\"");
            self.saved += &trig(&format!("swap{round}"), "Accounts", now, &about);
        } else if tick == 15 + round % 4 * 8 && round % 3 != 2 {
            let cell = self.random.random_range(0..CELLS.len());
            let seconds = self.random.random_range(600..1800);
            self.emit("Calls", now, &call("Call", victim, cell, "premium", seconds));
        }
    }

    fn emit(&mut self, stream: &str, time: Time, about: &str) {
        self.count += 1;
        let name = format!("{}{}", stream.trim_end_matches('s').to_lowercase(), self.count);
        self.text += &trig(&name, stream, time, about);
    }
}

fn call(class: &str, caller: u64, cell: usize, destination: &str, seconds: u32) -> String {
    format!(
        "a tel:{class} ; tel:caller tel:sub{caller} ; tel:cell tel:cell{cell} ; tel:destination \"{destination}\" ; tel:seconds {seconds}"
    )
}

fn trig(name: &str, stream: &str, time: Time, about: &str) -> String {
    format!(
        "e:{name} {{ e:{name}\\#event {about} ; :stream s:{stream}\\#stream ; :endTime \"{time}\"^^xsd:dateTime }}\n"
    )
}

fn whole_milliseconds(time: Time) -> Time {
    Time(time.0 / 1_000_000 * 1_000_000)
}
