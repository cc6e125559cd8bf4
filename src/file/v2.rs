//! Format 2, which is only read: the postcard encoding of the values below, in this order.
//!
//! The order and the shapes are frozen. The names are those that format 3 gives the same values,
//! so they follow a renamed field or variant. A name that format 3 no longer knows is skipped.

use super::positional::Shape::{self, *};
use crate::runtime::error::Result;

/// A payload of format 2, as one of format 3.
pub(super) fn convert(body: &[u8]) -> Result<Vec<u8>> {
    super::positional::convert(&PAYLOAD, body)
}

/// The same for an encoder on its own.
pub(super) fn convert_encoder(bytes: &[u8]) -> Result<Vec<u8>> {
    super::positional::convert(&Section(1, &ENCODER), bytes)
}

macro_rules! record {
    ($($name:ident: $shape:expr),* $(,)?) => { Record(&[$((stringify!($name), $shape)),*]) };
}

macro_rules! choice {
    ($($name:ident: $shape:expr),* $(,)?) => { Choice(&[$((stringify!($name), $shape)),*]) };
}

const PAYLOAD: Shape = record! { outputs: List(&OUTPUT), names: Section(1, &NAMES) };
const OUTPUT: Shape = record! {
    predictor: Section(1, &record! {
        settings: SETTINGS, preprocessor: PREPROCESSOR, combiner: choice! { Vote: VOTE, Stack: STACK },
        limits: record! { standardised: Implied(1e10), value: Implied(1e100) },
    }),
    training: Section(1, &record! { data: TRAINING, folds: FOLDS, out_of_fold: Optional(&OUT_OF_FOLD) }),
    calibrator: Section(1, &CALIBRATOR),
    online: Optional(&Section(1, &STREAM)),
    recent: Section(1, &record! {
        lines: Floats, forgotten: Count, heaviest: Optional(&Float), refit_at: Count,
        last_batch: Count, level: Optional(&SCALING),
    }),
};

// Parts that several sections share.

const COUNTS: Shape = List(&Count);
const MATRIX: Shape = record! { rows: Count, columns: Count, values: Floats };
const TABLE: Shape = record! { inputs: Optional(&MATRIX), predictions: MATRIX };
const SCALING: Shape = record! { center: List(&Float), spread: List(&Float), factor: Float };
const TARGETS: Shape =
    choice! { Values: List(&Float), Classes: record! { codes: COUNTS, count: Count } };
const CANDIDATE: Shape = record! { alpha: Float, beta: Float };
const HALF_LIFE: Shape = choice! { None: Unit, Rows: Float, Auto: Unit };

// The names.

const LABELS: Shape = List(&choice! { Bool: Bool, Integer: Integer, Float: Float, Text: Text });
const NAMES: Shape = record! {
    classes: LABELS, inputs: List(&Text), models: List(&Text), predictions_are_classes: Bool,
    other_labels: LABELS, predictions: List(&Text), as_predictions: Bool, rows: LABELS,
};

// The predictor's settings, and how it reads a row.

const SETTINGS: Shape = record! {
    loss: choice! {
        Squared: Unit, Absolute: Unit, Huber: record! { delta: Float },
        Quantile: record! { tau: Float }, Log: Unit, Hinge: Unit, ZeroOne: Unit,
    },
    has_custom_loss: Bool, quantile: Optional(&Float), bounds: record! { low: Float, high: Float },
    class_weights: Optional(&Floats), half_life: HALF_LIFE, delay: Count, seed: Count,
};
const PREPROCESSOR: Shape = record! {
    format: record! {
        inputs: choice! { None: Unit, Predictions: Unit, Encoded: ENCODER },
        coding: choice! { Numbers: Unit, BinaryProbability: Unit, Labels: record! { count: Count } },
        indicators: Bool, probabilities: Bool, columns: Count, outputs: Count,
    },
    output: Count,
    gaps: record! {
        columns: List(&record! { center: Float, loading: Float, weight: Float }),
        stride: Count, prior: Float,
    },
    standard: Optional(&SCALING), sources: COUNTS,
};
const ENCODER: Shape = record! {
    columns: List(&record! { name: Text, kind: COLUMN_KIND }),
    blocks: List(&record! {
        source: Count,
        term: choice! {
            Number: record! { fill: Float }, Indicators: Floats,
            Signs: record! { levels: Floats, width: ImpliedCount(32) },
        },
    }),
};
const COLUMN_KIND: Shape = choice! {
    Number: Unit, Code: Unit, Date: record! { format: Text }, Duration: Unit,
    Category: record! {
        levels: record! {
            names: List(&Text), index: List(&record! { loose_hash: Count, level: Count }),
        },
    },
    Untyped: Unit,
};

// A vote.

const VOTE: Shape = record! {
    spaces: record! {
        inputs: Optional(&SCALING), predictions: SCALING, joined: Bool,
        custom_output: Optional(&Count), custom_predictions: Bool,
    },
    smoother: record! {
        table: TABLE, targets: TARGETS, weights: List(&Float), distance: DISTANCE, kernel: KERNEL,
    },
    at: CANDIDATE, by_labels: Bool,
};
const DISTANCE: Shape = choice! {
    Euclidean: Unit, SquaredEuclidean: Unit, Manhattan: Unit, Minkowski: record! { p: Float },
    Cosine: Unit, Hamming: Unit, Agreement: record! { columns: Count },
};
const KERNEL: Shape = choice! {
    Radial: Unit, Exponential: record! { exponent: Float },
    ReverseCosh: record! { exponent: Float }, Cauchy: Unit, Triangular: Unit, Biweight: Unit,
    Triweight: Unit, Window: record! { threshold: Float },
};

// A local stack.

const STACK: Shape = record! {
    learners: record! {
        link: choice! { Values: record! { center: Float, spread: Float }, Classes: Count },
        inputs: Count, units: List(&record! { shift: Float, slope: Float }), metric: METRIC,
        process: Optional(&PROCESS),
    },
    global: record! {
        mixture: List(&record! { learner: Count, share: Float }),
        terms: List(&choice! { Value: Count, Log: Count, LogMixture: Unit, Disagreement: Unit }),
        weights: Floats, offsets: Floats,
        learner_floor: Implied(0.01), mixture_floor: Implied(0.0005),
    },
    local: LOCAL,
    linear: record! { weights: Floats, offset: Float, fade: Implied(0.5) },
};
const METRIC: Shape = record! {
    axes: record! {
        columns: COUNTS, centers: Floats, spreads: Floats, rank_shares: Floats,
        inverse_lengths: Floats,
    },
    shear: MATRIX, knots: MATRIX, ranks: MATRIX, fade: Implied(0.5),
};
const PROCESS: Shape = record! {
    response: choice! { Classes: Count, Values: record! { low: Float, range: Float, warp: Float } },
    covariance: record! {
        amplitudes: Array(4, &Float), noise: Float, softening: Implied(1e-8), far_rate: Implied(0.04),
    },
    hyperplanes: MATRIX,
    cells: List(&record! { points: MATRIX, coefficients: MATRIX, means: Floats, votes: MATRIX }),
    vote_kernel: record! { core: Implied(0.01), power: ImpliedCount(8) }, margin: Implied(0.25),
};
const LOCAL: Shape = record! {
    features: record! {
        distance_scale: Float, prediction_axes: MATRIX, directions: MATRIX, axes: COUNTS,
        input_scale: Float, fade: Implied(0.5),
    },
    grid: record! { kernels: List(&CANDIDATE), penalties: Floats, weights: Floats },
    solutions: choice! {
        AtAnchors: record! { points: MATRIX, planes: MATRIX, core: Implied(0.05) },
        AtQuery: record! {
            points: TABLE, design: MATRIX, residuals: Floats, weights: Floats, unit: Float,
        },
    },
};

// The training rows.

const TRAINING: Shape =
    record! { rows: TABLE, targets: TARGETS, weights: Floats, groups: Optional(&COUNTS) };
const FOLDS: Shape = record! {
    folds: List(&record! { held_out: COUNTS, voters: Optional(&COUNTS) }),
    scored: Optional(&List(&Bool)), groups: Optional(&COUNTS),
};
const OUT_OF_FOLD: Shape =
    record! { scored: record! { rows: COUNTS, folds: COUNTS, shares: Floats }, predicted: MATRIX };

// The calibrator, which is rebuilt. Its shape is needed only to find its end.

const CALIBRATOR: Shape = record! {
    residuals: Optional(&record! {
        cues: record! {
            inputs: Count, columns: Count, unit: Float,
            models: List(&record! { column: Count, share: Float }), novelty: NOVELTY, discord: Float,
        },
        forest: Optional(&record! {
            nodes: List(&record! {
                cue: Count, edge: Float, left: Count, guess: record! { centre: Float, size: Float },
            }),
            roots: COUNTS, depth: Count,
        }),
        shaper: record! {
            centre_belief: Float, size_belief: Float, median: Float, lean_below: Float,
            lean_above: Float, knots: Array(8, &Float),
        },
        scores: RANKING,
    }),
    sets: Optional(&record! { overall: RANKING, by_class: List(&RANKING) }),
    novelty: Optional(&NOVELTY),
};
const RANKING: Shape = record! { scores: Floats, shares: Floats };
const NOVELTY: Shape = record! {
    sides: List(&record! { low: Float, high: Float, deviation: Float }), landmarks: MATRIX,
    usual: Float, edge: Float,
};

// The online state, likewise.

const STREAM: Shape = record! {
    design: record! {
        inputs: Count, experts: Count, classes: Optional(&Count),
        aim: choice! { Mean: Unit, Huber: record! { delta: Float }, Quantile: record! { tau: Float } },
        half_life: HALF_LIFE, corrects: Bool, delay: Count,
    },
    current: LEARNER, lagging: Optional(&LEARNER),
    waiting: List(&record! {
        inputs: Floats, experts: Floats, truth: Floats, weight: Float, batch: Count, error: Float,
        outcome: OUTCOME,
        verdict: record! { members: Floats, expert_evidence: Float, member_evidence: Float },
    }),
    first_weight: Float, usual_weight: RECENT,
};
const LEARNER: Shape = record! {
    guard: record! { errors: List(&record! { size: RECENT, bias: RECENT, scatter: RECENT }) },
    experts: MIXER,
    basis: record! {
        inputs: Count, deviations: Count,
        waves: List(&record! { columns: Array(2, &Count), frequencies: Array(2, &Float) }),
    },
    filters: List(&FILTER), members: MIXER, offset: Float,
    scale: record! { overall: RECENT, shape: FILTER },
    runs: record! { last: SignedByte, agreement: RECENT }, surprise: RECENT, reach: RECENT,
    coverage: record! {
        recent: List(&OUTCOME), oldest: Count, sorted: Floats, steered: Array(13, &Float),
    },
};
const FILTER: Shape = record! {
    coefficients: MATRIX, covariance: record! { bands: Count, entries: Floats }, drifts: Floats,
    retentions: Floats, powers: Floats, typical: RECENT, streak: SignedByte,
};
const MIXER: Shape = record! { long: LEADER, short: LEADER, typical: RECENT, evidence: Float };
const LEADER: Shape = record! { products: MATRIX, weights: Floats };
const RECENT: Shape = record! { mean: Float, mass: Float, dwarfed: Byte, towered: Bool };
const OUTCOME: Shape = record! { score: Float, class: Count, passed: Byte, unreached: Byte };
