/// Numbers of which only the order matters.
pub(crate) struct Ranks(Vec<u64>);

impl From<Vec<u64>> for Ranks {
    fn from(mut numbers: Vec<u64>) -> Self {
        numbers.sort_unstable();
        numbers.dedup();
        Self(numbers)
    }
}

impl Ranks {
    pub fn of(numbers: impl Iterator<Item = u64>) -> Self {
        Vec::from_iter(numbers).into()
    }

    pub fn len(&self) -> u64 {
        self.0.len() as u64
    }

    /// The least number has rank 1.
    pub fn of_number(&self, number: u64) -> u64 {
        self.0.partition_point(|other| *other <= number) as u64
    }
}
