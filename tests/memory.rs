//! Any large allocation may fail: the call must then return an error, not abort this program.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use mixcobra::ndarray::Array2;
use mixcobra::*;

/// Smaller allocations are left to the headroom that the crate keeps.
const LARGE: usize = 4200;
/// Enough elements to make a list of floats large.
const MANY: usize = 600;

thread_local! {
    /// How many more large allocations succeed before one is refused.
    static ALLOWANCE: Cell<Option<usize>> = const { Cell::new(None) };
}

struct Stingy;

// SAFETY: it hands every request to `System`, or reports failure as the contract allows.
unsafe impl GlobalAlloc for Stingy {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let Some(left) = ALLOWANCE.get().filter(|_| layout.size() >= LARGE) {
            ALLOWANCE.set(left.checked_sub(1));
            if left == 0 {
                return std::ptr::null_mut();
            }
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: every block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Stingy = Stingy;

/// Refuses each large allocation of `job` in turn. The job must stay on this thread.
fn survives<T>(job: impl Fn() -> Result<T>) {
    for allowed in 0.. {
        ALLOWANCE.set(Some(allowed));
        let outcome = job().map(drop);
        if ALLOWANCE.take().is_some() {
            assert!(allowed > 0, "the job is too small to test anything");
            return outcome.unwrap();
        }
        assert!(matches!(outcome, Err(Error::OutOfMemory(_))), "{outcome:?}");
    }
}

/// The test's own allocations are never refused.
fn freely<T>(work: impl FnOnce() -> T) -> T {
    let allowance = ALLOWANCE.take();
    let outcome = work();
    ALLOWANCE.set(allowance);
    outcome
}

fn table(rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns), |(row, column)| {
        ((row * row + 7 * column + 1) as f64).sin().abs()
    })
}

fn values(rows: usize) -> Targets {
    Targets::Values(table(rows, 1).into_iter().collect())
}

fn classes(rows: usize, count: usize) -> Targets {
    Targets::Classes { codes: (0..rows).map(|row| row % count).collect(), count }
}

fn grid(alphas: usize, betas: usize) -> VoteParams {
    let [alphas, betas] = [alphas, betas]
        .map(|points| Candidates::Given((1..=points).map(|step| step as f64 / 4.0).collect()));
    VoteParams::default().strategy(Strategy::Grid { alphas, betas })
}

/// Fits with two scored rows, predicts and writes.
fn model_survives(vote: &VoteParams, rows: Features, targets: &Targets, queries: Features) {
    let (control, count) = (Control::serial(), rows.predictions.nrows());
    let fold = |row, voters| Fold { held_out: vec![row], voters };
    let folds = Folds {
        folds: vec![fold(0, None), fold(1, Some((2..count).collect()))],
        groups: Some((0..count).collect()),
        scored: None,
    };
    let weights = vec![2.0; count];
    let params = Params::from(vote.clone());
    let options = FitOptions::default().weights(&weights).folds(&folds).control(&control);
    survives(|| {
        let (model, _) = params.fit_with(rows, freely(|| targets.clone()), options)?;
        model.evaluate(queries, &control)?;
        Model::from_bytes(&model.to_bytes_with(&control)?)
    });
}

#[test]
fn many_rows_with_every_method() {
    let (rows, queries) = (table(LARGE + 1, 2), table(3, 2));
    let [rows, queries] = [&rows, &queries].map(|table| Features::new(table.view(), table.view()));
    for params in [
        grid(40, 40),
        grid(3, 20).kernel(Kernel::Cauchy),
        grid(3, 20).kernel(Kernel::Biweight),
        grid(1, 2).one_parameter(true),
        VoteParams::default().one_parameter(true).strategy(Strategy::Adaptive),
    ] {
        for targets in [values(LARGE + 1), classes(LARGE + 1, 2)] {
            model_survives(&params, rows, &targets, queries);
        }
    }
}

#[test]
fn many_columns_classes_candidates_or_queries() {
    let (wide, narrow, long) = (table(8, MANY), table(8, 2), table(MANY, 2));
    let [wide, narrow, long] =
        [&wide, &narrow, &long].map(|table| Features::new(table.view(), table.view()));
    for distance in [Distance::Cosine, Distance::Agreement { columns: MANY / 2 }] {
        model_survives(&grid(2, 2).distance(distance), wide, &values(8), wide);
    }
    model_survives(&grid(2, 2), narrow, &values(8), long);
    for kernel in [Kernel::Radial, Kernel::Biweight] {
        model_survives(&grid(2, 17).kernel(kernel), wide, &classes(8, MANY), wide);
        model_survives(&grid(MANY, 2).kernel(kernel), narrow, &values(8), narrow);
        model_survives(&grid(2, MANY).kernel(kernel), narrow, &values(8), narrow);
    }
}

#[test]
fn learning_that_runs_out_of_memory_leaves_the_model_as_it_was() {
    let (control, rows) = (&Control::serial(), table(MANY, 2));
    let rows = Features::new(rows.view(), rows.view());
    let fit = Params::from(grid(2, 2)).fit_with(
        rows,
        values(MANY),
        FitOptions::default().control(control),
    );
    let model = fit.unwrap().0;
    let before = model.to_bytes_with(control).unwrap();
    // A few rows are appended in place, and many bring on a renewal.
    for count in [3, MANY] {
        let (new, targets) = (table(count, 2), [values(count)]);
        survives(|| {
            let (mut model, rows) = (model.clone(), Features::new(new.view(), new.view()));
            let outcome =
                model.partial_fit_with(rows, &targets, LearnOptions::default().control(control));
            assert_eq!(
                freely(|| model.to_bytes_with(control).unwrap() == before),
                outcome.is_err()
            );
            outcome
        });
    }
}

#[test]
fn the_parts_on_their_own() {
    let control = &Control::serial();
    let (rows, codes) = (table(MANY, 2), (0..MANY).map(|row| row / 2).collect::<Vec<_>>());
    let features = Features::new(rows.view(), rows.view());
    let at = Candidate { alpha: 1.0, beta: 1.0 };
    survives(|| Distance::Euclidean.matrix(rows.view(), rows.view(), control));
    survives(|| Folds::k_fold(MANY, 2, Some(0), Some(&codes)));
    survives(|| Folds::leave_one_out(MANY));
    let folds = Folds::leave_one_out(MANY).unwrap();
    for (targets, outputs) in [(values(MANY), 1), (classes(MANY, MANY), MANY)] {
        let (predicted, weights) = (table(MANY, outputs), table(MANY, 2));
        survives(|| Loss::Squared.of_rows(&targets, predicted.view()));
        survives(|| targets.aggregate(weights.t()));
        let voters = Voters::new(features, targets, None, Distance::Euclidean).unwrap();
        let few = || Validation::new(&voters, &folds)?.part(1..MANY)?.sample(2);
        survives(|| few()?.gradient(Kernel::Radial, Loss::Squared, at, control));
        survives(|| few()?.predictions(Kernel::Radial, &[1.0, 2.0, 3.0], &[1.0, 2.0], control));
        survives(|| voters.shares(features, Kernel::Radial, at, control));
    }
}

#[test]
fn a_crafted_file_cannot_claim_more_than_the_allocator_grants() {
    // Each empty name takes one byte in the file, and 24 in memory.
    let rows = table(8, 2);
    let model =
        Params::from(grid(2, 2)).fit(Features::predictions(rows.view()), values(8)).unwrap();
    let long = "name".repeat(LARGE);
    let mut names = Names::default();
    names.models = vec![String::new(); LARGE];
    names.inputs = vec![long.clone()];
    names.rows = vec![Label::Text(long); 2];
    let bytes = model.with_names(names).unwrap().to_bytes().unwrap();
    survives(|| Model::from_bytes(&bytes));
    let old =
        std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/regressor_v1.mixcobra"))
            .unwrap();
    // The payload ends with no class, three inputs' names, three models' names and a flag.
    let mut forged = [&old[..old.len() - 26], &[0x80, 0x40], &[0; 0x2000], &[0]].concat();
    let (length, checksum) = (forged.len() as u64 - 24, crc32fast::hash(&forged[24..]));
    forged.splice(12..24, length.to_le_bytes().into_iter().chain(checksum.to_le_bytes()));
    survives(|| Model::from_bytes(&forged));
}

#[test]
fn a_forecast_blender() {
    let control = &Control::serial();
    let ids: Vec<String> = (0..MANY).map(|series| series.to_string()).collect();
    let series: Vec<usize> = (0..2 * MANY).map(|row| row / 2).collect();
    let [cutoffs, times] = [0.0, 1.0].map(|start| [start, start + 1.0].repeat(MANY));
    let forecasts = table(2 * MANY, 2);
    let targets: Vec<f64> = (0..2 * MANY).map(|row| (row as f64).cos()).collect();
    let mut rows = panel::LongTable::new(&ids, &series, &times, forecasts.view());
    rows.cutoffs = Some(&cutoffs);
    rows.targets = Some(&targets);
    let schema = panel::Schema::new(vec!["a".into(), "b".into()]);
    survives(|| {
        let blender = ForecastBlender::fit(schema.clone(), Default::default(), &rows, control)?;
        blender.predict(&rows, &[0.8], control)?;
        blender.held_out_errors(control)?;
        ForecastBlender::from_bytes(&blender.to_bytes()?)
    });
}
