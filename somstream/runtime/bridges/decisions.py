"""Receive a MEG stream's decisions in a stimulus script, and combine them over repetitions."""

import json
import time
from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from threading import Condition
from typing import Any, Self

import numpy as np

from somstream.config import load_config
from somstream.core.errors import ConfigError, SomstreamError
from somstream.meg.config import BASELINE_EVENT, SLIDING_EVENT
from somstream.runtime.mqtt.client import StreamClient
from somstream.runtime.mqtt.status import parse_status

MAX_PENDING_DECISIONS = 10_000
DEFAULT_ERROR_CORRELATION = 0.2


@dataclass(frozen=True)
class Decision:
    """The stream's prediction for one trial, or for several repetitions of one stimulus.

    Attributes
    ----------
    probabilities : dict of str to float
        The probability of each class.
    evidence : dict of str to float
        The log likelihood of each class, up to a constant. It excludes the class frequencies, so it can be summed.
    event, label : str
        The last trial's event code, and its class, which is empty for an unlabeled trial.
    flag : str
        Why the trial is unreliable, such as "artefact". Empty for a valid trial.
    warming_up : bool
        Whether the model had learned fewer than five trials of each of two classes.
    recording : str
        The name of the recording.
    onset_s : float
        The last trial's onset, in seconds from the start of the recording.
    trial_count : int
        The number of trials that were combined.
    predicted : str
        The most probable class.
    confidence : float
        The probability of `predicted`.
    """

    probabilities: dict[str, float]
    evidence: dict[str, float]
    event: str
    label: str
    flag: str
    warming_up: bool
    recording: str
    onset_s: float
    trial_count: int = 1

    @property
    def predicted(self) -> str:
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def confidence(self) -> float:
        return self.probabilities[self.predicted]


class DecisionClient:
    """A subscription to a MEG stream's decisions. It receives every decision made after its constructor returns.

    Use it as a context manager, or call `close`. It reconnects automatically. Decisions that are made while it is
    disconnected are not delivered.

    Parameters
    ----------
    config_path : str or path
        The daemon's config file, which gives the broker and the classes.
    stream : str, optional
        The stream's name. Required if the config has several streams.
    connect_timeout_s : float, default 10.0
        The time to wait for the broker before raising `SomstreamError`.

    Attributes
    ----------
    classes : list of str
        The stream's class names.
    """

    def __init__(
        self, config_path: str | PathLike[str], stream: str | None = None, *, connect_timeout_s: float = 10.0
    ) -> None:
        config = load_config(Path(config_path))
        self._stream_name, stream_config = config.get_stream(stream)
        if stream_config.kind != "meg":
            raise ConfigError(f'{config_path}: streams.{self._stream_name} makes no decisions: its kind is not "meg".')
        self.classes = list(stream_config.classes)
        self._window_duration_s = stream_config.window_s[1] - stream_config.window_s[0]
        self._pending_rows: deque[dict[str, Any]] = deque(maxlen=MAX_PENDING_DECISIONS)
        self._row_arrived = Condition()
        self._status_payload = b""
        self._is_connected = False
        self._client = StreamClient(config, self._stream_name)
        self._client.start(self._handle_message, self._handle_connection, suffixes=["results", "status"])
        try:
            self._client.connection.wait_until_connected(connect_timeout_s)
        except SomstreamError:
            self.close()
            raise

    def wait_for_decision(
        self, timeout_s: float | None = None, *, confidence: float | None = None, max_trials: int | None = None
    ) -> Decision:
        """Return the oldest decision that has not been returned, waiting for it if necessary.

        With `confidence`, successive trials are taken as repetitions of one stimulus, and their evidence is summed.
        Flagged trials, baselines and sliding windows that overlap a summed window are skipped. A trial of another
        class, or an unlabeled trial with another event code, ends the sum and is left for the next call.

        Parameters
        ----------
        timeout_s : float, optional
            The total time to wait. By default there is no limit.
        confidence : float, optional
            Combine trials until one class has this probability. The result's is lower if the sum ended earlier.
        max_trials : int, optional
            With `confidence`: return after this many trials, even if `Decision.confidence` is lower.

        Returns
        -------
        decision : Decision

        Raises
        ------
        TimeoutError
            If `timeout_s` elapses first. Its message gives the stream's state. Combined trials are discarded.
        """
        if confidence is not None and not 0 < confidence < 1:
            raise ValueError(f"confidence is {confidence}; expected a probability between 0 and 1, exclusive")
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        if confidence is None:
            return self._parse_decision(self._pop_row(deadline, timeout_s))
        combined = None
        while combined is None or (combined.confidence < confidence and combined.trial_count < (max_trials or np.inf)):
            row = self._pop_row(deadline, timeout_s)
            decision = self._parse_decision(row)
            if not self._is_independent_repetition(decision, combined):
                continue
            if combined and (decision.label or decision.event) != (combined.label or combined.event):
                with self._row_arrived:
                    self._pending_rows.appendleft(row)
                break
            combined = combine_decisions(combined, decision) if combined else decision
        return combined

    def discard_pending(self) -> None:
        """Discard the decisions that have arrived, so that the next one belongs to a later stimulus."""
        with self._row_arrived:
            self._pending_rows.clear()

    def close(self) -> None:
        """Disconnect from the broker."""
        self._client.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _handle_connection(self, is_connected: bool) -> None:
        self._is_connected = is_connected

    def _handle_message(self, topic_suffix: str, payload: bytes) -> None:
        if topic_suffix == "status":
            self._status_payload = payload
            return
        with self._row_arrived:
            self._pending_rows.extend(json.loads(payload))
            self._row_arrived.notify_all()

    def _describe_stream(self) -> str:
        """Return what is known about why no decision arrives."""
        if not self._is_connected:
            return "The broker is not connected."
        status = parse_status(self._status_payload) or {}
        if status.get("state") != "online":
            return f"The stream is {status.get('state', 'offline')}."
        return " ".join(["The stream is online.", *status.get("problems", [])])

    def _pop_row(self, deadline: float | None, timeout_s: float | None) -> dict[str, Any]:
        with self._row_arrived:
            remaining_s = None if deadline is None else deadline - time.monotonic()
            if not self._row_arrived.wait_for(lambda: self._pending_rows, remaining_s):
                raise TimeoutError(
                    f"{self._stream_name} made no decision in {timeout_s:g} s. {self._describe_stream()}"
                )
            return self._pending_rows.popleft()

    def _parse_decision(self, row: dict[str, Any]) -> Decision:
        try:
            probabilities = {name: row[f"p_{name}"] for name in self.classes}
            evidence = {name: row[f"evidence_{name}"] for name in self.classes}
        except KeyError as error:
            raise ConfigError(
                f"the results of {self._stream_name} have no column {error}. Use the config that the daemon runs."
            ) from None
        texts = {key: row.get(key, "") for key in ("event", "label", "flag", "recording")}
        return Decision(probabilities, evidence, **texts, warming_up=bool(row["warming_up"]), onset_s=row["onset_s"])

    def _is_independent_repetition(self, decision: Decision, previous: Decision | None) -> bool:
        if decision.flag or decision.event == BASELINE_EVENT:
            return False
        if previous is None or decision.event != SLIDING_EVENT:
            return True
        return abs(decision.onset_s - previous.onset_s) >= self._window_duration_s


class SelectionAccumulator:
    """Finds which of several items is attended, as in a P300 speller, from decisions on the stimuli that show them.

    Part of a stimulus's error recurs at each repetition: the neighbor of a target always draws some attention. So an
    item's `n` stimuli count as `n / (1 + (n - 1) * error_correlation)` independent ones. If the evidence stays
    ambiguous, the probability stays low however long the stimuli repeat, so limit the number of repetitions.

    Parameters
    ----------
    items : iterable of hashable
        The candidates, such as the characters of a speller. They are equally probable at first.
    target_class : str
        The class of a stimulus that shows the attended item.
    error_correlation : float, default 0.2
        The correlation between the errors of two stimuli that show one item, from 0 to 1. The default was fitted to a
        row-column speller. A lower value stops sooner, and 0 sums the evidence.

    Examples
    --------
    >>> from somstream import SelectionAccumulator
    >>> from somstream.runtime.bridges.decisions import Decision
    >>> evidence = {"other": 0.0, "target": 2.0}
    >>> decision = Decision({"other": 0.4, "target": 0.6}, evidence, "9", "", "", False, "run1", 12.5)
    >>> accumulator = SelectionAccumulator("ABCD", target_class="target")
    >>> accumulator.add_decision(decision, shown_items="AB")
    >>> accumulator.add_decision(decision, shown_items="BD")
    >>> item, probability = accumulator.get_best_item()
    >>> item, round(probability, 2)
    ('B', 0.64)
    """

    def __init__(
        self, items: Iterable[Hashable], target_class: str, *, error_correlation: float = DEFAULT_ERROR_CORRELATION
    ) -> None:
        if not 0 <= error_correlation <= 1:
            raise ValueError(f"error_correlation is {error_correlation}; expected a number from 0 to 1")
        self._evidence_sums = dict.fromkeys(items, 0.0)
        self._stimulus_counts = dict.fromkeys(self._evidence_sums, 0)
        self._target_class = target_class
        self._error_correlation = error_correlation

    def add_decision(self, decision: Decision, shown_items: Iterable[Hashable]) -> None:
        """Add the evidence of one stimulus. A flagged trial adds none.

        Parameters
        ----------
        decision : Decision
            The decision on the stimulus.
        shown_items : iterable of hashable
            The items that the stimulus showed, such as one row of a speller.
        """
        if self._target_class not in decision.evidence:
            raise ValueError(f"target_class is {self._target_class!r}; expected one of {list(decision.evidence)}")
        shown_items = set(shown_items)
        if unknown_items := shown_items - self._evidence_sums.keys():
            raise ValueError(f"shown_items has {unknown_items}, which are not among the items")
        if decision.flag:
            return
        other_evidence = [value for name, value in decision.evidence.items() if name != self._target_class]
        mean_other_evidence = np.logaddexp.reduce(other_evidence) - np.log(len(other_evidence))
        for item in shown_items:
            self._evidence_sums[item] += decision.evidence[self._target_class] - mean_other_evidence
            self._stimulus_counts[item] += 1

    def get_best_item(self) -> tuple[Hashable, float]:
        """Return the most probable item and its probability."""
        log_likelihoods = {
            item: self._evidence_sums[item] / (1 + max(count - 1, 0) * self._error_correlation)
            for item, count in self._stimulus_counts.items()
        }
        return max(_normalize_log_odds(log_likelihoods).items(), key=lambda entry: entry[1])


def combine_decisions(earlier: Decision, latest: Decision) -> Decision:
    """Add the evidence of `latest`, so that the class frequencies in the probabilities of `earlier` count once."""
    log_odds = {name: np.log(value + 1e-300) + latest.evidence[name] for name, value in earlier.probabilities.items()}
    return replace(
        latest,
        probabilities=_normalize_log_odds(log_odds),
        evidence={name: value + latest.evidence[name] for name, value in earlier.evidence.items()},
        trial_count=earlier.trial_count + 1,
    )


def _normalize_log_odds(log_odds: dict[Any, float]) -> dict[Any, float]:
    log_total = np.logaddexp.reduce(list(log_odds.values()))
    return {key: float(np.exp(value - log_total)) for key, value in log_odds.items()}
