//! Turns the caller's rows into one output's finite numbers, in the fit and in every query.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, CowArray, Ix2, aview1, s};
use serde::{Deserialize, Serialize};

use crate::data::encoder::Encoder;
use crate::data::features::Table;
use crate::data::predictions::{Gaps, require_probabilities};
use crate::runtime::error::{Error, Result, require, require_size, require_some};
use crate::runtime::memory::{
    Grow, TryVec, copied, copied_matrix, filled, into_matrix, zero_matrix,
};
use crate::runtime::stored::{self, Lazy};
use crate::uncertainty::Variable;
use crate::{Coding, Column, Features, Kind, Normalizer, Scaling, Targets};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Inputs {
    None,
    /// The predictions serve as the inputs too.
    Predictions,
    Encoded(Arc<Encoder>),
}

/// The form in which the caller gives rows. It is the same for all outputs.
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
pub(crate) struct Preprocessor {
    pub(crate) format: Format,
    pub(crate) output: usize,
    /// The output's columns of predictions that are read, rising; `None` for all. All that follows
    /// the preprocessor sees only these.
    #[serde(default, with = "stored::optional_indices")]
    pub(crate) read: Option<Vec<usize>>,
    gaps: Gaps,
    /// Gives each column of the caller's table unit variance.
    pub(crate) standard: Option<Scaling>,
    /// For each encoded input, its column in the caller's table.
    #[serde(with = "stored::list")]
    pub(crate) sources: Vec<usize>,
}

/// Rows in each of the forms that the parts of a model need.
pub(crate) struct Query<'a> {
    pub(crate) given: Features<'a>,
    encoded: Table,
    standardised_inputs: Lazy<Option<Array2<f64>>>,
    preprocessor: Arc<Preprocessor>,
}

impl Format {
    /// The columns of inputs that a query needs.
    pub(crate) fn input_columns(&self) -> &[Column] {
        if let Inputs::Encoded(encoder) = &self.inputs { encoder.columns() } else { &[] }
    }

    /// The columns that each one becomes.
    pub(crate) fn spread(&self) -> usize {
        self.coding.spread(self.indicators)
    }

    /// The columns `read` of one output's predictions, as they were given.
    pub(crate) fn select<'a>(
        &self,
        given: ArrayView2<'a, f64>,
        output: usize,
        read: Option<&[usize]>,
    ) -> Result<CowArray<'a, f64, Ix2>> {
        let width = self.columns.saturating_mul(self.outputs);
        require_size("columns of predictions", width, given.ncols())?;
        let own = given.slice_move(s![.., output..;self.outputs]);
        let Some(read) = read else { return Ok(own.into()) };
        let mut some = zero_matrix(own.nrows(), read.len())?;
        for (mut out, &column) in some.columns_mut().into_iter().zip(read) {
            out.assign(&own.column(column));
        }
        Ok(some.into())
    }

    /// [Selected](Self::select) predictions after [`Coding::expand`], still with their gaps.
    fn expand(&self, selected: ArrayView2<f64>) -> Result<Array2<f64>> {
        if self.probabilities {
            require_probabilities(selected)?;
        }
        self.coding.expand(self.indicators, selected)
    }

    /// Refuses a model that never answers.
    pub(crate) fn require_answers(&self, given: ArrayView2<f64>, output: usize) -> Result<()> {
        let predictions = self.expand(self.select(given, output, None)?.view())?;
        if let Some(column) =
            predictions.columns().into_iter().position(|column| column.iter().all(|x| x.is_nan()))
        {
            return Err(Error::NoPredictions { column });
        }
        Ok(())
    }

    fn encode(&self, rows: Features, predictions: Array2<f64>) -> Result<Table> {
        rows.check_rows()?;
        let inputs = match (&self.inputs, rows.inputs) {
            (Inputs::None, _) => None,
            (Inputs::Predictions, _) => Some(copied_matrix(predictions.view())?),
            (Inputs::Encoded(encoder), Some(inputs)) => Some(encoder.encode(inputs)?),
            (Inputs::Encoded(_), None) => {
                return Err(Error::MissingInputs);
            }
        };
        Ok(Table { inputs, predictions })
    }
}

impl Preprocessor {
    /// Also returns the rows with standardised inputs, and the inputs before they were
    /// standardised. `weights` are at most 1.
    pub(crate) fn fit(
        format: Format,
        output: usize,
        read: Option<Vec<usize>>,
        rows: Features,
        targets: &Targets,
        weights: &[f64],
    ) -> Result<(Self, Table, Option<Array2<f64>>)> {
        require_some("a row of predictions", format.columns)?;
        let selected = format.select(rows.predictions, output, read.as_deref())?;
        let mut predictions = format.expand(selected.view())?;
        let gaps = Gaps::fit(predictions.view(), targets, weights)?;
        gaps.fill(&mut predictions)?;
        let Table { inputs, predictions } = format.encode(rows, predictions)?;
        let standard =
            inputs.as_ref().map(|all| Normalizer::Standard.fit(all.view(), Some(weights)));
        let mut standard = standard.transpose()?;
        let sources = match (&format.inputs, &mut standard) {
            (Inputs::Encoded(encoder), Some(standard)) => {
                encoder.balance(standard);
                encoder.sources()?
            }
            _ => (0..inputs.as_ref().map_or(0, |all| all.ncols())).try_vec()?,
        };
        let fitted = Self { format, output, read, gaps, standard, sources };
        let standardised = Table { inputs: fitted.standardise(inputs.as_ref())?, predictions };
        Ok((fitted, standardised, inputs))
    }

    fn select<'a>(&self, given: ArrayView2<'a, f64>) -> Result<CowArray<'a, f64, Ix2>> {
        self.format.select(given, self.output, self.read.as_deref())
    }

    /// Goes on to read only these columns, of which the training rows have no gaps to fill.
    pub(crate) fn read_only(&mut self, read: Vec<usize>) {
        let spread = self.format.spread();
        self.gaps.keep(|column| read.binary_search(&(column / spread)).is_ok());
        self.read = Some(read);
    }

    fn standardise(&self, inputs: Option<&Array2<f64>>) -> Result<Option<Array2<f64>>> {
        let both = self.standard.as_ref().zip(inputs);
        both.map(|(scaling, inputs)| scaling.apply(inputs.view())).transpose()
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

    /// The widths of the encoded rows: inputs, then predictions.
    pub(crate) fn widths(&self) -> (usize, usize) {
        let columns = self.read.as_ref().map_or(self.format.columns, Vec::len);
        (self.sources.len(), columns.saturating_mul(self.format.spread()))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Format { inputs, columns, outputs, .. } = &self.format;
        require(self.output < *outputs, "an output", "below their number", self.output as f64)?;
        let is_read = |read: &Vec<usize>| {
            read.is_sorted_by(|a, b| a < b) && read.last().is_some_and(|last| last < columns)
        };
        let name = "the predictions that are read";
        require(self.read.iter().all(is_read), name, "among those given", *columns as f64)?;
        self.gaps.check(self.widths().1)?;
        let sources = match inputs {
            Inputs::None => Vec::new(),
            Inputs::Predictions => (0..self.widths().1).try_vec()?,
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

impl<'a> Query<'a> {
    pub(super) fn new(preprocessor: &Arc<Preprocessor>, given: Features<'a>) -> Result<Self> {
        let Preprocessor { format, gaps, .. } = &**preprocessor;
        let mut predictions = format.expand(preprocessor.select(given.predictions)?.view())?;
        gaps.fill(&mut predictions)?;
        let (encoded, preprocessor) = (format.encode(given, predictions)?, preprocessor.clone());
        Ok(Self { given, encoded, standardised_inputs: Lazy::default(), preprocessor })
    }

    /// From rows that are encoded and standardised already. They also stand in as `given`.
    pub(super) fn of_standardised(
        preprocessor: &Arc<Preprocessor>,
        rows: Features<'a>,
    ) -> Result<Self> {
        let (mut encoded, preprocessor) = (rows.try_to_owned()?, preprocessor.clone());
        if let Some((scaling, inputs)) = preprocessor.standard.as_ref().zip(encoded.inputs.as_mut())
        {
            *inputs *= &aview1(&scaling.spread);
            *inputs += &aview1(&scaling.center);
        }
        Ok(Self { given: rows, encoded, standardised_inputs: Lazy::default(), preprocessor })
    }

    /// Encoded inputs in the caller's units, and predictions whose gaps are filled.
    pub(crate) fn encoded(&self) -> Features<'_> {
        self.encoded.view()
    }

    /// The same with standardised inputs, as in the training rows.
    pub(crate) fn standardised(&self) -> Result<Features<'_>> {
        let standardise = || self.preprocessor.standardise(self.encoded.inputs.as_ref());
        let inputs = self.standardised_inputs.get_or(standardise)?.as_ref();
        Ok(Features { inputs: inputs.map(|inputs| inputs.view()), ..self.encoded() })
    }

    /// The columns of predictions that this output reads, as they were given.
    pub(crate) fn given_predictions(&self) -> Result<CowArray<'a, f64, Ix2>> {
        self.preprocessor.select(self.given.predictions)
    }

    /// The encoded predictions, with NaN where a model had no answer.
    pub(crate) fn predictions_with_gaps(&self) -> Result<Array2<f64>> {
        self.preprocessor.format.expand(self.given_predictions()?.view())
    }
}
