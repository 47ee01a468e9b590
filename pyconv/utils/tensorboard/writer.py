"""The writer of event files. tensorboardX does the encoding."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pyconv._files import StrPath
from pyconv._optional import require
from pyconv._tensor import Tensor
from pyconv.nn.evaluation import evaluating
from pyconv.ops.capture import capture
from pyconv.ops.host import on_host
from pyconv.utils.tensorboard.graph import graph_def


def _library(module: str) -> Any:
    return require(f"tensorboardX.{module}", "tensorboard")


class SummaryWriter:
    """Writes under `log_dir`, by default a new folder in `runs/`. Its methods take arrays, or tensors on any device.

    Each event goes to the file at once, so a crash loses none, and `max_queue` and `flush_secs` change nothing.
    """

    def __init__(
        self,
        log_dir: StrPath | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        default = os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}")
        self.log_dir, self.filename_suffix = os.fspath(log_dir or default), filename_suffix
        self._files: dict[str, Any] = {}  # by subfolder
        self._file("")
        if purge_step is not None:
            log = _library("proto.event_pb2").SessionLog
            self._write(purge_step, session_log=log(status=log.START))

    def _file(self, run: str) -> Any:
        if run not in self._files:
            opener = _library("event_file_writer").EventsWriter
            os.makedirs(folder := os.path.abspath(os.path.join(self.log_dir, run)), exist_ok=True)
            # A file is named by the second, in which another writer may start too. TensorBoard reads them in order.
            self._files[run] = opener(os.path.join(folder, "events"), f".{time.time_ns()}{self.filename_suffix}")
        return self._files[run]

    def _write(self, step: Any = None, walltime: float | None = None, run: str = "", **content: Any) -> None:
        when = time.time() if walltime is None else walltime
        file = self._file(run)
        file.write_event(_library("proto.event_pb2").Event(step=int(step or 0), wall_time=when, **content))
        file.flush()

    def add_scalar(self, tag: str, scalar_value: Any, global_step: Any = None, walltime: float | None = None) -> None:
        """A point of a curve."""
        self._write(global_step, walltime, summary=_scalar(tag, scalar_value))

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Points of several curves in one chart."""
        for tag, value in tag_scalar_dict.items():
            self._write(global_step, walltime, f"{main_tag}_{tag}".replace("/", "_"), summary=_scalar(main_tag, value))

    def add_histogram(
        self, tag: str, values: Any, global_step: Any = None, bins: Any = 64, walltime: float | None = None
    ) -> None:
        """A distribution. `bins` is as for `numpy.histogram`."""
        bins = 64 if isinstance(bins, str) and bins == "tensorflow" else bins
        self._write(global_step, walltime, summary=_library("summary").histogram(tag, on_host(values), bins))

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """An image of bytes, or of floats from 0 to 1."""
        pixels = on_host(img_tensor)
        pixels = pixels if pixels.dtype == np.uint8 else (pixels.clip(0, 1) * 255.0).round().astype(np.uint8)
        self._write(global_step, walltime, summary=_library("summary").image(tag, pixels, dataformats=dataformats))

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """A batch of images, as a grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self, tag: str, figure: Any, global_step: Any = None, close: bool = True, walltime: float | None = None
    ) -> None:
        """A Matplotlib figure."""
        self.add_image(tag, _library("utils").figure_to_image(figure, close), global_step, walltime)

    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None) -> None:
        """Markdown."""
        self._write(global_step, walltime, summary=_library("summary").text(tag, text_string))

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        walltime: float | None = None,
    ) -> None:
        """Precision against recall, from labels of 0 or 1 and probabilities."""
        curve = _library("summary").pr_curve(tag, on_host(labels), on_host(predictions), num_thresholds)
        self._write(global_step, walltime, summary=curve)

    def add_graph(self, model: Any, input_to_model: Tensor | Sequence[Tensor]) -> None:
        """The calls that `model` makes for this input in evaluation mode, with their shapes. Nothing is computed."""
        inputs = [input_to_model] if isinstance(input_to_model, Tensor) else input_to_model
        with evaluating(model):
            self._add_function(model, inputs, model.state_dict(keep_vars=True))

    def _add_function(
        self, function: Callable[..., Any], inputs: Sequence[Tensor], named: Mapping[str, Tensor]
    ) -> None:
        self._write(graph_def=graph_def(capture(function, inputs, named)).SerializeToString())

    def get_logdir(self) -> str:
        """The folder of the logs."""
        return self.log_dir

    def flush(self) -> None:
        """Nothing is ever pending."""

    def close(self) -> None:
        """Close the files. A later event starts a new one."""
        while self._files:
            self._files.popitem()[1].close()

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _scalar(tag: str, value: Any) -> Any:
    summary = _library("proto.summary_pb2").Summary
    return summary(value=[summary.Value(tag=tag, simple_value=on_host(value).item())])
