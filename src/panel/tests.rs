use ndarray::Array2;
use rand_mt::Mt;

use super::history::{History, LEAD, Timeline};
use super::*;

/// Two models on some series, in windows of four steps that start `shift` apart.
struct Backtests {
    ids: Vec<String>,
    series: Vec<usize>,
    cutoffs: Vec<f64>,
    times: Vec<f64>,
    targets: Vec<f64>,
    forecasts: Array2<f64>,
}

impl Backtests {
    /// The series end at different times, and some targets and forecasts are missing.
    fn new(count: usize, shift: usize, seed: u32) -> Self {
        let mut random = Mt::new(seed);
        let mut uniform = move || f64::from(random.next_u32()) / 2f64.powi(32);
        let keys = (0..count).flat_map(|series| (0..16).map(move |at| (series, at / 4, at % 4)));
        let keys: Vec<_> = keys.collect();
        let cutoff =
            |&(series, window, _): &(usize, usize, usize)| (series % 3 + window * shift) as f64;
        let times: Vec<_> = keys.iter().map(|key| cutoff(key) + key.2 as f64 + 1.0).collect();
        let truth = |row: usize| 5.0 + (times[row] * (1.0 + keys[row].0 as f64)).sin();
        let mut or_gap = |value: f64, noise: f64| {
            if uniform() < 0.1 { f64::NAN } else { value + noise * (uniform() - 0.5) }
        };
        Self {
            ids: (0..count).map(|series| format!("{series:04}")).collect(),
            series: keys.iter().map(|key| key.0).collect(),
            cutoffs: keys.iter().map(cutoff).collect(),
            targets: (0..keys.len()).map(|row| or_gap(truth(row), 0.0)).collect(),
            forecasts: Array2::from_shape_fn((keys.len(), 2), |(row, model)| {
                or_gap(truth(row), 1.0 + model as f64)
            }),
            times,
        }
    }

    fn table(&self) -> LongTable<'_> {
        LongTable {
            cutoffs: Some(&self.cutoffs),
            targets: Some(&self.targets),
            widths: Some(self.forecasts.slice(ndarray::s![.., ..1])),
            inputs: Some(self.forecasts.slice(ndarray::s![.., 1..])),
            ..LongTable::new(&self.ids, &self.series, &self.times, self.forecasts.view())
        }
    }

    fn fit(&self, control: &Control) -> ForecastBlender {
        let mut schema = Schema::new(vec!["a".into(), "b".into()]);
        schema.bands = vec![Band { lower: "a-lo-80".into(), upper: "a-hi-80".into() }];
        schema.inputs = Column::numbers(1).unwrap();
        ForecastBlender::fit(schema, Settings::default(), &self.table(), control).unwrap()
    }
}

#[test]
fn the_running_sums_give_the_discounted_means() {
    for (seed, shift) in (0..12).zip([1, 2, 4, 7].into_iter().cycle()) {
        let blender = Backtests::new(1, shift, seed).fit(&Control::serial());
        let (rows, mut timeline) = (blender.rows().unwrap(), Timeline::default());
        let scored = rows.scored().unwrap();
        timeline.read(rows, &scored).unwrap();
        for &row in &scored {
            let (cutoff, mut found) = (rows.cutoffs[row], [0.0; LEAD + 2]);
            timeline.write(cutoff, cutoff + 4.0, 4.0, &mut found);
            let place = |time: f64| timeline.count_to(time) as f64;
            for model in 0..2 {
                let (mut sum, mut total) = (0.0, 0.0);
                for &other in scored.iter().filter(|&&own| !rows.forecasts[[own, model]].is_nan()) {
                    let age = match rows.times[other] {
                        time if time <= cutoff => place(cutoff) - place(time),
                        time if time > cutoff + 4.0 => place(time) - place(cutoff + 4.0) - 1.0,
                        _ => continue,
                    };
                    let weight = (-age / timeline.span() as f64).exp();
                    sum += weight * (rows.forecasts[[other, model]] - rows.targets[other]).abs();
                    total += weight;
                }
                let error = History(&found).error(model);
                assert!(if total == 0.0 {
                    error.is_nan()
                } else {
                    (error - sum / total).abs() < 1e-12
                });
            }
        }
    }
}

#[test]
fn a_fold_keeps_windows_whole_and_knows_nothing_after_their_cutoffs() {
    for shift in [1, 2, 4, 7] {
        let blender = Backtests::new(9, shift, 0).fit(&Control::serial());
        let rows = blender.rows().unwrap();
        let all = rows.scored().unwrap();
        let folds = validation::folds(rows, &all).unwrap();
        assert!(folds.len() > 1);
        for (train, scored) in folds {
            assert!(!train.is_empty() && !scored.is_empty());
            for &row in &scored {
                assert!(train.iter().all(|&known| rows.times[known] <= rows.cutoffs[row]));
                let mut window = all.iter().filter(|&&other| rows.share_window(row, other));
                assert!(window.all(|other| scored.contains(other)));
            }
        }
    }
}

#[test]
fn threads_change_no_bit() {
    let backtests = Backtests::new(600, 4, 1);
    let bytes = |control: &Control| {
        let blender = backtests.fit(control);
        blender.held_out_errors(control).unwrap();
        blender.to_bytes().unwrap()
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    assert!(bytes(&Control::serial()) == pool.install(|| bytes(&Control::new())));
}

#[test]
fn a_cancelled_partial_fit_changes_nothing() {
    let (mut blender, mut later) =
        (Backtests::new(3, 4, 0).fit(&Control::serial()), Backtests::new(3, 4, 1));
    later.cutoffs.iter_mut().chain(&mut later.times).for_each(|time| *time += 16.0);
    let (before, control) = (blender.to_bytes().unwrap(), Control::serial());
    control.cancel();
    assert!(matches!(blender.partial_fit(&later.table(), &control), Err(Error::Cancelled)));
    assert!(blender.to_bytes().unwrap() == before);
    blender.partial_fit(&later.table(), &Control::serial()).unwrap();
    assert!(blender.to_bytes().unwrap() != before);
}

#[test]
fn a_crafted_file_is_refused_or_served_without_a_panic() {
    let (backtests, control) = (Backtests::new(2, 4, 2), &Control::serial());
    let mut later = Backtests::new(1, 4, 3);
    later.cutoffs.iter_mut().chain(&mut later.times).for_each(|time| *time += 20.0);
    let bytes = backtests.fit(control).to_bytes().unwrap();
    let (mut refused, mut served) = (0, 0);
    for at in crate::file::HEADER..bytes.len() {
        let mut crafted = bytes.clone();
        crafted[at] = [0, 0x7f, 0xff, crafted[at] ^ 1, crafted[at].wrapping_add(1)][at % 5];
        let Ok(mut blender) = ForecastBlender::from_bytes(&crate::file::seal(crafted)) else {
            refused += 1;
            continue;
        };
        served += usize::from(blender.predict(&backtests.table(), &[0.8, 0.999], control).is_ok());
        if at % 7 == 0 {
            let _ = blender.held_out_errors(control);
            let _ = blender.partial_fit(&later.table(), control);
        }
    }
    assert!(refused > 500 && served > 500, "{refused} {served}");
}

#[test]
fn the_wrong_kind_of_file_is_named() {
    let bytes = Backtests::new(2, 4, 0).fit(&Control::serial()).to_bytes().unwrap();
    let error = crate::Model::from_bytes(&bytes).err().unwrap().to_string();
    assert!(error.contains("holds a ForecastBlender, not a Model"), "{error}");
    let model = include_bytes!("../../tests/fixtures/regressor_v1.mixcobra");
    let error = ForecastBlender::from_bytes(model).err().unwrap().to_string();
    assert!(error.contains("holds a Model, not a ForecastBlender"), "{error}");
}
