//! Adam (Kingma and Ba, 2015), one coordinate at a time.

/// The constants of one step.
pub(crate) struct Adam {
    betas: [f64; 2],
    /// The bias corrections `1 - beta^step`.
    corrections: [f64; 2],
    epsilon: f64,
}

impl Adam {
    /// `step` counts from 1.
    pub(crate) fn at(step: f64, betas: [f64; 2], epsilon: f64) -> Self {
        Self { betas, corrections: betas.map(|beta| 1.0 - beta.powf(step)), epsilon }
    }

    /// Updates the running means of the `slope` and of its `square`, and returns
    /// `mean / (sqrt(mean square) + epsilon)`. Coordinates that pass one `square` share a step size.
    pub(crate) fn direction(&self, moments: &mut [f64; 2], slope: f64, square: f64) -> f64 {
        for ((moment, beta), value) in moments.iter_mut().zip(self.betas).zip([slope, square]) {
            *moment = beta * *moment + (1.0 - beta) * value;
        }
        moments[0]
            / self.corrections[0]
            / ((moments[1] / self.corrections[1]).sqrt() + self.epsilon)
    }
}
