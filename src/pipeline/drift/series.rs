//! Finds a lasting shift in the means of a stream of vectors, each of which is zero in all places but one.
//!
//! Blocks of the stream are compared with all that came before. A shift is a difference that is both certain and large,
//! in two blocks running. The stream is then learnt anew.

const BLOCK: f64 = 32.0;
const BASELINE_MIN: f64 = 3.0 * BLOCK;
/// Past this the baseline fades, and so follows changes that are too slow to be an anomaly.
const BASELINE_MAX: f64 = 100_000.0;
const STANDARD_ERRORS: f64 = 4.0;

#[derive(Default)]
pub struct Series {
    baseline: Sums,
    block: Sums,
    /// Those that the last block had.
    suspected: Vec<Shift>,
}

#[derive(Clone, Copy, Debug)]
pub struct Shift {
    pub place: usize,
    pub from: f64,
    pub to: f64,
}

#[derive(Default)]
struct Sums {
    count: f64,
    /// For each place, of the values and of their squares.
    places: Vec<[f64; 2]>,
}

impl Series {
    pub fn observe(&mut self, place: usize, value: f64, least_shift: f64) -> Option<Shift> {
        self.block.add(place, [value, value * value]);
        self.block.count += 1.0;
        if self.block.count < BLOCK {
            return None;
        }
        let block = std::mem::take(&mut self.block);
        let shifts = Vec::from_iter(self.shifts(&block).filter(|shift| shift.size() >= least_shift));
        let earlier = std::mem::replace(&mut self.suspected, shifts);
        let has_lasted = |now: &&Shift| earlier.iter().any(|it| it.place == now.place && it.rises() == now.rises());
        let lasting = self.suspected.iter().filter(has_lasted).max_by(|a, b| a.size().total_cmp(&b.size())).copied();
        if lasting.is_some() {
            *self = Series::default();
        }
        if self.suspected.is_empty() {
            self.baseline.absorb(block);
        }
        lasting
    }

    fn shifts(&self, block: &Sums) -> impl Iterator<Item = Shift> {
        let (baseline, places) = (&self.baseline, self.baseline.places.len().max(block.places.len()));
        (0..if baseline.count < BASELINE_MIN { 0 } else { places }).filter_map(move |place| {
            let ((from, spread), (to, own_spread)) = (baseline.moments(place), block.moments(place));
            // A block that happens to be uniform is no more certain for it.
            let variance = spread / baseline.count + spread.midpoint(own_spread) / block.count;
            ((to - from).abs() > STANDARD_ERRORS * variance.sqrt()).then_some(Shift { place, from, to })
        })
    }
}

impl Shift {
    fn size(&self) -> f64 {
        (self.to - self.from).abs()
    }

    fn rises(&self) -> bool {
        self.to > self.from
    }
}

impl Sums {
    fn add(&mut self, place: usize, [sum, squares]: [f64; 2]) {
        self.places.resize(self.places.len().max(place + 1), [0.0; 2]);
        self.places[place][0] += sum;
        self.places[place][1] += squares;
    }

    fn absorb(&mut self, block: Sums) {
        block.places.into_iter().enumerate().for_each(|(place, sums)| self.add(place, sums));
        self.count += block.count;
        let kept = (BASELINE_MAX / self.count).min(1.0);
        self.places.as_flattened_mut().iter_mut().chain([&mut self.count]).for_each(|sum| *sum *= kept);
    }

    /// The mean and the variance.
    fn moments(&self, place: usize) -> (f64, f64) {
        let [mean, square] = self.places.get(place).copied().unwrap_or_default().map(|sum| sum / self.count);
        (mean, (square - mean * mean).max(0.0))
    }
}
