"""What the documentation promises, stated again in NumPy."""

import ml_dtypes  # noqa: F401  (which teaches NumPy the name bfloat16)
import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["float16", "bfloat16", "float32", "float64", "bool", *INTEGERS]
DTYPES += ["complex64", "complex128"]
BITWISE = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}


def _extreme(pick, zero_is_negative):
    def combine(a, b):
        result = pick(a, b)
        if a.dtype.kind in "iub":
            return result
        negative = zero_is_negative(np.signbit(a.astype(float)), np.signbit(b.astype(float)))
        return np.where((a == 0) & (b == 0), np.where(negative, -0.0, 0.0).astype(a.dtype), result)

    return combine


COMBINE = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "max": _extreme(np.maximum, np.logical_and),
    "min": _extreme(np.minimum, np.logical_or),
    **BITWISE,
}


def fold(parts, first, op):
    """Folds the ranks' parts from the left, going round the ring from `first`."""
    if (dtype := parts[0].dtype).kind == "c":  # whose two parts are folded and divided apart
        return fold([part.view(part.real.dtype) for part in parts], first, op).view(dtype)
    if dtype.name in ("float16", "bfloat16"):  # which fold in float32, and are rounded once
        with np.errstate(all="ignore"):
            return fold([part.astype(np.float32) for part in parts], first, op).astype(dtype)
    result, *rest = parts[first:] + parts[:first]
    with np.errstate(all="ignore"):
        for part in rest:
            result = COMBINE[op](result, part)
        result = (result / result.dtype.type(len(parts))) if op == "mean" else result.copy()
        if result.dtype.kind not in "iub":
            result[result != result] = np.nan
    return result


def allreduce(inputs, op="sum"):
    chunks = zip(*(np.array_split(a.reshape(-1), len(inputs)) for a in inputs), strict=True)
    folded = [fold(list(parts), c, op) for c, parts in enumerate(chunks)]
    return np.concatenate(folded).reshape(inputs[0].shape)


def reduce_scatter(inputs, rank, op, counts):
    cuts = len(inputs) if counts is None else np.cumsum(counts)[:-1]
    parts = [np.array_split(a.reshape(-1), cuts)[rank] for a in inputs]
    return fold(parts, (rank + 1) % len(inputs), op)


def operators(dtype):
    if dtype == "bool":
        return ["max", "min", *BITWISE]
    if "complex" in dtype:
        return ["sum", "mean"]
    return [op for op in COMBINE if op not in (BITWISE if "float" in dtype else ["mean"])]


def sample(seed, rank, shape, dtype="float64"):
    """Values of many magnitudes, so that any other order shows, and a few awkward ones."""
    random, dtype = np.random.default_rng([seed, rank]), np.dtype(dtype)
    if dtype.kind in "iub":
        bits = random.integers(0, 2 if dtype.kind == "b" else 2**64, shape, dtype=np.uint64)
        return np.asarray(bits).astype(dtype)
    if dtype.kind == "c":
        parts = sample(seed, rank, (*np.empty(shape).shape, 2), f"f{dtype.itemsize // 2}")
        return parts.view(dtype)[..., 0]
    values = random.standard_normal(shape) * 10.0 ** random.integers(-3, 3, shape)
    awkward = random.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
    return np.where(random.random(shape) < 0.02, awkward, values).astype(dtype)


def same_bits(a, b):
    if isinstance(b, list):
        return len(a) == len(b) and all(map(same_bits, a, b))
    if not hasattr(b, "dtype"):
        return a == b
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
