use bdpl_compiler::Window;
use bdpl_event::{Event, Term, Time};
use bdpl_sparql::Row;
use foldhash::HashSet;
use smallvec::SmallVec;

#[inline]
pub(crate) fn mix(hash: u64, part: u64) -> u64 {
    (hash.rotate_left(23) ^ part).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// Hashes values in the same way in every run, whichever revisions of results they name.
pub(crate) fn hash_values<'a>(values: impl IntoIterator<Item = Option<&'a Term>>) -> u64 {
    values.into_iter().fold(1, |hash, value| mix(hash, value.map_or(0, Term::hash_without_revision)))
}

/// The values of the variables, by slot.
pub(crate) type Solution = [Option<Term>];

/// An event on its way into a query, with its time for that query and its position among all events.
#[derive(Clone, Copy)]
pub(crate) struct InputEvent<'a> {
    pub event: &'a Event,
    pub time: Point,
    pub position: u64,
    /// The event's place in the order of arrival.
    pub place: u64,
}

/// A time, or the moment just before it, at which the result of a window that ends then lies.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Point {
    pub time: Time,
    pub is_early: bool,
}

impl Point {
    pub fn at(time: Time) -> Self {
        Self { time, is_early: false }
    }

    /// The time that orders the point, and decides which interval it lies in.
    #[inline]
    pub fn placed(self) -> Time {
        Time(self.time.0 - i128::from(self.is_early))
    }

    /// The time that counts in this window. A sliding window has no intervals.
    #[inline]
    pub fn within(self, window: &Window) -> Time {
        if let Window::Sliding(_) = window { self.time } else { self.placed() }
    }

    /// Whether a match that began here is inside the windows at `now`.
    #[inline]
    pub fn is_inside(self, windows: &[Window], now: Self, is_firing: bool) -> bool {
        windows.iter().all(|window| window.holds(self.within(window), now.within(window), is_firing))
    }
}

/// Member events, with at least one solution. A match is passed in a box, since it moves many times on its way up.
#[derive(Clone, Debug)]
pub(crate) struct Match {
    pub members: SmallVec<[Member; 2]>,
    pub solutions: Solutions,
    pub extent: Extent,
}

impl Match {
    /// Makes a match with no member, for values that an operator has to remember.
    pub fn of_values(solution: &Solution, extent: Extent) -> Box<Self> {
        Box::new(Self {
            members: SmallVec::new(),
            solutions: Solutions::of(solution.len(), [solution]),
            extent,
        })
    }

    /// Gives the first solution. It tells the partition, which is the same in all solutions.
    #[inline]
    pub fn first(&self) -> &Solution {
        &self.solutions.cells[..self.solutions.width]
    }

    /// Hashes what the match is made of, in the same way in every run.
    pub fn identity(&self) -> u64 {
        let members = self.members.iter().map(|member| member.event.id().hash_without_revision());
        members.fold(self.extent.last_time.0 as u64, mix)
    }

    /// The member that the query saw last.
    pub fn last_member(&self) -> Option<&Member> {
        self.members.iter().max_by_key(|member| member.position)
    }

    /// Unites the members and the solutions of several matches. A single match stays as it is.
    pub fn union(all: impl IntoIterator<Item = Box<Self>>) -> Option<Box<Self>> {
        let mut all = all.into_iter().peekable();
        let mut union = all.next()?;
        if all.peek().is_some() {
            for other in all {
                union.extent = union.extent.union(&other.extent);
                union.members.extend(other.members);
                union.solutions.cells.extend(other.solutions.cells);
            }
            let mut seen = HashSet::default();
            union.members.retain(|member| seen.insert((member.position, member.block)));
        }
        Some(union)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub event: Event,
    /// The event's position among all the engine's events.
    pub position: u64,
    /// The event's place in the order of arrival.
    pub place: u64,
    /// The node of the block that the event matched.
    pub block: u32,
}

/// Gives the event that is named when a match goes past a limit.
pub(crate) fn largest_event(members: &[Member]) -> Option<&Event> {
    members.iter().map(|member| &member.event).max_by_key(|event| event.footprint())
}

/// Where a match lies in the order in which its query sees events, and in time. A deadline has the position of the event before it.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Extent {
    pub first_position: u64,
    pub last_position: u64,
    pub first_time: Time,
    pub last_time: Time,
    /// Whether the match begins, and whether it ends, [just before](Point) that time.
    pub starts_early: bool,
    pub ends_early: bool,
    /// Whether the match was decided only after its last member.
    pub is_backdated: bool,
}

impl Extent {
    #[inline]
    pub fn at(position: u64, Point { time, is_early }: Point) -> Self {
        Self {
            first_position: position,
            last_position: position,
            first_time: time,
            last_time: time,
            starts_early: is_early,
            ends_early: is_early,
            is_backdated: false,
        }
    }

    #[inline]
    pub fn start(&self) -> Point {
        Point { time: self.first_time, is_early: self.starts_early }
    }

    #[inline]
    pub fn end(&self) -> Point {
        Point { time: self.last_time, is_early: self.ends_early }
    }

    /// Makes the match end at a deadline, which fires after the event at `position`.
    pub fn end_at(&mut self, position: u64, Point { time, is_early }: Point) {
        self.last_position = position;
        self.last_time = time;
        self.ends_early = is_early;
        self.is_backdated = false;
    }

    #[inline]
    pub fn union(&self, other: &Self) -> Self {
        let first = if other.start().placed() < self.start().placed() { other } else { self };
        let last = if other.end().placed() > self.end().placed() { other } else { self };
        Self {
            first_position: self.first_position.min(other.first_position),
            last_position: self.last_position.max(other.last_position),
            first_time: first.first_time,
            last_time: last.last_time,
            starts_early: first.starts_early,
            ends_early: last.ends_early,
            is_backdated: false,
        }
    }

    pub fn has_times_of(&self, other: &Self) -> bool {
        self.first_time == other.first_time && self.last_time == other.last_time
    }

    /// Whether this extent lies wholly before `other`, in the order in which the query sees events.
    pub fn precedes(&self, other: &Self) -> bool {
        self.last_position < other.first_position
    }
}

/// Solutions of one width. A single one of the usual width lies in its match, which saves a fetch from memory.
#[derive(Clone, Debug)]
pub(crate) struct Solutions {
    cells: SmallVec<[Option<Term>; 6]>,
    width: usize,
}

impl Solutions {
    /// `width` is at least 1.
    pub fn new(width: usize) -> Self {
        Self { cells: SmallVec::new(), width }
    }

    /// Each solution is filled up to `width` with unbound cells.
    pub fn of<'a>(width: usize, solutions: impl IntoIterator<Item = &'a Solution>) -> Self {
        let mut all = Self::new(width);
        for solution in solutions {
            all.push(solution.iter().cloned());
        }
        all
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// Whether there are more than `count`.
    pub fn exceeds(&self, count: usize) -> bool {
        self.cells.len() > count.saturating_mul(self.width)
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub fn len(&self) -> usize {
        self.cells.len() / self.width
    }

    /// Keeps the first of the solutions that agree in these slots.
    pub fn dedup_by(&mut self, slots: &[usize]) {
        let mut seen = HashSet::default();
        self.retain(|solution| seen.insert(Vec::from_iter(slots.iter().map(|slot| solution[*slot].clone()))));
    }

    pub fn cells(&self) -> &[Option<Term>] {
        &self.cells
    }

    pub fn iter(&self) -> std::slice::Chunks<'_, Option<Term>> {
        self.cells.chunks(self.width)
    }

    pub fn iter_mut(&mut self) -> std::slice::ChunksMut<'_, Option<Term>> {
        self.cells.chunks_mut(self.width)
    }

    /// Adds a solution that begins with `cells`, and is unbound in the rest.
    #[inline]
    pub fn push(&mut self, cells: impl IntoIterator<Item = Option<Term>>) -> &mut Solution {
        let start = self.cells.len();
        if start == 0 {
            self.cells.reserve_exact(self.width);
        }
        self.cells.extend(cells);
        self.cells.resize(start + self.width, None);
        &mut self.cells[start..]
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&Solution) -> bool) {
        let mut kept = 0;
        for start in (0..self.cells.len()).step_by(self.width) {
            if keeps(&self.cells[start..start + self.width]) {
                for slot in 0..self.width {
                    self.cells.swap(kept + slot, start + slot);
                }
                kept += self.width;
            }
        }
        self.cells.truncate(kept);
    }
}

/// Two solutions seen as one. Where both bind a variable, the left term counts.
#[derive(Clone, Copy)]
pub(crate) struct Joined<'a>(&'a Solution, &'a Solution);

impl<'a> Joined<'a> {
    /// Gives `None` if the solutions disagree on one of the `shared` slots.
    #[inline]
    pub fn new(left: &'a Solution, right: &'a Solution, shared: &[usize]) -> Option<Self> {
        for slot in shared {
            if let (Some(ours), Some(theirs)) = (&left[*slot], &right[*slot])
                && !ours.joins(theirs)
            {
                return None;
            }
        }
        Some(Self(left, right))
    }

    pub fn cells(self) -> impl Iterator<Item = Option<Term>> {
        self.0.iter().zip(self.1).map(|(left, right)| left.as_ref().or(right.as_ref()).cloned())
    }
}

impl Row for Joined<'_> {
    #[inline]
    fn get(&self, slot: usize) -> Option<&Term> {
        self.0[slot].as_ref().or(self.1[slot].as_ref())
    }
}
