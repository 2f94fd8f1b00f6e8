"""Capturing the step in a CUDA graph, and replaying it."""

from functools import cache

import torch

from fewseg.console import warn
from fewseg.trainers import workers
from fewseg.trainers.engine.compiling import Compiler
from fewseg.trainers.engine.step import Step
from fewseg.trainers.runtime import first_line

# Real steps run eagerly before a capture, so that cuDNN, NCCL and the optimiser have made their allocations.
STEPS_BEFORE_CAPTURE = 3


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for every warm-up and capture: each stream has its own cached memory, and a workspace that is never freed."""
    return torch.cuda.Stream(device)


class Runner:
    """Runs a `Step`: replayed from a CUDA graph where capture succeeds, else eagerly."""

    def __init__(self, step: Step, wanted: bool, compiles: bool = False) -> None:
        self.runtime, self.compiler = step.runtime, Compiler(step, compiles)
        self.captures = wanted and step.runtime.on_gpu
        self.failure: str | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._phase, self._calls = False, 0

    @property
    def graphed(self) -> bool:
        return self._graph is not None

    def __call__(self, with_unlabelled: bool) -> None:
        if with_unlabelled != self._phase:
            self._phase = with_unlabelled
            self.close()
        if self._graph is not None:
            self._graph.replay()
            return
        # Timing cuDNN's algorithms pays for the step's fixed shapes, but not for inference, whose shapes vary.
        earlier, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            if self.captures:
                self._warm_up()
            else:
                self.compiler(with_unlabelled)
        finally:
            torch.backends.cudnn.benchmark = earlier

    def close(self) -> None:
        """Drop the graph. It holds the memory of a whole step, and NCCL cannot shut down while it lives."""
        self._graph, self._calls = None, 0

    def _warm_up(self) -> None:
        side = _side_stream(self.runtime.device)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self.compiler(self._phase)
        torch.cuda.current_stream().wait_stream(side)
        self._calls += 1
        if self._calls < STEPS_BEFORE_CAPTURE:
            return
        # NCCL needs a collective to be replayed by every worker or by none.
        self.failure = next(filter(None, workers.gather([self._capture(side)])), None)
        if self.failure:
            self.captures = False
            self.close()
            warn(f"The step cannot be captured in a CUDA graph, so it runs eagerly: {self.failure}")

    def _capture(self, side: torch.cuda.Stream) -> str | None:
        """Why it failed, if it did. Capturing runs nothing, so it costs no step."""
        graph, generator = torch.cuda.CUDAGraph(), self.runtime.generator
        stream, state = torch.cuda.current_stream(), generator.clone_state()
        try:
            # Thread-local: NCCL's watchdog may query events meanwhile.
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                self.compiler(self._phase)
        except RuntimeError as error:
            # A capture that breaks off leaves its stream current, and the generator marked as capturing.
            torch.cuda.set_stream(stream)
            generator.graphsafe_set_state(state)
            return first_line(error.__context__ or error)  # Ending such a capture fails too, and hides the cause.
        self._graph = graph
        return None
