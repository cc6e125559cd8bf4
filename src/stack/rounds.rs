//! Who teaches and who is examined: the caller's folds, merged into a few rounds.
//!
//! Everything that a stack learns is learned once for each round, so rounds must be few. Merging
//! folds only ever takes teachers away, so whatever a fold forbids stays forbidden.

use crate::data::folds::{Fold, Folds, shuffle};
use crate::data::sample::Sample;
use crate::runtime::error::{Error, Result};
use crate::runtime::memory::{Grow, TryVec, copied, filled};

/// As many as the base models usually had, so that the expert competes with them on equal terms.
const ROUNDS: usize = 5;
/// A few dozen weights gain nothing from more rows than this.
const MAX_PUPILS: usize = 8000;

/// Both lists rise, and hold rows of positive weight only.
pub(super) struct Round {
    pub(super) teachers: Vec<usize>,
    pub(super) pupils: Vec<usize>,
}

pub(super) struct Plan {
    /// The rows of positive weight.
    pub(super) counted: Vec<usize>,
    /// The rounds that are scored. No row is a pupil twice.
    pub(super) scored: Vec<Round>,
    /// The rounds that give the expert's held-out predictions. Their pupils include all of the
    /// scored ones, and are the rows that the weights are learned from.
    pub(super) lessons: Vec<Round>,
    /// Whether a pupil may be predicted with the help of the other pupils of its round.
    pub(super) peers_teach: bool,
}

impl Plan {
    pub(super) fn new(sample: &Sample, folds: &Folds) -> Result<Self> {
        folds.check(sample.len())?;
        let counted = (0..sample.len()).filter(|&row| sample.weights[row] > 0.0).try_vec()?;
        let planner = Planner { sample, folds, counted: &counted };
        let mut held = filled(false, sample.len())?;
        folds.folds.iter().flat_map(|fold| &fold.held_out).for_each(|&row| held[row] = true);
        let is_scored = |row: usize| held[row] && folds.scored.as_ref().is_none_or(|is| is[row]);
        let pupils =
            drawn(counted.iter().copied().filter(|&row| is_scored(row)), MAX_PUPILS, sample.seed)?;

        let free = folds.folds.iter().all(|fold| fold.held_out.len() == 1 && fold.voters.is_none());
        let (scored, mut lessons) = if free {
            // Where the pupils are a small part of the table, fewer lessons can spare them all,
            // unless their groups take too many teachers with them.
            let count = (ROUNDS * pupils.len()).div_ceil(counted.len().max(1));
            let mut lessons = planner.deal(&pupils, &counted, count)?;
            let taught =
                lessons.iter().filter(|round| 4 * round.teachers.len() >= 3 * counted.len());
            if taught.count() < count {
                lessons = planner.deal(&pupils, &counted, ROUNDS)?;
            }
            (planner.deal(&pupils, &counted, ROUNDS)?, lessons)
        } else {
            (planner.merge(&pupils)?, planner.merge(&pupils)?)
        };
        if scored.is_empty() {
            return Err(Error::Unsupported(
                "no held-out row can be scored: each has zero weight, or its fold leaves no row of positive weight outside its group".into(),
            ));
        }
        if !free {
            // In time order the earliest rows are never held out, yet the first round has only
            // them to learn its weights from.
            let early = scored.iter().min_by_key(|round| round.teachers.len());
            let early = early.iter().flat_map(|round| &round.teachers).copied();
            let early = early.filter(|&row| !held[row]).try_vec()?;
            let pupils = drawn(early.iter().copied(), MAX_PUPILS / ROUNDS, sample.seed)?;
            lessons.extend(planner.deal(&pupils, &early, 2)?);
        }
        let peers_teach = free && planner.groupings().next().is_none();
        Ok(Self { counted, scored, lessons, peers_teach })
    }
}

/// At most `most` of `rows`, in random order.
pub(super) fn drawn(
    rows: impl Iterator<Item = usize>,
    most: usize,
    seed: u32,
) -> Result<Vec<usize>> {
    let mut rows = rows.try_vec()?;
    shuffle(&mut rows, seed);
    rows.truncate(most);
    Ok(rows)
}

struct Planner<'a, 'b> {
    sample: &'a Sample<'b>,
    folds: &'a Folds,
    counted: &'a [usize],
}

impl Planner<'_, '_> {
    fn groupings(&self) -> impl Iterator<Item = &[usize]> {
        self.sample.groups.into_iter().chain(self.folds.groups.as_deref())
    }

    /// Deals `pupils` into rounds: whole groups, or else each class evenly.
    fn deal(&self, pupils: &[usize], teachers: &[usize], count: usize) -> Result<Vec<Round>> {
        let groups = self.groupings().next();
        let key = |row: usize| groups.map_or(self.sample.targets.class(row), |groups| groups[row]);
        let mut keyed = pupils.iter().map(|&row| key(row)).zip(0..pupils.len()).try_vec()?;
        keyed.sort_unstable();
        // Going by first appearance makes the numbering of classes and groups irrelevant.
        let mut runs = keyed.chunk_by(|a, b| a.0 == b.0).try_vec()?;
        runs.sort_unstable_by_key(|run| run[0].1);
        let mut hands = filled(Vec::new(), count.max(1))?;
        for run in runs {
            for cards in run.chunks(if groups.is_some() { run.len() } else { 1 }) {
                let hand = hands.iter_mut().min_by_key(|hand| hand.len()).expect("there is a hand");
                cards.iter().try_for_each(|card| hand.try_push(pupils[card.1]))?;
            }
        }
        let rounds = hands.into_iter().map(|hand| self.round(hand, teachers));
        rounds.filter_map(Result::transpose).collect()
    }

    /// Follows the caller's folds, and merges neighbouring ones where there are many.
    fn merge(&self, pupils: &[usize]) -> Result<Vec<Round>> {
        let mut waiting = filled(false, self.sample.len())?;
        pupils.iter().for_each(|&row| waiting[row] = true);
        // A row is examined where it is first held out, so repeated folds add nothing.
        let mut fresh = copied(&waiting)?;
        let mut brings = |fold: &&Fold| {
            fold.held_out.iter().filter(|&&row| std::mem::take(&mut fresh[row])).count() > 0
        };
        let folds = self.folds.folds.iter().filter(|fold| brings(fold)).try_vec()?;
        let mut rounds = Vec::new();
        for batch in folds.chunks(folds.len().div_ceil(2 * ROUNDS).max(1)) {
            // The number of folds, from the first on, that all let a row vote.
            let mut passes = filled(0, self.sample.len())?;
            let (mut listing, mut barred, mut pupils) = (0, 0, Vec::new());
            for fold in batch {
                // Folds that would leave too few teachers between them go unscored.
                if ROUNDS * barred >= self.sample.len() {
                    break;
                }
                barred += fold.held_out.len();
                if let Some(voters) = &fold.voters {
                    // So do sliding windows, which soon have little in common.
                    let common = voters.iter().filter(|&&row| passes[row] == listing).count();
                    if 2 * common < voters.len() {
                        break;
                    }
                    voters
                        .iter()
                        .for_each(|&row| passes[row] += usize::from(passes[row] == listing));
                    listing += 1;
                }
                for &row in &fold.held_out {
                    passes[row] = usize::MAX;
                    if std::mem::take(&mut waiting[row]) {
                        pupils.try_push(row)?;
                    }
                }
            }
            let teachers =
                self.counted.iter().copied().filter(|&row| passes[row] == listing).try_vec()?;
            // Folds that cut through groups would lose most teachers to their pupils' groups.
            let whole = self.deal(&pupils, &teachers, 1)?;
            let enough =
                whole.first().is_some_and(|round| 2 * round.teachers.len() >= teachers.len());
            rounds.extend(if enough { whole } else { self.deal(&pupils, &teachers, 3)? });
        }
        Ok(rounds)
    }

    /// Bars the pupils and their groups from teaching. `None` if either side is then empty.
    fn round(&self, mut pupils: Vec<usize>, teachers: &[usize]) -> Result<Option<Round>> {
        pupils.sort_unstable();
        let mut barred = filled(false, self.sample.len())?;
        pupils.iter().for_each(|&row| barred[row] = true);
        let mut teachers = teachers.iter().copied().filter(|&row| !barred[row]).try_vec()?;
        for groups in self.groupings() {
            let mut examined = pupils.iter().map(|&row| groups[row]).try_vec()?;
            examined.sort_unstable();
            teachers.retain(|&row| examined.binary_search(&groups[row]).is_err());
        }
        Ok((!pupils.is_empty() && !teachers.is_empty()).then_some(Round { teachers, pupils }))
    }
}
