"""Capturing the step in a CUDA graph, and replaying it."""

import torch

from fewseg.console import warn
from fewseg.trainers.engine.step import Step

# Real steps run eagerly before a capture, so that cuDNN, NCCL and the optimiser have made their allocations.
STEPS_BEFORE_CAPTURE = 3


class Runner:
    """Runs a `Step`: replayed from a CUDA graph where capture succeeds, else eagerly."""

    def __init__(self, step: Step, wanted: bool) -> None:
        self.step = step
        self.captures = wanted and step.runtime.on_gpu
        self.failure: str | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._phase, self._calls = False, 0

    @property
    def graphed(self) -> bool:
        return self._graph is not None

    def __call__(self, with_unlabelled: bool) -> None:
        if with_unlabelled != self._phase:
            self._phase, self._calls, self._graph = with_unlabelled, 0, None
        if self._graph is not None:
            self._graph.replay()
            return
        # Timing cuDNN's algorithms pays for the step's fixed shapes, but not for inference, whose shapes vary.
        earlier, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            if self.captures:
                self._warm_up()
            else:
                self.step(with_unlabelled)
        finally:
            torch.backends.cudnn.benchmark = earlier

    def _warm_up(self) -> None:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self.step(self._phase)
        torch.cuda.current_stream().wait_stream(side)
        self._calls += 1
        if self._calls == STEPS_BEFORE_CAPTURE:
            self._capture()

    def _capture(self) -> None:
        """Capturing runs nothing, so it costs no step."""
        graph, generator = torch.cuda.CUDAGraph(), self.step.runtime.generator
        stream, state = torch.cuda.current_stream(), generator.clone_state()
        try:
            # Thread-local: NCCL's watchdog may query events meanwhile.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self.step(self._phase)
            self._graph = graph
        except RuntimeError as error:
            # A capture that breaks off leaves its stream current, and the generator marked as capturing.
            torch.cuda.set_stream(stream)
            generator.graphsafe_set_state(state)
            self.captures, self.failure = False, str(error).partition("\n")[0]
            warn(f"The step cannot be captured in a CUDA graph, so it runs eagerly: {self.failure}")
