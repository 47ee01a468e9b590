"""Who does a pass of `fit` or `evaluate`: one process, or ranks that each take their rows of every batch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pyconv
from pyconv._tensor import Tensor
from pyconv.autograd.backward_pass import observers
from pyconv.distributed import replicas, shares
from pyconv.distributed.job import Job
from pyconv.keras import ranks
from pyconv.keras.data import Batch, Batches, nested
from pyconv.keras.metrics import Metric
from pyconv.keras.tensors import as_list, as_tensor
from pyconv.nn.parallel import BUCKET_MEGABYTES
from pyconv.utils.data import DataLoader

if TYPE_CHECKING:
    from pyconv.keras.models.trainer import Trainer

Step = Callable[[Batch], None]
_BUCKET_BYTES = BUCKET_MEGABYTES << 20


def team_for(model: Trainer, batches: Batches | None = None) -> Team:
    job = ranks.job()
    return Team(model) if job is None else RankTeam(model, job, batches)


class Team:
    """One process."""

    def __init__(self, model: Trainer) -> None:
        self.model, self.device = model, model.device

    def run(self, step: Step, batch: Batch) -> None:
        step(self._on_device(batch))

    def results(self) -> dict[str, float]:
        return self.model.get_metrics_result()

    def _on_device(self, batch: Batch) -> Batch:
        x, y, sample_weight = [None if part is None else as_tensor(part, self.device) for part in batch]
        return x, y, sample_weight


class RankTeam(Team):
    """Each rank's gradient weighs as its share of the batch, so a batch that does not divide evenly is still exact."""

    def __init__(self, model: Trainer, job: Job, batches: Batches | None) -> None:
        super().__init__(model)
        self.job = job
        self.sampler = None
        self.started = False
        self.copies = batches is not None or not model._was_replicated  # single batches can't afford it each time
        if batches is not None:
            shares.branch_random_stream(job)
            if isinstance(batches.source, DataLoader):
                batches.source = shares.shared(job, batches.source)
                self.sampler = batches.source.batch_sampler

    def run(self, step: Step, batch: Batch) -> None:
        if self.sampler is not None:
            count = self.sampler.counts.popleft()
        else:  # every rank has read the whole batch
            batch = self._on_device(batch)
            count = len(as_list(batch[0])[0])
            batch = nested(lambda rows: rows[shares.rows_of(self.job, count)], batch)
        batch = self._on_device(batch)
        if not self.started:
            self._start(batch[0])
        self.share = len(range(self.job.rank, count, self.job.size)) / count
        sums = [(metric, metric.total, metric.count) for metric in self.model.metrics]
        objective = self.model._require_compiled("fit")
        observers[id(self)], objective.share = self, self.share or 1
        try:
            step(batch)
        finally:
            del observers[id(self)]
            objective.share = 1
        for metric, total, counted in () if self.share else sums:  # a stand-in counts for nothing
            metric.total, metric.count = total, counted

    def _start(self, x: Any) -> None:
        model = self.model
        if not model.built:
            with pyconv.no_grad():
                model(x, training=False)
        replicas.start(None, [variable.tensor for variable in model.weights], _BUCKET_BYTES, self.copies)
        self.trained = [variable.tensor for variable in model.trainable_weights]
        self.statistics = [variable.tensor for variable in model.weights if not variable.learns]
        self.started = model._was_replicated = True

    def after_backward(self, reached: Sequence[Tensor], retained: bool) -> None:
        ids = set(map(id, reached))
        flags = [id(tensor) in ids for tensor in self.trained]
        replicas.average_gradients(self.trained, flags, self.statistics, _BUCKET_BYTES, self.share)

    def results(self) -> dict[str, float]:
        """The metrics of all ranks' samples. Each adds them in one order, so all decide alike on them."""
        metrics = self.model.metrics
        mine = [[x.cpu() if isinstance(x, Tensor) else x for x in (each.total, each.count)] for each in metrics]
        logs = {}
        for metric, *parts in zip(metrics, *ranks.gather("the sum of the metrics", mine), strict=True):
            if type(metric).result is not Metric.result and not any(isinstance(total, Tensor) for total, _ in parts):
                raise TypeError(f"the metric {metric.name} can't be summed over the ranks; keep its state with add()")
            whole = copy.copy(metric)
            whole.total, whole.count = map(sum, zip(*parts, strict=True))
            logs[metric.name] = float(whole.result())
        return logs
