//! The accounts stream: one event a millisecond, four types, a thousand accounts, six triples an event.
//!
//! It draws numbers as Python's `random.Random(1)` does, so that a script can give other engines the same events.

use std::io::{self, Write};

use bdpl::{Time, vocab};
use rand_mt::Mt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Login,
    Payment,
    Transfer,
    Logout,
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// Since the start of 2024. It is also the event's number.
    pub millis: u64,
    pub kind: Kind,
    pub account: u32,
    pub amount: u32,
    pub merchant: u32,
}

const START_MILLIS: u64 = 1_704_067_200_000;

pub fn records(count: u64) -> impl Iterator<Item = Record> {
    records_of(count, 1000)
}

pub fn records_of(count: u64, accounts: u32) -> impl Iterator<Item = Record> {
    let mut twister = Mt::new_with_key([1]);
    let mut below = move |bound: u32| loop {
        let drawn = twister.next_u32() >> bound.leading_zeros();
        if drawn < bound {
            break drawn;
        }
    };
    (0..count).map(move |millis| Record {
        millis,
        kind: [Kind::Login, Kind::Payment, Kind::Transfer, Kind::Logout][below(4) as usize],
        account: below(accounts),
        amount: below(1000),
        merchant: below(100),
    })
}

pub fn write_trig(mut records: impl Iterator<Item = Record>, out: &mut impl Write) -> io::Result<()> {
    use vocab::{IDS, STREAMS, TYPES, XSD};
    writeln!(
        out,
        "@prefix : <{TYPES}> .\n@prefix e: <{IDS}> .\n@prefix bank: <http://example.org/bank/> .\n@prefix xsd: <{XSD}> ."
    )?;
    records.try_for_each(|Record { millis, kind, account, amount, merchant }| {
        writeln!(
            out,
            "e:a{millis} {{ <{IDS}a{millis}#event> a bank:{kind:?} ; :stream <{STREAMS}Accounts#stream> ; \
             :endTime \"{}\"^^xsd:dateTime ; bank:account bank:account{account} ; \
             bank:amount {amount} ; bank:merchant \"m{merchant}\" . }}",
            time_text(millis)
        )
    })
}

pub fn write_csv(mut records: impl Iterator<Item = Record>, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "time,kind,account,amount,merchant")?;
    records.try_for_each(|Record { millis, kind, account, amount, merchant }| {
        writeln!(out, "{},{kind:?},account{account},{amount},m{merchant}", time_text(millis))
    })
}

pub fn time_text(millis: u64) -> String {
    let second = Time(i128::from((START_MILLIS + millis) / 1000) * 1_000_000_000).to_string();
    format!("{}.{:03}Z", second.trim_end_matches('Z'), millis % 1000)
}
