"""`learn_one` and `partial_fit` against their fastest peers. Every timed run starts from an untrained map."""

from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.models.comparison import Shape, Trainer, compare_with_peers, import_peer
from benchmarks.models.data_sets import generate_clusters
from benchmarks.timing import ResultRow, measure_best_times
from somstream import KMER, SOM

SHAPES_AND_FEATURE_COUNTS = [((6, 16), 3), ((20, 20), 8), ((20, 20), 100)]
BATCH_SIZE = 256


def learn_samples(model: Any, samples: list[np.ndarray]) -> np.ndarray:
    for sample in samples:
        model.learn_one(sample)
    return model.weights_


def measure_learn_one(shape: Shape, feature_count: int, row_count: int) -> list[ResultRow]:
    X, held_out = generate_clusters(row_count, feature_count)
    samples = list(X)
    size_label = f"{shape[0]}×{shape[1]}, d = {feature_count}"
    minisom = import_peer("minisom")

    def train_som(**parameters: Any) -> np.ndarray:
        return learn_samples(SOM(shape, random_state=0, **parameters), samples)

    def train_kmer() -> np.ndarray:
        return learn_samples(KMER(shape, random_state=0), samples)

    def train_minisom() -> np.ndarray:
        som = minisom.MiniSom(*shape, feature_count, sigma=1.5, random_seed=0)
        som.random_weights_init(X[:1000])
        for step, sample in enumerate(samples):
            som.update(sample, som.winner(sample), step, row_count)
        return som.get_weights()

    times_s = measure_best_times({"SOM": train_som, "KMER": train_kmer})
    slowdown = times_s["KMER"] / times_s["SOM"]
    kmer_result = ResultRow(
        f"`KMER.learn_one`, {size_label}",
        f"{times_s['KMER'] / row_count * 1e6:.3g} µs",
        f"our SOM {times_s['SOM'] / row_count * 1e6:.3g} µs",
        1 / slowdown,
        "0.4×",
        slowdown <= 2.5,
        "The same",
    )
    som_result = compare_with_peers(
        f"`SOM.learn_one`, {size_label}",
        train_som,
        {"MiniSom": train_minisom} if minisom else {},
        shape=shape,
        held_out=held_out,
        sample_count=row_count,
        target_speedup=12,
        method=f"{row_count:,} samples. MiniSom's `winner` and `update`, with σ = 1.5 so that it ends at our width",
        repeats=2,
    )
    return [som_result, kmer_result]


def measure_partial_fit(shape: Shape, feature_count: int, row_count: int) -> ResultRow:
    X, held_out = generate_clusters(row_count, feature_count)
    batches = np.split(X.astype(np.float32), row_count // BATCH_SIZE)
    xpysom = import_peer("xpysom")
    torchsom = import_peer("torchsom")

    def train_som(**parameters: Any) -> np.ndarray:
        som = SOM(shape, random_state=0, **parameters)
        for batch in batches:
            som.partial_fit(batch)
        return som.weights_

    def train_xpysom() -> np.ndarray:
        som = xpysom.XPySom(*shape, feature_count, xp=np, n_parallel=BATCH_SIZE, random_seed=0)
        for step, batch in enumerate(batches):
            som.train(batch, len(batches), step, step + 1)
        return som.get_weights()

    def train_torchsom() -> np.ndarray:
        # The body of torchsom's `fit` without its error metrics, which would only slow it down.
        som = torchsom.SOM(*shape, feature_count, device="cpu")
        for step, batch in enumerate(map(import_module("torch").from_numpy, batches)):
            som._update_weights(batch, som.identify_bmus(batch), 0.5, 3 / (1 + 2 * step / len(batches)))
        return som.weights.data.numpy()

    peer_trainers: dict[str, Trainer] = {}
    if xpysom:
        peer_trainers["xpysom"] = train_xpysom
    if torchsom:
        peer_trainers["torchsom"] = train_torchsom
    method = f"{row_count:,} samples, against the faster of xpysom and torchsom"
    if len(peer_trainers) < 2:
        method += ", of which one or both are not installed"
    return compare_with_peers(
        f"`SOM.partial_fit` in {BATCH_SIZE}s, {shape[0]}×{shape[1]}, d = {feature_count}",
        train_som,
        peer_trainers,
        shape=shape,
        held_out=held_out,
        sample_count=row_count,
        target_speedup=5 if feature_count <= 10 else 2.5,
        method=method,
    )


def measure_online_learning() -> list[ResultRow]:
    results = []
    for shape, feature_count in SHAPES_AND_FEATURE_COUNTS:
        results += measure_learn_one(shape, feature_count, 20_000)
    for shape, feature_count in SHAPES_AND_FEATURE_COUNTS:
        results.append(measure_partial_fit(shape, feature_count, 200 * BATCH_SIZE))
    return results
