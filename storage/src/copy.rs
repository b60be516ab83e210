//! One event as bytes, for a store elsewhere to keep: the format's version, the position and the arrival, a
//! [`Pack`] of the event, and a checksum of all that.

use bdpl_event::Time;
use xxhash_rust::xxh3::xxh3_64;

use crate::Stored;
use crate::entry::encode;
use crate::error::{FORMAT, Result, StoreError};
use crate::pack::{Pack, Packer};

impl Stored {
    pub fn to_copy(&self) -> Vec<u8> {
        let mut packer = Packer::default();
        packer.add_event(&self.logged);
        let mut bytes = [encode(&(FORMAT, self.position, self.arrival.0)), packer.finish()].concat();
        bytes.extend(xxh3_64(&bytes).to_be_bytes());
        bytes
    }

    pub fn from_copy(bytes: &[u8]) -> Result<Self> {
        let whole = bytes.split_last_chunk().filter(|(body, sum)| xxh3_64(body).to_be_bytes() == **sum);
        let (body, _) =
            whole.ok_or_else(|| StoreError::Damaged("the copy of an event fails its checksum".to_owned()))?;
        let ((version, position, arrival), pack): ((u32, _, _), _) = postcard::take_from_bytes(body)?;
        if !(1..=FORMAT).contains(&version) {
            return Err(StoreError::Version(version.to_string()));
        }
        Ok(Self { position, arrival: Time(arrival), logged: Pack::open(pack.to_vec())?.event(0)? })
    }
}
