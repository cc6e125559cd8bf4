//! From the caller's rows to one output's finite numbers. Fit and every answer go through it.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, aview1, s};
use serde::{Deserialize, Serialize};

use crate::data::encoder::Encoder;
use crate::data::features::Table;
use crate::data::predictions::{Gaps, require_probabilities};
use crate::runtime::error::{Error, Result, require, require_size, require_some};
use crate::runtime::memory::{Grow, TryVec, copied, copied_matrix, filled, into_matrix};
use crate::runtime::stored;
use crate::uncertainty::Variable;
use crate::{Coding, Features, Kind, Normalizer, Scaling, Targets};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Inputs {
    None,
    /// The predictions serve as the inputs too.
    Predictions,
    Encoded(Arc<Encoder>),
}

/// What is the same for all outputs.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Format {
    pub(crate) inputs: Inputs,
    pub(crate) coding: Coding,
    /// Whether a label becomes one indicator for each, or stays its number.
    pub(crate) indicators: bool,
    /// Whether the numbers were probabilities at fit, and so must be in every query.
    pub(crate) probabilities: bool,
    /// The columns of predictions for one output, as the caller gives them.
    pub(crate) columns: usize,
    pub(crate) outputs: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Reader {
    pub(crate) format: Format,
    pub(crate) output: usize,
    gaps: Gaps,
    /// Gives each column of the caller's table unit variance.
    pub(crate) standard: Option<Scaling>,
    /// For each encoded input, its column in the caller's table.
    #[serde(with = "stored::list")]
    pub(crate) sources: Vec<usize>,
}

impl Format {
    /// The columns of inputs that a query needs.
    pub(crate) fn input_width(&self) -> usize {
        match &self.inputs {
            Inputs::Encoded(encoder) => encoder.columns().len(),
            _ => 0,
        }
    }

    /// One output's columns of predictions, after [`Coding::expand`].
    pub(crate) fn expanded_width(&self) -> usize {
        self.columns.saturating_mul(self.coding.spread(self.indicators))
    }

    /// One output's predictions, still with NaN where a model had no answer.
    pub(crate) fn expand(&self, given: ArrayView2<f64>, output: usize) -> Result<Array2<f64>> {
        require_size(
            "columns of predictions",
            self.columns.saturating_mul(self.outputs),
            given.ncols(),
        )?;
        if self.probabilities {
            require_probabilities(given)?;
        }
        self.coding.expand(self.indicators, given.slice(s![.., output..;self.outputs]))
    }

    /// Refuses a model that never answers.
    pub(crate) fn require_answers(&self, given: ArrayView2<f64>, output: usize) -> Result<()> {
        let predictions = self.expand(given, output)?;
        if let Some(column) =
            predictions.columns().into_iter().position(|column| column.iter().all(|x| x.is_nan()))
        {
            return Err(Error::Unsupported(format!(
                "the matrix of predictions contains NaN in every row of column {column}: drop that model"
            )));
        }
        Ok(())
    }

    fn table(&self, rows: Features, predictions: Array2<f64>) -> Result<Table> {
        rows.check_rows()?;
        let inputs = match (&self.inputs, rows.inputs) {
            (Inputs::None, _) => None,
            (Inputs::Predictions, _) => Some(copied_matrix(predictions.view())?),
            (Inputs::Encoded(encoder), Some(inputs)) => Some(encoder.encode(inputs)?),
            (Inputs::Encoded(_), None) => {
                return Err(Error::Unsupported(
                    "this model also compares inputs, and got none".into(),
                ));
            }
        };
        Ok(Table { inputs, predictions })
    }
}

impl Reader {
    /// Also returns what [`Reader::read`] gives for these rows. `weights` are at most 1.
    pub(crate) fn fit(
        format: Format,
        output: usize,
        rows: Features,
        targets: &Targets,
        weights: &[f64],
    ) -> Result<(Self, Table)> {
        require_some("a row of predictions", format.columns)?;
        let mut predictions = format.expand(rows.predictions, output)?;
        let gaps = Gaps::fit(predictions.view(), targets, weights)?;
        gaps.fill(&mut predictions)?;
        let table = format.table(rows, predictions)?;
        Ok((Self::of(format, output, gaps, table.view(), weights)?, table))
    }

    /// `read` are rows that have been read already.
    pub(crate) fn of(
        format: Format,
        output: usize,
        gaps: Gaps,
        read: Features,
        weights: &[f64],
    ) -> Result<Self> {
        let mut standard = read
            .inputs
            .map(|inputs| Normalizer::Standard.fit(inputs, Some(weights)))
            .transpose()?;
        let sources = match (&format.inputs, &mut standard) {
            (Inputs::Encoded(encoder), Some(standard)) => {
                encoder.balance(standard);
                encoder.sources()?
            }
            _ => (0..read.input_width()).try_vec()?,
        };
        Ok(Self { format, output, gaps, standard, sources })
    }

    /// Encoded inputs in their own units, and predictions without gaps.
    pub(crate) fn read(&self, rows: Features) -> Result<Table> {
        let mut predictions = self.format.expand(rows.predictions, self.output)?;
        self.gaps.fill(&mut predictions)?;
        self.format.table(rows, predictions)
    }

    /// Rows that have been [read](Reader::read), as a [`Sample`](crate::data::sample::Sample) holds them.
    pub(crate) fn standardise<'a>(&self, read: &'a Table) -> Result<Standard<'a>> {
        let inputs = self
            .standard
            .as_ref()
            .zip(read.inputs.as_ref())
            .map(|(scaling, inputs)| scaling.apply(inputs.view()));
        Ok(Standard { inputs: inputs.transpose()?, predictions: read.predictions.view() })
    }

    /// The inverse of [`Reader::standardise`].
    pub(crate) fn unstandardise(&self, rows: Features) -> Result<Table> {
        let mut table = rows.try_to_owned()?;
        if let Some((scaling, inputs)) = self.standard.as_ref().zip(table.inputs.as_mut()) {
            *inputs *= &aview1(&scaling.spread);
            *inputs += &aview1(&scaling.center);
        }
        Ok(table)
    }

    /// Changes standardised `rows` to what they would be if these `models` had given no answer.
    pub(crate) fn drop_models(&self, rows: &mut Table, models: &[usize]) -> Result<()> {
        let Format { coding, indicators, .. } = self.format;
        let no_answer = coding.expand(indicators, ndarray::aview2(&[[f64::NAN]]))?;
        for &model in models {
            let first = model * no_answer.len();
            rows.predictions.slice_mut(s![.., first..first + no_answer.len()]).assign(&no_answer);
        }
        self.gaps.fill(&mut rows.predictions)?;
        if let (Inputs::Predictions, Some(scaling)) = (&self.format.inputs, &self.standard) {
            rows.inputs = Some(scaling.apply(rows.predictions.view())?);
        }
        Ok(())
    }

    /// The parts of the encoded inputs that can be missing: each column's number, and its level.
    pub(crate) fn variables(&self) -> Result<Vec<Variable>> {
        let (Inputs::Encoded(encoder), Some(scaling)) = (&self.format.inputs, &self.standard)
        else {
            return Ok(Vec::new());
        };
        let (kinds, suffixes) = (encoder.columns(), encoder.suffixes()?);
        let key = |column: usize| {
            let source = self.sources[column];
            let has_levels = matches!(kinds[source].kind, Kind::Category { .. } | Kind::Code);
            (source, has_levels && !suffixes[column].is_empty())
        };
        // A missing number is filled in, and an unseen level is the zero vector.
        let all_nan = into_matrix(filled(f64::NAN, kinds.len())?, 1, kinds.len());
        let mut blank = encoder.encode(all_nan.view())?;
        blank
            .indexed_iter_mut()
            .filter(|((_, column), _)| key(*column).1)
            .for_each(|(_, x)| *x = 0.0);
        let blank = scaling.apply(blank.view())?;

        let (mut order, mut variables) = ((0..self.sources.len()).try_vec()?, Vec::new());
        order.sort_unstable_by_key(|&column| (key(column), column));
        for columns in order.chunk_by(|&a, &b| key(a) == key(b)) {
            let (source, is_level) = key(columns[0]);
            let fill = columns.iter().map(|&column| blank[[0, column]]).try_vec()?;
            variables.try_push(Variable { source, is_level, columns: copied(columns)?, fill })?;
        }
        Ok(variables)
    }

    /// The widths of what it reads: inputs, then predictions.
    pub(crate) fn widths(&self) -> (usize, usize) {
        (self.sources.len(), self.format.expanded_width())
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Format { inputs, outputs, .. } = &self.format;
        require(self.output < *outputs, "an output", "below their number", self.output as f64)?;
        self.gaps.check(self.format.expanded_width())?;
        let sources = match inputs {
            Inputs::None => Vec::new(),
            Inputs::Predictions => (0..self.format.expanded_width()).try_vec()?,
            Inputs::Encoded(encoder) => encoder.check().and_then(|()| encoder.sources())?,
        };
        require(
            sources == self.sources,
            "the sources of the inputs",
            "the encoder's",
            sources.len() as f64,
        )?;
        require_size(
            "scalings",
            usize::from(!matches!(inputs, Inputs::None)),
            usize::from(self.standard.is_some()),
        )?;
        self.standard.iter().try_for_each(|scaling| scaling.check(sources.len()))
    }
}

/// Standardised inputs, beside predictions that need no copy.
pub(crate) struct Standard<'a> {
    pub(crate) inputs: Option<Array2<f64>>,
    predictions: ArrayView2<'a, f64>,
}

impl Standard<'_> {
    pub(crate) fn view(&self) -> Features<'_> {
        Features {
            inputs: self.inputs.as_ref().map(|inputs| inputs.view()),
            predictions: self.predictions.view(),
        }
    }
}
