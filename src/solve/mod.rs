//! Numerical solvers that know nothing of models.

pub(crate) mod adam;
pub(crate) mod cholesky;
pub(crate) mod quadratic;
pub(crate) mod softmax;
