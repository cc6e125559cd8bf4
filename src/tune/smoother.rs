//! A kernel smoother: the voters, with the distance, kernel and aggregator that predict from them.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, aview_mut1};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::custom_vote::CustomVote;
use crate::data::features::Table;
use crate::formula::custom::CustomFormulas;
use crate::runtime::error::Result;
use crate::runtime::memory::{TryVec, copied, into_matrix};
use crate::runtime::simd::Level;
use crate::runtime::stored;
use crate::voters::DistanceSource;
use crate::{Candidate, Control, Distance, Features, Kernel, Targets, Voters};

#[derive(Clone)]
pub(crate) struct Smoother {
    pub(crate) voters: Arc<Voters>,
    pub(crate) distance: Distance,
    pub(crate) kernel: Kernel,
    pub(crate) custom: CustomFormulas,
}

impl Smoother {
    /// `rows` are normalised.
    pub(crate) fn new(
        rows: Features,
        targets: Targets,
        weights: Option<&[f64]>,
        distance: Distance,
        kernel: Kernel,
        custom: CustomFormulas,
    ) -> Result<Self> {
        kernel.check()?;
        let voters = match custom.distance.clone() {
            None => Voters::new(rows, targets, weights, distance)?,
            Some(custom) => {
                Voters::with_source(rows, targets, weights, DistanceSource::Custom(custom))?
            }
        };
        Ok(Self { voters: Arc::new(voters), distance, kernel, custom })
    }

    /// The same voters under another distance, or with other custom formulas.
    pub(crate) fn with(&self, distance: Distance, custom: CustomFormulas) -> Result<Self> {
        if distance == self.distance && custom.distance.is_none() {
            return Ok(Self { custom, ..self.clone() });
        }
        let Voters { table, targets, weights, .. } = &*self.voters;
        Self::new(table.view(), targets.try_clone()?, Some(weights), distance, self.kernel, custom)
    }

    /// Some of the voters, with these weights.
    pub(crate) fn subset(&self, rows: Range<usize>, weights: &[f64]) -> Result<Self> {
        let Voters { table, targets, .. } = &*self.voters;
        let (table, targets) =
            (table.view().slice(rows.clone()), targets.select(&rows.try_vec()?)?);
        Self::new(table, targets, Some(weights), self.distance, self.kernel, self.custom.clone())
    }

    /// Copies the voters if they are shared, and makes [`Voters::push`] infallible for these rows.
    pub(crate) fn make_room(&mut self, rows: Features) -> Result<()> {
        if Arc::get_mut(&mut self.voters).is_none() {
            *self = self.subset(0..self.voters.len(), &self.voters.weights)?;
        }
        self.voters_mut().make_room(rows)
    }

    /// Only after [`Smoother::make_room`].
    pub(crate) fn voters_mut(&mut self) -> &mut Voters {
        Arc::get_mut(&mut self.voters).expect("shared voters were copied")
    }

    /// Writes the vote of the voters from `first` on, whose `weights` add up to 1.
    pub(crate) fn aggregate(
        &self,
        level: Level,
        first: usize,
        weights: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        if self.custom.aggregator.is_none() {
            self.voters.targets.weighted_sums(level, first, weights, out);
            return Ok(());
        }
        let vote = CustomVote::new(self, (first..first + weights.len()).try_vec()?)?;
        let weights = into_matrix(copied(weights)?, 1, weights.len());
        aview_mut1(out).assign(&vote.aggregate(weights, false)?.row(0));
        Ok(())
    }

    pub(crate) fn outputs(&self) -> usize {
        self.voters.targets.outputs()
    }

    /// One column of means, or the class shares. `decide` is passed on to a custom aggregator.
    pub(crate) fn predict(
        &self,
        queries: Features,
        at: Candidate,
        decide: bool,
        control: &Control,
    ) -> Result<Array2<f64>> {
        match self.custom.votes() {
            true => CustomVote::of_all(self)?.predict(queries, at, decide, control),
            false => self.voters.predict(queries, self.kernel, at, control),
        }
    }

    /// Each voter's share of each query's weight; zeros for a query that no voter reaches.
    pub(crate) fn shares(
        &self,
        queries: Features,
        at: Candidate,
        control: &Control,
    ) -> Result<Array2<f64>> {
        match self.custom.kernel {
            Some(_) => CustomVote::of_all(self)?.shares(queries, at, control),
            None => self.voters.shares(queries, self.kernel, at, control),
        }
    }
}

/// What a smoother is rebuilt from. Custom formulas are attached afterwards.
#[derive(Deserialize)]
struct Parts {
    table: Table,
    targets: Targets,
    #[serde(with = "stored::floats")]
    weights: Vec<f64>,
    distance: Distance,
    kernel: Kernel,
}

/// [`Parts`], borrowed.
#[derive(Serialize)]
struct BorrowedParts<'a> {
    table: &'a Table,
    targets: &'a Targets,
    #[serde(with = "stored::floats")]
    weights: &'a [f64],
    distance: Distance,
    kernel: Kernel,
}

impl Serialize for Smoother {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let Voters { table, targets, weights, .. } = &*self.voters;
        BorrowedParts { table, targets, weights, distance: self.distance, kernel: self.kernel }
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Smoother {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let Parts { table, targets, weights, distance, kernel } = Parts::deserialize(deserializer)?;
        let (rows, custom) = (table.view(), CustomFormulas::default());
        rows.check_rows()
            .and_then(|()| Self::new(rows, targets, Some(&weights), distance, kernel, custom))
            .map_err(|cause| de::Error::custom(stored::remember(cause)))
    }
}
