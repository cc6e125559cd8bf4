"""A default stack's used base models as one ONNX graph, for `serving.py`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from lightgbm import LGBMRegressor
from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
from skl2onnx import to_onnx, update_registered_converter
from skl2onnx.common.shape_calculator import calculate_linear_regressor_output_shapes
from sklearn.ensemble import VotingRegressor

update_registered_converter(
    LGBMRegressor,
    "LightGbmLGBMRegressor",
    calculate_linear_regressor_output_shapes,
    convert_lightgbm,
    options={"split": None},
)


def onnx_session(model: Any, queries: Any, threads: int) -> tuple[Callable[[Any], Any], Any]:
    """The graph's run, and the queries as it takes them: encoded beforehand, and in float32."""
    wrappers = [model.named_estimators_[name] for name in model.used_models_]
    encoded = np.ascontiguousarray(wrappers[0].encoder_.transform(queries), np.float32)
    together = VotingRegressor([(str(at), own.estimator_) for at, own in enumerate(wrappers)])
    together.estimators_ = [own.estimator_ for own in wrappers]
    graph = to_onnx(together, encoded[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    run = partial(session.run, None)
    # In float32, a few rows fall on the other side of a threshold.
    assert np.median(np.abs(run({"X": encoded})[0].ravel() - together.predict(encoded))) < 1e-4
    return lambda rows: run({"X": rows}), encoded
