"""The model file as docs/storage.md describes it, read and rewritten with stock libraries."""

import struct
import zlib

import msgpack
import numpy as np
import pytest
from helpers import MIX, all_answers, problem, quick
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import mixcobra

STACK = mixcobra.LocalStackingRegressor
X, Y, P = problem(90)
QUERIES = problem(7, seed=1)[::2]
HEADER = struct.Struct("<8sIQI")


def saved(kind, folder, y=Y, given=P, **settings):
    model = quick(kind, **settings)
    model.fit(X, y, pred_features=given, sample_weight=1.0 + np.arange(90) % 3)
    mixcobra.save_model(model, folder / "model")
    contents = (folder / "model").read_bytes()
    body = contents[HEADER.size :]
    assert HEADER.unpack_from(contents) == (b"MIXCOBRA", 3, len(body), zlib.crc32(body))
    return model, msgpack.unpackb(body)


def opened(payload):
    body = msgpack.packb(payload)
    return mixcobra.StoredModel(HEADER.pack(b"MIXCOBRA", 3, len(body), zlib.crc32(body)) + body)


def floats(value):
    return np.frombuffer(value, "<f8") if isinstance(value, bytes) else np.array(value)


def matrix(value):
    return floats(value["values"]).reshape(value["rows"], value["columns"])


def scaled(rows, scaling, limit):
    center, spread = floats(scaling["center"]), floats(scaling["spread"])
    return np.clip((rows - center) / spread, -limit, limit) * scaling["factor"]


@pytest.mark.parametrize("classifies", [False, True])
def test_numpy_reproduces_a_vote_from_its_file(classifies, tmp_path):
    inputs, given = (part.copy() for part in QUERIES)
    inputs[0, 1], inputs[1, 0] = np.nan, 1e15
    if classifies:
        chances = 1 / (1 + np.exp(-P))
        kind, given = mixcobra.MixCOBRAClassifier, 1 / (1 + np.exp(-given))
        model, payload = saved(kind, tmp_path, Y > 0, chances, kernel="cauchy")
        expected = model.predict_proba(inputs, given)
        given = np.dstack([1 - given, given]).reshape(len(given), -1)
    else:
        model, payload = saved(MIX, tmp_path, kernel="cauchy")
        expected = model.predict(inputs, given)

    version, predictor = payload["outputs"][0]["predictor"]
    vote, limit = predictor["combiner"]["Vote"], predictor["limits"]["standardised"]
    voters = vote["smoother"]
    assert (version, voters["distance"], voters["kernel"]) == (2, "Euclidean", "Cauchy")
    blocks = predictor["preprocessor"]["format"]["inputs"]["Encoded"]["blocks"]
    encoded = np.column_stack(
        [
            np.nan_to_num(inputs[:, block["source"]], nan=block["term"]["Number"]["fill"])
            for block in blocks
        ]
    )
    distance = 0
    for space, rows, factor in [("inputs", encoded, "alpha"), ("predictions", given, "beta")]:
        gaps = scaled(rows, vote["spaces"][space], limit)[:, None] - matrix(voters["table"][space])
        distance += vote["at"][factor] * np.linalg.norm(gaps, axis=2)
    weights = floats(voters["weights"]) / (1 + distance)
    targets = voters["targets"]
    if classifies:
        truth = np.eye(2)[np.frombuffer(targets["Classes"]["codes"], "<u4")]
    else:
        truth = floats(targets["Values"])
    found = weights / weights.sum(axis=1, keepdims=True) @ truth
    assert_allclose(found, expected, rtol=1e-9)


def test_labels_are_variants(tmp_path):
    kind, labels = mixcobra.MixCOBRAClassifier, np.where(Y > 0, "high", "low")
    _, payload = saved(kind, tmp_path, labels, 1 / (1 + np.exp(P)))
    assert payload["names"][1]["classes"] == [{"Text": "high"}, {"Text": "low"}]


def records(value):
    """Every map of fields within `value`. A variant's map has one key, which is capitalised."""
    if isinstance(value, dict) and not next(iter(value))[0].isupper():
        yield value
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, dict | list):
            yield from records(child)


@pytest.mark.parametrize("kind", [MIX, STACK])
@pytest.mark.parametrize("half_life", [None, "auto"])
def test_unknown_fields_and_sections_are_skipped_and_order_does_not_matter(
    kind, half_life, tmp_path
):
    _, payload = saved(kind, tmp_path, half_life=half_life)
    expected = all_answers(opened(payload), *QUERIES)
    for record in list(records(payload)):
        fields = list(record.items())
        record.clear()
        record.update([("later", [7, {"weights": b"12345678"}]), *reversed(fields)])
    assert_equal(all_answers(opened(payload), *QUERIES), expected)


@pytest.mark.parametrize("kind", [MIX, STACK])
@pytest.mark.parametrize("section", ["absent", None, [99, {"residuals": "anything"}], [1, 0]])
def test_a_calibrator_of_another_version_is_rebuilt(kind, section, tmp_path):
    model, payload = saved(kind, tmp_path)
    payload["outputs"][0]["calibrator"] = section
    if section == "absent":
        del payload["outputs"][0]["calibrator"]
    assert_equal(all_answers(opened(payload), *QUERIES), all_answers(model, *QUERIES))


def test_an_absent_field_takes_its_default_or_is_named_in_the_error(tmp_path):
    model, payload = saved(MIX, tmp_path)
    settings = payload["outputs"][0]["predictor"][1]["settings"]
    del settings["quantile"], payload["outputs"][0]["online"]
    assert_array_equal(opened(payload).predict(*QUERIES), model.predict(*QUERIES))
    del settings["loss"]
    with pytest.raises(ValueError, match="missing field `loss`"):
        opened(payload)


def test_a_quantile_vote_predicts_from_a_permanent_section_in_file_and_pickle(tmp_path):
    settings = {"loss": "quantile", "loss_params": {"tau": 0.8}}
    model, payload = saved(MIX, tmp_path, **settings)
    sections, expected = payload["outputs"][0], model.predict(*QUERIES)
    unused = quick(MIX, **settings).fit(X, Y, pred_features=P, sample_weight=1 + np.arange(90) % 3)
    pickled = msgpack.unpackb(unused.__getstate__()["fitted"]["model"][HEADER.size :])
    assert pickled["outputs"][0]["residuals"] == sections["residuals"]

    # Residuals that were fitted again would now differ.
    out_of_fold = sections["training"][1]["out_of_fold"]["predicted"]
    out_of_fold["values"] = (floats(out_of_fold["values"]) + 1).tobytes()
    assert_array_equal(opened(payload).predict(*QUERIES), expected)
    sections["residuals"] = None
    assert (opened(payload).predict(*QUERIES) < expected - 0.5).all()
    sections["residuals"] = [99, "unheard of"]
    with pytest.raises(ValueError, match="residuals section has version 99"):
        opened(payload)


@pytest.mark.parametrize("name", ["predictor", "training", "recent", "names"])
def test_a_permanent_section_must_be_there_and_no_newer(name, tmp_path):
    _, payload = saved(MIX, tmp_path)
    sections = payload if name == "names" else payload["outputs"][0]
    sections[name] = [99, "unheard of"]
    with pytest.raises(ValueError, match=f"{name} section has version 99.*upgrade mixcobra"):
        opened(payload)
    del sections[name]
    with pytest.raises(ValueError, match=f"no {name} section"):
        opened(payload)


def test_a_file_with_other_limits_is_refused(tmp_path):
    _, payload = saved(MIX, tmp_path)
    payload["outputs"][0]["predictor"][1]["limits"]["standardised"] = 1e3
    with pytest.raises(ValueError, match="other limits"):
        opened(payload)


def holders(payload, name):
    """The records of the predictor that have this field."""
    return [record for record in records(payload["outputs"][0]["predictor"]) if name in record]


def test_a_stack_is_stored_without_padding(tmp_path):
    _, payload = saved(STACK, tmp_path)
    [cell], [anchors] = holders(payload, "coefficients"), holders(payload, "planes")
    assert cell["points"]["columns"] == cell["votes"]["columns"] == 90
    assert anchors["points"]["columns"] == anchors["planes"]["rows"]


def test_a_stack_takes_its_constants_from_the_file(tmp_path):
    """Every learner and every anchor gets a say, whatever the fit gave them."""
    constants = {
        STACK: ["softening", "far_rate", "fade", "core", "power", "margin"],
        mixcobra.LocalStackingClassifier: ["learner_floor", "mixture_floor"],
    }
    random = np.random.default_rng(0)
    for kind, names in constants.items():
        y, given = (Y, P) if kind is STACK else (Y > 0, 1 / (1 + np.exp(-P)))
        _, payload = saved(kind, tmp_path, y, given)
        stack = payload["outputs"][0]["predictor"][1]["combiner"]["Stack"]
        weights = stack["global"]["weights"] = [0.2] * len(stack["global"]["terms"])
        if kind is STACK:
            stack["global"]["terms"] = [{"Value": (3, 5)[at % 2]} for at in range(len(weights))]
            stack["learners"]["process"]["cells"][0]["means"] = [1.5, 1.5]
            given = given + 4 * random.normal(size=given.shape) * [0, 0, 3]
        planes = holders(payload, "planes")[0]["planes"]
        planes["values"] = random.normal(size=matrix(planes).size).tobytes()
        method = "predict" if kind is STACK else "predict_proba"
        for name in names:
            assert holders(payload, name)
            for record in holders(payload, name):
                before = getattr(opened(payload), method)(1.5 * X, given)
                record[name] *= 2
                after = getattr(opened(payload), method)(1.5 * X, given)
                assert not np.array_equal(before, after), (name, list(record))
